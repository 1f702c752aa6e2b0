//! Checking a provenance against its receipts, stage by stage.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use crate::cache::Trust;
use crate::model::{Digest, Envelope, Fault, Key, Operation, Provenance, PublicKey, Receipt, Script, Signed, Stage};
use crate::store::Store;

/// The end of the year 9999, the last that RFC 3339 can write.
const LAST_TIME_MS: u64 = 253_402_300_799_999;

/// One stage of a verified build and all that it was made from.
pub struct Chain {
    pub provenance: Signed<Provenance>,
    /// Inputs first. Their `inputs` are positions in this list.
    pub links: Vec<Link>,
}

pub struct Link {
    pub stage: Stage,
    pub receipt: Option<Signed<Receipt>>,
    /// Trusted builders that got this output from the same inputs, without replaying each other's steps.
    pub agreeing: Vec<PublicKey>,
    /// Trusted builders that got another.
    pub disagreeing: BTreeSet<PublicKey>,
}

impl Link {
    pub fn operation(&self) -> Option<&Operation> {
        Some(&self.receipt.as_ref()?.derivation.operation)
    }

    pub fn script(&self) -> Option<(&Script, &Signed<Receipt>)> {
        Some((self.operation()?.script()?, self.receipt.as_ref()?))
    }
}

impl Chain {
    pub fn top(&self) -> &Link {
        self.links.last().expect("a chain has a stage")
    }

    /// Whether the top is the target, and not a stage on the way there.
    pub fn is_whole(&self) -> bool {
        self.top().stage.output == *self.provenance.output()
    }

    pub fn name(&self) -> &str {
        if self.is_whole() { &self.provenance.target } else { &self.top().stage.name }
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Signed<Receipt>> {
        self.links.iter().filter_map(|link| link.receipt.as_ref())
    }

    /// When the last stage ended, by its builder's clock.
    pub fn finished(&self) -> String {
        timestamp(self.receipts().map(|receipt| ended_ms(receipt)).max().unwrap_or(0))
    }
}

pub(super) fn ended_ms(receipt: &Receipt) -> u64 {
    receipt.usage.started_ms.saturating_add(receipt.usage.wall_ms)
}

pub(super) fn timestamp(ms: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms.min(LAST_TIME_MS))).to_string()
}

/// The receipts that came with one provenance.
pub(super) struct Receipts {
    sound: HashMap<Digest, Signed<Receipt>>,
    damaged: Vec<(Digest, String)>,
}

pub(super) struct Verifier<'a> {
    store: &'a Store,
    trust: &'a Trust,
    own: PublicKey,
    /// Every sound receipt seen so far. Builds share most of theirs, and each is a witness for the others.
    by_id: HashMap<Digest, Signed<Receipt>>,
    by_key: HashMap<Key, Vec<Signed<Receipt>>>,
}

impl<'a> Verifier<'a> {
    pub fn new(store: &'a Store, trust: &'a Trust) -> Result<Self> {
        Ok(Self { store, trust, own: store.signer()?.public_key(), by_id: HashMap::new(), by_key: HashMap::new() })
    }

    pub fn open(&mut self, envelopes: Vec<Envelope>) -> Receipts {
        let open = |envelope: Envelope| {
            let id = envelope.id();
            let known = self.by_id.get(&id).filter(|known| *known.envelope() == envelope).cloned();
            (id, known.map_or_else(|| open_receipt(envelope), Ok))
        };
        let opened: Vec<_> = envelopes.into_par_iter().map(open).collect();
        let mut receipts = Receipts { sound: HashMap::new(), damaged: Vec::new() };
        for (id, receipt) in opened {
            match receipt {
                Ok(receipt) => {
                    if self.by_id.insert(id, receipt.clone()).is_none() {
                        self.by_key.entry(receipt.key).or_default().push(receipt.clone());
                    }
                    receipts.sound.insert(id, receipt);
                }
                Err(error) => receipts.damaged.push((id, format!("{error:#}"))),
            }
        }
        receipts
    }

    /// Checks every stage, and gives the chain that ends at the one at `top`.
    pub fn verify(&self, provenance: Signed<Provenance>, receipts: &Receipts, top: usize) -> Result<Chain> {
        self.require_trust(provenance.signer(), "its provenance")?;
        let link =
            |stage: &Stage| self.link(&provenance, stage, receipts).with_context(|| format!("stage `{}`", stage.name));
        let mut links: Vec<Link> = provenance.stages.iter().map(link).collect::<Result<_>>()?;
        if let Some((id, cause)) = receipts.damaged.first() {
            anyhow::bail!("receipt {id}, which came with it, was altered: {cause}");
        }
        links.truncate(top + 1);
        Ok(Chain { provenance, links: behind_last(links) })
    }

    fn link(&self, provenance: &Provenance, stage: &Stage, receipts: &Receipts) -> Result<Link> {
        let mut link = Link { stage: stage.clone(), receipt: None, agreeing: Vec::new(), disagreeing: BTreeSet::new() };
        let Some(id) = stage.receipt else {
            ensure!(stage.inputs.is_empty(), "it has inputs but no receipt");
            return Ok(link);
        };
        let receipt = receipts.sound.get(&id).with_context(|| match receipts.damaged.first() {
            Some((_, cause)) => format!("its receipt {} was altered: {cause}", id.short()),
            None => format!("its receipt {} is missing", id.short()),
        })?;
        ensure!(receipt.output == stage.output, "its receipt is for another output");
        let inputs = stage.inputs.iter().map(|(name, &input)| (name, &provenance.stages[input].output));
        ensure!(inputs.eq(&receipt.derivation.inputs), "its receipt is for other inputs");
        self.require_trust(receipt.signer(), "its receipt")?;

        let mut witnesses = vec![receipt.clone()];
        witnesses.extend(self.by_key[&receipt.key].iter().cloned());
        witnesses.extend(self.store.receipts_for_key(receipt.key)?);
        witnesses.retain(|witness| self.trusts(witness.signer()));
        let (same, other): (Vec<_>, Vec<_>) = witnesses.into_iter().partition(|one| one.output == receipt.output);
        link.agreeing = independent(&same);
        link.disagreeing = other.iter().map(Signed::signer).collect();
        if self.trust.choose(self.own, &same).is_none() {
            receipt.replayed_from.iter().try_for_each(|&key| self.require_trust(key, "a step that it replayed"))?;
            anyhow::bail!("{} builders must agree on it, and {} did", self.trust.min_signers, link.agreeing.len());
        }
        Ok(Link { receipt: Some(receipt.clone()), ..link })
    }

    fn trusts(&self, key: PublicKey) -> bool {
        key == self.own || self.trust.keys.contains(&key)
    }

    fn require_trust(&self, key: PublicKey, what: &str) -> Result<()> {
        ensure!(
            self.trusts(key),
            Fault::new(format!("{what} is signed by {}, which is not trusted", key.short()))
                .hint(format!("if that is the builder's published key, give --trust {key}"))
        );
        Ok(())
    }
}

fn open_receipt(envelope: Envelope) -> Result<Signed<Receipt>> {
    let receipt: Signed<Receipt> = envelope.open()?;
    receipt.check_key()?;
    Ok(receipt)
}

/// Signers of receipts that have no builder's work in common.
fn independent(receipts: &[Signed<Receipt>]) -> Vec<PublicKey> {
    let (mut counted, mut signers) = (BTreeSet::new(), Vec::new());
    for receipt in receipts {
        let builders = &receipt.replayed_from | &BTreeSet::from([receipt.signer()]);
        if builders.is_disjoint(&counted) {
            counted.extend(builders);
            signers.push(receipt.signer());
        }
    }
    signers
}

/// The last link and those that it was made from, renumbered.
fn behind_last(links: Vec<Link>) -> Vec<Link> {
    let mut needed = vec![false; links.len()];
    needed[links.len() - 1] = true;
    for (position, link) in links.iter().enumerate().rev() {
        if needed[position] {
            link.stage.inputs.values().for_each(|&input| needed[input] = true);
        }
    }
    let (mut kept, mut moved_to) = (Vec::new(), Vec::new());
    for (mut link, needed) in links.into_iter().zip(needed) {
        moved_to.push(kept.len());
        if needed {
            link.stage.inputs.values_mut().for_each(|input| *input = moved_to[*input]);
            kept.push(link);
        }
    }
    kept
}
