//! Counts the requests and the bytes that are read from a store, for the results of a timing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{ByteSpan, ReadableStore, Reply};
use crate::buffer::Buffer;
use crate::{Result, Stop};

/// The traffic between a reader and a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadCounts {
    /// The requests that were sent, including retries and those for missing objects.
    pub requests: u64,
    /// The bytes that arrived, including those of failed attempts.
    pub bytes: u64,
    /// The attempts that repeated a failed one.
    pub retries: u64,
}

/// A store whose reads are counted. Every timed read passes here, so this is also where reads start
/// to fail after a *stop*, such as Ctrl-C.
pub struct Metered {
    inner: Arc<dyn ReadableStore>,
    stop: Stop,
    requests: AtomicU64,
    bytes: AtomicU64,
    retries: AtomicU64,
}

impl Metered {
    /// Wraps the store `inner`, with all counts at zero.
    pub fn new(inner: Arc<dyn ReadableStore>, stop: Stop) -> Self {
        Self {
            inner,
            stop,
            requests: 0.into(),
            bytes: 0.into(),
            retries: 0.into(),
        }
    }

    /// Returns the counts, and resets them to zero.
    pub fn take(&self) -> ReadCounts {
        ReadCounts {
            requests: self.requests.swap(0, Relaxed),
            bytes: self.bytes.swap(0, Relaxed),
            retries: self.retries.swap(0, Relaxed),
        }
    }
}

impl ReadableStore for Metered {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.stop.check()?;
        let reply = self.inner.read(key, span, out)?;
        self.requests
            .fetch_add(1 + reply.retries + reply.extra_requests, Relaxed);
        self.bytes
            .fetch_add(out.len() as u64 + reply.discarded, Relaxed);
        self.retries.fetch_add(reply.retries, Relaxed);
        Ok(reply)
    }

    fn waits_for_network(&self) -> bool {
        self.inner.waits_for_network()
    }
}
