//! The recipe language, and its errors.

use crate::support::{Project, digest};

fn error_of(recipe: &str, args: &[&str]) -> crate::support::Run {
    let project = Project::new();
    project.write("build.star", recipe);
    project.run(&[&["build"], args].concat()).exits(2)
}

#[test]
fn an_error_points_at_its_line() {
    insta::assert_snapshot!(error_of("a = 1\nb = fetch('https://example.org/a', sha256 = 'abc')\n", &["b"]).stderr, @r#"
    error: "abc" is not a SHA-256 hash: expected 64 hexadecimal digits
      --> build.star:2
      | b = fetch('https://example.org/a', sha256 = 'abc')
    "#);
    error_of("a = (1\nb = 2\n", &["b"]).says("build.star:2");
    error_of("a = locol('x')\n", &["a"]).says("did you mean `local`").says("build.star:1");
    error_of("\na = local('absent')\n", &["a"]).says("absent does not exist").says("build.star:2");
    error_of("def f():\n  fail('no good')\n\na = f()\n", &["a"])
        .says("no good")
        .says("build.star:2")
        .says("called from build.star:4");
}

#[test]
fn an_error_in_a_loaded_file_points_there() {
    let project = Project::new();
    project.write("build.star", "load('lib/a.star', 'a')\n");
    project.write("lib/a.star", "\n\na = 1 + ''\n");
    project.run(&["build", "a"]).exits(2).says("lib/a.star:3");
    project.write("lib/a.star", "load('../build.star', 'a')\n");
    project.run(&["build", "a"]).exits(2).says("loads itself");
}

#[test]
fn slips_get_a_suggestion() {
    let recipe = "mode = option('mode', default = 'debug', choices = ['debug', 'release'])\nhello = file(mode)\n";
    error_of(recipe, &["helo"]).says("did you mean `hello`?");
    error_of(recipe, &["hello", "-D", "mdoe=debug"]).says("did you mean `mode`?");
    error_of(recipe, &["hello", "-D", "mode=relase"]).says("did you mean `release`?");
    error_of("a = derivation(name = 'a', root = file(''), script = '', inputs = {'s': 'src'})", &["a"])
        .says("local(\"src\")");
    error_of("a = derivation(name = 'a', root = file(''), script = 'cc %s' % file(''))", &["a"]).says("/in/NAME");
}

#[test]
fn options_take_the_type_of_their_default() {
    let project = Project::with_recipe(
        r#"a = file(repr([option("b", default = False), option("n", default = 1), option("s", default = ""), option("l", default = ["x"])]))"#,
    );
    project.build(&["a", "-D", "b=true", "-Dn=-5", "-D", "s=x=y z", "-D", "l=X86,ARM -Wl,-z,now"]);
    assert_eq!(project.read("result"), r#"[True, -5, "x=y z", ["X86", "ARM", "-Wl,-z,now"]]"#);
    project.run(&["build", "a", "-D", "b=maybe"]).exits(2).says("expected true or false");
}

#[test]
fn a_tree_option_takes_a_path_or_a_digest() {
    let project = Project::with_recipe(r#"a = tree({"profile": tree_option("profile") or file("default")})"#);
    project.write("my profile", "counts");
    let by_path = digest(&project.build(&["a", "-D", "profile=my profile"]));
    assert_eq!(project.read("result/profile"), "counts");
    let added = project.run(&["add", "my profile"]).ok().stdout;
    assert_eq!(digest(&project.build(&["a", "-D", &format!("profile={}", added.trim().to_uppercase())])), by_path);
    project.run(&["build", "a", "-D", "profile=absent"]).exits(2).says("no such file");
    project.run(&["build", "a", "-D", &format!("profile={}", "0".repeat(64))]).exits(1).says("not in the store");
}

#[test]
fn a_tree_option_takes_a_pinned_archive_or_commit() {
    use crate::support::files::tar_of;
    use crate::support::web::{Web, reply, sha256};
    let project = Project::with_recipe(r#"a = tree_option("src") or file("default")"#);
    let archive = || tar_of(&[("top/f", 0o644, "from an archive")]);
    let web = Web::serve(move |_, _| reply("200 OK", &archive()));
    let url = format!("src={}/src.tar?token=secret", web.url);
    project.run(&["build", "a", "-D", &url]).exits(2).says("URL#sha256=HASH").never_says("secret");
    let pinned = format!("{url}#sha256={}", sha256(&archive()).to_uppercase());
    project.build(&["a", "-D", &pinned]);
    assert_eq!(project.read("result/f"), "from an archive");
    project.run(&["list", "build.star", "-D", &pinned]).ok().never_says("secret");

    let commit = project.sh("git init -q up; cd up; printf git > f; git add f; git commit -qm f; git rev-parse HEAD");
    project.build(&["a", "-D", &format!("src=git+file://{}#{commit}", project.path("up").display())]);
    assert_eq!(project.read("result/f"), "git");
}

#[test]
fn a_script_that_succeeds_can_warn() {
    let project =
        Project::with_recipe("a = run('a', 'echo quiet; echo cairn: warning: look; echo cairn: warning: look')");
    let run = project.run(&["build", "a"]).ok().says("warning: a: look").never_says("quiet");
    assert_eq!(run.stderr.matches("look").count(), 1);
}

#[test]
fn a_recipe_saved_on_windows_has_the_same_keys() {
    let project = Project::with_recipe("a = run('a', '''\necho one > /out/a\necho two >> /out/a\n''')");
    project.build(&["a"]);
    project.write("build.star", format!("\u{feff}{}", project.read("build.star").replace('\n', "\r\n")));
    assert_eq!(project.build(&["a"])["built"], 0);
}

#[test]
fn paths_are_relative_to_the_file_that_holds_them() {
    let project = Project::new();
    project.write(
        "café dir/main.star",
        "load('lib/data.star', 'data')\nboth = tree({'lib': data(), 'main': local('x')})\n",
    );
    project.write("café dir/lib/data.star", "def data(): return local('x')\n");
    project.write("café dir/x", "main's");
    project.write("café dir/lib/x", "lib's");
    project.build(&["café dir/main.star:both"]);
    assert_eq!([project.read("result/main"), project.read("result/lib")], ["main's", "lib's"]);
}

#[test]
fn trees_are_merged_and_selected_through_symlinks() {
    let project = Project::with_recipe(
        r#"
_a = tree({"bin/a": file("a", executable = True), "bin/alias": symlink("a")})
merged = tree({".": _a, "bin/b": file("b")})
alias = merged.path("bin/alias")
clash = tree({".": _a, "bin/a": file("other")})
slip = merged.path("bim")
nothing = merged.path("absent", optional = True)
"#,
    );
    project.build(&["merged", "alias", "nothing"]);
    assert_eq!(
        [project.read("result/bin/alias"), project.read("result/bin/b"), project.read("result-2")],
        ["a", "b", "a"]
    );
    assert_eq!(std::fs::read_dir(project.path("result-3")).unwrap().count(), 0);
    project.run(&["build", "clash"]).exits(1).says("two different things are placed at `bin/a`");
    project.run(&["build", "slip"]).exits(1).says("did you mean `bin`?");
}

#[test]
fn quoted_text_reaches_the_script_unchanged() {
    let project = Project::with_recipe(
        r#"a = run("a", "printf '%s|' " + shell_quote([option("text", default = ""), ""]) + " > /out/a")"#,
    );
    project.build(&["a", "-D", "text=it's $(false) * \"x\" \\"]);
    assert_eq!(project.read("result/a"), "it's $(false) * \"x\" \\||");
}

#[test]
fn a_missing_pin_fails_only_the_targets_that_need_it() {
    let project = Project::with_recipe("root = debian(['no-such-package'])\nfine = file('x')");
    project.build(&["fine"]);
    project.run(&["build", "root"]).exits(2).says("has no pin in cairn.lock").says("cairn lock build.star");
}

#[test]
fn a_recipe_that_would_never_end_or_exhaust_memory_is_stopped() {
    error_of("s = 'x'\nfor i in range(32): s = s + s\n", &["a"]).says("memory limit");
    error_of("def f(): f()\nf()\n", &["a"]).says("overflow");
    error_of("def f():\n  all = []\n  for i in range(2000000000): all.append(str(i) + 'x' * 100000)\nf()\n", &["a"])
        .says("limit");
}

#[test]
fn a_failure_in_a_loaded_helper_names_the_line_that_called_it() {
    let project = Project::new();
    project.write("lib.star", "def absent():\n    return local('absent')\n");
    project.write("build.star", "load('lib.star', 'absent')\n\na = absent()\n");
    project.run(&["build", "a"]).exits(2).says("--> lib.star:2, called from build.star:3");
}

#[test]
fn a_carriage_return_alone_ends_a_comment() {
    let project = Project::new();
    project.write("build.star", "# mine\rtext = file('x')\r");
    project.run(&["list"]).ok().says("text");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let project = Project::new();
    project.write("build.star", format!("it = file(str(len({}{})))", "[".repeat(20_000), "]".repeat(20_000)));
    let run = project.run(&["build", "it"]);
    assert!(matches!(run.code, Some(0 | 2)), "{run:?}");
}
