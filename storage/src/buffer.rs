//! Byte buffers that are reused, so that reading a chunk neither allocates nor clears memory, and
//! lands in memory that the core has just used.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// A cache line. Vector loads are fastest from its start.
const ALIGNMENT: usize = 64;
const KEPT_PER_THREAD: usize = 4;
const SPARE_BYTES: usize = 256 << 10;
const KEPT_SHARED: usize = 128;
const KEPT_SHARED_BYTES: usize = 64 << 20;
/// Larger buffers are freed between samples, or one case's memory would count as the next one's.
const KEPT_BETWEEN_SAMPLES_BYTES: usize = 2 << 20;

thread_local! {
    static NEAR: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}
/// Takes the overflow, as when one thread fetches into buffers and another is the last to use them.
static SHARED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// The largest buffer that a thread keeps for itself, and the most that the shared ones take together.
static LARGEST_NEAR: AtomicUsize = AtomicUsize::new(usize::MAX);
static MOST_SHARED: AtomicUsize = AtomicUsize::new(KEPT_SHARED_BYTES);

/// Bytes in recycled memory.
#[derive(Debug, Default)]
pub struct Buffer {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// A buffer of this length with arbitrary contents.
    pub fn with_len(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.reset(len);
        buffer
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::with_len(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Sets the length, and leaves the contents arbitrary.
    pub fn reset(&mut self, len: usize) -> &mut [u8] {
        if self.memory.len() < len + ALIGNMENT {
            // The latest that fits, and is not so large that a larger need would have to allocate.
            let take = |kept: &mut Vec<Vec<u8>>| {
                let fitting = len + ALIGNMENT..=4 * len + SPARE_BYTES;
                kept.iter()
                    .rposition(|memory| fitting.contains(&memory.len()))
                    .map(|place| kept.remove(place))
            };
            let kept = NEAR
                .with_borrow_mut(take)
                .or_else(|| take(&mut SHARED.lock()));
            // The slack saves allocating again for each slightly larger compressed chunk.
            *self = Self {
                memory: kept.unwrap_or_else(|| vec![0; len + len / 8 + ALIGNMENT]),
                start: 0,
                len,
            };
        }
        self.start = self.memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        self.len = len;
        self
    }

    /// Shortens it, and keeps the contents.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The same bytes in memory that is not much larger than they are, for keeping many at once.
    pub fn fitted(self) -> Self {
        if self.memory.len() <= 2 * self.len + 4096 {
            return self;
        }
        Self {
            memory: self.to_vec(),
            start: 0,
            len: self.len,
        }
    }

    /// For the rest of the process, keeps so few unused buffers that they take only a small part of this much memory.
    pub(crate) fn keep_little_of(memory: usize) {
        LARGEST_NEAR.store(memory / 256, Relaxed);
        MOST_SHARED.store(KEPT_SHARED_BYTES.min(memory / 4), Relaxed);
    }

    /// Frees the large buffers that this thread keeps, and the shared ones.
    pub fn release_large() {
        NEAR.with_borrow_mut(|kept| {
            kept.retain(|memory| memory.len() <= KEPT_BETWEEN_SAMPLES_BYTES)
        });
        SHARED.lock().clear();
    }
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
        let mut memory = Some(std::mem::take(&mut self.memory)).filter(|memory| !memory.is_empty());
        // This fails only while the thread is ending, and then the shared pool takes the memory.
        let _ = NEAR.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            kept.extend(memory.take_if(|memory| memory.len() <= LARGEST_NEAR.load(Relaxed)));
            if kept.len() > KEPT_PER_THREAD {
                memory = Some(kept.remove(0));
            }
        });
        if let Some(memory) = memory {
            let mut shared = SHARED.lock();
            shared.push(memory);
            while shared.len() > KEPT_SHARED
                || shared.iter().map(Vec::len).sum::<usize>() > MOST_SHARED.load(Relaxed)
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
