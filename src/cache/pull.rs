//! Bringing a tree from one cache into the store. Every byte is checked before it is kept.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};

use super::index::{PACKED_FILE, Pack, RemoteTree};
use super::object::Object;
use super::parallel;
use super::remote::Remote;
use super::trouble::Trouble;
use crate::model::{Cancel, Digest, Tree};
use crate::store::{Arriving, Batch, FRAME_SIZE, FrameBuffer, Frames, Store, decode_frame};

/// A million frames. Past this, even listing them would take too much memory.
const LARGEST_PULL: u64 = FRAME_SIZE << 20;

/// Is told the bytes of content that have arrived, and how many there will be.
pub type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

pub(super) struct Pull<'a> {
    pub remote: &'a Remote,
    pub store: &'a Store,
    pub cancel: &'a Cancel,
    pub progress: Progress<'a>,
    /// Whether a directory is likely to be laid out next.
    pub for_use: bool,
}

/// A pack, and those of its files that the store lacks.
type WantedPack = (Pack, HashSet<Digest>);

enum Piece<'a> {
    Pack(&'a WantedPack),
    Frame(Frames, u64, &'a Arriving<'a>),
}

impl Piece<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Pack((pack, _)) => pack.size(),
            Self::Frame(file, index, _) => file.size_of(*index),
        }
    }
}

impl Pull<'_> {
    /// Stores and holds `tree`. False: the cache does not claim to have it.
    pub fn tree(&self, tree: &Tree) -> Result<bool> {
        match *tree {
            Tree::Symlink { .. } => Ok(true),
            Tree::File { digest, size, .. } => match self.file(Frames { digest, size }) {
                Err(error)
                    if matches!(Trouble::of(&error), Some(Trouble::Missing(_)))
                        && !self.remote.has(Object::File(digest), self.cancel)? =>
                {
                    Ok(false)
                }
                result => result.map(|()| true),
            },
            Tree::Directory(digest) => {
                match self.directory(digest, Object::Layer(digest)) {
                    Ok(false) => self.directory(digest, Object::Tree(digest)),
                    // A repair writes a whole index beside a broken layer.
                    Err(error) if Trouble::is_about_content(&error) => {
                        if self.directory(digest, Object::Tree(digest))? { Ok(true) } else { Err(error) }
                    }
                    result => result,
                }
            }
        }
    }

    pub fn file(&self, file: Frames) -> Result<()> {
        let top = Tree::File { digest: file.digest, size: file.size, executable: false };
        self.in_batch(&top, |batch| self.download(batch, &[], &[file], false))
    }

    /// False: `index` does not exist.
    pub fn directory(&self, top: Digest, index: Object) -> Result<bool> {
        let Some(mut tree) = RemoteTree::open(self.remote, index, self.cancel)? else { return Ok(false) };
        self.in_batch(&Tree::Directory(top), |batch| {
            let (mut packed, mut large, mut sizes) = (HashMap::new(), Vec::new(), HashMap::new());
            let directories = tree.walk(top, |path, child| {
                self.cancel.check()?;
                let Some(digest) = child.blob() else { return Ok(false) };
                let stored = self.store.blob_info(digest)?;
                let size = if let Tree::File { size, .. } = *child { Some(size) } else { None };
                let known = stored.map(|blob| (!blob.is_directory).then_some(blob.size));
                let known = known.or_else(|| sizes.insert(digest, size));
                let two_faced =
                    || Trouble::damaged(index, format!("it misstates the kind or size of {:?}", path.to_string()));
                ensure!(known.is_none_or(|known| known == size), two_faced());
                match size.filter(|_| known.is_none()) {
                    Some(size) if size <= PACKED_FILE => drop(packed.insert(digest, size)),
                    Some(size) => large.push(Frames { digest, size }),
                    None => {}
                }
                Ok(stored.is_none())
            })?;
            drop(sizes);
            self.download(batch, &choose_packs(&mut tree, packed)?, &large, self.for_use)?;
            directories.into_iter().try_for_each(|digest| batch.put_directory(&tree.directory(digest)?).map(drop))
        })?;
        Ok(true)
    }

    fn in_batch(&self, top: &Tree, fill: impl FnOnce(&Batch) -> Result<()>) -> Result<()> {
        let batch = self.store.batch()?;
        match fill(&batch) {
            Ok(()) => batch.commit([top]),
            // What did arrive is sound, and the next attempt need not download it.
            Err(error) if Trouble::of(&error).is_some() || self.cancel.is_set() => batch.commit([]).and(Err(error)),
            Err(error) => Err(error),
        }
    }

    fn download(&self, batch: &Batch, packs: &[WantedPack], files: &[Frames], for_use: bool) -> Result<()> {
        let sizes = packs.iter().map(|(pack, _)| pack.size()).chain(files.iter().map(|file| file.size));
        let (total, arrived) = (sizes.fold(0, u64::saturating_add), AtomicU64::new(0));
        ensure!(total <= LARGEST_PULL, Trouble::Failed(format!("it offers {total} bytes as one tree")));
        let arriving = files.iter().map(|&file| Ok((file, Arriving::new(batch, file, for_use)?)));
        let arriving = arriving.collect::<Result<Vec<_>>>()?;
        let frames = arriving
            .iter()
            .flat_map(|(file, arriving)| (0..file.count()).map(move |index| Piece::Frame(*file, index, arriving)));
        parallel::pieces(packs.iter().map(Piece::Pack).chain(frames), Piece::size, |piece| {
            let size = piece.size();
            match piece {
                Piece::Pack((pack, wanted)) => self.pack(batch, pack, wanted)?,
                Piece::Frame(file, index, arriving) => self.frame(file, index, arriving)?,
            }
            (self.progress)(arrived.fetch_add(size, Ordering::Relaxed) + size, Some(total));
            Ok(())
        })?;
        Ok(())
    }

    fn pack(&self, batch: &Batch, pack: &Pack, wanted: &HashSet<Digest>) -> Result<()> {
        let (object, size) = (Object::Pack(pack.id()), pack.size().min(FRAME_SIZE));
        let mut plain = FrameBuffer::take(size);
        let found = self.remote.download(object, self.cancel, |download| {
            decode_frame(&download.bytes, size, &mut plain)?;
            ensure!(plain.len() as u64 == pack.size(), "it is too short");
            let is_sound = |(digest, bytes)| !wanted.contains(&digest) || Digest::of(bytes) == digest;
            ensure!(pack.split(&plain).all(is_sound), "its bytes do not match their digests");
            Ok(())
        })?;
        found.ok_or(Trouble::Missing(object))?;
        let mut files = pack.split(&plain).filter(|(digest, _)| wanted.contains(digest));
        files.try_for_each(|(_, bytes)| batch.put_bytes(bytes, false).map(drop))
    }

    fn frame(&self, file: Frames, index: u64, arriving: &Arriving) -> Result<()> {
        let object = Object::Frame(file.digest, index);
        let mut plain = FrameBuffer::take(file.size_of(index));
        let found = self.remote.download(object, self.cancel, |download| {
            Ok((file.decode(index, &download.bytes, &mut plain)?, download.bytes))
        })?;
        let (hash, frame) = found.ok_or(Trouble::Missing(object))?;
        let is_sound = arriving.put(index, &frame, &plain, hash)?;
        ensure!(is_sound, Trouble::damaged(Object::File(file.digest), "its frames do not match its digest"));
        Ok(())
    }
}

/// The packs that hold `missing`, which maps digests to sizes.
fn choose_packs(tree: &mut RemoteTree, mut missing: HashMap<Digest, u64>) -> Result<Vec<WantedPack>> {
    let mut chosen = Vec::new();
    loop {
        for pack in std::mem::take(&mut tree.packs) {
            let offered = pack.0.iter().filter(|&&(digest, size)| missing.get(&digest) == Some(&size.into()));
            let wanted: HashSet<Digest> = offered.map(|(digest, _)| *digest).collect();
            if !wanted.is_empty() {
                for digest in &wanted {
                    missing.remove(digest);
                }
                chosen.push((pack, wanted));
            }
        }
        match missing.keys().next() {
            Some(&digest) => tree.look_further(digest)?,
            None => return Ok(chosen),
        }
    }
}
