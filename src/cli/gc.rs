//! `cairn gc`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::context::Context;
use super::output::{self, size};
use super::session::parse_time;
use crate::cache;
use crate::store::{GcPolicy, Store};

#[derive(clap::Args)]
pub struct Args {
    /// Keep unlinked outputs too, the dearest to build first, while stored content is within this size (20G)
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Drop only unlinked outputs that no build has used for this long (30d)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    older_than: Option<Duration>,
    /// Keep the most recently used steps within this size [default: 16G]
    #[arg(long, value_name = "SIZE")]
    steps: Option<ByteSize>,
    /// Drop downloads and added trees too. Debian removes superseded files, so they may be gone for good
    #[arg(long)]
    sources: bool,
    /// Only say how much would be freed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let Args { max_size, older_than, steps, sources, dry_run, json } = args;
    let [max_size, steps_size] = [max_size, steps].map(|size| size.map(|size| size.as_u64()));
    let policy = GcPolicy { max_size, older_than, steps_size, sources, dry_run };
    if !context.cache_args().cache.is_empty() {
        return prune_caches(context, &policy, json);
    }
    let report = Store::collect_garbage(&context.store_path()?, &policy)?;
    if json {
        output::json(&report)?;
    } else {
        out!(
            "{} {}; {} of content stays",
            if dry_run { "would free" } else { "freed" },
            size(report.freed_bytes),
            size(report.kept_bytes)
        );
    }
    if policy.max_size.is_some_and(|limit| report.kept_bytes > limit) {
        note!("that is over --max-size: result links, running builds, logs and sources need it (see --sources)");
    }
    Ok(ExitCode::SUCCESS)
}

/// Only those on the command line: a cache in the config file may be anyone's.
fn prune_caches(context: &Context, policy: &GcPolicy, json: bool) -> Result<ExitCode> {
    for url in &context.cache_args().cache {
        let report = cache::prune(url, &context.connection(), policy, &context.cancel)?;
        if json {
            output::json(&report)?;
        } else {
            let verb = if policy.dry_run { "would free" } else { "freed" };
            out!("{verb} {}; {} stays", size(report.freed_bytes), size(report.kept_bytes));
        }
        if policy.max_size.is_some_and(|limit| report.kept_bytes > limit) {
            note!("that is over --max-size: receipts, provenance, logs and sources need it (see --sources)");
        }
    }
    Ok(ExitCode::SUCCESS)
}
