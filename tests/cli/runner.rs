//! Builds on a machine that is short of time and disk, and empty each time.

use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;

use crate::support::cache::{key, machine};
use crate::support::{Project, Run, digest};

/// A first stage, and a second that repeats one of its steps. Each hangs at `stop`.
const STAGES: &str = r#"
def stage(name, inputs):
    return run(name, inputs = inputs, env = {"STOP": option("stop", default = "")}, script = """
        stop=$STOP; unset STOP
        for part in shared {0}-1 {0}-2; do
            [ $part != "$stop" ] || {{ touch stopped; sleep 100; }}
            cairn-step sh -c "echo $part > /out/$part"
        done""".format(name))
early = stage("early", {})
late = stage("late", {"early": early})
"#;

/// Empty machines with one signing key and one cache.
struct Runners {
    home: Project,
    flags: [String; 4],
}

impl Runners {
    fn new() -> Self {
        let home = Project::new();
        home.run(&["key", "--new", "key"]).ok();
        let [key, cache] = ["key", "cache"].map(|name| home.path(name).display().to_string());
        Self {
            flags: [
                format!("--signing-key={key}"),
                format!("--cache={cache}"),
                format!("--push={cache}"),
                "--steps".into(),
            ],
            home,
        }
    }

    fn build<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        ["build", "--json"]
            .into_iter()
            .chain(self.flags.iter().map(String::as_str))
            .chain(more.iter().copied())
            .collect()
    }
}

#[test]
fn the_deadline_and_sigterm_upload_what_has_finished_for_the_next_machine() {
    let runners = Runners::new();
    let first = Project::with_recipe(STAGES);
    let build = first.spawn(&runners.build(&["early", "-Dstop=early-1"]));
    first.wait_for_build_file("stopped");
    kill(Pid::from_raw(build.id().cast_signed()), SIGTERM).unwrap();
    Run::wait(build).exits(143);

    let second = Project::with_recipe(STAGES);
    let stopped = second.run(&runners.build(&["early", "-Dstop=early-2", "--deadline=8s", "--notify=cat >> events"]));
    stopped.exits(75).says("stopped at the deadline");
    assert!(second.read("events").contains(r#""event":"deadline""#));

    let third = Project::with_recipe(STAGES).run(&runners.build(&["early", "--deadline=1h"])).ok().json();
    assert_eq!((&third["steps"]["ran"], &third["steps"]["replayed"]), (&1.into(), &2.into()));
    assert_eq!(digest(&third), digest(&Project::with_recipe(STAGES).build(&["early"])));

    let fourth = Project::with_recipe(STAGES).run(&runners.build(&["late"])).ok().json();
    assert_eq!(
        (&fourth["built"], &fourth["steps"]["replayed"]),
        (&1.into(), &1.into()),
        "the step of the earlier stage"
    );
}

#[test]
fn a_stop_whose_upload_fails_is_a_failure() {
    let (runners, project) = (Runners::new(), Project::with_recipe(STAGES));
    runners.home.write("cache", "a file in the way");
    let build = project.spawn(&runners.build(&["early", "-Dstop=early-2"]));
    project.wait_for_build_file("stopped");
    kill(Pid::from_raw(build.id().cast_signed()), SIGTERM).unwrap();
    Run::wait(build).exits(1).says("cannot push");
}

/// Ten stages of 8 MB, each from the one before. The last also needs the first.
const CHAIN: &str = r#"
_stages = [local("data")]
for n in range(10):
    _stages.append(run("stage%d" % n, "{ echo %d; cat /in/before/file; } > /out/file" % n, inputs = {"before": _stages[-1]}))
middle = _stages[5]
last = run("last", "cat /in/a/file /in/b/file | wc -c > /out/size", inputs = {"a": _stages[1], "b": _stages[-1]})
"#;

#[test]
fn max_disk_fits_a_build_on_a_disk_that_it_would_fill_and_everything_is_pushed_first() {
    let (runners, project) = (Runners::new(), Project::with_recipe(CHAIN));
    project.write("data/file", crate::support::cache::noise("data", 8_000_000));
    let on_small_disk = |arguments: &[&str]| {
        let mut command = std::process::Command::new("unshare");
        let script = "mkdir -p disk; mount -t tmpfs -o size=120m none disk; \"$@\"; \"$1\" verify >&2";
        command
            .args(["--map-root-user", "--mount", "sh", "-euc", script, "sh", env!("CARGO_BIN_EXE_cairn")])
            .args(arguments);
        Run::of(
            command
                .current_dir(project.path(""))
                .env("HOME", project.path(""))
                .env("CAIRN_STORE", project.path("disk/store")),
        )
    };
    on_small_disk(&["build", "last"]).exits(1).says("No space left");
    let built = on_small_disk(&runners.build(&["last", "--max-disk=110M"]))
        .ok()
        .never_says("warning")
        .never_says("only the receipt");
    assert_eq!(built.json()["built"], 11);
    assert_eq!(project.run(&runners.build(&["middle"])).ok().json()["built"], 0);
    project.run(&["build", "last", "--max-disk=1M"]).ok().says("over --max-disk");
    assert_eq!(digest(&project.build(&["last"])), digest(&built.json()));
}

#[test]
fn a_dry_run_on_an_empty_machine_estimates_from_the_cache() {
    let recipe =
        r#"slow = run("slow", "sleep 1.1; cp /in/text /out; seq 2000000 > left", inputs = {"text": local("text")})"#;
    let [before, now] = [machine(), machine()];
    before.recipe(recipe);
    now.recipe(recipe);
    now.write("text", "changed");
    let cache = before.path("cache").display().to_string();
    before.build(&["slow", "--push", &cache]);
    assert_eq!(now.build(&["slow", "-n", "--cache", &cache])["estimate"]["unknown"], 1, "its signer is not trusted");

    let flags = ["slow", "-n", "--cache", &cache, "--trust", &key(&before)];
    let figure = |name: &str| now.build(&flags)["estimate"][name].as_u64().unwrap();
    assert!(figure("time_ms") >= 1100 && figure("disk") > 14_000_000 && figure("memory") > 100_000);
    now.run(&[&["build"], &flags[..]].concat()).ok().says("going by earlier receipts");
}

#[test]
fn a_failure_is_not_hidden_by_the_deadline() {
    let project = Project::with_recipe("bad = run('bad', 'exit 3')\nslow = run('slow', 'sleep 100')");
    project.run(&["build", "bad", "slow", "-k", "-j2", "--deadline=4s"]).exits(1).says("error: bad failed");
}

#[test]
fn nothing_is_evicted_before_it_is_uploaded_and_evicted_steps_come_back() {
    // `late` does not need `early`, which could therefore go.
    let stages =
        format!("{STAGES}late = stage('late', {{'early': run('middle', 'true', inputs = {{'early': early}})}})");
    let (runners, project) = (Runners::new(), Project::with_recipe(&stages));
    let blocked = runners.home.write("cache", "a file in the way");
    project.run(&runners.build(&["late", "--max-disk=1"])).exits(1).says("cannot push");
    std::fs::remove_file(blocked).unwrap();
    assert_eq!(project.run(&runners.build(&["early"])).ok().json()["built"], 0);

    let again = Project::with_recipe(STAGES).run(&runners.build(&["late", "-Dstop=nowhere", "--max-disk=1"]));
    assert_eq!(again.ok().says("over --max-disk").json()["steps"]["ran"], 2, "only the later stage's own");
}
