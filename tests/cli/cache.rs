//! Pushing to a cache and substituting from it.

use cairn::cache::{Caches, Connection, Trust};
use cairn::model::{Cancel, Digest};
use cairn::store::{Store, Subject};
use serde_json::{Value, json};

use crate::support::cache::{Publisher, Web, files, key, machine, noise, serve};
use crate::support::{Project, Run, digest, wait_for};

fn counts(summary: &Value) -> Value {
    json!([summary["built"], summary["substituted"], summary["reused"]])
}

fn sent(project: &Project, args: &[&str]) -> u64 {
    project.run(&[&["push", "--json"], args].concat()).ok().json()["sent_bytes"].as_u64().unwrap()
}

#[test]
fn a_second_machine_builds_nothing_and_downloads_only_the_target() {
    let publisher = Publisher::new();
    let (web, other) = (Web::serving(&publisher.cache), machine());
    let run = other.run(&["build", "--json", "last", "--cache", &web.url, "--trust", &publisher.key]).ok();
    assert_eq!((counts(&run.json()), digest(&run.json())), (json!([0, 3, 0]), publisher.digest));
    assert_eq!(run.never_says("warning").code, Some(0));
    assert_eq!((other.read("result/link"), other.read("result/large").lines().count()), ("one\n".into(), 700_000));
    // The first hit brought the other receipts along.
    let asked = [&publisher.key, "bundles/", "trees/", "packs/", "frames/"].map(|kind| web.requests(kind).len());
    assert_eq!(asked, [1; 5]);
    other.run(&["verify"]).ok();
    other.run(&["log", "first", "--cache", &web.url, "--trust", &publisher.key]).ok().says("compiling");
}

#[test]
fn a_changed_flag_builds_only_the_rest() {
    let (publisher, other) = (Publisher::new(), machine());
    let url = url::Url::from_file_path(&publisher.cache).unwrap();
    let built = other.build(&["last", "-D", "flag=small", "--cache", url.as_str(), "--trust", &publisher.key]);
    assert_eq!((counts(&built), other.read("result/flag")), (json!([1, 2, 0]), "small\n".into()));
}

#[test]
fn what_the_cache_has_is_not_uploaded() {
    let Publisher { project, cache, .. } = Publisher::new();
    assert_eq!(sent(&project, &["last", "--to", &cache]), 0);
    project.build(&["last", "-D", "flag=small"]);
    let frames = files(&cache, "frames").pop().unwrap().metadata().unwrap().len();
    assert!(sent(&project, &["last", "-D", "flag=small", "--to", &cache]) < frames / 4);
}

const SOURCES: &str = r#"
plain = local("src")
patched = patch(plain, [local("fix.patch")])
"#;

fn with_sources() -> Project {
    let project = Project::with_recipe(SOURCES);
    (0..200).for_each(|number| {
        drop(project.write(format!("src/{}/{number}", number % 10), noise(&number.to_string(), 20_000)))
    });
    project.write("src/3/main.c", "old\n");
    project.write("fix.patch", "--- a/3/main.c\n+++ b/3/main.c\n@@ -1 +1 @@\n-old\n+new\n");
    project
}

#[test]
fn a_patch_travels_as_what_it_changed() {
    let (project, other) = (with_sources(), with_sources());
    let cache = project.path("cache").display().to_string();
    let whole = sent(&project, &["plain", "--to", &cache]);
    let built = project.build(&["patched"]);
    assert!(sent(&project, &["patched", "--to", &cache]) < whole / 100);

    let web = Web::serving(&cache);
    assert_eq!(digest(&other.build(&["patched", "--cache", &web.url, "--trust", &key(&project)])), digest(&built));
    assert_eq!(["layers/", "trees/", "packs/"].map(|kind| web.requests(kind).len()), [1, 0, 1]);

    let (_server, url) = serve(&project, &[]);
    for url in [cache, url] {
        let empty = Project::new();
        empty.build(&[&digest(&built), "--cache", &url]);
        assert_eq!(empty.read("result/3/main.c"), "new\n");
    }
}

#[test]
fn a_new_version_reuses_the_packs_of_the_last_from_any_machine() {
    let (project, other) = (with_sources(), with_sources());
    let cache = project.path("cache").display().to_string();
    let whole = sent(&project, &["plain", "--to", &cache]);
    (0..10).for_each(|number| {
        drop(other.write(format!("src/{number}/{number}"), noise(&format!("new {number}"), 20_000)))
    });
    assert!(sent(&other, &["plain", "--to", &cache]) < whole / 10);
    let changed = other.run(&["add", "src"]).ok().stdout;
    let empty = Project::new();
    assert_eq!(digest(&empty.build(&[changed.trim(), "--cache", &cache])), changed.trim());
}

#[test]
fn a_file_of_several_frames_survives_two_hops() {
    let recipe = r#"big = run("big", "cat /bin/cat > /out/big; head -c 40000000 /dev/zero | tr '\\0' '\\350' >> /out/big; seq 9 >> /out/big")"#;
    let [first, second, third] = [(); 3].map(|()| Project::with_recipe(recipe));
    let built = digest(&first.build(&["big"]));
    let (near, far, trust) =
        (first.path("near").display().to_string(), first.path("far").display().to_string(), key(&first));
    first.run(&["push", "big", "--to", &near]).ok();
    assert_eq!(second.build(&["big", "--cache", &near, "--trust", &trust])["built"], 0);
    second.run(&["push", "big", "--to", &far, "--trust", &trust]).ok();
    assert_eq!(third.build(&["big", "--cache", &far, "--trust", &trust])["built"], 0);
    assert_eq!(cairn::store::digest_path(&third.path("result")).unwrap().digest().to_string(), built);
    third.run(&["verify"]).ok();
    // That copy was written as the frames arrived. This one is made from the stored frames.
    third.run(&["install", "big", "installed", "--trust", &trust]).ok();
    assert_eq!(cairn::store::digest_path(&third.path("installed")).unwrap().digest().to_string(), built);

    // Each frame is sound by itself; only the file's digest shows that two have changed places.
    let frames = files(&far, "frames");
    let [zero, one] =
        ["-0", "-1"].map(|end| frames.iter().rev().find(|path| path.to_str().unwrap().ends_with(end)).unwrap());
    std::fs::copy(one, one.with_file_name(one.file_name().unwrap().to_str().unwrap().replace("-1", "-0"))).unwrap();
    assert_ne!(zero, one);
    let run = Project::with_recipe(recipe).run(&["build", "--json", "big", "--cache", &far, "--trust", &trust]).ok();
    assert_eq!(digest(&run.says("its frames do not match its digest").json()), built);
}

#[test]
fn target_only_leaves_earlier_outputs_out() {
    let (project, other) = (machine(), machine());
    let (cache, trust) = (project.path("cache").display().to_string(), key(&project));
    project.run(&["push", "last", "--to", &cache]).exits(1).says("last is not built");
    let built = project.build(&["last"]);
    project.run(&["push", &digest(&built), "--to", &cache, "--target-only"]).ok();
    assert_eq!(files(&cache, "trees").len(), 1);
    assert_eq!(other.build(&["last", "--cache", &cache, "--trust", &trust])["built"], 0);
    assert_eq!(other.build(&["second", "--cache", &cache, "--trust", &trust])["built"], 2);
}

#[test]
fn stages_are_uploaded_while_the_build_goes_on() {
    let recipe = r#"
first = run("first", "echo one > /out/text")
second = run("second", "touch waiting; while [ -e waiting ]; do sleep 0.05; done; exit 3", inputs = {"first": first})
"#;
    let project = Project::with_recipe(recipe);
    let cache = project.path("cache").display().to_string();
    let build = project.spawn(&["build", "second", "--push", &cache]);
    let waiting = project.wait_for_build_file("waiting");
    wait_for("the first receipt", || files(&cache, "receipts").pop());
    assert_eq!(
        Project::with_recipe(recipe).build(&["first", "--cache", &cache, "--trust", &key(&project)])["built"],
        0
    );
    std::fs::remove_file(waiting).unwrap();
    Run::wait(build).exits(1);
}

#[test]
fn a_failed_upload_fails_the_command_but_keeps_the_build() {
    let project = machine();
    project.run(&["build", "last", "--push", "text"]).exits(1).says("cannot push to text: it is not a folder");
    assert_eq!(project.read("result/flag"), "fast\n");
}

#[test]
fn concurrent_pushes_with_one_key_lose_nothing() {
    let owner = machine();
    let (cache, private) = (owner.path("cache").display().to_string(), owner.path("ci.key").display().to_string());
    let public = owner.run(&["key", "--new", &private]).ok().stdout;
    let machines = [(); 4].map(|()| machine());
    let builds = machines.iter().enumerate().map(|(number, project)| {
        project.spawn(&["build", "last", "-D", &format!("flag={number}"), "--push", &cache, "--signing-key", &private])
    });
    Vec::from_iter(builds).into_iter().for_each(|build| drop(Run::wait(build).ok().never_says("warning")));
    for number in 0..4 {
        assert_eq!(
            owner.build(&["last", "-D", &format!("flag={number}"), "--cache", &cache, "--trust", public.trim()])["built"],
            0
        );
    }
    assert_eq!(builds_with(&cache, &public, &Subject::Digest(Digest::of(b"one\n"))), 4);
}

/// How many builds an empty store finds `subject` in.
pub fn builds_with(cache: &str, key: &str, subject: &Subject) -> usize {
    let project = Project::new();
    let trust = Trust { keys: [key.parse().unwrap()].into(), min_signers: 1 };
    let caches =
        Caches::open(&[cache.into()], &Connection::default(), trust, Box::new(|text| panic!("{text}"))).unwrap();
    caches.find_provenance(&Store::open(&project.store()).unwrap(), subject, &Cancel::default()).unwrap().len()
}

#[test]
fn builds_are_found_by_a_file_or_its_build_id() {
    let publisher = Publisher::new();
    let build_id = cairn::store::build_id(std::fs::File::open(publisher.project.path("result/cat")).unwrap());
    let subjects = [
        Subject::Digest(Digest::of(b"fast\n")),
        Subject::Digest(publisher.digest.parse().unwrap()),
        Subject::BuildId(build_id.unwrap().expect("this machine's cat has a build id")),
        Subject::Digest(Digest::of(b"only here\n")),
    ];
    assert_eq!(subjects.each_ref().map(|subject| builds_with(&publisher.cache, &publisher.key, subject)), [1, 1, 1, 0]);
    let (_server, url) = serve(&publisher.project, &[]);
    assert_eq!(builds_with(&url, &publisher.key, &subjects[0]), 1);
    assert_eq!(builds_with(&publisher.cache, &key(&machine()), &subjects[0]), 0);
}

#[test]
fn caches_in_the_config_file_are_tried_in_order() {
    let (publisher, other) = (Publisher::new(), machine());
    let (empty, unused) = (Web::serving("/nonexistent"), Web::serving(&publisher.cache));
    std::fs::rename(&publisher.cache, other.write("settings/x", "").with_file_name("shared")).unwrap();
    let (first, last, key) = (&empty.url, &unused.url, publisher.key.to_uppercase());
    other.write(
        "settings/cairn.toml",
        format!("\u{feff}caches = ['{first}', 'shared', '{last}']\r\ntrust = ['{key}']\r\n"),
    );
    assert_eq!(
        other
            .run(&["build", "-n", "last", "--config", "settings/cairn.toml", "--no-cache"])
            .ok()
            .stdout
            .matches("would build")
            .count(),
        3
    );
    assert_eq!(other.build(&["last", "--config", "settings/cairn.toml"])["built"], 0);
    assert_eq!((empty.requests("").is_empty(), unused.requests("").is_empty()), (false, true));
}

#[test]
fn a_malformed_url_is_refused_without_being_shown() {
    let project = machine();
    project.run(&["build", "last", "--cache", "ftp://example.org/x"]).exits(2).says("`ftp:`");
    project
        .run(&["build", "last", "--cache", "http://me:hunter2@[oops"])
        .exits(2)
        .says("malformed")
        .never_says("hunter2");
}

#[test]
fn serve_is_read_only_unless_it_has_a_token() {
    let (publisher, host) = (Publisher::new(), Project::new());
    let (_server, url) = serve(&publisher.project, &[]);
    assert_eq!(publisher.pull(&url, &[]).json()["built"], 0);

    let project = &publisher.project;
    let (_server, url) = serve(&host, &[]);
    project.run(&["push", "last", "--to", &url]).exits(1).says("it takes no uploads");
    let token = host.write("token", "s3cret\r\n").display().to_string();
    let (_server, url) = serve(&host, &["--token-file", &token]);
    project.run(&["push", "last", "--to", &url]).exits(1).says("401");
    project.run(&["push", "last", "--to", &url.replace("//", "//ci:wrong@")]).exits(1).says("401").never_says("wrong");
    project.run(&["push", "second", "--to", &url.replace("//", "//ci:s3cret@")]).ok().never_says("s3cret");
    project.run(&["push", "last", "--to", &url, "--token-file", &token]).ok();
    assert_eq!(sent(project, &["last", "--to", &url, "--token-file", &token]), 0);
    assert_eq!(publisher.pull(&url, &[]).json()["built"], 0);
    host.run(&["verify"]).ok();
}

#[test]
fn serve_checks_what_is_uploaded() {
    let (publisher, host) = (Publisher::new(), Project::new());
    let (_server, url) = serve(&host, &["--token-file", host.write("token", "s3cret").to_str().unwrap()]);
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let put = |name: &std::path::Path, content: &std::path::Path| {
        let url = format!("{url}/{}", name.strip_prefix(&publisher.cache).unwrap().display());
        client.put(url).bearer_auth("s3cret").body(std::fs::read(content).unwrap()).send().unwrap().status().as_u16()
    };
    let [receipts, packs, trees] = ["receipts", "packs", "trees"].map(|kind| publisher.files(kind));
    assert_eq!([put(&receipts[0], &receipts[1]), put(&receipts[0], &receipts[0])], [422, 204]);
    assert_eq!(put(&trees[0], &trees[0]), 422, "its content is not there yet");
    for (position, pack) in packs.iter().enumerate() {
        assert_eq!(put(pack, &packs[(position + 1) % packs.len()]), 204);
    }
    assert!(trees.iter().all(|tree| put(tree, tree) == 422));
    assert_eq!(host.run(&["verify", "--json"]).ok().json()["blobs"], 0);
    assert_eq!(client.get(format!("{url}/v1/%2e%2e/signing-key")).send().unwrap().status(), 404);
}

#[test]
fn a_dry_run_knows_which_collected_outputs_the_cache_has() {
    let Publisher { project, cache, .. } = Publisher::new();
    project.build(&["last", "-D", "flag=unpushed"]);
    std::fs::remove_file(project.path("result")).unwrap();
    project.run(&["gc"]).ok();
    let plan = |flag| project.run(&["build", "--dry-run", "last", "-D", flag, "--cache", &cache]).ok();
    plan("flag=fast").says("nothing to build");
    plan("flag=unpushed").says("would build last").never_says("would build second");
}
