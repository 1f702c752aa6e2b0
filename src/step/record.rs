//! What is kept of a step, and its signed encoding. store-schema/steps.md specifies it.

use anyhow::{Context, Result, ensure};
use borsh::{BorshDeserialize, BorshSerialize};

use crate::model::{CONTRACT_VERSION, Digest, Envelope, Signer, Tree, TreePath};
use crate::sandbox::paths;
use crate::sandbox::{Printed, Process};

const TYPE: &str = "application/vnd.cairn.step.v1+zstd";
/// Room for both output streams at their limit, and as much again.
const MAX_SIZE: usize = 256 << 20;

/// Names a command with everything that it inherits.
pub fn command_digest(process: &Process, fixed_addresses: bool) -> Digest {
    let bytes = borsh::to_vec(&(CONTRACT_VERSION, process, fixed_addresses)).expect("writing to memory cannot fail");
    Digest::derive("cairn step command v1", &bytes)
}

/// Wherever all of `observations` hold, the command succeeds, prints `printed` and has `effects`.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Record {
    pub command: Digest,
    /// Sorted by path. Each path is absolute and leads through no symlink.
    pub observations: Vec<(Vec<u8>, Seen)>,
    pub effects: Effects,
    pub printed: Printed,
}

/// What a step learned about one path. `content` and `listing` are absent if it did not look.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Seen {
    Missing,
    Link(Vec<u8>),
    File { mode: u32, size: u64, content: Option<Digest> },
    Folder { mode: u32, listing: Option<Digest> },
}

/// Sorted by path, so a folder comes before what it holds.
pub type Effects = Vec<(Vec<u8>, Effect)>;

/// What a step left at one path.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Effect {
    Removed,
    Link(Vec<u8>),
    File { mode: u32, size: u64, content: Digest },
    Folder { mode: u32 },
}

/// All that a listing tells about an entry besides its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize)]
pub enum Kind {
    Link,
    File,
    Folder,
    Other,
}

/// Sorted by name.
pub type Listing = Vec<(Vec<u8>, Kind)>;

pub fn listing_digest(listing: &Listing) -> Digest {
    Digest::derive("cairn step listing v1", &borsh::to_vec(listing).expect("writing to memory cannot fail"))
}

impl Record {
    /// The files that a replay needs from the store.
    pub fn files(&self) -> Vec<Tree> {
        let file = |(_, effect): &(_, Effect)| match *effect {
            Effect::File { size, content, .. } => Some(Tree::File { digest: content, size, executable: false }),
            _ => None,
        };
        self.effects.iter().filter_map(file).collect()
    }

    pub fn seal(&self, signer: &Signer) -> Result<Envelope> {
        let bytes = borsh::to_vec(self)?;
        ensure!(bytes.len() <= MAX_SIZE, "its record would be larger than {} MiB", MAX_SIZE >> 20);
        Ok(signer.seal(TYPE, zstd::bulk::compress(&bytes, 1)?))
    }

    /// Checks the signature of a record that comes from elsewhere. Whether to trust the signer is up to the caller.
    pub fn open(envelope: &Envelope) -> Result<Self> {
        envelope.verify(TYPE)?;
        let size = zstd::zstd_safe::get_frame_content_size(&envelope.payload).ok().flatten();
        let size = size.filter(|size| *size <= MAX_SIZE as u64).context("a step's record has no usable size")?;
        let record: Self = borsh::from_slice(&zstd::bulk::decompress(&envelope.payload, size as usize)?)?;
        for (path, _) in &record.effects {
            TreePath::parse(path)?;
            ensure!(paths::is_writable(path), "a step's record writes outside the writable folders");
        }
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn sealed(path: &[u8], effect: Effect, stdout: Vec<u8>) -> Envelope {
        let observations = vec![(path.to_vec(), Seen::Link(stdout.clone()))];
        let (effects, printed) = (vec![(path.to_vec(), effect)], Printed { stdout, stderr: Vec::new() });
        Record { command: Digest([1; 32]), observations, effects, printed }.seal(&Signer::from_seed(&[7; 32])).unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_record_round_trips(name in vec(48..=255u8, 1..9), (mode, size) in any::<(u32, u64)>(), stdout in any::<Vec<u8>>()) {
            let (path, effect) = ([b"/build/", &name[..]].concat(), Effect::File { mode, size, content: Digest([2; 32]) });
            let record = Record::open(&sealed(&path, effect.clone(), stdout.clone())).unwrap();
            prop_assert_eq!(record.observations, [(path.clone(), Seen::Link(stdout.clone()))]);
            prop_assert_eq!((record.effects, record.printed.stdout), (vec![(path, effect)], stdout));
        }
    }

    #[test]
    fn a_record_that_writes_outside_the_writable_folders_is_refused() {
        for path in ["/in/src/a", "/build/../etc/passwd", "/builder"] {
            assert!(Record::open(&sealed(path.as_bytes(), Effect::Removed, Vec::new())).is_err(), "{path}");
        }
    }
}
