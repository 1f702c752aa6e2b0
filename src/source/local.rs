//! Files and folders of the host. In a git checkout, what git ignores is left out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::git::git_in;
use super::{Sources, program};
use crate::model::{Fault, Tree};
use crate::store::is_output_path;

/// Paths below the top of the import.
#[derive(Default)]
struct Wanted {
    /// What git tracks or does not ignore, and the folders above that.
    listed: HashSet<Vec<u8>>,
    /// Folders that git has no say in.
    whole: Vec<PathBuf>,
}

impl Wanted {
    fn add(&mut self, mut path: &[u8]) {
        while self.listed.insert(path.to_vec()) {
            path = path.rsplit_once_str("/").map_or(path, |(parent, _)| parent);
        }
    }

    fn contains(&self, path: &Path) -> bool {
        self.listed.contains(path.as_os_str().as_bytes()) || self.whole.iter().any(|folder| path.starts_with(folder))
    }
}

fn is_checkout(folder: &Path) -> bool {
    folder.join(".git/HEAD").exists() || folder.join(".git").is_file()
}

impl Sources<'_> {
    pub fn local(&self, path: &Path) -> Result<Tree> {
        let top = std::fs::canonicalize(path).with_context(|| format!("cannot read {}", path.display()))?;
        if !top.is_dir() {
            return self.store.import(&top, None, self.cancel);
        }
        let mut wanted = Wanted::default();
        if top.ancestors().any(is_checkout) {
            self.ask_git(&top, Path::new(""), &mut wanted)?;
        } else {
            wanted.whole.push(PathBuf::new());
        }
        // Taking in the link to a build's result would make that build stale.
        let is_result_link = |below: &Path| {
            std::fs::read_link(top.join(below)).is_ok_and(|to| to.starts_with(self.store.root()) || is_output_path(&to))
        };
        let filter = |below: &Path, kind: FileType| {
            wanted.contains(below) && !below.ends_with(".git") && !(kind.is_symlink() && is_result_link(below))
        };
        self.store.import(&top, Some(&filter), self.cancel)
    }

    /// Adds what git would show of the folder `below`, and of the checkouts inside it.
    fn ask_git(&self, top: &Path, below: &Path, wanted: &mut Wanted) -> Result<()> {
        let folder = top.join(below);
        // Another user's checkout is safe to list: `git_in` turns off all that would run its programs.
        let git = |arguments: &[&str]| {
            program::run(git_in(&folder).args(["-c", "safe.directory=*"]).args(arguments), self.cancel)
        };
        let listing = git(&["ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"])?;
        ensure!(listing.success, Fault::new(format!("git cannot list {}", folder.display())).details(listing.stderr));
        if listing.stdout.is_empty() && git(&["check-ignore", "--quiet", "."])?.success {
            wanted.whole.push(below.to_owned());
        }
        for line in listing.stdout.split_str("\0").filter(|line| !line.is_empty()) {
            let (name, is_nested) = match line.strip_prefix(b"? ") {
                Some(name) => (name.strip_suffix(b"/").unwrap_or(name), name.ends_with(b"/")),
                None => {
                    let (about, name) = line.split_once_str("\t").context("git's listing is malformed")?;
                    (name, about.get(2..8) == Some(b"160000"))
                }
            };
            let path = below.join(OsStr::from_bytes(name));
            wanted.add(path.as_os_str().as_bytes());
            match is_nested {
                true if name != b"./" && is_checkout(&top.join(&path)) => self.ask_git(top, &path, wanted)?,
                true if name == b"./" => wanted.whole.push(below.to_owned()),
                true => wanted.whole.push(path),
                false => {}
            }
        }
        Ok(())
    }
}
