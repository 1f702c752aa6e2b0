//! The pieces of work that the scheduler hands to threads.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{Activity, Builder, Event, How, Resolved, Settings};
use crate::model::{
    Cancel, Derivation, Directory, Fault, Graph, Key, Literal, Node, NodeId, Receipt, Signed, Tree, Work,
};
use crate::store::Batch;

pub(super) enum Task {
    /// Take in content that is given, not derived.
    Import,
    /// Ask the caches for a receipt.
    LookUp(Key),
    /// Ask the caches whether they have an output, and leave it there.
    AskFor(Tree),
    /// Get an output from the caches.
    Substitute(Tree),
    Run(Derivation),
}

pub(super) enum Done {
    /// The output is known, and may not be in the store.
    Resolved(Resolved),
    /// The output is known and in the store.
    Produced(Resolved),
    Substituted,
    InCaches,
    NotInCaches,
}

/// Tasks of one kind, with a limit on how many have a thread at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    LookUp,
    Transfer,
    Operation,
    Script,
}

impl Lane {
    pub fn width(self, settings: &Settings) -> usize {
        let jobs = settings.jobs;
        match self {
            Self::LookUp => 64,
            Self::Transfer => 8,
            Self::Operation => jobs + 1,
            // Slots limit the scripts that run. The rest are laying out inputs or storing outputs.
            Self::Script => settings.remote.as_ref().map_or(2 * jobs + 2, |service| service.jobs()),
        }
    }
}

impl Task {
    pub fn lane(&self) -> Lane {
        match self {
            Self::LookUp(_) | Self::AskFor(_) => Lane::LookUp,
            Self::Substitute(_) => Lane::Transfer,
            Self::Run(derivation) if derivation.operation.is_download() => Lane::Transfer,
            Self::Run(derivation) if derivation.operation.script().is_some() => Lane::Script,
            Self::Run(_) | Self::Import => Lane::Operation,
        }
    }
}

impl Builder<'_> {
    pub(super) fn perform(&self, graph: &Graph, id: NodeId, task: Task, cancel: &Cancel) -> Result<Done> {
        let node = &graph[id];
        match task {
            Task::Import => {
                Ok(Done::Resolved(Resolved { output: self.import(id, node, cancel)?, receipt: None, how: How::Reused }))
            }
            Task::LookUp(key) => {
                self.caches.import_receipts(self.store, key, cancel)?;
                let receipt = self.chosen_receipt(node, key)?;
                Ok(receipt.map_or(Done::NotInCaches, |receipt| Done::Resolved(Resolved::by(receipt, How::Substituted))))
            }
            Task::AskFor(tree) => {
                Ok(self.caches.describe(tree.digest(), cancel)?.map_or(Done::NotInCaches, |_| Done::InCaches))
            }
            Task::Substitute(tree) => {
                self.start(id, node, Activity::Substituting);
                let fetched = self.caches.fetch(self.store, &tree, cancel, &self.transfer_progress(id))?;
                if !fetched {
                    (self.events)(Event::Ended { node: id, succeeded: false });
                }
                Ok(if fetched { Done::Substituted } else { Done::NotInCaches })
            }
            Task::Run(derivation) => self.run_once(graph, id, derivation, cancel).map(Done::Produced),
        }
    }

    pub(super) fn start(&self, id: NodeId, node: &Node, activity: Activity) {
        (self.events)(Event::Started { node: id, name: node.name.clone(), activity });
    }

    pub(super) fn transfer_progress(&self, node: NodeId) -> impl Fn(u64, Option<u64>) + Sync {
        move |bytes, total| (self.events)(Event::Transferred { node, bytes, total })
    }

    /// The receipt to use for `key` among those in the store, under today's trust.
    pub(super) fn chosen_receipt(&self, node: &Node, key: Key) -> Result<Option<Signed<Receipt>>> {
        let receipts = self.store.receipts_for_key(key)?;
        let is_download = node.derivation().is_some_and(|derivation| derivation.operation.is_download());
        if receipts.is_empty() || (self.settings.run_again && !is_download) {
            return Ok(None);
        }
        let chosen = self.caches.trust().choose(self.store.signer()?.public_key(), &receipts);
        if let Some(chosen) = &chosen {
            self.report_conflicts(node, chosen, &receipts);
        }
        Ok(chosen)
    }

    fn report_conflicts(&self, node: &Node, chosen: &Receipt, all: &[Signed<Receipt>]) {
        let others = all.iter().filter(|other| other.output != chosen.output);
        let others: BTreeSet<String> =
            others.map(|other| format!("{} by {}", other.output.digest().short(), other.signer().short())).collect();
        if !others.is_empty() {
            (self.events)(Event::Warning(format!(
                "{} has conflicting receipts: using output {}, but the same inputs also gave {}",
                node.name,
                chosen.output.digest().short(),
                Vec::from_iter(others).join(", "),
            )));
        }
    }

    /// A forgotten `--trust` can cost hours, so the first stage that it costs says so.
    fn report_strangers(&self, node: &Node, key: Key) -> Result<()> {
        let own = self.store.signer()?.public_key();
        for receipt in self.store.receipts_for_key(key)? {
            for signer in self.caches.trust().strangers(own, &receipt) {
                if self.reported_strangers.lock().unwrap().insert(signer) {
                    (self.events)(Event::Warning(format!(
                        "{} is built again, as the stored result is the work of a signer who is not trusted; \
                         if you trust them, add --trust {signer}",
                        node.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Runs a derivation, unless another thread or process gets there first.
    fn run_once(&self, graph: &Graph, id: NodeId, derivation: Derivation, cancel: &Cancel) -> Result<Resolved> {
        let (node, key) = (&graph[id], derivation.key());
        let _only_builder = self.store.lock_key(key, cancel, || self.start(id, node, Activity::Waiting))?;
        let earlier = self.chosen_receipt(node, key)?;
        if let Some(receipt) = &earlier
            && self.store.hold(&receipt.output)?
        {
            return Ok(Resolved::by(receipt.clone(), How::Reused));
        }
        if earlier.is_none() && !self.settings.run_again {
            self.report_strangers(node, key)?;
        }
        let receipt = self.store.signer()?.sign(self.run(graph, id, derivation, cancel)?);
        if self.settings.run_again { self.store.add_receipt(&receipt) } else { self.store.choose_receipt(&receipt) }?;
        self.report_conflicts(node, &receipt, earlier.as_slice());
        (self.events)(Event::Built { name: node.name.clone(), receipt: receipt.clone() });
        Ok(Resolved::by(receipt, How::Built))
    }

    fn import(&self, id: NodeId, node: &Node, cancel: &Cancel) -> Result<Tree> {
        match &node.work {
            Work::Local(path) => {
                anyhow::ensure!(path.exists(), Fault::usage(format!("{} does not exist", path.display())));
                self.start(id, node, Activity::Importing);
                self.sources(cancel, &|_, _| ()).local(path)
            }
            Work::Literal(literal) => self.store.add(|batch| put_literal(batch, literal)),
            Work::Known(tree) => Ok(tree.clone()),
            Work::Digest(digest) => match self.store.blob_info(*digest)? {
                Some(blob) => Ok(blob.tree()),
                None => self
                    .caches
                    .describe(*digest, cancel)?
                    .with_context(|| format!("{digest} is not in the store or a cache")),
            },
            Work::Derive(_) | Work::Unavailable(_) => unreachable!("the scheduler imports only given content"),
        }
    }
}

fn put_literal(batch: &Batch, literal: &Literal) -> Result<Tree> {
    match literal {
        Literal::File { bytes, executable } => batch.put_bytes(bytes, *executable),
        Literal::Symlink { target } => Tree::symlink(target),
        Literal::Directory(entries) => {
            let entries = entries.iter().map(|(name, child)| Ok((name.clone(), put_literal(batch, child)?)));
            batch.put_directory(&Directory(entries.collect::<Result<_>>()?))
        }
    }
}
