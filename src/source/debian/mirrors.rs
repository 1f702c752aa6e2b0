//! Where Debian's archives are: as configured, or else where this machine's apt looks.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;

use super::stanza::Stanza;
use crate::model::{DebianArchive, Fault};

type Mirror = (DebianArchive, String);

#[derive(Debug)]
pub struct Mirrors {
    configured: Vec<Mirror>,
    keyring: Option<PathBuf>,
    of_machine: OnceLock<Vec<Mirror>>,
}

impl Mirrors {
    /// Each setting is `URL`, `debian=URL`, `debian-security=URL` or `keyring=FILE`.
    pub fn new(settings: Vec<String>) -> Self {
        let mut mirrors = Self { configured: Vec::new(), keyring: None, of_machine: OnceLock::new() };
        for setting in settings.iter().map(|setting| setting.trim().trim_end_matches('/')) {
            match setting.split_once('=') {
                Some(("debian", url)) => mirrors.configured.push((DebianArchive::Debian, url.into())),
                Some(("debian-security", url)) => mirrors.configured.push((DebianArchive::DebianSecurity, url.into())),
                Some(("keyring", file)) => mirrors.keyring = Some(file.into()),
                _ => {
                    mirrors.configured.push((DebianArchive::Debian, setting.into()));
                    if setting.ends_with("/debian") {
                        mirrors.configured.push((DebianArchive::DebianSecurity, format!("{setting}-security")));
                    }
                    // A private mirror often keeps both archives in one pool.
                    mirrors.configured.push((DebianArchive::DebianSecurity, setting.into()));
                }
            }
        }
        mirrors
    }

    /// The keys that must have signed a mirror's indexes, if not Debian's.
    pub(super) fn keyring(&self) -> Option<&Path> {
        self.keyring.as_deref()
    }

    /// The tops of `archive`, in the order to try them. There is at least one.
    pub(in crate::source) fn of(&self, archive: DebianArchive) -> Result<Vec<&str>> {
        let known = match &self.configured[..] {
            [] => self.of_machine.get_or_init(|| read_apt_sources(Path::new("/etc/apt"))),
            configured => configured,
        };
        let mut urls = Vec::new();
        for (_, url) in known.iter().filter(|(serves, _)| *serves == archive) {
            if !url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https" | "file")) {
                let after_credentials = url.rsplit('@').next().unwrap_or_default();
                let message = format!("the mirror {after_credentials:?} is not an http:, https: or file: URL");
                return Err(Fault::usage(message).hint("write URL, debian=URL or debian-security=URL").into());
            }
            if !urls.contains(&url.as_str()) {
                urls.push(url.as_str());
            }
        }
        if urls.is_empty() {
            let (name, example) = match archive {
                DebianArchive::Debian => ("archive", "https://mirror.example.org/debian"),
                DebianArchive::DebianSecurity => {
                    ("security archive", "debian-security=https://mirror.example.org/debian-security")
                }
            };
            let hint = format!("name one near you: --mirror {example}");
            return Err(Fault::usage(format!("no mirror of Debian's {name} is known")).hint(hint).into());
        }
        Ok(urls)
    }
}

/// One archive and suite of apt's sources.
struct AptSource {
    url: String,
    suite: String,
    components: String,
    signed_by: String,
}

impl AptSource {
    /// Other distributions and vendors' repositories are listed in the same way, and must not be asked.
    fn mirrors(&self) -> Vec<Mirror> {
        let by_debian = match self.signed_by.as_str() {
            "" => self.url.split('/').skip(1).any(|part| matches!(part, "debian" | "debian-security" | "debian.list")),
            keyring => keyring.contains("debian-archive"),
        };
        let security = self.suite.ends_with("-security");
        if !(by_debian || self.url.ends_with("debian-security.list"))
            || !self.components.split_whitespace().any(|component| component == "main")
        {
            return Vec::new();
        }
        let urls = match self.url.strip_prefix("mirror+file:") {
            Some(list) => std::fs::read_to_string(list).unwrap_or_default(),
            None => self.url.clone(),
        };
        let archive = if security { DebianArchive::DebianSecurity } else { DebianArchive::Debian };
        urls.lines()
            .filter_map(|line| line.split_whitespace().next())
            .filter(|url| ["http:", "https:", "file:"].iter().any(|scheme| url.starts_with(scheme)))
            .map(|url| (archive, url.trim_end_matches('/').to_owned()))
            .collect()
    }
}

fn read_apt_sources(folder: &Path) -> Vec<Mirror> {
    let listed = std::fs::read_dir(folder.join("sources.list.d")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = listed.map(|entry| entry.path()).collect();
    files.sort();
    files.insert(0, folder.join("sources.list"));
    let sources = files.iter().flat_map(|file| {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => text.lines().filter_map(one_line_source).collect(),
            Some("sources") => Stanza::all(&text.replace('\r', "")).flat_map(stanza_sources).collect(),
            _ => Vec::new(),
        }
    });
    sources.flat_map(|source| source.mirrors()).collect()
}

fn one_line_source(line: &str) -> Option<AptSource> {
    let (kind, rest) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
    let (options, rest) = rest.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
    let signed_by = options.split_whitespace().find_map(|option| option.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace();
    let (url, suite) = (words.next()?.into(), words.next()?.into());
    let components = words.collect::<Vec<_>>().join(" ");
    (kind == "deb").then(|| AptSource { url, suite, components, signed_by: signed_by.unwrap_or_default().into() })
}

fn stanza_sources(stanza: Stanza) -> Vec<AptSource> {
    let mut sources = Vec::new();
    if stanza.get("Enabled") != "no" {
        for url in stanza.get("URIs").split_whitespace() {
            sources.extend(stanza.get("Suites").split_whitespace().map(|suite| AptSource {
                url: url.into(),
                suite: suite.into(),
                components: stanza.get("Components"),
                signed_by: stanza.get("Signed-By"),
            }));
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::DebianArchive::{Debian, DebianSecurity};
    use super::*;

    const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

    #[test]
    fn only_debian_is_taken_from_apt_sources_of_both_formats() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        std::fs::create_dir(folder.path().join("sources.list.d")).unwrap();
        write("near", "https://near.example.org/d/\tpriority:1\n# a comment\n");
        write(
            "sources.list",
            "deb [arch=amd64] http://a.example.org/debian/ bookworm main contrib # ours\n\
             # deb http://off.example.org/debian bookworm main\n\
             deb http://other.example.org/ubuntu noble-security main\n\
             deb [signed-by=/vendor.gpg] http://vendor.example.org/debian bookworm main\n",
        );
        write(
            "sources.list.d/debian.sources",
            &format!(
                "Types: deb\n# a comment\nURIs: http://b.example.org/sec\nSuites: bookworm-security\n\
                 Components: main\nSigned-By: {DEBIAN_KEYRING}\n\n\
                 Enabled: no\nURIs: http://off.example.org/debian\nSuites: bookworm\nComponents: main\n\n\
                 URIs: mirror+file:{}/near\nSuites: trixie\nComponents: main\nSigned-By: {DEBIAN_KEYRING}\n",
                folder.path().display()
            ),
        );
        let expected = [
            (Debian, "http://a.example.org/debian"),
            (DebianSecurity, "http://b.example.org/sec"),
            (Debian, "https://near.example.org/d"),
        ];
        assert_eq!(read_apt_sources(folder.path()), expected.map(|(archive, url)| (archive, url.to_owned())));
    }

    #[test]
    fn a_plain_url_implies_its_security_archive_and_a_named_one_does_not() {
        let plain = Mirrors::new(vec!["https://example.org/debian/".into()]);
        assert_eq!(plain.of(DebianSecurity).unwrap()[0], "https://example.org/debian-security");
        let named = Mirrors::new(vec!["debian=https://example.org/debian".into()]);
        assert!(Fault::of(&named.of(DebianSecurity).unwrap_err()).hints[0].contains("--mirror debian-security="));
    }
}
