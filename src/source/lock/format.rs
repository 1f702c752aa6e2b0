//! The lock file as TOML.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{GitPin, LockFile, Package, PackageId, Root, SourcePackage};
use crate::model::{Fault, Sha256};

const VERSION: u32 = 1;
const HEADING: &str = "# Written by `cairn lock`. Commit it with the recipe.\n";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    url: Vec<UrlEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    git: Vec<GitEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    source: Vec<SourcePackage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    root: Vec<RootEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct UrlEntry {
    url: String,
    sha256: Sha256,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GitEntry {
    url: String,
    #[serde(rename = "ref")]
    reference: String,
    tag: Option<String>,
    commit: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RootEntry {
    suite: String,
    dependencies: bool,
    requested: BTreeSet<String>,
    /// A name, followed by a version only where the file has several, so that an update changes few lines.
    packages: Vec<String>,
}

impl LockFile {
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_text(text).map_err(|error| {
            let hint = if text.lines().any(|line| line.starts_with("<<<<<<<")) {
                "it holds a merge conflict: take either side, then run `cairn lock`"
            } else {
                "restore the file, or delete it and run `cairn lock`"
            };
            Fault::usage(format!("{error:#}")).hint(hint).into()
        })
    }

    fn from_text(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let document: Document = match toml::from_str(text) {
            Ok(document) => document,
            Err(error) => {
                toml::from_str(text).map_or(Ok(()), |Versioned { version }| check_version(version))?;
                let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
                bail!("line {}: {}", 1 + before.iter().filter(|&&byte| byte == b'\n').count(), error.message());
            }
        };
        check_version(document.version)?;
        let git_refs = document.git.into_iter().map(|GitEntry { url, reference, tag, commit }| {
            ((url, reference), GitPin { commit: commit.to_ascii_lowercase(), tag })
        });
        let sources = document.source.into_iter().map(|source| ((source.suite.clone(), source.name.clone()), source));
        let mut lock = Self {
            roots: BTreeMap::new(),
            packages: unique(document.package.into_iter().map(|package| (package.id(), package)))?,
            sources: unique(sources)?,
            urls: unique(document.url.into_iter().map(|entry| (entry.url, entry.sha256)))?,
            git_refs: unique(git_refs)?,
        };
        let roots = document.root.into_iter().map(|RootEntry { suite, dependencies, requested, packages }| {
            let members = packages.iter().map(|member| lock.find_member(member)).collect::<Result<_>>()?;
            Ok((Root { suite, names: requested, dependencies }, members))
        });
        lock.roots = unique(roots.collect::<Result<Vec<_>>>()?)?;
        Ok(lock)
    }

    fn versions_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a PackageId> {
        self.packages.range((name.to_owned(), String::new())..).map(|(id, _)| id).take_while(move |id| id.0 == name)
    }

    fn find_member(&self, member: &str) -> Result<PackageId> {
        let (name, version) = member.split_once(' ').map_or((member, None), |(name, version)| (name, Some(version)));
        let mut matching = self.versions_of(name).filter(|id| version.is_none_or(|version| id.1 == version));
        match (matching.next(), matching.next()) {
            (Some(id), None) => Ok(id.clone()),
            (None, _) => bail!("a [[root]] lists `{member}`, which has no [[package]]"),
            _ => bail!("a [[root]] lists `{member}` without saying which of its versions"),
        }
    }

    pub fn render(&self) -> String {
        let member = |(name, version): &PackageId| match self.versions_of(name).count() {
            1 => name.clone(),
            _ => format!("{name} {version}"),
        };
        let roots = self.roots.iter().map(|(root, members)| RootEntry {
            suite: root.suite.clone(),
            dependencies: root.dependencies,
            requested: root.names.clone(),
            packages: members.iter().map(member).collect(),
        });
        let git_refs = self.git_refs.clone().into_iter();
        let git = git_refs.map(|((url, reference), GitPin { commit, tag })| GitEntry { url, reference, tag, commit });
        let document = Document {
            version: VERSION,
            url: self.urls.iter().map(|(url, &sha256)| UrlEntry { url: url.clone(), sha256 }).collect(),
            git: git.collect(),
            source: self.sources.values().cloned().collect(),
            root: roots.collect(),
            package: self.packages.values().cloned().collect(),
        };
        HEADING.to_owned() + &toml::to_string_pretty(&document).expect("TOML can hold every field")
    }
}

fn check_version(version: u32) -> Result<()> {
    ensure!(version == VERSION, "it has format version {version}, and this cairn reads version {VERSION}");
    Ok(())
}

/// A merge can leave two pins for one thing. Neither may win in silence.
fn unique<Key: Ord + std::fmt::Debug, Value: PartialEq>(
    entries: impl IntoIterator<Item = (Key, Value)>,
) -> Result<BTreeMap<Key, Value>> {
    let mut map = BTreeMap::new();
    for (key, value) in entries {
        ensure!(map.get(&key).is_none_or(|other| *other == value), "{key:?} has two different pins");
        map.insert(key, value);
    }
    Ok(map)
}
