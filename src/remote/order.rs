//! What a cairn tells the copy of itself on a worker, and what that answers. Both are one version, so this is no format.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::parcel;
use crate::model::{Cancel, Derivation, Limits, Tree, Usage};
use crate::sandbox::{Backend, Exit};
use crate::step;
use crate::store::Store;

pub const WORKER_COMMAND: &str = "remote-worker";
/// In the action's working folder, and deleted after it.
pub const WORKER_STORE: &str = "worker-store";

/// In an action's working folder.
pub(super) const ORDER: &str = "order.json";
pub(super) const INPUTS: &str = "inputs";
pub(super) const RESULT: &str = "result";
/// In [`RESULT`], beside the parcels.
pub(super) const REPLY: &str = "reply.json";
const LARGEST_REPLY: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub derivation: Derivation,
    pub limits: Limits,
    pub backend: Option<Backend>,
    pub reverse_listings: bool,
}

/// What one run of a script came to.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub exit: Exit,
    /// Present once the output of a success is in the store.
    pub output: Option<Tree>,
    pub log: Option<Tree>,
    pub backend: Backend,
    pub fixed_layout: bool,
    pub steps: step::Summary,
    pub usage: Usage,
}

impl Order {
    /// On a worker: reads the order in the working folder, and holds its inputs.
    pub fn receive(store: &Store, cancel: &Cancel) -> Result<Self> {
        let order: Self = serde_json::from_slice(&fs_err::read(ORDER)?)?;
        parcel::unpack(store, Path::new(INPUTS), &Vec::from_iter(order.derivation.inputs.values()), cancel)?;
        Ok(order)
    }
}

impl Run {
    fn trees(&self) -> Vec<&Tree> {
        self.output.iter().chain(&self.log).collect()
    }

    /// On a worker: leaves this as the action's result, without the files that came with the order.
    pub fn send(&self, order: &Order, store: &Store, piece_size: u64, cancel: &Cancel) -> Result<()> {
        let (folder, mut known) = (Path::new(RESULT), HashSet::new());
        fs_err::create_dir_all(folder)?;
        parcel::plan(store, order.derivation.inputs.values(), &mut known)?;
        let parcels = parcel::plan(store, self.trees(), &mut known)?;
        parcels.par_iter().try_for_each(|parcel| parcel.write(store, folder, piece_size, cancel).map(drop))?;
        Ok(fs_err::write(folder.join(REPLY), serde_json::to_vec(self)?)?)
    }

    pub(super) fn receive(store: &Store, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let path = folder.join(REPLY);
        ensure!(fs_err::metadata(&path)?.len() <= LARGEST_REPLY, "its reply is too large");
        let reply: Self = serde_json::from_slice(&fs_err::read(&path)?)?;
        let has_output = reply.output.as_ref().is_some_and(Tree::is_directory);
        ensure!(has_output == (reply.exit == Exit::Code(0)), "it has an output without success, or the reverse");
        ensure!(reply.log.as_ref().is_none_or(|log| matches!(log, Tree::File { .. })), "its log is not a file");
        ensure!(reply.steps.replayed_from.is_empty(), "it claims steps that it was not given");
        fs_err::remove_file(path)?;
        parcel::unpack(store, folder, &reply.trees(), cancel)?;
        Ok(reply)
    }
}
