//! Turns the system calls of a step into what they ask of the file system.

use std::ffi::c_long;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};

use super::listener::{Call, Listener};
use super::supervisor::Watcher;

/// What a call may learn from, or do to, what is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Whether it exists, its kind, mode, size and link target. Making something new needs no more.
    Status,
    Read,
    Execute,
    List,
    /// Changing its content, mode or times.
    Modify,
    /// Deleting or replacing it.
    Remove,
    /// Giving it another name.
    Move,
}

#[derive(Debug)]
pub struct Access {
    /// Absolute in the sandbox, and not yet resolved.
    pub path: Vec<u8>,
    /// Whether a symlink at the end is followed.
    pub follow: bool,
    pub need: Need,
}

/// The step lost a race between a signal and a supervised call, which may have failed with `EINTR`.
#[derive(Debug, thiserror::Error)]
#[error("a signal interrupted one of its system calls")]
pub struct Disturbed;

/// Which arguments of a call name a file.
#[derive(Clone, Copy)]
pub enum Named {
    Path(usize),
    /// A folder's descriptor, and in the next argument a path.
    At(usize),
    Descriptor,
}

impl Named {
    /// The descriptor that a relative path starts from, and the path.
    pub fn read(self, call: &Call) -> nix::Result<(i32, Vec<u8>)> {
        Ok(match self {
            Self::Path(index) => (AT_FDCWD, call.read_string(call.arguments[index])?),
            Self::At(index) => (call.arguments[index] as i32, call.read_string(call.arguments[index + 1])?),
            Self::Descriptor => (call.arguments[0] as i32, Vec::new()),
        })
    }
}

type Decoder = fn(&[u64; 6]) -> Vec<(Named, bool, Need)>;

fn follows(flags: u64) -> bool {
    flags as i32 & AT_SYMLINK_NOFOLLOW == 0
}

fn open(named: Named, flags: u64) -> Vec<(Named, bool, Need)> {
    let flags = flags as i32;
    let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0;
    vec![(named, flags & libc::O_NOFOLLOW == 0, if writes { Need::Modify } else { Need::Read })]
}

/// Every call that takes a path and that the filter lets through is here or in [`UNMODELLED`].
const DECODERS: &[(&[c_long], Decoder)] = {
    use Named::*;
    use Need::*;
    use libc::*;
    &[
        (&[SYS_openat], |a| self::open(At(0), a[2])),
        (&[SYS_newfstatat, SYS_faccessat2], |a| vec![(At(0), follows(a[3]), Status)]),
        (&[SYS_statx], |a| vec![(At(0), follows(a[2]), Status)]),
        (&[SYS_stat, SYS_access, SYS_chdir, SYS_statfs], |_| vec![(Path(0), true, Status)]),
        (&[SYS_lstat, SYS_readlink, SYS_mkdir, SYS_mknod], |_| vec![(Path(0), false, Status)]),
        (&[SYS_faccessat], |_| vec![(At(0), true, Status)]),
        (&[SYS_readlinkat, SYS_mkdirat, SYS_mknodat], |_| vec![(At(0), false, Status)]),
        (&[SYS_open], |a| self::open(Path(0), a[1])),
        (&[SYS_execve], |_| vec![(Path(0), true, Execute)]),
        (&[SYS_getdents64], |_| vec![(Descriptor, false, List)]),
        (&[SYS_creat, SYS_truncate, SYS_chmod, SYS_chown, SYS_utime, SYS_utimes], |_| vec![(Path(0), true, Modify)]),
        (&[SYS_lchown], |_| vec![(Path(0), false, Modify)]),
        (&[SYS_fchmodat, SYS_futimesat], |_| vec![(At(0), true, Modify)]),
        (&[SYS_fchmodat2, SYS_utimensat], |a| vec![(At(0), follows(a[3]), Modify)]),
        (&[SYS_fchownat], |a| vec![(At(0), follows(a[4]), Modify)]),
        (&[SYS_fchmod, SYS_fchown], |_| vec![(Descriptor, false, Modify)]),
        (&[SYS_unlink, SYS_rmdir], |_| vec![(Path(0), false, Remove)]),
        (&[SYS_unlinkat], |_| vec![(At(0), false, Remove)]),
        (&[SYS_rename], |_| vec![(Path(0), false, Move), (Path(1), false, Remove)]),
        (&[SYS_renameat], |_| vec![(At(0), false, Move), (At(2), false, Remove)]),
        (&[SYS_renameat2], |a| {
            let exchanges = a[4] as u32 & RENAME_EXCHANGE != 0;
            vec![(At(0), false, Move), (At(2), false, if exchanges { Move } else { Remove })]
        }),
        (&[SYS_link], |_| vec![(Path(0), false, Modify), (Path(1), false, Status)]),
        (&[SYS_linkat], |a| vec![(At(0), a[4] as i32 & AT_SYMLINK_FOLLOW != 0, Modify), (At(2), false, Status)]),
        (&[SYS_symlink], |_| vec![(Path(1), false, Status)]),
        (&[SYS_symlinkat], |_| vec![(At(1), false, Status)]),
    ]
};

/// Calls after which paths would mean something else, or that learn of files in ways not recorded.
const UNMODELLED: [(c_long, &str); 8] = [
    (libc::SYS_chroot, "chroot"),
    (libc::SYS_execveat, "execveat"),
    (libc::SYS_fanotify_mark, "fanotify_mark"),
    (libc::SYS_getdents, "getdents"),
    (libc::SYS_inotify_add_watch, "inotify_add_watch"),
    (libc::SYS_mount, "mount"),
    (libc::SYS_open_tree, "open_tree"),
    (libc::SYS_pivot_root, "pivot_root"),
];

const SOCKETS: [c_long; 3] = [libc::SYS_socket, libc::SYS_connect, libc::SYS_bind];

pub struct Tracer<'a> {
    observe: &'a mut dyn FnMut(Access) -> Result<()>,
    next_id: Option<u64>,
}

impl<'a> Tracer<'a> {
    pub fn new(observe: &'a mut dyn FnMut(Access) -> Result<()>) -> Self {
        Self { observe, next_id: None }
    }

    /// Only stream sockets with a path are modelled. The C library tries one for every user look-up.
    fn socket(&mut self, listener: &Listener, call: &Call) -> Result<()> {
        const SOCKET_TYPE: i32 = 0xf;
        let [first, second, ..] = call.arguments;
        if call.number == libc::SYS_socket {
            let is_local = first as i32 == libc::AF_UNIX && second as i32 & SOCKET_TYPE == libc::SOCK_STREAM;
            ensure!(is_local, "it opened a socket");
            return Ok(());
        }
        let path = call.read_socket_path()?;
        ensure!(!path.is_empty(), "it used an abstract socket");
        let path = absolute(listener, call, AT_FDCWD, path)?;
        path.map_or(Ok(()), |path| (self.observe)(Access { path, follow: true, need: Need::Status }))
    }
}

impl Watcher for Tracer<'_> {
    fn calls(&self) -> Vec<c_long> {
        let decoded = DECODERS.iter().flat_map(|(calls, _)| calls.iter().copied());
        decoded.chain(UNMODELLED.map(|(call, _)| call)).chain(SOCKETS).collect()
    }

    fn see(&mut self, listener: &Arc<Listener>, call: &Call) -> Result<bool> {
        // Calls are numbered, so a gap is one that was withdrawn before it was received.
        ensure!(self.next_id.replace(call.id.wrapping_add(1)).is_none_or(|id| id == call.id), Disturbed);
        if let Some((_, decode)) = DECODERS.iter().find(|(calls, _)| calls.contains(&call.number)) {
            for (named, follow, need) in decode(&call.arguments) {
                let (folder, path) = named.read(call)?;
                // Without a path the call is about an open file, whose status was seen when it was opened.
                if path.is_empty() && !matches!(need, Need::Modify | Need::List) {
                    continue;
                }
                if let Some(path) = absolute(listener, call, folder, path)? {
                    (self.observe)(Access { path, follow, need })?;
                }
            }
        } else if let Some((_, name)) = UNMODELLED.iter().find(|(number, _)| *number == call.number) {
            bail!("it called {name}");
        } else if SOCKETS.contains(&call.number) {
            self.socket(listener, call)?;
        }
        Ok(true)
    }
}

/// Absent if `folder` is closed or is no file, as with a pipe.
fn absolute(listener: &Listener, call: &Call, folder: i32, path: Vec<u8>) -> Result<Option<Vec<u8>>> {
    if path.starts_with(b"/") {
        return Ok(Some(path));
    }
    Ok(listener
        .path_of(call, folder)?
        .map(|base| if path.is_empty() { base } else { [&base[..], b"/", &path].concat() }))
}
