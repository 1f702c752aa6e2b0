//! `cairn push`, and `cairn build --push`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

use super::caches::read_token;
use super::context::Context;
use super::output::{self, duration, size};
use super::session::{BuildArgs, RecipeArgs, Session};
use crate::build::{Event, Report};
use crate::cache::{Connection, Destination, PushOptions};
use crate::model::{Digest, Fault, Graph, Provenance, Receipt, Signed};
use crate::recipe::Target;

#[derive(clap::Args)]
pub struct Args {
    /// A target that is built, or the digest of one
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<String>,
    /// A folder, or a file:, http(s): or s3: URL
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// Leave out the sources and the outputs of earlier stages
    #[arg(long)]
    target_only: bool,
    /// Upload everything again, over what may be damaged
    #[arg(long)]
    repair: bool,
    /// Send the token in this file to the web server
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print the traffic as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let options = PushOptions { target_only: args.target_only, repair: args.repair };
    let destination = open_destination(context, &args.to, args.token_file, options)?;
    let (session, started) = (Session::open(context, &BuildArgs::default())?, Instant::now());
    let mut builds = Vec::new();
    for name in &args.targets {
        let recorded =
            name.parse::<Digest>().map_or(Ok(Vec::new()), |digest| session.store.provenance_for_output(digest))?;
        builds.push(match recorded.into_iter().next() {
            Some(newest) => newest,
            None => {
                let (graph, target) = args.recipe.target(name)?;
                provenance(&session, &graph, &target, &session.plan(&graph, &[target.node])?)?
            }
        });
    }
    push(&session, &destination, &builds)?;
    if args.json {
        output::json(&destination.traffic())?;
    } else {
        note!("{} in {}", summary(&destination), duration(started.elapsed()));
    }
    Ok(ExitCode::SUCCESS)
}

fn open_destination(context: &Context, url: &str, token: Option<PathBuf>, options: PushOptions) -> Result<Destination> {
    let token = token.as_deref().map(read_token).transpose()?;
    Destination::open(url, &Connection { token, ..context.connection() }, options)
}

/// The provenance that building `target` recorded, or would.
fn provenance(session: &Session, graph: &Graph, target: &Target, report: &Report) -> Result<Signed<Provenance>> {
    let not_built = || {
        Fault::new(format!("{} is not built with these options", target.name))
            .hint("`cairn build --push URL` builds it and uploads each stage as it finishes")
    };
    let provenance = report.provenance(graph, target.node, &target.name, &target.options).ok_or_else(not_built)?;
    ensure!(session.store.hold(provenance.output())?, not_built());
    let id = session.store.record_provenance(provenance)?;
    session.store.provenance(id)?.context("the provenance that was just recorded is gone")
}

fn push(session: &Session, destination: &Destination, builds: &[Signed<Provenance>]) -> Result<()> {
    for build in builds {
        let absent = destination.push(&session.store, build, &session.cancel)?;
        if let Some(first) = absent.first() {
            let others = if absent.len() > 1 { format!(" and {} more", absent.len() - 1) } else { String::new() };
            note!("the store does not have the output of {first}{others}, so only the receipt was pushed");
        }
    }
    Ok(())
}

fn summary(destination: &Destination) -> String {
    format!("pushed {} to {}", size(destination.traffic().sent_bytes), destination.label())
}

#[derive(clap::Args)]
pub struct LiveArgs {
    /// Upload each stage to this cache as it finishes, and the targets at the end
    #[arg(long, value_name = "URL", conflicts_with = "dry_run")]
    push: Option<String>,
    /// Send the token in this file to the web server of --push
    #[arg(long, value_name = "FILE", requires = "push")]
    token_file: Option<PathBuf>,
}

/// A stage's name and receipt, or `None` when the build is over.
type Message = Option<(String, Signed<Receipt>)>;

/// A push that keeps pace with a build.
pub struct LivePush {
    destination: Destination,
    sender: Sender<Message>,
    receiver: std::sync::Mutex<Receiver<Message>>,
}

impl LivePush {
    pub fn open(args: &LiveArgs, context: &Context, session: &mut Session) -> Result<Option<Self>> {
        let Some(url) = &args.push else { return Ok(None) };
        let destination = open_destination(context, url, args.token_file.clone(), PushOptions::default())?;
        let (sender, receiver) = channel();
        let finished = sender.clone();
        session.observe(move |event| {
            if let Event::Built { name, receipt } = event {
                let _ = finished.send(Some((name.clone(), receipt.clone())));
            }
        });
        Ok(Some(Self { destination, sender, receiver: receiver.into() }))
    }

    /// Runs `build`. What it finished is uploaded even if it fails.
    pub fn during<T>(&self, session: &Session, build: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            scope.spawn(|| self.keep_pace(session));
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(build));
            let _ = self.sender.send(None);
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn keep_pace(&self, session: &Session) {
        let receiver = self.receiver.lock().unwrap();
        let (mut waiting, mut has_warned, mut is_over) = (Vec::new(), false, false);
        while !is_over {
            for message in receiver.recv().into_iter().chain(receiver.try_iter()) {
                is_over |= message.is_none();
                waiting.extend(message);
            }
            if waiting.is_empty() {
                continue;
            }
            // A failure leaves the stages waiting, to be tried again with the next.
            match self.destination.push_stages(&session.store, &waiting, &session.cancel) {
                Ok(()) => waiting.clear(),
                Err(_) if session.cancel.is_set() || std::mem::replace(&mut has_warned, true) => {}
                Err(error) => session.warn(format!("{error:#}")),
            }
        }
    }

    /// Uploads the rest: provenance, and the stages that were not built this time.
    pub fn finish(&self, session: &Session, graph: &Graph, targets: &[Target], report: &Report) -> Result<()> {
        let builds = targets.iter().map(|target| provenance(session, graph, target, report));
        push(session, &self.destination, &builds.collect::<Result<Vec<_>>>()?)?;
        note!("{}", summary(&self.destination));
        Ok(())
    }
}
