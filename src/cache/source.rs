//! One cache that is read from: its receipts, and what has been said about it so far.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;

use super::object::{Object, ReceiptEntry};
use super::parallel;
use super::pull::{Progress, Pull};
use super::push::open_receipt;
use super::remote::Remote;
use super::steps::StepMemory;
use super::trouble::Trouble;
use crate::model::{Cancel, Digest, Key, PublicKey, Receipt, Signed, Tree};
use crate::store::Store;

/// A broken cache says so a few times, and not once for each of a build's stages.
const MOST_WARNINGS: usize = 5;
/// How many signers that are not trusted are asked about each miss.
const MOST_STRANGERS: usize = 8;

pub(super) type Warn = Arc<dyn Fn(String) + Send + Sync>;

pub(super) struct Source {
    pub remote: Remote,
    /// The receipts that were new to the store.
    pub imported: Mutex<HashSet<Digest>>,
    pub steps: StepMemory,
    warn: Warn,
    warned: Mutex<HashSet<String>>,
    signers: OnceLock<BTreeSet<PublicKey>>,
    reported_strangers: Mutex<BTreeSet<PublicKey>>,
    /// Each is locked while it is being imported, and then says whether it was.
    bundles: Mutex<HashMap<Digest, Arc<Mutex<bool>>>>,
}

impl Source {
    pub fn new(remote: Remote, warn: Warn) -> Self {
        Self {
            remote,
            imported: Mutex::default(),
            steps: StepMemory::default(),
            warn,
            warned: Mutex::default(),
            signers: OnceLock::new(),
            reported_strangers: Mutex::default(),
            bundles: Mutex::default(),
        }
    }

    fn warn(&self, problem: String) {
        let mut warned = self.warned.lock().unwrap();
        if warned.len() < MOST_WARNINGS && warned.insert(problem.clone()) {
            (self.warn)(format!("cache {}: {problem}", self.remote.label));
        }
    }

    /// Turns trouble at the cache's end into a warning and a miss.
    pub fn or_miss<T: Default>(&self, result: Result<T>) -> Result<T> {
        result.or_else(|error| {
            self.warn(Trouble::of(&error).map(Trouble::to_string).ok_or(error)?);
            Ok(T::default())
        })
    }

    pub fn fetch(&self, store: &Store, tree: &Tree, cancel: &Cancel, progress: Progress) -> Result<bool> {
        Ok(store.hold(tree)?
            || self.or_miss(Pull { remote: &self.remote, store, cancel, progress, for_use: true }.tree(tree))?)
    }

    /// Adds to the store what `trusted` signed for `key`, and for the other stages of the same builds.
    /// False: there was nothing.
    pub fn import_receipts(
        &self,
        store: &Store,
        key: Key,
        trusted: &BTreeSet<PublicKey>,
        cancel: &Cancel,
    ) -> Result<bool> {
        let found = parallel::map(trusted, |&signer| {
            let Some((receipt, bundle)) = self.or_miss(self.receipt(key, signer, cancel))? else { return Ok(false) };
            // The bundle first: its receipts go together, and the store prefers the oldest.
            if let Some(bundle) = bundle {
                self.import_bundle(store, bundle, trusted, cancel)?;
            }
            self.add(store, vec![receipt]).map(|()| true)
        })?;
        Ok(found.contains(&true))
    }

    fn receipt(
        &self,
        key: Key,
        signer: PublicKey,
        cancel: &Cancel,
    ) -> Result<Option<(Signed<Receipt>, Option<Digest>)>> {
        let object = Object::Receipt(key, signer);
        self.remote.download(object, cancel, |download| {
            let entry: ReceiptEntry = object.decode(&download.bytes)?;
            Ok((open_receipt(object, entry.receipt)?, entry.bundle))
        })
    }

    fn import_bundle(&self, store: &Store, id: Digest, trusted: &BTreeSet<PublicKey>, cancel: &Cancel) -> Result<()> {
        let turn = self.bundles.lock().unwrap().entry(id).or_default().clone();
        let mut is_done = turn.lock().unwrap();
        if std::mem::replace(&mut *is_done, true) {
            return Ok(());
        }
        let Some(bundle) = self.or_miss(self.remote.read_bundle(id, cancel))? else { return Ok(()) };
        let mut receipts = Vec::new();
        for envelope in bundle.receipts.into_iter().filter(|envelope| trusted.contains(&envelope.signer)) {
            match open_receipt(Object::Bundle(id), envelope) {
                Ok(receipt) => receipts.push(receipt),
                Err(cause) => {
                    self.warn(Trouble::damaged(Object::Bundle(id), cause.context("a receipt in it")).to_string())
                }
            }
        }
        self.add(store, receipts)
    }

    fn add(&self, store: &Store, receipts: Vec<Signed<Receipt>>) -> Result<()> {
        let mut fresh = Vec::new();
        for receipt in receipts {
            fresh.extend(store.receipt(receipt.id())?.is_none().then_some(receipt));
        }
        self.imported.lock().unwrap().extend(fresh.iter().map(Signed::id));
        store.add_receipts(&fresh)
    }

    /// Says, once for each, which signers outside `trusted` have `key` here.
    pub fn report_strangers(&self, key: Key, trusted: &BTreeSet<PublicKey>, cancel: &Cancel) -> Result<()> {
        // The build does not depend on this advice, so its failures are not reported.
        let signers =
            self.signers.get_or_init(|| self.remote.read(Object::Signers, cancel).ok().flatten().unwrap_or_default());
        let strangers = &(signers - trusted) - &self.reported_strangers.lock().unwrap();
        parallel::each(strangers.into_iter().take(MOST_STRANGERS), |signer| {
            if let Ok(Some(_)) = self.receipt(key, signer, cancel)
                && self.reported_strangers.lock().unwrap().insert(signer)
            {
                let label = &self.remote.label;
                (self.warn)(format!(
                    "cache {label} has a result by a signer who is not trusted; if you trust them, add --trust {signer}"
                ));
            }
            cancel.check()
        })
    }
}
