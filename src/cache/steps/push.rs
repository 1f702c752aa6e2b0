//! Sending the steps that a derivation ran or replayed.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Opened, StepList, StepSet, cut, fingerprint};
use crate::cache::object::{Object, QUICK};
use crate::cache::upload::Upload;
use crate::model::{Digest, Key};
use crate::step::Record;
use crate::store::{LinkedStep, Store};

pub fn push_steps(upload: &Upload, name: &str, key: Key) -> Result<()> {
    let Upload { remote, store, cancel, repair } = *upload;
    let (steps, name) = (store.steps_of(key)?, Digest::of(name.as_bytes()));
    for signer in BTreeSet::from_iter(steps.iter().map(|step| step.signer)) {
        let list = Object::StepList(name, signer);
        let listed = remote.read_hint::<StepList>(list, cancel)?.filter(|_| !repair).unwrap_or_default().records();
        let is_new = |step: &&LinkedStep| step.signer == signer && !listed.contains(&fingerprint(step.id));
        for mut steps in cut(steps.iter().filter(is_new).copied()) {
            let (set, opened) = assemble_set(store, name, &mut steps)?;
            if steps.is_empty() {
                continue;
            }
            let (id, trees) = (set.id(), opened.trees());
            upload.trees(trees.iter().map(|tree| ("steps", tree)))?;
            remote.upload(Object::StepSet(id), Object::StepSet(id).encode(&set, QUICK)?, cancel)?;
            let mut must_write = repair;
            remote.update(list, repair, cancel, |list: &mut StepList| {
                let listed = list.records();
                let is_there = list.0.iter().any(|(set, _)| *set == id)
                    || steps.iter().all(|step| listed.contains(&fingerprint(step.id)));
                let writes = std::mem::take(&mut must_write) || !is_there;
                if writes {
                    list.add(id, &steps);
                }
                Ok(writes)
            })?;
        }
    }
    Ok(())
}

/// Makes a set of `steps`, and holds its trees. Those that gc has taken something from are dropped from `steps`.
pub fn assemble_set(store: &Store, name: Digest, steps: &mut Vec<LinkedStep>) -> Result<(StepSet, Opened)> {
    let (batch, mut records) = (store.batch()?, Vec::new());
    for step in std::mem::take(steps) {
        let Some(envelope) = store.step(step.id)? else { continue };
        let files = Record::open(&envelope)?.files();
        if files.iter().map(|file| batch.has(file.digest())).collect::<Result<Vec<_>>>()?.iter().all(|&has| has) {
            records.push(envelope);
            steps.push(step);
        }
    }
    let set = StepSet { name, records };
    let opened = set.open(set.id())?;
    batch.put_directory(&opened.packed)?;
    batch.commit(&opened.trees())?;
    Ok((set, opened))
}
