//! A limit on the memory that the parts of several uploads take together. It works like a semaphore
//! that counts bytes. A *part* is one piece of a multipart upload, and stays in memory until the
//! server has it.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// The memory that uploads share for their parts.
pub(crate) struct PartMemory {
    /// The most bytes that may be held at once.
    limit: usize,
    /// The bytes that all permits hold now.
    held: Mutex<usize>,
    /// Signalled when a permit is dropped.
    released: Condvar,
}

/// The right to hold some bytes, until it is dropped.
pub(super) struct Permit {
    memory: Arc<PartMemory>,
    bytes: usize,
}

impl PartMemory {
    /// Returns a new limit of this many bytes, for uploads to share.
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            held: Mutex::new(0),
            released: Condvar::new(),
        })
    }

    /// Returns how many parts of this size fit at once, and at least one.
    pub(super) fn parts_of(&self, bytes: usize) -> usize {
        (self.limit / bytes).max(1)
    }

    /// Reserves `bytes`, and waits until there is room for them. A part that is larger than the
    /// limit waits until it is the only one.
    pub(super) fn acquire(self: &Arc<Self>, bytes: usize) -> Permit {
        let mut held = self.held.lock();
        while *held > 0 && *held + bytes > self.limit {
            self.released.wait(&mut held);
        }
        *held += bytes;
        Permit {
            memory: self.clone(),
            bytes,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.memory.held.lock() -= self.bytes;
        self.memory.released.notify_all();
    }
}
