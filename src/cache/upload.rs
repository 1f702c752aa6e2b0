//! Sending content to a cache. Nothing is written before all that it refers to.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use anyhow::Result;

use super::index::Pack;
use super::object::{Object, THOROUGH};
use super::parallel;
use super::plan::{Plan, Planner};
use super::remote::Remote;
use crate::model::{Cancel, Tree};
use crate::store::{FrameBuffer, Frames, Store, Transform, encode_frame};

pub(super) struct Upload<'a> {
    pub remote: &'a Remote,
    pub store: &'a Store,
    pub cancel: &'a Cancel,
    /// Write everything, whether or not the cache seems to have it.
    pub repair: bool,
}

enum Piece<'a> {
    Pack(&'a Pack),
    Frame(Frames, u64, Transform),
}

impl Piece<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Pack(pack) => pack.size(),
            Self::Frame(file, index, _) => file.size_of(*index),
        }
    }
}

impl Upload<'_> {
    /// Sends each tree, under the name of its stage. Gives the names of those that neither side has.
    pub fn trees<'t>(&self, trees: impl IntoIterator<Item = (&'t str, &'t Tree)>) -> Result<Vec<&'t str>> {
        let mut seen = HashSet::new();
        let distinct = trees.into_iter().filter(|(_, tree)| tree.blob().is_some_and(|blob| seen.insert(blob)));
        let wanted = parallel::map(distinct, |(name, tree)| {
            let is_there = match *tree {
                Tree::Directory(digest) => self.has(Object::Tree(digest))? || self.has(Object::Layer(digest))?,
                _ => self.has(Object::File(tree.digest()))?,
            };
            Ok((!is_there).then_some((name, tree)))
        })?;

        let mut planner = Planner::new(self.store, self.remote, self.repair, self.cancel);
        let (mut plans, mut files, mut absent) = (Vec::new(), HashSet::new(), Vec::new());
        for (name, tree) in wanted.into_iter().flatten() {
            match *tree {
                _ if !self.store.hold(tree)? => absent.push(name),
                Tree::File { digest, size, .. } => drop(files.insert(Frames { digest, size })),
                _ => plans.push(planner.plan(name, tree.digest())?),
            }
        }
        drop(planner);
        let inner: HashSet<Frames> = plans.iter().flat_map(|plan| &plan.large).copied().collect();
        let inner = parallel::map(inner, |file| Ok((!self.has(Object::File(file.digest))?).then_some(file)))?;
        files.extend(inner.into_iter().flatten());

        self.pieces(&plans, &files)?;
        parallel::each(files, |file| self.remote.write(Object::File(file.digest), &file.size, self.cancel))?;
        let (layers, whole): (Vec<_>, _) = plans.into_iter().partition(|plan| matches!(plan.object, Object::Layer(_)));
        for plans in [whole, layers] {
            parallel::each(plans, |plan| {
                self.remote.upload(plan.object, plan.stored, self.cancel)?;
                plan.latest.map_or(Ok(()), |(latest, digest)| self.remote.write(latest, &digest, self.cancel))
            })?;
        }
        Ok(absent)
    }

    pub fn has(&self, object: Object) -> Result<bool> {
        Ok(!self.repair && self.remote.has(object, self.cancel)?)
    }

    fn pieces(&self, plans: &[Plan], files: &HashSet<Frames>) -> Result<()> {
        let packs: HashMap<_, _> =
            plans.iter().flat_map(|plan| &plan.new_packs).map(|pack| (pack.id(), pack)).collect();
        let frames = parallel::pieces(
            files,
            |file| file.size,
            |&file| {
                let transform = self.inspect(file)?;
                Ok((0..file.count()).map(move |index| Piece::Frame(file, index, transform)))
            },
        )?;
        let missing =
            parallel::map(packs.into_values().map(Piece::Pack).chain(frames.into_iter().flatten()), |piece| {
                // A push that was cut off has left some.
                let is_there = match piece {
                    Piece::Pack(pack) => self.has(Object::Pack(pack.id()))?,
                    Piece::Frame(file, index, _) => file.count() > 1 && self.has(Object::Frame(file.digest, index))?,
                };
                Ok((!is_there).then_some(piece))
            })?;
        parallel::pieces(missing.into_iter().flatten(), Piece::size, |piece| match piece {
            Piece::Pack(pack) => {
                let mut buffer = FrameBuffer::take(pack.size());
                self.remote.upload(
                    Object::Pack(pack.id()),
                    pack.encode(self.store, THOROUGH, &mut buffer)?,
                    self.cancel,
                )
            }
            Piece::Frame(file, index, transform) => {
                let mut buffer = FrameBuffer::take(file.size_of(index));
                self.store.read_frame(file.digest, index, &mut buffer)?;
                let stored = encode_frame(&mut buffer, transform, THOROUGH)?;
                self.remote.upload(Object::Frame(file.digest, index), stored, self.cancel)
            }
        })?;
        Ok(())
    }

    /// Reads all of a file before any of it is sent, so that no frame of a damaged one gets out.
    fn inspect(&self, file: Frames) -> Result<Transform> {
        let mut buffer = Vec::new();
        let mut reader = self.store.open_file(file.digest)?;
        let mut transform = None;
        while reader.by_ref().take(1 << 20).read_to_end(&mut buffer)? > 0 {
            self.cancel.check()?;
            transform.get_or_insert_with(|| Transform::suiting(&buffer));
            buffer.clear();
        }
        Ok(transform.unwrap_or(Transform::None))
    }
}
