//! Steps that were recorded on one machine and are replayed on another.

use serde_json::{Value, json};

use crate::support::cache::{Web, files, key, serve};
use crate::support::{Project, digest};

const RECIPE: &str = r#"
ending = option("ending", default = "true")
program = run("program", """
    for name in a b c; do cairn-step sh -c "sort /in/src/$name > $name.o"; done
    cairn-step sh -c 'cat a.o b.o c.o > /out/program; seq 700000 >> /out/program'
    """ + ending, inputs = {"src": local("src")})
other = run("other", "cairn-step sh -c 'echo private > /out/x'")
"#;

fn machine(b: &str) -> Project {
    let project = Project::with_recipe(RECIPE);
    for (name, text) in [("a", "a"), ("b", b), ("c", "c")] {
        project.write(format!("src/{name}"), text);
    }
    project
}

fn steps(summary: &Value) -> Value {
    json!([summary["steps"]["ran"], summary["steps"]["replayed"]])
}

fn publish(more: &[&str]) -> (Project, String, String) {
    let project = machine("b");
    let cache = project.path("cache").display().to_string();
    project.build(&["program", "other"]);
    project.run(&[&["push", "program", "--to", &cache], more].concat()).ok();
    let trust = key(&project);
    (project, cache, trust)
}

#[test]
fn one_more_patch_runs_only_what_it_touches() {
    let (project, cache, trust) = publish(&["--steps", "--target-only"]);
    assert_eq!(files(&cache, "steps").len(), 1, "only the pushed target's");
    assert_eq!(
        project.run(&["push", "program", "--to", &cache, "--steps", "--target-only", "--json"]).ok().json()["sent_bytes"],
        0
    );
    let (web, patched) = (Web::serving(&cache), machine("patched"));
    let flags = ["program", "--cache", &web.url, "--trust", &trust];
    let built = patched.build(&flags);
    assert_eq!((steps(&built), digest(&built)), (json!([2, 2]), digest(&machine("patched").build(&["program"]))));
    assert!(web.requests("frames/").is_empty(), "the link does not hold, so its large output is not downloaded");
    assert_eq!(steps(&machine("b").build(&[&flags[..], &["-D", "ending=:"]].concat())), json!([0, 4]));
    patched.run(&["verify"]).ok();

    // Without the key, neither the output nor the records that went into it count.
    assert_eq!(patched.build(&flags)["built"], 0);
    assert_eq!(steps(&patched.build(&["program"])), json!([2, 2]));
}

#[test]
fn steps_need_to_be_asked_for_and_trusted() {
    let (_project, cache, trust) = publish(&[]);
    assert_eq!(steps(&machine("patched").build(&["program", "--cache", &cache, "--trust", &trust])), json!([4, 0]));
    let (_project, cache, trust) = publish(&["--steps"]);
    assert_eq!(steps(&machine("patched").build(&["program", "--cache", &cache])), json!([4, 0]));
    let flags = ["program", "--cache", &cache, "--trust", &trust, "--trust", &key(&machine("b")), "--min-signers", "2"];
    assert_eq!(steps(&machine("patched").build(&flags)), json!([4, 0]));

    // Another signer's list, under the trusted key's name.
    let list = files(&cache, "steps").remove(0).display().to_string();
    let victim = key(&machine("b"));
    std::fs::copy(&list, list.replace(&trust, &victim)).unwrap();
    let run = machine("patched").run(&["build", "--json", "program", "--cache", &cache, "--trust", &victim]).ok();
    assert_eq!(steps(&run.says("another signer's record").json()), json!([4, 0]));
}

#[test]
fn a_builder_that_replayed_another_is_no_second_opinion() {
    let (project, cache, first) = publish(&["--steps"]);
    let (original, echo) = (machine("b"), machine("b"));
    let target = ["program", "-D", "ending=:"];
    assert_eq!(
        steps(&echo.build(&[&target[..], &["--cache", &cache, "--trust", &first, "--push", &cache]].concat())),
        json!([0, 4])
    );
    let private = project.store().join("signing-key").display().to_string();
    original.build(&[&target[..], &["--signing-key", &private, "--push", &cache]].concat());
    let flags = ["--cache", &cache, "--trust", &first, "--trust", &key(&echo), "--min-signers", "2"];
    assert_eq!(machine("b").build(&[&target[..], &flags].concat())["built"], 1);
}

#[test]
fn a_failed_build_leaves_its_steps_on_a_served_store() {
    let (project, host) = (machine("b"), Project::new());
    let token = host.write("token", "s3cret").display().to_string();
    let (_server, url) = serve(&host, &["--token-file", &token]);
    let push = ["build", "program", "-D", "ending=false", "--push", &url, "--steps", "--token-file", &token];
    project.run(&push).exits(1).never_says("warning");
    assert_eq!(steps(&machine("b").build(&["program", "--cache", &url, "--trust", &key(&project)])), json!([0, 4]));
}

#[test]
fn pruned_steps_can_be_pushed_again() {
    let (project, cache, trust) = publish(&["--steps"]);
    let replayed = || {
        let run = machine("patched").run(&["build", "--json", "program", "--cache", &cache, "--trust", &trust]).ok();
        run.never_says("warning").json()["steps"]["replayed"].clone()
    };
    assert_eq!(project.run(&["gc", "--json", "--cache", &cache]).ok().json()["deleted_files"], 0);
    project.run(&["gc", "--cache", &cache, "--max-size", "0"]).ok();
    assert_eq!((files(&cache, "step-sets").len(), replayed()), (0, json!(0)));
    project.run(&["push", "program", "--to", &cache, "--steps"]).ok();
    assert_eq!(replayed(), 2);
}
