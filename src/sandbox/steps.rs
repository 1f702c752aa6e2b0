//! The sandbox's part in steps: taking `cairn-step`'s requests, and running a command under the tracer.

use std::ffi::c_long;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::launch::{Launch, Process};
use super::listener::{Answer, Call, Listener};
use super::listing::Order;
use super::streams::Streams;
use super::supervisor::{self, TICK_MS, Watcher};
use super::trace::{Access, Tracer};
use super::{Backend, Exit, Job, Outcome, protocol};

/// More than Linux allows for arguments and environment together.
const MAX_REQUEST: u64 = 8 << 20;
/// How much of each stream a step may print.
const MAX_PRINTED: usize = 64 << 20;

/// A `cairn-step` that waits for its answer.
pub struct StepCall {
    /// The arguments before the command.
    pub options: Vec<Vec<u8>>,
    pub process: Process,
    listener: Arc<Listener>,
    call: Call,
}

#[derive(Clone, Debug, Default, borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Printed {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl StepCall {
    fn read(listener: &Arc<Listener>, call: &Call) -> Result<Self> {
        let [address, length, count, umask, stack_limit, _] = call.arguments;
        let mut block = vec![0; length.min(MAX_REQUEST) as usize];
        ensure!(call.read(address, &mut block)? as u64 == length && block.pop() == Some(0), "malformed request");
        let mut strings = block.split(|byte| *byte == 0).map(<[u8]>::to_vec);
        let mut options: Vec<_> = strings.by_ref().take(count as usize).skip(1).collect();
        let arguments =
            options.split_off(options.iter().position(|word| !word.starts_with(b"-")).context("no command")?);
        let env = strings.filter(|entry| !protocol::is_job_variable(entry)).collect();
        let cwd = listener.path_of(call, libc::AT_FDCWD)?.context("no working folder")?;
        let process = Process { arguments, env, cwd, umask: umask as u32, stack_limit };
        Ok(Self { options, process, listener: listener.clone(), call: *call })
    }

    /// False once the caller was killed.
    pub fn is_waiting(&self) -> bool {
        self.listener.is_waiting(&self.call)
    }

    /// Has the caller print this and end so.
    pub fn finish(&self, exit: Exit, printed: &Printed) {
        let status = match exit {
            Exit::Code(code) => code << 8,
            Exit::Signal(signal) => signal,
            Exit::TimedOut | Exit::Cancelled => libc::SIGKILL,
        };
        let send = || -> Result<i64> {
            let mut reply = File::from(memfd_create(c"step", MFdFlags::MFD_CLOEXEC)?);
            reply.write_all([status as u64, printed.stdout.len() as u64].map(u64::to_ne_bytes).as_flattened())?;
            reply.write_all(&printed.stdout)?;
            reply.write_all(&printed.stderr)?;
            Ok(self.listener.give(&self.call, reply.as_fd())?.into())
        };
        // An error would have it run the command again. This descriptor is never open, so it fails instead.
        self.listener.answer(&self.call, Answer::Return(send().unwrap_or(i32::MAX.into())));
    }

    /// Has the caller run the command itself, in its own sandbox, and waits until that has ended.
    pub fn run_in_place(&self) {
        let process = self.call.process();
        let is_same = self.is_waiting();
        self.listener.answer(&self.call, Answer::Fail(Errno::ENOSYS));
        if let (Ok(process), true) = (process, is_same) {
            let ended = || poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], TICK_MS);
            while matches!(ended(), Ok(0) | Err(Errno::EINTR)) {}
        }
    }
}

pub(super) struct Requests<'a>(pub &'a mut dyn FnMut(StepCall));

impl Watcher for Requests<'_> {
    fn calls(&self) -> Vec<c_long> {
        vec![protocol::STEP_CALL as c_long]
    }

    fn see(&mut self, listener: &Arc<Listener>, call: &Call) -> Result<bool> {
        // Passed on to the kernel, the call fails, and the caller runs the command itself.
        Ok(call.number != protocol::STEP_CALL as c_long || StepCall::read(listener, call).map(&mut *self.0).is_err())
    }
}

/// Runs `process` in a new sandbox with the root and inputs of `job`, and the writable folders in `scratch`.
/// Each access waits until `observe` has returned, and an error from it ends the sandbox.
pub fn run_traced(
    backend: Backend,
    job: &Job,
    scratch: &Path,
    process: &Process,
    cancelled: &dyn Fn() -> bool,
    observe: &mut dyn FnMut(Access) -> Result<()>,
) -> Result<(Outcome, Printed)> {
    let launch = Launch {
        root: &job.root,
        inputs: &job.inputs,
        scratch,
        shared: &job.scratch,
        process: process.clone(),
        script_file: None,
        fixed_addresses: job.fixed_addresses,
        timeout: None,
        order: Order::Sorted,
    };
    let mut printed = Printed::default();
    let streams = Streams::separate(Bounded(&mut printed.stdout), Bounded(&mut printed.stderr))?;
    let outcome = supervisor::run(backend, &launch, streams, cancelled, &mut Tracer::new(observe))?;
    Ok((outcome, printed))
}

struct Bounded<'a>(&'a mut Vec<u8>);

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_PRINTED {
            return Err(io::Error::other(format!("it is more than {} MiB", MAX_PRINTED >> 20)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
