//! `cairn lock`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::context::Context;
use super::list::recipe_files;
use super::session::RecipeArgs;
use crate::build::record_download;
use crate::model::Fault;
use crate::recipe::read_lock;
use crate::source::{Request, Sources, Update};

#[derive(clap::Args)]
pub struct Args {
    /// A .star file, whose cairn.lock is beside it, or a built-in target, for ./cairn.lock [default: ./build.star]
    #[arg(value_name = "RECIPE")]
    recipes: Vec<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// Move existing pins too: those of the named packages or URLs, or else all
    #[arg(long, num_args = 0.., value_name = "NAME")]
    update: Option<Vec<String>>,
    /// Drop the pins that these recipes, with these options, do not ask for
    #[arg(long, conflicts_with = "update")]
    prune: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let files = recipe_files(&args.recipes)?;
    ensure!(!files.is_empty(), Fault::usage("there is no build.star here").hint("name a recipe: cairn lock FILE.star"));
    let (_, evaluated): (_, Vec<_>) =
        args.recipe.evaluate(|recipes| files.iter().map(|file| recipes.recipe(file)).collect())?;
    let mut requests: BTreeMap<PathBuf, BTreeSet<Request>> = BTreeMap::new();
    for recipe in evaluated {
        requests.entry(recipe.file.lock_path()).or_default().extend(recipe.requests.iter().cloned());
    }
    let update = match args.update {
        None if args.prune => Update::Prune,
        None => Update::Nothing,
        Some(names) if names.is_empty() => Update::Everything,
        Some(names) => Update::Only(names),
    };
    let (store, mirrors) = (context.open_store()?, context.mirrors());
    let sources = Sources { store: &store, mirrors: &mirrors, cancel: &context.cancel, progress: &|_, _| () };
    for (path, requests) in requests {
        let relocked = sources.lock(&read_lock(&path)?, &requests, &update)?;
        for (sha256, file) in relocked.downloads {
            record_download(&store, sha256, file)?;
        }
        for change in &relocked.changes {
            out!("{change}");
        }
        let text = relocked.lock.render();
        if std::fs::read_to_string(&path).is_ok_and(|old| old == text) {
            note!("{} is up to date", path.display());
        } else {
            replace_file(&path, &text)?;
            note!("wrote {}", path.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// An interrupt must not leave half a lock file: its pins may not be there to get again.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    let path = std::path::absolute(path)?;
    let mut file =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(path.with_file_name(""))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
