//! After any sequence of edits, steps give what the same commands give when they are just run.

use std::os::unix::fs::symlink;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::steps::compiler_root;
use crate::support::backends::under_each_backend;
use crate::support::{Project, digest};

under_each_backend!(replay_equals_a_fresh_run);

/// In the order in which they are searched. `linked` is a symlink to one of the others.
const FOLDERS: [&str; 4] = ["linked", "first", "second", "third"];
const HEADERS: [&str; 3] = ["a.h", "b.h", "c.h"];

const SCRIPT: &str = r#"cp -r /in/src .
for src in /in/src /build/src; do
    cd $src; out=/out/$(echo $src | tr / _)
    for name in a b c; do
        STEP gcc -Ilinked -Ifirst -Isecond -Ithird -MD -c $name.c -o $out.$name.o 2>> $out.log || echo failed >> $out.log
    done
    STEP ls first linked/ >> $out.log
    STEP stat -c '%s %F' second/b.h >> $out.log 2>&1 || true
done"#;

#[derive(Clone, Debug)]
enum Edit {
    /// Changes, adds or shadows, depending on what is there.
    Write(String, u8),
    Delete(String),
    Link(String, String),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let folder = || prop::sample::select(&FOLDERS[1..]);
    let header =
        || (folder(), prop::sample::select(&HEADERS[..])).prop_map(|(folder, name)| format!("{folder}/{name}"));
    let edit = prop_oneof![
        3 => (header(), 8..12u8).prop_map(|(path, value)| Edit::Write(path, value)),
        2 => header().prop_map(Edit::Delete),
        2 => (header(), header()).prop_map(|(path, target)| Edit::Link(path, format!("../{target}"))),
        1 => folder().prop_map(|target| Edit::Link("linked".into(), target.into())),
    ];
    prop::collection::vec(edit, 16)
}

fn apply(project: &Project, edit: &Edit) {
    let (Edit::Write(path, _) | Edit::Delete(path) | Edit::Link(path, _)) = edit;
    let path = project.path("src").join(path);
    cairn::store::remove_all(&path).unwrap();
    match edit {
        Edit::Write(_, value) => _ = project.write(path, format!("{value}\n")),
        Edit::Delete(_) => {}
        Edit::Link(_, target) => symlink(target, path).unwrap(),
    }
}

fn replay_equals_a_fresh_run(backend: &str) {
    let project = Project::new();
    let define = |name, step| {
        format!("{name} = run('{name}', {:?}, inputs = {{'src': local('src')}})\n", SCRIPT.replace("STEP", step))
    };
    project.recipe_on(&compiler_root(), &(define("stepped", "cairn-step") + &define("plain", "")));
    for folder in &FOLDERS[1..] {
        project.write(format!("src/{folder}/keep"), "");
    }
    for header in HEADERS {
        project.write(format!("src/{}", header.replace(".h", ".c")), format!("int value =\n#include <{header}>\n;\n"));
        apply(&project, &Edit::Write(format!("third/{header}"), 1));
    }
    apply(&project, &Edit::Link("linked".into(), "first".into()));

    let edits = edits().new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let (mut ran, mut replayed) = (0, 0);
    for (index, edit) in edits.iter().enumerate() {
        apply(&project, edit);
        let [stepped, plain] = ["stepped", "plain"].map(|target| project.build(&[target, "--sandbox", backend]));
        assert_eq!(digest(&stepped), digest(&plain), "after {:?}", &edits[..=index]);
        ran += stepped["steps"]["ran"].as_u64().unwrap();
        replayed += stepped["steps"]["replayed"].as_u64().unwrap();
    }
    assert!(ran > 30 && replayed > ran, "{ran} ran, {replayed} replayed");
}
