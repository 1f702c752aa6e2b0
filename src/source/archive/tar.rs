//! The members of a tar stream.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use tar::{Entry, EntryType, Header};

use super::sparse::Sparse;
use super::{Kind, Member, Node, Visit};
use crate::model::{Tree, TreePath};

/// The library keeps a member's headers in memory, however long they say they are.
const MAX_HEADERS: u64 = 16 << 20;

/// Whether a stream that starts with these 512 bytes is a tar. The oldest kind has only its checksum to tell.
pub fn is_tar(head: &[u8]) -> bool {
    if head.len() != 512 {
        return false;
    }
    let mut summed = Header::from_byte_slice(head).clone();
    let stated = summed.cksum().ok();
    summed.set_cksum();
    head[257..].starts_with(b"ustar") || stated == summed.cksum().ok() || head.iter().all(|&byte| byte == 0)
}

struct Rationed<'a, Input> {
    input: Input,
    allowance: &'a Cell<u64>,
}

impl<Input: Read> Read for Rationed<'_, Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member has more than 16 MiB of headers"))?);
        Ok(count)
    }
}

pub fn read(input: impl Read, visit: Visit) -> Result<()> {
    const DAMAGED: &str = "the archive is damaged or cut short";
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(Rationed { input, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry.context(DAMAGED)?;
        allowance.set(u64::MAX);
        read_member(&mut entry, visit).with_context(|| format!("cannot unpack {:?}", entry.path_bytes().as_bstr()))?;
        allowance.set(MAX_HEADERS);
    }
    // Checksums are checked only at the end of the stream.
    io::copy(&mut archive.into_inner().input.take(MAX_HEADERS), &mut io::sink()).context(DAMAGED)?;
    Ok(())
}

fn read_member(entry: &mut Entry<impl Read>, visit: Visit) -> Result<()> {
    let entry_type = entry.header().entry_type();
    // Neither a comment, such as git's commit id, nor a volume's label is a file.
    if entry_type.is_pax_global_extensions() || entry_type.as_byte() == b'V' {
        return Ok(());
    }
    let sparse = Sparse::of(entry)?;
    let name = sparse.as_ref().and_then(|sparse| sparse.name.clone()).unwrap_or_else(|| entry.path_bytes().into());
    let path = TreePath::parse(&name)?;
    let link = || entry.link_name_bytes().unwrap_or_default();
    let node = match entry_type {
        EntryType::Directory => Node::Directory,
        _ if entry_type.as_byte() == b'D' => Node::Directory,
        EntryType::Regular if name.ends_with(b"/") => Node::Directory,
        EntryType::Symlink => Node::Leaf(Tree::symlink(&link())?),
        EntryType::Link => Node::HardLink(TreePath::parse(link())?),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let executable = entry.header().mode()? & 0o100 != 0;
            let (size, content): (u64, &mut dyn Read) = match sparse {
                Some(sparse) => (sparse.size, &mut sparse.expand(entry)?),
                None => (entry.size(), entry),
            };
            return visit(Member { path, kind: Kind::File { content, size, executable } });
        }
        EntryType::Char | EntryType::Block | EntryType::Fifo => bail!("a tree cannot hold a device or a pipe"),
        other => bail!("it has the unknown type {:?}", char::from(other.as_byte())),
    };
    visit(Member { path, kind: Kind::Other(node) })
}
