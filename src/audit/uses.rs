//! The reverse question: what did this patch, package, digest or signing key go into?

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use crate::model::{Digest, Directory, Operation, Origin, Pin, Receipt, Signed, Stage};
use crate::store::Store;

/// Fewer digits could be a word.
const SHORTEST_PREFIX: usize = 8;

/// What is looked for. Whatever matches any of it counts.
pub struct Input {
    /// Of a stage, a patch or a package, or `PACKAGE=VERSION`.
    name: String,
    /// Digests, hashes, commits and keys, or their first digits.
    hex: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Use {
    /// Absent for the output of a build that never finished, as only provenance has names.
    pub name: Option<String>,
    pub digest: Digest,
    /// The targets that it is, or that it went into.
    pub targets: BTreeSet<String>,
    pub in_store: bool,
}

impl Input {
    /// `content` is the digest of the file that `text` names, if it names one.
    pub fn new(text: &str, content: Option<Digest>) -> Self {
        let name = text.trim();
        let is_hex = name.len() >= SHORTEST_PREFIX && name.chars().all(|digit| digit.is_ascii_hexdigit());
        let hex = content.map(|digest| digest.to_string()).into_iter().chain(is_hex.then(|| name.to_ascii_lowercase()));
        Self { name: name.to_owned(), hex: hex.collect() }
    }

    fn is(&self, hash: impl ToString) -> bool {
        self.hex.iter().any(|start| hash.to_string().starts_with(start))
    }

    fn is_in_receipt(&self, receipt: &Signed<Receipt>) -> bool {
        let is_pin = match &receipt.derivation.operation {
            Operation::Fetch(Pin::Sha256(hash)) => self.is(hash),
            Operation::Git { commit } => self.is(commit),
            _ => false,
        };
        is_pin
            || receipt.replayed_from.iter().chain([&receipt.signer()]).any(|key| self.is(key))
            || receipt.patches.iter().any(|patch| self.is(patch.digest) || patch.file.as_ref() == Some(&self.name))
            || receipt.derivation.inputs.values().any(|tree| self.is(tree.digest()))
    }

    fn is_stage(&self, stage: &Stage) -> bool {
        let is_origin = match &stage.origin {
            Some(Origin::Debian(file)) => {
                self.name == file.package || self.name.split_once('=') == Some((&file.package, &file.version))
            }
            Some(Origin::Url { urls }) => urls.contains(&self.name),
            Some(Origin::Git { url: place } | Origin::Local { path: place }) => *place == self.name,
            _ => false,
        };
        is_origin || stage.name == self.name || self.is(stage.output.digest())
    }
}

#[derive(Default)]
struct Search {
    uses: Vec<Use>,
    positions: HashMap<(Digest, Option<String>), usize>,
    /// The outputs of all stages that the input went into.
    reached: HashSet<Digest>,
}

impl Search {
    fn note(&mut self, digest: Digest, name: Option<&String>, target: Option<&String>) {
        let position = *self.positions.entry((digest, name.cloned())).or_insert(self.uses.len());
        if position == self.uses.len() {
            self.uses.push(Use { name: name.cloned(), digest, targets: BTreeSet::new(), in_store: false });
        }
        self.uses[position].targets.extend(target.cloned());
    }

    fn reach(&mut self, digest: Digest) {
        // Every build has an empty file or folder somewhere, and these carry nothing.
        if digest != Digest::of(b"") && digest != Directory::default().digest() {
            self.reached.insert(digest);
        }
    }
}

/// The outputs of targets and scripts that `input` went into, oldest first. Trust plays no part:
/// a key is asked about once it has lost it.
pub fn uses(store: &Store, input: &Input) -> Result<Vec<Use>> {
    let (mut matching, mut scripts) = (HashSet::new(), HashSet::new());
    store.each_receipt(|receipt| {
        matching.extend(input.is_in_receipt(&receipt).then(|| receipt.id()));
        scripts.extend(receipt.derivation.operation.script().map(|_| receipt.id()));
        Ok(())
    })?;

    let (mut search, mut in_provenance) = (Search::default(), HashSet::new());
    // One build's output may be given to another, as a profile is, and be recorded in either order.
    let mut given: HashSet<Digest> = HashSet::new();
    loop {
        let mut not_followed = HashSet::new();
        store.each_provenance(|provenance| {
            let mut went_into: Vec<bool> = Vec::new();
            for (position, stage) in provenance.stages.iter().enumerate() {
                let (digest, is_target) = (stage.output.digest(), position + 1 == provenance.stages.len());
                in_provenance.extend(stage.receipt);
                let is_reached = input.is_stage(stage)
                    || stage.receipt.map_or(given.contains(&digest), |id| matching.contains(&id))
                    || stage.inputs.values().any(|&input| went_into[input])
                    || (is_target && input.is(provenance.signer()));
                went_into.push(is_reached);
                if !is_reached {
                    not_followed.extend(stage.receipt.is_none().then_some(digest));
                    continue;
                }
                search.reach(digest);
                if is_target || stage.receipt.is_some_and(|id| scripts.contains(&id)) {
                    search.note(digest, Some(&stage.name), Some(&provenance.target));
                }
            }
            Ok(())
        })?;
        let known = given.len();
        given.extend(not_followed.intersection(&search.reached));
        if given.len() == known {
            break;
        }
    }

    store.each_receipt(|receipt| {
        let has_input = || receipt.derivation.inputs.values().any(|tree| search.reached.contains(&tree.digest()));
        if !in_provenance.contains(&receipt.id()) && (matching.contains(&receipt.id()) || has_input()) {
            search.reach(receipt.output.digest());
            if scripts.contains(&receipt.id()) {
                search.note(receipt.output.digest(), None, None);
            }
        }
        Ok(())
    })?;
    let named: HashSet<Digest> = search.uses.iter().filter(|one| one.name.is_some()).map(|one| one.digest).collect();
    search.uses.retain(|one| one.name.is_some() || !named.contains(&one.digest));
    search.uses.into_iter().map(|one| Ok(Use { in_store: store.has_blob(one.digest)?, ..one })).collect()
}
