//! The members of a zip file.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use zip::read::ZipFile;

use super::{Kind, Member, Node, Visit};
use crate::model::{Tree, TreePath};

pub fn read(file: File, visit: Visit) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).context("the zip is damaged or cut short")?;
    for index in 0..archive.len() {
        let name = archive.by_index_data(index)?.name_raw().to_vec();
        let member = archive.by_index(index).map_err(anyhow::Error::from);
        member
            .and_then(|member| read_member(member, visit))
            .with_context(|| format!("cannot unpack {:?}", name.as_bstr()))?;
    }
    Ok(())
}

fn read_member(mut member: ZipFile<impl Read>, visit: Visit) -> Result<()> {
    // Unix writes names as they are. Windows has its code page, and some tools there write its separator.
    let name = match member.system() {
        zip::System::Unix => member.name_raw().to_vec(),
        _ => member.name()?.replace('\\', "/").into_bytes(),
    };
    let path = TreePath::parse(&name)?;
    let kind = if name.ends_with(b"/") {
        Kind::Other(Node::Directory)
    } else if member.is_symlink() {
        let mut target = Vec::new();
        member.take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
        Kind::Other(Node::Leaf(Tree::symlink(&target)?))
    } else {
        let executable = member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
        Kind::File { size: member.size(), executable, content: &mut member }
    };
    visit(Member { path, kind })
}
