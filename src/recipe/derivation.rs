//! The recipe functions that make trees out of other trees.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::dict::UnpackDictEntries;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneOr;
use starlark::values::{UnpackValue, Value};

use super::state::{add, derived, name_of};
use super::value::TreeValue;
use crate::model::{Fault, Limits, Name, Node, Operation, Script, TreePath, input, this_platform};

const MAX_NAME_LENGTH: usize = 200;

#[starlark_module]
pub(super) fn functions(builder: &mut GlobalsBuilder) {
    #[allow(clippy::too_many_arguments)]
    fn derivation<'v>(
        #[starlark(require = named)] name: &str,
        #[starlark(require = named)] root: &'v TreeValue,
        #[starlark(require = named)] script: &str,
        #[starlark(require = named, default = UnpackDictEntries::default())] inputs: UnpackDictEntries<
            &'v str,
            Value<'v>,
        >,
        #[starlark(require = named, default = UnpackDictEntries::default())] env: UnpackDictEntries<&'v str, Value<'v>>,
        #[starlark(require = named, default = false)] fixed_addresses: bool,
        #[starlark(require = named, default = true)] reproducible: bool,
        #[starlark(require = named, default = NoneOr::None)] cores: NoneOr<u32>,
        #[starlark(require = named, default = NoneOr::None)] memory: NoneOr<&str>,
        #[starlark(require = named, default = NoneOr::None)] timeout: NoneOr<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        ensure!(
            (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.contains(char::is_control),
            "a derivation's name is one line of 1 to {MAX_NAME_LENGTH} bytes, not {name:?}"
        );
        check_text("the script", script)?;
        let mut trees = vec![(input::ROOT.to_owned(), *root)];
        for (name, value) in inputs.entries {
            Name::new(name)
                .with_context(|| format!("an input appears as /in/NAME, so it cannot be called {name:?}"))?;
            trees.push((name.to_owned(), tree_from(value, &format!("the input `{name}`"))?));
        }
        let script = Script {
            text: script.to_owned(),
            env: environment(env.entries)?,
            platform: this_platform(),
            fixed_addresses,
            reproducible,
        };
        let limits = limits(cores.into_option(), memory.into_option(), timeout.into_option())?;
        add(eval, Node { limits, ..derived(name, Operation::Script(script), trees) })
    }

    fn unpack(archive: &TreeValue, eval: &mut Evaluator) -> anyhow::Result<TreeValue> {
        unpacked(eval, *archive)
    }

    fn patch<'v>(
        source: &'v TreeValue,
        patches: Value<'v>,
        #[starlark(require = named, default = 1)] strip: u32,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let patches = UnpackListOrTuple::<Value>::unpack_value_opt(patches).map_or(vec![patches], |list| list.items);
        if patches.is_empty() {
            return Ok(*source);
        }
        let mut inputs = vec![(input::SOURCE.to_owned(), *source)];
        for (index, patch) in patches.into_iter().enumerate() {
            inputs.push((input::numbered(index), tree_from(patch, "a patch")?));
        }
        add(eval, derived(name_of(eval, *source), Operation::Patch { strip }, inputs))
    }

    fn tree<'v>(
        entries: UnpackDictEntries<&'v str, Value<'v>>,
        #[starlark(require = named, default = "tree")] name: &str,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<TreeValue> {
        let mut inputs = Vec::new();
        for (path, value) in entries.entries {
            TreePath::parse(path)?;
            inputs.push((path.to_owned(), tree_from(value, &format!("the entry `{path}`"))?));
        }
        add(eval, derived(name, Operation::Assemble, inputs))
    }

    fn shell_quote<'v>(words: Value<'v>) -> anyhow::Result<String> {
        // Not a library's minimal quoting, which may change between versions: this text is in keys.
        let quote = |word: &String| {
            let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+.,/:@%".contains(c));
            if plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        Ok(strings(words, "what is quoted")?.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

pub(super) fn unpacked(eval: &Evaluator, archive: TreeValue) -> Result<TreeValue> {
    add(eval, derived(name_of(eval, archive), Operation::Unpack, [(input::SOURCE.to_owned(), archive)]))
}

/// A string, or a list of them.
pub(super) fn strings(value: Value, what: &str) -> Result<Vec<String>> {
    let list = || UnpackListOrTuple::<String>::unpack_value_opt(value).map(|list| list.items);
    value
        .unpack_str()
        .map(|one| vec![one.to_owned()])
        .or_else(list)
        .with_context(|| format!("{what} must be a string or a list of strings, not {value}"))
}

fn tree_from(value: Value, what: &str) -> Result<TreeValue> {
    TreeValue::from_value(value).copied().ok_or_else(|| {
        let fault = Fault::usage(format!("{what} must be a tree, not a {}", value.get_type()));
        if value.unpack_str().is_some() {
            fault.hint(format!("for a file or folder, write local({value})"))
        } else {
            fault
        }
        .into()
    })
}

fn check_text(what: &str, text: &str) -> Result<()> {
    ensure!(!text.contains('\0'), "{what} holds a NUL byte");
    ensure!(
        !text.contains(TreeValue::SHOWN),
        Fault::usage(format!("{what} has a tree written into its text"))
            .hint("list the tree in `inputs`, and refer to it as /in/NAME")
    );
    Ok(())
}

fn environment(entries: Vec<(&str, Value)>) -> Result<BTreeMap<String, String>> {
    let checked = entries.into_iter().map(|(name, value)| {
        ensure!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} cannot name an environment variable");
        ensure!(name != "CAIRN_JOBS", "CAIRN_JOBS is set by cairn; use `cores` to limit it");
        let Some(text) = value.unpack_str() else {
            bail!("the value of {name} in `env` must be a string, not a {}", value.get_type())
        };
        check_text(&format!("the value of {name}"), text)?;
        Ok((name.to_owned(), text.to_owned()))
    });
    checked.collect()
}

fn limits(cores: Option<u32>, memory: Option<&str>, timeout: Option<Value>) -> Result<Limits> {
    ensure!(cores != Some(0), "`cores` must be at least 1");
    let size = |text: &str| {
        text.parse::<bytesize::ByteSize>().map_err(|_| anyhow!("`memory` must be a size such as \"4G\", not {text:?}"))
    };
    let duration = |value: Value| {
        let text = value.unpack_i32().map_or_else(|| value.to_str(), |seconds| format!("{seconds}s"));
        humantime::parse_duration(&text)
            .map_err(|_| anyhow!("`timeout` must be seconds, or a time such as \"30m\", not {value}"))
    };
    Ok(Limits {
        cores: cores.map(|cores| cores as usize),
        memory: memory.map(size).transpose()?.map(|size| size.as_u64()),
        timeout: timeout.map(duration).transpose()?,
    })
}
