//! `include`: another recipe's targets, with other defaults for its options.

use anyhow::{Result, bail, ensure};
use starlark::collections::SmallMap;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value;
use starlark::values::structs::AllocStruct;

use super::evaluate::targets_of;
use super::files::BUILT_IN;
use super::options::{OptionKind, describe};
use super::state::{State, calling_file};
use super::value::TreeValue;
use crate::model::Fault;

/// An option's default, as an including recipe gave it.
#[derive(Clone)]
pub(super) enum Setting {
    Tree(TreeValue),
    /// One word, unless it is a list.
    Plain(OptionKind, Vec<String>),
}

#[starlark_module]
pub(super) fn functions(builder: &mut GlobalsBuilder) {
    fn include<'v>(
        #[starlark(require = pos)] path: &str,
        #[starlark(kwargs)] options: SmallMap<String, Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (state, file) = (State::of(eval), calling_file(eval).sibling(path));
        for (name, &value) in &options {
            ensure!(
                !state.options.borrow().contains_key(name),
                Fault::usage(format!("the option `{name}` has been read already, so it can no longer be set"))
                    .hint("call include() once, and before any load() of a file that has this option")
            );
            state.settings.borrow_mut().insert(name.clone(), setting(name, value)?);
        }
        let targets = targets_of(&state.load(&file).map_err(blame_caller)?);
        let declared = state.options.borrow();
        if let Some(name) = options.keys().find(|name| !declared.contains_key(*name)) {
            bail!(
                Fault::usage(format!("{file} has no option `{name}`"))
                    .suggest(name, declared.keys().map(String::as_str))
            );
        }
        state.included.borrow_mut().extend(targets.clone());
        Ok(eval.heap().alloc(AllocStruct(targets.into_iter().map(|(name, id)| (name, TreeValue::new(id))))))
    }
}

/// A built-in recipe that refuses its options is not where the mistake was made.
fn blame_caller(error: anyhow::Error) -> Fault {
    let mut fault = Fault::of(&error);
    if let Some(location) = fault.location.take_if(|location| location.file.starts_with(BUILT_IN)) {
        fault.details = vec![format!("raised in {location}")];
    }
    fault
}

fn setting(name: &str, value: Value) -> Result<Setting> {
    match (TreeValue::from_value(value), describe(value)) {
        (Some(&tree), _) => Ok(Setting::Tree(tree)),
        (None, Ok((kind, words))) => Ok(Setting::Plain(kind, words)),
        (None, Err(_)) => bail!("`{name}` must be a tree, a bool, an int, a string or a list of strings, not {value}"),
    }
}
