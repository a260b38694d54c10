//! Runs one operation on many items at once, such as the objects of a store. It starts threads of
//! its own, because the operation may block on the network.

use parking_lot::Mutex;

use crate::{Result, host};

/// The number of requests at once to a store whose reads mostly wait for the network.
pub const IN_FLIGHT: usize = 16;

/// Returns how many threads to use. `waits` says that the work mostly waits for a store, and then
/// it gets [`IN_FLIGHT`]. Other work gets one thread for each core, up to that number.
pub fn threads(waits: bool) -> usize {
    if waits {
        IN_FLIGHT
    } else {
        IN_FLIGHT.min(host::cores() as usize)
    }
}

/// Calls `work` for each item, on up to `threads` threads. After an error, no further item is
/// started.
pub fn each<T>(
    threads: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let mut items = items.into_iter();
    let threads = threads.min(items.size_hint().1.unwrap_or(usize::MAX));
    if threads <= 1 {
        return items.try_for_each(work);
    }
    let remaining = Mutex::new(items);
    let failure = Mutex::new(None);
    let next_item = || {
        if failure.lock().is_some() {
            return None;
        }
        remaining.lock().next()
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let outcome = std::iter::from_fn(next_item).try_for_each(&work);
                if let Err(error) = outcome {
                    *failure.lock() = Some(error);
                }
            });
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
