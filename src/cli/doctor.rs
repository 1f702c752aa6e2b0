//! `cairn doctor`

use std::process::ExitCode;

use anyhow::Result;

use super::context::Context;
use super::output::size;
use crate::sandbox;

pub fn run(context: &Context) -> Result<ExitCode> {
    let store = context.open_store()?;
    let disk = nix::sys::statvfs::statvfs(store.root())?;
    out!("ok       store: {}, {} free", store.root().display(), size(disk.blocks_available() * disk.fragment_size()));
    for finding in sandbox::diagnose(store.scratch()?.path()) {
        out!("{:8} {}: {}", if finding.ok { "ok" } else { "missing" }, finding.subject, finding.detail);
        for line in finding.fix.iter().flat_map(|fix| fix.lines()) {
            out!("           {line}");
        }
    }
    out!("builds will use the {} sandbox", sandbox::choose(None, store.scratch()?.path())?);
    Ok(ExitCode::SUCCESS)
}
