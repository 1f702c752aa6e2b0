//! `cairn init`, and the `include` that it writes.

use crate::support::Project;

const LIBRARY: &str = r#"
_level = option("level", default = "2", choices = ["2", "3"])
_flags = option("flags", default = ["-g"])
_source = tree_option("source") or file("default")
text = file("{} {} {}".format(_level, _flags, _source.commit()))
source = tree({"it": _source})
"#;

fn including(arguments: &str) -> Project {
    let project = Project::new();
    project.write("lib/all.star", LIBRARY);
    project.write("mine", "mine");
    project.write(
        "build.star",
        format!("it = include('lib/all.star', {arguments})\nboth = tree({{'a': it.text, 'b': it.source}})"),
    );
    project
}

#[test]
fn include_sets_defaults_and_offers_the_targets() {
    let project = including("level = '3', flags = ['two words', 'a,b'], source = local('mine')");
    project.build(&["both"]);
    assert_eq!([project.read("result/a"), project.read("result/b/it")], [r#"3 ["two words", "a,b"] None"#, "mine"]);
    project.build(&["text", "source", "-D", "level=2", "-D", "source="]);
    assert!(project.read("result").starts_with("2 "));
    assert_eq!(project.read("result-2/it"), "default");
    project.run(&["list"]).ok().says("[default: 3]");
}

#[test]
fn a_wrong_setting_is_named() {
    for (arguments, cause) in [
        ("levle = '3'", "did you mean `level`"),
        ("level = '4'", "`4` is not one of 2, 3"),
        ("flags = '-g'", "`flags` takes a list of strings"),
        ("source = 'mine'", "`source` takes a tree"),
        ("level = {}", "`level` must be a tree, a bool"),
        (") and include('lib/all.star', level = '3'", "has been read already"),
    ] {
        including(arguments).run(&["build", "text"]).exits(2).says(cause);
    }
    Project::new().evaluate("include('@cairn//clang.star', lto = 'fat').clang").exits(2).says("--> build.star:1");
}

#[test]
fn init_follows_repositories_and_an_update_moves_one_pin() {
    let project = Project::new();
    let commit = |name: &str, tag: &str| {
        project.sh(&format!(
            "git init -q {name}; cd {name}; git commit -q --allow-empty -m {tag}; git tag {tag}; git rev-parse HEAD"
        ))
    };
    // Neither path says which it is, and the wrong one has the word in it.
    let [llvm, linux] = ["compiler", "llvm-kernel"].map(|name| format!("file://{}", project.path(name).display()));
    let (old, kernel) = (commit("compiler", "llvmorg-22.1.0"), commit("llvm-kernel", "v6.12.1"));
    project.run(&["init", "--llvm", &format!("{llvm}#absent")]).exits(2).says("no branch or tag");
    project.run(&["init", "-D", "lot=full"]).exits(2).says("did you mean `lto`");

    let init = ["init", "--llvm", &llvm, "--linux", &linux, "-D", "targets=X86", "-D", "vendor=Café", "-D", "polly=1"];
    project.run(&init).ok().says("llvmorg-22.1.0").never_says("removed");
    let recipe = project.read("build.star");
    assert!(recipe.lines().count() <= 10 && recipe.contains("polly = True") && recipe.contains("\"Café\""), "{recipe}");
    project.run(&init).exits(2).says("already");
    project.run(&["build", "clang-release", "--dry-run"]).ok().says("clang-boot").never_says("arm64");

    let new = commit("compiler", "llvmorg-22.1.1");
    commit("compiler", "llvmorg-23.1.0-rc1");
    commit("llvm-kernel", "v6.12.2");
    let moved = project.run(&["lock", "--update", "llvm"]).ok().stdout;
    assert_eq!(moved, format!("{llvm} llvmorg-* {old:.12} (llvmorg-22.1.0) -> {new:.12} (llvmorg-22.1.1)\n"));
    assert!(project.read("cairn.lock").contains(&kernel));
    let stage = |target: &str| project.run(&["show", target, "--json", "-D", "release=2027.01"]).ok().stdout;
    assert!(stage("clang-pgo").contains(&format!("VC_REVISION={new}")));
    assert!(!stage("clang-pgo-profile").contains("FORCE_VC"), "a label repeats no training");
}
