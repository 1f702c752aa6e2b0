//! A verified build in the formats that other tools, and browsers, read.

mod diagram;
mod dot;
mod html;
mod slsa;
mod spdx;

use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

pub use dot::dot;
pub use html::html;
pub use slsa::slsa;
pub use spdx::spdx;

use super::Found;
use super::rebuild::sha256;
use crate::model::{Digest, Sha256, Tree, TreePath};
use crate::store::Store;

/// A file that an export speaks of. Other tools match files by SHA-256, which takes their bytes.
pub struct Artifact {
    pub name: String,
    pub digest: Digest,
    pub sha256: Option<Sha256>,
}

/// The file that was found, or every file in the folder that was, as far as they are at hand.
/// `copy` is a file on disk with the same digest.
pub fn artifacts(store: &Store, found: &Found, copy: Option<&Path>) -> Result<Vec<Artifact>> {
    let name = |below: &TreePath| {
        let path = TreePath([&found.path.0[..], &below.0].concat());
        if path.0.is_empty() { found.chain.name().to_owned() } else { path.to_string() }
    };
    if !store.hold(&found.tree)? {
        let Tree::File { digest, .. } = found.tree else { return Ok(Vec::new()) };
        let sha256 = copy.map(|path| sha256(fs_err::File::open(path)?)).transpose()?;
        return Ok(vec![Artifact { name: name(&TreePath::default()), digest, sha256 }]);
    }
    let mut files = Vec::new();
    store.walk(&found.tree, |below, tree| {
        if let Tree::File { digest, .. } = tree {
            files.push((name(below), *digest));
        }
        Ok(true)
    })?;
    let hash = |(name, digest)| Ok(Artifact { name, digest, sha256: Some(sha256(store.open_file(digest)?)?) });
    files.into_par_iter().map(hash).collect()
}

/// The package URL of a file of Debian's.
fn purl(source: &super::Source) -> Option<String> {
    let encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let version = source.version.as_ref()?;
    let architecture = source.location.strip_suffix(".deb").and_then(|stem| stem.rsplit('_').next());
    Some(format!(
        "pkg:deb/debian/{}@{}?arch={}",
        encode(&source.name),
        encode(version).replace("%3A", ":").replace("%7E", "~"),
        encode(architecture.unwrap_or("source"))
    ))
}
