//! The calls that change folders, or a file's mode, size or times. All need a writable entry.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, renameat2};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, mkdirat, mknodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, truncate, unlinkat};

use super::entry::{Entry, through};
use super::view::Found;
use super::{Handled, Request};
use crate::sandbox::files::open_beneath;
use crate::sandbox::listener::Answer;
use crate::sandbox::trace::Named;

const DONE: Handled = Ok(Answer::Return(0));

/// How a call writes its two times.
#[derive(Clone, Copy)]
pub enum Times {
    Seconds,
    Microseconds,
    Nanoseconds,
}

/// A name in a writable folder. The calls that take one never follow it.
pub struct Place {
    folder: Rc<Entry>,
    pub name: Vec<u8>,
}

impl Place {
    pub fn fd(&self) -> nix::Result<&OwnedFd> {
        self.folder.writable()
    }

    /// Corrects the mode of what was just made, on which cairn's own umask has had its say.
    pub fn set_mode(&self, mode: Mode) -> Handled {
        let name = [b"/", &self.name[..]].concat();
        let made = open_beneath(self.fd()?, &name, OFlag::O_PATH, Mode::empty())?;
        fchmodat(AT_FDCWD, through(&made).as_str(), mode, FchmodatFlags::FollowSymlink).and(DONE)
    }
}

impl Request<'_> {
    fn place(&mut self, folder: i32, path: &[u8]) -> nix::Result<Place> {
        let stem = path.trim_end_with(|character| character == '/');
        let (above, name) = match stem.rfind_byte(b'/') {
            _ if path.is_empty() => return Err(Errno::ENOENT),
            _ if stem.is_empty() => (path, &b"."[..]),
            Some(slash) => path.split_at(slash + 1),
            None => (&b"."[..], path),
        };
        Ok(Place { folder: self.find(folder, above, 0)?.existing()?, name: name.to_vec() })
    }

    fn old_place(&mut self, named: Named) -> nix::Result<Place> {
        let (folder, path) = named.read(self.call)?;
        self.place(folder, &path)
    }

    /// As the kernel does, this says that the name is taken before it says that the folder is read-only.
    pub fn new_place(&mut self, (folder, path): (i32, Vec<u8>)) -> nix::Result<Place> {
        let place = self.place(folder, &path)?;
        match place.fd() {
            Err(_) if matches!(self.find(folder, &path, libc::AT_SYMLINK_NOFOLLOW)?, Found::Entry(_)) => {
                Err(Errno::EEXIST)
            }
            _ => Ok(place),
        }
    }

    /// The writable folders are mounts of their own under the other back end.
    fn same_mount(&self, first: &Entry, second: &Entry) -> nix::Result<()> {
        let top = |entry: &Entry| self.view.live_top(&entry.path).map(|(top, _)| top.as_raw_fd());
        if top(first) == top(second) { Ok(()) } else { Err(Errno::EXDEV) }
    }

    pub fn make_folder(&mut self, named: Named, mode: usize) -> Handled {
        let (place, mode) =
            (self.new_place(named.read(self.call)?)?, self.masked(mode)? - Mode::S_ISUID - Mode::S_ISGID);
        mkdirat(place.fd()?, &place.name[..], mode)?;
        place.set_mode(mode)
    }

    pub fn make_node(&mut self, named: Named, mode: usize) -> Handled {
        let kind = SFlag::from_bits_retain(self.int(mode) as u32 & libc::S_IFMT);
        if kind == SFlag::S_IFCHR || kind == SFlag::S_IFBLK {
            return Err(Errno::EPERM);
        }
        let (place, mode) = (self.new_place(named.read(self.call)?)?, self.masked(mode)?);
        mknodat(place.fd()?, &place.name[..], kind, mode, 0)?;
        place.set_mode(mode)
    }

    pub fn symlink(&mut self, named: Named) -> Handled {
        let (target, place) = (self.call.read_string(self.call.arguments[0])?, self.new_place(named.read(self.call)?)?);
        symlinkat(&target[..], place.fd()?, &place.name[..]).and(DONE)
    }

    pub fn link(&mut self, old: Named, new: Named, flags: i32) -> Handled {
        let follow = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let file = self.existing(old, flags & libc::AT_EMPTY_PATH | follow)?;
        let place = self.new_place(new.read(self.call)?)?;
        self.same_mount(&file, &place.folder)?;
        let source = through(file.writable()?);
        linkat(AT_FDCWD, source.as_str(), place.fd()?, &place.name[..], AtFlags::AT_SYMLINK_FOLLOW).and(DONE)
    }

    pub fn remove(&mut self, named: Named, flags: i32) -> Handled {
        let place = self.old_place(named)?;
        let flags = if flags & libc::AT_REMOVEDIR == 0 { UnlinkatFlags::NoRemoveDir } else { UnlinkatFlags::RemoveDir };
        unlinkat(place.fd()?, &place.name[..], flags).and(DONE)
    }

    pub fn rename(&mut self, old: Named, new: Named, flags: i32) -> Handled {
        let (old, new) = (self.old_place(old)?, self.old_place(new)?);
        self.same_mount(&old.folder, &new.folder)?;
        let flags = RenameFlags::from_bits_retain(flags as u32) - RenameFlags::RENAME_WHITEOUT;
        renameat2(old.fd()?, &old.name[..], new.fd()?, &new.name[..], flags).and(DONE)
    }

    pub fn change_mode(&mut self, named: Named, mode: usize, flags: i32) -> Handled {
        let (entry, mode) = (self.existing(named, flags)?, Mode::from_bits_truncate(self.int(mode) as u32));
        if entry.is(libc::S_IFLNK) {
            return Err(Errno::EOPNOTSUPP);
        }
        fchmodat(AT_FDCWD, through(entry.writable()?).as_str(), mode, FchmodatFlags::FollowSymlink).and(DONE)
    }

    /// The group is in the argument after `user`.
    pub fn change_owner(&mut self, named: Named, user: usize, flags: i32) -> Handled {
        self.existing(named, flags)?.writable()?;
        self.keep_ids(user..user + 2)
    }

    pub fn truncate(&mut self) -> Handled {
        let entry = self.existing(Named::Path(0), 0)?;
        truncate(through(entry.writable()?).as_str(), self.call.arguments[1] as i64).and(DONE)
    }

    /// The path is in the argument before `times`. If it is null, the call is about the descriptor before that.
    pub fn set_times(&mut self, named: Named, times: usize, format: Times, flags: i32) -> Handled {
        let has_no_path = times == 2 && self.call.arguments[1] == 0;
        let entry = self.existing(named, flags | if has_no_path { libc::AT_EMPTY_PATH } else { 0 })?;
        let [accessed, modified] = match self.call.arguments[times] {
            0 => [TimeSpec::UTIME_NOW; 2],
            address => {
                let mut words = [[0; 8]; 4];
                let count = if matches!(format, Times::Seconds) { 2 } else { 4 };
                self.call.read(address, words[..count].as_flattened_mut())?;
                let [a, b, c, d] = words.map(i64::from_ne_bytes);
                match format {
                    Times::Seconds => [TimeSpec::new(a, 0), TimeSpec::new(b, 0)],
                    Times::Microseconds => {
                        [TimeSpec::new(a, b.saturating_mul(1000)), TimeSpec::new(c, d.saturating_mul(1000))]
                    }
                    Times::Nanoseconds => [TimeSpec::new(a, b), TimeSpec::new(c, d)],
                }
            }
        };
        let file = through(entry.writable()?);
        utimensat(AT_FDCWD, file.as_str(), &accessed, &modified, UtimensatFlags::FollowSymlink).and(DONE)
    }
}
