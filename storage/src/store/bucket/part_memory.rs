//! A limit on the bytes that several uploads hold together.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

pub(in crate::store) struct PartMemory {
    limit: usize,
    held: Mutex<usize>,
    released: Condvar,
}

/// The right to hold some bytes, until it is dropped.
pub(super) struct Permit {
    memory: Arc<PartMemory>,
    bytes: usize,
}

impl PartMemory {
    pub(in crate::store) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            held: Mutex::new(0),
            released: Condvar::new(),
        })
    }

    /// Waits until there is room. A part that is larger than the limit waits until it is the only one.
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
