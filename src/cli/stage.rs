//! Which derivation `log` and `shell` are asked about.

use anyhow::{Result, anyhow};

use super::session::{RecipeArgs, Session};
use crate::build::{KeptFailure, Report};
use crate::model::{Fault, Graph, NodeId, Operation, input};

#[derive(clap::Args)]
pub struct StageArgs {
    /// A target, or the key that a failure printed. Under a target that failed, the failed derivation is taken
    target: String,
    /// Take the derivation of this name, among those that the target needs
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
}

pub enum Stage {
    Failed(KeptFailure),
    Node { graph: Graph, node: NodeId, plan: Report },
}

impl StageArgs {
    pub fn find(&self, session: &Session) -> Result<Stage> {
        let store = &session.store;
        if let Some(failure) = store.failure_starting_with(&self.target)?.and_then(|key| KeptFailure::find(store, key))
        {
            return Ok(Stage::Failed(failure));
        }
        let is_key = self.target.len() == 12 && self.target.chars().all(|digit| digit.is_ascii_hexdigit());
        let gone = || {
            Fault::new(format!("{} keeps no failure with the key {}", store.root().display(), self.target))
                .hint("a failure stays until the next attempt or gc; build again, or name the target")
        };
        let (graph, target) =
            self.recipe.target(&self.target).map_err(|error| if is_key { gone().into() } else { error })?;
        let top = self.stage.as_ref().map_or(Ok(target.node), |name| named(&graph, target.node, name))?;
        let plan = session.plan(&graph, &[top])?;
        let mut to_run = plan.planned.iter().filter(|planned| self.stage.is_none() || planned.node == top);
        if let Some(failure) = to_run.find_map(|planned| KeptFailure::find(store, planned.derivation.as_ref()?.key())) {
            return Ok(Stage::Failed(failure));
        }
        // `hello.path("bin")` stands for `hello`.
        let mut node = top;
        while let Some(derivation) =
            graph[node].derivation().filter(|derivation| matches!(derivation.operation, Operation::Select { .. }))
        {
            node = derivation.inputs[input::SOURCE];
        }
        if !graph[node].is_script() {
            let fault = Fault::usage(format!("{} is not made by a script", graph[node].name))
                .details(scripts(&graph, top).map(|(name, _)| name.to_owned()));
            return Err(anyhow!(if fault.details.is_empty() {
                fault
            } else {
                fault.hint("choose one of these with --stage")
            }));
        }
        Ok(Stage::Node { graph, node, plan })
    }
}

fn scripts(graph: &Graph, top: NodeId) -> impl Iterator<Item = (&str, NodeId)> {
    graph.closure(&[top]).into_iter().filter(|&id| graph[id].is_script()).map(|id| (graph[id].name.as_str(), id))
}

fn named(graph: &Graph, top: NodeId, name: &str) -> Result<NodeId> {
    let missing = || {
        Fault::usage(format!("the target needs no derivation called `{name}`"))
            .suggest(name, scripts(graph, top).map(|(name, _)| name))
    };
    Ok(scripts(graph, top).find(|(known, _)| *known == name).ok_or_else(missing)?.1)
}
