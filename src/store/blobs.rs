//! Reading blobs. Every read is checked against the digest, so damage is never passed on.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rusqlite::{OptionalExtension, Row};

use super::framed::FrameReader;
use super::index::unsigned;
use super::{PACKS, Store};
use crate::model::{Digest, Directory, Tree};

/// Files up to this size are handled in memory, compressed, and share packs. Larger ones are streamed.
pub(super) const SMALL_FILE: u64 = 4 << 20;

pub(super) const BLOB_COLUMNS: &str = "digest, is_directory, size, compressed, pack, offset, length";

/// A row of `blobs`.
#[derive(Clone, Copy, Debug)]
pub struct BlobInfo {
    pub digest: Digest,
    pub is_directory: bool,
    pub size: u64,
    pub(super) compressed: bool,
    pub(super) pack: i64,
    pub(super) offset: u64,
    pub(super) length: u64,
}

impl BlobInfo {
    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            digest: Digest(row.get(0)?),
            is_directory: row.get(1)?,
            size: unsigned(row, 2)?,
            compressed: row.get(3)?,
            pack: row.get(4)?,
            offset: unsigned(row, 5)?,
            length: unsigned(row, 6)?,
        })
    }

    /// The blob as a tree. A bare digest does not say whether a file is executable.
    pub fn tree(&self) -> Tree {
        if self.is_directory {
            Tree::Directory(self.digest)
        } else {
            Tree::File { digest: self.digest, size: self.size, executable: false }
        }
    }
}

/// Where a blob's stored bytes are.
pub(super) enum Stored {
    InIndex(Vec<u8>),
    InPack(File),
}

thread_local! {
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl Store {
    pub(super) fn pack_path(&self, pack: i64) -> PathBuf {
        self.root.join(PACKS).join(format!("{pack:016x}"))
    }

    pub fn blob_info(&self, digest: Digest) -> Result<Option<BlobInfo>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached(
                "SELECT digest, is_directory, size, compressed, pack, offset, length FROM blobs WHERE digest = ?",
            )?;
            Ok(query.query_row([digest.0], BlobInfo::from_row).optional()?)
        })
    }

    /// True for a directory only if all that it holds is here too. gc may change that: see [`Self::hold`].
    pub fn has_blob(&self, digest: Digest) -> Result<bool> {
        Ok(self.blob_info(digest)?.is_some())
    }

    pub(super) fn all_blobs(&self) -> Result<Vec<BlobInfo>> {
        self.index.read(|index| {
            let mut query = index.prepare(&format!("SELECT {BLOB_COLUMNS} FROM blobs"))?;
            Ok(query.query_map([], BlobInfo::from_row)?.collect::<Result<_, _>>()?)
        })
    }

    /// One query, since most blobs that are read one by one are in the index itself.
    fn look_up(&self, digest: Digest) -> Result<Option<(BlobInfo, Option<Vec<u8>>)>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached(
                "SELECT digest, is_directory, blobs.size, compressed, pack, offset, length,
                        iif(bytes NOT NULL, coalesce(substr(bytes, offset + 1, length), x''), NULL)
                 FROM blobs LEFT JOIN packs ON id = pack WHERE digest = ?",
            )?;
            Ok(query.query_row([digest.0], |row| Ok((BlobInfo::from_row(row)?, row.get(7)?))).optional()?)
        })
    }

    fn open_pack(&self, pack: i64) -> Result<Option<Stored>> {
        match File::open(self.pack_path(pack)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(Stored::InPack(file.with_context(|| CannotOpen(self.pack_path(pack)))?))),
        }
    }

    pub(super) fn locate(&self, digest: Digest) -> Result<(BlobInfo, Stored)> {
        let mut tried = None;
        loop {
            let (blob, bytes) = self.look_up(digest)?.with_context(|| format!("the store does not have {digest}"))?;
            ensure!(tried != Some(blob.pack), damaged(digest, "its pack is missing"));
            match bytes.map_or_else(|| self.open_pack(blob.pack), |bytes| Ok(Some(Stored::InIndex(bytes))))? {
                Some(stored) => return Ok((blob, stored)),
                // gc may just have moved it to another pack.
                None => tried = Some(blob.pack),
            }
        }
    }

    /// A file's bytes, or a directory's encoding.
    pub fn read_blob(&self, digest: Digest) -> Result<Vec<u8>> {
        let (blob, stored) = self.locate(digest)?;
        let read = || -> io::Result<Vec<u8>> {
            if blob.is_framed() {
                let mut bytes = Vec::with_capacity(blob.size as usize);
                return FrameReader::new(blob, stored).read_to_end(&mut bytes).map(|_| bytes);
            }
            let bytes = stored.into_bytes(&blob)?;
            if !blob.compressed {
                return Ok(bytes);
            }
            DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&bytes, blob.size as usize))
        };
        let bytes = read().map_err(|error| damaged(digest, &error.to_string()))?;
        let found = if blob.is_directory { Directory::digest_of_encoded(&bytes) } else { Digest::of(&bytes) };
        ensure!(found == digest, damaged(digest, ALTERED));
        Ok(bytes)
    }

    /// Streams a file of any size. The last read fails if the bytes were not the right ones.
    pub fn open_file(&self, digest: Digest) -> Result<Box<dyn Read + Send>> {
        let (blob, stored) = self.locate(digest)?;
        let bytes: Box<dyn Read + Send> = match stored {
            stored if blob.is_framed() => Box::new(FrameReader::new(blob, stored)),
            Stored::InIndex(bytes) => Box::new(io::Cursor::new(bytes)),
            Stored::InPack(mut file) => {
                file.seek(SeekFrom::Start(blob.offset))?;
                Box::new(file.take(blob.length))
            }
        };
        let bytes = if blob.compressed && !blob.is_framed() { Box::new(zstd::Decoder::new(bytes)?) } else { bytes };
        Ok(Box::new(Checked { bytes, hasher: blake3::Hasher::new(), digest }))
    }

    /// Writes a file's bytes to `sink`.
    pub fn copy_file(&self, digest: Digest, size: u64, sink: &mut impl io::Write) -> Result<()> {
        if size <= SMALL_FILE {
            return Ok(sink.write_all(&self.read_blob(digest)?)?);
        }
        io::copy(&mut io::BufReader::with_capacity(1 << 20, self.open_file(digest)?), sink)?;
        Ok(())
    }

    pub fn directory(&self, digest: Digest) -> Result<Directory> {
        Directory::decode(&self.read_blob(digest)?)
    }
}

impl Stored {
    pub(super) fn into_bytes(self, blob: &BlobInfo) -> io::Result<Vec<u8>> {
        match self {
            Self::InIndex(bytes) => Ok(bytes),
            Self::InPack(file) => {
                let mut bytes = vec![0; blob.length as usize];
                file.read_exact_at(&mut bytes, blob.offset)?;
                Ok(bytes)
            }
        }
    }
}

/// A pack that is there. This says nothing about its bytes.
#[derive(Debug, thiserror::Error)]
#[error("cannot open {}", .0.display())]
pub(super) struct CannotOpen(std::path::PathBuf);

pub(super) const ALTERED: &str = "its bytes were altered";

pub(super) fn damaged(digest: Digest, cause: &str) -> io::Error {
    let message = format!("the store's copy of {digest} is damaged: {cause} (run `cairn verify --repair`)");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

struct Checked {
    bytes: Box<dyn Read + Send>,
    hasher: blake3::Hasher,
    digest: Digest,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() && Digest::from(self.hasher.finalize()) != self.digest {
            return Err(damaged(self.digest, ALTERED));
        }
        Ok(count)
    }
}
