//! `git()`

use crate::support::web::Web;
use crate::support::{Project, Run};

/// A project with a repository in `up`, and that repository's URL.
fn with_repository() -> (Project, String) {
    let project = Project::new();
    project.sh("git init -q -b main up");
    let url = format!("file://{}", project.path("up").display());
    (project, url)
}

fn commit(project: &Project, change: &str) -> String {
    project.sh(&format!("cd up; {change}; git add -A; git commit -qm change; git rev-parse HEAD"))
}

#[test]
fn a_commit_gives_its_blobs_whatever_the_attributes_and_settings_say() {
    let (project, url) = with_repository();
    let wanted = commit(
        &project,
        "mkdir d; echo '$Id$' > 'd/é f'; chmod +x d/*; ln -s d l; echo '* export-ignore ident eol=crlf' > .gitattributes",
    );
    commit(&project, "echo later > later");
    project.sh("git config --global core.autocrlf true");
    let expected = [r".gitattributes=* export-ignore ident eol=crlf\n", r"d/é f*=$Id$\n", "l -> d"];
    assert_eq!(project.listing_of(&format!("git('{url}', '{}')", wanted.to_uppercase())), expected);
}

#[test]
fn a_submodule_is_an_empty_folder() {
    let (project, url) = with_repository();
    let id = commit(&project, "git init -q sub; git -C sub commit -q --allow-empty -m inner; echo > z");
    assert_eq!(project.listing_of(&format!("git('{url}', '{id}')")), ["sub/", r"z=\n"]);
}

#[test]
fn a_server_of_plain_files_will_do() {
    let (project, _) = with_repository();
    let id = commit(&project, "printf 1 > f");
    commit(&project, "printf 2 > f");
    project.sh("git -C up update-server-info");
    let web = Web::of_folder(project.path("up/.git"));
    assert_eq!(project.listing_of(&format!("git('{}', '{id}')", web.url)), ["f=1"]);
}

#[test]
fn a_missing_commit_or_repository_is_named_without_credentials() {
    let (project, url) = with_repository();
    commit(&project, "echo > f");
    let id = "1".repeat(40);
    project.evaluate(&format!("git('{url}', '{id}')")).exits(1).says(&format!("cannot fetch commit {id}"));
    let web = Web::of_folder(project.path("nothing"));
    let url = web.url.replace("//", "//user:dummy-password@") + "/r?token=dummy-token";
    project.evaluate(&format!("git('{url}', '{id}')")).exits(1).says("not found").never_says("dummy-");
}

#[test]
fn the_callers_repository_is_left_alone() {
    let (project, url) = with_repository();
    let id = commit(&project, "printf 1 > f");
    project.sh("git init -q outer");
    project.write("build.star", format!("it = git('{url}', '{id}')"));
    Run::of(project.command(&["build", "it"]).env("GIT_OBJECT_DIRECTORY", project.path("outer/.git/objects"))).ok();
    assert_eq!(project.sh("find outer/.git/objects -type f"), "");
}

#[test]
fn the_lock_follows_a_branch_or_the_highest_release_and_moves_one_pin_at_a_time() {
    let (project, url) = with_repository();
    for version in ["1.9", "1.10", "2.0-rc1"] {
        commit(&project, &format!("printf {version} > f"));
        project.sh(&format!("git -C up tag -am release v{version}"));
    }
    project.sh("ln -s up releases");
    let releases = url.replace("/up", "/releases");
    project.write(
        "build.star",
        format!("tip = git('{url}', follow = 'main')\nrelease = git('{releases}', follow = 'v*')"),
    );
    let built = || {
        ["tip", "release"].map(|target| {
            project.build(&[target]);
            project.read("result/f")
        })
    };
    project.run(&["lock"]).ok().says("(v1.10)");
    assert_eq!(built(), ["2.0-rc1", "1.10"]);
    let pinned = project.sh("git -C up rev-parse 'v1.10^{commit}'");
    assert!(project.read("cairn.lock").contains(&pinned));

    commit(&project, "printf 2.0 > f");
    project.sh("git -C up tag v2.0");
    project.run(&["lock", "--update", "releases"]).ok().says("(v1.10) -> ");
    assert_eq!(built(), ["2.0-rc1", "2.0"]);

    project.write("build.star", format!("it = git('{url}', follow = 'mian')"));
    project.run(&["lock"]).exits(2).says("matches `mian`");
}
