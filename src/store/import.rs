//! Reading a file or folder of the host as a tree.

use std::ffi::OsString;
use std::fs::{FileType, Metadata};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::stat_cache::StatCache;
use super::{Batch, Store, disk};
use crate::model::{Cancel, Directory, MAX_DEPTH, Name, Tree};

/// Says whether to take an entry, given its path below the top and its type.
pub type Filter<'a> = &'a (dyn Fn(&Path, FileType) -> bool + Sync);

/// What becomes of the files and folders that a scan finds.
trait Sink: Sync {
    fn file(&self, path: &Path, metadata: &Metadata, executable: bool) -> Result<Tree>;

    fn directory(&self, directory: &Directory) -> Result<Tree>;

    fn before_listing(&self, _path: &Path, _metadata: &Metadata) -> Result<()> {
        Ok(())
    }
}

struct Scan<'a, S> {
    top: &'a Path,
    sink: S,
    filter: Option<Filter<'a>>,
    cancel: &'a Cancel,
}

impl<S: Sink> Scan<'_, S> {
    fn entry(&self, path: &Path, metadata: &Metadata, depth: usize) -> Result<Tree> {
        self.cancel.check()?;
        if metadata.is_file() {
            self.sink.file(path, metadata, metadata.mode() & 0o100 != 0)
        } else if metadata.is_symlink() {
            Tree::symlink(fs_err::read_link(path)?.as_os_str().as_bytes())
        } else if metadata.is_dir() {
            ensure!(
                depth < MAX_DEPTH,
                "{} is nested more than {MAX_DEPTH} folders deep",
                self.below_top(path).display()
            );
            self.sink.before_listing(path, metadata)?;
            self.sink.directory(&self.entries(path, depth)?)
        } else {
            bail!("{} is a socket, pipe or device, which a tree cannot hold", self.below_top(path).display())
        }
    }

    fn entries(&self, folder: &Path, depth: usize) -> Result<Directory> {
        let mut listed: Vec<(OsString, Metadata)> = Vec::new();
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            if let Some(wanted) = self.filter
                && !wanted(self.below_top(&entry.path()), entry.file_type()?)
            {
                continue;
            }
            listed.push((entry.file_name(), entry.metadata()?));
        }
        let entries = listed.into_par_iter().map(|(name, metadata)| {
            let tree = self.entry(&folder.join(&name), &metadata, depth + 1)?;
            Ok((Name::new(name.into_vec())?, tree))
        });
        Ok(Directory(entries.collect::<Result<Vec<_>>>()?.into_iter().collect()))
    }

    fn below_top<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.top).ok().filter(|below| !below.as_os_str().is_empty()).unwrap_or(path)
    }
}

struct HashOnly;

impl Sink for HashOnly {
    fn file(&self, path: &Path, _: &Metadata, executable: bool) -> Result<Tree> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(fs_err::File::open(path)?)?;
        Ok(Tree::File { digest: hasher.finalize().into(), size: hasher.count(), executable })
    }

    fn directory(&self, directory: &Directory) -> Result<Tree> {
        Ok(Tree::Directory(directory.digest()))
    }
}

struct Copying<'a> {
    batch: &'a Batch<'a>,
    cache: Option<&'a StatCache>,
}

impl Sink for Copying<'_> {
    fn file(&self, path: &Path, metadata: &Metadata, executable: bool) -> Result<Tree> {
        let read = || self.batch.put_reader(fs_err::File::open(path)?, metadata.len(), executable);
        match self.cache {
            Some(cache) => cache.file(metadata, executable, read),
            None => read(),
        }
    }

    fn directory(&self, directory: &Directory) -> Result<Tree> {
        self.batch.put_directory(directory)
    }
}

struct Adopting<'a>(&'a Batch<'a>);

impl Sink for Adopting<'_> {
    fn file(&self, path: &Path, metadata: &Metadata, executable: bool) -> Result<Tree> {
        if metadata.mode() & 0o400 == 0 {
            disk::set_mode(path, metadata.mode() | 0o400)?;
        }
        self.0.adopt_file(path, executable)
    }

    fn directory(&self, directory: &Directory) -> Result<Tree> {
        self.0.put_directory(directory)
    }

    fn before_listing(&self, path: &Path, metadata: &Metadata) -> Result<()> {
        if metadata.mode() & 0o700 != 0o700 {
            disk::set_mode(path, 0o700)?;
        }
        Ok(())
    }
}

/// The tree at `path`, without storing it. A symlink at `path` itself is followed.
pub fn digest_path(path: &Path) -> Result<Tree> {
    Scan { top: path, sink: HashOnly, filter: None, cancel: &Cancel::default() }.entry(
        path,
        &fs_err::metadata(path)?,
        0,
    )
}

impl Batch<'_> {
    /// Copies in what is at `path`. A symlink there stays a symlink.
    pub fn copy_path(&self, path: &Path, cancel: &Cancel) -> Result<Tree> {
        let sink = Copying { batch: self, cache: None };
        Scan { top: path, sink, filter: None, cancel }.entry(path, &fs_err::symlink_metadata(path)?, 0)
    }

    /// Like [`Self::copy_path`], for scratch space that nothing will write to again.
    pub fn adopt_path(&self, path: &Path, cancel: &Cancel) -> Result<Tree> {
        Scan { top: path, sink: Adopting(self), filter: None, cancel }.entry(path, &fs_err::symlink_metadata(path)?, 0)
    }
}

impl Store {
    /// Stores and holds a user's file or folder, reading only the files that changed since it was
    /// last imported. A symlink at `path` itself is followed.
    pub fn import(&self, path: &Path, filter: Option<Filter>, cancel: &Cancel) -> Result<Tree> {
        let top = std::fs::canonicalize(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut private = self.key_files();
        ensure!(!private.contains(&top), "{} is the signing key, which cannot be an input", path.display());
        // A folder may hold the store or the signing key, which are no part of its content.
        private.push(self.root.clone());
        let left_out = Vec::from_iter(private.iter().filter_map(|path| path.strip_prefix(&top).ok()));
        let wanted = |below: &Path, kind| !left_out.contains(&below) && filter.is_none_or(|wanted| wanted(below, kind));
        let filter: Option<Filter> = if left_out.is_empty() { filter } else { Some(&wanted) };

        let batch = self.batch()?;
        let cache = self.load_stat_cache(&top)?;
        let sink = Copying { batch: &batch, cache: Some(&cache) };
        let tree = Scan { top: &top, sink, filter, cancel }.entry(&top, &fs_err::metadata(&top)?, 0)?;
        batch.commit([&tree])?;
        self.save_stat_cache(&top, &tree, cache)?;
        Ok(tree)
    }
}
