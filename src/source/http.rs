//! Copying what is at a URL into a file, through failures that may pass.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Client, Response, StatusCode, header};
use sha2::Digest as _;
use url::Url;

use super::{Sources, pip};
use crate::model::Sha256;
use crate::wait::until_cancelled;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after each failed try that got no further than those before it.
const PAUSES: [Duration; 3] = [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_DOWNLOAD: u64 = 64 << 30;

/// Shared, so that the hundreds of packages of a root reuse a few connections.
static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder()
        .user_agent(concat!("cairn/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(IDLE_TIMEOUT)
        .read_timeout(IDLE_TIMEOUT)
        // It would tell the next host a signed link's query.
        .referer(false)
        .build()
});

/// Why an address gave no file. The text holds no URL, and so no credentials.
#[derive(Debug, thiserror::Error)]
pub(super) enum Miss {
    #[error("not found")]
    NotFound,
    #[error("{0}")]
    Lasting(String),
    #[error("{cause}")]
    Passing { cause: String, retry_after: Duration },
    /// The trouble is here, such as a full disk or an interrupt, so no other address will help.
    #[error(transparent)]
    Local(#[from] anyhow::Error),
}

impl Miss {
    fn passing(cause: impl Into<String>) -> Self {
        Self::Passing { cause: cause.into(), retry_after: Duration::ZERO }
    }
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Lasting(format!("the server was silent for {} seconds", IDLE_TIMEOUT.as_secs()));
        }
        let lasting = error.is_builder() || error.is_redirect();
        let cause = anyhow!(error.without_url()).root_cause().to_string();
        if lasting { Self::Lasting(cause) } else { Self::passing(cause) }
    }
}

/// A file that is being downloaded.
pub(super) struct Transfer<'a> {
    sources: Sources<'a>,
    file: fs_err::File,
    hasher: sha2::Sha256,
    done: u64,
    expected_size: Option<u64>,
    /// Names the version of the file that `done` bytes are from.
    validator: Option<header::HeaderValue>,
    /// False if the last body just stopped, which may have been its end or a cut.
    pub complete_for_sure: bool,
}

impl<'a> Transfer<'a> {
    pub fn new(sources: Sources<'a>, file: fs_err::File, expected_size: Option<u64>) -> Self {
        let hasher = sha2::Sha256::new();
        Self { sources, file, hasher, done: 0, expected_size, validator: None, complete_for_sure: true }
    }

    /// Replaces the file's content with what is at `url`.
    pub fn run(&mut self, url: &str) -> Result<Sha256, Miss> {
        let url = Url::parse(url).map_err(|error| Miss::Lasting(format!("not a URL: {error}")))?;
        self.restart()?;
        match url.scheme() {
            "file" => {
                let absolute = |()| Miss::Lasting("write file:/// and an absolute path".into());
                self.copy_local(&url.to_file_path().map_err(absolute)?)?;
            }
            "pip" => {
                let scratch = self.sources.store.scratch()?;
                self.copy_local(&pip::download(url.path(), scratch.path(), self.sources.cancel)?)?;
            }
            "http" | "https" => self.get_with_retries(&url)?,
            _ => return Err(Miss::Lasting("only http:, https:, file: and pip: URLs can be fetched".into())),
        }
        Ok(Sha256(self.hasher.finalize_reset().into()))
    }

    fn restart(&mut self) -> Result<()> {
        (self.done, self.hasher, self.complete_for_sure) = (0, sha2::Sha256::new(), true);
        self.file.set_len(0)?;
        Ok(self.file.rewind()?)
    }

    fn append(&mut self, bytes: &[u8], total: Option<u64>) -> Result<(), Miss> {
        self.sources.cancel.check()?;
        self.done += bytes.len() as u64;
        let limit = self.expected_size.unwrap_or(MAX_DOWNLOAD);
        if self.done.max(total.unwrap_or(0)) > limit {
            return Err(Miss::Lasting(format!("the file is larger than {limit} bytes")));
        }
        self.file.write_all(bytes).map_err(anyhow::Error::from)?;
        self.hasher.update(bytes);
        (self.sources.progress)(self.done, total.or(self.expected_size));
        Ok(())
    }

    fn copy_local(&mut self, path: &Path) -> Result<(), Miss> {
        let unreadable = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::NotFound => Miss::NotFound,
            _ => Miss::Lasting(error.to_string()),
        };
        let mut file = std::fs::File::open(path).map_err(unreadable)?;
        let total = file.metadata().map_err(unreadable)?.len();
        let mut buffer = vec![0; 256 << 10];
        loop {
            match file.read(&mut buffer).map_err(unreadable)? {
                0 => return Ok(()),
                count => self.append(&buffer[..count], Some(total))?,
            }
        }
    }

    fn get_with_retries(&mut self, url: &Url) -> Result<(), Miss> {
        let client = CLIENT.as_ref().map_err(|error| anyhow!("cannot set up downloads: {error:#}"))?;
        let (mut furthest, mut pauses) = (0, PAUSES.iter());
        loop {
            let cancel = self.sources.cancel;
            let outcome = until_cancelled(cancel, self.get(client, url))?;
            if self.done > furthest {
                (furthest, pauses) = (self.done, PAUSES.iter());
            }
            let (Err(Miss::Passing { retry_after, .. }), Some(pause)) = (&outcome, pauses.next()) else {
                return outcome;
            };
            until_cancelled(cancel, async { tokio::time::sleep(*pause.max(retry_after)).await })?;
        }
    }

    async fn get(&mut self, client: &Client, url: &Url) -> Result<(), Miss> {
        let mut request = client.get(url.clone());
        if self.done > 0 {
            request = request.header(header::RANGE, format!("bytes={}-", self.done));
            if let Some(validator) = &self.validator {
                request = request.header(header::IF_RANGE, validator);
            }
        }
        let mut response = request.send().await?;
        self.take_status(&response)?;
        let total = response.content_length().map(|rest| self.done.saturating_add(rest));
        self.complete_for_sure = total.is_some() || response.headers().contains_key(header::TRANSFER_ENCODING);
        let start = self.done;
        loop {
            match response.chunk().await {
                Ok(Some(bytes)) => self.append(&bytes, total)?,
                Ok(None) => break,
                Err(error) if error.is_timeout() && self.done > start => return Err(Miss::passing("it stalled")),
                Err(error) => return Err(error.into()),
            }
        }
        match self.expected_size {
            Some(size) if self.done < size && !self.complete_for_sure => Err(Miss::passing("the file was cut short")),
            _ => Ok(()),
        }
    }

    /// Leaves the file ready for the response's body.
    fn take_status(&mut self, response: &Response) -> Result<(), Miss> {
        let text = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let answered = format!("the server answered {}", response.status());
        match response.status() {
            StatusCode::OK => {
                let strong_tag = response.headers().get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
                self.validator = strong_tag.or(response.headers().get(header::LAST_MODIFIED)).cloned();
                Ok(self.restart()?)
            }
            StatusCode::PARTIAL_CONTENT
                if text(header::CONTENT_RANGE).starts_with(&format!("bytes {}-", self.done)) =>
            {
                Ok(())
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                self.restart()?;
                Err(Miss::passing("the server cannot resume"))
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => Err(Miss::NotFound),
            status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                let retry_after = Duration::from_secs(text(header::RETRY_AFTER).parse().unwrap_or(0));
                Err(Miss::Passing { cause: answered, retry_after: retry_after.min(MAX_RETRY_AFTER) })
            }
            _ => Err(Miss::Lasting(answered)),
        }
    }
}
