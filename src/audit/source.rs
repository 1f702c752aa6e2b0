//! Content that entered a build from outside, as an audit names it.

use std::fmt;

use serde::Serialize;

use super::{Chain, Link};
use crate::model::{AppliedPatch, Digest, Operation, Origin, Pin, Sha256, Stage};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Source {
    pub name: String,
    pub version: Option<String>,
    pub kind: SourceKind,
    /// A URL, a path in Debian's archive or on the builder's machine, or what was typed after `-D`.
    pub location: String,
    pub digest: Digest,
    pub sha256: Option<Sha256>,
    pub commit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Download,
    Git,
    DebianSource,
    /// A binary package of Debian's.
    Package,
    Local,
    /// A file of cairn's library, or text written in the recipe.
    Recipe,
    Supplied,
}

impl Source {
    /// `None` for a stage that is made from others.
    pub(super) fn of(stage: &Stage, operation: Option<&Operation>) -> Option<Self> {
        let (sha256, commit) = match operation {
            None | Some(Operation::Fetch(Pin::Unpacked(_))) => (None, None),
            Some(Operation::Fetch(Pin::Sha256(hash))) => (Some(*hash), None),
            Some(Operation::Git { commit }) => (None, Some(commit.clone())),
            Some(_) => return None,
        };
        let (mut name, mut version) = (stage.name.clone(), None);
        let (kind, location) = match &stage.origin {
            Some(Origin::Url { urls }) => (SourceKind::Download, urls.first().cloned().unwrap_or_default()),
            Some(Origin::Git { url }) => (SourceKind::Git, url.clone()),
            Some(Origin::Debian(file)) => {
                (name, version) = (file.package.clone(), Some(file.version.clone()));
                let kind = if file.path.ends_with(".deb") { SourceKind::Package } else { SourceKind::DebianSource };
                (kind, file.path.clone())
            }
            Some(Origin::Local { path }) => (SourceKind::Local, path.clone()),
            Some(Origin::BuiltIn { path }) => (SourceKind::Recipe, format!("@cairn//{path}")),
            Some(Origin::Recipe) => (SourceKind::Recipe, "text in the recipe".to_owned()),
            Some(Origin::Supplied { option, value }) => (SourceKind::Supplied, format!("-D {option}={value}")),
            None => (SourceKind::Supplied, "given by digest".to_owned()),
        };
        Some(Self { name, version, kind, location, digest: stage.output.digest(), sha256, commit })
    }

    /// The name of the hash that the outside world knows it by, and that hash.
    pub fn hash(&self) -> (&'static str, String) {
        match (&self.sha256, &self.commit) {
            (Some(hash), _) => ("sha256", hash.to_string()),
            (_, Some(commit)) => ("commit", commit.clone()),
            _ => ("digest", self.digest.to_string()),
        }
    }

    /// Such as `6.12.57-1 (sha256 0123456789ab)`.
    pub fn revision(&self) -> String {
        let (kind, hash) = self.hash();
        let hash = format!("{kind} {hash:.12}");
        self.version.as_ref().map_or_else(|| hash.clone(), |version| format!("{version} ({hash})"))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.revision())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Patch {
    pub name: String,
    pub digest: Digest,
}

impl Patch {
    /// The patches that `stage` applied, in order. `name_of` names the stage at a position.
    pub(super) fn series<'a>(stage: &Stage, applied: &[AppliedPatch], name_of: impl Fn(usize) -> &'a str) -> Vec<Self> {
        let supplier = |input: &String| stage.inputs.get(input).map_or(input.clone(), |&at| name_of(at).to_owned());
        let name = |patch: &AppliedPatch| patch.file.clone().unwrap_or_else(|| supplier(&patch.input));
        applied.iter().map(|patch| Self { name: name(patch), digest: patch.digest }).collect()
    }
}

impl Link {
    pub fn source(&self) -> Option<Source> {
        Source::of(&self.stage, self.operation())
    }
}

impl Chain {
    pub(super) fn patches(&self, link: &Link) -> Vec<Patch> {
        let applied = link.receipt.as_ref().map_or(&[][..], |receipt| &receipt.patches);
        Patch::series(&link.stage, applied, |position| &self.links[position].stage.name)
    }
}
