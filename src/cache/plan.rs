//! Deciding how a directory travels, so that what the cache has of it is not sent again.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::index::{Index, Pack, Survey};
use super::object::{Object, THOROUGH};
use super::remote::Remote;
use crate::model::{Cancel, Digest, Operation, Tree, input};
use crate::store::{Frames, Store};

/// Sharing less than this many bytes is not worth a request.
const WORTH_SHARING: u64 = 256 << 10;
/// How many patched trees are followed back in search of a base.
const PATCH_ANCESTORS: usize = 16;
/// How many inputs of one operation are tried as a base. Each try goes through the whole tree.
const INPUTS_TRIED: usize = 16;
/// How many packs are tried for one file. A licence may be in thousands.
const PACKS_TRIED: usize = 16;

pub(super) struct Plan {
    pub object: Object,
    /// The index, encoded.
    pub stored: Vec<u8>,
    pub new_packs: Vec<Pack>,
    pub large: Vec<Frames>,
    /// Where the next tree of the same name will look for this one.
    pub latest: Option<(Object, Digest)>,
}

/// Plans the directories of one upload, one after another, each knowing of those before it.
pub(super) struct Planner<'a> {
    store: &'a Store,
    remote: &'a Remote,
    cancel: &'a Cancel,
    /// Rely on nothing that the cache has.
    afresh: bool,
    /// Directories whose whole index is planned or was read, and whose packs are in `packs`.
    whole: HashSet<Digest>,
    packs: Vec<(Digest, Pack)>,
    pack_ids: HashSet<Digest>,
    /// The start of each packed file's digest, with the position in `packs` of a pack that has it.
    holders: BTreeSet<(u64, usize)>,
}

impl<'a> Planner<'a> {
    pub fn new(store: &'a Store, remote: &'a Remote, afresh: bool, cancel: &'a Cancel) -> Self {
        Self {
            store,
            remote,
            cancel,
            afresh,
            whole: HashSet::new(),
            packs: Vec::new(),
            pack_ids: HashSet::new(),
            holders: BTreeSet::new(),
        }
    }

    pub fn plan(&mut self, name: &str, top: Digest) -> Result<Plan> {
        let mut survey = Survey::of(self.store, top)?;
        let latest = Object::Latest(Digest::of(name.as_bytes()));
        let is_large = survey.weight() >= WORTH_SHARING;
        let mut base = None;
        if is_large && !self.afresh {
            let mut relatives = relatives(self.store, top)?;
            relatives.extend(self.remote.read_hint::<Digest>(latest, self.cancel)?);
            base = self.find_base(&mut survey, relatives)?;
        }
        let (mut packs, rest) = self.reuse_packs(&survey);
        let new_packs = Pack::cut(rest);
        packs.extend(new_packs.iter().cloned());
        self.offer(&new_packs);
        let object = if base.is_some() { Object::Layer(top) } else { Object::Tree(top) };
        if base.is_none() {
            self.whole.insert(top);
        }
        survey.packed = Vec::new();
        // In two statements, so that the index is freed before its bytes are compressed.
        let mut plain = borsh::to_vec(&survey.index(self.store, base, packs)?)?;
        let stored = object.compress(&mut plain, THOROUGH)?;
        let latest = (is_large && base.is_none()).then_some((latest, top));
        Ok(Plan { object, stored, new_packs, large: survey.large, latest })
    }

    /// Gives a relative that is nearly the same, and cuts `survey` down to what it adds. Failing that,
    /// learns the packs of those that may share something.
    fn find_base(&mut self, survey: &mut Survey, relatives: Vec<Digest>) -> Result<Option<Digest>> {
        let mut sharing = Vec::new();
        for relative in relatives {
            if !self.store.hold(&Tree::Directory(relative))? {
                sharing.push(relative);
                continue;
            }
            let other = Survey::of(self.store, relative)?;
            let added = survey.without(&other);
            if is_close(survey, &other, &added)
                && (self.whole.contains(&relative) || self.remote.has(Object::Tree(relative), self.cancel)?)
            {
                *survey = added;
                return Ok(Some(relative));
            }
            if survey.weight() - added.weight() >= WORTH_SHARING {
                sharing.push(relative);
            }
        }
        for relative in sharing {
            if !self.whole.contains(&relative)
                && let Some(index) = self.remote.read_hint::<Index>(Object::Tree(relative), self.cancel)?
            {
                self.whole.insert(relative);
                self.offer(&index.packs);
            }
        }
        Ok(None)
    }

    fn offer(&mut self, packs: &[Pack]) {
        for pack in packs.iter().filter(|pack| pack.size() >= WORTH_SHARING) {
            let (id, position) = (pack.id(), self.packs.len());
            if self.pack_ids.insert(id) {
                self.holders.extend(pack.0.iter().map(|(file, _)| (start_of(file), position)));
                self.packs.push((id, pack.clone()));
            }
        }
    }

    /// Known packs of which at least half is needed, so that a pull wastes little, and the files left over.
    fn reuse_packs(&self, survey: &Survey) -> (Vec<Pack>, Vec<(Digest, u32)>) {
        let mut missing: HashSet<&(Digest, u32)> = survey.packed.iter().collect();
        let mut reused = Vec::new();
        if survey.weight() >= WORTH_SHARING / 2 {
            let needed = |pack: &Pack, missing: &HashSet<_>| -> u64 {
                pack.0.iter().filter(|file| missing.contains(file)).map(|&(_, size)| u64::from(size)).sum()
            };
            let starts = survey.packed.iter().map(|(file, _)| start_of(file));
            let holders =
                starts.flat_map(|start| self.holders.range((start, 0)..=(start, usize::MAX)).take(PACKS_TRIED));
            let positions = BTreeSet::from_iter(holders.map(|&(_, position)| position));
            let mut best_first = Vec::from_iter(positions.into_iter().map(|position| &self.packs[position]));
            best_first.sort_by_cached_key(|(id, pack)| (std::cmp::Reverse(needed(pack, &missing)), *id));
            for (_, pack) in best_first {
                if needed(pack, &missing) * 2 >= pack.size() {
                    for file in &pack.0 {
                        missing.remove(file);
                    }
                    reused.push(pack.clone());
                }
            }
        }
        (reused, survey.packed.iter().filter(|file| missing.contains(file)).copied().collect())
    }
}

fn start_of(digest: &Digest) -> u64 {
    u64::from_le_bytes(digest.0.as_chunks().0[0])
}

/// Whether `tree` should be a layer on `base`: what they share is nine tenths of each.
pub(super) fn is_close(tree: &Survey, base: &Survey, added: &Survey) -> bool {
    let shared = tree.weight() - added.weight();
    shared >= WORTH_SHARING && shared * 10 >= tree.weight().max(base.weight()) * 9
}

/// The directories that built-in operations made `top` from, nearest first.
pub(super) fn relatives(store: &Store, top: Digest) -> Result<Vec<Digest>> {
    let (mut found, mut next) = (Vec::new(), Some(top));
    for _ in 0..PATCH_ANCESTORS {
        let Some(output) = next.take() else { break };
        for receipt in store.receipts_for_output(output)? {
            let (operation, inputs) = (&receipt.derivation.operation, &receipt.derivation.inputs);
            let sources = match operation {
                Operation::Patch { .. } | Operation::Select { .. } => Vec::from_iter(inputs.get(input::SOURCE)),
                Operation::Assemble => Vec::from_iter(inputs.values()),
                _ => Vec::new(),
            };
            for source in
                sources.into_iter().filter(|source| source.is_directory()).map(Tree::digest).take(INPUTS_TRIED)
            {
                if source != top && !found.contains(&source) {
                    found.push(source);
                    next = next.or(matches!(operation, Operation::Patch { .. }).then_some(source));
                }
            }
        }
    }
    Ok(found)
}
