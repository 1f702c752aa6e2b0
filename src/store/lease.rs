//! What a running process keeps from gc: its scratch folders and the trees that it holds.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use super::disk::{self, Scratch};
use super::{LEASES, Store};
use crate::model::{Digest, Tree};

/// A list of 32-byte digests, locked for as long as its process lives.
const HELD: &str = "held";

/// Made on first use, so that a command that only reads writes nothing.
#[derive(Default)]
pub(super) struct Lease(Mutex<Option<OpenLease>>);

struct OpenLease {
    folder: Scratch,
    file: fs_err::File,
    held: HashSet<Digest>,
    scratch_count: u64,
}

#[derive(Default)]
pub(super) struct Leases {
    pub held: HashSet<Digest>,
    /// The folders of processes that died.
    pub abandoned: Vec<PathBuf>,
}

impl OpenLease {
    fn create(root: &Path) -> Result<Self> {
        let folder = root.join(LEASES).join(format!("{:016x}", disk::random_id()?));
        fs_err::create_dir(&folder)?;
        // Scripts can make setuid files in here; no other user may reach them.
        disk::set_mode(&folder, 0o700)?;
        let file = fs_err::File::create(folder.join(HELD))?;
        file.file().lock()?;
        Ok(Self { folder: Scratch(folder), file, held: HashSet::new(), scratch_count: 0 })
    }
}

impl Store {
    /// The caller has paused gc.
    fn with_lease<T>(&self, action: impl FnOnce(&mut OpenLease) -> Result<T>) -> Result<T> {
        match &mut *self.lease.0.lock().unwrap() {
            Some(lease) => action(lease),
            empty => action(empty.insert(OpenLease::create(&self.root)?)),
        }
    }

    /// The caller has paused gc.
    pub(super) fn add_to_lease(&self, digests: impl IntoIterator<Item = Digest>) -> Result<()> {
        self.with_lease(|lease| {
            let fresh: Vec<Digest> = digests.into_iter().filter(|digest| !lease.held.contains(digest)).collect();
            lease.file.write_all(&fresh.iter().flat_map(|digest| digest.0).collect::<Vec<u8>>())?;
            lease.held.extend(fresh);
            Ok(())
        })
    }

    /// The caller holds the gc lock.
    pub(super) fn release_all(&self) -> Result<()> {
        self.with_lease(|lease| {
            lease.held.clear();
            lease.file.set_len(0)?;
            Ok(std::io::Seek::rewind(&mut lease.file)?)
        })
    }

    /// Whether the store has all of `tree`. If so, it stays until this `Store` is dropped.
    pub fn hold(&self, tree: &Tree) -> Result<bool> {
        tree.blob().map_or(Ok(true), |digest| self.hold_blob(digest))
    }

    pub(super) fn hold_blob(&self, digest: Digest) -> Result<bool> {
        let _paused = self.pause_gc()?;
        let present = self.has_blob(digest)?;
        if present {
            self.add_to_lease([digest])?;
        }
        Ok(present)
    }

    /// A new, empty folder on the store's file system.
    pub fn scratch(&self) -> Result<Scratch> {
        let _paused = self.pause_gc()?;
        let path = self.with_lease(|lease| {
            lease.scratch_count += 1;
            Ok(lease.folder.path().join(lease.scratch_count.to_string()))
        })?;
        fs_err::create_dir(&path)?;
        Ok(Scratch(path))
    }

    /// Frees the scratch space of processes that were killed, without waiting for a gc.
    pub fn delete_abandoned_scratch(&self) -> Result<()> {
        for (_, folder) in disk::children(&self.root.join(LEASES))? {
            // A lease is written to only once it is locked, so this cannot be one that is being made.
            let is_dead = |file: std::fs::File| {
                file.metadata().is_ok_and(|metadata| metadata.len() > 0) && file.try_lock_shared().is_ok()
            };
            if std::fs::File::open(folder.join(HELD)).is_ok_and(is_dead) {
                drop(Scratch(folder));
            }
        }
        Ok(())
    }

    /// The caller holds the gc lock.
    pub(super) fn read_leases(&self) -> Result<Leases> {
        let mut leases = Leases::default();
        for (_, folder) in disk::children(&self.root.join(LEASES))? {
            let mut file = match fs_err::File::open(folder.join(HELD)) {
                Ok(file) if file.file().try_lock().is_err() => file,
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error.into()),
                _ => {
                    leases.abandoned.push(folder);
                    continue;
                }
            };
            let mut bytes = Vec::new();
            std::io::Read::read_to_end(&mut file, &mut bytes)?;
            leases.held.extend(bytes.as_chunks().0.iter().copied().map(Digest));
        }
        Ok(leases)
    }
}
