//! Checking every stored byte against its digest or signature, and mending what can be.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::blobs::{BlobInfo, CannotOpen};
use super::lay_out::{digests_in_name, laid_out_name};
use super::{OUTPUTS, Store, checkout, digest_path, disk, records, sweep};
use crate::model::{Cancel, Digest, Document, Provenance, Receipt, Tree};

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub subject: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct VerifyReport {
    pub blobs: u64,
    pub bytes: u64,
    pub records: u64,
    pub copies: u64,
    pub damage: Vec<Damage>,
    /// Linked outputs whose content is gone, and must be built again.
    pub lost: Vec<PathBuf>,
}

struct Copies {
    /// Whole ones only.
    intact: Vec<(PathBuf, Digest)>,
    altered: Vec<PathBuf>,
}

impl VerifyReport {
    fn note(&mut self, subject: impl ToString, cause: impl ToString) {
        self.damage.push(Damage { subject: subject.to_string(), cause: cause.to_string() });
    }
}

impl Store {
    /// A repair forgets damaged content, so that the next build makes it again, unless an intact
    /// copy is at hand; and lays damaged copies out afresh.
    pub fn verify(&self, repair: bool, cancel: &Cancel) -> Result<VerifyReport> {
        let mut report = VerifyReport::default();
        let paused = self.pause_gc()?;
        let verdict: String =
            self.index.read(|index| Ok(index.query_row("PRAGMA quick_check", [], |row| row.get(0))?))?;
        ensure!(verdict == "ok", "the store's index is damaged beyond repair: {verdict}");
        let bad_blobs = self.check_blobs(&mut report, cancel)?;
        let bad_receipts = self.check_records::<Receipt>("receipts", &mut report)?;
        let bad_provenance = self.check_records::<Provenance>("provenance", &mut report)?;
        let Copies { intact, altered } = self.check_copies(&bad_blobs, &mut report)?;
        drop(paused);
        if !repair || report.damage.is_empty() {
            return Ok(report);
        }

        let alone = self.lock_for_gc()?;
        // Builds have gone on meanwhile, and may have put them into new directories.
        let bad_blobs = self.with_parents(bad_blobs)?;
        self.index.write_durably(|transaction| {
            for (table, rows) in [("receipts", bad_receipts), ("provenance", bad_provenance)] {
                rows.iter().try_for_each(|row| {
                    transaction.execute(&format!("DELETE FROM {table} WHERE rowid = ?"), [row]).map(drop)
                })?;
            }
            sweep::delete_blobs(transaction, &Vec::from_iter(bad_blobs.iter().copied()))
        })?;
        altered.iter().try_for_each(|path| checkout::remove(path))?;
        drop(alone);
        for (path, digest) in intact {
            if bad_blobs.contains(&digest) {
                self.add(|batch| batch.copy_path(&path, cancel))?;
            }
        }
        report.lost.clear();
        for (link, output) in self.links_to_missing_outputs()? {
            match self.blob_info(output)? {
                Some(blob) => self.publish_outputs([&tree_named(&blob, &fs_err::read_link(&link)?)], cancel)?,
                None => report.lost.push(link),
            }
        }
        Ok(report)
    }

    fn links_to_missing_outputs(&self) -> Result<Vec<(PathBuf, Digest)>> {
        // An output may itself be a symlink, which need not lead anywhere.
        let is_missing = |link: &Path| std::fs::read_link(link).is_ok_and(|output| output.symlink_metadata().is_err());
        Ok(self
            .links()?
            .into_iter()
            .filter_map(|(link, output)| Some((link, output?)))
            .filter(|(link, _)| is_missing(link))
            .collect())
    }

    /// Gives the damaged blobs and every directory that leads to one.
    fn check_blobs(&self, report: &mut VerifyReport, cancel: &Cancel) -> Result<HashSet<Digest>> {
        let mut blobs = self.all_blobs()?;
        report.blobs = blobs.len() as u64;
        report.bytes = blobs.iter().map(|blob| blob.size).sum();
        let listed: HashSet<Digest> = blobs.iter().map(|blob| blob.digest).collect();
        blobs.sort_unstable_by_key(|blob| (blob.pack, blob.offset));
        let check = |blob: &BlobInfo| -> Result<()> {
            if !blob.is_directory {
                return self.copy_file(blob.digest, blob.size, &mut std::io::sink());
            }
            for (name, child) in self.directory(blob.digest)?.0 {
                ensure!(child.blob().is_none_or(|child| listed.contains(&child)), "its entry `{name}` is missing");
            }
            Ok(())
        };
        let mut failures: Vec<(Digest, anyhow::Error)> = blobs
            .par_iter()
            .filter(|_| !cancel.is_set())
            .filter_map(|blob| Some((blob.digest, check(blob).err()?)))
            .collect();
        cancel.check()?;
        if let Some(position) = failures.iter().position(|(_, error)| error.is::<CannotOpen>()) {
            return Err(failures.swap_remove(position).1);
        }
        failures.iter().for_each(|(digest, error)| report.note(format!("blob {digest}"), error));
        drop((blobs, listed));
        self.with_parents(failures.into_iter().map(|(digest, _)| digest).collect())
    }

    /// Adds every directory that leads to one of `bad`.
    fn with_parents(&self, mut bad: HashSet<Digest>) -> Result<HashSet<Digest>> {
        if bad.is_empty() {
            return Ok(bad);
        }
        let mut parents: HashMap<Digest, Vec<Digest>> = HashMap::new();
        for blob in self.all_blobs()?.iter().filter(|blob| blob.is_directory && !bad.contains(&blob.digest)) {
            for child in self.directory(blob.digest)?.0.values().filter_map(Tree::blob) {
                parents.entry(child).or_default().push(blob.digest);
            }
        }
        let mut pending = Vec::from_iter(bad.iter().copied());
        while let Some(digest) = pending.pop() {
            pending.extend(parents.remove(&digest).into_iter().flatten().filter(|&parent| bad.insert(parent)));
        }
        Ok(bad)
    }

    /// Gives the rowids of the damaged rows.
    fn check_records<T: Document>(&self, table: &str, report: &mut VerifyReport) -> Result<Vec<i64>> {
        self.index.read(|index| {
            let mut query = index.prepare(&format!("SELECT signer, signature, payload, rowid, id FROM {table}"))?;
            let (mut rows, mut bad) = (query.query([])?, Vec::new());
            while let Some(row) = rows.next()? {
                report.records += 1;
                if let Err(error) = records::envelope(row)?.open::<T>() {
                    report.note(format!("record {} in {table}", Digest(row.get(4)?)), format!("{error:#}"));
                    bad.push(row.get(3)?);
                }
            }
            Ok(bad)
        })
    }

    fn check_copies(&self, bad_blobs: &HashSet<Digest>, report: &mut VerifyReport) -> Result<Copies> {
        let mut copies = checkout::list(&self.checkouts_of_this_boot()?)?;
        copies.extend(disk::children(&self.root.join(OUTPUTS))?);
        let (mut intact, mut altered) = (Vec::new(), Vec::new());
        for (name, path) in copies.into_iter().filter(|(name, _)| !name.ends_with(".partial")) {
            report.copies += 1;
            let verdict = match digests_in_name(&name)[..] {
                [tree, base] if bad_blobs.contains(&tree) || bad_blobs.contains(&base) => {
                    Err(anyhow::anyhow!("its tree is damaged"))
                }
                [tree, base] => self.check_layer(&path, tree, base),
                _ => read_copy(&path).and_then(|tree| {
                    ensure!(laid_out_name(&tree) == name, "its content was altered");
                    intact.push((path.clone(), tree.digest()));
                    Ok(())
                }),
            };
            if let Err(error) = verdict {
                report.note(path.display(), format!("{error:#}"));
                altered.push(path);
            }
        }
        for (link, output) in self.links_to_missing_outputs()? {
            if self.has_blob(output)? {
                report.note(link.display(), "the output that it points at is missing");
            } else {
                report.lost.push(link);
            }
        }
        Ok(Copies { intact, altered })
    }

    fn check_layer(&self, top: &Path, tree: Digest, base: Digest) -> Result<()> {
        // The folders above the changes, each with the names that it should have.
        let mut folders = HashMap::<PathBuf, HashSet<PathBuf>>::new();
        for change in self.diff(&Tree::Directory(base), &Tree::Directory(tree))? {
            for below in change.path.to_path_buf().ancestors() {
                if let Some(parent) = below.parent() {
                    folders.entry(top.join(parent)).or_default().insert(top.join(below));
                }
            }
            let path = top.join(change.path.to_path_buf());
            let as_laid_out = match &change.after {
                None => std::os::unix::fs::FileTypeExt::is_char_device(&fs_err::symlink_metadata(&path)?.file_type()),
                Some(after) => read_copy(&path)? == *after,
            };
            ensure!(as_laid_out, "`{}` was altered", change.path);
        }
        for (folder, expected) in folders {
            let stranger = disk::children(&folder)?.into_iter().find(|(_, path)| !expected.contains(path));
            stranger.map_or(Ok(()), |(name, _)| Err(anyhow::anyhow!("`{name}` was added")))?;
        }
        Ok(())
    }
}

/// What is at `path` now. A symlink is not followed.
fn read_copy(path: &Path) -> Result<Tree> {
    std::fs::read_link(path).map_or_else(|_| digest_path(path), |to| Tree::symlink(to.as_os_str().as_encoded_bytes()))
}

/// The tree that was laid out at `path`, whose name says whether a file is executable.
fn tree_named(blob: &BlobInfo, path: &Path) -> Tree {
    let executable = Tree::File { digest: blob.digest, size: blob.size, executable: true };
    if path.ends_with(laid_out_name(&executable)) { executable } else { blob.tree() }
}
