//! Building or changing a tree path by path, at a cost in proportion to the change.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Batch, Store};
use crate::model::{Directory, Name, Tree, TreePath};

enum Slot {
    Untouched(Tree),
    Open(Entries),
}

type Entries = BTreeMap<Name, Slot>;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Directory,
    /// A file or a symlink.
    Leaf(Tree),
}

/// Never follows symlinks. Directories that it is given must be committed if it is to look inside them.
pub struct Editor<'store> {
    store: &'store Store,
    root: Slot,
}

impl Slot {
    /// `None` for a file or a symlink.
    fn open(&mut self, store: &Store) -> Result<Option<&mut Entries>> {
        if let Self::Untouched(Tree::Directory(digest)) = self {
            let entries = store.directory(*digest)?.0.into_iter().map(|(name, tree)| (name, Self::Untouched(tree)));
            *self = Self::Open(entries.collect());
        }
        Ok(match self {
            Self::Open(entries) => Some(entries),
            Self::Untouched(_) => None,
        })
    }

    fn finish(self, batch: &Batch) -> Result<Tree> {
        match self {
            Self::Untouched(tree) => Ok(tree),
            Self::Open(entries) => {
                let entries = entries.into_iter().map(|(name, slot)| Ok((name, slot.finish(batch)?)));
                batch.put_directory(&Directory(entries.collect::<Result<_>>()?))
            }
        }
    }
}

impl<'store> Editor<'store> {
    /// Starts from an empty directory.
    pub fn empty(store: &'store Store) -> Self {
        Self { store, root: Slot::Open(Entries::new()) }
    }

    pub fn new(store: &'store Store, base: Tree) -> Self {
        Self { store, root: Slot::Untouched(base) }
    }

    fn slot(&mut self, path: &[Name]) -> Result<Option<&mut Slot>> {
        let mut slot = &mut self.root;
        for name in path {
            match slot.open(self.store)?.and_then(|entries| entries.get_mut(name)) {
                Some(child) => slot = child,
                None => return Ok(None),
            }
        }
        Ok(Some(slot))
    }

    /// The entries of the directory at `path`, which is created with its parents if need be.
    fn folder(&mut self, path: &[Name]) -> Result<&mut Entries> {
        let mut slot = &mut self.root;
        for depth in 0.. {
            let Some(entries) = slot.open(self.store)? else {
                bail!("`{}` is needed as a folder, but is a file or a symlink", TreePath(path[..depth].to_vec()));
            };
            let Some(name) = path.get(depth) else { return Ok(entries) };
            slot = entries.entry(name.clone()).or_insert_with(|| Slot::Open(Entries::new()));
        }
        unreachable!("the loop returns at the end of the path")
    }

    pub fn get(&mut self, path: &TreePath) -> Result<Found> {
        Ok(match self.slot(&path.0)? {
            None => Found::Nothing,
            Some(Slot::Open(_) | Slot::Untouched(Tree::Directory(_))) => Found::Directory,
            Some(Slot::Untouched(leaf)) => Found::Leaf(leaf.clone()),
        })
    }

    /// The names in the directory at `path`; none if there is no such directory.
    pub fn names(&mut self, path: &TreePath) -> Result<Vec<Name>> {
        let store = self.store;
        let entries = self.slot(&path.0)?.map(|slot| slot.open(store)).transpose()?.flatten();
        Ok(entries.into_iter().flat_map(|entries| entries.keys().cloned()).collect())
    }

    pub fn make_directory(&mut self, path: &TreePath) -> Result<()> {
        self.folder(&path.0).map(drop)
    }

    /// Puts `tree` at `path` in place of whatever is there.
    pub fn insert(&mut self, path: &TreePath, tree: Tree) -> Result<()> {
        match path.0.split_last() {
            Some((name, parents)) => drop(self.folder(parents)?.insert(name.clone(), Slot::Untouched(tree))),
            None => self.root = Slot::Untouched(tree),
        }
        Ok(())
    }

    /// Adds `tree` at `path`. Folders are merged; two different files at one path are an error.
    pub fn merge(&mut self, path: &TreePath, tree: Tree) -> Result<()> {
        match (self.get(path)?, tree) {
            (Found::Nothing, tree) => self.insert(path, tree),
            (Found::Leaf(old), new) if old == new => Ok(()),
            (Found::Directory, Tree::Directory(digest)) => self
                .store
                .directory(digest)?
                .0
                .into_iter()
                .try_for_each(|(name, child)| self.merge(&path.join(&name), child)),
            _ => bail!("two different things are placed at `{path}`"),
        }
    }

    /// Whether there was anything to remove.
    pub fn remove(&mut self, path: &TreePath) -> Result<bool> {
        let store = self.store;
        let Some((name, parents)) = path.0.split_last() else { bail!("a tree's top cannot be removed") };
        let entries = self.slot(parents)?.map(|slot| slot.open(store)).transpose()?.flatten();
        Ok(entries.is_some_and(|entries| entries.remove(name).is_some()))
    }

    /// If the top holds one folder and nothing else, that folder becomes the top.
    pub fn strip_lone_folder(&mut self) -> Result<()> {
        if let Some(entries) = self.root.open(self.store)?
            && entries.len() == 1
            && let Some(only) = entries.first_entry()
            && matches!(only.get(), Slot::Open(_) | Slot::Untouched(Tree::Directory(_)))
        {
            self.root = only.remove();
        }
        Ok(())
    }

    pub fn finish(self, batch: &Batch) -> Result<Tree> {
        self.root.finish(batch)
    }
}
