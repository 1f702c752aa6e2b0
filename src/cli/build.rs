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
use super::session::{BuildArgs, RecipeArgs, Session, parse_time};
use super::{dry_run, interrupt};
use crate::build::{Report, Totals};
use crate::model::{Digest, Graph, Key, Tree};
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
    /// Stop after this long (5h30m), finish uploading, and exit with status 75
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    deadline: Option<Duration>,
    /// Only say what would be built, and what that took last time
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
    /// Run this shell command at start, success, failure and the deadline, with a JSON event on its standard input
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
}

#[derive(Serialize)]
pub struct Summary {
    targets: Vec<TargetSummary>,
    #[serde(flatten)]
    totals: Totals,
}

/// Only a dry run leaves the digest and the path open.
#[derive(Serialize)]
struct TargetSummary {
    name: String,
    key: Option<Key>,
    digest: Option<Digest>,
    path: Option<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if let Some(deadline) = args.deadline {
        interrupt::cancel_after(deadline, context.cancel.clone());
    }
    let (graph, targets) = args.recipe.targets(&args.targets)?;
    let mut session = Session::open(context, &args.build)?;
    let push = LivePush::open(&args.push, context, &mut session)?;
    if args.dry_run {
        return dry_run::show(&session, &graph, &targets, args.json);
    }
    let (hook, started) = (args.notify.as_deref(), Instant::now());
    notify(hook, &json!({"event": "start", "targets": args.targets}));
    let result = build(&args, &session, push.as_ref(), &graph, &targets);
    let seconds = started.elapsed().as_secs();
    let summary = result.inspect_err(|error| {
        let event = if interrupt::is_past_deadline() { "deadline" } else { "failure" };
        notify(
            hook,
            &json!({"event": event, "targets": args.targets, "seconds": seconds, "error": format!("{error:#}")}),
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

pub fn summarise(session: &Session, graph: &Graph, targets: &[Target], report: &Report) -> Summary {
    let targets = targets.iter().map(|target| {
        let output = report.resolved.get(&target.node).map(|resolved| &resolved.output);
        TargetSummary {
            name: target.name.clone(),
            key: report.derivation(graph, target.node).map(|derivation| derivation.key()),
            digest: output.map(Tree::digest),
            path: output.map(|tree| session.store.output_path(tree).display().to_string()),
        }
    });
    Summary { targets: targets.collect(), totals: report.totals() }
}
