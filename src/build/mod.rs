//! The scheduler: for each derivation, find a receipt, get its output from a cache, or run it.

mod elsewhere;
mod estimate;
mod events;
mod here;
mod log_summary;
mod operations;
mod report;
mod room;
mod schedule;
mod script;
mod slots;
mod steps;
mod tasks;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;

pub use estimate::Estimate;
pub use events::{Activity, Event};
pub use operations::record_download;
pub use report::{Failure, How, Planned, Report, Resolved, Totals};
pub use script::KeptFailure;
pub use slots::{Reservation, Slots};

use crate::cache::Caches;
use crate::model::{Cancel, Fault, Graph, NodeId, PublicKey, Tree};
use crate::once::OncePerKey;
use crate::remote::{Client, Service};
use crate::sandbox::Backend;
use crate::source::Mirrors;
use crate::store::Store;

/// How to build. None of it can change an output.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Busy cores in total.
    pub jobs: usize,
    pub keep_going: bool,
    /// Run no script and download no content: only say what would be needed.
    pub dry_run: bool,
    /// `None` takes the first that works.
    pub backend: Option<Backend>,
    /// For scripts whose recipe sets none.
    pub timeout: Option<Duration>,
    pub use_steps: bool,
    /// Let no receipt stand in for anything but a download, and leave the store's choice of receipts alone.
    pub run_again: bool,
    /// Show scripts their folders in another order.
    pub reverse_listings: bool,
    /// Where scripts run, if not here.
    pub remote: Option<Arc<Service>>,
    /// The bytes that the store should stay within.
    pub max_disk: Option<u64>,
}

pub struct Builder<'a> {
    pub store: &'a Store,
    pub caches: &'a Caches,
    pub mirrors: &'a Mirrors,
    pub settings: Settings,
    pub events: &'a (dyn Fn(Event) + Sync),
    slots: Slots,
    backend: OnceLock<Result<Backend, Fault>>,
    /// Made when the first script runs remotely, and again after an eviction.
    client: OncePerKey<(), Result<Client, Fault>>,
    input_sizes: OncePerKey<Tree, u64>,
    reported_strangers: Mutex<BTreeSet<PublicKey>>,
}

impl<'a> Builder<'a> {
    pub fn new(
        store: &'a Store,
        caches: &'a Caches,
        mirrors: &'a Mirrors,
        settings: Settings,
        events: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        Self {
            store,
            caches,
            mirrors,
            slots: Slots::new(settings.jobs),
            settings,
            events,
            backend: OnceLock::new(),
            client: OncePerKey::default(),
            input_sizes: OncePerKey::default(),
            reported_strangers: Mutex::default(),
        }
    }

    /// Brings the outputs of `targets` into the store. Derivations that fail are in the report.
    pub fn build(&self, graph: &Graph, targets: &[NodeId], cancel: &Cancel) -> Result<Report> {
        let report = schedule::run(self, graph, targets, cancel)?;
        if !self.settings.dry_run {
            self.store
                .mark_used(report.resolved.values().filter_map(|resolved| Some(resolved.receipt.as_ref()?.id())))?;
        }
        Ok(report)
    }
}
