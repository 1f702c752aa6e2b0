//! Finding a signer's builds by what is in them, without listing the cache.
//!
//! A catalogue is not signed and holds only fingerprints: it says where to look, and proves nothing.

use std::collections::BTreeSet;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};

use super::object::Object;
use super::parallel;
use super::remote::Remote;
use super::trouble::Trouble;
use crate::model::{Cancel, Digest, PublicKey};
use crate::store::Subject;

/// Past this many fingerprints the entries move to a page, so that what every push rewrites stays small.
const PAGE_FINGERPRINTS: usize = 65_536;

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Catalogue {
    /// Each page, with the provenance that it has entries for.
    pub pages: Vec<(Digest, Vec<Digest>)>,
    pub recent: Vec<Entry>,
}

#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub(super) struct Entry {
    provenance: Digest,
    /// The sorted fingerprints, each as its distance from the one before. Alike builds give alike runs.
    gaps: Vec<u32>,
}

fn fingerprint(subject: &Subject) -> u32 {
    let digest = match subject {
        Subject::Digest(digest) => *digest,
        Subject::BuildId(id) => Digest::of(id),
    };
    u32::from_le_bytes(*digest.0.first_chunk().expect("32 bytes hold 4"))
}

impl Entry {
    pub fn new(provenance: Digest, subjects: &BTreeSet<Subject>) -> Self {
        let sorted: BTreeSet<u32> = subjects.iter().map(fingerprint).collect();
        let gaps = sorted.into_iter().scan(0, |last, next| Some(next - std::mem::replace(last, next))).collect();
        Self { provenance, gaps }
    }

    fn may_hold(&self, subject: &Subject) -> bool {
        let (wanted, mut sum) = (fingerprint(subject), 0u32);
        self.gaps.iter().any(|&gap| {
            sum = sum.wrapping_add(gap);
            sum == wanted
        })
    }
}

impl Catalogue {
    pub fn lists(&self, provenance: Digest) -> bool {
        self.recent.iter().any(|entry| entry.provenance == provenance)
            || self.pages.iter().any(|(_, listed)| listed.contains(&provenance))
    }

    pub fn add(&mut self, entry: Entry, remote: &Remote, cancel: &Cancel) -> Result<()> {
        self.recent.push(entry);
        if self.recent.iter().map(|entry| entry.gaps.len()).sum::<usize>() > PAGE_FINGERPRINTS {
            let id = Digest::of(&borsh::to_vec(&self.recent)?);
            remote.write(Object::Page(id), &self.recent, cancel)?;
            self.pages.push((id, self.recent.drain(..).map(|entry| entry.provenance).collect()));
        }
        Ok(())
    }

    /// Newest first.
    pub fn builds(&self) -> impl Iterator<Item = Digest> {
        let older = self.pages.iter().flat_map(|(_, listed)| listed.iter().copied());
        older.chain(self.recent.iter().map(|entry| entry.provenance)).rev()
    }

    /// The ids of the provenance by `signer` that `subject` may be part of, newest first.
    pub fn search(remote: &Remote, signer: PublicKey, subject: &Subject, cancel: &Cancel) -> Result<Vec<Digest>> {
        let catalogue: Self = remote.read(Object::Catalogue(signer), cancel)?.unwrap_or_default();
        let matching = |entries: Vec<Entry>| {
            Vec::from_iter(entries.iter().filter(|entry| entry.may_hold(subject)).map(|entry| entry.provenance))
        };
        let mut found = parallel::map(catalogue.pages, |(id, _)| {
            Ok(matching(remote.read(Object::Page(id), cancel)?.ok_or(Trouble::Missing(Object::Page(id)))?))
        })?;
        found.push(matching(catalogue.recent));
        Ok(found.into_iter().flatten().rev().collect())
    }
}
