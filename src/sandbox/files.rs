//! Handling the files of a running sandbox from outside it.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{FileStat, Mode};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

/// The kernel's limits on symlinks in one path, and on interpreters for one program.
pub const MAX_LINKS: usize = 40;
pub const MAX_INTERPRETERS: usize = 6;

/// Opens `path`, which is empty or starts with a slash, under `top`. A sandbox's processes may swap any
/// folder for a symlink at any moment, so none is followed.
pub fn open_beneath(top: impl AsFd, path: &[u8], flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode);
    let how = how.resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(top, &[b".", path].concat()[..], how)
}

/// Sets the mode of a file that was just written, and closes it. A process that another thread was starting
/// may still share the descriptor, and until it lets go a program cannot run. So this waits on a lock that it holds.
pub fn close_written(file: File, mode: u32, path: &Path) -> io::Result<()> {
    let reader = (mode & 0o111 != 0).then(|| File::open(path)).transpose()?;
    file.set_permissions(Permissions::from_mode(mode))?;
    if let Some(reader) = reader {
        file.lock()?;
        drop(file);
        reader.lock_shared()?;
        reader.unlock()?;
    }
    Ok(())
}

/// Stands for a file's content: a write changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    inode: u64,
    size: i64,
    changed: Duration,
}

impl Stamp {
    /// Absent if the file changed so lately that another change could get the same time.
    pub fn of(status: &FileStat) -> Option<Self> {
        let changed = Duration::new(status.st_ctime.try_into().ok()?, status.st_ctime_nsec as u32);
        let clock_tick = Duration::from_millis(if status.st_ctime_nsec == 0 { 2000 } else { 20 });
        let is_settled = UNIX_EPOCH + changed + clock_tick < SystemTime::now();
        is_settled.then_some(Self { inode: status.st_ino, size: status.st_size, changed })
    }
}

/// What the kernel opens, with no further system call, to run a program.
pub enum Interpreter {
    /// A `#!` line.
    Script { path: Vec<u8>, argument: Option<Vec<u8>> },
    /// An ELF file's, named by the program header at this offset.
    Loader { path: Vec<u8>, header: u64 },
    /// A static ELF file.
    Unneeded,
    /// The kernel would refuse the file.
    Unknown,
}

impl Interpreter {
    pub fn of(file: &File) -> io::Result<Self> {
        let mut head = [0; 256];
        let length = file.read_at(&mut head, 0)?;
        let Some(line) = head[..length].strip_prefix(b"#!") else {
            return Ok(Self::of_elf(file).unwrap_or(Self::Unknown));
        };
        let is_blank = |character| matches!(character, ' ' | '\t');
        let line = line[..line.find_byteset(b"\n\0").unwrap_or(line.len())].trim_with(is_blank);
        let (path, argument) = line.split_at(line.find_byteset(b" \t").unwrap_or(line.len()));
        let argument = Some(argument.trim_with(is_blank).to_vec()).filter(|argument| !argument.is_empty());
        Ok(if path.is_empty() { Self::Unknown } else { Self::Script { path: path.to_vec(), argument } })
    }

    fn of_elf(file: &File) -> object::Result<Self> {
        let data = &ReadCache::new(file);
        let elf = elf::FileHeader64::<Endianness>::parse(data)?;
        let endian = elf.endian()?;
        for (index, segment) in elf.program_headers(endian, data)?.iter().enumerate() {
            if let Some(path) = segment.interpreter(endian, data)? {
                let header = elf.e_phoff(endian) + (index * size_of_val(segment)) as u64;
                return Ok(Self::Loader { path: path.to_vec(), header });
            }
        }
        Ok(Self::Unneeded)
    }
}
