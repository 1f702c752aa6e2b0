//! Lets a derivation's steps draw on the build's pool, and reports their progress.

use std::sync::Mutex;

use anyhow::Result;

use super::{Builder, Event, Reservation};
use crate::model::{Cancel, NodeId, StepCounts};
use crate::step;

pub(super) struct StepHost<'a> {
    pub builder: &'a Builder<'a>,
    pub node: NodeId,
    /// The derivation's own, until its first step.
    pub reservation: Mutex<Option<Reservation<'a>>>,
}

impl<'a> step::Host for StepHost<'a> {
    type Slot = Reservation<'a>;

    fn first_step(&self) {
        self.reservation.lock().unwrap().take();
    }

    fn reserve(&self, memory: u64, cancel: &Cancel) -> Result<Reservation<'a>> {
        self.builder.slots.reserve(1, memory, cancel)
    }

    fn progress(&self, counts: StepCounts) {
        (self.builder.events)(Event::Steps { node: self.node, counts });
    }
}
