//! Making sources with the host's tools, and reading results back.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{Project, Run};

impl Project {
    /// Runs a shell script in the project's folder, with a git that needs no configuration. Gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-euc", script]).current_dir(self.path("")).env_clear();
        shell
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path(".."))
            .env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.org");
        }
        Run::of(&mut shell).ok().stdout.trim().to_owned()
    }

    /// Builds a recipe whose one target is `expression`.
    pub fn evaluate(&self, expression: &str) -> Run {
        self.write("build.star", format!("it = {expression}\n"));
        self.run(&["build", "it"])
    }

    /// The [`listing`] of what `expression` builds.
    #[track_caller]
    pub fn listing_of(&self, expression: &str) -> Vec<String> {
        listing(Path::new(self.evaluate(expression).ok().stdout.trim()))
    }
}

/// A sorted line for each file (`path=content`, with `*` for an executable), symlink and empty folder.
pub fn listing(top: &Path) -> Vec<String> {
    let (mut lines, mut folders) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let (name, metadata) = (path.strip_prefix(top).unwrap().display(), path.symlink_metadata().unwrap());
            if metadata.is_symlink() {
                lines.push(format!("{name} -> {}", path.read_link().unwrap().display()));
            } else if metadata.is_file() {
                let mark = if metadata.permissions().mode() & 0o100 == 0 { "" } else { "*" };
                lines.push(format!("{name}{mark}={}", std::fs::read(&path).unwrap().escape_ascii()));
            } else if path.read_dir().unwrap().next().is_none() {
                lines.push(format!("{name}/"));
            } else {
                folders.push(path);
            }
        }
    }
    lines.sort();
    lines
}

/// A plain tar. A name that ends in `/` is a folder, and content that starts with `-> ` is a symlink's target.
pub fn tar_of(members: &[(&str, u32, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, mode, mut content) in members {
        let mut header = tar::Header::new_gnu();
        // Not through the library, which refuses the names that cairn must refuse too.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(if name.ends_with('/') { tar::EntryType::Directory } else { tar::EntryType::Regular });
        if let Some(target) = content.strip_prefix("-> ") {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name_literal(target).unwrap();
            content = "";
        }
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    liblzma::encode_all(bytes, 0).unwrap()
}

pub fn deb_of(control: &str, postinst: &str, members: &[(&str, u32, &str)]) -> Vec<u8> {
    let control = tar_of(&[("./control", 0o644, control), ("./postinst", 0o755, postinst)]);
    let parts = [("debian-binary", b"2.0\n".to_vec()), ("control.tar", control), ("data.tar.xz", xz(&tar_of(members)))];
    let mut archive = ar::Builder::new(Vec::new());
    for (name, bytes) in parts {
        archive.append(&ar::Header::new(name.into(), bytes.len() as u64), &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}
