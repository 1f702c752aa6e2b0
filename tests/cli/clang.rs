//! The stages that derivations/clang.star plans under its options. tests/llvm-options.sh builds them.

use crate::support::{Project, Run};

/// A dry run, which also fails on anything that the built-in lock does not pin.
fn plan(options: &[&str]) -> Run {
    let project = Project::new();
    project.write("pinned", "a profile");
    let defines = options.iter().flat_map(|option| ["-D", option]);
    project.run(&["build", "clang-dist", "--dry-run"].into_iter().chain(defines).collect::<Vec<_>>())
}

#[test]
fn options_add_and_remove_stages() {
    plan(&[]).ok().says("clang-instrumented").says("linux-arm64").says("clang-bolt").never_says("clang-stage1");
    plan(&["targets=X86", "bolt=off"]).ok().never_says("linux-arm64").never_says("clang-bolt");
    plan(&["pgo_profile=pinned", "bolt_profile=pinned"]).ok().says("clang-bolt").never_says("instrumented");
    plan(&["stage1=true", "cspgo=true", "bolt=perf", "allocator=mimalloc", "train=full", "all_opts=true"])
        .ok()
        .says("clang-stage1")
        .says("clang-cs-instrumented")
        .says("perf-probe")
        .says("mimalloc");
    plan(&[]).ok().never_says("models");
    plan(&["mlgo_inliner=pinned"]).ok().says("clang-models").never_says("mock");
}

#[test]
fn the_other_llvm_recipes_need_no_pins_but_the_built_in_ones() {
    let plan = |args: &[&str]| Project::new().run(&[&["build", "--dry-run"], args].concat());
    plan(&["llvm-mlir"]).ok().says("llvm-mlir-runtimes").never_says("generators");
    plan(&["llvm-mlir-test", "-Ddebug=true", "-Dninja_targets=x"]).ok().says("generators").never_says("runtimes");
    plan(&["llvm-mlir", "-Drtti=false"]).exits(2).says("need `rtti`");
    plan(&["flang", "-Dcompiler=gcc", "-Dshared_libs=true"]).ok().says("would build flang");
    plan(&["fortran", "mlgo-mock-inliner", "passes-unstable"]).ok().says("fortran-pgo-profile");
}

#[test]
fn options_that_cannot_work_are_refused_before_anything_is_built() {
    plan(&["cpu=native"]).exits(2).says("-march=native is refused");
    plan(&["targets=AArch64"]).exits(2).says("must include X86");
    plan(&["targets=X86", "train_arches=arm64"]).exits(2).says("needs AArch64");
    plan(&["pgo=false", "cspgo=true"]).exits(2).says("need pgo=true");
    plan(&["train_config=pinned"]).exits(2).says("train_arches");
    plan(&["patches=."]).exits(2).says("nothing would apply `pinned`");
    plan(&["stage1_mlgo_regalloc=pinned"]).exits(2).says("need stage1=true");
    plan(&["vendor=a;b"]).exits(2).says("`vendor`");
}

#[test]
fn a_register_allocation_model_guides_training_and_what_stage_1_compiles() {
    let project = Project::new();
    project.write("model", "");
    let advised = |options: &[&str]| {
        let shown = project.run(&[&["show", "clang-pgo", "--json"], options].concat()).ok().json();
        let has_flag = |node: &&serde_json::Value| node["derivation"].to_string().contains("regalloc-enable-advisor");
        let nodes = shown["nodes"].as_array().unwrap().iter().filter(has_flag);
        let names = Vec::from_iter(nodes.map(|node| node["name"].as_str().unwrap()));
        (names.contains(&"clang-pgo-profile-1"), names.contains(&"clang-pgo"))
    };
    assert_eq!(advised(&["-Dstage1=true", "-Dmlgo_inliner=model"]), (false, false));
    assert_eq!(advised(&["-Dmlgo_regalloc=model"]), (true, false));
    assert_eq!(advised(&["-Dstage1=true", "-Dmlgo_regalloc=model"]), (true, true));
    assert_eq!(advised(&["-Dstage1=true", "-Dstage1_mlgo_regalloc=model"]), (false, true));
}

#[test]
fn a_callers_arguments_win_over_those_of_llvm_stages() {
    let project = Project::new();
    project.write(
        "build.star",
        r#"load("@cairn//llvm-small.star", "small_stages")
plain = small_stages(cflags = ["-DMINE"], ldflags = ["-Wl,--mine"], assertions = True).plain"#,
    );
    project.run(&["show", "plain", "--json"]).ok().says("-DMINE").says("-Wl,--mine").says("ASSERTIONS=ON");
}
