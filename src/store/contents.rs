//! The index of what is inside outputs. Builds share its rows, so a new one costs what it changed.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rayon::prelude::*;
use rusqlite::{Connection, OptionalExtension};

use super::{Store, Subject, build_id};
use crate::model::{Contents, Digest, Directory, Provenance, Tree, input};

/// A larger tree is not listed in bundles, which every machine that substitutes it downloads.
const MAX_BUNDLED_ENTRIES: usize = 200_000;

const ARCHIVE_ENDINGS: &[&str] =
    &[".tar", ".tar.zst", ".tar.xz", ".tar.gz", ".tar.bz2", ".tzst", ".txz", ".tgz", ".zip", ".deb", ".rpm", ".7z"];

/// Selects, as `above`, the digests in `?1` or with the build id `?2`, and every listing that leads to one.
const ABOVE: &str = "WITH RECURSIVE above (digest) AS (
    SELECT ?1 UNION SELECT file FROM build_ids WHERE build_id = ?2
    UNION SELECT listings.digest FROM above JOIN listed ON child = above.digest JOIN listings ON id = listing
)";

impl Store {
    /// Indexes the target and all that scripts made on the way, as far as the store has them.
    pub fn index_outputs(&self, provenance: &Provenance) -> Result<()> {
        let made = provenance.stages.iter().zip(made_by_scripts(provenance)).filter(|(_, made)| *made);
        let (mut seen, mut listings, mut programs) = (HashSet::new(), Vec::new(), Vec::new());
        for top in made.map(|(stage, _)| &stage.output).chain([provenance.output()]) {
            let mut pending = vec![(top.clone(), true)];
            while let Some((tree, is_top)) = pending.pop() {
                let Some(digest) = tree.blob().filter(|&digest| seen.insert(digest)) else { continue };
                if self.is_indexed(digest)? || (is_top && !self.hold(&tree)?) {
                    continue;
                }
                if !tree.is_directory() {
                    programs.push(digest);
                    continue;
                }
                let encoding = self.read_blob(digest)?;
                let entries = Directory::decode(&encoding)?.0.into_iter();
                let wanted = entries.filter(|(name, child)| child.is_directory() || may_be_elf(name.as_bytes(), child));
                pending.extend(wanted.map(|(_, child)| (child, false)));
                listings.push((digest, encoding));
            }
        }
        let read_id = |file| Ok(build_id(self.open_file(file)?)?.map(|id| (file, id)));
        let build_ids: Vec<_> = programs.into_par_iter().map(read_id).collect::<Result<_>>()?;
        self.index.write(|transaction| {
            let mut add_listing =
                transaction.prepare_cached("INSERT OR IGNORE INTO listings (digest, encoding) VALUES (?, ?)")?;
            let mut children = Vec::new();
            for (digest, encoding) in &listings {
                if add_listing.execute((digest.0, encoding))? == 1 {
                    let listing = transaction.last_insert_rowid();
                    let directory = Directory::decode(encoding)?;
                    children.extend(directory.0.values().filter_map(Tree::blob).map(|child| (child.0, listing)));
                }
            }
            // In key order, each page of the table is written once.
            children.sort_unstable();
            let mut add_child = transaction.prepare_cached("INSERT OR IGNORE INTO listed VALUES (?, ?)")?;
            children.into_iter().try_for_each(|row| add_child.execute(row).map(drop))?;
            let mut add_id = transaction.prepare_cached("INSERT OR IGNORE INTO build_ids VALUES (?, ?)")?;
            build_ids.iter().flatten().try_for_each(|(file, id)| add_id.execute((file.0, id)).map(drop))?;
            Ok(())
        })
    }

    fn is_indexed(&self, digest: Digest) -> Result<bool> {
        let query = "SELECT 1 FROM listings WHERE digest = ?1 UNION ALL SELECT 1 FROM build_ids WHERE file = ?1";
        self.index.read(|index| Ok(index.prepare_cached(query)?.exists([digest.0])?))
    }

    /// The ids of the provenance in which a stage's output is or holds `subject`, newest first,
    /// and the listings that lead from those outputs to it.
    pub fn find_provenance(&self, subject: &Subject) -> Result<(Vec<Digest>, Contents)> {
        let (digest, build_id) = match subject {
            Subject::Digest(digest) => (Some(digest.0), None),
            Subject::BuildId(id) => (None, Some(id)),
        };
        self.index.read(|index| {
            let select = |rest: &str| -> Result<Vec<Vec<u8>>> {
                let mut query = index.prepare(&format!("{ABOVE} SELECT {rest}"))?;
                Ok(query.query_map((digest, build_id), |row| row.get(0))?.collect::<Result<_, _>>()?)
            };
            let digests = |rest: &str| -> Result<Vec<Digest>> {
                let parse = |bytes: Vec<u8>| bytes.try_into().ok().map(Digest).context("the index is damaged");
                select(rest)?.into_iter().map(parse).collect()
            };
            let ids = digests(
                "id FROM provenance WHERE id IN (SELECT provenance FROM stage_outputs WHERE output IN above) ORDER BY rowid DESC",
            )?;
            let files = digests("file FROM build_ids WHERE build_id = ?2")?;
            let build_ids = files.into_iter().filter_map(|file| Some((build_id?.clone(), file))).collect();
            Ok((ids, Contents { listings: select("encoding FROM listings WHERE digest IN above")?, build_ids }))
        })
    }

    /// What travels with `provenance`: the inside of its shipped stages (see [`Self::unlisted_stages`]).
    pub fn contents(&self, provenance: &Provenance) -> Result<Contents> {
        Ok(self.survey_shipped(provenance)?.0)
    }

    /// The positions of the shipped stages that this store has never seen the inside of. Shipped are a target
    /// that scripts made and, where one holds an archive, what scripts made and gave it to pack.
    pub fn unlisted_stages(&self, provenance: &Provenance) -> Result<Vec<usize>> {
        Ok(self.survey_shipped(provenance)?.1)
    }

    fn survey_shipped(&self, provenance: &Provenance) -> Result<(Contents, Vec<usize>)> {
        let made = made_by_scripts(provenance);
        let (mut survey, mut unlisted) = (Survey::default(), Vec::new());
        let mut shipped = BTreeSet::from([provenance.stages.len() - 1]);
        while let Some(position) = shipped.pop_last().filter(|&position| made[position]) {
            let stage = &provenance.stages[position];
            match self.index.read(|index| survey.add(index, &stage.output))? {
                Inside::Unknown => unlisted.push(position),
                Inside::NoArchive if !is_archive(stage.name.as_bytes()) => {}
                _ => shipped.extend(stage.materials().filter(|&input| made[input])),
            }
        }
        Ok((survey.contents, unlisted))
    }
}

#[derive(Default)]
struct Survey {
    contents: Contents,
    included: HashSet<Digest>,
}

enum Inside {
    Unknown,
    Archive,
    NoArchive,
}

impl Survey {
    fn add(&mut self, index: &Connection, top: &Tree) -> Result<Inside> {
        let mut listing = index.prepare_cached("SELECT encoding FROM listings WHERE digest = ?")?;
        let mut build_id = index.prepare_cached("SELECT build_id FROM build_ids WHERE file = ?")?;
        let (mut listings, mut build_ids) = (Vec::new(), Vec::new());
        let (mut pending, mut seen, mut entries, mut inside) =
            (vec![top.clone()], HashSet::new(), 0, Inside::NoArchive);
        while let Some(tree) = pending.pop() {
            let Some(digest) = tree.blob().filter(|&digest| seen.insert(digest)) else { continue };
            if !tree.is_directory() {
                build_ids.extend(build_id.query_row([digest.0], |row| Ok((row.get(0)?, digest))).optional()?);
                continue;
            }
            let Some(encoding) = listing.query_row([digest.0], |row| row.get::<_, Vec<u8>>(0)).optional()? else {
                return Ok(Inside::Unknown);
            };
            for (name, child) in Directory::decode(&encoding)?.0 {
                entries += 1;
                if is_archive(name.as_bytes()) {
                    inside = Inside::Archive;
                }
                pending.extend((child.is_directory() || may_be_elf(name.as_bytes(), &child)).then_some(child));
            }
            if entries > MAX_BUNDLED_ENTRIES {
                return Ok(inside);
            }
            listings.push((encoding, digest));
        }
        let mut is_new = |(_, digest): &(Vec<u8>, Digest)| self.included.insert(*digest);
        self.contents.listings.extend(listings.into_iter().filter(&mut is_new).map(|(encoding, _)| encoding));
        self.contents.build_ids.extend(build_ids.into_iter().filter(is_new));
        Ok(inside)
    }
}

/// For each stage, whether it is a script or is made from one's output.
fn made_by_scripts(provenance: &Provenance) -> Vec<bool> {
    let mut made = Vec::new();
    for stage in &provenance.stages {
        made.push(stage.inputs.contains_key(input::ROOT) || stage.materials().any(|input| made[input]));
    }
    made
}

fn may_be_elf(name: &[u8], tree: &Tree) -> bool {
    matches!(tree, Tree::File { executable, .. } if *executable || name.contains_str(".so"))
}

fn is_archive(name: &[u8]) -> bool {
    ARCHIVE_ENDINGS.iter().any(|ending| name.ends_with(ending.as_bytes()))
}
