//! Finding a record that holds, in the caches. Files are downloaded only once one does.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::{Opened, StepList, StepSet, fingerprint};
use crate::cache::Caches;
use crate::cache::index::PACKED_FILE;
use crate::cache::object::Object;
use crate::cache::source::Source;
use crate::cache::trouble::Trouble;
use crate::model::{Cancel, Digest, PublicKey, Tree};
use crate::once::OncePerKey;
use crate::step::Record;
use crate::store::Store;

/// What has been read of one cache's steps. A build asks once for each of thousands of commands.
#[derive(Default)]
pub struct StepMemory {
    /// For each name and signer, the sets that list each command, newest first.
    lists: OncePerKey<(Digest, PublicKey), HashMap<u64, Vec<Digest>>>,
    sets: OncePerKey<Digest, Option<Imported>>,
    packed_files: OncePerKey<Digest, bool>,
}

/// A set whose records are in the store.
struct Imported {
    /// Each record's command and id.
    steps: Vec<(Digest, Digest)>,
    packed: Tree,
}

impl Caches {
    /// The store may have dropped them.
    pub fn forget_imported_steps(&self) {
        for source in &self.sources {
            source.steps.lists.clear();
            source.steps.sets.clear();
            source.steps.packed_files.clear();
        }
    }

    /// Brings into the store, with its files, a trusted record of `command` that `holds`, from those
    /// that were pushed for derivations called `name`. False: there is none.
    pub fn import_step(
        &self,
        store: &Store,
        name: &str,
        command: Digest,
        holds: &dyn Fn(&Record) -> bool,
        cancel: &Cancel,
    ) -> Result<bool> {
        let name = Digest::of(name.as_bytes());
        for source in &self.sources {
            for signer in [store.signer()?.public_key()].into_iter().chain(self.trust.step_signers()) {
                let list = source.steps.lists.get((name, signer), || source.step_list(name, signer, cancel))?;
                for &id in list.get(&fingerprint(command)).into_iter().flatten() {
                    let set =
                        source.steps.sets.get(id, || source.or_miss(source.import_set(store, id, signer, cancel)))?;
                    let Some(Imported { steps, packed }) = &*set else { continue };
                    for &(_, record) in steps.iter().filter(|(other, _)| *other == command) {
                        if let Some(record) = store.step(record)?.as_ref().map(Record::open).transpose()?
                            && holds(&record)
                            && source.step_files(store, &record, packed, cancel)?
                        {
                            return Ok(true);
                        }
                    }
                }
            }
        }
        Ok(false)
    }
}

impl Source {
    fn step_list(&self, name: Digest, signer: PublicKey, cancel: &Cancel) -> Result<HashMap<u64, Vec<Digest>>> {
        let list: Option<StepList> = self.or_miss(self.remote.read(Object::StepList(name, signer), cancel))?;
        let mut sets = HashMap::<u64, Vec<Digest>>::new();
        for (set, steps) in list.unwrap_or_default().0 {
            for (command, _) in steps {
                let sets = sets.entry(command).or_default();
                if sets.last() != Some(&set) && sets.len() < super::SETS_PER_COMMAND {
                    sets.push(set);
                }
            }
        }
        Ok(sets)
    }

    fn import_set(&self, store: &Store, id: Digest, signer: PublicKey, cancel: &Cancel) -> Result<Option<Imported>> {
        let object = Object::StepSet(id);
        let found = self.remote.download(object, cancel, |download| {
            let set: StepSet = object.decode(&download.bytes)?;
            ensure!(set.records.iter().all(|record| record.signer == signer), "it holds another signer's record");
            Ok((set.open(id)?, set))
        })?;
        let (Opened { steps, packed, .. }, set) = found.ok_or(Trouble::Missing(object))?;
        let mut imported = Imported { steps: Vec::new(), packed: Tree::Directory(packed.digest()) };
        for ((command, files), record) in steps.into_iter().zip(&set.records) {
            store.add_step(command, record, files.iter().map(Tree::digest))?;
            imported.steps.push((command, record.id()));
        }
        Ok(Some(imported))
    }

    fn step_files(&self, store: &Store, record: &Record, packed: &Tree, cancel: &Cancel) -> Result<bool> {
        let fetch = |tree| self.fetch(store, tree, cancel, &|_, _| {});
        let files = record.files();
        for file in &files {
            let is_here = store.hold(file)?
                || match file {
                    Tree::File { size: ..=PACKED_FILE, .. } => {
                        *self.steps.packed_files.get(packed.digest(), || fetch(packed))?
                    }
                    large => fetch(large)?,
                };
            if !is_here {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
