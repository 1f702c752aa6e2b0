//! `cairn bundle`, checking a release from its bundle, and `cairn rebuild`.

use cairn::model::{Bundle, Provenance, Receipt, Signer};
use serde_json::json;

use crate::support::audit::{build_copy, toolchain};
use crate::support::cache::key;
use crate::support::{Project, Run, digest};

/// A machine that has only the files of a release of `dist`, with the archive unpacked.
struct Auditor {
    project: Project,
    key: String,
}

impl Auditor {
    fn of(builder: Project, options: &[&str]) -> Self {
        let project = Project::new();
        let folder = project.path("").display().to_string();
        builder.run(&[&["install", "dist", &folder], options].concat()).ok();
        builder.run(&[&["bundle", "dist", &folder], options].concat()).ok();
        project.sh("tar xf compiler.tar");
        Self { project, key: key(&builder) }
    }

    fn run(&self, args: &[&str]) -> Run {
        self.project.run(&[args, &["--bundle", "dist.provenance", "--trust", &self.key]].concat())
    }

    fn bundle(&self) -> Bundle {
        Bundle::decode(&std::fs::read(self.project.path("dist.provenance")).unwrap()).unwrap()
    }

    fn why_with(&self, bundle: &Bundle) -> Run {
        self.project.write("dist.provenance", bundle.encode());
        self.run(&["why", "compiler/bin/cc"])
    }
}

#[test]
fn an_unpacked_program_is_verified_and_rebuilt_from_the_bundles_alone() {
    let auditor = Auditor::of(toolchain(), &[]);
    auditor.run(&["why", "compiler.tar"]).ok().says("is compiler.tar of dist");
    auditor.run(&["why", "compiler"]).ok();
    auditor
        .run(&["why", "compiler/bin/c++"])
        .ok()
        .says("is bin/cc of compiler, which went into dist")
        .says("2-second.patch");
    auditor.project.sh("strip -o stripped compiler/bin/cc");
    auditor.run(&["why", "stripped"]).exits(1).says("is related to bin/cc");
    auditor.project.run(&["why", "compiler", "--bundle", "dist.provenance"]).exits(1).says("not trusted");

    auditor.run(&["rebuild", "compiler/bin/cc"]).exits(1).says("--sources");
    let rebuilt = auditor.run(&["rebuild", "compiler.tar", "--sources", "dist.sources.tar.zst", "--json"]).ok().json();
    assert_eq!((&rebuilt["same"], &rebuilt["scripts_run"]), (&json!(true), &json!(8)));
    auditor.run(&["why", "compiler/bin/cc"]).ok().says("; 2 builders agree");
}

#[test]
fn every_changed_or_missing_receipt_fails_and_is_named() {
    let auditor = Auditor::of(toolchain(), &[]);
    let sound = auditor.bundle();
    let provenance = sound.provenance.clone().open::<Provenance>().unwrap();
    for (position, receipt) in sound.receipts.iter().enumerate() {
        let stage = provenance.stages.iter().find(|stage| stage.receipt == Some(receipt.id())).unwrap();
        let mut bundle = sound.clone();
        let (changed, verdict) =
            (&mut bundle.receipts[position], ["was altered", "was altered", "is missing"][position % 3]);
        match position % 3 {
            0 => changed.payload[position * 37 % receipt.payload.len()] ^= 1,
            1 => changed.signature[position] ^= 1,
            _ => drop(bundle.receipts.remove(position)),
        }
        auditor.why_with(&bundle).exits(1).says(&format!("stage `{}`", stage.name)).says(verdict);
    }
    let mut bundle = sound.clone();
    bundle.provenance.payload[12] ^= 1;
    auditor.why_with(&bundle).exits(1).says("a provenance was altered");
    auditor.project.write("dist.provenance", &sound.encode()[..500]);
    auditor.run(&["why", "compiler"]).exits(1).says("dist.provenance").says("malformed");
}

#[test]
fn a_listing_cannot_vouch_for_another_file() {
    let auditor = Auditor::of(toolchain(), &[]);
    let digest = || cairn::model::Digest::of(&std::fs::read(auditor.project.path("compiler/bin/cc")).unwrap()).0;
    let genuine = digest();
    auditor.project.sh("chmod -R u+w compiler; echo other > compiler/bin/cc");
    let mut bundle = auditor.bundle();
    let listing = bundle.contents.listings.iter_mut().find(|listing| listing.windows(32).any(|bytes| bytes == genuine));
    let listing = listing.unwrap();
    let at = listing.windows(32).position(|bytes| bytes == genuine).unwrap();
    listing[at..at + 32].copy_from_slice(&digest());
    auditor.why_with(&bundle).exits(1).says("unknown, or was altered");
}

/// The bundle as a trusted but careless builder would sign it, after `change`.
fn signed_again(auditor: &mut Auditor, sound: &Bundle, change: impl Fn(&mut Provenance, &mut Vec<Receipt>)) -> Bundle {
    let signer = Signer::from_seed(&[7; 32]);
    auditor.key = signer.public_key().to_string();
    let mut provenance = Provenance::clone(&sound.provenance.clone().open().unwrap());
    let mut receipts = Vec::from_iter(sound.receipts.iter().map(|one| Receipt::clone(&one.clone().open().unwrap())));
    change(&mut provenance, &mut receipts);
    let receipts = Vec::from_iter(receipts.into_iter().map(|receipt| signer.sign(receipt).envelope().clone()));
    for id in provenance.stages.iter_mut().filter_map(|stage| stage.receipt.as_mut()) {
        *id = receipts[sound.receipts.iter().position(|one| one.id() == *id).unwrap()].id();
    }
    Bundle { provenance: signer.sign(provenance).envelope().clone(), receipts, contents: sound.contents.clone() }
}

#[test]
fn signed_records_must_also_fit_together() {
    let mut auditor = Auditor::of(toolchain(), &[]);
    let sound = auditor.bundle();
    let swapped = signed_again(&mut auditor, &sound, |provenance, _| {
        let kernel = provenance.stages.iter_mut().find(|stage| stage.name == "kernel").unwrap();
        kernel.output = cairn::model::Tree::file(b"something innocent", false);
    });
    auditor.why_with(&swapped).exits(1).says("stage `train-").says("its receipt is for other inputs");

    let mispinned = signed_again(&mut auditor, &sound, |_, receipts| {
        let download = receipts.iter_mut().find(|receipt| receipt.derivation.operation.is_download()).unwrap();
        download.derivation.operation = serde_json::from_value(json!({"fetch": {"sha256": "1".repeat(64)}})).unwrap();
        download.key = download.derivation.key();
    });
    auditor.why_with(&mispinned).ok();
    auditor
        .run(&["rebuild", "compiler", "--sources", "dist.sources.tar.zst"])
        .exits(1)
        .says("is not the download that it pinned");
}

#[test]
fn a_release_of_a_substituted_archive_still_lists_what_it_packs() {
    let (builder, releaser) = (toolchain(), toolchain());
    let cache = builder.path("cache").display().to_string();
    let (cc, builder_key) = (build_copy(&builder, "cc", &[]), key(&builder));
    builder.build(&["dist"]);
    builder.run(&["push", "dist", "--to", &cache]).ok();
    Project::new().run(&["why", &cc, "--cache", &cache, "--trust", &builder_key]).ok().says("which went into dist");

    let auditor = Auditor::of(releaser, &["--cache", &cache, "--trust", &builder_key]);
    auditor.run(&["why", "compiler/bin/cc", "--trust", &builder_key]).ok();
}

#[test]
fn a_pinned_profile_travels_with_its_own_provenance() {
    let builder = toolchain();
    let pinned = format!("profile={}", digest(&builder.build(&["profile"])));
    let auditor = Auditor::of(builder, &["-D", &pinned]);
    auditor.run(&["why", "compiler"]).ok().says("OF UNKNOWN ORIGIN");
    auditor.run(&["why", "compiler", "--bundle", "dist.supplied-1.provenance"]).ok().says("train-1..3");
    auditor.run(&["rebuild", "compiler", "--sources", "dist.sources.tar.zst"]).ok().says("1 script ran again");
}

#[test]
fn a_source_bundle_keeps_odd_trees_exactly() {
    let builder = Project::with_recipe(
        "dist = run('dist', 'cp -r /in/* /out; chmod -R u+w /out', inputs = {'odd': local('odd'), 'tool': file('x', executable = True)})",
    );
    builder.sh(r#"mkdir -p odd/empty "odd/$(seq -s- 60)"; cd odd; touch "$(printf 'a\377\nb')" "$(seq -s- 60)/deep"
        ln -s ./a//b/ short; ln -s "./$(seq -s// 60)/." long; ln -s /etc/passwd absolute"#);
    let (digest, auditor) = (digest(&builder.build(&["dist"])), Project::new());
    builder.run(&["bundle", "dist", auditor.path("").to_str().unwrap(), "--name", "v1"]).ok();
    let flags = ["--bundle", "v1.provenance", "--sources", "v1.sources.tar.zst", "--trust", &key(&builder)];
    auditor.run(&[&["rebuild", &digest][..], &flags].concat()).ok().says("is reproduced");
}

#[test]
fn rebuild_fetches_pinned_sources_and_runs_every_script() {
    let project = toolchain();
    build_copy(&project, "cc", &[]);
    project.run(&["gc", "--sources"]).ok();
    project.sh("rm build.star");
    project.run(&["rebuild", "cc"]).exits(1).says("is not in the store or a cache");
    let root = crate::support::root::with_programs(&["tar"]);
    for path in ["patches", "kernel", root.to_str().unwrap()] {
        project.run(&["add", path]).ok();
    }
    project.run(&["rebuild", "cc"]).ok().says("6 scripts ran again");
}

#[test]
fn neither_receipts_nor_steps_hide_a_stage_that_does_not_repeat() {
    let project = Project::with_recipe(
        "t = run('t', 'cp /in/c/* /out', inputs = {'c': run('clock', 'cairn-step sh -c \"date +%N > /out/now\"')})",
    );
    let first = digest(&project.build(&["t"]));
    project.run(&["rebuild", "result/now"]).exits(1).says("did not come out as the same bytes").says("clock gave");
    assert_eq!(digest(&project.build(&["t"])), first);
    project.run(&["why", "t"]).ok().says("GOT OTHER BYTES");
}
