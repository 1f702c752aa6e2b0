//! What a step left behind, and putting that into its job's folders. A run and a replay end in the same code.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::layer::Layer;
use super::record::{Effect, Effects, Record, Seen};
use super::world::World;
use crate::model::{MTIME, Tree};
use crate::sandbox::contract;
use crate::sandbox::files::close_written;
use crate::sandbox::paths;
use crate::store::Store;

/// For each file among a record's effects, a finished copy that can be renamed into place.
#[derive(Default)]
pub struct Staged(HashMap<Vec<u8>, PathBuf>);

/// Compares the layer of a step that has ended with what was imported into it. `keep` is given each file
/// that was written, with its size, and names its content.
pub fn collect(world: &World, layer: &Layer, keep: &dyn Fn(&File, u64) -> Result<Tree>) -> Result<(Effects, Staged)> {
    let existed = layer.imported.iter().filter(|(_, imported)| imported.touched && imported.seen != Seen::Missing);
    let mut effects: BTreeMap<_, _> = existed.map(|(path, _)| (path.clone(), Effect::Removed)).collect();
    let mut staged = Staged::default();
    let mut pending = Vec::from(contract::WRITABLE.map(|name| paths::join(b"", name.as_bytes())));
    pending.retain(|top| layer.imported.contains_key(top));
    while let Some(path) = pending.pop() {
        let imported = layer.imported.get(&path).filter(|imported| imported.seen != Seen::Missing);
        let before = imported.map(|imported| &imported.seen);
        let is_untouched = imported.is_some_and(|imported| !imported.touched);
        if layer.placeholders.contains(&path) || is_untouched && !matches!(before, Some(Seen::Folder { .. })) {
            continue;
        }
        // Its processes are gone, so plain paths are safe from here on.
        let on_disk = layer.scratch.path().join(OsStr::from_bytes(&path[1..]));
        effects.remove(&path);
        let effect = match layer.area.look(&path)? {
            Seen::Missing => continue,
            Seen::Link(target) => Effect::Link(target),
            Seen::Folder { mode, .. } => {
                if mode & 0o700 != 0o700 {
                    fs_err::set_permissions(on_disk, Permissions::from_mode(0o700))?;
                }
                pending.extend(layer.area.list(&path)?.iter().map(|(name, _)| paths::join(&path, name)));
                if matches!(before, Some(Seen::Folder { mode: old, .. }) if *old == mode) {
                    continue;
                }
                Effect::Folder { mode }
            }
            Seen::File { mode, size, .. } => {
                let file = File::from(fs_err::File::open(&on_disk)?);
                let (content, status) = (keep(&file, size)?.digest(), file.metadata()?);
                // A file that was only opened for writing keeps its time, as `restat` in ninja expects.
                if before == Some(&Seen::File { mode, size, content: Some(content) }) && status.mtime() == MTIME {
                    continue;
                }
                // Hard links are not recorded, so they are not published either.
                let copy = if status.nlink() == 1 {
                    file.set_modified(SystemTime::now())?;
                    on_disk
                } else {
                    stage(world, mode, |copy| Ok(std::io::copy(&mut File::open(&on_disk)?, copy).map(drop)?))?
                };
                staged.0.insert(path.clone(), copy);
                Effect::File { mode, size, content }
            }
        };
        effects.insert(path, effect);
    }
    Ok((effects.into_iter().collect(), staged))
}

fn stage(world: &World, mode: u32, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<PathBuf> {
    let path = world.temporary();
    let mut file = File::from(fs_err::File::create_new(&path)?);
    fill(&mut file)?;
    close_written(file, mode, &path)?;
    Ok(path)
}

/// Copies a record's files out of the store.
pub fn restore(world: &World, store: &Store, record: &Record) -> Result<Staged> {
    let mut staged = Staged::default();
    for (path, effect) in &record.effects {
        if let Effect::File { mode, size, content } = *effect {
            staged.0.insert(path.clone(), stage(world, mode, |file| store.copy_file(content, size, file))?);
        }
    }
    Ok(staged)
}

/// Returns false, having changed nothing, if someone else has since changed a path that the step changed too.
pub fn publish(world: &World, record: &Record, staged: &Staged) -> Result<bool> {
    let seen = |path: &[u8]| {
        let position = record.observations.binary_search_by(|(observed, _)| observed[..].cmp(path));
        position.map_or(&Seen::Missing, |position| &record.observations[position].1)
    };
    let _alone = world.publishing.lock().unwrap();
    // Two steps may well make the same folder.
    let contested = record.effects.iter().filter(|(_, effect)| !matches!(effect, Effect::Folder { .. }));
    if !world.holds(contested.map(|(path, _)| (&path[..], seen(path)))) {
        return Ok(false);
    }
    for (path, effect) in record.effects.iter().rev() {
        match (seen(path), effect) {
            (Seen::Missing, _) | (Seen::File { .. }, Effect::File { .. }) => {}
            (Seen::Folder { .. }, Effect::Folder { .. }) => {}
            _ => world.live.remove(path)?,
        }
    }
    for (path, effect) in &record.effects {
        match effect {
            Effect::Removed => {}
            Effect::Link(target) => world.live.symlink(path, target)?,
            Effect::File { .. } => world.live.rename_into(staged.0.get(path).context("a file is not staged")?, path)?,
            Effect::Folder { mode } => world.live.make_folder(path, mode | 0o700)?,
        }
    }
    for (path, effect) in record.effects.iter().rev() {
        match effect {
            Effect::Folder { mode } if mode & 0o700 != 0o700 => world.live.make_folder(path, *mode)?,
            _ => {}
        }
    }
    Ok(true)
}
