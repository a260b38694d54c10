//! Runs one operation on many items at once, such as the objects of a store. It starts threads of
//! its own, because the operation may block on the network.

use std::collections::VecDeque;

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

/// Runs two operations at once, and returns both results. If both fail, the error is the first's.
pub fn both<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let running = scope.spawn(second);
        let first = first();
        let second = running
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}

/// Calls `make` for each item on a thread of its own, and `take` with the results in order, on this
/// thread. So later items are made while an earlier one is taken.
///
/// At most `most` results exist at once, counting those that are being made or taken.
pub fn ahead<T: Send, R: Send>(
    most: usize,
    items: impl IntoIterator<Item = T>,
    make: impl Fn(T) -> Result<R> + Sync,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let mut items = items.into_iter();
    if most.min(items.size_hint().1.unwrap_or(usize::MAX)) <= 1 {
        return items.try_for_each(|item| take(make(item)?));
    }
    std::thread::scope(|scope| {
        let mut running = VecDeque::new();
        loop {
            for item in items.by_ref().take(most - running.len()) {
                running.push_back(scope.spawn(|| make(item)));
            }
            let Some(oldest) = running.pop_front() else {
                return Ok(());
            };
            let made = oldest
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            take(made?)?;
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;
    use crate::Error;

    #[test]
    fn results_come_in_order_and_only_a_few_ahead() {
        let taken = AtomicU64::new(0);
        let make = |number: u64| {
            assert!(number < taken.load(SeqCst) + 3);
            Ok(number)
        };
        let take = |number| {
            assert_eq!(number, taken.fetch_add(1, SeqCst));
            if number == 40 {
                return Err(Error::invalid("enough"));
            }
            Ok(())
        };
        assert_eq!(ahead(3, 0..100, make, take).unwrap_err().cause(), "enough");
        assert_eq!(taken.into_inner(), 41);
    }
}
