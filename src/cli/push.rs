//! `cairn push`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

use super::caches::read_token;
use super::context::Context;
use super::output::{self, duration, size};
use super::session::{BuildArgs, RecipeArgs, Session};
use crate::build::Report;
use crate::cache::{Connection, Destination, PushOptions};
use crate::model::{Digest, Fault, Graph, Provenance, Signed};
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
    /// Send recorded steps too, so that a changed build repeats only the commands that the change touches
    #[arg(long)]
    steps: bool,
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
    let options = PushOptions { target_only: args.target_only, steps: args.steps, repair: args.repair };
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

pub fn open_destination(
    context: &Context,
    url: &str,
    token: Option<PathBuf>,
    options: PushOptions,
) -> Result<Destination> {
    let token = token.as_deref().map(read_token).transpose()?;
    Destination::open(url, &Connection { token, ..context.connection() }, options)
}

/// The provenance that building `target` recorded, or would.
pub fn provenance(session: &Session, graph: &Graph, target: &Target, report: &Report) -> Result<Signed<Provenance>> {
    let not_built = || {
        Fault::new(format!("{} is not built with these options", target.name))
            .hint("`cairn build --push URL` builds it and uploads each stage as it finishes")
    };
    let provenance = report.provenance(graph, target.node, &target.name, &target.options).ok_or_else(not_built)?;
    ensure!(session.store.hold(provenance.output())?, not_built());
    let id = session.store.record_provenance(provenance)?;
    session.store.provenance(id)?.context("the provenance that was just recorded is gone")
}

pub fn push(session: &Session, destination: &Destination, builds: &[Signed<Provenance>]) -> Result<()> {
    for build in builds {
        let absent = destination.push(&session.store, build, &session.cancel)?;
        if let Some(first) = absent.first() {
            let others = if absent.len() > 1 { format!(" and {} more", absent.len() - 1) } else { String::new() };
            note!("the store does not have the output of {first}{others}, so only the receipt was pushed");
        }
    }
    Ok(())
}

pub fn summary(destination: &Destination) -> String {
    format!("pushed {} to {}", size(destination.traffic().sent_bytes), destination.label())
}
