//! Getting and putting whole files at a folder, a web server or a bucket.

mod folder;
mod http;
pub(crate) mod network;
mod s3;

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use bytes::Bytes;
use url::Url;

pub(super) use folder::{Folder, PARTIAL_FOLDER};

use super::object::Object;
use crate::model::{Cancel, Fault};

/// How a cache is reached, apart from its URL.
#[derive(Clone)]
pub struct Connection {
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// Sent to a web server as a bearer token.
    pub token: Option<String>,
}

impl Default for Connection {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(20), token: None }
    }
}

pub(super) struct Download {
    pub bytes: Vec<u8>,
    /// Changes whenever the file does, where the server tells.
    pub version: Option<String>,
}

/// What must be there for a put to happen.
#[derive(Clone, Copy, Debug)]
pub(super) enum Expect<'a> {
    Anything,
    Nothing,
    Version(&'a str),
}

pub(super) struct Listed {
    pub path: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// Whatever fails at the far end is a [`Trouble`](super::trouble::Trouble).
pub(super) trait Transport: Send + Sync {
    fn get(&self, object: Object, cancel: &Cancel) -> Result<Option<Download>>;

    fn has(&self, object: Object, cancel: &Cancel) -> Result<bool>;

    /// The file appears whole or not at all. False: `expect` did not hold.
    fn put(&self, object: Object, bytes: Bytes, expect: Expect, cancel: &Cancel) -> Result<bool>;

    /// Every file under the format's folder.
    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>>;

    fn delete(&self, path: &str, cancel: &Cancel) -> Result<()>;
}

/// Whether a cache is given as a plain path, and not as a URL.
pub fn is_folder(location: &str) -> bool {
    let has_scheme = ["file:", "http:", "https:", "s3:"].iter().any(|scheme| location.starts_with(scheme));
    !location.is_empty() && !has_scheme && !location.contains("://")
}

/// The transport for `location`, and a name for it that holds no credential. Does no I/O.
pub(super) fn open(location: &str, connection: &Connection) -> Result<(String, Box<dyn Transport>)> {
    let refusal = |problem: &str| {
        Fault::usage(format!("a cache's URL {problem}"))
            .hint("give a folder, file:///FOLDER, http://HOST/PATH, https://HOST/PATH or s3://BUCKET/PATH")
    };
    if location.is_empty() {
        bail!(refusal("is empty"));
    }
    if is_folder(location) {
        return Ok((location.to_owned(), Box::new(Folder::new(Path::new(location)))));
    }
    // The text is not quoted, because it may hold a password.
    let url = Url::parse(location).map_err(|error| refusal(&format!("is malformed: {error}")))?;
    let label = crate::model::Origin::public_url(url.as_str());
    let transport: Box<dyn Transport> = match url.scheme() {
        "file" => Box::new(Folder::new(&url.to_file_path().map_err(|()| refusal("names a file on another host"))?)),
        "http" | "https" => Box::new(http::Http::new(url, connection)),
        "s3" if !url.has_host() => bail!(refusal("names no bucket")),
        "s3" if !url.username().is_empty() => {
            bail!(refusal("holds S3 credentials, which belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"))
        }
        "s3" => Box::new(s3::S3::new(&url, connection)?),
        other => bail!(refusal(&format!("starts with `{other}:`, which is not supported"))),
    };
    Ok((label, transport))
}
