//! What is built, what is reused, and when.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{Project, Run, digest};

const CHAIN: &str = r#"
note = option("note", default = "")
word = option("word", default = "hello")
first = run("first", ": %s; cat /in/text > /out/text" % note, inputs = {"text": local("text")})
second = run("second", "echo $WORD | cat /in/first/text - > /out/text", inputs = {"first": first}, env = {"WORD": word})
"#;

fn chain() -> Project {
    let project = Project::with_recipe(CHAIN);
    project.write("text", "one\n");
    project
}

#[test]
fn builds_links_the_result_and_then_does_nothing() {
    let project = chain();
    let built = project.build(&["second"]);
    assert_eq!(
        (&built["built"], &built["reused"], &built["steps"]),
        (&json!(2), &json!(0), &json!({"ran": 0, "replayed": 0}))
    );
    assert_eq!(project.read("result/text"), "one\nhello\n");

    let again = project.run(&["build", "second"]).ok();
    assert_eq!((again.stdout.trim(), again.stderr.as_str()), (built["targets"][0]["path"].as_str().unwrap(), ""));
    assert_eq!(project.build(&["second"])["reused"], 2);
}

#[test]
fn comments_names_and_limits_are_not_in_the_key() {
    let project = chain();
    let before = project.build(&["second"]);
    project.recipe(&format!(
        "# a comment\n{}",
        CHAIN
            .replace(r#"run("first", "#, r#"run("renamed", "#)
            .replace("env =", "timeout = 99, memory = \"1G\", env =")
    ));
    let after = project.build(&["second", "-j", "7"]);
    assert_eq!((&after["built"], &after["targets"][0]["key"]), (&json!(0), &before["targets"][0]["key"]));
}

#[test]
fn a_change_reruns_only_what_follows_it() {
    let project = chain();
    project.build(&["second"]);
    assert_eq!(project.build(&["second", "-D", "word=bye"])["built"], 1);
    project.write("text", "two\n");
    assert_eq!(project.build(&["second"])["built"], 2);
    assert_eq!(project.read("result/text"), "two\nhello\n");
}

#[test]
fn an_unchanged_output_stops_the_rebuild() {
    let project = chain();
    project.build(&["second"]);
    project.run(&["build", "second", "-D", "note=x"]).ok().says("built first").never_says("built second");
}

#[test]
fn a_selected_path_shields_from_changes_beside_it() {
    let project =
        Project::with_recipe(r#"user = run("user", "cp /in/a /out/a", inputs = {"a": local("src").path("a")})"#);
    project.write("src/a", "a");
    project.write("src/b", "b");
    project.build(&["user"]);
    project.write("src/b", "changed");
    assert_eq!(project.build(&["user"])["built"], 0);
}

#[test]
fn the_digest_is_the_same_in_another_store() {
    assert_eq!(digest(&chain().build(&["second"])), digest(&chain().build(&["second", "-j1"])));
}

#[test]
fn a_dry_run_names_what_would_run_and_runs_nothing() {
    let project = chain();
    project.run(&["build", "second", "--dry-run"]).ok().says("would build first").says("would build second");
    assert!(!project.path("result").exists());
    assert_eq!(project.build(&["second"])["built"], 2);
    project.run(&["build", "second", "--dry-run"]).ok().says("nothing to build");
    project
        .run(&["build", "second", "--dry-run", "-D", "word=x"])
        .ok()
        .says("would build second")
        .never_says("would build first");
}

#[test]
fn a_collected_input_is_not_rebuilt_until_it_is_needed() {
    let project = chain();
    project.build(&["second"]);
    project.run(&["gc"]).ok();
    assert_eq!(project.build(&["second"])["built"], 0);
}

#[test]
fn what_depends_on_an_output_that_rebuilds_differently_is_rekeyed() {
    let project = Project::with_recipe(
        r#"
_dice = run("dice", "od -An -N16 -tx1 /dev/urandom > /out/roll")
old = run("old", "cat /in/dice/roll /in/dice/roll > /out/twice", inputs = {"dice": _dice})
both = run("both", "cat /in/old/twice /in/dice/roll | sort -u | wc -l > /out/distinct", inputs = {"old": old, "dice": _dice})
"#,
    );
    project.build(&["old"]);
    project.run(&["gc"]).ok();
    project.run(&["build", "both"]).ok().says("dice has conflicting receipts");
    assert_eq!(project.read("result/distinct"), "1\n");
}

#[test]
fn processes_that_share_a_store_build_a_key_once() {
    let project = Project::with_recipe(r#"slow = run("slow", "sleep 1; od -An -N16 -tx1 /dev/urandom > /out/roll")"#);
    let children: Vec<_> = (0..6).map(|_| project.spawn(&["build", "--json", "slow"])).collect();
    let summaries: Vec<_> = children.into_iter().map(|child| Run::wait(child).ok().json()).collect();
    assert_eq!(summaries.iter().map(|summary| summary["built"].as_u64().unwrap()).sum::<u64>(), 1);
    assert!(summaries.iter().all(|summary| digest(summary) == digest(&summaries[0])));
}

const WAITS: &str = r#"
def _waits(name, **more): return run(name, "touch %s; until [ -e go ]; do sleep 0.02; done" % name, **more)
quick = run("quick", "echo done > /out/file")
a = _waits("a", inputs = {"quick": quick})
b = _waits("b")
"#;

#[test]
fn independent_derivations_run_side_by_side() {
    let project = Project::with_recipe(WAITS);
    let child = project.spawn(&["build", "a", "b", "-j2"]);
    for marker in ["a", "b"].map(|name| project.wait_for_build_file(name)) {
        std::fs::write(marker.with_file_name("go"), "").unwrap();
    }
    Run::wait(child).ok();
    assert!(project.path("result").exists() && project.path("result-2").exists());
}

#[test]
fn one_job_runs_one_script_at_a_time() {
    let project = Project::with_recipe(
        r#"all = tree({n: run(n, "date +%s%N > /out/t; sleep 0.1; date +%s%N >> /out/t # " + n) for n in ["a", "b", "c"]})"#,
    );
    project.build(&["all", "-j1"]);
    let mut spans = ["a", "b", "c"].map(|name| project.read(format!("result/{name}/t")));
    spans.sort();
    assert!(spans.concat().lines().is_sorted(), "{spans:?}");
}

#[test]
fn an_interrupt_stops_the_build_and_keeps_what_finished() {
    let project = Project::with_recipe(WAITS);
    let child = project.spawn(&["build", "a"]);
    project.wait_for_build_file("a");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    Run::wait(child).exits(130).says("interrupted");
    assert_eq!(project.build(&["quick"])["built"], 0);
    project.run(&["verify"]).ok();
}

#[test]
fn notify_gets_an_event_at_start_and_end() {
    let project = Project::with_recipe("good = run('good', 'true')\nbad = run('bad', 'false')");
    project.run(&["build", "good", "--notify", "cat >> events"]).ok();
    project.run(&["build", "bad", "--notify", "cat >> events"]).exits(1);
    let events = project.read("events");
    let kinds: Vec<_> =
        events.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].clone()).collect();
    assert_eq!(kinds, ["start", "success", "start", "failure"]);
}

#[test]
fn a_file_called_result_is_never_replaced() {
    let project = chain();
    project.write("result", "mine");
    project.run(&["build", "first"]).exits(1).says("not a symlink");
    assert_eq!(project.read("result"), "mine");
}
