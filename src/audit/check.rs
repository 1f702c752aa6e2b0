//! Running derivations again, with everything changed that must not matter.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;

use super::compare::{FileDifference, compare};
use crate::build::{Builder, Report, Settings};
use crate::cache::Caches;
use crate::model::{Cancel, Fault, Graph, Key, Limits, Node, NodeId, Receipt, Signed, Tree, Work};
use crate::store::Store;

/// One derivation, run twice.
#[derive(Debug, Serialize)]
pub struct Checked {
    pub name: String,
    pub key: Key,
    pub first: Tree,
    /// What the new run gave or, if that matched, what an earlier run in this store gave that did not.
    pub second: Tree,
    /// False if `second` is from an earlier run, and gc has taken it since.
    pub is_kept: bool,
    /// False if either receipt says that the run could not be reproduced.
    pub expected_to_match: bool,
    pub differences: Vec<FileDifference>,
}

/// The derivations to run again, inputs first. Downloads are pinned, so they are never among them.
/// Without `deep` they are the target and, if that only arranges other trees, the scripts that made those.
pub fn nodes_to_check(graph: &Graph, target: NodeId, deep: bool) -> Vec<NodeId> {
    let order = graph.closure(&[target]);
    let mut chosen = HashSet::from([target]);
    for &id in order.iter().rev() {
        if chosen.contains(&id) && (deep || !graph[id].is_script()) {
            chosen.extend(graph[id].inputs());
        }
    }
    let is_rerun = |id: &NodeId| graph[*id].derivation().is_some_and(|derivation| !derivation.operation.is_download());
    order.into_iter().filter(|id| chosen.contains(id) && is_rerun(id)).collect()
}

/// Runs each of `nodes` on the inputs that it had, in a new store, and records a receipt for every
/// run, matching or not. `built` has them and their inputs in `builder`'s store.
pub fn check(
    builder: &Builder,
    graph: &Graph,
    nodes: &[NodeId],
    built: &Report,
    cancel: &Cancel,
) -> Result<Vec<Checked>> {
    let store = builder.store;
    let firsts: Vec<&Signed<Receipt>> = nodes.iter().filter_map(|id| built.resolved[id].receipt.as_ref()).collect();
    let place = store.scratch()?;
    let elsewhere = Store::open(&place.path().join("another store"))?;

    let mut again = Graph::default();
    let mut copied: HashMap<&Tree, NodeId> = HashMap::new();
    let mut reruns = Vec::new();
    for (&id, first) in nodes.iter().zip(&firsts) {
        for (name, input) in &first.derivation.inputs {
            if !copied.contains_key(input) {
                elsewhere.copy_from(store, input, cancel)?;
                copied.insert(input, again.add(Node::new(name, Work::Known(input.clone()))));
            }
        }
        let limits = Limits { cores: graph[id].limits.cores.map(|cores| cores + 1), ..graph[id].limits };
        let work = Work::Derive(first.derivation.map_inputs(|input| copied[input]));
        reruns.push(again.add(Node { work, limits, ..graph[id].clone() }));
    }

    let used_before = |jobs: &usize| firsts.iter().any(|first| first.usage.jobs == *jobs as u64);
    let jobs = (builder.settings.jobs..).find(|jobs| !used_before(jobs)).expect("only so many were used");
    let settings =
        Settings { jobs, use_steps: false, reverse_listings: true, max_disk: None, ..builder.settings.clone() };
    let no_caches = Caches::default();
    wait_for_another_second(&firsts);
    let mut report = Builder::new(&elsewhere, &no_caches, builder.mirrors, settings, builder.events)
        .build(&again, &reruns, cancel)?;
    if let Some(failure) = report.failures.pop() {
        // Its hints point into the other store, which is about to go.
        let hints =
            vec![format!("it succeeded before; this time CAIRN_JOBS was {jobs} and folders were listed backwards")];
        return Err(Fault { hints, ..failure.fault }.into());
    }

    let seconds = reruns.iter().filter_map(|id| report.resolved[id].receipt.as_ref());
    let checked = nodes.iter().zip(firsts).zip(seconds).map(|((&id, first), second)| {
        second.log.iter().chain([&second.output]).try_for_each(|tree| store.copy_from(&elsewhere, tree, cancel))?;
        store.add_receipt(&store.signer()?.sign(Receipt::clone(second)))?;
        let own = store.signer()?.public_key();
        let earlier = store.receipts_for_key(first.key)?.into_iter().find(|other| {
            second.output == first.output && other.output != first.output && other.signer() == own && other.reproducible
        });
        let second = earlier.as_ref().unwrap_or(second);
        let is_kept = store.hold(&second.output)?;
        Ok(Checked {
            name: graph[id].name.clone(),
            key: first.key,
            first: first.output.clone(),
            second: second.output.clone(),
            expected_to_match: first.reproducible && second.reproducible,
            is_kept,
            differences: if is_kept { compare(store, &first.output, &second.output)? } else { Vec::new() },
        })
    });
    checked.collect()
}

/// A script that has only just run would read the same second from the clock again.
fn wait_for_another_second(firsts: &[&Signed<Receipt>]) {
    let ended_ms =
        firsts.iter().map(|first| first.usage.started_ms.saturating_add(first.usage.wall_ms)).max().unwrap_or(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    std::thread::sleep(
        Duration::from_secs((ended_ms + 20) / 1000 + 1).saturating_sub(now).min(Duration::from_millis(1020)),
    );
}
