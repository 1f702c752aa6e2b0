//! Writing packs, for batches and for gc's repacking.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use rusqlite::Transaction;

use super::blobs::{BLOB_COLUMNS, BlobInfo};
use super::{PACKS, Store, disk};
use crate::model::Digest;

/// A pack up to this size goes into the index, where it costs no file and no sync.
const INLINE_PACK: usize = 64 << 10;
/// A pack is written out when it reaches this size. gc rewrites whole packs, so they stay modest.
const FULL_PACK: usize = 16 << 20;

/// What a blob is, apart from where.
#[derive(Clone, Copy)]
pub(super) struct Content {
    pub digest: Digest,
    pub is_directory: bool,
    pub size: u64,
    pub compressed: bool,
}

impl Content {
    pub fn plain_file(digest: Digest, size: u64) -> Self {
        Self { digest, is_directory: false, size, compressed: false }
    }

    fn at(self, pack: i64, offset: u64, length: u64) -> BlobInfo {
        let Self { digest, is_directory, size, compressed } = self;
        BlobInfo { digest, is_directory, size, compressed, pack, offset, length }
    }
}

/// A file in packs/ that is deleted unless the index comes to list it.
pub(super) struct PackFile {
    id: i64,
    path: PathBuf,
    recorded: bool,
}

impl PackFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn create(&self) -> Result<fs_err::File> {
        Ok(fs_err::File::create_new(&self.path)?)
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&self.path)?;
        let start = file.metadata()?.len();
        file.write_all(bytes)?;
        start_write_back(file.file(), start, bytes.len())
    }
}

/// Leaves little for the sync of what was just written. Dirty pages stay cached.
pub(super) fn start_write_back(file: &std::fs::File, offset: u64, length: usize) -> Result<()> {
    Ok(posix_fadvise(file, offset.cast_signed(), length as i64, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}

impl Drop for PackFile {
    fn drop(&mut self) {
        if !self.recorded {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

#[derive(Default)]
struct Filling {
    bytes: Vec<u8>,
    /// With offset and length.
    blobs: Vec<(Content, u64, u64)>,
}

/// Packs that are complete.
#[derive(Default)]
pub(super) struct Written {
    files: Vec<(PackFile, u64)>,
    inline: Option<(i64, Vec<u8>)>,
    blobs: Vec<BlobInfo>,
}

pub(super) struct PackWriter<'store> {
    store: &'store Store,
    filling: Mutex<Filling>,
    written: Mutex<Written>,
}

impl<'store> PackWriter<'store> {
    pub fn new(store: &'store Store) -> Self {
        Self { store, filling: Mutex::default(), written: Mutex::default() }
    }

    pub fn new_file(&self) -> Result<PackFile> {
        let id = disk::random_id()?;
        Ok(PackFile { id, path: self.store.pack_path(id), recorded: false })
    }

    /// Takes a pack that holds one blob, `length` bytes long as stored.
    pub fn keep(&self, pack: PackFile, content: Content, length: u64) {
        let mut written = self.written.lock().unwrap();
        written.blobs.push(content.at(pack.id, 0, length));
        written.files.push((pack, length));
    }

    pub fn append(&self, content: Content, stored: &[u8]) -> Result<()> {
        let mut filling = self.filling.lock().unwrap();
        let offset = filling.bytes.len() as u64;
        filling.bytes.extend_from_slice(stored);
        filling.blobs.push((content, offset, stored.len() as u64));
        // Under the lock, so that a failed write leaves its blobs here and `sync` fails too.
        if filling.bytes.len() >= FULL_PACK { self.write_out(&mut filling) } else { Ok(()) }
    }

    fn write_out(&self, filling: &mut Filling) -> Result<()> {
        let pack = self.new_file()?;
        let id = pack.id;
        if filling.bytes.len() <= INLINE_PACK {
            self.written.lock().unwrap().inline = Some((id, std::mem::take(&mut filling.bytes)));
        } else {
            let mut file = pack.create()?;
            file.write_all(&filling.bytes)?;
            start_write_back(file.file(), 0, filling.bytes.len())?;
            self.written.lock().unwrap().files.push((pack, filling.bytes.len() as u64));
            filling.bytes.clear();
        }
        let blobs = filling.blobs.drain(..).map(|(content, offset, length)| content.at(id, offset, length));
        self.written.lock().unwrap().blobs.extend(blobs);
        Ok(())
    }

    /// Puts every pack on disk.
    pub fn sync(self) -> Result<Written> {
        let mut filling = self.filling.lock().unwrap();
        if !filling.blobs.is_empty() {
            self.write_out(&mut filling)?;
        }
        let mut written = std::mem::take(&mut *self.written.lock().unwrap());
        if !written.files.is_empty() {
            written.files.iter().try_for_each(|(pack, _)| disk::sync(&pack.path))?;
            disk::sync(&self.store.root.join(PACKS))?;
        }
        // In the order of the primary key, inserts touch each page once.
        written.blobs.sort_unstable_by_key(|blob| blob.digest);
        Ok(written)
    }
}

impl Written {
    pub fn is_empty(&self) -> bool {
        self.blobs.is_empty()
    }

    /// `on_conflict` is SQLite's word for what to do about a blob that the index already has.
    pub fn record(&self, transaction: &Transaction, on_conflict: &str) -> Result<()> {
        let mut add_pack = transaction.prepare_cached("INSERT INTO packs (id, size, bytes) VALUES (?, ?, ?)")?;
        for (pack, size) in &self.files {
            add_pack.execute((pack.id, size.cast_signed(), None::<&[u8]>))?;
        }
        if let Some((id, bytes)) = &self.inline {
            add_pack.execute((id, bytes.len() as i64, bytes))?;
        }
        let mut add_blob = transaction.prepare_cached(&format!(
            "INSERT OR {on_conflict} INTO blobs ({BLOB_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        ))?;
        for blob in &self.blobs {
            let [size, offset, length] = [blob.size, blob.offset, blob.length].map(u64::cast_signed);
            add_blob.execute((blob.digest.0, blob.is_directory, size, blob.compressed, blob.pack, offset, length))?;
        }
        Ok(())
    }

    /// The transaction went through: the files stay.
    pub fn recorded(mut self) {
        self.files.iter_mut().for_each(|(pack, _)| pack.recorded = true);
    }
}
