//! How two outputs of one derivation differ.

use std::collections::BTreeMap;

use anyhow::Result;
use object::{Object, ObjectSection};
use serde::Serialize;

use crate::model::{Digest, Tree};
use crate::store::{Change, Store};

/// Sections are compared in memory, so only for this many files, and up to this size.
const MAX_ELF_FILES: usize = 50;
const MAX_ELF_SIZE: u64 = 1 << 30;

#[derive(Clone, Debug, Serialize)]
pub struct FileDifference {
    pub path: String,
    pub how: &'static str,
    /// For two ELF files, the sections whose bytes differ or that only one has.
    pub sections: Vec<String>,
}

pub fn compare(store: &Store, first: &Tree, second: &Tree) -> Result<Vec<FileDifference>> {
    let mut elf_files = 0;
    let describe = |Change { path, before, after }: Change| {
        let mut sections = Vec::new();
        let how = match (&before, &after) {
            (None, _) => "only in the second",
            (_, None) => "only in the first",
            (Some(Tree::File { digest: a, .. }), Some(Tree::File { digest: b, .. })) if a == b => {
                "the executable bit differs"
            }
            (Some(a @ Tree::File { .. }), Some(b @ Tree::File { .. })) => {
                if elf_files < MAX_ELF_FILES
                    && let Some(a) = elf_sections(store, a)?
                    && let Some(b) = elf_sections(store, b)?
                {
                    elf_files += 1;
                    sections.extend(
                        a.iter().filter(|(name, bytes)| b.get(*name) != Some(bytes)).map(|(name, _)| name.clone()),
                    );
                    sections.extend(b.into_keys().filter(|name| !a.contains_key(name)));
                }
                "the bytes differ"
            }
            (Some(Tree::Symlink { .. }), Some(Tree::Symlink { .. })) => "the link's target differs",
            _ => "the kind of file differs",
        };
        Ok(FileDifference { path: path.to_string(), how, sections })
    };
    store.diff(first, second)?.into_iter().map(describe).collect()
}

/// The digests of the sections with each name. `None` unless `file` is an ELF file.
fn elf_sections(store: &Store, file: &Tree) -> Result<Option<BTreeMap<String, Vec<Digest>>>> {
    let Tree::File { digest, size: 4..=MAX_ELF_SIZE, .. } = *file else { return Ok(None) };
    let mut magic = [0; 4];
    std::io::Read::read_exact(&mut store.open_file(digest)?, &mut magic)?;
    if magic != object::elf::ELFMAG {
        return Ok(None);
    }
    let bytes = store.read_blob(digest)?;
    let Ok(elf) = object::File::parse(&*bytes) else { return Ok(None) };
    let mut sections: BTreeMap<String, Vec<Digest>> = BTreeMap::new();
    for section in elf.sections() {
        let name = String::from_utf8_lossy(section.name_bytes().unwrap_or_default()).into_owned();
        sections.entry(name).or_default().push(Digest::of(section.data().unwrap_or_default()));
    }
    Ok(Some(sections))
}
