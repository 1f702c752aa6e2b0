//! The one way in for content: written to packs, synced together, then recorded in one transaction.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::Store;
use super::blobs::SMALL_FILE;
use super::locks::Lock;
use super::pack_writer::{Content, PackWriter};
use crate::model::{Digest, Directory, Tree};

thread_local! {
    // Level 1 shrinks source code to a fifth in less time than writing the rest would take.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> =
        RefCell::new(zstd::bulk::Compressor::new(1).expect("level 1 is valid"));
}

/// Threads may share a batch. Nothing in it can be read back before [`Batch::commit`], and a
/// batch that is dropped leaves no trace. gc waits for it, so do not keep one open across a build.
pub struct Batch<'store> {
    store: &'store Store,
    pub(super) packs: PackWriter<'store>,
    /// Blobs in this batch, or seen to be in the store.
    known: Mutex<HashSet<Digest>>,
    _gc_paused: Lock,
}

impl Store {
    pub fn batch(&self) -> Result<Batch<'_>> {
        Ok(Batch { store: self, _gc_paused: self.pause_gc()?, packs: PackWriter::new(self), known: Mutex::default() })
    }

    /// Stores and holds the tree that `fill` puts in a batch.
    pub fn add(&self, fill: impl FnOnce(&Batch) -> Result<Tree>) -> Result<Tree> {
        let batch = self.batch()?;
        let tree = fill(&batch)?;
        batch.commit([&tree])?;
        Ok(tree)
    }
}

impl<'store> Batch<'store> {
    pub fn store(&self) -> &'store Store {
        self.store
    }

    /// Whether the blob is in this batch or in the store, where it then stays until the commit.
    pub fn has(&self, digest: Digest) -> Result<bool> {
        Ok(self.known.lock().unwrap().contains(&digest) || self.store.has_blob(digest)?)
    }

    /// Runs `write` unless the blob is already here.
    pub(super) fn put_once(&self, digest: Digest, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.has(digest)? {
            write()?;
        }
        // Only now: a failed write must not count. Two threads may write one blob, which is harmless.
        self.known.lock().unwrap().insert(digest);
        Ok(())
    }

    fn write_small(&self, digest: Digest, is_directory: bool, bytes: &[u8]) -> Result<()> {
        let packed = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(bytes))?;
        let compressed = packed.len() < bytes.len();
        let content = Content { digest, is_directory, size: bytes.len() as u64, compressed };
        self.packs.append(content, if compressed { &packed } else { bytes })
    }

    pub fn put_bytes(&self, bytes: &[u8], executable: bool) -> Result<Tree> {
        if bytes.len() as u64 > SMALL_FILE {
            return self.put_large(bytes, executable);
        }
        let tree = Tree::file(bytes, executable);
        self.put_once(tree.digest(), || self.write_small(tree.digest(), false, bytes))?;
        Ok(tree)
    }

    /// Stores a file of any size. `expected_size` only saves reallocation.
    pub fn put_reader(&self, mut reader: impl Read, expected_size: u64, executable: bool) -> Result<Tree> {
        let mut head = Vec::with_capacity(expected_size.min(SMALL_FILE) as usize + 1);
        reader.by_ref().take(SMALL_FILE + 1).read_to_end(&mut head)?;
        if head.len() as u64 <= SMALL_FILE {
            return self.put_bytes(&head, executable);
        }
        self.put_large(head.as_slice().chain(reader), executable)
    }

    fn put_large(&self, reader: impl Read, executable: bool) -> Result<Tree> {
        let pack = self.packs.new_file()?;
        let mut sink = Hashing { sink: pack.create()?, hasher: blake3::Hasher::new() };
        let size = io::copy(&mut io::BufReader::with_capacity(1 << 20, reader), &mut sink)?;
        let digest = sink.hasher.finalize().into();
        self.put_once(digest, || {
            self.packs.keep(pack, Content::plain_file(digest, size), size);
            Ok(())
        })?;
        Ok(Tree::File { digest, size, executable })
    }

    /// Stores a file in a [`Scratch`](super::Scratch) folder without copying it, if it is large.
    /// The file must never be written again.
    pub fn adopt_file(&self, path: &Path, executable: bool) -> Result<Tree> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        if size <= SMALL_FILE {
            return self.put_reader(file, size, executable);
        }
        let digest = blake3::Hasher::new().update_reader(file)?.finalize().into();
        self.put_once(digest, || {
            let pack = self.packs.new_file()?;
            fs_err::hard_link(path, pack.path())?;
            // A script's mode, setuid or writable by all, must not come along. Other names of the
            // inode may still have to be read, so the executable bit stays.
            super::disk::set_mode(path, if executable { 0o544 } else { 0o444 })?;
            self.packs.keep(pack, Content::plain_file(digest, size), size);
            Ok(())
        })?;
        Ok(Tree::File { digest, size, executable })
    }

    /// Everything in `directory` must be in the store or in this batch already.
    pub fn put_directory(&self, directory: &Directory) -> Result<Tree> {
        let bytes = directory.encode();
        let digest = Directory::digest_of_encoded(&bytes);
        self.put_once(digest, || {
            for (name, child) in &directory.0 {
                let present = child.blob().map_or(Ok(true), |blob| self.has(blob))?;
                ensure!(present, "the content of `{name}` ({}) is not in the store", child.digest());
            }
            self.write_small(digest, true, &bytes)
        })?;
        Ok(Tree::Directory(digest))
    }

    /// Makes the batch durable and visible, and holds `keep` as [`Store::hold`] does.
    pub fn commit<'a>(self, keep: impl IntoIterator<Item = &'a Tree>) -> Result<()> {
        self.store.add_to_lease(keep.into_iter().filter_map(Tree::blob))?;
        let written = self.packs.sync()?;
        if !written.is_empty() {
            self.store.index.write(|transaction| written.record(transaction, "IGNORE"))?;
        }
        written.recorded();
        Ok(())
    }
}

struct Hashing<Sink> {
    sink: Sink,
    hasher: blake3::Hasher,
}

impl<Sink: io::Write> io::Write for Hashing<Sink> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.sink.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
