//! Locks between threads and processes: single bytes of one file, released by the kernel when their holder dies.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::Store;
use crate::model::{Cancel, Digest, Key};

const GC_BYTE: i64 = 0;
const MIGRATION_BYTE: i64 = 1;
const POLL: Duration = Duration::from_millis(20);

#[must_use]
pub struct Lock {
    file: File,
    byte: i64,
}

impl Lock {
    fn unlocked(root: &Path, byte: i64) -> Result<Self> {
        let file = fs_err::OpenOptions::new().read(true).write(true).create(true).open(root.join("locks"))?;
        Ok(Self { file: file.into(), byte })
    }

    fn range(&self, kind: i32) -> libc::flock {
        libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: self.byte, l_len: 1, l_pid: 0 }
    }

    fn wait(root: &Path, byte: i64, kind: i32) -> Result<Self> {
        let lock = Self::unlocked(root, byte)?;
        loop {
            match fcntl(&lock.file, FcntlArg::F_OFD_SETLKW(&lock.range(kind))) {
                Err(Errno::EINTR) => {}
                result => return result.map(|_| lock).context("cannot lock the store"),
            }
        }
    }

    pub(super) fn migration(root: &Path) -> Result<Self> {
        Self::wait(root, MIGRATION_BYTE, libc::F_WRLCK)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&self.range(libc::F_UNLCK)));
    }
}

/// Two ids share a byte with a chance of 2^-61, and then only wait for each other.
fn byte_for(id: &[u8; 32]) -> i64 {
    let prefix = u64::from_le_bytes(*id.first_chunk().expect("32 bytes hold 8"));
    ((prefix >> 3) | (1 << 61)).cast_signed()
}

impl Store {
    /// While this is held, gc does not run.
    pub(super) fn pause_gc(&self) -> Result<Lock> {
        Lock::wait(&self.root, GC_BYTE, libc::F_RDLCK)
    }

    /// While this is held, no content is added or leased.
    pub(super) fn lock_for_gc(&self) -> Result<Lock> {
        Lock::wait(&self.root, GC_BYTE, libc::F_WRLCK)
    }

    /// The right to lay out the tree with this digest.
    pub(super) fn lock_tree(&self, digest: Digest) -> Result<Lock> {
        Lock::wait(&self.root, byte_for(&digest.0), libc::F_WRLCK)
    }

    /// The right to build `key`. Calls `on_wait` once if someone else has it.
    pub fn lock_key(&self, key: Key, cancel: &Cancel, on_wait: impl FnOnce()) -> Result<Lock> {
        let lock = Lock::unlocked(&self.root, byte_for(&key.0))?;
        let mut on_wait = Some(on_wait);
        loop {
            match fcntl(&lock.file, FcntlArg::F_OFD_SETLK(&lock.range(libc::F_WRLCK))) {
                Err(Errno::EAGAIN | Errno::EACCES) => on_wait.take().into_iter().for_each(|tell| tell()),
                result => return result.map(|_| lock).context("cannot lock the store"),
            }
            cancel.check()?;
            std::thread::sleep(POLL);
        }
    }
}
