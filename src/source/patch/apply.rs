//! Making a patch's changes to a tree, and leaving what does not fit in `.rej` files.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::hunks::{self, Cause, Rejected};
use super::parse::{Action, FilePatch, Mode};
use crate::model::{Digest, Tree, TreePath};
use crate::store::{Batch, Editor, Found};

/// Patches and the files that they edit are held in memory.
pub const MAX_FILE: ByteSize = ByteSize::mib(256);

pub fn check_size(size: u64) -> Result<()> {
    ensure!(size <= MAX_FILE.0, "neither a patch nor a file that it edits may be larger than {MAX_FILE}");
    Ok(())
}

/// What became of the changes to one file.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    AlreadyApplied(TreePath),
    Failed(Vec<String>),
}

impl Outcome {
    pub fn into_failures(self) -> Vec<String> {
        match self {
            Self::Applied => Vec::new(),
            Self::AlreadyApplied(path) => vec![format!("the change to {path} is already applied")],
            Self::Failed(lines) => lines,
        }
    }
}

/// The changes to one file, worked out but not yet made.
struct Plan {
    remove: Option<TreePath>,
    write: Option<(TreePath, Tree)>,
    /// The write must not replace anything.
    is_new: bool,
    outcome: Outcome,
    rejected_hunks: Option<Vec<usize>>,
}

impl Plan {
    fn nothing(outcome: Outcome) -> Self {
        Self { remove: None, write: None, is_new: false, outcome, rejected_hunks: None }
    }

    fn refusal(reason: String) -> Self {
        Self::nothing(Outcome::Failed(vec![reason]))
    }
}

pub struct Patcher<'a> {
    batch: &'a Batch<'a>,
    editor: Editor<'a>,
    /// What is in a batch cannot be read back, and a later patch may need it.
    written: HashMap<Digest, Vec<u8>>,
    rejects: BTreeMap<TreePath, Vec<u8>>,
}

impl<'a> Patcher<'a> {
    pub fn new(batch: &'a Batch<'a>, source: Tree) -> Self {
        Self { batch, editor: Editor::new(batch.store(), source), written: HashMap::new(), rejects: BTreeMap::new() }
    }

    pub fn apply(&mut self, mut files: &[FilePatch]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        while !files.is_empty() {
            let (commit, rest) = files.split_at(commit_length(files));
            outcomes.extend(self.apply_at_once(commit)?);
            files = rest;
        }
        Ok(outcomes)
    }

    /// All of one commit refers to the tree before it, and a file may take the place of a folder that goes.
    fn apply_at_once(&mut self, files: &[FilePatch]) -> Result<Vec<Outcome>> {
        let mut plans = files.iter().map(|file| self.plan(file)).collect::<Result<Vec<_>>>()?;
        for path in plans.iter().filter_map(|plan| plan.remove.clone()) {
            self.remove_with_empty_parents(path)?;
        }
        for (file, plan) in files.iter().zip(&mut plans) {
            if let Some((path, tree)) = plan.write.take() {
                match self.editor.get(&path)? {
                    Found::Leaf(old) if plan.is_new && old == tree && plan.remove.is_none() => {
                        *plan = Plan::nothing(Outcome::AlreadyApplied(path));
                    }
                    Found::Leaf(_) | Found::Directory if plan.is_new => {
                        *plan = Plan::refusal(format!("{path} is to be created, but already exists"));
                    }
                    _ => {
                        if let Err(error) = self.editor.insert(&path, tree) {
                            *plan = Plan::refusal(format!("{path} cannot be created: {error}"));
                        }
                    }
                }
            }
            if let Outcome::Failed(_) = plan.outcome {
                let indexes = plan.rejected_hunks.take().unwrap_or_else(|| (0..file.hunks.len()).collect());
                let reject = self.rejects.entry(file.path.clone()).or_default();
                reject.extend(&file.headers);
                reject.extend(indexes.into_iter().flat_map(|index| &file.hunks[index].written));
            }
        }
        Ok(plans.into_iter().map(|plan| plan.outcome).collect())
    }

    fn remove_with_empty_parents(&mut self, mut path: TreePath) -> Result<()> {
        while !path.0.is_empty() && self.editor.names(&path)?.is_empty() {
            self.editor.remove(&path)?;
            path.0.pop();
        }
        Ok(())
    }

    fn plan(&mut self, file: &FilePatch) -> Result<Plan> {
        let target = match &file.action {
            Action::ModifyEither(other) if self.editor.get(&file.path)? == Found::Nothing => {
                match self.editor.get(other)? {
                    Found::Nothing => &file.path,
                    _ => other,
                }
            }
            _ => &file.path,
        };
        let (source, moves) = match &file.action {
            Action::RenameFrom(source) => (source, true),
            Action::CopyFrom(source) => (source, false),
            action => (target, *action == Action::Delete),
        };
        let from_nothing = matches!(&file.hunks[..], [only] if only.old_start == 0);
        let old = match (self.editor.get(source)?, &file.action) {
            (_, Action::Create) => None,
            (Found::Leaf(old), _) => Some(old),
            (Found::Directory, _) => return Ok(Plan::refusal(format!("{source} is a folder, not a file"))),
            (Found::Nothing, Action::Modify | Action::ModifyEither(_)) if from_nothing => None,
            (Found::Nothing, _) => return self.explain_missing(file, source),
        };
        let old_mode = match old {
            Some(Tree::File { executable: true, .. }) => Mode::Executable,
            Some(Tree::Symlink { .. }) => Mode::Symlink,
            _ => Mode::Plain,
        };
        let mode = file.new_mode.unwrap_or(old_mode);
        let edits = !file.hunks.is_empty() || file.binary.is_some();
        if !edits && file.action == Action::Modify && mode == old_mode {
            return Ok(Plan::nothing(Outcome::AlreadyApplied(target.clone())));
        }

        let content = old.as_ref().map_or(Ok(Vec::new()), |old| self.read(old))?;
        let had_content = !content.is_empty();
        let (content, rejected) = match &file.binary {
            Some(binary) => match binary.apply(&content) {
                Some(new) => (new, Vec::new()),
                None if binary.is_applied(&content) => {
                    return Ok(Plan::nothing(Outcome::AlreadyApplied(target.clone())));
                }
                None => return Ok(Plan::refusal(format!("the binary file {source} does not match"))),
            },
            None => hunks::apply(&content, &file.hunks, file.saved_with_crlf),
        };
        if source == target && rejected.len() == file.hunks.len() && all_applied(&rejected) {
            return Ok(Plan::nothing(Outcome::AlreadyApplied(target.clone())));
        }
        if from_nothing && had_content {
            return Ok(Plan::refusal(format!("{source} is expected to be new or empty, but has content")));
        }
        let mut plan = Plan::nothing(Outcome::Applied);
        if !rejected.is_empty() {
            plan.outcome = Outcome::Failed(rejected.iter().map(|hunk| describe(hunk, source, old_mode)).collect());
            plan.rejected_hunks = Some(rejected.iter().map(|hunk| hunk.index).collect());
        }
        if file.action == Action::Delete {
            return Ok(match plan.outcome {
                Outcome::Applied if content.is_empty() => Plan { remove: Some(source.clone()), ..plan },
                Outcome::Applied => Plan::refusal(format!("{source} is to be deleted, but holds more than expected")),
                _ => plan,
            });
        }
        let tree = match mode {
            Mode::Symlink => match Tree::symlink(&content) {
                Ok(link) => link,
                Err(error) => return Ok(Plan::refusal(format!("{target}: {error}"))),
            },
            _ => self.write(content, mode == Mode::Executable)?,
        };
        let is_new = old.is_none() || source != target;
        Ok(Plan { remove: moves.then(|| source.clone()), write: Some((target.clone(), tree)), is_new, ..plan })
    }

    fn explain_missing(&mut self, file: &FilePatch, source: &TreePath) -> Result<Plan> {
        let gone_as_meant = match file.action {
            Action::Delete => true,
            Action::RenameFrom(_) => self.editor.get(&file.path)? != Found::Nothing,
            _ => false,
        };
        for extra in 1..source.0.len() {
            let shorter = TreePath(source.0[extra..].to_vec());
            if let Found::Leaf(_) = self.editor.get(&shorter)? {
                return Ok(Plan::refusal(format!(
                    "{source} does not exist, but {shorter} does: raise strip by {extra}"
                )));
            }
        }
        Ok(match gone_as_meant {
            true => Plan::nothing(Outcome::AlreadyApplied(file.path.clone())),
            false => Plan::refusal(format!("{source} does not exist")),
        })
    }

    fn read(&self, leaf: &Tree) -> Result<Vec<u8>> {
        match leaf {
            Tree::Symlink { target } => Ok(target.clone()),
            Tree::File { size, .. } if *size > MAX_FILE.0 => check_size(*size).map(|()| Vec::new()),
            _ => self
                .written
                .get(&leaf.digest())
                .cloned()
                .map_or_else(|| self.batch.store().read_blob(leaf.digest()), Ok),
        }
    }

    fn write(&mut self, content: Vec<u8>, executable: bool) -> Result<Tree> {
        let tree = self.batch.put_bytes(&content, executable)?;
        self.written.insert(tree.digest(), content);
        Ok(tree)
    }

    pub fn finish(mut self) -> Result<Tree> {
        for (path, text) in std::mem::take(&mut self.rejects) {
            let reject = self.batch.put_bytes(&text, false)?;
            let beside = TreePath::parse(format!("{path}.rej"));
            if beside.and_then(|beside| self.editor.insert(&beside, reject.clone())).is_err() {
                self.editor.insert(&TreePath::parse(format!("{}.rej", reject.digest().short()))?, reject)?;
            }
        }
        self.editor.finish(self.batch)
    }
}

/// How many of `files` make up one commit: up to other text, or to a change that builds on an earlier one.
fn commit_length(files: &[FilePatch]) -> usize {
    let (mut changed, mut created, mut removed) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (index, file) in files.iter().enumerate() {
        let path = &file.path;
        let builds_on_earlier = changed.contains(path)
            || match &file.action {
                Action::Create => false,
                Action::CopyFrom(source) => created.contains(source),
                Action::RenameFrom(other) | Action::ModifyEither(other) => {
                    changed.contains(other) || removed.contains(other)
                }
                Action::Modify | Action::Delete => removed.contains(path),
            };
        if index > 0 && (file.follows_text || builds_on_earlier) {
            return index;
        }
        match &file.action {
            Action::Delete => removed.insert(path),
            Action::Modify => changed.insert(path),
            Action::ModifyEither(other) => changed.insert(path) | changed.insert(other),
            Action::Create | Action::CopyFrom(_) => changed.insert(path) | created.insert(path),
            Action::RenameFrom(source) => changed.insert(path) | created.insert(path) | removed.insert(source),
        };
    }
    files.len()
}

fn all_applied(rejected: &[Rejected]) -> bool {
    !rejected.is_empty() && rejected.iter().all(|hunk| hunk.cause == Cause::AlreadyApplied)
}

fn describe(&Rejected { index, near_line, cause }: &Rejected, path: &TreePath, mode: Mode) -> String {
    let trouble = match cause {
        Cause::AlreadyApplied => "is already applied".to_owned(),
        Cause::LineEndings => format!("does not match near line {near_line}: the line endings differ (CRLF and LF)"),
        Cause::WhiteSpace => format!("does not match near line {near_line}: only spaces or tabs differ"),
        Cause::Mismatch if mode == Mode::Symlink => "does not match: the file is a symlink".to_owned(),
        Cause::Mismatch => format!("does not match near line {near_line}"),
    };
    format!("hunk {} of {path} {trouble}", index + 1)
}
