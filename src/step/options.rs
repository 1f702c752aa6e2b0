//! What a script says about a step, between `cairn-step` and the command.

use anyhow::{Result, anyhow, bail};
use bstr::ByteSlice;
use bytesize::ByteSize;

/// Neither is part of a record. So one caller's word about sizes never decides what another replays.
#[derive(Default)]
pub struct Options {
    /// Bytes to reserve.
    pub memory: u64,
    /// The result does not depend on the size of a file under `/in` that the command does not open.
    pub ignore_sizes: bool,
}

impl Options {
    pub fn parse(words: &[Vec<u8>]) -> Result<Self> {
        let mut options = Self::default();
        for word in words.iter().filter(|word| *word != b"--").map(|word| word.to_str_lossy()) {
            if let Some(size) = word.strip_prefix("--memory=") {
                let bytes = size.parse::<ByteSize>().map_err(|_| anyhow!("{size:?} is not a size, such as 4G"))?;
                options.memory = bytes.as_u64();
            } else if word == "--ignore-sizes" {
                options.ignore_sizes = true;
            } else {
                bail!("unknown option {word:?}; there are --memory=SIZE and --ignore-sizes");
            }
        }
        Ok(options)
    }
}
