//! `debian()`, `debian_source()` and their pins, against a small signed archive and the host's apt.

use std::path::Path;

use crate::support::files::{deb_of, listing, tar_of, xz};
use crate::support::web::{Web, sha256};
use crate::support::{Project, Run};

type Members<'a> = &'a [(&'a str, u32, &'a str)];

/// A project with a mirror in `mirror/`.
struct Debian {
    project: Project,
    /// The suite, the name, the version and the stanza of each binary package.
    packages: Vec<[String; 4]>,
    sources: String,
    mirror: String,
}

impl Debian {
    fn new() -> Self {
        let project = Project::new();
        project.sh("trap 'gpgconf --kill gpg-agent' EXIT
            gpg --batch --passphrase '' --quick-generate-key test@example.org ed25519 sign never; gpg --export > keys.gpg");
        let mirror = format!("file://{}", project.path("mirror/debian").display());
        Self { project, packages: Vec::new(), sources: String::new(), mirror }
    }

    fn archive_of(suite: &str) -> &str {
        if suite.ends_with("-security") { "mirror/debian-security" } else { "mirror/debian" }
    }

    /// Adds a package, in place of any earlier version in `suite`.
    fn upload(&mut self, suite: &str, [name, version, fields]: [&str; 3], postinst: &str, members: Members) {
        let path_of = |version: &str| format!("pool/{name}_{version}.deb");
        for [.., version, _] in self.packages.extract_if(.., |old| old[0] == suite && old[1] == name) {
            std::fs::remove_file(self.project.path(Self::archive_of(suite)).join(path_of(&version))).unwrap();
        }
        let control =
            format!("Package: {name}\nVersion: {version}\nArchitecture: amd64\n{fields}\n").replace("\n\n", "\n");
        let (deb, path) = (deb_of(&control, postinst, members), path_of(version));
        let stanza = format!("{control}Filename: {path}\nSize: {}\nSHA256: {}\n\n", deb.len(), sha256(&deb));
        self.project.write(Path::new(Self::archive_of(suite)).join(path), deb);
        self.packages.push([suite, name, version, &stanza].map(str::to_owned));
    }

    /// A package whose one file, named like it, holds its version.
    fn add(&mut self, name: &str, version: &str, fields: &str) {
        self.upload("bookworm", [name, version, fields], "", &[(name, 0o644, version)]);
    }

    fn publish(&self) {
        for suite in ["bookworm", "bookworm-security"] {
            let folder = format!("{}/dists/{suite}", Self::archive_of(suite));
            let packages: String = self.packages.iter().filter(|p| p[0] == suite).map(|p| p[3].as_str()).collect();
            let sources = if suite == "bookworm" { &self.sources } else { "" };
            let mut release = format!(
                "Suite: {suite}\nCodename: {suite}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nComponents: main\nArchitectures: amd64\nSHA256:\n"
            );
            for (name, text) in [("main/binary-amd64/Packages", &*packages), ("main/source/Sources", sources)] {
                for (name, bytes) in [(name.to_owned(), text.into()), (format!("{name}.xz"), xz(text.as_bytes()))] {
                    release += &format!(" {} {} {name}\n", sha256(&bytes), bytes.len());
                    if name.ends_with(".xz") {
                        self.project.write(format!("{folder}/{name}"), bytes);
                    }
                }
            }
            self.project.write("release", release);
            // apt tells a new index from an old one by its time, in whole seconds.
            self.project.sh(&format!(
                "trap 'gpgconf --kill gpg-agent' EXIT; gpg --clearsign < release > {folder}/InRelease
                echo >> published; find {folder} -type f -exec touch -d @$((1000000000 + $(wc -l < published))) {{}} +"
            ));
        }
    }

    fn run(&self, arguments: &[&str]) -> Run {
        self.project.run(&[&["--mirror", &self.mirror, "--mirror", "keyring=keys.gpg"], arguments].concat())
    }

    fn lock(&self, expression: &str) -> Run {
        self.project.write("build.star", format!("it = {expression}\n"));
        self.run(&["lock"])
    }

    #[track_caller]
    fn built(&self) -> Vec<String> {
        listing(Path::new(self.run(&["build", "it"]).ok().stdout.trim()))
    }
}

#[test]
fn a_root_is_the_dependency_closure_with_security_fixes_and_the_lock_names_no_host() {
    let mut debian = Debian::new();
    debian.add("tool", "1", "Depends: lib (>= 1), missing | virtual\nRecommends: extra");
    debian.add("lib", "1", "");
    debian.add("real", "1", "Provides: virtual");
    debian.add("extra", "1", "Essential: yes");
    debian.upload("bookworm-security", ["lib", "1+fix", ""], "", &[("lib.so", 0o644, "fixed")]);
    debian.publish();
    let web = Web::of_folder(debian.project.path("mirror"));
    debian.mirror = format!("{}/debian", web.url.replace("//", "//user:dummy@"));
    debian.lock("debian(['tool'])").ok().says("lib 1+fix added").never_says("dummy");
    assert_eq!(debian.built(), ["lib.so=fixed", "real=1", "tool=1"]);
    assert!(!debian.project.read("cairn.lock").contains("127.0.0.1"));

    let requests = web.asked().len();
    debian.run(&["lock"]).ok().says("up to date");
    assert_eq!(web.asked().len(), requests);
    debian.lock("debian(['tool'], dependencies = False)").ok();
    assert_eq!(debian.built(), ["tool=1"]);
}

#[test]
fn a_root_has_a_merged_usr_and_the_links_that_maintainer_scripts_would_make() {
    let mut debian = Debian::new();
    let awk =
        |name: &str, priority| format!("update-alternatives --install /usr/bin/awk awk /usr/bin/{name} {priority}\n");
    let dash = [("./bin/dash", 0o755, "d"), ("./usr/bin/dash", 0, "-> /bin/dash"), ("./usr/doc", 0, "-> share")];
    debian.upload("bookworm", ["dash", "1", ""], "", &dash);
    let gawk = [("./usr/bin/gawk", 0o755, "g"), ("./usr/doc/f", 0o644, "new")];
    debian.upload("bookworm", ["gawk", "1", "Replaces: mawk (<< 2)"], &(awk("gawk", 10) + &awk("absent", 99)), &gawk);
    let mawk = [("./usr/bin/mawk", 0o755, "m"), ("./usr/share/f", 0o644, "old")];
    debian.upload("bookworm", ["mawk", "1", ""], &awk("mawk", 5), &mawk);
    debian.upload("bookworm", ["rival", "1", ""], "", &[("./usr/bin/dash", 0o755, "r")]);
    debian.publish();
    debian.lock("debian(['dash', 'gawk', 'mawk'])").ok();
    let expected = [
        "bin -> usr/bin",
        "usr/bin/awk -> gawk",
        "usr/bin/dash*=d",
        "usr/bin/gawk*=g",
        "usr/bin/mawk*=m",
        "usr/bin/sh -> dash",
        "usr/doc -> share",
        "usr/share/f=new",
    ];
    assert_eq!(debian.built(), expected);
    debian.lock("debian(['dash', 'rival'])").ok();
    debian.run(&["build", "it"]).exits(1).says("/usr/bin/dash of rival: dash has a different file there");
}

#[test]
fn pins_stay_until_they_are_updated_or_a_newcomer_needs_more() {
    let mut debian = Debian::new();
    let release = |debian: &mut Debian, version: &str| {
        debian.add("tool", version, &format!("Depends: parts (= {version}), base"));
        debian.add("parts", version, "Source: tool");
        debian.add("base", version, "");
        debian.add("modest", version, "Depends: base");
        debian.add("eager", version, &format!("Depends: base (>= {version})"));
        debian.publish();
    };
    release(&mut debian, "1");
    debian.lock("debian(['tool'])").ok();
    debian.built();
    release(&mut debian, "2");
    debian.lock("debian(['tool', 'modest'])").ok();
    assert_eq!(debian.built(), ["base=1", "modest=2", "parts=1", "tool=1"]);
    debian.run(&["lock", "--update", "parts"]).ok().says("tool 1 -> 2");
    assert_eq!(debian.built(), ["base=1", "modest=2", "parts=2", "tool=2"]);
    debian.lock("debian(['tool', 'eager'])").ok().says("base 1 -> 1, 2");
    assert_eq!(debian.built(), ["base=2", "eager=2", "parts=2", "tool=2"]);

    release(&mut debian, "3");
    debian.run(&["lock", "--prune"]).ok().says("modest 2 removed").never_says(" 3");
    debian.run(&["lock", "--update"]).ok().says("base 2 -> 3");
}

#[test]
fn a_vanished_pin_names_its_remedies() {
    let mut debian = Debian::new();
    debian.add("tool", "1", "");
    debian.publish();
    debian.lock("debian(['tool'])").ok();
    debian.add("tool", "2", "");
    debian.run(&["build", "it"]).exits(1).says("--cache").says("snapshot").says("cairn lock --update tool");
}

#[test]
fn an_index_that_the_keyring_did_not_sign_gives_no_pins() {
    let mut debian = Debian::new();
    debian.add("tool", "1", "");
    debian.publish();
    std::fs::copy(Debian::new().project.path("keys.gpg"), debian.project.path("keys.gpg")).unwrap();
    debian.lock("debian(['tool'])").exits(1).says("not signed");
    assert!(!debian.project.path("cairn.lock").exists());
}

#[test]
fn what_cannot_be_resolved_is_explained() {
    let mut debian = Debian::new();
    debian.add("mawk", "1", "Provides: awk\nSource: awks (0.1)");
    debian.add("rival", "1", "Conflicts: mawk");
    debian.publish();
    debian.lock("debian(['mwak'])").exits(2).says("did you mean `mawk`");
    debian.lock("debian(['awk'])").exits(2).says("name one that provides it: mawk");
    debian.lock("debian(['mawk', 'rival'])").exits(2).says("Conflicts: mawk");
    debian.lock("debian_source('mawk')").exits(2).says("is built from `awks`");
    debian.lock("debian(['mawk'], suite = 'bokworm')").exits(1).says("no mirror has the Debian suite bokworm");
}

#[test]
fn a_source_package_has_named_parts_and_its_lock_survives_editors() {
    let mut debian = Debian::new();
    debian.sources = "Package: tool\nVersion: 1.0-1\nDirectory: pool\nChecksums-Sha256:\n".into();
    for name in ["1.0.orig.tar.xz", "1.0.orig.tar.xz.asc", "1.0.orig-docs.tar.xz", "1.0-1.debian.tar.xz"] {
        let archive = xz(&tar_of(&[("top/f", 0o644, name)]));
        debian.sources += &format!(" {} {} tool_{name}\n", sha256(&archive), archive.len());
        debian.project.write(format!("mirror/debian/pool/tool_{name}"), archive);
    }
    debian.publish();
    for (part, file) in [("orig", "1.0.orig"), ("docs", "1.0.orig-docs"), ("debian", "1.0-1.debian")] {
        debian.lock(&format!("debian_source('tool', part = '{part}')")).ok();
        assert_eq!(debian.built(), [format!("f={file}.tar.xz")]);
    }
    let lock = debian.project.read("cairn.lock");
    debian.project.write("cairn.lock", format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    assert_eq!(debian.built(), ["f=1.0-1.debian.tar.xz"]);
    debian.lock("debian_source('tool', part = 'tests')").exits(2).says("debian, docs, orig");
    debian.project.write("cairn.lock", format!("{lock}<<<<<<< ours\n"));
    debian.run(&["build", "it"]).exits(2).says("merge conflict");
    debian.project.write("cairn.lock", "version = 2\nnovelty = true\n");
    debian.run(&["build", "it"]).exits(2).says("format version 2");
}

#[test]
fn a_host_without_apt_gets_the_same_pins_from_debians_apt_in_a_sandbox() {
    let mut debian = Debian::new();
    debian.add("tool", "1", "Depends: lib");
    debian.add("lib", "1", "");
    debian.upload("bookworm-security", ["lib", "1+fix", ""], "", &[]);
    debian.publish();
    debian.lock("debian(['tool'])").ok();
    let expected = debian.project.read("cairn.lock");

    debian.project.build(&["@cairn//apt.star:apt"]);
    let without_apt = |more: &[&str]| {
        let _ = std::fs::remove_file(debian.project.path("cairn.lock"));
        Run::of(debian.project.command(&[&["lock", "--mirror", &debian.mirror], more].concat()).env("PATH", "/nowhere"))
    };
    without_apt(&["--mirror", "keyring=keys.gpg"]).ok();
    assert_eq!(debian.project.read("cairn.lock"), expected);
    without_apt(&[]).exits(1).says("NO_PUBKEY");
}
