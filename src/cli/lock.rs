//! `cairn lock`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::apt::PinnedApt;
use super::context::Context;
use super::list::recipe_files;
use super::session::{BuildArgs, RecipeArgs, Session};
use super::write_file::write_whole;
use crate::build::record_download;
use crate::model::Fault;
use crate::recipe::read_lock;
use crate::source::{LockFile, Request, Sources, Update};

#[derive(clap::Args)]
pub struct Args {
    /// A .star file, whose cairn.lock is beside it, or a built-in target, for ./cairn.lock [default: ./build.star]
    #[arg(value_name = "RECIPE")]
    recipes: Vec<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// Move existing pins too: those of the named options, packages or URLs, or else all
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
    for recipe in &evaluated {
        requests.entry(recipe.file.lock_path()).or_default().extend(recipe.requests.iter().cloned());
    }
    let update = match args.update {
        None if args.prune => Update::Prune,
        None => Update::Nothing,
        Some(names) if names.is_empty() => Update::Everything,
        Some(names) => {
            let requests_of = |name: &String| {
                Vec::from_iter(evaluated.iter().filter_map(|recipe| recipe.followed.get(name).cloned()))
            };
            let exact = names.iter().flat_map(requests_of).collect();
            Update::Only(names.into_iter().filter(|name| requests_of(name).is_empty()).collect(), exact)
        }
    };
    for (path, requests) in requests {
        for change in relock(context, &path, &read_lock(&path)?, &requests, &update)? {
            out!("{change}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes `existing` to `path`, with the pins that `requests` need, and gives the changes.
pub fn relock(
    context: &Context,
    path: &Path,
    existing: &LockFile,
    requests: &BTreeSet<Request>,
    update: &Update,
) -> Result<Vec<String>> {
    let session = Session::open(context, &BuildArgs::default())?;
    let sources = Sources::without_progress(&session.store, &session.mirrors, &session.cancel);
    let relocked = sources.lock(existing, requests, update, &PinnedApt::new(&session))?;
    for (sha256, file) in relocked.downloads {
        record_download(&session.store, sha256, file)?;
    }
    let text = relocked.lock.render();
    if std::fs::read_to_string(path).is_ok_and(|old| old == text) {
        note!("{} is up to date", path.display());
    } else {
        write_whole(path, |file| Ok(file.write_all(text.as_bytes())?))?;
        note!("wrote {}", path.display());
    }
    Ok(relocked.changes)
}
