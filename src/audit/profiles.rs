//! The profiles in a build and what trained them.
//!
//! A profile is an input whose name ends in `profile`. Training is a script that has an input whose name
//! starts with `train`, has fixed addresses, or is marked as not reproducible, as sampling is.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::{Chain, Finder, Link, Source, SourceKind};
use crate::model::{Digest, Operation, input};

#[derive(Debug, Serialize)]
pub struct Profile {
    pub name: String,
    pub digest: Digest,
    pub used_by: Vec<String>,
    /// Set if the build was given the profile and did not make it.
    pub supplied: Option<Source>,
    /// For a supplied profile, the other build that made it. Without one it is of unknown origin.
    pub made_in: Option<OtherBuild>,
    #[serde(flatten)]
    pub training: Training,
}

#[derive(Debug, Serialize)]
pub struct OtherBuild {
    pub target: String,
    pub provenance: Digest,
}

#[derive(Debug, Default, Serialize)]
pub struct Training {
    pub trained_by: Vec<String>,
    /// What those stages were given, apart from their root and the recipe's own scripts.
    pub trained_on: BTreeSet<String>,
}

pub(super) fn profiles(chain: &Chain, finder: &Finder) -> Result<Vec<Profile>> {
    let mut users: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for link in chain.links.iter().filter(|link| link.script().is_some()) {
        for (_, &position) in link.stage.inputs.iter().filter(|(name, _)| name.ends_with("profile")) {
            users.entry(position).or_default().push(link.stage.name.clone());
        }
    }
    let trainers = Trainers::new(chain);
    let profiles = users.into_iter().map(|(position, used_by)| {
        let stage = &chain.links[position].stage;
        let (name, digest) = (stage.name.clone(), stage.output.digest());
        let (supplied, training) = (taken_from(chain, position).source(), trainers.behind(position));
        let mut profile = Profile { name, digest, used_by, supplied, made_in: None, training };
        if let Some(source) = &profile.supplied
            && let Some(maker) = finder.maker_of(source.digest)?
        {
            let provenance = &maker.chain.provenance;
            profile.made_in = Some(OtherBuild { target: provenance.target.clone(), provenance: provenance.id() });
            profile.training = Trainers::new(&maker.chain).behind(maker.chain.links.len() - 1);
        }
        Ok(profile)
    });
    profiles.collect()
}

/// The stage that the one at `position` is a part of or was unpacked from, or else that stage itself.
fn taken_from(chain: &Chain, position: usize) -> &Link {
    let mut link = &chain.links[position];
    while let Some(Operation::Select { .. } | Operation::Unpack) = link.operation()
        && let Some(&source) = link.stage.inputs.get(input::SOURCE)
    {
        link = &chain.links[source];
    }
    link
}

fn is_training(link: &Link) -> bool {
    let is_named_so = link.stage.inputs.keys().any(|name| name.starts_with("train"));
    link.script().is_some_and(|(script, _)| is_named_so || script.fixed_addresses || !script.reproducible)
}

struct Trainers<'a> {
    chain: &'a Chain,
    /// For each stage, the nearest one behind it that trains or that joins the results of several.
    /// Following these, a long chain is walked once however many profiles come after it.
    shortcuts: Vec<Option<usize>>,
}

impl<'a> Trainers<'a> {
    fn new(chain: &'a Chain) -> Self {
        let mut shortcuts: Vec<Option<usize>> = Vec::new();
        for (position, link) in chain.links.iter().enumerate() {
            let behind = BTreeSet::from_iter(link.stage.materials().filter_map(|input| shortcuts[input]));
            shortcuts.push(if is_training(link) || behind.len() > 1 {
                Some(position)
            } else {
                behind.first().copied()
            });
        }
        Self { chain, shortcuts }
    }

    fn behind(&self, position: usize) -> Training {
        let (mut training, mut pending) = (Training::default(), BTreeSet::from_iter(self.shortcuts[position]));
        while let Some(link) = pending.pop_last().map(|position| &self.chain.links[position]) {
            if !is_training(link) {
                pending.extend(link.stage.materials().filter_map(|input| self.shortcuts[input]));
                continue;
            }
            training.trained_by.push(link.stage.name.clone());
            let inputs = link.stage.materials().map(|input| &self.chain.links[input]);
            training.trained_on.extend(inputs.filter_map(|input| match input.source() {
                Some(source) if source.kind == SourceKind::Recipe => {
                    input.stage.output.is_directory().then_some(source.location)
                }
                _ => Some(input.stage.name.clone()),
            }));
        }
        training.trained_by.reverse();
        training
    }
}
