//! What pushing and serving ask of the index.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Store;
use super::index::unsigned;
use crate::model::{Digest, Key, PublicKey};

/// A step's record, as far as it is known without reading it.
#[derive(Clone, Copy, Debug)]
pub struct LinkedStep {
    pub id: Digest,
    pub command: Digest,
    pub signer: PublicKey,
    pub size: u64,
}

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

    /// Notes that the derivation with this key, whose name has this digest, ran or replayed `step`.
    pub fn link_step(&self, key: Key, name: Digest, step: Digest) -> Result<()> {
        self.index.write(|transaction| {
            let mut link = transaction.prepare_cached("INSERT OR IGNORE INTO step_links VALUES (?, ?, ?)")?;
            Ok(link.execute((key.0, name.0, step.0)).map(drop)?)
        })
    }

    /// In the order in which they were first used.
    pub fn steps_of(&self, key: Key) -> Result<Vec<LinkedStep>> {
        self.linked_steps("key", key.0)
    }

    /// Those of every derivation whose name has this digest, in the order in which they were first used.
    pub fn steps_named(&self, name: Digest) -> Result<Vec<LinkedStep>> {
        self.linked_steps("name", name.0)
    }

    fn linked_steps(&self, column: &str, value: [u8; 32]) -> Result<Vec<LinkedStep>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached(&format!(
                "SELECT id, command, signer, length(payload) FROM step_links JOIN steps ON id = step
                 WHERE {column} = ? GROUP BY id ORDER BY min(step_links.rowid)"
            ))?;
            let rows = query.query_map([value], |row| {
                let (id, command) = (Digest(row.get(0)?), Digest(row.get(1)?));
                Ok(LinkedStep { id, command, signer: PublicKey(row.get(2)?), size: unsigned(row, 3)? })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}
