//! Root trees made of this machine's own programs, so that most tests download nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const BASIC: &[&str] = &[
    "sh", "cat", "chmod", "cp", "date", "env", "find", "grep", "head", "id", "ln", "ls", "mkdir", "mkfifo", "mv", "od",
    "rm", "sed", "seq", "sleep", "sort", "stat", "touch", "tr", "uname", "wc",
];

/// A shell and the common tools.
pub fn basic() -> &'static Path {
    static ROOT: OnceLock<PathBuf> = OnceLock::new();
    ROOT.get_or_init(|| with_programs(&[]))
}

/// [`basic`] and these programs, in /bin with the libraries that they load. Kept between runs.
pub fn with_programs(more: &[&str]) -> PathBuf {
    let programs = [BASIC, more].concat();
    let name = format!(
        "cairn-test-root-{}-{}",
        nix::unistd::getuid(),
        cairn::model::Digest::of(programs.join(" ").as_bytes()).short()
    );
    let root = std::env::temp_dir().join(name);
    if root.join("bin/sh").exists() {
        return root;
    }
    let staging = tempfile::tempdir().unwrap();
    let copy = |from: &Path, to: &Path| {
        let to = staging.path().join(to.strip_prefix("/").unwrap());
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        if !to.exists() {
            std::fs::copy(from, to).unwrap();
        }
    };
    for name in programs {
        let found =
            ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(name)).into_iter().find(|path| path.exists());
        let program = found.unwrap_or_else(|| panic!("the tests need `{name}` on this machine"));
        copy(&program, &Path::new("/bin").join(name));
        let libraries = String::from_utf8(Command::new("ldd").arg(&program).output().unwrap().stdout).unwrap();
        libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .map(Path::new)
            .for_each(|library| copy(library, library));
    }
    // Fails if another test got there first, which is as good.
    let _ = std::fs::rename(staging.path(), &root);
    root
}
