//! Looks into the process that made a supervised call: its memory, descriptors and settings.

use std::io::{IoSlice, IoSliceMut, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::listener::Call;

pub struct DescriptorState {
    pub position: i64,
    pub flags: OFlag,
}

/// The start of a file in `/proc` whose lines are `Name: number`.
struct Fields([u8; 512]);

impl Fields {
    fn read(path: String) -> Option<Self> {
        let mut head = [0; 512];
        std::fs::File::open(path).ok()?.read(&mut head).ok().map(|_| Self(head))
    }

    fn get(&self, name: &str, radix: u32) -> nix::Result<i64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name.as_bytes())?.to_str().ok());
        value.and_then(|value| i64::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::EIO)
    }
}

impl Call {
    /// Reads as much of the caller's memory as is mapped, up to the size of `buffer`.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> nix::Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        process_vm_readv(self.thread, &mut [IoSliceMut::new(buffer)], &remote)
    }

    /// Only for a thread that is known to be there still, since its number may be used again.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(self.thread, &[IoSlice::new(bytes)], &remote)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    /// Reads a path. It is empty if the call cannot use it: the pointer is bad, or the caller was killed.
    pub fn read_string(&self, address: u64) -> nix::Result<Vec<u8>> {
        const PAGE: u64 = 4096;
        let mut string = Vec::new();
        let mut buffer = [0; 256];
        while string.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(string.len() as u64);
            let part = &mut buffer[..(PAGE - next % PAGE).min(256) as usize];
            match self.read(next, part) {
                Err(Errno::EFAULT | Errno::ESRCH) => return Ok(Vec::new()),
                result => result?,
            };
            let end = part.find_byte(0);
            string.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// The path in the address given to `bind` or `connect`. It is empty for an abstract socket.
    pub fn read_socket_path(&self) -> nix::Result<Vec<u8>> {
        let mut address = vec![0; (self.arguments[2] as u32 as usize).min(size_of::<libc::sockaddr_un>())];
        self.read(self.arguments[1], &mut address)?;
        Ok(address.into_iter().skip(size_of::<libc::sa_family_t>()).take_while(|byte| *byte != 0).collect())
    }

    /// The link in `/proc` to what a descriptor is open on, or to the working folder for `AT_FDCWD`.
    pub fn link_of(&self, fd: RawFd) -> String {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{fd}", self.thread),
        }
    }

    pub fn descriptor_state(&self, fd: RawFd) -> nix::Result<DescriptorState> {
        let fields = Fields::read(format!("/proc/{}/fdinfo/{fd}", self.thread)).ok_or(Errno::EBADF)?;
        let flags = OFlag::from_bits_retain(fields.get("flags:", 8)? as i32);
        Ok(DescriptorState { position: fields.get("pos:", 10)?, flags })
    }

    fn status(&self) -> nix::Result<Fields> {
        Fields::read(format!("/proc/{}/status", self.thread)).ok_or(Errno::ESRCH)
    }

    pub fn umask(&self) -> nix::Result<u32> {
        Ok(self.status()?.get("Umask:", 8)? as u32)
    }

    /// The number of the thread's process.
    pub fn leader(&self) -> nix::Result<i32> {
        Ok(self.status()?.get("Tgid:", 10)? as i32)
    }

    /// A handle on the caller's process, which is readable once that has ended.
    pub fn process(&self) -> nix::Result<OwnedFd> {
        // SAFETY: the call takes no pointer, and its result is a new descriptor.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_pidfd_open, self.leader()?, 0))
                .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
        }
    }
}
