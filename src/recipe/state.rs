//! What the recipe functions share during one evaluation.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};
use starlark::codemap::FileSpan;
use starlark::environment::{FrozenModule, Globals};
use starlark::eval::Evaluator;
use starlark::values::ProvidesStaticType;

use super::files::{self, BUILT_IN, RecipeFile};
use super::include::Setting;
use super::options::RecipeOption;
use super::value::TreeValue;
use crate::model::{Derivation, Graph, Limits, Location, Node, NodeId, Operation, Origin, Work};
use crate::source::{LockFile, Request};

const MAX_NODES: usize = 1_000_000;

/// A graph in which equal nodes are one.
#[derive(Default)]
pub(super) struct Nodes {
    pub graph: Graph,
    ids: HashMap<(String, Work, Option<Origin>, Limits), NodeId>,
}

impl Nodes {
    pub fn intern(&mut self, node: Node) -> NodeId {
        let identity = (node.name.clone(), node.work.clone(), node.origin.clone(), node.limits);
        *self.ids.entry(identity).or_insert_with(|| self.graph.add(node))
    }
}

#[derive(ProvidesStaticType)]
pub(super) struct State {
    pub file: RecipeFile,
    pub defines: BTreeMap<String, String>,
    pub nodes: RefCell<Nodes>,
    pub options: RefCell<BTreeMap<String, RecipeOption>>,
    pub requests: RefCell<BTreeSet<Request>>,
    /// The recipe's own, then the built-in one. Read on first use.
    pub locks: OnceCell<[LockFile; 2]>,
    /// The request that each followed source was pinned by.
    pub pinned_by: RefCell<HashMap<NodeId, Request>>,
    pub settings: RefCell<BTreeMap<String, Setting>>,
    /// The targets of included recipes.
    pub included: RefCell<BTreeMap<String, NodeId>>,
    pub globals: Globals,
    pub loaded: RefCell<HashMap<RecipeFile, FrozenModule>>,
    pub loading: RefCell<Vec<RecipeFile>>,
}

impl State {
    pub fn of<'a>(eval: &Evaluator<'_, 'a, '_>) -> &'a Self {
        eval.extra.and_then(|extra| extra.downcast_ref()).expect("every evaluator is given the state")
    }

    pub fn note_pinned(&self, tree: TreeValue, request: Option<Request>) -> TreeValue {
        self.pinned_by.borrow_mut().extend(request.map(|request| (tree.id(), request)));
        tree
    }

    /// Notes that the recipe needs `request`, and looks it up with `find`.
    pub fn pin<T>(&self, request: Request, find: impl Fn(&LockFile) -> Result<Option<T>>) -> Result<Option<T>> {
        self.requests.borrow_mut().insert(request);
        let locks = match self.locks.get() {
            Some(locks) => locks,
            None => {
                let locks = [files::read_lock(&self.file.lock_path())?, files::built_in_lock()?];
                self.locks.get_or_init(|| locks)
            }
        };
        locks.iter().find_map(|lock| find(lock).transpose()).transpose()
    }
}

/// Adds a node, placed at the line of the user's own recipe that led to it.
pub(super) fn add(eval: &Evaluator, node: Node) -> Result<TreeValue> {
    // Only the whole stack shows the calls that Starlark has inlined.
    let stack = eval.call_stack();
    let spans = Vec::from_iter(stack.frames.iter().rev().filter_map(|frame| frame.location.as_ref()));
    let blamed = spans.iter().position(|span| !span.filename().starts_with(BUILT_IN)).unwrap_or(0);
    let location = spans[blamed..].split_first().map(|(span, callers)| Location {
        caller: callers.last().map(|caller| Box::new(location(caller))),
        ..location(span)
    });
    let mut nodes = State::of(eval).nodes.borrow_mut();
    ensure!(nodes.graph.len() < MAX_NODES, "a recipe may make at most {MAX_NODES} derivations");
    Ok(TreeValue::new(nodes.intern(Node { location, ..node })))
}

pub(super) fn derived(
    name: impl Into<String>,
    operation: Operation,
    inputs: impl IntoIterator<Item = (String, TreeValue)>,
) -> Node {
    let inputs = inputs.into_iter().map(|(name, tree)| (name, tree.id())).collect();
    Node::new(name, Work::Derive(Derivation { operation, inputs }))
}

pub(super) fn name_of(eval: &Evaluator, tree: TreeValue) -> String {
    State::of(eval).nodes.borrow().graph[tree.id()].name.clone()
}

/// The file in which the function now running was called.
pub(super) fn calling_file(eval: &Evaluator) -> RecipeFile {
    let mut spans = (0..eval.call_stack_count()).filter_map(|depth| eval.call_stack_nth_location(depth));
    spans.next().map_or_else(|| State::of(eval).file.clone(), |span| RecipeFile::parse(span.filename()))
}

pub(super) fn location(span: &FileSpan) -> Location {
    Location { file: span.filename().to_owned(), line: span.resolve_span().begin.line + 1, caller: None }
}
