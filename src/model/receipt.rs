//! A builder's statement that a derivation gave an output.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Derivation, Digest, Document, Key, PublicKey, Tree};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub key: Key,
    pub derivation: Derivation,
    pub output: Tree,
    /// What the script printed, as a file. Absent if it printed nothing.
    pub log: Option<Tree>,
    pub runner: Runner,
    /// False if the recipe says so, or the host could not give the script a fixed address layout.
    pub reproducible: bool,
    /// For a patch operation, what it applied, in order.
    pub patches: Vec<AppliedPatch>,
    pub steps: StepCounts,
    /// The other builders whose recorded steps were replayed.
    pub replayed_from: BTreeSet<PublicKey>,
    pub usage: Usage,
    pub cairn_version: String,
}

impl Receipt {
    pub fn check_key(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.key == self.derivation.key(), "it names a key that is not its derivation's");
        Ok(())
    }
}

impl Document for Receipt {
    const TYPE: &'static str = "application/vnd.cairn.receipt.v1+json";
}

/// Where a derivation ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    /// In cairn itself: every operation but a script.
    BuiltIn,
    Sandbox {
        backend: String,
    },
    Remote {
        service: String,
        backend: String,
    },
}

impl std::fmt::Display for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BuiltIn => f.write_str("built-in"),
            Self::Sandbox { backend } => write!(f, "{backend} sandbox"),
            Self::Remote { service, backend } => write!(f, "{backend} sandbox at {service}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedPatch {
    /// The input of the derivation that holds it.
    pub input: String,
    /// Its name in that input. Absent where the input is the patch itself.
    pub file: Option<String>,
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepCounts {
    pub ran: u64,
    pub replayed: u64,
}

impl std::ops::AddAssign for StepCounts {
    fn add_assign(&mut self, other: Self) {
        self.ran += other.ran;
        self.replayed += other.replayed;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Milliseconds since the Unix epoch.
    pub started_ms: u64,
    pub wall_ms: u64,
    pub cpu_ms: u64,
    /// What `CAIRN_JOBS` was. Zero for a built-in operation.
    #[serde(default)]
    pub jobs: u64,
    /// Bytes resident in the largest process.
    pub peak_memory: u64,
    /// Bytes of the inputs as laid out, and of all that the script left. Zero if it was not measured.
    #[serde(default)]
    pub disk: u64,
}
