//! `cairn build --dry-run`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::build::{Summary, summarise};
use super::output::{self, duration, size};
use super::session::Session;
use super::table::print_rows;
use crate::build::Estimate;
use crate::model::{Graph, Key, NodeId};
use crate::recipe::Target;

#[derive(Serialize)]
struct Plan {
    #[serde(flatten)]
    summary: Summary,
    would_build: Vec<WouldBuild>,
    estimate: Estimate,
}

#[derive(Serialize)]
struct WouldBuild {
    name: String,
    key: Option<Key>,
    estimate_ms: Option<u64>,
    reasons: Vec<String>,
}

pub fn show(session: &Session, graph: &Graph, targets: &[Target], as_json: bool) -> Result<ExitCode> {
    let (names, nodes): (Vec<&str>, Vec<NodeId>) =
        targets.iter().map(|target| (target.name.as_str(), target.node)).unzip();
    let report = session.plan(graph, &nodes)?;
    let mut reasons = crate::audit::diff::reasons(&session.store, graph, names.iter().copied().zip(nodes), &report)?;
    let estimate = session.builder().estimate(graph, &report, &names, &session.cancel)?;
    let scripts = report.planned.iter().filter(|planned| graph[planned.node].is_script());
    let would_build = Vec::from_iter(scripts.map(|planned| WouldBuild {
        name: graph[planned.node].name.clone(),
        key: planned.derivation.as_ref().map(|derivation| derivation.key()),
        estimate_ms: estimate.stages.get(&planned.node).map(|usage| usage.wall_ms),
        reasons: reasons.remove(&planned.node).unwrap_or_default(),
    }));
    if as_json {
        output::json(&Plan { summary: summarise(session, graph, targets, &report), would_build, estimate })?;
        return Ok(ExitCode::SUCCESS);
    }

    let is_download =
        |node: NodeId| graph[node].derivation().is_some_and(|derivation| derivation.operation.is_download());
    match report.planned.iter().filter(|planned| is_download(planned.node)).count() {
        0 if would_build.is_empty() => out!("nothing to build"),
        0 => {}
        1 => out!("would download 1 file"),
        count => out!("would download {count} files"),
    }
    let time = |ms| duration(Duration::from_millis(ms));
    for WouldBuild { name, estimate_ms, reasons, .. } in would_build {
        out!("would build {name}{}", estimate_ms.map(|ms| format!(" (last time {})", time(ms))).unwrap_or_default());
        print_rows(&Vec::from_iter(reasons.into_iter().map(|reason| (String::new(), reason))))?;
    }
    let Estimate { time_ms, disk, memory, unknown, stages } = estimate;
    if !stages.is_empty() {
        let disk = if disk > 0 { format!(", {} of disk for the largest stage", size(disk)) } else { String::new() };
        let rest = if unknown > 0 { format!("; no receipt covers {unknown} of the stages") } else { String::new() };
        let (jobs, memory) = (session.settings.jobs, size(memory));
        out!(
            "going by earlier receipts: {} at -j{jobs}{disk}, {memory} of memory for the largest process{rest}",
            time(time_ms)
        );
    }
    Ok(ExitCode::SUCCESS)
}
