//! What the commands that evaluate recipes and build have in common.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytesize::ByteSize;

use super::context::Context;
use super::memory_watch::MemoryWatch;
use super::progress::Progress;
use super::remote::RemoteArgs;
use super::{interrupt, output};
use crate::build::{Builder, Event, Report, Settings};
use crate::cache::Caches;
use crate::model::{Cancel, Derivation, Graph, NodeId};
use crate::recipe::{Recipes, Target};
use crate::sandbox::Backend;
use crate::source::Mirrors;
use crate::store::Store;

/// Starlark's compiler recurses as deep as an expression nests. With this much, the limit on memory comes first.
const RECIPE_STACK: usize = 2 << 30;

#[derive(clap::Args, Default)]
pub struct RecipeArgs {
    /// Set an option of the recipe
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = parse_define)]
    pub defines: Vec<(String, String)>,
}

pub fn parse_define(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

impl RecipeArgs {
    /// The graph of the recipes that `read` asks for, and what it gives.
    pub fn evaluate<T: Send>(&self, read: impl FnOnce(&mut Recipes) -> Result<T> + Send) -> Result<(Graph, T)> {
        let _watch = MemoryWatch::start();
        let evaluate = || {
            let mut recipes = Recipes::new(self.defines.iter().cloned().collect());
            let found = read(&mut recipes)?;
            Ok((recipes.finish()?, found))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(RECIPE_STACK).spawn_scoped(scope, evaluate)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn targets(&self, names: &[String]) -> Result<(Graph, Vec<Target>)> {
        self.evaluate(|recipes| names.iter().map(|name| recipes.target(name)).collect())
    }

    pub fn target(&self, name: &str) -> Result<(Graph, Target)> {
        let (graph, mut targets) = self.targets(&[name.to_owned()])?;
        Ok((graph, targets.remove(0)))
    }
}

#[derive(clap::Args, Default)]
pub struct BuildArgs {
    /// Keep this many cores busy, in total [default: all]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// After a failure, go on with what does not depend on it
    #[arg(short, long)]
    keep_going: bool,
    /// Stop a derivation that runs longer than this (90s, 2h), unless its recipe sets a timeout
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    /// How to confine scripts
    #[arg(long, value_name = "BACKEND", value_enum, default_value_t)]
    sandbox: SandboxChoice,
    /// Show what scripts print, as they do
    #[arg(short, long)]
    verbose: bool,
    /// Between stages, evict what the build no longer needs, to keep the store within this size (12G)
    #[arg(long, value_name = "SIZE")]
    max_disk: Option<ByteSize>,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum SandboxChoice {
    #[default]
    Auto,
    Namespaces,
    Landlock,
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

/// An open store, and the means to build into it.
pub struct Session {
    pub store: Store,
    pub caches: Caches,
    pub mirrors: Mirrors,
    pub settings: Settings,
    pub cancel: Cancel,
    events: Box<dyn Fn(Event) + Sync>,
}

impl Session {
    pub fn open(context: &Context, args: &BuildArgs) -> Result<Self> {
        let progress = Progress::new(args.verbose);
        let for_caches = progress.clone();
        let caches = context.open_caches(Box::new(move |text| for_caches.show(Event::Warning(text))))?;
        let settings = Settings {
            jobs: args.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get),
            keep_going: args.keep_going,
            dry_run: false,
            backend: match args.sandbox {
                SandboxChoice::Auto => None,
                SandboxChoice::Namespaces => Some(Backend::Namespaces),
                SandboxChoice::Landlock => Some(Backend::Landlock),
            },
            timeout: args.timeout,
            use_steps: true,
            run_again: false,
            reverse_listings: false,
            remote: args.remote.open(context)?,
            max_disk: args.max_disk.map(|size| size.as_u64()),
        };
        Ok(Self {
            store: context.open_store()?,
            caches,
            mirrors: context.mirrors(),
            settings,
            cancel: context.cancel.clone(),
            events: Box::new(move |event| progress.show(event)),
        })
    }

    /// Shows `observer` every event of the builds that follow.
    pub fn observe(&mut self, observer: impl Fn(&Event) + Sync + 'static) {
        let others = std::mem::replace(&mut self.events, Box::new(drop));
        self.events = Box::new(move |event| {
            observer(&event);
            others(event);
        });
    }

    pub fn warn(&self, text: String) {
        (self.events)(Event::Warning(text));
    }

    pub fn builder(&self) -> Builder<'_> {
        self.builder_with(&self.store, self.settings.clone())
    }

    pub fn builder_with<'a>(&'a self, store: &'a Store, settings: Settings) -> Builder<'a> {
        Builder::new(store, &self.caches, &self.mirrors, settings, &*self.events)
    }

    /// Brings `nodes` into the store. Every failure is shown; the last is returned.
    pub fn build(&self, graph: &Graph, nodes: &[NodeId]) -> Result<Report> {
        without_failures(self.builder().build(graph, nodes, &self.cancel)?)
    }

    /// Brings the inputs of `node` into the store, and gives its derivation.
    pub fn build_inputs(&self, graph: &Graph, node: NodeId) -> Result<Derivation> {
        let report = self.build(graph, &Vec::from_iter(graph[node].inputs()))?;
        report.derivation(graph, node).context("its inputs were not built")
    }

    /// Builds `targets` and records their provenance.
    pub fn build_targets(&self, graph: &Graph, targets: &[Target]) -> Result<Report> {
        let nodes: Vec<NodeId> = targets.iter().map(|target| target.node).collect();
        let report = self.builder().build(graph, &nodes, &self.cancel)?;
        for target in targets.iter().filter(|target| graph[target.node].derivation().is_some()) {
            if let Some(provenance) = report.provenance(graph, target.node, &target.name, &target.options) {
                self.store.record_provenance(provenance)?;
            }
        }
        without_failures(report)
    }

    /// What is known of `nodes` without running any script, and what would have to run.
    pub fn plan(&self, graph: &Graph, nodes: &[NodeId]) -> Result<Report> {
        let settings = Settings { dry_run: true, ..self.settings.clone() };
        without_failures(self.builder_with(&self.store, settings).build(graph, nodes, &self.cancel)?)
    }
}

fn without_failures(mut report: Report) -> Result<Report> {
    let Some(last) = report.failures.pop() else { return Ok(report) };
    interrupt::mark_failed();
    report.failures.iter().for_each(|failure| output::print_fault(&failure.fault));
    Err(last.fault.into())
}
