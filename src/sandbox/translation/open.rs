//! Opens files on a process's behalf, and hands it the descriptors.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fchmod};

use super::entry::{Backing, Entry, through};
use super::places::make_once;
use super::processes::Relations;
use super::view::{Found, View, open_path};
use super::{Handled, Request, errno};
use crate::sandbox::listener::Answer;
use crate::sandbox::paths;
use crate::sandbox::trace::Named;

/// cairn must not pass a descriptor on to its other children, nor gain a terminal.
const OURS: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOCTTY);
const PTY_MAJOR: u32 = 136;

impl View {
    /// A host path that shows a read-only entry, and from which its path in the sandbox can be told.
    pub fn on_host(&self, entry: &Entry) -> nix::Result<PathBuf> {
        let stand_in = self.places.stand_in(&entry.path);
        // The owner must be able to read a program, or cairn could not look at the process that runs it.
        let mode = entry.status.st_mode & 0o777 | 0o400;
        match &entry.backing {
            Backing::Stored(_) if entry.is(libc::S_IFDIR) => std::fs::create_dir_all(&stand_in),
            Backing::Stored(layers) if layers.is_sole_use => return Ok(layers.hosts[0].clone()),
            Backing::Stored(layers) => {
                make_once(&stand_in, mode, |copy| std::io::copy(&mut File::open(&layers.hosts[0])?, copy).map(drop))
            }
            Backing::Bytes(bytes) => make_once(&stand_in, mode, |file| file.write_all(bytes)),
            _ => return Err(Errno::ELOOP),
        }
        .map_err(errno)?;
        Ok(stand_in)
    }

    /// Opens anything but a symlink, with no check of what the sandbox may do.
    pub fn reopen(&self, entry: &Entry, flags: OFlag) -> nix::Result<OwnedFd> {
        match &entry.backing {
            Backing::Live(fd) | Backing::Host(fd) => open(through(fd).as_str(), flags | OURS, Mode::empty()),
            _ => open(&self.on_host(entry)?, flags | OURS | OFlag::O_NOATIME, Mode::empty()),
        }
    }

    /// Lets the sandbox use the pty that has `end`.
    pub fn adopt_terminal(&mut self, end: impl AsFd) -> nix::Result<()> {
        let mut number: u32 = 0;
        // SAFETY: the request writes one integer. It fails for a slave, whose device number says the same.
        if unsafe { libc::ioctl(end.as_fd().as_raw_fd(), libc::TIOCGPTN, &mut number) } != 0 {
            number = libc::minor(nix::sys::stat::fstat(end)?.st_rdev);
        }
        self.terminals.insert(number, open_path(format!("/dev/pts/{number}").as_str())?);
        Ok(())
    }
}

impl Request<'_> {
    pub fn open(&mut self, named: Named, flags: i32, mode: usize) -> Handled {
        let mut flags = OFlag::from_bits_retain(flags);
        // A descriptor that is only a path cannot be handed over, so it is opened for reading.
        let only_path = flags.contains(OFlag::O_PATH);
        if only_path {
            flags = flags & (OFlag::O_CLOEXEC | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW) | OFlag::O_NONBLOCK;
        }
        let is_exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let follow = if is_exclusive || flags.contains(OFlag::O_NOFOLLOW) { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let (folder, path) = named.read(self.call)?;
        let fd = match self.find(folder, &path, follow)? {
            Found::Missing { folder, name } if flags.contains(OFlag::O_CREAT) => {
                self.create(&folder, &name, flags, mode)?
            }
            Found::Missing { .. } => return Err(Errno::ENOENT),
            Found::Entry(_) if is_exclusive => return Err(Errno::EEXIST),
            Found::Entry(entry) if flags.contains(OFlag::O_DIRECTORY) && !entry.is(libc::S_IFDIR) => {
                return Err(Errno::ENOTDIR);
            }
            Found::Entry(entry) if entry.is(libc::S_IFLNK) => {
                return Err(if only_path { Errno::EOPNOTSUPP } else { Errno::ELOOP });
            }
            Found::Entry(folder) if flags.contains(OFlag::O_TMPFILE) => self.create(&folder, b".", flags, mode)?,
            Found::Entry(entry) if entry.is(libc::S_IFIFO) && !flags.contains(OFlag::O_NONBLOCK) => {
                return self.open_fifo(&entry, flags);
            }
            Found::Entry(entry) => self.open_existing(&entry, flags)?,
        };
        self.listener.answer_with(self.call, fd.as_fd(), flags).map(|()| Answer::Given)
    }

    fn create(&self, folder: &Entry, name: &[u8], flags: OFlag, mode: usize) -> nix::Result<OwnedFd> {
        let mode = self.masked(mode)?;
        let fd = openat(folder.writable()?, name, flags | OURS | OFlag::O_NOFOLLOW, mode)?;
        // cairn's own umask has had its say.
        fchmod(&fd, mode).map(|()| fd)
    }

    fn open_existing(&mut self, entry: &Entry, flags: OFlag) -> nix::Result<OwnedFd> {
        let writes = flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC);
        if entry.is(libc::S_IFDIR) && (writes || flags.contains(OFlag::O_CREAT)) {
            return Err(Errno::EISDIR);
        } else if writes && !entry.is(libc::S_IFCHR) {
            entry.writable()?;
        } else if !writes && entry.status.st_mode & libc::S_IRUSR == 0 {
            return Err(Errno::EACCES);
        }
        let flags = flags - (OFlag::O_CREAT | OFlag::O_NOFOLLOW);
        let is_host = matches!(entry.backing, Backing::Host(_));
        match paths::split(&entry.path).1 {
            // Opened by cairn, this device would be the terminal of cairn's user.
            b"tty" if is_host => {
                let device = Relations::of(self.call.thread.as_raw()).ok_or(Errno::ESRCH)?.terminal as u64;
                let terminal =
                    self.view.terminals.get(&libc::minor(device)).filter(|_| libc::major(device) == PTY_MAJOR);
                open(through(terminal.ok_or(Errno::ENXIO)?).as_str(), flags | OURS, Mode::empty())
            }
            b"ptmx" if is_host => {
                let master = self.view.reopen(entry, flags)?;
                self.view.adopt_terminal(&master).map(|()| master)
            }
            b"maps" | b"smaps" if is_host => {
                let mut maps = Vec::new();
                std::io::copy(&mut File::from(self.view.reopen(entry, flags)?), &mut maps).map_err(errno)?;
                let mut copy = File::from(memfd_create(c"maps", MFdFlags::MFD_CLOEXEC)?);
                copy.write_all(&self.view.translate_maps(&maps)).and_then(|()| copy.rewind()).map_err(errno)?;
                Ok(copy.into())
            }
            _ => self.view.reopen(entry, flags),
        }
    }

    /// Opening a FIFO waits for its other end, which only this supervisor can open.
    fn open_fifo(&mut self, entry: &Entry, flags: OFlag) -> Handled {
        let fifo = std::sync::Arc::new(entry.writable()?.try_clone().map_err(errno)?);
        self.fifos.retain(|fifo| fifo.strong_count() > 0);
        self.fifos.push(std::sync::Arc::downgrade(&fifo));
        self.later(move |listener, call| {
            let fd =
                open(through(&fifo).as_str(), (flags - (OFlag::O_CREAT | OFlag::O_NOFOLLOW)) | OURS, Mode::empty())?;
            listener.answer_with(call, fd.as_fd(), flags).map(|()| Answer::Given)
        })
    }
}
