//! Large files that are kept as the frames in which they arrived, so that a pull writes a quarter as much.
//!
//! Such a blob is its frames in any order, then for each frame its offset and length as two `u64`.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use rayon::prelude::*;

use super::blobs::{ALTERED, BlobInfo, SMALL_FILE, Stored, damaged};
use super::frame::{FRAME_SIZE, FrameBuffer, decode_frame};
use super::pack_writer::{Content, PackFile, start_write_back};
use super::{Batch, Scratch, Store};
use crate::model::Digest;

const TABLE_ROW: u64 = 16;
/// The name of a plain copy in its scratch folder.
const PLAIN: &str = "plain";

/// Files that this process wrote out as they arrived. Each is moved into the first tree that is laid out
/// with it, which spares decoding it twice.
pub(super) type PlainCopies = Mutex<HashMap<Digest, Scratch>>;

/// A file's content, seen as a row of frames. An empty file has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frames {
    pub digest: Digest,
    pub size: u64,
}

/// What one frame adds to its file's digest.
#[derive(Clone, Copy)]
pub struct FrameHash(ChainingValue);

impl Frames {
    pub fn count(self) -> u64 {
        self.size.div_ceil(FRAME_SIZE).max(1)
    }

    pub fn size_of(self, index: u64) -> u64 {
        (self.size - index * FRAME_SIZE).min(FRAME_SIZE)
    }

    /// Decodes frame `index` into `plain` and checks what can be checked of it alone.
    pub fn decode(self, index: u64, frame: &[u8], plain: &mut Vec<u8>) -> Result<FrameHash> {
        decode_frame(frame, self.size_of(index), plain)?;
        ensure!(plain.len() as u64 == self.size_of(index), "it is too short");
        if self.count() == 1 {
            ensure!(Digest::of(plain) == self.digest, "its bytes do not match their digest");
            return Ok(FrameHash(self.digest.0));
        }
        // BLAKE3 is a tree, in which each frame is a whole branch.
        Ok(FrameHash(blake3::Hasher::new().set_input_offset(index * FRAME_SIZE).update(plain).finalize_non_root()))
    }

    fn matches(self, hashes: &[FrameHash]) -> bool {
        fn halves(hashes: &[FrameHash]) -> [ChainingValue; 2] {
            let (left, right) = hashes.split_at(hashes.len().next_power_of_two() / 2);
            [left, right].map(|half| match half {
                [only] => only.0,
                _ => {
                    let [left, right] = halves(half);
                    hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
                }
            })
        }
        if let [only] = hashes {
            return only.0 == self.digest.0;
        }
        let [left, right] = halves(hashes);
        Digest::from(hazmat::merge_subtrees_root(&left, &right, Mode::Hash)) == self.digest
    }
}

/// A file that enters a batch frame by frame, from any threads and in any order.
pub struct Arriving<'a> {
    batch: &'a Batch<'a>,
    file: Frames,
    state: Mutex<Arrived>,
    plain_copy: Mutex<Option<Scratch>>,
}

#[derive(Default)]
struct Arrived {
    pack: Option<PackFile>,
    length: u64,
    /// Index, offset, length and hash.
    frames: Vec<(u64, u64, u64, FrameHash)>,
}

impl<'a> Arriving<'a> {
    pub fn new(batch: &'a Batch<'a>, file: Frames, will_be_laid_out: bool) -> Result<Self> {
        let plain_copy = (will_be_laid_out && file.size > SMALL_FILE).then(|| batch.store().scratch()).transpose()?;
        Ok(Self { batch, file, state: Mutex::default(), plain_copy: plain_copy.into() })
    }

    /// Takes a frame that [`Frames::decode`] accepted. False: it was the last, and the file's digest is wrong.
    pub fn put(&self, index: u64, frame: &[u8], plain: &[u8], hash: FrameHash) -> Result<bool> {
        if self.file.size <= SMALL_FILE {
            return Ok(self.batch.put_bytes(plain, false)?.digest() == self.file.digest);
        }
        let copy = self.plain_copy.lock().unwrap().as_ref().map(|folder| folder.path().join(PLAIN));
        if let Some(path) = copy {
            write_frame(&fs_err::OpenOptions::new().create(true).write(true).open(path)?, index, plain)?;
        }
        let mut arrived = self.state.lock().unwrap();
        let pack = arrived.pack.take().map_or_else(|| self.batch.packs.new_file(), Ok)?;
        pack.append(frame)?;
        let offset = arrived.length;
        arrived.frames.push((index, offset, frame.len() as u64, hash));
        arrived.length += frame.len() as u64;
        if (arrived.frames.len() as u64) < self.file.count() {
            arrived.pack = Some(pack);
            return Ok(true);
        }
        arrived.frames.sort_unstable_by_key(|(index, ..)| *index);
        if !self.file.matches(&Vec::from_iter(arrived.frames.iter().map(|(.., hash)| *hash))) {
            return Ok(false);
        }
        let rows = arrived.frames.iter().flat_map(|&(_, offset, length, _)| [offset, length]);
        let table = Vec::from_iter(rows.flat_map(u64::to_le_bytes));
        pack.append(&table)?;
        let Frames { digest, size } = self.file;
        self.batch.put_once(digest, || {
            let content = Content { digest, is_directory: false, size, compressed: true };
            self.batch.packs.keep(pack, content, arrived.length + table.len() as u64);
            Ok(())
        })?;
        let copy = self.plain_copy.lock().unwrap().take().map(|copy| (digest, copy));
        self.batch.store().plain_copies.lock().unwrap().extend(copy);
        Ok(true)
    }
}

fn write_frame(file: &fs_err::File, index: u64, plain: &[u8]) -> Result<()> {
    let offset = index * FRAME_SIZE;
    file.file().write_all_at(plain, offset).with_context(|| format!("cannot write {}", file.path().display()))?;
    start_write_back(file.file(), offset, plain.len())
}

impl BlobInfo {
    pub(super) fn is_framed(&self) -> bool {
        self.compressed && !self.is_directory && self.size > SMALL_FILE
    }

    fn frames(&self) -> Frames {
        Frames { digest: self.digest, size: self.size }
    }
}

impl Stored {
    fn part(&self, blob: &BlobInfo, offset: u64, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let Self::InPack(file) = self else { bail!("a large file has no pack of its own") };
        ensure!(offset.saturating_add(length) <= blob.length, "a frame lies outside it");
        bytes.resize(length as usize, 0);
        Ok(file.read_exact_at(bytes, blob.offset + offset)?)
    }

    fn decode(&self, blob: &BlobInfo, index: u64, plain: &mut Vec<u8>) -> Result<FrameHash> {
        let mut decode = || {
            let mut bytes = Vec::new();
            let from_end = (blob.frames().count() - index) * TABLE_ROW;
            self.part(blob, blob.length.checked_sub(from_end).context("it is too short")?, TABLE_ROW, &mut bytes)?;
            let (offset, length) = borsh::from_slice(&bytes)?;
            self.part(blob, offset, length, &mut bytes)?;
            blob.frames().decode(index, &bytes, plain)
        };
        decode().map_err(|error| damaged(blob.digest, &error.to_string()).into())
    }
}

impl Store {
    /// Reads frame `index` of a file into `plain`. A part cannot be checked: that is left to whoever gets them all.
    pub fn read_frame(&self, digest: Digest, index: u64, plain: &mut Vec<u8>) -> Result<()> {
        let (blob, stored) = self.locate(digest)?;
        ensure!(!blob.is_directory && index < blob.frames().count(), "{digest} has no frame {index}");
        if blob.size <= SMALL_FILE {
            plain.clear();
            plain.extend_from_slice(&self.read_blob(digest)?);
            Ok(())
        } else if blob.is_framed() {
            stored.decode(&blob, index, plain).map(drop)
        } else {
            stored.part(&blob, index * FRAME_SIZE, blob.frames().size_of(index), plain)
        }
    }

    /// Makes `path` a file with this content, with a thread for each frame that it is kept in.
    pub(super) fn create_file(&self, digest: Digest, size: u64, path: &Path) -> Result<fs_err::File> {
        let mut target = fs_err::File::create_new(path)?;
        let large = (size > SMALL_FILE).then(|| self.locate(digest)).transpose()?;
        let Some((blob, stored)) = large.filter(|(blob, _)| blob.is_framed()) else {
            return self.copy_file(digest, size, &mut target).map(|()| target);
        };
        let copy = path.starts_with(&self.root).then(|| self.plain_copies.lock().unwrap().remove(&digest));
        if let Some(copy) = copy.flatten() {
            fs_err::rename(copy.path().join(PLAIN), path)?;
            return Ok(fs_err::File::open(path)?);
        }
        let hashes = (0..blob.frames().count()).into_par_iter().map(|index| {
            let mut plain = FrameBuffer::take(FRAME_SIZE);
            let hash = stored.decode(&blob, index, &mut plain)?;
            write_frame(&target, index, &plain)?;
            Ok(hash)
        });
        ensure!(blob.frames().matches(&hashes.collect::<Result<Vec<_>>>()?), damaged(digest, ALTERED));
        Ok(target)
    }
}

/// Reads a framed blob from start to end.
pub(super) struct FrameReader {
    blob: BlobInfo,
    stored: Stored,
    next: u64,
    plain: io::Cursor<Vec<u8>>,
}

impl FrameReader {
    pub fn new(blob: BlobInfo, stored: Stored) -> Self {
        Self { blob, stored, next: 0, plain: io::Cursor::default() }
    }
}

impl Read for FrameReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.plain.position() == self.plain.get_ref().len() as u64 && self.next < self.blob.frames().count() {
            self.stored.decode(&self.blob, self.next, self.plain.get_mut()).map_err(io::Error::other)?;
            self.plain.set_position(0);
            self.next += 1;
        }
        self.plain.read(buffer)
    }
}
