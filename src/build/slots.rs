//! The one pool of cores and memory that all scripts and steps of a build draw on.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::model::Cancel;

const CANCEL_POLL: Duration = Duration::from_millis(50);

/// First come, first served, so that a large request is never starved by small ones. Whoever holds
/// a reservation must not wait for another.
pub struct Slots {
    cores: usize,
    memory: u64,
    pool: Mutex<Pool>,
    changed: Condvar,
}

struct Pool {
    free_cores: usize,
    free_memory: u64,
    queue: VecDeque<u64>,
    next_ticket: u64,
}

#[must_use]
pub struct Reservation<'a> {
    slots: &'a Slots,
    cores: usize,
    memory: u64,
}

impl Slots {
    pub fn new(cores: usize) -> Self {
        Self::with_memory(cores, usable_memory())
    }

    fn with_memory(cores: usize, memory: u64) -> Self {
        let pool = Pool { free_cores: cores, free_memory: memory, queue: VecDeque::new(), next_ticket: 0 };
        Self { cores, memory, pool: Mutex::new(pool), changed: Condvar::new() }
    }

    /// Waits for room. A request for more than there is gets all of it, and so runs alone.
    pub fn reserve(&self, cores: usize, memory: u64, cancel: &Cancel) -> Result<Reservation<'_>> {
        let (cores, memory) = (cores.min(self.cores), memory.min(self.memory));
        let mut pool = self.pool.lock().unwrap();
        let ticket = pool.next_ticket;
        pool.next_ticket += 1;
        pool.queue.push_back(ticket);
        let may_start = |pool: &Pool| pool.queue[0] == ticket && pool.free_cores >= cores && pool.free_memory >= memory;
        while !may_start(&pool) && !cancel.is_set() {
            pool = self.changed.wait_timeout(pool, CANCEL_POLL).unwrap().0;
        }
        pool.queue.retain(|&waiting| waiting != ticket);
        self.changed.notify_all();
        cancel.check()?;
        pool.free_cores -= cores;
        pool.free_memory -= memory;
        Ok(Reservation { slots: self, cores, memory })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut pool = self.slots.pool.lock().unwrap();
        pool.free_cores += self.cores;
        pool.free_memory += self.memory;
        self.slots.changed.notify_all();
    }
}

/// The machine's memory, or a container's share of it.
fn usable_memory() -> u64 {
    let machine = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total());
    let container =
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|limit| limit.trim().parse().ok());
    machine.min(container.unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    /// The most threads that held a reservation at one time.
    fn most_at_once(slots: &Slots, cores: usize, memory: u64) -> u64 {
        let (now, most) = (AtomicU64::new(0), AtomicU64::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let _held = slots.reserve(cores, memory, &Cancel::default()).unwrap();
                    most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                    std::thread::sleep(Duration::from_millis(10));
                    now.fetch_sub(1, SeqCst);
                });
            }
        });
        most.into_inner()
    }

    #[test]
    fn cores_and_memory_both_bound_what_runs() {
        let slots = Slots::with_memory(4, 100);
        assert!(most_at_once(&slots, 2, 0) <= 2);
        assert_eq!(most_at_once(&slots, 1, 60), 1);
        assert_eq!(most_at_once(&slots, 99, 1000), 1);
    }

    #[test]
    fn a_cancelled_waiter_leaves_the_queue() {
        let (slots, cancel) = (Slots::with_memory(1, 0), Cancel::default());
        let held = slots.reserve(1, 0, &cancel).unwrap();
        cancel.set();
        assert!(slots.reserve(1, 0, &cancel).is_err());
        drop(held);
        assert!(slots.reserve(1, 0, &Cancel::default()).is_ok());
    }
}
