//! Operations that are still being written.
use super::*;
use crate::model::*;
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};
pub struct PatchInput {
    pub input: String,
    pub label: String,
    pub tree: Tree,
}
pub struct Patched {
    pub tree: Tree,
    pub applied: Vec<AppliedPatch>,
    pub failures: Vec<String>,
}
pub enum Update {
    Nothing,
    Everything,
    Only(Vec<String>),
}
pub struct Relocked {
    pub lock: LockFile,
    pub changes: Vec<String>,
}
impl Sources<'_> {
    pub fn fetch(&self, _: Pin, _: &Origin) -> Result<Tree> {
        bail!("not written yet")
    }
    pub fn git(&self, _: &str, _: &str) -> Result<Tree> {
        bail!("not written yet")
    }
    pub fn local(&self, path: &std::path::Path) -> Result<Tree> {
        self.store.import(path, None, self.cancel)
    }
    pub fn unpack(&self, _: &Tree) -> Result<Tree> {
        bail!("not written yet")
    }
    pub fn patch(&self, _: &Tree, _: &[PatchInput], _: u32) -> Result<Patched> {
        bail!("not written yet")
    }
    pub fn debian_root(&self, _: &BTreeMap<String, Tree>) -> Result<Tree> {
        bail!("not written yet")
    }
    pub fn lock(&self, _: &LockFile, _: &BTreeSet<Request>, _: &Update) -> Result<Relocked> {
        bail!("not written yet")
    }
}
