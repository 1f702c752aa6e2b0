//! Receipts and content at a URL, for other machines. store-schema/cache.md specifies the format.

mod catalogue;
mod index;
mod object;
pub(crate) mod parallel;
mod plan;
mod prune;
mod pull;
mod push;
mod remote;
mod search;
mod serve;
mod source;
mod steps;
mod transport;
mod trouble;
mod trust;
mod upload;

use std::collections::BTreeSet;

use anyhow::Result;

pub use prune::{PruneReport, prune};
pub use pull::Progress;
pub use push::{Destination, PushOptions};
pub use remote::Traffic;
pub use serve::serve;
pub(crate) use transport::network;
pub use transport::{Connection, is_folder};
pub use trust::Trust;

use self::object::Object;
use self::remote::Remote;
use self::source::{Source, Warn};
use crate::model::{Cancel, Digest, Key, PublicKey, Tree};
use crate::store::Store;

/// The caches that a command reads, in the order in which they are tried. Threads may share it.
/// Trouble at a cache's end is a warning and a miss.
#[derive(Default)]
pub struct Caches {
    sources: Vec<Source>,
    trust: Trust,
}

impl Caches {
    /// Does no I/O.
    pub fn open(
        urls: &[String],
        connection: &Connection,
        trust: Trust,
        warn: Box<dyn Fn(String) + Send + Sync>,
    ) -> Result<Self> {
        let warn = Warn::from(warn);
        let sources = urls.iter().map(|url| Ok(Source::new(Remote::open(url, connection)?, warn.clone())));
        Ok(Self { sources: sources.collect::<Result<_>>()?, trust })
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// Whether this process got the receipt with this id from a cache.
    pub fn has_imported(&self, receipt: Digest) -> bool {
        self.sources.iter().any(|source| source.imported.lock().unwrap().contains(&receipt))
    }

    fn trusted(&self, store: &Store) -> Result<BTreeSet<PublicKey>> {
        Ok(self.trust.keys.iter().copied().chain([store.signer()?.public_key()]).collect())
    }

    /// Finds receipts for `key` by trusted signers, checks them and adds them to the store.
    /// Those of the builds that they were part of come along, to save asking for each.
    pub fn import_receipts(&self, store: &Store, key: Key, cancel: &Cancel) -> Result<()> {
        let (own, trusted) = (store.signer()?.public_key(), self.trusted(store)?);
        let is_settled = || anyhow::Ok(self.trust.choose(own, &store.receipts_for_key(key)?).is_some());
        // It may have come along with another while this look-up waited its turn.
        if is_settled()? {
            return Ok(());
        }
        for source in &self.sources {
            if source.import_receipts(store, key, &trusted, cancel)? && is_settled()? {
                return Ok(());
            }
        }
        self.sources.iter().try_for_each(|source| source.report_strangers(key, &trusted, cancel))
    }

    /// Brings all of `tree` into the store and holds it, downloading only what the store lacks.
    /// False: no cache could supply it.
    pub fn fetch(&self, store: &Store, tree: &Tree, cancel: &Cancel, progress: Progress) -> Result<bool> {
        for source in &self.sources {
            if source.fetch(store, tree, cancel, progress)? {
                return Ok(true);
            }
        }
        store.hold(tree)
    }

    /// What a bare digest is, if a cache has it. Fetching it shows whether that was true.
    pub fn describe(&self, digest: Digest, cancel: &Cancel) -> Result<Option<Tree>> {
        let ask = |remote: &Remote| {
            if let Some(size) = remote.read(Object::File(digest), cancel)? {
                return Ok(Some(Tree::File { digest, size, executable: false }));
            }
            let is_there = remote.has(Object::Tree(digest), cancel)? || remote.has(Object::Layer(digest), cancel)?;
            Ok(is_there.then_some(Tree::Directory(digest)))
        };
        self.sources.iter().find_map(|source| source.or_miss(ask(&source.remote)).transpose()).transpose()
    }
}
