//! Kills, crowds and full disks. After each, the store is sound and the next build works.

use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::cache::key;
use crate::support::{Project, Run, digest, wait_for};

/// Each `round` has new content, in the index, in a shared pack and in a pack of its own.
const RECIPE: &str = r#"
_env = {"ROUND": option("round", default = "0")}
_parts = run("parts", "for n in 1 2 3; do seq $ROUND 2000$n > /out/$n; done; { echo $ROUND; head -c 5000000 /dev/zero; } > /out/large", env = _env)
top = run("top", "echo log $ROUND; cat /in/parts/* /in/data | wc -c > /out/size; cp /in/parts/1 /out", env = _env, inputs = {"parts": _parts, "data": local("data/file")})
"#;

fn project() -> Project {
    let project = Project::with_recipe(RECIPE);
    project.write("data/file", "data");
    project
}

fn processes_in(project: &Project) -> usize {
    let store = project.store().display().to_string();
    let mentions_store = |process: &std::fs::DirEntry| {
        std::fs::read_to_string(process.path().join("mountinfo")).is_ok_and(|mounts| mounts.contains(&store))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter(mentions_store).count()
}

#[test]
fn kill_9_at_200_moments_loses_nothing() {
    let project = project();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    // How long each command takes unharmed, so that the kills spread over all of it.
    let mut lengths = [Duration::ZERO; 4];
    let (publisher, cache) = (self::project(), project.path("cache").display().to_string());
    publisher.build(&["top", "-D", "round=999", "--push", &cache]);
    let pull = ["build", "top", "-D", "round=999", "--no-link", "--cache", &cache, "--trust", &key(&publisher)];
    for round in 0..204usize {
        let define = format!("round={round}");
        project.write("data/other", format!("{round}\n").repeat(50_000));
        let commands: [&[&str]; 4] = [&["build", "top", "-D", &define], &["add", "data"], &pull, &["gc", "--sources"]];
        let (started, mut child) = (Instant::now(), project.spawn(commands[round % 4]));
        if round < 4 {
            Run::wait(child).ok();
            lengths[round] = started.elapsed();
            continue;
        }
        std::thread::sleep(lengths[round % 4].mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX)));
        child.kill().unwrap();
        child.wait().unwrap();
        if round % 4 != 1 {
            project.run(&["verify"]).ok();
        }
        if round % 12 == 0 {
            project.build(&["top", "-D", &define]);
        }
    }
    wait_for("the killed builds' processes to end", || (processes_in(&project) == 0).then_some(()));
    assert_eq!(
        digest(&project.build(&["top", "-D", "round=201"])),
        digest(&self::project().build(&["top", "-D", "round=201"]))
    );
    project.run(&pull).ok().never_says("building");
    project.run(&["gc"]).ok();
    assert_eq!(std::fs::read_dir(project.store().join("leases")).unwrap().count(), 0);
}

#[test]
fn eight_processes_build_and_collect_in_one_store() {
    let project = project();
    std::thread::scope(|scope| {
        for worker in 0..8 {
            let project = &project;
            scope.spawn(move || {
                for turn in 0..4 {
                    let (round, link) = ((worker + turn) % 3 + 1, format!("link{worker}"));
                    project.build(&["top", "-D", &format!("round={round}"), "-o", &link]);
                    project.run(&["gc", "--sources"]).ok();
                    assert!(project.read(format!("{link}/1")).starts_with(&format!("{round}\n")));
                    std::fs::remove_file(project.path(link)).unwrap();
                }
            });
        }
    });
    project.run(&["verify"]).ok();
}

/// The disk is a small tmpfs, filled so that each build runs out at a later point than the last.
const ON_A_FULL_DISK: &str = r#"
mkdir disk; mount -t tmpfs -o size=48m none disk
export CAIRN_STORE=$PWD/disk/store
fill() { head -c "$1" /dev/zero > disk/spare; cat /dev/zero > disk/filler 2>/dev/null || true; rm disk/spare; }
round=0
for free in 0 20k 60k 200k 1M 4M 5200k 5600k 8M 10400k 10600k 10800k 16M; do
    round=$((round + 1))
    "$CAIRN" build top -D round=0 >/dev/null 2>&1
    fill $free
    if "$CAIRN" build top -D round=$round >/dev/null 2>said; then echo fitted; else echo "ran out: $(tr '\n' ' ' < said)"; fi
    rm disk/filler; fill 0
    "$CAIRN" gc
    rm disk/filler
    "$CAIRN" verify
    "$CAIRN" build top -D round=$round >/dev/null 2>&1
    "$CAIRN" gc >/dev/null
done

"$CAIRN" --store other build top -D round=99 --push cache >/dev/null 2>&1
mkdir added; head -c 6M /dev/urandom > added/large; seq 1000 > added/small
for command in "add added" "build top -D round=99 --cache cache --trust $("$CAIRN" --store other key)"; do
    for free in 0 60k 1M 4M; do
        fill $free
        if "$CAIRN" $command >/dev/null 2>said; then echo fitted; else echo "ran out: $(tr '\n' ' ' < said)"; fi
        rm disk/filler
        "$CAIRN" verify
    done
    "$CAIRN" $command >/dev/null
    "$CAIRN" gc --sources >/dev/null
done
"#;

#[test]
fn a_full_disk_at_any_point_is_named_and_gc_frees_space_on_it() {
    let project = project();
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-euc", ON_A_FULL_DISK]).current_dir(project.path(""));
    let run = Run::of(command.env("CAIRN", env!("CARGO_BIN_EXE_cairn")).env("HOME", project.path("")))
        .ok()
        .says("fitted")
        .says("ran out");
    for failure in run.stdout.lines().filter(|line| line.starts_with("ran out")) {
        assert!(failure.contains("No space left") || failure.contains("disk is full"), "{failure}");
    }
}
