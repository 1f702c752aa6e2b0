//! Stands in for the PID and user namespaces: only the sandbox's own processes exist, and all are one user's.

use std::rc::Rc;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::readlink;

use super::entry::{Backing, Entry};
use super::view::{View, open_path};
use super::{Handled, Request};
use crate::sandbox::contract;
use crate::sandbox::listener::{Answer, Call};

/// What a process's folder shows. The rest describes the host, or would let one process change another.
const SHOWN: [&str; 15] = [
    "auxv",
    "children",
    "cmdline",
    "comm",
    "environ",
    "fd",
    "fdinfo",
    "io",
    "limits",
    "map_files",
    "maps",
    "smaps",
    "stat",
    "statm",
    "status",
];

/// From `/proc/PID/stat`.
pub struct Relations {
    parent: i32,
    group: i32,
    /// A device number, or 0.
    pub terminal: i32,
}

impl Relations {
    pub fn of(pid: i32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let mut numbers = line.rsplit_once_str(") ")?.1.to_str().ok()?.split(' ').skip(1).map(str::parse);
        let mut next = || numbers.next()?.ok();
        let (parent, group, _session, terminal) = (next()?, next()?, next()?, next()?);
        Some(Self { parent, group, terminal })
    }
}

impl View {
    fn is_inside(&self, pid: i32) -> bool {
        let parent = |pid: &i32| Relations::of(*pid).map(|relations| relations.parent);
        std::iter::successors(parent(&pid), parent).any(|ancestor| ancestor == self.keeper.as_raw())
    }

    fn has_group(&self, group: i32) -> bool {
        let pids = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut pids = [group].into_iter().chain(pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        pids.any(|pid| Relations::of(pid).is_some_and(|relations| relations.group == group) && self.is_inside(pid))
    }

    /// `path` is below `/proc`, and its folder exists.
    pub fn in_proc(&mut self, call: &Call, path: &[u8]) -> nix::Result<Rc<Entry>> {
        let text = path.to_str().map_err(|_| Errno::ENOENT)?;
        let link = |target: String| Ok(Entry::link(path, 1, target.into_bytes(), None));
        let names: Vec<&str> = text.split('/').skip(2).collect();
        let below = match &names[..] {
            ["self"] => return link(call.leader()?.to_string()),
            ["thread-self"] => return link(format!("{}/task/{}", call.leader()?, call.thread)),
            [pid] if !pid.parse().is_ok_and(|pid| self.is_inside(pid)) => return Err(Errno::ENOENT),
            [_, "task", _, below @ ..] | [_, below @ ..] => below,
            [] => return Err(Errno::ENOENT),
        };
        match below {
            ["root"] => link("/".into()),
            ["cwd" | "exe"] | ["fd" | "map_files", _] => {
                let host = readlink(text)?.into_encoded_bytes();
                let leads_to = (below[0] == "fd").then(|| self.behind(call, text)).transpose()?;
                let target = self.places.inside(&host).unwrap_or(host);
                Ok(Entry::link(path, 1, if target.is_empty() { b"/".to_vec() } else { target }, leads_to))
            }
            [name, ..] if *name != "task" && !SHOWN.contains(name) => Err(Errno::ENOENT),
            _ => Entry::opened(path, open_path(text)?, Backing::Host),
        }
    }

    /// A `maps` or `smaps` file with the sandbox's paths in it.
    pub fn translate_maps(&self, maps: &[u8]) -> Vec<u8> {
        let translated = maps.lines().map(|line| {
            let (head, host) = line.split_at(line.find_byte(b'/').unwrap_or(line.len()));
            [head, self.places.inside(host).as_deref().unwrap_or(host), b"\n"].concat()
        });
        translated.flatten().collect()
    }
}

impl Request<'_> {
    /// For a call that acts on the process or thread in this argument. Zero is the caller.
    pub fn on_process(&self, index: usize) -> Handled {
        let pid = self.int(index);
        if pid == 0 || self.view.is_inside(pid) { Ok(Answer::Continue) } else { Err(Errno::ESRCH) }
    }

    /// For a call whose first argument says whether the second is a process, a group or a user.
    pub fn on_one_process(&self, process: i32) -> Handled {
        if self.int(0) == process { self.on_process(1) } else { Err(Errno::EPERM) }
    }

    pub fn kill(&self) -> Handled {
        match self.int(0) {
            -1 | i32::MIN => Err(Errno::EPERM),
            group @ ..0 if self.view.has_group(-group) => Ok(Answer::Continue),
            ..0 => Err(Errno::ESRCH),
            _ => self.on_process(0),
        }
    }

    /// From inside a group of the host's, a signal to "my group" would reach the host.
    pub fn join_group(&self) -> Handled {
        self.on_process(1).or_else(|_| self.view.has_group(self.int(1)).then_some(Answer::Continue).ok_or(Errno::EPERM))
    }

    pub fn get_ids(&self) -> Handled {
        (0..3).try_for_each(|index| self.write(index, &contract::ID.to_ne_bytes()))?;
        Ok(Answer::Return(0))
    }

    /// Succeeds if each of these arguments names the one user, or is -1 for "no change".
    pub fn keep_ids(&self, arguments: std::ops::Range<usize>) -> Handled {
        let is_same = arguments.map(|index| self.int(index)).all(|id| id == -1 || id as u32 == contract::ID);
        if is_same { Ok(Answer::Return(0)) } else { Err(Errno::EINVAL) }
    }
}
