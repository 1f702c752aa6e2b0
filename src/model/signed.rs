//! Documents signed with Ed25519, in the manner of DSSE: the signature covers the exact bytes
//! and their type, so no JSON is ever canonicalised and no document passes for another kind.

use std::sync::Arc;

use anyhow::{Context, Result};
use borsh::{BorshDeserialize, BorshSerialize};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Digest, PublicKey};

/// Something that is signed as JSON.
pub trait Document: Serialize + DeserializeOwned {
    const TYPE: &'static str;

    /// Checks what the type system cannot, before a parsed document is used.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// A private key.
pub struct Signer(SigningKey);

impl Signer {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub fn seal(&self, payload_type: &str, payload: Vec<u8>) -> Envelope {
        let signature = self.0.sign(&signed_bytes(payload_type, &payload)).to_bytes();
        Envelope { signer: self.public_key(), signature, payload }
    }

    pub fn sign<T: Document>(&self, document: T) -> Signed<T> {
        let payload = serde_json::to_vec(&document).expect("documents have only string keys");
        Signed::new(self.seal(T::TYPE, payload), document)
    }
}

/// Signed bytes as they are stored and sent. Nothing about them is checked yet.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Envelope {
    pub signer: PublicKey,
    pub signature: [u8; 64],
    pub payload: Vec<u8>,
}

impl Envelope {
    /// Names this document by this signer.
    pub fn id(&self) -> Digest {
        Self::id_of(self.signer, &self.payload)
    }

    pub fn id_of(signer: PublicKey, payload: &[u8]) -> Digest {
        blake3::Hasher::new_derive_key("cairn signed v1").update(&signer.0).update(payload).finalize().into()
    }

    pub fn verify(&self, payload_type: &str) -> Result<()> {
        let message = signed_bytes(payload_type, &self.payload);
        VerifyingKey::from_bytes(&self.signer.0)
            .and_then(|key| key.verify_strict(&message, &Signature::from_bytes(&self.signature)))
            .ok()
            .with_context(|| format!("its signature by {} is not valid", self.signer))
    }

    /// Checks the signature and parses the document. Whether to trust the signer is up to the caller.
    pub fn open<T: Document>(self) -> Result<Signed<T>> {
        self.verify(T::TYPE)?;
        self.open_checked_earlier()
    }

    /// For the store, which checks signatures on the way in.
    pub(crate) fn open_checked_earlier<T: Document>(self) -> Result<Signed<T>> {
        let document: T = serde_json::from_slice(&self.payload).context("it is malformed")?;
        document.validate()?;
        Ok(Signed::new(self, document))
    }
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
    [header.as_bytes(), payload].concat()
}

/// A document whose signature holds. Cheap to clone.
#[derive(Debug)]
pub struct Signed<T>(Arc<(Digest, Envelope, T)>);

impl<T> Signed<T> {
    fn new(envelope: Envelope, document: T) -> Self {
        Self(Arc::new((envelope.id(), envelope, document)))
    }

    pub fn id(&self) -> Digest {
        self.0.0
    }

    pub fn envelope(&self) -> &Envelope {
        &self.0.1
    }

    pub fn signer(&self) -> PublicKey {
        self.envelope().signer
    }
}

impl<T> Clone for Signed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Signed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.2
    }
}
