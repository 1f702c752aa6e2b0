//! A client of the Remote Execution API v2. docs/remote.md is the manual.
//!
//! An action carries this very cairn, an [`Order`], and the inputs as [`parcel`]s. On the worker, that cairn
//! runs the script in its own sandbox, and leaves a [`Run`] and the parcels of the output.

mod action;
mod blobs;
mod connection;
mod execute;
mod order;
mod parcel;
mod program;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use rayon::prelude::*;
use tonic::Code;

use self::action::Action;
use self::blobs::Blob;
use self::connection::code_of;
pub use self::connection::{Access, Service};
pub use self::order::{Order, Run, WORKER_COMMAND, WORKER_STORE};
use crate::model::{Cancel, Digest, Fault, Tree};
use crate::once::OncePerKey;
use crate::store::{Scratch, Store};

/// How often an action is sent when the service, not the script, is why it gave nothing.
const ATTEMPTS: usize = 4;

/// Runs scripts on a service, for one store. Threads may share it.
pub struct Client {
    service: Arc<Service>,
    /// Holds the parcels made so far, which the service may evict and ask for again.
    folder: Scratch,
    /// The files that carry each input.
    inputs: OncePerKey<Tree, Vec<(String, Blob)>>,
    parcels: OncePerKey<Digest, Vec<(String, Blob)>>,
    program: program::Program,
    /// Actions that start together need the same blobs, and each must be sent once.
    uploading: Mutex<()>,
}

/// The worker ended without a reply.
#[derive(Debug, thiserror::Error)]
#[error("the worker gave no result")]
struct NoReply;

impl Client {
    pub fn new(service: Arc<Service>, store: &Store, cancel: &Cancel) -> Result<Self> {
        service.limits(cancel)?;
        Ok(Self {
            service,
            folder: store.scratch()?,
            inputs: OncePerKey::default(),
            parcels: OncePerKey::default(),
            program: program::Program::of_this_process()?,
            uploading: Mutex::default(),
        })
    }

    /// The inputs must be held, and the run's trees then are. With `fresh`, the service's own cache is passed over.
    pub fn run(&self, store: &Store, order: &Order, mut fresh: bool, cancel: &Cancel) -> Result<Run> {
        let mut files = BTreeMap::new();
        for tree in order.derivation.inputs.values() {
            files.extend(self.files_for(store, tree, cancel)?.iter().cloned());
        }
        let piece_size = self.service.limits(cancel)?.piece_size();
        let mut timeout = order.limits.timeout;
        let mut attempt = 1;
        loop {
            let action =
                Action::new(order, timeout, piece_size, files.clone(), &self.program, self.service.properties())?;
            match self.attempt(store, &action, fresh, cancel) {
                // A service refuses a timeout over its own maximum, and does not say what that is.
                Err(error) if code_of(&error) == Some(Code::InvalidArgument) && timeout.take().is_some() => continue,
                Err(error) if attempt < ATTEMPTS && !cancel.is_set() && may_go_better(&error) => {}
                result => return result.with_context(|| format!("at {}", self.service.label())),
            }
            (attempt, fresh) = (attempt + 1, true);
        }
    }

    fn files_for(&self, store: &Store, tree: &Tree, cancel: &Cancel) -> Result<Arc<Vec<(String, Blob)>>> {
        let piece_size = self.service.limits(cancel)?.piece_size();
        self.inputs.get(tree.clone(), || {
            let parcels = parcel::plan(store, [tree], &mut Default::default())?;
            let packed = parcels.par_iter().map(|parcel| {
                self.parcels.get(parcel.id(), || {
                    let pieces = parcel.write(store, self.folder.path(), piece_size, cancel)?;
                    pieces
                        .into_iter()
                        .map(|name| Ok((name.clone(), Blob::of_file(self.folder.path().join(name))?)))
                        .collect()
                })
            });
            Ok(packed.collect::<Result<Vec<_>>>()?.iter().flat_map(|pieces| pieces.iter().cloned()).collect())
        })
    }

    fn attempt(&self, store: &Store, action: &Action, fresh: bool, cancel: &Cancel) -> Result<Run> {
        let uploading = self.uploading.lock().unwrap();
        self.service.upload_missing(&action.blobs, cancel)?;
        drop(uploading);
        let result = self.service.execute(&action.digest, fresh, cancel)?;

        let arrived = store.scratch()?;
        self.service.download_folder(&result, order::RESULT, arrived.path(), cancel)?;
        if !arrived.path().join(order::REPLY).exists() {
            let said = self.service.standard_error(&result, cancel)?;
            let fault =
                Fault::new(format!("exit status {}", result.exit_code)).details(said.lines().map(str::to_owned));
            return Err(anyhow::Error::from(fault).context(NoReply));
        }
        Run::receive(store, arrived.path(), cancel).context("the worker's result is not sound")
    }
}

/// A blob was evicted, a worker was lost, or the service had a bad moment.
fn may_go_better(error: &anyhow::Error) -> bool {
    error.is::<NoReply>()
        || error.is::<execute::Lost>()
        || code_of(error).is_some_and(|code| matches!(code, Code::FailedPrecondition | Code::NotFound))
}
