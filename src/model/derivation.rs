//! Derivations and their keys.

use std::collections::{BTreeMap, BTreeSet};

use borsh::BorshSerialize;
use serde::{Deserialize, Serialize};

use super::{Digest, Key, Sha256, Tree};

/// The version of the world that scripts and steps see.
pub const CONTRACT_VERSION: u32 = 1;

/// The platform of the scripts that this cairn can run.
pub fn this_platform() -> String {
    format!("{}-linux", std::env::consts::ARCH)
}

/// The names that operations give their inputs.
pub mod input {
    /// A script's root tree. No named input can be called this.
    pub const ROOT: &str = "/";
    /// What `Unpack`, `Patch` and `Select` work on.
    pub const SOURCE: &str = "source";

    /// The name of the `index`th of a list of inputs. Names sort in the order of the list.
    pub fn numbered(index: usize) -> String {
        format!("{index:05}")
    }
}

/// Plain data that yields one tree. `Input` is a node of a recipe's graph until its content is
/// known, and then a [`Tree`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, BorshSerialize, Serialize, Deserialize)]
pub struct Derivation<Input = Tree> {
    pub operation: Operation,
    pub inputs: BTreeMap<String, Input>,
}

/// The position of a variant is hashed into keys: add new ones at the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash, BorshSerialize, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Runs in a sandbox with [`input::ROOT`] at `/` and each other input under `/in`.
    Script(Script),
    /// Downloads. Where from is an [`Origin`](super::Origin), outside the key.
    Fetch(Pin),
    /// The files of a git commit.
    Git { commit: String },
    /// Unpacks the archive [`input::SOURCE`] and strips a lone top folder.
    Unpack,
    /// Applies the numbered inputs, each a patch or a folder of them, to [`input::SOURCE`].
    Patch { strip: u32 },
    /// Unpacks every input, a `.deb` under its package's name, into one root tree.
    DebianRoot,
    /// The part of [`input::SOURCE`] at a path. If `optional`, a missing path is an empty folder.
    Select { path: String, optional: bool },
    /// Places each input at the path that is its name, merging folders.
    Assemble,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, BorshSerialize, Serialize, Deserialize)]
pub struct Script {
    pub text: String,
    pub env: BTreeMap<String, String>,
    pub platform: String,
    pub fixed_addresses: bool,
    /// False where the recipe knows that two runs differ, as with sampled profiles.
    pub reproducible: bool,
}

/// What a download must turn out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pin {
    /// A file with this hash.
    Sha256(Sha256),
    /// An archive that unpacks to this tree, which is then the output.
    Unpacked(Digest),
}

impl std::fmt::Display for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sha256(hash) => write!(f, "sha256 {hash}"),
            Self::Unpacked(digest) => write!(f, "unpacked digest {digest}"),
        }
    }
}

impl Operation {
    /// Raised whenever the same inputs could give another output. For scripts it is the version
    /// of the sandbox contract.
    fn version(&self) -> u32 {
        match self {
            Self::Script(_) => CONTRACT_VERSION,
            Self::Fetch(_) | Self::Git { .. } => 1,
            Self::Unpack | Self::Patch { .. } | Self::DebianRoot => 1,
            Self::Select { .. } | Self::Assemble => 1,
        }
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Script(_) => "script",
            Self::Fetch(_) => "fetch",
            Self::Git { .. } => "git",
            Self::Unpack => "unpack",
            Self::Patch { .. } => "patch",
            Self::DebianRoot => "debian",
            Self::Select { .. } => "path",
            Self::Assemble => "tree",
        }
    }

    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Script(script) => Some(script),
            _ => None,
        }
    }

    /// Whether the output comes from outside, and so may not be there to get again.
    pub fn is_download(&self) -> bool {
        matches!(self, Self::Fetch(_) | Self::Git { .. })
    }
}

impl<Input> Derivation<Input> {
    pub fn map_inputs<Other>(&self, mut convert: impl FnMut(&Input) -> Other) -> Derivation<Other> {
        let inputs = self.inputs.iter().map(|(name, input)| (name.clone(), convert(input))).collect();
        Derivation { operation: self.operation.clone(), inputs }
    }
}

/// One reason why two derivations have different keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Difference {
    /// Another kind of operation, or other settings than those below.
    Operation {
        before: Operation,
        after: Operation,
    },
    ScriptText {
        before: String,
        after: String,
    },
    Env {
        name: String,
        before: Option<String>,
        after: Option<String>,
    },
    Input {
        name: String,
        before: Option<Tree>,
        after: Option<Tree>,
    },
}

impl Derivation {
    pub fn key(&self) -> Key {
        let bytes = borsh::to_vec(&(self.operation.version(), self)).expect("writing to memory cannot fail");
        Key(Digest::derive("cairn derivation v1", &bytes).0)
    }

    /// Everything that sets `after` apart from this one: empty exactly when their keys are equal.
    pub fn differences(&self, after: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        // What is explained is copied over, so whatever still differs cannot go unreported.
        let mut rest = self.operation.clone();
        if let (Operation::Script(old), Operation::Script(new)) = (&mut rest, &after.operation) {
            if old.text != new.text {
                found.push(Difference::ScriptText { before: old.text.clone(), after: new.text.clone() });
            }
            found.extend(changed(&old.env, &new.env).map(|(name, before, after)| Difference::Env {
                name,
                before,
                after,
            }));
            old.text.clone_from(&new.text);
            old.env.clone_from(&new.env);
        }
        if rest != after.operation {
            found.push(Difference::Operation { before: self.operation.clone(), after: after.operation.clone() });
        }
        found.extend(changed(&self.inputs, &after.inputs).map(|(name, before, after)| Difference::Input {
            name,
            before,
            after,
        }));
        found
    }
}

fn changed<'a, Value: Clone + PartialEq>(
    before: &'a BTreeMap<String, Value>,
    after: &'a BTreeMap<String, Value>,
) -> impl Iterator<Item = (String, Option<Value>, Option<Value>)> + 'a {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    names
        .into_iter()
        .filter(|name| before.get(*name) != after.get(*name))
        .map(|name| (name.clone(), before.get(name).cloned(), after.get(name).cloned()))
}
