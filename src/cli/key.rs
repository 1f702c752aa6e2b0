//! `cairn key`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::context::Context;
use crate::model::Fault;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// Write a new private key to this file, for --signing-key, and print its public key
    #[arg(long, value_name = "FILE")]
    new: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let key = match args.new {
        Some(path) => {
            ensure!(
                path.symlink_metadata().is_err(),
                Fault::usage(format!("{} exists", path.display()))
                    .hint("`cairn key --signing-key FILE` prints the public key of a key file")
            );
            Store::create_key_file(&path)?;
            Store::read_key_file(&path)?.public_key()
        }
        None => context.open_store()?.signer()?.public_key(),
    };
    out!("{key}");
    Ok(ExitCode::SUCCESS)
}
