//! One cache, as typed objects: with retries, a memory of being down, and a count of the traffic.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use borsh::{BorshDeserialize, BorshSerialize};
use bytes::Bytes;
use serde::Serialize;

use super::object::{Object, THOROUGH};
use super::transport::{self, Connection, Download, Expect, Listed, Transport};
use super::trouble::Trouble;
use crate::model::{Bundle, Cancel, Digest};

const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(400)];
/// How long a cache that was down is left alone.
const REST: Duration = Duration::from_secs(600);
/// How often a shared file may change under one who is updating it.
const UPDATE_ATTEMPTS: u32 = 50;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub requests: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

pub(super) struct Remote {
    /// The URL without its credentials.
    pub label: String,
    transport: Box<dyn Transport>,
    down: Mutex<Option<(Instant, String)>>,
    traffic: Mutex<Traffic>,
}

impl Remote {
    pub fn open(location: &str, connection: &Connection) -> Result<Self> {
        let (label, transport) = transport::open(location, connection)?;
        Ok(Self::new(label, transport))
    }

    pub fn new(label: String, transport: Box<dyn Transport>) -> Self {
        Self { label, transport, down: Mutex::default(), traffic: Mutex::default() }
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock().unwrap()
    }

    /// Lets the next request through, though the cache was down.
    pub fn wake(&self) {
        *self.down.lock().unwrap() = None;
    }

    fn retrying<T>(&self, cancel: &Cancel, mut request: impl FnMut() -> Result<T>) -> Result<T> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            cancel.check()?;
            if let Some((since, cause)) = &*self.down.lock().unwrap()
                && since.elapsed() < REST
            {
                bail!(Trouble::Down(cause.clone()));
            }
            self.traffic.lock().unwrap().requests += 1;
            let error = match request() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match (Trouble::of(&error), delays.next()) {
                (Some(Trouble::Failed(_) | Trouble::Damaged { .. }), Some(delay)) => std::thread::sleep(delay),
                (Some(Trouble::Down(cause)), _) => {
                    *self.down.lock().unwrap() = Some((Instant::now(), cause.clone()));
                    return Err(error);
                }
                _ => return Err(error),
            }
        }
    }

    /// Downloads `object` until `check` accepts it. Whatever `check` finds wrong is damage.
    pub fn download<T>(
        &self,
        object: Object,
        cancel: &Cancel,
        mut check: impl FnMut(Download) -> Result<T>,
    ) -> Result<Option<T>> {
        self.retrying(cancel, || {
            let Some(download) = self.transport.get(object, cancel)? else { return Ok(None) };
            self.traffic.lock().unwrap().received_bytes += download.bytes.len() as u64;
            Ok(Some(check(download).map_err(|cause| Trouble::damaged(object, cause))?))
        })
    }

    pub fn read<T: BorshDeserialize>(&self, object: Object, cancel: &Cancel) -> Result<Option<T>> {
        self.download(object, cancel, |download| object.decode(&download.bytes))
    }

    /// For what a writer can do without: a damaged file counts as none.
    pub fn read_hint<T: BorshDeserialize>(&self, object: Object, cancel: &Cancel) -> Result<Option<T>> {
        self.read(object, cancel).or_else(|error| if Trouble::is_about_content(&error) { Ok(None) } else { Err(error) })
    }

    /// No signature is checked here.
    pub fn read_bundle(&self, id: Digest, cancel: &Cancel) -> Result<Option<Bundle>> {
        let object = Object::Bundle(id);
        self.download(object, cancel, |download| {
            let bundle = Bundle::decode(&object.decompress(&download.bytes)?)?;
            anyhow::ensure!(bundle.provenance.id() == id, "it holds another provenance");
            Ok(bundle)
        })
    }

    pub fn has(&self, object: Object, cancel: &Cancel) -> Result<bool> {
        self.retrying(cancel, || self.transport.has(object, cancel))
    }

    fn upload_if(&self, object: Object, stored: Vec<u8>, expect: Expect, cancel: &Cancel) -> Result<bool> {
        let stored = Bytes::from(stored);
        self.traffic.lock().unwrap().sent_bytes += stored.len() as u64;
        self.retrying(cancel, || self.transport.put(object, stored.clone(), expect, cancel))
    }

    pub fn upload(&self, object: Object, stored: Vec<u8>, cancel: &Cancel) -> Result<()> {
        let written = self.upload_if(object, stored, Expect::Anything, cancel)?;
        anyhow::ensure!(written, "it will not replace {object}");
        Ok(())
    }

    pub fn write(&self, object: Object, value: &impl BorshSerialize, cancel: &Cancel) -> Result<()> {
        self.upload(object, object.encode(value, THOROUGH)?, cancel)
    }

    /// Applies `change` to a file that other pushes change too, until it says that nothing is left to do.
    /// With `start_over`, a damaged file is replaced.
    pub fn update<T: BorshSerialize + BorshDeserialize + Default>(
        &self,
        object: Object,
        start_over: bool,
        cancel: &Cancel,
        mut change: impl FnMut(&mut T) -> Result<bool>,
    ) -> Result<()> {
        for _ in 0..UPDATE_ATTEMPTS {
            let current = self.download(object, cancel, |download| match object.decode(&download.bytes) {
                Err(_) if start_over => Ok((T::default(), download.version)),
                value => Ok((value?, download.version)),
            })?;
            let (value, version) = current.unzip();
            let mut value = value.unwrap_or_default();
            if !change(&mut value)? {
                return Ok(());
            }
            let expect = match &version {
                None => Expect::Nothing,
                Some(None) => Expect::Anything,
                Some(Some(version)) => Expect::Version(version),
            };
            // Even after a success the file is read again, since some web servers ignore the condition.
            if !self.upload_if(object, object.encode(&value, THOROUGH)?, expect, cancel)? {
                std::thread::sleep(Duration::from_millis(getrandom::u64()? % 50));
            }
        }
        bail!("{object} does not keep what is written to it")
    }

    pub fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        self.retrying(cancel, || self.transport.list(cancel))
    }

    pub fn delete(&self, path: &str, cancel: &Cancel) -> Result<()> {
        self.retrying(cancel, || self.transport.delete(path, cancel))
    }
}
