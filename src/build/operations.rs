//! Running one derivation, and the built-in operations among them.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use super::{Activity, Builder};
use crate::model::{
    AppliedPatch, Cancel, Derivation, Directory, Fault, Graph, Node, NodeId, Operation, Origin, Pin, Receipt, Runner,
    Sha256, Tree, TreePath, Usage, input,
};
use crate::source::{PatchInput, Sources};
use crate::store::{Editor, Store};

/// Measures a run for its receipt.
pub(super) struct Stopwatch(SystemTime, Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(SystemTime::now(), Instant::now())
    }

    pub fn usage(&self) -> Usage {
        let started_ms = self.0.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        Usage { started_ms, wall_ms: self.1.elapsed().as_millis() as u64, ..Usage::default() }
    }
}

/// The receipt of a built-in operation; a script's starts from it.
pub(super) fn plain_receipt(derivation: Derivation, output: Tree, usage: Usage) -> Receipt {
    Receipt {
        key: derivation.key(),
        derivation,
        output,
        log: None,
        runner: Runner::BuiltIn,
        reproducible: true,
        patches: Vec::new(),
        steps: Default::default(),
        replayed_from: Default::default(),
        usage,
        cairn_version: env!("CARGO_PKG_VERSION").to_owned(),
    }
}

/// Spares builds the download of a file that is held and was seen to have this hash.
pub fn record_download(store: &Store, sha256: Sha256, file: Tree) -> Result<()> {
    let derivation = Derivation { operation: Operation::Fetch(Pin::Sha256(sha256)), inputs: Default::default() };
    let receipt = plain_receipt(derivation, file, Stopwatch::start().usage());
    store.choose_receipt(&store.signer()?.sign(receipt))
}

impl Builder<'_> {
    pub(super) fn sources<'s>(
        &'s self,
        cancel: &'s Cancel,
        progress: &'s (dyn Fn(u64, Option<u64>) + Sync),
    ) -> Sources<'s> {
        Sources { store: self.store, mirrors: self.mirrors, cancel, progress }
    }

    /// Runs `derivation`, which is node `id` with its inputs' content, whatever receipts exist.
    /// The inputs must be held. The output is held; the receipt is neither signed nor recorded.
    pub fn run(&self, graph: &Graph, id: NodeId, derivation: Derivation, cancel: &Cancel) -> Result<Receipt> {
        let node = &graph[id];
        let operation = &derivation.operation;
        if let Operation::Script(script) = operation {
            return self.run_script(graph, id, &derivation, script, cancel);
        }
        self.start(
            id,
            node,
            if operation.is_download() { Activity::Downloading } else { Activity::Operating(operation.label()) },
        );
        let stopwatch = Stopwatch::start();
        let progress = self.transfer_progress(id);
        let sources = self.sources(cancel, &progress);
        let source = || derivation.inputs.get(input::SOURCE).context("the derivation has no source");
        let mut patches = Vec::new();
        let output = match (operation, &node.origin) {
            (Operation::Fetch(pin), Some(origin)) => sources.fetch(*pin, origin)?,
            (Operation::Git { commit }, Some(Origin::Git { url })) => sources.git(url, commit)?,
            (Operation::Fetch(_) | Operation::Git { .. } | Operation::Script(_), _) => {
                bail!("it is not known where {} comes from", node.name)
            }
            (Operation::Unpack, _) => {
                sources.unpack(source()?).with_context(|| format!("cannot unpack {}", node.name))?
            }
            (Operation::DebianRoot, _) => sources.debian_root(&derivation.inputs)?,
            (Operation::Patch { strip }, _) => self.patch(&sources, graph, node, &derivation, *strip, &mut patches)?,
            (Operation::Select { path, optional }, _) => {
                self.select(source()?, path, *optional).with_context(|| format!("cannot take {}", node.name))?
            }
            (Operation::Assemble, _) => {
                self.assemble(&derivation).with_context(|| format!("cannot assemble {}", node.name))?
            }
        };
        Ok(Receipt { patches, ..plain_receipt(derivation, output, stopwatch.usage()) })
    }

    fn patch(
        &self,
        sources: &Sources,
        graph: &Graph,
        node: &Node,
        derivation: &Derivation,
        strip: u32,
        applied: &mut Vec<AppliedPatch>,
    ) -> Result<Tree> {
        let suppliers = node
            .derivation()
            .into_iter()
            .flat_map(|unresolved| &unresolved.inputs)
            .filter(|(name, _)| *name != input::SOURCE);
        let series = suppliers.map(|(name, &id)| PatchInput {
            input: name.clone(),
            label: graph[id].name.clone(),
            tree: derivation.inputs[name].clone(),
        });
        let source = derivation.inputs.get(input::SOURCE).context("the derivation has no source")?;
        let patched = sources
            .patch(source, &Vec::from_iter(series), strip)
            .with_context(|| format!("cannot patch {}", node.name))?;
        if !patched.failures.is_empty() {
            let fault = Fault::new(format!("patches do not apply to {}", node.name))
                .details(patched.failures)
                .hint("rebase each patch, or remove it from the series")
                .hint(format!(
                    "for the partly patched tree with its .rej files, until the next gc: cairn install {} DIR",
                    patched.tree.digest()
                ));
            return Err(fault.into());
        }
        *applied = patched.applied;
        Ok(patched.tree)
    }

    fn select(&self, source: &Tree, path: &str, optional: bool) -> Result<Tree> {
        let path = TreePath::parse(path)?;
        match self.store.resolve(source, &path)? {
            Some(found) => self.store.add(|_| Ok(found)),
            None if optional => self.store.add(|batch| batch.put_directory(&Directory::default())),
            None => {
                let mut fault = Fault::new(format!("there is nothing at `{path}`"));
                if let Some((name, parents)) = path.0.split_last()
                    && let Some(Tree::Directory(folder)) = self.store.resolve(source, &TreePath(parents.to_vec()))?
                {
                    let names: Vec<String> = self.store.directory(folder)?.0.keys().map(ToString::to_string).collect();
                    fault = fault.suggest(&name.to_string(), names.iter().map(String::as_str));
                }
                Err(fault.into())
            }
        }
    }

    fn assemble(&self, derivation: &Derivation) -> Result<Tree> {
        let mut editor = Editor::empty(self.store);
        for (path, tree) in &derivation.inputs {
            editor.merge(&TreePath::parse(path)?, tree.clone())?;
        }
        self.store.add(|batch| editor.finish(batch))
    }
}
