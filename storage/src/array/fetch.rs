//! Runs requests, and hands their bytes to the workers.
//!
//! From a warm disk or memory, the worker that decodes a chunk also reads it, while it is in that
//! core's cache. Where reads wait, up to `in_flight` plain threads fetch ahead across blocks, and
//! the workers only decode.

use std::sync::Arc;

use bytes::Bytes;
use chunkbench_model::units::MIB;
use parking_lot::{Condvar, Mutex};
use rayon::ThreadPool;
use rayon::iter::{
    IndexedParallelIterator, IntoParallelIterator, ParallelBridge, ParallelIterator,
};

use super::request::{Piece, Request, Supply};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};

/// Fetching pauses while this much is waiting to be decoded.
pub const AHEAD_BYTES: usize = 64 * MIB as usize;

#[derive(Clone)]
pub struct Fetcher {
    pub pool: Arc<ThreadPool>,
    /// The most requests in flight.
    pub in_flight: usize,
    /// Whether reads wait.
    pub ahead: bool,
    pub merge_gap: u64,
    /// The store looks at it too, but a chunk that was never written asks the store for nothing.
    pub stop: Stop,
}

/// A request whose bytes have come.
pub struct Fetched<'a> {
    pub pieces: &'a [Piece],
    pub tag: usize,
    /// `None` if there is no such object.
    pub bytes: Option<&'a Bytes>,
    /// Where the bytes begin in the object.
    pub start: u64,
    pub(super) stop: &'a Stop,
}

/// The three things that are done for each batch of requests.
pub struct Work<'w, 'a, S> {
    /// The batch at a place: its state, and its requests.
    pub plan: &'w (dyn Fn(u64) -> Result<(S, Vec<Request<'a>>)> + Sync),
    /// Takes the bytes of one request, on a worker.
    pub take: &'w (dyn Fn(&S, Fetched) -> Result<()> + Sync),
    /// Ends a batch, on the worker that took its last request.
    pub finish: &'w (dyn Fn(S) -> Result<()> + Sync),
}

impl Request<'_> {
    fn fetch(&mut self) -> Result<Option<Bytes>> {
        match &mut self.supply {
            Supply::Store(store, key, span) => {
                let mut bytes = Buffer::default();
                Ok(store
                    .read(key, span, &mut bytes)?
                    .size
                    .map(|_| Bytes::from_owner(bytes)))
            }
            Supply::Ready(bytes) => Ok(Some(Bytes::from_owner(std::mem::take(bytes)))),
            Supply::Nothing => Ok(None),
        }
    }

    fn with<'a>(&'a self, bytes: Option<&'a Bytes>, stop: &'a Stop) -> Fetched<'a> {
        let start = match &self.supply {
            Supply::Store(_, _, span) => span.clip(u64::MAX).start,
            _ => 0,
        };
        Fetched {
            pieces: &self.pieces,
            tag: self.tag,
            bytes,
            start,
            stop,
        }
    }
}

impl Fetcher {
    pub fn pool(workers: usize) -> Result<Arc<ThreadPool>> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(workers)
            .stack_size(16 << 20)
            .build();
        pool.map(Arc::new).map_err(|error| {
            Error::invalid(format!("cannot start {workers} workers: {error}"))
                .with_fix("use fewer --workers")
        })
    }

    /// Whether to fetch ahead. The workers also cannot read for themselves if they outnumber the
    /// requests that may be in flight.
    fn fetches_ahead(&self) -> bool {
        self.ahead || self.in_flight < self.pool.current_num_threads()
    }

    /// Runs `body` on a worker if it will not wait, which saves waking one for each small read.
    pub fn enter<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        if self.fetches_ahead() {
            body()
        } else {
            self.pool.install(body)
        }
    }

    /// Runs `count` batches. With `in_order`, they are planned one after another, which makes
    /// libhdf5's chunk cache, and so its counts, the same in every sample.
    pub fn run<S: Send + Sync>(&self, count: u64, in_order: bool, work: &Work<S>) -> Result<()> {
        let batch = |planned: Result<(S, Vec<Request>)>| {
            let (state, requests) = self.stop.check().and(planned)?;
            requests
                .into_par_iter()
                .with_max_len(1)
                .try_for_each(|mut request| {
                    let bytes = request.fetch()?;
                    (work.take)(&state, request.with(bytes.as_ref(), &self.stop))
                })?;
            (work.finish)(state)
        };
        if in_order {
            self.pool
                .install(|| (0..count).map(work.plan).par_bridge().try_for_each(batch))
        } else if self.fetches_ahead() {
            let queue = Queue {
                batches: 0..count,
                requests: None,
                threads: 1,
                waiting_bytes: 0,
                error: None,
            };
            let ahead = Ahead {
                work,
                in_flight: self.in_flight,
                stop: &self.stop,
                queue: Mutex::new(queue),
                decoded: Condvar::new(),
            };
            self.pool.in_place_scope(|workers| {
                std::thread::scope(|threads| ahead.fetch_all(threads, workers))
            });
            ahead.queue.into_inner().error.map_or(Ok(()), Err)
        } else {
            let places = (0..count as usize)
                .into_par_iter()
                .with_max_len((count as usize / 1024).max(1));
            self.pool
                .install(|| places.try_for_each(|place| batch((work.plan)(place as u64))))
        }
    }

    /// Runs requests that belong to no batch.
    pub fn each<'a>(
        &self,
        count: u64,
        in_order: bool,
        plan: &(dyn Fn(u64) -> Result<Vec<Request<'a>>> + Sync),
        take: &(dyn Fn(u64, Fetched) -> Result<()> + Sync),
    ) -> Result<()> {
        let plan = &|place| Ok((place, plan(place)?));
        self.run(
            count,
            in_order,
            &Work {
                plan,
                take: &|&place, fetched| take(place, fetched),
                finish: &|_| Ok(()),
            },
        )
    }
}

struct Queue<'a, S> {
    batches: std::ops::Range<u64>,
    /// The batch that is being handed out.
    requests: Option<(Arc<S>, std::vec::IntoIter<Request<'a>>)>,
    threads: usize,
    waiting_bytes: usize,
    error: Option<Error>,
}

struct Ahead<'w, 'a, S> {
    work: &'w Work<'w, 'a, S>,
    in_flight: usize,
    stop: &'w Stop,
    queue: Mutex<Queue<'a, S>>,
    decoded: Condvar,
}

impl<'a, S: Send + Sync> Ahead<'_, 'a, S> {
    /// The next request, and whether another thread should be started for those after it.
    fn next(&self) -> Result<Option<(Arc<S>, Request<'a>, bool)>> {
        let mut queue = self.queue.lock();
        self.decoded.wait_while(&mut queue, |queue| {
            queue.waiting_bytes > AHEAD_BYTES && queue.error.is_none()
        });
        while queue.error.is_none() {
            self.stop.check()?;
            if let Some((state, mut requests)) = queue.requests.take() {
                let Some(request) = requests.next() else {
                    Arc::into_inner(state).map_or(Ok(()), self.work.finish)?;
                    continue;
                };
                queue.requests = (requests.len() > 0).then(|| (state.clone(), requests));
                let more = (queue.requests.is_some() || !queue.batches.is_empty())
                    && queue.threads < self.in_flight;
                queue.threads += usize::from(more);
                return Ok(Some((state, request, more)));
            }
            let Some(place) = queue.batches.next() else {
                break;
            };
            let (state, requests) = (self.work.plan)(place)?;
            queue.requests = Some((Arc::new(state), requests.into_iter()));
        }
        Ok(None)
    }

    fn fetch_all<'t, 'r>(
        &'r self,
        threads: &'t std::thread::Scope<'t, '_>,
        workers: &'t rayon::Scope<'r>,
    ) {
        let fetch_all = || {
            while let Some((state, mut request, more)) = self.next()? {
                if more {
                    let started = std::thread::Builder::new()
                        .spawn_scoped(threads, || self.fetch_all(threads, workers));
                    started.map_err(|error| {
                        Error::invalid(format!("cannot start a thread: {error}"))
                            .with_fix("lower --in-flight")
                    })?;
                }
                let bytes = request
                    .fetch()
                    .inspect_err(|error| self.note(Err(error.clone()), 0))?;
                let len = bytes.as_ref().map_or(0, Bytes::len) + size_of::<Request>();
                self.queue.lock().waiting_bytes += len;
                workers.spawn(move |_| {
                    let taken = (self.work.take)(&state, request.with(bytes.as_ref(), self.stop));
                    // A batch that lacks a request must not be finished. The error is noted
                    // before the state is let go, so whoever holds it last sees it.
                    self.note(taken, 0);
                    let last = Arc::into_inner(state).filter(|_| self.queue.lock().error.is_none());
                    self.note(last.map_or(Ok(()), self.work.finish), len);
                });
            }
            Ok(())
        };
        self.note(fetch_all(), 0);
    }

    fn note(&self, outcome: Result<()>, decoded_bytes: usize) {
        let mut queue = self.queue.lock();
        queue.waiting_bytes -= decoded_bytes;
        queue.error = queue.error.take().or(outcome.err());
        self.decoded.notify_all();
    }
}
