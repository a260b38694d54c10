//! The memory that a plan will take, by arithmetic, so that too much is refused before it is allocated.
//!
//! It counts what grows with a setting. The read path has checks of its own for what only the data can tell.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{DEFAULT_WINDOWS, Workload};
use chunkbench_storage::array::{AHEAD_BYTES, BYTES_PER_PIECE};

use crate::source_array::ArrayFacts;

/// While a sparse matrix is converted, it is held in both encodings, and each has a few lists with an entry for every line.
const BYTES_PER_LINE: u64 = 24;

fn chunk_bytes(layout: &Layout, dtype: Dtype) -> u64 {
    layout
        .chunks
        .as_deref()
        .map_or(0, |chunk| dtype.bytes(volume(chunk)))
}

/// The selections of a workload, which the plan, the check and the reader each hold.
pub(super) fn to_select(workload: &Workload, shape: &[u64]) -> u64 {
    let step = (size_of::<Selection>() + shape.len() * size_of::<Pick>()) as u64;
    3 * match *workload {
        Workload::Window(_, boxes) | Workload::Tile(_, boxes) => {
            boxes.unwrap_or(DEFAULT_WINDOWS) * step
        }
        Workload::Sweep(.., boxes) => boxes * step,
        Workload::Take(axis, indices) => 8 * indices.min(shape.get(axis).copied().unwrap_or(0)),
        Workload::Append(_, steps) => steps * step,
        _ => step,
    }
}

/// Where the lines of a sparse layout start, whatever its chunks.
pub(super) fn to_list_lines(shape: &[u64]) -> u64 {
    volume(&[BYTES_PER_LINE, shape.iter().sum()])
}

/// Writing a layout and reading it back: a chunk as values, padded, and encoded.
pub(super) fn to_write(layout: &Layout, array: &ArrayFacts) -> u64 {
    let lines = if layout.encoding == Encoding::Dense {
        0
    } else {
        to_list_lines(&array.shape)
    };
    let bytes = if layout.encoding == Encoding::Dense {
        array.bytes(true)
    } else {
        array.bytes(false)
    };
    [
        volume(&[3, chunk_bytes(layout, array.dtype)]),
        lines,
        ArrayFacts::to_list_slabs(bytes),
    ]
    .into_iter()
    .fold(0, u64::saturating_add)
}

/// How one selection is read.
pub(super) struct Reading<'a> {
    pub(super) layout: &'a Layout,
    pub(super) dtype: Dtype,
    pub(super) selection: &'a Selection,
    pub(super) block: &'a [u64],
    pub(super) workers: u64,
    /// The requests that are fetched ahead of the workers.
    pub(super) ahead: u64,
    /// Whether the reader makes an array of each block, as libraries do.
    pub(super) holds_blocks: bool,
    /// Whether it works on several blocks at once.
    pub(super) overlaps_blocks: bool,
}

impl Reading<'_> {
    pub(super) fn bytes(&self) -> u64 {
        let (selection, chunk) = (self.selection, chunk_bytes(self.layout, self.dtype));
        if self.layout.encoding != Encoding::Dense {
            // How many chunks and values a block of lines has is in `indptr`.
            return volume(&[2, chunk]);
        }
        let lengths: Dims = selection
            .shape()
            .iter()
            .zip(self.block)
            .map(|(&all, &block)| all.min(block))
            .collect();
        let blocks = if self.overlaps_blocks {
            selection.cell_count(self.block).min(self.workers)
        } else {
            1
        };
        let (fetches, pieces) = self.layout.chunks.as_ref().map_or((0, 0), |chunk| {
            let fetches = selection.fetch_count(self.block, chunk);
            (fetches, fetches / selection.cell_count(self.block).max(1))
        });
        let block = if self.holds_blocks {
            self.dtype.bytes(volume(&lengths))
        } else {
            volume(&[pieces, BYTES_PER_PIECE])
        };
        // A worker holds a chunk as it is stored, and decoded unless that is the same.
        let copies = 1 + u64::from(!self.layout.codec.is_none());
        // Fetching pauses once enough is waiting, but the requests that are under way still arrive.
        let waiting = volume(&[fetches.saturating_sub(self.workers).min(self.ahead), chunk]);
        [
            volume(&[blocks, block]),
            volume(&[fetches.min(self.workers), copies, chunk]),
            waiting,
        ]
        .into_iter()
        .fold(
            if waiting > 0 { AHEAD_BYTES as u64 } else { 0 },
            u64::saturating_add,
        )
    }
}
