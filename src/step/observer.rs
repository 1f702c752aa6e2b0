//! Follows each path that a step uses as the kernel will, and notes everything on the way.

use std::collections::HashMap;
use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::layer::Layer;
use super::record::{Seen, listing_digest};
use super::world::World;
use crate::model::MAX_DEPTH;
use crate::sandbox::files::{Interpreter, MAX_INTERPRETERS, MAX_LINKS};
use crate::sandbox::paths;
use crate::sandbox::{Access, Need};

pub struct Observer<'a> {
    world: &'a World<'a>,
    pub layer: Layer<'a>,
    fixed: HashMap<Vec<u8>, Seen>,
}

impl<'a> Observer<'a> {
    pub fn new(world: &'a World<'a>, layer: Layer<'a>) -> Self {
        Self { world, layer, fixed: HashMap::from([(Vec::new(), Seen::Folder { mode: 0o755, listing: None })]) }
    }

    /// An error means that the step does something that a record could not stand for.
    pub fn observe(&mut self, mut access: Access) -> Result<()> {
        for _ in 0..MAX_INTERPRETERS {
            let Some((path, seen)) = self.resolve(&access)? else { break };
            self.provide(&path, access.need)?;
            if access.need != Need::Execute || !matches!(seen, Seen::File { mode, .. } if mode & 0o100 != 0) {
                break;
            }
            // The kernel opens a program's interpreter with no further system call.
            let file = match paths::is_writable(&path) {
                true => self.layer.area.read(&path)?,
                false => File::open(self.world.fixed.on_disk(&path).context("a program is not laid out")?)?,
            };
            let interpreter = match Interpreter::of(&file)? {
                Interpreter::Script { path, .. } | Interpreter::Loader { path, .. } => path,
                Interpreter::Unneeded | Interpreter::Unknown => break,
            };
            ensure!(interpreter.starts_with(b"/"), "{:?} has a relative interpreter", path.as_bstr());
            access.path = interpreter;
        }
        Ok(())
    }

    /// Everything that was learned, sorted by path.
    pub fn observations(&self) -> Vec<(Vec<u8>, Seen)> {
        let live = self.layer.imported.iter().map(|(path, imported)| (path, &imported.seen));
        let mut all: Vec<_> = self.fixed.iter().chain(live).map(|(path, seen)| (path.clone(), seen.clone())).collect();
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all
    }

    /// Where an access ends up. Absent if it fails on the way, or ends in the sandbox's own furniture.
    fn resolve(&mut self, access: &Access) -> Result<Option<(Vec<u8>, Seen)>> {
        const FOLDER: Seen = Seen::Folder { mode: 0, listing: None };
        let (mut path, mut seen) = (Vec::with_capacity(access.path.len()), FOLDER);
        let (mut text, mut start, mut links) = (access.path.clone(), 0, 0);
        while start < text.len() {
            let end = text[start..].find_byte(b'/').map_or(text.len(), |length| start + length);
            let (name, rest) = (&text[start..end], &text[end..]);
            start = end + 1;
            match name {
                b"" => continue,
                _ if !matches!(seen, Seen::Folder { .. }) => return Ok(None),
                b"." => continue,
                b".." => {
                    path.truncate(paths::split(&path).0.len());
                    continue;
                }
                b"dev" | b"proc" | b"cairn" if path.is_empty() => {
                    return check_furniture(name, rest, access).map(|()| None);
                }
                _ => {}
            }
            let folder_length = path.len();
            path.push(b'/');
            path.extend(name);
            seen = self.look(&path)?;
            if let Seen::Link(target) = &seen
                && (access.follow || !rest.is_empty())
            {
                links += 1;
                if links > MAX_LINKS {
                    return Ok(None);
                }
                path.truncate(if target.starts_with(b"/") { 0 } else { folder_length });
                (text, start, seen) = ([target, rest].concat(), 0, FOLDER);
            }
        }
        ensure!(path.iter().filter(|byte| **byte == b'/').count() <= MAX_DEPTH, "its folders nest too deeply");
        Ok(Some((path, seen)))
    }

    fn look(&mut self, path: &[u8]) -> Result<Seen> {
        if paths::is_writable(path) {
            return self.layer.look(path);
        }
        if let Some(seen) = self.fixed.get(path) {
            return Ok(seen.clone());
        }
        let seen = self.world.fixed.look(path, false)?;
        self.fixed.insert(path.to_vec(), seen.clone());
        Ok(seen)
    }

    fn provide(&mut self, path: &[u8], need: Need) -> Result<()> {
        match (self.fixed.get_mut(path), need) {
            (None, _) => self.layer.provide(path, need)?,
            (Some(seen @ Seen::File { content: None, .. }), Need::Read | Need::Execute | Need::Modify) => {
                *seen = self.world.fixed.look(path, true)?;
            }
            (Some(Seen::Folder { listing: listing @ None, .. }), Need::List) => {
                *listing = Some(listing_digest(&self.world.fixed.list(path)?));
            }
            _ => {}
        }
        Ok(())
    }
}

/// `/dev`, `/proc` and `/cairn` are alike in every sandbox, or describe the step's own processes. The exceptions
/// are the ways from there to other files, and to what the step would share with its script.
fn check_furniture(top: &[u8], rest: &[u8], access: &Access) -> Result<()> {
    let names: Vec<&[u8]> = rest.split_str("/").filter(|name| !matches!(*name, b"" | b".")).collect();
    let is_followed = |position: usize| access.follow || position + 1 < names.len();
    let leads_away = names.iter().enumerate().any(|(position, name)| match (*name, names.get(position + 1).copied()) {
        (b".." | b"shm" | b"script" | b"map_files", _) => true,
        (b"cwd" | b"root", _) => is_followed(position),
        (b"stdin" | b"stdout" | b"stderr", next) => next.is_some(),
        (b"fd", Some(b"0" | b"1" | b"2")) => position + 2 < names.len(),
        (b"fd", Some(_)) => is_followed(position + 1),
        _ => false,
    });
    if leads_away {
        bail!("it used /{}{}", top.as_bstr(), rest.as_bstr());
    }
    Ok(())
}
