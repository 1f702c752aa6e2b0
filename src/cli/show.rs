//! `cairn show`

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output;
use super::session::RecipeArgs;
use crate::model::{Derivation, Graph, NodeId, Operation, Origin, Work, input};

#[derive(clap::Args)]
pub struct Args {
    target: String,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// Print every node as JSON, inputs first
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (graph, target) = args.recipe.target(&args.target)?;
    let order = graph.closure(&[target.node]);
    let numbers: HashMap<NodeId, usize> = order.iter().enumerate().map(|(number, &id)| (id, number)).collect();
    let numbered = |id: NodeId| graph[id].derivation().map(|derivation| derivation.map_inputs(|input| numbers[input]));
    if args.json {
        let nodes = order.iter().map(|&id| {
            let node = &graph[id];
            json!({
                "name": node.name,
                "location": node.location.as_ref().map(ToString::to_string),
                "origin": node.origin.as_ref().map(Origin::without_credentials),
                "derivation": numbered(id),
            })
        });
        output::json(&json!({"target": target.name, "options": target.options, "nodes": Vec::from_iter(nodes)}))?;
        return Ok(ExitCode::SUCCESS);
    }
    for &id in &order {
        // A root lists its packages itself.
        if matches!(&graph[id].origin, Some(Origin::Debian(file)) if file.path.ends_with(".deb")) {
            continue;
        }
        let node = &graph[id];
        let kind = node.derivation().map_or("source", |derivation| derivation.operation.label());
        let place = node.location.as_ref().map(|location| format!(", {}", location.with_caller())).unwrap_or_default();
        out!("#{} {} ({kind}{place})", numbers[&id], node.name);
        for line in details(&graph, id, &numbers) {
            out!("    {line}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn details(graph: &Graph, id: NodeId, numbers: &HashMap<NodeId, usize>) -> Vec<String> {
    let node = &graph[id];
    let mut lines = Vec::from_iter(node.origin.iter().map(|origin| format!("from {origin}")));
    let Derivation { operation, inputs } = match &node.work {
        Work::Derive(derivation) => derivation,
        Work::Unavailable(fault) => return vec![fault.message.clone()],
        _ => return lines,
    };
    if *operation == Operation::DebianRoot {
        return vec![inputs.values().map(|&package| graph[package].name.as_str()).collect::<Vec<_>>().join(", ")];
    }
    for (name, input) in inputs {
        let role = match operation {
            Operation::Script(_) if name == input::ROOT => "root".to_owned(),
            Operation::Script(_) => format!("/in/{name}"),
            _ => name.clone(),
        };
        lines.push(format!("{role}: #{} {}", numbers[input], graph[*input].name));
    }
    match operation {
        Operation::Script(script) => {
            lines.extend(script.env.iter().map(|(name, value)| format!("{name}={value}")));
            lines.extend(script.text.trim_matches('\n').lines().map(|line| format!("| {line}")));
        }
        Operation::Fetch(pin) => lines.push(pin.to_string()),
        Operation::Git { commit } => lines.push(format!("commit {commit}")),
        _ => {}
    }
    lines
}
