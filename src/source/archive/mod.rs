//! Reading archives, recognised by their content, as trees.

mod builder;
mod deb;
mod decompress;
mod sparse;
mod tar;
mod zip;

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

pub(super) use self::builder::{Entry, Node, build_tree};
pub(super) use self::deb::{Control, read_deb};
pub(super) use self::decompress::decode;
use super::Sources;
use crate::model::{Cancel, Tree, TreePath};
use crate::store::Batch;

const MAX_MEMBERS: u64 = 2_000_000;
const MAX_UNPACKED: ByteSize = ByteSize::gib(64);

/// One member of an archive, while the archive is at it.
pub(super) struct Member<'a> {
    pub path: TreePath,
    pub kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    File { content: &'a mut dyn Read, size: u64, executable: bool },
    Other(Node),
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(Member) -> Result<()>;

impl Sources<'_> {
    /// The content of a tar, zip or `.deb` file, less a lone top folder.
    pub fn unpack(&self, archive: &Tree) -> Result<Tree> {
        let &Tree::File { digest, size, .. } = archive else {
            bail!("only a file can be unpacked, and this is a folder or a symlink");
        };
        let mut done = 0;
        let input = Counting(self.store.open_file(digest)?, |count| {
            done += count as u64;
            (self.progress)(done, Some(size));
        });
        self.store.add(|batch| self.unpack_into(batch, input))
    }

    pub(crate) fn unpack_into(&self, batch: &Batch, input: impl Read) -> Result<Tree> {
        let mut editor = build_tree(batch, |visit| self.read_archive(input, visit))?;
        editor.strip_lone_folder()?;
        editor.finish(batch)
    }

    fn read_archive(&self, input: impl Read, visit: Visit) -> Result<()> {
        let visit = &mut within_limits(self.cancel, visit);
        let (head, mut input) = decompress::peek(input)?;
        if tar::is_tar(&head) {
            tar::read(input, visit)
        } else if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06") {
            // A zip's index is at its end, so it has to be a file that can be sought in.
            let scratch = self.store.scratch()?;
            let mut copy = tempfile::tempfile_in(scratch.path())?;
            io::copy(&mut input, &mut copy)?;
            zip::read(copy, visit)
        } else if head.starts_with(deb::MAGIC) {
            deb::read_members(input, visit).map(drop)
        } else {
            read_compressed_tar(input, visit)
        }
    }
}

fn read_compressed_tar(input: impl Read, visit: Visit) -> Result<()> {
    let (format, decoded) = decompress::decode(input)?;
    let (head, decoded) =
        decompress::peek(decoded).context("the archive is damaged, cut short, or needs a window over 2 GiB")?;
    match format {
        _ if tar::is_tar(&head) => tar::read(decoded, visit),
        Some(format) => bail!("the file is compressed with {format}, but what it holds is not a tar archive"),
        None if head.trim_ascii_start().starts_with(b"<") => bail!("the file is a web page, not an archive"),
        None => bail!("the file is not a tar (plain, gzip, xz, zstd or bzip2), zip or .deb archive"),
    }
}

/// Goes by declared sizes, so that too much is refused before it is read.
pub(super) fn within_limits<'a>(cancel: &'a Cancel, visit: Visit<'a>) -> impl FnMut(Member) -> Result<()> + 'a {
    let (mut members, mut bytes) = (0, 0u64);
    move |Member { path, kind }| {
        cancel.check()?;
        members += 1;
        ensure!(members <= MAX_MEMBERS, "the archive has more than {MAX_MEMBERS} members");
        let Kind::File { content, size, executable } = kind else { return visit(Member { path, kind }) };
        bytes = bytes.saturating_add(size);
        ensure!(bytes <= MAX_UNPACKED.0, "the archive unpacks to more than {MAX_UNPACKED}");
        let content = &mut Exactly { content, left: size, cancel };
        visit(Member { path, kind: Kind::File { content, size, executable } })
    }
}

/// Holds a member to the size that it declared.
struct Exactly<'a> {
    content: &'a mut dyn Read,
    left: u64,
    cancel: &'a Cancel,
}

impl Read for Exactly<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check().map_err(io::Error::other)?;
        let count = self.content.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::other("the archive is cut short"));
        }
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other("it is larger than the archive declares"))?;
        Ok(count)
    }
}

/// Tells a closure the size of each read.
pub(super) struct Counting<Input, Tell>(pub Input, pub Tell);

impl<Input: Read, Tell: FnMut(usize)> Read for Counting<Input, Tell> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| (self.1)(count))
    }
}
