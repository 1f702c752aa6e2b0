//! The objects of a cache, made from a store as they are asked for.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cache::catalogue::{Catalogue, Entry};
use crate::cache::index::{Pack, Survey};
use crate::cache::object::{Object, QUICK, ReceiptEntry};
use crate::cache::plan::{is_close, relatives};
use crate::cache::push::{encode_bundle, receipts_of};
use crate::cache::steps::{self, StepList, StepSet, assemble_set};
use crate::model::{Digest, Provenance, PublicKey, Signed};
use crate::store::{BlobInfo, FrameBuffer, Frames, LinkedStep, Store, Transform, encode_frame};

/// How long after its index was served a pack can be asked for.
const PACK_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct View {
    /// The packs of the indexes that were served, and when.
    packs: Mutex<HashMap<Digest, (Arc<Pack>, Instant)>>,
    /// The step sets of the lists that were served, with their derivation's name.
    step_sets: Mutex<HashMap<Digest, (Digest, Vec<LinkedStep>)>>,
    builds: Mutex<Builds>,
    /// For builds of which the store knows all that it will.
    entries: Mutex<HashMap<Digest, Entry>>,
}

/// What has been read of the store's provenance.
#[derive(Default)]
struct Builds {
    seen: HashSet<Digest>,
    in_order: Vec<(Digest, PublicKey)>,
    newest_with_receipt: HashMap<Digest, Digest>,
}

impl View {
    /// Says no to packs and layers, which exist only for those who have asked for an index.
    pub fn has(&self, store: &Store, object: Object) -> Result<bool> {
        Ok(match object {
            Object::Tree(digest) => blob(store, digest, true)?.is_some(),
            Object::File(digest) | Object::Frame(digest, _) => blob(store, digest, false)?.is_some(),
            Object::Pack(_) | Object::Layer(_) => false,
            _ => self.get(store, object)?.is_some(),
        })
    }

    pub fn get(&self, store: &Store, object: Object) -> Result<Option<Vec<u8>>> {
        match object {
            Object::Signers => object.encode(&store.signers()?, QUICK).map(Some),
            Object::Receipt(key, signer) => {
                let receipts = store.receipts_for_key(key)?;
                let Some(receipt) = receipts.iter().find(|receipt| receipt.signer() == signer) else { return Ok(None) };
                let bundle = self.builds(store, |builds| builds.newest_with_receipt.get(&receipt.id()).copied())?;
                object.encode(&ReceiptEntry { receipt: receipt.envelope().clone(), bundle }, QUICK).map(Some)
            }
            Object::Bundle(id) => {
                let Some(provenance) = store.provenance(id)? else { return Ok(None) };
                encode_bundle(store, &provenance, &receipts_of(store, &provenance)?, QUICK).map(Some)
            }
            Object::Catalogue(signer) => object.encode(&self.catalogue(store, signer)?, QUICK).map(Some),
            Object::Tree(top) | Object::Layer(top) => self.index(store, object, top),
            Object::Pack(id) => {
                let pack = self.packs.lock().unwrap().get(&id).map(|(pack, _)| pack.clone());
                pack.map(|pack| pack.encode(store, QUICK, &mut FrameBuffer::take(pack.size()))).transpose()
            }
            Object::File(digest) => {
                blob(store, digest, false)?.map(|file| object.encode(&file.size, QUICK)).transpose()
            }
            Object::Frame(digest, index) => {
                let file = blob(store, digest, false)?.map(|file| Frames { digest, size: file.size });
                let Some(file) = file.filter(|file| index < file.count()) else { return Ok(None) };
                let mut plain = FrameBuffer::take(file.size_of(index));
                store.read_frame(digest, index, &mut plain)?;
                encode_frame(&mut plain, Transform::None, QUICK).map(Some)
            }
            Object::StepList(name, signer) => object.encode(&self.step_list(store, name, signer)?, QUICK).map(Some),
            Object::StepSet(id) => {
                let Some((name, mut steps)) = self.step_sets.lock().unwrap().get(&id).cloned() else { return Ok(None) };
                // Opened anew, so that the set's files are not kept from gc for as long as the server runs.
                let (set, _) = assemble_set(&Store::open(store.root())?, name, &mut steps)?;
                (set.id() == id).then(|| object.encode(&set, QUICK)).transpose()
            }
            Object::Page(_) | Object::Latest(_) => Ok(None),
        }
    }

    fn index(&self, store: &Store, object: Object, top: Digest) -> Result<Option<Vec<u8>>> {
        if blob(store, top, true)?.is_none() {
            return Ok(None);
        }
        let (base, survey) = match object {
            Object::Layer(_) => match layer(store, top)? {
                Some((base, added)) => (Some(base), added),
                None => return Ok(None),
            },
            _ => (None, Survey::of(store, top)?),
        };
        let packs = Pack::cut(survey.packed.iter().copied());
        let mut offered = self.packs.lock().unwrap();
        offered.retain(|_, (_, served)| served.elapsed() < PACK_LIFETIME);
        offered.extend(packs.iter().map(|pack| (pack.id(), (Arc::new(pack.clone()), Instant::now()))));
        drop(offered);
        object.encode(&survey.index(store, base, packs)?, QUICK).map(Some)
    }

    fn step_list(&self, store: &Store, name: Digest, signer: PublicKey) -> Result<StepList> {
        let sets = steps::cut(store.steps_named(name)?.into_iter().filter(|step| step.signer == signer));
        let listed = sets.into_iter().rev().map(|steps| {
            let (id, entries) = (StepSet::id_of(name, steps.iter().map(|step| step.id)), StepList::entries(&steps));
            self.step_sets.lock().unwrap().insert(id, (name, steps));
            (id, entries)
        });
        Ok(StepList(listed.collect()))
    }

    fn builds<T>(&self, store: &Store, read: impl FnOnce(&Builds) -> T) -> Result<T> {
        let mut builds = self.builds.lock().unwrap();
        for id in store.provenance_ids()? {
            if builds.seen.insert(id)
                && let Some(provenance) = store.provenance(id)?
            {
                builds.in_order.push((id, provenance.signer()));
                builds
                    .newest_with_receipt
                    .extend(provenance.stages.iter().filter_map(|stage| Some((stage.receipt?, id))));
            }
        }
        Ok(read(&builds))
    }

    fn catalogue(&self, store: &Store, signer: PublicKey) -> Result<Catalogue> {
        let mut recent = Vec::new();
        for (id, _) in self.builds(store, |builds| builds.in_order.clone())?.into_iter().filter(|(_, by)| *by == signer)
        {
            let known = self.entries.lock().unwrap().get(&id).cloned();
            recent.extend(match known {
                None => store.provenance(id)?.map(|provenance| self.entry(store, &provenance)).transpose()?,
                known => known,
            });
        }
        Ok(Catalogue { pages: Vec::new(), recent })
    }

    fn entry(&self, store: &Store, provenance: &Signed<Provenance>) -> Result<Entry> {
        let entry = Entry::new(provenance.id(), &store.subjects(provenance)?);
        if store.unlisted_stages(provenance)?.is_empty() {
            self.entries.lock().unwrap().insert(provenance.id(), entry.clone());
        }
        Ok(entry)
    }
}

fn blob(store: &Store, digest: Digest, is_directory: bool) -> Result<Option<BlobInfo>> {
    Ok(store.blob_info(digest)?.filter(|blob| blob.is_directory == is_directory))
}

/// A directory that `top` was made from and is close to, and what `top` adds to it.
fn layer(store: &Store, top: Digest) -> Result<Option<(Digest, Survey)>> {
    let relatives = relatives(store, top)?;
    let survey = if relatives.is_empty() { return Ok(None) } else { Survey::of(store, top)? };
    for relative in relatives {
        if store.has_blob(relative)? {
            let other = Survey::of(store, relative)?;
            let added = survey.without(&other);
            if is_close(&survey, &other, &added) {
                return Ok(Some((relative, added)));
            }
        }
    }
    Ok(None)
}
