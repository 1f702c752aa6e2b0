//! Keeping the store within `--max-disk` while a build goes on.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;

use super::{Builder, Event};
use crate::model::{Cancel, Tree};
use crate::store::{GcPolicy, Store};

/// The share of the limit that recorded steps keep.
const STEPS_SHARE: u64 = 4;
/// The share of the limit by which the store must grow before another eviction is worth waiting for running scripts.
const GROWTH_SHARE: u64 = 20;
/// Measuring and evicting visit every file, so they get about this share of the time, unless the disk is seen to fill.
const MEASURING_SHARE: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(20);

/// Nothing is evicted while a script runs, so eviction starts at half of the limit: the rest is for the next scripts.
pub(super) struct Room {
    limit: u64,
    evict_above: u64,
    is_due: bool,
    /// No script has started since the last eviction, so another would free nothing.
    is_fresh: bool,
    measure_after: Instant,
    free_when_measured: u64,
}

impl Room {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            evict_above: limit / 2,
            is_due: false,
            is_fresh: false,
            measure_after: Instant::now(),
            free_when_measured: 0,
        }
    }

    /// Whether to start nothing more until [`Self::make`] has run.
    pub fn is_short(&mut self, store: &Store, is_idle: bool) -> bool {
        if std::mem::take(&mut self.is_fresh) {
            return false;
        }
        let has_filled = || self.free_when_measured.saturating_sub(free_bytes(store)) > self.limit / GROWTH_SHARE;
        if !self.is_due && (Instant::now() >= self.measure_after || has_filled()) {
            self.is_due = self.measure(store) > if is_idle { self.limit / 2 } else { self.evict_above };
        }
        self.is_due
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    fn measure(&mut self, store: &Store) -> u64 {
        let started = Instant::now();
        let used = store.disk_usage();
        self.rest_after(started);
        self.free_when_measured = free_bytes(store);
        used
    }

    fn rest_after(&mut self, started: Instant) {
        self.measure_after = Instant::now() + (started.elapsed() * MEASURING_SHARE).min(LONGEST_REST);
    }

    /// `next` is what the waiting scripts will mount.
    pub fn make(&mut self, builder: &Builder, needed: &[&Tree], next: &[&Tree]) -> Result<()> {
        let (called_off, started) = (Cancel::default(), Instant::now());
        (builder.events)(Event::Evicting(called_off.clone()));
        let used = if called_off.is_set() { self.measure(builder.store) } else { self.evict(builder, needed, next)? };
        (self.is_due, self.evict_above) = (false, (self.limit / 2).max(used + self.limit / GROWTH_SHARE));
        self.rest_after(started);
        self.is_fresh = true;
        Ok(())
    }

    /// Gives the bytes that are left.
    fn evict(&mut self, builder: &Builder, needed: &[&Tree], next: &[&Tree]) -> Result<u64> {
        builder.caches.forget_imported_steps();
        builder.client.clear();
        let mut used = 0;
        for steps_size in [self.limit / STEPS_SHARE, 0] {
            builder.store.evict(needed, next, &GcPolicy { steps_size: Some(steps_size), ..GcPolicy::default() })?;
            used = self.measure(builder.store);
            if used <= self.limit {
                break;
            }
        }
        if used > self.limit {
            let [used, limit] = [used, self.limit].map(|bytes| ByteSize(bytes).display().si());
            let warning = format!(
                "the store takes {used}, over --max-disk {limit}, with only what is needed, downloaded or linked"
            );
            (builder.events)(Event::Warning(warning));
        }
        Ok(used)
    }
}

fn free_bytes(store: &Store) -> u64 {
    nix::sys::statvfs::statvfs(store.root()).map_or(0, |disk| disk.blocks_available() * disk.fragment_size())
}
