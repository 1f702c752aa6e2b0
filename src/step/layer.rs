//! A step's own `/build`, `/out` and `/tmp`.
//!
//! They start empty, and each entry is copied from the job's just before the step first looks at it. So
//! what is recorded is what the step saw, whatever the script does to the originals meanwhile.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use nix::fcntl::{AT_FDCWD, renameat};
use nix::sys::stat::fstat;

use super::area::{Area, PERMISSIONS};
use super::record::{Kind, Seen, listing_digest};
use super::spares::{Spare, WORTH_KEEPING};
use super::world::World;
use crate::model::{Digest, MTIME};
use crate::sandbox::files::{Stamp, close_written};
use crate::sandbox::paths;
use crate::sandbox::{self, Need, Seal};
use crate::store::Scratch;

/// A step that looks at a path again after this long may be waiting for it to change.
const POLLING: Duration = Duration::from_millis(500);
/// Each seal is an open file, and a link may read thousands.
const MAX_SEALS: usize = 32;

pub struct Layer<'a> {
    world: &'a World<'a>,
    pub area: Area,
    pub scratch: Scratch,
    pub imported: HashMap<Vec<u8>, Imported>,
    /// Empty entries that stand in a listing for what has not been imported.
    pub placeholders: HashSet<Vec<u8>>,
    seals: usize,
}

pub struct Imported {
    /// As it was in the job's folders.
    pub seen: Seen,
    /// Whether the step may have changed, moved or deleted it.
    pub touched: bool,
    content: Option<Digest>,
    /// Present while the copy is fit to become a spare.
    seal: Option<(Stamp, Seal)>,
    checked: Instant,
}

impl<'a> Layer<'a> {
    pub fn new(world: &'a World<'a>, scratch: Scratch) -> Result<Self> {
        sandbox::prepare_scratch(scratch.path())?;
        let area = Area::new(scratch.path())?;
        Ok(Self { world, area, scratch, imported: HashMap::new(), placeholders: HashSet::new(), seals: 0 })
    }

    /// What the step finds at `path`, whose folder it has looked at.
    pub fn look(&mut self, path: &[u8]) -> Result<Seen> {
        let Some(imported) = self.imported.get_mut(path) else {
            let (parent, _) = paths::split(path);
            let is_incomplete = |folder: &Imported| matches!(folder.seen, Seen::Folder { listing: None, .. });
            if self.placeholders.remove(path) {
                self.area.remove(path)?;
            } else if !parent.is_empty() && !self.imported.get(parent).is_some_and(is_incomplete) {
                return self.area.look(path);
            }
            return self.import(path);
        };
        let seen = match &imported.seen {
            seen if imported.touched || *seen == Seen::Missing => self.area.look(path)?,
            seen => seen.clone(),
        };
        let is_original = !imported.touched && seen == imported.seen && !matches!(seen, Seen::Folder { .. });
        if is_original && imported.checked.elapsed() > POLLING {
            ensure!(self.world.holds([(path, &seen)]), "{:?} changed while it ran", path.as_bstr());
            imported.checked = Instant::now();
        }
        Ok(seen)
    }

    /// Prepares for a call that has `need` of `path`, which was just looked at.
    pub fn provide(&mut self, path: &[u8], need: Need) -> Result<()> {
        // What was not imported is the step's own work.
        let Some(imported) = self.imported.get_mut(path) else { return Ok(()) };
        if matches!(need, Need::Modify | Need::Remove | Need::Move) {
            (imported.touched, imported.seal) = (true, None);
        }
        match (&mut imported.seen, need) {
            (Seen::File { content, .. }, Need::Read | Need::Execute | Need::Modify | Need::Move) => {
                *content = imported.content;
            }
            (Seen::Folder { listing: listing @ None, .. }, Need::List | Need::Remove | Need::Move) => {
                let entries = self.world.live.list(path)?;
                *listing = Some(listing_digest(&entries));
                entries
                    .into_iter()
                    .try_for_each(|(name, kind)| self.add_placeholder(paths::join(path, &name), kind))?;
            }
            _ => {}
        }
        if need == Need::Move && matches!(self.area.look(path)?, Seen::Folder { .. }) {
            for (name, _) in self.area.list(path)? {
                let child = paths::join(path, &name);
                self.look(&child)?;
                self.provide(&child, Need::Move)?;
            }
        }
        Ok(())
    }

    fn add_placeholder(&mut self, path: Vec<u8>, kind: Kind) -> Result<()> {
        if !self.imported.contains_key(&path) {
            match kind {
                Kind::Link => self.area.symlink(&path, b"placeholder")?,
                Kind::File => _ = self.area.create(&path)?,
                Kind::Folder => self.area.make_folder(&path, 0o700)?,
                Kind::Other => anyhow::bail!("{:?} is a FIFO or a socket", path.as_bstr()),
            }
            self.placeholders.insert(path);
        }
        Ok(())
    }

    fn import(&mut self, path: &[u8]) -> Result<Seen> {
        let seen = self.world.live.look(path)?;
        let mut imported = Imported { seen, touched: false, content: None, seal: None, checked: Instant::now() };
        match &imported.seen {
            Seen::Missing => {}
            Seen::Link(target) => self.area.symlink(path, target)?,
            Seen::Folder { mode, .. } => {
                ensure!(mode & 0o700 == 0o700, "{:?} is a read-only folder", path.as_bstr());
                self.area.make_folder(path, *mode)?;
            }
            Seen::File { .. } => self.import_file(path, &mut imported)?,
        }
        let seen = imported.seen.clone();
        self.imported.insert(path.to_vec(), imported);
        Ok(seen)
    }

    fn import_file(&mut self, path: &[u8], imported: &mut Imported) -> Result<()> {
        let original = self.world.live.read(path)?;
        let status = fstat(&original)?;
        let mode = status.st_mode & PERMISSIONS;
        let stamp = Stamp::of(&status).filter(|_| status.st_size as u64 >= WORTH_KEEPING && self.seals < MAX_SEALS);
        // The copy is finished and sealed out of the step's reach.
        let (copy, temporary, (size, content)) = match stamp.and_then(|stamp| self.world.spares.take(stamp)) {
            Some(spare) => (fs_err::File::open(&spare.path)?.into(), spare.path, (spare.size, spare.content)),
            None => {
                let temporary = self.world.temporary();
                let copy = File::from(fs_err::File::create_new(&temporary)?);
                let copied = copy_and_hash(original, status.st_size as usize, &copy)?;
                (copy, temporary, copied)
            }
        };
        copy.set_modified(UNIX_EPOCH + Duration::from_secs(MTIME as u64))?;
        close_written(copy, mode, &temporary)?;
        imported.seal = stamp.and_then(|stamp| Some((stamp, Seal::new(File::open(&temporary).ok()?)?)));
        self.seals += usize::from(imported.seal.is_some());
        self.area.rename_into(&temporary, path)?;
        (imported.seen, imported.content) = (Seen::File { mode, size, content: None }, Some(content));
        Ok(())
    }

    /// Once the step has ended, keeps the large copies that it provably left alone.
    pub fn keep_spares(&mut self) -> Result<()> {
        for (path, imported) in &mut self.imported {
            if let (Some((original, seal)), Seen::File { size, .. }, Some(content)) =
                (imported.seal.take(), &imported.seen, imported.content)
            {
                let spare = Spare { original, size: *size, content, path: self.world.temporary() };
                let (folder, name) = self.area.place(path)?;
                renameat(folder, name, AT_FDCWD, &spare.path)?;
                let (sealed, moved) = (fstat(seal.file())?, nix::sys::stat::lstat(&spare.path)?);
                if seal.is_unbroken() && sealed.st_ino == moved.st_ino && moved.st_nlink == 1 {
                    self.world.spares.put(spare);
                }
            }
        }
        Ok(())
    }
}

/// The size and digest are those of the bytes written, even if the original changes meanwhile.
fn copy_and_hash(original: File, expected_size: usize, mut copy: &File) -> Result<(u64, Digest)> {
    let mut original = BufReader::with_capacity(expected_size.clamp(1, 256 << 10), original);
    let mut hasher = blake3::Hasher::new();
    while let bytes @ [_, ..] = original.fill_buf()? {
        copy.write_all(bytes)?;
        let count = bytes.len();
        hasher.update(bytes);
        original.consume(count);
    }
    Ok((hasher.count(), hasher.finalize().into()))
}
