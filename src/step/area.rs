//! A sandbox's writable folders, as cairn reaches them. Its processes may swap any folder for a
//! symlink at any moment, so no path is ever resolved through one.

use std::fs::{File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, readlinkat, renameat};
use nix::sys::stat::{FileStat, Mode, fstatat};

use super::record::{Kind, Listing, Seen};
use crate::sandbox::files::open_beneath;
use crate::sandbox::paths;

pub const PERMISSIONS: u32 = 0o7777;

pub struct Area(OwnedFd);

fn kind(status: &FileStat) -> Kind {
    match status.st_mode & libc::S_IFMT {
        libc::S_IFLNK => Kind::Link,
        libc::S_IFREG => Kind::File,
        libc::S_IFDIR => Kind::Folder,
        _ => Kind::Other,
    }
}

impl Area {
    pub fn new(scratch: &Path) -> Result<Self> {
        Ok(Self(File::from(fs_err::File::open(scratch)?).into()))
    }

    fn open(&self, path: &[u8], flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
        open_beneath(&self.0, path, flags, mode)
    }

    pub fn folder(&self, path: &[u8]) -> nix::Result<OwnedFd> {
        self.open(path, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty())
    }

    /// The folder that holds `path`, and the name in it.
    pub fn place<'p>(&self, path: &'p [u8]) -> Result<(OwnedFd, &'p [u8])> {
        let (folder, name) = paths::split(path);
        Ok((self.folder(folder).with_context(|| format!("cannot open {:?}", folder.as_bstr()))?, name))
    }

    pub fn read(&self, path: &[u8]) -> Result<File> {
        // A FIFO swapped in would block for ever.
        let file = self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty());
        let file = File::from(file.with_context(|| format!("cannot read {:?}", path.as_bstr()))?);
        ensure!(file.metadata()?.is_file(), "{:?} is no longer a file", path.as_bstr());
        Ok(file)
    }

    pub fn create(&self, path: &[u8]) -> Result<File> {
        let file = self.open(path, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, Mode::S_IRUSR);
        Ok(file.with_context(|| format!("cannot create {:?}", path.as_bstr()))?.into())
    }

    /// Makes a folder unless there is one, and sets its mode.
    pub fn make_folder(&self, path: &[u8], mode: u32) -> Result<()> {
        let (folder, name) = self.place(path)?;
        let made = match nix::sys::stat::mkdirat(folder, name, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => self.open(path, OFlag::O_DIRECTORY, Mode::empty()),
            Err(error) => Err(error),
        };
        let made = File::from(made.with_context(|| format!("cannot make {:?}", path.as_bstr()))?);
        Ok(made.set_permissions(Permissions::from_mode(mode))?)
    }

    /// Deletes a file, a symlink or an empty folder, if there is one.
    pub fn remove(&self, path: &[u8]) -> Result<()> {
        use nix::unistd::{UnlinkatFlags, unlinkat};
        let (folder, name) = self.place(path)?;
        match unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::ENOENT) => Ok(()),
            Err(Errno::EISDIR) => unlinkat(&folder, name, UnlinkatFlags::RemoveDir),
            result => result,
        }
        .with_context(|| format!("cannot delete {:?}", path.as_bstr()))
    }

    pub fn symlink(&self, path: &[u8], target: &[u8]) -> Result<()> {
        let (folder, name) = self.place(path)?;
        nix::unistd::symlinkat(target, folder, name).with_context(|| format!("cannot make {:?}", path.as_bstr()))
    }

    /// Moves a file from outside to `path`, replacing whatever file is there.
    pub fn rename_into(&self, from: &Path, path: &[u8]) -> Result<()> {
        let (folder, name) = self.place(path)?;
        renameat(AT_FDCWD, from, folder, name).with_context(|| format!("cannot write {:?}", path.as_bstr()))
    }

    pub fn list(&self, path: &[u8]) -> Result<Listing> {
        let folder = self.open(path, OFlag::O_DIRECTORY, Mode::empty());
        let folder = folder.with_context(|| format!("cannot list {:?}", path.as_bstr()))?;
        let mut listing = Listing::new();
        for entry in Dir::from_fd(folder.try_clone()?)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let kind = match entry.file_type() {
                Some(Type::Symlink) => Kind::Link,
                Some(Type::File) => Kind::File,
                Some(Type::Directory) => Kind::Folder,
                _ => kind(&fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?),
            };
            listing.extend((name != b"." && name != b"..").then(|| (name.to_vec(), kind)));
        }
        listing.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }

    /// What is at `path`, without content or listing.
    pub fn look(&self, path: &[u8]) -> Result<Seen> {
        Cursor::new(self).look(path).map(|(seen, _)| seen)
    }
}

/// Looks at paths one after the other, keeping the last folder open.
pub struct Cursor<'a> {
    area: &'a Area,
    last: Option<(Vec<u8>, nix::Result<OwnedFd>)>,
}

impl<'a> Cursor<'a> {
    pub fn new(area: &'a Area) -> Self {
        Self { area, last: None }
    }

    pub fn look(&mut self, path: &[u8]) -> Result<(Seen, Option<FileStat>)> {
        let (parent, name) = paths::split(path);
        self.last.take_if(|(last, _)| last != parent);
        let (_, folder) = self.last.get_or_insert_with(|| (parent.to_vec(), self.area.folder(parent)));
        let folder = folder.as_ref().map_err(|error| *error);
        let status = match folder.and_then(|folder| fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok((Seen::Missing, None)),
            status => status.with_context(|| format!("cannot look at {:?}", path.as_bstr()))?,
        };
        let mode = status.st_mode & PERMISSIONS;
        let seen = match kind(&status) {
            Kind::Link => Seen::Link(readlinkat(folder?, name)?.into_encoded_bytes()),
            Kind::File => Seen::File { mode, size: status.st_size as u64, content: None },
            Kind::Folder => Seen::Folder { mode, listing: None },
            Kind::Other => bail!("{:?} is a FIFO or a socket", path.as_bstr()),
        };
        Ok((seen, Some(status)))
    }
}
