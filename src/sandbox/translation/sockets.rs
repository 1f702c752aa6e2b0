//! Stands in for the network namespace: the only sockets are local streams, named by paths in the sandbox.
//!
//! The kernel would read an address after cairn checked it, when another thread may have changed it. So
//! cairn binds or connects a socket of its own, and puts that in the place of the caller's.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, bind, connect, socket};
use nix::sys::stat::{Mode, fstat};

use super::entry::through;
use super::{Handled, Request};
use crate::sandbox::listener::{Answer, Call, Listener};
use crate::sandbox::trace::Named;

fn new_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
}

fn substitute(listener: &Listener, call: &Call, socket: &OwnedFd) -> Handled {
    let fd = call.arguments[0] as i32;
    let flags = call.descriptor_state(fd)?.flags;
    fcntl(socket, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
    listener.replace(call, fd, socket.as_fd(), flags).map(|()| Answer::Return(0))
}

impl Request<'_> {
    /// A datagram socket could send to any address, even as one of a pair.
    pub fn socket(&self, kinds: &[i32]) -> Handled {
        let kind = self.int(1) & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        if self.int(0) == libc::AF_UNIX && kinds.contains(&kind) {
            Ok(Answer::Continue)
        } else {
            Err(Errno::EAFNOSUPPORT)
        }
    }

    /// Abstract names are shared with the host, so there are none.
    fn address(&self) -> nix::Result<Vec<u8>> {
        Some(self.call.read_socket_path()?).filter(|path| !path.is_empty()).ok_or(Errno::EACCES)
    }

    pub fn bind(&mut self) -> Handled {
        let (path, socket) = (self.address()?, new_socket()?);
        let place = self.new_place((libc::AT_FDCWD, path.clone()))?;
        bind(socket.as_raw_fd(), &UnixAddr::new(&[through(place.fd()?).as_bytes(), b"/", &place.name].concat()[..])?)?;
        place.set_mode(Mode::from_bits_truncate(0o777 & !self.call.umask()?))?;
        self.socket_names.insert(fstat(&socket)?.st_ino, path);
        substitute(self.listener, self.call, &socket)
    }

    /// This waits while the listener's queue is full.
    pub fn connect(&mut self) -> Handled {
        let entry = self.find(libc::AT_FDCWD, &self.address()?, 0)?.existing()?;
        let target = entry.writable().ok().and_then(|fd| fd.try_clone().ok()).ok_or(Errno::ECONNREFUSED)?;
        self.later(move |listener, call| {
            let socket = new_socket()?;
            connect(socket.as_raw_fd(), &UnixAddr::new(through(&target).as_str())?)?;
            substitute(listener, call, &socket)
        })
    }

    pub fn socket_name(&mut self) -> Handled {
        let socket = self.existing(Named::Descriptor, libc::AT_EMPTY_PATH)?;
        let Some(path) = self.socket_names.get(&socket.status.st_ino) else { return Ok(Answer::Continue) };
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes()[..], path, b"\0"].concat();
        let mut room = [0; 4];
        self.call.read(self.call.arguments[2], &mut room)?;
        self.write(1, &address[..address.len().min(u32::from_ne_bytes(room) as usize)])?;
        self.write(2, &(address.len() as u32).to_ne_bytes())?;
        Ok(Answer::Return(0))
    }
}
