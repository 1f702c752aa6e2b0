//! `cairn install`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use super::session::{BuildArgs, RecipeArgs, Session};
use crate::model::{Fault, Tree};
use crate::store::Access;

#[derive(clap::Args)]
pub struct Args {
    /// A target, built first if need be, or a digest
    target: String,
    /// Created if need be. What it already holds is kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Replace files of the same name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    build: BuildArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (graph, target) = args.recipe.target(&args.target)?;
    let session = Session::open(context, &args.build)?;
    let report = session.build_targets(&graph, std::slice::from_ref(&target))?;
    let tree = &report.resolved[&target.node].output;
    let file_name =
        Path::new(&graph[target.node].name).file_name().context("the target has no name to give its file")?;
    let top = if tree.is_directory() { args.folder.clone() } else { args.folder.join(file_name) };

    // All is checked before anything is written.
    let mut placements: Vec<(PathBuf, Tree)> = Vec::new();
    session.store.walk(tree, |below, entry| {
        let path = if below.0.is_empty() { top.clone() } else { top.join(below.to_path_buf()) };
        if entry.is_directory() && path.is_dir() {
            return Ok(true);
        }
        if let Ok(existing) = path.symlink_metadata() {
            ensure!(
                !existing.is_dir() && !entry.is_directory(),
                "{} is in the way, and is of another kind",
                path.display()
            );
            ensure!(
                args.force,
                Fault::new(format!("{} exists", path.display())).hint("--force replaces existing files")
            );
        }
        placements.push((path, entry.clone()));
        Ok(false)
    })?;
    for (path, entry) in placements {
        // Beside its place and then renamed, so that a running program is replaced whole.
        let folder = std::path::absolute(&path)?.with_file_name("");
        fs_err::create_dir_all(&folder)?;
        let staging = tempfile::Builder::new().prefix(".cairn-").tempdir_in(folder)?;
        session.store.lay_out(&entry, &staging.path().join("new"), Access::Writable, &session.cancel)?;
        fs_err::rename(staging.path().join("new"), path)?;
    }
    out!("{}", top.display());
    Ok(ExitCode::SUCCESS)
}
