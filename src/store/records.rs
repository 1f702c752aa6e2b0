//! Receipts and provenance in the index. Signatures are checked before they get here.

use anyhow::{Context, Result};
use rusqlite::{Params, Row};

use super::Store;
use crate::model::{Digest, Document, Envelope, Key, Provenance, PublicKey, Receipt, Signed, Tree};

/// A use is recorded at most this often, in seconds, so that a build with nothing to do writes nothing.
const USE_RESOLUTION: i64 = 3600;

pub(super) fn envelope(row: &Row) -> rusqlite::Result<Envelope> {
    Ok(Envelope { signer: PublicKey(row.get(0)?), signature: row.get(1)?, payload: row.get(2)? })
}

pub(super) fn parse<T: Document>(envelope: Envelope) -> Result<Signed<T>> {
    envelope.open_checked_earlier().context("a record in the store is damaged (run `cairn verify --repair`)")
}

impl Store {
    /// `query` selects signer, signature and payload.
    pub(super) fn documents<T: Document>(&self, query: &str, params: impl Params) -> Result<Vec<Signed<T>>> {
        let envelopes: Vec<Envelope> = self
            .index
            .read(|index| Ok(index.prepare_cached(query)?.query_map(params, envelope)?.collect::<Result<_, _>>()?))?;
        envelopes.into_iter().map(parse).collect()
    }

    /// Records a receipt without choosing it. Its output need not be here.
    pub fn add_receipt(&self, receipt: &Signed<Receipt>) -> Result<()> {
        self.add_receipts(std::slice::from_ref(receipt))
    }

    pub fn add_receipts(&self, receipts: &[Signed<Receipt>]) -> Result<()> {
        self.index.write(|transaction| receipts.iter().try_for_each(|receipt| insert_receipt(transaction, receipt)))
    }

    /// Records a receipt as the one to use for its key from now on.
    pub fn choose_receipt(&self, receipt: &Signed<Receipt>) -> Result<()> {
        self.index.write(|transaction| {
            insert_receipt(transaction, receipt)?;
            transaction
                .prepare_cached("UPDATE receipts SET chosen = (id = ?) WHERE key = ?")?
                .execute((receipt.id().0, receipt.key.0))?;
            Ok(())
        })
    }

    /// The chosen one first, then the oldest. Whom to trust is up to the caller.
    pub fn receipts_for_key(&self, key: Key) -> Result<Vec<Signed<Receipt>>> {
        self.documents(
            "SELECT signer, signature, payload FROM receipts WHERE key = ? ORDER BY chosen DESC, rowid",
            [key.0],
        )
    }

    pub fn receipts_for_output(&self, output: Digest) -> Result<Vec<Signed<Receipt>>> {
        self.documents("SELECT signer, signature, payload FROM receipts WHERE output = ? ORDER BY rowid", [output.0])
    }

    pub fn receipt(&self, id: Digest) -> Result<Option<Signed<Receipt>>> {
        Ok(self.documents("SELECT signer, signature, payload FROM receipts WHERE id = ?", [id.0])?.pop())
    }

    /// Notes that these receipts took part in a build, for `gc --older-than`.
    pub fn mark_used(&self, receipts: impl IntoIterator<Item = Digest>) -> Result<()> {
        self.index.write(|transaction| {
            let mut touch = transaction.prepare_cached(
                "UPDATE receipts SET last_used = unixepoch() WHERE id = ? AND last_used < unixepoch() - ?",
            )?;
            Ok(receipts.into_iter().try_for_each(|id| touch.execute((id.0, USE_RESOLUTION)).map(drop))?)
        })
    }

    /// Signs and records `provenance`, unless it is its target's latest already. Gives its id.
    pub fn record_provenance(&self, provenance: Provenance) -> Result<Digest> {
        let signer = self.signer()?;
        let id = Envelope::id_of(signer.public_key(), &serde_json::to_vec(&provenance)?);
        let is_latest = self.index.read(|index| {
            // A repair may have deleted it.
            let mut query = index.prepare_cached("SELECT 1 FROM latest_builds JOIN provenance ON id = provenance WHERE latest_builds.target = ? AND id = ?")?;
            Ok(query.exists((&provenance.target, id.0))?)
        })?;
        if !is_latest {
            self.add_provenance(&signer.sign(provenance))?;
        }
        Ok(id)
    }

    /// Also indexes what is inside those of its outputs that the store has.
    pub fn add_provenance(&self, provenance: &Signed<Provenance>) -> Result<()> {
        self.index_outputs(provenance)?;
        let Envelope { signer, signature, payload } = provenance.envelope();
        self.index.write(|transaction| {
            transaction
                .prepare_cached("INSERT OR IGNORE INTO provenance (id, signer, signature, payload, target, output) VALUES (?, ?, ?, ?, ?, ?)")?
                .execute((provenance.id().0, signer.0, signature, payload, &provenance.target, provenance.output().digest().0))?;
            transaction
                .prepare_cached("INSERT OR REPLACE INTO latest_builds (target, provenance) VALUES (?, ?)")?
                .execute((&provenance.target, provenance.id().0))?;
            let mut add_stage = transaction
                .prepare_cached("INSERT OR IGNORE INTO stage_outputs (output, provenance) VALUES (?, ?)")?;
            for stage in &provenance.stages {
                add_stage.execute((stage.output.digest().0, provenance.id().0))?;
            }
            Ok(())
        })
    }

    pub fn provenance(&self, id: Digest) -> Result<Option<Signed<Provenance>>> {
        Ok(self.documents("SELECT signer, signature, payload FROM provenance WHERE id = ?", [id.0])?.pop())
    }

    /// Newest first.
    pub fn provenance_for_output(&self, output: Digest) -> Result<Vec<Signed<Provenance>>> {
        self.documents(
            "SELECT signer, signature, payload FROM provenance WHERE output = ? ORDER BY rowid DESC",
            [output.0],
        )
    }

    /// The build of a target of this name that was recorded last.
    pub fn latest_provenance(&self, target: &str) -> Result<Option<Signed<Provenance>>> {
        Ok(self
            .documents(
                "SELECT signer, signature, payload FROM provenance WHERE id = (SELECT provenance FROM latest_builds WHERE target = ?)",
                [target],
            )?
            .pop())
    }
}

fn insert_receipt(transaction: &rusqlite::Transaction, receipt: &Signed<Receipt>) -> Result<()> {
    receipt.check_key().with_context(|| format!("receipt {} cannot be stored", receipt.id()))?;
    let Envelope { signer, signature, payload } = receipt.envelope();
    let mut insert = transaction.prepare_cached(
        "INSERT OR IGNORE INTO receipts (id, signer, signature, payload, key, output, log, is_download, wall_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute((
        receipt.id().0,
        signer.0,
        signature,
        payload,
        receipt.key.0,
        receipt.output.digest().0,
        receipt.log.as_ref().map(Tree::digest).map(|log| log.0),
        receipt.derivation.operation.is_download(),
        receipt.usage.wall_ms.cast_signed(),
    ))?;
    Ok(())
}
