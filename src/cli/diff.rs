//! `cairn diff`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::context::Context;
use super::output;
use super::question::QuestionArgs;
use super::session::{BuildArgs, Session};
use super::table::{heading, print_rows};
use crate::audit::Chain;
use crate::audit::diff::{changed_words, diff};
use crate::audit::sections::{count, names};

#[derive(clap::Args)]
pub struct Args {
    /// A file or folder, a target, or a digest
    #[arg(value_name = "A")]
    before: String,
    /// Another
    #[arg(value_name = "B")]
    after: String,
    #[command(flatten)]
    question: QuestionArgs,
    /// Print the causes as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let session = Session::open(context, &BuildArgs::default())?;
    let inquiry = args.question.open(&session)?;
    let (before, after) = (inquiry.ask_exactly(&args.before)?, inquiry.ask_exactly(&args.after)?);
    let identical = before.digest == after.digest;
    let (old, new) = (&before.found[0].chain, &after.found[0].chain);
    let changes = if identical { Vec::new() } else { diff(&session.store, old, new)? };
    let options = if identical { Vec::new() } else { changed_options(old, new) };
    if args.json {
        output::json(
            &json!({"a": before.digest, "b": after.digest, "identical": identical, "options": options, "causes": changes}),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let pair = format!("{} and {}", args.before, args.after);
    match changes.len() {
        0 if identical => heading(&format!("{pair} are the same bytes"), false)?,
        0 => heading(&format!("{pair} come from the same inputs"), false)?,
        causes => heading(&format!("{pair} differ by {}", count(causes, "cause")), false)?,
    }
    print_rows(&Vec::from_iter(options.into_iter().map(|text| (String::new(), text))))?;
    for change in changes {
        heading(&change.text, true)?;
        if !change.stages.is_empty() {
            let more = if change.more_stages { " and more" } else { "" };
            print_rows(&[("changed".to_owned(), names(&change.stages, usize::MAX) + more)])?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Options are in no key, so they are not causes; but they are often what set the causes off.
pub fn changed_options(before: &Chain, after: &Chain) -> Vec<String> {
    let (before, after) = (&before.provenance.options, &after.provenance.options);
    let changed = before.iter().filter_map(|(name, old)| Some((name, old, after.get(name).filter(|new| *new != old)?)));
    changed.map(|(name, old, new)| format!("option {name}: {}", changed_words(old, new))).collect()
}
