//! Whose word counts, and how many builders must agree.

use std::collections::BTreeSet;

use crate::model::{PublicKey, Receipt, Signed};

#[derive(Clone, Debug, Default)]
pub struct Trust {
    pub keys: BTreeSet<PublicKey>,
    /// How many independent builders must agree on an output that was not built here. 0 means 1.
    pub min_signers: usize,
}

impl Trust {
    /// `receipts` are one key's, in the store's order of preference. `own` is always trusted.
    /// None: nothing here counts.
    pub fn choose(&self, own: PublicKey, receipts: &[Signed<Receipt>]) -> Option<Signed<Receipt>> {
        let trusted = || receipts.iter().filter(|receipt| self.strangers(own, receipt).is_empty());
        let is_enough = |candidate: &&Signed<Receipt>| {
            let agreeing = trusted().filter(|other| other.output == candidate.output).map(builders);
            let built_here = candidate.signer() == own && candidate.replayed_from.is_empty();
            built_here || has_disjoint(&Vec::from_iter(agreeing), self.min_signers, &BTreeSet::new())
        };
        trusted().find(is_enough).cloned()
    }

    /// The other builders whose steps may be replayed. A step has one signer, which is too few if more must agree.
    pub fn step_signers(&self) -> BTreeSet<PublicKey> {
        if self.min_signers > 1 { BTreeSet::new() } else { self.keys.clone() }
    }

    /// The keys that `receipt` lacks in order to count.
    /// Another builder answers for the steps that it replayed. This one does only while it trusts their signers.
    pub fn strangers(&self, own: PublicKey, receipt: &Signed<Receipt>) -> BTreeSet<PublicKey> {
        if receipt.signer() == own {
            &receipt.replayed_from - &self.keys
        } else {
            &BTreeSet::from([receipt.signer()]) - &self.keys
        }
    }
}

/// Everyone whose work is in the output.
fn builders(receipt: &Signed<Receipt>) -> BTreeSet<PublicKey> {
    receipt.replayed_from.iter().copied().chain([receipt.signer()]).collect()
}

/// Whether `count` of `sets` share no member with each other or with `taken`.
fn has_disjoint(sets: &[BTreeSet<PublicKey>], count: usize, taken: &BTreeSet<PublicKey>) -> bool {
    count == 0
        || sets.iter().enumerate().any(|(position, set)| {
            set.is_disjoint(taken) && has_disjoint(&sets[position + 1..], count - 1, &(taken | set))
        })
}
