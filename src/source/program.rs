//! Running the host's git, apt and pip.

use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::{Cancel, Origin};

const CANCEL_POLL: Duration = Duration::from_millis(50);

pub struct Finished {
    pub success: bool,
    pub stdout: Vec<u8>,
    /// With every URL made fit to be shown.
    pub stderr: Vec<String>,
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    // Messages are read by code.
    let child = command.env("LC_ALL", "C").spawn();
    child.with_context(|| format!("cannot run {}, which must be installed", command.get_program().display()))
}

/// Runs `command` to its end, or stops it when asked to.
pub fn run(command: &mut Command, cancel: &Cancel) -> Result<Finished> {
    // Files, since a pipe stays open for as long as any descendant lives.
    let [mut stdout, mut stderr] = [memory_file()?, memory_file()?];
    let mut child = spawn(command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?))?;
    let mut pause = Duration::from_micros(200);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if cancel.is_set() {
            kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM)?;
        }
        std::thread::sleep(pause);
        pause = CANCEL_POLL.min(pause + pause / 8);
    };
    cancel.check()?;
    let stderr = String::from_utf8_lossy(&content(&mut stderr)?).lines().map(Origin::public_text).collect();
    Ok(Finished { success: status.success(), stdout: content(&mut stdout)?, stderr })
}

fn memory_file() -> Result<std::fs::File> {
    Ok(nix::sys::memfd::memfd_create("output", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?.into())
}

fn content(file: &mut std::fs::File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
