//! Starlark recipes to a graph of derivations. docs/recipes.md describes the language.

mod derivation;
mod errors;
mod evaluate;
mod files;
mod include;
mod options;
mod sources;
#[allow(unsafe_code, reason = "Starlark derives an unsafe marker trait for every type that it holds")]
mod state;
mod targets;
#[allow(unsafe_code, reason = "as for `state`")]
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

pub use files::{LOCK_FILE, RecipeFile, built_in_lock, read_lock};
pub use options::{OptionKind, RecipeOption};
pub use targets::{DEFAULT_RECIPE, Target};

use crate::model::{Fault, Graph, NodeId};
use crate::source::Request;

/// What one recipe file, with all that it loads, declares.
#[derive(Debug)]
pub struct Recipe {
    pub file: RecipeFile,
    pub targets: BTreeMap<String, NodeId>,
    pub options: BTreeMap<String, RecipeOption>,
    /// The pins that it needs, whether or not a lock file has them.
    pub requests: BTreeSet<Request>,
    /// The pin behind each option that `include` set to a pinned source.
    pub followed: BTreeMap<String, Request>,
}

/// Evaluates recipes into one graph, in which what they have in common appears once.
pub struct Recipes {
    nodes: state::Nodes,
    defines: BTreeMap<String, String>,
    evaluated: Vec<Arc<Recipe>>,
}

impl Recipes {
    /// `defines` are the values given with `-D`.
    pub fn new(defines: BTreeMap<String, String>) -> Self {
        Self { nodes: state::Nodes::default(), defines, evaluated: Vec::new() }
    }

    pub fn recipe(&mut self, file: &RecipeFile) -> Result<Arc<Recipe>> {
        if let Some(known) = self.evaluated.iter().find(|recipe| recipe.file == *file) {
            return Ok(known.clone());
        }
        let recipe = Arc::new(evaluate::evaluate(file, &mut self.nodes, &self.defines)?);
        self.evaluated.push(recipe.clone());
        Ok(recipe)
    }

    /// Fails if a `-D` matched no option of any recipe.
    pub fn finish(self) -> Result<Graph> {
        let known: BTreeSet<&str> =
            self.evaluated.iter().flat_map(|recipe| recipe.options.keys()).map(String::as_str).collect();
        if let Some(name) = self.defines.keys().find(|name| !known.contains(name.as_str())) {
            let fault = Fault::usage(format!("there is no option `{name}`")).suggest(name, known);
            return Err(fault.hint("`cairn list` shows each recipe's options").into());
        }
        Ok(self.nodes.graph)
    }
}
