//! Trees: files, symlinks and directories, with names that are safe to lay out on disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use borsh::{BorshDeserialize, BorshSerialize};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Digest;

/// How deep directories may nest. It bounds the recursion of every walk.
pub const MAX_DEPTH: usize = 256;

const MAX_NAME: usize = 255;
const MAX_LINK_TARGET: usize = 4095;

/// Any piece of content, named by value.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Tree {
    File { digest: Digest, size: u64, executable: bool },
    Symlink { target: Vec<u8> },
    Directory(Digest),
}

impl Tree {
    pub fn file(bytes: &[u8], executable: bool) -> Self {
        Self::File { digest: Digest::of(bytes), size: bytes.len() as u64, executable }
    }

    pub fn symlink(target: &[u8]) -> Result<Self> {
        ensure!(
            (1..=MAX_LINK_TARGET).contains(&target.len()) && !target.contains(&0),
            "{:?} cannot be the target of a symlink",
            target.as_bstr()
        );
        Ok(Self::Symlink { target: target.to_vec() })
    }

    /// The digest that users see.
    pub fn digest(&self) -> Digest {
        match self {
            Self::File { digest, .. } | Self::Directory(digest) => *digest,
            Self::Symlink { target } => Digest::derive("cairn symlink v1", target),
        }
    }

    /// The stored blob behind this tree. A symlink has none.
    pub fn blob(&self) -> Option<Digest> {
        match self {
            Self::File { digest, .. } | Self::Directory(digest) => Some(*digest),
            Self::Symlink { .. } => None,
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory(_))
    }
}

/// One component of a path. It cannot lead out of its directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize)]
pub struct Name(Vec<u8>);

impl Name {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.into();
        ensure!(bytes.len() <= MAX_NAME, "the name {:?} is longer than {MAX_NAME} bytes", bytes.as_bstr());
        ensure!(
            !matches!(&bytes[..], b"" | b"." | b"..") && bytes.find_byteset(b"/\0").is_none(),
            "{:?} cannot be a file name",
            bytes.as_bstr()
        );
        Ok(Self(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl std::borrow::Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<Path> for Name {
    fn as_ref(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.0.as_bstr(), f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.0.as_bstr(), f)
    }
}

/// A path inside a tree. The empty path is the tree itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreePath(pub Vec<Name>);

impl TreePath {
    /// Ignores `.` and empty components, so a leading `/` too, and refuses `..`.
    pub fn parse(path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        let mut names = Vec::new();
        for part in path.split_str("/") {
            match part {
                b"" | b"." => {}
                b".." => bail!("the path {:?} has `..`, which could lead out of its tree", path.as_bstr()),
                name => names.push(Name::new(name)?),
            }
        }
        ensure!(names.len() <= MAX_DEPTH, "a path is nested more than {MAX_DEPTH} folders deep");
        Ok(Self(names))
    }

    pub fn join(&self, name: &Name) -> Self {
        Self([&self.0[..], std::slice::from_ref(name)].concat())
    }

    pub fn to_path_buf(&self) -> PathBuf {
        self.0.iter().collect()
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str(".") } else { self.to_path_buf().display().fmt(f) }
    }
}

/// The entries of one directory, in byte order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory(pub BTreeMap<Name, Tree>);

impl Directory {
    pub fn encode(&self) -> Vec<u8> {
        borsh::to_vec(&self.0).expect("writing to memory cannot fail")
    }

    /// Accepts only what [`Self::encode`] writes, so one directory has one digest.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let entries: Vec<(Vec<u8>, Tree)> = borsh::from_slice(bytes).context("malformed directory")?;
        ensure!(entries.is_sorted_by(|a, b| a.0 < b.0), "a directory's entries are out of order");
        let checked = entries.into_iter().map(|(name, tree)| {
            if let Tree::Symlink { target } = &tree {
                Tree::symlink(target)?;
            }
            Ok((Name::new(name)?, tree))
        });
        checked.collect::<Result<_>>().map(Self)
    }

    pub fn digest_of_encoded(bytes: &[u8]) -> Digest {
        Digest::derive("cairn directory v1", bytes)
    }

    pub fn digest(&self) -> Digest {
        Self::digest_of_encoded(&self.encode())
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Tree> {
        self.0.get(name.as_ref())
    }
}
