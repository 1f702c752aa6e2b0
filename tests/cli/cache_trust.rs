//! Whose results are accepted, and where private keys never go.

use std::os::unix::fs::PermissionsExt;

use crate::support::cache::{Publisher, Web, key, machine};
use crate::support::{Project, digest};

#[test]
fn an_untrusted_hit_is_built_here_and_names_the_flag() {
    let publisher = Publisher::new();
    let web = Web::serving(&publisher.cache);
    let run = machine().run(&["build", "--json", "last", "--cache", &web.url]).ok();
    assert_eq!(run.stderr.matches(&format!("--trust {}", publisher.key)).count(), 1, "{}", run.stderr);
    assert_eq!(run.json()["built"], 3);
    assert!(["trees/", "packs/", "frames/"].iter().all(|content| web.requests(content).is_empty()));
}

#[test]
fn dropping_a_key_takes_effect_for_what_was_imported() {
    let (publisher, other) = (Publisher::new(), machine());
    other.build(&["last", "--cache", &publisher.cache, "--trust", &publisher.key]);
    assert_eq!(other.build(&["last", "--trust", &publisher.key])["reused"], 3);
    let run = other.run(&["build", "--json", "last"]).ok().says("is built again");
    assert_eq!(run.stderr.matches(&format!("--trust {}", publisher.key)).count(), 1, "{}", run.stderr);
    assert_eq!(run.json()["built"], 3);
}

#[test]
fn passing_a_build_on_does_not_sign_it() {
    let (publisher, relay) = (Publisher::new(), machine());
    let onward = relay.path("onward").display().to_string();
    relay.build(&["last", "--cache", &publisher.cache, "--trust", &publisher.key, "--push", &onward]);
    assert_eq!(machine().build(&["last", "--cache", &onward, "--trust", &key(&relay)])["built"], 3);
    assert_eq!(publisher.pull(&onward, &[]).json()["built"], 0);
}

#[test]
fn a_receipt_counts_only_for_its_own_key_and_signer() {
    let (publisher, forger) = (Publisher::new(), Publisher::new());
    let receipts = publisher.files("receipts");
    for (position, path) in receipts.iter().enumerate() {
        let forged = forger.files("receipts").swap_remove(position);
        std::fs::copy(if position == 0 { &receipts[1] } else { &forged }, path).unwrap();
    }
    assert_eq!(publisher.pull(&publisher.cache, &[]).says("another key or by another signer").json()["built"], 3);
}

#[test]
fn min_signers_asks_for_agreement_at_every_stage() {
    let (publisher, witness) = (Publisher::new(), machine());
    let flags = ["--trust", &key(&witness), "--min-signers", "2"];
    witness.build(&["first", "--push", &publisher.cache]);
    assert_eq!(publisher.pull(&publisher.cache, &flags).json()["built"], 2);
    witness.build(&["last", "--push", &publisher.cache]);
    assert_eq!(publisher.pull(&publisher.cache, &flags).json()["built"], 0);
    machine().run(&[&["build", "last"], &flags[..]].concat()).exits(2).says("only 1 can be trusted");
}

#[test]
fn builders_that_disagree_are_not_enough() {
    let [one, two, three] =
        [(); 3].map(|()| Project::with_recipe(r#"dice = run("dice", "head -c 16 /dev/urandom > /out/x")"#));
    let cache = one.path("cache").display().to_string();
    assert_ne!(digest(&one.build(&["dice", "--push", &cache])), digest(&two.build(&["dice", "--push", &cache])));
    let flags = ["dice", "--cache", &cache, "--trust", &key(&one), "--trust", &key(&two), "--min-signers", "2"];
    assert_eq!(three.build(&flags)["built"], 1);
}

#[test]
fn a_key_file_is_private_and_never_an_input() {
    let project = Project::with_recipe(
        r#"
listing = run("listing", "ls /in/all > /out/names", inputs = {"all": local(".")})
leak = run("leak", "cat /in/key", inputs = {"key": local("ci.key")})"#,
    );
    let public = project.run(&["key", "--new", "ci.key"]).ok().stdout;
    assert_eq!(project.path("ci.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    project.run(&["key", "--new", "ci.key"]).exits(2).says("ci.key exists");
    assert_eq!(project.run(&["key", "--signing-key", "ci.key"]).ok().stdout, public);
    assert_ne!(key(&project), public.trim());

    project.build(&["listing", "--signing-key", "ci.key"]);
    assert_eq!(project.read("result/names"), "build.star\n");
    let run = project.run(&["build", "leak", "--signing-key", "ci.key"]).exits(1);
    run.says("is the signing key").never_says(project.read("ci.key").trim());
}
