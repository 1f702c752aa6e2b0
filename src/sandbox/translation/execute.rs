//! `execve` and `chdir`, which the process must carry out itself, on the host's name for the file.
//!
//! The kernel would look for a program's loader in the host's root. So it is given a copy of the program
//! whose header points at the loader's host path, added at the end. Memory is laid out as for the original.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlink};

use super::entry::{Backing, Entry, through};
use super::inject::Stopped;
use super::places::make_once;
use super::{Handled, Request, errno};
use crate::model::Digest;
use crate::sandbox::files::{Interpreter, MAX_INTERPRETERS, Stamp};
use crate::sandbox::listener::Call;
use crate::sandbox::trace::Named;
use crate::sandbox::{contract, filter};

const WORD: u64 = 8;
/// Where `p_offset` and `p_filesz` are in a program header.
const SEGMENT_OFFSET: u64 = 8;
const SEGMENT_SIZE: u64 = 32;

impl Request<'_> {
    pub fn change_folder(&mut self) -> Handled {
        let folder = self.existing(Named::Path(0), 0)?;
        let fd = self.listener.give(self.call, self.view.reopen(&folder, OFlag::O_DIRECTORY)?.as_fd())? as u64;
        let mut thread = Stopped::new(self.listener, self.call)?;
        let result = thread.call(libc::SYS_fchdir, &[fd]);
        _ = thread.call(libc::SYS_close, &[fd]);
        Ok(thread.resume(result))
    }

    pub fn execute(&mut self, named: Named, arguments: usize, flags: i32) -> Handled {
        let (mut program, (folder, mut name)) = (self.existing(named, flags)?, named.read(self.call)?);
        if folder != libc::AT_FDCWD && !name.starts_with(b"/") {
            name.clone_from(&program.path);
        }
        // What replaces the first argument, if the program is a script.
        let mut words = Vec::new();
        for _ in 0..MAX_INTERPRETERS {
            let file = self.open_program(&program)?;
            let host = match Interpreter::of(&file).map_err(errno)? {
                Interpreter::Unknown => return Err(Errno::ENOEXEC),
                Interpreter::Unneeded => self.host_path(&program)?,
                Interpreter::Loader { path, header } => self.with_loader(&program, file, &path, header)?,
                Interpreter::Script { path, argument } => {
                    if words.is_empty() {
                        words.push(name.clone());
                    }
                    program = self.find(libc::AT_FDCWD, &path, 0)?.existing()?;
                    words.splice(..0, [path].into_iter().chain(argument));
                    continue;
                }
            };
            return self.start(host, &name, &words, arguments);
        }
        Err(Errno::ELOOP)
    }

    fn open_program(&self, program: &Entry) -> nix::Result<File> {
        if !program.is(libc::S_IFREG) || program.status.st_mode & libc::S_IXUSR == 0 {
            return Err(Errno::EACCES);
        }
        self.view.reopen(program, OFlag::O_RDONLY).map(File::from)
    }

    fn host_path(&self, file: &Entry) -> nix::Result<PathBuf> {
        match &file.backing {
            Backing::Live(fd) => readlink(through(fd).as_str()).map(PathBuf::from),
            _ => self.view.on_host(file),
        }
    }

    fn with_loader(&mut self, program: &Entry, mut file: File, loader: &[u8], header: u64) -> nix::Result<PathBuf> {
        let loader = self.find(libc::AT_FDCWD, loader, 0)?.existing()?;
        let loader = [self.host_path(&loader)?.as_os_str().as_encoded_bytes(), b"\0"].concat();
        let is_read_only = program.writable().is_err();
        let content = match Stamp::of(&program.status) {
            _ if is_read_only => String::new(),
            Some(stamp) => format!("{stamp:?}"),
            None => format!("{:?}", std::time::Instant::now()),
        };
        let version = Digest::of(&[&loader, content.as_bytes()].concat()).to_string();
        let copy = self.view.places.program(&program.path, &version[..20], is_read_only);
        let fill = |copy: &mut File| {
            file.rewind()?;
            let end = io::copy(&mut file, copy)?;
            copy.write_all(&loader)?;
            copy.write_all_at(&end.to_ne_bytes(), header + SEGMENT_OFFSET)?;
            copy.write_all_at(&(loader.len() as u64).to_ne_bytes(), header + SEGMENT_SIZE)
        };
        make_once(&copy, 0o700, fill).map_err(errno)?;
        Ok(copy)
    }

    /// The environment is in the argument after `arguments`.
    fn start(&self, host: PathBuf, name: &[u8], words: &[Vec<u8>], arguments: usize) -> Handled {
        let (mut vector, env) = (self.call.arguments[arguments], self.call.arguments[arguments + 1]);
        let kept = if words.is_empty() { Vec::new() } else { read_vector(self.call, vector)? };
        // The kernel puts the path at the top of the new stack, so its length moves every address there.
        let (path, given) = if self.fixed_addresses {
            let program = File::open(&host).map_err(errno)?;
            let fd = self.listener.give(self.call, program.as_fd())?;
            (padded(format!("/dev/fd/{fd}").as_bytes(), name.len()), Some(fd))
        } else {
            (padded(host.as_os_str().as_encoded_bytes(), name.len()), None)
        };
        let strings: Vec<&[u8]> = [&path[..]].into_iter().chain(words.iter().map(Vec::as_slice)).collect();
        let mut block: Vec<u8> = strings.iter().flat_map(|string| string.iter().copied().chain([0])).collect();
        block.resize(block.len().next_multiple_of(WORD as usize), 0);

        let mut thread = Stopped::new(self.listener, self.call)?;
        let result =
            thread.room(block.len() as u64 + WORD * (words.len() + kept.len() + 1) as u64).and_then(|address| {
                if !words.is_empty() {
                    vector = address + block.len() as u64;
                    let ends = strings.iter().scan(address, |end, string| {
                        *end += string.len() as u64 + 1;
                        Some(*end)
                    });
                    let pointers = ends.take(words.len()).chain(kept.iter().copied().skip(1)).chain([0]);
                    block.extend(pointers.flat_map(u64::to_ne_bytes));
                }
                self.call.write(address, &block)?;
                thread.call(libc::SYS_execve, &[address, vector, env, filter::UNSUPERVISED.into()])
            });
        match (result, given) {
            (Ok(_), _) => _ = hide_host(&Call { thread: thread.thread, ..*self.call }, thread.registers.rsp, name),
            (Err(_), Some(fd)) => _ = thread.call(libc::SYS_close, &[fd as u64]),
            (Err(_), None) => {}
        }
        Ok(thread.resume(result))
    }
}

/// The same absolute path, made at least `length` bytes long.
fn padded(path: &[u8], length: usize) -> Vec<u8> {
    [&b"/".repeat(length.saturating_sub(path.len())), path].concat()
}

/// The words of the caller's memory from `address` on, read a page at a time.
fn words_from(call: &Call, mut address: u64) -> impl Iterator<Item = u64> {
    const PAGE: u64 = 4096;
    let pages = std::iter::from_fn(move || {
        let mut page = vec![0; (PAGE - address % PAGE).next_multiple_of(WORD) as usize];
        call.read(address, &mut page).ok()?;
        address += page.len() as u64;
        Some(page.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect::<Vec<_>>())
    });
    pages.flatten()
}

/// The pointers before the null one.
fn read_vector(call: &Call, address: u64) -> nix::Result<Vec<u64>> {
    const MAX_ARGUMENTS: usize = 1 << 20;
    let pointers: Vec<_> = words_from(call, address).take_while(|pointer| *pointer != 0).take(MAX_ARGUMENTS).collect();
    if pointers.len() < MAX_ARGUMENTS { Ok(pointers) } else { Err(Errno::E2BIG) }
}

/// Corrects the program's name and the user in the auxiliary vector on a new stack.
fn hide_host(process: &Call, stack: u64, name: &[u8]) -> nix::Result<()> {
    let mut words = (stack..).step_by(WORD as usize).zip(words_from(process, stack)).skip(1);
    for _arguments_then_environment in 0..2 {
        words.find(|(_, pointer)| *pointer == 0);
    }
    while let (Some((_, kind @ 1..)), Some((address, value))) = (words.next(), words.next()) {
        match kind {
            libc::AT_EXECFN => process.write(value, &[name, b"\0"].concat())?,
            libc::AT_UID..=libc::AT_EGID => process.write(address, &u64::from(contract::ID).to_ne_bytes())?,
            _ => {}
        }
    }
    Ok(())
}
