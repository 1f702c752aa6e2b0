//! `cairn build --push`: uploading while the build goes on.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::Result;

use super::context::Context;
use super::push::{open_destination, provenance, push, summary};
use super::session::Session;
use crate::build::{Event, Report};
use crate::cache::{Destination, PushOptions};
use crate::model::Graph;
use crate::recipe::Target;

#[derive(clap::Args)]
pub struct LiveArgs {
    /// Upload each stage to this cache as it finishes, and the targets at the end
    #[arg(long, value_name = "URL", conflicts_with = "dry_run")]
    push: Option<String>,
    /// With --push, upload recorded steps too, as they finish
    #[arg(long, requires = "push")]
    steps: bool,
    /// Send the token in this file to the web server of --push
    #[arg(long, value_name = "FILE", requires = "push")]
    token_file: Option<PathBuf>,
}

/// How often the steps of running derivations are uploaded.
const STEPS_INTERVAL: Duration = Duration::from_secs(20);

/// `None` when the build is over.
type Message = Option<Event>;

/// A push that keeps pace with a build.
pub struct LivePush {
    destination: Destination,
    sender: Sender<Message>,
    receiver: Mutex<Receiver<Message>>,
}

impl LivePush {
    pub fn open(args: &LiveArgs, context: &Context, session: &mut Session) -> Result<Option<Self>> {
        let Some(url) = &args.push else { return Ok(None) };
        let options = PushOptions { steps: args.steps, ..PushOptions::default() };
        let destination = open_destination(context, url, args.token_file.clone(), options)?;
        let (sender, receiver) = channel();
        let finished = sender.clone();
        session.observe(move |event| {
            if matches!(event, Event::Built { .. } | Event::StepsBegan { .. }) {
                let _ = finished.send(Some(event.clone()));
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
        let (mut stages, mut stepping, mut has_warned, mut is_over) = (Vec::new(), Vec::new(), false, false);
        while !is_over {
            for message in receiver.recv_timeout(STEPS_INTERVAL).into_iter().chain(receiver.try_iter()) {
                match message {
                    Some(Event::Built { name, receipt }) => stages.push((name, receipt)),
                    Some(Event::StepsBegan { name, key }) => stepping.push((name, key)),
                    _ => is_over = true,
                }
            }
            let Session { store, cancel, .. } = session;
            let upload = || {
                self.destination.push_stages(store, &stages, cancel)?;
                stepping.iter().try_for_each(|(name, key)| self.destination.push_steps(store, name, *key, cancel))
            };
            // A failure leaves everything waiting, to be tried again.
            match upload() {
                Ok(()) => stages.drain(..).for_each(|(_, done)| stepping.retain(|(_, key)| *key != done.key)),
                Err(_) if cancel.is_set() || std::mem::replace(&mut has_warned, true) => {}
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
