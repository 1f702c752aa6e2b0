//! The `namespaces` back end: the contract's paths are mounts in a private tree, with Landlock on top.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_ulong};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REC};
use nix::unistd::{getegid, geteuid};

use super::contract::Furniture;
use super::launch::{Launch, c_string};
use super::op::{FIRST_FREE_FD, Op};
use super::spawn::{Boundary, Plan};
use super::{Mount, contract};
use crate::model::{MTIME, Name};

/// The first level that lets a file be renamed into another folder.
const LANDLOCK: ABI = ABI::V2;

/// Holds open the folder behind `/tmp`, which the staging area covers.
const TMP_FD: i32 = FIRST_FREE_FD;

/// A rule set that denies every access to files, if this kernel has Landlock.
pub fn ruleset() -> Option<OwnedFd> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_all(LANDLOCK)).ok()?.create().ok()?.into()
}

pub fn plan(launch: &Launch, terminal: bool) -> Result<Plan> {
    let mut ops = Ops(Vec::new());
    ops.map_user()?;
    ops.0.extend([Op::HostName(contract::HOST_NAME), Op::LoopbackUp, Op::Umask(0)]);
    let scratch = std::path::absolute(launch.scratch)?;
    let inputs = sources(launch, &scratch)?;
    ops.mount("none", "/", c"", MS_REC | MS_PRIVATE, "")?;
    ops.0.push(Op::Open { path: host_path(&scratch.join("tmp"))?, fd: TMP_FD });
    // The staging area may cover any folder, and this one exists. Paths below are relative to it.
    ops.0.push(Op::Mount {
        source: c"tmpfs".into(),
        target: host_path(&scratch.join("tmp"))?,
        kind: c"tmpfs",
        flags: MS_NOSUID | MS_NODEV,
        options: c"".into(),
    });
    ops.0.push(Op::ChangeFolder(host_path(&scratch.join("tmp"))?));
    let furniture = contract::furniture(launch.script_file.as_deref());
    ops.skeleton(&furniture, &inputs)?;
    ops.overlay("root", &["skeleton", "mask"], launch.root, &[])?;
    for (name, source) in &inputs {
        let target = format!("root/in/{name}");
        match source {
            Source::File(path) => ops.bind_read_only(path, &target)?,
            // An overlay needs two layers. It also gives each input a device number of its own.
            Source::Folder(mount) => ops.overlay(&target, &[], mount, &["empty"])?,
        }
    }
    ops.bind(&scratch.join("build"), "root/build")?;
    ops.bind(&scratch.join("out"), "root/out")?;
    ops.bind(Path::new(&format!("/proc/self/fd/{TMP_FD}")), "root/tmp")?;
    for (path, _) in furniture.iter().filter(|(_, item)| matches!(item, Furniture::Device)) {
        ops.bind_read_only(Path::new(path), &format!("root{path}"))?;
    }
    ops.mount("devpts", "root/dev/pts", c"devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")?;
    ops.mount("tmpfs", "root/dev/shm", c"tmpfs", MS_NOSUID | MS_NODEV, "mode=1777")?;
    ops.mount("proc", "root/proc", c"proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "subset=pid")?;
    ops.0.extend([Op::ChangeFolder(c"root".into()), Op::PivotRoot, Op::NoNewPrivileges]);
    let ruleset = ruleset();
    if ruleset.is_some() {
        ops.landlock(terminal)?;
    }
    ops.0.push(Op::ChangeFolder(c_string(&launch.process.cwd)?));
    let namespaces = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWCGROUP;
    Ok(Plan { boundary: Boundary::Namespaces(namespaces), ops: ops.0, ruleset, guest: c_string(contract::GUEST_PATH)? })
}

enum Source<'a> {
    File(PathBuf),
    Folder(&'a Mount),
}

fn sources<'a>(launch: &Launch<'a>, scratch: &Path) -> Result<Vec<(&'a str, Source<'a>)>> {
    let mut bound = HashSet::new();
    let mut sources = Vec::new();
    for (name, mount) in launch.inputs {
        Name::new(name.as_str()).context("an input has an unusable name")?;
        let top = std::path::absolute(mount.layers.first().context("an input has no layer")?)?;
        let metadata = fs_err::symlink_metadata(&top)?;
        ensure!(!metadata.is_symlink(), "the input {name} is a symlink; an input must be a file or a folder");
        let source = if metadata.is_dir() {
            Source::Folder(mount)
        } else if bound.insert((metadata.dev(), metadata.ino())) {
            Source::File(top)
        } else {
            // Two paths must not share an inode.
            let copy = scratch.join(format!("input-{}", sources.len()));
            if !copy.exists() {
                fs_err::copy(&top, &copy)?;
                fs_err::File::open(&copy)?.file().set_modified(UNIX_EPOCH + Duration::from_secs(MTIME as u64))?;
            }
            Source::File(copy)
        };
        sources.push((name.as_str(), source));
    }
    Ok(sources)
}

fn host_path(path: &Path) -> Result<CString> {
    c_string(std::path::absolute(path)?.as_os_str().as_bytes())
}

struct Ops(Vec<Op>);

impl Ops {
    fn map_user(&mut self) -> Result<()> {
        self.write("/proc/self/setgroups", "deny", 0)?;
        self.write("/proc/self/uid_map", format!("{} {} 1", contract::ID, geteuid()), 0)?;
        self.write("/proc/self/gid_map", format!("{} {} 1", contract::ID, getegid()), 0)
    }

    /// Lays out what cairn adds to the root tree, in `skeleton`. Under it lies `mask`, whose plain
    /// files keep the overlay from merging in the root tree's folders of the same names.
    fn skeleton(&mut self, furniture: &[(String, Furniture)], inputs: &[(&str, Source)]) -> Result<()> {
        for folder in ["root", "empty", "mask"] {
            self.folder(folder)?;
        }
        for name in contract::RESERVED {
            self.write(&format!("mask/{name}"), "", 0)?;
        }
        self.folder("skeleton")?;
        let mut backdate = vec![Op::Backdate(c"skeleton".into())];
        for (path, item) in furniture {
            let path = format!("skeleton{path}");
            match item {
                Furniture::Folder { .. } => self.folder(&path)?,
                Furniture::File { bytes, mode } => self.write(&path, bytes.clone(), *mode)?,
                Furniture::Link(target) => {
                    self.0.push(Op::Symlink { path: c_string(&path)?, target: c_string(target)? })
                }
                Furniture::Device => self.write(&path, "", 0)?,
            }
            backdate.push(Op::Backdate(c_string(path)?));
        }
        for (name, source) in inputs {
            match source {
                Source::File(_) => self.write(&format!("skeleton/in/{name}"), "", 0)?,
                Source::Folder(_) => self.folder(&format!("skeleton/in/{name}"))?,
            }
        }
        self.0.extend(backdate);
        Ok(())
    }

    /// Layers are named by descriptor, which needs no escaping and keeps host paths out of `mountinfo`.
    fn overlay(&mut self, target: &str, above: &[&str], mount: &Mount, below: &[&str]) -> Result<()> {
        let mut layers: Vec<String> = above.iter().map(ToString::to_string).collect();
        for (fd, layer) in (TMP_FD + 1..).zip(&mount.layers) {
            self.0.push(Op::Open { path: host_path(layer)?, fd });
            layers.push(format!("/proc/self/fd/{fd}"));
        }
        layers.extend(below.iter().map(ToString::to_string));
        let options = format!("userxattr,xino=off,lowerdir={}", layers.join(":"));
        self.mount("overlay", target, c"overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, &options)
    }

    /// A second wall: the mounts alone already hide the host and keep inputs read-only.
    fn landlock(&mut self, terminal: bool) -> Result<()> {
        let device = AccessFs::ReadFile | AccessFs::WriteFile;
        let mut rules = vec![("/".to_owned(), AccessFs::from_read(LANDLOCK)), ("/dev".to_owned(), device)];
        let writable = contract::WRITABLE.iter().chain(&["dev/shm"]);
        rules.extend(writable.map(|name| (format!("/{name}"), AccessFs::from_all(LANDLOCK))));
        rules.extend(terminal.then(|| ("/proc/self/fd/0".to_owned(), device)));
        for (path, access) in rules {
            self.0.push(Op::Allow { path: c_string(path)?, access: access.bits() });
        }
        self.0.push(Op::Landlock);
        Ok(())
    }

    fn folder(&mut self, path: &str) -> Result<()> {
        self.0.push(Op::Folder(c_string(path)?));
        Ok(())
    }

    fn write(&mut self, path: &str, bytes: impl Into<Vec<u8>>, mode: u32) -> Result<()> {
        self.0.push(Op::Write { path: c_string(path)?, bytes: bytes.into(), mode });
        Ok(())
    }

    fn mount(&mut self, source: &str, target: &str, kind: &'static CStr, flags: c_ulong, options: &str) -> Result<()> {
        let (source, target, options) = (c_string(source)?, c_string(target)?, c_string(options)?);
        self.0.push(Op::Mount { source, target, kind, flags, options });
        Ok(())
    }

    fn bind(&mut self, source: &Path, target: &str) -> Result<()> {
        let (source, target) = (host_path(source)?, c_string(target)?);
        self.0.push(Op::Mount { source, target, kind: c"", flags: MS_BIND, options: c"".into() });
        Ok(())
    }

    fn bind_read_only(&mut self, source: &Path, target: &str) -> Result<()> {
        self.bind(source, target)?;
        self.0.push(Op::ReadOnly(c_string(target)?));
        Ok(())
    }
}
