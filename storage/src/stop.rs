//! Stopping a run from another thread, and a piece of work when its time is up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Stops a run early. What was measured is kept, and scratch data is removed. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag {
    requested: AtomicBool,
    /// The stop of the whole run, if this one is for a part of it.
    outer: Option<Stop>,
}

impl Stop {
    /// Asks the run to stop.
    pub fn request(&self) {
        self.0.requested.store(true, Ordering::Relaxed);
    }

    /// Fails with [`ErrorKind::Interrupted`] once a stop was asked for.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.0.requested.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
        }
        self.0.outer.as_ref().map_or(Ok(()), Self::check)
    }

    /// Calls `work` with a stop that also comes after this many seconds, and gives `None` if that ended it.
    #[doc(hidden)]
    pub fn within<T>(
        &self,
        seconds: f64,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let Ok(limit) = Duration::try_from_secs_f64(seconds.max(0.0)) else {
            return work(self).map(Some);
        };
        let inner = &Self(Arc::new(Flag {
            outer: Some(self.clone()),
            ..Flag::default()
        }));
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
        match outcome {
            Err(_) if inner.check().is_err() => self.check().map(|()| None),
            outcome => outcome.map(Some),
        }
    }
}
