//! What `native` reads for a job on a layout, by arithmetic: nothing is written or fetched.
//!
//! Requests are planned by the read path itself, on an array whose chunks have computed addresses.
//! The counts are exact where every chunk has the same stored size, or where nothing can merge.

mod index;

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Job, Op};
use chunkbench_storage::array::{Chunked, Dense, Merging, Storage, Supply, batches};
use chunkbench_storage::codec::Pipeline;
use chunkbench_storage::store::{Memory, Span};
use smallvec::smallvec;

use crate::Stop;
use crate::compute::BAND_BYTES;
use index::{Addresses, IndexReads};

/// From this effort on, the batches of a sparse matrix are worked out line by line.
const LINE_BY_LINE_EFFORT: u64 = 1024;

/// An array that need not exist.
#[derive(Clone, Copy)]
pub(crate) struct Imagined<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) shape: &'a [u64],
    pub(crate) dtype: Dtype,
    /// A chunk's stored size over its decoded size.
    pub(crate) share: f64,
    /// For a sparse layout: how many values are stored before a line.
    pub(crate) pointer: &'a (dyn Fn(u64) -> u64 + Sync),
    pub(crate) merge_gap: u64,
    /// Whether blocks that are neighbouring chunks of a shard share requests, as they do for `native` where reads wait.
    pub(crate) merges_in_shards: bool,
    /// How many chunks to plan one by one. The rest are taken to merge as those did.
    pub(crate) effort: u64,
    /// Once a stop is asked for, the remaining selections are left out, and the counts are of no use.
    pub(crate) stop: &'a Stop,
}

/// Counts are fractions where they are extrapolated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    /// Requests for values, and their bytes, gaps included.
    pub(crate) requests: f64,
    pub(crate) bytes: f64,
    /// Requests for chunk indexes and for `indptr`, and their bytes.
    pub(crate) index_requests: f64,
    pub(crate) index_bytes: f64,
    /// Chunks that are decoded, and their decoded size.
    pub(crate) chunks: f64,
    pub(crate) decoded_bytes: f64,
    /// The size of the stored values that are asked for.
    pub(crate) wanted_bytes: f64,
    pub(crate) blocks: f64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.index_requests += other.index_requests;
        self.index_bytes += other.index_bytes;
        self.chunks += other.chunks;
        self.decoded_bytes += other.decoded_bytes;
        self.wanted_bytes += other.wanted_bytes;
        self.blocks += other.blocks;
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut total = Self::default();
        costs.for_each(|cost| total += cost);
        total
    }
}

impl Cost {
    /// The cost of doing it this many times, with the indexes read once.
    pub(crate) fn times(self, times: f64) -> Self {
        let Self {
            requests,
            bytes,
            chunks,
            decoded_bytes,
            wanted_bytes,
            blocks,
            ..
        } = self;
        let [requests, bytes, chunks, decoded_bytes, wanted_bytes, blocks] =
            [requests, bytes, chunks, decoded_bytes, wanted_bytes, blocks]
                .map(|count| count * times);
        Self {
            requests,
            bytes,
            chunks,
            decoded_bytes,
            wanted_bytes,
            blocks,
            ..self
        }
    }

    /// What a sample's `requests` would be.
    pub(crate) fn all_requests(&self) -> f64 {
        self.requests + self.index_requests
    }

    /// What a sample's `bytes_read` would be.
    pub(crate) fn all_bytes(&self) -> f64 {
        self.bytes + self.index_bytes
    }
}

/// The cost of each selection that a job reads, in order.
pub(crate) fn steps(array: &Imagined, job: &Job, block: &[u64]) -> Vec<Cost> {
    let one_block = Dims::from_elem(u64::MAX, block.len());
    let block = if job.batch { &one_block } else { block };
    let second_pass = match job.op {
        Op::Normalize { vars, .. } => {
            let rows = &job.steps[0].0[0];
            let too_tall = array.layout.encoding == Encoding::Dense
                && array.dtype.bytes(block[0].min(rows.count()) * vars) > BAND_BYTES;
            (too_tall || array.layout.encoding == Encoding::Csc)
                .then(|| Selection(vec![rows.clone(), (0..vars).into()]))
        }
        _ => None,
    };
    let selections = job
        .steps
        .iter()
        .chain(&second_pass)
        .filter(|selection| volume(&selection.shape()) > 0);
    let selections = selections.take_while(|_| array.stop.check().is_ok());
    let Some(major) = array.layout.encoding.major() else {
        let mut counter = Counter::new(array, array.layout.clone(), array.shape, array.dtype);
        // Normalising in one pass goes a band of rows at a time.
        let first_axis =
            usize::from(matches!(job.op, Op::Normalize { .. }) && second_pass.is_none());
        return selections
            .map(|selection| counter.blocks(selection, block, first_axis))
            .collect();
    };

    let (lines, stored) = (array.shape[major], (array.pointer)(array.shape[major]));
    let index_type = if i32::try_from(stored).is_ok() {
        Dtype::I32
    } else {
        Dtype::I64
    };
    let part = |layout, len: u64, dtype| Counter::new(array, layout, &[len.max(1)], dtype);
    let mut parts =
        [array.dtype, index_type].map(|dtype| part(array.layout.of_values(stored), stored, dtype));
    let pointers = part(array.layout.of_part(lines + 1), lines + 1, index_type)
        .ranges(std::slice::from_ref(&(0..lines + 1)));
    let mut opening = Some(Cost {
        index_requests: pointers.all_requests(),
        index_bytes: pointers.all_bytes(),
        ..Cost::default()
    });
    let step = |selection: &Selection| {
        let (pick, mut cost) = (&selection.0[major], opening.take().unwrap_or_default());
        let across = selection.0[1 - major].count() as f64 / array.shape[1 - major] as f64;
        // Normalising needs whole lines, except in the first pass over CSC, which only sums the rows.
        let whole_lines = matches!(job.op, Op::Normalize { .. })
            && (major == 0 || !std::ptr::eq(selection, &raw const job.steps[0]));
        let unit = array
            .layout
            .of_values(stored)
            .chunks
            .map_or(1, |chunk| chunk[0]);
        let unit = (!whole_lines && array.effort >= LINE_BY_LINE_EFFORT).then_some(unit);
        cost.blocks = pick.cell_count(0..pick.count(), block[major]) as f64;
        for batch in batches(pick, block[major], unit, array.pointer) {
            let elements = batch.ranges(pick, array.pointer);
            let read: Cost = parts.iter_mut().map(|part| part.ranges(&elements)).sum();
            cost += Cost {
                wanted_bytes: read.wanted_bytes * across,
                ..read
            };
        }
        cost
    };
    selections.map(step).collect()
}

/// Counts the reads of one dense array.
struct Counter {
    array: Dense,
    index: IndexReads,
    /// The stored size of a chunk, if there are chunks.
    stored: Option<u64>,
    /// Whether chunks can share a request.
    merges: bool,
    merge_gap: u64,
    effort: u64,
    /// Of what was planned one by one: the units (chunks, or values), the requests and the bytes.
    planned: [f64; 3],
}

impl Counter {
    fn new(imagined: &Imagined, layout: Layout, shape: &[u64], dtype: Dtype) -> Self {
        let stored = layout
            .chunks
            .as_ref()
            .map(|chunk| ((dtype.bytes(volume(chunk)) as f64 * imagined.share) as u64).max(1));
        let storage = match (&layout.chunks, stored) {
            (Some(chunk), Some(stored)) => {
                let index = Box::new(Addresses {
                    layout: layout.clone(),
                    shape: shape.into(),
                    stored,
                });
                Storage::Chunked(Chunked {
                    chunk: chunk.clone(),
                    shard: layout.shards.clone().filter(|_| imagined.merges_in_shards),
                    strides: Dims::new(),
                    index,
                    decoder: Box::new(Pipeline::default()),
                })
            }
            _ => Storage::Contiguous {
                key: "".into(),
                offset: 0,
                pipeline: Pipeline::default(),
            },
        };
        let store = Arc::new(Memory::default());
        let array = Dense {
            name: String::new(),
            shape: shape.into(),
            dtype,
            store,
            storage,
            fill: None,
            fallback: None,
            counted: true,
        };
        let merges = layout.format.features().one_file || layout.shards.is_some();
        let Imagined {
            merge_gap, effort, ..
        } = *imagined;
        Self {
            array,
            index: IndexReads::new(layout, shape, effort),
            stored,
            merges,
            merge_gap,
            effort,
            planned: [0.0; 3],
        }
    }

    /// The units of a block: its chunks, or for contiguous data its rows.
    fn units(&self, selection: &Selection, part: &Region) -> Dims {
        let mut lengths = extent(part);
        match self.array.chunk() {
            Some(chunk) => (0..part.len()).for_each(|axis| {
                lengths[axis] = selection.0[axis].cell_count(part[axis].clone(), chunk[axis])
            }),
            None => lengths[part.len() - 1] = 1,
        }
        lengths
    }

    /// Plans one block, and notes how its `units` merged.
    fn plan(&mut self, selection: &Selection, parts: &[Region], units: u64, merging: Merging) {
        self.effort = self.effort.saturating_sub(units);
        self.planned[0] += units as f64;
        for request in self
            .array
            .requests(selection, parts, merging)
            .unwrap_or_default()
        {
            if let Supply::Store(_, _, Span::Range(range)) = request.supply {
                self.planned[1] += 1.0;
                self.planned[2] += (range.end - range.start) as f64;
            }
        }
    }

    /// The cost of `units`, of which those since `before` were planned.
    fn cost(&self, units: f64, before: [f64; 3], wanted: u64) -> Cost {
        let own: [f64; 3] = std::array::from_fn(|place| self.planned[place] - before[place]);
        let like = if own[0] > 0.0 { own } else { self.planned };
        let [requests, bytes] = match self.stored {
            Some(stored) if like[0] == 0.0 => [units, units * stored as f64],
            _ => [1, 2].map(|place| own[place] + (units - own[0]) * like[place] / like[0].max(1.0)),
        };
        let (chunks, decoded_bytes) = self.array.chunk().map_or((0.0, bytes), |chunk| {
            (units, units * self.array.dtype.bytes(volume(chunk)) as f64)
        });
        Cost {
            requests,
            bytes,
            chunks,
            decoded_bytes,
            wanted_bytes: self.array.dtype.bytes(wanted) as f64,
            ..Cost::default()
        }
    }

    /// A selection that is read in blocks. `first_axis` is as in [`Dense::together`].
    fn blocks(&mut self, selection: &Selection, block: &[u64], first_axis: usize) -> Cost {
        let tasks = selection.cell_count(block);
        let (block, merging) = &self.array.together(block, first_axis, self.merge_gap);
        let (before, blocks, last) = (self.planned, selection.cell_count(block), block.len() - 1);
        let units = match self.array.chunk() {
            Some(chunk) => selection.fetch_count(block, chunk),
            None => volume(&selection.shape()[..last]).saturating_mul(
                selection.0[last].cell_count(0..selection.0[last].count(), block[last]),
            ),
        };
        if self.merges && self.effort > 0 && (units > blocks || self.stored.is_none()) {
            // The first blocks stand for the rest, and a huge block is cut from its first axis on.
            let mut first = selection.positions();
            let mut room = self.effort;
            for (axis, positions) in first.iter_mut().enumerate().rev() {
                positions.end = selection.0[axis]
                    .cells(positions.clone(), block[axis])
                    .take(room as usize)
                    .last()
                    .map_or(0, |cell| cell.end);
                room = (room
                    / selection.0[axis]
                        .cell_count(positions.clone(), block[axis])
                        .max(1))
                .max(1);
            }
            let effort = self.effort;
            for (_, mut part) in selection.cells(&first, block).iter() {
                for axis in 0..part.len() {
                    let (excess, len) = (
                        volume(&self.units(selection, &part)).div_ceil(effort),
                        part[axis].end - part[axis].start,
                    );
                    part[axis].end = part[axis].start + len.div_ceil(excess);
                }
                let units = volume(&self.units(selection, &part));
                self.plan(selection, &[part], units, *merging);
                if self.effort == 0 {
                    break;
                }
            }
        }
        let (index_requests, index_bytes) = self.index.load(std::slice::from_ref(selection));
        Cost {
            index_requests,
            index_bytes,
            blocks: tasks as f64,
            ..self.cost(units as f64, before, volume(&selection.shape()))
        }
    }

    /// Rising ranges of an array with one axis, which are read as one block.
    fn ranges(&mut self, ranges: &[Range<u64>]) -> Cost {
        let (before, wanted) = (
            self.planned,
            ranges.iter().map(|range| range.end - range.start).sum(),
        );
        let units = self.array.chunk().map_or(wanted, |chunk| {
            let shared = ranges
                .windows(2)
                .filter(|pair| (pair[0].end - 1) / chunk[0] == pair[1].start / chunk[0])
                .count() as u64;
            ranges
                .iter()
                .map(|range| (range.end - 1) / chunk[0] - range.start / chunk[0] + 1)
                .sum::<u64>()
                - shared
        });
        if self.merges
            && (self.stored.is_none()
                || (self.effort > 0 && units <= self.effort.saturating_mul(64)))
        {
            let parts: Vec<Region> = ranges
                .iter()
                .map(|range| smallvec![range.clone()])
                .collect();
            self.plan(
                &Selection::all(&self.array.shape),
                &parts,
                units,
                Merging::across(self.merge_gap),
            );
        }
        let selections: Vec<Selection> = ranges
            .iter()
            .map(|range| Selection(vec![range.clone().into()]))
            .collect();
        let (index_requests, index_bytes) = self.index.load(&selections);
        Cost {
            index_requests,
            index_bytes,
            ..self.cost(units as f64, before, wanted)
        }
    }
}
