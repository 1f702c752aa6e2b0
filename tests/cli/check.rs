//! `cairn check` on recipes that repeat, and on the usual ways not to.

use std::path::Path;

use crate::support::{Project, Run};

fn check(script: &str) -> Run {
    Project::with_recipe(&format!(
        "a = run('a', {script:?}, inputs = {{'src': tree({{n: file(n) for n in ['x', 'y', 'z']}})}})"
    ))
    .run(&["check", "a"])
}

#[test]
fn a_match_adds_a_receipt() {
    let project = Project::with_recipe("a = run('a', 'ls /bin > /out/sorted')");
    let key = project.build(&["a"])["targets"][0]["key"].as_str().unwrap().parse().unwrap();
    project.run(&["check", "a"]).ok().says("built a").says("a is reproducible");
    assert_eq!(cairn::store::Store::open(&project.store()).unwrap().receipts_for_key(key).unwrap().len(), 2);
}

#[test]
fn the_clock_is_caught() {
    check("date +%s > /out/leak").exits(1).says("leak: the bytes differ");
}

#[test]
fn random_bytes_are_caught() {
    check("head -c 16 /dev/urandom > /out/leak").exits(1).says("leak: the bytes differ");
}

#[test]
fn the_job_count_is_caught_whatever_it_was_at_first() {
    for (first, second) in [("2", "2"), ("3", "2"), ("3", "3"), ("1", "1")] {
        let project = Project::with_recipe("a = run('a', 'touch /out/$CAIRN_JOBS')");
        project.build(&["a", "-j", first]);
        project.run(&["check", "a", "-j", second]).exits(1).says(&format!("{first}: only in the first"));
    }
}

#[test]
fn listing_order_is_caught_in_inputs_and_in_the_working_folder() {
    check("ls -U /in/src > /out/leak").exits(1).says("leak: the bytes differ");
    check("touch a b c; find . -type f > /out/leak").exits(1).says("leak: the bytes differ");
}

#[test]
fn inode_numbers_are_caught() {
    check("stat -c %i /in/src/x > /out/leak").exits(1).says("leak: the bytes differ");
}

#[test]
fn elf_sections_are_named() {
    check(r#"sed "s/Written by/$(od -An -N5 -tx1 /dev/urandom | tr -d ' ')/" /bin/cat > /out/cat"#)
        .exits(1)
        .says("cat: ELF sections differ: .rodata");
}

#[test]
fn deep_names_the_first_to_diverge_keeps_both_trees_and_never_hides_the_conflict() {
    let project = Project::with_recipe(
        "_dice = run('dice', 'head -c 16 /dev/urandom > /out/roll')\ntop = run('top', 'cp /in/dice/roll /out', inputs = {'dice': _dice}).path('roll')",
    );
    let before = project.build(&["top"]);
    project.run(&["check", "top"]).ok().says("built top").never_says("built dice");
    let report = project.run(&["check", "top", "--deep", "--json"]).exits(1).says("dice gave other bytes").json();
    let rolls: Vec<_> = report["diverged"][0]["paths"]
        .as_array()
        .unwrap()
        .iter()
        .map(|path| std::fs::read(Path::new(path.as_str().unwrap()).join("roll")).unwrap())
        .collect();
    assert_ne!(rolls[0], rolls[1]);
    let after = project.run(&["build", "top", "--json"]).ok().says("dice has conflicting receipts").json();
    assert_eq!(after["targets"], before["targets"]);
}

#[test]
fn a_lucky_match_does_not_outweigh_an_earlier_difference() {
    let project = Project::with_recipe("a = run('a', 'touch /out/$((CAIRN_JOBS > 2))')");
    project.build(&["a", "-j1", "--no-link"]);
    project.run(&["check", "a", "-j3"]).exits(1);
    let again = project.run(&["check", "a", "-j2"]).exits(1).says("1: only in the second");
    assert_eq!(again.stderr.matches("conflicting receipts").count(), 1);
    project.run(&["gc"]).ok();
    assert_eq!(
        project.run(&["check", "a", "-j3", "--json"]).exits(1).says("gc has since").json()["reproducible"],
        false
    );
}
