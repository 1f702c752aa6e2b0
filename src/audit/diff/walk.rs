//! Walking two builds side by side, from their tops down to where they first differ.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::cause::Cause;
use super::side::{Entry, NOT_BUILT, Side};
use crate::audit::{Source, SourceKind};
use crate::model::{Difference, Operation, Tree};
use crate::store::Store;

pub(super) struct Outcome {
    /// Each with the position, on the later side, of the stage that it touches first.
    pub causes: Vec<(usize, Cause)>,
    /// For each stage of the later side, whether the walk found it changed.
    pub changed: Vec<bool>,
}

struct Walk<'a> {
    store: &'a Store,
    before: &'a Side,
    after: &'a Side,
    /// Whether to look behind stages that came out the same.
    past_equal_outputs: bool,
    scripts_before: HashMap<&'a str, usize>,
    scripts_after: HashMap<&'a str, usize>,
    outputs_before: HashSet<&'a Tree>,
    /// A stage of the later side, and its counterpart if it has one.
    pending: Vec<(Option<usize>, usize)>,
    causes: Vec<(usize, Cause)>,
}

/// If the tops are the same bytes, this gives the differences that made no difference.
pub(super) fn walk(store: &Store, before: &Side, after: &Side) -> Result<Outcome> {
    fn scripts(side: &Side) -> HashMap<&str, usize> {
        side.0
            .iter()
            .zip(0..)
            .filter(|(entry, _)| entry.is_script())
            .map(|(entry, at)| (&*entry.stage.name, at))
            .collect()
    }
    let tops = (before.0.len() - 1, after.0.len() - 1);
    let mut walk = Walk {
        store,
        before,
        after,
        past_equal_outputs: before.0[tops.0].stage.output == after.0[tops.1].stage.output,
        scripts_before: scripts(before),
        scripts_after: scripts(after),
        outputs_before: before.0.iter().map(|entry| &entry.stage.output).collect(),
        pending: vec![(Some(tops.0), tops.1)],
        causes: Vec::new(),
    };
    let (mut seen, mut changed) = (HashSet::new(), vec![false; after.0.len()]);
    while let Some((old, new)) = walk.pending.pop() {
        let output = &after.0[new].stage.output;
        let is_equal = old.map_or(walk.outputs_before.contains(output), |old| before.0[old].stage.output == *output);
        if (is_equal && !walk.past_equal_outputs) || !seen.insert((old, new)) {
            continue;
        }
        changed[new] |= !is_equal;
        match old.or_else(|| walk.namesake(new)) {
            Some(namesake) if old.is_none() => walk.pending.push((Some(namesake), new)),
            Some(old) => walk.compare(old, new)?,
            None => walk.pending.extend(after.0[new].stage.inputs.values().map(|&input| (None, input))),
        }
    }
    walk.causes.sort_by_key(|(position, _)| *position);
    Ok(Outcome { causes: walk.causes, changed })
}

impl Walk<'_> {
    fn namesake(&self, new: usize) -> Option<usize> {
        let entry = &self.after.0[new];
        self.scripts_before.get(&*entry.stage.name).copied().filter(|_| entry.is_script())
    }

    fn compare(&mut self, old_at: usize, new_at: usize) -> Result<()> {
        let (old, new) = (&self.before.0[old_at], &self.after.0[new_at]);
        if let (Some(before), Some(after)) = (old.source(), new.source()) {
            if (before.hash(), &before.location) != (after.hash(), &after.location) {
                self.causes.push((new_at, self.source_change(before, after, old, new)?));
            }
            return Ok(());
        }
        let by_file = [old, new].iter().all(|entry| !entry.is_patch() || entry.applied.is_some());
        let is_patch = old.is_patch() || new.is_patch();
        if is_patch {
            let (old_source, before) = self.before.unpatched(old_at, by_file);
            let (new_source, after) = self.after.unpatched(new_at, by_file);
            self.causes.extend(Cause::patches(&before, &after).into_iter().map(|cause| (new_at, cause)));
            self.follow(new_at, &new.stage.name, old_source, new_source);
            if old.is_patch() != new.is_patch() {
                return Ok(());
            }
        }
        let (Some(before), Some(after)) = (&old.derivation, &new.derivation) else {
            self.replaced(new_at, &new.stage.name, Some(old_at), Some(new_at));
            return Ok(());
        };
        let differences = before.differences(after);
        if differences.is_empty() && old.stage.output != new.stage.output {
            let stage = new.stage.name.clone();
            let is_built = new.stage.output != NOT_BUILT;
            self.causes
                .push((new_at, if is_built { Cause::NotReproduced { stage } } else { Cause::NoReceipt { stage } }));
        }
        for difference in differences {
            let cause = match difference {
                Difference::Operation { before, after } => Cause::setting(&before, &after),
                Difference::ScriptText { before, after } => Cause::script(&new.stage.name, &before, &after),
                Difference::Env { name, before, after } => Cause::Env { name, before, after },
                Difference::Input { name, before, after } => {
                    if !is_patch && (before.is_none() || after.is_none()) {
                        let [old, new] = [old, new].map(|entry| entry.stage.inputs.get(&name).copied());
                        self.replaced(new_at, &name, old, new);
                    }
                    continue;
                }
            };
            self.causes.push((new_at, cause));
        }
        for (name, &new_input) in new.stage.inputs.iter().filter(|_| !is_patch) {
            if let Some(&old_input) = old.stage.inputs.get(name) {
                self.follow(new_at, name, old_input, new_input);
            }
        }
        Ok(())
    }

    /// Goes on to two inputs of the same name, if one is a later state of the other.
    fn follow(&mut self, user: usize, name: &str, old_at: usize, new_at: usize) {
        let (old, new) = (&self.before.0[old_at], &self.after.0[new_at]);
        let are_alike = if old.is_script() && new.is_script() {
            let (old_name, new_name) = (&*old.stage.name, &*new.stage.name);
            let is_renamed = !self.scripts_after.contains_key(old_name) && !self.scripts_before.contains_key(new_name);
            old_name == new_name || is_renamed
        } else {
            let kind = |entry: &Entry| entry.operation().filter(|one| !one.is_download()).map(Operation::label);
            kind(old) == kind(new) || old.is_patch() || new.is_patch()
        };
        if are_alike {
            self.pending.push((Some(old_at), new_at));
        } else if self.past_equal_outputs || old.stage.output != new.stage.output {
            self.replaced(user, name, Some(old_at), Some(new_at));
        }
    }

    fn replaced(&mut self, user: usize, name: &str, old: Option<usize>, new: Option<usize>) {
        let package = |side: &Side, at: Option<usize>| {
            side.0[at?].source().filter(|source| source.kind == SourceKind::Package).and_then(|source| source.version)
        };
        let name = name.to_owned();
        let cause = if matches!(self.after.0[user].operation(), Some(Operation::DebianRoot)) {
            Cause::Package { name, before: package(self.before, old), after: package(self.after, new) }
        } else {
            let (before, after) = (old.map(|at| self.before.describe(at)), new.map(|at| self.after.describe(at)));
            Cause::Input { name, before, after }
        };
        self.causes.push((user, cause));
        self.pending.extend(new.map(|new| (None, new)));
    }

    fn source_change(&self, before: Source, after: Source, old: &Entry, new: &Entry) -> Result<Cause> {
        if (before.kind, after.kind) == (SourceKind::Package, SourceKind::Package) && before.version != after.version {
            return Ok(Cause::Package { name: after.name, before: before.version, after: after.version });
        }
        let (old, new) = (&old.stage.output, &new.stage.output);
        let can_compare = old.is_directory() && new.is_directory() && self.store.hold(old)? && self.store.hold(new)?;
        let changes = if can_compare { self.store.diff(old, new)? } else { Vec::new() };
        let files = changes.iter().map(|change| change.path.to_string()).collect();
        Ok(Cause::Source { before: before.into(), after: after.into(), files })
    }
}
