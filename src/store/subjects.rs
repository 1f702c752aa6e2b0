//! What a build can be found by: the digests of its files and folders, and their ELF build ids.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::Result;
use object::elf;

use super::Store;
use crate::model::{Contents, Digest, Directory, Provenance, Tree};

/// Linkers put the build id right after the program headers. BOLT moves those megabytes away and leaves
/// the note, so it is searched for and not looked up.
const ELF_HEAD: u64 = 64 << 10;
const NT_GNU_BUILD_ID: u32 = 3;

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
    Ok((0..head.len()).step_by(4).find_map(|offset| build_id_note(&head[offset..])))
}

/// The id, if `bytes` start with its note: the sizes of name and id, the type, the name and the id.
fn build_id_note(bytes: &[u8]) -> Option<Vec<u8>> {
    let ([name_size, id_size, kind, [b'G', b'N', b'U', 0], ..], _) = bytes.as_chunks::<4>() else { return None };
    let is_byte_order = |read: &fn([u8; 4]) -> u32| (read(*name_size), read(*kind)) == (4, NT_GNU_BUILD_ID);
    let read = [u32::from_le_bytes, u32::from_be_bytes].into_iter().find(is_byte_order)?;
    bytes[16..].get(..read(*id_size) as usize).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_id_is_found_when_the_program_headers_were_moved_away() {
        let mut program = std::fs::read("/bin/sh").unwrap();
        let expected = object::Object::build_id(&object::File::parse(&*program).unwrap()).unwrap().unwrap().to_vec();
        program[32..40].copy_from_slice(&(2u64 << 20).to_le_bytes());
        assert_eq!(build_id(&program[..]).unwrap(), Some(expected));
        assert_eq!(build_id(&program[1..]).unwrap(), None);
    }
}
