//! Reaching a service: TLS, headers, its limits, and patience with its failures.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use serde::Deserialize;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};

use crate::cache::network;
use crate::model::{Cancel, Fault, Origin};

/// For one answer, and for a service that was there to come back.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_CONTACT: Duration = Duration::from_secs(20);
const DEFAULT_JOBS: usize = 64;
/// gRPC's usual limit on a message is 4 MiB, whatever a service advertises.
const LARGEST_BATCH: u64 = 3 << 20;
/// Small enough to send again after a dropped connection.
const LARGEST_PIECE: u64 = 32 << 20;

/// What a service needs besides its URL.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Access {
    pub instance: Option<String>,
    #[serde(deserialize_with = "headers")]
    pub headers: BTreeMap<String, String>,
    pub properties: BTreeMap<String, String>,
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub jobs: Option<NonZeroUsize>,
}

/// The usual error would quote the token.
fn headers<'de, D: serde::Deserializer<'de>>(source: D) -> Result<BTreeMap<String, String>, D::Error> {
    BTreeMap::deserialize(source)
        .map_err(|_| serde::de::Error::custom("`headers` is a table, as in { name = \"value\" }"))
}

pub struct Service {
    label: String,
    pub(super) instance: String,
    pub(super) channel: InterceptedService<Channel, Headers>,
    properties: BTreeMap<String, String>,
    jobs: usize,
    limits: Mutex<Option<Limits>>,
    pub(super) refused_to_cancel: AtomicBool,
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub batch: u64,
    pub blob: u64,
}

impl Limits {
    pub fn piece_size(self) -> u64 {
        self.blob.min(LARGEST_PIECE)
    }
}

#[derive(Clone)]
pub(super) struct Headers(Vec<(AsciiMetadataKey, AsciiMetadataValue)>);

impl Interceptor for Headers {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        for (name, value) in self.0.iter().cloned() {
            request.metadata_mut().insert(name, value);
        }
        Ok(request)
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.label)
    }
}

impl Service {
    /// Connects only when the first script has to run.
    pub fn open(url: &str, access: Access) -> Result<Self> {
        let wrong = || {
            Fault::usage(format!("{} is not grpc://HOST:PORT or grpcs://HOST[:PORT]", Origin::public_url(url)))
                .hint("an instance goes in --remote-instance, and a token in --remote-header")
        };
        let parsed = url::Url::parse(url).map_err(|_| wrong())?;
        let label = format!("{}://{}", parsed.scheme(), parsed.authority());
        let is_bare = parsed.has_host() && !label.contains('@') && parsed.as_str().trim_end_matches('/') == label;
        ensure!(is_bare && matches!(parsed.scheme(), "grpc" | "grpcs"), wrong());

        let mut endpoint = Channel::from_shared(label.replacen("grpc", "http", 1))?
            .connect_timeout(FIRST_CONTACT)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .http2_adaptive_window(true)
            .user_agent(concat!("cairn/", env!("CARGO_PKG_VERSION")))?;
        if parsed.scheme() == "grpcs" {
            endpoint = endpoint.tls_config(tls(&access)?).context("cannot set up TLS")?;
        } else {
            let has_files = access.ca.is_some() || access.certificate.is_some() || access.key.is_some();
            ensure!(
                !has_files,
                Fault::usage(format!("{label} has no TLS, so it can use no certificate: write grpcs://"))
            );
        }
        let headers = access.headers.iter().map(|(name, value)| {
            // Neither is shown: a token may be in the wrong place.
            let wrong = || Fault::usage("a header needs a plain name, and one line of ASCII as its value");
            let mut value: AsciiMetadataValue = value.trim().parse().map_err(|_| wrong())?;
            value.set_sensitive(true);
            Ok((name.parse().map_err(|_| wrong())?, value))
        });
        let headers = Headers(headers.collect::<Result<_>>()?);
        let channel = network::run(&Cancel::default(), async { Ok(endpoint.connect_lazy()) })?;
        Ok(Self {
            label,
            instance: access.instance.unwrap_or_default(),
            channel: InterceptedService::new(channel, headers),
            properties: access.properties,
            jobs: access.jobs.map_or(DEFAULT_JOBS, NonZeroUsize::get),
            limits: Mutex::default(),
            refused_to_cancel: AtomicBool::new(false),
        })
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    /// How many actions may be under way at once.
    pub fn jobs(&self) -> usize {
        self.jobs
    }

    pub(super) fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    /// The first call asks once, so that a wrong address or token is reported at once.
    pub(super) fn limits(&self, cancel: &Cancel) -> Result<Limits> {
        match &mut *self.limits.lock().unwrap() {
            Some(limits) => Ok(*limits),
            unknown => Ok(*unknown.insert(self.ask_limits(cancel).with_context(|| format!("at {}", self.label))?)),
        }
    }

    fn ask_limits(&self, cancel: &Cancel) -> Result<Limits> {
        let mut client = api::capabilities_client::CapabilitiesClient::new(self.channel.clone());
        let request = client.get_capabilities(api::GetCapabilitiesRequest { instance_name: self.instance.clone() });
        let offered = network::run(cancel, answer(FIRST_CONTACT, request))?.into_inner();
        ensure!(
            offered.execution_capabilities.is_some_and(|execution| execution.exec_enabled),
            Fault::new(format!("the instance {:?} does not execute actions", self.instance))
        );
        let cache = offered.cache_capabilities.unwrap_or_default();
        let sha256 = api::digest_function::Value::Sha256 as i32;
        ensure!(cache.digest_functions.contains(&sha256), "the service does not offer SHA-256");
        let limit = |bytes: i64| if bytes > 0 { bytes.cast_unsigned() } else { u64::MAX };
        let batch = limit(cache.max_batch_total_size_bytes).min(LARGEST_BATCH);
        Ok(Limits { batch, blob: limit(cache.max_cas_blob_size_bytes) })
    }
}

fn tls(access: &Access) -> Result<ClientTlsConfig> {
    let config = match &access.ca {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs_err::read(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(match (&access.certificate, &access.key) {
        (Some(certificate), Some(key)) => {
            config.identity(Identity::from_pem(fs_err::read(certificate)?, fs_err::read(key)?))
        }
        (None, None) => config,
        _ => return Err(Fault::usage("a client certificate and its key go together: give both").into()),
    })
}

/// A status other than OK, as the user is told it.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({code:?})")]
pub(super) struct Refusal {
    pub code: Code,
    pub message: String,
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let causes = std::iter::successors(std::error::Error::source(&status), |&cause| cause.source());
        let message = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        Self { code: status.code(), message }
    }
}

impl Refusal {
    pub fn check(status: Option<bazel_remote_apis::google::rpc::Status>) -> Result<(), Self> {
        match status {
            Some(status) if status.code != 0 => Err(Self { code: status.code.into(), message: status.message }),
            _ => Ok(()),
        }
    }

    /// Whether asking again may help. A broken connection shows as any of these.
    pub fn is_passing(&self) -> bool {
        use Code::{Aborted, Cancelled, Internal, ResourceExhausted, Unavailable, Unknown};
        matches!(self.code, Unavailable | Aborted | Cancelled | Internal | ResourceExhausted | Unknown)
    }
}

pub(super) fn code_of(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

pub(super) async fn answer<T>(within: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
    let silent = |_| Status::unavailable(format!("no answer for {}", humantime::format_duration(within)));
    Ok(tokio::time::timeout(within, call).await.map_err(silent).flatten().map_err(Refusal::from)?)
}

/// The waits between the attempts at one request.
#[derive(Default)]
pub(super) struct Backoff {
    failing_since: Option<Instant>,
}

impl Backoff {
    /// Waits for the next attempt, or gives `error` back if there should be none.
    pub fn after(&mut self, error: anyhow::Error, cancel: &Cancel) -> Result<()> {
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if failing_for > PATIENCE || !error.downcast_ref().is_some_and(Refusal::is_passing) {
            return Err(error);
        }
        let pause = (failing_for / 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
        network::run(cancel, async {
            tokio::time::sleep(pause).await;
            Ok(())
        })
    }
}

/// Makes a request that is safe to repeat.
pub(super) fn retrying<T>(cancel: &Cancel, mut request: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        cancel.check()?;
        match network::run(cancel, request()) {
            Err(error) => backoff.after(error, cancel)?,
            done => return done,
        }
    }
}
