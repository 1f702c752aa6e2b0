//! Asking caches which builds a file may be part of.

use std::collections::HashSet;

use anyhow::Result;

use super::catalogue::Catalogue;
use super::object::Object;
use super::trouble::Trouble;
use super::{Caches, parallel};
use crate::model::{Bundle, Cancel};
use crate::store::{Store, Subject};

impl Caches {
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
