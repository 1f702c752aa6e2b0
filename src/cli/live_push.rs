//! `cairn build --push`: uploading while the build goes on.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::Result;

use super::context::Context;
use super::interrupt;
use super::push::{open_destination, provenance, push, summary};
use super::session::Session;
use crate::build::{Event, Report};
use crate::cache::{Destination, PushOptions};
use crate::model::{Cancel, Graph};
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

enum Message {
    Event(Event),
    /// Is told whether all that came before it has been uploaded.
    Flush(Sender<bool>),
    Over,
}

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
        session.observe(move |event| match event {
            Event::Built { .. } | Event::StepsBegan { .. } => drop(finished.send(Message::Event(event.clone()))),
            Event::Evicting(eviction) => {
                let (flushed, answer) = channel();
                if finished.send(Message::Flush(flushed)).is_err() || answer.recv() != Ok(true) {
                    eviction.set();
                }
            }
            _ => {}
        });
        Ok(Some(Self { destination, sender, receiver: receiver.into() }))
    }

    /// Runs `build`. What it finished is uploaded even if it fails or is stopped, except by Ctrl-C.
    pub fn during<T>(&self, session: &Session, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let uploading = interrupt::Uploading::begin();
        std::thread::scope(|scope| {
            let pusher = scope.spawn(|| self.keep_pace(session, uploading.cancel()));
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(build));
            let _ = self.sender.send(Message::Over);
            let pushed = pusher.join();
            match (result, pushed) {
                (Err(panic), _) | (_, Err(panic)) => std::panic::resume_unwind(panic),
                // The next job would find less than this one's exit status promises.
                (Ok(Err(_)), Ok(Err(error))) if session.cancel.is_set() && !uploading.cancel().is_set() => {
                    interrupt::mark_failed();
                    Err(error)
                }
                (Ok(result), _) => result,
            }
        })
    }

    /// Gives the outcome of the last upload, which takes along whatever failed before.
    fn keep_pace(&self, session: &Session, cancel: &Cancel) -> Result<()> {
        let (receiver, store) = (self.receiver.lock().unwrap(), &session.store);
        let (mut stages, mut stepping, mut has_warned) = (Vec::new(), Vec::new(), false);
        loop {
            let (mut flushes, mut is_over) = (Vec::new(), false);
            for message in receiver.recv_timeout(STEPS_INTERVAL).into_iter().chain(receiver.try_iter()) {
                match message {
                    Message::Event(Event::Built { name, receipt }) => stages.push((name, receipt)),
                    Message::Event(Event::StepsBegan { name, key }) => stepping.push((name, key)),
                    Message::Event(_) => {}
                    Message::Flush(flushed) => flushes.push(flushed),
                    Message::Over => is_over = true,
                }
            }
            let uploaded = self.destination.push_stages(store, &stages, cancel).and_then(|()| {
                stepping.iter().try_for_each(|(name, key)| self.destination.push_steps(store, name, *key, cancel))
            });
            match &uploaded {
                Ok(()) => stages.drain(..).for_each(|(_, done)| stepping.retain(|(_, key)| *key != done.key)),
                Err(_) if cancel.is_set() || std::mem::replace(&mut has_warned, true) => {}
                Err(error) => session.warn(format!("{error:#}")),
            }
            flushes.into_iter().for_each(|flushed| _ = flushed.send(uploaded.is_ok()));
            if is_over {
                return uploaded;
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
