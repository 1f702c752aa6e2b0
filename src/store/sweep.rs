//! Deleting what gc does not keep. Rows always go before the files that they point at.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use super::blobs::BlobInfo;
use super::gc::{GcReport, Marks};
use super::lay_out::digests_in_name;
use super::lease::Leases;
use super::pack_writer::{Content, PackWriter};
use super::{CHECKOUTS, FAILED, OUTPUTS, PACKS, Store, checkout, disk};
use crate::model::Digest;

/// A pack is rewritten once this fraction of it is dead.
const REPACK_AT: f64 = 0.25;
/// Repacking commits after this many bytes, which bounds the free space that it needs.
const REPACK_STEP: u64 = 64 << 20;

impl Store {
    /// Deletes scratch space, checkouts and outputs that nobody uses. Gives their size.
    pub(super) fn sweep_copies(&self, leases: &Leases, linked: &HashSet<Digest>, dry_run: bool) -> Result<u64> {
        let paths = |entries: Vec<(String, PathBuf)>| entries.into_iter().map(|(_, path)| path);
        let this_boot = self.checkouts_of_this_boot()?;
        let mut litter = leases.abandoned.clone();
        let mut failures = disk::children(&self.root.join(FAILED))?;
        failures.retain(|(name, _)| !name.parse().is_ok_and(|key| self.own_failures.lock().unwrap().contains(&key)));
        litter.extend(paths(failures));
        litter.extend(paths(disk::children(&self.root.join(CHECKOUTS))?).filter(|path| *path != this_boot));

        let mut checkouts = checkout::list(&this_boot)?;
        checkouts.retain(|(name, _)| !digests_in_name(name).iter().all(|digest| leases.held.contains(digest)));
        let mut outputs = disk::children(&self.root.join(OUTPUTS))?;
        outputs.retain(|(name, _)| {
            !digests_in_name(name).iter().any(|digest| leases.held.contains(digest) || linked.contains(digest))
        });
        let (partial, complete): (Vec<_>, Vec<_>) =
            checkouts.into_iter().chain(outputs).partition(|(name, _)| name.ends_with(".partial"));
        litter.extend(paths(partial));

        let sweep = |paths: Vec<PathBuf>, remove: fn(&Path) -> Result<()>| -> Result<u64> {
            let freed = paths.into_par_iter().map(|path| {
                let size = disk::disk_usage(&path);
                if dry_run { Ok(size) } else { remove(&path).map(|()| size) }
            });
            freed.sum()
        };
        Ok(sweep(litter, disk::remove_all)? + sweep(paths(complete).collect(), checkout::remove)?)
    }

    pub(super) fn sweep_blobs(
        &self,
        marks: &Marks,
        dead_links: &[&Path],
        dry_run: bool,
        report: &mut GcReport,
    ) -> Result<()> {
        let mut live_in_pack: HashMap<i64, Vec<&BlobInfo>> = HashMap::new();
        let mut dead = Vec::new();
        for (blob, &live) in marks.blobs.iter().zip(&marks.live) {
            if live { live_in_pack.entry(blob.pack).or_default().push(blob) } else { dead.push(blob.digest) }
        }
        let (mut empty, mut sparse) = (Vec::new(), Vec::new());
        for (pack, size) in self.pack_sizes()? {
            let used: Option<u64> = live_in_pack.get(&pack).map(|blobs| blobs.iter().map(|blob| blob.length).sum());
            match used {
                None => empty.push(pack),
                Some(used) if size.saturating_sub(used) as f64 > size as f64 * REPACK_AT => sparse.push(pack),
                Some(_) => continue,
            }
            report.freed_bytes += size - used.unwrap_or(0);
        }
        report.dropped_blobs = dead.len() as u64;
        if dry_run {
            return Ok(());
        }

        self.index.write_durably(|transaction| {
            delete_blobs(transaction, &dead)?;
            delete_packs(transaction, &empty)?;
            for link in dead_links {
                transaction.execute("DELETE FROM links WHERE path = ?", [link.as_os_str().as_bytes()])?;
            }
            Ok(transaction.execute_batch(
                "DELETE FROM stat_caches WHERE tree NOT IN (SELECT digest FROM blobs);
                 DELETE FROM added WHERE digest NOT IN (SELECT digest FROM blobs)",
            )?)
        })?;
        self.delete_unlisted_packs()?;

        let mut sparse = sparse.into_iter().peekable();
        while sparse.peek().is_some() {
            self.repack_some(&mut sparse, &live_in_pack)?;
        }
        self.index.shrink()
    }

    /// Also finds the packs of batches that were killed before their commit.
    fn delete_unlisted_packs(&self) -> Result<()> {
        let listed: HashSet<PathBuf> = self.pack_sizes()?.into_keys().map(|pack| self.pack_path(pack)).collect();
        disk::children(&self.root.join(PACKS))?
            .iter()
            .filter(|(_, path)| !listed.contains(path))
            .try_for_each(|(_, path)| disk::remove_all(path))
    }

    fn repack_some(
        &self,
        packs: &mut impl Iterator<Item = i64>,
        live_in_pack: &HashMap<i64, Vec<&BlobInfo>>,
    ) -> Result<()> {
        let writer = PackWriter::new(self);
        let (mut emptied, mut moved) = (Vec::new(), 0);
        while moved < REPACK_STEP
            && let Some(pack) = packs.next()
        {
            for &blob in &live_in_pack[&pack] {
                let stored = self.locate(blob.digest)?.1;
                let BlobInfo { digest, is_directory, size, compressed, .. } = *blob;
                writer.append(Content { digest, is_directory, size, compressed }, &stored.into_bytes(blob)?)?;
                moved += blob.length;
            }
            emptied.push(pack);
        }
        let written = writer.sync()?;
        self.index.write_durably(|transaction| {
            written.record(transaction, "REPLACE")?;
            delete_packs(transaction, &emptied)
        })?;
        written.recorded();
        emptied.into_iter().try_for_each(|pack| disk::remove_all(&self.pack_path(pack)))
    }
}

pub(super) fn delete_blobs(transaction: &rusqlite::Transaction, digests: &[Digest]) -> Result<()> {
    let mut delete = transaction.prepare("DELETE FROM blobs WHERE digest = ?")?;
    Ok(digests.iter().try_for_each(|digest| delete.execute([digest.0]).map(drop))?)
}

fn delete_packs(transaction: &rusqlite::Transaction, packs: &[i64]) -> Result<()> {
    let mut delete = transaction.prepare("DELETE FROM packs WHERE id = ?")?;
    Ok(packs.iter().try_for_each(|pack| delete.execute([pack]).map(drop))?)
}
