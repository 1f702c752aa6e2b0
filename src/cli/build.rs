//! `cairn build`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::context::Context;
use super::live_push::{LiveArgs, LivePush};
use super::notify::notify;
use super::output::{self, duration};
use super::session::{BuildArgs, RecipeArgs, Session};
use super::table::print_rows;
use crate::build::{Report, Totals};
use crate::model::{Digest, Graph, Key, NodeId, Tree};
use crate::recipe::Target;

#[derive(clap::Args)]
pub struct Args {
    /// FILE.star:NAME, a name in ./build.star, or a built-in target
    #[arg(required = true, value_name = "TARGET")]
    targets: Vec<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    build: BuildArgs,
    #[command(flatten)]
    push: LiveArgs,
    /// Only say what would be built
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// The link to the first output; further ones get -2, -3, ...
    #[arg(short, long, value_name = "PATH", default_value = "result")]
    out_link: PathBuf,
    /// Make no link, so that gc may take the outputs
    #[arg(long, conflicts_with = "out_link")]
    no_link: bool,
    /// Run this shell command at start, success and failure, with a JSON event on its standard input
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    targets: Vec<TargetSummary>,
    #[serde(flatten)]
    totals: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_build: Option<Vec<WouldBuild>>,
}

/// Only a dry run leaves the digest and the path open.
#[derive(Serialize)]
struct TargetSummary {
    name: String,
    key: Option<Key>,
    digest: Option<Digest>,
    path: Option<String>,
}

#[derive(Serialize)]
struct WouldBuild {
    name: String,
    key: Option<Key>,
    estimate_ms: Option<u64>,
    reasons: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (graph, targets) = args.recipe.targets(&args.targets)?;
    let mut session = Session::open(context, &args.build)?;
    let push = LivePush::open(&args.push, context, &mut session)?;
    if args.dry_run {
        return dry_run(&args, &session, &graph, &targets);
    }
    let (hook, started) = (args.notify.as_deref(), Instant::now());
    notify(hook, &json!({"event": "start", "targets": args.targets}));
    let result = build(&args, &session, push.as_ref(), &graph, &targets);
    let seconds = started.elapsed().as_secs();
    let summary = result.inspect_err(|error| {
        notify(
            hook,
            &json!({"event": "failure", "targets": args.targets, "seconds": seconds, "error": format!("{error:#}")}),
        );
    })?;
    notify(hook, &json!({"event": "success", "targets": args.targets, "seconds": seconds, "result": summary}));

    let Totals { built, substituted, reused, .. } = summary.totals;
    if built + substituted > 0 {
        note!("{built} built, {substituted} substituted, {reused} reused in {}", duration(started.elapsed()));
    }
    if args.json {
        output::json(&summary)?;
    } else {
        out!("{}", summary.targets.iter().filter_map(|target| target.path.as_deref()).collect::<Vec<_>>().join("\n"));
    }
    Ok(ExitCode::SUCCESS)
}

fn build(
    args: &Args,
    session: &Session,
    push: Option<&LivePush>,
    graph: &Graph,
    targets: &[Target],
) -> Result<Summary> {
    let build = || session.build_targets(graph, targets);
    let report = push.map_or_else(build, |push| push.during(session, build))?;
    let outputs: Vec<&Tree> = targets.iter().map(|target| &report.resolved[&target.node].output).collect();
    session.store.publish_outputs(outputs.iter().copied(), &session.cancel)?;
    if !args.no_link {
        let link = |index: usize| {
            let mut path = args.out_link.clone().into_os_string();
            if index > 0 {
                path.push(format!("-{}", index + 1));
            }
            PathBuf::from(path)
        };
        session
            .store
            .link_outputs(&Vec::from_iter(outputs.into_iter().enumerate().map(|(index, tree)| (link(index), tree))))?;
    }
    push.map_or(Ok(()), |push| push.finish(session, graph, targets, &report))?;
    Ok(summarise(session, graph, targets, &report))
}

fn summarise(session: &Session, graph: &Graph, targets: &[Target], report: &Report) -> Summary {
    let targets = targets.iter().map(|target| {
        let output = report.resolved.get(&target.node).map(|resolved| &resolved.output);
        TargetSummary {
            name: target.name.clone(),
            key: report.derivation(graph, target.node).map(|derivation| derivation.key()),
            digest: output.map(Tree::digest),
            path: output.map(|tree| session.store.output_path(tree).display().to_string()),
        }
    });
    Summary { targets: targets.collect(), totals: report.totals(), would_build: None }
}

fn dry_run(args: &Args, session: &Session, graph: &Graph, targets: &[Target]) -> Result<ExitCode> {
    let nodes: Vec<NodeId> = targets.iter().map(|target| target.node).collect();
    let report = session.plan(graph, &nodes)?;
    let named = targets.iter().map(|target| (target.name.as_str(), target.node));
    let mut reasons = crate::audit::diff::reasons(&session.store, graph, named, &report)?;
    let mut would_build = Vec::new();
    for planned in report.planned.iter().filter(|planned| graph[planned.node].is_script()) {
        let name = graph[planned.node].name.clone();
        let estimate = session.store.latest_attempt(&name)?.and_then(|attempt| attempt.duration);
        let key = planned.derivation.as_ref().map(|derivation| derivation.key());
        let reasons = reasons.remove(&planned.node).unwrap_or_default();
        would_build.push(WouldBuild { name, key, estimate_ms: estimate.map(|time| time.as_millis() as u64), reasons });
    }
    if args.json {
        output::json(&Summary { would_build: Some(would_build), ..summarise(session, graph, targets, &report) })?;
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
    for WouldBuild { name, estimate_ms, reasons, .. } in would_build {
        let estimate = estimate_ms.map(|ms| format!(" (last time {})", duration(Duration::from_millis(ms))));
        out!("would build {name}{}", estimate.unwrap_or_default());
        print_rows(&Vec::from_iter(reasons.into_iter().map(|reason| (String::new(), reason))))?;
    }
    Ok(ExitCode::SUCCESS)
}
