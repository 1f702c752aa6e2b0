//! Lets a derivation's steps draw on the build's pool and caches, and reports their progress.

use std::sync::Mutex;

use anyhow::Result;

use super::{Builder, Event, Reservation};
use crate::model::{Cancel, Digest, Key, NodeId, StepCounts};
use crate::step;

pub(super) struct StepHost<'a> {
    pub builder: &'a Builder<'a>,
    pub node: NodeId,
    pub name: &'a str,
    pub key: Key,
    /// The derivation's own, until its first step.
    pub reservation: Mutex<Option<Reservation<'a>>>,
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
        self.builder.caches.import_step(self.builder.store, self.name, command, holds, cancel)
    }

    fn used(&self, record: Digest) -> Result<()> {
        self.builder.store.link_step(self.key, Digest::of(self.name.as_bytes()), record)
    }

    fn progress(&self, counts: StepCounts) {
        (self.builder.events)(Event::Steps { node: self.node, counts });
    }
}
