//! Steps: commands inside a derivation that are cached by what they read. docs/steps.md is the manual.
//!
//! Each runs in a sandbox of its own, where an [`observer`] sees every path before the kernel does.

mod area;
mod effects;
mod fixed;
mod layer;
mod observer;
mod options;
mod record;
mod session;
mod spares;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use anyhow::Result;

pub use self::record::Record;
use self::session::Session;
use crate::model::{Cancel, Digest, PublicKey, StepCounts, Tree};
use crate::sandbox::{self, Backend, Job, Outcome};
use crate::store::Store;

/// What steps need from whoever runs their derivation.
pub trait Host: Sync {
    /// Gives its core and memory back when dropped.
    type Slot;

    /// From now on the derivation's work is done by its steps, which reserve for themselves.
    fn first_step(&self);

    /// Waits for one core and `memory` bytes.
    fn reserve(&self, memory: u64, cancel: &Cancel) -> Result<Self::Slot>;

    /// Tries to bring into the store a record of `command` that `holds`, and says whether it did.
    fn import(&self, command: Digest, holds: &dyn Fn(&Record) -> bool, cancel: &Cancel) -> Result<bool>;

    /// The record with this id was just made or replayed.
    fn used(&self, record: Digest) -> Result<()>;

    /// The totals so far.
    fn progress(&self, counts: StepCounts);
}

pub struct Setup<'a> {
    pub store: &'a Store,
    pub backend: Backend,
    pub job: &'a Job,
    /// The derivation's inputs, its root among them.
    pub inputs: &'a BTreeMap<String, Tree>,
    /// Whose records count, besides this store's own.
    pub trusted: &'a BTreeSet<PublicKey>,
    pub records: Records,
}

/// A step that is neither replayed nor recorded takes its slot, and runs in the script's own sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Records {
    Ignore,
    Replay,
    ReplayAndRecord,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Summary {
    pub counts: StepCounts,
    /// The other builders whose records were replayed.
    pub replayed_from: BTreeSet<PublicKey>,
}

/// Runs a job and its steps. The outcome's time and memory cover both.
pub fn run(setup: &Setup, host: &impl Host, cancel: &Cancel) -> Result<(Outcome, Summary)> {
    // Made at the first step, so that a script without any pays nothing.
    let session = OnceLock::new();
    let ended = Cancel::default();
    let outcome = std::thread::scope(|scope| {
        let outcome = sandbox::run_with_steps(setup.backend, setup.job, cancel, &mut |call| {
            let session = session.get_or_init(|| {
                host.first_step();
                Session::new(setup, host, &ended)
            });
            match session {
                Ok(session) => _ = scope.spawn(move || session.serve(&call)),
                Err(_) => call.finish(sandbox::Exit::Cancelled, &Default::default()),
            }
        });
        ended.set();
        outcome
    })?;
    match session.into_inner().transpose()? {
        Some(session) => session.finish(outcome),
        None => Ok((outcome, Summary::default())),
    }
}
