//! Building again from receipts alone, with every derivation really run.

use std::io::Read;

use anyhow::{Result, ensure};
use serde::Serialize;
use sha2::Digest as _;

use super::{Chain, Found, Link};
use crate::build::{Builder, How, Report, Settings};
use crate::model::{
    Cancel, Derivation, Digest, Fault, Graph, Limits, Node, NodeId, Operation, Pin, Sha256, Tree, Work,
};
use crate::store::Store;

#[derive(Debug, Serialize)]
pub struct Rebuilt {
    /// Whether what was asked about came out as the same bytes.
    pub same: bool,
    pub scripts_run: u64,
    #[serde(skip)]
    pub output: Tree,
    /// The stages that gave another output from the same inputs.
    pub diverged: Vec<Divergence>,
}

#[derive(Debug, Serialize)]
pub struct Divergence {
    pub name: String,
    pub recorded: Digest,
    pub rebuilt: Digest,
    /// False if either receipt says that the run could not be reproduced.
    pub expected_to_match: bool,
}

pub fn rebuild(builder: &Builder, found: &Found, cancel: &Cancel) -> Result<Rebuilt> {
    let (store, chain) = (builder.store, &found.chain);
    ensure!(chain.top().source().is_none(), Fault::usage(format!("{} is a source, so nothing built it", chain.name())));
    obtain(builder, chain, &source_positions(chain), cancel)?;
    chain.links.iter().try_for_each(|link| check_pin(store, link))?;

    let graph = graph(store, chain)?;
    let top = NodeId(chain.links.len() - 1);
    let settings = Settings { run_again: true, use_steps: false, ..builder.settings.clone() };
    let again = Builder::new(store, builder.caches, builder.mirrors, settings, builder.events);
    let report = succeeded(again.build(&graph, &[top], cancel)?)?;

    let diverged = chain.links.iter().zip(0..).filter_map(|(link, position)| {
        let resolved = &report.resolved[&NodeId(position)];
        let (first, second) =
            (link.receipt.as_ref()?, resolved.receipt.as_ref().filter(|_| resolved.how == How::Built)?);
        (first.key == second.key && first.output != second.output).then(|| Divergence {
            name: link.stage.name.clone(),
            recorded: first.output.digest(),
            rebuilt: second.output.digest(),
            expected_to_match: first.reproducible && second.reproducible,
        })
    });
    let output = report.resolved[&top].output.clone();
    let same = store.resolve(&output, &found.path)?.is_some_and(|tree| tree == found.tree);
    Ok(Rebuilt { same, scripts_run: report.totals().built, diverged: diverged.collect(), output })
}

pub(super) fn source_positions(chain: &Chain) -> Vec<usize> {
    (0..chain.links.len()).filter(|&position| chain.links[position].source().is_some()).collect()
}

/// Brings the recorded outputs of these stages into the store, by whatever way is open.
pub fn obtain(builder: &Builder, chain: &Chain, positions: &[usize], cancel: &Cancel) -> Result<()> {
    let nodes = Vec::from_iter(positions.iter().copied().map(NodeId));
    let report = succeeded(builder.build(&graph(builder.store, chain)?, &nodes, cancel)?).map_err(|error| {
        Fault::of(&error)
            .hint("sources can also come from a source bundle (`rebuild --sources`), a cache or `cairn add`")
    })?;
    for node in nodes {
        let (stage, got) = (&chain.links[node.0].stage, &report.resolved[&node].output);
        let (name, recorded) = (&stage.name, stage.output.digest());
        ensure!(*got == stage.output, "{name} is recorded as {recorded}, but it turns out to be {}", got.digest());
    }
    Ok(())
}

/// A node for each link, at the same position. Downloads that the store has need no address.
fn graph(store: &Store, chain: &Chain) -> Result<Graph> {
    let mut graph = Graph::default();
    for Link { stage, receipt, .. } in &chain.links {
        let mut node =
            Node { origin: stage.origin.clone(), ..Node::new(&stage.name, Work::Known(stage.output.clone())) };
        if let Some(receipt) = receipt
            && !(receipt.derivation.operation.is_download() && store.hold(&stage.output)?)
        {
            let inputs = stage.inputs.iter().map(|(name, &input)| (name.clone(), NodeId(input))).collect();
            node.work = Work::Derive(Derivation { operation: receipt.derivation.operation.clone(), inputs });
            // The recipe's limits are not recorded, but what the stage took is.
            node.limits = Limits { memory: Some(receipt.usage.peak_memory), ..Limits::default() };
        }
        graph.add(node);
    }
    Ok(graph)
}

fn succeeded(mut report: Report) -> Result<Report> {
    let others = report.failures.split_off(report.failures.len().min(1));
    match report.failures.pop() {
        Some(first) => Err(first.fault.details(others.into_iter().map(|other| other.fault.message)).into()),
        None => Ok(report),
    }
}

/// Content found by its digest has only the builder's word that it is the download that was pinned.
fn check_pin(store: &Store, link: &Link) -> Result<()> {
    let Some(Operation::Fetch(pin)) = link.operation() else { return Ok(()) };
    let output = &link.stage.output;
    let holds = match *pin {
        Pin::Unpacked(digest) => output.digest() == digest,
        Pin::Sha256(hash) => !output.is_directory() && sha256(store.open_file(output.digest())?)? == hash,
    };
    ensure!(holds, "what the build used as {} is not the download that it pinned", link.stage.name);
    Ok(())
}

pub(super) fn sha256(mut content: impl Read) -> Result<Sha256> {
    let (mut hasher, mut buffer) = (sha2::Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(Sha256(hasher.finalize().into()))
}
