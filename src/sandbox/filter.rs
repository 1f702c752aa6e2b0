//! The seccomp filter: which system calls are refused, and which go to the supervisor.
//!
//! It is assembled here because seccompiler cannot express notification.

use std::ffi::c_long;
use std::os::fd::RawFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;

use super::Backend;

/// As the fourth argument of `execve`, it skips the supervisor: for the first process, which starts while that
/// sleeps, and for paths that are already translated. It need not be secret, as mounts or Landlock still apply.
pub const UNSUPERVISED: u32 = 0xca1e_0001;

const ARCH_X86_64: u32 = 0xc000_003e;
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// `fchmodat2`. Later calls are not known here, so they do not exist, as on an older kernel.
const NEWEST_CALL: u32 = 452;

/// Calls that reach state of the host that has no namespace, or files behind the supervisor's back.
const ABSENT: [c_long; 12] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_syslog,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_name_to_handle_at,
    libc::SYS_open_by_handle_at,
    libc::SYS_openat2,
    libc::SYS_uselib,
];

/// Trees have no extended attributes, and only some hosts' file systems do.
const ATTRIBUTES: std::ops::RangeInclusive<c_long> = libc::SYS_setxattr..=libc::SYS_fremovexattr;

/// Other families, such as vsock, lead out of a network namespace.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

fn fail(errno: i32) -> sock_filter {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Runs `body`, which must end by giving an action, if the loaded word compares so with `value`.
fn when(comparison: u32, value: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    let skip = u8::try_from(body.len()).expect("branches are short");
    [&[sock_filter { code: (BPF_JMP | comparison) as u16, jt: 0, jf: skip, k: value }], body].concat()
}

fn on(call: c_long, body: &[sock_filter]) -> Vec<sock_filter> {
    when(BPF_JEQ, call as u32, body)
}

/// Gives `action` if the low half of an argument is one of `values`, and `otherwise` if not.
fn by_argument(index: u32, values: &[u32], action: sock_filter, otherwise: &[sock_filter]) -> Vec<sock_filter> {
    let tests = values.iter().flat_map(|value| when(BPF_JEQ, *value, &[action]));
    [load(ARGUMENTS + 8 * index)].into_iter().chain(tests).chain(otherwise.iter().copied()).collect()
}

pub fn program(backend: Backend, mut supervised: Vec<c_long>) -> Vec<sock_filter> {
    let (allow, notify) = (give(libc::SECCOMP_RET_ALLOW), give(libc::SECCOMP_RET_USER_NOTIF));
    let mut program = vec![
        load(ARCH),
        sock_filter { code: (BPF_JMP | BPF_JEQ) as u16, jt: 1, jf: 0, k: ARCH_X86_64 },
        give(libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
    ];
    supervised.sort_unstable();
    supervised.dedup();
    for call in supervised {
        program.extend(match call {
            libc::SYS_execve => on(call, &by_argument(3, &[UNSUPERVISED], allow, &[notify])),
            _ => on(call, &[notify]),
        });
    }
    program.extend(on(libc::SYS_rt_sigaction, &by_argument(0, &[libc::SIGCHLD as u32], notify, &[allow])));
    program.extend(when(BPF_JGT, NEWEST_CALL, &[fail(libc::ENOSYS)]));
    program.extend(ABSENT.into_iter().flat_map(|call| on(call, &[fail(libc::ENOSYS)])));
    program.extend(ATTRIBUTES.flat_map(|call| on(call, &[fail(libc::ENOTSUP)])));
    // The caller's supplementary groups cannot be dropped, so the list is shown as empty.
    program.extend(on(libc::SYS_getgroups, &[fail(0)]));
    let families = SOCKET_FAMILIES.map(|family| family as u32);
    program.extend(on(libc::SYS_socket, &by_argument(0, &families, allow, &[fail(libc::EAFNOSUPPORT)])));
    if backend == Backend::Landlock {
        program.extend(without_namespaces());
    }
    program.push(allow);
    program
}

/// What only mounts and namespaces would make harmless.
fn without_namespaces() -> Vec<sock_filter> {
    use libc::*;
    const F_SETOWN_EX: i32 = 15;
    let allow = give(SECCOMP_RET_ALLOW);
    let shared_objects = [SYS_shmget..=SYS_shmctl, SYS_semget..=SYS_msgctl, SYS_mq_open..=SYS_mq_getsetattr];
    let watches = [SYS_inotify_init, SYS_inotify_init1, SYS_inotify_add_watch, SYS_fanotify_init, SYS_fanotify_mark];
    let absent = shared_objects.into_iter().flatten().chain(watches).chain([SYS_semtimedop, SYS_getdents]);
    let mounts = [SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_mount_setattr, SYS_unshare, SYS_setns];
    let privileged = [SYS_acct, SYS_swapon, SYS_swapoff, SYS_quotactl, SYS_quotactl_fd, SYS_setgroups];
    let refused = mounts.into_iter().chain(SYS_open_tree..=SYS_fspick).chain(privileged);
    let mut program: Vec<_> = absent.flat_map(|call| on(call, &[fail(ENOSYS)])).collect();
    program.extend(refused.flat_map(|call| on(call, &[fail(EPERM)])));
    // These would send signals to any process, or hold up others' use of a stored file.
    let commands = [F_SETOWN, F_SETOWN_EX, F_SETLEASE].map(|command| command as u32);
    program.extend(on(SYS_fcntl, &by_argument(1, &commands, fail(EPERM), &[allow])));
    // The supervisor could no longer read the process's paths.
    program.extend(on(SYS_prctl, &by_argument(0, &[PR_SET_DUMPABLE as u32], fail(0), &[allow])));
    // File systems have requests that change a file which is open only for reading. So only those of
    // terminals ('T'), of perf events ('$') and for sharing blocks are let through.
    let group = sock_filter { code: (BPF_ALU | BPF_AND) as u16, jt: 0, jf: 0, k: 0xff00 };
    let groups = b"T$".iter().copied().flat_map(|letter| when(BPF_JEQ, u32::from(letter) << 8, &[allow]));
    let others: Vec<_> = [group].into_iter().chain(groups).chain([fail(ENOTTY)]).collect();
    program.extend(on(SYS_ioctl, &by_argument(1, &[FICLONE as u32, FICLONERANGE as u32], allow, &others)));
    program
}

/// Puts the calling thread under `program` and returns the listener.
pub fn install(program: &[sock_filter]) -> nix::Result<RawFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Once a call is received, only a fatal signal interrupts it. Older kernels would also turn on
    // speculation barriers, which slow compilers down.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program.
    let fd = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    Errno::result(fd as RawFd)
}
