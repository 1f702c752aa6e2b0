//! `cairn add`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::context::Context;
use crate::model::Fault;
use crate::source::Sources;

#[derive(clap::Args)]
pub struct Args {
    /// Read as `local()` reads it: in a git checkout, without what git ignores
    path: PathBuf,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    ensure!(args.path.exists(), Fault::usage(format!("{} does not exist", args.path.display())));
    let (store, mirrors) = (context.open_store()?, context.mirrors());
    let sources = Sources::without_progress(&store, &mirrors, &context.cancel);
    let tree = sources.local(&std::path::absolute(&args.path)?)?;
    store.keep_as_source(&tree)?;
    out!("{}", tree.digest());
    Ok(ExitCode::SUCCESS)
}
