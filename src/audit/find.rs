//! From a digest or a build id to the verified builds that it is part of.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};

use super::chain::{Chain, Receipts, Verifier};
use super::locate::Locator;
use crate::cache::Caches;
use crate::model::{Bundle, Cancel, Digest, Envelope, Fault, Provenance, Signed, Tree, TreePath};
use crate::store::{Store, Subject};

pub struct Finder<'a> {
    pub store: &'a Store,
    pub caches: &'a Caches,
    /// If there are any, builds are looked for nowhere else, so that they are checked as they stand.
    pub bundles: &'a [Bundle],
    pub cancel: &'a Cancel,
}

pub struct Found {
    /// Ends at the last stage that holds the subject.
    pub chain: Chain,
    pub path: TreePath,
    pub tree: Tree,
}

#[derive(Default)]
pub struct Answer {
    /// Builds whose target holds the subject come first; then the newest.
    pub found: Vec<Found>,
    /// Why each other build that claims it does not count.
    pub rejected: Vec<Fault>,
}

/// A build that holds the subject, not yet verified.
struct Claim {
    provenance: Signed<Provenance>,
    receipts: Receipts,
    top: usize,
    path: TreePath,
    tree: Tree,
}

impl Finder<'_> {
    pub fn find(&self, subject: &Subject) -> Result<Answer> {
        let mut verifier = Verifier::new(self.store, self.caches.trust())?;
        let mut claims = Vec::new();
        let mut remote = Vec::new();
        if self.bundles.is_empty() {
            let (ids, contents) = self.store.find_provenance(subject)?;
            let locator = Locator::new(&contents, subject)?;
            for envelope in ids.into_iter().filter_map(|id| self.store.provenance_envelope(id).transpose()) {
                let receipts = |provenance: &Provenance| self.store.receipt_envelopes(provenance);
                claims.push(claim(&mut verifier, &locator, envelope?, receipts).context("in the store"));
            }
            remote = self.caches.find_provenance(self.store, subject, self.cancel)?;
        }
        let place = if self.bundles.is_empty() { "in a cache" } else { "in the bundle" };
        for Bundle { provenance, receipts, contents } in remote.into_iter().chain(self.bundles.iter().cloned()) {
            let claimed = Locator::new(&contents, subject)
                .and_then(|locator| claim(&mut verifier, &locator, provenance, |_| Ok(receipts)));
            claims.push(claimed.context(place));
        }

        // Only now, so that the receipts of every build count as witnesses for each.
        let mut answer = Answer::default();
        for claim in claims.into_iter().filter_map(Result::transpose) {
            self.cancel.check()?;
            let verified = claim.and_then(|Claim { provenance, receipts, top, path, tree }| {
                let target = provenance.target.clone();
                let chain = verifier.verify(provenance, &receipts, top);
                Ok(Found {
                    chain: chain.with_context(|| format!("the build of {target} does not verify"))?,
                    path,
                    tree,
                })
            });
            match verified {
                Ok(found) => answer.found.push(found),
                Err(error) => answer.rejected.push(Fault::of(&error)),
            }
        }
        answer.found.sort_by_key(|found| !found.chain.is_whole());
        let mut seen = HashSet::new();
        answer.found.retain(|found| seen.insert(history(&found.chain)));
        Ok(answer)
    }

    /// A build in which a script made `digest`, for content that another build was only given.
    pub fn maker_of(&self, digest: Digest) -> Result<Option<Found>> {
        let is_made = |found: &Found| found.chain.links.iter().any(|link| link.script().is_some());
        Ok(self.find(&Subject::Digest(digest))?.found.into_iter().find(is_made))
    }
}

fn claim(
    verifier: &mut Verifier,
    locator: &Locator,
    envelope: Envelope,
    receipts: impl FnOnce(&Provenance) -> Result<Vec<Envelope>>,
) -> Result<Option<Claim>> {
    let provenance: Signed<Provenance> = envelope.open().context("a provenance was altered")?;
    for (top, stage) in provenance.stages.iter().enumerate().rev() {
        if let Some((path, tree)) = locator.find(&stage.output)? {
            let receipts = verifier.open(receipts(&provenance)?);
            return Ok(Some(Claim { provenance, receipts, top, path, tree }));
        }
    }
    Ok(None)
}

/// Equal for one build seen twice: in two places, or as a target and as a stage of another.
fn history(chain: &Chain) -> Digest {
    let stages = chain.links.iter().map(|link| &link.stage);
    let stages = BTreeSet::from_iter(stages.map(|stage| (&stage.name, stage.receipt, &stage.output)));
    let identity = (chain.provenance.signer(), &chain.provenance.options, stages);
    Digest::of(&serde_json::to_vec(&identity).expect("it has only string keys"))
}
