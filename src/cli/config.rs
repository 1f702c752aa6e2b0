//! The config file: settings of a machine, which no recipe should hold.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::model::{Fault, Origin, PublicKey};
use crate::remote::Access;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub mirrors: Vec<String>,
    pub caches: Vec<String>,
    pub trust: Vec<PublicKey>,
    pub min_signers: Option<NonZeroUsize>,
    pub signing_key: Option<PathBuf>,
    /// By URL, so that a token reaches no other service than its own.
    pub remotes: BTreeMap<String, Access>,
}

impl Config {
    /// `given` must exist; the default file need not.
    pub fn load(given: Option<&Path>) -> Result<Self> {
        let Some(path) =
            given.map(Path::to_owned).or_else(|| Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml")))
        else {
            return Ok(Self::default());
        };
        let unreadable = |cause: &str| Fault::usage(format!("cannot read {}: {cause}", path.display()));
        let text = match std::fs::read_to_string(&path) {
            Err(error) if given.is_none() && error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|error| unreadable(&error.to_string()))?,
        };
        // Not the parser's own rendering, which quotes the line and so any password in it.
        let config: Self = toml::from_str(&text).map_err(|error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            unreadable(&format!("line {line}: {}", Origin::public_text(error.message())))
        })?;
        Ok(config.with_paths_from(path.parent().unwrap_or(&path)))
    }

    /// A path means the same wherever cairn runs: it starts at the file's own folder, or with `~/` at home.
    fn with_paths_from(mut self, folder: &Path) -> Self {
        let anchored = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(below), Some(home)) => home.join(below),
            _ => folder.join(path),
        };
        let tls_files =
            self.remotes.values_mut().flat_map(|access| [&mut access.ca, &mut access.certificate, &mut access.key]);
        for path in tls_files.chain([&mut self.signing_key]).flatten() {
            *path = anchored(path);
        }
        for cache in self.caches.iter_mut().filter(|cache| crate::cache::is_folder(cache)) {
            *cache = anchored(Path::new(cache)).display().to_string();
        }
        self
    }
}

/// cairn's folder under an XDG base folder.
pub fn xdg_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("cairn"))
}
