//! `cairn log`

use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use super::session::{BuildArgs, Session};
use super::stage::{Stage, StageArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stage: StageArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let session = Session::open(context, &BuildArgs::default())?;
    match args.stage.find(&session)? {
        Stage::Failed(failure) => print(fs_err::File::open(failure.log)?)?,
        Stage::Node { graph, node, plan } => {
            let name = &graph[node].name;
            let receipt = plan.resolved.get(&node).and_then(|resolved| resolved.receipt.as_ref());
            let Some(log) = &receipt.with_context(|| format!("{name} has not been built with these inputs"))?.log
            else {
                note!("{name} printed nothing");
                return Ok(ExitCode::SUCCESS);
            };
            let present =
                session.store.hold(log)? || session.caches.fetch(&session.store, log, &session.cancel, &|_, _| ())?;
            ensure!(present, "the log of {name} is not in the store or a cache");
            print(session.store.open_file(log.digest())?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Exact bytes into a pipe or file; on a terminal, only text.
pub fn print(log: impl Read) -> Result<()> {
    let mut log = io::BufReader::with_capacity(1 << 20, log);
    if !io::stdout().is_terminal() {
        io::copy(&mut log, &mut io::stdout().lock())?;
        return Ok(());
    }
    let mut line = Vec::new();
    while log.by_ref().take(1 << 20).read_until(b'\n', &mut line)? > 0 {
        out!("{}", console::strip_ansi_codes(String::from_utf8_lossy(&line).trim_end()));
        line.clear();
    }
    Ok(())
}
