//! Work on many objects at once, on threads of its own.

use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::Result;

/// Requests at once to a store that waits.
pub const IN_FLIGHT: usize = 16;

/// The threads that keep a store or else the processor busy.
pub fn threads(waits: bool) -> usize {
    // Counting the cores reads several files.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    if waits {
        IN_FLIGHT
    } else {
        IN_FLIGHT.min(*CORES)
    }
}

/// Works on each item, and takes no more of them after an error.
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
    let left = Mutex::new((items, Ok(())));
    let next = || Some(left.lock()).filter(|left| left.1.is_ok())?.0.next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                if let Err(error) = std::iter::from_fn(next).try_for_each(&work) {
                    left.lock().1 = Err(error);
                }
            });
        }
    });
    left.into_inner().1
}
