//! Running a script in a sandbox on this machine.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::operations::Stopwatch;
use super::script::LOG;
use super::steps::{ShellHost, StepHost};
use super::{Builder, Event};
use crate::model::{Cancel, Derivation, Fault, Graph, Limits, Node, NodeId, Script, Tree, Usage, input, this_platform};
use crate::remote::Run;
use crate::sandbox::{self, Backend, Exit, Io, Job, Mount, Outcome};
use crate::step::{self, Records};
use crate::store::Scratch;

/// Within a run's scratch folder.
const SANDBOX: &str = "sandbox";
/// Measuring the disk of a shorter run would slow it noticeably.
const MEASURED_FROM_MS: u64 = 1000;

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
        let here = this_platform();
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

    fn run_job(
        &self,
        job: &Job,
        derivation: &Derivation,
        records: Records,
        host: &impl step::Host,
        cancel: &Cancel,
    ) -> Result<(Outcome, step::Summary)> {
        let (store, backend, trusted) = (self.store, self.backend()?, &self.caches.trust().step_signers());
        step::run(&step::Setup { store, backend, job, inputs: &derivation.inputs, trusted, records }, host, cancel)
    }

    /// Leaves the log and the output in `scratch`.
    pub(super) fn run_here(
        &self,
        graph: &Graph,
        id: NodeId,
        derivation: &Derivation,
        scratch: &Scratch,
        cancel: &Cancel,
    ) -> Result<Run> {
        let (node, backend) = (&graph[id], self.backend()?);
        let log = fs_err::OpenOptions::new().create_new(true).append(true).open(scratch.path().join(LOG))?;
        let job = self.job(derivation, node.limits, scratch.path(), Io::Log(log.into()), cancel)?;
        let cores = derivation.operation.script().map_or(1, |script| cores_needed(node, script, job.jobs));
        let reservation = self.slots.reserve(cores, node.limits.memory.unwrap_or(0), cancel)?;
        self.announce_run(id, node, scratch)?;

        let stopwatch = Stopwatch::start();
        let host = StepHost::new(self, graph, id, derivation.key(), reservation);
        let records = if self.settings.use_steps { Records::ReplayAndRecord } else { Records::Ignore };
        let (outcome, steps) = self.run_job(&job, derivation, records, &host, cancel)?;
        let mut usage = Usage {
            cpu_ms: outcome.cpu.as_millis() as u64,
            jobs: job.jobs as u64,
            peak_memory: outcome.peak_memory,
            ..stopwatch.usage()
        };
        drop(host);
        if usage.wall_ms >= MEASURED_FROM_MS && outcome.exit == Exit::Code(0) {
            usage.disk = scratch.disk_usage();
            for input in derivation.inputs.values() {
                usage.disk += *self.input_sizes.get(input.clone(), || self.store.laid_out_size(input))?;
            }
        }
        Ok(Run {
            exit: outcome.exit,
            output: None,
            log: None,
            backend,
            fixed_layout: outcome.fixed_layout,
            steps,
            usage,
        })
    }

    /// Moves the log into the store, and the output if the script succeeded.
    pub(super) fn keep(&self, run: &mut Run, scratch: &Scratch) -> Result<()> {
        let (batch, log) = (self.store.batch()?, scratch.path().join(LOG));
        if run.exit == Exit::Code(0) {
            // Not cancellable: the work is done, and keeping it takes moments.
            run.output = Some(batch.adopt_path(&scratch.path().join(SANDBOX).join("out"), &Cancel::default())?);
        }
        run.log = (fs_err::metadata(&log)?.len() > 0).then(|| batch.adopt_file(&log, false)).transpose()?;
        batch.commit(run.log.iter().chain(&run.output))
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
        let outcome = self.run_job(&job, derivation, Records::Replay, &ShellHost, cancel);
        if resumed {
            let _ = carry(&borrowed, &kept);
        }
        Ok(outcome?.0.exit)
    }
}

/// A script that never asks how many jobs it may run is taken to run one.
fn cores_needed(node: &Node, script: &Script, jobs: usize) -> usize {
    let mentions = |word: &str| script.text.contains(word) || script.env.values().any(|value| value.contains(word));
    let is_parallel = node.limits.cores.is_some() || (mentions("CAIRN_JOBS") && !mentions("cairn-step"));
    if is_parallel { jobs } else { 1 }
}
