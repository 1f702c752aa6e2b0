//! Looking packages up in the indexes that apt has downloaded and authenticated.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::stanza::Stanza;
use super::version::compare_versions;
use crate::model::DebianArchive;
use crate::source::lock::{Package, SourcePackage, SourcePart};

/// The stanzas of all `Packages` files or all `Sources` files, by name.
#[derive(Default)]
pub struct Index(HashMap<String, Vec<(DebianArchive, String)>>);

impl Index {
    pub fn add(&mut self, archive: DebianArchive, text: &str) {
        for stanza in Stanza::all(text) {
            self.0.entry(stanza.get("Package")).or_default().push((archive, stanza.0.to_owned()));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The given version, or else the highest. If both archives have it, the main one's.
    fn find(&self, name: &str, version: Option<&str>) -> Option<(DebianArchive, Stanza<'_>)> {
        let known = self.0.get(name)?.iter().map(|(archive, text)| (*archive, Stanza(text)));
        known.filter(|(_, stanza)| version.is_none_or(|version| stanza.get("Version") == version)).max_by(|a, b| {
            let in_main = |archive| archive == DebianArchive::Debian;
            compare_versions(&a.1.get("Version"), &b.1.get("Version")).then(in_main(a.0).cmp(&in_main(b.0)))
        })
    }

    pub fn providers(&self, name: &str) -> Vec<&str> {
        let provides = |text: &str| text.contains(name) && Stanza(text).related("Provides").iter().any(|p| p == name);
        let providers = self.0.iter().filter(|(_, stanzas)| stanzas.iter().any(|(_, text)| provides(text)));
        let mut names: Vec<&str> = providers.map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }

    pub fn package(&self, name: &str, version: Option<&str>) -> Result<Option<Package>> {
        let Some((archive, stanza)) = self.find(name, version) else { return Ok(None) };
        let malformed = || format!("the mirror's entry for {name} is malformed");
        let mut depends = vec![stanza.get("Pre-Depends"), stanza.get("Depends")];
        depends.retain(|field| !field.is_empty());
        Ok(Some(Package {
            name: name.to_owned(),
            version: stanza.get("Version"),
            source: stanza.related("Source").pop().unwrap_or_else(|| name.to_owned()),
            archive,
            path: stanza.get("Filename"),
            size: stanza.get("Size").parse().with_context(malformed)?,
            sha256: stanza.get("SHA256").parse().with_context(malformed)?,
            depends: depends.join(", ").replace('\n', " "),
            provides: stanza.get("Provides").replace('\n', " "),
        }))
    }

    pub fn source_package(&self, suite: &str, name: &str) -> Result<Option<SourcePackage>> {
        let Some((archive, stanza)) = self.find(name, None) else { return Ok(None) };
        let malformed = || format!("the mirror's entry for the source package {name} is malformed");
        let mut parts = BTreeMap::new();
        for line in stanza.get("Checksums-Sha256").lines() {
            if let [sha256, size, file] = line.split_whitespace().collect::<Vec<_>>()[..]
                && let Some(part) = part_of(file)
            {
                let path = format!("{}/{file}", stanza.get("Directory"));
                let (size, sha256) = (size.parse().with_context(malformed)?, sha256.parse().with_context(malformed)?);
                parts.insert(part.to_owned(), SourcePart { path, size, sha256 });
            }
        }
        Ok(Some(SourcePackage {
            name: name.into(),
            version: stanza.get("Version"),
            suite: suite.into(),
            archive,
            parts,
        }))
    }
}

/// What a file of a source package is called in recipes. Signatures and the `.dsc` are left out.
fn part_of(file: &str) -> Option<&str> {
    if file.ends_with(".diff.gz") {
        return Some("diff");
    }
    let (stem, compression) = file.rsplit_once(".tar.")?;
    if compression.contains('.') {
        return None;
    }
    Some(match stem.rsplit_once('.').map_or("", |(_, last)| last) {
        "debian" => "debian",
        // A native package is one tar, with neither word in its name.
        last => last.strip_prefix("orig-").unwrap_or("orig"),
    })
}
