//! Which patches an input holds, and in what order.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::PatchInput;
use super::apply::check_size;
use super::parse::{holds_changes, without_bom};
use crate::model::{AppliedPatch, Fault, Tree, TreePath};
use crate::store::Store;

const SERIES: &str = "series";
/// What editors and `patch` leave behind, and what people rename a patch to when they mean it to be off.
const LEFTOVERS: [&str; 9] = ["~", "#", ".orig", ".rej", ".bak", ".old", ".disabled", ".off", ".skip"];

pub struct Listed {
    pub label: String,
    pub record: AppliedPatch,
    pub text: Vec<u8>,
    /// Set by a `series` file.
    pub strip: Option<u32>,
}

pub fn list(store: &Store, input: &PatchInput) -> Result<Vec<Listed>> {
    let folder = Folder { store, input };
    let Tree::Directory(digest) = input.tree else { return Ok(vec![folder.read(None)?]) };
    let entries = store.directory(digest)?;
    if entries.get(SERIES).is_some() {
        return folder.follow_series();
    }
    let mut patches = Vec::new();
    for (name, tree) in &entries.0 {
        let name = name.to_string();
        ensure!(
            !tree.is_directory(),
            Fault::new(format!("{} holds the folder `{name}`, whose place in the order is unclear", input.label))
                .hint("give each folder to patch() by itself, or list the patches in a `series` file")
        );
        let patch = folder.read(Some(&name))?;
        if !is_aside(&name) {
            patches.push(patch);
        } else if holds_changes(&patch.text) {
            let fault = Fault::new(format!("{} holds changes, but is not named like a patch", patch.label));
            bail!(fault.hint("rename it to have it applied, or move it out of the folder"));
        }
    }
    Ok(patches)
}

/// Whether a file's name says that it is not meant to be applied.
fn is_aside(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with('.')
        || name.ends_with("0000-cover-letter.patch")
        || LEFTOVERS.iter().any(|ending| name.ends_with(ending))
        || !is_named_patch(&name) && (name.starts_with("readme") || name.starts_with("licen") || name.ends_with(".md"))
}

fn is_named_patch(name: &str) -> bool {
    name.ends_with(".patch") || name.ends_with(".diff")
}

struct Folder<'a> {
    store: &'a Store,
    input: &'a PatchInput,
}

impl Folder<'_> {
    /// With no `file`, the input is the patch.
    fn read(&self, file: Option<&str>) -> Result<Listed> {
        let PatchInput { input, label, tree } = self.input;
        let label = file.map_or(label.clone(), |file| format!("{label}/{file}"));
        let found = self.store.resolve(tree, &TreePath::parse(file.unwrap_or_default())?)?;
        let Some(Tree::File { digest, size, .. }) = found else { bail!("{label} is missing, or is not a file") };
        check_size(size).with_context(|| format!("cannot read {label}"))?;
        let record = AppliedPatch { input: input.clone(), file: file.map(str::to_owned), digest };
        Ok(Listed { label, record, text: self.store.read_blob(digest)?, strip: None })
    }

    /// quilt's format: a name a line, perhaps with `-pN`, and `#` for comments.
    fn follow_series(&self) -> Result<Vec<Listed>> {
        let series = self.read(Some(SERIES))?;
        let text = without_bom(&series.text).to_str_lossy();
        let mut patches = Vec::new();
        let mut mentioned = BTreeSet::new();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if line.starts_with('#') {
                mentioned.insert(line.trim_start_matches(['#', ' ']).to_owned());
                mentioned.extend(line.split(['#', ' ', '\t']).map(str::to_owned));
                continue;
            }
            let line = line.replace('\t', " ");
            let line = line.split(" #").next().unwrap_or_default().trim();
            let option = line.rsplit_once(" -p").and_then(|(name, strip)| Some((name.trim(), strip.parse().ok()?)));
            let (name, strip) = option.map_or((line, None), |(name, strip)| (name, Some(strip)));
            let patch = self.read(Some(name)).with_context(|| format!("cannot follow {}", series.label))?;
            mentioned.insert(TreePath::parse(name)?.to_string());
            patches.push(Listed { strip, ..patch });
        }
        let mut forgotten = Vec::new();
        self.store.walk(&self.input.tree, |path, tree| {
            let path = path.to_string();
            if !tree.is_directory() && is_named_patch(&path) && !is_aside(&path) && !mentioned.contains(&path) {
                forgotten.push(path);
            }
            Ok(true)
        })?;
        ensure!(
            forgotten.is_empty(),
            Fault::new(format!("{} does not mention {}", series.label, forgotten.join(", "))).hint(
                "list each patch there, behind a `#` if it is to be left off, or give them to patch() one by one"
            )
        );
        Ok(patches)
    }
}
