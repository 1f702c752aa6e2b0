//! The files of a cache: their names, their limits, and the one encoding that they share.

use std::fmt;

use anyhow::{Context, Result};
use borsh::{BorshDeserialize, BorshSerialize};

use crate::model::{Digest, Envelope, Key, PublicKey};
use crate::store::{FRAME_SIZE, Transform, decode_frame, encode_frame};

/// Every file of this format is under this folder.
pub(super) const FORMAT_FOLDER: &str = "v1";

/// zstd's level for what is compressed once and downloaded often.
pub(super) const THOROUGH: i32 = 9;
/// zstd's level for what is compressed while somebody waits for it.
pub(super) const QUICK: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    /// The set of keys that have signed something here.
    Signers,
    /// A [`ReceiptEntry`].
    Receipt(Key, PublicKey),
    /// A bundle, by the id of its provenance.
    Bundle(Digest),
    /// What one signer's builds can be found by.
    Catalogue(PublicKey),
    /// An older part of a catalogue, by the digest of its bytes.
    Page(Digest),
    /// The index of a whole directory.
    Tree(Digest),
    /// The index of what a directory adds to another.
    Layer(Digest),
    /// The digest of the last [`Self::Tree`] that was pushed under a stage's name, by the digest of that name.
    Latest(Digest),
    /// One signer's step sets for derivations of one name, by the digest of that name.
    StepList(Digest, PublicKey),
    StepSet(Digest),
    Pack(Digest),
    /// A file's size. It is written after the file's frames.
    File(Digest),
    Frame(Digest, u64),
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct ReceiptEntry {
    pub receipt: Envelope,
    /// A build that has this key, and so probably the keys that will be asked for next.
    pub bundle: Option<Digest>,
}

impl Object {
    pub fn path(self) -> String {
        format!("{FORMAT_FOLDER}/{self}")
    }

    /// Accepts only what [`Self::path`] writes.
    pub fn parse(path: &str) -> Option<Self> {
        let name = path.strip_prefix(FORMAT_FOLDER)?.strip_prefix('/')?;
        let (folder, file) = name.split_once('/').unwrap_or((name, ""));
        let (first, second) = file.split_once('-').unwrap_or((file, ""));
        let digest = || first.parse::<Digest>().ok();
        let object = match folder {
            "signers" => Self::Signers,
            "receipts" => Self::Receipt(first.parse().ok()?, second.parse().ok()?),
            "bundles" => Self::Bundle(digest()?),
            "catalogues" => Self::Catalogue(first.parse().ok()?),
            "pages" => Self::Page(digest()?),
            "trees" => Self::Tree(digest()?),
            "layers" => Self::Layer(digest()?),
            "latest" => Self::Latest(digest()?),
            "steps" => Self::StepList(digest()?, second.parse().ok()?),
            "step-sets" => Self::StepSet(digest()?),
            "packs" => Self::Pack(digest()?),
            "files" => Self::File(digest()?),
            "frames" => Self::Frame(digest()?, second.parse().ok()?),
            _ => return None,
        };
        (object.path() == path).then_some(object)
    }

    /// The most bytes that it may hold.
    pub fn plain_limit(self) -> u64 {
        match self {
            Self::Latest(_) | Self::File(_) => 32,
            Self::Signers => 1 << 20,
            Self::Receipt(..) | Self::Pack(_) | Self::Frame(..) => FRAME_SIZE,
            Self::Bundle(_) | Self::Catalogue(_) | Self::Page(_) | Self::StepList(..) | Self::StepSet(_) => 64 << 20,
            Self::Tree(_) | Self::Layer(_) => 256 << 20,
        }
    }

    /// The most bytes that it may take up: zstd adds a little to what it cannot compress.
    pub fn stored_limit(self) -> u64 {
        self.plain_limit() + self.plain_limit() / 128 + 1024
    }

    pub fn compress(self, plain: &mut [u8], level: i32) -> Result<Vec<u8>> {
        let (size, limit) = (plain.len(), self.plain_limit());
        anyhow::ensure!(size as u64 <= limit, "{self} would hold {size} bytes, and the format allows {limit}");
        encode_frame(plain, Transform::None, level)
    }

    pub fn decompress(self, stored: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        decode_frame(stored, self.plain_limit(), &mut plain)?;
        Ok(plain)
    }

    pub fn encode(self, value: &impl BorshSerialize, level: i32) -> Result<Vec<u8>> {
        self.compress(&mut borsh::to_vec(value)?, level)
    }

    pub fn decode<T: BorshDeserialize>(self, stored: &[u8]) -> Result<T> {
        borsh::from_slice(&self.decompress(stored)?).context("it is malformed")
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signers => f.write_str("signers"),
            Self::Receipt(key, signer) => write!(f, "receipts/{key}-{signer}"),
            Self::Bundle(id) => write!(f, "bundles/{id}"),
            Self::Catalogue(signer) => write!(f, "catalogues/{signer}"),
            Self::Page(id) => write!(f, "pages/{id}"),
            Self::Tree(digest) => write!(f, "trees/{digest}"),
            Self::Layer(digest) => write!(f, "layers/{digest}"),
            Self::Latest(name) => write!(f, "latest/{name}"),
            Self::StepList(name, signer) => write!(f, "steps/{name}-{signer}"),
            Self::StepSet(id) => write!(f, "step-sets/{id}"),
            Self::Pack(id) => write!(f, "packs/{id}"),
            Self::File(digest) => write!(f, "files/{digest}"),
            Self::Frame(digest, index) => write!(f, "frames/{digest}-{index}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_paths_name_objects() {
        let digest = Digest([0xab; 32]);
        for object in [Object::Signers, Object::Frame(digest, 12), Object::Receipt(Key([1; 32]), PublicKey([2; 32]))] {
            assert_eq!(Object::parse(&object.path()), Some(object));
        }
        let upper = digest.to_string().to_uppercase();
        for name in [format!("frames/{digest}-012"), format!("packs/{upper}"), format!("packs/{digest}-1")] {
            assert_eq!(Object::parse(&format!("v1/{name}")), None, "{name}");
        }
        assert_eq!(Object::parse("v1/signers/../../signing-key"), None);
    }
}
