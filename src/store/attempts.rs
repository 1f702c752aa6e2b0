//! What is remembered of runs apart from receipts: how long they took, and what failed ones left.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::disk::{self, Scratch};
use super::{FAILED, Store};
use crate::model::Key;

/// The latest run of a derivation with some name.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub key: Key,
    /// How long the latest run that succeeded took.
    pub duration: Option<Duration>,
}

impl Store {
    pub fn latest_attempt(&self, name: &str) -> Result<Option<Attempt>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached("SELECT key, wall_ms FROM attempts WHERE name = ?")?;
            let row: Option<([u8; 32], Option<i64>)> = query.query_row([name], |row| row.try_into()).optional()?;
            Ok(row.map(|(key, wall_ms)| Attempt {
                key: Key(key),
                duration: wall_ms.map(|ms| Duration::from_millis(ms.cast_unsigned())),
            }))
        })
    }

    /// Deletes what an earlier failure under this name left, so that retries do not fill the disk.
    pub fn record_attempt(&self, name: &str, attempt: Attempt) -> Result<()> {
        // Within one build, an earlier failure under this name is another derivation's.
        if let Some(earlier) = self.latest_attempt(name)?
            && !self.own_failures.lock().unwrap().contains(&earlier.key)
        {
            disk::remove_all(&self.failure_path(earlier.key))?;
        }
        let wall_ms = attempt.duration.map(|duration| duration.as_millis() as i64);
        self.index.write(|transaction| {
            transaction
                .prepare_cached(
                    "INSERT INTO attempts (name, key, wall_ms) VALUES (?, ?, ?)
                     ON CONFLICT DO UPDATE SET key = excluded.key, wall_ms = coalesce(excluded.wall_ms, wall_ms)",
                )?
                .execute((name, attempt.key.0, wall_ms))?;
            Ok(())
        })
    }

    /// Where the scratch folder of a failed run of `key` is, until the next attempt or gc.
    pub fn failure_path(&self, key: Key) -> PathBuf {
        self.root.join(FAILED).join(key.to_string())
    }

    /// The key of a kept failure that starts with these digits.
    pub fn failure_starting_with(&self, digits: &str) -> Result<Option<Key>> {
        let failures = disk::children(&self.root.join(FAILED))?;
        Ok(failures
            .into_iter()
            .filter(|(name, _)| digits.len() >= 8 && name.starts_with(digits))
            .find_map(|(name, _)| name.parse().ok()))
    }

    pub fn keep_failure(&self, name: &str, key: Key, scratch: Scratch) -> Result<PathBuf> {
        self.own_failures.lock().unwrap().insert(key);
        self.record_attempt(name, Attempt { key, duration: None })?;
        let path = self.failure_path(key);
        disk::remove_all(&path)?;
        // It leaves the shelter of its lease's folder.
        disk::set_mode(scratch.path(), 0o700)?;
        fs_err::rename(scratch.path(), &path)?;
        Ok(path)
    }
}
