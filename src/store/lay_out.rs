//! Writing a stored tree out as real files, with the same modes and times by every route.

use std::ffi::OsStr;
use std::fs::{Metadata, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, futimens, utimensat};
use nix::sys::time::TimeSpec;
use rayon::prelude::*;

use super::{Store, disk};
use crate::model::{Cancel, MAX_DEPTH, MTIME, Tree};

const FIXED_TIME: TimeSpec = TimeSpec::new(MTIME, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    Writable,
}

impl Access {
    fn mode(self, executable: bool) -> u32 {
        let read = if executable { 0o555 } else { 0o444 };
        if self == Self::Writable { read | 0o200 } else { read }
    }
}

impl Store {
    /// Writes `tree` at `path`, where nothing may be yet. No two files share an inode.
    pub fn lay_out(&self, tree: &Tree, path: &Path, access: Access, cancel: &Cancel) -> Result<()> {
        self.lay_out_at_depth(tree, path, access, cancel, 0)
    }

    fn lay_out_at_depth(&self, tree: &Tree, path: &Path, access: Access, cancel: &Cancel, depth: usize) -> Result<()> {
        cancel.check()?;
        match tree {
            Tree::File { digest, size, executable } => {
                let file = self.create_file(*digest, *size, path)?;
                file.set_permissions(Permissions::from_mode(access.mode(*executable)))?;
                Ok(futimens(file.file(), &FIXED_TIME, &FIXED_TIME)?)
            }
            Tree::Symlink { target } => {
                fs_err::os::unix::fs::symlink(OsStr::from_bytes(target), path)?;
                fix_time(path)
            }
            Tree::Directory(digest) => {
                ensure!(depth <= MAX_DEPTH, "a tree is nested more than {MAX_DEPTH} folders deep");
                fs_err::create_dir(path)?;
                let entries = Vec::from_iter(self.directory(*digest)?.0);
                // Creating a file locks its folder, so threads gain most from working in different ones.
                entries.par_iter().try_for_each(|(name, child)| {
                    self.lay_out_at_depth(child, &path.join(name), access, cancel, depth + 1)
                })?;
                finish_folder(path, access)
            }
        }
    }

    /// About the bytes that [`Self::lay_out`] takes.
    pub fn laid_out_size(&self, tree: &Tree) -> Result<u64> {
        const BLOCK: u64 = 4096;
        let mut total = 0;
        self.walk(tree, |_, entry| {
            total += if let Tree::File { size, .. } = entry { size.next_multiple_of(BLOCK) } else { BLOCK };
            Ok(true)
        })?;
        Ok(total)
    }

    /// Whether `path` still looks as [`Self::lay_out`] left it. Any ordinary edit moves a time.
    pub(super) fn looks_untouched(&self, tree: &Tree, path: &Path) -> Result<bool> {
        let mut untouched = true;
        self.walk(tree, |below, entry| {
            let path = if below.0.is_empty() { path.to_owned() } else { path.join(below.to_path_buf()) };
            untouched = untouched && path.symlink_metadata().is_ok_and(|metadata| matches(entry, &metadata));
            Ok(untouched)
        })?;
        Ok(untouched)
    }
}

fn matches(entry: &Tree, metadata: &Metadata) -> bool {
    let same_kind = match entry {
        Tree::File { size, executable, .. } => {
            metadata.is_file() && metadata.len() == *size && (metadata.mode() & 0o100 != 0) == *executable
        }
        Tree::Symlink { .. } => metadata.is_symlink(),
        Tree::Directory(_) => metadata.is_dir(),
    };
    same_kind && metadata.mtime() == MTIME
}

pub(super) fn finish_folder(path: &Path, access: Access) -> Result<()> {
    disk::set_mode(path, access.mode(true))?;
    fix_time(path)
}

fn fix_time(path: &Path) -> Result<()> {
    utimensat(AT_FDCWD, path, &FIXED_TIME, &FIXED_TIME, UtimensatFlags::NoFollowSymlink)
        .with_context(|| format!("cannot set the time of {}", path.display()))
}

/// The name under which `tree` is laid out in the store. It starts with the digest.
pub(super) fn laid_out_name(tree: &Tree) -> String {
    match tree {
        Tree::File { digest, executable: true, .. } => format!("{digest}-x"),
        other => other.digest().to_string(),
    }
}

/// The digests in a name under checkouts/ or outputs/: the tree's, then its base's if it is a layer.
pub(super) fn digests_in_name(name: &str) -> Vec<crate::model::Digest> {
    name.split(['-', '.']).filter_map(|part| part.parse().ok()).collect()
}

/// Where `path` is written before it is renamed into place: beside it, as a read-only folder cannot move further.
pub(super) fn partial_path(path: &Path) -> std::path::PathBuf {
    path.with_added_extension("partial")
}
