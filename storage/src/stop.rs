//! Cancellation. Long work checks a [`Stop`] now and then, which another thread or a timeout sets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Stops a run early. What was measured is kept, and scratch data is removed. Clones share one
/// flag.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    requested: Arc<AtomicBool>,
    /// The stop of the whole run, if this one is for a part of the run.
    outer: Option<Arc<Stop>>,
}

impl Stop {
    /// Asks the run to stop.
    pub fn request(&self) {
        self.requested.store(true, Ordering::Relaxed);
    }

    /// Fails with [`ErrorKind::Interrupted`] once a stop was asked for.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.requested.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        self.outer.as_deref().map_or(Ok(()), Self::check)
    }

    /// Runs `work` with a timeout in seconds, and returns `None` if the timeout ended it. `work`
    /// gets a stop that is set by the timeout, and also by this stop.
    #[doc(hidden)]
    pub fn with_timeout<T>(
        &self,
        seconds: f64,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        // A time too long for a `Duration`, such as infinity, means no timeout.
        let Ok(limit) = Duration::try_from_secs_f64(seconds.max(0.0)) else {
            return work(self).map(Some);
        };
        let inner = &Self {
            requested: Arc::default(),
            outer: Some(Arc::new(self.clone())),
        };
        // Dropping `running` wakes the timer's thread as soon as the work has ended.
        let (running, ended) = mpsc::channel::<()>();
        let outcome = std::thread::scope(|threads| {
            threads.spawn(move || {
                if ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                    inner.request();
                }
            });
            let _running = running;
            work(inner)
        });
        if outcome.is_err() && inner.check().is_err() {
            // If the whole run was stopped, that is an error and no timeout.
            self.check()?;
            return Ok(None);
        }
        outcome.map(Some)
    }
}
