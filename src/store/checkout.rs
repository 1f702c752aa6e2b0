//! The copies of trees that sandboxes mount.
//!
//! They are a cache. To spare syncing them, they live under the id of the current boot, and are
//! made again after the next. A tree that is close to one already there is a layer of changes on it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, SFlag, mknod};

use super::lay_out::{finish_folder, laid_out_name, partial_path};
use super::{Access, CHECKOUTS, Change, Store, disk};
use crate::model::{Cancel, Digest, Tree, TreePath};

/// Trees with fewer entries are always laid out whole, and are never bases.
const LARGE_TREE: usize = 1000;
/// A layer may have up to this share of its tree's entries.
const LAYER_SHARE: usize = 4;
/// Holds an empty file named after each whole checkout of a large tree.
const BASES: &str = "bases";
/// A new tree is compared with this many bases: those last made or built on, by those files' times.
const BASES_TRIED: usize = 64;

impl Store {
    pub(super) fn checkouts_of_this_boot(&self) -> Result<PathBuf> {
        Ok(self.root.join(CHECKOUTS).join(fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?.trim()))
    }

    /// Holds `tree` and gives the layers that show it under overlayfs, topmost first.
    pub fn checkout(&self, tree: &Tree, cancel: &Cancel) -> Result<Vec<PathBuf>> {
        self.check_out(tree, true, cancel)
    }

    /// Holds `tree` and gives one path that shows all of it.
    pub fn checkout_whole(&self, tree: &Tree, cancel: &Cancel) -> Result<PathBuf> {
        Ok(self.check_out(tree, false, cancel)?.remove(0))
    }

    fn check_out(&self, tree: &Tree, may_layer: bool, cancel: &Cancel) -> Result<Vec<PathBuf>> {
        ensure!(self.hold(tree)?, "the store does not have {}", tree.digest());
        let folder = self.checkouts_of_this_boot()?;
        let whole = folder.join(laid_out_name(tree));
        if whole.exists() {
            return Ok(vec![whole]);
        }
        let _only_writer = self.lock_tree(tree.digest())?;
        if whole.exists() {
            return Ok(vec![whole]);
        }
        fs_err::create_dir_all(folder.join(BASES))?;
        let is_large = self.count_entries(tree, LARGE_TREE)? >= LARGE_TREE;
        if may_layer
            && is_large
            && let Some(layers) = self.layer_on_a_base(&folder, tree, cancel)?
        {
            return Ok(layers);
        }
        publish(&whole, |partial| self.lay_out(tree, partial, Access::Writable, cancel))?;
        if is_large {
            fs_err::write(folder.join(BASES).join(laid_out_name(tree)), "")?;
        }
        Ok(vec![whole])
    }

    fn layer_on_a_base(&self, folder: &Path, tree: &Tree, cancel: &Cancel) -> Result<Option<Vec<PathBuf>>> {
        let layers =
            |base: Digest| vec![folder.join(format!("{}-on-{base}", tree.digest())), folder.join(base.to_string())];
        let usable = |base: Digest| -> Result<bool> { Ok(self.hold_blob(base)? && layers(base)[1].exists()) };
        let marker = |base: Digest| folder.join(BASES).join(base.to_string());
        let mut bases: Vec<Digest> =
            disk::children(&folder.join(BASES))?.iter().filter_map(|(name, _)| name.parse().ok()).collect();
        for &base in &bases {
            if layers(base)[0].exists() && usable(base)? {
                return Ok(Some(layers(base)));
            }
        }
        let mut best: Option<(usize, Digest, Vec<Change>)> = None;
        bases
            .sort_by_cached_key(|&base| Reverse(marker(base).metadata().and_then(|metadata| metadata.modified()).ok()));
        for base in bases.into_iter().take(BASES_TRIED) {
            let budget = best.as_ref().map_or(LARGE_TREE * 20, |(cost, ..)| *cost);
            // gc may be deleting a base that is not held yet.
            let _paused = self.pause_gc()?;
            if self.has_blob(base)?
                && let Some((cost, changes)) = self.changes_within(&Tree::Directory(base), tree, budget)?
            {
                best = Some((cost, base, changes));
            }
        }
        let Some((cost, base, changes)) = best else { return Ok(None) };
        if self.count_entries(tree, cost * LAYER_SHARE)? < cost * LAYER_SHARE || !usable(base)? {
            return Ok(None);
        }
        publish(&layers(base)[0], |partial| self.write_layer(partial, &changes, cancel))?;
        fs_err::write(marker(base), "")?;
        Ok(Some(layers(base)))
    }

    /// The changes from `base` to `tree` and the entries that they take, if those are under `budget`.
    fn changes_within(&self, base: &Tree, tree: &Tree, budget: usize) -> Result<Option<(usize, Vec<Change>)>> {
        let (mut cost, mut changes) = (0, Vec::new());
        self.visit_changes(base, tree, |change| {
            cost += change.after.as_ref().map_or(Ok(1), |added| self.count_entries(added, budget - cost))?;
            changes.push(change);
            Ok(if cost < budget { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok((cost < budget).then_some((cost, changes)))
    }

    /// Stops looking into folders once `enough` are counted.
    fn count_entries(&self, tree: &Tree, enough: usize) -> Result<usize> {
        let mut count = 0;
        self.walk(tree, |_, _| {
            count += 1;
            Ok(count < enough)
        })?;
        Ok(count)
    }

    fn write_layer(&self, top: &Path, changes: &[Change], cancel: &Cancel) -> Result<()> {
        let parents = changes
            .iter()
            .flat_map(|change| (0..change.path.0.len()).map(|depth| TreePath(change.path.0[..depth].to_vec())));
        let folders: BTreeSet<PathBuf> = parents.map(|parent| top.join(parent.to_path_buf())).collect();
        folders.iter().try_for_each(fs_err::create_dir)?;
        for change in changes {
            let path = top.join(change.path.to_path_buf());
            match &change.after {
                Some(tree) => self.lay_out(tree, &path, Access::Writable, cancel)?,
                // Overlayfs reads this device as "deleted", and any user may create it.
                None => mknod(&path, SFlag::S_IFCHR, Mode::empty(), 0)
                    .with_context(|| format!("cannot create {}", path.display()))?,
            }
        }
        folders.iter().try_for_each(|folder| finish_folder(folder, Access::Writable))
    }
}

/// `path` appears complete or not at all.
fn publish(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let partial = disk::Scratch(partial_path(path));
    disk::remove_all(partial.path())?;
    write(partial.path())?;
    Ok(fs_err::rename(partial.path(), path)?)
}

/// Deletes a checkout or an output so that no half of it is ever seen under its name.
pub(super) fn withdraw(path: &Path) -> Result<()> {
    let partial = partial_path(path);
    disk::remove_all(&partial)?;
    match fs_err::rename(path, &partial) {
        Ok(()) => disk::remove_all(&partial),
        // Renaming can need a free block, and this may be how a full disk gets one.
        Err(_) => disk::remove_all(path),
    }
}

/// The checkouts in `folder`, with their names.
pub(super) fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut all = disk::children(folder)?;
    all.retain(|(name, _)| name != BASES);
    Ok(all)
}

/// Withdraws a checkout, and its offer to be a base.
pub(super) fn remove(path: &Path) -> Result<()> {
    if let (Some(folder), Some(name)) = (path.parent(), path.file_name()) {
        disk::remove_all(&folder.join(BASES).join(name))?;
    }
    withdraw(path)
}
