//! Copying trees from one store to another.

use anyhow::Result;
use rayon::prelude::*;

use super::blobs::SMALL_FILE;
use super::{Batch, Store};
use crate::model::{Cancel, Tree};

impl Store {
    /// Brings in and holds `tree`, which `source` must hold.
    pub fn copy_from(&self, source: &Store, tree: &Tree, cancel: &Cancel) -> Result<()> {
        self.add(|batch| copy(source, batch, tree, cancel).map(|()| tree.clone())).map(drop)
    }
}

fn copy(source: &Store, batch: &Batch, tree: &Tree, cancel: &Cancel) -> Result<()> {
    cancel.check()?;
    if tree.blob().map_or(Ok(true), |blob| batch.has(blob))? {
        return Ok(());
    }
    match *tree {
        Tree::File { digest, size, .. } if size <= SMALL_FILE => batch.put_bytes(&source.read_blob(digest)?, false)?,
        Tree::File { digest, size, .. } => batch.put_reader(source.open_file(digest)?, size, false)?,
        _ => {
            let directory = source.directory(tree.digest())?;
            directory.0.par_iter().try_for_each(|(_, child)| copy(source, batch, child, cancel))?;
            batch.put_directory(&directory)?
        }
    };
    Ok(())
}
