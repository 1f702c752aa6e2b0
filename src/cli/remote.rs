//! The flags of remote execution, and the command that a worker runs.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::context::Context;
use super::session::{BuildArgs, Session, parse_define};
use crate::build::Settings;
use crate::model::Fault;
use crate::remote::{Access, Order, Service};
use crate::sandbox::Exit;

#[derive(clap::Args, Default)]
pub struct RemoteArgs {
    /// Run scripts on this Remote Execution service: grpc://HOST:PORT or grpcs://HOST[:PORT]
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    remote: Option<String>,
    /// The service's instance name
    #[arg(long, value_name = "NAME", requires = "remote", help_heading = HEADING)]
    remote_instance: Option<String>,
    /// A header for every request. NAME=@FILE reads the value, such as a token, from a file
    #[arg(long, value_name = "NAME=VALUE", requires = "remote", help_heading = HEADING)]
    remote_header: Vec<String>,
    /// A platform property, by which the service chooses workers
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_define, requires = "remote", help_heading = HEADING)]
    remote_property: Vec<(String, String)>,
    /// Trust the certificates in this PEM file, in place of this machine's
    #[arg(long, value_name = "FILE", requires = "remote", help_heading = HEADING)]
    remote_ca: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "remote", help_heading = HEADING)]
    remote_certificate: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "remote", help_heading = HEADING)]
    remote_key: Option<PathBuf>,
    /// Have at most this many scripts at the service at once [default: 64]
    #[arg(long, value_name = "N", requires = "remote", help_heading = HEADING)]
    remote_jobs: Option<NonZeroUsize>,
}

const HEADING: &str = "Remote execution";

impl RemoteArgs {
    /// The flags add to what the config file has for the same URL.
    pub fn open(&self, context: &Context) -> Result<Option<Arc<Service>>> {
        let Some(url) = &self.remote else { return Ok(None) };
        let known =
            context.config.remotes.iter().find(|(known, _)| known.trim_end_matches('/') == url.trim_end_matches('/'));
        let known = known.map(|(_, access)| access.clone()).unwrap_or_default();
        let mut access = Access {
            instance: self.remote_instance.clone().or(known.instance),
            headers: known.headers,
            properties: known.properties.into_iter().chain(self.remote_property.iter().cloned()).collect(),
            ca: self.remote_ca.clone().or(known.ca),
            certificate: self.remote_certificate.clone().or(known.certificate),
            key: self.remote_key.clone().or(known.key),
            jobs: self.remote_jobs.or(known.jobs),
        };
        for header in &self.remote_header {
            // Not checked by the parser of flags, whose error would show the token.
            let (name, value) =
                header.split_once('=').ok_or_else(|| Fault::usage("--remote-header takes NAME=VALUE"))?;
            let value = value.strip_prefix('@').map_or_else(|| Ok(value.to_owned()), fs_err::read_to_string)?;
            access.headers.retain(|other, _| !other.eq_ignore_ascii_case(name));
            access.headers.insert(name.to_owned(), value.trim_start_matches('\u{feff}').to_owned());
        }
        Ok(Some(Arc::new(Service::open(url, access)?)))
    }
}

/// A script that fails gives status 1, so that the service does not cache it.
pub fn work(piece_size: u64, context: &Context) -> Result<ExitCode> {
    let carry_out = || {
        let session = Session::open(context, &BuildArgs::default())?;
        let Session { store, cancel, .. } = &session;
        let order = Order::receive(store, cancel).context("cannot unpack the inputs")?;
        let Order { backend, reverse_listings, .. } = order;
        let settings = Settings { backend, reverse_listings, use_steps: false, ..session.settings.clone() };
        let run = session.builder_with(store, settings).carry_out(&order, cancel)?;
        run.send(&order, store, piece_size, cancel)?;
        Ok(if run.exit == Exit::Code(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    };
    // The worker's own cleaning may not cope with read-only folders.
    let (status, store) = (carry_out(), context.store_path()?);
    if store == std::path::Path::new(crate::remote::WORKER_STORE) {
        crate::store::remove_all(&store)?;
    }
    status
}
