//! The sandbox's file tree, put together from layers, scratch folders and what cairn adds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, readlink};
use nix::sys::stat::{Mode, lstat};
use nix::unistd::Pid;

use super::entry::{Backing, Entry, through};
use super::errno;
use super::places::{LIVE, Layers, Places};
use crate::sandbox::contract::Furniture;
use crate::sandbox::files::{MAX_LINKS, open_beneath};
use crate::sandbox::listener::Call;
use crate::sandbox::listing::Listed;
use crate::sandbox::paths;

pub struct View {
    pub places: Arc<Places>,
    /// Every process of the sandbox descends from it.
    pub keeper: Pid,
    /// The ptys that the sandbox made or was given, by number. A number alone might since be someone else's.
    pub terminals: BTreeMap<u32, OwnedFd>,
    furniture: BTreeMap<Vec<u8>, Furniture>,
    live: Vec<(&'static [u8], OwnedFd)>,
    /// All that cannot change, found or not. An entry's inode number is its place in the order of arrival.
    read_only: HashMap<Vec<u8>, Option<Rc<Entry>>>,
    root: Rc<Entry>,
}

/// The end of a path: what is there, or else where it would be.
pub enum Found {
    Entry(Rc<Entry>),
    Missing { folder: Rc<Entry>, name: Vec<u8> },
}

impl Found {
    pub fn existing(self) -> nix::Result<Rc<Entry>> {
        match self {
            Self::Entry(entry) => Ok(entry),
            Self::Missing { .. } => Err(Errno::ENOENT),
        }
    }
}

pub fn open_path(path: &(impl nix::NixPath + ?Sized)) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

fn folder(path: &[u8], inode: u64, layers: Layers) -> Rc<Entry> {
    Entry::read_only(path, inode, libc::S_IFDIR | 0o755, 4096, Backing::Stored(layers))
}

impl View {
    pub fn new(places: Arc<Places>, furniture: Vec<(String, Furniture)>, keeper: Pid) -> nix::Result<Self> {
        let live = LIVE.iter().map(|(path, name)| Ok((*path, open_path(&places.scratch.join(name))?)));
        Ok(Self {
            live: live.collect::<nix::Result<_>>()?,
            root: folder(b"", 1, places.trees[&b""[..]].clone()),
            furniture: furniture.into_iter().map(|(path, item)| (path.into_bytes(), item)).collect(),
            terminals: BTreeMap::new(),
            read_only: HashMap::new(),
            places,
            keeper,
        })
    }

    /// Follows an absolute path as the kernel would for the thread that made `call`.
    pub fn resolve(&mut self, call: &Call, path: &[u8], follow: bool) -> nix::Result<Found> {
        let mut trail = vec![self.root.clone()];
        let (mut text, mut start, mut links) = (path.to_vec(), 0, 0);
        while start <= text.len() {
            let end = text[start..].find_byte(b'/').map_or(text.len(), |length| start + length);
            let (name, rest) = (&text[start..end], &text[end..]);
            start = end + 1;
            let here = trail[trail.len() - 1].clone();
            match name {
                _ if !here.is(libc::S_IFDIR) => return Err(Errno::ENOTDIR),
                b"" | b"." => {}
                b".." => trail.truncate((trail.len() - 1).max(1)),
                _ => match self.child(call, &here, name)? {
                    None if rest.iter().any(|byte| *byte != b'/') => return Err(Errno::ENOENT),
                    None => return Ok(Found::Missing { folder: here, name: [name, rest].concat() }),
                    Some(link) if link.is(libc::S_IFLNK) && (follow || !rest.is_empty()) => match &link.backing {
                        Backing::Link { leads_to: Some(file), .. } if !file.is(libc::S_IFDIR) => {
                            trail.push(file.clone())
                        }
                        _ if links == MAX_LINKS => return Err(Errno::ELOOP),
                        _ => {
                            let target = link.target()?;
                            trail.truncate(if target.starts_with(b"/") { 1 } else { trail.len() });
                            (text, start, links) = ([&target, rest].concat(), 0, links + 1);
                        }
                    },
                    Some(entry) => trail.push(entry),
                },
            }
        }
        Ok(Found::Entry(trail.swap_remove(trail.len() - 1)))
    }

    /// The writable folder that holds `path`, and the path below it.
    pub fn live_top<'p>(&self, path: &'p [u8]) -> Option<(&OwnedFd, &'p [u8])> {
        self.live.iter().find_map(|(top, fd)| Some((fd, paths::under(path, top)?)))
    }

    fn child(&mut self, call: &Call, parent: &Entry, name: &[u8]) -> nix::Result<Option<Rc<Entry>>> {
        let path = paths::join(&parent.path, name);
        if let Some(entry) = self.read_only.get(&path) {
            return Ok(entry.clone());
        }
        let found = if let Some((top, below)) = self.live_top(&path) {
            let fd = open_beneath(top, below, OFlag::O_PATH | OFlag::O_NOFOLLOW, Mode::empty());
            fd.and_then(|fd| Entry::opened(&path, fd, Backing::Live))
        } else if path.starts_with(b"/proc/") {
            self.in_proc(call, &path)
        } else if parent.path == b"/dev/pts" {
            self.terminal(&path, name)
        } else {
            let entry = self.read_only_child(parent, &path, name)?;
            self.read_only.insert(path, entry.clone());
            return Ok(entry);
        };
        match found {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }

    fn terminal(&self, path: &[u8], name: &[u8]) -> nix::Result<Rc<Entry>> {
        let owned = || self.terminals.get(&name.to_str().ok()?.parse().ok()?);
        let fd =
            if name == b"ptmx" { open_path("/dev/ptmx") } else { open_path(&*through(owned().ok_or(Errno::ENOENT)?)) };
        Entry::opened(path, fd?, Backing::Host)
    }

    fn read_only_child(&self, parent: &Entry, path: &[u8], name: &[u8]) -> nix::Result<Option<Rc<Entry>>> {
        let inode = self.read_only.len() as u64 + 2;
        let Backing::Stored(above) = &parent.backing else { return Ok(None) };
        let joined = || {
            let hosts = above.hosts.iter().map(|host| host.join(OsStr::from_bytes(name))).collect();
            Layers { hosts, is_sole_use: above.is_sole_use }
        };
        Ok(Some(match self.furniture.get(path) {
            None => return merge(path, inode, self.places.trees.get(path).cloned().unwrap_or_else(joined)),
            Some(Furniture::Folder { merges }) => match merges.then(|| merge(path, inode, joined())).transpose()? {
                Some(Some(merged)) if merged.is(libc::S_IFDIR) => merged,
                _ => folder(path, inode, Layers { hosts: Vec::new(), is_sole_use: true }),
            },
            Some(Furniture::File { bytes, mode }) => {
                Entry::read_only(path, inode, libc::S_IFREG | mode, bytes.len() as i64, Backing::Bytes(bytes.clone()))
            }
            Some(Furniture::Link(target)) => Entry::link(path, inode, target.as_bytes().to_vec(), None),
            Some(Furniture::Device) => Entry::opened(path, open_path(path)?, Backing::Host)?,
        }))
    }

    /// What a read-only folder holds.
    pub fn list(&mut self, call: &Call, folder: &Entry, layers: &Layers) -> nix::Result<Vec<Listed>> {
        let added = self.furniture.keys().chain(self.places.trees.keys()).filter(|path| !path.is_empty());
        let added = added.map(|path| paths::split(path)).filter(|(parent, _)| *parent == folder.path);
        let mut names: BTreeSet<Vec<u8>> = added.map(|(_, name)| name.to_vec()).collect();
        let host_folders =
            matches!(&folder.path[..], b"/proc" | b"/dev/pts").then(|| OsStr::from_bytes(&folder.path).into());
        for host in layers.hosts.iter().chain(&host_folders) {
            for entry in std::fs::read_dir(host).map_err(errno)? {
                names.insert(entry.map_err(errno)?.file_name().into_encoded_bytes());
            }
        }
        let listed =
            |name, entry: &Entry| Listed { name, inode: entry.status.st_ino, kind: (entry.status.st_mode >> 12) as u8 };
        let mut entries = vec![listed(b".".to_vec(), folder), listed(b"..".to_vec(), folder)];
        for name in names {
            entries.extend(self.child(call, folder, &name)?.map(|entry| listed(name, &entry)));
        }
        Ok(entries)
    }

    /// What one of `/proc`'s links to an open file leads to.
    pub fn behind(&mut self, call: &Call, link: &str) -> nix::Result<Rc<Entry>> {
        // Once it is open here, the process cannot swap it for another between the look and the use.
        let fd = open_path(link)?;
        let host = readlink(through(&fd).as_str())?.into_encoded_bytes();
        match self.places.inside(&host) {
            Some(path) if self.live_top(&path).is_some() => Entry::opened(&path, fd, Backing::Live),
            Some(path) if path == host => Entry::opened(&path, fd, Backing::Host),
            Some(path) => self.resolve(call, &path, false)?.existing(),
            None if !host.starts_with(b"/") || host.starts_with(b"/memfd:") => Entry::opened(&host, fd, Backing::Live),
            None => Err(Errno::EACCES),
        }
    }

    /// The read-only entry that a descriptor is open on, if it is known. Quicker than [`Self::behind`].
    pub fn known_behind(&self, link: &str) -> Option<Rc<Entry>> {
        self.read_only.get(&self.places.inside(readlink(link).ok()?.as_bytes())?)?.clone()
    }
}

/// What overlayfs would show for these paths, topmost first.
fn merge(path: &[u8], inode: u64, layers: Layers) -> nix::Result<Option<Rc<Entry>>> {
    let Layers { hosts, is_sole_use } = layers;
    let mut folders = Vec::new();
    for host in hosts {
        let status = match lstat(&host) {
            Err(Errno::ENOENT) => continue,
            status => status?,
        };
        match status.st_mode & libc::S_IFMT {
            libc::S_IFDIR => folders.push(host),
            libc::S_IFLNK if folders.is_empty() => {
                return Ok(Some(Entry::link(path, inode, readlink(&host)?.into_encoded_bytes(), None)));
            }
            libc::S_IFREG if folders.is_empty() => {
                let backing = Backing::Stored(Layers { hosts: vec![host], is_sole_use });
                return Ok(Some(Entry::read_only(path, inode, status.st_mode, status.st_size, backing)));
            }
            _ => break,
        }
    }
    Ok((!folders.is_empty()).then(|| folder(path, inode, Layers { hosts: folders, is_sole_use })))
}
