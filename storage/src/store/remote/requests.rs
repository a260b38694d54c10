//! Runs asynchronous requests for threads that block, with retries, timeouts and stopping.
//!
//! A *request* takes one or more *attempts*. A whole attempt runs on Tokio's threads, so the caller
//! is woken once, however many frames a body has. Once a request has used up its retries the server
//! is *given up*, and other requests to it fail at once.
//!
//! An attempt *stalls* when no bytes move for too long. A *stop* is a request to end the work
//! early, as after Ctrl-C. A *removal* is any request that is part of deleting data.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::fault::{Action, RequestFault};
use super::gate::{Gate, Pace};
use super::transport::{AttemptProgress, PROGRESS};
use crate::{Error, Result, Stop, host};

/// The most attempts for one request, unless the user's AWS settings give another number.
pub(crate) const DEFAULT_ATTEMPTS: u64 = 10;
/// How often a waiting thread checks for a stop or a stall.
const TICK: Duration = Duration::from_millis(100);
/// An attempt fails when nothing has been sent or received for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A request fails when its stalls and the pauses between its attempts add up to this.
const RETRY_TIME: Duration = Duration::from_secs(20);
/// Replaces [`RETRY_TIME`] for a server that has never answered, or has been given up.
const SHORT_RETRY_TIME: Duration = Duration::from_secs(6);
/// A server may be silent for this long while it joins the parts of an upload. GCS's manual says
/// "several minutes".
const COMPLETION_TIMEOUT: Duration = Duration::from_mins(15);
/// How often a silent request checks whether bytes are still leaving this machine.
const QUEUE_CHECK: Duration = Duration::from_secs(1);
/// The longest pause before the first retry. It doubles with each retry.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The pause between retries stops growing at this length.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The most attempts after a fault that a retry is unlikely to mend.
const FEW_ATTEMPTS: u64 = 3;

/// The threads that run the requests to all servers.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = host::cores().min(16) as usize;
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("requests")
        .enable_all()
        .build()
});

/// The outcome of one attempt.
pub(crate) type AttemptResult<T> = std::result::Result<T, RequestFault>;

/// The result of a request that succeeded, and what its failed attempts cost.
pub(crate) struct Completed<T> {
    pub(crate) value: T,
    /// The number of attempts that failed.
    pub(crate) retries: u64,
    /// The bytes that the failed attempts had received.
    pub(crate) discarded: u64,
}

/// Returns the shared runtime, which is started on first use.
fn runtime() -> Result<&'static Runtime> {
    RUNTIME
        .as_ref()
        .map_err(|error| Error::invalid(format!("cannot start threads for requests: {error}")))
}

/// Runs a task and blocks until it ends, or until a stop. There is no timeout, since the task has
/// its own or may ask the user for a password.
pub(crate) fn block_on<T: Send + 'static>(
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
            Err(RecvTimeoutError::Timeout) => {
                if let Err(stopped) = stop.check() {
                    task.abort();
                    return Err(stopped);
                }
            }
        }
    }
}

/// Runs the requests to one server, and remembers how that server has behaved.
pub(crate) struct Requests {
    /// The most attempts for one request.
    attempts: u64,
    runtime: &'static Runtime,
    stop: Stop,
    /// Whether any request has succeeded.
    has_answered: AtomicBool,
    /// The error of the first request that ran out of retries. Other requests fail with it, so that
    /// they need not wait as long.
    given_up: Mutex<Option<Error>>,
    /// The error of the latest removal that ran out of retries, and when that was.
    removal_given_up: Mutex<Option<(Instant, Error)>>,
    /// Without a gate, only the number of calling threads limits the requests.
    gate: OnceLock<Gate>,
}

impl Requests {
    /// Prepares for requests of at most `attempts` attempts each.
    pub(crate) fn new(attempts: u64, stop: &Stop) -> Result<Self> {
        Ok(Self {
            attempts,
            runtime: runtime()?,
            stop: stop.clone(),
            has_answered: false.into(),
            given_up: None.into(),
            removal_given_up: None.into(),
            gate: OnceLock::new(),
        })
    }

    /// Limits the requests that are under way at once. Only the first call counts.
    pub(crate) fn set_pace(&self, pace: Pace) {
        self.gate.get_or_init(|| Gate::new(pace));
    }

    /// Returns whether the server has worked before.
    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Makes attempts until one succeeds, or until more are pointless.
    ///
    /// `attempt` starts one attempt. `try_to_fix` may remove a fault's cause, as by changing the
    /// region, and returns whether it did. The retry then follows at once. `explain` makes the
    /// error for the last fault.
    pub(crate) fn run<T, F>(
        &self,
        action: Action,
        attempt: impl Fn() -> F,
        mut try_to_fix: impl FnMut(&RequestFault) -> Result<bool>,
        explain: impl Fn(&RequestFault) -> Error,
    ) -> Result<Completed<T>>
    where
        T: Send + 'static,
        F: Future<Output = AttemptResult<T>> + Send + 'static,
    {
        let _place = self.gate.get().map(Gate::enter);
        // A server that has never worked, or has been given up, gets less patience.
        let is_doubtful = !self.has_answered() || self.given_up.lock().is_some();
        let mut time_left = if is_doubtful {
            SHORT_RETRY_TIME
        } else {
            RETRY_TIME
        };
        let mut stall_timeout = STALL_TIMEOUT;
        if action == Action::Complete {
            time_left = COMPLETION_TIMEOUT;
            stall_timeout = COMPLETION_TIMEOUT;
        }
        let mut retries = 0;
        let mut discarded = 0;
        loop {
            self.check_may_go_on(action)?;
            let progress = Arc::default();
            let start = Instant::now();
            // A write that is cut off may still arrive, even after its folder has been removed. So
            // after a stop it gets time to end.
            let is_write = matches!(action, Action::Write | Action::Complete);
            let check = || {
                if is_write && start.elapsed() < STALL_TIMEOUT {
                    Ok(())
                } else {
                    self.check_may_go_on(action)
                }
            };
            let (outcome, silence) =
                self.run_attempt(attempt(), &progress, time_left.min(stall_timeout), check)?;
            let fault = match outcome {
                Ok(value) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(Completed {
                        value,
                        retries,
                        discarded,
                    });
                }
                Err(fault) => fault,
            };
            retries += 1;
            discarded += progress.received.load(Relaxed);
            let was_fixed = try_to_fix(&fault)?;
            if was_fixed {
                continue;
            }
            if !fault.is_transient() {
                return Err(explain(&fault));
            }
            let pause = backoff(retries);
            time_left = time_left.saturating_sub(silence + pause);
            let is_hopeless = match fault {
                RequestFault::Unreachable(_) => is_doubtful || self.stop.check().is_err(),
                RequestFault::Unexpected(_) => true,
                _ => false,
            };
            let is_out_of_attempts =
                retries >= self.attempts || (is_hopeless && retries >= FEW_ATTEMPTS);
            if time_left < TICK || is_out_of_attempts {
                let error = explain(&fault);
                self.given_up.lock().get_or_insert_with(|| error.clone());
                if action == Action::Remove {
                    *self.removal_given_up.lock() = Some((Instant::now(), error.clone()));
                }
                return Err(error);
            }
            let end = Instant::now() + pause;
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                self.check_may_go_on(action)?;
                std::thread::sleep(left.min(TICK));
            }
        }
    }

    /// Runs one attempt until it ends, is silent for `stall_timeout`, or `check` fails.
    ///
    /// It also returns how long the attempt had been silent at its end. That time is counted in
    /// ticks and not by the clock, so that a suspended process does not blame the server.
    fn run_attempt<T: Send + 'static>(
        &self,
        attempt: impl Future<Output = AttemptResult<T>> + Send + 'static,
        progress: &Arc<AttemptProgress>,
        stall_timeout: Duration,
        check: impl Fn() -> Result<()>,
    ) -> Result<(AttemptResult<T>, Duration)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = self
            .runtime
            .spawn(PROGRESS.scope(progress.clone(), async move {
                let _ = sender.send(attempt.await);
            }));
        let mut steps = 0;
        let mut silence = Duration::ZERO;
        let mut queues = HashMap::new();
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => return Ok((outcome, silence)),
                Err(RecvTimeoutError::Disconnected) => {
                    let fault = RequestFault::Unexpected("it could not be understood".into());
                    return Ok((Err(fault), silence));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            let steps_before = std::mem::replace(&mut steps, progress.steps.load(Relaxed));
            silence = if steps == steps_before {
                silence + TICK
            } else {
                Duration::ZERO
            };
            // The kernel takes megabytes from us at once, and on a slow link needs long to send
            // them. That is no stall.
            if !silence.is_zero() && silence.as_millis().is_multiple_of(QUEUE_CHECK.as_millis()) {
                let earlier = std::mem::replace(&mut queues, host::send_queues());
                let has_sent = queues.iter().any(|(socket, waiting)| {
                    earlier.get(socket).is_some_and(|before| before != waiting)
                });
                if has_sent {
                    silence = Duration::ZERO;
                }
            }
            let checked = check();
            if checked.is_err() || silence >= stall_timeout {
                task.abort();
                return checked.map(|()| (Err(RequestFault::Stalled), silence));
            }
        }
    }

    /// Fails after a stop, or if the server has been given up. A removal goes on in both cases,
    /// unless removals themselves have just been given up.
    fn check_may_go_on(&self, action: Action) -> Result<()> {
        if action == Action::Remove {
            return match &*self.removal_given_up.lock() {
                Some((when, error)) if when.elapsed() < RETRY_TIME => Err(error.clone()),
                _ => Ok(()),
            };
        }
        self.stop.check()?;
        self.given_up.lock().clone().map_or(Ok(()), Err)
    }
}

/// Returns the pause after this many failures: exponential backoff with jitter, so that requests
/// that failed together spread out.
fn backoff(failures: u64) -> Duration {
    let doublings = (failures - 1).min(16);
    let longest = (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE);
    let random = RandomState::new().hash_one(()) % 1000;
    longest.mul_f64(0.5 + random as f64 / 2000.0)
}
