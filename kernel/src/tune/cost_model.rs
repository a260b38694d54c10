//! Predicts how long a workload takes on a layout, without writing the layout.
//!
//! [`crate::cost`] counts the requests, bytes and chunks, and this file multiplies them by their
//! **prices**, which are in seconds unless they are called dollars. The prediction chooses which
//! candidates deserve a measurement, and says how much a time depends on where the reads fall. No
//! time that the user sees comes from it, so the prices that it takes from `rules` are rough.
//!
//! A **job** is a workload made concrete for one array: a list of selections, called its **steps**.
//! To **probe** a codec is to time it on small pieces of the array. The **native** reader is our
//! own, and the others are libraries such as h5py.
//!
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.
//! - A **footprint** is what one array takes in a layout: stored bytes, files or objects, and
//!   memory for reading.

mod places;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use chunkbench_dataset::values;
use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::volume;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Op, WorkloadJob};

use super::chunk_sizes::{ChunkSizes, at_quick_level};
use super::prices::{CodecPrices, StorePrices};
use super::rules::{
    CODING_MARGIN, COPYING_FROM_SHARD_BYTE_S, MAKING_BYTE_S, MAKING_SPARSE_BYTE_S,
    OPENING_TO_WRITE_S, PARALLEL_UPLOADS, PRICED_INDICES, PRICED_STEPS, REQUESTS_TO_OPEN_HDF5,
    SELECTION_OVERHEAD_S, STORING_BYTE_S, WRITING_CHUNK_S, WRITING_OBJECT_S, ZLIB_SLOWDOWN,
};
use crate::cost::{self, Cost, ModelledArray};
use crate::measure::trials::{Candidate, Footprint, TimingSetup, first_positions, footprint};
use crate::{Result, plan};
use places::priced_jobs;

/// The block that fsspec fetches for h5py.
pub(super) const READ_AHEAD_BYTES: u64 = 5 << 20;
/// How many such blocks fsspec caches.
const BLOCKS_KEPT: f64 = 32.0;
/// The price of a write that a layout does not allow, which puts it last.
const IMPOSSIBLE_S: f64 = 1e12;

/// What the model expects of a candidate.
#[derive(Clone, Debug)]
pub(super) struct Prediction {
    /// The seconds of each workload.
    pub(super) seconds: Vec<f64>,
    /// The workloads' seconds combined into one time, by which candidates are ranked.
    pub(super) overall: f64,
    /// What the workloads' requests and transfer cost in a month.
    pub(super) dollars: f64,
}

/// Returns how many times as long a library takes for a layout's codec as our probe did.
fn slowdown(layout: &Layout) -> f64 {
    if layout.codec.stages == [CodecStage::Gzip] {
        ZLIB_SLOWDOWN
    } else {
        1.0
    }
}

/// Shortens a job to its first selections, which are quick to price. Also returns the factor that
/// scales their cost up to the whole job.
fn start_of(job: &WorkloadJob) -> (WorkloadJob, f64) {
    let shorten = |pick: &Pick| match pick {
        Pick::List(_) => first_positions(pick, pick.count().min(PRICED_INDICES)),
        Pick::Stride { .. } => pick.clone(),
    };
    let first = &job.steps[..job.steps.len().min(PRICED_STEPS)];
    let steps: Vec<Selection> = first
        .iter()
        .map(|step| Selection(step.0.iter().map(shorten).collect()))
        .collect();
    let values = |steps: &[Selection]| {
        steps
            .iter()
            .map(|step| volume(&step.shape()) as f64)
            .sum::<f64>()
            .max(1.0)
    };
    // One factor makes up for the dropped selections, and one for the dropped indices.
    let times = job.steps.len() as f64 / first.len() as f64 * values(first) / values(&steps);
    (job.with_steps(steps), times)
}

/// Predicts the time and the size of any layout of one array. It holds the prices of the store and
/// of the codecs, which are measured once, so that each prediction is only arithmetic.
pub(super) struct CostModel<'a> {
    setup: &'a TimingSetup<'a>,
    /// What a request and a byte take on the store.
    pub(super) store: StorePrices,
    /// Each codec's speed and compression at three chunk sizes. The key's `bool` is true for the
    /// dense array, and false for the values that a sparse layout stores.
    codecs: HashMap<(bool, Codec), [CodecPrices; 3]>,
    /// For each workload, what [`priced_jobs`] gives.
    jobs: Vec<Vec<(WorkloadJob, f64)>>,
    /// How well chunks of each shape compress, as far as that has been measured.
    pub(super) chunk_sizes: ChunkSizes,
}

impl<'a> CostModel<'a> {
    /// Builds the model, which includes probing each of the `wanted` codecs on the array's values.
    pub(super) fn new(
        setup: &'a TimingSetup<'a>,
        store: StorePrices,
        wanted: &[Codec],
    ) -> Result<Self> {
        let mut codecs = HashMap::new();
        for dense in [true, false]
            .into_iter()
            .filter(|&dense| dense || setup.stored_values > 0)
        {
            let probes = values::probes(&setup.array.data, dense)?;
            for codec in wanted {
                setup.stop.check()?;
                if let Entry::Vacant(slot) = codecs.entry((dense, codec.clone())) {
                    slot.insert(CodecPrices::measure(codec, &probes)?);
                }
            }
        }
        Ok(Self {
            setup,
            store,
            codecs,
            chunk_sizes: ChunkSizes::default(),
            jobs: setup
                .workloads
                .iter()
                .map(|timed| priced_jobs(setup, timed))
                .collect::<Result<_>>()?,
        })
    }

    /// Returns what the probe of `codec` showed at the layout's chunk size. A codec that was not
    /// probed counts as no codec.
    fn probed(&self, layout: &Layout, codec: Codec) -> CodecPrices {
        let key = (layout.encoding == Encoding::Dense, codec);
        match self.codecs.get(&key) {
            Some(probed) => CodecPrices::interpolate(probed, self.setup.chunk_bytes(layout)),
            None => CodecPrices::FREE,
        }
    }

    /// Returns the speed and compression of a layout's codec on the layout's chunks.
    pub(super) fn codec(&self, layout: &Layout) -> CodecPrices {
        let mut prices = self.probed(layout, layout.codec.clone());
        // Chunks of this shape were compressed at a quick level. The probes say what the layout's
        // own level adds to that.
        if let Some(measured) = self.chunk_sizes.ratio(layout) {
            let quick = self.probed(layout, at_quick_level(&layout.codec));
            prices.size_ratio *= measured / quick.size_ratio;
        }
        prices
    }

    /// Returns a candidate's footprint, with the compression that its codec's probe showed.
    pub(super) fn footprint(&self, candidate: &Candidate) -> Footprint {
        footprint(
            self.setup,
            candidate,
            self.codec(&candidate.layout).size_ratio,
        )
    }

    /// Returns a high estimate of the seconds that we need to write the whole array in a layout and
    /// to check the copy. The search uses it to decide whether a candidate is written whole or in
    /// part.
    pub(super) fn writing_s(&self, layout: &Layout) -> f64 {
        let setup = self.setup;
        let codec = self.codec(layout);
        let bytes = setup.bytes(layout.encoding) as f64;
        // A chunk counts as at least 1 KiB.
        let chunks = bytes / setup.chunk_bytes(layout).max(1024) as f64;
        let objects = layout.objects(&setup.shape, setup.stored_values) as f64;
        let is_only_dense = layout.encoding == Encoding::Dense && setup.stored_values == 0;
        let making_s = if is_only_dense {
            MAKING_BYTE_S
        } else {
            MAKING_SPARSE_BYTE_S
        };
        // Each byte is encoded, and decoded for the check, on all cores.
        let coding_s = CODING_MARGIN * (codec.decode_s + codec.encode_s)
            / chunkbench_storage::host::cores() as f64;
        let mut seconds =
            bytes * (making_s + coding_s) + chunks * WRITING_CHUNK_S + objects * WRITING_OBJECT_S;
        if setup.stores.stores.iter().any(StoreUrl::is_remote) {
            let sending_s = bytes * codec.size_ratio / self.store.bandwidth
                + objects * self.store.latency / PARALLEL_UPLOADS;
            // The check reads everything back.
            seconds += 2.0 * sending_s;
        }
        seconds
    }

    /// Returns the seconds to read one selection, whose requests, bytes and chunks are counted in
    /// `cost`. It adds up the processor's work and the wait for the store.
    fn selection_s(&self, candidate: &Candidate, cost: &Cost) -> f64 {
        let setup = self.setup;
        let store = &self.store;
        let layout = &candidate.layout;
        let reader = setup.reader(layout.format);
        let profile = reader.profile(layout.format, candidate.read_chunks.as_ref());

        // The processor's time, part of which the workers share.
        let mut decode_s = self.codec(layout).decode_s;
        if !reader.is_native() {
            decode_s *= slowdown(layout);
        }
        if reader.is_python() && layout.shards.is_some() {
            decode_s += COPYING_FROM_SHARD_BYTE_S;
        }
        let mut shared_s =
            cost.requests * store.request + cost.bytes * store.byte + cost.decoded_bytes * decode_s;
        // A batch is work that can run at the same time. If a reader finishes one block before it
        // starts the next, each block is a batch. Otherwise the whole selection is one.
        let batches = if profile.block_by_block {
            cost.blocks.max(1.0)
        } else {
            1.0
        };
        if profile.parallel {
            let tasks = if candidate.uses_dask(setup) {
                cost.blocks
            } else {
                cost.chunks.max(cost.requests)
            };
            let tasks = (tasks / batches).max(1.0);
            // The workers take the tasks in turns. With 10 tasks and 4 workers there are 3 turns,
            // so the work takes 3/10 of its time on one thread.
            shared_s *= (tasks / setup.case.workers as f64).ceil() / tasks;
        }
        let block_s = if layout.shards.is_some() {
            profile.sharded_block_s
        } else {
            profile.block_s
        };
        let working_s =
            shared_s + cost.chunks * profile.chunk_s + cost.blocks * block_s + SELECTION_OVERHEAD_S;
        // A reader that reads ahead keeps blocks from one selection for the next. So its wait for
        // the store is computed for the whole workload, from `blocks_ahead`, and not here.
        if setup.reads_ahead(layout.format) {
            return working_s;
        }

        // Returns the seconds of waiting for the store. A wave is as many requests as are in flight
        // at once. The wait is set by the waves following each other, by the store's total
        // bandwidth or by its rate of requests, whichever is slowest. Each batch also waits for the
        // slowest request of its last wave.
        let wait = |requests: f64, bytes: f64, in_flight: f64, batches: f64| {
            let waves = (requests / batches / in_flight).ceil() * batches;
            let by_latency = waves * (store.latency + bytes / requests.max(1.0) / store.bandwidth);
            let by_throughput = store.latency * waves.min(batches) + bytes / store.total;
            let by_rate = requests / store.rate;
            let last_wave = (requests / batches).min(in_flight).max(1.0);
            let stragglers = batches * store.straggler * last_wave.ln();
            by_latency.max(by_throughput).max(by_rate) + stragglers
        };
        let in_flight = setup.case.in_flight.min(profile.most_in_flight) as f64;
        // libhdf5 walks its index one node after another.
        let index_in_flight = if layout.format.is_zarr() {
            in_flight
        } else {
            1.0
        };
        let index_s = wait(cost.index_requests, cost.index_bytes, index_in_flight, 1.0);
        index_s + wait(cost.requests, cost.bytes, in_flight, batches) + working_s
    }

    /// Returns `[requests, bytes]` for opening an array in a layout, before any value is read. A
    /// paged HDF5 file takes two requests and a page. Zarr takes one request, as does a reader that
    /// reads ahead.
    fn opening(&self, layout: &Layout) -> [f64; 2] {
        match (layout.format, layout.hdf5_page) {
            (format, _) if self.setup.reads_ahead(format) => [1.0, 0.0],
            (FormatName::Hdf5, Some(page)) => [2.0, page as f64],
            (FormatName::Hdf5, None) => [REQUESTS_TO_OPEN_HDF5, 0.0],
            _ => [1.0, 0.0],
        }
    }

    /// Returns `[requests, bytes]` for a whole workload, if the reader fetches the file in blocks
    /// of [`READ_AHEAD_BYTES`] and caches them, as h5py does through fsspec. `cost` has the counts
    /// of a reader that fetches only what it needs.
    fn blocks_ahead(&self, layout: &Layout, cost: &Cost) -> [f64; 2] {
        let block_bytes = READ_AHEAD_BYTES as f64;
        let file_bytes = self.setup.bytes(layout.encoding) as f64 * self.codec(layout).size_ratio;
        // About one block is touched for each request, and more for long requests.
        let touched = cost.requests + cost.bytes / block_bytes;
        // If all of the file fits in the cache, each block is fetched at most once. The formula is
        // the expected number of different blocks among `touched` random ones.
        let blocks = (file_bytes / block_bytes).ceil();
        let fetched = if blocks <= BLOCKS_KEPT {
            blocks * (1.0 - (1.0 - 1.0 / blocks).powf(touched))
        } else {
            touched
        };
        [fetched, fetched * block_bytes.min(file_bytes)]
    }

    /// Returns the seconds of a job that writes. An append decodes and encodes the chunks that it
    /// touches, and stores their shards whole.
    fn price_write(&self, layout: &Layout, job: &WorkloadJob) -> f64 {
        let setup = self.setup;
        let codec = self.codec(layout);
        let (Ok(()), Some(chunk)) = (plan::can_write(job, layout), &layout.chunks) else {
            // The layout is contiguous, or does not allow this write. All that is then possible is
            // to write a whole dense array.
            let is_plain = layout.encoding == Encoding::Dense && job.op == Op::WriteAll;
            return if is_plain {
                setup.bytes(Encoding::Dense) as f64 * STORING_BYTE_S
            } else {
                IMPOSSIBLE_S
            };
        };
        let profile = setup.reader(layout.format).profile(layout.format, None);
        // The unit that is stored in one piece: a shard, or else a chunk.
        let unit = layout.shards.as_ref().unwrap_or(chunk);
        let workers = if profile.parallel {
            setup.case.workers as f64
        } else {
            1.0
        };
        let decode_s = if job.op == Op::WriteAll {
            0.0
        } else {
            codec.decode_s
        };
        let coding = (codec.encode_s + decode_s) * slowdown(layout) / workers;
        let per_object = if layout.format.features().one_file {
            0.0
        } else {
            WRITING_OBJECT_S + profile.block_s
        };
        let per_chunk =
            setup.chunk_bytes(layout) as f64 * (coding + STORING_BYTE_S) + 2.0 * profile.chunk_s;
        let per_unit =
            setup.dtype.bytes(volume(unit)) as f64 * codec.size_ratio * STORING_BYTE_S + per_object;
        let price = |step: &Selection| {
            OPENING_TO_WRITE_S
                + step.cell_count(chunk) as f64 * per_chunk
                + step.cell_count(unit) as f64 * per_unit
        };
        job.steps.iter().map(price).sum()
    }

    /// Counts the requests, bytes and chunks of each selection of a job, as the reader would make them.
    fn count_reads(&self, candidate: &Candidate, job: &WorkloadJob, effort: u64) -> Vec<Cost> {
        let setup = self.setup;
        let layout = &candidate.layout;
        let array = &ModelledArray {
            layout,
            shape: &setup.shape,
            dtype: setup.dtype,
            share: self.codec(layout).size_ratio,
            pointer: &|line| setup.pointer(layout.encoding.major().unwrap_or(0), line),
            merge_gap: setup.merge_gap,
            merges_in_shards: setup.reader(layout.format).is_native() && setup.is_remote(),
            effort,
            stop: setup.stop,
        };
        // Decide whether each selection is read in one call (`batch`), or block by block. Dask
        // always reads block by block. Without Dask, it is one call if the job says so, or if a
        // Python library reads a part of the array and the read chunks name no blocks.
        let reader = setup.reader(candidate.layout.format);
        let is_part = job.steps[0].shape() != setup.shape;
        let is_cut = candidate
            .read_chunks
            .as_ref()
            .is_some_and(|asked| asked.shape().is_some());
        let is_one_read = reader.is_python() && job.op == Op::Total && is_part && !is_cut;
        let batch = !candidate.uses_dask(setup) && (job.batch || is_one_read);
        let fetched = job.steps.iter().map(|step| candidate.fetched(setup, step));
        let job = &WorkloadJob {
            batch,
            ..job.with_steps(fetched.collect())
        };
        cost::steps(array, job, &candidate.block(setup))
    }

    /// Returns the seconds of all selections of some jobs, and their counts. Each job comes with the
    /// factor by which it counts.
    fn price_selections(
        &self,
        candidate: &Candidate,
        jobs: &[(WorkloadJob, f64)],
        effort: u64,
    ) -> (f64, Cost) {
        let mut seconds = 0.0;
        let mut all = Cost::default();
        for (job, times) in jobs {
            for cost in self.count_reads(candidate, job, effort) {
                seconds += self.selection_s(candidate, &cost) * times;
                all += cost.times(*times);
            }
        }
        (seconds, all)
    }

    /// Returns the seconds for requests that are made one after another.
    fn one_by_one_s(&self, [requests, bytes]: [f64; 2]) -> f64 {
        let store = &self.store;
        requests * store.latency + bytes / store.bandwidth.min(store.total)
    }

    /// Predicts a candidate's times, and its cost in dollars. `effort` is how many chunks of a
    /// selection are counted one by one before the others are extrapolated, so a lower effort is
    /// quicker and rougher.
    pub(super) fn predict(&self, candidate: &Candidate, effort: u64) -> Prediction {
        let setup = self.setup;
        let layout = &candidate.layout;
        let opening = self.opening(layout);
        let mut seconds = Vec::new();
        let mut dollars = 0.0;
        for (jobs, read) in self.jobs.iter().zip(&setup.workloads) {
            if read.job.op.writes() {
                let price =
                    |(job, times): &(WorkloadJob, f64)| self.price_write(layout, job) * times;
                seconds.push(jobs.iter().map(price).sum());
                dollars += read.cost_of_writing(setup.prices, layout).total();
                continue;
            }
            let (selections_s, all) = self.price_selections(candidate, jobs, effort);
            let reads_ahead = setup.reads_ahead(layout.format);
            let ahead = reads_ahead.then(|| self.blocks_ahead(layout, &all));
            let ahead_s = self.one_by_one_s(ahead.unwrap_or_default());
            seconds.push(selections_s + self.one_by_one_s(opening) + ahead_s);
            let [requests, bytes] = ahead.unwrap_or([all.all_requests(), all.all_bytes()]);
            let counts = [requests + opening[0], bytes + opening[1]];
            dollars += read.cost_of_reading(setup.prices, counts).total();
        }
        Prediction {
            overall: setup.overall(seconds.iter().copied()),
            seconds,
            dollars,
        }
    }
}
