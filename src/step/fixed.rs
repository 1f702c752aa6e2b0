//! The read-only part of a job's file system, answered from the store's trees without touching a file.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};

use super::record::{Kind, Listing, Seen};
use crate::model::{Directory, Name, Tree, input};
use crate::sandbox::paths;
use crate::sandbox::{Job, contract};
use crate::store::Store;

pub struct Fixed<'a> {
    store: &'a Store,
    job: &'a Job,
    /// By path. Absent where the path is no folder.
    folders: RwLock<HashMap<Vec<u8>, Option<Arc<Directory>>>>,
}

impl<'a> Fixed<'a> {
    /// `inputs` are the derivation's, its root among them.
    pub fn new(store: &'a Store, job: &'a Job, inputs: &BTreeMap<String, Tree>) -> Result<Self> {
        let mut root = store.directory(inputs.get(input::ROOT).context("the derivation has no root")?.digest())?;
        let mut etc = match root.get("etc") {
            Some(Tree::Directory(digest)) => store.directory(*digest)?,
            _ => Directory::default(),
        };
        for (name, text) in contract::ETC {
            etc.0.insert(Name::new(name)?, Tree::file(text.as_bytes(), false));
        }
        let mut named = Directory::default();
        for (name, tree) in inputs.iter().filter(|(name, _)| *name != input::ROOT) {
            named.0.insert(Name::new(name.as_str())?, tree.clone());
        }
        // Only their kind matters: what they hold is never looked up by digest.
        for name in contract::WRITABLE.into_iter().chain(contract::RESERVED).chain(["etc"]) {
            root.0.insert(Name::new(name)?, Tree::Directory(Directory::default().digest()));
        }
        let folders = [("", root), ("/etc", etc), ("/in", named)];
        let folders = folders.map(|(path, folder)| (path.into(), Some(Arc::new(folder))));
        Ok(Self { store, job, folders: RwLock::new(folders.into()) })
    }

    fn folder(&self, path: &[u8]) -> Result<Option<Arc<Directory>>> {
        if let Some(folder) = self.folders.read().unwrap().get(path) {
            return Ok(folder.clone());
        }
        let (parent, name) = paths::split(path);
        let folder = match self.folder(parent)?.as_ref().and_then(|parent| parent.get(name)) {
            Some(Tree::Directory(digest)) => Some(Arc::new(self.store.directory(*digest)?)),
            _ => None,
        };
        self.folders.write().unwrap().insert(path.to_vec(), folder.clone());
        Ok(folder)
    }

    /// What is at `path`, with a file's content if asked for.
    pub fn look(&self, path: &[u8], with_content: bool) -> Result<Seen> {
        const FOLDER: Seen = Seen::Folder { mode: 0o755, listing: None };
        let (parent, name) = paths::split(path);
        Ok(match self.folder(parent)?.as_ref().and_then(|parent| parent.get(name)) {
            None if path.is_empty() => FOLDER,
            None => Seen::Missing,
            Some(Tree::Directory(_)) => FOLDER,
            Some(Tree::Symlink { target }) => Seen::Link(target.clone()),
            Some(&Tree::File { digest, size, executable }) => Seen::File {
                mode: if executable { 0o755 } else { 0o644 },
                size,
                content: with_content.then_some(digest),
            },
        })
    }

    pub fn list(&self, path: &[u8]) -> Result<Listing> {
        let kind = |tree: &Tree| match tree {
            Tree::File { .. } => Kind::File,
            Tree::Symlink { .. } => Kind::Link,
            Tree::Directory(_) => Kind::Folder,
        };
        let folder = self.folder(path)?.unwrap_or_default();
        Ok(folder.0.iter().map(|(name, tree)| (name.as_bytes().to_vec(), kind(tree))).collect())
    }

    /// Where a file that is known to exist is laid out.
    pub fn on_disk(&self, path: &[u8]) -> Option<PathBuf> {
        let (mount, below) = match paths::split_top(path) {
            (b"in", rest) => {
                let (name, below) = paths::split_top(rest);
                (self.job.inputs.get(str::from_utf8(name).ok()?)?, below)
            }
            _ => (&self.job.root, path),
        };
        let places = mount.layers.iter().map(|layer| [layer.as_os_str().as_bytes(), below].concat());
        places.map(|place| PathBuf::from(OsStr::from_bytes(&place))).find(|place| place.is_file())
    }
}
