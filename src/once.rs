//! Work that many threads need and only one should do.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use anyhow::Result;

/// Values that are each made by the first thread to ask, while the others wait. A failure is not kept.
pub struct OncePerKey<K, V>(Mutex<HashMap<K, Slot<V>>>);

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

impl<K, V> Default for OncePerKey<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> OncePerKey<K, V> {
    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let slot = self.0.lock().unwrap().entry(key).or_default().clone();
        match &mut *slot.lock().unwrap() {
            Some(value) => Ok(value.clone()),
            empty => Ok(empty.insert(Arc::new(make()?)).clone()),
        }
    }
}
