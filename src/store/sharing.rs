//! What `cairn serve` asks of the index as a whole.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Store;
use crate::model::{Digest, PublicKey};

impl Store {
    /// Everyone who signed a receipt or a provenance here.
    pub fn signers(&self) -> Result<BTreeSet<PublicKey>> {
        let keys = self.digests("SELECT signer FROM receipts UNION SELECT signer FROM provenance")?;
        Ok(keys.into_iter().map(|key| PublicKey(key.0)).collect())
    }

    /// Oldest first.
    pub fn provenance_ids(&self) -> Result<Vec<Digest>> {
        self.digests("SELECT id FROM provenance ORDER BY rowid")
    }
}
