//! Publishing builds: content first, then the records that point at it. Nothing is signed here.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

use super::catalogue::{Catalogue, Entry};
use super::object::{Object, ReceiptEntry, THOROUGH};
use super::parallel;
use super::remote::{Remote, Traffic};
use super::steps::push_steps;
use super::transport::Connection;
use super::trouble::Trouble;
use super::upload::Upload;
use crate::model::{Bundle, Cancel, Digest, Envelope, Fault, Key, Provenance, PublicKey, Receipt, Signed};
use crate::store::Store;

#[derive(Clone, Copy, Debug, Default)]
pub struct PushOptions {
    /// Leave out the sources and the outputs of earlier stages. Their receipts and logs still go.
    pub target_only: bool,
    /// Send the steps that the stages ran or replayed, too.
    pub steps: bool,
    /// Write everything again, over what may be damaged.
    pub repair: bool,
}

/// A cache that is written to.
pub struct Destination {
    remote: Remote,
    options: PushOptions,
}

impl Destination {
    /// Does no I/O.
    pub fn open(url: &str, connection: &Connection, options: PushOptions) -> Result<Self> {
        Ok(Self { remote: Remote::open(url, connection)?, options })
    }

    /// The URL without its credentials.
    pub fn label(&self) -> &str {
        &self.remote.label
    }

    pub fn traffic(&self) -> Traffic {
        self.remote.traffic()
    }

    /// Sends stages of a build that is still going on, each with its name.
    pub fn push_stages(&self, store: &Store, stages: &[(String, Signed<Receipt>)], cancel: &Cancel) -> Result<()> {
        if stages.is_empty() {
            return Ok(());
        }
        self.pushing(store, cancel, |upload| {
            let outputs = stages.iter().map(|(name, receipt)| (name.as_str(), &receipt.output));
            let receipts = Vec::from_iter(stages.iter().map(|(_, receipt)| receipt.clone()));
            upload.trees(outputs.chain(receipts.iter().filter_map(|receipt| Some(("", receipt.log.as_ref()?)))))?;
            self.publish_receipts(&receipts, None, cancel)?;
            self.announce(receipts.iter().map(Signed::signer).collect(), cancel)
        })
    }

    /// Sends the steps that the derivation with this name and key has used so far, if steps are to be sent.
    pub fn push_steps(&self, store: &Store, name: &str, key: Key, cancel: &Cancel) -> Result<()> {
        if self.options.steps { self.pushing(store, cancel, |upload| push_steps(upload, name, key)) } else { Ok(()) }
    }

    /// Sends a build. Gives the names of the stages whose output neither the store nor the cache has.
    pub fn push(&self, store: &Store, provenance: &Signed<Provenance>, cancel: &Cancel) -> Result<Vec<String>> {
        ensure!(
            store.hold(provenance.output())?,
            Fault::new(format!("the store does not have the output of {}", provenance.target)).hint("build it first")
        );
        let receipts = receipts_of(store, provenance)?;
        let absent = self.pushing(store, cancel, |upload| {
            let first = if self.options.target_only { provenance.stages.len() - 1 } else { 0 };
            let outputs = provenance.stages[first..].iter().map(|stage| (stage.name.as_str(), &stage.output));
            let logs = receipts.iter().filter_map(|receipt| Some(("", receipt.log.as_ref()?)));
            let absent = upload.trees(outputs.chain(logs))?;

            let id = provenance.id();
            if !upload.has(Object::Bundle(id))? {
                self.remote.upload(
                    Object::Bundle(id),
                    encode_bundle(store, provenance, &receipts, THOROUGH)?,
                    cancel,
                )?;
            }
            self.publish_receipts(&receipts, Some(id), cancel)?;
            let catalogue = Object::Catalogue(provenance.signer());
            self.remote.update(catalogue, self.options.repair, cancel, |catalogue: &mut Catalogue| {
                if catalogue.lists(id) {
                    return Ok(false);
                }
                catalogue.add(Entry::new(id, &store.subjects(provenance)?), &self.remote, cancel).map(|()| true)
            })?;
            self.announce(receipts.iter().map(Signed::signer).chain([provenance.signer()]).collect(), cancel)?;
            Ok(absent.into_iter().filter(|name| !name.is_empty()).map(str::to_owned).collect())
        })?;
        let keys: HashMap<Digest, Key> = receipts.iter().map(|receipt| (receipt.id(), receipt.key)).collect();
        for stage in &provenance.stages {
            stage.receipt.map_or(Ok(()), |id| self.push_steps(store, &stage.name, keys[&id], cancel))?;
        }
        Ok(absent)
    }

    fn pushing<T>(&self, store: &Store, cancel: &Cancel, push: impl FnOnce(&Upload) -> Result<T>) -> Result<T> {
        self.remote.wake();
        push(&Upload { remote: &self.remote, store, cancel, repair: self.options.repair }).map_err(|error| {
            let is_damaged = Trouble::is_about_content(&error);
            let fault = Fault::of(&error.context(format!("cannot push to {}", self.remote.label)));
            if is_damaged { fault.hint("run `cairn push --repair`") } else { fault }.into()
        })
    }

    fn publish_receipts(&self, receipts: &[Signed<Receipt>], bundle: Option<Digest>, cancel: &Cancel) -> Result<()> {
        parallel::each(receipts, |receipt| {
            let object = Object::Receipt(receipt.key, receipt.signer());
            let is_as_good = |entry: ReceiptEntry| {
                (entry.bundle.is_some() || bundle.is_none())
                    && open_receipt(object, entry.receipt).is_ok_and(|there| {
                        there.output == receipt.output && there.replayed_from.is_subset(&receipt.replayed_from)
                    })
            };
            if self.remote.read_hint(object, cancel)?.is_some_and(is_as_good) {
                return Ok(());
            }
            self.remote.write(object, &ReceiptEntry { receipt: receipt.envelope().clone(), bundle }, cancel)
        })
    }

    fn announce(&self, signers: BTreeSet<PublicKey>, cancel: &Cancel) -> Result<()> {
        self.remote.update(Object::Signers, true, cancel, |known: &mut BTreeSet<PublicKey>| {
            let count = known.len();
            known.extend(&signers);
            Ok(known.len() > count)
        })
    }
}

/// Checks that a receipt is signed, and is the one that `object` names.
pub(super) fn open_receipt(object: Object, envelope: Envelope) -> Result<Signed<Receipt>> {
    let receipt = envelope.open::<Receipt>()?;
    receipt.check_key()?;
    let is_elsewhere =
        matches!(object, Object::Receipt(..)) && object != Object::Receipt(receipt.key, receipt.signer());
    ensure!(!is_elsewhere, "it is a receipt for another key or by another signer");
    Ok(receipt)
}

/// Each receipt that `provenance` names, once.
pub(super) fn receipts_of(store: &Store, provenance: &Provenance) -> Result<Vec<Signed<Receipt>>> {
    let mut seen = BTreeSet::new();
    let named =
        provenance.stages.iter().filter_map(|stage| Some((stage, stage.receipt.filter(|&id| seen.insert(id))?)));
    named
        .map(|(stage, id)| store.receipt(id)?.with_context(|| format!("the store has no receipt for {:?}", stage.name)))
        .collect()
}

pub(super) fn encode_bundle(
    store: &Store,
    provenance: &Signed<Provenance>,
    receipts: &[Signed<Receipt>],
    level: i32,
) -> Result<Vec<u8>> {
    let receipts = receipts.iter().map(|receipt| receipt.envelope().clone()).collect();
    let bundle = Bundle { provenance: provenance.envelope().clone(), receipts, contents: store.contents(provenance)? };
    Object::Bundle(provenance.id()).compress(&mut bundle.encode(), level)
}
