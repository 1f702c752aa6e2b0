//! What a recipe evaluates to: derivations that refer to each other, not yet to content.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Derivation, Digest, Fault, Location, Name, Origin, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub usize);

/// Every node comes after its inputs.
#[derive(Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub work: Work,
    /// Set on everything that enters the graph from outside.
    pub origin: Option<Origin>,
    pub limits: Limits,
    pub location: Option<Location>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    Derive(Derivation<NodeId>),
    /// A file or folder of the host, read when it is needed.
    Local(PathBuf),
    /// Content that the recipe itself holds.
    Literal(Literal),
    /// Content that the store or a cache has under a digest that the user typed.
    Digest(Digest),
    /// Content known from an earlier build, which the store or a cache has.
    Known(Tree),
    /// Something that cannot be had, such as a package with no pin. It fails only the targets that need it.
    Unavailable(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    File { bytes: Vec<u8>, executable: bool },
    Symlink { target: Vec<u8> },
    Directory(BTreeMap<Name, Literal>),
}

/// What a script may use. None of it is in the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limits {
    pub cores: Option<usize>,
    pub memory: Option<u64>,
    pub timeout: Option<Duration>,
}

impl Node {
    pub fn new(name: impl Into<String>, work: Work) -> Self {
        Self { name: name.into(), work, origin: None, limits: Limits::default(), location: None }
    }

    pub fn derivation(&self) -> Option<&Derivation<NodeId>> {
        match &self.work {
            Work::Derive(derivation) => Some(derivation),
            _ => None,
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.derivation().into_iter().flat_map(|derivation| derivation.inputs.values().copied())
    }

    pub fn is_script(&self) -> bool {
        self.derivation().is_some_and(|derivation| derivation.operation.script().is_some())
    }
}

impl Graph {
    pub fn add(&mut self, node: Node) -> NodeId {
        assert!(node.inputs().all(|input| input.0 < self.nodes.len()), "inputs are added first");
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// `targets` and all that they need, inputs first. The order depends on the shape of that
    /// part of the graph alone, not on where in the recipe its nodes were written.
    pub fn closure(&self, targets: &[NodeId]) -> Vec<NodeId> {
        let mut order = Vec::new();
        let mut seen = std::collections::HashSet::new();
        let mut stack: Vec<(NodeId, bool)> = targets.iter().rev().map(|&id| (id, false)).collect();
        while let Some((id, inputs_done)) = stack.pop() {
            if inputs_done {
                order.push(id);
            } else if seen.insert(id) {
                stack.push((id, true));
                let first_input = stack.len();
                stack.extend(self[id].inputs().map(|input| (input, false)));
                stack[first_input..].reverse();
            }
        }
        order
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}
