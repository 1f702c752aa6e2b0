//! The root causes of a difference between two builds, and their words.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;

use crate::audit::Source;
use crate::audit::sections::names;
use crate::audit::source::Patch;
use crate::model::Operation;

const FILES_SHOWN: usize = 5;

/// `None` stands for "not there".
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// `files` is empty unless the store has both trees.
    Source {
        before: Box<Source>,
        after: Box<Source>,
        files: Vec<String>,
    },
    Package {
        name: String,
        before: Option<String>,
        after: Option<String>,
    },
    Patch {
        before: Option<Patch>,
        after: Option<Patch>,
    },
    PatchOrder {
        before: Vec<String>,
        after: Vec<String>,
    },
    Env {
        name: String,
        before: Option<String>,
        after: Option<String>,
    },
    /// The lines between the first and the last that differ.
    Script {
        stage: String,
        before: Vec<String>,
        after: Vec<String>,
    },
    Setting {
        before: String,
        after: String,
    },
    Input {
        name: String,
        before: Option<String>,
        after: Option<String>,
    },
    NotReproduced {
        stage: String,
    },
    /// Its key is as before, but nothing vouches for an output.
    NoReceipt {
        stage: String,
    },
}

impl Cause {
    pub(super) fn script(stage: &str, before: &str, after: &str) -> Self {
        let (mut before, mut after) = (Vec::from_iter(before.split('\n')), Vec::from_iter(after.split('\n')));
        while !before.is_empty() && before.last() == after.last() {
            before.pop();
            after.pop();
        }
        let same = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
        let rest = |lines: Vec<&str>| lines[same..].iter().map(ToString::to_string).collect();
        Self::Script { stage: stage.to_owned(), before: rest(before), after: rest(after) }
    }

    pub(super) fn setting(before: &Operation, after: &Operation) -> Self {
        let describe = |operation: &Operation| match operation {
            Operation::Script(script) => format!(
                "a script for {} with fixed_addresses={} and reproducible={}",
                script.platform, script.fixed_addresses, script.reproducible
            ),
            Operation::Patch { strip } => format!("patch with strip={strip}"),
            Operation::Select { path, optional: false } => format!("the path {path}"),
            Operation::Select { path, optional: true } => format!("the optional path {path}"),
            other => other.label().to_owned(),
        };
        Self::Setting { before: describe(before), after: describe(after) }
    }

    /// Patches are told apart by content, so a new name alone is no cause.
    pub(super) fn patches(before: &[Patch], after: &[Patch]) -> Vec<Self> {
        let split = |patches: &[Patch], others: &[Patch]| -> (Vec<Patch>, Vec<Patch>) {
            let others: HashSet<_> = others.iter().map(|other| other.digest).collect();
            patches.iter().cloned().partition(|patch| others.contains(&patch.digest))
        };
        let ((kept_before, mut removed), (kept_after, added)) = (split(before, after), split(after, before));
        let mut causes = Vec::new();
        for patch in added {
            let earlier = removed.iter().position(|old| old.name == patch.name).map(|at| removed.remove(at));
            causes.push(Self::Patch { before: earlier, after: Some(patch) });
        }
        causes.extend(removed.into_iter().map(|patch| Self::Patch { before: Some(patch), after: None }));
        if !kept_before.iter().map(|patch| patch.digest).eq(kept_after.iter().map(|patch| patch.digest)) {
            let names = |patches: Vec<Patch>| patches.into_iter().map(|patch| patch.name).collect();
            causes.push(Self::PatchOrder { before: names(kept_before), after: names(kept_after) });
        }
        causes
    }
}

fn change(before: Option<&str>, after: Option<&str>) -> String {
    match (before, after) {
        (Some(before), Some(after)) => format!("{before} -> {after}"),
        (None, Some(after)) => format!("added ({after})"),
        (Some(before), None) => format!("removed (was {before})"),
        (None, None) => "unchanged".to_owned(),
    }
}

/// Only the words that came and went, since a list of flags is long.
pub fn changed_words(before: &str, after: &str) -> String {
    let only_in = |text: &str, other: &str| {
        let other: HashSet<&str> = other.split_whitespace().collect();
        Some(Vec::from_iter(text.split_whitespace().filter(|word| !other.contains(word))).join(" "))
            .filter(|words| !words.is_empty())
    };
    match (only_in(before, after), only_in(after, before)) {
        (None, None) => format!("{before:?} -> {after:?}"),
        (Some(gone), None) => format!("without {gone}"),
        (None, Some(new)) => format!("with {new}"),
        (Some(gone), Some(new)) => format!("{gone} -> {new}"),
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source { before, after, .. } if before.hash() == after.hash() => {
                write!(f, "source {}: from {} -> from {}", after.name, before.location, after.location)
            }
            Self::Source { before, after, .. } if before.name != after.name => write!(f, "source {before} -> {after}"),
            Self::Source { before, after, files } if files.is_empty() => {
                write!(f, "source {}: {} -> {}", after.name, before.revision(), after.revision())
            }
            Self::Source { after, files, .. } => {
                write!(f, "source {}: changed {}", after.name, names(files, FILES_SHOWN))
            }
            Self::Package { name, before, after } => {
                write!(f, "package {name}: {}", change(before.as_deref(), after.as_deref()))
            }
            Self::Patch { before, after } => {
                let name = after.as_ref().or(before.as_ref()).map_or("", |patch| &patch.name);
                let [before, after] = [before, after].map(|patch| Some(patch.as_ref()?.digest.short()));
                write!(f, "patch {name}: {}", change(before.as_deref(), after.as_deref()))
            }
            Self::PatchOrder { before, after } => {
                write!(f, "patch order: {} -> {}", before.join(", "), after.join(", "))
            }
            Self::Env { name, before: Some(before), after: Some(after) } => {
                write!(f, "{name}: {}", changed_words(before, after))
            }
            Self::Env { name, before, after } => write!(f, "{name}: {}", change(before.as_deref(), after.as_deref())),
            Self::Script { stage, before, after } => {
                write!(f, "the script of {stage}: {}", changed_words(&before.join(" "), &after.join(" ")))
            }
            Self::Setting { before, after } => write!(f, "{before} -> {after}"),
            Self::Input { name, before, after } => {
                let name = if name == crate::model::input::ROOT { "root".to_owned() } else { format!("input {name}") };
                write!(f, "{name}: {}", change(before.as_deref(), after.as_deref()))
            }
            Self::NotReproduced { stage } => write!(f, "{stage} gave other bytes from the same inputs"),
            Self::NoReceipt { stage } => write!(f, "{stage} has no receipt that is trusted now"),
        }
    }
}
