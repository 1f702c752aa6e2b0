//! A cache behind a web server: any for reading, and one that takes `PUT` for writing.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use reqwest::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use url::Url;

use super::{Connection, Download, Expect, Listed, Transport, network};
use crate::cache::object::Object;
use crate::cache::trouble::Trouble;
use crate::model::{Cancel, Fault};

// A referrer would hand the URL's query to wherever a redirect leads.
static CLIENT: LazyLock<reqwest::Result<Client>> =
    LazyLock::new(|| Client::builder().referer(false).user_agent(concat!("cairn/", env!("CARGO_PKG_VERSION"))).build());

pub struct Http {
    base: Url,
    connection: Connection,
}

impl Http {
    pub fn new(base: Url, connection: &Connection) -> Self {
        Self { base, connection: connection.clone() }
    }

    fn request(&self, method: Method, object: Object) -> Result<RequestBuilder> {
        let client = CLIENT.as_ref().map_err(|error| network::failure(error))?;
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), object.path()));
        // A user and password in the URL become the `Authorization` header.
        let request = client.request(method, url);
        Ok(match &self.connection.token {
            Some(token) if self.base.username().is_empty() && self.base.password().is_none() => {
                request.bearer_auth(token)
            }
            _ => request,
        })
    }

    async fn look_up(&self, method: Method, object: Object) -> Result<Option<Response>> {
        let response = network::within(self.connection.timeout, send(self.request(method, object)?)).await??;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            status => Err(Trouble::Failed(format!("it answers {status}")).into()),
        }
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(|error| network::failure(&error.without_url()))?;
    match response.status() {
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Trouble::Refused(status.to_string()).into()),
        _ => Ok(response),
    }
}

impl Transport for Http {
    fn get(&self, object: Object, cancel: &Cancel) -> Result<Option<Download>> {
        network::run(cancel, async {
            let Some(response) = self.look_up(Method::GET, object).await? else { return Ok(None) };
            let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
            // A weak tag never satisfies `If-Match`.
            let version = tag.filter(|tag| tag.starts_with('"')).map(str::to_owned);
            let announced = response.content_length();
            let bytes = network::receive(object, announced, response.bytes_stream(), self.connection.timeout).await?;
            Ok(Some(Download { bytes, version }))
        })
    }

    fn has(&self, object: Object, cancel: &Cancel) -> Result<bool> {
        Ok(network::run(cancel, self.look_up(Method::HEAD, object))?.is_some())
    }

    fn put(&self, object: Object, bytes: Bytes, expect: Expect, cancel: &Cancel) -> Result<bool> {
        let timeout = network::upload_timeout(self.connection.timeout, bytes.len());
        let request = self.request(Method::PUT, object)?.body(bytes);
        let request = match expect {
            Expect::Anything => request,
            Expect::Nothing => request.header(IF_NONE_MATCH, "*"),
            Expect::Version(version) => request.header(IF_MATCH, version),
        };
        network::run(cancel, async {
            let mut response = network::within(timeout, send(request)).await??;
            match response.status() {
                status if status.is_success() => Ok(true),
                StatusCode::PRECONDITION_FAILED => Ok(false),
                StatusCode::METHOD_NOT_ALLOWED => Err(Trouble::Refused("it takes no uploads".into()).into()),
                StatusCode::UNPROCESSABLE_ENTITY => {
                    let reason = network::within(timeout, response.chunk()).await?.ok().flatten().unwrap_or_default();
                    let reason = String::from_utf8_lossy(&reason[..reason.len().min(500)]);
                    Err(anyhow!("it rejects {object}: {}", reason.escape_debug()))
                }
                status => Err(Trouble::Failed(format!("it answers {status} to an upload")).into()),
            }
        })
    }

    fn list(&self, _: &Cancel) -> Result<Vec<Listed>> {
        bail!(cannot_be_pruned())
    }

    fn delete(&self, _: &str, _: &Cancel) -> Result<()> {
        bail!(cannot_be_pruned())
    }
}

fn cannot_be_pruned() -> Fault {
    Fault::usage("a web server cannot be listed").hint("run `cairn gc` on the folder, bucket or store behind it")
}
