//! Running many requests at once. They mostly wait, so they get threads of their own and not rayon's.

use std::sync::Mutex;

use anyhow::Result;

use crate::store::{LARGE_BUFFERS, SMALL_BUFFER};

/// Enough to hide a distant server's delay.
const WIDTH: usize = 16;

/// The results of `work`, in the order of `items`. Starts nothing more after a failure, and gives the first.
pub(super) fn map<Item: Send, Output: Send>(
    items: impl IntoIterator<Item = Item>,
    work: impl Fn(Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    map_on(WIDTH, Vec::from_iter(items), &work)
}

/// As [`map`], but in no order, and with few threads for the large pieces: the allocator keeps
/// for each thread the most that it has used.
pub(super) fn pieces<Item: Send, Output: Send>(
    items: impl IntoIterator<Item = Item>,
    size: impl Fn(&Item) -> u64,
    work: impl Fn(Item) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let (large, small) = items.into_iter().partition(|item| size(item) > SMALL_BUFFER);
    let mut outputs = map_on(LARGE_BUFFERS, large, &work)?;
    outputs.extend(map_on(WIDTH, small, &work)?);
    Ok(outputs)
}

fn map_on<Item: Send, Output: Send>(
    threads: usize,
    items: Vec<Item>,
    work: &(impl Fn(Item) -> Result<Output> + Sync),
) -> Result<Vec<Output>> {
    let helpers = items.len().min(threads).saturating_sub(1);
    let queue = Mutex::new(items.into_iter().enumerate());
    let done = Mutex::new(Vec::new());
    let next = || queue.lock().unwrap().next();
    let drain = || {
        while let Some((position, item)) = next() {
            let result = work(item);
            let failed = result.is_err();
            done.lock().unwrap().push(result.map(|output| (position, output)));
            if failed {
                queue.lock().unwrap().by_ref().for_each(drop);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(drain);
        }
        drain();
    });
    let mut outputs = done.into_inner().unwrap().into_iter().collect::<Result<Vec<_>>>()?;
    outputs.sort_unstable_by_key(|(position, _)| *position);
    Ok(outputs.into_iter().map(|(_, output)| output).collect())
}

pub(crate) fn each<Item: Send>(
    items: impl IntoIterator<Item = Item>,
    work: impl Fn(Item) -> Result<()> + Sync,
) -> Result<()> {
    map(items, work).map(drop)
}
