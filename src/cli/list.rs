//! `cairn list`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::output;
use super::session::RecipeArgs;
use crate::model::Fault;
use crate::recipe::{OptionKind, RecipeFile, RecipeOption};

#[derive(clap::Args)]
pub struct Args {
    /// A .star file or a built-in target [default: ./build.star if there is one, else the built-in recipes]
    #[arg(value_name = "RECIPE")]
    recipes: Vec<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// List the built-in recipes too
    #[arg(long)]
    built_in: bool,
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

/// The recipe that each of `names` stands for.
pub fn recipe_files(names: &[String]) -> Result<Vec<RecipeFile>> {
    let file = |name: &String| {
        let unknown = || {
            Fault::usage(format!("`{name}` is neither a .star file nor a built-in target"))
                .hint("`cairn list --built-in` shows those")
        };
        Ok(RecipeFile::named_by(name).ok_or_else(unknown)?)
    };
    if names.is_empty() {
        Ok(Vec::from_iter(RecipeFile::in_working_folder()))
    } else {
        names.iter().map(file).collect()
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut files = recipe_files(&args.recipes)?;
    if files.is_empty() || args.built_in {
        files.extend(RecipeFile::built_ins());
    }
    let (_, evaluated): (_, Vec<_>) =
        args.recipe.evaluate(|recipes| files.iter().map(|file| recipes.recipe(file)).collect())?;
    let mut listed = Vec::new();
    for recipe in evaluated {
        let targets: Vec<String> = recipe.targets.keys().map(|name| recipe.file.spelling(name)).collect();
        if args.json {
            listed.push(json!({"recipe": recipe.file.to_string(), "targets": targets, "options": recipe.options}));
            continue;
        }
        out!("{}", recipe.file);
        for target in targets {
            out!("  {target}");
        }
        for (name, option) in &recipe.options {
            out!("  -D {name}={}", placeholder(option));
            let default = (!option.default.is_empty()).then(|| format!(" [default: {}]", option.default));
            out!("      {}", format!("{}{}", option.help, default.unwrap_or_default()).trim());
        }
    }
    if args.json {
        output::json(&listed)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn placeholder(option: &RecipeOption) -> String {
    match option.kind {
        OptionKind::List if !option.choices.is_empty() => option.choices.join(","),
        _ if !option.choices.is_empty() => option.choices.join("|"),
        OptionKind::Bool => "true|false".into(),
        OptionKind::Int => "NUMBER".into(),
        OptionKind::String => "TEXT".into(),
        OptionKind::List => "LIST".into(),
        OptionKind::Tree => "PATH|DIGEST".into(),
    }
}
