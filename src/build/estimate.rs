//! What a planned build will take, going by the receipts of stages with the same names.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::{Builder, Report};
use crate::model::{Cancel, Digest, Graph, NodeId, Provenance, Receipt, Usage};

#[derive(Debug, Default, Serialize)]
pub struct Estimate {
    /// The longest chain of stages, or all their CPU time shared between the jobs if that is more.
    pub time_ms: u64,
    /// The most that one stage needs.
    pub disk: u64,
    /// The largest process.
    pub memory: u64,
    /// The scripts that have no earlier receipt, and so are not counted.
    pub unknown: usize,
    #[serde(skip)]
    pub stages: HashMap<NodeId, Usage>,
}

impl Builder<'_> {
    pub fn estimate(&self, graph: &Graph, plan: &Report, targets: &[&str], cancel: &Cancel) -> Result<Estimate> {
        let (mut estimate, mut published) = (Estimate::default(), None);
        let (mut finished_at, mut cpu_ms) = (HashMap::new(), 0u64);
        for id in plan.planned.iter().map(|planned| planned.node) {
            let node = &graph[id];
            let mut end: u64 = node.inputs().filter_map(|input| finished_at.get(&input)).max().copied().unwrap_or(0);
            if node.is_script() {
                let mut usage = self.last_usage(&node.name)?;
                if usage.is_none() {
                    if published.is_none() {
                        published = Some(self.published_usage(targets, cancel)?);
                    }
                    usage = published.as_ref().and_then(|published| published.get(&node.name).copied());
                }
                estimate.unknown += usize::from(usage.is_none());
                if let Some(usage) = usage {
                    (end, cpu_ms) = (end.saturating_add(usage.wall_ms), cpu_ms.saturating_add(usage.cpu_ms));
                    estimate.disk = estimate.disk.max(usage.disk);
                    estimate.memory = estimate.memory.max(usage.peak_memory);
                    estimate.stages.insert(id, usage);
                }
            }
            finished_at.insert(id, end);
        }
        estimate.time_ms = finished_at.into_values().max().unwrap_or(0).max(cpu_ms / self.settings.jobs as u64);
        Ok(estimate)
    }

    fn last_usage(&self, name: &str) -> Result<Option<Usage>> {
        let Some(attempt) = self.store.latest_attempt(name)? else { return Ok(None) };
        // After a failure, only the time of the last success is known.
        let timed = attempt.duration.map(|time| Usage { wall_ms: time.as_millis() as u64, ..Usage::default() });
        Ok(self.store.receipts_for_key(attempt.key)?.first().map(|receipt| receipt.usage).or(timed))
    }

    /// By stage, from the latest builds of `targets` in the caches.
    fn published_usage(&self, targets: &[&str], cancel: &Cancel) -> Result<HashMap<String, Usage>> {
        let mut by_name = HashMap::new();
        for target in targets {
            let Some(bundle) = self.caches.latest_build(self.store, target, cancel)? else { continue };
            let receipts = bundle.receipts.into_iter().filter_map(|envelope| envelope.open::<Receipt>().ok());
            let by_id: HashMap<Digest, Usage> = receipts.map(|receipt| (receipt.id(), receipt.usage)).collect();
            let provenance = bundle.provenance.open::<Provenance>()?;
            by_name.extend(
                provenance.stages.iter().filter_map(|stage| Some((stage.name.clone(), *by_id.get(&stage.receipt?)?))),
            );
        }
        Ok(by_name)
    }
}
