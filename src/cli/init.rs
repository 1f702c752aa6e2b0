//! `cairn init`

use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::context::Context;
use super::lock::relock;
use super::session::RecipeArgs;
use super::write_file::write_whole;
use crate::model::{Fault, Origin};
use crate::recipe::{DEFAULT_RECIPE, LOCK_FILE, OptionKind, RecipeFile, RecipeOption, built_in_lock};
use crate::source::Update;

const TOOLCHAIN: &str = "@cairn//clang.star";
const STABLE_KERNELS: &str = "https://git.kernel.org/pub/scm/linux/kernel/git/stable/linux.git";
const PATCHES_README: &str = "Patches in llvm/, linux/common/ and linux/VERSION/ are applied in name order.\n";

#[derive(clap::Args)]
pub struct Args {
    /// A git repository of LLVM, and the branch, tag or pattern of tags to follow [default: Debian's source; llvmorg-*]
    #[arg(long, value_name = "URL[#REF]")]
    llvm: Option<String>,
    /// The same for the kernel to train on, or `stable` for the latest stable one [default: Debian's source; v*]
    #[arg(long, value_name = "URL[#REF]")]
    linux: Option<String>,
    #[command(flatten)]
    recipe: RecipeArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    for name in [DEFAULT_RECIPE, LOCK_FILE] {
        ensure!(Path::new(name).symlink_metadata().is_err(), Fault::usage(format!("there is a {name} here already")));
    }
    let linux = args.linux.as_deref().map(|url| if url == "stable" { STABLE_KERNELS } else { url });
    let mut lines = vec![
        ("llvm", source(args.llvm.as_deref(), "llvmorg-*", "llvm-toolchain-22")?),
        ("linux", source(linux, "v*", "linux-6.12")?),
        ("patches", "local(\"patches\")".to_owned()),
    ];
    let (_, toolchain) = args.recipe.evaluate(|recipes| recipes.recipe(&RecipeFile::parse(TOOLCHAIN)))?;
    for name in ["targets", "vendor"].into_iter().chain(args.recipe.defines.iter().map(|(name, _)| name.as_str())) {
        let value = literal(name, &toolchain.options[name])?;
        match lines.iter_mut().find(|(known, _)| *known == name) {
            Some(line) => line.1 = value,
            None => lines.push((name, value)),
        }
    }
    let mut text =
        format!("# `cairn list` shows the targets and the options.\ntoolchain = include(\n    {TOOLCHAIN:?},\n");
    for (name, value) in lines {
        writeln!(text, "    {name} = {value},")?;
    }
    text += ")\n";

    write_whole(Path::new(DEFAULT_RECIPE), |file| Ok(file.write_all(text.as_bytes())?))?;
    // The built-in pins are copied, so that a later cairn with other pins builds the same toolchain.
    let pinned = RecipeArgs::default().evaluate(|recipes| recipes.recipe(&RecipeFile::parse(DEFAULT_RECIPE))).and_then(
        |(_, recipe)| relock(context, Path::new(LOCK_FILE), &built_in_lock()?, &recipe.requests, &Update::Prune),
    );
    // So that the same command can be given again.
    let changes = pinned.inspect_err(|_| drop(std::fs::remove_file(DEFAULT_RECIPE)))?;
    for change in changes.iter().filter(|change| !change.ends_with(" removed")) {
        out!("{change}");
    }
    if !Path::new("patches").exists() {
        // git keeps no empty folder.
        fs_err::create_dir_all("patches/llvm")?;
        fs_err::write("patches/README.md", PATCHES_README)?;
    }
    note!("wrote {DEFAULT_RECIPE}; `cairn build clang-dist` builds the toolchain");
    Ok(ExitCode::SUCCESS)
}

fn source(repository: Option<&str>, releases: &str, package: &str) -> Result<String> {
    let Some(repository) = repository else { return Ok(format!("debian_source({})", quoted(package))) };
    let (url, reference) = repository.rsplit_once('#').unwrap_or((repository, releases));
    let is_secret = url::Url::parse(url)
        .is_ok_and(|url| url.scheme().starts_with("http") && Origin::public_url(url.as_str()) != url.as_str());
    ensure!(
        !is_secret,
        Fault::usage("the URL holds credentials, and build.star is for committing")
            .hint("give them to git, with a credential helper")
    );
    Ok(format!("git({}, follow = {})", quoted(url), quoted(reference)))
}

/// The option's value, as a recipe writes it.
fn literal(name: &str, option: &RecipeOption) -> Result<String> {
    let value = &option.value;
    Ok(match option.kind {
        OptionKind::Bool => if value == "true" { "True" } else { "False" }.to_owned(),
        OptionKind::Int => value.clone(),
        OptionKind::String => quoted(value),
        OptionKind::List => format!("[{}]", Vec::from_iter(value.split_whitespace().map(quoted)).join(", ")),
        OptionKind::Tree if Path::new(value).exists() => format!("local({})", quoted(value)),
        OptionKind::Tree => bail!(
            Fault::usage(format!("-D {name} must name a file or folder here"))
                .hint("for a git repository, use --llvm or --linux")
        ),
    })
}

/// Starlark reads JSON's strings.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
