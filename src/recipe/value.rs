//! The Starlark type `tree`: a node of the graph.

use std::fmt;

use allocative::Allocative;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::eval::Evaluator;
use starlark::values::none::NoneOr;
use starlark::values::{
    NoSerialize, ProvidesStaticType, StarlarkPagablePanic, StarlarkValue, Value, ValueLike, starlark_value,
};
use starlark::{starlark_module, starlark_simple_value};

use super::state::{State, add, derived, name_of};
use crate::model::{NodeId, Operation, TreePath, Work, input};

#[derive(Clone, Copy, Debug, PartialEq, ProvidesStaticType, NoSerialize, StarlarkPagablePanic, Allocative)]
pub(super) struct TreeValue(usize);

starlark_simple_value!(TreeValue);

impl TreeValue {
    pub fn new(id: NodeId) -> Self {
        Self(id.0)
    }

    pub fn id(self) -> NodeId {
        NodeId(self.0)
    }
}

impl fmt::Display for TreeValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::SHOWN)
    }
}

impl TreeValue {
    /// What a tree turns into in a string.
    pub const SHOWN: &str = "<cairn tree>";
}

#[starlark_value(type = "tree")]
impl<'v> StarlarkValue<'v> for TreeValue {
    fn get_methods() -> Option<&'static Methods> {
        Some(METHODS.methods())
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(other.downcast_ref::<Self>() == Some(self))
    }
}

starlark::methods_static!(METHODS = methods);

#[starlark_module]
fn methods(builder: &mut MethodsBuilder) {
    fn path(
        this: &TreeValue,
        path: &str,
        #[starlark(require = named, default = false)] optional: bool,
        eval: &mut Evaluator,
    ) -> anyhow::Result<TreeValue> {
        let path = TreePath::parse(path)?.to_string();
        let name = format!("{}/{path}", name_of(eval, *this));
        add(eval, derived(name, Operation::Select { path, optional }, [(input::SOURCE.to_owned(), *this)]))
    }

    fn local_names(this: &TreeValue, eval: &mut Evaluator) -> anyhow::Result<Vec<String>> {
        let graph = &State::of(eval).nodes.borrow().graph;
        let Work::Local(folder) = &graph[this.id()].work else { return Ok(Vec::new()) };
        let entries = folder.is_dir().then(|| fs_err::read_dir(folder)).transpose()?.into_iter().flatten();
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<anyhow::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn commit(this: &TreeValue, eval: &mut Evaluator) -> anyhow::Result<NoneOr<String>> {
        let (graph, mut id) = (&State::of(eval).nodes.borrow().graph, this.id());
        loop {
            match graph[id].derivation().map(|derivation| (&derivation.operation, &derivation.inputs)) {
                Some((Operation::Git { commit }, _)) => return Ok(NoneOr::Other(commit.clone())),
                Some((Operation::Patch { .. } | Operation::Select { .. }, inputs)) => id = inputs[input::SOURCE],
                _ => return Ok(NoneOr::None),
            }
        }
    }
}
