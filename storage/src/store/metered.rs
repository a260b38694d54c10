//! Counts what is read from a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Read, Reply, Span};
use crate::buffer::Buffer;
use crate::{Result, Stop};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Every attempt, whether or not the object was there.
    pub requests: u64,
    pub bytes: u64,
    pub retries: u64,
}

/// Every timed read passes here, which also makes it the place where a stop takes effect.
pub struct Metered {
    inner: Arc<dyn Read>,
    stop: Stop,
    requests: AtomicU64,
    bytes: AtomicU64,
    retries: AtomicU64,
}

impl Metered {
    pub fn new(inner: Arc<dyn Read>, stop: Stop) -> Self {
        Self {
            inner,
            stop,
            requests: 0.into(),
            bytes: 0.into(),
            retries: 0.into(),
        }
    }

    /// The counts since the last call.
    pub fn take(&self) -> Counts {
        let [requests, bytes, retries] =
            [&self.requests, &self.bytes, &self.retries].map(|count| count.swap(0, Relaxed));
        Counts {
            requests,
            bytes,
            retries,
        }
    }
}

impl Read for Metered {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        self.stop.check()?;
        let reply = self.inner.read(key, span, out)?;
        self.requests
            .fetch_add(1 + reply.retries + reply.extra_requests, Relaxed);
        self.bytes
            .fetch_add(out.len() as u64 + reply.discarded, Relaxed);
        self.retries.fetch_add(reply.retries, Relaxed);
        Ok(reply)
    }

    fn waits(&self) -> bool {
        self.inner.waits()
    }
}
