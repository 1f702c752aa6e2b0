//! Uploads. Packs and frames wait in a folder, and enter the store by an ordinary pull, which checks them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cache::object::{Object, ReceiptEntry};
use crate::cache::pull::Pull;
use crate::cache::push::open_receipt;
use crate::cache::remote::Remote;
use crate::cache::steps::StepSet;
use crate::cache::transport::Folder;
use crate::cache::trouble::Trouble;
use crate::model::{Bundle, Cancel, Digest, Key, Provenance, Receipt, Signed, Tree};
use crate::store::{Frames, Scratch, Store};

/// How long a pack waits for the indexes that use it.
const WAITING_TIME: Duration = Duration::from_secs(6 * 3600);

pub struct Intake {
    waiting: Remote,
    last_sweep: Mutex<Instant>,
    _folder: Scratch,
}

impl Intake {
    pub fn new(store: &Store) -> Result<Self> {
        let folder = store.scratch()?;
        let waiting = Remote::new("uploads".into(), Box::new(Folder::new(folder.path())));
        Ok(Self { waiting, last_sweep: Mutex::new(Instant::now()), _folder: folder })
    }

    pub fn hint(&self, object: Object, cancel: &Cancel) -> Result<Option<Vec<u8>>> {
        self.waiting.download(object, cancel, |download| Ok(download.bytes))
    }

    pub fn take(&self, store: &Store, object: Object, bytes: &[u8], cancel: &Cancel) -> Result<()> {
        let damaged = |cause| Trouble::damaged(object, cause);
        match object {
            Object::Pack(_) | Object::Frame(..) | Object::Latest(_) => {
                self.waiting.upload(object, bytes.to_vec(), cancel)?;
                self.sweep(cancel)
            }
            Object::File(digest) => {
                let file = Frames { digest, size: object.decode(bytes).map_err(damaged)? };
                self.admit(store, digest, cancel, |pull| pull.file(file))?;
                let count = store.blob_info(digest)?.map_or(0, |blob| Frames { digest, size: blob.size }.count());
                (0..count).try_for_each(|index| self.waiting.delete(&Object::Frame(digest, index).path(), cancel))
            }
            Object::Tree(digest) | Object::Layer(digest) => self.admit(store, digest, cancel, |pull| {
                self.waiting.upload(object, bytes.to_vec(), cancel)?;
                pull.directory(digest, object).map(drop)
            }),
            Object::Receipt(..) => {
                let entry: ReceiptEntry = object.decode(bytes).map_err(damaged)?;
                store.add_receipt(&open_receipt(object, entry.receipt).map_err(damaged)?)
            }
            Object::Bundle(id) => {
                let (provenance, receipts) = open_bundle(id, bytes).map_err(damaged)?;
                store.add_receipts(&receipts)?;
                apart(store)?.add_provenance(&provenance)
            }
            Object::StepSet(id) => {
                let set: StepSet = object.decode(bytes).map_err(damaged)?;
                for ((command, files), record) in set.open(id).map_err(damaged)?.steps.iter().zip(&set.records) {
                    for file in files {
                        ensure!(store.has_blob(file.digest())?, Trouble::Missing(Object::File(file.digest())));
                    }
                    store.add_step(*command, record, files.iter().map(Tree::digest))?;
                    store.link_step(Key(set.name.0), set.name, record.id())?;
                }
                Ok(())
            }
            // The store's own records say all that these do.
            Object::Signers | Object::Catalogue(_) | Object::Page(_) | Object::StepList(..) => Ok(()),
        }
    }

    fn admit(
        &self,
        store: &Store,
        digest: Digest,
        cancel: &Cancel,
        run: impl FnOnce(&Pull) -> Result<()>,
    ) -> Result<()> {
        if store.has_blob(digest)? {
            return Ok(());
        }
        let store = &apart(store)?;
        run(&Pull { remote: &self.waiting, store, cancel, progress: &|_, _| {}, for_use: false })
    }

    fn sweep(&self, cancel: &Cancel) -> Result<()> {
        let mut last_sweep = self.last_sweep.lock().unwrap();
        if last_sweep.elapsed() < WAITING_TIME / 6 {
            return Ok(());
        }
        *last_sweep = Instant::now();
        let mut files = self.waiting.list(cancel)?;
        files.retain(|file| {
            let is_hint = matches!(Object::parse(&file.path), Some(Object::Latest(_)));
            !is_hint && file.modified.elapsed().is_ok_and(|age| age > WAITING_TIME)
        });
        files.iter().try_for_each(|file| self.waiting.delete(&file.path, cancel))
    }
}

fn open_bundle(id: Digest, bytes: &[u8]) -> Result<(Signed<Provenance>, Vec<Signed<Receipt>>)> {
    let object = Object::Bundle(id);
    let bundle = Bundle::decode(&object.decompress(bytes)?)?;
    let provenance = bundle.provenance.open::<Provenance>()?;
    ensure!(provenance.id() == id, "it holds another provenance");
    let receipts =
        bundle.receipts.into_iter().map(|receipt| open_receipt(object, receipt)).collect::<Result<Vec<_>>>()?;
    let ids: std::collections::HashSet<Digest> = receipts.iter().map(Signed::id).collect();
    for stage in &provenance.stages {
        ensure!(stage.receipt.is_none_or(|id| ids.contains(&id)), "it lacks the receipt of {:?}", stage.name);
    }
    Ok((provenance, receipts))
}

/// The store opened anew, so that what an upload holds is not kept from gc for as long as the server runs.
fn apart(store: &Store) -> Result<Store> {
    Store::open(store.root())
}
