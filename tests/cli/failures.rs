//! What a person sees, and can do, when a script fails.

use std::io::Write;
use std::process::Stdio;

use crate::support::{Project, Run};

const FAILS: &str = r#"
bad = run("bad", """
echo clue > evidence
echo 'FAILED: lib/libA.so'
echo 'c++ -shared -o lib/libA.so a.o'
echo "a.cpp: undefined reference to 'missing'" > /dev/stderr
for n in $(seq 50); do echo "[$n/99] Building unrelated"; done
exit 3
""")
after = run("after", "true", inputs = {"bad": bad})
slow = run("slow", "sleep 0.5; echo fine > /out/file")
"#;

#[test]
fn the_failing_command_is_shown_and_not_the_tail() {
    let project = Project::with_recipe(FAILS);
    let run = project.run(&["build", "after"]).exits(1);
    let key = run.stderr.split_whitespace().last().unwrap();
    insta::assert_snapshot!(run.stderr.replace(key, "KEY"), @"
    building bad
    error: bad failed with exit status 3
      --> build.star:1, called from build.star:3
      FAILED: lib/libA.so
      c++ -shared -o lib/libA.so a.o
      a.cpp: undefined reference to 'missing'
    hint: the whole log: cairn log KEY
    hint: a shell where it failed: cairn shell KEY
    ");
    for name in [key, "bad", "after"] {
        project.run(&["log", name]).ok().says("FAILED: lib/libA.so").says("[50/99]");
    }
    project.run(&["build", "after"]).exits(1).says("building bad");
}

fn in_shell(project: &Project, target: &str, typed: &str) -> Run {
    let mut child = project
        .command(&["shell", target])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    Run::wait(child)
}

#[test]
fn a_shell_opens_where_the_failure_left_off() {
    let project = Project::with_recipe(FAILS);
    project.run(&["build", "bad"]).exits(1);
    for _ in 0..2 {
        in_shell(&project, "bad", "cat evidence; exit 7\n").exits(7).says("clue");
    }
}

#[test]
fn a_fresh_shell_has_the_inputs_and_the_script() {
    let project = Project::with_recipe(
        r#"t = run("t", "tr a-z A-Z < /in/x/file", inputs = {"x": run("x", "echo made > /out/file")})"#,
    );
    in_shell(&project, "t", "sh -eu $CAIRN_SCRIPT\n").ok().says("MADE");
}

#[test]
fn a_shell_replays_recorded_steps_and_records_none() {
    let project = Project::with_recipe(r#"t = run("t", "cairn-step od -An -N16 -tx1 /dev/urandom > /out/dice")"#);
    let thrown_in_a_shell = || in_shell(&project, "t", "sh -eu $CAIRN_SCRIPT; cat /out/dice\n").ok().stdout;
    assert_ne!(thrown_in_a_shell(), thrown_in_a_shell());
    project.build(&["t"]);
    assert_eq!(thrown_in_a_shell(), project.read("result/dice"));
}

#[test]
fn keep_going_builds_what_does_not_depend_on_the_failure() {
    let project = Project::with_recipe(FAILS);
    project.run(&["build", "after", "slow", "--keep-going"]).exits(1).says("built slow").never_says("building after");
    assert_eq!(project.build(&["slow"])["built"], 0);
}

#[test]
fn without_keep_going_a_failure_stops_the_others() {
    let project = Project::with_recipe("bad = run('bad', 'sleep 0.2; false')\nlong = run('long', 'sleep 600')");
    project.run(&["build", "long", "bad", "-j2"]).exits(1).says("bad failed").never_says("error: long");
}

#[test]
fn a_timeout_comes_from_the_recipe_or_the_command_line() {
    let project = Project::with_recipe("a = run('a', 'sleep 600', timeout = '200ms')\nb = run('b', 'sleep 601')");
    project.run(&["build", "a"]).exits(1).says("a timed out after 200ms");
    project.run(&["build", "b", "--timeout", "300ms"]).exits(1).says("b timed out after 300ms");
}

#[test]
fn a_killed_command_names_the_signal() {
    Project::with_recipe(r#"a = run("a", "sh -c 'kill -9 $$'; true")"#)
        .run(&["build", "a"])
        .exits(1)
        .says("SIGKILL")
        .says("memory");
}

#[test]
fn an_output_that_no_tree_can_hold_is_named() {
    let project = Project::with_recipe("a = run('a', 'echo clue; echo clue > evidence; mkfifo /out/pipe')");
    project.run(&["build", "a"]).exits(1).says("pipe is a socket, pipe or device");
    project.run(&["log", "a"]).ok().says("clue");
    in_shell(&project, "a", "cat evidence\n").ok().says("clue");
}

#[test]
fn a_shell_whose_terminal_closes_leaves_the_failure_as_it_was() {
    let project = Project::with_recipe(FAILS);
    project.run(&["build", "bad"]).exits(1);
    let mut shell = project.command(&["shell", "bad"]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    shell.stdin.as_ref().unwrap().write_all(b"touch entered; sleep 600\n").unwrap();
    project.wait_for_build_file("entered");
    project.sh(&format!("kill -HUP {}", shell.id()));
    assert!(!shell.wait().unwrap().success());
    in_shell(&project, "bad", "cat evidence\n").ok().says("clue");
}

#[test]
fn a_log_cannot_steer_the_terminal() {
    let project = Project::with_recipe(r#"a = run("a", "printf 'error: \\033]0;title\\007 \\033[2J\\n'; false")"#);
    project.run(&["build", "a", "--verbose"]).exits(1).says("a> error:").never_says("\u{1b}").never_says("\u{7}");
}

#[test]
fn every_failing_patch_series_is_reported_before_any_script_starts() {
    let project = Project::with_recipe(
        r#"
_tool = run("tool", "true")
a = run("a", "true", inputs = {"tool": _tool, "one": patch(local("one"), [local("p.patch")]), "two": patch(local("two"), [local("p.patch")])})
"#,
    );
    project.write("one/file", "one\n");
    project.write("two/file", "two\n");
    project.write("p.patch", "--- a/file\n+++ b/file\n@@ -1 +1 @@\n-other\n+new\n");
    let run = project
        .run(&["build", "a"])
        .exits(1)
        .says("do not apply to one")
        .says("do not apply to two")
        .never_says("building");
    let words: Vec<&str> = run.stderr.lines().last().unwrap().split_whitespace().collect();
    project.run(&["install", words[words.len() - 2], "repair"]).ok();
    assert!(project.read("repair/file.rej").contains("+new"));
}

#[test]
fn failures_with_one_name_are_all_kept_until_gc() {
    let project = Project::with_recipe("a = run('test', 'echo first; false')\nb = run('test', 'echo second; false')");
    let run = project.run(&["build", "a", "b", "--keep-going", "-j1"]).exits(1);
    project.run(&["log", "a"]).ok().says("first");
    project.run(&["log", "b"]).ok().says("second");
    project.run(&["gc"]).ok();
    project.run(&["log", run.stderr.split_whitespace().last().unwrap()]).exits(1).says("keeps no failure");
}

#[test]
fn keep_going_tells_of_a_failure_at_once_and_outlasts_a_rekeying() {
    let project = Project::with_recipe(
        r#"
bad = run("bad", "false")
_dice = run("dice", "od -An -N16 -tx1 /dev/urandom > /out/roll")
old = run("old", "cp /in/dice/roll /out/copy", inputs = {"dice": _dice})
both = run("both", "true", inputs = {"old": old, "dice": _dice})
"#,
    );
    project.build(&["old"]);
    project.run(&["gc"]).ok();
    let run =
        project.run(&["build", "bad", "both", "--keep-going"]).exits(1).says("built both").says("error: bad failed");
    assert_eq!(run.stderr.matches("building bad").count(), 1);
    assert!(run.stderr.find("warning: bad failed").unwrap() < run.stderr.find("building both").unwrap());
}

#[test]
fn a_shell_gets_a_working_folder_that_was_left_read_only() {
    let project = Project::with_recipe("bad = run('bad', 'echo clue > evidence; chmod 555 .; false')");
    project.run(&["build", "bad"]).exits(1);
    for _ in 0..2 {
        in_shell(&project, "bad", "cat evidence; chmod 555 .\n").ok().says("clue");
    }
}
