//! A small build with all the parts of a toolchain's: packages, a download, patches, training and an archive.

use super::files::{deb_of, tar_of};
use super::web::sha256;
use super::{Project, root};

const RECIPE: &str = r#"
cflags = option("cflags", default = "-O2 -g")
supplied = tree_option("profile")
tools = debian(["clang-22", "zlib1g"])
src = patch(unpack(fetch(URL, sha256 = HASH)), local("patches"))
instrumented = run("instrumented", "echo compiling; cp /in/src/main.c /out/counted.c; echo counters >> /out/counted.c",
                   inputs = {"src": src, "tools": tools}, env = {"CFLAGS": cflags + " -fprofile-generate"})
shards = [run("train-%d" % n, "cat /in/program/counted.c /in/workload/* | wc -c > /out/%d" % n, fixed_addresses = True,
              inputs = {"program": instrumented, "workload": local("kernel")}) for n in [1, 2, 3]]
merged = run("merged", "cat /in/shards/* > /out/profile", inputs = {"shards": tree({".": shards[0], "/.": shards[1], "./": shards[2]})})
profile = merged.path("profile")
compiler = run("compiler", """
    mkdir /out/bin; ln -s ./cc /out/bin/c++; cat /in/tools/version > /out/README
    echo $CFLAGS | cat /bin/cat /in/src/main.c /in/profile - > /out/bin/cc; chmod +x /out/bin/cc
""", inputs = {"src": src, "tools": tools, "profile": supplied or profile}, env = {"CFLAGS": cflags, "BOLT_FLAGS": "--split-functions"})
archive = run("archive", "tar -C /in --sort=name --mtime=@0 --numeric-owner -cf /out/compiler.tar compiler", inputs = {"compiler": compiler})
sums = run("sums", "wc -c < /in/archive/compiler.tar > /out/size", inputs = {"archive": archive})
dist = tree({".": archive, "./": sums}, name = "dist")
"#;

/// Not yet built. Its targets are `compiler`, which has the program bin/cc, and `dist`, an archive of that.
pub fn toolchain() -> Project {
    let project = Project::new();
    let archive = tar_of(&[("cc-1.0/main.c", 0o644, "one\ntwo\nthree\n")]);
    let url = format!("file://{}", project.write("downloads/cc-1.0.tar", &archive).display());
    let recipe = format!("URL, HASH = {url:?}, {:?}{RECIPE}", sha256(&archive));
    project.recipe_on(&root::with_programs(&["tar"]), &recipe);
    project.write("patches/1-first.patch", patch("one", "ONE"));
    project.write("patches/2-second.patch", patch("ONE", "uno"));
    project.write("kernel/fork.c", "fork\n");
    project
        .write("../.config/cairn/config.toml", format!("mirrors = [\"file://{}\"]", project.path("debian").display()));
    pin_packages(&project, "22.1.8-1");
    project
}

/// Changes the first line of main.c.
pub fn patch(from: &str, to: &str) -> String {
    format!("--- a/main.c\n+++ b/main.c\n@@ -1,3 +1,3 @@\n-{from}\n+{to}\n two\n three\n")
}

pub fn pin_packages(project: &Project, clang_version: &str) {
    let names = r#"["clang-22", "zlib1g"]"#;
    let mut lock = format!(
        "version = 1\n[[root]]\nsuite = \"bookworm\"\ndependencies = true\nrequested = {names}\npackages = {names}\n"
    );
    for (name, version, file) in [("clang-22", clang_version, "version"), ("zlib1g", "1:1.2.13", "libz")] {
        let control = format!("Package: {name}\nVersion: {version}\nArchitecture: amd64\n");
        let (deb, path) = (deb_of(&control, "", &[(file, 0o644, version)]), format!("pool/{name}_amd64.deb"));
        project.write(format!("debian/{path}"), &deb);
        lock += &format!(
            "[[package]]\nname = {name:?}\nsource = {name:?}\nversion = {version:?}\narchive = \"debian\"\npath = {path:?}\nsize = {}\nsha256 = {:?}\n",
            deb.len(),
            sha256(&deb)
        );
    }
    project.write("cairn.lock", lock);
}

/// Builds `compiler` and copies its program to `name`.
pub fn build_copy(project: &Project, name: &str, options: &[&str]) -> String {
    project.build(&[&["compiler"], options].concat());
    project.write(name, std::fs::read(project.path("result/bin/cc")).unwrap()).display().to_string()
}
