//! The operations that set a sandbox up. They are listed in cairn and applied in a child that
//! shares cairn's memory, so applying one must not allocate, lock or panic.

use std::ffi::{CStr, CString, c_char, c_int, c_ulong};
use std::fmt;
use std::os::fd::RawFd;
use std::ptr::null;

use nix::errno::Errno;

use crate::model::MTIME;

/// The descriptor of the Landlock rule set, once [`Op::Descriptors`] is applied.
pub const RULESET_FD: RawFd = 4;
/// The lowest descriptor that [`Op::Open`] may use.
pub const FIRST_FREE_FD: RawFd = 8;

pub enum Op {
    /// Renumbers these from 0 and closes all others.
    Descriptors(Vec<RawFd>),
    /// Leaves the caller's process group and terminal, for the one on standard input if `terminal`.
    Session {
        terminal: bool,
    },
    /// Writes to a file, which is made with `mode` unless it exists.
    Write {
        path: CString,
        bytes: Vec<u8>,
        mode: u32,
    },
    Folder(CString),
    Symlink {
        path: CString,
        target: CString,
    },
    /// Sets the times of a path to [`MTIME`].
    Backdate(CString),
    Open {
        path: CString,
        fd: RawFd,
    },
    Mount {
        source: CString,
        target: CString,
        kind: &'static CStr,
        flags: c_ulong,
        options: CString,
    },
    ReadOnly(CString),
    ChangeFolder(CString),
    /// Makes the working folder the root and detaches the old one.
    PivotRoot,
    HostName(&'static str),
    LoopbackUp,
    Umask(u32),
    /// Sets a soft limit. Unless `required`, it stops at the host's hard limit.
    Limit {
        resource: c_int,
        value: u64,
        required: bool,
    },
    DropCapabilities,
    NoNewPrivileges,
    /// Adds a rule to the Landlock rule set.
    Allow {
        path: CString,
        access: u64,
    },
    Landlock,
}

#[repr(C, packed)]
struct PathBeneath {
    access: u64,
    fd: RawFd,
}

impl Op {
    /// # Safety
    /// Only for the child: it closes descriptors that others own.
    pub unsafe fn apply(&self) -> nix::Result<()> {
        let check = |result: c_int| Errno::result(result);
        unsafe {
            match self {
                Self::Descriptors(sources) => {
                    // Two passes, since a source may be another's destination.
                    let mut moved = [0; FIRST_FREE_FD as usize];
                    for (slot, source) in moved.iter_mut().zip(sources) {
                        *slot = check(libc::fcntl(*source, libc::F_DUPFD, FIRST_FREE_FD))?;
                    }
                    for (fd, source) in (0..).zip(moved.iter().take(sources.len())) {
                        check(libc::dup2(*source, fd))?;
                    }
                    close_from(sources.len() as RawFd)?;
                }
                Self::Session { terminal: true } => {
                    check(libc::setsid())?;
                    check(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
                }
                // No new session: the scheduler would give each a share of its own, whatever cairn's niceness.
                Self::Session { terminal: false } => {
                    check(libc::setpgid(0, 0))?;
                    match check(libc::open(c"/dev/tty".as_ptr(), libc::O_NONBLOCK)) {
                        Err(Errno::ENXIO) => {}
                        terminal => {
                            check(libc::ioctl(terminal?, libc::TIOCNOTTY))?;
                            libc::close(terminal?);
                        }
                    }
                }
                Self::Write { path, bytes, mode } => {
                    let fd = check(libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CREAT, *mode))?;
                    if Errno::result(libc::write(fd, bytes.as_ptr().cast(), bytes.len()))? as usize != bytes.len() {
                        return Err(Errno::ENOSPC);
                    }
                    libc::close(fd);
                }
                Self::Folder(path) => _ = check(libc::mkdir(path.as_ptr(), 0o755))?,
                Self::Symlink { path, target } => _ = check(libc::symlink(target.as_ptr(), path.as_ptr()))?,
                Self::Backdate(path) => {
                    let times = [libc::timespec { tv_sec: MTIME, tv_nsec: 0 }; 2];
                    check(libc::utimensat(libc::AT_FDCWD, path.as_ptr(), times.as_ptr(), libc::AT_SYMLINK_NOFOLLOW))?;
                }
                Self::Open { path, fd } => {
                    let opened = check(libc::open(path.as_ptr(), libc::O_PATH))?;
                    check(libc::dup2(opened, *fd))?;
                    libc::close(opened);
                }
                Self::Mount { source, target, kind, flags, options } => {
                    let options = options.as_ptr().cast();
                    check(libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), *flags, options))?;
                }
                Self::ReadOnly(path) => {
                    let attributes = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
                    let (path, size) = (path.as_ptr(), size_of_val(&attributes));
                    Errno::result(libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, 0, &attributes, size))?;
                }
                Self::ChangeFolder(path) => _ = check(libc::chdir(path.as_ptr()))?,
                Self::PivotRoot => {
                    Errno::result(libc::syscall(libc::SYS_pivot_root, c".".as_ptr(), c".".as_ptr()))?;
                    check(libc::umount2(c".".as_ptr(), libc::MNT_DETACH))?;
                }
                Self::HostName(name) => _ = check(libc::sethostname(name.as_ptr().cast(), name.len()))?,
                Self::LoopbackUp => {
                    let socket = check(libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0))?;
                    let mut request: libc::ifreq = std::mem::zeroed();
                    (request.ifr_name[0], request.ifr_name[1]) = (b'l' as c_char, b'o' as c_char);
                    request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
                    check(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request))?;
                    libc::close(socket);
                }
                Self::Umask(mask) => _ = libc::umask(*mask),
                Self::Limit { resource, value, required } => {
                    let mut limit: libc::rlimit = std::mem::zeroed();
                    check(libc::getrlimit(*resource as _, &mut limit))?;
                    limit.rlim_cur = if *required { *value } else { limit.rlim_max.min(*value) };
                    check(libc::setrlimit(*resource as _, &limit))?;
                }
                Self::DropCapabilities => super::capabilities::drop_all()?,
                Self::NoNewPrivileges => _ = check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64))?,
                Self::Allow { path, access } => {
                    const PATH_BENEATH: c_int = 1;
                    let rule = PathBeneath { access: *access, fd: check(libc::open(path.as_ptr(), libc::O_PATH))? };
                    Errno::result(libc::syscall(libc::SYS_landlock_add_rule, RULESET_FD, PATH_BENEATH, &rule, 0))?;
                    libc::close(rule.fd);
                }
                Self::Landlock => _ = Errno::result(libc::syscall(libc::SYS_landlock_restrict_self, RULESET_FD, 0))?,
            }
        }
        Ok(())
    }
}

/// # Safety
/// Only for the child.
pub unsafe fn close_from(first: RawFd) -> nix::Result<()> {
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) }).map(drop)
}

/// The pointers that `execve` takes.
pub fn vector(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

/// Completes "cannot ...".
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Descriptors(_) => write!(f, "arrange descriptors"),
            Self::Session { .. } => write!(f, "leave the terminal"),
            Self::Write { path, .. } => write!(f, "write {path:?}"),
            Self::Folder(path) | Self::Symlink { path, .. } => write!(f, "make {path:?}"),
            Self::Backdate(path) => write!(f, "set the times of {path:?}"),
            Self::Open { path, .. } => write!(f, "open {path:?}"),
            Self::Mount { source, target, .. } => write!(f, "mount {source:?} on {target:?}"),
            Self::ReadOnly(path) => write!(f, "make {path:?} read-only"),
            Self::ChangeFolder(path) => write!(f, "enter {path:?}"),
            Self::PivotRoot => write!(f, "change the root"),
            Self::HostName(_) => write!(f, "set the host name"),
            Self::LoopbackUp => write!(f, "bring up the private loopback interface"),
            Self::Umask(_) => write!(f, "set the umask"),
            Self::Limit { value, .. } => write!(f, "raise a resource limit to {value} (see `ulimit -Ha`)"),
            Self::DropCapabilities | Self::NoNewPrivileges => write!(f, "give up privileges"),
            Self::Allow { path, .. } => write!(f, "add the Landlock rule for {path:?}"),
            Self::Landlock => write!(f, "enforce the Landlock rules"),
        }
    }
}
