//! `cairn serve`

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};

use super::caches::read_token;
use super::context::Context;
use super::output;
use crate::cache;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Anyone who can connect can read all of the store. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8477")]
    listen: SocketAddr,
    /// Take uploads from those who send the token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let token = args.token_file.as_deref().map(read_token).transpose()?;
    let store = context.open_store()?;
    let listener = TcpListener::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let url = format!("http://{}", listener.local_addr()?);
    note!(
        "serving {}, {}; use it with --cache {url} --trust {}",
        store.root().display(),
        if token.is_some() { "with uploads" } else { "read-only" },
        store.signer()?.public_key()
    );
    out!("{url}");
    let warn = Box::new(|text: String| output::write_note(&output::warning(&text)));
    cache::serve(store, listener, token.as_deref(), &context.cancel, warn)?;
    Ok(ExitCode::SUCCESS)
}
