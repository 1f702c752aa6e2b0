//! Connections to the SQLite index, and its migrations.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::INDEX;
use super::locks::Lock;
use crate::model::Fault;

/// A store's format version is the number of these that it has had applied.
const MIGRATIONS: &[&str] = &[
    include_str!("../../store-schema/001-store.sql"),
    include_str!("../../store-schema/002-audit.sql"),
    include_str!("../../store-schema/003-steps.sql"),
    include_str!("../../store-schema/004-step-links.sql"),
];

/// Far longer than any one transaction, which is all that a writer waits for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Index {
    path: PathBuf,
    idle_readers: Mutex<Vec<Connection>>,
    /// One writer, because threads queue faster on a mutex than in SQLite's sleeping busy handler.
    writer: Mutex<Connection>,
}

impl Index {
    pub fn open(root: &Path) -> Result<Self> {
        let path = root.join(INDEX);
        let mut writer = connect(&path)?;
        // Readers keep less, in KiB, since there is one for each busy thread.
        writer.pragma_update(None, "cache_size", -16384)?;
        if version(&writer)? != MIGRATIONS.len() {
            migrate(root, &mut writer)?;
        }
        Ok(Self { path, idle_readers: Mutex::default(), writer: Mutex::new(writer) })
    }

    pub fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.idle_readers.lock().unwrap().pop();
        let connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let result = query(&connection);
        self.idle_readers.lock().unwrap().push(connection);
        result
    }

    /// One transaction. Power loss may undo it, but only together with every later one.
    pub fn write<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        transact(&mut self.writer.lock().unwrap(), change)
    }

    /// One transaction that is on disk when this returns: needed before deleting what rows pointed at.
    pub fn write_durably<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let mut writer = self.writer.lock().unwrap();
        writer.pragma_update(None, "synchronous", "FULL")?;
        let result = transact(&mut writer, change);
        writer.pragma_update(None, "synchronous", "NORMAL")?;
        result
    }

    /// Returns the pages of deleted rows to the file system.
    pub fn shrink(&self) -> Result<()> {
        let writer = self.writer.lock().unwrap();
        let mut vacuum = writer.prepare("PRAGMA incremental_vacuum")?;
        let mut freed = vacuum.query([])?;
        while freed.next()?.is_some() {}
        Ok(())
    }
}

fn transact<T>(connection: &mut Connection, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = change(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -4096; PRAGMA journal_size_limit = 4194304")?;
    Ok(connection)
}

fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > MIGRATIONS.len() {
        let message =
            format!("it has format version {version}, and this cairn knows versions up to {}", MIGRATIONS.len());
        return Err(Fault::new(message).hint("upgrade cairn, or give --store another folder").into());
    }
    Ok(version as usize)
}

fn migrate(root: &Path, connection: &mut Connection) -> Result<()> {
    // Switching to WAL fails at once, without waiting, if another process is doing the same.
    let _only_migrator = Lock::migration(root)?;
    connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
    transact(connection, |transaction| {
        for migration in &MIGRATIONS[version(transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        Ok(transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?)
    })
}

/// Reads an unsigned column. SQLite's integers are signed.
pub(super) fn unsigned(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
