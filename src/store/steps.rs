//! The records of steps. The store keeps them as signed bytes, and gc drops the least recently used.

use anyhow::Result;
use rusqlite::{OptionalExtension, Transaction};

use super::gc::Marks;
use super::index::unsigned;
use super::{GcPolicy, Store};
use crate::model::{Digest, Envelope, PublicKey};

/// A look-up tries a command's records one by one, so only this many are kept.
const RECORDS_PER_COMMAND: usize = 64;
/// Enough for a few whole builds of a large compiler.
const DEFAULT_SIZE: u64 = 16_000_000_000;

const MARK_USED: &str = "INSERT OR REPLACE INTO step_uses VALUES (?, CAST(unixepoch('subsec') * 1000 AS INTEGER))";

impl Store {
    /// Keeps a record of `command`. The `files` that it restores must be held.
    pub fn add_step(&self, command: Digest, record: &Envelope, files: impl Iterator<Item = Digest>) -> Result<()> {
        let (id, files) = (record.id(), files.flat_map(|digest| digest.0).collect::<Vec<u8>>());
        let mut surplus = self.steps_for(command)?;
        surplus.retain(|(other, _)| *other != id);
        let surplus: Vec<_> = surplus.into_iter().skip(RECORDS_PER_COMMAND - 1).map(|(id, _)| id).collect();
        self.index.write(|transaction| {
            let mut add = transaction.prepare_cached("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?)")?;
            add.execute((id.0, command.0, record.signer.0, files, record.signature, &record.payload))?;
            transaction.prepare_cached(MARK_USED)?.execute([id.0])?;
            delete(transaction, &surplus)
        })
    }

    /// The ids and signers of a command's records, the most recently used first.
    pub fn steps_for(&self, command: Digest) -> Result<Vec<(Digest, PublicKey)>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached(
                "SELECT id, signer FROM steps JOIN step_uses USING (id) WHERE command = ? ORDER BY last_used DESC",
            )?;
            let rows = query.query_map([command.0], |row| Ok((Digest(row.get(0)?), PublicKey(row.get(1)?))))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub fn step(&self, id: Digest) -> Result<Option<Envelope>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached("SELECT signer, signature, payload FROM steps WHERE id = ?")?;
            Ok(query.query_row([id.0], super::records::envelope).optional()?)
        })
    }

    pub fn mark_steps_used(&self, ids: &[Digest]) -> Result<()> {
        self.index.write(|transaction| {
            let mut mark = transaction.prepare_cached(MARK_USED)?;
            Ok(ids.iter().try_for_each(|id| mark.execute([id.0]).map(drop))?)
        })
    }

    /// Keeps the files of the most recently used records that fit, and gives the ids of the other records.
    pub(super) fn mark_steps(&self, marks: &mut Marks, policy: &GcPolicy) -> Result<Vec<Digest>> {
        let own_limit = marks.bytes.saturating_add(policy.steps_size.unwrap_or(DEFAULT_SIZE));
        let mut limit = own_limit.min(policy.max_size.unwrap_or(u64::MAX));
        let max_age = policy.older_than.map_or(u128::MAX, |age| age.as_millis());
        let records: Vec<(Digest, Vec<u8>, u64, i64)> = self.index.read(|index| {
            let mut query = index.prepare(
                "SELECT id, files, length(payload), CAST(unixepoch('subsec') * 1000 AS INTEGER) - last_used
                 FROM steps JOIN step_uses USING (id) ORDER BY last_used DESC",
            )?;
            let rows =
                query.query_map([], |row| Ok((Digest(row.get(0)?), row.get(1)?, unsigned(row, 2)?, row.get(3)?)));
            Ok(rows?.collect::<Result<_, _>>()?)
        })?;
        let mut records = records.into_iter().peekable();
        while let Some((_, files, size, age)) = records.peek() {
            limit = limit.saturating_sub(*size);
            let mut fits = marks.bytes < limit && u128::try_from(*age).unwrap_or(0) < max_age;
            for &file in files.as_chunks().0 {
                fits = fits && marks.keep_within(Digest(file), limit)?;
            }
            if !fits {
                break;
            }
            records.next();
        }
        Ok(records.map(|(id, ..)| id).collect())
    }

    pub(super) fn delete_steps(&self, ids: &[Digest]) -> Result<()> {
        self.index.write(|transaction| delete(transaction, ids))
    }
}

fn delete(transaction: &Transaction, ids: &[Digest]) -> Result<()> {
    for id in ids {
        transaction.prepare_cached("DELETE FROM steps WHERE id = ?")?.execute([id.0])?;
        transaction.prepare_cached("DELETE FROM step_uses WHERE id = ?")?.execute([id.0])?;
    }
    Ok(())
}
