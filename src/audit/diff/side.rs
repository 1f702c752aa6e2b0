//! One side of a comparison: a build that happened, or one that a dry run foresees.

use std::collections::HashMap;

use anyhow::Result;

use crate::audit::source::Patch;
use crate::audit::{Chain, Source};
use crate::build::Report;
use crate::model::{
    AppliedPatch, Derivation, Digest, Graph, NodeId, Operation, Origin, Provenance, Receipt, Signed, Stage, Tree, input,
};
use crate::store::Store;

/// Stands for an output that is still to be built. It equals no real one.
pub(super) const NOT_BUILT: Tree = Tree::Directory(Digest([0; 32]));

pub(super) struct Entry {
    pub stage: Stage,
    pub derivation: Option<Derivation>,
    /// Known once the stage has run.
    pub applied: Option<Vec<AppliedPatch>>,
}

impl Entry {
    fn new(stage: Stage, receipt: Option<&Signed<Receipt>>) -> Self {
        let derivation = receipt.map(|receipt| receipt.derivation.clone());
        Self { stage, derivation, applied: receipt.map(|receipt| receipt.patches.clone()) }
    }

    pub fn operation(&self) -> Option<&Operation> {
        Some(&self.derivation.as_ref()?.operation)
    }

    pub fn is_script(&self) -> bool {
        matches!(self.operation(), Some(Operation::Script(_)))
    }

    pub fn is_patch(&self) -> bool {
        matches!(self.operation(), Some(Operation::Patch { .. })) && self.stage.inputs.contains_key(input::SOURCE)
    }

    pub fn source(&self) -> Option<Source> {
        Source::of(&self.stage, self.operation())
    }
}

/// Inputs first.
pub(super) struct Side(pub Vec<Entry>);

impl Side {
    pub fn of_chain(chain: &Chain) -> Self {
        Self(chain.links.iter().map(|link| Entry::new(link.stage.clone(), link.receipt.as_ref())).collect())
    }

    pub fn of_record(store: &Store, provenance: &Provenance) -> Result<Self> {
        let entries = provenance.stages.iter().map(|stage| {
            let receipt = stage.receipt.map(|id| store.receipt(id)).transpose()?.flatten();
            Ok(Entry::new(stage.clone(), receipt.as_ref()))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// `order` is a closure in `graph`.
    pub fn of_plan(graph: &Graph, order: &[NodeId], plan: &Report) -> Self {
        let positions: HashMap<NodeId, usize> = order.iter().copied().zip(0..).collect();
        let output = |id: &NodeId| plan.resolved.get(id).map_or(NOT_BUILT, |resolved| resolved.output.clone());
        let entries = order.iter().map(|id| {
            let (node, derivation) = (&graph[*id], graph[*id].derivation());
            let stage = Stage {
                name: node.name.clone(),
                output: output(id),
                receipt: None,
                inputs: derivation.map(|one| one.map_inputs(|input| positions[input]).inputs).unwrap_or_default(),
                origin: node.origin.as_ref().map(Origin::without_credentials),
            };
            let receipt = plan.resolved.get(id).and_then(|resolved| resolved.receipt.as_ref());
            Entry { derivation: derivation.map(|one| one.map_inputs(output)), ..Entry::new(stage, receipt) }
        });
        Self(entries.collect())
    }

    /// What the stage at `position` was before patches, and those patches: each file, or else each input.
    pub fn unpatched(&self, position: usize, by_file: bool) -> (usize, Vec<Patch>) {
        let entry = &self.0[position];
        if !entry.is_patch() {
            return (position, Vec::new());
        }
        let patches = match &entry.applied {
            Some(applied) if by_file => Patch::series(&entry.stage, applied, |at| &self.0[at].stage.name),
            _ => {
                let inputs = entry.stage.inputs.iter().filter(|(name, _)| *name != input::SOURCE);
                let stages = inputs.map(|(_, &at)| &self.0[at].stage);
                stages.map(|stage| Patch { name: stage.name.clone(), digest: stage.output.digest() }).collect()
            }
        };
        (entry.stage.inputs[input::SOURCE], patches)
    }

    pub fn describe(&self, position: usize) -> String {
        let entry = &self.0[position];
        entry.source().map_or_else(|| entry.stage.name.clone(), |source| source.to_string())
    }
}
