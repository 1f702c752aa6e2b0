//! Starts a sandbox's first process without copying cairn's address space.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{IoSliceMut, IsTerminal, Read};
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
use super::op::{self, Op};
use super::{Exit, Outcome, contract, filter, protocol};

const CHILD_STACK: usize = 256 << 10;
const SHARE_MEMORY: c_int = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
const REPORT_FD: RawFd = protocol::REPORT_FD as RawFd;

/// A back end's way to confine a child.
pub struct Plan {
    pub boundary: Boundary,
    pub ops: Vec<Op>,
    /// Becomes [`op::RULESET_FD`].
    pub ruleset: Option<OwnedFd>,
    /// Where [`contract::GUEST`] is, once the operations are applied.
    pub guest: CString,
}

/// What makes sure that no process is left behind.
#[derive(Clone, Copy)]
pub enum Boundary {
    /// These `CLONE_NEW*` flags, a PID namespace among them.
    Namespaces(c_int),
    /// An unconfined parent of the first process, which adopts every orphan and kills them when it is told to.
    Keeper,
}

/// A sandbox's first process, or its keeper. Dropping it ends the sandbox.
pub struct Child {
    pub pid: Pid,
    /// Absent once it is reaped.
    stop_with: Option<Signal>,
    /// Readable once every process of the sandbox is gone.
    pub ended: OwnedFd,
    report: UnixStream,
    fixed_layout: bool,
}

/// What the child reads and writes while the calling thread is suspended.
struct Shared<'a> {
    ops: &'a [Op],
    filter: &'a [libc::sock_filter],
    /// The first process's, if a keeper starts it.
    inner_stack: *mut c_void,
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
    filter: &[libc::sock_filter],
) -> Result<(Child, OwnedFd)> {
    let (process, terminal) = (&launch.process, stdio[0].is_terminal());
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
    let mut stacks = Vec::<u128>::with_capacity(2 * CHILD_STACK / size_of::<u128>());
    let stack = stacks.spare_capacity_mut().as_mut_ptr_range().end.cast::<c_void>();
    let mut shared = Shared {
        inner_stack: stack.wrapping_byte_sub(CHILD_STACK),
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

    let (main, namespaces, stop_with): (extern "C" fn(_) -> _, _, _) = match plan.boundary {
        Boundary::Namespaces(flags) => (child_main, flags, Signal::SIGKILL),
        Boundary::Keeper => (keeper_main, 0, Signal::SIGTERM),
    };
    let flags = namespaces | SHARE_MEMORY | libc::CLONE_PIDFD;
    let mut pidfd: RawFd = -1;
    // No handler of cairn's may run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: this thread sleeps until the child has called `execve` or exited, and so is done with both pointers.
    let pid = Errno::result(unsafe { libc::clone(main, stack, flags, (&raw mut shared).cast(), &raw mut pidfd) });
    mask.thread_set_mask()?;
    let pid = Pid::from_raw(pid.context("cannot create the sandbox's first process")?);
    // SAFETY: `clone` made this descriptor for us.
    let ended = unsafe { OwnedFd::from_raw_fd(pidfd) };
    let child = Child { pid, stop_with: Some(stop_with), ended, report, fixed_layout: shared.fixed_layout };
    if let Some(errno) = shared.failure {
        return Err(anyhow!(errno).context(format!("the sandbox cannot {}", shared.doing)));
    }
    let listener = receive(&child.report).context("the sandbox ended before it started")?;
    Ok((child, listener))
}

extern "C" fn child_main(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Shared`, which nothing else touches meanwhile, and this is the child.
    unsafe {
        let shared = &mut *shared.cast::<Shared>();
        shared.failure = enter(shared).err();
    }
    1
}

extern "C" fn keeper_main(shared: *mut c_void) -> c_int {
    // SAFETY: as above. This process in turn sleeps while the first process uses `shared`.
    unsafe {
        let failure = keep(shared.cast()).err();
        let shared = &mut *shared.cast::<Shared>();
        if shared.failure.is_none() {
            (shared.doing, shared.failure) = (&"start its keeper", failure);
        }
    }
    1
}

unsafe fn keep(shared: *mut Shared) -> nix::Result<()> {
    unsafe {
        reset_signals();
        Errno::result(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as u64))?;
        Errno::result(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1u64))?;
        // Out of reach of a signal to cairn's whole group.
        Errno::result(libc::setpgid(0, 0))?;
        Errno::result(libc::clone(child_main, (*shared).inner_stack, SHARE_MEMORY, shared.cast()))?;
        op::close_from(0)?;
        let arguments = [protocol::KEEPER.as_ptr(), std::ptr::null()];
        libc::execve((*shared).guest.as_ptr(), arguments.as_ptr(), arguments[1..].as_ptr());
        Err(Errno::last())
    }
}

/// Ignored signals would be inherited. All stay blocked, until the first process starts the command.
unsafe fn reset_signals() {
    for signal in 1..=64 {
        // Not through the C library, which would skip those that it reserves.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &[0u64; 4], 0usize, 8usize) };
    }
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
        reset_signals();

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
        _ = kill(self.pid, self.stop_with.take()?);
        std::iter::repeat_with(|| waitpid(self.pid, None)).find(|result| *result != Err(Errno::EINTR))?.ok()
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
            // Only a keeper ends so, after its first process was killed.
            (_, Some(WaitStatus::Exited(_, 0)), _) => Exit::Signal(libc::SIGKILL),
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
