//! Pruning a cache.

use std::time::{Duration, SystemTime};

use cairn::model::Digest;
use cairn::store::Subject;
use serde_json::Value;

use crate::cache::builds_with;
use crate::support::cache::{Publisher, Web, machine};

fn prune(publisher: &Publisher, more: &[&str]) -> Value {
    publisher.project.run(&[&["gc", "--json", "--cache", &publisher.cache], more].concat()).ok().json()
}

#[test]
fn with_no_limit_only_litter_goes() {
    let publisher = Publisher::new();
    let litter = [format!("v1/packs/{}", Digest::of(b"orphan")), "v1/partial/x".into()];
    let foreign = ["index.html", "v1/packs/notes.txt"].map(str::to_owned);
    let write = |name: String| publisher.project.write(format!("{}/{name}", publisher.cache), "12345");
    let (litter, foreign) = (litter.map(write), foreign.map(write));
    assert_eq!(prune(&publisher, &["--dry-run"])["freed_bytes"], 10);
    assert!(litter.iter().all(|path| path.exists()));
    assert_eq!(prune(&publisher, &[])["deleted_files"], 2);
    assert!(litter.iter().all(|path| !path.exists()) && foreign.iter().all(|path| path.exists()));
    assert_eq!(publisher.pull(&publisher.cache, &["-D", "flag=fast"]).json()["built"], 0);
}

#[test]
fn old_builds_lose_their_files_but_can_still_be_traced() {
    let publisher = Publisher::new();
    for path in [publisher.files("receipts"), publisher.files("bundles")].concat() {
        let long_ago = SystemTime::now() - Duration::from_secs(40 * 86400);
        std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap();
    }
    publisher.project.build(&["last", "-D", "flag=new", "--push", &publisher.cache]);
    assert_eq!(prune(&publisher, &["--older-than", "30d"])["deleted_files"], 2, "the old target's index and pack");

    let flags = ["--cache", &publisher.cache, "--trust", &publisher.key];
    assert_eq!(machine().build(&[&["last", "-D", "flag=new"], &flags[..]].concat())["built"], 0);
    assert_eq!(publisher.pull(&publisher.cache, &[]).never_says("warning").json()["built"], 1);
    assert_eq!(builds_with(&publisher.cache, &publisher.key, &Subject::Digest(Digest::of(b"fast\n"))), 1);
}

#[test]
fn a_size_limit_keeps_targets_before_stages() {
    let publisher = Publisher::new();
    let limit = prune(&publisher, &[])["kept_bytes"].as_u64().unwrap() / 2;
    assert!(prune(&publisher, &["--max-size", &limit.to_string()])["kept_bytes"].as_u64().unwrap() <= limit);
    assert_eq!(publisher.pull(&publisher.cache, &[]).json()["built"], 0);
    prune(&publisher, &["--max-size", "0"]);
    machine().run(&["log", "first", "--cache", &publisher.cache, "--trust", &publisher.key]).ok().says("compiling");
    publisher.project.run(&["push", "last", "--to", &publisher.cache]).ok();
    assert_eq!(publisher.pull(&publisher.cache, &[]).json()["built"], 0);
}

#[test]
fn what_cannot_be_read_is_not_pruned() {
    let publisher = Publisher::new();
    let project = &publisher.project;
    project.run(&["gc", "--cache", &Web::serving(&publisher.cache).url]).exits(2).says("cannot be listed");
    project.run(&["gc", "--cache", "typo"]).exits(1).says("typo");
    let packs = publisher.files("packs");
    std::fs::write(&publisher.files("bundles")[0], "oops").unwrap();
    project.run(&["gc", "--cache", &publisher.cache, "--max-size", "0"]).exits(1).says("is damaged");
    assert_eq!(publisher.files("packs"), packs);
}
