//! A script derivation from start to receipt, wherever it runs, and what is kept of a failure.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::operations::plain_receipt;
use super::{Activity, Builder, Event, log_summary};
use crate::model::{Cancel, Derivation, Fault, Graph, Key, Node, NodeId, Receipt, Runner, Script, Usage};
use crate::sandbox::Exit;
use crate::store::{Attempt, Scratch, Store};

/// Within a run's scratch folder, and so within a kept failure.
pub(super) const LOG: &str = "log";
const DERIVATION: &str = "derivation.json";

impl Builder<'_> {
    pub(super) fn run_script(
        &self,
        graph: &Graph,
        id: NodeId,
        derivation: &Derivation,
        script: &Script,
        cancel: &Cancel,
    ) -> Result<Receipt> {
        let (node, scratch) = (&graph[id], self.store.scratch()?);
        let run = match &self.settings.remote {
            Some(service) => self.run_remotely(service, id, node, derivation, &scratch, cancel),
            None => self.run_here(graph, id, derivation, &scratch, cancel),
        };
        let mut run = run.with_context(|| format!("cannot run {}", node.name))?;
        if run.exit != Exit::Code(0) {
            cancel.check()?;
            return Err(self.failure(node, derivation, run.exit, scratch)?.into());
        }
        for warning in log_summary::warnings(std::io::BufReader::new(fs_err::File::open(scratch.path().join(LOG))?))? {
            (self.events)(Event::Warning(format!("{}: {warning}", node.name)));
        }
        if run.output.is_none()
            && let Err(error) = self.keep(&mut run, &scratch)
        {
            cancel.check()?;
            let fault = Fault::of(&error.context(format!("cannot store the output of {}", node.name)));
            return Err(self.keep_remains(node, derivation, fault, scratch)?.into());
        }

        let has_layout = run.fixed_layout || !script.fixed_addresses;
        if !has_layout {
            let warning = format!(
                "this host cannot give {} a fixed address layout, so its receipt is marked as not reproducible",
                node.name
            );
            (self.events)(Event::Warning(warning));
        }
        let backend = run.backend.to_string();
        let receipt = Receipt {
            log: run.log,
            runner: match &self.settings.remote {
                Some(service) => Runner::Remote { service: service.label().to_owned(), backend },
                None => Runner::Sandbox { backend },
            },
            reproducible: script.reproducible && has_layout,
            steps: run.steps.counts,
            replayed_from: run.steps.replayed_from,
            ..plain_receipt(derivation.clone(), run.output.context("it left no output")?, run.usage)
        };
        let duration = Some(Duration::from_millis(run.usage.wall_ms));
        if let Err(error) = self.store.record_attempt(&node.name, Attempt { key: receipt.key, duration }) {
            (self.events)(Event::Warning(format!("cannot note that {} was built: {error:#}", node.name)));
        }
        Ok(receipt)
    }

    /// Runs a script on this machine and stores nothing of it. `with_log` is given what it printed.
    pub fn run_and_forget(
        &self,
        graph: &Graph,
        id: NodeId,
        derivation: &Derivation,
        with_log: impl FnOnce(fs_err::File) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<Usage> {
        let scratch = self.store.scratch()?;
        let run = self.run_here(graph, id, derivation, &scratch, cancel)?;
        cancel.check()?;
        if run.exit != Exit::Code(0) {
            return Err(self.failure(&graph[id], derivation, run.exit, scratch)?.into());
        }
        with_log(fs_err::File::open(scratch.path().join(LOG))?).map(|()| run.usage)
    }

    pub(super) fn announce_run(&self, id: NodeId, node: &Node, scratch: &Scratch) -> Result<()> {
        let estimate = self.store.latest_attempt(&node.name)?.and_then(|attempt| attempt.duration);
        self.start(id, node, Activity::Running { log: scratch.path().join(LOG), estimate });
        Ok(())
    }

    pub(super) fn timeout_of(&self, node: &Node) -> Option<Duration> {
        node.limits.timeout.or(self.settings.timeout)
    }

    /// Says what went wrong, and keeps the remains.
    fn failure(&self, node: &Node, derivation: &Derivation, exit: Exit, scratch: Scratch) -> Result<Fault> {
        let how = match exit {
            // The shell's way of saying that its child was killed.
            Exit::Code(code @ 129..=159) => format!("failed with exit status {code} ({})", signal_name(code - 128)),
            Exit::Code(code) => format!("failed with exit status {code}"),
            Exit::Signal(signal) => format!("was killed by {}", signal_name(signal)),
            Exit::TimedOut => {
                format!("timed out after {}", humantime::format_duration(self.timeout_of(node).unwrap_or_default()))
            }
            Exit::Cancelled => "was interrupted".to_owned(),
        };
        let summary = log_summary::summarise(std::io::BufReader::new(fs_err::File::open(scratch.path().join(LOG))?))?;
        let mut fault = Fault::new(format!("{} {how}", node.name)).details(summary);
        if matches!(exit, Exit::Code(137) | Exit::Signal(9)) {
            fault =
                fault.hint("SIGKILL usually means that memory ran out: lower -j, or raise the derivation's `memory`");
        }
        self.keep_remains(node, derivation, fault, scratch)
    }

    /// Keeps the working folder and the log, and adds to `fault` how to see them.
    fn keep_remains(&self, node: &Node, derivation: &Derivation, fault: Fault, scratch: Scratch) -> Result<Fault> {
        let key = derivation.key();
        let place = if self.settings.remote.is_some() { "with its inputs, on this machine" } else { "where it failed" };
        // On a full disk the cause matters more than the remains.
        let described = fs_err::write(scratch.path().join(DERIVATION), serde_json::to_vec(derivation)?);
        Ok(match described.map_err(Into::into).and_then(|()| self.store.keep_failure(&node.name, key, scratch)) {
            Ok(_) => fault
                .hint(format!("the whole log: cairn log {}", key.short()))
                .hint(format!("a shell {place}: cairn shell {}", key.short())),
            Err(error) => fault.hint(format!("its log could not be kept: {error:#}")),
        })
    }
}

/// What a failed run left, until the next attempt or gc.
pub struct KeptFailure {
    pub derivation: Derivation,
    pub log: PathBuf,
}

impl KeptFailure {
    pub fn find(store: &Store, key: Key) -> Option<Self> {
        let folder = store.failure_path(key);
        let derivation = serde_json::from_slice(&std::fs::read(folder.join(DERIVATION)).ok()?).ok()?;
        Some(Self { derivation, log: folder.join(LOG) })
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}
