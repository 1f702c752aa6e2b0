//! Proof from the kernel that a file was not written while a sandbox could reach it.

use std::fs::File;
use std::os::fd::AsRawFd;

const F_SETSIG: i32 = 10;

/// A read lease, which any opening for writing breaks. The opener waits until it is dropped or times out.
pub struct Seal(File);

impl Seal {
    /// Absent if the file is open for writing, or its file system has no leases.
    pub fn new(file: File) -> Option<Self> {
        // SAFETY: neither request takes a pointer. A break raises a signal: this one is ignored by default.
        let leased = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
        };
        leased.then_some(Self(file))
    }

    pub fn is_unbroken(&self) -> bool {
        // SAFETY: the request takes no argument.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_GETLEASE) == libc::F_RDLCK }
    }

    pub fn file(&self) -> &File {
        &self.0
    }
}
