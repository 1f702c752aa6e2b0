//! What a build can be found by: the digests of its files and folders, and their ELF build ids.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;

use anyhow::Result;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};
use rayon::prelude::*;

use super::Store;
use crate::model::{Digest, Provenance, Tree};

/// Linkers put the build id right after the program headers. BOLT may move those, but keeps the note there.
const ELF_HEAD: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Digest(Digest),
    /// The GNU build id of an ELF file, which survives stripping.
    BuildId(Vec<u8>),
}

impl Store {
    /// Every stage's output, and everything inside the target, which the store must hold.
    pub fn subjects(&self, provenance: &Provenance) -> Result<BTreeSet<Subject>> {
        let mut digests = HashSet::new();
        let mut files = Vec::new();
        self.walk(provenance.output(), |_, tree| {
            let is_new = tree.blob().is_some_and(|digest| digests.insert(digest));
            if let (true, Tree::File { digest, .. }) = (is_new, tree) {
                files.push(*digest);
            }
            Ok(is_new)
        })?;
        digests.extend(provenance.stages.iter().map(|stage| stage.output.digest()));
        let build_ids: Vec<_> =
            files.into_par_iter().map(|file| build_id(self.open_file(file)?)).collect::<Result<_>>()?;
        let build_ids = build_ids.into_iter().flatten().map(Subject::BuildId);
        Ok(digests.into_iter().map(Subject::Digest).chain(build_ids).collect())
    }
}

/// The GNU build id of a program or shared library, read from the start of `file`.
pub fn build_id(mut file: impl Read) -> Result<Option<Vec<u8>>> {
    let mut head = Vec::new();
    file.by_ref().take(elf::ELFMAG.len() as u64).read_to_end(&mut head)?;
    if head != elf::ELFMAG {
        return Ok(None);
    }
    file.take(ELF_HEAD).read_to_end(&mut head)?;
    Ok(in_notes::<elf::FileHeader64<Endianness>>(&head).or_else(|| in_notes::<elf::FileHeader32<Endianness>>(&head)))
}

fn in_notes<Header: FileHeader>(head: &[u8]) -> Option<Vec<u8>> {
    let header = Header::parse(head).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, head).ok()?.iter();
    let mut notes = segments.filter_map(|segment| segment.notes(endian, head).ok()?).flatten().flatten();
    notes
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID)
        .map(|note| note.desc().to_vec())
}
