//! Predicts the reads of one dense array, which may also be one of the arrays of a sparse matrix.
//!
//! The *read path* is the code with which our own reader fetches data. It merges nearby byte ranges
//! into one request. To learn how well they merge, we ask it to plan the requests for the first
//! *units* of a read. A unit is a chunk, or in contiguous data a row or a value. The *effort*
//! limits how many units are planned. The other units are taken to merge equally well.
//!
//! A *block* is the part of a selection that one task reads.
//!
//! A selection's *positions* count its selected indices along each axis from 0. A *part* is a box
//! of such positions.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::{ByteSource, Chunked, Dense, Merging, Storage};
use chunkbench_storage::codec::Pipeline;
use chunkbench_storage::store::{ByteSpan, MemoryStore};
use smallvec::smallvec;

use super::index::{ComputedIndex, IndexReads};
use super::{Cost, ModelledArray};

/// The running totals of the units whose requests the read path has planned exactly, and of those
/// requests and their bytes. The cost of all other units is extrapolated from these.
#[derive(Clone, Copy, Default)]
struct Planned {
    units: f64,
    requests: f64,
    bytes: f64,
}

/// Predicts the cost of reading one dense array, selection after selection. It remembers the
/// earlier selections, since they have loaded some of the chunk index and spent some of the effort.
pub(super) struct ReadCounter {
    /// An array with no data behind it, on which the read path plans requests.
    array: Dense,
    /// Counts the reads of the array's chunk index.
    index: IndexReads,
    /// The stored size of a chunk, if there are chunks.
    stored_chunk_bytes: Option<u64>,
    /// Whether several chunks lie in one file or shard, so that they can share a request.
    merges: bool,
    /// Byte ranges that are at most this far apart share a request.
    merge_gap: u64,
    /// How many more units may be planned.
    effort: u64,
    planned: Planned,
}

impl ReadCounter {
    /// Creates a counter for an array with this layout, shape and type. The other settings, such as
    /// the effort, come from `modelled`.
    pub(super) fn new(
        modelled: &ModelledArray,
        layout: Layout,
        shape: &[u64],
        dtype: Dtype,
    ) -> Self {
        let stored_chunk_bytes = layout
            .chunks
            .as_ref()
            .map(|chunk| ((dtype.bytes(volume(chunk)) as f64 * modelled.share) as u64).max(1));
        let storage = match (&layout.chunks, stored_chunk_bytes) {
            (Some(chunk), Some(stored_chunk_bytes)) => {
                let index = Box::new(ComputedIndex {
                    layout: layout.clone(),
                    shape: shape.into(),
                    stored_chunk_bytes,
                });
                Storage::Chunked(Chunked {
                    chunk: chunk.clone(),
                    shard: layout.shards.clone().filter(|_| modelled.merges_in_shards),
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
        let store = Arc::new(MemoryStore::default());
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
        let ModelledArray {
            merge_gap, effort, ..
        } = *modelled;
        Self {
            array,
            index: IndexReads::new(layout, shape, effort),
            stored_chunk_bytes,
            merges,
            merge_gap,
            effort,
            planned: Planned::default(),
        }
    }

    /// Returns how many units a part of a selection has along each axis.
    fn units(&self, selection: &Selection, part: &Region) -> Dims {
        let mut lengths = extent(part);
        match self.array.chunk() {
            Some(chunk) => {
                for (axis, positions) in part.iter().enumerate() {
                    lengths[axis] = selection.0[axis].cell_count(positions.clone(), chunk[axis]);
                }
            }
            // In contiguous data a unit is a whole row of the part, so the last axis has one.
            None => lengths[part.len() - 1] = 1,
        }
        lengths
    }

    /// Plans the requests for one block of `units` units, and adds them to `self.planned`. This
    /// spends that much effort.
    fn plan(&mut self, selection: &Selection, parts: &[Region], units: u64, merging: Merging) {
        self.effort = self.effort.saturating_sub(units);
        self.planned.units += units as f64;
        let requests = self.array.requests(selection, parts, merging);
        for request in requests.unwrap_or_default() {
            if let ByteSource::Store(_, _, ByteSpan::Range(range)) = request.supply {
                self.planned.requests += 1.0;
                self.planned.bytes += (range.end - range.start) as f64;
            }
        }
    }

    /// Returns the cost of a read that has `units` units, and selects `wanted_values` values.
    ///
    /// `before` is `self.planned` as it was before the read, so the difference is what was planned
    /// of this read. The cost of its other units is extrapolated.
    fn cost(&self, units: f64, before: Planned, wanted_values: u64) -> Cost {
        let own = Planned {
            units: self.planned.units - before.units,
            requests: self.planned.requests - before.requests,
            bytes: self.planned.bytes - before.bytes,
        };
        // `example` gives the requests and bytes for each unit, by which the unplanned units are
        // extrapolated. It is the planned portion of this read, or if there is none, all that was
        // planned before.
        let example = if own.units > 0.0 { own } else { self.planned };
        let extrapolate = |total: f64| (units - own.units) * total / example.units.max(1.0);
        let (requests, bytes) = match self.stored_chunk_bytes {
            // With no example at all, each chunk takes one request.
            Some(stored) if example.units == 0.0 => (units, units * stored as f64),
            _ => (
                own.requests + extrapolate(example.requests),
                own.bytes + extrapolate(example.bytes),
            ),
        };
        let (chunks, decoded_bytes) = match self.array.chunk() {
            Some(chunk) => (units, units * self.array.dtype.bytes(volume(chunk)) as f64),
            None => (0.0, bytes),
        };
        Cost {
            requests,
            bytes,
            chunks,
            decoded_bytes,
            wanted_bytes: self.array.dtype.bytes(wanted_values) as f64,
            ..Cost::default()
        }
    }

    /// Counts the reading of a selection in blocks, and returns its cost. Neighbouring chunks of a
    /// shard may be fetched together, but only along the axes from `first_axis` on.
    pub(super) fn count_blocks(
        &mut self,
        selection: &Selection,
        block: &[u64],
        first_axis: usize,
    ) -> Cost {
        let tasks = selection.cell_count(block);
        // From here on, `block` is what is fetched at once. In a shard that may be several of the
        // caller's blocks, whose number is `tasks`.
        let (block, merging) = &self.array.fetch_shape(block, first_axis, self.merge_gap);
        let before = self.planned;
        let blocks = selection.cell_count(block);
        let last = block.len() - 1;
        let units = if let Some(chunk) = self.array.chunk() {
            selection.fetch_count(block, chunk)
        } else {
            let rows = volume(&selection.shape()[..last]);
            let row = &selection.0[last];
            rows.saturating_mul(row.cell_count(0..row.count(), block[last]))
        };
        // Nothing can merge if each block is a single chunk.
        let may_merge = self.merges && (units > blocks || self.stored_chunk_bytes.is_none());
        if may_merge && self.effort > 0 {
            // Only the first `effort` blocks are planned. They form a box, which is made as long as
            // possible along the last axis, then along the one before, and so on.
            let mut first = selection.positions();
            let mut room = self.effort;
            for (axis, positions) in first.iter_mut().enumerate().rev() {
                let pick = &selection.0[axis];
                let cells = pick.cells(positions.clone(), block[axis]);
                positions.end = cells.take(room as usize).last().map_or(0, |cell| cell.end);
                let taken = pick.cell_count(positions.clone(), block[axis]);
                room = (room / taken.max(1)).max(1);
            }
            let effort = self.effort;
            for (_, mut part) in selection.cells(&first, block).iter() {
                // A block with more units than `effort` is shortened, from its first axis on.
                for axis in 0..part.len() {
                    let excess = volume(&self.units(selection, &part)).div_ceil(effort);
                    let len = part[axis].end - part[axis].start;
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

    /// Counts the reading of these ranges as one block, and returns its cost. The array must have
    /// one axis, and the ranges must be in rising order.
    pub(super) fn count_ranges(&mut self, ranges: &[Range<u64>]) -> Cost {
        let before = self.planned;
        let wanted = ranges.iter().map(|range| range.end - range.start).sum();
        let units = self.array.chunk().map_or(wanted, |chunk| {
            let first_chunk = |range: &Range<u64>| range.start / chunk[0];
            let last_chunk = |range: &Range<u64>| (range.end - 1) / chunk[0];
            let touched: u64 = ranges
                .iter()
                .map(|range| last_chunk(range) - first_chunk(range) + 1)
                .sum();
            // A chunk in which one range ends and the next begins is read once.
            let shared = ranges
                .windows(2)
                .filter(|pair| last_chunk(&pair[0]) == first_chunk(&pair[1]))
                .count();
            touched - shared as u64
        });
        // The block is planned whole or not at all. So it may exceed the remaining effort, by a
        // factor of up to 64.
        let is_affordable = self.effort > 0 && units <= self.effort.saturating_mul(64);
        if self.merges && (self.stored_chunk_bytes.is_none() || is_affordable) {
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
