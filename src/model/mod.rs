//! Digests, trees, derivations, receipts and their canonical encodings. No I/O.
//!
//! store-schema/hashes.md specifies every byte that is hashed or signed.

mod bundle;
mod cancel;
mod derivation;
mod digest;
mod fault;
mod graph;
mod provenance;
mod receipt;
mod signed;
mod tree;

pub use bundle::{Bundle, Contents};
pub use cancel::Cancel;
pub use derivation::{CONTRACT_VERSION, Derivation, Difference, Operation, Pin, Script, input, this_platform};
pub use digest::{Digest, Key, PublicKey, Sha256};
pub use fault::{Fault, Location, closest};
pub use graph::{Graph, Limits, Literal, Node, NodeId, Work};
pub use provenance::{DebianArchive, DebianFile, Origin, Provenance, Stage};
pub use receipt::{AppliedPatch, Receipt, Runner, StepCounts, Usage};
pub use signed::{Document, Envelope, Signed, Signer};
pub use tree::{Directory, MAX_DEPTH, Name, Tree, TreePath};

/// The modification time of everything that cairn lays out, in Unix seconds: 1980-01-02,
/// which zip can represent in every time zone.
pub const MTIME: i64 = 315_619_200;
