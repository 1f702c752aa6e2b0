//! Which system calls the translator takes, and where each keeps its arguments.

use std::ffi::c_long;

use libc::*;

use super::change::Times::{Microseconds, Nanoseconds, Seconds};
use super::{Handled, Request};
use crate::sandbox::contract::ID;
use crate::sandbox::listener::Answer;
use crate::sandbox::trace::Named::{At, Descriptor, Path};

const NOFOLLOW: i32 = AT_SYMLINK_NOFOLLOW;
const IOPRIO_WHO_PROCESS: i32 = 1;

type Handler = fn(&mut Request) -> Handled;

/// Every call that takes a path or names another process is here, or is refused by the filter.
pub const HANDLERS: &[(c_long, Handler)] = &[
    (SYS_openat, |r| r.open(At(0), r.int(2), 3)),
    (SYS_open, |r| r.open(Path(0), r.int(1), 2)),
    (SYS_creat, |r| r.open(Path(0), O_CREAT | O_WRONLY | O_TRUNC, 1)),
    (SYS_newfstatat, |r| r.stat(At(0), r.int(3), 2)),
    (SYS_fstat, |r| r.stat(Descriptor, AT_EMPTY_PATH, 1)),
    (SYS_stat, |r| r.stat(Path(0), 0, 1)),
    (SYS_lstat, |r| r.stat(Path(0), NOFOLLOW, 1)),
    (SYS_statx, |r| r.statx()),
    (SYS_statfs, |r| r.statfs()),
    (SYS_access, |r| r.access(Path(0), 1, 0)),
    (SYS_faccessat, |r| r.access(At(0), 2, 0)),
    (SYS_faccessat2, |r| r.access(At(0), 2, r.int(3))),
    (SYS_readlink, |r| r.read_link(Path(0), 1)),
    (SYS_readlinkat, |r| r.read_link(At(0), 2)),
    (SYS_getcwd, |r| r.working_folder()),
    (SYS_getdents64, |r| r.list()),
    (SYS_chdir, |r| r.change_folder()),
    (SYS_execve, |r| r.execute(Path(0), 1, 0)),
    (SYS_execveat, |r| r.execute(At(0), 2, r.int(4))),
    (SYS_mkdir, |r| r.make_folder(Path(0), 1)),
    (SYS_mkdirat, |r| r.make_folder(At(0), 2)),
    (SYS_mknod, |r| r.make_node(Path(0), 1)),
    (SYS_mknodat, |r| r.make_node(At(0), 2)),
    (SYS_symlink, |r| r.symlink(Path(1))),
    (SYS_symlinkat, |r| r.symlink(At(1))),
    (SYS_link, |r| r.link(Path(0), Path(1), 0)),
    (SYS_linkat, |r| r.link(At(0), At(2), r.int(4))),
    (SYS_unlink, |r| r.remove(Path(0), 0)),
    (SYS_rmdir, |r| r.remove(Path(0), AT_REMOVEDIR)),
    (SYS_unlinkat, |r| r.remove(At(0), r.int(2))),
    (SYS_rename, |r| r.rename(Path(0), Path(1), 0)),
    (SYS_renameat, |r| r.rename(At(0), At(2), 0)),
    (SYS_renameat2, |r| r.rename(At(0), At(2), r.int(4))),
    (SYS_chmod, |r| r.change_mode(Path(0), 1, 0)),
    (SYS_fchmod, |r| r.change_mode(Descriptor, 1, AT_EMPTY_PATH)),
    (SYS_fchmodat, |r| r.change_mode(At(0), 2, 0)),
    (SYS_fchmodat2, |r| r.change_mode(At(0), 2, r.int(3))),
    (SYS_chown, |r| r.change_owner(Path(0), 1, 0)),
    (SYS_lchown, |r| r.change_owner(Path(0), 1, NOFOLLOW)),
    (SYS_fchown, |r| r.change_owner(Descriptor, 1, AT_EMPTY_PATH)),
    (SYS_fchownat, |r| r.change_owner(At(0), 2, r.int(4))),
    (SYS_truncate, |r| r.truncate()),
    (SYS_utime, |r| r.set_times(Path(0), 1, Seconds, 0)),
    (SYS_utimes, |r| r.set_times(Path(0), 1, Microseconds, 0)),
    (SYS_futimesat, |r| r.set_times(At(0), 2, Microseconds, 0)),
    (SYS_utimensat, |r| r.set_times(At(0), 2, Nanoseconds, r.int(3))),
    (SYS_socket, |r| r.socket(&[SOCK_STREAM])),
    (SYS_socketpair, |r| r.socket(&[SOCK_STREAM, SOCK_SEQPACKET])),
    (SYS_bind, |r| r.bind()),
    (SYS_connect, |r| r.connect()),
    (SYS_getsockname, |r| r.socket_name()),
    (SYS_getuid, |_| Ok(Answer::Return(ID.into()))),
    (SYS_geteuid, |_| Ok(Answer::Return(ID.into()))),
    (SYS_getgid, |_| Ok(Answer::Return(ID.into()))),
    (SYS_getegid, |_| Ok(Answer::Return(ID.into()))),
    (SYS_getresuid, |r| r.get_ids()),
    (SYS_getresgid, |r| r.get_ids()),
    (SYS_setuid, |r| r.keep_ids(0..1)),
    (SYS_setgid, |r| r.keep_ids(0..1)),
    (SYS_setreuid, |r| r.keep_ids(0..2)),
    (SYS_setregid, |r| r.keep_ids(0..2)),
    (SYS_setresuid, |r| r.keep_ids(0..3)),
    (SYS_setresgid, |r| r.keep_ids(0..3)),
    (SYS_kill, |r| r.kill()),
    (SYS_setpgid, |r| r.join_group()),
    (SYS_tkill, |r| r.on_process(0)),
    (SYS_tgkill, |r| r.on_process(0)),
    (SYS_rt_sigqueueinfo, |r| r.on_process(0)),
    (SYS_rt_tgsigqueueinfo, |r| r.on_process(0)),
    (SYS_pidfd_open, |r| r.on_process(0)),
    (SYS_prlimit64, |r| r.on_process(0)),
    (SYS_sched_setaffinity, |r| r.on_process(0)),
    (SYS_sched_setattr, |r| r.on_process(0)),
    (SYS_sched_setparam, |r| r.on_process(0)),
    (SYS_sched_setscheduler, |r| r.on_process(0)),
    (SYS_setpriority, |r| r.on_one_process(PRIO_PROCESS as i32)),
    (SYS_ioprio_set, |r| r.on_one_process(IOPRIO_WHO_PROCESS)),
];
