//! Prices a layout's counts. It only has to say which candidates deserve a measurement, and how a
//! part of a workload relates to the whole: measurements correct it, and decide.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use chunkbench_model::codec::Codec;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, FormatName, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::Job;

use super::probe::{CodecPrices, StorePrices};
use super::problem::Problem;
use super::space::{self, Candidate};
use crate::cost::{self, Cost, Imagined};
use crate::{Result, format, source};

/// The selections of a long workload that stand for all of them.
const PRICED_STEPS: usize = 16;
/// Seconds to sum a byte of selected values.
const COMPUTE: f64 = 4e-11;

/// What a layout takes, for all of INPUT.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Footprint {
    pub(super) bytes: u64,
    pub(super) objects: u64,
    /// The buffers that reading it holds at once.
    pub(super) memory: u64,
}

pub(super) struct Model<'a> {
    problem: &'a Problem<'a>,
    pub(super) store: StorePrices,
    /// By whether the layout is dense, and its codec.
    codecs: HashMap<(bool, Codec), CodecPrices>,
}

impl<'a> Model<'a> {
    pub(super) fn new(problem: &'a Problem<'a>, store: StorePrices) -> Result<Self> {
        let mut codecs = HashMap::new();
        let baselines = space::baselines(problem);
        let mut wanted: Vec<Codec> =
            problem.formats.iter().flat_map(|&format| space::codecs(problem, format)).collect();
        wanted.extend(
            baselines
                .iter()
                .map(|baseline| baseline.layout.codec.clone())
                .chain([format::of(FormatName::Zarr3).default_codec()]),
        );
        for dense in [true, false].into_iter().filter(|&dense| dense || problem.stored_values > 0) {
            let probes = source::probes(&problem.array.data, dense)?;
            for codec in &wanted {
                problem.spec.stop.check()?;
                if let Entry::Vacant(slot) = codecs.entry((dense, codec.clone())) {
                    slot.insert(CodecPrices::measure(codec, &probes)?);
                }
            }
        }
        Ok(Self { problem, store, codecs })
    }

    pub(super) fn chunk_bytes(&self, layout: &Layout) -> u64 {
        self.problem.dtype.bytes(layout.chunks.as_deref().map_or(1, volume))
    }

    /// The share of the size that the codec leaves, and the seconds to decode a byte.
    pub(super) fn codec(&self, layout: &Layout) -> [f64; 2] {
        let prices = self.codecs.get(&(layout.encoding == Encoding::Dense, layout.codec.clone()));
        prices.map_or([1.0, 0.0], |prices| prices.at(self.chunk_bytes(layout)))
    }

    /// Whether other read chunks than the default could pay on this layout.
    pub(super) fn blocks_matter(&self, layout: &Layout) -> bool {
        let merges = layout.format == FormatName::Hdf5 || layout.shards.is_some();
        !self.problem.reader(layout.format).is_native()
            || (merges && (self.store.waits() || self.chunk_bytes(layout) < 64 << 10))
    }

    /// The seconds of one selection.
    fn price(&self, layout: &Layout, cost: &Cost) -> f64 {
        let (reader, store, workers) =
            (self.problem.reader(layout.format), &self.store, self.problem.case.workers as f64);
        let habits = reader.kind.habits;
        let in_flight = self.problem.case.in_flight.min(habits.most_in_flight) as f64;
        let block_s = if layout.shards.is_some() { habits.sharded_block_s } else { habits.block_s };
        // libhdf5 inflates with zlib, which is several times slower than our libdeflate.
        let slower = if !reader.is_native() && layout.codec.compressor == "gzip" { 4.0 } else { 1.0 };
        let copies = if reader.is_native() { 0.0 } else { 2e-10 * cost.wanted_bytes + 5e-11 * cost.decoded_bytes };
        let shared = cost.requests * store.request
            + cost.bytes * store.byte
            + cost.decoded_bytes * self.codec(layout)[1] * slower
            + cost.wanted_bytes * COMPUTE;
        let groups = if habits.block_by_block { cost.blocks.max(1.0) } else { 1.0 };
        let units = (if reader.is_cluster() { cost.blocks } else { cost.chunks.max(cost.requests) } / groups).max(1.0);
        let share = if habits.parallel { (units / workers).ceil() / units } else { 1.0 };
        let working = shared * share + copies + cost.chunks * habits.chunk_s + cost.blocks * block_s + 2e-6;

        let waited = |requests: f64, bytes: f64, in_flight: f64, groups: f64| {
            let waves = (requests / groups / in_flight).ceil() * groups;
            let one_by_one = waves * (store.latency + bytes / requests.max(1.0) / store.bandwidth);
            (one_by_one.max(store.latency * waves.min(groups) + bytes / store.total), waves.max(1.0))
        };
        // libhdf5 walks its index one node after another.
        let index_in_flight = if layout.format == FormatName::Hdf5 { 1.0 } else { in_flight };
        let index = waited(cost.index_requests, cost.index_bytes, index_in_flight, 1.0).0
            + cost.index_requests * 2.0 * store.request
            + cost.index_bytes * 1e-9;
        let (waiting, waves) = waited(cost.requests, cost.bytes, in_flight, groups);
        // Waiting and working overlap, but for the first or the last wave.
        let overlaps = if habits.block_by_block { (waves / groups).max(1.0) } else { waves };
        index + if in_flight > 1.0 { waiting.max(working) + waiting.min(working) / overlaps } else { waiting + working }
    }

    /// The seconds to open a layout, where they count.
    pub(super) fn opening(&self, layout: &Layout) -> f64 {
        let requests = if layout.format == FormatName::Hdf5 { 7.0 } else { 1.0 };
        self.store.latency * requests * if layout.encoding == Encoding::Dense { 1.0 } else { 2.5 }
    }

    /// The seconds and the counts of a job. `effort` is as in [`Imagined`].
    pub(super) fn job(&self, candidate: &Candidate, job: &Job, effort: u64) -> (f64, Cost) {
        let (Problem { shape, dtype, merge_gap, .. }, layout) = (self.problem, &candidate.layout);
        let pointer = &|line| self.problem.pointer(layout.encoding.major().unwrap_or(0), line);
        let array = Imagined {
            layout,
            shape,
            dtype: *dtype,
            share: self.codec(layout)[0],
            pointer,
            merge_gap: *merge_gap,
            effort,
            stop: &self.problem.spec.stop,
        };
        let priced = (effort as usize).max(PRICED_STEPS);
        let first = (job.steps.len() > priced).then(|| Job {
            op: job.op.clone(),
            steps: job.steps[..priced].to_vec(),
            batch: job.batch,
        });
        let steps = cost::steps(&array, first.as_ref().unwrap_or(job), &candidate.block(shape));
        let times = job.steps.len() as f64 / job.steps.len().min(priced) as f64;
        (
            steps.iter().map(|cost| self.price(layout, cost)).sum::<f64>() * times,
            steps.into_iter().sum::<Cost>().times(times),
        )
    }

    /// The logarithm of the overall time.
    pub(super) fn overall(&self, candidate: &Candidate, effort: u64) -> f64 {
        let times = self
            .problem
            .jobs
            .iter()
            .map(|(.., job)| Some(self.job(candidate, job, effort).0 + self.opening(&candidate.layout)));
        self.problem.log_mean(times).unwrap_or(f64::INFINITY)
    }

    /// What a candidate takes, if its codec leaves `share` of the size.
    pub(super) fn footprint(&self, candidate: &Candidate, share: f64) -> Footprint {
        let (problem, layout) = (self.problem, &candidate.layout);
        let dense = layout.encoding == Encoding::Dense;
        let stored = if dense {
            problem.array.whole.clone()
        } else {
            Dims::from_elem((problem.stored_values as f64 * problem.growth) as u64, 1)
        };
        let chunks = layout.chunks.as_ref().map_or(1, |chunk| volume(&grid_shape(&stored, chunk)));
        let padding = layout
            .chunks
            .as_ref()
            .filter(|_| layout.codec.is_none())
            .map_or(1.0, |chunk| chunks as f64 * volume(chunk) as f64 / volume(&stored).max(1) as f64);
        let values = if dense {
            problem.dtype.bytes(volume(&stored)) as f64
        } else {
            problem.bytes(layout.encoding) as f64 * problem.growth
        };
        let entry = if layout.format == FormatName::Hdf5 { 48 } else { 16 * u64::from(layout.shards.is_some()) };
        let objects = layout.objects(&problem.array.whole, stored[0]);

        let (reader, case, chunk) = (problem.reader(layout.format), &problem.case, self.chunk_bytes(layout));
        let block = (problem.bytes(layout.encoding) as f64 * volume(&candidate.block(&problem.shape)) as f64
            / volume(&problem.shape) as f64) as u64;
        let shard = layout.shards.as_deref().map_or(0, |shard| problem.dtype.bytes(volume(shard)));
        let fetched = if self.store.waits() { case.in_flight * (chunk as f64 * share) as u64 } else { 0 };
        // Python's libraries hold a whole block, and may hold a whole shard.
        let memory = fetched
            + if reader.is_native() {
                case.workers * 2 * chunk
            } else if reader.is_cluster() {
                case.workers * 2 * (block + shard.max(chunk))
            } else {
                2 * block + case.workers * shard.max(2 * chunk)
            };
        Footprint {
            bytes: ((values * share * padding) as u64).saturating_add(chunks.saturating_mul(entry)),
            objects,
            memory,
        }
    }
}
