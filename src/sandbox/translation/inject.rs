//! Has a waiting thread make other system calls than the one that it asked for.
//!
//! Only a process itself can change its program or its working folder. It is traced just for that long.

use std::ffi::{c_long, c_uint};

use libc::user_regs_struct as Registers;
use nix::errno::Errno;
use nix::unistd::Pid;

use crate::sandbox::listener::{Answer, Call, Listener};

const SYSCALL_INSTRUCTION: u64 = 2;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// Functions may keep data this far below the stack pointer.
const RED_ZONE: u64 = 128;

pub struct Stopped {
    pub thread: Pid,
    /// As the thread will resume.
    pub registers: Registers,
    signal_mask: u64,
}

impl Stopped {
    /// On success, `call` is answered, and its result is what [`Self::resume`] is given.
    pub fn new(listener: &Listener, call: &Call) -> nix::Result<Self> {
        // SAFETY: it is plain data.
        let mut this = Self { thread: call.thread, registers: unsafe { std::mem::zeroed() }, signal_mask: 0 };
        this.request(libc::PTRACE_SEIZE, 0, (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL) as usize)?;
        // If this fails the thread is dying, which the wait collects.
        _ = this.request(libc::PTRACE_INTERRUPT, 0, 0);
        listener.answer(call, Answer::Fail(Errno::ENOSYS));
        this.wait()?;
        let prepare = |this: &mut Self| {
            this.registers = this.read_registers()?;
            let (mut mask, all) = (0u64, !0u64);
            this.request(libc::PTRACE_GETSIGMASK, size_of::<u64>(), &raw mut mask as usize)?;
            this.signal_mask = mask;
            this.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const all as usize)
        };
        // It can only have been killed, which the first call that it is asked to make finds out.
        _ = prepare(&mut this);
        Ok(this)
    }

    fn request(&self, request: c_uint, address: usize, data: usize) -> nix::Result<()> {
        // SAFETY: the callers here pass what each request takes.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, self.thread.as_raw(), address, data) })
            .map(drop)
    }

    fn read_registers(&self) -> nix::Result<Registers> {
        let mut registers = self.registers;
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize).map(|()| registers)
    }

    /// The wait status of the next stop.
    fn wait(&mut self) -> nix::Result<i32> {
        let mut status = 0;
        // Any child of this thread: `execve` gives a thread its leader's number.
        // SAFETY: the call writes one integer.
        let mut wait = || Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) });
        let thread = std::iter::repeat_with(&mut wait).find(|result| *result != Err(Errno::EINTR));
        if !libc::WIFSTOPPED(status) {
            self.thread = Pid::from_raw(0);
            return Err(Errno::ESRCH);
        }
        self.thread = Pid::from_raw(thread.unwrap_or(Err(Errno::ESRCH))?);
        Ok(status)
    }

    fn run_to_syscall_stop(&mut self) -> nix::Result<()> {
        let mut signal = 0;
        while self.thread.as_raw() != 0 {
            _ = self.request(libc::PTRACE_SYSCALL, 0, signal as usize);
            let status = self.wait()?;
            match libc::WSTOPSIG(status) {
                SYSCALL_STOP => return Ok(()),
                // One that cannot be blocked is passed on. Other stops are only reports.
                delivered => signal = if status >> 16 == 0 { delivered } else { 0 },
            }
        }
        Err(Errno::ESRCH)
    }

    /// Makes a system call from the instruction that made the original one.
    pub fn call(&mut self, number: c_long, arguments: &[u64]) -> nix::Result<u64> {
        let mut registers = self.registers;
        (registers.rax, registers.orig_rax, registers.rip) =
            (number as u64, !0, registers.rip.wrapping_sub(SYSCALL_INSTRUCTION));
        let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = &mut registers;
        [rdi, rsi, rdx, r10, r8, r9].into_iter().zip(arguments).for_each(|(register, value)| *register = *value);
        _ = self.request(libc::PTRACE_SETREGS, 0, &raw const registers as usize);
        self.run_to_syscall_stop()?;
        self.run_to_syscall_stop()?;
        let after = self.read_registers()?;
        match after.rax as i64 {
            error @ -4095..0 => Err(Errno::from_raw(-error as i32)),
            _ if number == libc::SYS_execve => {
                self.registers = after;
                Ok(0)
            }
            _ => Ok(after.rax),
        }
    }

    /// An address with `size` bytes that the thread does not use.
    pub fn room(&mut self, size: u64) -> nix::Result<u64> {
        // Even the smallest stacks, those of Go, keep this much free.
        const SPARE_STACK: u64 = 640;
        if size <= SPARE_STACK {
            return Ok(self.registers.rsp.wrapping_sub(RED_ZONE + size) & !7);
        }
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        self.call(libc::SYS_mmap, &[0, size, access as u64, kind as u64, !0, 0])
    }

    pub fn resume(mut self, result: nix::Result<u64>) -> Answer {
        self.registers.rax = result.unwrap_or_else(|errno| -(errno as i64) as u64);
        self.registers.orig_rax = !0;
        _ = self.request(libc::PTRACE_SETREGS, 0, &raw const self.registers as usize);
        _ = self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const self.signal_mask as usize);
        // A thread that was killed stays a zombie of ours until it is waited for.
        if self.thread.as_raw() != 0 && self.request(libc::PTRACE_DETACH, 0, 0).is_err() {
            _ = self.wait();
        }
        Answer::Given
    }
}
