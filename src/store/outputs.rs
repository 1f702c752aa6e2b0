//! The read-only copies of outputs that users are given, and the result links that keep them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checkout::withdraw;
use super::disk::{self, Scratch};
use super::lay_out::{digests_in_name, laid_out_name, partial_path};
use super::{Access, OUTPUTS, Store};
use crate::model::{Cancel, Digest, Fault, Tree};

/// How many outputs share one sync. Each holds a descriptor meanwhile.
const OUTPUTS_PER_SYNC: usize = 400;

/// Whether `path` is an output in this or any other store.
pub fn is_output_path(path: &Path) -> bool {
    path.is_absolute()
        && path.parent().is_some_and(|folder| folder.ends_with(OUTPUTS))
        && path.file_name().and_then(|name| name.to_str()).is_some_and(|name| !digests_in_name(name).is_empty())
}

impl Store {
    pub fn output_path(&self, tree: &Tree) -> PathBuf {
        self.root.join(OUTPUTS).join(laid_out_name(tree))
    }

    /// Puts each tree at its [`Self::output_path`], durably. A copy that was edited is replaced.
    pub fn publish_outputs<'a>(&self, trees: impl IntoIterator<Item = &'a Tree>, cancel: &Cancel) -> Result<()> {
        // In the order of their digests, so that two processes cannot wait for each other's locks.
        let mut missing = BTreeMap::new();
        for tree in trees {
            ensure!(self.hold(tree)?, "the store does not have {}", tree.digest());
            if !self.looks_untouched(tree, &self.output_path(tree))? {
                missing.insert(laid_out_name(tree), tree);
            }
        }
        Vec::from_iter(missing.into_values())
            .chunks(OUTPUTS_PER_SYNC)
            .try_for_each(|trees| self.write_outputs(trees, cancel))
    }

    fn write_outputs(&self, trees: &[&Tree], cancel: &Cancel) -> Result<()> {
        let mut locks = BTreeMap::new();
        let mut written = Vec::new();
        for tree in trees {
            if let std::collections::btree_map::Entry::Vacant(entry) = locks.entry(tree.digest()) {
                entry.insert(self.lock_tree(tree.digest())?);
            }
            let path = self.output_path(tree);
            if !self.looks_untouched(tree, &path)? {
                withdraw(&path)?;
                let partial = Scratch(partial_path(&path));
                self.lay_out(tree, partial.path(), Access::ReadOnly, cancel)?;
                written.push((partial, path));
            }
        }
        let folder = self.root.join(OUTPUTS);
        nix::unistd::syncfs(fs_err::File::open(&folder)?.file()).context("cannot sync the store")?;
        written.iter().try_for_each(|(partial, path)| fs_err::rename(partial.path(), path))?;
        disk::sync(&folder)
    }

    /// Points each link at its tree's output, which gc then keeps. Only a symlink is ever replaced.
    pub fn link_outputs(&self, links: &[(PathBuf, &Tree)]) -> Result<()> {
        let mut rows = Vec::new();
        for (link, tree) in links {
            ensure!(
                link.symlink_metadata().map_or(true, |metadata| metadata.is_symlink()),
                Fault::new(format!("{} exists and is not a symlink", link.display()))
                    .hint("move it away, or use --out-link or --no-link")
            );
            rows.push((std::path::absolute(link)?, tree.digest()));
        }
        // A gc that finds a row without its link forgets the row, and the next one takes the output.
        let _paused = self.pause_gc()?;
        self.index.write(|transaction| {
            let mut add = transaction.prepare_cached(
                "INSERT INTO links (path, output) VALUES (?, ?) ON CONFLICT DO UPDATE SET output = excluded.output WHERE output != excluded.output",
            )?;
            rows.iter().try_for_each(|(path, output)| add.execute((path.as_os_str().as_bytes(), output.0)).map(drop))?;
            Ok(())
        })?;
        for (link, tree) in links {
            let output = self.output_path(tree);
            if std::fs::read_link(link).ok().as_ref() != Some(&output) {
                let fresh = Scratch(link.with_added_extension(format!("{:x}", disk::random_id()?)));
                std::os::unix::fs::symlink(&output, fresh.path())
                    .with_context(|| format!("cannot make the link {}", link.display()))?;
                fs_err::rename(fresh.path(), link)?;
            }
        }
        Ok(())
    }

    /// Every registered link, with the output that it now points at, if any.
    pub(super) fn links(&self) -> Result<Vec<(PathBuf, Option<Digest>)>> {
        let rows: Vec<(Vec<u8>, [u8; 32])> = self.index.read(|index| {
            let mut query = index.prepare("SELECT path, output FROM links")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })?;
        let links = rows.into_iter().map(|(path, registered)| {
            let path = PathBuf::from(OsString::from_vec(path));
            let output = match std::fs::read_link(&path).map_err(|error| error.kind()) {
                Ok(target) => self.output_at(&target),
                Err(ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput) => None,
                // It may well still be there, behind a closed folder or on a server that is down.
                Err(_) => Some(Digest(registered)),
            };
            (path, output)
        });
        Ok(links.collect())
    }

    fn output_at(&self, target: &Path) -> Option<Digest> {
        let name = target.strip_prefix(self.root.join(OUTPUTS)).ok()?.to_str()?;
        digests_in_name(name).first().copied()
    }

    /// Keeps `tree` from gc as a download is kept.
    pub fn keep_as_source(&self, tree: &Tree) -> Result<()> {
        self.index.write(|transaction| {
            Ok(transaction.execute("INSERT OR IGNORE INTO added VALUES (?)", [tree.digest().0]).map(drop)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_is_made_while_gc_decides_which_are_dead() {
        let folder = tempfile::tempdir().unwrap();
        let (store, link) = (Store::open(&folder.path().join("store")).unwrap(), folder.path().join("result"));
        let tree = Tree::file(b"", false);
        let collecting = store.lock_for_gc().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| store.link_outputs(&[(link.clone(), &tree)]).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(200));
            let was_early = link.is_symlink();
            drop(collecting);
            assert!(!was_early);
        });
        assert_eq!(store.links().unwrap(), [(link, Some(tree.digest()))]);
    }
}
