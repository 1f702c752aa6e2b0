//! This cairn with its loader and libraries, so that a worker needs none of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::blobs::Blob;

pub(super) const FOLDER: &str = "program";
const CAIRN: &str = "cairn";
const LOADER: &str = "loader";

pub(super) struct Program {
    pub files: BTreeMap<String, Blob>,
}

impl Program {
    pub fn of_this_process() -> Result<Self> {
        // Still this cairn if an upgrade has replaced its file.
        let own = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        let mut list = Command::new(&own);
        list.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
        let listed = list.output().context("cannot list cairn's own libraries")?.stdout;

        let mut files = BTreeMap::from([(CAIRN.to_owned(), Blob::of_file(own)?)]);
        // `NAME => PATH (ADDRESS)` for a library, `PATH (ADDRESS)` for the loader.
        for (line, _) in String::from_utf8_lossy(&listed).lines().filter_map(|line| line.trim().rsplit_once(" (0x")) {
            let (name, path) = line.split_once(" => ").unwrap_or((line, line));
            if path.starts_with('/') {
                let name = if name.starts_with('/') { LOADER } else { name };
                files.insert(name.to_owned(), Blob::of_file(path.into())?);
            }
        }
        Ok(Self { files })
    }

    pub fn command(&self, arguments: &[&str]) -> Vec<String> {
        let mut words = Vec::new();
        if self.files.contains_key(LOADER) {
            words.extend([format!("./{FOLDER}/{LOADER}"), "--library-path".to_owned(), FOLDER.to_owned()]);
        }
        words.push(format!("./{FOLDER}/{CAIRN}"));
        words.extend(arguments.iter().map(|&word| word.to_owned()));
        words
    }
}
