//! The seccomp filter: which system calls are refused, and which go to the supervisor.
//!
//! It is assembled here because seccompiler cannot express notification.

use std::ffi::c_long;
use std::os::fd::RawFd;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;

/// As the fourth argument of `execve`, it skips the supervisor, which is still asleep when the first
/// process starts. Nothing is confined by supervising that call, so it need not be secret.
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

pub fn program(supervised: &[c_long]) -> Vec<sock_filter> {
    let (allow, notify) = (give(libc::SECCOMP_RET_ALLOW), give(libc::SECCOMP_RET_USER_NOTIF));
    let on = |call: c_long, body: &[sock_filter]| when(BPF_JEQ, call as u32, body);
    let mut program = vec![
        load(ARCH),
        sock_filter { code: (BPF_JMP | BPF_JEQ) as u16, jt: 1, jf: 0, k: ARCH_X86_64 },
        give(libc::SECCOMP_RET_KILL_PROCESS),
        load(NUMBER),
    ];
    for &call in supervised {
        program.extend(if call == libc::SYS_execve {
            on(call, &[vec![load(ARGUMENTS + 3 * 8)], when(BPF_JEQ, UNSUPERVISED, &[allow]), vec![notify]].concat())
        } else {
            on(call, &[notify])
        });
    }
    program.extend(when(BPF_JGT, NEWEST_CALL, &[fail(libc::ENOSYS)]));
    program.extend(ABSENT.into_iter().flat_map(|call| on(call, &[fail(libc::ENOSYS)])));
    program.extend(ATTRIBUTES.flat_map(|call| on(call, &[fail(libc::ENOTSUP)])));
    // The caller's supplementary groups cannot be dropped, so the list is shown as empty.
    program.extend(on(libc::SYS_getgroups, &[fail(0)]));
    let families = SOCKET_FAMILIES.into_iter().flat_map(|family| when(BPF_JEQ, family as u32, &[allow]));
    let socket: Vec<_> = [load(ARGUMENTS)].into_iter().chain(families).chain([fail(libc::EAFNOSUPPORT)]).collect();
    program.extend(on(libc::SYS_socket, &socket));
    program.push(allow);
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
