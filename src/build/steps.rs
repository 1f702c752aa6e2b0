//! Lets a derivation's steps draw on the build's pool and caches, and reports their progress.

use std::collections::{HashSet, VecDeque};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;

use super::{Builder, Event, Reservation};
use crate::model::{Cancel, Digest, Graph, Key, NodeId, StepCounts, input};
use crate::step;

/// Bounds on the search for earlier stages, each of which costs a request to every cache.
const RELATIVES: usize = 8;
const NODES_SEARCHED: usize = 4096;

pub(super) struct StepHost<'a> {
    builder: &'a Builder<'a>,
    graph: &'a Graph,
    node: NodeId,
    name: &'a str,
    key: Key,
    /// The derivation's own, until its first step.
    reservation: Mutex<Option<Reservation<'a>>>,
    relatives: OnceLock<Vec<&'a str>>,
}

impl<'a> StepHost<'a> {
    pub fn new(
        builder: &'a Builder<'a>,
        graph: &'a Graph,
        node: NodeId,
        key: Key,
        reservation: Reservation<'a>,
    ) -> Self {
        let (name, reservation) = (&graph[node].name, Some(reservation).into());
        Self { builder, graph, node, name, key, reservation, relatives: OnceLock::new() }
    }

    /// The names under which a cache may hold this derivation's steps: its own, then those of the earlier
    /// stages on the same root, which another machine may have run.
    fn relatives(&self) -> Vec<&'a str> {
        let root = |id: NodeId| self.graph[id].derivation().and_then(|derivation| derivation.inputs.get(input::ROOT));
        let (mut pending, mut seen, mut names) = (VecDeque::from([self.node]), HashSet::new(), Vec::new());
        while let Some(id) = pending.pop_front().filter(|_| seen.len() < NODES_SEARCHED && names.len() < RELATIVES) {
            if root(id) == root(self.node) {
                names.push(self.graph[id].name.as_str());
            }
            pending.extend(self.graph[id].inputs().filter(|&input| seen.insert(input)));
        }
        names
    }
}

impl<'a> step::Host for StepHost<'a> {
    type Slot = Reservation<'a>;

    fn first_step(&self) {
        self.reservation.lock().unwrap().take();
        (self.builder.events)(Event::StepsBegan { name: self.name.to_owned(), key: self.key });
    }

    fn reserve(&self, memory: u64, cancel: &Cancel) -> Result<Reservation<'a>> {
        self.builder.slots.reserve(1, memory, cancel)
    }

    fn import(&self, command: Digest, holds: &dyn Fn(&step::Record) -> bool, cancel: &Cancel) -> Result<bool> {
        for name in self.relatives.get_or_init(|| self.relatives()) {
            if self.builder.caches.import_step(self.builder.store, name, command, holds, cancel)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn used(&self, record: Digest) -> Result<()> {
        self.builder.store.link_step(self.key, Digest::of(self.name.as_bytes()), record)
    }

    fn progress(&self, counts: StepCounts) {
        (self.builder.events)(Event::Steps { node: self.node, counts });
    }
}

/// A shell has the machine to itself, and leaves nothing in the store.
pub(super) struct ShellHost;

impl step::Host for ShellHost {
    type Slot = ();

    fn first_step(&self) {}

    fn reserve(&self, _: u64, _: &Cancel) -> Result<()> {
        Ok(())
    }

    fn import(&self, _: Digest, _: &dyn Fn(&step::Record) -> bool, _: &Cancel) -> Result<bool> {
        Ok(false)
    }

    fn used(&self, _: Digest) -> Result<()> {
        Ok(())
    }

    fn progress(&self, _: StepCounts) {}
}
