//! Fetches the bytes of a read from a store, and hands them to the *workers*: the threads that
//! decode. A *request* is one read of the store. A *batch* is the requests that are planned
//! together.
//!
//! If the bytes are in memory or in the page cache, each worker fetches for itself. It then decodes
//! a chunk while that is still in its core's cache. If reads must wait, as for a network, up to
//! `in_flight` other threads fetch ahead, and the workers only decode.

use std::sync::Arc;

use bytes::Bytes;
use chunkbench_model::units::MIB;
use parking_lot::{Condvar, Mutex};
use rayon::ThreadPool;
use rayon::iter::{
    IndexedParallelIterator, IntoParallelIterator, ParallelBridge, ParallelIterator,
};

use super::request::{ByteSource, Piece, Request};
use crate::buffer::Buffer;
use crate::{Error, Result, Stop};

/// Fetching ahead pauses while more than this many bytes are waiting to be decoded.
pub const AHEAD_BYTES: usize = 64 * MIB as usize;

/// The threads and the limits with which a read runs its requests.
#[derive(Clone)]
pub struct Fetcher {
    /// The workers, which decode.
    pub pool: Arc<ThreadPool>,
    /// The most requests in flight.
    pub in_flight: usize,
    /// Whether the store's reads mostly wait, so that other threads should fetch ahead of the
    /// workers.
    pub ahead: bool,
    /// Byte ranges of one object that are at most this far apart are read in one request.
    pub merge_gap: u64,
    /// Ends the read early. The store checks it too, but a chunk that was never written makes no
    /// request to the store.
    pub stop: Stop,
}

/// A request whose bytes have come.
pub struct Fetched<'a> {
    /// The chunks, or runs of contiguous values, that the bytes hold.
    pub pieces: &'a [Piece],
    /// The number that the request was tagged with, which tells a sparse matrix's arrays apart.
    pub tag: usize,
    /// The bytes that the store sent. `None` if there is no such object.
    pub bytes: Option<&'a Bytes>,
    /// Where the bytes begin in the object.
    pub start: u64,
    pub(super) stop: &'a Stop,
}

/// The three steps of each batch of requests. `S` is the state that the steps of one batch share.
pub struct BatchSteps<'w, 'a, S> {
    /// Plans the batch with this number, and returns its state and its requests.
    pub plan: &'w (dyn Fn(u64) -> Result<(S, Vec<Request<'a>>)> + Sync),
    /// Takes the bytes of one request, on a worker.
    pub take: &'w (dyn Fn(&S, Fetched) -> Result<()> + Sync),
    /// Ends a batch, on the worker that took its last request.
    pub finish: &'w (dyn Fn(S) -> Result<()> + Sync),
}

impl Request<'_> {
    /// Gets the request's bytes. Returns `None` if there is no such object.
    fn fetch(&mut self) -> Result<Option<Bytes>> {
        match &mut self.supply {
            ByteSource::Store(store, key, span) => {
                let mut bytes = Buffer::default();
                let reply = store.read(key, span, &mut bytes)?;
                Ok(reply.size.map(|_| Bytes::from_owner(bytes)))
            }
            ByteSource::Ready(bytes) => Ok(Some(Bytes::from_owner(std::mem::take(bytes)))),
            ByteSource::Nothing => Ok(None),
        }
    }

    /// Pairs the request with the bytes that it brought.
    fn with_bytes<'a>(&'a self, bytes: Option<&'a Bytes>, stop: &'a Stop) -> Fetched<'a> {
        let start = match &self.supply {
            ByteSource::Store(_, _, span) => span.clip(u64::MAX).start,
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
    /// Starts a pool of this many workers.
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

    /// Returns whether separate threads do the fetching. They do if reads wait. They also do if
    /// there are more workers than `in_flight`, since workers that fetch for themselves would
    /// exceed that limit.
    fn fetches_ahead(&self) -> bool {
        self.ahead || self.in_flight < self.pool.current_num_threads()
    }

    /// Runs `body`, a function that makes reads. Unless separate threads fetch, `body` runs on a
    /// worker, which saves waking one for each small read.
    pub fn enter<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        if self.fetches_ahead() {
            body()
        } else {
            self.pool.install(body)
        }
    }

    /// Plans, fetches and finishes the batches numbered `0..count`.
    ///
    /// With `in_order`, the batches are planned one after another. That is for libhdf5, which reads
    /// during planning. A fixed order makes its chunk cache, and so its number of reads, the same
    /// in every timing.
    pub fn run<S: Send + Sync>(
        &self,
        count: u64,
        in_order: bool,
        work: &BatchSteps<S>,
    ) -> Result<()> {
        let run_batch = |planned: Result<(S, Vec<Request>)>| {
            self.stop.check()?;
            let (state, requests) = planned?;
            requests
                .into_par_iter()
                .with_max_len(1)
                .try_for_each(|mut request| {
                    let bytes = request.fetch()?;
                    (work.take)(&state, request.with_bytes(bytes.as_ref(), &self.stop))
                })?;
            (work.finish)(state)
        };
        if in_order {
            self.pool.install(|| {
                (0..count)
                    .map(work.plan)
                    .par_bridge()
                    .try_for_each(run_batch)
            })
        } else if self.fetches_ahead() {
            let queue = PrefetchQueue {
                batches: 0..count,
                requests: None,
                threads: 1,
                waiting_bytes: 0,
                error: None,
            };
            let ahead = Prefetcher {
                work,
                in_flight: self.in_flight,
                stop: &self.stop,
                queue: Mutex::new(queue),
                decoded: Condvar::new(),
            };
            self.pool.in_place_scope(|workers| {
                std::thread::scope(|threads| ahead.fetch_all(threads, workers));
            });
            ahead.queue.into_inner().error.map_or(Ok(()), Err)
        } else {
            let numbers = (0..count as usize)
                .into_par_iter()
                .with_max_len((count as usize / 1024).max(1));
            self.pool
                .install(|| numbers.try_for_each(|number| run_batch((work.plan)(number as u64))))
        }
    }

    /// Runs batches as [`Self::run`] does, when they need no state and no last step. `take` gets
    /// the batch's number.
    pub fn each<'a>(
        &self,
        count: u64,
        in_order: bool,
        plan: &(dyn Fn(u64) -> Result<Vec<Request<'a>>> + Sync),
        take: &(dyn Fn(u64, Fetched) -> Result<()> + Sync),
    ) -> Result<()> {
        let plan = &|number| Ok((number, plan(number)?));
        self.run(
            count,
            in_order,
            &BatchSteps {
                plan,
                take: &|&number, fetched| take(number, fetched),
                finish: &|_| Ok(()),
            },
        )
    }
}

/// The state that the fetching threads share.
struct PrefetchQueue<'a, S> {
    /// The numbers of the batches that are not planned yet.
    batches: std::ops::Range<u64>,
    /// The state and the remaining requests of the batch that is being handed out.
    requests: Option<(Arc<S>, std::vec::IntoIter<Request<'a>>)>,
    /// How many fetching threads have been started.
    threads: usize,
    /// The bytes that have been fetched and not yet decoded.
    waiting_bytes: usize,
    /// The first error, which ends all fetching.
    error: Option<Error>,
}

/// One read whose requests are fetched by threads of their own, ahead of the workers.
struct Prefetcher<'w, 'a, S> {
    work: &'w BatchSteps<'w, 'a, S>,
    in_flight: usize,
    stop: &'w Stop,
    queue: Mutex<PrefetchQueue<'a, S>>,
    /// Signalled when `waiting_bytes` falls, or an error is recorded.
    decoded: Condvar,
}

impl<'a, S: Send + Sync> Prefetcher<'_, 'a, S> {
    /// Takes the next request from the queue, and plans a new batch if needed. It first waits while
    /// too many bytes are left to decode.
    ///
    /// Returns the batch's state, the request, and whether the caller must start another fetching
    /// thread, which is already counted. Returns `None` at the end, or after an error.
    fn next_request(&self) -> Result<Option<(Arc<S>, Request<'a>, bool)>> {
        let mut queue = self.queue.lock();
        self.decoded.wait_while(&mut queue, |queue| {
            queue.waiting_bytes > AHEAD_BYTES && queue.error.is_none()
        });
        while queue.error.is_none() {
            self.stop.check()?;
            if let Some((state, mut requests)) = queue.requests.take() {
                let Some(request) = requests.next() else {
                    // A batch with no requests is finished at once.
                    Arc::into_inner(state).map_or(Ok(()), self.work.finish)?;
                    continue;
                };
                if requests.len() > 0 {
                    queue.requests = Some((state.clone(), requests));
                }
                let needs_thread = (queue.requests.is_some() || !queue.batches.is_empty())
                    && queue.threads < self.in_flight;
                queue.threads += usize::from(needs_thread);
                return Ok(Some((state, request, needs_thread)));
            }
            let Some(number) = queue.batches.next() else {
                break;
            };
            let (state, requests) = (self.work.plan)(number)?;
            queue.requests = Some((Arc::new(state), requests.into_iter()));
        }
        Ok(None)
    }

    /// Runs one fetching thread until no request is left. It starts more such threads as needed,
    /// and passes what it fetches to the workers.
    fn fetch_all<'t, 'r>(
        &'r self,
        threads: &'t std::thread::Scope<'t, '_>,
        workers: &'t rayon::Scope<'r>,
    ) {
        let fetch_until_done = || {
            while let Some((state, mut request, needs_thread)) = self.next_request()? {
                if needs_thread {
                    let started = std::thread::Builder::new()
                        .spawn_scoped(threads, || self.fetch_all(threads, workers));
                    started.map_err(|error| {
                        Error::invalid(format!("cannot start a thread: {error}"))
                            .with_fix("lower --in-flight")
                    })?;
                }
                let bytes = request
                    .fetch()
                    .inspect_err(|error| self.record(Err(error.clone()), 0))?;
                let len = bytes.as_ref().map_or(0, Bytes::len) + size_of::<Request>();
                self.queue.lock().waiting_bytes += len;
                workers.spawn(move |_| {
                    let taken =
                        (self.work.take)(&state, request.with_bytes(bytes.as_ref(), self.stop));
                    // The last worker to hold a batch's state finishes the batch, unless a request
                    // failed. The error is recorded before the state is released, so that worker is
                    // sure to see it.
                    self.record(taken, 0);
                    let finished = match Arc::into_inner(state) {
                        Some(state) if self.queue.lock().error.is_none() => {
                            (self.work.finish)(state)
                        }
                        _ => Ok(()),
                    };
                    self.record(finished, len);
                });
            }
            Ok(())
        };
        let outcome = fetch_until_done();
        self.record(outcome, 0);
    }

    /// Records an error if it is the first, takes `decoded_bytes` off the waiting bytes, and wakes
    /// the fetching threads.
    fn record(&self, outcome: Result<()>, decoded_bytes: usize) {
        let mut queue = self.queue.lock();
        queue.waiting_bytes -= decoded_bytes;
        if queue.error.is_none() {
            queue.error = outcome.err();
        }
        self.decoded.notify_all();
    }
}
