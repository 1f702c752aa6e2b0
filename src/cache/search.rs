//! Asking caches which builds a file is part of. Their answers are checked, since no catalogue is signed.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::catalogue::Catalogue;
use super::index::RemoteTree;
use super::object::Object;
use super::remote::Remote;
use super::trouble::Trouble;
use super::{Caches, parallel};
use crate::model::{Bundle, Cancel, Digest, Provenance, Signed, Tree, TreePath};
use crate::store::{Store, Subject};

impl Caches {
    /// Every provenance by a trusted signer in which a stage's output is `subject` or the target holds it,
    /// newest first. The provenance's signature and the match are checked; the receipts are not.
    /// To check a build id, the target is brought into the store.
    pub fn find_provenance(&self, store: &Store, subject: &Subject, cancel: &Cancel) -> Result<Vec<Bundle>> {
        let mut holds = HashMap::new();
        let mut found = Vec::new();
        for (provenance, bundle) in self.candidates(store, subject, cancel)? {
            let target = provenance.output();
            let is_stage = provenance.stages.iter().any(|stage| *subject == Subject::Digest(stage.output.digest()));
            if !is_stage && !holds.contains_key(target) {
                let is_inside = match subject {
                    Subject::Digest(digest) => !self.paths_in(target, *digest, cancel)?.is_empty(),
                    Subject::BuildId(_) => {
                        self.fetch(store, target, cancel, &|_, _| {})? && store.subjects(&provenance)?.contains(subject)
                    }
                };
                holds.insert(target.clone(), is_inside);
            }
            if is_stage || holds[target] {
                found.push(bundle);
            }
        }
        Ok(found)
    }

    fn candidates(
        &self,
        store: &Store,
        subject: &Subject,
        cancel: &Cancel,
    ) -> Result<Vec<(Signed<Provenance>, Bundle)>> {
        let trusted = self.trusted(store)?;
        let (mut seen, mut candidates) = (HashSet::new(), Vec::new());
        for source in &self.sources {
            let remote = &source.remote;
            let ids =
                parallel::map(&trusted, |&signer| source.or_miss(Catalogue::search(remote, signer, subject, cancel)))?;
            let read = |id| {
                let object = Object::Bundle(id);
                let bundle = remote.read_bundle(id, cancel)?.ok_or(Trouble::Missing(object))?;
                let provenance =
                    bundle.provenance.clone().open::<Provenance>().map_err(|cause| Trouble::damaged(object, cause))?;
                Ok(trusted.contains(&provenance.signer()).then_some((provenance, bundle)))
            };
            let unseen = ids.into_iter().flatten().filter(|id| !seen.contains(id));
            let read = parallel::map(unseen, |id| source.or_miss(read(id)))?;
            candidates.extend(read.into_iter().flatten().filter(|(provenance, _)| seen.insert(provenance.id())));
        }
        Ok(candidates)
    }

    /// Where `top` holds a file or folder with `digest`, found without downloading any file.
    /// Of two equal folders, only the first is looked into.
    pub fn paths_in(&self, top: &Tree, digest: Digest, cancel: &Cancel) -> Result<Vec<TreePath>> {
        let Tree::Directory(top) = *top else { return Ok(Vec::new()) };
        for source in &self.sources {
            for index in [Object::Tree(top), Object::Layer(top), Object::Outline(top)] {
                if let Some(paths) = source.or_miss(paths_in(&source.remote, index, top, digest, cancel))? {
                    return Ok(paths);
                }
            }
        }
        Ok(Vec::new())
    }
}

fn paths_in(
    remote: &Remote,
    index: Object,
    top: Digest,
    wanted: Digest,
    cancel: &Cancel,
) -> Result<Option<Vec<TreePath>>> {
    let Some(mut tree) = RemoteTree::open(remote, index, cancel)? else { return Ok(None) };
    let mut paths = Vec::new();
    tree.walk(top, |path, child| {
        paths.extend((child.blob() == Some(wanted)).then(|| path.clone()));
        Ok(true)
    })?;
    Ok(Some(paths))
}
