//! One provenance with its receipts, in one file that can be checked with nothing else at hand.

use anyhow::{Context, Result};
use borsh::{BorshDeserialize, BorshSerialize};

use super::{Digest, Envelope};

const MAGIC: &[u8] = b"cairn bundle v1\n";

/// Nothing in it is checked yet.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Bundle {
    pub provenance: Envelope,
    pub receipts: Vec<Envelope>,
    pub contents: Contents,
}

/// What is inside some outputs, without the files' bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Contents {
    /// Encoded directories. They need no signature: their digests lead up to a signed output.
    pub listings: Vec<Vec<u8>>,
    /// ELF build ids, each with the digest of a file that has it. Only hints, as any file can carry any build id.
    pub build_ids: Vec<(Vec<u8>, Digest)>,
}

impl Bundle {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        self.serialize(&mut bytes).expect("writing to memory cannot fail");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let body = bytes.strip_prefix(MAGIC).context("it is not a provenance bundle")?;
        borsh::from_slice(body).context("the bundle is malformed")
    }
}
