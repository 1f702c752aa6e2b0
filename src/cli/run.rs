//! `cairn run`

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::context::Context;
use super::output::{self, size};
use super::session::{BuildArgs, RecipeArgs, Session};
use crate::build::{Builder, Settings};
use crate::model::{Fault, Usage};

#[derive(clap::Args)]
pub struct Args {
    /// A derivation with a script. Its inputs are built first
    target: String,
    /// Runs that are not counted
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup: usize,
    /// Runs that are timed
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Print the timings as JSON, in place of what the last run printed
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    build: BuildArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (graph, target) = args.recipe.target(&args.target)?;
    ensure!(graph[target.node].is_script(), Fault::usage(format!("{} has no script to run", target.name)));
    let session = Session::open(context, &args.build)?;
    let derivation = session.build_inputs(&graph, target.node)?;
    let settings = Settings { use_steps: false, remote: None, ..session.settings.clone() };
    let builder = Builder::new(&session.store, &session.caches, &session.mirrors, settings, &drop);

    let (total, mut runs) = (args.warmup.saturating_add(args.repeat.get()), Vec::new());
    for number in 1..=total {
        let show = |log| if number == total && !args.json { super::log::print(log) } else { Ok(()) };
        let usage = builder.run_and_forget(&graph, target.node, &derivation, show, &session.cancel)?;
        runs.extend((number > args.warmup).then_some(usage));
    }
    let sorted = |figure: fn(&Usage) -> u64| {
        let mut figures = Vec::from_iter(runs.iter().map(figure));
        figures.sort_unstable();
        figures
    };
    let (wall, cpu, middle) = (sorted(|usage| usage.wall_ms), sorted(|usage| usage.cpu_ms), runs.len() / 2);
    let memory = sorted(|usage| usage.peak_memory)[runs.len() - 1];
    if args.json {
        let each = runs
            .iter()
            .map(|run| json!({"wall_ms": run.wall_ms, "cpu_ms": run.cpu_ms, "peak_memory": run.peak_memory}));
        output::json(
            &json!({"wall_ms": wall[middle], "cpu_ms": cpu[middle], "peak_memory": memory, "runs": Vec::from_iter(each)}),
        )?;
    } else {
        let spread = if runs.len() > 1 {
            format!(" (median of {}, {} to {} ms)", runs.len(), wall[0], wall[runs.len() - 1])
        } else {
            String::new()
        };
        note!("{} took {} ms{spread}, {} ms of CPU and {}", target.name, wall[middle], cpu[middle], size(memory));
    }
    Ok(ExitCode::SUCCESS)
}
