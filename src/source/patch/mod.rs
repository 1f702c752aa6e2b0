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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{hunks, parse};

    const PIECES: [&str; 24] = [
        "diff --git a/f b/f\n",
        "diff --git \"a/\\303\" \"b/\\\n",
        "--- a/f\n+++ b/f\n",
        "--- /dev/null\n+++ b/f\n",
        "--- a/f\r\n+++ b/f\r\n@@ -1,2 +1,2 @@\r\n",
        "--- a/f\n+++ b/f\n@@ -1 +1 @@\n",
        "@@ -0,0 +1 @@\n",
        "@@ -2,2 +2 @@\n",
        "@@ -4294967295,0 +1,0 @@\n",
        "@@ -1 +0,0 @@\n",
        " a\n",
        "-a\n",
        "+b\n",
        "-a\n+b\n",
        "\n",
        "\\ No newline at end of file\n",
        "rename from f\n",
        "rename to g\n",
        "new file mode 120000\n",
        "GIT binary patch\n",
        "literal 0\nHcmV?d00001\n\n",
        "delta 9\nz~~~~~\n",
        "index 0..1\n",
        "-- \n",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_refused_or_has_each_hunk_accounted_for(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..7),
            content in "[ab\r\n]{0,8}",
        ) {
            let text = pieces.concat();
            for file in parse::parse(text.as_bytes(), 1).unwrap_or_default() {
                let (result, rejected) = hunks::apply(content.as_bytes(), &file.hunks, file.saved_with_crlf);
                prop_assert!(rejected.len() < file.hunks.len() || result == content.as_bytes());
            }
        }
    }
}
