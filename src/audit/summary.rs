//! The facts that `why` gives about one build.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::profiles::{Profile, profiles};
use super::source::Patch;
use super::{Chain, Finder, Found, Link, Source, SourceKind};
use crate::model::{Digest, Key, Operation, PublicKey, Runner, StepCounts, Usage};

/// Debian's compiler packages, which may have a version after a hyphen.
const COMPILERS: &[&str] = &["clang", "flang", "g++", "gcc", "gfortran", "golang", "rustc", "tcc"];

#[derive(Serialize)]
pub struct Summary<'a> {
    pub target: &'a str,
    /// The stage that holds what was asked about, if that is not the target.
    pub stage: Option<&'a str>,
    pub path: String,
    /// Of what is at `path`.
    pub digest: Digest,
    pub provenance: Digest,
    pub signer: PublicKey,
    pub finished: String,
    /// The fewest that agree on any script.
    pub builders_agreeing: usize,
    pub options: &'a BTreeMap<String, String>,
    pub sources: Vec<Source>,
    pub patches: Vec<Series<'a>>,
    pub flags: Vec<Flags<'a>>,
    pub profiles: Vec<Profile>,
    pub compilers: Vec<Source>,
    pub packages: Vec<Source>,
    /// Inputs first.
    pub stages: Vec<StageFacts<'a>>,
}

#[derive(Serialize)]
pub struct Series<'a> {
    pub source: &'a str,
    pub applied: Vec<Patch>,
}

/// A variable whose name ends in `FLAGS`, with one of its values.
#[derive(Serialize)]
pub struct Flags<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub stages: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct StageFacts<'a> {
    pub name: &'a str,
    pub digest: Digest,
    /// Positions in the list of stages.
    pub inputs: &'a BTreeMap<String, usize>,
    pub source: Option<Source>,
    pub receipt: Option<ReceiptFacts<'a>>,
}

#[derive(Serialize)]
pub struct ReceiptFacts<'a> {
    pub id: Digest,
    pub key: Key,
    pub operation: &'a Operation,
    pub signer: PublicKey,
    pub runner: &'a Runner,
    pub reproducible: bool,
    pub agreeing: &'a [PublicKey],
    pub disagreeing: &'a BTreeSet<PublicKey>,
    pub replayed_from: &'a BTreeSet<PublicKey>,
    pub steps: StepCounts,
    pub usage: Usage,
}

impl<'a> Summary<'a> {
    pub fn of(Found { chain, path, tree }: &'a Found, finder: &Finder) -> Result<Self> {
        let (mut packages, sources): (Vec<_>, Vec<_>) =
            distinct_sources(chain).into_iter().partition(|source| source.kind == SourceKind::Package);
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        let series = chain.links.iter().map(|link| Series { source: &link.stage.name, applied: chain.patches(link) });
        let scripts = chain.links.iter().filter(|link| link.script().is_some());
        Ok(Self {
            target: &chain.provenance.target,
            stage: (!chain.is_whole()).then(|| chain.name()),
            path: path.to_string(),
            digest: tree.digest(),
            provenance: chain.provenance.id(),
            signer: chain.provenance.signer(),
            finished: chain.finished(),
            builders_agreeing: scripts
                .map(|link| link.agreeing.len())
                .min()
                .unwrap_or(chain.top().agreeing.len().max(1)),
            options: &chain.provenance.options,
            sources,
            patches: series.filter(|series| !series.applied.is_empty()).collect(),
            flags: flags(chain),
            profiles: profiles(chain, finder)?,
            compilers: packages.iter().filter(|package| is_compiler(&package.name)).cloned().collect(),
            packages,
            stages: chain.links.iter().map(stage_facts).collect(),
        })
    }
}

pub(super) fn distinct_sources(chain: &Chain) -> Vec<Source> {
    let mut seen = HashSet::new();
    chain.links.iter().filter_map(Link::source).filter(|source| seen.insert(source.clone())).collect()
}

fn is_compiler(package: &str) -> bool {
    let is_version = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    COMPILERS.contains(&package.rsplit_once('-').filter(|(_, end)| is_version(end)).map_or(package, |(name, _)| name))
}

/// In the order of first use.
fn flags(chain: &Chain) -> Vec<Flags<'_>> {
    let (mut flags, mut positions) = (Vec::new(), HashMap::new());
    for link in &chain.links {
        let variables = link.script().into_iter().flat_map(|(script, _)| &script.env);
        for (name, value) in variables.filter(|(name, value)| name.ends_with("FLAGS") && !value.trim().is_empty()) {
            let position = *positions.entry((name, value)).or_insert_with(|| {
                flags.push(Flags { name, value, stages: Vec::new() });
                flags.len() - 1
            });
            flags[position].stages.push(&link.stage.name);
        }
    }
    flags
}

fn stage_facts(link: &Link) -> StageFacts<'_> {
    let receipt = link.receipt.as_ref().map(|receipt| ReceiptFacts {
        id: receipt.id(),
        key: receipt.key,
        operation: &receipt.derivation.operation,
        signer: receipt.signer(),
        runner: &receipt.runner,
        reproducible: receipt.reproducible,
        agreeing: &link.agreeing,
        disagreeing: &link.disagreeing,
        replayed_from: &receipt.replayed_from,
        steps: receipt.steps,
        usage: receipt.usage,
    });
    let stage = &link.stage;
    StageFacts {
        name: &stage.name,
        digest: stage.output.digest(),
        inputs: &stage.inputs,
        source: link.source(),
        receipt,
    }
}
