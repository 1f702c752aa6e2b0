//! `fetch()`

use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::files::{tar_of, xz};
use crate::support::web::{Web, reply, sha256};
use crate::support::{Project, Run, wait_for};

const BODY: &[u8] = b"0123456789";

fn fetch(url: &str) -> String {
    format!("fetch({url:?}, sha256 = {:?})", sha256(BODY).to_uppercase())
}

#[track_caller]
fn fetches(web: &Web) {
    let project = Project::new();
    project.evaluate(&fetch(&format!("{}/f", web.url))).ok();
    assert_eq!(project.read("result").as_bytes(), BODY);
}

fn cut_after_four() -> Vec<u8> {
    let whole = reply("200 OK\r\nETag: \"one\"", BODY);
    whole[..whole.len() - 6].to_vec()
}

#[test]
fn a_broken_download_resumes_where_it_stopped() {
    let web = Web::serve(|_, earlier| match earlier {
        0 => cut_after_four(),
        1 => reply("503 Busy", b""),
        _ => reply("206 Partial Content\r\nContent-Range: bytes 4-9/10", &BODY[4..]),
    });
    fetches(&web);
    let last = &web.asked()[2];
    assert_eq!((last.header("range"), last.header("if-range")), (Some("bytes=4-"), Some("\"one\"")));
}

#[test]
fn a_server_that_cannot_resume_or_gives_no_length_is_asked_again() {
    fetches(&Web::serve(|_, earlier| if earlier == 0 { cut_after_four() } else { reply("200 OK", BODY) }));
    fetches(&Web::serve(|_, earlier| {
        [&b"HTTP/1.0 200 OK\r\n\r\n"[..], if earlier == 0 { &BODY[..4] } else { BODY }].concat()
    }));
}

#[test]
fn each_address_is_tried_until_one_has_the_right_file() {
    let web =
        Web::serve(|asked, _| if asked.target == "/gone" { reply("404 No", b"") } else { reply("200 OK", b"other") });
    let project = Project::new();
    let file = url::Url::from_file_path(project.write("é f", BODY)).unwrap();
    project
        .evaluate(&format!("fetch(['{0}/gone', '{0}/wrong', '{file}'], sha256 = '{1}')", web.url, sha256(BODY)))
        .ok();
    assert_eq!(project.read("result").as_bytes(), BODY);
    assert_eq!(web.asked().len(), 2);
}

#[test]
fn a_wrong_hash_shows_the_right_one_and_no_credentials() {
    let web = Web::serve(|_, _| reply("200 OK", b"other"));
    let url = web.url.replace("//", "//user:dummy-password@") + "/f?token=dummy-token";
    let run = Project::new().evaluate(&fetch(&url)).exits(1);
    run.says("does not match its pin").says(&sha256(b"other")).says(&sha256(BODY)).never_says("dummy-");
    assert!(web.asked()[0].header("authorization").is_some());
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_server() {
    let other = Web::serve(|_, _| reply("200 OK", BODY));
    let redirect = format!("302 Found\r\nLocation: {}/f", other.url);
    let first = Web::serve(move |_, _| reply(&redirect, b""));
    Project::new().evaluate(&fetch(&(first.url.replace("//", "//user:dummy@") + "/f?token=dummy"))).ok();
    let asked = &other.asked()[0];
    assert_eq!((asked.header("authorization"), asked.header("referer")), (None, None));
}

#[test]
fn an_archive_can_be_pinned_by_what_it_unpacks_to() {
    let project = Project::new();
    project.write("tree/f", "x");
    let digest = project.run(&["add", "tree"]).ok().stdout;
    let web = Web::serve(|_, _| reply("200 OK", &xz(&tar_of(&[("top/f", 0o644, "x")]))));
    let pinned = |digest: &str| format!("fetch('{}/a', unpacked_digest = '{}')", web.url, digest.trim());
    Project::new().evaluate(&pinned(&"0".repeat(64))).exits(1).says(digest.trim());
    assert_eq!(Project::new().listing_of(&pinned(&digest)), ["f=x"]);
}

#[test]
fn fifteen_processes_download_one_file_once() {
    let web = Web::serve(|_, _| {
        std::thread::sleep(Duration::from_millis(500));
        reply("200 OK", BODY)
    });
    let project = Project::new();
    project.write("build.star", format!("it = {}", fetch(&format!("{}/f", web.url))));
    let children: Vec<_> = (0..15).map(|_| project.spawn(&["build", "it"])).collect();
    for child in children {
        assert_eq!(std::fs::read(Run::wait(child).ok().stdout.trim()).unwrap(), BODY);
    }
    assert_eq!(web.asked().len(), 1);
}

#[test]
fn proxy_variables_are_honoured() {
    let [origin, proxy] = [(); 2].map(|()| Web::serve(|_, _| reply("200 OK", BODY)));
    let url = format!("{}/f", origin.url);
    for no_proxy in ["", "127.0.0.1"] {
        let project = Project::new();
        project.write("build.star", format!("it = {}", fetch(&url)));
        Run::of(project.command(&["build", "it"]).env("http_proxy", &proxy.url).env("no_proxy", no_proxy)).ok();
    }
    let targets = |web: &Web| web.asked().into_iter().map(|asked| asked.target).collect::<Vec<_>>();
    assert_eq!((targets(&proxy), targets(&origin)), (vec![url], vec!["/f".to_owned()]));
}

#[test]
fn an_interrupt_does_not_wait_for_a_silent_server() {
    let (_release, held) = mpsc::channel();
    let web = Web::serve(move |_, _| held.recv().unwrap_or_default());
    let project = Project::new();
    project.write("build.star", format!("it = {}", fetch(&format!("{}/f", web.url))));
    let child = project.spawn(&["build", "it"]);
    wait_for("the request", || web.asked().pop());
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    Run::wait(child).says("interrupted").never_says("silent");
}

#[test]
fn the_lock_pins_a_url_keeps_its_file_and_moves_only_when_told() {
    let web = Web::serve(|_, earlier| reply("200 OK", earlier.to_string().as_bytes()));
    let project = Project::new();
    project.evaluate(&format!("fetch('{}/latest?token=dummy')", web.url)).exits(2).says("cairn lock");
    for (arguments, expected) in [(&["lock"][..], "0"), (&["lock"], "0"), (&["lock", "--update", "latest"], "1")] {
        project.run(arguments).ok().never_says("dummy");
        project.build(&["it"]);
        assert_eq!(project.read("result"), expected);
    }
    assert!(!project.read("cairn.lock").contains("dummy"));
    project.run(&["lock", "--update", "lastest"]).exits(2).says("neither a pinned package");
}

#[test]
#[ignore = "needs pip; run .ci/servers"]
fn a_wheel_comes_from_the_index_that_pip_is_set_to() {
    // Not for this machine, so that pip's own choice would miss it.
    const NAME: &str = "tiny_lib-1.0-cp38-cp38-manylinux_2_17_aarch64.manylinux2014_aarch64.whl";
    let maker = Project::new();
    maker.write("w/tiny_lib.py", "answer = 42");
    let metadata = "Metadata-Version: 2.1\nName: tiny-lib\nVersion: 1.0\nRequires-Dist: absent\n";
    maker.write("w/tiny_lib-1.0.dist-info/METADATA", metadata);
    maker.write("w/tiny_lib-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n");
    maker.sh("cd w; python3 -m zipfile -c ../wheel *");
    let wheel = std::fs::read(maker.path("wheel")).unwrap();
    let hash = sha256(&wheel);
    let web = Web::serve(move |asked, _| match asked.target.as_str() {
        "/tiny-lib/" => reply("200 OK\r\nContent-Type: text/html", format!("<a href='/{NAME}'>{NAME}</a>").as_bytes()),
        path if path.ends_with(NAME) => reply("200 OK", &wheel),
        _ => reply("404 Not Found", b""),
    });
    let build = |name: &str, hash: &str| {
        let project = Project::new();
        project.write("build.star", format!("it = unpack(fetch('pip:{name}', '{hash}')).path('tiny_lib.py')"));
        let mut command = project.command(&["build", "it"]);
        command.env("PIP_CONFIG_FILE", "/dev/null");
        command.env("PIP_INDEX_URL", web.url.replace("://", "://dummy:hunter2@"));
        (Run::of(&mut command).never_says("hunter2"), project)
    };
    let (run, project) = build(NAME, &hash);
    run.ok();
    assert_eq!(project.read("result"), "answer = 42");
    build(NAME, &sha256(BODY)).0.exits(1).says("does not match its pin");
    build("absent-1.0-py3-none-any.whl", &hash).0.exits(1).says("No matching distribution");
    for name in ["tiny_lib==1.0", "--pre-1-py3-none-any.whl", "../tiny_lib-1.0-py3-none-any.whl"] {
        build(name, &hash).0.exits(1).says("a wheel's file name");
    }
}
