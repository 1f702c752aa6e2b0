//! The history of one build of a target: all that keys leave out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Digest, Document, Tree, input};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub target: String,
    /// Every option of the recipe with the value that it had, as it would be typed after `-D`.
    pub options: BTreeMap<String, String>,
    /// Inputs first; the last one is the target.
    pub stages: Vec<Stage>,
}

impl Document for Provenance {
    const TYPE: &'static str = "application/vnd.cairn.provenance.v1+json";

    fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.stages.is_empty(), "it has no stages");
        for (position, stage) in self.stages.iter().enumerate() {
            let inputs_first = stage.inputs.values().all(|&input| input < position);
            anyhow::ensure!(inputs_first, "stage {:?} comes before one of its inputs", stage.name);
        }
        Ok(())
    }
}

impl Provenance {
    pub fn output(&self) -> &Tree {
        &self.stages.last().expect("validated: there is a stage").output
    }
}

/// A derivation or a source, as it took part in one build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub output: Tree,
    /// The id of the receipt that was used. Content that was given, not derived, has none.
    pub receipt: Option<Digest>,
    /// For each input of the receipt's derivation, the position of the stage that supplied it.
    pub inputs: BTreeMap<String, usize>,
    pub origin: Option<Origin>,
}

impl Stage {
    /// The positions of its inputs other than a script's root.
    pub fn materials(&self) -> impl Iterator<Item = usize> + '_ {
        self.inputs.iter().filter(|(name, _)| *name != input::ROOT).map(|(_, &position)| position)
    }
}

/// Where a source came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Addresses of one file, tried in order.
    Url {
        urls: Vec<String>,
    },
    Git {
        url: String,
    },
    Debian(DebianFile),
    /// A path of the builder's machine, as the recipe spells it.
    Local {
        path: String,
    },
    /// A file of cairn's built-in library.
    BuiltIn {
        path: String,
    },
    /// Text written in the recipe.
    Recipe,
    /// A file or digest given with `-D`.
    Supplied {
        option: String,
        value: String,
    },
}

/// A file of Debian's archive, on whichever mirror.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DebianFile {
    pub package: String,
    pub version: String,
    pub archive: DebianArchive,
    /// Relative to the archive's top, such as `pool/main/d/dash/dash_0.5.12-2_amd64.deb`.
    pub path: String,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DebianArchive {
    Debian,
    DebianSecurity,
}

impl Origin {
    /// The same origin, fit to be shown and published.
    pub fn without_credentials(&self) -> Self {
        match self {
            Self::Url { urls } => Self::Url { urls: urls.iter().map(|url| Self::public_url(url)).collect() },
            Self::Git { url } => Self::Git { url: Self::public_url(url) },
            other => other.clone(),
        }
    }

    /// Drops the user, the password and the query, where signed links keep their token.
    pub fn public_url(text: &str) -> String {
        let Ok(mut url) = url::Url::parse(text) else {
            // As when a password holds a `/` or a `#` that nobody escaped.
            let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
            let place = rest.rsplit('@').next().and_then(|place| place.split('?').next());
            return format!("{scheme}://{}", place.unwrap_or_default());
        };
        // These fail only for URLs that cannot hold credentials.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        url.set_query(None);
        url.into()
    }

    /// `text` with each URL in it as [`Self::public_url`] gives it.
    pub fn public_text(text: &str) -> String {
        // Not at an apostrophe, which a password may hold.
        let ends_word = |c: char| c.is_whitespace() || c == '"';
        let words = text.split_inclusive(ends_word).map(|piece| {
            let (word, end) = piece.split_at(piece.trim_end_matches(ends_word).len());
            if word.contains("://") && word.contains(['@', '?']) {
                Self::public_url(word) + end
            } else {
                piece.to_owned()
            }
        });
        words.collect()
    }
}

/// Never shows credentials.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.without_credentials() {
            Self::Url { urls } => f.write_str(&urls.join(" or ")),
            Self::Git { url } => f.write_str(&url),
            Self::Debian(file) => write!(f, "Debian's {}", file.path),
            Self::Local { path } => write!(f, "the local path {path}"),
            Self::BuiltIn { path } => write!(f, "@cairn//{path}"),
            Self::Recipe => f.write_str("the recipe's text"),
            Self::Supplied { option, value } => write!(f, "-D {option}={value}"),
        }
    }
}
