//! Stopping a recipe that takes all memory. Starlark looks at its heap only every thousand loop
//! turns, and a value that doubles each turn needs forty.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};

use super::output;
use crate::model::Fault;

const MAX_GROWTH_KIB: i64 = 1 << 20;
const POLL: Duration = Duration::from_millis(20);

/// Ends the process if its memory grows past the limit before this is dropped.
#[must_use]
pub struct MemoryWatch {
    _until_dropped: Sender<()>,
}

impl MemoryWatch {
    pub fn start() -> Self {
        let peak = || getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss());
        let (limit, (sender, receiver)) = (peak() + MAX_GROWTH_KIB, channel());
        std::thread::spawn(move || {
            while receiver.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                if peak() > limit {
                    let fault = Fault::usage("evaluating the recipe passed the memory limit of 1 GiB");
                    output::print_fault(&fault.hint("look for a string or list that keeps growing"));
                    std::process::exit(2);
                }
            }
        });
        Self { _until_dropped: sender }
    }
}
