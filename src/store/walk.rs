//! Looking into stored trees: one path, every path, or the paths where two differ.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;

use super::Store;
use crate::model::{MAX_DEPTH, Name, Tree, TreePath};

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// A path where two trees differ and are not both directories.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: TreePath,
    pub before: Option<Tree>,
    pub after: Option<Tree>,
}

impl Store {
    /// What is at `path`, following symlinks for as long as they stay inside `top`.
    pub fn resolve(&self, top: &Tree, path: &TreePath) -> Result<Option<Tree>> {
        let mut ahead: Vec<Vec<u8>> = path.0.iter().rev().map(|name| name.as_bytes().to_vec()).collect();
        let mut behind = vec![top.clone()];
        let mut links = 0;
        while let Some(part) = ahead.pop() {
            let Some(Tree::Directory(folder)) = behind.last() else { return Ok(None) };
            match &part[..] {
                b"" | b"." => {}
                b".." if behind.len() == 1 => bail!("`{path}` leads out of its tree through a symlink"),
                b".." => drop(behind.pop()),
                name => match self.directory(*folder)?.0.remove(name) {
                    None => return Ok(None),
                    Some(Tree::Symlink { target }) => {
                        links += 1;
                        ensure!(links <= MAX_SYMLINKS, "`{path}` leads through a loop of symlinks");
                        // As it would be read with the tree as a sandbox's root.
                        if target.starts_with(b"/") {
                            behind.truncate(1);
                        }
                        ahead.extend(target.rsplit_str("/").map(<[u8]>::to_vec));
                    }
                    Some(child) => behind.push(child),
                },
            }
        }
        Ok(behind.pop())
    }

    /// Visits `top` and everything under it, parents first and in name order. `visit` says
    /// whether to look inside a directory.
    pub fn walk(&self, top: &Tree, mut visit: impl FnMut(&TreePath, &Tree) -> Result<bool>) -> Result<()> {
        let mut pending = vec![(TreePath::default(), top.clone())];
        while let Some((path, tree)) = pending.pop() {
            if let (true, Tree::Directory(digest)) = (visit(&path, &tree)?, &tree) {
                ensure!(path.0.len() <= MAX_DEPTH, "a tree is nested more than {MAX_DEPTH} folders deep");
                pending.extend(
                    self.directory(*digest)?.0.into_iter().rev().map(|(name, child)| (path.join(&name), child)),
                );
            }
        }
        Ok(())
    }

    /// Every change from `before` to `after`, in name order. A folder that only one has is one change.
    pub fn diff(&self, before: &Tree, after: &Tree) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.visit_changes(before, after, |change| {
            changes.push(change);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(changes)
    }

    pub(super) fn visit_changes(
        &self,
        before: &Tree,
        after: &Tree,
        mut visit: impl FnMut(Change) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut pending =
            vec![Change { path: TreePath::default(), before: Some(before.clone()), after: Some(after.clone()) }];
        while let Some(change) = pending.pop() {
            match (&change.before, &change.after) {
                (before, after) if before == after => {}
                (Some(Tree::Directory(before)), Some(Tree::Directory(after))) => {
                    let (before, after) = (self.directory(*before)?.0, self.directory(*after)?.0);
                    let names: BTreeSet<&Name> = before.keys().chain(after.keys()).collect();
                    pending.extend(names.into_iter().rev().filter(|name| before.get(*name) != after.get(*name)).map(
                        |name| Change {
                            path: change.path.join(name),
                            before: before.get(name).cloned(),
                            after: after.get(name).cloned(),
                        },
                    ));
                }
                _ => {
                    if visit(change)?.is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
