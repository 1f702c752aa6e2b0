//! The little of a C library that the program needs: its entry point, system calls and `execvp`.

use core::arch::{asm, global_asm};
use core::ffi::{CStr, c_char};

pub const READ: usize = 0;
pub const WRITE: usize = 1;
pub const OPEN: usize = 2;
pub const CLOSE: usize = 3;
pub const POLL: usize = 7;
pub const LSEEK: usize = 8;
pub const MMAP: usize = 9;
pub const SIGPROCMASK: usize = 14;
pub const DUP2: usize = 33;
pub const GETPID: usize = 39;
pub const FORK: usize = 57;
pub const EXECVE: usize = 59;
pub const WAIT4: usize = 61;
pub const KILL: usize = 62;
pub const UNAME: usize = 63;
pub const UMASK: usize = 95;
pub const GETRLIMIT: usize = 97;
pub const GETRUSAGE: usize = 98;
pub const SIGTIMEDWAIT: usize = 128;
pub const PRCTL: usize = 157;
pub const EXIT_GROUP: usize = 231;
pub const SECCOMP: usize = 317;

pub const ENOENT: isize = 2;
pub const EINTR: isize = 4;
pub const ENOEXEC: isize = 8;
pub const EAGAIN: isize = 11;
pub const ENOTDIR: isize = 20;

/// An element of the argument or environment vector.
pub type Text = *const c_char;

// The compiler expects the C library's memory functions to exist.
global_asm!(
    ".globl _start, memcpy, memset, memcmp, bcmp, strlen",
    "_start: mov rdi, rsp; and rsp, -16; call {main}",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp: bcmp: xor eax, eax; mov rcx, rdx; repe cmpsb; seta al; sbb eax, 0; ret",
    "strlen: xor eax, eax; or rcx, -1; repne scasb; mov rax, -2; sub rax, rcx; ret",
    main = sym crate::main,
);

/// Returns the result, or an error number negated.
pub unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result;
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") argument(0), in("rsi") argument(1),
            in("rdx") argument(2), in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

pub fn exit(status: usize) -> ! {
    loop {
        unsafe { call(EXIT_GROUP, [status]) };
    }
}

/// Writes all of `bytes`, or returns false.
pub fn write(fd: usize, mut bytes: &[u8]) -> bool {
    const POLLOUT: u32 = 4;
    while !bytes.is_empty() {
        match unsafe { call(WRITE, [fd, bytes.as_ptr() as usize, bytes.len()]) } {
            count @ 0.. => bytes = &bytes[count as usize..],
            error if error == -EAGAIN => {
                _ = unsafe { call(POLL, [&mut [fd as u32, POLLOUT] as *mut _ as usize, 1, !0]) }
            }
            _ => return false,
        }
    }
    true
}

pub fn bytes(text: Text) -> &'static [u8] {
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

/// The entries before the null pointer that ends a vector.
pub unsafe fn entries(vector: *mut Text) -> &'static mut [Text] {
    let count = (0..).take_while(|index| unsafe { !(*vector.add(*index)).is_null() }).count();
    unsafe { core::slice::from_raw_parts_mut(vector, count) }
}

/// Runs `command`, searching `PATH` as a shell does. The element before `command` may be overwritten.
pub unsafe fn exec(command: *mut Text, env: *mut Text) -> ! {
    let name = bytes(unsafe { *command });
    let search = unsafe { entries(env) }.iter().find_map(|entry| bytes(*entry).strip_prefix(b"PATH="));
    let search = if name.contains(&b'/') { b"" } else { search.unwrap_or(b"/usr/local/bin:/usr/bin:/bin") };
    let mut found = false;
    for folder in search.split(|byte| *byte == b':') {
        let mut path = [0u8; 4097];
        let separator: &[u8] = if folder.is_empty() { b"" } else { b"/" };
        for (slot, byte) in path[..4096].iter_mut().zip(folder.iter().chain(separator).chain(name)) {
            *slot = *byte;
        }
        let error = -unsafe { call(EXECVE, [path.as_ptr() as usize, command as usize, env as usize]) };
        found |= error != ENOENT && error != ENOTDIR;
        if error == ENOEXEC {
            unsafe {
                (*command.sub(1), *command) = (c"/bin/sh".as_ptr(), path.as_ptr().cast());
                call(EXECVE, [*command.sub(1) as usize, command.sub(1) as usize, env as usize]);
            }
            break;
        }
    }
    let cause: &[u8] = if found { b": it cannot be executed\n" } else { b": it, or its interpreter, is not found\n" };
    for part in [b"cairn: cannot run ", name, cause] {
        write(2, part);
    }
    exit(if found { 126 } else { 127 })
}
