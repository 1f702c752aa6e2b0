//! Provenance bundles for a release, each checked as its readers will check it.

use anyhow::{Context, Result};

use super::rebuild::obtain;
use super::summary::distinct_sources;
use super::{Chain, Finder, Found, SourceKind};
use crate::build::Builder;
use crate::model::{Bundle, Cancel, Contents, Digest, Provenance, Signed};
use crate::store::{Store, Subject};

/// The bundle of the provenance `id`, and the build that it shows.
pub fn bundle(builder: &Builder, id: Digest, cancel: &Cancel) -> Result<(Bundle, Found)> {
    let store = builder.store;
    let provenance = store.provenance(id)?.context("the store has no such provenance")?;
    let mut bundles = [without_contents(store, &provenance)?];
    let finder = Finder { store, caches: builder.caches, bundles: &bundles, cancel };
    let mut answer = finder.find(&Subject::Digest(provenance.output().digest()))?;
    if let Some(fault) = answer.rejected.pop() {
        return Err(fault.into());
    }
    let found = answer.found.pop().context("the provenance does not lead to its own output")?;
    // A substituted archive comes without the tree that it packs.
    loop {
        let unlisted = store.unlisted_stages(&provenance)?;
        if unlisted.is_empty() {
            break;
        }
        obtain(builder, &found.chain, &unlisted, cancel)?;
        store.index_outputs(&provenance)?;
    }
    bundles[0].contents = store.contents(&provenance)?;
    let [bundle] = bundles;
    Ok((bundle, found))
}

/// The bundles of the other builds that made what `chain` was given with `-D`, such as a pinned profile.
pub fn makers_of_supplied(finder: &Finder, chain: &Chain) -> Result<Vec<Bundle>> {
    let mut bundles = Vec::new();
    for source in distinct_sources(chain).into_iter().filter(|source| source.kind == SourceKind::Supplied) {
        let Some(Found { chain, .. }) = finder.maker_of(source.digest)? else { continue };
        let (subject, id) = (Subject::Digest(source.digest), chain.provenance.id());
        let (in_store, contents) = finder.store.find_provenance(&subject)?;
        if in_store.contains(&id) {
            bundles.push(Bundle { contents, ..without_contents(finder.store, &chain.provenance)? });
        } else {
            let cached = finder.caches.find_provenance(finder.store, &subject, finder.cancel)?;
            bundles.extend(cached.into_iter().find(|bundle| bundle.provenance.id() == id));
        }
    }
    Ok(bundles)
}

fn without_contents(store: &Store, provenance: &Signed<Provenance>) -> Result<Bundle> {
    let receipts = store.receipt_envelopes(provenance)?;
    Ok(Bundle { provenance: provenance.envelope().clone(), receipts, contents: Contents::default() })
}
