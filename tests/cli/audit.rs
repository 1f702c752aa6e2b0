//! `cairn why`: finding a build by content, what it says, and what it refuses.

use cairn::model::Bundle;
use serde_json::json;

use crate::support::audit::{build_copy, toolchain};
use crate::support::cache::{files, key};
use crate::support::{Project, digest};

#[test]
fn a_renamed_copy_is_explained_even_after_gc() {
    let project = toolchain();
    build_copy(&project, "élsewhere/my compiler", &[]);
    project.sh("ln -s 'élsewhere/my compiler' link; rm result build.star");
    project.run(&["gc", "--sources"]).ok();

    let mut answer = project.run(&["why", "link"]).ok().says("link is bin/cc of compiler").says(&key(&project));
    for fact in [
        "cc-1.0.tar",
        "1. 1-first.patch",
        "2. 2-second.patch",
        r#"cflags="-O2 -g""#,
        "--split-functions  (in compiler)",
        "trained by train-1..3 on instrumented, kernel; used by compiler",
        "Bootstrap compiler\n  clang-22  22.1.8-1",
        "sandbox, 1 builder: instrumented, train-1..3, merged, compiler",
        "clang-22=22.1.8-1 zlib1g=1:1.2.13",
    ] {
        answer = answer.says(fact);
    }
    answer.never_says("mkdir /out/bin");
    project.run(&["why", "link", "--full"]).ok().says("mkdir /out/bin").says("pool/zlib1g_amd64.deb");
    let build = &project.run(&["why", "link", "--json"]).ok().json()["builds"][0];
    assert_eq!((&build["path"], &build["packages"][1]["version"]), (&json!("bin/cc"), &json!("1:1.2.13")));
}

#[test]
fn folders_targets_digests_and_files_of_earlier_stages_are_found() {
    let project = toolchain();
    project.run(&["why", "compiler"]).exits(1).says("compiler has not been built");
    let digest = digest(&project.build(&["compiler"]));
    project.sh("cp -r result/ copy; chmod -R u+w copy; printf 'uno\\ntwo\\nthree\\ncounters\\n' > counted.c");
    for what in ["copy", "compiler", "build.star:compiler", &digest.to_uppercase()] {
        assert_eq!(project.run(&["why", what, "--json"]).ok().json()["digest"], digest);
    }
    project.run(&["why", "copy/bin"]).ok().says("is bin of compiler");
    project.run(&["why", "counted.c"]).ok().says("of instrumented, which went into compiler").never_says("BOLT_FLAGS");
    project.run(&["why", "compiler", "-D", "cflags=-O3"]).exits(1).says(&format!("its last build gave {digest}"));
    project.write("copy/README", "edited");
    project.run(&["why", "copy"]).exits(1).says("unknown, or was altered");
    project.run(&["why", "no/such/file"]).exits(1).says("no/such/file");
}

#[test]
fn a_stripped_or_altered_program_is_only_related() {
    let project = toolchain();
    build_copy(&project, "cc", &[]);
    project.sh("strip -o stripped cc; cp cc altered; echo >> altered; echo other > other");
    for name in ["stripped", "altered"] {
        project.run(&["why", name]).exits(1).says("is related to bin/cc of compiler, but NOT identical");
        assert_eq!(project.run(&["why", name, "--json"]).exits(1).json()["identical"], false);
        assert_eq!(project.run(&["why", name, "--slsa"]).exits(1).stdout, "");
        project.run(&["rebuild", name]).exits(1).says("stripped or altered");
    }
    project.run(&["why", "other"]).exits(1).says("unknown, or was altered");
}

#[test]
fn each_build_of_the_same_bytes_is_shown() {
    let project = toolchain();
    let first = digest(&project.build(&["compiler"]));
    project.write("kernel/fork.c", "exec\n");
    assert_eq!(digest(&project.build(&["compiler"])), first);
    // As a stage of another target, it is still the same build.
    project.build(&["dist"]);
    project.run(&["why", &first]).ok().says("(build 2 of 2)").says("source kernel: changed fork.c");
}

#[test]
fn a_supplied_profile_is_traced_or_marked() {
    let project = toolchain();
    project.write("mystery", "42\n");
    build_copy(&project, "cc", &["-D", "profile=mystery"]);
    project.run(&["why", "cc"]).ok().says("supplied (-D profile=mystery), OF UNKNOWN ORIGIN");

    let pinned = format!("profile={}", digest(&project.build(&["profile"])));
    build_copy(&project, "cc", &["-D", &pinned]);
    let profile = &project.run(&["why", "cc", "--json"]).ok().json()["builds"][0]["profiles"][0];
    assert_eq!(profile["made_in"]["target"], "profile");
    assert_eq!(profile["trained_by"].as_array().unwrap().len(), 3);
    // What trained the profile went into the build that was given it.
    project.run(&["why", "--uses", "kernel"]).ok().says("  compiler");
}

#[test]
fn a_cache_and_a_key_are_enough_and_builders_are_counted() {
    let (first, second, auditor) = (toolchain(), toolchain(), Project::new());
    let cache = first.path("cache").display().to_string();
    let (cc, keys) = (build_copy(&first, "cc", &[]), [key(&first), key(&second)]);
    first.run(&["push", "compiler", "--to", &cache]).ok();
    let why = |more: &[&str]| auditor.run(&[&["why", &cc, "--cache", &cache], more].concat());
    why(&[]).exits(1).says("--trust");
    why(&["--trust", &keys[0]]).ok().says("--split-functions").says("zlib1g=1:1.2.13").says("; 1 builder\n");
    why(&["--trust", &keys[0], "--html"]).ok().says(">compiling\n</pre>");
    let both = ["--trust", &keys[0], "--trust", &keys[1], "--min-signers", "2"];
    why(&both).exits(1).says("2 builders must agree on it, and 1 did");

    second.build(&["compiler"]);
    second.run(&["push", "compiler", "--to", &cache]).ok();
    why(&both).ok().says("; 2 builders agree\n").says("(build 2 of 2)");
    why(&["--trust", &keys[1]]).ok().says("; 1 builder\n").never_says(&keys[0]);
}

#[test]
fn a_receipt_that_is_changed_or_missing_in_a_cache_is_named() {
    let (project, auditor) = (toolchain(), Project::new());
    let (cc, cache) = (build_copy(&project, "cc", &[]), project.path("cache").display().to_string());
    project.run(&["push", "compiler", "--to", &cache]).ok();
    // A frame: a zero, then zstd.
    let stored = files(&cache, "bundles").remove(0);
    let sound = Bundle::decode(&zstd::decode_all(&std::fs::read(&stored).unwrap()[1..]).unwrap()).unwrap();
    let is_merge = |payload: &[u8]| String::from_utf8_lossy(payload).contains("cat /in/shards");
    let position = sound.receipts.iter().position(|receipt| is_merge(&receipt.payload)).unwrap();
    let why = |change: &dyn Fn(&mut Bundle)| {
        let mut bundle = sound.clone();
        change(&mut bundle);
        std::fs::write(&stored, [vec![0], zstd::bulk::compress(&bundle.encode(), 1).unwrap()].concat()).unwrap();
        auditor.run(&["why", &cc, "--cache", &cache, "--trust", &key(&project)])
    };
    why(&|_| ()).ok();
    why(&|bundle| bundle.receipts[position].payload[200] ^= 1).exits(1).says("stage `merged`").says("was altered");
    why(&|bundle| drop(bundle.receipts.remove(position))).exits(1).says("stage `merged`").says("is missing");
}

#[test]
fn imported_receipts_face_current_trust_but_can_be_traced_without_it() {
    let (builder, user) = (toolchain(), toolchain());
    let (cache, key) = (builder.path("cache").display().to_string(), key(&builder));
    builder.build(&["compiler"]);
    builder.run(&["push", "compiler", "--to", &cache]).ok();
    user.build(&["dist", "--cache", &cache, "--trust", &key]);
    user.run(&["why", "result", "--trust", &key]).ok().says(&key[..12]);
    user.run(&["why", "result"]).exits(1).says("which is not trusted").says(&format!("--trust {key}"));
    user.run(&["why", "--uses", &key]).ok().says("  dist").says("  compiler, for dist");
}

#[test]
fn uses_lists_what_an_input_went_into_and_nothing_else() {
    let project = toolchain();
    let compiler = digest(&project.build(&["compiler"]));
    let names = |input: &str| {
        let outputs = project.run(&["why", "--uses", input, "--json"]).ok().json()["outputs"].clone();
        let mut names = Vec::from_iter(outputs.as_array().unwrap().iter().map(|output| output["name"].to_string()));
        names.sort();
        names.join(" ").replace('"', "")
    };
    let all = "compiler instrumented merged train-1 train-2 train-3";
    project.sh("cp patches/2-second.patch renamed");
    for input in
        ["renamed", "2-second.patch", "zlib1g", "clang-22=22.1.8-1", &project.sh("sha256sum downloads/* | head -c 64")]
    {
        assert_eq!(names(input), all, "{input}");
    }
    assert_eq!(names("kernel"), "compiler merged train-1 train-2 train-3");
    assert_eq!(names(&compiler[..12]), "compiler");
    project.run(&["why", "--uses", "clang-22=22.1.7-1"]).exits(1).says("went into nothing");

    project.write("build.star", project.read("build.star") + "\n_more = run('more', 'echo more > /out/more', inputs = {'c': compiler})\nbroken = run('broken', 'false', inputs = {'m': _more})");
    project.run(&["build", "broken"]).exits(1);
    project.run(&["why", "--uses", "renamed"]).ok().says("a stage of a build that did not finish");
}

#[test]
fn text_from_a_recipe_stays_text() {
    let project = Project::with_recipe(
        r#"t = run('<b>"t"', "echo '<script>x</script>'; echo x > /out/x", env = {"CFLAGS": "\x1b[2J\nBuilt by\n</pre>"})"#,
    );
    project.build(&["t"]);
    for format in [&[][..], &["--full"], &["--dot"], &["--html"]] {
        project.run(&[&["why", "t"], format].concat()).ok().never_says("\x1b");
    }
    assert_eq!(project.run(&["why", "t"]).stdout.matches("\nBuilt by\n").count(), 1);
    project.run(&["why", "t", "--html"]).never_says("<script").never_says("<b>");
}
