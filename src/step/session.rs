//! Serves the steps of one job: replay if a record holds, else run and record, else run in place.

use std::fs::File;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bstr::ByteSlice;

use super::area::Area;
use super::effects::{self, Staged};
use super::fixed::Fixed;
use super::layer::Layer;
use super::observer::Observer;
use super::options::Options;
use super::record::{Record, Seen, command_digest};
use super::world::World;
use super::{Host, Records, Setup, Summary};
use crate::model::{Cancel, Digest, StepCounts, Tree};
use crate::sandbox::{self, Access, Disturbed, Exit, Io, Need, Outcome, Printed, StepCall};

/// How often a step is run in its own sandbox before it is run in place.
const ATTEMPTS: usize = 2;

#[derive(Debug, thiserror::Error)]
#[error("something else changed a file that it changed too")]
struct Contested;

pub struct Session<'a, H> {
    setup: &'a Setup<'a>,
    host: &'a H,
    /// Set once the script is gone.
    ended: &'a Cancel,
    world: World<'a>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    summary: Summary,
    replayed_records: Vec<Digest>,
    cpu: Duration,
    peak_memory: u64,
}

/// A run whose effects are not yet published. They may still be in the layer.
struct Ran<'a> {
    exit: Exit,
    record: Record,
    staged: Staged,
    _layer: Layer<'a>,
}

impl<'a, H: Host> Session<'a, H> {
    pub fn new(setup: &'a Setup<'a>, host: &'a H, ended: &'a Cancel) -> Result<Self> {
        let Setup { store, job, inputs, .. } = *setup;
        let world = World::new(Fixed::new(store, job, inputs)?, Area::new(&job.scratch)?, store.scratch()?, job.jobs);
        Ok(Self { setup, host, ended, world, tally: Mutex::default() })
    }

    pub fn finish(self, mut outcome: Outcome) -> Result<(Outcome, Summary)> {
        let tally = self.tally.into_inner().unwrap();
        self.setup.store.mark_steps_used(&tally.replayed_records)?;
        outcome.cpu += tally.cpu;
        outcome.peak_memory = outcome.peak_memory.max(tally.peak_memory);
        Ok((outcome, tally.summary))
    }

    pub fn serve(&self, call: &StepCall) {
        if let Err(error) = self.try_serve(call) {
            let stderr = format!("cairn-step: {error:#}\n").into_bytes();
            call.finish(Exit::Code(125), &Printed { stdout: Vec::new(), stderr });
        }
    }

    fn try_serve(&self, call: &StepCall) -> Result<()> {
        let options = Options::parse(&call.options)?;
        let command = command_digest(&call.process, self.setup.job.fixed_addresses);
        let import = || self.host.import(command, &|record| self.holds(record, &options), self.ended);
        let replay = || self.replay(call, command, &options);
        let records = self.setup.records;
        if records != Records::Ignore && (replay()? || (import()? && replay()?)) {
            return Ok(());
        }
        let slot = self.host.reserve(options.memory, self.ended)?;
        let mut obstacle = None;
        for _ in 0..if records == Records::ReplayAndRecord { ATTEMPTS } else { 0 } {
            let error = match self.run(call, command) {
                Ok(ran) if effects::publish(&self.world, &ran.record, &ran.staged)? => {
                    self.count(StepCounts { ran: 1, replayed: 0 });
                    // Before the layer is deleted, which nothing needs to wait for.
                    drop(slot);
                    call.finish(ran.exit, &ran.record.printed);
                    return Ok(());
                }
                Ok(_) => anyhow!(Contested),
                Err(error) => error,
            };
            let error = obstacle.insert(error);
            if !error.is::<Disturbed>() && !error.is::<Contested>() {
                break;
            }
        }
        // Nothing that a run in a sandbox of its own did has reached the job, so starting over is safe.
        if self.is_wanted(call) {
            if let (Some(obstacle), Io::Log(log)) = (&obstacle, &self.setup.job.io) {
                let note = format!("cairn: {:?} is not recorded: {obstacle:#}\n", call.process.arguments[0].as_bstr());
                (&*log).write_all(note.as_bytes())?;
            }
            let _alone = obstacle.filter(|error| error.is::<Contested>()).map(|_| self.world.publishing.lock());
            call.run_in_place();
            self.count(StepCounts { ran: 1, replayed: 0 });
        }
        Ok(())
    }

    fn is_wanted(&self, call: &StepCall) -> bool {
        !self.ended.is_set() && call.is_waiting()
    }

    fn count(&self, more: StepCounts) {
        let mut tally = self.tally.lock().unwrap();
        tally.summary.counts += more;
        self.host.progress(tally.summary.counts);
    }

    fn holds(&self, record: &Record, options: &Options) -> bool {
        let is_excused = |path: &[u8], seen: &Seen| options.ignore_sizes && self.world.holds_but_for_size(path, seen);
        let observations = record.observations.iter().map(|(path, seen)| (&path[..], seen));
        self.world.holds(observations.filter(|(path, seen)| !is_excused(path, seen)))
    }

    fn replay(&self, call: &StepCall, command: Digest, options: &Options) -> Result<bool> {
        let store = self.setup.store;
        let own = store.signer()?.public_key();
        for (id, signer) in store.steps_for(command)? {
            if signer != own && !self.setup.trusted.contains(&signer) {
                continue;
            }
            // A record that is damaged, or whose files gc has just taken, is a miss.
            let Some(Ok(record)) = store.step(id)?.as_ref().map(Record::open) else { continue };
            if record.command == command
                && self.holds(&record, options)
                && let Ok(staged) = effects::restore(&self.world, store, &record)
                && effects::publish(&self.world, &record, &staged)?
            {
                self.host.used(id)?;
                let mut tally = self.tally.lock().unwrap();
                tally.replayed_records.push(id);
                tally.summary.replayed_from.extend((signer != own).then_some(signer));
                drop(tally);
                self.count(StepCounts { ran: 0, replayed: 1 });
                call.finish(Exit::Code(0), &record.printed);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs the command in a sandbox of its own, and records it if it succeeds.
    fn run(&self, call: &StepCall, command: Digest) -> Result<Ran<'_>> {
        let Setup { store, backend, job, .. } = *self.setup;
        let mut observer = Observer::new(&self.world, Layer::new(&self.world, store.scratch()?)?);
        let scratch = observer.layer.scratch.path().to_owned();
        observer.observe(Access { path: call.process.cwd.clone(), follow: true, need: Need::Status })?;
        let (cancelled, mut observe) = (|| !self.is_wanted(call), |access| observer.observe(access));
        let (outcome, printed) = sandbox::run_traced(backend, job, &scratch, &call.process, &cancelled, &mut observe)?;
        if outcome.exit == Exit::Cancelled {
            bail!("it was interrupted");
        }
        let mut tally = self.tally.lock().unwrap();
        (tally.cpu, tally.peak_memory) = (tally.cpu + outcome.cpu, tally.peak_memory.max(outcome.peak_memory));
        drop(tally);

        let observations = observer.observations();
        let mut layer = observer.layer;
        let batch = store.batch()?;
        let keep = |file: &File, size| batch.put_reader(file, size, false);
        let (effects, staged) = effects::collect(&self.world, &layer, &keep)?;
        let record = Record { command, observations, effects, printed };
        if outcome.exit == Exit::Code(0) && outcome.fixed_layout {
            let files = record.files();
            batch.commit(&files)?;
            let sealed = record.seal(store.signer()?)?;
            store.add_step(command, &sealed, files.iter().map(Tree::digest))?;
            self.host.used(sealed.id())?;
        }
        layer.keep_spares()?;
        Ok(Ran { exit: outcome.exit, record, staged, _layer: layer })
    }
}
