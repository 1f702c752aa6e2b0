//! Trees as a few compressed files, which any service can store and stage quickly, whatever names and links they hold.
//!
//! A parcel is a zstd stream of blobs, each after its kind and size. Where parcels end depends on the blobs
//! alone, so two trees that differ in one file share all but a few. A parcel's files are `ID.NUMBER`.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use borsh::{BorshDeserialize, BorshSerialize};
use rayon::prelude::*;

use crate::model::{Cancel, Digest, Directory, MAX_DEPTH, Tree};
use crate::store::{Batch, Store};

/// The mean size of a parcel before compression.
const MEAN_SIZE: u64 = 8 << 20;
/// Stands for a directory's size, and for the cost of any blob.
const BLOB_WEIGHT: u64 = 1 << 10;
const LARGEST_DIRECTORY: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Parcel(Vec<Tree>);

#[derive(BorshSerialize, BorshDeserialize)]
struct Header {
    is_directory: bool,
    size: u64,
}

/// The parcels for what is in `trees` and not yet `known`.
pub(super) fn plan<'a>(
    store: &Store,
    trees: impl IntoIterator<Item = &'a Tree>,
    known: &mut HashSet<Digest>,
) -> Result<Vec<Parcel>> {
    let (mut parcels, mut open) = (Vec::new(), Parcel::default());
    for top in trees {
        store.walk(top, |_, tree| {
            let Some(digest) = tree.blob().filter(|&digest| known.insert(digest)) else { return Ok(false) };
            let weight = BLOB_WEIGHT + if let Tree::File { size, .. } = tree { *size } else { 0 };
            if weight >= MEAN_SIZE {
                parcels.push(Parcel(vec![tree.clone()]));
                return Ok(false);
            }
            open.0.push(tree.clone());
            if u64::from_le_bytes(*digest.0.first_chunk().expect("32 bytes hold 8")) % MEAN_SIZE < weight {
                parcels.push(std::mem::take(&mut open));
            }
            Ok(true)
        })?;
    }
    parcels.extend((!open.0.is_empty()).then_some(open));
    Ok(parcels)
}

impl Parcel {
    pub fn id(&self) -> Digest {
        Digest::of(&Vec::from_iter(self.0.iter().flat_map(|tree| tree.digest().0)))
    }

    /// Gives the names of its files in `folder`.
    pub fn write(&self, store: &Store, folder: &Path, piece_size: u64, cancel: &Cancel) -> Result<Vec<String>> {
        let pieces = Pieces { folder, id: self.id(), piece_size, names: Vec::new(), open: None };
        let mut sink = zstd::Encoder::new(pieces, 1)?;
        for tree in &self.0 {
            cancel.check()?;
            if let Tree::File { digest, size, .. } = *tree {
                Header { is_directory: false, size }.serialize(&mut sink)?;
                store.copy_file(digest, size, &mut sink)?;
            } else {
                let bytes = store.read_blob(tree.digest())?;
                Header { is_directory: true, size: bytes.len() as u64 }.serialize(&mut sink)?;
                sink.write_all(&bytes)?;
            }
        }
        Ok(sink.finish()?.names)
    }
}

struct Pieces<'a> {
    folder: &'a Path,
    id: Digest,
    piece_size: u64,
    names: Vec<String>,
    /// With the room left in it.
    open: Option<(fs_err::File, u64)>,
}

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (file, room) = match &mut self.open {
            Some(open @ (_, 1..)) => open,
            full => {
                let name = format!("{}.{:08}", self.id, self.names.len());
                let file = fs_err::File::create(self.folder.join(&name))?;
                self.names.push(name);
                full.insert((file, self.piece_size))
            }
        };
        let count = file.write(&bytes[..bytes.len().min(*room as usize)])?;
        *room -= count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The blobs of some parcels. Their digests are computed here, not taken on trust.
#[derive(Default)]
struct Arrived {
    file_sizes: HashMap<Digest, u64>,
    directories: HashMap<Digest, Directory>,
}

/// Stores and holds `tops`, from the parcels in `folder` and what the store has.
pub(super) fn unpack(store: &Store, folder: &Path, tops: &[&Tree], cancel: &Cancel) -> Result<()> {
    let mut paths = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let batch = store.batch()?;
    let parcels = paths.par_chunk_by(|a, b| a.file_stem() == b.file_stem()).map(|pieces| {
        let mut whole: Box<dyn Read> = Box::new(io::empty());
        for piece in pieces.iter().rev() {
            whole = Box::new(fs_err::File::open(piece)?.chain(whole));
        }
        read_parcel(&batch, BufReader::new(zstd::Decoder::new(whole)?), cancel)
    });
    let mut arrived = Arrived::default();
    for parcel in parcels.collect::<Result<Vec<_>>>()? {
        arrived.file_sizes.extend(parcel.file_sizes);
        arrived.directories.extend(parcel.directories);
    }
    let mut whole = HashSet::new();
    tops.iter().try_for_each(|top| arrived.complete(&batch, top, &mut whole, 0))?;
    batch.commit(tops.iter().copied())
}

fn read_parcel(batch: &Batch, mut stream: impl BufRead, cancel: &Cancel) -> Result<Arrived> {
    let mut arrived = Arrived::default();
    while !stream.fill_buf()?.is_empty() {
        cancel.check()?;
        let Header { is_directory, size } = Header::deserialize_reader(&mut stream)?;
        let mut content = stream.by_ref().take(size);
        if is_directory {
            ensure!(size <= LARGEST_DIRECTORY, "a directory has {size} bytes");
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes)?;
            arrived.directories.insert(Directory::digest_of_encoded(&bytes), Directory::decode(&bytes)?);
        } else {
            arrived.file_sizes.insert(batch.put_reader(&mut content, size, false)?.digest(), size);
        }
        ensure!(content.limit() == 0, "a parcel is cut short");
    }
    Ok(arrived)
}

impl Arrived {
    /// Puts the directories of `tree` in the batch, once all that they name is known to be as they say.
    fn complete(&self, batch: &Batch, tree: &Tree, whole: &mut HashSet<Digest>, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, "a tree is nested more than {MAX_DEPTH} folders deep");
        let Some(digest) = tree.blob() else { return Ok(()) };
        if let (Tree::Directory(_), Some(directory)) = (tree, self.directories.get(&digest)) {
            if whole.insert(digest) {
                directory.0.values().try_for_each(|child| self.complete(batch, child, whole, depth + 1))?;
                batch.put_directory(directory)?;
            }
            return Ok(());
        }
        let size = match self.file_sizes.get(&digest) {
            Some(&size) => Some(size),
            None => {
                let stored = batch.store().blob_info(digest)?.with_context(|| format!("{digest} is missing"))?;
                (!stored.is_directory).then_some(stored.size)
            }
        };
        let stated = if let Tree::File { size, .. } = tree { Some(*size) } else { None };
        ensure!(size == stated, "the kind or size of {digest} is misstated");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Name;

    /// 400 files of 100 kB that do not compress, one of which depends on `variant`.
    fn tree(store: &Store, variant: u8) -> Tree {
        let fill = |batch: &Batch| {
            let files = (0..400u32).map(|index| {
                let mut bytes = vec![0; 100_000];
                let mut random = blake3::Hasher::new();
                random.update(&index.to_le_bytes()).update(&[if index == 200 { variant } else { 0 }]);
                random.finalize_xof().fill(&mut bytes);
                Ok((Name::new(format!("{index:03}"))?, batch.put_bytes(&bytes, index % 2 == 0)?))
            });
            batch.put_directory(&Directory(files.collect::<Result<_>>()?))
        };
        store.add(fill).unwrap()
    }

    #[test]
    fn a_tree_arrives_whole_or_not_at_all_and_a_change_costs_few_parcels() {
        let (folder, cancel) = (tempfile::tempdir().unwrap(), Cancel::default());
        let [from, to] = ["from", "to"].map(|name| Store::open(&folder.path().join(name)).unwrap());
        let (first, second) = (tree(&from, 0), tree(&from, 1));
        let [parcels, changed] = [&first, &second].map(|tree| plan(&from, [tree], &mut HashSet::new()).unwrap());
        let ids: HashSet<Digest> = parcels.iter().map(Parcel::id).collect();
        let new = changed.iter().filter(|parcel| !ids.contains(&parcel.id())).count();
        assert!(parcels.len() > 3 && (1..=3).contains(&new), "{new} of {} are new", parcels.len());

        let sent = from.scratch().unwrap();
        let write = |parcel: &Parcel| parcel.write(&from, sent.path(), 1 << 20, &cancel).unwrap();
        let names = Vec::from_iter(parcels.iter().flat_map(write));
        assert!(names.iter().all(|name| sent.path().join(name).metadata().unwrap().len() <= 1 << 20));
        let (lost, aside) = (sent.path().join(&names[names.len() / 2]), folder.path().join("aside"));
        std::fs::rename(&lost, &aside).unwrap();
        assert!(unpack(&to, sent.path(), &[&first], &cancel).is_err());
        assert!(!to.hold(&first).unwrap());

        std::fs::rename(&aside, &lost).unwrap();
        assert!(unpack(&to, sent.path(), &[&second], &cancel).is_err());
        unpack(&to, sent.path(), &[&first], &cancel).unwrap();
        assert_eq!(to.directory(first.digest()).unwrap(), from.directory(first.digest()).unwrap());
    }
}
