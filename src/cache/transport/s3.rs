//! A cache in an S3 bucket. The endpoint, region and credentials come from the usual `AWS_` variables.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use url::Url;

use super::{Connection, Download, Expect, Listed, Transport, network};
use crate::cache::object::{FORMAT_FOLDER, Object};
use crate::cache::trouble::Trouble;
use crate::model::Cancel;

pub struct S3 {
    bucket: String,
    prefix: Path,
    timeout: Duration,
    client: OnceLock<Result<AmazonS3, Error>>,
}

impl S3 {
    pub fn new(url: &Url, connection: &Connection) -> Result<Self> {
        Ok(Self {
            bucket: url.host_str().unwrap_or_default().to_owned(),
            prefix: Path::from_url_path(url.path()).context("a cache's URL has a path that S3 cannot hold")?,
            timeout: connection.timeout,
            client: OnceLock::new(),
        })
    }

    fn client(&self) -> Result<&AmazonS3> {
        let client = self.client.get_or_init(|| {
            // Retries and timeouts are the same for every transport, so the client's own are out of the way.
            AmazonS3Builder::from_env()
                .with_bucket_name(&self.bucket)
                .with_allow_http(true)
                .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1day")
                .build()
        });
        client.as_ref().map_err(|error| Trouble::Down(error.to_string()).into())
    }

    fn path(&self, below: &str) -> Path {
        self.prefix.parts().chain(Path::from(below).parts()).collect()
    }

    async fn found<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
        match network::within(self.timeout, request).await? {
            Err(Error::NotFound { .. }) => Ok(None),
            result => result.map(Some).map_err(trouble),
        }
    }
}

impl Transport for S3 {
    fn get(&self, object: Object, cancel: &Cancel) -> Result<Option<Download>> {
        network::run(cancel, async {
            let Some(file) = self.found(self.client()?.get(&self.path(&object.path()))).await? else { return Ok(None) };
            let (version, size) = (file.meta.e_tag.clone(), file.meta.size);
            let bytes = network::receive(object, Some(size), file.into_stream(), self.timeout).await?;
            Ok(Some(Download { bytes, version }))
        })
    }

    fn has(&self, object: Object, cancel: &Cancel) -> Result<bool> {
        Ok(network::run(cancel, self.found(self.client()?.head(&self.path(&object.path()))))?.is_some())
    }

    fn put(&self, object: Object, bytes: Bytes, expect: Expect, cancel: &Cancel) -> Result<bool> {
        let mode = match expect {
            Expect::Anything => PutMode::Overwrite,
            Expect::Nothing => PutMode::Create,
            Expect::Version(tag) => PutMode::Update(UpdateVersion { e_tag: Some(tag.to_owned()), version: None }),
        };
        let (path, timeout) = (self.path(&object.path()), network::upload_timeout(self.timeout, bytes.len()));
        match network::run(cancel, network::within(timeout, self.client()?.put_opts(&path, bytes.into(), mode.into())))?
        {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(Error::NotFound { .. }) => Err(Trouble::Down("the bucket does not exist".into()).into()),
            Err(error) => Err(trouble(error)),
        }
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        network::run(cancel, async {
            let mut files = self.client()?.list(Some(&self.path(FORMAT_FOLDER)));
            let mut listed = Vec::new();
            while let Some(file) = network::within(self.timeout, files.next()).await? {
                let file = file.map_err(trouble)?;
                let below: Path = file.location.prefix_match(&self.prefix).into_iter().flatten().collect();
                listed.push(Listed { path: below.into(), size: file.size, modified: file.last_modified.into() });
            }
            Ok(listed)
        })
    }

    fn delete(&self, path: &str, cancel: &Cancel) -> Result<()> {
        network::run(cancel, self.found(self.client()?.delete(&self.path(path)))).map(drop)
    }
}

fn trouble(error: Error) -> anyhow::Error {
    match error {
        Error::Unauthenticated { .. } => Trouble::Refused("401 Unauthorized".into()).into(),
        Error::PermissionDenied { .. } => Trouble::Refused("403 Forbidden".into()).into(),
        other => network::failure(&other),
    }
}
