//! gc, verify, and what the store survives.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::{Project, Run, digest};

const RECIPE: &str = r#"
base = run("base", "seq 900000 > /out/large; echo small > /out/small; mkdir -p /out/a/b; chmod 0 /out/small; chmod 555 /out/a/b /out/a")
user = run("user", "cat /in/base/small > /out/copy", inputs = {"base": base})
waits = run("waits", "touch started; until [ -e go ]; do sleep 0.02; done; wc -l < /in/base/large > /out/lines", inputs = {"base": base})
dear = run("dear", "sleep 0.5; seq 1 800000 > /out/large")
cheap = run("cheap", "seq 2 800000 > /out/large")
"#;

fn overwrite(path: &Path, content: &[u8]) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::write(path, content).unwrap();
}

/// The pack that holds `base`'s large file, as it is.
fn large_pack(project: &Project) -> PathBuf {
    let packs = std::fs::read_dir(project.store().join("packs")).unwrap().map(|entry| entry.unwrap().path());
    packs.into_iter().find(|pack| std::fs::read(pack).unwrap().starts_with(b"1\n2\n3\n")).unwrap()
}

#[test]
fn gc_keeps_a_linked_output_until_the_link_goes() {
    let project = Project::with_recipe(RECIPE);
    let path = project.build(&["base"])["targets"][0]["path"].as_str().unwrap().to_owned();
    project.run(&["gc"]).ok();
    assert_eq!(project.read("result/small"), "small\n");
    std::fs::remove_file(project.path("result")).unwrap();
    assert!(project.run(&["gc", "--dry-run", "--json"]).ok().json()["freed_bytes"].as_u64().unwrap() > 12_000_000);
    assert!(Path::new(&path).exists());
    project.run(&["gc"]).ok();
    assert!(!Path::new(&path).exists());
    assert_eq!(std::fs::read_dir(project.store().join("packs")).unwrap().count(), 0);
    project.run(&["verify"]).ok();
    assert_eq!(project.build(&["base"])["built"], 1);
}

#[test]
fn gc_spares_a_running_build() {
    let project = Project::with_recipe(RECIPE);
    let child = project.spawn(&["build", "waits"]);
    let started = project.wait_for_build_file("started");
    project.run(&["gc", "--sources"]).ok();
    std::fs::write(started.with_file_name("go"), "").unwrap();
    Run::wait(child).ok();
    assert_eq!(project.read("result/lines"), "900000\n");
}

#[test]
fn gc_within_a_size_drops_the_cheapest_first() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["dear", "cheap", "--no-link"]);
    project.run(&["gc", "--older-than", "1d"]).ok();
    assert_eq!(project.build(&["dear", "cheap", "--no-link"])["built"], 0);
    project.run(&["gc", "--max-size", "7M"]).ok();
    project.run(&["build", "dear", "cheap"]).ok().says("built cheap").never_says("built dear");
}

fn change_index(project: &Project, sql: &str) {
    rusqlite::Connection::open(project.store().join("index.sqlite")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn gc_by_age_drops_only_what_was_not_used_since() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["dear", "cheap", "--no-link"]);
    change_index(&project, "UPDATE receipts SET last_used = last_used - 2 * 86400");
    project.build(&["cheap", "--no-link"]);
    project.run(&["gc", "--older-than", "1d", "--dry-run"]).ok();
    project.run(&["build", "dear", "--dry-run"]).ok().says("nothing to build");
    project.run(&["gc", "--older-than", "1d"]).ok();
    project.run(&["build", "dear", "cheap"]).ok().says("built dear").never_says("built cheap");
}

#[test]
fn a_damaged_provenance_is_recorded_again_after_a_repair() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["user"]);
    change_index(&project, "UPDATE provenance SET signature = zeroblob(64)");
    project.run(&["verify"]).exits(1);
    project.run(&["verify", "--repair"]).ok();
    project.run(&["push", "user", "--to", "cache"]).ok();
    project.run(&["why", "result/copy"]).ok().says("of user");
}

/// A loop of symlinks stands for any error that says nothing about the file, as root is never denied.
#[test]
fn what_only_cannot_be_opened_is_neither_collected_nor_repaired_away() {
    let project = Project::with_recipe(RECIPE);
    project.sh("mkdir links");
    project.build(&["base", "--out-link", "links/base"]);
    project.sh("mv links away; ln -s links links");
    project.run(&["gc"]).ok();
    let pack = large_pack(&project);
    project.sh(&format!("rm links; mv away links; mv {pack:?} pack; ln -s {pack:?} {pack:?}"));
    project.run(&["verify", "--repair"]).exits(1).says("cannot open");
    project.sh(&format!("rm {pack:?}; mv pack {pack:?}"));
    project.run(&["verify"]).ok();
    assert_eq!((project.read("links/base/small"), &project.build(&["base"])["built"]), ("small\n".into(), &0.into()));
}

#[test]
fn gc_repacks_what_shares_a_pack_with_garbage() {
    let project = Project::with_recipe(
        r#"one = run("many", "for n in $(seq 40); do head -c 20000 /dev/urandom > /out/$n; done").path("7")"#,
    );
    let before = digest(&project.build(&["one"]));
    assert!(project.run(&["gc", "--sources", "--json"]).ok().json()["kept_bytes"].as_u64().unwrap() < 30_000);
    assert_eq!(std::fs::read_dir(project.store().join("packs")).unwrap().count(), 0);
    project.run(&["install", &before, "copy"]).ok();
    project.run(&["verify"]).ok();
}

#[test]
fn an_edit_through_the_result_is_found_and_reaches_no_build() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["base"]);
    overwrite(&project.path("result/small"), b"EDITED");
    project.run(&["verify"]).exits(1).says("altered");
    project.build(&["user", "-o", "second"]);
    assert_eq!(project.read("second/copy"), "small\n");
    project.run(&["verify", "--repair"]).ok();
    assert_eq!(project.read("result/small"), "small\n");

    overwrite(&project.path("result/small"), b"EDITED");
    assert_eq!(project.build(&["base"])["built"], 0);
    assert_eq!(project.read("result/small"), "small\n");
}

#[test]
fn a_damaged_blob_is_mended_from_an_intact_copy() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["base"]);
    overwrite(&large_pack(&project), b"rot");
    project.run(&["verify"]).exits(1).says("damaged");
    project.run(&["build", "user", "--no-link"]).exits(1).says("verify --repair");
    project.run(&["verify", "--repair"]).ok();
    project.run(&["verify"]).ok();
    project.run(&["build", "user"]).ok().never_says("built base");
}

#[test]
fn a_lost_blob_is_built_again_after_a_repair() {
    let project = Project::with_recipe(RECIPE);
    let built = project.build(&["base", "--no-link"]);
    cairn::store::remove_all(Path::new(built["targets"][0]["path"].as_str().unwrap())).unwrap();
    std::fs::remove_file(large_pack(&project)).unwrap();
    project.run(&["verify", "--repair"]).ok().says("pack is missing");
    assert_eq!(project.build(&["base"])["built"], 1);
    project.run(&["verify"]).ok();
}

#[test]
fn a_store_from_a_newer_cairn_is_refused_untouched() {
    let project = Project::with_recipe(RECIPE);
    project.build(&["cheap"]);
    let index = project.store().join("index.sqlite");
    rusqlite::Connection::open(&index).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = (std::fs::read(&index).unwrap(), std::fs::read_dir(project.store()).unwrap().count());
    for command in [&["build", "cheap"][..], &["gc"], &["verify", "--repair"]] {
        project.run(command).exits(1).says("format version 999").says("upgrade cairn");
    }
    assert!(before == (std::fs::read(&index).unwrap(), std::fs::read_dir(project.store()).unwrap().count()));
}

#[test]
fn a_folder_of_the_users_own_is_never_taken_for_a_store() {
    let project = Project::new();
    project.write("outputs/thesis.pdf", "years of work");
    project.run(&["gc", "--store", "."]).exits(2).says("not a store");
    assert_eq!(project.read("outputs/thesis.pdf"), "years of work");
}

#[test]
fn a_changed_large_tree_is_a_layer_that_shows_every_kind_of_change() {
    let project = Project::with_recipe(
        r#"a = run("a", "cp -R /in/src/d1 /in/src/d2 /out; ls /in/src | wc -l > /out/count", inputs = {"src": local("src")})"#,
    );
    for index in 0..1200 {
        project.write(format!("src/d{}/{index}", index % 100), index.to_string());
    }
    project.build(&["a"]);
    for file in ["src/d1/1", "src/d1/101"] {
        std::fs::remove_file(project.path(file)).unwrap();
    }
    project.write("src/d1/101/now a folder", "x");
    project.write("src/d1/201", "changed");
    for folder in ["src/d2", "src/d3"] {
        std::fs::remove_dir_all(project.path(folder)).unwrap();
    }
    project.write("src/d2", "now a file");
    let layered = digest(&project.build(&["a"]));
    let boot = std::fs::read_dir(project.store().join("checkouts")).unwrap().next().unwrap().unwrap().path();
    let mut checkouts = std::fs::read_dir(boot).unwrap().map(|entry| entry.unwrap().path());
    let layer = checkouts.find(|path| path.to_str().unwrap().contains("-on-")).unwrap();
    project.run(&["verify"]).ok();
    std::fs::write(layer.join("d1/planted"), "").unwrap();
    project.run(&["verify"]).exits(1).says("`planted` was added");
    assert_eq!(digest(&project.build(&["a", "--store", "../other store"])), layered);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed() {
    let project = Project::new();
    let file = project.write("src/file", "before");
    std::thread::sleep(std::time::Duration::from_millis(100));
    let first = project.run(&["add", "src"]).ok().stdout;
    let modified = file.metadata().unwrap().modified().unwrap();
    project.write("src/file", "after!");
    std::fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    assert_ne!(project.run(&["add", "src"]).ok().stdout, first);
}

#[test]
fn a_store_is_clean_after_a_repair_that_lost_a_linked_output() {
    let project = Project::with_recipe(RECIPE);
    let built = project.build(&["base"]);
    cairn::store::remove_all(Path::new(built["targets"][0]["path"].as_str().unwrap())).unwrap();
    std::fs::remove_file(large_pack(&project)).unwrap();
    project.run(&["verify", "--repair"]).ok().says("build it again");
    project.run(&["verify"]).ok().says("build it again");
}

#[test]
fn an_output_that_is_a_symlink_is_no_damage() {
    let project = Project::with_recipe("link = symlink('nowhere')");
    project.build(&["link"]);
    project.run(&["verify"]).ok().says("no damage").never_says("build it again");
}

#[test]
fn damage_fails_verify_though_nobody_reads_the_report() {
    let project = Project::with_recipe("text = file('mine')");
    project.build(&["text"]);
    overwrite(&project.path("result"), b"edited");
    for args in [&["verify"][..], &["verify", "--json"]] {
        let (_, closed) = std::io::pipe().unwrap();
        Run::of(project.command(args).stdout(closed)).exits(1).says("the store is damaged");
    }
}
