//! Caches on real servers. `.ci/servers` installs those and runs these tests.

use std::process::Command;

use serde_json::Value;

use crate::support::cache::{key, machine};
use crate::support::servers::{free_address, nginx, start};
use crate::support::{Project, Run, digest, wait_for};

const DUMMY_SECRET: &str = "dummy-secret";

/// Pushes from several machines at once with one key, then pulls on another.
fn round_trip(url: &str, run: &(dyn Fn(&Project, &[&str]) -> Run + Sync)) -> (Project, String) {
    let owner = machine();
    let private = owner.store().join("signing-key").display().to_string();
    let trust = key(&owner);
    let build = |project: &Project, flag: &str, more: &[&str]| -> Value {
        let define = format!("flag={flag}");
        run(project, &[&["build", "--json", "last", "-D", &define], more].concat()).ok().never_says("warning").json()
    };
    let (build, private) = (&build, &private);
    let pushed = std::thread::scope(|scope| {
        ["a", "b", "c"]
            .map(|flag| {
                scope.spawn(move || (flag, build(&machine(), flag, &["--push", url, "--signing-key", private])))
            })
            .map(|push| push.join().unwrap())
    });
    let (other, flags) = (machine(), ["--cache", url, "--trust", &trust]);
    for (flag, built) in pushed {
        let pulled = build(&other, flag, &flags);
        assert_eq!((digest(&pulled), &pulled["built"]), (digest(&built), &0.into()));
    }
    assert_eq!(build(&machine(), "new", &flags)["built"], 1);
    (other, trust)
}

#[test]
#[ignore = "needs nginx; run .ci/servers"]
fn nginx_takes_and_serves_a_cache() {
    let (host, address) = (Project::new(), free_address());
    let site =
        format!("listen {address}; root site; dav_methods PUT; create_full_put_path on; client_max_body_size 300m;");
    std::fs::create_dir(host.path("site")).unwrap();
    let _server = nginx(&host, &site, &address);
    let (other, trust) = round_trip(&format!("http://{address}/team/cache/"), &|project, args| project.run(args));

    // A folder and a web server are one format.
    other
        .run(&["push", "last", "-D", "flag=a", "--trust", &trust, "--to", host.path("site/copy").to_str().unwrap()])
        .ok();
    assert_eq!(
        machine().build(&["last", "-D", "flag=a", "--cache", &format!("http://{address}/copy"), "--trust", &trust])["built"],
        0
    );
}

#[test]
#[ignore = "needs MinIO; run .ci/servers"]
fn minio_takes_serves_and_is_pruned() {
    let (host, address) = (Project::new(), free_address());
    std::fs::create_dir_all(host.path("data/bucket")).unwrap();
    let mut minio = Command::new("minio");
    minio.args(["server", "--quiet", "--address", &address]).arg(host.path("data")).env("HOME", host.path("")).envs([
        ("MINIO_ROOT_USER", "dummy"),
        ("MINIO_ROOT_PASSWORD", DUMMY_SECRET),
        ("MINIO_UPDATE", "off"),
        ("MINIO_CALLHOME_ENABLE", "off"),
        ("MINIO_BROWSER", "off"),
    ]);
    let _server = start(&mut minio, &address);
    let endpoint = format!("http://{address}");
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let is_ready = || client.get(format!("{endpoint}/minio/health/cluster")).send().ok()?.error_for_status().ok();
    wait_for("MinIO to be ready", is_ready);
    let with_secret = |secret: &str, project: &Project, args: &[&str]| {
        let settings =
            [("AWS_ENDPOINT_URL", &endpoint[..]), ("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", secret)];
        Run::of(project.command(args).envs(settings))
    };
    let run = |project: &Project, args: &[&str]| with_secret(DUMMY_SECRET, project, args);
    let url = "s3://bucket/our cache";
    let (other, trust) = round_trip(url, &run);

    let pull = ["build", "--json", "last", "-D", "flag=a", "--cache", url, "--trust", &trust];
    with_secret("wrong", &machine(), &pull).ok().says("access is refused (403 Forbidden)");
    let push = ["push", "last", "-D", "flag=a", "--trust", &trust, "--to", "s3://absent"];
    run(&other, &push).exits(1).says("the bucket does not exist");
    assert_eq!(run(&other, &["gc", "--json", "--cache", url]).ok().json()["deleted_files"], 0);
    assert_ne!(run(&other, &["gc", "--json", "--cache", url, "--max-size", "0"]).ok().json()["deleted_files"], 0);
    assert_eq!(run(&machine(), &pull).ok().never_says("warning").json()["built"], 3);
}
