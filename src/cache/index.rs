//! A directory's index: its directories, and the packs that hold its small files.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use borsh::{BorshDeserialize, BorshSerialize};

use super::object::Object;
use super::remote::Remote;
use super::trouble::Trouble;
use crate::model::{Cancel, Digest, Directory, MAX_DEPTH, Tree, TreePath};
use crate::store::{FRAME_SIZE, FrameBuffer, Frames, Store, Transform, encode_frame};

/// Files up to this size travel in packs, and larger ones as frames.
pub(super) const PACKED_FILE: u64 = 4 << 20;
/// Bounds the bytes that a pack's list adds to an index that reuses it.
const PACK_FILES: usize = 16_384;

#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Index {
    /// For a layer: the directory whose index has everything that this one lacks.
    pub base: Option<Digest>,
    /// Encoded.
    pub directories: Vec<Vec<u8>>,
    pub packs: Vec<Pack>,
}

/// Files laid end to end, as their digests and sizes. This list names the pack, so whoever writes it
/// writes the same content.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Pack(pub Vec<(Digest, u32)>);

impl Pack {
    pub fn id(&self) -> Digest {
        Digest::derive("cairn pack v1", &borsh::to_vec(self).expect("writing to memory cannot fail"))
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(|&(_, size)| u64::from(size)).sum()
    }

    /// Cuts `files` into packs in their order, which keeps alike files together.
    pub fn cut(files: impl IntoIterator<Item = (Digest, u32)>) -> Vec<Self> {
        let (mut packs, mut room) = (Vec::<Self>::new(), 0);
        for (digest, size) in files {
            if packs.last().is_none_or(|pack| u64::from(size) > room || pack.0.len() == PACK_FILES) {
                packs.push(Self::default());
                room = FRAME_SIZE;
            }
            packs.last_mut().expect("one was just added").0.push((digest, size));
            room -= u64::from(size);
        }
        packs
    }

    pub fn encode(&self, store: &Store, level: i32, buffer: &mut FrameBuffer) -> Result<Vec<u8>> {
        self.0.iter().try_for_each(|&(digest, size)| store.copy_file(digest, size.into(), &mut **buffer))?;
        encode_frame(buffer, Transform::None, level)
    }

    /// Each file with its bytes. `plain` must be as long as the pack.
    pub fn split<'a>(&'a self, mut plain: &'a [u8]) -> impl Iterator<Item = (Digest, &'a [u8])> {
        self.0.iter().map(move |&(digest, size)| (digest, plain.split_off(..size as usize).unwrap_or_default()))
    }
}

/// Every distinct blob of a stored directory.
#[derive(Default)]
pub(super) struct Survey {
    pub directories: Vec<Digest>,
    pub packed: Vec<(Digest, u32)>,
    pub large: Vec<Frames>,
}

impl Survey {
    pub fn of(store: &Store, top: Digest) -> Result<Self> {
        let (mut survey, mut seen) = (Self::default(), HashSet::new());
        store.walk(&Tree::Directory(top), |_, tree| {
            let is_new = tree.blob().is_some_and(|digest| seen.insert(digest));
            match *tree {
                _ if !is_new => {}
                Tree::File { digest, size, .. } if size <= PACKED_FILE => survey.packed.push((digest, size as u32)),
                Tree::File { digest, size, .. } => survey.large.push(Frames { digest, size }),
                _ => survey.directories.push(tree.digest()),
            }
            Ok(is_new)
        })?;
        Ok(survey)
    }

    /// Roughly the bytes that its index and packs hold.
    pub fn weight(&self) -> u64 {
        const PER_BLOB: u64 = 100;
        self.packed.iter().map(|&(_, size)| PER_BLOB + u64::from(size)).sum::<u64>()
            + PER_BLOB * self.directories.len() as u64
    }

    pub fn without(&self, base: &Self) -> Self {
        let files = base.packed.iter().map(|(digest, _)| digest).chain(base.large.iter().map(|file| &file.digest));
        let known: HashSet<&Digest> = files.chain(&base.directories).collect();
        Self {
            directories: self.directories.iter().filter(|digest| !known.contains(digest)).copied().collect(),
            packed: self.packed.iter().filter(|(digest, _)| !known.contains(digest)).copied().collect(),
            large: self.large.iter().filter(|file| !known.contains(&file.digest)).copied().collect(),
        }
    }

    pub fn index(&self, store: &Store, base: Option<Digest>, packs: Vec<Pack>) -> Result<Index> {
        let directories = self.directories.iter().map(|&digest| store.read_blob(digest)).collect::<Result<_>>()?;
        Ok(Index { base, directories, packs })
    }
}

/// A directory as a cache describes it. A layer's base is downloaded only if something is not in the layer.
pub(super) struct RemoteTree<'a> {
    remote: &'a Remote,
    cancel: &'a Cancel,
    pub object: Object,
    unread_base: Option<Digest>,
    /// By the digests that they were found to have, so the cache cannot lie about them.
    directories: HashMap<Digest, Vec<u8>>,
    pub packs: Vec<Pack>,
}

impl<'a> RemoteTree<'a> {
    pub fn open(remote: &'a Remote, object: Object, cancel: &'a Cancel) -> Result<Option<Self>> {
        let Some(index) = remote.read::<Index>(object, cancel)? else { return Ok(None) };
        let unread_base = index.base.filter(|_| matches!(object, Object::Layer(_)));
        let mut tree = Self { remote, cancel, object, unread_base, directories: HashMap::new(), packs: Vec::new() };
        tree.take_in(index);
        Ok(Some(tree))
    }

    fn take_in(&mut self, index: Index) {
        self.directories
            .extend(index.directories.into_iter().map(|bytes| (Directory::digest_of_encoded(&bytes), bytes)));
        self.packs.extend(index.packs);
    }

    /// Reads the base, because `wanted` is in nothing that was read so far.
    pub fn look_further(&mut self, wanted: Digest) -> Result<()> {
        let Some(base) = self.unread_base.take() else {
            bail!(Trouble::damaged(self.object, format!("it does not list {wanted}")))
        };
        let index = self.remote.read(Object::Tree(base), self.cancel)?.ok_or(Trouble::Missing(Object::Tree(base)))?;
        self.take_in(index);
        Ok(())
    }

    pub fn directory(&mut self, digest: Digest) -> Result<Directory> {
        loop {
            match self.directories.get(&digest) {
                Some(bytes) => {
                    return Ok(Directory::decode(bytes).map_err(|cause| Trouble::damaged(self.object, cause))?);
                }
                None => self.look_further(digest)?,
            }
        }
    }

    /// Visits what is under `top`, parents first. `visit` says whether to look inside a directory, and no
    /// directory is looked into twice. Gives those that were, children first.
    pub fn walk(
        &mut self,
        top: Digest,
        mut visit: impl FnMut(&TreePath, &Tree) -> Result<bool>,
    ) -> Result<Vec<Digest>> {
        let mut walk = Walk { visit: &mut visit, path: TreePath::default(), seen: HashSet::new(), done: Vec::new() };
        self.walk_into(top, &mut walk)?;
        Ok(walk.done)
    }

    fn walk_into(&mut self, digest: Digest, walk: &mut Walk) -> Result<()> {
        let too_deep = || Trouble::damaged(self.object, format!("it is nested more than {MAX_DEPTH} folders deep"));
        ensure!(walk.path.0.len() <= MAX_DEPTH, too_deep());
        for (name, child) in self.directory(digest)?.0 {
            walk.path.0.push(name);
            if let (true, Tree::Directory(inner)) = ((walk.visit)(&walk.path, &child)?, child)
                && walk.seen.insert(inner)
            {
                self.walk_into(inner, walk)?;
            }
            walk.path.0.pop();
        }
        walk.done.push(digest);
        Ok(())
    }
}

struct Walk<'a> {
    visit: &'a mut dyn FnMut(&TreePath, &Tree) -> Result<bool>,
    path: TreePath,
    seen: HashSet<Digest>,
    done: Vec<Digest>,
}
