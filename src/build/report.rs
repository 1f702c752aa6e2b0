//! What a build found and did, and the provenance that follows from it.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::model::{Derivation, Fault, Graph, NodeId, Origin, Provenance, Receipt, Signed, Stage, StepCounts, Tree};

/// A node whose output is known, though perhaps not in the store.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub output: Tree,
    /// Absent for content that is given, not derived.
    pub receipt: Option<Signed<Receipt>>,
    pub how: How,
}

impl Resolved {
    pub(super) fn by(receipt: Signed<Receipt>, how: How) -> Self {
        Self { output: receipt.output.clone(), receipt: Some(receipt), how }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Built,
    Substituted,
    Reused,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub node: NodeId,
    pub fault: Fault,
}

/// A derivation that a dry run would have run.
#[derive(Clone, Debug)]
pub struct Planned {
    pub node: NodeId,
    /// Absent while an input is still to be built; if that comes out as before, this need not run.
    pub derivation: Option<Derivation>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub resolved: HashMap<NodeId, Resolved>,
    pub failures: Vec<Failure>,
    /// Inputs first.
    pub planned: Vec<Planned>,
}

/// Counts of script derivations.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub built: u64,
    pub substituted: u64,
    pub reused: u64,
    pub steps: StepCounts,
}

impl Report {
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for Resolved { receipt, how, .. } in self.resolved.values() {
            let Some(receipt) = receipt.as_ref().filter(|receipt| receipt.derivation.operation.script().is_some())
            else {
                continue;
            };
            match how {
                How::Built => {
                    totals.built += 1;
                    totals.steps += receipt.steps;
                }
                How::Substituted => totals.substituted += 1,
                How::Reused => totals.reused += 1,
            }
        }
        totals
    }

    /// The node's derivation with its inputs' content, once all of that is known.
    pub fn derivation(&self, graph: &Graph, node: NodeId) -> Option<Derivation> {
        let derivation = graph[node].derivation()?;
        let known = derivation.inputs.values().all(|input| self.resolved.contains_key(input));
        known.then(|| derivation.map_inputs(|input| self.resolved[input].output.clone()))
    }

    /// `None` unless `target` was resolved.
    pub fn provenance(
        &self,
        graph: &Graph,
        target: NodeId,
        name: &str,
        options: &BTreeMap<String, String>,
    ) -> Option<Provenance> {
        let order = graph.closure(&[target]);
        let positions: HashMap<NodeId, usize> =
            order.iter().enumerate().map(|(position, &node)| (node, position)).collect();
        let stages = order.iter().map(|id| {
            let (node, resolved) = (&graph[*id], self.resolved.get(id)?);
            Some(Stage {
                name: node.name.clone(),
                output: resolved.output.clone(),
                receipt: resolved.receipt.as_ref().map(Signed::id),
                inputs: node
                    .derivation()
                    .map(|derivation| derivation.map_inputs(|input| positions[input]).inputs)
                    .unwrap_or_default(),
                origin: node.origin.as_ref().map(Origin::without_credentials),
            })
        });
        Some(Provenance { target: name.to_owned(), options: options.clone(), stages: stages.collect::<Option<_>>()? })
    }
}
