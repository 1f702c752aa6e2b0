//! Running a recipe file and those that it loads.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use starlark::environment::{FrozenModule, GlobalsBuilder, LibraryExtension, Module};
use starlark::eval::{Evaluator, FileLoader};
use starlark::syntax::{AstModule, Dialect};
use starlark::values::FrozenHeapName;

use super::files::RecipeFile;
use super::include::Setting;
use super::state::{Nodes, State};
use super::value::TreeValue;
use super::{Recipe, derivation, errors, include, options, sources};
use crate::model::{Fault, NodeId};

/// Calls and loop turns in one file: a few seconds' worth, and far more than any real recipe takes.
const MAX_TICKS: u64 = 50_000_000;
const MAX_HEAP: usize = 256 << 20;

pub(super) fn evaluate(file: &RecipeFile, nodes: &mut Nodes, defines: &BTreeMap<String, String>) -> Result<Recipe> {
    use LibraryExtension::{Filter, Json, Map, Partial, SetType, StructType};
    let state = State {
        file: file.clone(),
        defines: defines.clone(),
        nodes: RefCell::new(std::mem::take(nodes)),
        options: RefCell::default(),
        requests: RefCell::default(),
        locks: OnceCell::new(),
        pinned_by: RefCell::default(),
        settings: RefCell::default(),
        included: RefCell::default(),
        globals: GlobalsBuilder::extended_by(&[StructType, Map, Filter, Partial, Json, SetType])
            .with(derivation::functions)
            .with(sources::functions)
            .with(options::functions)
            .with(include::functions)
            .build(),
        loaded: RefCell::default(),
        loading: RefCell::default(),
    };
    let module = state.load(file);
    *nodes = state.nodes.into_inner();
    let mut targets = state.included.into_inner();
    targets.extend(targets_of(&module?));
    let pinned_by = state.pinned_by.into_inner();
    let followed = state.settings.into_inner().into_iter().filter_map(|(name, setting)| match setting {
        Setting::Tree(tree) => Some((name, pinned_by.get(&tree.id())?.clone())),
        Setting::Plain(..) => None,
    });
    Ok(Recipe {
        file: file.clone(),
        targets,
        options: state.options.into_inner(),
        requests: state.requests.into_inner(),
        followed: followed.collect(),
    })
}

pub(super) fn targets_of(module: &FrozenModule) -> BTreeMap<String, NodeId> {
    let targets = module.names().filter_map(|name| {
        let value = module.get(name.as_str()).ok()?;
        Some((name.as_str().to_owned(), TreeValue::from_value(value.value())?.id()))
    });
    targets.collect()
}

impl State {
    pub fn load(&self, file: &RecipeFile) -> Result<FrozenModule> {
        let identity = file.identity();
        if let Some(module) = self.loaded.borrow().get(&identity) {
            return Ok(module.clone());
        }
        ensure!(
            !self.loading.borrow().contains(&identity),
            Fault::usage(format!("{file} loads itself, directly or through other files"))
        );
        let text = file.read()?;
        self.loading.borrow_mut().push(identity.clone());
        let module = self.run(file, text).map_err(|error| errors::fault(&error))?;
        self.loading.borrow_mut().pop();
        self.loaded.borrow_mut().insert(identity, module.clone());
        Ok(module)
    }

    fn run(&self, file: &RecipeFile, text: String) -> starlark::Result<FrozenModule> {
        let dialect = Dialect {
            enable_top_level_stmt: true,
            enable_f_strings: true,
            enable_keyword_only_arguments: true,
            ..Dialect::Standard
        };
        let ast = AstModule::parse(&file.to_string(), text, &dialect)?;
        let loader = Loader { state: self, from: file };
        Module::with_temp_heap(|module| {
            let mut eval = Evaluator::new(&module);
            eval.extra = Some(self);
            eval.set_loader(&loader);
            eval.set_max_tick_count(MAX_TICKS)?;
            eval.set_max_heap_size(MAX_HEAP)?;
            eval.eval_module(ast, &self.globals)?;
            drop(eval);
            Ok(module.freeze_named(FrozenHeapName::User(Box::new(file.to_string())))?)
        })
    }
}

struct Loader<'a> {
    state: &'a State,
    from: &'a RecipeFile,
}

impl FileLoader for Loader<'_> {
    fn load(&self, path: &str) -> starlark::Result<FrozenModule> {
        self.state.load(&self.from.sibling(path)).map_err(starlark::Error::new_other)
    }
}
