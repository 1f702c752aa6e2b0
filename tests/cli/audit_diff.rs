//! `cairn diff`, and the same reasons from `build --dry-run`.

use serde_json::{Value, json};

use crate::support::audit::{build_copy, patch, pin_packages, toolchain};
use crate::support::{Project, digest};

/// Builds `target`, applies `change` and builds again. Gives the causes, which the dry run must have foretold.
#[track_caller]
fn causes(project: &Project, target: &str, options: &[&str], change: impl FnOnce()) -> Vec<Value> {
    let before = digest(&project.build(&[target]));
    change();
    let plan = project.build(&[&[target, "--dry-run"], options].concat());
    let after = digest(&project.build(&[&[target], options].concat()));
    let causes = project.run(&["diff", &before, &after, "--json"]).ok().json()["causes"].as_array().unwrap().clone();
    let sorted = |texts: Vec<&Value>| std::collections::BTreeSet::from_iter(texts.into_iter().map(Value::to_string));
    let foretold = &plan["would_build"].as_array().unwrap().last().unwrap()["reasons"];
    assert_eq!(
        sorted(foretold.as_array().unwrap().iter().collect()),
        sorted(causes.iter().map(|one| &one["text"]).collect())
    );
    causes
}

#[track_caller]
fn only(causes: Vec<Value>) -> String {
    assert_eq!(causes.len(), 1, "{causes:#?}");
    causes[0]["text"].as_str().unwrap().to_owned()
}

#[test]
fn a_flag_is_the_one_cause_and_its_stages_are_named() {
    let project = toolchain();
    let causes = causes(&project, "dist", &["-D", "cflags=-O3 -g"], || ());
    // `instrumented` ran again too, but came out the same.
    assert_eq!(causes[0]["stages"], json!(["compiler", "archive"]));
    assert_eq!(only(causes), "CFLAGS: -O2 -> -O3");

    build_copy(&project, "old", &[]);
    project.run(&["diff", "old", "compiler", "-D", "cflags=-O3 -g"]).exits(0).says("option cflags").says("-O2 -> -O3");
    project.run(&["diff", "old", "result/bin/c++"]).ok().says("the same bytes");
}

#[test]
fn patches_are_named_when_added_edited_or_removed() {
    let project = toolchain();
    let third = |text: &str| drop(project.write("patches/3-third.patch", patch("uno", text)));
    let added = causes(&project, "compiler", &[], || third("eins"));
    assert_eq!(added[0]["stages"].as_array().unwrap().len(), 6);
    assert!(only(added).starts_with("patch 3-third.patch: added"));
    let edited = only(causes(&project, "compiler", &[], || third("un")));
    assert!(edited.starts_with("patch 3-third.patch: ") && edited.contains(" -> "), "{edited}");
    let removed = causes(&project, "compiler", &[], || drop(project.sh("rm patches/[23]*")));
    assert!(removed.len() == 2 && removed.iter().all(|one| one["text"].as_str().unwrap().contains("removed")));
}

#[test]
fn a_package_a_file_and_a_supplied_profile_are_root_causes() {
    let project = toolchain();
    let package = causes(&project, "compiler", &[], || pin_packages(&project, "22.1.9-1"));
    assert_eq!(only(package), "package clang-22: 22.1.8-1 -> 22.1.9-1");
    let file = causes(&project, "compiler", &[], || drop(project.write("kernel/exit.c", "exit\n")));
    assert_eq!(only(file), "source kernel: changed exit.c");
    let supplied = causes(&project, "compiler", &["-D", "profile=given"], || drop(project.write("given", "1")));
    assert!(only(supplied).starts_with("input profile: merged/profile -> profile digest"));
}

const CHAIN: &str = r#"
def chain(names):
    last = local("seed")
    for name in names:
        last = run(name, "cp -r /in/last/. /out; echo %s >> /out/text" % name, inputs = {"last": last})
    return last
"#;

#[test]
fn an_inserted_stage_does_not_make_the_others_look_changed() {
    let project = Project::with_recipe(&format!("{CHAIN}t = chain(['a', 'b', 'c'])"));
    project.write("seed/text", "");
    let inserted = causes(&project, "t", &[], || project.recipe(&format!("{CHAIN}t = chain(['a', 'b', 'new', 'c'])")));
    assert_eq!(only(inserted), "input last: b -> new");
}

#[test]
fn a_dry_run_compares_with_the_last_build_and_knows_of_gc() {
    let project = toolchain();
    project.run(&["build", "compiler", "-n"]).ok().says("not built in this store before");
    for flags in ["cflags=-O1", "cflags=-O3", "cflags=-O1"] {
        project.build(&["compiler", "--no-link", "-D", flags]);
    }
    project.run(&["build", "compiler", "-n", "-D", "cflags=-Os"]).ok().says("CFLAGS: -O1 -> -Os");
    project.run(&["gc"]).ok();
    project.run(&["build", "compiler", "-n", "-D", "cflags=-O1"]).ok().says("its output is not in the store");
}

#[test]
fn a_stage_that_does_not_repeat_is_the_cause() {
    let project =
        Project::with_recipe("t = run('t', 'cp /in/c/* /out', inputs = {'c': run('clock', 'date +%N > /out/now')})");
    let first = digest(&project.build(&["t", "--no-link"]));
    project.run(&["gc"]).ok();
    let second = digest(&project.build(&["t"]));
    project.run(&["diff", &first, &second]).ok().says("1 cause").says("clock gave other bytes from the same inputs");
}
