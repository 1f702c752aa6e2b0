//! `cairn verify`

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::context::Context;
use super::output::{self, size};
use crate::model::Fault;

#[derive(clap::Args)]
pub struct Args {
    /// Mend what is damaged, or forget it so that it is built again
    #[arg(long)]
    repair: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let report = context.open_store()?.verify(args.repair, &context.cancel)?;
    let damaged = report.damage.len();
    if args.json {
        output::json(&report)?;
    } else {
        for damage in &report.damage {
            out!("{}: {}", damage.subject, damage.cause);
        }
        for link in &report.lost {
            out!("{}: its content is gone; build it again", link.display());
        }
        let verdict = match damaged {
            0 => "no damage".to_owned(),
            count => format!("{count} {}", if args.repair { "repaired" } else { "damaged" }),
        };
        out!(
            "checked {} blobs ({}), {} signed records and {} copies: {verdict}",
            report.blobs,
            size(report.bytes),
            report.records,
            report.copies
        );
    }
    ensure!(args.repair || damaged == 0, Fault::new("the store is damaged").hint("run `cairn verify --repair`"));
    Ok(ExitCode::SUCCESS)
}
