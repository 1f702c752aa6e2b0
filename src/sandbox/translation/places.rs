//! Where the sandbox's paths are on the host, and the way back from a host path that the kernel reports.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::Name;
use crate::sandbox::files::close_written;
use crate::sandbox::launch::Launch;
use crate::sandbox::{Mount, paths};

/// Stand-ins for read-only folders and for files that no layer has, each under its path in the sandbox.
const STAND_INS: &str = "stand-ins";
/// Copies of programs, each under a folder of its own and then its path in the sandbox.
const PROGRAMS: &str = "programs";

/// The writable folders, and their names in the scratch folder.
pub const LIVE: [(&[u8], &str); 4] = [(b"/build", "build"), (b"/out", "out"), (b"/tmp", "tmp"), (b"/dev/shm", "shm")];

#[derive(Clone, Debug)]
pub struct Layers {
    pub hosts: Vec<PathBuf>,
    /// False if another path shows one of these too. Then an open file would not tell which path it has.
    pub is_sole_use: bool,
}

pub struct Places {
    pub scratch: PathBuf,
    /// The job's scratch folder, which holds what its steps can use too.
    pub shared: PathBuf,
    /// By their path in the sandbox.
    pub trees: BTreeMap<Vec<u8>, Layers>,
    /// A host path and the sandbox's name for it.
    prefixes: Vec<(Vec<u8>, Vec<u8>)>,
}

pub fn below(top: &Path, path: &[u8]) -> PathBuf {
    OsStr::from_bytes(&[top.as_os_str().as_bytes(), path].concat()).into()
}

impl Places {
    pub fn new(launch: &Launch) -> Result<Self> {
        let (scratch, shared) = (fs_err::canonicalize(launch.scratch)?, fs_err::canonicalize(launch.shared)?);
        let mut places = Self { scratch, shared, trees: BTreeMap::new(), prefixes: Vec::new() };
        places.add_prefix(&places.stand_in(b""), b"");
        for (path, name) in LIVE {
            places.add_prefix(&places.scratch.join(name), path);
        }
        places.add_tree(Vec::new(), launch.root)?;
        for (name, mount) in launch.inputs {
            let name = Name::new(name.as_str()).context("an input has an unusable name")?;
            places.add_tree(paths::join(b"/in", name.as_bytes()), mount)?;
        }
        places.add_prefix(Path::new("/proc"), b"/proc");
        places.add_prefix(Path::new("/dev"), b"/dev");
        Ok(places)
    }

    fn add_prefix(&mut self, host: &Path, path: &[u8]) {
        self.prefixes.push((host.as_os_str().as_bytes().to_vec(), path.to_vec()));
    }

    fn add_tree(&mut self, path: Vec<u8>, mount: &Mount) -> Result<()> {
        ensure!(!mount.layers.iter().any(|layer| layer.is_symlink()), "an input must be a file or a folder");
        let hosts = mount.layers.iter().map(fs_err::canonicalize).collect::<io::Result<Vec<_>>>()?;
        let is_sole_use = !self.trees.values().any(|other| other.hosts.iter().any(|host| hosts.contains(host)));
        for host in hosts.iter().filter(|_| is_sole_use) {
            self.add_prefix(host, &path);
        }
        self.trees.insert(path, Layers { hosts, is_sole_use });
        Ok(())
    }

    pub fn stand_in(&self, path: &[u8]) -> PathBuf {
        below(&self.shared.join(STAND_INS), path)
    }

    /// Where a copy of the program at `path` goes. Those of read-only programs serve the job's steps too.
    pub fn program(&self, path: &[u8], version: &str, is_read_only: bool) -> PathBuf {
        below(&if is_read_only { &self.shared } else { &self.scratch }.join(PROGRAMS).join(version), path)
    }

    /// All that the sandbox's processes may execute.
    pub fn executable(&self) -> Vec<PathBuf> {
        let own = LIVE.iter().map(|(_, name)| self.scratch.join(name)).chain([self.scratch.join(PROGRAMS)]);
        own.chain([self.shared.join(PROGRAMS), self.stand_in(b"")]).collect()
    }

    /// The sandbox's name for a path of the host, if it has one. The root is empty.
    pub fn inside(&self, host: &[u8]) -> Option<Vec<u8>> {
        let under = |top: &[u8]| paths::under(host, top);
        let copy = |top: &PathBuf| {
            let rest = under(top.as_os_str().as_bytes())?;
            let (name, rest) = paths::split_top(rest);
            (name == PROGRAMS.as_bytes()).then(|| paths::split_top(rest).1.to_vec())
        };
        let plain = || self.prefixes.iter().find_map(|(top, path)| Some([path, under(top)?].concat()));
        copy(&self.scratch).or_else(|| copy(&self.shared)).or_else(plain)
    }
}

/// Makes a file unless it exists. Other sandboxes of the job may be doing the same.
pub fn make_once(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let (mut file, temporary) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
    fill(&mut file)?;
    close_written(file, mode, &temporary)?;
    match temporary.persist_noclobber(path) {
        Err(refused) if refused.error.kind() != io::ErrorKind::AlreadyExists => Err(refused.error),
        _ => Ok(()),
    }
}
