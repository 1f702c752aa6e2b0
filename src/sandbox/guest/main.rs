//! The one program that cairn adds to a sandbox: its first process, that one's keeper, and `cairn-step`.
//!
//! build.rs compiles it without a C library, so it runs in any root tree and starts in microseconds.

#![no_std]
#![no_main]

mod linux;
mod protocol;

use linux::*;

const ANY_CHILD: usize = !0;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(125)
}

unsafe extern "C" fn main(stack: *mut usize) -> ! {
    unsafe {
        let arguments = entries(stack.add(1).cast());
        let env = arguments.as_mut_ptr().add(arguments.len() + 1);
        match arguments {
            [name, _, ..] if bytes(*name) == protocol::INIT => init(arguments.as_mut_ptr().add(1), env),
            [name] if bytes(*name) == protocol::KEEPER.to_bytes() => keep(),
            [_, option] if bytes(*option) == protocol::PROBE => probe(),
            _ => step(arguments, env),
        }
    }
}

/// Runs the command as an ordinary process, reaps orphans, and reports how the command ended.
unsafe fn init(command: *mut Text, env: *mut Text) -> ! {
    const RUSAGE_CHILDREN: usize = !0;
    const SIG_SETMASK: usize = 2;
    const PR_SET_CHILD_SUBREAPER: usize = 36;
    unsafe {
        call(PRCTL, [PR_SET_CHILD_SUBREAPER, 1]);
        let child = call(FORK, []);
        if child == 0 {
            call(CLOSE, [protocol::REPORT_FD]);
            call(SIGPROCMASK, [SIG_SETMASK, &0u64 as *const _ as usize, 0, 8]);
            exec(command, env);
        }
        let mut status = 0u32;
        loop {
            match call(WAIT4, [ANY_CHILD, &raw mut status as usize]) {
                ..0 => exit(125),
                ended if ended == child => break,
                _ => {}
            }
        }
        // A last supervised call, which shows the supervisor whether it missed the one before.
        shows_fixed_release();
        let mut usage = [0u64; 18];
        call(GETRUSAGE, [RUSAGE_CHILDREN, usage.as_mut_ptr() as usize]);
        let cpu = (usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3];
        write(protocol::REPORT_FD, [status.into(), cpu, usage[4]].map(u64::to_ne_bytes).as_flattened());
        exit(0)
    }
}

/// Waits until the first process ends or cairn says so, and then kills children until there are none.
/// The children of each become this process's own.
fn keep() -> ! {
    const SIGKILL: usize = 9;
    const SIGTERM_OR_SIGCHLD: u64 = 1 << (15 - 1) | 1 << (17 - 1);
    const ALL_KINDS: usize = 0x4000_0000;
    const WNOHANG: usize = 1;
    unsafe {
        while call(SIGTIMEDWAIT, [&SIGTERM_OR_SIGCHLD as *const _ as usize, 0, 0, 8]) < 0 {}
        loop {
            let mut list = [0u8; 4096];
            let fd = call(OPEN, [c"/proc/thread-self/children".as_ptr() as usize]) as usize;
            call(READ, [fd, list.as_mut_ptr() as usize, list.len()]);
            call(CLOSE, [fd]);
            // Each number ends with a space, so one that was cut short is left for the next round.
            let (mut pid, mut killed) = (0, false);
            for byte in list {
                match byte {
                    b'0'..=b'9' => pid = pid * 10 + usize::from(byte - b'0'),
                    b' ' => (pid, killed) = (0, call(KILL, [pid, SIGKILL]) == 0),
                    _ => break,
                }
            }
            if call(WAIT4, [ANY_CHILD, 0, if killed { ALL_KINDS } else { ALL_KINDS | WNOHANG }]) < 0 {
                exit(0);
            }
        }
    }
}

fn shows_fixed_release() -> bool {
    let mut fields = [[0u8; 65]; 6];
    unsafe { call(UNAME, [fields.as_mut_ptr() as usize]) };
    bytes(fields[2].as_ptr().cast()) == protocol::RELEASE
}

fn probe() -> ! {
    exit(if shows_fixed_release() { 0 } else { 1 })
}

/// Asks cairn to run or replay the command, and then acts out what it printed and how it ended.
unsafe fn step(arguments: &mut [Text], env: *mut Text) -> ! {
    const RLIMIT_STACK: usize = 3;
    const SEEK_END: usize = 2;
    const PROT_READ: usize = 1;
    const MAP_PRIVATE: usize = 2;
    let Some(command) = (1..arguments.len()).find(|index| !bytes(arguments[*index]).starts_with(b"-")) else {
        write(2, b"usage: cairn-step [--memory=SIZE] [--ignore-sizes] COMMAND...\n");
        exit(2)
    };
    unsafe {
        // The kernel laid these strings out one after the other.
        let last = *entries(env).last().unwrap_or(&arguments[arguments.len() - 1]);
        let (start, end) = (arguments[0] as usize, last as usize + bytes(last).len() + 1);
        let umask = call(UMASK, [0]) as usize;
        call(UMASK, [umask]);
        let mut stack = [0usize; 2];
        call(GETRLIMIT, [RLIMIT_STACK, stack.as_mut_ptr() as usize]);
        let reply = loop {
            match call(protocol::STEP_CALL, [start, end - start, arguments.len(), umask, stack[0]]) {
                error if error == -EINTR => {}
                ..0 => run_in_place(arguments.as_mut_ptr().add(command), env),
                fd => break fd as usize,
            }
        };
        let length = call(LSEEK, [reply, 0, SEEK_END]) as usize;
        let address @ 0.. = call(MMAP, [0, length, PROT_READ, MAP_PRIVATE, reply]) else { exit(125) };
        let [status, stdout_length] = *(address as *const [usize; 2]);
        let (stdout, stderr) = core::slice::from_raw_parts(address as *const u8, length)[16..].split_at(stdout_length);
        if !(write(1, stdout) && write(2, stderr)) {
            exit(1);
        }
        match status & 0x7f {
            0 => exit(status >> 8),
            signal => {
                call(KILL, [call(GETPID, []) as usize, signal]);
                exit(128 + signal)
            }
        }
    }
}

/// Becomes the command, with the environment and standard input that a step has.
unsafe fn run_in_place(command: *mut Text, env: *mut Text) -> ! {
    // A step inside this one must not wait for a second slot, so its call fails at once.
    const fn instruction(code: u64, skip_if_false: u64, constant: u64) -> u64 {
        code | skip_if_false << 24 | constant << 32
    }
    static REFUSE_STEPS: [u64; 4] = [
        instruction(0x20, 0, 0),                          // load the call's number
        instruction(0x15, 1, protocol::STEP_CALL as u64), // compare
        instruction(0x06, 0, 0x0005_0026),                // fail with ENOSYS
        instruction(0x06, 0, 0x7fff_0000),                // allow
    ];
    const SET_MODE_FILTER: usize = 1;
    const KEEP_SPECULATION: usize = 4;
    unsafe {
        let program = [REFUSE_STEPS.len(), REFUSE_STEPS.as_ptr() as usize];
        call(SECCOMP, [SET_MODE_FILTER, KEEP_SPECULATION, program.as_ptr() as usize]);
        let null = call(OPEN, [c"/dev/null".as_ptr() as usize]);
        if null > 0 {
            call(DUP2, [null as usize, 0]);
            call(CLOSE, [null as usize]);
        }
        let mut kept = 0;
        for index in 0..entries(env).len() {
            if !protocol::is_job_variable(bytes(*env.add(index))) {
                *env.add(kept) = *env.add(index);
                kept += 1;
            }
        }
        *env.add(kept) = core::ptr::null();
        exec(command, env)
    }
}
