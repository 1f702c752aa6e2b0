//! Options: what recipes declare and `-D` sets.

use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneOr;
use starlark::values::{Heap, UnpackValue, Value};

use super::include::Setting;
use super::sources::remote_tree;
use super::state::{State, add, name_of};
use super::value::TreeValue;
use crate::model::{Fault, Node, Origin, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OptionKind {
    Bool,
    Int,
    String,
    List,
    Tree,
}

/// Values are in the form that `-D` takes. They are published in provenance, so URLs have no credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RecipeOption {
    pub kind: OptionKind,
    pub default: String,
    pub value: String,
    pub choices: Vec<String>,
    pub help: String,
}

#[starlark_module]
pub(super) fn functions(builder: &mut GlobalsBuilder) {
    fn option<'v>(
        name: &str,
        #[starlark(default = NoneOr::None)] default: NoneOr<Value<'v>>,
        #[starlark(default = "")] help: &str,
        #[starlark(require = named, default = UnpackListOrTuple::default())] choices: UnpackListOrTuple<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let default = default.into_option().unwrap_or_else(Value::new_none);
        let kind = describe(default)?.0;
        let choices: Vec<String> = choices.items.iter().map(|choice| choice.to_str()).collect();
        let state = State::of(eval);
        let default = match state.settings.borrow().get(name) {
            Some(Setting::Plain(given, words)) if *given == kind => {
                parse(kind, words, &choices, eval.heap()).with_context(|| format!("the option `{name}`"))?
            }
            Some(_) => bail!("the option `{name}` takes {}", kind.in_words()),
            None => default,
        };
        let value = match state.defines.get(name) {
            Some(text) => parse(kind, &words_of(kind, text), &choices, eval.heap())
                .with_context(|| format!("-D {name}={text}"))?,
            None => default,
        };
        let [default, shown] =
            [describe(default)?.1, describe(value)?.1].map(|words| Origin::public_text(&words.join(" ")));
        declare(state, name, RecipeOption { kind, default, value: shown, choices, help: help.to_owned() })?;
        Ok(value)
    }

    fn tree_option(
        name: &str,
        #[starlark(default = "")] help: &str,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneOr<TreeValue>> {
        let state = State::of(eval);
        let value = state.defines.get(name).cloned().unwrap_or_default();
        let set = match state.settings.borrow().get(name) {
            Some(Setting::Tree(tree)) => Some(*tree),
            Some(_) => bail!("the option `{name}` takes {}", OptionKind::Tree.in_words()),
            None => None,
        };
        let default = set.map(|tree| name_of(eval, tree)).unwrap_or_default();
        // `-D NAME=` takes away what a recipe set.
        let set = set.filter(|_| !state.defines.contains_key(name));
        let is_remote = value.contains("://");
        let shown = match value.rsplit_once('#') {
            _ if set.is_some() => default.clone(),
            _ if !is_remote => value.clone(),
            Some((url, pin)) => format!("{}#{pin}", Origin::public_url(url)),
            None => Origin::public_url(&value),
        };
        let option = RecipeOption {
            kind: OptionKind::Tree,
            default,
            value: shown.clone(),
            choices: Vec::new(),
            help: help.to_owned(),
        };
        declare(state, name, option)?;
        if value.is_empty() {
            return Ok(NoneOr::from_option(set));
        }
        if is_remote {
            return remote_tree(eval, &value).with_context(|| format!("-D {name}={shown}")).map(NoneOr::Other);
        }
        let work = match value.parse() {
            _ if Path::new(&value).exists() => Work::Local(std::path::absolute(&value)?),
            Ok(digest) => Work::Digest(digest),
            Err(_) => bail!("-D {name}={value}: there is no such file or folder, and it is not a digest"),
        };
        let origin = Origin::Supplied { option: name.to_owned(), value };
        add(eval, Node { origin: Some(origin), ..Node::new(name, work) }).map(NoneOr::Other)
    }
}

fn declare(state: &State, name: &str, option: RecipeOption) -> Result<()> {
    ensure!(!name.is_empty() && !name.contains('='), "{name:?} cannot name an option");
    match state.options.borrow_mut().entry(name.to_owned()) {
        Entry::Vacant(entry) => drop(entry.insert(option)),
        Entry::Occupied(entry) => ensure!(
            (entry.get().kind, &entry.get().default) == (option.kind, &option.default),
            "the option `{name}` is already declared, with another default"
        ),
    }
    Ok(())
}

impl OptionKind {
    fn in_words(self) -> &'static str {
        match self {
            Self::Bool => "True or False",
            Self::Int => "a whole number",
            Self::String => "a string",
            Self::List => "a list of strings",
            Self::Tree => "a tree, such as local(\"folder\")",
        }
    }
}

/// A value's kind and its text: one word, unless it is a list.
pub(super) fn describe(value: Value) -> Result<(OptionKind, Vec<String>)> {
    Ok(if let Some(flag) = value.unpack_bool() {
        (OptionKind::Bool, vec![flag.to_string()])
    } else if let Some(number) = value.unpack_i32() {
        (OptionKind::Int, vec![number.to_string()])
    } else if value.is_none() || value.unpack_str().is_some() {
        (OptionKind::String, vec![value.unpack_str().unwrap_or_default().to_owned()])
    } else if let Some(list) = UnpackListOrTuple::<String>::unpack_value_opt(value) {
        (OptionKind::List, list.items)
    } else {
        bail!("an option's default is a bool, an int, a string or a list of strings, not {value}")
    })
}

/// What `-D` gave, as [`describe`] would.
fn words_of(kind: OptionKind, text: &str) -> Vec<String> {
    if kind != OptionKind::List {
        return vec![text.to_owned()];
    }
    // Flags such as -Wl,-z,now keep their commas; lists of names may be written with them.
    let words = text
        .split_whitespace()
        .flat_map(|word| if word.starts_with('-') { vec![word] } else { word.split([',', ';']).collect() });
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn parse<'v>(kind: OptionKind, words: &[String], choices: &[String], heap: Heap<'v>) -> Result<Value<'v>> {
    for word in words.iter().filter(|_| kind != OptionKind::Bool && !choices.is_empty()) {
        let fault = || {
            Fault::usage(format!("`{word}` is not one of {}", choices.join(", ")))
                .suggest(word, choices.iter().map(String::as_str))
        };
        ensure!(choices.contains(word), fault());
    }
    Ok(match kind {
        OptionKind::Bool => match words[0].to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Value::new_bool(true),
            "false" | "no" | "off" | "0" => Value::new_bool(false),
            _ => bail!("expected true or false"),
        },
        OptionKind::Int => heap.alloc(words[0].parse::<i32>().ok().context("expected a whole number")?),
        OptionKind::String | OptionKind::Tree => heap.alloc(words[0].as_str()),
        OptionKind::List => heap.alloc(words.to_vec()),
    })
}
