//! Why two builds differ, and so why a derivation is to be built again.

mod cause;
mod side;
mod walk;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

pub use cause::{Cause, changed_words};
use side::Side;
use walk::{Outcome, walk};

use super::Chain;
use crate::build::Report;
use crate::model::{Graph, NodeId};
use crate::store::Store;

/// With a cause at every stage of a long chain, lists without limits would grow with its square.
const STAGES_PER_CAUSE: usize = 100;
const CAUSES_PER_STAGE: usize = 4;

#[derive(Debug, Serialize)]
pub struct Change {
    pub cause: Cause,
    pub text: String,
    /// The scripts that it changed, earliest first.
    pub stages: Vec<String>,
    pub more_stages: bool,
}

/// The root causes of what sets `after` apart from `before`, in the order of the stages that they touch.
pub fn diff(store: &Store, before: &Chain, after: &Chain) -> Result<Vec<Change>> {
    let after = Side::of_chain(after);
    let Outcome { causes, changed } = walk(store, &Side::of_chain(before), &after)?;
    let mut users = vec![Vec::new(); changed.len()];
    for (position, entry) in after.0.iter().enumerate().filter(|(position, _)| changed[*position]) {
        entry.stage.inputs.values().for_each(|&input| users[input].push(position));
    }
    let changes = grouped(causes).into_iter().map(|(cause, mut pending)| {
        let mut stages = Vec::new();
        while stages.len() < STAGES_PER_CAUSE
            && let Some(position) = pending.pop_first()
        {
            stages.extend(after.0[position].is_script().then(|| after.0[position].stage.name.clone()));
            pending.extend(users[position].iter().filter(|_| changed[position]));
        }
        Change { text: cause.to_string(), cause, stages, more_stages: !pending.is_empty() }
    });
    Ok(changes.collect())
}

/// Each cause once, with all the positions where it was found. Those that read the same are one:
/// a flag that joins the different lists of several stages.
fn grouped(causes: Vec<(usize, Cause)>) -> Vec<(Cause, BTreeSet<usize>)> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (position, cause) in causes {
        let place = *places.entry(cause.to_string()).or_insert(groups.len());
        if place == groups.len() {
            groups.push((cause, BTreeSet::new()));
        }
        groups[place].1.insert(position);
    }
    groups
}

/// For each node that `plan` would run, why: the causes that [`diff`] would find between its target's
/// last build and the next.
pub fn reasons<'a>(
    store: &Store,
    graph: &Graph,
    targets: impl IntoIterator<Item = (&'a str, NodeId)>,
    plan: &Report,
) -> Result<HashMap<NodeId, Vec<String>>> {
    let planned: HashSet<NodeId> = plan.planned.iter().map(|planned| planned.node).collect();
    let mut reasons = HashMap::new();
    for (name, target) in targets.into_iter().filter(|(_, target)| planned.contains(target)) {
        let Some(last) = store.latest_provenance(name)? else { continue };
        let order = graph.closure(&[target]);
        let after = Side::of_plan(graph, &order, plan);
        let outcome = walk(store, &Side::of_record(store, &last)?, &after)?;
        let causes = grouped(outcome.causes);
        let texts = Vec::from_iter(causes.iter().map(|(cause, _)| cause.to_string()));
        let mut behind = vec![BTreeSet::new(); order.len()];
        for (number, (_, positions)) in causes.iter().enumerate() {
            positions.iter().for_each(|&position| behind[position].extend([number]));
        }
        for (position, entry) in after.0.iter().enumerate() {
            let inputs = entry.stage.inputs.values().filter(|&&input| outcome.changed[input]);
            let all: BTreeSet<usize> = inputs.chain([&position]).flat_map(|&at| &behind[at]).copied().collect();
            behind[position] = all.into_iter().rev().take(CAUSES_PER_STAGE + 1).collect();
            let text = |(index, &number): (usize, &usize)| {
                if index < CAUSES_PER_STAGE { texts[number].clone() } else { "more".to_owned() }
            };
            if planned.contains(&order[position]) && !behind[position].is_empty() {
                reasons.insert(order[position], behind[position].iter().rev().enumerate().map(text).collect());
            }
        }
    }
    for node in planned {
        if plan.resolved.contains_key(&node) {
            reasons.insert(node, vec!["its output is not in the store".to_owned()]);
        }
        reasons.entry(node).or_insert_with(|| vec!["not built in this store before".to_owned()]);
    }
    Ok(reasons)
}
