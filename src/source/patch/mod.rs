//! Applying patches to a tree: at shifted lines if need be, never with fuzz, and never skipping one.

mod apply;
mod binary;
mod header;
mod hunks;
mod parse;
mod series;

use anyhow::{Result, ensure};

use self::apply::{Outcome, Patcher};
use super::Sources;
use crate::model::{AppliedPatch, Tree};

/// A patch, or a folder of them.
pub struct PatchInput {
    /// For [`AppliedPatch::input`].
    pub input: String,
    /// For messages.
    pub label: String,
    pub tree: Tree,
}

pub struct Patched {
    /// If anything failed, it has all that did apply, and the rest in `.rej` files.
    pub tree: Tree,
    pub applied: Vec<AppliedPatch>,
    /// One line each.
    pub failures: Vec<String>,
}

impl Sources<'_> {
    /// `strip` is how many leading folders to drop from the names in the patches.
    pub fn patch(&self, source: &Tree, patches: &[PatchInput], strip: u32) -> Result<Patched> {
        ensure!(source.is_directory(), "only a folder can be patched, and this is a file or a symlink");
        let mut series = Vec::new();
        for input in patches {
            series.extend(series::list(self.store, input)?);
        }
        let (mut applied, mut failures) = (Vec::new(), Vec::new());
        let tree = self.store.add(|batch| {
            let mut patcher = Patcher::new(batch, source.clone());
            for series::Listed { label, record, text, strip: own_strip } in series {
                self.cancel.check()?;
                let outcomes = match parse::parse(&text, own_strip.unwrap_or(strip)) {
                    Ok(files) => patcher.apply(&files)?,
                    Err(error) => vec![Outcome::Failed(vec![format!("{error:#}")])],
                };
                if outcomes.iter().all(|outcome| *outcome == Outcome::Applied) {
                    applied.push(record);
                } else if outcomes.iter().all(|outcome| matches!(outcome, Outcome::AlreadyApplied(_))) {
                    failures.push(format!("{label}: the whole patch is already applied"));
                } else {
                    let lines = outcomes.into_iter().flat_map(Outcome::into_failures);
                    failures.extend(lines.map(|line| format!("{label}: {line}")));
                }
            }
            patcher.finish()
        })?;
        Ok(Patched { tree, applied, failures })
    }
}
