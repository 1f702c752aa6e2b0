//! The command line: one file a command, and all that is printed.

#[macro_use]
mod output;

mod add;
mod apt;
mod build;
mod bundle;
mod caches;
mod check;
mod config;
mod context;
mod diff;
mod doctor;
mod dry_run;
mod gc;
mod init;
mod install;
mod interrupt;
mod key;
mod list;
mod live_push;
mod lock;
mod log;
mod log_tail;
mod memory_watch;
mod notify;
mod progress;
mod push;
mod question;
mod rebuild;
mod remote;
mod run;
mod serve;
mod session;
mod shell;
mod show;
mod stage;
mod table;
mod verify;
mod why;
mod write_file;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use context::{Context, GlobalArgs};

/// Builds optimised LLVM toolchains, and anything else, hermetically into a content-addressed store.
#[derive(Parser)]
#[command(name = "cairn", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Build targets, print their paths and link ./result
    Build(build::Args),
    /// Run a target's script again and again, keeping nothing, and time it
    Run(run::Args),
    /// Start a toolchain's own repository: build.star, cairn.lock and patches/
    Init(init::Args),
    /// Show the derivations behind a target
    Show(show::Args),
    /// List targets and their options
    List(list::Args),
    /// Pin the packages and downloads that recipes name, in cairn.lock
    Lock(lock::Args),
    /// Import a file or folder and print its digest
    Add(add::Args),
    /// Copy a target's output to a folder, writable
    Install(install::Args),
    /// Print what a derivation printed
    Log(log::Args),
    /// Open a shell in the sandbox of a failed or fresh derivation
    Shell(shell::Args),
    /// Build a target again, varying what must not matter, and compare
    Check(check::Args),
    /// Say which inputs produced a file, or what an input went into
    Why(why::Args),
    /// Give the root causes of the difference between two builds
    Diff(diff::Args),
    /// Build a file again from its receipts, and confirm the same bytes
    Rebuild(rebuild::Args),
    /// Write a release's provenance bundle, source bundle, attestations and bill of materials
    Bundle(bundle::Args),
    /// Print the public key with which this store signs
    Key(key::Args),
    /// Upload built targets to a cache
    Push(push::Args),
    /// Share this store as a cache over HTTP
    Serve(serve::Args),
    /// Check every stored byte
    Verify(verify::Args),
    /// Free space in the store, or with --cache in a folder or S3 cache
    Gc(gc::Args),
    /// Say what this host supports, and how to fix what it does not
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// What a remote action runs
    #[command(name = crate::remote::WORKER_COMMAND, hide = true)]
    Worker { piece_size: u64 },
}

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let result = Context::new(global).and_then(|context| run(command, &context));
    interrupt::exit_status(result.is_ok())
        .unwrap_or_else(|| result.unwrap_or_else(|error| output::report_error(&error)))
}

fn run(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Build(args) => build::run(args, context),
        Command::Run(args) => run::run(args, context),
        Command::Init(args) => init::run(args, context),
        Command::Worker { piece_size } => remote::work(piece_size, context),
        Command::Show(args) => show::run(args),
        Command::List(args) => list::run(args),
        Command::Lock(args) => lock::run(args, context),
        Command::Add(args) => add::run(args, context),
        Command::Install(args) => install::run(args, context),
        Command::Log(args) => log::run(args, context),
        Command::Shell(args) => shell::run(args, context),
        Command::Check(args) => check::run(args, context),
        Command::Why(args) => why::run(args, context),
        Command::Diff(args) => diff::run(args, context),
        Command::Rebuild(args) => rebuild::run(args, context),
        Command::Bundle(args) => bundle::run(args, context),
        Command::Key(args) => key::run(args, context),
        Command::Push(args) => push::run(args, context),
        Command::Serve(args) => serve::run(args, context),
        Command::Verify(args) => verify::run(args, context),
        Command::Gc(args) => gc::run(args, context),
        Command::Doctor => doctor::run(context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cairn", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
