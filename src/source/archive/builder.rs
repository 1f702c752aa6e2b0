//! Turning an archive's members into a tree. One thread reads while the others hash and compress.

use std::sync::mpsc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::{Kind, Member, Visit};
use crate::model::{Tree, TreePath};
use crate::store::{Batch, Editor, Found};

/// Members are handed over once they add up to this. A file that is larger is streamed by the reader.
const HANDFUL: u64 = 4 << 20;
/// What a member counts for apart from its content, so that empty ones are handed over too.
const MEMBER_COST: u64 = 512;
const HANDFULS_WAITING: usize = 4;

/// A member whose content is stored.
pub struct Entry {
    pub path: TreePath,
    pub node: Node,
}

pub enum Node {
    Directory,
    /// A file or a symlink.
    Leaf(Tree),
    /// Another name for an earlier member.
    HardLink(TreePath),
}

impl Member<'_> {
    pub(super) fn store(self, batch: &Batch) -> Result<Entry> {
        let node = match self.kind {
            Kind::File { content, size, executable } => Node::Leaf(batch.put_reader(content, size, executable)?),
            Kind::Other(node) => node,
        };
        Ok(Entry { path: self.path, node })
    }
}

enum Pending {
    InMemory { path: TreePath, bytes: Vec<u8>, executable: bool },
    Stored(Entry),
}

/// Stores the members that `read` visits, and puts each in its place.
pub fn build_tree<'store>(batch: &Batch<'store>, read: impl FnOnce(Visit) -> Result<()>) -> Result<Editor<'store>> {
    let (sender, receiver) = mpsc::sync_channel(HANDFULS_WAITING);
    std::thread::scope(|scope| {
        let placer = scope.spawn(|| place_all(batch, receiver));
        let outcome = hand_over(batch, read, sender);
        // If the placer failed, the reader knows only that nobody listens.
        let editor = placer.join().expect("the thread does not panic")?;
        outcome.map(|()| editor)
    })
}

fn hand_over(
    batch: &Batch,
    read: impl FnOnce(Visit) -> Result<()>,
    sender: mpsc::SyncSender<Vec<Pending>>,
) -> Result<()> {
    let (mut handful, mut weight) = (Vec::new(), 0);
    let send = |handful| sender.send(handful).ok().context("storing has stopped");
    read(&mut |member| {
        weight += MEMBER_COST;
        handful.push(match member.kind {
            Kind::File { content, size, executable } if size <= HANDFUL => {
                let mut bytes = Vec::with_capacity(size as usize);
                content.read_to_end(&mut bytes)?;
                weight += size;
                Pending::InMemory { path: member.path, bytes, executable }
            }
            _ => Pending::Stored(member.store(batch)?),
        });
        if weight >= HANDFUL {
            weight = 0;
            send(std::mem::take(&mut handful))?;
        }
        Ok(())
    })?;
    send(handful)
}

fn place_all<'store>(batch: &Batch<'store>, receiver: mpsc::Receiver<Vec<Pending>>) -> Result<Editor<'store>> {
    let mut editor = Editor::empty(batch.store());
    for handful in receiver {
        let entries = handful.into_par_iter().map(|pending| match pending {
            Pending::InMemory { path, bytes, executable } => {
                Ok(Entry { path, node: Node::Leaf(batch.put_bytes(&bytes, executable)?) })
            }
            Pending::Stored(entry) => Ok(entry),
        });
        for Entry { path, node } in entries.collect::<Result<Vec<_>>>()? {
            place(&mut editor, &path, node).with_context(|| format!("cannot unpack {:?}", path.to_string()))?;
        }
    }
    Ok(editor)
}

/// As with tar, a later file takes the place of an earlier one. Nothing is placed through a symlink.
fn place(editor: &mut Editor, path: &TreePath, node: Node) -> Result<()> {
    let leaf = match node {
        Node::Directory => return editor.make_directory(path),
        Node::Leaf(leaf) => leaf,
        Node::HardLink(target) => match editor.get(&target)? {
            Found::Leaf(leaf) => leaf,
            _ => bail!("it is a hard link to `{target}`, which is not an earlier file of the archive"),
        },
    };
    ensure!(editor.get(path)? != Found::Directory, "the archive has a folder of that name too");
    editor.insert(path, leaf)
}
