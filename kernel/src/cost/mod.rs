//! Predicts the requests and the bytes that our own reader, `native`, needs for a workload on a
//! layout. Nothing is written or fetched.
//!
//! The real read path plans the requests, on an array whose chunks have computed addresses. The
//! counts are exact where every chunk has the same stored size, or where no requests can merge.
//!
//! A *job* is a workload resolved on an array: a list of selections to read. A *block* is the part
//! of a selection that one task reads. A *line* is a row of a CSR matrix, or a column of a CSC
//! matrix. *Normalising* is the workload that scales each row to a target total, and then sums
//! `log1p` of the first columns.
//!
//! The *read path* is the code with which `native` fetches data. It *merges* byte ranges that lie
//! close together into one request. A *layout* is the way an array is stored: its format, chunks,
//! shards and codec. A *batch job* reads each of its selections at once, so that each chunk of a
//! selection is fetched only once.

mod counter;
mod index;

use std::ops::AddAssign;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::Selection;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::array::batches;

use crate::Stop;
use crate::compute::BAND_BYTES;
use counter::ReadCounter;

/// The least `effort` at which a sparse matrix's large blocks are cut at chunk boundaries, as the
/// read path cuts them. Finding the cuts means looking at single lines, which takes time.
const LINE_BY_LINE_EFFORT: u64 = 1024;

/// An array in a layout, described well enough to predict reads of it. It need not exist.
#[derive(Clone, Copy)]
pub(crate) struct ModelledArray<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) shape: &'a [u64],
    pub(crate) dtype: Dtype,
    /// A chunk's stored size divided by its decoded size, such as 0.25 if compression saves three
    /// quarters.
    pub(crate) share: f64,
    /// For a sparse layout, returns how many values are stored before a line, as `indptr` does.
    pub(crate) pointer: &'a (dyn Fn(u64) -> u64 + Sync),
    /// Byte ranges that are at most this far apart share a request.
    pub(crate) merge_gap: u64,
    /// Whether neighbouring chunks of a shard share requests even if each is a block of its own.
    /// `native` does this on a store whose requests have a latency.
    pub(crate) merges_in_shards: bool,
    /// For how many chunks the requests are really planned. The cost of the rest is extrapolated.
    pub(crate) effort: u64,
    /// The request to end early, as Ctrl-C makes it. After that request the remaining selections
    /// are left out, so the caller must discard the counts.
    pub(crate) stop: &'a Stop,
}

/// The requests, bytes and chunks that a read takes. An extrapolated count may be a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    /// The requests for values.
    pub(crate) requests: f64,
    /// The bytes of those requests, including the gaps between merged ranges.
    pub(crate) bytes: f64,
    /// The requests for chunk indexes and for `indptr`.
    pub(crate) index_requests: f64,
    /// The bytes of those requests.
    pub(crate) index_bytes: f64,
    /// The chunks that are decoded.
    pub(crate) chunks: f64,
    /// The decoded size of those chunks.
    pub(crate) decoded_bytes: f64,
    /// The size of the stored values that are asked for.
    pub(crate) wanted_bytes: f64,
    /// The blocks that the read is divided into.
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
        for cost in costs {
            total += cost;
        }
        total
    }
}

impl Cost {
    /// Returns the cost of repeating the read this many times. The indexes are read only once.
    pub(crate) fn times(self, times: f64) -> Self {
        Self {
            requests: self.requests * times,
            bytes: self.bytes * times,
            chunks: self.chunks * times,
            decoded_bytes: self.decoded_bytes * times,
            wanted_bytes: self.wanted_bytes * times,
            blocks: self.blocks * times,
            ..self
        }
    }

    /// Returns all requests, which a measurement would record as `requests`.
    pub(crate) fn all_requests(&self) -> f64 {
        self.requests + self.index_requests
    }

    /// Returns all bytes, which a measurement would record as `bytes_read`.
    pub(crate) fn all_bytes(&self) -> f64 {
        self.bytes + self.index_bytes
    }
}

/// Returns the cost of each selection that a job reads in blocks of the shape `block`, in order.
/// Empty selections are left out.
///
/// If normalising must read the first columns a second time, that pass adds a last entry. A chunk
/// index, or `indptr`, counts only toward the first selection that needs it.
pub(crate) fn steps(array: &ModelledArray, job: &WorkloadJob, block: &[u64]) -> Vec<Cost> {
    // In a batch job, each selection is read as one block.
    let one_block = Dims::from_elem(u64::MAX, block.len());
    let block = if job.batch { &one_block } else { block };
    let normalizes = matches!(job.op, Op::Normalize { .. });
    // Normalising reads the first columns a second time if it cannot keep them until the totals of
    // their rows are known.
    let mut second_pass = None;
    if let Op::Normalize { vars, .. } = job.op {
        let rows = &job.steps[0].0[0];
        let too_tall = array.layout.encoding == Encoding::Dense
            && array.dtype.bytes(block[0].min(rows.count()) * vars) > BAND_BYTES;
        if too_tall || array.layout.encoding == Encoding::Csc {
            second_pass = Some(Selection(vec![rows.clone(), (0..vars).into()]));
        }
    }
    let selections = job
        .steps
        .iter()
        .chain(&second_pass)
        .filter(|selection| volume(&selection.shape()) > 0);
    let selections = selections.take_while(|_| array.stop.check().is_ok());
    // Only a sparse matrix has a major axis, which counts its lines. A dense array ends here.
    let Some(major) = array.layout.encoding.major() else {
        let mut counter = ReadCounter::new(array, array.layout.clone(), array.shape, array.dtype);
        // Normalising in one pass finishes some rows before it starts the next ones. So chunks are
        // then fetched together only along axis 1.
        let first_axis = usize::from(normalizes && second_pass.is_none());
        return selections
            .map(|selection| counter.count_blocks(selection, block, first_axis))
            .collect();
    };

    // A sparse matrix is three arrays: `data`, `indices` and `indptr`.
    let lines = array.shape[major];
    let stored = (array.pointer)(lines);
    let index_type = if i32::try_from(stored).is_ok() {
        Dtype::I32
    } else {
        Dtype::I64
    };
    let counter = |layout, len: u64, dtype| ReadCounter::new(array, layout, &[len.max(1)], dtype);
    let values_layout = array.layout.of_values(stored);
    let chunk_length = values_layout.chunks.as_ref().map_or(1, |chunk| chunk[0]);
    let mut data = counter(values_layout.clone(), stored, array.dtype);
    let mut indices = counter(values_layout, stored, index_type);
    let mut indptr = counter(array.layout.of_part(lines + 1), lines + 1, index_type);
    let pointers = indptr.count_ranges(std::slice::from_ref(&(0..lines + 1)));

    let mut costs: Vec<Cost> = Vec::new();
    for selection in selections {
        let pick = &selection.0[major];
        let mut cost = Cost::default();
        // All of `indptr` is read once, with the first selection.
        if costs.is_empty() {
            cost.index_requests = pointers.all_requests();
            cost.index_bytes = pointers.all_bytes();
        }
        cost.blocks = pick.cell_count(0..pick.count(), block[major]) as f64;
        // Lines are read whole, but only the selected fraction of each counts as wanted.
        let wanted_share_of_line =
            selection.0[1 - major].count() as f64 / array.shape[1 - major] as f64;
        // Normalising needs whole lines, except in the first pass over CSC, which only sums the
        // rows.
        let is_first_pass = job
            .steps
            .first()
            .is_some_and(|first| std::ptr::eq(selection, first));
        let whole_lines = normalizes && (major == 0 || !is_first_pass);
        // Unless whole lines are needed, the read path cuts a large block at chunk boundaries.
        // `None` leaves each block in one piece.
        let cut_at = (!whole_lines && array.effort >= LINE_BY_LINE_EFFORT).then_some(chunk_length);
        for batch in batches(pick, block[major], cut_at, array.pointer) {
            let elements = batch.ranges(pick, array.pointer);
            let mut read = data.count_ranges(&elements);
            read += indices.count_ranges(&elements);
            read.wanted_bytes *= wanted_share_of_line;
            cost += read;
        }
        costs.push(cost);
    }
    costs
}
