//! The key with which this store signs.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::{Store, disk};
use crate::model::Signer;

/// 32 random bytes in hexadecimal, readable by the owner alone.
const KEY_FILE: &str = "signing-key";

impl Store {
    /// The store's own key, made on first use, unless [`Self::sign_with`] named another.
    pub fn signer(&self) -> Result<&Signer> {
        if let Some(signer) = self.signer.get() {
            return Ok(signer);
        }
        let path = self.root.join(KEY_FILE);
        if !path.exists() {
            Self::create_key_file(&path)?;
        }
        let signer = Self::read_key_file(&path)?;
        Ok(self.signer.get_or_init(|| signer))
    }

    /// Signs with the key in `path` from now on. The key is not copied into the store.
    pub fn sign_with(&mut self, path: &Path) -> Result<()> {
        self.signer = Self::read_key_file(path)?.into();
        // A pipe, as from `<(...)`, has no path that an import could reach.
        self.key_file = std::fs::canonicalize(path).ok();
        Ok(())
    }

    /// The files that hold private keys, which no tree may take in.
    pub(super) fn key_files(&self) -> Vec<PathBuf> {
        self.key_file.iter().cloned().chain([self.root.join(KEY_FILE)]).collect()
    }

    /// Writes a new private key to `path`. A key that is already there is kept.
    pub fn create_key_file(path: &Path) -> Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().context("a key file needs a folder")?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", hex::encode(seed))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(refused) if refused.error.kind() != std::io::ErrorKind::AlreadyExists => Err(refused.into()),
            _ => disk::sync(folder),
        }
    }

    pub fn read_key_file(path: &Path) -> Result<Signer> {
        let mut seed = [0; 32];
        // The error must not quote the file.
        hex::decode_to_slice(fs_err::read_to_string(path)?.trim_start_matches('\u{feff}').trim(), &mut seed)
            .map_err(|_| anyhow!("{} is not a signing key: expected 64 hexadecimal digits", path.display()))?;
        Ok(Signer::from_seed(&seed))
    }
}
