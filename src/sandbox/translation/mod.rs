//! The `landlock` back end, for hosts without user namespaces.
//!
//! Landlock lets the sandbox's processes execute its own files and do nothing else to any path. Every call
//! that names a path goes to the supervisor, which resolves it in the sandbox's [`view`] and carries it out.

mod calls;
mod change;
mod entry;
mod execute;
mod inject;
mod open;
mod places;
mod processes;
mod sockets;
mod status;
mod view;

use std::collections::HashMap;
use std::ffi::c_long;
use std::io::Write;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use self::entry::{Entry, through};
pub use self::places::Places;
use self::places::{LIVE, below, make_once};
use self::view::{Found, View};
use super::capabilities::Lowered;
use super::launch::{Launch, c_string};
use super::listener::{Answer, Call, Listener};
use super::listing::Listings;
use super::op::Op;
use super::spawn::{Boundary, Plan};
use super::trace::Named;
use super::{contract, paths};

type Handled = nix::Result<Answer>;

fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

pub fn supervised_calls() -> impl Iterator<Item = c_long> {
    calls::HANDLERS.iter().map(|(number, _)| *number)
}

pub fn plan(launch: &Launch, places: &Places) -> Result<Plan> {
    ensure!(std::path::Path::new("/proc/thread-self/children").exists(), "/proc does not list children");
    // Where a kernel has the later rights they are a second wall: the supervisor refuses the same things.
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = required.handle_access(AccessFs::from_all(ABI::V1)).ok().context("Landlock is not available")?;
    let ruleset = ruleset.set_compatibility(CompatLevel::BestEffort).handle_access(AccessFs::from_all(ABI::V6))?;
    let mut ruleset = ruleset.handle_access(AccessNet::from_all(ABI::V6))?.scope(Scope::from_all(ABI::V6))?.create()?;
    let own = places.executable();
    own.iter().try_for_each(fs_err::create_dir_all)?;
    for path in own.iter().chain(places.trees.values().flat_map(|layers| &layers.hosts)) {
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, AccessFs::Execute | AccessFs::ReadFile))?;
    }
    let guest = places.stand_in(contract::GUEST_PATH.as_bytes());
    make_once(&guest, 0o700, |file| file.write_all(contract::GUEST)).context("cannot write the sandbox's program")?;

    let cwd = &launch.process.cwd;
    let cwd = match LIVE.iter().find_map(|(top, name)| Some((name, paths::under(cwd, top)?))) {
        Some((name, rest)) => below(&places.scratch.join(name), rest),
        None => {
            fs_err::create_dir_all(places.stand_in(cwd))?;
            places.stand_in(cwd)
        }
    };
    let cwd = Op::ChangeFolder(c_string(cwd.as_os_str().as_encoded_bytes())?);
    Ok(Plan {
        boundary: Boundary::Keeper,
        ops: vec![cwd, Op::DropCapabilities, Op::NoNewPrivileges, Op::Landlock],
        ruleset: ruleset.into(),
        guest: c_string(guest.as_os_str().as_encoded_bytes())?,
    })
}

pub struct Translator {
    view: View,
    fixed_addresses: bool,
    is_privileged: bool,
    /// The FIFOs that threads are waiting to open.
    fifos: Vec<Weak<OwnedFd>>,
    /// The address that each bound socket was asked to have, by its inode.
    socket_names: HashMap<u64, Vec<u8>>,
}

impl Translator {
    pub fn new(launch: &Launch, places: Arc<Places>, keeper: Pid, terminal: Option<BorrowedFd>) -> Result<Self> {
        let mut view = View::new(places, contract::furniture(launch.script_file.as_deref()), keeper)?;
        terminal.map(|terminal| view.adopt_terminal(terminal)).transpose()?;
        let (fixed_addresses, is_privileged) = (launch.fixed_addresses, Lowered::new()?.is_some());
        Ok(Self { view, fixed_addresses, is_privileged, fifos: Vec::new(), socket_names: HashMap::new() })
    }

    /// Absent if the call is not one that needs translating.
    pub fn answer(&mut self, listener: &Arc<Listener>, call: &Call, listings: &mut Listings) -> Option<Answer> {
        let (_, handle) = calls::HANDLERS.iter().find(|(number, _)| *number == call.number)?;
        let Self { view, fixed_addresses, is_privileged, fifos, socket_names } = self;
        let mut request =
            Request { listener, call, listings, view, fixed_addresses: *fixed_addresses, fifos, socket_names };
        // A script that root started must not get root's leave to ignore modes.
        let lowered = if *is_privileged { Lowered::new() } else { Ok(None) };
        Some(lowered.and_then(|_lowered| handle(&mut request)).unwrap_or_else(Answer::Fail))
    }
}

impl Drop for Translator {
    fn drop(&mut self) {
        // Being both ends for a moment lets the waiting threads finish.
        for fifo in self.fifos.iter().filter_map(Weak::upgrade) {
            _ = nix::fcntl::open(through(&fifo).as_str(), OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty());
        }
    }
}

/// One call being answered. Its arguments are named by their index.
struct Request<'a> {
    listener: &'a Arc<Listener>,
    call: &'a Call,
    listings: &'a mut Listings,
    view: &'a mut View,
    fixed_addresses: bool,
    fifos: &'a mut Vec<Weak<OwnedFd>>,
    socket_names: &'a mut HashMap<u64, Vec<u8>>,
}

impl Request<'_> {
    fn int(&self, index: usize) -> i32 {
        self.call.arguments[index] as i32
    }

    fn write(&self, index: usize, bytes: &[u8]) -> nix::Result<()> {
        self.listener.write(self.call, self.call.arguments[index], bytes)
    }

    fn masked(&self, index: usize) -> nix::Result<Mode> {
        Ok(Mode::from_bits_truncate(self.int(index) as u32 & !self.call.umask()?))
    }

    /// `flags` are those of the `*at` calls.
    fn find(&mut self, folder: i32, path: &[u8], flags: i32) -> nix::Result<Found> {
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        match path {
            [] if flags & libc::AT_EMPTY_PATH == 0 => Err(Errno::ENOENT),
            [] => match self.view.behind(self.call, &self.call.link_of(folder)) {
                Err(Errno::ENOENT) => Err(Errno::EBADF),
                entry => entry.map(Found::Entry),
            },
            [b'/', ..] => self.view.resolve(self.call, path, follow),
            _ => {
                let base = self.listener.path_of(self.call, folder)?.ok_or(Errno::EBADF)?;
                self.view.resolve(self.call, &paths::join(&base, path), follow)
            }
        }
    }

    fn existing(&mut self, named: Named, flags: i32) -> nix::Result<Rc<Entry>> {
        let (folder, path) = named.read(self.call)?;
        self.find(folder, &path, flags)?.existing()
    }

    /// Answers from another thread, for what may wait on a later call.
    fn later(&self, handle: impl FnOnce(&Listener, &Call) -> Handled + Send + 'static) -> Handled {
        let (listener, call) = (self.listener.clone(), *self.call);
        let answer = move || listener.answer(&call, handle(&listener, &call).unwrap_or_else(Answer::Fail));
        std::thread::Builder::new().spawn(answer).map(|_| Answer::Given).map_err(errno)
    }
}
