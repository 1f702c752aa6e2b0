//! Laying packages out as one root tree, as dpkg would on a system with a merged `/usr`.
//!
//! The result is what a key stands for: any change to it needs a new version of the operation.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use rayon::prelude::*;

use super::alternatives::{Alternative, alternatives};
use super::stanza::Stanza;
use crate::model::{Fault, Name, Tree, TreePath};
use crate::source::Sources;
use crate::source::archive::{Control, Counting, Entry, Node, read_deb};
use crate::store::{Batch, Editor, Found};

/// Top folders that are links into `/usr`. Each is there only if the folder that it leads to is.
const MERGED: [&str; 6] = ["bin", "sbin", "lib", "lib32", "lib64", "libx32"];
/// What `sh` is when no package has one, in order of preference.
const SHELLS: [&str; 3] = ["/usr/bin/dash", "/usr/bin/bash", "/usr/bin/busybox"];
const MAX_SYMLINKS: usize = 40;

struct Package<'a> {
    name: &'a str,
    control: Control,
    folders: Vec<TreePath>,
    leaves: Vec<(TreePath, Tree)>,
}

impl Sources<'_> {
    /// `packages` maps names to `.deb` files.
    pub fn debian_root(&self, packages: &BTreeMap<String, Tree>) -> Result<Tree> {
        let files = packages.iter().map(|(name, tree)| match *tree {
            Tree::File { digest, size, .. } => Ok((name.as_str(), digest, size)),
            _ => bail!("the package {name} is not a file"),
        });
        let mut files = files.collect::<Result<Vec<_>>>()?;
        // Largest first, so that no core is left alone with a large one at the end.
        files.sort_by_key(|&(_, _, size)| Reverse(size));
        let total = files.iter().map(|(_, _, size)| size).sum();
        let done = AtomicU64::new(0);
        let advance = |count: usize| {
            (self.progress)(done.fetch_add(count as u64, Ordering::Relaxed) + count as u64, Some(total));
        };
        self.store.add(|batch| {
            let unpacked = files.into_iter().par_bridge().map(|(name, digest, _)| {
                let read = read_deb(Counting(self.store.open_file(digest)?, advance), batch, self.cancel);
                read.and_then(|(control, entries)| Package::new(name, control, entries))
                    .with_context(|| format!("cannot unpack the package {name}"))
            });
            let mut unpacked = unpacked.collect::<Result<Vec<_>>>()?;
            unpacked.sort_by_key(|package| package.name);
            lay_out(batch, &unpacked)
        })
    }
}

impl<'a> Package<'a> {
    fn new(name: &'a str, control: Control, entries: Vec<Entry>) -> Result<Self> {
        let (mut folders, mut leaves) = (Vec::new(), BTreeMap::new());
        for Entry { path, node } in entries {
            match node {
                Node::Directory => folders.push(path),
                Node::Leaf(leaf) => drop(leaves.insert(path, leaf)),
                Node::HardLink(target) => {
                    let leaf = leaves.get(&target).with_context(|| format!("`{path}` links to a missing file"))?;
                    leaves.insert(path, leaf.clone());
                }
            }
        }
        Ok(Self { name, control, folders, leaves: leaves.into_iter().collect() })
    }

    fn replaces(&self, other: &Self) -> bool {
        Stanza(&self.control.fields).related("Replaces").iter().any(|name| name == other.name)
    }
}

fn lay_out(batch: &Batch, packages: &[Package]) -> Result<Tree> {
    let mut root = Root { editor: Editor::empty(batch.store()), owners: HashMap::new() };
    for folder in MERGED {
        root.editor.insert(&TreePath::parse(folder)?, Tree::symlink(format!("usr/{folder}").as_bytes())?)?;
    }
    // Symlinks first and from the top down, because one package may put files below another's symlink.
    let leaves = packages.iter().flat_map(|package| package.leaves.iter().map(move |leaf| (package, leaf)));
    let mut leaves: Vec<_> = leaves.collect();
    leaves.sort_by_key(|(_, (path, leaf))| if let Tree::Symlink { .. } = leaf { path.0.len() } else { usize::MAX });
    for (package, (path, leaf)) in leaves {
        root.place(package, path, leaf).with_context(|| format!("cannot place /{path} of {}", package.name))?;
    }
    for package in packages {
        for folder in &package.folders {
            let made = root.follow(&folder.0).and_then(|real| root.editor.make_directory(&real));
            made.with_context(|| format!("cannot place /{folder} of {}", package.name))?;
        }
    }
    root.add_alternatives(packages.iter().flat_map(|package| alternatives(&package.control.postinst)).collect())?;
    for shell in SHELLS {
        root.link_if_missing("/usr/bin/sh", shell)?;
    }
    for folder in MERGED {
        if !root.exists(folder)? {
            root.editor.remove(&TreePath::parse(folder)?)?;
        }
    }
    root.editor.finish(batch)
}

struct Root<'a> {
    editor: Editor<'a>,
    owners: HashMap<TreePath, &'a Package<'a>>,
}

impl<'a> Root<'a> {
    /// Where `path` really is, with every symlink on the way followed as it would be inside the root.
    fn follow(&mut self, path: &[Name]) -> Result<TreePath> {
        self.follow_parts(path.iter().rev().map(|name| name.as_bytes().to_vec()).collect(), true)
    }

    /// `ahead` is in reverse.
    fn follow_parts(&mut self, mut ahead: Vec<Vec<u8>>, follow_last: bool) -> Result<TreePath> {
        let (mut real, mut links) = (TreePath::default(), 0);
        while let Some(part) = ahead.pop() {
            match &part[..] {
                b"" | b"." => {}
                b".." => drop(real.0.pop()),
                _ => {
                    real.0.push(Name::new(part)?);
                    if (follow_last || !ahead.is_empty())
                        && let Found::Leaf(Tree::Symlink { target }) = self.editor.get(&real)?
                    {
                        links += 1;
                        ensure!(links <= MAX_SYMLINKS, "it is behind a loop of symlinks");
                        real.0.truncate(if target.starts_with(b"/") { 0 } else { real.0.len() - 1 });
                        ahead.extend(target.rsplit_str("/").map(<[u8]>::to_vec));
                    }
                }
            }
        }
        Ok(real)
    }

    /// Like [`Self::follow`], but a symlink at the end of `path` is meant itself.
    fn locate(&mut self, path: &[u8]) -> Result<TreePath> {
        self.follow_parts(path.rsplit_str("/").map(<[u8]>::to_vec).collect(), false)
    }

    fn exists(&mut self, path: &str) -> Result<bool> {
        let real = self.follow(&TreePath::parse(path)?.0)?;
        Ok(self.editor.get(&real)? != Found::Nothing)
    }

    fn place(&mut self, package: &'a Package, path: &TreePath, leaf: &Tree) -> Result<()> {
        let (name, parent) = path.0.split_last().context("it has no name")?;
        let real = self.follow(parent)?.join(name);
        if let Tree::Symlink { target } = leaf {
            let from = if target.starts_with(b"/") { &[][..] } else { parent };
            let destination = bstr::join("/", from.iter().map(Name::as_bytes).chain([&target[..]]));
            // Such as /bin/x to /usr/bin/x, which merging has made one path.
            if self.locate(&destination).is_ok_and(|destination| destination == real) {
                return Ok(());
            }
        }
        match (self.editor.get(&real)?, self.owners.get(&real)) {
            (Found::Nothing, _) => {}
            (Found::Leaf(old), _) if old == *leaf => return Ok(()),
            // One of the links into /usr.
            (Found::Leaf(_), None) if matches!(leaf, Tree::Symlink { .. }) => return Ok(()),
            (_, Some(owner)) if owner.replaces(package) && !package.replaces(owner) => return Ok(()),
            (_, Some(owner)) if package.replaces(owner) && !owner.replaces(package) => {}
            (_, Some(owner)) => {
                let fault = Fault::new(format!("{} has a different file there", owner.name));
                return Err(fault.hint("leave one of the two packages out of the root").into());
            }
            (_, None) => bail!("a folder is there"),
        }
        self.editor.insert(&real, leaf.clone())?;
        self.owners.insert(real, package);
        Ok(())
    }

    fn add_alternatives(&mut self, mut offered: Vec<Alternative>) -> Result<()> {
        offered.sort_by_key(|alternative| Reverse(alternative.priority));
        let mut settled = Vec::new();
        for Alternative { group, links, .. } in offered {
            if !settled.contains(&group) && self.exists(&links[0].1)? {
                links.iter().try_for_each(|(link, target)| self.link_if_missing(link, target))?;
                settled.push(group);
            }
        }
        Ok(())
    }

    /// The link is relative, so that it holds wherever the tree is seen.
    fn link_if_missing(&mut self, link: &str, target: &str) -> Result<()> {
        let (link, real_target) = (self.locate(link.as_bytes())?, self.locate(target.as_bytes())?);
        if self.editor.get(&link)? != Found::Nothing || !self.exists(target)? {
            return Ok(());
        }
        let folder = &link.0[..link.0.len() - 1];
        let shared = folder.iter().zip(&real_target.0).take_while(|(a, b)| a == b).count();
        let up = std::iter::repeat_n(&b".."[..], folder.len() - shared);
        let relative = bstr::join("/", up.chain(real_target.0[shared..].iter().map(Name::as_bytes)));
        self.editor.insert(&link, Tree::symlink(&relative)?)
    }
}
