//! Prices a layout's counts. It only has to say which candidates deserve a measurement: measurements
//! correct it, and no figure that the user sees comes from it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use chunkbench_dataset::source;
use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Pick, Selection, grid_shape, linear};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Job, Op};

use super::probe::{CodecPrices, StorePrices};
use crate::cost::{self, Cost, Imagined};
use crate::measure::trials::{Candidate, Footprint, TimingSetup, first_positions, footprint};
use crate::{Result, plan};

/// The selections of a long workload that stand for all of them.
const PRICED_STEPS: usize = 16;
/// How many chunks of a candidate are planned one by one, as in [`Imagined`].
pub(super) const PLANNED_CHUNKS: u64 = 48;
/// The indices of a long list that stand for all of them.
const PRICED_INDICES: u64 = 4096;
/// The block that fsspec fetches for h5py, and how many of those it keeps.
pub(super) const READ_AHEAD_BYTES: u64 = 5 << 20;
const BLOCKS_KEPT: f64 = 32.0;
/// Seconds to make and to store a byte of a copy, and what each of its chunks and objects adds.
const MAKING: f64 = 3e-9;
const WRITING_A_CHUNK: f64 = 2e-5;
const WRITING_AN_OBJECT: f64 = 1.5e-4;
/// Seconds for a library to copy or to store a byte, and to open and close a dataset that it writes to.
const STORING: f64 = 5e-10;
const OPENING_TO_WRITE: f64 = 1e-3;
/// The price of a write that a layout does not allow, which puts it last.
const IMPOSSIBLE_S: f64 = 1e12;
/// Seconds to sum a byte of selected values.
const COMPUTE: f64 = 4e-11;

/// What the model expects of a candidate.
#[derive(Clone, Debug)]
pub(super) struct Prediction {
    /// The seconds of each workload, and their overall mean.
    pub(super) seconds: Vec<f64>,
    pub(super) overall: f64,
    /// What all workloads cost on S3, each times its weight.
    pub(super) dollars: f64,
}

/// How much slower other libraries are at a layout's codec. They use zlib, and we use libdeflate.
fn slowdown(layout: &Layout) -> f64 {
    if layout.codec.stages == [CodecStage::Gzip] {
        4.0
    } else {
        1.0
    }
}

/// The first selections of a job, and how many times as much the whole job is.
fn start_of(job: &Job) -> (Job, f64) {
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

pub(super) struct CostModel<'a> {
    setup: &'a TimingSetup<'a>,
    pub(super) store: StorePrices,
    /// By whether the layout is dense, and its codec.
    codecs: HashMap<(bool, Codec), CodecPrices>,
    /// What is priced of each workload.
    jobs: Vec<(Job, f64)>,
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
            let probes = source::probes(&setup.array.data, dense)?;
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

    /// The share of the size that the codec leaves, and the seconds to decode a byte and to encode one.
    pub(super) fn codec(&self, layout: &Layout) -> [f64; 3] {
        let prices = self
            .codecs
            .get(&(layout.encoding == Encoding::Dense, layout.codec.clone()));
        prices.map_or([1.0, 0.0, 0.0], |prices| {
            prices.at(self.setup.chunk_bytes(layout))
        })
    }

    /// A candidate's footprint, with the compression that its codec's probe showed.
    pub(super) fn footprint(&self, candidate: &Candidate) -> Footprint {
        footprint(self.setup, candidate, self.codec(&candidate.layout)[0])
    }

    /// About the most seconds that making, writing and checking all of a layout takes.
    pub(super) fn writing_s(&self, layout: &Layout) -> f64 {
        let (setup, [share, decoding, encoding]) = (self.setup, self.codec(layout));
        let (bytes, objects) = (
            setup.bytes(layout.encoding) as f64,
            layout.objects(&setup.shape, setup.stored_values),
        );
        let making = if layout.encoding == Encoding::Dense && setup.stored_values == 0 {
            MAKING
        } else {
            3.0 * MAKING
        };
        let each_byte =
            making + 1.5 * (decoding + encoding) / chunkbench_storage::host::cores() as f64;
        let (chunks, is_server) = (
            bytes / setup.chunk_bytes(layout).max(1024) as f64,
            setup.stores.stores.iter().any(StoreUrl::is_remote),
        );
        let sending = if is_server {
            2.0 * (bytes * share / self.store.bandwidth + objects as f64 * self.store.latency / 8.0)
        } else {
            0.0
        };
        bytes * each_byte + chunks * WRITING_A_CHUNK + objects as f64 * WRITING_AN_OBJECT + sending
    }

    /// Whether other read chunks than the default could pay on this layout.
    pub(super) fn blocks_matter(&self, layout: &Layout) -> bool {
        let merges = layout.format.features().one_file || layout.shards.is_some();
        !self.setup.reader(layout.format).is_native()
            || (merges && (self.store.waits() || self.setup.chunk_bytes(layout) < 64 << 10))
    }

    /// The seconds of one selection.
    fn price(&self, candidate: &Candidate, cost: &Cost) -> f64 {
        let (layout, uses_dask) = (&candidate.layout, candidate.uses_dask(self.setup));
        let (reader, store, workers) = (
            self.setup.reader(layout.format),
            &self.store,
            self.setup.case.workers as f64,
        );
        let habits = reader.habits(layout.format, candidate.read_chunks.as_ref());
        let in_flight = self.setup.case.in_flight.min(habits.most_in_flight) as f64;
        let block_s = if layout.shards.is_some() {
            habits.sharded_block_s
        } else {
            habits.block_s
        };
        let slower = if reader.is_native() {
            1.0
        } else {
            slowdown(layout)
        };
        let copies = if reader.is_native() {
            0.0
        } else {
            2e-10 * cost.wanted_bytes + 5e-11 * cost.decoded_bytes
        };
        let shared = cost.requests * store.request
            + cost.bytes * store.byte
            + cost.decoded_bytes * self.codec(layout)[1] * slower
            + cost.wanted_bytes * COMPUTE;
        let groups = if habits.block_by_block {
            cost.blocks.max(1.0)
        } else {
            1.0
        };
        let units = (if uses_dask {
            cost.blocks
        } else {
            cost.chunks.max(cost.requests)
        } / groups)
            .max(1.0);
        let share = if habits.parallel {
            (units / workers).ceil() / units
        } else {
            1.0
        };
        let working =
            shared * share + copies + cost.chunks * habits.chunk_s + cost.blocks * block_s + 2e-6;

        if self.setup.reads_ahead(layout.format) {
            return working;
        }
        let waited = |requests: f64, bytes: f64, in_flight: f64, groups: f64| {
            let waves = (requests / groups / in_flight).ceil() * groups;
            let one_by_one = waves * (store.latency + bytes / requests.max(1.0) / store.bandwidth);
            (
                one_by_one.max(store.latency * waves.min(groups) + bytes / store.total),
                waves.max(1.0),
            )
        };
        // libhdf5 walks its index one node after another.
        let index_in_flight = if layout.format.features().one_file {
            1.0
        } else {
            in_flight
        };
        let index = waited(cost.index_requests, cost.index_bytes, index_in_flight, 1.0).0
            + cost.index_requests * 2.0 * store.request
            + cost.index_bytes * 1e-9;
        let (waiting, waves) = waited(cost.requests, cost.bytes, in_flight, groups);
        // Waiting and working overlap, but for the first or the last wave.
        let overlaps = if habits.block_by_block {
            (waves / groups).max(1.0)
        } else {
            waves
        };
        index
            + if in_flight > 1.0 {
                waiting.max(working) + waiting.min(working) / overlaps
            } else {
                waiting + working
            }
    }

    /// The requests and the bytes that open a layout.
    fn opening(&self, layout: &Layout) -> [f64; 2] {
        let requests = match (layout.format, layout.hdf5_page) {
            (format, _) if self.setup.reads_ahead(format) => 1.0,
            (FormatName::Hdf5, Some(page)) => return [2.0, page as f64],
            (FormatName::Hdf5, None) => 7.0,
            _ => 1.0,
        };
        [
            requests
                * if layout.encoding == Encoding::Dense {
                    1.0
                } else {
                    2.5
                },
            0.0,
        ]
    }

    /// The requests and the bytes of a reader that fetches whole blocks of a file, and keeps some.
    fn blocks_ahead(&self, layout: &Layout, job: &Job, costs: &[Cost], times: f64) -> [f64; 2] {
        let (setup, block) = (self.setup, READ_AHEAD_BYTES as f64);
        let file = setup.bytes(layout.encoding) as f64 * self.codec(layout)[0];
        // The share of the file that lies between a selection's first chunk and its last.
        let spanned = |step: &Selection| {
            let single = Dims::from_elem(1, setup.shape.len());
            let (chunk, bounds) = (
                layout
                    .chunks
                    .as_ref()
                    .filter(|_| layout.encoding == Encoding::Dense),
                step.bounds(&step.positions()),
            );
            let (chunk, major) = (chunk.unwrap_or(&single), layout.encoding.major());
            let grid = grid_shape(&setup.shape, chunk);
            let place = |at: &dyn Fn(usize) -> u64| {
                linear(
                    &(0..grid.len())
                        .map(|axis| at(axis) / chunk[axis])
                        .collect::<Dims>(),
                    &grid,
                )
            };
            match major {
                Some(major) => {
                    (bounds[major].end - bounds[major].start) as f64 / setup.shape[major] as f64
                }
                None => {
                    (place(&|axis| bounds[axis].end - 1) - place(&|axis| bounds[axis].start) + 1)
                        as f64
                        / volume(&grid) as f64
                }
            }
        };
        let steps = job.steps.iter().filter(|step| volume(&step.shape()) > 0);
        let of_step = |(step, cost): (&Selection, &Cost)| {
            (cost.requests + cost.bytes / block).min(spanned(step) * file / block + 1.0)
        };
        let (touched, all) = (
            steps.zip(costs).map(of_step).sum::<f64>() * times,
            (file / block).ceil(),
        );
        let fetched = if all <= BLOCKS_KEPT {
            all * (1.0 - (1.0 - 1.0 / all).powf(touched))
        } else {
            touched
        };
        [fetched, fetched * block.min(file)]
    }

    /// The seconds of a job that writes. An append decodes and encodes the chunks that it touches, and stores their shards whole.
    fn price_write(&self, layout: &Layout, job: &Job) -> f64 {
        let (setup, [share, decoding, encoding]) = (self.setup, self.codec(layout));
        let (Ok(()), Some(chunk)) = (plan::can_write(job, layout), &layout.chunks) else {
            let is_plain = layout.encoding == Encoding::Dense && job.op == Op::WriteAll;
            return if is_plain {
                setup.bytes(Encoding::Dense) as f64 * STORING
            } else {
                IMPOSSIBLE_S
            };
        };
        let (habits, unit) = (
            setup.reader(layout.format).habits(layout.format, None),
            layout.shards.as_ref().unwrap_or(chunk),
        );
        let workers = if habits.parallel {
            setup.case.workers as f64
        } else {
            1.0
        };
        let coding = (encoding
            + if job.op == Op::WriteAll {
                0.0
            } else {
                decoding
            })
            * slowdown(layout)
            / workers;
        let per_object = if layout.format.features().one_file {
            0.0
        } else {
            WRITING_AN_OBJECT + habits.block_s
        };
        let per_chunk =
            setup.chunk_bytes(layout) as f64 * (coding + STORING) + 2.0 * habits.chunk_s;
        let per_unit = setup.dtype.bytes(volume(unit)) as f64 * share * STORING + per_object;
        let price = |step: &Selection| {
            OPENING_TO_WRITE
                + step.cell_count(chunk) as f64 * per_chunk
                + step.cell_count(unit) as f64 * per_unit
        };
        job.steps.iter().map(price).sum()
    }

    /// `effort` is as in [`Imagined`].
    pub(super) fn predict(&self, candidate: &Candidate, effort: u64) -> Prediction {
        let (setup, layout, store) = (self.setup, &candidate.layout, &self.store);
        let array = Imagined {
            layout,
            shape: &setup.shape,
            dtype: setup.dtype,
            share: self.codec(layout)[0],
            pointer: &|line| setup.pointer(layout.encoding.major().unwrap_or(0), line),
            merge_gap: setup.merge_gap,
            merges_in_shards: setup.reader(layout.format).is_native() && setup.is_remote(),
            effort,
            stop: setup.stop,
        };
        let one_by_one = |[requests, bytes]: [f64; 2]| {
            requests * store.latency + bytes / store.bandwidth.min(store.total)
        };
        let (opening, mut seconds, mut dollars) = (self.opening(layout), Vec::new(), 0.0);
        for ((job, times), read) in self.jobs.iter().zip(&setup.workloads) {
            if job.op.writes() {
                seconds.push(self.price_write(layout, job) * times);
                continue;
            }
            // Dask cuts even a batch into its blocks, and other libraries are left a selection whole unless blocks are given.
            let (reader, is_part) = (
                setup.reader(layout.format),
                job.steps[0].shape() != setup.shape,
            );
            let is_cut = candidate
                .read_chunks
                .as_ref()
                .is_some_and(|asked| asked.shape().is_some());
            let is_one_read = reader.is_python() && job.op == Op::Total && is_part && !is_cut;
            let batch = !candidate.uses_dask(setup) && (job.batch || is_one_read);
            let as_read = (batch != job.batch).then(|| Job {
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
                .map(|cost| self.price(candidate, cost))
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
