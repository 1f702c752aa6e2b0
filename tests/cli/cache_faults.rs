//! Caches that are broken, slow or guarded: a warning and a miss, never a wrong result or a hang.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::cache::{Publisher, Web, files, machine, reply};
use crate::support::{Run, digest};

fn warnings(run: &Run) -> usize {
    run.stderr.matches("warning:").count()
}

#[test]
fn damage_to_any_kind_of_file_is_a_miss_that_repair_mends() {
    let publisher = Publisher::new();
    type Harm = fn(&std::path::Path);
    let flip: Harm = |path| {
        let mut bytes = std::fs::read(path).unwrap();
        let middle = bytes.len() * 3 / 4;
        bytes[middle] ^= 1;
        std::fs::write(path, bytes).unwrap();
    };
    let remove: Harm = |path| std::fs::remove_file(path).unwrap();
    let inflate: Harm = |path| std::fs::File::create(path).unwrap().set_len(1 << 40).unwrap();
    for (kind, harm, cause) in [
        ("receipts", flip, "is damaged"),
        ("trees", flip, "is damaged"),
        ("packs", flip, "is damaged"),
        ("frames", flip, "is damaged"),
        ("packs", remove, "is missing"),
        ("frames", inflate, "larger than the format allows"),
    ] {
        publisher.files(kind).iter().for_each(|path| harm(path));
        assert_ne!(publisher.pull(&publisher.cache, &[]).says(cause).json()["built"], 0, "{kind}");
        publisher.project.run(&["push", "last", "--to", &publisher.cache, "--repair"]).ok();
    }
    assert_eq!(publisher.pull(&publisher.cache, &[]).never_says("warning").json()["built"], 0);
}

#[test]
fn a_damaged_file_in_the_store_is_never_pushed() {
    let project = machine();
    project.build(&["last"]);
    let packs = std::fs::read_dir(project.store().join("packs")).unwrap().map(|entry| entry.unwrap().path());
    let large = packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = std::fs::read(&large).unwrap();
    bytes[100] ^= 1;
    std::fs::remove_file(&large).unwrap();
    std::fs::write(&large, bytes).unwrap();
    let cache = project.path("cache").display().to_string();
    project.run(&["push", "last", "--to", &cache]).exits(1).says("is damaged");
    assert!(files(&cache, "frames").is_empty() && files(&cache, "receipts").is_empty());
}

#[test]
fn a_body_cut_short_with_no_length_is_asked_for_again() {
    let (publisher, seen) = (Publisher::new(), Mutex::new(HashSet::new()));
    let web = Web::misbehaving(&publisher.cache, move |request, stream| match &request.file {
        Some(file) if seen.lock().unwrap().insert(request.target.clone()) => {
            reply(stream, "200 OK", "", &file[..file.len() / 2])
        }
        _ => false,
    });
    assert_eq!(publisher.pull(&web.url, &[]).never_says("warning").json()["built"], 0);
    assert_eq!(web.requests("frames/").len(), 2);
}

#[test]
fn a_refusal_is_reported_as_one_and_not_remembered() {
    let publisher = Publisher::new();
    for status in ["401 Unauthorized", "403 Forbidden"] {
        let is_open = std::sync::Arc::new(AtomicBool::new(false));
        let gate = is_open.clone();
        let web = Web::misbehaving(&publisher.cache, move |_, stream| {
            !gate.load(Ordering::SeqCst) && reply(stream, status, "", b"")
        });
        let other = machine();
        let flags = ["--cache", &web.url, "--trust", &publisher.key];
        let refused = other.run(&[&["build", "second"], &flags[..]].concat()).ok();
        assert_eq!(warnings(&refused.says(&format!("access is refused ({status})"))), 1);
        is_open.store(true, Ordering::SeqCst);
        assert_eq!(other.build(&[&["last"], &flags[..]].concat())["built"], 0);
    }
    publisher.pull(&Web::serving("/nonexistent").url, &[]).never_says("warning");
}

#[test]
fn credentials_follow_a_redirect_within_the_origin_only() {
    let publisher = Publisher::new();
    let hop = |from: &'static str, to: String| {
        move |request: &crate::support::cache::Request, stream: &mut std::net::TcpStream| {
            let path = request.target.split('?').next().unwrap();
            path.strip_prefix(from)
                .is_some_and(|rest| reply(stream, "302 Found", &format!("Location: {to}{rest}\r\n"), b""))
        }
    };
    let elsewhere = Web::misbehaving(&publisher.cache, hop("/c/", "/d/".into()));
    let (within, away) = (hop("/a/", "/b/".into()), hop("/b/", format!("{}/c/", elsewhere.url)));
    let guarded =
        Web::misbehaving(&publisher.cache, move |request, stream| within(request, stream) || away(request, stream));
    let url = format!("{}/a?token=hunter3", guarded.url.replace("//", "//me:hunter2@"));
    assert_eq!(publisher.pull(&url, &[]).never_says("hunter").json()["built"], 0);
    assert!(guarded.requests("/a/").iter().all(|request| request.target.ends_with("?token=hunter3")));
    assert!(guarded.requests("").iter().all(|request| request.head.contains("authorization: basic")));
    assert!(!elsewhere.requests("/d/").is_empty());
    assert!(
        elsewhere
            .requests("")
            .iter()
            .all(|request| !request.head.contains("authorization") && !request.head.contains("hunter"))
    );
}

#[test]
fn a_silent_server_costs_one_timeout_and_one_warning() {
    let publisher = Publisher::new();
    let web = Web::misbehaving(&publisher.cache, |_, stream| stream.read(&mut [0]).map_or(true, |_| true));
    let url = web.url.replace("//", "//me:hunter2@");
    let run = publisher.pull(&url, &["--cache-timeout", "300ms"]).says("no answer for 300ms").never_says("hunter2");
    assert_eq!((warnings(&run), &run.json()["built"]), (1, &3.into()));
    assert!(web.requests("").len() <= 2, "only the first key was asked for, under each of two signers");
}

#[test]
fn a_trickle_and_a_flood_both_end() {
    let publisher = Publisher::new();
    for (chunk, pause, cause) in [(1, 20, "it sends too slowly"), (1 << 20, 0, "larger than the format allows")] {
        let web = Web::misbehaving(&publisher.cache, move |request, stream| {
            let is_endless = request.target.contains("packs/") && reply(stream, "200 OK", "", b"");
            while is_endless && stream.write_all(&vec![0; chunk]).is_ok() {
                std::thread::sleep(Duration::from_millis(pause));
            }
            is_endless
        });
        assert_ne!(publisher.pull(&web.url, &["--cache-timeout", "3s"]).says(cause).json()["built"], 0);
    }
}

#[test]
fn http_and_s3_go_through_the_proxy() {
    let publisher = Publisher::new();
    let (proxy, direct) = (Web::serving(&publisher.cache), Web::serving("/nonexistent"));
    for url in [direct.url.as_str(), "s3://bucket/prefix"] {
        let other = machine();
        let mut command = other.command(&["build", "--json", "last", "--cache", url, "--trust", &publisher.key]);
        command.envs([
            ("http_proxy", proxy.url.as_str()),
            ("AWS_ENDPOINT_URL", &direct.url),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ]);
        let built = Run::of(&mut command).ok().never_says("warning").json();
        assert_eq!((digest(&built), &built["built"]), (publisher.digest.clone(), &0.into()));
    }
    assert!(direct.requests("").is_empty() && !proxy.requests("/bucket/prefix/v1/").is_empty());
}
