//! Adding the pins that a lock file lacks, and moving those that the user asks to move.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::{GitPin, LockFile, Package, Request, Root, url_key};
use crate::model::{Fault, Origin, Sha256, Tree};
use crate::source::Sources;
use crate::source::debian::{Apt, AptLender, compare_versions};

#[derive(Clone, Debug)]
pub enum Update {
    Nothing,
    /// Moves no pin, and drops those that nothing asks for.
    Prune,
    /// Also drops the pins that nothing asks for.
    Everything,
    /// Names of packages or parts of URLs, and exact requests.
    Only(Vec<String>, Vec<Request>),
}

pub struct Relocked {
    pub lock: LockFile,
    /// One line for each pin that came, went or moved.
    pub changes: Vec<String>,
    /// The files that were downloaded to be hashed, held. The server may have others by the time of the build.
    pub downloads: Vec<(Sha256, Tree)>,
}

/// The pins that are to move.
struct Moving<'a> {
    words: &'a [String],
    /// Source packages, each with all its binary packages: those often need each other's exact version.
    sources: BTreeSet<&'a str>,
}

impl<'a> Moving<'a> {
    fn new(words: &'a [String], lock: &'a LockFile) -> Self {
        let named = lock.packages.values().filter(|package| words.contains(&package.name));
        let sources = named.map(|package| &package.source).chain(words).map(String::as_str).collect();
        Self { words, sources }
    }

    fn package(&self, package: &Package) -> bool {
        self.sources.contains(package.source.as_str())
    }

    fn url(&self, key: &str) -> bool {
        self.words.iter().any(|word| key.contains(word))
    }
}

impl Sources<'_> {
    /// `existing`, with a pin for each of `requests`. The network is used only for pins that are missing or to move.
    pub fn lock(
        &self,
        existing: &LockFile,
        requests: &BTreeSet<Request>,
        update: &Update,
        apt: &dyn AptLender,
    ) -> Result<Relocked> {
        let mut lock = if let Update::Everything = update { LockFile::default() } else { existing.clone() };
        let (words, exact) =
            if let Update::Only(words, exact) = update { (&words[..], &exact[..]) } else { Default::default() };
        words.iter().try_for_each(|word| check_names_a_pin(word, existing, requests))?;
        let moving = Moving::new(words, existing);

        let mut downloads = Vec::new();
        let mut roots = BTreeSet::new();
        let mut sources = BTreeSet::new();
        for request in requests.iter().cloned() {
            let is_named = exact.contains(&request);
            match request {
                Request::Packages { suite, names, dependencies } => {
                    roots.insert(Root { suite, names, dependencies });
                }
                Request::SourcePackage { suite, name } => {
                    let source = (suite, name);
                    sources.extend((is_named || !lock.sources.contains_key(&source)).then_some(source));
                }
                Request::Url { url } if lock.url(&url).is_none() || is_named || moving.url(&url_key(&url)) => {
                    let download = self.fetch_unpinned(&url);
                    let (sha256, file) =
                        download.with_context(|| format!("cannot pin {}", Origin::public_url(&url)))?;
                    lock.urls.insert(url_key(&url), sha256);
                    downloads.push((sha256, file));
                }
                Request::GitRef { url, reference }
                    if lock.git_ref(&url, &reference).is_none() || is_named || moving.url(&url_key(&url)) =>
                {
                    let pin = self.resolve_git_ref(&url, &reference)?;
                    lock.git_refs.insert((url_key(&url), reference), pin);
                }
                Request::Url { .. } | Request::GitRef { .. } => {}
            }
        }
        roots.retain(|root| !lock.roots.contains_key(root));
        // Also in roots that are not asked for this time, so that all keep to one version.
        let moved = lock.roots.iter().filter(|(_, ids)| ids.iter().any(|id| moving.package(&lock.packages[id])));
        roots.extend(moved.map(|(root, _)| root.clone()));
        sources.extend(lock.sources.keys().filter(|(_, name)| words.contains(name)).cloned());

        let mut notes = Vec::new();
        let suites: BTreeSet<&String> =
            roots.iter().map(|root| &root.suite).chain(sources.iter().map(|s| &s.0)).collect();
        for suite in suites {
            let apt = Apt::open(*self, suite, apt)?;
            for root in roots.iter().filter(|root| root.suite == *suite) {
                let packages = apt.resolve(root, lock.held_for(root, &moving))?;
                lock.roots.insert(root.clone(), packages.iter().map(Package::id).collect());
                lock.packages.extend(packages.into_iter().map(|package| (package.id(), package)));
            }
            for source in sources.iter().filter(|source| source.0 == *suite) {
                lock.sources.insert(source.clone(), apt.source_package(&source.1)?);
            }
            notes.extend(apt.notes);
        }
        if let Update::Prune = update {
            lock.keep_only(requests);
        }
        lock.packages.retain(|id, _| lock.roots.values().any(|members| members.contains(id)));
        let changes = [changes(&existing.summary(), &lock.summary()), notes].concat();
        Ok(Relocked { lock, changes, downloads })
    }
}

impl LockFile {
    fn keep_only(&mut self, requests: &BTreeSet<Request>) {
        let published = requests.iter().cloned().map(|request| match request {
            Request::Url { url } => Request::Url { url: url_key(&url) },
            Request::GitRef { url, reference } => Request::GitRef { url: url_key(&url), reference },
            other => other,
        });
        let wanted: BTreeSet<Request> = published.collect();
        self.roots.retain(|root, _| {
            let Root { suite, names, dependencies } = root.clone();
            wanted.contains(&Request::Packages { suite, names, dependencies })
        });
        self.sources.retain(|(suite, name), _| {
            wanted.contains(&Request::SourcePackage { suite: suite.clone(), name: name.clone() })
        });
        self.urls.retain(|url, _| wanted.contains(&Request::Url { url: url.clone() }));
        self.git_refs.retain(|(url, reference), _| {
            wanted.contains(&Request::GitRef { url: url.clone(), reference: reference.clone() })
        });
    }

    /// The versions that `root` should keep: its own, and otherwise the latest in the other roots of its suite.
    fn held_for(&self, root: &Root, moving: &Moving) -> Vec<Package> {
        let others = self.roots.iter().filter(|(other, _)| other.suite == root.suite);
        let mut ids: Vec<_> = others.flat_map(|(_, members)| members).collect();
        ids.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| compare_versions(&a.1, &b.1)));
        ids.extend(self.roots.get(root).into_iter().flatten());
        let by_name: BTreeMap<_, _> = ids.into_iter().map(|id| (&id.0, &self.packages[id])).collect();
        by_name.into_values().filter(|package| !moving.package(package)).cloned().collect()
    }

    /// What is pinned, and to what, in the user's words.
    fn summary(&self) -> BTreeMap<String, String> {
        let mut pins = BTreeMap::<String, String>::new();
        for (name, version) in self.packages.keys() {
            pins.entry(name.clone()).and_modify(|all| *all += &format!(", {version}")).or_insert(version.clone());
        }
        for ((suite, name), source) in &self.sources {
            pins.insert(format!("{name} ({suite} source)"), source.version.clone());
        }
        pins.extend(self.urls.iter().map(|(url, sha256)| (url.clone(), sha256.short())));
        for ((url, reference), GitPin { commit, tag }) in &self.git_refs {
            let tag = tag.as_ref().map(|tag| format!(" ({tag})")).unwrap_or_default();
            pins.insert(format!("{url} {reference}"), format!("{commit:.12}{tag}"));
        }
        pins
    }
}

fn changes(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let lines = names.into_iter().filter_map(|name| match (before.get(name), after.get(name)) {
        (Some(old), Some(new)) if old != new => Some(format!("{name} {old} -> {new}")),
        (Some(old), None) => Some(format!("{name} {old} removed")),
        (None, Some(new)) => Some(format!("{name} {new} added")),
        _ => None,
    });
    lines.collect()
}

/// A mistyped `--update` must not look like "already up to date".
fn check_names_a_pin(word: &str, lock: &LockFile, requests: &BTreeSet<Request>) -> Result<()> {
    let mut names: BTreeSet<&String> = lock.packages.values().flat_map(|pin| [&pin.name, &pin.source]).collect();
    names.extend(lock.sources.keys().map(|(_, name)| name));
    let mut urls = Vec::new();
    for request in requests {
        match request {
            Request::Packages { names: requested, .. } => names.extend(requested),
            Request::SourcePackage { name, .. } => drop(names.insert(name)),
            Request::Url { url } | Request::GitRef { url, .. } => urls.push(url_key(url)),
        }
    }
    if names.iter().any(|name| *name == word) || urls.iter().any(|url| url.contains(word)) {
        return Ok(());
    }
    let fault = Fault::usage(format!("`{word}` is neither a pinned package nor part of a URL that the recipe follows"));
    let similar: Vec<&str> = names.iter().map(|name| name.as_str()).filter(|name| name.contains(word)).collect();
    Err(match &similar[..] {
        [] => fault.suggest(word, names.iter().map(|name| name.as_str())).into(),
        similar => fault.hint(format!("these are pinned: {}", similar.join(", "))).into(),
    })
}
