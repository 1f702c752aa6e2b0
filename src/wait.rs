//! Waiting for the network from blocking code, only until the user interrupts.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Runtime;

use crate::model::Cancel;

const CANCEL_POLL: Duration = Duration::from_millis(50);

static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build());

pub fn until_cancelled<T>(cancel: &Cancel, work: impl Future<Output = T>) -> Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|error| anyhow!("cannot start networking: {error}"))?;
    runtime.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(output) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                return Ok(output);
            }
            cancel.check()?;
        }
    })
}
