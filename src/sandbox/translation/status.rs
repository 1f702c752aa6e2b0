//! The calls that only ask about files.

use std::rc::Rc;

use nix::errno::Errno;

use super::entry::{Backing, Entry};
use super::{Handled, Request};
use crate::sandbox::launch::c_string;
use crate::sandbox::listener::Answer;
use crate::sandbox::listing::{Order, read_native};
use crate::sandbox::trace::Named;

/// For the kernel's structures, which have no hidden padding.
fn bytes_of<T>(value: &T) -> &[u8] {
    // SAFETY: every byte of them is initialised.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

impl Request<'_> {
    /// Like [`Self::existing`], with a short cut for `fstat` of a read-only file.
    fn described(&mut self, named: Named, flags: i32) -> nix::Result<Rc<Entry>> {
        let (folder, path) = named.read(self.call)?;
        let known = (path.is_empty() && flags & libc::AT_EMPTY_PATH != 0).then(|| self.call.link_of(folder));
        known
            .and_then(|link| self.view.known_behind(&link))
            .map_or_else(|| self.find(folder, &path, flags)?.existing(), Ok)
    }

    pub fn stat(&mut self, named: Named, flags: i32, result: usize) -> Handled {
        let entry = self.described(named, flags)?;
        self.write(result, bytes_of(&entry.status))?;
        Ok(Answer::Return(0))
    }

    pub fn statx(&mut self) -> Handled {
        let old = self.described(Named::At(0), self.int(2))?.status;
        // SAFETY: it is plain data.
        let mut new: libc::statx = unsafe { std::mem::zeroed() };
        (new.stx_mask, new.stx_mode, new.stx_ino) = (libc::STATX_BASIC_STATS, old.st_mode as u16, old.st_ino);
        (new.stx_uid, new.stx_gid, new.stx_nlink) = (old.st_uid, old.st_gid, old.st_nlink as u32);
        (new.stx_size, new.stx_blocks, new.stx_blksize) =
            (old.st_size as u64, old.st_blocks as u64, old.st_blksize as u32);
        (new.stx_atime.tv_sec, new.stx_atime.tv_nsec) = (old.st_atime, old.st_atime_nsec as u32);
        (new.stx_mtime.tv_sec, new.stx_mtime.tv_nsec) = (old.st_mtime, old.st_mtime_nsec as u32);
        (new.stx_ctime.tv_sec, new.stx_ctime.tv_nsec) = (old.st_ctime, old.st_ctime_nsec as u32);
        (new.stx_dev_major, new.stx_dev_minor) = (libc::major(old.st_dev), libc::minor(old.st_dev));
        (new.stx_rdev_major, new.stx_rdev_minor) = (libc::major(old.st_rdev), libc::minor(old.st_rdev));
        self.write(4, bytes_of(&new))?;
        Ok(Answer::Return(0))
    }

    /// Every path is said to be on the scratch folder's file system.
    pub fn statfs(&mut self) -> Handled {
        self.existing(Named::Path(0), 0)?;
        let scratch = c_string(self.view.places.scratch.as_os_str().as_encoded_bytes()).map_err(|_| Errno::EINVAL)?;
        // SAFETY: it is plain data, which the call fills in.
        let mut status: libc::statfs = unsafe { std::mem::zeroed() };
        Errno::result(unsafe { libc::statfs(scratch.as_ptr(), &mut status) })?;
        self.write(1, bytes_of(&status))?;
        Ok(Answer::Return(0))
    }

    pub fn access(&mut self, named: Named, wanted: usize, flags: i32) -> Handled {
        let (entry, wanted) = (self.existing(named, flags)?, self.int(wanted));
        if wanted & libc::W_OK != 0 && !entry.is(libc::S_IFCHR) {
            entry.writable()?;
        }
        let owner_may = (entry.status.st_mode >> 6) as i32 & 7;
        if wanted & !owner_may == 0 { Ok(Answer::Return(0)) } else { Err(Errno::EACCES) }
    }

    /// The buffer's size is in the argument after `buffer`.
    pub fn read_link(&mut self, named: Named, buffer: usize) -> Handled {
        let mut target = self.existing(named, libc::AT_SYMLINK_NOFOLLOW)?.target()?;
        target.truncate(self.int(buffer + 1).try_into().map_err(|_| Errno::EINVAL)?);
        self.write(buffer, &target)?;
        Ok(Answer::Return(target.len() as i64))
    }

    pub fn working_folder(&mut self) -> Handled {
        let mut path = self.listener.path_of(self.call, libc::AT_FDCWD)?.ok_or(Errno::ENOENT)?;
        self.view.resolve(self.call, &path, false)?.existing()?;
        path.push(0);
        if path.len() as u64 > self.call.arguments[1] {
            return Err(Errno::ERANGE);
        }
        self.write(0, &path)?;
        Ok(Answer::Return(path.len() as i64))
    }

    pub fn list(&mut self) -> Handled {
        let (folder, call) = (self.described(Named::Descriptor, libc::AT_EMPTY_PATH)?, self.call);
        match &folder.backing {
            Backing::Stored(layers) => {
                self.listings.answer(self.listener, call, |_| self.view.list(call, &folder, layers))
            }
            _ if self.listings.order == Order::Native => return Ok(Answer::Continue),
            _ => self.listings.answer(self.listener, call, read_native),
        }
        .map(Answer::Return)
    }
}
