//! A sandbox's standard streams. It never gets a descriptor of the host's: only pipes, or a pty of its own.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

pub struct Streams<'a> {
    /// The sandbox's standard input, output and error.
    pub inside: [OwnedFd; 3],
    pub pumps: Vec<Pump<'a>>,
    pub terminal: Option<Terminal>,
}

/// Carries what the sandbox prints to where it belongs.
pub struct Pump<'a> {
    pub from: File,
    to: Box<dyn Write + 'a>,
}

impl<'a> Pump<'a> {
    fn new(from: OwnedFd, to: impl Write + 'a) -> Result<Self> {
        fcntl(&from, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { from: from.into(), to: Box::new(to) })
    }

    /// Returns the pump and the end to print to.
    fn pipe(to: impl Write + 'a) -> Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self::new(reader.into(), to)?, writer.into()))
    }

    /// Moves one buffer's worth. Returns whether there was any.
    pub fn advance(&mut self) -> Result<bool> {
        let mut buffer = [0; 16 << 10];
        match self.from.read(&mut buffer) {
            Ok(count) => {
                let written = self.to.write_all(&buffer[..count]).and_then(|()| self.to.flush());
                written.context("cannot keep what was printed")?;
                Ok(count > 0)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock || error.raw_os_error() == Some(libc::EIO) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// A pipe at its end. The host's `/dev/null` would let a script that root started change its mode.
fn empty_input() -> Result<OwnedFd> {
    Ok(io::pipe()?.0.into())
}

impl<'a> Streams<'a> {
    pub fn log(to: impl Write + 'a) -> Result<Self> {
        let (pump, output) = Pump::pipe(to)?;
        Ok(Self { inside: [empty_input()?, output.try_clone()?, output], pumps: vec![pump], terminal: None })
    }

    pub fn separate(stdout: impl Write + 'a, stderr: impl Write + 'a) -> Result<Self> {
        let ((out_pump, stdout), (error_pump, stderr)) = (Pump::pipe(stdout)?, Pump::pipe(stderr)?);
        Ok(Self { inside: [empty_input()?, stdout, stderr], pumps: vec![out_pump, error_pump], terminal: None })
    }

    /// Connects the caller's own streams.
    pub fn shell() -> Result<Self> {
        if !io::stdin().is_terminal() {
            let (reader, writer) = io::pipe()?;
            forward_input(writer);
            let mut streams = Self::separate(io::stdout(), io::stderr())?;
            streams.inside[0] = reader.into();
            return Ok(streams);
        }
        let saved = tcgetattr(io::stdin())?;
        let pty = openpty(None, &saved).context("cannot open a pty")?;
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let mut raw = saved.clone();
        cfmakeraw(&mut raw);
        let terminal = Terminal { master: pty.master.try_clone()?, saved };
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        terminal.follow_size();
        forward_input(Patient(pty.master.try_clone()?.into()));
        let inside = [pty.slave.try_clone()?, pty.slave.try_clone()?, pty.slave];
        Ok(Self { inside, pumps: vec![Pump::new(pty.master, io::stdout())?], terminal: Some(terminal) })
    }
}

/// A read of standard input cannot be cancelled, so this thread may outlive the shell.
fn forward_input(mut to: impl Write + Send + 'static) {
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
    });
}

/// Waits for room in a descriptor that does not block.
struct Patient(File);

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The caller's terminal, raw until this is dropped.
pub struct Terminal {
    master: OwnedFd,
    saved: Termios,
}

impl Terminal {
    pub fn follow_size(&self) {
        let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: both requests take a `winsize`.
        unsafe {
            if libc::ioctl(libc::STDIN_FILENO, libc::TIOCGWINSZ, &mut size) == 0 {
                libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size);
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Flushing drops the terminal's replies to whatever the sandbox printed, lest the caller's shell read them.
        _ = tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &self.saved);
    }
}
