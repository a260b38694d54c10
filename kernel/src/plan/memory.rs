//! Estimates the memory that a plan needs, so that a case that needs too much is refused before it
//! allocates anything.
//!
//! The estimates count only what grows with a setting. The read path has checks of its own for what
//! depends on the data. A *line* is a row or a column of a sparse matrix.
//!
//! A *case* is one thing to time, such as h5py summing a local HDF5 file with chunks of 256x1024. A
//! *plan* is the list of all cases. A *workload* is a pattern of reads, such as a sum over the
//! whole array. The *read path* is the code of our own reader, `native`.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{DEFAULT_WINDOWS, Workload};
use chunkbench_storage::array::{AHEAD_BYTES, BYTES_PER_PIECE};

use crate::measured_array::ArrayFacts;

/// The bytes of memory for each line while a sparse matrix is converted. The matrix is then held in
/// both encodings, and each has a few lists with an entry for every line.
const BYTES_PER_LINE: u64 = 24;

/// Returns the uncompressed size of a chunk, or 0 for a contiguous layout.
fn chunk_bytes(layout: &Layout, dtype: Dtype) -> u64 {
    layout
        .chunks
        .as_deref()
        .map_or(0, |chunk| dtype.bytes(volume(chunk)))
}

/// Returns the bytes of memory that it takes to list every selection of a workload, on an array of
/// this shape. A workload of many windows has a selection for each.
pub(super) fn selections_bytes(workload: &Workload, shape: &[u64]) -> u64 {
    let selection_bytes = (size_of::<Selection>() + shape.len() * size_of::<Pick>()) as u64;
    let one_copy = match *workload {
        Workload::Window(_, boxes) | Workload::Tile(_, boxes) => {
            boxes.unwrap_or(DEFAULT_WINDOWS) * selection_bytes
        }
        Workload::Sweep(.., boxes) => boxes * selection_bytes,
        // This is one selection, which lists its indices in 8 bytes each.
        Workload::Take(axis, indices) => 8 * indices.min(shape.get(axis).copied().unwrap_or(0)),
        Workload::Runs(_, length, runs) => 8 * length * runs,
        Workload::Append(_, steps) => steps * selection_bytes,
        _ => selection_bytes,
    };
    // The plan, the check of the values and the reader each hold a copy.
    3 * one_copy
}

/// Returns the bytes of memory for the lists that say where each line of a sparse matrix starts.
/// Both the rows and the columns count. The layout's chunks make no difference.
pub(super) fn line_offsets_bytes(shape: &[u64]) -> u64 {
    volume(&[BYTES_PER_LINE, shape.iter().sum()])
}

/// Returns the memory for writing a layout and reading it back.
pub(super) fn writing_bytes(layout: &Layout, array: &ArrayFacts) -> u64 {
    let is_dense = layout.encoding == Encoding::Dense;
    // A chunk is held three times: as values, padded, and encoded.
    let chunks = chunk_bytes(layout, array.dtype).saturating_mul(3);
    let lines = if is_dense {
        0
    } else {
        line_offsets_bytes(&array.shape)
    };
    // The array is streamed in pieces called slabs, and the list of those grows with the array.
    let slabs = ArrayFacts::slab_list_bytes(array.bytes(is_dense));
    chunks.saturating_add(lines).saturating_add(slabs)
}

/// The facts that decide how much memory a reader needs to read one selection.
pub(super) struct SelectionRead<'a> {
    pub(super) layout: &'a Layout,
    pub(super) dtype: Dtype,
    pub(super) selection: &'a Selection,
    /// The shape of a *block*, the part of the selection that one read call asks for.
    pub(super) block: &'a [u64],
    /// How many threads read at once.
    pub(super) workers: u64,
    /// How many requests may be under way for chunks that no worker has started on yet.
    pub(super) requests_ahead: u64,
    /// Whether the reader allocates an array for each block. Libraries do, and our own reader
    /// `native` does not.
    pub(super) allocates_blocks: bool,
    /// Whether the reader works on several blocks at once.
    pub(super) overlaps_blocks: bool,
}

impl SelectionRead<'_> {
    /// Returns the bytes of memory that the read needs at its peak. For a dense array this is the
    /// sum of the blocks being read, the chunks being decoded, and the chunks that wait to be
    /// decoded.
    ///
    /// `volume` is used here to multiply numbers, since it saturates and cannot overflow.
    pub(super) fn bytes(&self) -> u64 {
        let selection = self.selection;
        let chunk = chunk_bytes(self.layout, self.dtype);
        if self.layout.encoding != Encoding::Dense {
            // The size of a sparse block depends on `indptr`, which is data, so only a chunk of
            // values and one of indices are counted.
            return volume(&[2, chunk]);
        }
        let block_shape: Dims = selection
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
        // How many chunks are fetched in all. A chunk counts once for each block that touches it.
        let fetches = self
            .layout
            .chunks
            .as_ref()
            .map_or(0, |chunk| selection.fetch_count(self.block, chunk));
        let block_bytes = if self.allocates_blocks {
            self.dtype.bytes(volume(&block_shape))
        } else {
            // `native` holds only a list of the chunks that a block touches.
            let chunks_in_block = fetches / selection.cell_count(self.block).max(1);
            volume(&[chunks_in_block, BYTES_PER_PIECE])
        };
        let in_blocks = volume(&[blocks, block_bytes]);

        // A worker holds a chunk as it is stored, and a decoded copy if there is a codec.
        let copies = if self.layout.codec.is_none() { 1 } else { 2 };
        let in_workers = volume(&[fetches.min(self.workers), copies, chunk]);

        // Fetching pauses once `AHEAD_BYTES` are waiting, but the requests that are under way still
        // arrive.
        let under_way = fetches
            .saturating_sub(self.workers)
            .min(self.requests_ahead);
        let mut waiting = volume(&[under_way, chunk]);
        if waiting > 0 {
            waiting = waiting.saturating_add(AHEAD_BYTES as u64);
        }
        in_blocks.saturating_add(in_workers).saturating_add(waiting)
    }
}
