//! Byte buffers that are reused, so that reading a chunk neither allocates nor clears memory, and
//! lands in memory that is still in the core's cache.
//!
//! A dropped [`Buffer`] gives its memory to a small pool of its thread. What does not fit there
//! goes to a pool that all threads share.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// Buffers start on a cache line, where vector loads are fastest.
const ALIGNMENT: usize = 64;
/// The most buffers in a thread's own pool.
const KEPT_PER_THREAD: usize = 4;
/// A buffer is reused for `len` bytes only if it has at most `4 * len + SPARE_BYTES`.
const SPARE_BYTES: usize = 256 << 10;
/// The most buffers in the shared pool.
const KEPT_SHARED: usize = 128;
/// The most bytes in the shared pool, unless `--max-memory` lowers the limit.
const KEPT_SHARED_BYTES: usize = 64 << 20;
/// The largest buffer that a thread keeps between two timings. A larger one from the first timing
/// would count towards the peak memory of the second.
const KEPT_BETWEEN_SAMPLES_BYTES: usize = 2 << 20;

thread_local! {
    /// This thread's unused buffers, oldest first.
    static THREAD_POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}
/// The unused buffers that overflow the threads' own pools, oldest first. They pile up when one
/// thread fetches into buffers and another is the last to use them.
static SHARED_POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// The size of the largest buffer that a thread's own pool takes.
static LARGEST_IN_THREAD_POOL: AtomicUsize = AtomicUsize::new(usize::MAX);
/// The current limit on the bytes in the shared pool.
static SHARED_POOL_LIMIT: AtomicUsize = AtomicUsize::new(KEPT_SHARED_BYTES);

/// A slice of bytes whose memory goes back to a pool when it is dropped.
#[derive(Debug, Default)]
pub struct Buffer {
    memory: Vec<u8>,
    /// The offset of the first byte in `memory`.
    start: usize,
    len: usize,
}

impl Buffer {
    /// Makes a buffer of this length with arbitrary contents.
    pub fn with_len(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.reset(len);
        buffer
    }

    /// Makes a buffer that holds a copy of these bytes.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::with_len(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Sets the length, and leaves the contents arbitrary.
    pub fn reset(&mut self, len: usize) -> &mut [u8] {
        if self.memory.len() < len + ALIGNMENT {
            let reused = THREAD_POOL
                .with_borrow_mut(|pool| take_fitting(pool, len))
                .or_else(|| take_fitting(&mut SHARED_POOL.lock(), len));
            // The slack saves allocating again for each slightly larger compressed chunk.
            *self = Self {
                memory: reused.unwrap_or_else(|| vec![0; len + len / 8 + ALIGNMENT]),
                start: 0,
                len,
            };
        }
        // The buffer starts at the first address in `memory` that is a multiple of `ALIGNMENT`.
        self.start = self.memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        self.len = len;
        self
    }

    /// Shortens the buffer, and keeps the contents.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Moves the bytes to a smaller allocation if much of this one is unused. Call it before
    /// keeping many buffers at once.
    #[must_use]
    pub fn shrunk_to_fit(self) -> Self {
        if self.memory.len() <= 2 * self.len + 4096 {
            return self;
        }
        Self {
            memory: self.to_vec(),
            start: 0,
            len: self.len,
        }
    }

    /// Limits the pools to a small part of `memory` bytes, for the rest of the process.
    pub(crate) fn limit_pools(memory: usize) {
        LARGEST_IN_THREAD_POOL.store(memory / 256, Relaxed);
        SHARED_POOL_LIMIT.store(KEPT_SHARED_BYTES.min(memory / 4), Relaxed);
    }

    /// Frees this thread's large unused buffers, and empties the shared pool. Call it between
    /// timings.
    pub fn release_large() {
        THREAD_POOL.with_borrow_mut(|kept| {
            kept.retain(|memory| memory.len() <= KEPT_BETWEEN_SAMPLES_BYTES);
        });
        SHARED_POOL.lock().clear();
    }
}

/// Takes from a pool the newest buffer that holds `len` bytes. A much larger buffer is left for a
/// larger request, which would otherwise have to allocate.
fn take_fitting(pool: &mut Vec<Vec<u8>>, len: usize) -> Option<Vec<u8>> {
    let fitting = len + ALIGNMENT..=4 * len + SPARE_BYTES;
    let index = pool
        .iter()
        .rposition(|memory| fitting.contains(&memory.len()))?;
    Some(pool.remove(index))
}

impl From<Vec<u8>> for Buffer {
    fn from(memory: Vec<u8>) -> Self {
        Self {
            len: memory.len(),
            memory,
            start: 0,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let memory = std::mem::take(&mut self.memory);
        let mut for_shared_pool = if memory.is_empty() {
            None
        } else {
            Some(memory)
        };
        // This fails only while the thread is ending, and then the shared pool takes the memory.
        let _ = THREAD_POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            let largest = LARGEST_IN_THREAD_POOL.load(Relaxed);
            if let Some(memory) = for_shared_pool.take_if(|memory| memory.len() <= largest) {
                pool.push(memory);
            }
            if pool.len() > KEPT_PER_THREAD {
                for_shared_pool = Some(pool.remove(0));
            }
        });
        if let Some(memory) = for_shared_pool {
            let mut shared = SHARED_POOL.lock();
            shared.push(memory);
            while shared.len() > KEPT_SHARED
                || shared.iter().map(Vec::len).sum::<usize>() > SHARED_POOL_LIMIT.load(Relaxed)
            {
                shared.remove(0);
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..self.start + self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.len]
    }
}
