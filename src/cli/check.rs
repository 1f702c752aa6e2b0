//! `cairn check`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::context::Context;
use super::output;
use super::session::{BuildArgs, RecipeArgs, Session};
use crate::audit::check::{Checked, check, nodes_to_check};
use crate::model::{Fault, NodeId, Tree};

const FILES_SHOWN: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    target: String,
    /// Run every derivation under the target again too
    #[arg(long)]
    deep: bool,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    build: BuildArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (graph, target) = args.recipe.target(&args.target)?;
    let nodes = nodes_to_check(&graph, target.node, args.deep);
    ensure!(
        !nodes.is_empty(),
        Fault::usage(format!("{} is a source or a bare digest, so there is nothing to run again", target.name))
    );
    let session = Session::open(context, &args.build)?;
    session.build_targets(&graph, std::slice::from_ref(&target))?;
    let needed: Vec<NodeId> = nodes.iter().flat_map(|&id| graph[id].inputs().chain([id])).collect();
    let checked = check(&session.builder(), &graph, &nodes, &session.build(&graph, &needed)?, &session.cancel)?;

    let diverged: Vec<&Checked> = checked.iter().filter(|one| one.first != one.second).collect();
    session.store.publish_outputs(diverged.iter().flat_map(|one| kept(one)), &session.cancel)?;
    let paths =
        |one: &Checked| Vec::from_iter(kept(one).map(|tree| session.store.output_path(tree).display().to_string()));
    if args.json {
        let described = diverged
            .iter()
            .map(|one| json!({"name": one.name, "key": one.key, "paths": paths(one), "differences": one.differences}));
        let summary = json!({"target": target.name, "reproducible": diverged.is_empty(), "checked": checked.len(), "diverged": Vec::from_iter(described)});
        output::json(&summary)?;
    }
    let Some((first, later)) = diverged.split_first() else {
        if !args.json {
            let count =
                if checked.len() == 1 { "1 derivation".to_owned() } else { format!("{} derivations", checked.len()) };
            out!("{} is reproducible: {count} gave the same bytes again", target.name);
        }
        return Ok(ExitCode::SUCCESS);
    };
    let mut fault =
        Fault::new(format!("{} gave other bytes from the same inputs", first.name)).details(file_lines(first));
    fault = fault.details(later.iter().map(|one| format!("{} diverged too", one.name)));
    if !first.expected_to_match {
        fault = fault.hint(
            "its receipt says that it is not reproducible: the recipe marks it so, or the host refused fixed addresses",
        );
    }
    ensure!(
        first.is_kept,
        fault.hint(format!(
            "an earlier run in this store gave {}, which gc has since taken",
            first.second.digest().short()
        ))
    );
    let quoted = shlex::try_join(paths(first).iter().map(String::as_str))?;
    Err(fault.hint(format!("both outputs are kept until the next gc: diffoscope {quoted}")).into())
}

fn kept(checked: &Checked) -> impl Iterator<Item = &Tree> {
    [&checked.first].into_iter().chain(checked.is_kept.then_some(&checked.second))
}

fn file_lines(checked: &Checked) -> Vec<String> {
    let lines = checked.differences.iter().take(FILES_SHOWN).map(|file| match file.sections.len() {
        0 => format!("{}: {}", file.path, file.how),
        _ => format!("{}: ELF sections differ: {}", file.path, file.sections.join(" ")),
    });
    let hidden = checked.differences.len().saturating_sub(FILES_SHOWN);
    lines.chain((hidden > 0).then(|| format!("and {hidden} more files (--json lists all)"))).collect()
}
