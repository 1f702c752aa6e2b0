//! Receives and answers the system calls that the filter sends to the supervisor.

use std::ffi::c_long;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlink};
use nix::unistd::Pid;

use super::translation::Places;

const SET_FLAGS: libc::Ioctl = nix::request_code_write!(b'!', 4, size_of::<u64>()) as _;
const SYNC_WAKE_UP: u64 = 1;

pub struct Listener {
    fd: OwnedFd,
    /// Present where the kernel knows the sandbox's files by the host's paths.
    places: Option<Arc<Places>>,
}

/// A system call whose thread waits for an answer.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// One more than that of the call before.
    pub id: u64,
    /// The thread, as cairn's own `/proc` names it.
    pub thread: Pid,
    pub number: c_long,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// The kernel carries the call out.
    Continue,
    Return(i64),
    Fail(Errno),
    /// It has been answered in another way, or will be.
    Given,
}

impl Listener {
    pub fn new(fd: OwnedFd, places: Option<Arc<Places>>) -> Self {
        // Hands the core straight over, which is several times faster. Linux before 6.6 just declines.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self { fd, places }
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        loop {
            // SAFETY: each caller below passes the structure that its request takes.
            match Errno::result(unsafe { libc::ioctl(self.fd.as_raw_fd(), request, std::ptr::from_mut(argument)) }) {
                Err(Errno::EINTR) => {}
                result => return result,
            }
        }
    }

    /// The next call, unless its thread was interrupted or killed first.
    pub fn receive(&self) -> Option<Call> {
        // SAFETY: it is plain data, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).ok()?;
        let thread = Pid::from_raw(call.pid as i32);
        Some(Call { id: call.id, thread, number: call.data.nr.into(), arguments: call.data.args })
    }

    /// Whether the thread still waits, and so whether its number still names it.
    pub fn is_waiting(&self, call: &Call) -> bool {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }).is_ok()
    }

    /// An answer to a thread that was killed meanwhile is dropped.
    pub fn answer(&self, call: &Call, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(value) => (value, 0, 0),
            Answer::Fail(errno) => (0, -(errno as i32), 0),
            Answer::Given => return,
        };
        let mut response = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        _ = self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    fn add(&self, call: &Call, fd: BorrowedFd, how: u64, number: RawFd, flags: OFlag) -> nix::Result<RawFd> {
        let (srcfd, newfd_flags) = (fd.as_raw_fd() as u32, (flags & OFlag::O_CLOEXEC).bits() as u32);
        let mut request =
            libc::seccomp_notif_addfd { id: call.id, flags: how as u32, srcfd, newfd: number as u32, newfd_flags };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    /// Adds a descriptor to the caller's, and returns its number there. `execve` closes it.
    pub fn give(&self, call: &Call, fd: BorrowedFd) -> nix::Result<RawFd> {
        self.add(call, fd, 0, 0, OFlag::O_CLOEXEC)
    }

    /// Makes a new descriptor the call's result. Of `flags`, only `O_CLOEXEC` counts.
    pub fn answer_with(&self, call: &Call, fd: BorrowedFd, flags: OFlag) -> nix::Result<()> {
        self.add(call, fd, libc::SECCOMP_ADDFD_FLAG_SEND, 0, flags).map(drop)
    }

    /// Puts `fd` in the place of the caller's descriptor `number`.
    pub fn replace(&self, call: &Call, number: RawFd, fd: BorrowedFd, flags: OFlag) -> nix::Result<()> {
        self.add(call, fd, libc::SECCOMP_ADDFD_FLAG_SETFD, number, flags).map(drop)
    }

    /// Writes to the caller's memory, if it is still the caller's.
    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> nix::Result<()> {
        if self.is_waiting(call) { call.write(address, bytes) } else { Err(Errno::ESRCH) }
    }

    /// Where in the sandbox a descriptor leads, or the working folder for `AT_FDCWD`. Absent if to no file.
    pub fn path_of(&self, call: &Call, fd: RawFd) -> nix::Result<Option<Vec<u8>>> {
        let path = match readlink(call.link_of(fd).as_str()) {
            Err(Errno::ENOENT | Errno::ESRCH) => return Ok(None),
            path => path?.into_encoded_bytes(),
        };
        Ok(match &self.places {
            Some(places) => places.inside(&path).map(|path| if path.is_empty() { b"/".to_vec() } else { path }),
            None => Some(path).filter(|path| path.starts_with(b"/")),
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<nix::Result<i64>> for Answer {
    fn from(result: nix::Result<i64>) -> Self {
        result.map_or_else(Self::Fail, Self::Return)
    }
}
