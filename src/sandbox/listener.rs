//! Receives and answers the system calls that the filter sends to the supervisor.

use std::ffi::c_long;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

const SET_FLAGS: libc::Ioctl = nix::request_code_write!(b'!', 4, size_of::<u64>()) as _;
const SYNC_WAKE_UP: u64 = 1;

pub struct Listener(OwnedFd);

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
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // Hands the core straight over, which is several times faster. Linux before 6.6 just declines.
        // SAFETY: this request takes its argument by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        loop {
            // SAFETY: each caller below passes the structure that its request takes.
            match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) }) {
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
        };
        let mut response = libc::seccomp_notif_resp { id: call.id, val, error, flags };
        _ = self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    /// Adds a descriptor to the caller's, and returns its number there.
    pub fn give(&self, call: &Call, fd: BorrowedFd) -> nix::Result<RawFd> {
        let (srcfd, newfd_flags) = (fd.as_raw_fd() as u32, libc::O_CLOEXEC as u32);
        let mut request = libc::seccomp_notif_addfd { id: call.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    /// Writes to the caller's memory.
    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> nix::Result<()> {
        if !self.is_waiting(call) {
            return Err(Errno::ESRCH);
        }
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(call.thread, &[IoSlice::new(bytes)], &remote)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Call {
    /// Reads as much of the caller's memory as is mapped, up to the size of `buffer`.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> nix::Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        process_vm_readv(self.thread, &mut [IoSliceMut::new(buffer)], &remote)
    }

    /// Reads a path. It is empty if the call cannot use it: the pointer is bad, or the caller was killed.
    pub fn read_string(&self, address: u64) -> nix::Result<Vec<u8>> {
        const PAGE: u64 = 4096;
        let mut string = Vec::new();
        let mut buffer = [0; 256];
        while string.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(string.len() as u64);
            let part = &mut buffer[..(PAGE - next % PAGE).min(256) as usize];
            match self.read(next, part) {
                Err(Errno::EFAULT | Errno::ESRCH) => break,
                result => result?,
            };
            let end = part.iter().position(|byte| *byte == 0);
            string.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Ok(Vec::new())
    }

    /// Where in the sandbox a descriptor leads, or the working folder for `AT_FDCWD`. Absent if to no file.
    pub fn path_of(&self, fd: RawFd) -> nix::Result<Option<Vec<u8>>> {
        let link = if fd == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{fd}") };
        match nix::fcntl::readlink(format!("/proc/{}/{link}", self.thread).as_str()) {
            Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
            path => Ok(Some(path?.into_encoded_bytes()).filter(|path| path.starts_with(b"/"))),
        }
    }

    /// A handle on the caller's process, which is readable once that has ended.
    pub fn process(&self) -> nix::Result<OwnedFd> {
        let status = std::fs::read(format!("/proc/{}/status", self.thread)).map_err(|_| Errno::ESRCH)?;
        let status = String::from_utf8_lossy(&status);
        let leader = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse::<i32>().ok());
        // SAFETY: the call takes no pointer, and its result is a new descriptor.
        unsafe { owned(libc::syscall(libc::SYS_pidfd_open, leader.ok_or(Errno::ESRCH)?, 0)) }
    }

    /// A copy of one of the caller's descriptors, which shares its position.
    pub fn descriptor(&self, fd: RawFd) -> nix::Result<OwnedFd> {
        let process = self.process()?;
        // SAFETY: as above.
        unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0)) }
    }
}

unsafe fn owned(result: c_long) -> nix::Result<OwnedFd> {
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

impl From<nix::Result<i64>> for Answer {
    fn from(result: nix::Result<i64>) -> Self {
        result.map_or_else(Self::Fail, Self::Return)
    }
}
