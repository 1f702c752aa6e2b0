//! What the scheduler tells whoever is watching.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Cancel, Key, NodeId, Receipt, Signed, StepCounts};

#[derive(Clone, Debug)]
pub enum Event {
    /// Comes again for the same node when its activity changes.
    Started {
        node: NodeId,
        name: String,
        activity: Activity,
    },
    Transferred {
        node: NodeId,
        bytes: u64,
        total: Option<u64>,
    },
    /// A running derivation asked for its first step.
    StepsBegan {
        name: String,
        key: Key,
    },
    /// The node's steps so far.
    Steps {
        node: NodeId,
        counts: StepCounts,
    },
    /// Whatever was started for this node is over.
    Ended {
        node: NodeId,
        succeeded: bool,
    },
    /// A derivation ran here, and the store holds its output.
    Built {
        name: String,
        receipt: Signed<Receipt>,
    },
    /// Nothing runs, and what the build no longer needs leaves the store once every observer has returned,
    /// unless one has called it off.
    Evicting(Cancel),
    Warning(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Importing,
    Downloading,
    /// Getting an output from a cache.
    Substituting,
    /// Another process is building the same key.
    Waiting,
    /// A built-in operation, by its label.
    Operating(&'static str),
    Running {
        log: PathBuf,
        estimate: Option<Duration>,
    },
}
