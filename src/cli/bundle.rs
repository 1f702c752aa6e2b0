//! `cairn bundle`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use super::session::{BuildArgs, RecipeArgs, Session};
use super::write_file::write_whole;
use crate::audit::{Finder, export, release, source_bundle};
use crate::model::Fault;

#[derive(clap::Args)]
pub struct Args {
    /// Built first if need be
    target: String,
    /// Created if need be. Files of the same names are replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// What the files' names start with [default: the target's name]
    #[arg(long)]
    name: Option<String>,
    /// Write no source bundle
    #[arg(long)]
    no_sources: bool,
    #[command(flatten)]
    recipe: RecipeArgs,
    #[command(flatten)]
    build: BuildArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (graph, target) = args.recipe.target(&args.target)?;
    let is_derived = graph[target.node].derivation().is_some();
    ensure!(is_derived, Fault::usage(format!("{} is a source or a bare digest, so it has no provenance", target.name)));
    let name = args.name.as_ref().unwrap_or(&target.name);
    ensure!(!name.is_empty() && !name.contains('/'), Fault::usage(format!("{name:?} cannot start a file's name")));
    let session = Session::open(context, &args.build)?;
    let Session { store, caches, cancel, .. } = &session;
    let report = session.build_targets(&graph, std::slice::from_ref(&target))?;
    let (builder, finder) = (session.builder(), Finder { store, caches, bundles: &[], cancel });
    let provenance = report.provenance(&graph, target.node, &target.name, &target.options);
    let id = store.record_provenance(provenance.context("the target was not built")?)?;
    let (bundle, found) = release::bundle(&builder, id, cancel)?;

    fs_err::create_dir_all(&args.folder)?;
    let path = |ending: &str| args.folder.join(format!("{name}.{ending}"));
    write_file(&path("provenance"), |file| Ok(file.write_all(&bundle.encode())?))?;
    for (maker, number) in release::makers_of_supplied(&finder, &found.chain)?.into_iter().zip(1..) {
        write_file(&path(&format!("supplied-{number}.provenance")), |file| Ok(file.write_all(&maker.encode())?))?;
    }
    let artifacts = export::artifacts(store, &found, None)?;
    write_file(&path("intoto.jsonl"), |file| {
        export::slsa(&found.chain, &artifacts, store.signer()?).try_for_each(|line| Ok(writeln!(file, "{line}")?))
    })?;
    write_file(&path("spdx.json"), |file| Ok(writeln!(file, "{}", export::spdx(&found.chain, &artifacts))?))?;
    if !args.no_sources {
        write_file(&path("sources.tar.zst"), |file| source_bundle::write(&builder, &found.chain, file, cancel))?;
    }
    let signers = found.chain.receipts().map(|receipt| receipt.signer()).chain([found.chain.provenance.signer()]);
    let flags = std::collections::BTreeSet::from_iter(signers.map(|key| format!("--trust {key}")));
    note!("readers need {}", Vec::from_iter(flags).join(" "));
    Ok(ExitCode::SUCCESS)
}

fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_whole(path, fill)?;
    out!("{}", path.display());
    Ok(())
}
