//! A project folder with a store of its own, and cairn run in it.

pub mod audit;
pub mod backends;
pub mod cache;
pub mod files;
pub mod root;
pub mod servers;
pub mod web;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub struct Project {
    top: tempfile::TempDir,
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new() -> Self {
        let top = tempfile::Builder::new().prefix("cairn-test-").tempdir().unwrap();
        std::fs::create_dir(top.path().join("project")).unwrap();
        Self { top }
    }

    /// A project whose build.star is `text`; see [`Self::recipe`].
    pub fn with_recipe(text: &str) -> Self {
        let project = Self::new();
        project.recipe(text);
        project
    }

    /// Writes build.star. Its first line, before `text`, defines `run(name, script, **arguments)`:
    /// a derivation on a root with a shell and the common tools.
    pub fn recipe(&self, text: &str) {
        self.recipe_on(root::basic(), text);
    }

    pub fn recipe_on(&self, root: &Path, text: &str) {
        let prelude = format!(
            "def run(name, script, **more): return derivation(name = name, root = local({root:?}), script = script, **more)"
        );
        self.write("build.star", format!("{prelude}\n{text}\n"));
    }

    /// In the folder where cairn runs.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.top.path().join("project").join(relative)
    }

    pub fn store(&self) -> PathBuf {
        self.top.path().join("store")
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// cairn with none of the caller's settings, proxies or credentials.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cairn"));
        command.args(args).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.top.path())
            .env("CAIRN_STORE", self.store());
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// `cairn build --json ARGS`, which must succeed.
    #[track_caller]
    pub fn build(&self, args: &[&str]) -> Value {
        self.run(&[&["build", "--json"], args].concat()).ok().json()
    }

    /// Waits until a running script has made `/build/NAME`, and gives that file's path on the host.
    #[track_caller]
    pub fn wait_for_build_file(&self, name: &str) -> PathBuf {
        let children =
            |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        wait_for(name, || {
            children(self.store().join("leases"))
                .flat_map(children)
                .map(|run| run.join("sandbox/build").join(name))
                .find(|path| path.exists())
        })
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // Outputs are read-only, which `TempDir` cannot delete for a user other than root.
        let _ = cairn::store::remove_all(self.top.path());
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn wait(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// `text` is on stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }
}

/// The digest of the first target in what [`Project::build`] gave.
pub fn digest(summary: &Value) -> String {
    summary["targets"][0]["digest"].as_str().unwrap().to_owned()
}

/// Polls for up to a minute.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Property tests draw the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
