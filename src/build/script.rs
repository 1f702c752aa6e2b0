//! Running a script derivation in a sandbox and storing what it leaves.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::operations::{Stopwatch, plain_receipt};
use super::steps::StepHost;
use super::{Activity, Builder, Event, log_summary};
use crate::model::{Cancel, Derivation, Fault, Key, Limits, Node, NodeId, Receipt, Runner, Script, Tree, Usage, input};
use crate::sandbox::{self, Backend, Exit, Io, Job, Mount};
use crate::step;
use crate::store::{Attempt, Scratch, Store};

/// Within a run's scratch folder, and so within a kept failure.
const LOG: &str = "log";
const DERIVATION: &str = "derivation.json";
const SANDBOX: &str = "sandbox";

impl Builder<'_> {
    /// Probes once, and only when a script has to run.
    fn backend(&self) -> Result<Backend> {
        let choose = || {
            self.store.delete_abandoned_scratch()?;
            let backend = sandbox::choose(self.settings.backend, self.store.scratch()?.path())?;
            if self.settings.backend.is_none() && backend != Backend::Namespaces {
                let warning =
                    format!("using the {backend} sandbox, as namespaces do not work here; `cairn doctor` says why");
                (self.events)(Event::Warning(warning));
            }
            Ok(backend)
        };
        Ok(self.backend.get_or_init(|| choose().map_err(|error| Fault::of(&error))).clone()?)
    }

    /// Lays out the inputs, and a place to work in `scratch`.
    fn job(&self, derivation: &Derivation, limits: Limits, scratch: &Path, io: Io, cancel: &Cancel) -> Result<Job> {
        let script = derivation.operation.script().context("only a script has a sandbox")?;
        let here = format!("{}-linux", std::env::consts::ARCH);
        ensure!(script.platform == here, "it needs the platform {}, and this is {here}", script.platform);
        let mut inputs = std::collections::BTreeMap::new();
        for (name, tree) in &derivation.inputs {
            ensure!(!matches!(tree, Tree::Symlink { .. }), "the input `{name}` is a symlink; put it in a tree()");
            ensure!(name != input::ROOT || tree.is_directory(), "its root is a file, not a folder");
            inputs.insert(name.clone(), Mount { layers: self.store.checkout(tree, cancel)? });
        }
        fs_err::create_dir_all(scratch.join(SANDBOX))?;
        Ok(Job {
            script: script.text.clone(),
            env: script.env.clone(),
            root: inputs.remove(input::ROOT).context("the derivation has no root")?,
            inputs,
            scratch: scratch.join(SANDBOX),
            io,
            jobs: limits.cores.map_or(self.settings.jobs, |cores| cores.min(self.settings.jobs)),
            fixed_addresses: script.fixed_addresses,
            timeout: limits.timeout.or(self.settings.timeout),
            reverse_listings: self.settings.reverse_listings,
        })
    }

    pub(super) fn run_script(
        &self,
        id: NodeId,
        node: &Node,
        derivation: &Derivation,
        script: &Script,
        cancel: &Cancel,
    ) -> Result<Receipt> {
        let backend = self.backend()?;
        let scratch = self.store.scratch()?;
        let log = scratch.path().join(LOG);
        let io = Io::Log(fs_err::OpenOptions::new().create_new(true).append(true).open(&log)?.into());
        let job = self
            .job(derivation, node.limits, scratch.path(), io, cancel)
            .with_context(|| format!("cannot run {}", node.name))?;
        let estimate = self.store.latest_attempt(&node.name)?.and_then(|attempt| attempt.duration);

        let reservation =
            self.slots.reserve(cores_needed(node, script, job.jobs), node.limits.memory.unwrap_or(0), cancel)?;
        self.start(id, node, Activity::Running { log: log.clone(), estimate });
        let stopwatch = Stopwatch::start();
        let host = StepHost {
            builder: self,
            node: id,
            name: &node.name,
            key: derivation.key(),
            reservation: Some(reservation).into(),
        };
        let setup = step::Setup {
            store: self.store,
            backend,
            job: &job,
            inputs: &derivation.inputs,
            trusted: &self.caches.trust().step_signers(),
            use_records: self.settings.use_steps,
        };
        let (outcome, steps) = step::run(&setup, &host, cancel).with_context(|| format!("cannot run {}", node.name))?;
        let usage = Usage {
            cpu_ms: outcome.cpu.as_millis() as u64,
            jobs: job.jobs as u64,
            peak_memory: outcome.peak_memory,
            ..stopwatch.usage()
        };
        drop(host);

        if !matches!(outcome.exit, Exit::Code(0)) {
            cancel.check()?;
            return Err(self.failure(node, derivation, &job, &outcome.exit, scratch)?.into());
        }
        for warning in log_summary::warnings(std::io::BufReader::new(fs_err::File::open(&log)?))? {
            (self.events)(Event::Warning(format!("{}: {warning}", node.name)));
        }
        // Not cancellable: the work is done, and keeping it takes moments.
        let batch = self.store.batch()?;
        let output = batch
            .adopt_path(&job.scratch.join("out"), &Cancel::default())
            .with_context(|| format!("cannot store the output of {}", node.name))?;
        let log = (fs_err::metadata(&log)?.len() > 0).then(|| batch.adopt_file(&log, false)).transpose()?;
        batch.commit(log.iter().chain([&output]))?;

        let has_layout = outcome.fixed_layout || !script.fixed_addresses;
        if !has_layout {
            let warning = format!(
                "this host cannot give {} a fixed address layout, so its receipt is marked as not reproducible",
                node.name
            );
            (self.events)(Event::Warning(warning));
        }
        let receipt = Receipt {
            log,
            runner: Runner::Sandbox { backend: backend.to_string() },
            reproducible: script.reproducible && has_layout,
            steps: steps.counts,
            replayed_from: steps.replayed_from,
            ..plain_receipt(derivation.clone(), output, usage)
        };
        self.store.record_attempt(
            &node.name,
            Attempt { key: receipt.key, duration: Some(Duration::from_millis(usage.wall_ms)) },
        )?;
        Ok(receipt)
    }

    /// Keeps the working folder and the log, and says what went wrong.
    fn failure(&self, node: &Node, derivation: &Derivation, job: &Job, exit: &Exit, scratch: Scratch) -> Result<Fault> {
        let how = match exit {
            // The shell's way of saying that its child was killed.
            Exit::Code(code @ 129..=159) => format!("failed with exit status {code} ({})", signal_name(code - 128)),
            Exit::Code(code) => format!("failed with exit status {code}"),
            Exit::Signal(signal) => format!("was killed by {}", signal_name(*signal)),
            Exit::TimedOut => {
                format!("timed out after {}", humantime::format_duration(job.timeout.unwrap_or_default()))
            }
            Exit::Cancelled => "was interrupted".to_owned(),
        };
        let summary = log_summary::summarise(std::io::BufReader::new(fs_err::File::open(scratch.path().join(LOG))?))?;
        let mut fault = Fault::new(format!("{} {how}", node.name)).details(summary);
        if matches!(exit, Exit::Code(137) | Exit::Signal(9)) {
            fault =
                fault.hint("SIGKILL usually means that memory ran out: lower -j, or raise the derivation's `memory`");
        }
        let key = derivation.key();
        // On a full disk the cause matters more than the remains.
        let described = fs_err::write(scratch.path().join(DERIVATION), serde_json::to_vec(derivation)?);
        Ok(match described.map_err(Into::into).and_then(|()| self.store.keep_failure(&node.name, key, scratch)) {
            Ok(_) => fault
                .hint(format!("the whole log: cairn log {}", key.short()))
                .hint(format!("a shell where it failed: cairn shell {}", key.short())),
            Err(error) => fault.hint(format!("its log could not be kept: {error:#}")),
        })
    }

    /// An interactive shell in the derivation's sandbox, in what its last failure left if that is
    /// still there. The inputs must be held.
    pub fn shell(&self, derivation: &Derivation, limits: Limits, cancel: &Cancel) -> Result<Exit> {
        let scratch = self.store.scratch()?;
        let job = Job { timeout: None, ..self.job(derivation, limits, scratch.path(), Io::Shell, cancel)? };
        // Borrowed into this process's lease, out of gc's reach.
        let (kept, borrowed) =
            (self.store.failure_path(derivation.key()).join(SANDBOX).join("build"), job.scratch.join("build"));
        // Only a writable folder can be moved to another parent.
        let carry = |from: &Path, to: &Path| {
            std::fs::set_permissions(from, PermissionsExt::from_mode(0o755)).and_then(|()| std::fs::rename(from, to))
        };
        let resumed = carry(&kept, &borrowed).is_ok();
        if !resumed && self.store.failure_path(derivation.key()).exists() {
            (self.events)(Event::Warning("/build is empty: another shell has what the failure left".to_owned()));
        }
        let outcome = self.backend().and_then(|backend| sandbox::run(backend, &job, cancel));
        if resumed {
            let _ = carry(&borrowed, &kept);
        }
        Ok(outcome?.exit)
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

/// A script that never asks how many jobs it may run is taken to run one.
fn cores_needed(node: &Node, script: &Script, jobs: usize) -> usize {
    let mentions = |word: &str| script.text.contains(word) || script.env.values().any(|value| value.contains(word));
    let is_parallel = node.limits.cores.is_some() || (mentions("CAIRN_JOBS") && !mentions("cairn-step"));
    if is_parallel { jobs } else { 1 }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}
