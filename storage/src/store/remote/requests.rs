//! Runs requests for threads that block: retries, time limits, stopping, and giving up on a server.
//!
//! A whole attempt runs on the runtime, so the caller is woken once, however many frames a body has.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::fault::{Action, Fault};
use super::transport::{PROGRESS, Progress};
use crate::host::SendQueues;
use crate::{Error, Result, Stop};

pub(in crate::store) const DEFAULT_ATTEMPTS: u64 = 10;
/// How often a waiting thread checks for a stop or a stall.
const TICK: Duration = Duration::from_millis(100);
/// An attempt fails when nothing has moved for this long.
const STALL: Duration = Duration::from_secs(10);
/// A request fails when its stalls and pauses add up to this.
const PATIENCE: Duration = Duration::from_secs(20);
/// The same for a server that has never answered, or has been given up.
const SHORT_PATIENCE: Duration = Duration::from_secs(6);
/// A server may be silent for this long while it joins the parts of an upload. GCS's manual says "several minutes".
const COMPLETION_PATIENCE: Duration = Duration::from_mins(15);
/// How often a silent request looks whether bytes are still leaving this machine.
const QUEUE_CHECK: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The most attempts where more are unlikely to help.
const FEW_ATTEMPTS: u64 = 3;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(16);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("requests")
        .enable_all()
        .build()
});

pub(in crate::store) type Attempt<T> = std::result::Result<T, Fault>;

/// What a request gave, and what its failed attempts cost.
pub(in crate::store) struct Done<T> {
    pub(in crate::store) value: T,
    pub(in crate::store) retries: u64,
    pub(in crate::store) discarded: u64,
}

fn runtime() -> Result<&'static Runtime> {
    RUNTIME
        .as_ref()
        .map_err(|error| Error::invalid(format!("cannot start threads for requests: {error}")))
}

/// Waits for a task that has its own time limits, or may ask the user for a password.
pub(in crate::store) fn block_on<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
    stop: &Stop,
) -> Result<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let task = runtime()?.spawn(async move { drop(sender.send(task.await)) });
    loop {
        match receiver.recv_timeout(TICK) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::invalid("setting up the store has failed"));
            }
            Err(RecvTimeoutError::Timeout) => stop.check().inspect_err(|_| task.abort())?,
        }
    }
}

/// The requests to one server.
pub(in crate::store) struct Requests {
    /// The most for one request.
    attempts: u64,
    runtime: &'static Runtime,
    stop: Stop,
    has_answered: AtomicBool,
    /// Set once retries have run out, so that the other requests need not wait as long.
    given_up: Mutex<Option<Error>>,
    /// The same for removals, with the time at which their retries last ran out.
    removal_given_up: Mutex<Option<(Instant, Error)>>,
}

impl Requests {
    pub(in crate::store) fn new(attempts: u64, stop: &Stop) -> Result<Self> {
        Ok(Self {
            attempts,
            runtime: runtime()?,
            stop: stop.clone(),
            has_answered: false.into(),
            given_up: None.into(),
            removal_given_up: None.into(),
        })
    }

    /// Whether the server has worked before.
    pub(in crate::store) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Makes attempts until one succeeds, or until more are pointless. `mend` says whether it removed a fault's cause.
    pub(in crate::store) fn run<T, F>(
        &self,
        action: Action,
        attempt: impl Fn() -> F,
        mut mend: impl FnMut(&Fault) -> Result<bool>,
        explain: impl Fn(&Fault) -> Error,
    ) -> Result<Done<T>>
    where
        T: Send + 'static,
        F: Future<Output = Attempt<T>> + Send + 'static,
    {
        let doubtful = !self.has_answered.load(Relaxed) || self.given_up.lock().is_some();
        let mut patience = if doubtful { SHORT_PATIENCE } else { PATIENCE };
        let mut stall = STALL;
        if action == Action::Complete {
            patience = COMPLETION_PATIENCE;
            stall = COMPLETION_PATIENCE;
        }
        let (mut retries, mut discarded) = (0, 0);
        loop {
            self.may_go_on(action)?;
            let progress = Arc::default();
            let start = Instant::now();
            // A write that is cut off may still arrive, and after its folder has been removed. So it gets time to end.
            let is_write = matches!(action, Action::Write | Action::Complete);
            let check = || {
                if is_write && start.elapsed() < STALL {
                    Ok(())
                } else {
                    self.may_go_on(action)
                }
            };
            let (outcome, silence) = self.wait(attempt(), &progress, patience.min(stall), check)?;
            let fault = match outcome {
                Ok(value) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(Done {
                        value,
                        retries,
                        discarded,
                    });
                }
                Err(fault) => fault,
            };
            retries += 1;
            discarded += progress.received.load(Relaxed);
            if mend(&fault)? {
                continue;
            }
            if !fault.may_pass() {
                return Err(explain(&fault));
            }
            let pause = pause(retries);
            patience = patience.saturating_sub(silence + pause);
            let hopeless = match fault {
                Fault::Unreachable(_) => doubtful || self.stop.check().is_err(),
                Fault::Unexpected(_) => true,
                _ => false,
            };
            if patience < TICK || retries >= self.attempts || (hopeless && retries >= FEW_ATTEMPTS)
            {
                return Err(self.give_up(action, explain(&fault)));
            }
            let end = Instant::now() + pause;
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                self.may_go_on(action)?;
                std::thread::sleep(left.min(TICK));
            }
        }
    }

    /// Runs one attempt. Also gives the time at its end in which nothing moved, which is counted in
    /// ticks, so that a suspended process does not blame the server.
    fn wait<T: Send + 'static>(
        &self,
        attempt: impl Future<Output = Attempt<T>> + Send + 'static,
        progress: &Arc<Progress>,
        stall: Duration,
        check: impl Fn() -> Result<()>,
    ) -> Result<(Attempt<T>, Duration)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = self
            .runtime
            .spawn(PROGRESS.scope(progress.clone(), async move {
                let _ = sender.send(attempt.await);
            }));
        let (mut steps, mut silence) = (0, Duration::ZERO);
        let mut queues = SendQueues::default();
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => return Ok((outcome, silence)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok((
                        Err(Fault::Unexpected("it could not be understood".into())),
                        silence,
                    ));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            let before = std::mem::replace(&mut steps, progress.steps.load(Relaxed));
            silence = if steps == before {
                silence + TICK
            } else {
                Duration::ZERO
            };
            // The system takes megabytes from us at once, and on a slow link needs long to send them.
            if !silence.is_zero() && silence.as_millis().is_multiple_of(QUEUE_CHECK.as_millis()) {
                let earlier = std::mem::replace(&mut queues, SendQueues::now());
                if queues.have_moved_since(&earlier) {
                    silence = Duration::ZERO;
                }
            }
            let checked = check();
            if checked.is_err() || silence >= stall {
                task.abort();
                return checked.map(|()| (Err(Fault::Stalled), silence));
            }
        }
    }

    /// Removing goes on after a stop, and gets a chance of its own on a server that was given up.
    fn may_go_on(&self, action: Action) -> Result<()> {
        let failure = if action == Action::Remove {
            self.removal_given_up
                .lock()
                .clone()
                .filter(|(when, _)| when.elapsed() < PATIENCE)
                .map(|(_, error)| error)
        } else {
            self.stop.check()?;
            self.given_up.lock().clone()
        };
        failure.map_or(Ok(()), Err)
    }

    fn give_up(&self, action: Action, error: Error) -> Error {
        self.given_up.lock().get_or_insert_with(|| error.clone());
        if action == Action::Remove {
            *self.removal_given_up.lock() = Some((Instant::now(), error.clone()));
        }
        error
    }
}

/// The pause after this many failures. It is partly random, so that requests that failed together spread out.
fn pause(failures: u64) -> Duration {
    let longest = (FIRST_PAUSE * (1 << (failures - 1).min(16))).min(LONGEST_PAUSE);
    longest.mul_f64(0.5 + (RandomState::new().hash_one(()) % 1000) as f64 / 2000.0)
}
