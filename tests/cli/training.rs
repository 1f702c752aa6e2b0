//! The PGO and BOLT stages in derivations/lib, on the built-in `lua` and on a program made to defeat them.

use std::collections::HashSet;
use std::process::Command;

use crate::support::{Project, Run, digest};

const RESTLESS: &str = r#"
load("@cairn//lib/bolt.star", "BOLT_LDFLAGS", "bolt")
load("@cairn//lib/pgo.star", "pgo", "pgo_train")
load("@cairn//lib/roots.star", "llvm_root")
load("@cairn//lib/training.star", "for_each_line", "workload")
load("@cairn//lua.star", built_in = "lua")

_flags = option("flags", default = BOLT_LDFLAGS)
_workload = workload([option("command", default = "/in/program/restless"), "/in/program/restless | cat"])
_pgo = pgo(
    "restless",
    dict(
        root = llvm_root(),
        inputs = {"main.cpp": local("restless.cpp")},
        env = {"CXXFLAGS": " ".join(["-O2"] + _flags)},
        script = "clang++ $CXXFLAGS $LDFLAGS -fuse-ld=lld /in/main.cpp -o /out/restless",
    ),
    _workload,
    profile = tree_option("pgo"),
)
_bolt = bolt("restless", _pgo.optimized, "restless", _workload, profile = tree_option("bolt"))
_lines = tree_option("lines")
_commands = [for_each_line("/in/lines", "/in/program/restless")] if _lines else ["/in/program/restless a", "/in/program/restless b c"]
two_runs = pgo_train("two-runs", _pgo.instrumented, workload(_commands, shards = 1, inputs = {"lines": _lines} if _lines else {})).merged
pgo_profile = _pgo.profile
bolt_profile = _bolt.profile
restless = _bolt.optimized
both = tree({"lua": built_in, "restless": restless})
"#;

/// One test, because the root is large: each part goes on from the store of the one before.
#[test]
fn training_repeats_and_profiles_are_inputs() {
    let project = Project::new();
    project.write("build.star", RESTLESS);
    project.write("restless.cpp", include_str!("support/restless.cpp"));
    project.build(&["lua", "restless", "-j2"]);

    both_programs_work(&project);
    every_stage_repeats(&project);
    a_bolt_flag_reruns_only_bolt_and_the_test(&project);
    a_file_of_lines_stands_for_commands(&project);
    a_given_profile_replaces_training(&project);
    a_profile_that_does_not_fit_is_an_error(&project);
    a_faulty_recipe_is_named(&project);
}

fn both_programs_work(project: &Project) {
    let lua = Run::of(Command::new(project.path("result/bin/lua")).args(["-e", "print(('ab'):rep(3))"]));
    assert_eq!(lua.ok().stdout, "ababab\n");

    // Outside training it does not repeat, so the check below has something to catch.
    let totals: HashSet<_> =
        (0..5).map(|_| Run::of(&mut Command::new(project.path("result-2/restless"))).ok().stdout).collect();
    assert!(totals.len() > 1, "{totals:?}");
}

fn every_stage_repeats(project: &Project) {
    project.run(&["check", "--deep", "both"]).ok().says("both is reproducible").says("built lua-bolt-profile-2");
}

fn a_bolt_flag_reruns_only_bolt_and_the_test(project: &Project) {
    assert_eq!(project.build(&["lua", "-D", "bolt_flags=--reorder-blocks=normal"])["built"], 2);
}

fn a_file_of_lines_stands_for_commands(project: &Project) {
    project.write("lines", "\u{feff}a\r\n\r\nb c");
    assert_eq!(digest(&project.build(&["two_runs", "-Dlines=lines"])), digest(&project.build(&["two_runs"])));
    project.write("lines", "\n");
    project.run(&["build", "two_runs", "-Dlines=lines"]).exits(1).says("/in/lines has no lines");
}

fn a_given_profile_replaces_training(project: &Project) {
    let trained = digest(&project.build(&["restless"]));
    let bolt = format!("bolt={}", digest(&project.build(&["bolt_profile"])));
    project.build(&["pgo_profile"]);
    std::fs::copy(project.path("result"), project.path("saved.profdata")).unwrap();

    let given = project.build(&["restless", "-D", "command=false", "-D", "pgo=saved.profdata", "-D", &bolt]);
    assert_eq!((digest(&given), &given["built"]), (trained, &0.into()));
}

fn a_profile_that_does_not_fit_is_an_error(project: &Project) {
    let fails = |options: &[&str], cause: &str| {
        let arguments = options.iter().flat_map(|option| ["-D", option]);
        let run = project.run(&["build", "restless"].into_iter().chain(arguments).collect::<Vec<_>>());
        assert_ne!(run.says(cause).code, Some(0));
    };
    let of_lua = |kind: &str| format!("{kind}={}", digest(&project.build(&[&format!("lua-{kind}-profile")])));
    project.write("empty", "");
    project.run(&["build", "lua", "-D", "pgo_profile=empty"]).exits(1).says("not a merged profile");
    project.run(&["build", "lua", "-D", "bolt_profile=empty"]).exits(1).says("not an .fdata file");

    fails(&["pgo=absent.profdata"], "absent.profdata");
    fails(&["pgo=empty"], "not a merged profile");
    fails(&[&of_lua("pgo")], "PGO profile is of another program");
    fails(&["pgo=saved.profdata", "flags=-DRESHAPED"], "PGO profile is of another program");
    fails(&["bolt=empty"], "not an .fdata file");
    fails(&["bolt=saved.profdata"], "not an .fdata file");
    fails(&[&of_lua("bolt")], "BOLT profile is of another executable");

    let bolt = format!("bolt={}", digest(&project.build(&["bolt_profile"])));
    fails(&[&bolt, "flags=-DRESHAPED -Wl,--emit-relocs"], "BOLT profile is of another executable");
}

fn a_faulty_recipe_is_named(project: &Project) {
    project.run(&["build", "lua", "-D", "cflags=-march=native"]).exits(2).says("-march=x86-64-v3");
    project.run(&["build", "restless", "-D", "command=true"]).exits(1).says("left no profile");
    project.run(&["build", "restless", "-D", "flags=-O2"]).exits(1).says("-Wl,--emit-relocs");
    let endless = "command=truncate -s 3G /dev/shm/raw/large; /in/program/restless";
    project.run(&["build", "restless", "-D", endless]).exits(1).says("over 2 GB of raw profiles");
}
