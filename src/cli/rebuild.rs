//! `cairn rebuild`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::context::Context;
use super::output;
use super::question::QuestionArgs;
use super::session::{BuildArgs, Session};
use crate::audit::rebuild::{Divergence, Rebuilt, rebuild};
use crate::audit::sections::count;
use crate::audit::source_bundle;
use crate::model::{Digest, Fault};

#[derive(clap::Args)]
pub struct Args {
    /// A file or folder, a target, or a digest
    #[arg(value_name = "FILE")]
    what: String,
    /// Take sources, packages, patches and profiles from this source bundle
    #[arg(long, value_name = "FILE")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    question: QuestionArgs,
    #[command(flatten)]
    build: BuildArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome<'a> {
    digest: Digest,
    path: &'a str,
    #[serde(flatten)]
    rebuilt: &'a Rebuilt,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let session = Session::open(context, &args.build)?;
    let reply = args.question.open(&session)?.ask_exactly(&args.what)?;
    let (builder, found) = (session.builder(), &reply.found[0]);
    args.sources.iter().try_for_each(|path| source_bundle::read(&builder, path, &session.cancel))?;
    let rebuilt = rebuild(&builder, found, &session.cancel)?;
    session.store.publish_outputs([&rebuilt.output], &session.cancel)?;
    let mut path = session.store.output_path(&rebuilt.output);
    path.extend(&found.path.0);
    let path = path.display().to_string();
    if args.json {
        output::json(&Outcome { digest: reply.digest, path: &path, rebuilt: &rebuilt })?;
    }
    let diverged = rebuilt.diverged.iter().map(describe);
    if !rebuilt.same {
        let fault = Fault::new(format!("{} did not come out as the same bytes", args.what)).details(diverged);
        return Err(fault.hint(format!("what came out is kept until the next gc: {path}")).into());
    }
    diverged.for_each(|line| output::write_note(&output::warning(&line)));
    if !args.json {
        let scripts = count(rebuilt.scripts_run as usize, "script");
        out!("{} is reproduced: {scripts} ran again and gave the same bytes, {}", args.what, reply.digest);
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(Divergence { name, recorded, rebuilt, expected_to_match }: &Divergence) -> String {
    let excuse = if *expected_to_match { "" } else { "; it is marked as not reproducible" };
    format!("{name} gave {} and not {} from the same inputs{excuse}", rebuilt.short(), recorded.short())
}
