//! gc for a folder or a bucket. Receipts, provenance and logs always stay. Nobody may push meanwhile.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;

use super::index::{Index, PACKED_FILE};
use super::object::{Object, ReceiptEntry};
use super::parallel;
use super::push::open_receipt;
use super::remote::Remote;
use super::steps::{StepList, StepSet};
use super::transport::{Connection, Listed, PARTIAL_FOLDER};
use super::trouble::Trouble;
use crate::model::{Cancel, Directory, Provenance, Tree};
use crate::store::{Frames, GcPolicy};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PruneReport {
    pub freed_bytes: u64,
    pub deleted_files: u64,
    pub kept_bytes: u64,
}

/// Why a tree is wanted, from the best reason to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Log,
    Source,
    Target,
    Stage,
    Steps,
}

struct Wanted {
    /// Kept together or not at all.
    trees: Vec<Tree>,
    step_set: Option<Object>,
    role: Role,
    pushed: SystemTime,
}

struct Pruning<'a> {
    remote: Remote,
    files: HashMap<Object, Listed>,
    cancel: &'a Cancel,
}

/// With no limit in `policy`, deletes only what no record refers to or what is incomplete.
pub fn prune(url: &str, connection: &Connection, policy: &GcPolicy, cancel: &Cancel) -> Result<PruneReport> {
    let remote = Remote::open(url, connection)?;
    let context = format!("cannot prune {}", remote.label);
    let (mut files, mut partial) = (HashMap::new(), Vec::new());
    for file in remote.list(cancel).context(context.clone())? {
        match Object::parse(&file.path) {
            Some(object) => drop(files.insert(object, file)),
            None if file.path.starts_with(&format!("{PARTIAL_FOLDER}/")) => partial.push(file),
            None => {}
        }
    }
    Pruning { remote, files, cancel }.run(&partial, policy).context(context)
}

fn is_content(object: Object) -> bool {
    matches!(
        object,
        Object::StepSet(_) | Object::Tree(_) | Object::Layer(_) | Object::File(_) | Object::Pack(_) | Object::Frame(..)
    )
}

impl Pruning<'_> {
    fn run(&self, partial: &[Listed], policy: &GcPolicy) -> Result<PruneReport> {
        let mut wanted = self.wanted()?;
        wanted.sort_by_key(|wanted| (wanted.role, Reverse(wanted.pushed)));
        let kept = self.mark(&wanted, policy)?;
        let size = |object| self.files[object].size;
        let dead = Vec::from_iter(self.files.keys().filter(|object| !kept.contains(object)));
        let report = PruneReport {
            freed_bytes: dead.iter().copied().map(size).chain(partial.iter().map(|file| file.size)).sum(),
            deleted_files: (dead.len() + partial.len()) as u64,
            kept_bytes: kept.iter().map(size).sum(),
        };
        if policy.dry_run {
            return Ok(report);
        }
        parallel::each(self.files.keys().filter(|object| matches!(object, Object::StepList(..))), |&list| {
            self.remote.update(list, true, self.cancel, |list: &mut StepList| {
                Ok(list.0.extract_if(.., |(set, _)| !kept.contains(&Object::StepSet(*set))).count() > 0)
            })
        })?;
        // The reverse of a push, so that a prune that is cut off leaves nothing that refers to what is gone.
        let turn = |object: &Object| match object {
            Object::StepSet(_) | Object::Layer(_) => 0,
            Object::Tree(_) => 1,
            Object::File(_) => 2,
            _ => 3,
        };
        for now in 0..4 {
            let paths = dead.iter().filter(|object| turn(object) == now).map(|object| object.path());
            parallel::each(paths, |path| self.remote.delete(&path, self.cancel))?;
        }
        parallel::each(partial, |file| self.remote.delete(&file.path, self.cancel))?;
        Ok(report)
    }

    /// Every tree that a record refers to. A record that cannot be read stops the prune.
    fn wanted(&self) -> Result<Vec<Wanted>> {
        let found = parallel::map(&self.files, |(&object, file)| {
            let (mut trees, mut receipts, pushed) = (Vec::new(), Vec::new(), file.modified);
            let damaged = |cause| Trouble::damaged(object, cause);
            match object {
                Object::Receipt(..) => {
                    receipts.extend(self.remote.read::<ReceiptEntry>(object, self.cancel)?.map(|entry| entry.receipt));
                }
                Object::Bundle(id) => {
                    let bundle = self.remote.read_bundle(id, self.cancel)?.ok_or(Trouble::Missing(object))?;
                    let provenance = bundle.provenance.open::<Provenance>().map_err(damaged)?;
                    let given = provenance.stages.iter().filter(|stage| stage.receipt.is_none());
                    trees.extend(given.map(|stage| (stage.output.clone(), Role::Stage)));
                    trees.push((provenance.output().clone(), Role::Target));
                    receipts = bundle.receipts;
                }
                Object::StepSet(id) => {
                    // One that is damaged is of no use to anyone, and goes.
                    let set = self.remote.read_hint::<StepSet>(object, self.cancel)?;
                    let trees = set.and_then(|set| set.open(id).ok()).map(|opened| opened.trees());
                    let wanted = trees.map(|trees| Wanted { trees, step_set: Some(object), role: Role::Steps, pushed });
                    return Ok(Vec::from_iter(wanted));
                }
                _ => {}
            }
            for envelope in receipts {
                let receipt = open_receipt(object, envelope).map_err(damaged)?;
                let role = if receipt.derivation.operation.is_download() { Role::Source } else { Role::Stage };
                trees.push((receipt.output.clone(), role));
                trees.extend(receipt.log.clone().map(|log| (log, Role::Log)));
            }
            Ok(trees
                .into_iter()
                .map(|(tree, role)| Wanted { trees: vec![tree], step_set: None, role, pushed })
                .collect())
        })?;
        Ok(found.into_iter().flatten().collect())
    }

    fn mark(&self, wanted: &[Wanted], policy: &GcPolicy) -> Result<HashSet<Object>> {
        let mut kept: HashSet<Object> = self.files.keys().copied().filter(|&object| !is_content(object)).collect();
        let mut size: u64 = kept.iter().map(|object| self.files[object].size).sum();
        let mut weighed = HashSet::new();
        for Wanted { trees, step_set, role, pushed } in wanted {
            let always = *role == Role::Log || (*role == Role::Source && !policy.sources);
            let is_old = policy.older_than.is_some_and(|limit| pushed.elapsed().is_ok_and(|age| age > limit));
            if (is_old && !always) || !weighed.insert((trees, step_set)) {
                continue;
            }
            let parts = trees.iter().filter(|tree| tree.blob().is_some()).map(|tree| self.parts(tree));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            if parts.iter().any(HashSet::is_empty) {
                continue;
            }
            let mut parts: HashSet<Object> = parts.into_iter().flatten().chain(*step_set).collect();
            parts.retain(|object| !kept.contains(object));
            let added: u64 = parts.iter().map(|object| self.files[object].size).sum();
            if always || policy.max_size.is_none_or(|limit| size + added <= limit) {
                size += added;
                kept.extend(parts);
            }
        }
        Ok(kept)
    }

    /// The objects that a pull of `tree` needs. None, unless the cache has them all.
    fn parts(&self, tree: &Tree) -> Result<HashSet<Object>> {
        let is_whole = |parts: &HashSet<Object>| parts.iter().all(|object| self.files.contains_key(object));
        let top = tree.digest();
        let mut parts = HashSet::new();
        if let Tree::File { size, .. } = *tree {
            self.add_file(Frames { digest: top, size }, &mut parts);
            return Ok(Some(parts).filter(is_whole).unwrap_or_default());
        }
        for index in [Object::Tree(top), Object::Layer(top)] {
            if self.add_index(index, &mut parts)? && is_whole(&parts) {
                break;
            }
            parts.clear();
        }
        Ok(parts)
    }

    fn add_file(&self, file: Frames, parts: &mut HashSet<Object>) {
        parts.insert(Object::File(file.digest));
        // One frame more than the cache has files is enough to find it incomplete.
        let count = file.count().min(self.files.len() as u64 + 1);
        parts.extend((0..count).map(|index| Object::Frame(file.digest, index)));
    }

    /// False: it is missing or damaged.
    fn add_index(&self, object: Object, parts: &mut HashSet<Object>) -> Result<bool> {
        if !self.files.contains_key(&object) {
            return Ok(false);
        }
        let Some(index) = self.remote.read_hint::<Index>(object, self.cancel)? else { return Ok(false) };
        parts.insert(object);
        parts.extend(index.packs.iter().map(|pack| Object::Pack(pack.id())));
        for bytes in &index.directories {
            let Ok(directory) = Directory::decode(bytes) else { return Ok(false) };
            for child in directory.0.into_values() {
                if let Tree::File { digest, size, .. } = child
                    && size > PACKED_FILE
                {
                    self.add_file(Frames { digest, size }, parts);
                }
            }
        }
        match (object, index.base) {
            (Object::Layer(_), Some(base)) => self.add_index(Object::Tree(base), parts),
            _ => Ok(true),
        }
    }
}
