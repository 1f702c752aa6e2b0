//! Deciding what gc keeps. Receipts, provenance and logs always stay.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::fcntl::posix_fallocate;
use serde::Serialize;

use super::blobs::BlobInfo;
use super::lay_out::digests_in_name;
use super::lease::Leases;
use super::{INDEX, Store, checkout, disk};
use crate::model::{Digest, Fault, Tree};

/// Space set aside so that gc can open and write the index on a full disk.
pub(super) const RESERVE: &str = "reserve";
const RESERVE_SIZE: i64 = 4 << 20;

/// With neither limit, every output that no result link or running build needs is dropped.
#[derive(Clone, Copy, Debug, Default)]
pub struct GcPolicy {
    /// Keep the outputs that took longest to build, for as long as content stays within this many bytes.
    pub max_size: Option<u64>,
    /// Keep the outputs that a build used within this time.
    pub older_than: Option<Duration>,
    /// Keep the most recently used steps within this many bytes. Absent for the default.
    pub steps_size: Option<u64>,
    /// Drop downloads and added trees too, though they may not be there to get again.
    pub sources: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GcReport {
    pub freed_bytes: u64,
    pub dropped_blobs: u64,
    /// Stored content, without the copies laid out from it.
    pub kept_bytes: u64,
}

/// The blobs found to be needed so far.
pub(super) struct Marks<'store> {
    store: &'store Store,
    /// Sorted by digest.
    pub blobs: Vec<BlobInfo>,
    pub live: Vec<bool>,
    pub bytes: u64,
}

impl Marks<'_> {
    fn position(&self, digest: Digest) -> Option<usize> {
        self.blobs.binary_search_by_key(&digest, |blob| blob.digest).ok()
    }

    pub fn keep(&mut self, top: Digest) -> Result<()> {
        self.keep_within(top, u64::MAX).map(drop)
    }

    /// Keeps all under `top`, or nothing new if the total would pass `limit`. Says which.
    pub fn keep_within(&mut self, top: Digest, limit: u64) -> Result<bool> {
        let (mut pending, mut marked, bytes_before) = (vec![top], Vec::new(), self.bytes);
        while let Some(digest) = pending.pop() {
            let Some(position) = self.position(digest).filter(|&position| !self.live[position]) else { continue };
            self.live[position] = true;
            marked.push(position);
            self.bytes += self.blobs[position].length;
            if self.bytes > limit {
                marked.into_iter().for_each(|position| self.live[position] = false);
                self.bytes = bytes_before;
                return Ok(false);
            }
            if self.blobs[position].is_directory {
                pending.extend(self.store.directory(digest)?.0.values().filter_map(Tree::blob));
            }
        }
        Ok(true)
    }
}

impl Store {
    /// Frees space in the store at `root`, even when the disk is full.
    pub fn collect_garbage(root: &Path, policy: &GcPolicy) -> Result<GcReport> {
        let release = || disk::remove_all(&root.join(RESERVE));
        let store = match Self::open_without_reserve(root) {
            // Opening the index takes a little space. A refused store is left as it is.
            Err(error) if !error.is::<Fault>() && root.join(INDEX).exists() => {
                release().and_then(|()| Self::open_without_reserve(root))
            }
            opened => opened,
        }?;
        release()?;
        let report = store.collect(policy);
        store.set_reserve_aside();
        report
    }

    /// Best effort: a store on a full disk must still open.
    pub(super) fn set_reserve_aside(&self) {
        let path = self.root.join(RESERVE);
        if let Ok(file) = std::fs::File::create_new(&path)
            && posix_fallocate(&file, 0, RESERVE_SIZE).is_err()
        {
            let _ = std::fs::remove_file(path);
        }
    }

    fn collect(&self, policy: &GcPolicy) -> Result<GcReport> {
        let _alone = self.lock_for_gc()?;
        self.collect_alone(self.read_leases()?, &[], policy)
    }

    /// Collects in the middle of a build. From now on this `Store` holds only what it has of `needed`,
    /// and the copies laid out from that stay only for `next`. No other thread may rely on what was held.
    pub fn evict(&self, needed: &[&Tree], next: &[&Tree], policy: &GcPolicy) -> Result<GcReport> {
        let _alone = self.lock_for_gc()?;
        self.release_all()?;
        self.plain_copies.lock().unwrap().clear();
        let next: HashSet<Digest> = next.iter().filter_map(|tree| tree.blob()).collect();
        let checkouts = checkout::list(&self.checkouts_of_this_boot()?)?;
        let layered = checkouts.iter().map(|(name, _)| digests_in_name(name));
        let with_bases = layered.filter(|digests| digests.first().is_some_and(|tree| next.contains(tree))).flatten();
        self.add_to_lease(with_bases.chain(next.iter().copied()))?;
        let leases = self.read_leases()?;
        self.add_to_lease(needed.iter().filter_map(|tree| tree.blob()))?;
        self.collect_alone(leases, needed, policy)
    }

    fn collect_alone(&self, leases: Leases, needed: &[&Tree], policy: &GcPolicy) -> Result<GcReport> {
        let links = self.links()?;
        let linked: HashSet<Digest> = links.iter().filter_map(|(_, output)| *output).collect();

        let mut blobs = self.all_blobs()?;
        blobs.sort_unstable_by_key(|blob| blob.digest);
        let mut marks = Marks { store: self, live: vec![false; blobs.len()], blobs, bytes: 0 };
        leases.held.iter().chain(&linked).try_for_each(|&digest| marks.keep(digest))?;
        needed.iter().filter_map(|tree| tree.blob()).try_for_each(|digest| marks.keep(digest))?;
        self.mark_records(&mut marks, &linked, policy)?;
        self.mark_within_limits(&mut marks, policy)?;
        let stale_steps = self.mark_steps(&mut marks, policy)?;

        let mut report = GcReport { kept_bytes: marks.bytes, ..GcReport::default() };
        // Copies first: deleting them needs no free space, and makes room for the rest.
        report.freed_bytes += self.sweep_copies(&leases, &linked, policy.dry_run)?;
        if !policy.dry_run {
            self.delete_steps(&stale_steps)?;
        }
        let dead_links: Vec<&Path> =
            links.iter().filter(|(_, output)| output.is_none()).map(|(path, _)| path.as_path()).collect();
        self.sweep_blobs(&marks, &dead_links, policy.dry_run, &mut report)?;
        Ok(report)
    }

    pub(super) fn digests(&self, query: &str) -> Result<Vec<Digest>> {
        self.index.read(|index| {
            Ok(index.prepare(query)?.query_map([], |row| row.get(0).map(Digest))?.collect::<Result<_, _>>()?)
        })
    }

    fn mark_records(&self, marks: &mut Marks, linked: &HashSet<Digest>, policy: &GcPolicy) -> Result<()> {
        let mut keep = self.digests("SELECT log FROM receipts WHERE log NOT NULL")?;
        if !policy.sources {
            keep.extend(self.digests("SELECT output FROM receipts WHERE is_download UNION SELECT digest FROM added")?);
            // Patches and scripts as they were: the files that they were read from may have changed since.
            for &output in linked {
                for provenance in self.provenance_for_output(output)? {
                    keep.extend(
                        provenance
                            .stages
                            .iter()
                            .filter(|stage| stage.receipt.is_none())
                            .filter_map(|stage| stage.output.blob()),
                    );
                }
            }
        }
        keep.into_iter().try_for_each(|digest| marks.keep(digest))
    }

    fn mark_within_limits(&self, marks: &mut Marks, policy: &GcPolicy) -> Result<()> {
        if policy.max_size.is_none() && policy.older_than.is_none() {
            return Ok(());
        }
        let age = policy.older_than.map_or(i64::from(u32::MAX), |age| age.as_secs().min(u32::MAX.into()).cast_signed());
        let dearest_first = format!(
            "SELECT output FROM receipts WHERE last_used > unixepoch() - {age} GROUP BY output ORDER BY max(wall_ms) DESC"
        );
        for output in self.digests(&dearest_first)? {
            marks.keep_within(output, policy.max_size.unwrap_or(u64::MAX))?;
        }
        Ok(())
    }

    /// For each pack, its size.
    pub(super) fn pack_sizes(&self) -> Result<HashMap<i64, u64>> {
        self.index.read(|index| {
            let mut query = index.prepare("SELECT id, size FROM packs")?;
            Ok(query
                .query_map([], |row| Ok((row.get(0)?, super::index::unsigned(row, 1)?)))?
                .collect::<Result<_, _>>()?)
        })
    }
}
