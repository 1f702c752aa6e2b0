//! From what a user types to a node of the graph.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Recipe, RecipeFile, Recipes};
use crate::model::{Fault, Node, NodeId, Origin, Work};

pub const DEFAULT_RECIPE: &str = "build.star";

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub node: NodeId,
    /// Every option of its recipe, with its value.
    pub options: BTreeMap<String, String>,
}

impl RecipeFile {
    /// ./build.star, if there is one.
    pub fn in_working_folder() -> Option<Self> {
        Path::new(DEFAULT_RECIPE).exists().then(|| Self::Disk(DEFAULT_RECIPE.into()))
    }

    /// The recipe that `text` names: a file, with or without a target, or a built-in target.
    pub fn named_by(text: &str) -> Option<Self> {
        let file = text.rsplit_once(':').map_or(text, |(file, _)| file);
        if file.ends_with(".star") { Some(Self::parse(file)) } else { Self::built_in_with(text) }
    }

    /// The built-in recipe whose name is the longest start of `target`.
    fn built_in_with(target: &str) -> Option<Self> {
        let target = format!("{}-", target.replace('_', "-"));
        let fits = |file: &Self| file.stem().is_some_and(|stem| target.starts_with(&format!("{stem}-")));
        Self::built_ins().filter(fits).max_by_key(|file| file.stem().map(str::len))
    }

    fn stem(&self) -> Option<&str> {
        match self {
            Self::BuiltIn(path) => path.strip_suffix(".star"),
            Self::Disk(_) => None,
        }
    }

    /// The shortest way to type the target that this file binds to `name`.
    pub fn spelling(&self, name: &str) -> String {
        match self {
            Self::Disk(path) if path == Path::new(DEFAULT_RECIPE) => name.to_owned(),
            _ if Self::built_in_with(name).as_ref() == Some(self) => name.replace('_', "-"),
            _ => format!("{self}:{name}"),
        }
    }
}

impl Recipe {
    /// A hyphen stands for an underscore, which Starlark's names cannot have.
    fn target(&self, name: &str) -> Option<Target> {
        let (bound, &node) = self.targets.get_key_value(&name.replace('-', "_"))?;
        let name = if self.file.stem().is_some() { bound.replace('_', "-") } else { bound.clone() };
        Some(Target {
            name,
            node,
            options: self.options.iter().map(|(name, option)| (name.clone(), option.value.clone())).collect(),
        })
    }
}

impl Recipes {
    /// `text` is `FILE.star:NAME`, a name in ./build.star, a built-in target, or the digest of stored content.
    pub fn target(&mut self, text: &str) -> Result<Target> {
        if let Ok(digest) = text.parse() {
            let origin = Origin::Supplied { option: "target".into(), value: text.into() };
            let node = self.nodes.intern(Node { origin: Some(origin), ..Node::new(text, Work::Digest(digest)) });
            return Ok(Target { name: text.to_owned(), node, options: BTreeMap::new() });
        }
        if let Some((file, name)) = text.rsplit_once(':') {
            let recipe = self.recipe(&RecipeFile::parse(file))?;
            let missing = || {
                Fault::usage(format!("{file} has no target `{name}`"))
                    .suggest(name, recipe.targets.keys().map(String::as_str))
            };
            return recipe
                .target(name)
                .ok_or_else(|| missing().hint(format!("`cairn list {file}` shows its targets")).into());
        }
        if text.ends_with(".star") {
            return Err(Fault::usage(format!("{text} is a recipe, not a target"))
                .hint(format!("write {text}:NAME; `cairn list {text}` shows the names"))
                .into());
        }
        for file in RecipeFile::in_working_folder().into_iter().chain(RecipeFile::built_in_with(text)) {
            if let Some(target) = self.recipe(&file)?.target(text) {
                return Ok(target);
            }
        }
        Err(self.no_such_target(text).into())
    }

    fn no_such_target(&self, text: &str) -> Fault {
        let mut known: Vec<String> =
            RecipeFile::built_ins().filter_map(|file| file.stem().map(str::to_owned)).collect();
        known.extend(
            self.evaluated.iter().flat_map(|recipe| recipe.targets.keys().map(|name| recipe.file.spelling(name))),
        );
        let searched = if RecipeFile::in_working_folder().is_some() {
            "in build.star or built in"
        } else {
            "built in, and no build.star here"
        };
        Fault::usage(format!("there is no target `{text}` {searched}"))
            .suggest(text, known.iter().map(String::as_str))
            .hint("`cairn list` shows the targets")
    }
}
