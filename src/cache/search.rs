//! Asking caches for builds: those that a file may be part of, or a target's latest.

use std::collections::HashSet;

use anyhow::Result;

use super::catalogue::Catalogue;
use super::object::Object;
use super::trouble::Trouble;
use super::{Caches, parallel};
use crate::model::{Bundle, Cancel, Provenance};
use crate::store::{Store, Subject};

/// How many of a signer's builds are looked at for a target's latest.
const RECENT_BUILDS: usize = 16;

impl Caches {
    /// A recent build of a target with this name, by a trusted signer. Its receipts are not checked.
    pub fn latest_build(&self, store: &Store, target: &str, cancel: &Cancel) -> Result<Option<Bundle>> {
        for source in &self.sources {
            for signer in self.trusted(store)? {
                let catalogue: Option<Catalogue> =
                    source.or_miss(source.remote.read(Object::Catalogue(signer), cancel))?;
                for id in catalogue.unwrap_or_default().builds().take(RECENT_BUILDS) {
                    let Some(bundle) = source.or_miss(source.remote.read_bundle(id, cancel))? else { continue };
                    let provenance = bundle.provenance.clone().open::<Provenance>();
                    if provenance.is_ok_and(|provenance| provenance.signer() == signer && provenance.target == target) {
                        return Ok(Some(bundle));
                    }
                }
            }
        }
        Ok(None)
    }

    /// The bundles that trusted signers' catalogues give for `subject`, each signer's newest first.
    /// They are only candidates: the caller checks their signatures, and that `subject` is in them.
    pub fn find_provenance(&self, store: &Store, subject: &Subject, cancel: &Cancel) -> Result<Vec<Bundle>> {
        let trusted = self.trusted(store)?;
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        for source in &self.sources {
            let remote = &source.remote;
            let ids =
                parallel::map(&trusted, |&signer| source.or_miss(Catalogue::search(remote, signer, subject, cancel)))?;
            let read = |id| Ok(Some(remote.read_bundle(id, cancel)?.ok_or(Trouble::Missing(Object::Bundle(id)))?));
            let unseen = ids.into_iter().flatten().filter(|id| !seen.contains(id));
            let bundles = parallel::map(unseen, |id| source.or_miss(read(id)))?;
            found.extend(bundles.into_iter().flatten().filter(|bundle| seen.insert(bundle.provenance.id())));
        }
        Ok(found)
    }
}
