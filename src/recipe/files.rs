//! Where recipes and the files beside them are: on disk, or embedded in the binary.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

use crate::model::{Fault, Literal, Name};
use crate::source::LockFile;

pub const LOCK_FILE: &str = "cairn.lock";
/// Stands for the embedded derivations/ folder.
pub(super) const BUILT_IN: &str = "@cairn//";

static DERIVATIONS: Dir = include_dir!("$CARGO_MANIFEST_DIR/derivations");
static PATCHES: Dir = include_dir!("$CARGO_MANIFEST_DIR/patches");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RecipeFile {
    Disk(PathBuf),
    /// Relative to derivations/.
    BuiltIn(String),
}

impl fmt::Display for RecipeFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::BuiltIn(path) => write!(f, "{BUILT_IN}{path}"),
        }
    }
}

impl RecipeFile {
    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Self {
        match text.strip_prefix(BUILT_IN) {
            Some(path) => Self::BuiltIn(normalise(path)),
            None => Self::Disk(text.into()),
        }
    }

    /// The recipes at the top of derivations/.
    pub fn built_ins() -> impl Iterator<Item = Self> {
        DERIVATIONS
            .files()
            .filter_map(|file| file.path().to_str())
            .filter(|path| path.ends_with(".star"))
            .map(Self::parse_built_in)
    }

    fn parse_built_in(path: &str) -> Self {
        Self::BuiltIn(path.to_owned())
    }

    /// What `path` means when it is written in this file.
    pub(super) fn sibling(&self, path: &str) -> Self {
        match (self, Self::parse(path)) {
            (_, built_in @ Self::BuiltIn(_)) => built_in,
            (Self::Disk(file), _) => Self::Disk(file.with_file_name("").join(path)),
            (Self::BuiltIn(file), _) => Self::BuiltIn(normalise(&format!("{file}/../{path}"))),
        }
    }

    /// The same for every way of spelling one file.
    pub(super) fn identity(&self) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(path.canonicalize().unwrap_or_else(|_| path.clone())),
            built_in => built_in.clone(),
        }
    }

    pub(super) fn read(&self) -> Result<String> {
        let text = match self {
            Self::Disk(path) => {
                std::fs::read_to_string(path).map_err(|error| Fault::usage(format!("cannot read {self}: {error}")))?
            }
            Self::BuiltIn(path) => DERIVATIONS
                .get_file(path)
                .and_then(|file| file.contents_utf8())
                .ok_or_else(|| missing(path))?
                .to_owned(),
        };
        // A carriage return would otherwise reach the scripts in multi-line strings, and their keys.
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// The lock file that `cairn lock` writes for this recipe, and that overrides the built-in one.
    pub fn lock_path(&self) -> PathBuf {
        match self {
            Self::Disk(path) => path.with_file_name(LOCK_FILE),
            Self::BuiltIn(_) => LOCK_FILE.into(),
        }
    }
}

/// Resolves `.` and `..` by the text alone, as the embedded files hold no symlinks.
fn normalise(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|last| *last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    parts.join("/")
}

fn missing(path: &str) -> Fault {
    let folder = Path::new(path).parent().and_then(|folder| DERIVATIONS.get_dir(folder)).unwrap_or(&DERIVATIONS);
    Fault::usage(format!("cairn has no built-in file {BUILT_IN}{path}"))
        .suggest(path, folder.files().filter_map(|file| file.path().to_str()))
}

/// An embedded file or folder. patches/ lies beside derivations/, as it does in the source tree.
pub(super) fn built_in_content(path: &str) -> Result<Literal> {
    let (top, below) = match path.strip_prefix("../patches") {
        Some(below) => (&PATCHES, below.trim_start_matches('/')),
        None => (&DERIVATIONS, path),
    };
    if below.is_empty() { folder_literal(top) } else { literal(top.get_entry(below).ok_or_else(|| missing(path))?) }
}

fn literal(entry: &DirEntry) -> Result<Literal> {
    match entry {
        DirEntry::File(file) => Ok(Literal::File { bytes: file.contents().to_vec(), executable: false }),
        DirEntry::Dir(folder) => folder_literal(folder),
    }
}

fn folder_literal(folder: &Dir) -> Result<Literal> {
    let entries = folder.entries().iter().map(|entry| {
        let name = entry.path().file_name().unwrap_or_default();
        Ok((Name::new(name.as_encoded_bytes())?, literal(entry)?))
    });
    entries.collect::<Result<_>>().map(Literal::Directory)
}

pub fn built_in_lock() -> Result<LockFile> {
    DERIVATIONS
        .get_file(LOCK_FILE)
        .and_then(|file| file.contents_utf8())
        .map_or_else(|| Ok(LockFile::default()), LockFile::parse)
}

/// A lock file that does not exist has no pins.
pub fn read_lock(path: &Path) -> Result<LockFile> {
    let lock = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(LockFile::default()),
        text => text.map_err(anyhow::Error::from).and_then(|text| LockFile::parse(&text)),
    };
    lock.with_context(|| format!("cannot read {}", path.display()))
        .map_err(|error| Fault { usage: true, ..Fault::of(&error) }.into())
}
