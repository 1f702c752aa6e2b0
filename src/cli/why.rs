//! `cairn why`

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::context::Context;
use super::output;
use super::question::{QuestionArgs, Reply};
use super::session::{BuildArgs, Session};
use super::table::{heading, print_rows};
use crate::audit::diff::diff;
use crate::audit::sections::{count, names};
use crate::audit::uses::{Input, uses};
use crate::audit::{Finder, Found, Summary, export};
use crate::model::{Digest, Fault};
use crate::store::{Store, digest_path};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("format"))]
pub struct Args {
    /// A file or folder, a target, or a digest
    #[arg(required_unless_present = "uses", value_name = "FILE|FOLDER|TARGET|DIGEST")]
    what: Option<String>,
    /// List the outputs in the store that this went into: a patch or other file, a package
    /// (NAME or NAME=VERSION), a stage's name, a digest, a hash, a commit or a signing key
    #[arg(long, value_name = "INPUT", conflicts_with_all = ["what", "bundle", "full", "slsa", "spdx", "dot", "html"])]
    uses: Option<String>,
    #[command(flatten)]
    question: QuestionArgs,
    /// Show whole hashes and every stage, with its inputs and script
    #[arg(long, group = "format")]
    full: bool,
    /// Print the answer as JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print in-toto statements with SLSA provenance v1, in DSSE envelopes that this store's key signs
    #[arg(long, group = "format")]
    slsa: bool,
    /// Print a bill of materials in SPDX 2.3
    #[arg(long, group = "format")]
    spdx: bool,
    /// Print the stage graph for Graphviz
    #[arg(long, group = "format")]
    dot: bool,
    /// Print one self-contained page, with the graph, a timeline and the logs
    #[arg(long, group = "format")]
    html: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    digest: Digest,
    /// False if the builds only have a file with the same ELF build id.
    identical: bool,
    builds: Vec<Summary<'a>>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let session = Session::open(context, &BuildArgs::default())?;
    let Some(what) = &args.what else {
        return print_uses(&session.store, args.uses.as_deref().unwrap_or_default(), args.json);
    };
    let inquiry = args.question.open(&session)?;
    let (reply, finder) = (inquiry.ask(what)?, inquiry.finder());
    if args.slsa || args.spdx || args.dot || args.html {
        reply.require_identical()?;
        print_export(&args, &reply, &finder)?;
    } else if args.json {
        let builds = reply.found.iter().map(|found| Summary::of(found, &finder)).collect::<Result<_>>()?;
        output::json(&Answer { digest: reply.digest, identical: reply.related_by.is_none(), builds })?;
    } else {
        print_answer(&reply, &finder, args.full)?;
    }
    reply.require_identical()?;
    Ok(ExitCode::SUCCESS)
}

fn print_export(args: &Args, reply: &Reply, finder: &Finder) -> Result<()> {
    let (store, found) = (finder.store, &reply.found[0]);
    if reply.found.len() > 1 {
        note!("{} builds gave these bytes; this is the first that `cairn why` lists", reply.found.len());
    }
    let artifacts = || export::artifacts(store, found, reply.file.as_deref());
    if args.slsa {
        export::slsa(&found.chain, &artifacts()?, store.signer()?).try_for_each(|envelope| output::json(&envelope))
    } else if args.spdx {
        output::json(&export::spdx(&found.chain, &artifacts()?))
    } else if args.dot {
        Ok(output::write_line(&export::dot(&found.chain))?)
    } else {
        Ok(writeln!(std::io::stdout(), "{}", export::html(found, finder)?)?)
    }
}

fn print_answer(reply: &Reply, finder: &Finder, full: bool) -> Result<()> {
    let total = reply.found.len();
    for (found, number) in reply.found.iter().zip(1..) {
        let summary = Summary::of(found, finder)?;
        let place = summary.place();
        let mut title = match &reply.related_by {
            Some(_) => format!("{} is related to {place}, but NOT identical", reply.asked),
            None if reply.asked == place => place,
            None => format!("{} is {place}", reply.asked),
        };
        if total > 1 {
            title += &format!(" (build {number} of {total})");
        }
        heading(&title, number > 1)?;
        print_rows(&summary.signature())?;
        if number > 1 && !full {
            print_rows_against(finder.store, &reply.found[0], found)?;
            continue;
        }
        for section in summary.sections(full) {
            heading(&section.title, true)?;
            print_rows(&section.rows)?;
        }
        if full {
            print_stages(&summary)?;
        }
    }
    Ok(())
}

/// A further build of the same bytes, by what sets it apart from the first.
fn print_rows_against(store: &Store, first: &Found, other: &Found) -> Result<()> {
    let mut texts = super::diff::changed_options(&first.chain, &other.chain);
    texts.extend(diff(store, &first.chain, &other.chain)?.into_iter().map(|change| change.text));
    if texts.is_empty() {
        out!("  It has the same inputs as the first.");
        return Ok(());
    }
    out!("  It differs from the first in:");
    print_rows(&Vec::from_iter(texts.into_iter().map(|text| ("-".to_owned(), text))))
}

fn print_stages(summary: &Summary) -> Result<()> {
    for (stage, number) in summary.stages.iter().zip(1..) {
        heading(&format!("#{number} {} ({})", stage.name, stage.kind()), true)?;
        let mut rows = stage.rows();
        rows.extend(stage.inputs.iter().map(|(name, &input)| {
            ("input".to_owned(), format!("{name} from #{} {}", input + 1, summary.stages[input].name))
        }));
        print_rows(&rows)?;
        for line in stage.script().into_iter().flat_map(str::lines) {
            out!("  | {line}");
        }
    }
    Ok(())
}

fn print_uses(store: &Store, text: &str, as_json: bool) -> Result<ExitCode> {
    let content = Path::new(text).exists().then(|| digest_path(Path::new(text))).transpose()?;
    let uses = uses(store, &Input::new(text, content.map(|tree| tree.digest())))?;
    if as_json {
        output::json(&json!({"input": text, "outputs": uses}))?;
    }
    ensure!(!uses.is_empty(), Fault::new(format!("{text} went into nothing that this store has a record of")));
    if !as_json {
        heading(&format!("{text} went into {}", count(uses.len(), "output")), false)?;
        for found in uses {
            let mut facts = vec![found.name.clone().unwrap_or_else(|| "a stage of a build that did not finish".into())];
            let others = Vec::from_iter(found.targets.iter().filter(|&target| Some(target) != found.name.as_ref()));
            facts.extend((!others.is_empty()).then(|| format!("for {}", names(others, usize::MAX))));
            facts.extend((!found.in_store).then(|| "no longer stored".to_owned()));
            out!("  {}  {}", found.digest, facts.join(", ").replace('\n', "\\n"));
        }
    }
    Ok(ExitCode::SUCCESS)
}
