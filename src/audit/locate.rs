//! Where a file is in an output, proved by the listings that lead to it.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Context, Result, ensure};

use crate::model::{Contents, Digest, Directory, MAX_DEPTH, Name, Tree, TreePath};
use crate::store::Subject;

pub(super) struct Locator {
    wanted: HashSet<Digest>,
    /// For each directory that holds what is wanted, the entry by which it is nearest.
    towards: HashMap<Digest, (Name, Tree)>,
}

impl Locator {
    pub fn new(contents: &Contents, subject: &Subject) -> Result<Self> {
        let wanted: Vec<Digest> = match subject {
            Subject::Digest(digest) => vec![*digest],
            Subject::BuildId(id) => {
                contents.build_ids.iter().filter(|(other, _)| other == id).map(|(_, file)| *file).collect()
            }
        };
        let mut parents: HashMap<Digest, Vec<(Digest, Name, Tree)>> = HashMap::new();
        for listing in &contents.listings {
            let parent = Directory::digest_of_encoded(listing);
            for (name, child) in Directory::decode(listing).context("a listing in it was altered")?.0 {
                parents.entry(child.digest()).or_default().push((parent, name, child));
            }
        }
        let (mut towards, mut pending) = (HashMap::new(), VecDeque::from(wanted.clone()));
        while let Some(digest) = pending.pop_front() {
            for (parent, name, child) in parents.remove(&digest).into_iter().flatten() {
                towards.entry(parent).or_insert((name, child));
                pending.push_back(parent);
            }
        }
        Ok(Self { wanted: wanted.into_iter().collect(), towards })
    }

    /// The path in `top` of what is wanted, and what is there.
    pub fn find(&self, top: &Tree) -> Result<Option<(TreePath, Tree)>> {
        let (mut path, mut tree) = (TreePath::default(), top);
        while !self.wanted.contains(&tree.digest()) {
            let next = self.towards.get(&tree.digest()).filter(|_| tree.is_directory());
            let Some((name, child)) = next else { return Ok(None) };
            ensure!(path.0.len() <= MAX_DEPTH, "a tree is nested more than {MAX_DEPTH} folders deep");
            path.0.push(name.clone());
            tree = child;
        }
        Ok(Some((path, tree.clone())))
    }
}
