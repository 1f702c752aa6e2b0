//! Everything that a build took from outside, as a plain .tar.zst.
//!
//! Content is found by digest, so the names in it are only for people, and unpacking it is all that reading takes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tar::{EntryType, Header};

use super::rebuild::{obtain, source_positions};
use super::{Chain, SourceKind};
use crate::build::Builder;
use crate::model::{Cancel, MTIME, Tree};
use crate::source::Sources;

const ZSTD_LEVEL: i32 = 3;
const NAME_CHARACTERS: usize = 60;

pub fn write(builder: &Builder, chain: &Chain, sink: impl Write, cancel: &Cancel) -> Result<()> {
    obtain(builder, chain, &source_positions(chain), cancel)?;
    let mut archive = tar::Builder::new(zstd::Encoder::new(sink, ZSTD_LEVEL)?);
    let mut written = HashSet::new();
    for link in chain.links.iter().filter(|link| link.stage.output.blob().is_some()) {
        let Some(source) = link.source().filter(|source| written.insert(source.digest)) else { continue };
        let is_debian = matches!(source.kind, SourceKind::Package | SourceKind::DebianSource);
        let name = if is_debian { &source.location } else { &source.name }.rsplit('/').next().unwrap_or_default();
        let name = String::from_iter(name.chars().filter(|c| !c.is_control()).take(NAME_CHARACTERS));
        let top = PathBuf::from(format!("sources/{}-{name}", source.digest.short()));
        builder.store.walk(&link.stage.output, |below, tree| {
            cancel.check()?;
            let path: PathBuf = top.iter().chain(&below.to_path_buf()).collect();
            let mut header = Header::new_gnu();
            header.set_mtime(MTIME.cast_unsigned());
            header.set_mode(if matches!(tree, Tree::File { executable: false, .. }) { 0o644 } else { 0o755 });
            header.set_size(0);
            match tree {
                Tree::File { digest, size, .. } => {
                    header.set_size(*size);
                    archive.append_data(&mut header, path, builder.store.open_file(*digest)?)?;
                }
                Tree::Symlink { target } => append_symlink(&mut archive, header, &path, target)?,
                Tree::Directory(_) => {
                    header.set_entry_type(EntryType::Directory);
                    archive.append_data(&mut header, path, std::io::empty())?;
                }
            }
            Ok(true)
        })?;
    }
    Ok(archive.into_inner()?.finish()?.flush()?)
}

/// The library would tidy a short target, such as `./a//b`, and so change the tree's digest.
fn append_symlink(
    archive: &mut tar::Builder<impl Write>,
    mut header: Header,
    path: &Path,
    target: &[u8],
) -> Result<()> {
    header.set_entry_type(EntryType::Symlink);
    if header.set_link_name_literal(target).is_ok() {
        return Ok(archive.append_data(&mut header, path, std::io::empty())?);
    }
    Ok(archive.append_link(&mut header, path, OsStr::from_bytes(target))?)
}

/// Adds all that is in the bundle at `path` to the store.
pub fn read(builder: &Builder, path: &Path, cancel: &Cancel) -> Result<()> {
    let sources = Sources::without_progress(builder.store, builder.mirrors, cancel);
    let file = fs_err::File::open(path)?;
    let unpacked = builder.store.add(|batch| sources.unpack_into(batch, file));
    unpacked.map(drop).with_context(|| format!("cannot read the source bundle {}", path.display()))
}
