//! Runs a script in a world that is the same on every machine. docs/sandbox.md is the contract.
//!
//! A back end turns a [`launch::Launch`] into a list of [`op::Op`]s. A child process applies them and becomes
//! the program in `guest/`, which starts the command. The calling thread supervises it until it ends.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("cairn's sandbox needs Linux on x86-64");

mod caller;
mod capabilities;
pub mod contract;
pub mod files;
mod filter;
mod launch;
mod listener;
mod listing;
mod namespaces;
mod op;
pub mod paths;
mod probe;
#[allow(dead_code, reason = "the program in the sandbox uses the rest")]
#[path = "guest/protocol.rs"]
mod protocol;
mod seal;
mod spawn;
mod steps;
mod streams;
mod supervisor;
mod trace;
mod translation;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::launch::Launch;
pub use self::launch::{Process, prepare_scratch};
pub use self::probe::{Finding, choose, diagnose};
pub use self::seal::Seal;
pub use self::steps::{Printed, StepCall, run_traced};
use self::streams::Streams;
pub use self::trace::{Access, Disturbed, Need};
use crate::model::Cancel;

/// A tree as the store lays it out.
#[derive(Clone, Debug)]
pub struct Mount {
    /// Topmost first. One layer is a folder or a single file. Of two, the first holds changes and whiteouts.
    pub layers: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Backend {
    /// Unprivileged namespaces, with Landlock on top
    Namespaces,
    /// Landlock and seccomp, for hosts that forbid user namespaces
    Landlock,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
        })
    }
}

#[derive(Debug)]
pub enum Io {
    /// Standard output and error go to this file. Standard input is empty.
    Log(File),
    /// A shell on the caller's standard streams. The script is not run, but saved as `$CAIRN_SCRIPT`.
    Shell,
}

#[derive(Debug)]
pub struct Job {
    pub script: String,
    pub env: BTreeMap<String, String>,
    pub root: Mount,
    pub inputs: BTreeMap<String, Mount>,
    /// An existing folder. `build`, `out` and `tmp` are made in it unless they are there.
    pub scratch: PathBuf,
    pub io: Io,
    pub jobs: usize,
    pub fixed_addresses: bool,
    pub timeout: Option<Duration>,
    /// Lists every folder backwards, to expose scripts that depend on the order.
    pub reverse_listings: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub exit: Exit,
    pub cpu: Duration,
    /// Bytes resident in the largest process.
    pub peak_memory: u64,
    /// False if fixed addresses were asked for and the host refused.
    pub fixed_layout: bool,
}

/// Runs a job to its end. None of its processes outlives this call, or cairn.
/// `cairn-step` just runs its command.
pub fn run(backend: Backend, job: &Job, cancel: &Cancel) -> Result<Outcome> {
    run_watched(backend, job, cancel, &mut supervisor::Unwatched)
}

/// Like [`run`], and hands each `cairn-step` to `on_step`, which must not block.
pub fn run_with_steps(
    backend: Backend,
    job: &Job,
    cancel: &Cancel,
    on_step: &mut dyn FnMut(StepCall),
) -> Result<Outcome> {
    run_watched(backend, job, cancel, &mut steps::Requests(on_step))
}

fn run_watched(backend: Backend, job: &Job, cancel: &Cancel, watcher: &mut dyn supervisor::Watcher) -> Result<Outcome> {
    let streams = match &job.io {
        Io::Log(file) => Streams::log(file)?,
        Io::Shell => Streams::shell()?,
    };
    supervisor::run(backend, &Launch::script(job)?, streams, &|| cancel.is_set(), watcher)
}
