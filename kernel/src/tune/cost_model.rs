//! Predicts how long a workload takes on a layout, without writing it.
//!
//! [`crate::cost`] counts the requests, bytes and chunks, and this file multiplies them by their
//! prices in seconds. The prediction only chooses which candidates deserve a measurement: no number
//! that the user sees comes from it.
//!
//! A **candidate** is a layout with its read chunks. **Read chunks** are the blocks that one task
//! of a reader reads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use chunkbench_dataset::values;
use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Pick, Selection, grid_shape, linear};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Op, WorkloadJob};

use super::probe::{CodecPrices, StorePrices};
use crate::cost::{self, Cost, ModelledArray};
use crate::measure::trials::{Candidate, Footprint, TimingSetup, first_positions, footprint};
use crate::{Result, plan};

/// The selections of a long workload that stand for all of them.
const PRICED_STEPS: usize = 16;
/// How many chunks of a selection are counted one by one before the rest are extrapolated.
pub(super) const PLANNED_CHUNKS: u64 = 48;
/// The indices of a long list that stand for all of them.
const PRICED_INDICES: u64 = 4096;
/// The block that fsspec fetches for h5py.
pub(super) const READ_AHEAD_BYTES: u64 = 5 << 20;
/// How many such blocks fsspec caches.
const BLOCKS_KEPT: f64 = 32.0;
/// The seconds to make and to store one byte of a copy.
const MAKING_BYTE_S: f64 = 3e-9;
/// The seconds that each chunk adds to that.
const WRITING_CHUNK_S: f64 = 2e-5;
/// The seconds that each file or object adds.
const WRITING_OBJECT_S: f64 = 1.5e-4;
/// The seconds for a library to copy or to store one byte.
const STORING_BYTE_S: f64 = 5e-10;
/// The seconds for a library to open and close a dataset that it writes to.
const OPENING_TO_WRITE_S: f64 = 1e-3;
/// The price of a write that a layout does not allow, which puts it last.
const IMPOSSIBLE_S: f64 = 1e12;
/// Seconds to sum a byte of selected values.
const SUMMING_BYTE_S: f64 = 4e-11;
/// The seconds that a library spends on copying, for each selected byte.
const COPYING_WANTED_BYTE_S: f64 = 2e-10;
/// The seconds that a library spends on copying, for each decoded byte.
const COPYING_DECODED_BYTE_S: f64 = 5e-11;
/// The fixed seconds of reading any selection.
const SELECTION_OVERHEAD_S: f64 = 2e-6;
/// The seconds to process one byte of a chunk index.
const INDEX_BYTE_S: f64 = 1e-9;
/// How many objects are assumed to be sent to a remote store at once.
const PARALLEL_UPLOADS: f64 = 8.0;
/// Below this chunk size, merging requests may pay even on a fast disk.
const SMALL_CHUNK_BYTES: u64 = 64 << 10;

/// What the model expects of a candidate.
#[derive(Clone, Debug)]
pub(super) struct Prediction {
    /// The seconds of each workload.
    pub(super) seconds: Vec<f64>,
    /// Those seconds combined into one time.
    pub(super) overall: f64,
    /// What all workloads cost on S3, each times its weight.
    pub(super) dollars: f64,
}

/// Returns how much slower other libraries are at a layout's codec. They use zlib, and we use
/// libdeflate.
fn slowdown(layout: &Layout) -> f64 {
    if layout.codec.stages == [CodecStage::Gzip] {
        4.0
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
    let times = job.steps.len() as f64 / first.len() as f64 * values(first) / values(&steps);
    (job.with_steps(steps), times)
}

/// The prices of one store and of some codecs, for the workloads on one array.
pub(super) struct CostModel<'a> {
    setup: &'a TimingSetup<'a>,
    pub(super) store: StorePrices,
    /// The prices at each probed size, by whether the layout is dense and by its codec.
    codecs: HashMap<(bool, Codec), [CodecPrices; 3]>,
    /// The start of each workload, and how many times as much the whole workload is.
    jobs: Vec<(WorkloadJob, f64)>,
}

impl<'a> CostModel<'a> {
    /// Probes each of the `wanted` codecs on the array's values.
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
            jobs: setup
                .workloads
                .iter()
                .map(|read| start_of(&read.job))
                .collect(),
        })
    }

    /// Returns the prices of a layout's codec, at its chunk size.
    pub(super) fn codec(&self, layout: &Layout) -> CodecPrices {
        match self
            .codecs
            .get(&(layout.encoding == Encoding::Dense, layout.codec.clone()))
        {
            Some(probed) => CodecPrices::interpolate(probed, self.setup.chunk_bytes(layout)),
            None => CodecPrices::FREE,
        }
    }

    /// Returns a candidate's footprint, with the compression that its codec's probe showed.
    pub(super) fn footprint(&self, candidate: &Candidate) -> Footprint {
        footprint(
            self.setup,
            candidate,
            self.codec(&candidate.layout).size_ratio,
        )
    }

    /// Returns about the most seconds that making, writing and checking all of a layout takes.
    pub(super) fn writing_s(&self, layout: &Layout) -> f64 {
        let setup = self.setup;
        let codec = self.codec(layout);
        let bytes = setup.bytes(layout.encoding) as f64;
        let chunks = bytes / setup.chunk_bytes(layout).max(1024) as f64;
        let objects = layout.objects(&setup.shape, setup.stored_values) as f64;
        let is_only_dense = layout.encoding == Encoding::Dense && setup.stored_values == 0;
        let making_s = if is_only_dense {
            MAKING_BYTE_S
        } else {
            3.0 * MAKING_BYTE_S
        };
        let coding_s =
            1.5 * (codec.decode_s + codec.encode_s) / chunkbench_storage::host::cores() as f64;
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

    /// Returns whether other read chunks than the default could pay on this layout.
    pub(super) fn blocks_matter(&self, layout: &Layout) -> bool {
        let store = &self.store;
        // Whether a request waits for anything but the processor.
        let waits = store.latency > 0.0 || store.bandwidth.min(store.total).is_finite();
        let merges = layout.format.features().one_file || layout.shards.is_some();
        !self.setup.reader(layout.format).is_native()
            || (merges && (waits || self.setup.chunk_bytes(layout) < SMALL_CHUNK_BYTES))
    }

    /// Returns the seconds to read one selection, whose counts are `cost`.
    fn selection_s(&self, candidate: &Candidate, cost: &Cost) -> f64 {
        let setup = self.setup;
        let store = &self.store;
        let layout = &candidate.layout;
        let reader = setup.reader(layout.format);
        let habits = reader.profile(layout.format, candidate.read_chunks.as_ref());

        // The processor's time, part of which the workers share.
        let mut decode_s = self.codec(layout).decode_s;
        let mut copying_s = 0.0;
        if !reader.is_native() {
            decode_s *= slowdown(layout);
            copying_s = COPYING_WANTED_BYTE_S * cost.wanted_bytes
                + COPYING_DECODED_BYTE_S * cost.decoded_bytes;
        }
        let mut shared_s = cost.requests * store.request
            + cost.bytes * store.byte
            + cost.decoded_bytes * decode_s
            + cost.wanted_bytes * SUMMING_BYTE_S;
        // A reader that finishes one block before the next overlaps nothing across blocks.
        let batches = if habits.block_by_block {
            cost.blocks.max(1.0)
        } else {
            1.0
        };
        if habits.parallel {
            let tasks = if candidate.uses_dask(setup) {
                cost.blocks
            } else {
                cost.chunks.max(cost.requests)
            };
            let tasks = (tasks / batches).max(1.0);
            shared_s *= (tasks / setup.case.workers as f64).ceil() / tasks;
        }
        let block_s = if layout.shards.is_some() {
            habits.sharded_block_s
        } else {
            habits.block_s
        };
        let working_s = shared_s
            + copying_s
            + cost.chunks * habits.chunk_s
            + cost.blocks * block_s
            + SELECTION_OVERHEAD_S;
        // The requests of such a reader are counted for the whole workload.
        if setup.reads_ahead(layout.format) {
            return working_s;
        }

        // The wait for the store. A wave is as many requests as are in flight at once.
        let wait = |requests: f64, bytes: f64, in_flight: f64, batches: f64| {
            let waves = (requests / batches / in_flight).ceil() * batches;
            let by_latency = waves * (store.latency + bytes / requests.max(1.0) / store.bandwidth);
            let by_throughput = store.latency * waves.min(batches) + bytes / store.total;
            (by_latency.max(by_throughput), waves)
        };
        let in_flight = setup.case.in_flight.min(habits.most_in_flight) as f64;
        // libhdf5 walks its index one node after another.
        let index_in_flight = if layout.format.is_zarr() {
            in_flight
        } else {
            1.0
        };
        let (index_wait_s, _) = wait(cost.index_requests, cost.index_bytes, index_in_flight, 1.0);
        let index_s = index_wait_s
            + cost.index_requests * 2.0 * store.request
            + cost.index_bytes * INDEX_BYTE_S;
        let (waiting_s, waves) = wait(cost.requests, cost.bytes, in_flight, batches);
        if in_flight <= 1.0 {
            return index_s + waiting_s + working_s;
        }
        // Waiting and working overlap, but for the first or the last wave of a batch.
        let waves_per_batch = (waves / batches).max(1.0);
        index_s + waiting_s.max(working_s) + waiting_s.min(working_s) / waves_per_batch
    }

    /// Returns the fraction of the file that lies between a selection's first chunk and its last.
    fn spanned_fraction(&self, layout: &Layout, step: &Selection) -> f64 {
        let shape = &self.setup.shape;
        let bounds = step.bounds(&step.positions());
        if let Some(major) = layout.encoding.major() {
            return (bounds[major].end - bounds[major].start) as f64 / shape[major] as f64;
        }
        let single_values = Dims::from_elem(1, shape.len());
        let chunk = layout.chunks.as_ref().unwrap_or(&single_values);
        let grid = grid_shape(shape, chunk);
        let first: Dims = (0..grid.len())
            .map(|axis| bounds[axis].start / chunk[axis])
            .collect();
        let last: Dims = (0..grid.len())
            .map(|axis| (bounds[axis].end - 1) / chunk[axis])
            .collect();
        (linear(&last, &grid) - linear(&first, &grid) + 1) as f64 / volume(&grid) as f64
    }

    /// Returns the requests and the bytes that open a layout.
    fn opening(&self, layout: &Layout) -> [f64; 2] {
        let requests = match (layout.format, layout.hdf5_page) {
            (format, _) if self.setup.reads_ahead(format) => 1.0,
            (FormatName::Hdf5, Some(page)) => return [2.0, page as f64],
            (FormatName::Hdf5, None) => 7.0,
            _ => 1.0,
        };
        // A sparse matrix is three arrays.
        let factor = if layout.encoding == Encoding::Dense {
            1.0
        } else {
            2.5
        };
        [requests * factor, 0.0]
    }

    /// Returns the requests and the bytes of a reader that fetches whole blocks of a file, and
    /// keeps some.
    fn blocks_ahead(
        &self,
        layout: &Layout,
        job: &WorkloadJob,
        costs: &[Cost],
        times: f64,
    ) -> [f64; 2] {
        let block_bytes = READ_AHEAD_BYTES as f64;
        let file_bytes = self.setup.bytes(layout.encoding) as f64 * self.codec(layout).size_ratio;
        let steps = job.steps.iter().filter(|step| volume(&step.shape()) > 0);
        let mut touched = 0.0;
        for (step, cost) in steps.zip(costs) {
            let spanned = self.spanned_fraction(layout, step) * file_bytes / block_bytes + 1.0;
            touched += (cost.requests + cost.bytes / block_bytes).min(spanned);
        }
        touched *= times;
        // If all of the file fits in the cache, each block is fetched at most once.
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
            let is_plain = layout.encoding == Encoding::Dense && job.op == Op::WriteAll;
            return if is_plain {
                setup.bytes(Encoding::Dense) as f64 * STORING_BYTE_S
            } else {
                IMPOSSIBLE_S
            };
        };
        let habits = setup.reader(layout.format).profile(layout.format, None);
        // What is stored as a whole.
        let unit = layout.shards.as_ref().unwrap_or(chunk);
        let workers = if habits.parallel {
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
            WRITING_OBJECT_S + habits.block_s
        };
        let per_chunk =
            setup.chunk_bytes(layout) as f64 * (coding + STORING_BYTE_S) + 2.0 * habits.chunk_s;
        let per_unit =
            setup.dtype.bytes(volume(unit)) as f64 * codec.size_ratio * STORING_BYTE_S + per_object;
        let price = |step: &Selection| {
            OPENING_TO_WRITE_S
                + step.cell_count(chunk) as f64 * per_chunk
                + step.cell_count(unit) as f64 * per_unit
        };
        job.steps.iter().map(price).sum()
    }

    /// Predicts a candidate's times. `effort` is how many chunks of a selection are counted one by
    /// one.
    pub(super) fn predict(&self, candidate: &Candidate, effort: u64) -> Prediction {
        let setup = self.setup;
        let layout = &candidate.layout;
        let store = &self.store;
        let array = ModelledArray {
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
        let one_by_one = |[requests, bytes]: [f64; 2]| {
            requests * store.latency + bytes / store.bandwidth.min(store.total)
        };
        let opening = self.opening(layout);
        let mut seconds = Vec::new();
        let mut dollars = 0.0;
        for ((job, times), read) in self.jobs.iter().zip(&setup.workloads) {
            if job.op.writes() {
                seconds.push(self.price_write(layout, job) * times);
                continue;
            }
            // Dask cuts even a batch into its blocks, and other libraries are left a selection
            // whole unless blocks are given.
            let reader = setup.reader(layout.format);
            let is_part = job.steps[0].shape() != setup.shape;
            let is_cut = candidate
                .read_chunks
                .as_ref()
                .is_some_and(|asked| asked.shape().is_some());
            let is_one_read = reader.is_python() && job.op == Op::Total && is_part && !is_cut;
            let batch = !candidate.uses_dask(setup) && (job.batch || is_one_read);
            let as_read = (batch != job.batch).then(|| WorkloadJob {
                batch,
                ..job.clone()
            });
            let costs = cost::steps(
                &array,
                as_read.as_ref().unwrap_or(job),
                &candidate.block(setup),
            );
            let ahead = setup
                .reads_ahead(layout.format)
                .then(|| self.blocks_ahead(layout, job, &costs, *times));
            let priced = costs
                .iter()
                .map(|cost| self.selection_s(candidate, cost))
                .sum::<f64>()
                * times;
            seconds.push(priced + one_by_one(opening) + ahead.map_or(0.0, one_by_one));
            let all = costs.into_iter().sum::<Cost>().times(*times);
            let [requests, bytes] = ahead.unwrap_or([all.all_requests(), all.all_bytes()]);
            dollars += read.times() * setup.dollars(requests + opening[0], bytes + opening[1]);
        }
        Prediction {
            overall: setup.overall(seconds.iter().copied()),
            seconds,
            dollars,
        }
    }
}
