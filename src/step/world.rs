//! A job's file system as it is now, and whether what a step once observed holds in it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use nix::sys::stat::{FileStat, fstat};

use super::area::{Area, Cursor};
use super::fixed::Fixed;
use super::record::{Seen, listing_digest};
use super::spares::Spares;
use crate::model::Digest;
use crate::sandbox::files::Stamp;
use crate::sandbox::paths;
use crate::store::Scratch;

pub struct World<'a> {
    pub fixed: Fixed<'a>,
    pub live: Area,
    pub spares: Spares,
    /// Held while a step's effects are put into `live`.
    pub publishing: Mutex<()>,
    digests: Mutex<HashMap<Stamp, Digest>>,
    scratch: Scratch,
    names: AtomicU64,
}

impl<'a> World<'a> {
    pub fn new(fixed: Fixed<'a>, live: Area, scratch: Scratch, jobs: usize) -> Self {
        let (publishing, digests, names) = Default::default();
        Self { fixed, live, spares: Spares::new(jobs), publishing, digests, scratch, names }
    }

    /// An unused path on the file system of `live`, out of every sandbox's reach.
    pub fn temporary(&self) -> PathBuf {
        self.scratch.path().join(self.names.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Whatever cannot be looked at does not hold.
    pub fn holds<'o>(&self, observations: impl IntoIterator<Item = (&'o [u8], &'o Seen)>) -> bool {
        let mut cursor = Cursor::new(&self.live);
        let mut observations = observations.into_iter();
        observations.all(|(path, seen)| self.look_again(&mut cursor, path, seen).is_ok_and(|now| now == *seen))
    }

    /// Whether `path` is a file under `/in` that was not opened, and is as it was apart from its size.
    pub fn holds_but_for_size(&self, path: &[u8], before: &Seen) -> bool {
        let Seen::File { mode: old, content: None, .. } = before else { return false };
        paths::under(path, b"/in").is_some()
            && matches!(self.fixed.look(path, false), Ok(Seen::File { mode, .. }) if mode == *old)
    }

    /// Looks at `path` as closely as was done for `before`.
    fn look_again(&self, cursor: &mut Cursor, path: &[u8], before: &Seen) -> Result<Seen> {
        let was_read = matches!(before, Seen::File { content: Some(_), .. });
        let is_live = paths::is_writable(path);
        let (mut now, status) = if is_live { cursor.look(path)? } else { (self.fixed.look(path, was_read)?, None) };
        match (&mut now, before, status) {
            (Seen::File { content, size, .. }, Seen::File { size: old, .. }, Some(status))
                if was_read && size == old =>
            {
                *content = Some(self.digest(path, &status)?);
            }
            (Seen::Folder { listing, .. }, Seen::Folder { listing: Some(_), .. }, _) => {
                *listing =
                    Some(listing_digest(&if is_live { self.live.list(path)? } else { self.fixed.list(path)? }));
            }
            _ => {}
        }
        Ok(now)
    }

    fn digest(&self, path: &[u8], status: &FileStat) -> Result<Digest> {
        if let Some(digest) = Stamp::of(status).and_then(|stamp| self.digests.lock().unwrap().get(&stamp).copied()) {
            return Ok(digest);
        }
        let file = self.live.read(path)?;
        let stamp = Stamp::of(&fstat(&file)?);
        let digest = blake3::Hasher::new().update_reader(&file)?.finalize().into();
        self.digests.lock().unwrap().extend(stamp.map(|stamp| (stamp, digest)));
        Ok(digest)
    }
}
