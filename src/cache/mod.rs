//! Receipts and content at a URL, for other machines. store-schema/cache.md specifies the format.

mod trust;

use anyhow::{Result, ensure};

pub use trust::Trust;

use crate::model::{Bundle, Cancel, Digest, Key, Tree};
use crate::store::{Store, Subject};

/// The caches that a command reads, in the order in which they are tried. Threads may share it.
pub struct Caches {
    trust: Trust,
}

impl Caches {
    /// Does no I/O.
    pub fn open(urls: &[String], trust: Trust, _warn: Box<dyn Fn(String) + Send + Sync>) -> Result<Self> {
        ensure!(urls.is_empty(), "caches cannot be read yet");
        Ok(Self { trust })
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// Finds receipts for `key` by trusted signers, checks them and adds them to the store.
    /// Remote trouble is a warning and a miss.
    pub fn import_receipts(&self, _store: &Store, _key: Key, _cancel: &Cancel) -> Result<()> {
        Ok(())
    }

    /// Brings all of `tree` into the store and holds it, downloading only what the store lacks.
    /// False: no cache could supply it.
    pub fn fetch(
        &self,
        store: &Store,
        tree: &Tree,
        _cancel: &Cancel,
        _progress: &(dyn Fn(u64, Option<u64>) + Sync),
    ) -> Result<bool> {
        store.hold(tree)
    }

    /// What a bare digest is, if a cache has it.
    pub fn describe(&self, _digest: Digest, _cancel: &Cancel) -> Result<Option<Tree>> {
        Ok(None)
    }

    /// Every provenance by a trusted signer that `subject` is part of, with its receipts.
    pub fn find_provenance(&self, _store: &Store, _subject: &Subject, _cancel: &Cancel) -> Result<Vec<Bundle>> {
        Ok(Vec::new())
    }
}
