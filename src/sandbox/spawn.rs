//! Starts a sandbox's first process without copying cairn's address space.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use super::launch::{Launch, c_string};
use super::listener::Listener;
use super::op::{self, Op};
use super::{Exit, Outcome, contract, filter, protocol};

const CHILD_STACK: usize = 256 << 10;
const REPORT_FD: RawFd = protocol::REPORT_FD as RawFd;

/// A back end's way to confine a child.
pub struct Plan {
    /// `CLONE_NEW*` flags.
    pub namespaces: c_int,
    pub ops: Vec<Op>,
    /// Becomes [`op::RULESET_FD`].
    pub ruleset: Option<OwnedFd>,
    /// Where [`contract::GUEST`] is, once the operations are applied.
    pub guest: CString,
}

/// A sandbox's first process. Dropping it ends the sandbox.
pub struct Child {
    pid: Option<Pid>,
    /// Readable once every process of the sandbox is gone.
    pub ended: OwnedFd,
    report: UnixStream,
    fixed_layout: bool,
}

/// What the child reads and writes while the calling thread is suspended.
struct Shared<'a> {
    ops: &'a [Op],
    filter: &'a [libc::sock_filter],
    guest: &'a CString,
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    fixed_addresses: bool,
    fixed_layout: bool,
    doing: &'a dyn std::fmt::Display,
    failure: Option<Errno>,
}

pub fn spawn(
    plan: Plan,
    launch: &Launch,
    stdio: [BorrowedFd; 3],
    terminal: bool,
    filter: &[libc::sock_filter],
) -> Result<(Child, Listener)> {
    let process = &launch.process;
    let (report, child_end) = UnixStream::pair()?;
    let descriptors = stdio.into_iter().chain([child_end.as_fd()]).chain(plan.ruleset.as_ref().map(AsFd::as_fd));
    let mut ops = vec![Op::Descriptors(descriptors.map(|fd| fd.as_raw_fd()).collect()), Op::Session { terminal }];
    ops.extend(plan.ops);
    ops.extend([
        Op::Umask(process.umask),
        Op::Limit { resource: libc::RLIMIT_STACK as _, value: process.stack_limit, required: true },
        Op::Limit { resource: libc::RLIMIT_NOFILE as _, value: contract::OPEN_FILES, required: false },
        Op::Limit { resource: libc::RLIMIT_CORE as _, value: 0, required: true },
    ]);
    let arguments = [protocol::INIT].into_iter().chain(process.arguments.iter().map(Vec::as_slice));
    let arguments = arguments.map(c_string).collect::<Result<Vec<_>>>()?;
    let env = process.env.iter().map(c_string).collect::<Result<Vec<_>>>()?;
    let mut shared = Shared {
        ops: &ops,
        filter,
        guest: &plan.guest,
        arguments: op::vector(&arguments),
        env: op::vector(&env),
        fixed_addresses: launch.fixed_addresses,
        fixed_layout: true,
        doing: &"start",
        failure: None,
    };

    let mut stack = Vec::<u128>::with_capacity(CHILD_STACK / size_of::<u128>());
    let flags = plan.namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: RawFd = -1;
    // No handler of cairn's may run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this thread sleeps until the child has called `execve` or exited, and so is done with both pointers.
    let pid = Errno::result(unsafe {
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        libc::clone(child_main, top.cast(), flags, (&raw mut shared).cast(), &raw mut pidfd)
    });
    mask.thread_set_mask()?;
    let pid = Pid::from_raw(pid.context("cannot create the sandbox's namespaces and first process")?);
    // SAFETY: `clone` made this descriptor for us.
    let ended = unsafe { OwnedFd::from_raw_fd(pidfd) };
    let child = Child { pid: Some(pid), ended, report, fixed_layout: shared.fixed_layout };
    if let Some(errno) = shared.failure {
        return Err(anyhow!(errno).context(format!("the sandbox cannot {}", shared.doing)));
    }
    let listener = receive(&child.report).context("the sandbox ended before it started")?;
    Ok((child, Listener::new(listener)))
}

extern "C" fn child_main(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Shared`, which nothing else touches meanwhile, and this is the child.
    unsafe {
        let shared = &mut *shared.cast::<Shared>();
        shared.failure = enter(shared).err();
    }
    1
}

unsafe fn enter(shared: &mut Shared) -> nix::Result<()> {
    unsafe {
        // If cairn died before this, sending the listener fails below.
        Errno::result(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as u64))?;
        for op in shared.ops {
            shared.doing = op;
            op.apply()?;
        }
        let persona = if shared.fixed_addresses { libc::ADDR_NO_RANDOMIZE } else { 0 };
        shared.fixed_layout = libc::personality(persona as _) >= 0 || !shared.fixed_addresses;
        // Ignored and blocked signals would be inherited. The C library would skip those it reserves.
        let default = [0u64; 4];
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0usize, 8usize);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &default, 0usize, 8usize);

        shared.doing = &"install its seccomp filter";
        send(filter::install(shared.filter)?)?;
        op::close_from(REPORT_FD + 1)?;
        shared.doing = &"start its first process";
        let (path, arguments, env) = (shared.guest.as_ptr(), shared.arguments.as_ptr(), shared.env.as_ptr());
        libc::syscall(libc::SYS_execve, path, arguments, env, filter::UNSUPERVISED);
        Err(Errno::last())
    }
}

/// Passes a descriptor to cairn without allocating.
unsafe fn send(fd: RawFd) -> nix::Result<()> {
    unsafe {
        let mut byte = 0u8;
        let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let mut control = [0u64; 3];
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        let header = libc::CMSG_FIRSTHDR(&message);
        ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        (*header).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        libc::CMSG_DATA(header).cast::<RawFd>().write_unaligned(fd);
        Errno::result(libc::sendmsg(REPORT_FD, &message, libc::MSG_NOSIGNAL)).map(drop)
    }
}

fn receive(socket: &UnixStream) -> Result<OwnedFd> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
    match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), flags)?.cmsgs()?.next() {
        // SAFETY: the kernel made this descriptor for us.
        Some(ControlMessageOwned::ScmRights(fds)) => Ok(unsafe { OwnedFd::from_raw_fd(fds[0]) }),
        _ => bail!("it sent no seccomp listener"),
    }
}

impl Child {
    /// Ends the sandbox if it still runs, and waits until every process in it is gone.
    fn reap(&mut self) -> Option<WaitStatus> {
        let pid = self.pid.take()?;
        _ = kill(pid, Signal::SIGKILL);
        std::iter::repeat_with(|| waitpid(pid, None)).find(|result| *result != Err(Errno::EINTR))?.ok()
    }

    /// How the command ended. `stopped` is the reason to end it now.
    pub fn finish(mut self, stopped: Option<Exit>) -> Result<Outcome> {
        let status = self.reap();
        let mut words = [[0; 8]; 3];
        self.report.set_nonblocking(true)?;
        let reported = self.report.read_exact(words.as_flattened_mut()).is_ok();
        let [wait_status, cpu, peak] = words.map(u64::from_ne_bytes);
        let exit = match (stopped, status, wait_status as i32) {
            (Some(exit), ..) => exit,
            (_, _, status) if reported && libc::WIFSIGNALED(status) => Exit::Signal(libc::WTERMSIG(status)),
            (_, _, status) if reported => Exit::Code(libc::WEXITSTATUS(status)),
            (_, Some(WaitStatus::Signaled(_, signal, _)), _) => Exit::Signal(signal as i32),
            _ => bail!("the sandbox's first process could not start the command"),
        };
        let (cpu, peak_memory) = (Duration::from_micros(cpu), peak.saturating_mul(1024));
        Ok(Outcome { exit, cpu, peak_memory, fixed_layout: self.fixed_layout })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.reap();
    }
}
