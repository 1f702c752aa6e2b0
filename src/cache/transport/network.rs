//! Waiting for a server from blocking code, for a bounded time and only until the user interrupts.

use std::error::Error;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::Instant;

use crate::cache::object::Object;
use crate::cache::trouble::Trouble;
use crate::model::Cancel;
use crate::store::room_for_frame;

/// Bytes a second. A transfer that averages less has stalled in all but name.
const SLOWEST_RATE: u64 = 16 << 10;
/// `cairn serve` checks and stores a whole tree before it answers the upload of its index.
const UPLOAD_PATIENCE: u32 = 10;

pub fn run<T>(cancel: &Cancel, request: impl Future<Output = Result<T>>) -> Result<T> {
    crate::wait::until_cancelled(cancel, request)?
}

pub async fn within<T>(timeout: Duration, answer: impl Future<Output = T>) -> Result<T> {
    let silent = |_| Trouble::Down(format!("no answer for {}", humantime::format_duration(timeout))).into();
    tokio::time::timeout(timeout, answer).await.map_err(silent)
}

pub fn upload_timeout(timeout: Duration, size: usize) -> Duration {
    timeout.saturating_mul(UPLOAD_PATIENCE).saturating_add(allowance(size))
}

/// The time that `size` bytes may take.
pub fn allowance(size: usize) -> Duration {
    Duration::from_secs(size as u64 / SLOWEST_RATE)
}

pub(super) async fn receive<E: Error + 'static>(
    object: Object,
    announced: Option<u64>,
    body: impl Stream<Item = Result<Bytes, E>>,
    timeout: Duration,
) -> Result<Vec<u8>> {
    let check_size = |size: u64| {
        anyhow::ensure!(size <= object.stored_limit(), Trouble::damaged(object, "it is larger than the format allows"));
        Ok(size as usize)
    };
    let mut bytes = room_for_frame(check_size(announced.unwrap_or(0))?);
    let (mut body, start) = (std::pin::pin!(body), Instant::now());
    while let Some(chunk) = within(timeout, body.next()).await? {
        let chunk = chunk.map_err(|error| failure(&error))?;
        check_size((bytes.len() + chunk.len()) as u64)?;
        bytes.extend_from_slice(&chunk);
        let too_slow = start.elapsed() > timeout.saturating_add(allowance(bytes.len()));
        anyhow::ensure!(!too_slow, Trouble::Down("it sends too slowly".into()));
    }
    Ok(bytes)
}

/// Names the innermost cause alone: the others repeat the URL, which may hold a token.
pub fn failure(error: &(dyn Error + 'static)) -> anyhow::Error {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    let cause = causes().last().expect("there is the error itself");
    if causes().any(|cause| cause.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect)) {
        Trouble::Down(format!("cannot connect: {cause}")).into()
    } else {
        Trouble::Failed(cause.to_string()).into()
    }
}
