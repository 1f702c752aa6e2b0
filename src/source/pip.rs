//! Python wheels. The host's pip finds them, so its settings choose the index and hold the credentials.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::http::Miss;
use super::program;
use crate::model::Cancel;

/// Downloads the wheel that is called `file_name` into `folder`.
pub(super) fn download(file_name: &str, folder: &Path, cancel: &Cancel) -> Result<PathBuf, Miss> {
    let is_plain = file_name.chars().all(|c| c.is_ascii_alphanumeric() || "._+!-".contains(c));
    let parts: Vec<&str> = file_name.strip_suffix(".whl").filter(|_| is_plain).unwrap_or_default().split('-').collect();
    let (&[name, version, .., pythons, abis, platforms], false) = (parts.as_slice(), parts.contains(&"")) else {
        return Err(Miss::Lasting(
            "write pip: and a wheel's file name, such as six-1.17.0-py2.py3-none-any.whl".into(),
        ));
    };
    // pip chooses by tags, and would take this machine's.
    let python = pythons.rsplit('.').next().unwrap_or(pythons);
    let implementation = python.trim_end_matches(|c: char| c.is_ascii_digit());
    let mut command = Command::new("pip3");
    command
        .args(["download", "--quiet", "--no-input", "--no-deps", "--only-binary=:all:", "--ignore-requires-python"])
        .args(["--disable-pip-version-check", "--no-cache-dir"])
        .args(["--implementation", implementation, "--python-version", &python[implementation.len()..]])
        .args(abis.split('.').flat_map(|abi| ["--abi", abi]))
        .args(platforms.split('.').flat_map(|platform| ["--platform", platform]))
        .arg("--dest")
        .arg(folder)
        .arg(format!("{name}=={version}"));
    let finished = program::run(&mut command, cancel)?;
    let wheel = folder.join(file_name);
    match (finished.success, wheel.exists()) {
        (true, true) => Ok(wheel),
        (true, false) => Err(Miss::Lasting(format!("pip chose another wheel of {name} {version}"))),
        (false, _) => Err(Miss::Lasting(format!("pip failed: {}", finished.stderr.join("\n")))),
    }
}
