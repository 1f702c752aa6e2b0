//! The commands that look at recipes and outputs.

use std::os::unix::fs::PermissionsExt;

use crate::support::Project;

const RECIPE: &str = r#"
fast = option("fast", default = False, help = "Go faster")
_tool = run("tool", "echo from tool; echo x > /out/x")
hello = run("hello", "echo from hello; mkdir /out/bin; echo hi > /out/bin/hello; chmod +x /out/bin/hello", inputs = {"tool": _tool})
"#;

#[test]
fn list_shows_public_targets_and_options() {
    insta::assert_snapshot!(Project::with_recipe(RECIPE).run(&["list"]).ok().stdout, @"
    build.star
      hello
      -D fast=true|false
          Go faster [default: false]
    ");
}

#[test]
fn show_gives_the_graph_without_building() {
    let project = Project::with_recipe(RECIPE);
    project.run(&["show", "hello"]).ok().says("/in/tool: #1 tool").says("| echo from hello");
    assert_eq!(project.run(&["show", "hello", "--json"]).ok().json()["nodes"][2]["derivation"]["inputs"]["tool"], 1);
    assert!(!project.store().exists());
}

#[test]
fn logs_outlive_gc() {
    let project = Project::with_recipe(RECIPE);
    project.run(&["log", "hello"]).exits(1).says("has not been built");
    project.build(&["hello", "--no-link"]);
    project.run(&["gc"]).ok();
    assert_eq!(project.run(&["log", "hello"]).ok().stdout, "from hello\n");
    assert_eq!(project.run(&["log", "hello", "--stage", "tool"]).ok().stdout, "from tool\n");
}

#[test]
fn install_copies_writable_and_overwrites_only_when_told() {
    let project = Project::with_recipe(RECIPE);
    project.write("prefix/bin/other", "mine");
    project.run(&["install", "hello", "prefix"]).ok();
    assert_eq!(project.path("prefix/bin/hello").metadata().unwrap().permissions().mode() & 0o777, 0o755);
    project.write("prefix/bin/hello", "edited");
    project.run(&["install", "hello", "prefix"]).exits(1).says("--force");
    assert_eq!(project.read("prefix/bin/hello"), "edited");
    project.run(&["install", "hello", "prefix", "--force"]).ok();
    assert_eq!([project.read("prefix/bin/hello"), project.read("prefix/bin/other")], ["hi\n", "mine"]);
}

#[test]
fn add_prints_the_digest_that_b3sum_would() {
    let project = Project::new();
    project.write("empty", "");
    assert_eq!(
        project.run(&["add", "empty"]).ok().stdout,
        "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262\n"
    );
}

#[test]
fn doctor_names_the_sandbox_and_completions_name_the_commands() {
    let project = Project::new();
    project.run(&["doctor"]).ok().says("builds will use the");
    project.run(&["completions", "bash"]).ok().says("--keep-going");
}

#[test]
fn a_slip_in_the_config_file_is_named_without_quoting_the_line() {
    let project = Project::new();
    project.write("config.toml", "\u{feff}# mine\r\nmirors = ['https://me:secret@example.org']\r\n");
    project.run(&["doctor", "--config", "config.toml"]).exits(2).says("line 2").says("mirors").never_says("secret");
}

#[test]
fn a_value_of_the_wrong_type_in_the_config_file_is_shown_without_its_password() {
    let project = Project::new();
    project.write("config.toml", "mirrors = 'https://me:secret@example.org/debian'");
    project.run(&["list", "--config", "config.toml"]).exits(2).says("example.org/debian").never_says("secret");
}

#[test]
fn passwords_in_options_are_neither_shown_nor_recorded() {
    let project = Project::with_recipe("_urls = option('urls', default = [])\na = run('a', 'true')");
    let define =
        "-Durls=https://me:secret@a.example.org https://me:a/secret@b.example.org --at=https://c.example.org/?secret";
    project.build(&["a", define]);
    for command in [&["show", "a"][..], &["list"]] {
        project.run(&[command, &["--json", define]].concat()).ok().says("b.example.org").never_says("secret");
    }
    let provenance = cairn::store::Store::open(&project.store()).unwrap().latest_provenance("a").unwrap().unwrap();
    assert_eq!(provenance.options["urls"], "https://a.example.org/ https://b.example.org --at=https://c.example.org/");
}

#[test]
fn run_repeats_a_script_and_keeps_nothing() {
    let project = Project::with_recipe(
        r#"
data = run("data", "echo built > /out/text")
bench = run("bench", "sleep 0.1; cat /in/data/text; cairn-step date +%N", inputs = {"data": data})
broken = run("broken", "echo 'error: no good'; exit 4")
"#,
    );
    let [first, second] = [(), ()].map(|()| project.run(&["run", "bench"]).ok().says("bench took").stdout);
    assert!(first.starts_with("built\n") && first != second, "{first}");
    let timed = project.run(&["run", "bench", "--warmup=1", "--repeat=3", "--json"]).ok().json();
    assert!(timed["runs"].as_array().unwrap().len() == 3 && timed["wall_ms"].as_u64().unwrap() >= 100);
    assert_eq!(project.build(&["bench"])["built"], 1);
    project.run(&["run", "broken"]).exits(1).says("exit status 4").says("no good");
}
