//! `local()`

use crate::support::{Project, digest};

#[test]
fn a_checkout_gives_what_git_tracks_or_does_not_ignore() {
    let project = Project::new();
    project.sh("git init -q; printf '*.o\\nout/\\n' > .gitignore; mkdir -p src/out src/objects; cd src
        touch tracked deleted forced.o 'é new' ignored.o out/f objects/only.o
        git add -f tracked deleted forced.o; rm deleted");
    assert_eq!(project.listing_of("local('src')"), ["forced.o=", "tracked=", "é new="]);
}

#[test]
fn an_ignored_folder_is_taken_whole_when_it_is_named() {
    let project = Project::new();
    project.sh("git init -q; printf '*.o\\nout/\\n' > .gitignore; mkdir -p out/deep objects; touch out/a.o out/deep/b objects/c.o");
    assert_eq!(project.listing_of("local('out')"), ["a.o=", "deep/b="]);
    assert_eq!(project.listing_of("local('out/deep')"), ["b="]);
    assert_eq!(project.listing_of("local('objects')"), [""; 0]);
}

#[test]
fn checkouts_inside_a_checkout_follow_their_own_rules() {
    let project = Project::new();
    project.sh("git init -q src; cd src
        for name in module loose; do
            git init -q $name; touch $name/f $name/ignored; echo ignored > $name/.git/info/exclude
            git -C $name commit -q --allow-empty -m first
        done
        git add module");
    assert_eq!(project.listing_of("local('src')"), ["loose/f=", "module/f="]);
}

#[test]
fn the_result_link_is_no_part_of_the_folder_that_holds_it() {
    for set_up in ["true", "git init -q"] {
        let project = Project::new();
        project.sh(set_up);
        project.write("build.star", "it = local('.')");
        let first = digest(&project.build(&["it"]));
        assert!(project.path("result").is_symlink());
        assert_eq!(digest(&project.build(&["it"])), first);
        assert_eq!(digest(&project.build(&["it", "--store", "../another"])), first);
    }
}
