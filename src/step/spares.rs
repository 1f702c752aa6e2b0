//! Copies of large files that a step read and did not change, kept for the next step that reads them.
//!
//! Without them, every compile would copy and hash the precompiled header again.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;

use crate::model::Digest;
use crate::sandbox::files::Stamp;

/// Smaller files are quicker to copy again.
pub const WORTH_KEEPING: u64 = 128 << 10;
const FILES_PER_JOB: usize = 64;
const BYTES_PER_JOB: u64 = 256 << 20;

pub struct Spare {
    /// Of the file that this is a copy of.
    pub original: Stamp,
    pub size: u64,
    pub content: Digest,
    pub path: PathBuf,
}

/// Each copy is with one step at a time, so no step can change what another is reading.
pub struct Spares {
    jobs: usize,
    oldest_first: Mutex<VecDeque<Spare>>,
}

impl Spares {
    pub fn new(jobs: usize) -> Self {
        Self { jobs, oldest_first: Mutex::default() }
    }

    pub fn take(&self, original: Stamp) -> Option<Spare> {
        let mut spares = self.oldest_first.lock().unwrap();
        let position = spares.iter().rposition(|spare| spare.original == original)?;
        spares.remove(position)
    }

    pub fn put(&self, spare: Spare) {
        let mut spares = self.oldest_first.lock().unwrap();
        spares.push_back(spare);
        let mut bytes: u64 = spares.iter().map(|spare| spare.size).sum();
        while (spares.len() > FILES_PER_JOB * self.jobs || bytes > BYTES_PER_JOB * self.jobs as u64)
            && let Some(oldest) = spares.pop_front()
        {
            bytes -= oldest.size;
            // If this fails, it goes with the job's scratch folder.
            let _ = std::fs::remove_file(oldest.path);
        }
    }
}
