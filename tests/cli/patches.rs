//! `patch()`

use crate::support::files::listing;
use crate::support::{Project, Run};

const PATCH: &str = "patch(local('src'), [local('fix.patch')])";
const EDIT: &str = "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n";

fn project_with(file: &str, patch: &str) -> Project {
    let project = Project::new();
    project.write("src/f", file);
    project.write("fix.patch", patch);
    project
}

#[track_caller]
fn patched(file: &str, patch: &str) -> String {
    let project = project_with(file, patch);
    project.evaluate(PATCH).ok();
    project.read("result/f")
}

#[track_caller]
fn failure(file: &str, patch: &str) -> Run {
    project_with(file, patch).evaluate(PATCH).exits(1)
}

fn crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}

/// Commits what `before` makes and then what each of `changes` does. `export` must write the patch
/// that leads from the first state, tagged `base`, to the last.
#[track_caller]
fn replays(before: &str, changes: &[&str], export: &str) -> Project {
    let project = Project::new();
    project.sh(&format!(
        "mkdir work; cd work; {before}; cp -a . ../src; git init -q; git add -A; git commit -qm a; git tag base"
    ));
    for change in changes {
        project.sh(&format!("cd work; {change}; git add -A; git commit -qm 'A change' -m '- with a list'"));
    }
    project.sh(&format!("cd work; {export} > ../fix.patch; rm -rf .git"));
    assert_eq!(project.listing_of(PATCH), listing(&project.path("work")), "{}", project.read("fix.patch"));
    project
}

#[test]
fn hunks_move_but_never_with_fuzz() {
    assert_eq!(patched("new\nnew\na\nb\nc\nd\n", EDIT), "new\nnew\na\nB\nc\nd\n");
    assert_eq!(patched("a\nb\nc\n", "--- a/f\n+++ b/f\n@@ -1,0 +2 @@\n+x\n@@ -3 +3,0 @@\n-c\n"), "a\nx\nb\n");
    failure("A\nb\nc\n", EDIT).says("fix.patch: hunk 1 of f does not match near line 1");
}

#[test]
fn line_endings_are_kept_or_named_as_the_cause() {
    let of_crlf_file = "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\r\n-b\r\n+B\r\n c\r\n";
    assert_eq!(patched(&crlf("a\nb\nc\n"), of_crlf_file), crlf("a\nB\nc\n"));
    assert_eq!(patched(&crlf("a\nb\nc\n"), &crlf(EDIT)), crlf("a\nB\nc\n"));
    assert_eq!(patched("a\nb\nc\n", &format!("\u{feff}{}", crlf(EDIT))), "a\nB\nc\n");
    failure(&crlf("a\nb\nc\n"), EDIT).says("line endings differ");
    failure("a \n\tb\nc\n", EDIT).says("only spaces or tabs differ");
    failure("a\nb\nc\n", &EDIT.replace('\n', "\r")).says("CR alone");
}

#[test]
fn a_patch_that_an_editor_trimmed_still_applies() {
    assert_eq!(patched("a\n\nb\nc\n", "--- a/f\n+++ b/f\n@@ -1,4 +1,4 @@\n a\n\n-b\n+B\n c"), "a\n\nB\nc\n");
}

#[test]
fn renames_copies_and_modes_are_applied_in_full() {
    let project = replays(
        "mkdir old; seq 30 > old/alone; seq 100 130 > edited; seq 200 230 > copied; echo > mode; echo a > tool; chmod +x tool edited",
        &["mkdir new; mv old/alone new/; rmdir old; mv edited moved; echo x >> moved; cp copied twin; \
           sed -i s/215/y/ copied; chmod +x mode; echo b >> tool"],
        "git diff -M -C base",
    );
    let patch = project.read("fix.patch");
    assert!(
        ["rename from old/alone", "rename from edited", "copy from", "new mode"]
            .iter()
            .all(|kind| patch.contains(kind))
    );
}

#[test]
fn every_kind_of_file_can_come_go_and_change_kind() {
    replays(
        "mkdir folder; echo 1 > folder/f; echo 2 > file; : > empty; ln -s a link; echo 3 > kind; printf a > end; echo b > 'with space'",
        &["rm -r folder file empty link kind; echo 4 > folder; mkdir file; echo 5 > file/f; : > 'new empty'; \
           ln -s b link; ln -s c kind; echo a > end; printf b > 'with space'; echo 6 > 'é \"q\"'; : > 'è'"],
        "git diff --no-renames base",
    );
}

#[test]
fn several_mails_in_one_file_are_applied_in_order() {
    let changes = ["echo x >> f", "mv f g; echo y >> g", "echo new > f", "rm f; sed -i s/x/z/ g"];
    replays("seq 20 > f", &changes, "git format-patch --stdout base");
    replays("seq 20 > f", &changes, "git log --reverse -p --format= base..");
}

#[test]
fn binary_changes_apply_or_say_what_is_missing() {
    let project = replays(
        "{ printf '\\0'; seq 5000; } > delta; printf '\\0a' > literal; printf '\\0gone' > gone",
        &["sed -i s/2500/x/ delta; printf '\\0b' > literal; printf '\\0\\1' > new; rm gone"],
        "git diff --binary base",
    );
    assert!(project.read("fix.patch").contains("\ndelta "));
    project.write("src/literal", "\0c");
    project.evaluate(PATCH).exits(1).says("the binary file literal does not match");
    failure("", "diff --git a/f b/f\nindex 1..2 100644\nBinary files a/f and b/f differ\n").says("git diff --binary");
}

#[test]
fn plain_diffs_create_and_delete_files() {
    let changes = ["rm gone; echo 2 > 'new one'; echo 3 >> f"];
    replays("echo 1 > gone; seq 9 > f", &changes, "diff -urN -x .git ../src ../work | sed 's,[.][.]/,,'");
}

#[test]
fn whatever_git_makes_of_seeded_edits_leads_to_the_same_files() {
    let mut state = 1u64;
    let mut below = move |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    let project = Project::new();
    // Few distinct lines, so that hunks have lookalikes.
    let lines = ["a\n", "b\n", "\n", "-- \n", "++ c\r\n"];
    for index in 0..300 {
        let (mut old, mut new) = (String::new(), String::new());
        for _ in 0..below(40) {
            let (line, fate) = (lines[below(5) as usize], below(12));
            old += if fate == 0 { "" } else { line };
            new += if fate == 1 { "" } else { line };
        }
        for (folder, text) in [("src", old), ("new", new)] {
            project.write(format!("{folder}/{index}"), text + if below(6) == 0 { "end" } else { "" });
        }
    }
    for context in [1, 3] {
        project.sh(&format!("! git diff --no-index --no-prefix -U{context} src new > fix.patch"));
        assert_eq!(project.listing_of(PATCH), listing(&project.path("new")), "with {context} lines of context");
    }
}

#[test]
fn a_patch_that_is_already_applied_fails_and_says_so() {
    failure("a\nB\nc\n", EDIT).says("fix.patch: the whole patch is already applied");
    failure("a\nB\nc\nand\na\nb\nc\n", EDIT).says("already applied");
    failure("a\nb\n", "--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n a\n+b\n").says("already applied");
    failure("a\n", "--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+a\n").says("already applied");
    failure("b\n", "--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+a\n").says("already exists");
    failure("b\n", "--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+a\n").says("expected to be new or empty");
    failure("", "diff --git a/e b/f\nrename from e\nrename to f\n").says("already applied");
}

#[test]
fn every_failure_is_reported_and_the_rejects_can_be_had() {
    let project = project_with("a\nb\nc\nd\ne\nf\ng\n", &format!("{EDIT}@@ -5,3 +5,3 @@\n e\n-wrong\n+F\n g\n"));
    project.write("second.patch", EDIT.replace("/f", "/absent"));
    let run = project.evaluate("patch(local('src'), [local('fix.patch'), local('second.patch')])").exits(1);
    let run = run.says("fix.patch: hunk 2 of f does not match near line 5").says("second.patch: absent does not exist");
    let digest = run.stderr.split("cairn install ").nth(1).unwrap().split(' ').next().unwrap();
    project.run(&["install", digest, "repair"]).ok();
    assert_eq!(project.read("repair/f"), "a\nB\nc\nd\ne\nf\ng\n");
    assert_eq!(project.read("repair/f.rej"), "--- a/f\n+++ b/f\n@@ -5,3 +5,3 @@\n e\n-wrong\n+F\n g\n");
}

#[test]
fn a_malformed_patch_is_not_applied_in_part() {
    let file = "a\nb\nc\n";
    failure(file, &format!("{EDIT}+forgotten\n")).says("line 8: the hunk is longer than its header says");
    failure(file, &EDIT.replace(" c\n", "")).says("ends in the middle of a hunk");
    failure(file, "<html>Sign in</html>").says("holds no changes");
    failure(file, &EDIT.replace("/f", "/../f")).says("could lead out of its tree");
    failure(file, &EDIT.replace("/f", "/project/f")).says("raise strip by 1");
}

#[test]
fn a_folder_is_applied_in_name_order_and_nothing_in_it_is_skipped_in_silence() {
    let project = project_with("a\nb\nc\n", "");
    let folder = "patch(local('src'), [local('patches')])";
    project.write("patches/1.patch", EDIT);
    project.write("patches/2", EDIT.replace("+B", "+C").replace("-b", "-B"));
    project.write("patches/README.md", "Why we carry these.");
    project.write("patches/.gitkeep", "");
    assert_eq!(project.listing_of(folder), [r"f=a\nC\nc\n"]);
    let backup = project.write("patches/1.patch~", EDIT);
    project.evaluate(folder).exits(1).says("1.patch~ holds changes, but is not named like a patch");
    std::fs::remove_file(backup).unwrap();
    project.write("patches/more/3.patch", EDIT);
    project.evaluate(folder).exits(1).says("holds the folder `more`");
}

#[test]
fn a_series_file_sets_the_order_and_must_mention_every_patch() {
    let project = project_with("a\nb\nc\n", "");
    let folder = "patch(local('src'), [local('patches')])";
    project.write("patches/z/first.patch", EDIT);
    project.write("patches/a b.patch", "--- f\n+++ f\n@@ -1,3 +1,3 @@\n a\n-B\n+C\n c\n");
    project.write("patches/off.patch", EDIT);
    project.write("patches/series", crlf("\u{feff}z/first.patch # why\n\n#off.patch\na b.patch -p0\n"));
    assert_eq!(project.listing_of(folder), [r"f=a\nC\nc\n"]);
    project.write("patches/new.patch", EDIT);
    project.evaluate(folder).exits(1).says("series does not mention new.patch");
}
