//! Recorded steps in a cache. They travel in sets, and are found by the name of their derivation.

mod import;
mod push;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use borsh::{BorshDeserialize, BorshSerialize};

pub(super) use self::import::StepMemory;
pub(super) use self::push::{assemble_set, push_steps};
use super::index::PACKED_FILE;
use crate::model::{Digest, Directory, Envelope, Name, Tree};
use crate::step::Record;
use crate::store::LinkedStep;

/// A miss downloads every set that lists its command, so only this many do.
const SETS_PER_COMMAND: usize = 8;
const SET_RECORDS: usize = 256;
/// A set's records, which are compressed already, take at most this many bytes.
const SET_BYTES: u64 = 16 << 20;

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct StepSet {
    /// The digest of the derivation's name.
    pub name: Digest,
    pub records: Vec<Envelope>,
}

/// One signer's sets for one name, newest first, each with the fingerprints of its commands and records.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct StepList(pub Vec<(Digest, Vec<(u64, u64)>)>);

/// What a set's records are for, and what they restore.
#[derive(Default)]
pub(super) struct Opened {
    /// For each record, its command and its files.
    pub steps: Vec<(Digest, Vec<Tree>)>,
    /// The small files, each under its digest.
    pub packed: Directory,
    pub large: Vec<Tree>,
}

fn fingerprint(digest: Digest) -> u64 {
    u64::from_le_bytes(*digest.0.first_chunk().expect("32 bytes hold 8"))
}

impl StepSet {
    pub fn id(&self) -> Digest {
        Self::id_of(self.name, self.records.iter().map(Envelope::id))
    }

    pub fn id_of(name: Digest, records: impl Iterator<Item = Digest>) -> Digest {
        Digest::derive("cairn step set v1", &Vec::from_iter([name].into_iter().chain(records).flat_map(|id| id.0)))
    }

    /// Checks that this is the set called `id`, and every signature.
    pub fn open(&self, id: Digest) -> Result<Opened> {
        ensure!(self.id() == id, "its bytes do not match its name");
        let mut opened = Opened::default();
        for envelope in &self.records {
            let record = Record::open(envelope)?;
            for file in record.files() {
                if matches!(file, Tree::File { size: ..=PACKED_FILE, .. }) {
                    opened.packed.0.insert(Name::new(file.digest().to_string())?, file);
                } else {
                    opened.large.push(file);
                }
            }
            opened.steps.push((record.command, record.files()));
        }
        Ok(opened)
    }
}

impl Opened {
    /// All that must be in a cache before the set is.
    pub fn trees(&self) -> Vec<Tree> {
        self.large.iter().cloned().chain([Tree::Directory(self.packed.digest())]).collect()
    }
}

impl StepList {
    fn records(&self) -> HashSet<u64> {
        self.0.iter().flat_map(|(_, steps)| steps).map(|&(_, record)| record).collect()
    }

    /// Lists a set first, and forgets what that pushes out.
    pub fn add(&mut self, set: Digest, steps: &[LinkedStep]) {
        self.0.retain(|(other, _)| *other != set);
        self.0.insert(0, (set, Self::entries(steps)));
        let mut newer = HashMap::<u64, usize>::new();
        for (_, steps) in &mut self.0 {
            steps.retain(|(command, _)| newer.get(command).is_none_or(|&count| count < SETS_PER_COMMAND));
            for command in HashSet::<u64>::from_iter(steps.iter().map(|&(command, _)| command)) {
                *newer.entry(command).or_default() += 1;
            }
        }
        self.0.retain(|(_, steps)| !steps.is_empty());
    }

    pub fn entries(steps: &[LinkedStep]) -> Vec<(u64, u64)> {
        steps.iter().map(|step| (fingerprint(step.command), fingerprint(step.id))).collect()
    }
}

/// Cuts `steps` into sets. A record too large for any is left out.
pub(super) fn cut(steps: impl IntoIterator<Item = LinkedStep>) -> Vec<Vec<LinkedStep>> {
    let (mut sets, mut room) = (Vec::<Vec<_>>::new(), 0);
    for step in steps.into_iter().filter(|step| step.size <= SET_BYTES) {
        if sets.last().is_none_or(|set| step.size > room || set.len() == SET_RECORDS) {
            sets.push(Vec::new());
            room = SET_BYTES;
        }
        room -= step.size;
        sets.last_mut().expect("one was just added").push(step);
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PublicKey;

    #[test]
    fn a_command_stays_listed_in_its_newest_sets() {
        let step = |command, id| LinkedStep {
            id: Digest([id; 32]),
            command: Digest([command; 32]),
            signer: PublicKey([0; 32]),
            size: 1,
        };
        let mut list = StepList::default();
        list.add(Digest([0; 32]), &[step(1, 0), step(2, 100)]);
        for set in 1..20 {
            list.add(Digest([set; 32]), &[step(1, set)]);
        }
        let listed = Vec::from_iter(list.0.iter().map(|(set, steps)| (set.0[0], steps.len())));
        assert_eq!(listed, Vec::from_iter((12..20).rev().chain([0]).map(|set| (set, 1))));
    }
}
