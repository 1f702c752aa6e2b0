//! Records as an audit reads them: unparsed where it checks them itself, and one by one where it reads all.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::Store;
use super::records::envelope;
use crate::model::{Digest, Document, Envelope, Provenance, Receipt, Signed};

impl Store {
    pub fn provenance_envelope(&self, id: Digest) -> Result<Option<Envelope>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached("SELECT signer, signature, payload FROM provenance WHERE id = ?")?;
            Ok(query.query_row([id.0], envelope).optional()?)
        })
    }

    /// The receipts that `provenance` names, as far as they are here, and all others for the same keys.
    pub fn receipt_envelopes(&self, provenance: &Provenance) -> Result<Vec<Envelope>> {
        self.index.read(|index| {
            let mut query = index.prepare_cached(
                "SELECT signer, signature, payload, id FROM receipts WHERE key = (SELECT key FROM receipts WHERE id = ?)",
            )?;
            let (mut seen, mut envelopes) = (HashSet::new(), Vec::new());
            for id in provenance.stages.iter().filter_map(|stage| stage.receipt) {
                let mut rows = query.query([id.0])?;
                while let Some(row) = rows.next()? {
                    if seen.insert(Digest(row.get(3)?)) {
                        envelopes.push(envelope(row)?);
                    }
                }
            }
            Ok(envelopes)
        })
    }

    /// Oldest first.
    pub fn each_provenance(&self, visit: impl FnMut(Signed<Provenance>) -> Result<()>) -> Result<()> {
        self.each_document("provenance", visit)
    }

    /// Oldest first.
    pub fn each_receipt(&self, visit: impl FnMut(Signed<Receipt>) -> Result<()>) -> Result<()> {
        self.each_document("receipts", visit)
    }

    fn each_document<T: Document>(&self, table: &str, mut visit: impl FnMut(Signed<T>) -> Result<()>) -> Result<()> {
        self.index.read(|index| {
            let mut query = index.prepare(&format!("SELECT signer, signature, payload FROM {table} ORDER BY rowid"))?;
            query.query_map([], envelope)?.try_for_each(|row| visit(super::records::parse(row?)?))
        })
    }
}
