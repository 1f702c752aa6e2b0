//! Bringing content in from outside: downloads, git, local folders, archives, patches, Debian and the lock file.

mod archive;
mod debian;
mod fetch;
mod git;
mod http;
mod local;
mod lock;
mod patch;
mod pip;
mod program;

pub use debian::{AptLender, Mirrors};
pub use lock::{LockFile, PinnedFile, Relocked, Request, Update};
pub use patch::{PatchInput, Patched};
pub use program::Finished;

use crate::model::Cancel;
use crate::store::Store;

/// Every method blocks and may be called from many threads. Trees that they return are committed and held.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub store: &'a Store,
    pub mirrors: &'a Mirrors,
    pub cancel: &'a Cancel,
    /// Told the bytes done so far, and their total if it is known.
    pub progress: &'a (dyn Fn(u64, Option<u64>) + Sync),
}

impl<'a> Sources<'a> {
    pub fn without_progress(store: &'a Store, mirrors: &'a Mirrors, cancel: &'a Cancel) -> Self {
        Self { store, mirrors, cancel, progress: &|_, _| () }
    }
}
