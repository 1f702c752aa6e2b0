//! Remembers the digests of local files, so that an unchanged folder is only listed, not read.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::Store;
use crate::model::{Digest, Tree};

/// Device, inode, size, and the times of modification and change in nanoseconds. No program can
/// set the change time, so restoring an mtime hides nothing.
type Stamp = [u64; 5];

pub(super) struct StatCache {
    earlier_tree: Option<Digest>,
    earlier: HashMap<Stamp, Digest>,
    seen: Mutex<Vec<(Stamp, Digest)>>,
    learned: AtomicBool,
    started: Duration,
}

impl StatCache {
    /// The file with this metadata: from memory, or else from `read`.
    pub fn file(&self, metadata: &Metadata, executable: bool, read: impl FnOnce() -> Result<Tree>) -> Result<Tree> {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest).cast_unsigned();
        let changed = nanoseconds(metadata.ctime(), metadata.ctime_nsec());
        let stamp = [
            metadata.dev(),
            metadata.ino(),
            metadata.len(),
            nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed,
        ];
        if let Some(&digest) = self.earlier.get(&stamp) {
            self.seen.lock().unwrap().push((stamp, digest));
            return Ok(Tree::File { digest, size: metadata.len(), executable });
        }
        let tree = read()?;
        // A second edit within one tick of the file system's clock would leave the same stamp.
        let tick = if metadata.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(50) };
        if Duration::from_nanos(changed) + tick < self.started {
            self.seen.lock().unwrap().push((stamp, tree.digest()));
            self.learned.store(true, Ordering::Relaxed);
        }
        Ok(tree)
    }
}

impl Store {
    /// Empty unless the earlier tree is still stored, which vouches for all its files.
    /// The caller has paused gc.
    pub(super) fn load_stat_cache(&self, path: &Path) -> Result<StatCache> {
        let started = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let row: Option<([u8; 32], Vec<u8>)> = self.index.read(|index| {
            let mut query = index
                .prepare_cached("SELECT tree, files FROM stat_caches JOIN blobs ON digest = tree WHERE path = ?")?;
            Ok(query.query_row([path.as_os_str().as_bytes()], |row| row.try_into()).optional()?)
        })?;
        let files: Vec<(Stamp, Digest)> =
            row.as_ref().map(|(_, files)| borsh::from_slice(files)).transpose()?.unwrap_or_default();
        Ok(StatCache {
            earlier_tree: row.map(|(tree, _)| Digest(tree)),
            earlier: files.into_iter().collect(),
            seen: Mutex::default(),
            learned: AtomicBool::new(false),
            started,
        })
    }

    pub(super) fn save_stat_cache(&self, path: &Path, tree: &Tree, cache: StatCache) -> Result<()> {
        if cache.earlier_tree == Some(tree.digest()) && !cache.learned.into_inner() {
            return Ok(());
        }
        drop(cache.earlier);
        let files = borsh::to_vec(&cache.seen.into_inner().unwrap())?;
        self.index.write(|transaction| {
            let row = (path.as_os_str().as_bytes(), tree.digest().0, files);
            transaction.execute("INSERT OR REPLACE INTO stat_caches (path, tree, files) VALUES (?, ?, ?)", row)?;
            Ok(())
        })
    }
}
