//! File system chores that the store's modules share.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A folder that is deleted when this is dropped.
#[derive(Debug)]
pub struct Scratch(pub(super) PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn disk_usage(&self) -> u64 {
        disk_usage(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be deleted now is gc's to delete.
        let _ = remove_all(&self.0);
    }
}

/// Deletes a file or folder, read-only folders included. It need not exist.
pub fn remove_all(path: &Path) -> Result<()> {
    let remove = || match std::fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => std::fs::remove_dir_all(path),
        result => result,
    };
    let result = match remove() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => open_up(path).and_then(|()| remove()),
        result => result,
    };
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", path.display())),
    }
}

fn open_up(top: &Path) -> io::Result<()> {
    let mut folders = Vec::from_iter(top.symlink_metadata()?.is_dir().then(|| top.to_owned()));
    while let Some(folder) = folders.pop() {
        set_mode(&folder, 0o700)?;
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::set_permissions(path, std::fs::Permissions::from_mode(mode))
}

/// The names and paths in a folder.
pub(super) fn children(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = fs_err::read_dir(folder)?
        .map(|entry| entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())));
    Ok(entries.collect::<io::Result<_>>()?)
}

/// The bytes that a file or folder takes up, leaving out what cannot be read.
pub(super) fn disk_usage(top: &Path) -> u64 {
    let mut total = 0;
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        total += metadata.blocks() * 512;
        if metadata.is_dir() {
            pending.extend(std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    total
}

pub(super) fn sync(path: &Path) -> Result<()> {
    Ok(fs_err::File::open(path)?.sync_all()?)
}

/// 63 random bits: a name that no other process will pick.
pub(super) fn random_id() -> Result<i64> {
    Ok((getrandom::u64()? >> 1).cast_signed())
}
