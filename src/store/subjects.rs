//! What a build can be found by: the digests of its files and folders, and their ELF build ids.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::Result;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, elf};

use super::Store;
use crate::model::{Contents, Digest, Directory, Provenance, Tree};

/// Linkers put the build id right after the program headers. BOLT may move those, but keeps the note there.
const ELF_HEAD: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Digest(Digest),
    /// The GNU build id of an ELF file, which survives stripping.
    BuildId(Vec<u8>),
}

impl Store {
    /// Every stage's output, and everything in [`Self::contents`].
    pub fn subjects(&self, provenance: &Provenance) -> Result<BTreeSet<Subject>> {
        let Contents { listings, build_ids } = self.contents(provenance)?;
        let mut subjects = BTreeSet::from_iter(build_ids.into_iter().map(|(id, _)| Subject::BuildId(id)));
        subjects.extend(provenance.stages.iter().map(|stage| Subject::Digest(stage.output.digest())));
        for listing in listings {
            subjects.extend(Directory::decode(&listing)?.0.values().filter_map(Tree::blob).map(Subject::Digest));
        }
        Ok(subjects)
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
