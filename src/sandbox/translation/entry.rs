//! One file, folder or symlink of the sandbox, and where its substance is.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use nix::errno::Errno;
use nix::fcntl::readlinkat;
use nix::sys::stat::{FileStat, fstat};

use super::places::Layers;
use crate::model::MTIME;
use crate::sandbox::contract;

/// The device number of all that is read-only. No real device has it.
const READ_ONLY_DEVICE: u64 = libc::makedev(0xca1, 0);

pub struct Entry {
    /// In the sandbox. The root is empty.
    pub path: Vec<u8>,
    /// As the sandbox is shown it.
    pub status: FileStat,
    pub backing: Backing,
}

pub enum Backing {
    /// A read-only file, or the folders that merge into one.
    Stored(Layers),
    /// A read-only file that cairn adds.
    Bytes(Vec<u8>),
    /// A read-only symlink. One in `/proc` may lead to something that has no path.
    Link { target: Vec<u8>, leads_to: Option<Rc<Entry>> },
    /// The sandbox's own, to change as it likes. An `O_PATH` descriptor.
    Live(OwnedFd),
    /// A device or a part of `/proc`, which may be opened but not changed. An `O_PATH` descriptor.
    Host(OwnedFd),
}

/// A path that reaches just what `fd` is open on, whatever has been renamed since.
pub fn through(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

impl Entry {
    pub fn read_only(path: &[u8], inode: u64, mode: u32, size: i64, backing: Backing) -> Rc<Self> {
        // SAFETY: it is plain data.
        let mut status: FileStat = unsafe { std::mem::zeroed() };
        (status.st_dev, status.st_ino, status.st_nlink, status.st_mode) = (READ_ONLY_DEVICE, inode, 1, mode);
        (status.st_size, status.st_blksize, status.st_blocks) = (size, 4096, (size + 511) / 512);
        (status.st_atime, status.st_mtime, status.st_ctime) = (MTIME, MTIME, MTIME);
        Self::new(path, status, backing)
    }

    pub fn link(path: &[u8], inode: u64, target: Vec<u8>, leads_to: Option<Rc<Self>>) -> Rc<Self> {
        Self::read_only(path, inode, libc::S_IFLNK | 0o777, target.len() as i64, Backing::Link { target, leads_to })
    }

    pub fn opened(path: &[u8], fd: OwnedFd, backing: fn(OwnedFd) -> Backing) -> nix::Result<Rc<Self>> {
        Ok(Self::new(path, fstat(&fd)?, backing(fd)))
    }

    fn new(path: &[u8], mut status: FileStat, backing: Backing) -> Rc<Self> {
        (status.st_uid, status.st_gid) = (contract::ID, contract::ID);
        Rc::new(Self { path: path.to_vec(), status, backing })
    }

    /// Whether it is of this `S_IF*` kind.
    pub fn is(&self, kind: u32) -> bool {
        self.status.st_mode & libc::S_IFMT == kind
    }

    pub fn target(&self) -> nix::Result<Vec<u8>> {
        match &self.backing {
            Backing::Link { target, .. } => Ok(target.clone()),
            Backing::Live(fd) if self.is(libc::S_IFLNK) => Ok(readlinkat(fd, "")?.into_encoded_bytes()),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Every change goes through this. Landlock would not stop `chmod` or `touch` on a stored file.
    pub fn writable(&self) -> nix::Result<&OwnedFd> {
        match &self.backing {
            Backing::Live(fd) => Ok(fd),
            _ => Err(Errno::EROFS),
        }
    }
}
