//! The readers that run inside this process: `native`, `libhdf5` and `zarrs`.
//!
//! They differ only in how they open an array. This file has what they share: the worker threads,
//! the counting of requests, and the timing of a sample.
//!
//! A *sample* is one timing of a workload. A *digest* is a hash of the values in a selection, by
//! which we check that they were read correctly.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. A *job*
//! is a workload resolved on an array: the selections to read, and what to compute from them. A
//! *block*, or read chunk, is the part of an array that one read call asks for. A *batch job* reads
//! each of its selections at once, so that each chunk of a selection is fetched only once. The
//! *fetcher* has the worker threads, and runs the requests to the store on them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_model::record::Sample;
use chunkbench_model::shape::{join, volume};
use chunkbench_model::workload::Op;
use chunkbench_storage::array::{Array, Fetcher};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::Location;
use chunkbench_storage::host;
use chunkbench_storage::store::{Metered, ReadableStore};
use rayon::ThreadPool;

use super::kind::{Reader, ReaderName, SampleOutcome, SampleRequest, format_family};
use crate::compute;
use crate::{Error, ErrorKind, Result};

/// A function that opens an array for a sample. The array must read only through `Location::reads`,
/// where requests are counted.
pub(super) type OpenArray = fn(&StoredArray, &Location) -> Result<Array>;

/// A reader that runs inside this process. It keeps its threads from one sample to the next, and
/// opens the array afresh for each.
pub(super) struct InProcessReader {
    name: ReaderName,
    /// Opens an array with this reader's library.
    open: OpenArray,
    /// The library's settings that a result should record.
    versions: BTreeMap<String, String>,
    /// A thread pool for each number of workers, kept so that starting threads is never timed.
    pools: HashMap<usize, Arc<ThreadPool>>,
}

impl InProcessReader {
    /// Creates a reader that opens arrays with `open`.
    pub(super) fn start(
        name: &ReaderName,
        open: OpenArray,
        versions: &[(&str, String)],
    ) -> Box<dyn Reader> {
        let versions = versions
            .iter()
            .map(|(key, value)| ((*key).to_owned(), value.clone()))
            .collect();
        Box::new(Self {
            name: name.clone(),
            open,
            versions,
            pools: HashMap::new(),
        })
    }

    /// Sets up one sample, and starts the worker threads if this number of them is new.
    ///
    /// Returns three things: a wrapper of the store that counts requests, the array's location with
    /// reads going through that wrapper, and the fetcher.
    fn connect(&mut self, request: &SampleRequest) -> Result<(Arc<Metered>, Location, Fetcher)> {
        let pool = match self.pools.entry(request.workers) {
            Entry::Occupied(kept) => kept.get().clone(),
            Entry::Vacant(slot) => slot.insert(Fetcher::pool(request.workers)?).clone(),
        };
        let meter = Arc::new(Metered::new(request.linked_store(), request.stop.clone()));
        let location = Location {
            reads: meter.clone(),
            ..Location::new(request.store, &request.array.key)
        };
        let fetcher = Fetcher {
            pool,
            // `native` obeys `--in-flight`. A library makes its requests on the worker threads, so
            // it has one request under way for each worker.
            in_flight: if self.name.is_native() {
                request.in_flight
            } else {
                request.workers
            },
            // If requests wait for a disk or a network, `native` fetches chunks before the workers
            // need them.
            ahead: self.name.is_native() && (request.cold || meter.waits_for_network()),
            merge_gap: request.merge_gap,
            stop: request.stop.clone(),
        };
        Ok((meter, location, fetcher))
    }
}

impl Reader for InProcessReader {
    /// Fails if the reader cannot open the format, the workload needs Python, or the workload's
    /// sums would not fit in memory.
    fn admit(&self, request: &SampleRequest) -> Result<()> {
        let format = request.array.layout.format;
        let cause = if !self.name.can_open(format) {
            let own = format_family(self.name.kind.formats[0]);
            format!("{} reads only {own}", self.name)
        } else if matches!(request.job.op, Op::Call { .. }) {
            "the workload `call` needs a Python reader".to_owned()
        } else if request.job.op.writes() {
            "a workload that writes needs h5py, zarr-python, tensorstore or xarray".to_owned()
        } else {
            // Each worker has its own copy of the sums. One more copy is allowed for the factors by
            // which normalising scales the rows.
            return compute::check_memory(request.job, request.workers as u64 + 1);
        };
        Err(Error::new(ErrorKind::Unsupported, cause).with_fix("choose another --reader"))
    }

    /// Opens the array and runs the job, and times and counts the two apart. Afterwards it computes
    /// the digests of the selections in `request.spot`, by which the caller checks the values.
    fn run(&mut self, request: &SampleRequest) -> Result<SampleOutcome> {
        let (meter, location, fetcher) = self.connect(request)?;
        // Buffers that an earlier sample left behind must not count toward this one's peak memory.
        fetcher.pool.broadcast(|_| Buffer::release_large());
        Buffer::release_large();
        let peak = host::PeakMemory::reset();

        let start = Instant::now();
        let array = (self.open)(request.array, &location)?;
        let open_s = request.recorded_s(start.elapsed().as_secs_f64());
        // This also resets the counts, so that opening and reading are counted apart.
        let opening = meter.take();

        let start = Instant::now();
        let answer = compute::run(&array, request.job, &request.block, &fetcher)?;
        let elapsed_s = request.recorded_s(start.elapsed().as_secs_f64());
        let reading = meter.take();

        // If some reads bypassed our store, the counts would be too low, so none is reported.
        let is_counted = array.parts().iter().all(|part| part.counted);
        let counted = |count: u64| is_counted.then_some(count);
        let sample = Sample {
            elapsed_s,
            open_s: Some(open_s),
            open_requests: counted(opening.requests),
            requests: counted(reading.requests),
            bytes_read: counted(reading.bytes),
            retries: counted(opening.retries + reading.retries),
            peak_rss_mb: peak.and_then(host::PeakMemory::mebibytes),
            ..Sample::default()
        };
        let blocks = request.job.steps.iter().map(|step| {
            if request.job.batch {
                1
            } else {
                step.cell_count(&request.block)
            }
        });
        // The spot check digests a few selections. It is neither timed nor counted.
        let digests = match request.spot {
            Some(spot) => compute::digests(&array, spot, &request.block, &fetcher)?,
            None => Vec::new(),
        };

        Ok(SampleOutcome {
            sample,
            task_count: Some(blocks.sum()),
            read_chunksize: join(&request.block),
            // Each number of the result is a float64.
            result_nbytes: Some(8 * volume(&request.job.result_shape())),
            fallback: array.fallback(),
            versions: self.versions.clone(),
            answer,
            digests,
            ..SampleOutcome::default()
        })
    }

    /// Returns the digests of all of the job's selections, without timing. Fails if the reader sees
    /// another shape or type than the array has.
    fn digest(&mut self, request: &SampleRequest) -> Result<SampleOutcome> {
        let (_, location, fetcher) = self.connect(request)?;
        let array = (self.open)(request.array, &location)?;
        let StoredArray { shape, dtype, .. } = request.array;
        let (seen_shape, seen_dtype) = match &array {
            Array::Dense(dense) => (&dense.shape, dense.dtype),
            Array::Sparse(sparse) => (&sparse.shape, sparse.data.dtype),
        };
        if seen_shape != shape || seen_dtype != *dtype {
            let seen = format!("{} {seen_dtype}", join(seen_shape));
            let right = format!("{} {dtype}", join(shape));
            return Err(Error::invalid(format!(
                "wrong answer: the reader sees {seen}, but the array is {right}"
            )));
        }
        let digests = compute::digests(&array, request.job, &request.block, &fetcher)?;
        Ok(SampleOutcome {
            digests,
            ..SampleOutcome::default()
        })
    }
}
