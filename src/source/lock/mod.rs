//! The lock file: what each outside input that a recipe only names is pinned to.

mod format;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::update::{Relocked, Update};
use crate::model::{DebianArchive, DebianFile, Digest, Fault, Origin, Sha256};

/// Something that a recipe needs a pin for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    Packages {
        suite: String,
        names: BTreeSet<String>,
        dependencies: bool,
    },
    SourcePackage {
        suite: String,
        name: String,
    },
    /// A download that the recipe gives no hash for.
    Url {
        url: String,
    },
    /// A branch, a tag or a pattern of tags.
    GitRef {
        url: String,
        reference: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinnedFile {
    pub file: DebianFile,
    pub sha256: Sha256,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockFile {
    /// Each package of a root is in `packages`.
    roots: BTreeMap<Root, BTreeSet<PackageId>>,
    packages: BTreeMap<PackageId, Package>,
    /// By suite and name.
    sources: BTreeMap<(String, String), SourcePackage>,
    /// By [`url_key`].
    urls: BTreeMap<String, Sha256>,
    /// By [`url_key`] and reference.
    git_refs: BTreeMap<(String, String), GitPin>,
}

/// A [`Request::Packages`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Root {
    pub suite: String,
    pub names: BTreeSet<String>,
    pub dependencies: bool,
}

/// A name and a version.
type PackageId = (String, String);

/// A binary package, with what apt needs to go on choosing it after the archive has dropped it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Package {
    pub name: String,
    pub version: String,
    /// The source package. Those that share one are updated together.
    pub source: String,
    pub archive: DebianArchive,
    pub path: String,
    pub size: u64,
    pub sha256: Sha256,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub depends: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub provides: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourcePackage {
    pub name: String,
    pub version: String,
    pub suite: String,
    pub archive: DebianArchive,
    #[serde(rename = "part")]
    pub parts: BTreeMap<String, SourcePart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourcePart {
    pub path: String,
    pub size: u64,
    pub sha256: Sha256,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct GitPin {
    pub commit: String,
    /// The tag that a pattern chose.
    pub tag: Option<String>,
}

impl Package {
    fn id(&self) -> PackageId {
        (self.name.clone(), self.version.clone())
    }

    fn pinned(&self) -> PinnedFile {
        let Self { name, version, archive, path, size, sha256, .. } = self.clone();
        PinnedFile { file: DebianFile { package: name, version, archive, path, size }, sha256 }
    }
}

impl LockFile {
    /// The packages that were asked for, with all that they depend on if that was asked for too.
    pub fn packages(&self, request: &Request) -> Option<Vec<PinnedFile>> {
        let Request::Packages { suite, names, dependencies } = request.clone() else { return None };
        let members = self.roots.get(&Root { suite, names, dependencies })?;
        Some(members.iter().map(|id| self.packages[id].pinned()).collect())
    }

    /// `part` is `orig` for the upstream archive, `debian` for the packaging, or the name of a component.
    pub fn source_package(&self, suite: &str, name: &str, part: &str) -> Result<Option<PinnedFile>> {
        let Some(source) = self.sources.get(&(suite.to_owned(), name.to_owned())) else { return Ok(None) };
        let Some(SourcePart { path, size, sha256 }) = source.parts.get(part).cloned() else {
            let parts: Vec<&str> = source.parts.keys().map(String::as_str).collect();
            let fault = Fault::usage(format!("the source package {name} {} has no part `{part}`", source.version));
            return Err(fault.hint(format!("its parts are: {}", parts.join(", "))).into());
        };
        let (package, version) = (source.name.clone(), source.version.clone());
        Ok(Some(PinnedFile { file: DebianFile { package, version, archive: source.archive, path, size }, sha256 }))
    }

    pub fn url(&self, url: &str) -> Option<Sha256> {
        self.urls.get(&url_key(url)).copied()
    }

    /// The commit.
    pub fn git_ref(&self, url: &str, reference: &str) -> Option<String> {
        self.git_refs.get(&(url_key(url), reference.to_owned())).map(|pin| pin.commit.clone())
    }
}

/// How the lock file spells a URL. A query may hold a token, but may also be all that tells two
/// files apart, so its digest stands in for it.
fn url_key(url: &str) -> String {
    let public = Origin::public_url(url);
    match url::Url::parse(url).ok().as_ref().and_then(url::Url::query) {
        Some(query) => format!("{public} (query {})", Digest::of(query.as_bytes()).short()),
        None => public,
    }
}
