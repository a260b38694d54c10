//! Computes *digests*: hashes of the values in a selection, by which we check that a reader read
//! exactly the right values. This work is never timed.
//!
//! A digest is the wrapping sum of `hash(bits, position)` over the values whose bits are not all
//! zero, with positions counted in C order within the selection. So it depends neither on the order
//! of reading nor on whether zeros are stored. The code that computes the expected digests has a
//! separate implementation, and so has Python's `digests.py`.
//!
//! A *job* is a workload resolved on an array, with a list of selections to read. A *block* is the
//! part of a selection that one task reads.
//!
//! A *pick* is the indices that a selection takes along one axis, and a *position* counts within a
//! pick: in the pick `10..20`, the index 12 has the position 2. The *fetcher* has the worker
//! threads, and runs the requests to the store on them. A *scan* is the reading of one selection.

use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Selection};
use chunkbench_model::random::hash;
use chunkbench_model::shape::{Dims, strides};
use chunkbench_model::workload::WorkloadJob;
use chunkbench_storage::array::{Array, Dense, Fetcher, Rows, Sparse, SparseLine};
use chunkbench_storage::vectorised;

use super::{SelectionScan, each_scan};
use crate::Result;

/// The bit patterns by which the zeros and the NaNs of a number type are recognised.
#[derive(Clone, Copy)]
struct BitMasks {
    /// The mask of all bits but a float's sign.
    magnitude: u64,
    /// A magnitude above this is a NaN.
    infinity: u64,
    /// The bit that makes a NaN quiet. It is set in every NaN before hashing, since a processor
    /// also sets it when it converts a NaN to a wider type.
    quiet: u64,
}

impl BitMasks {
    /// Returns the masks of a type. Those of an integer type find no NaN.
    fn of(dtype: Dtype) -> Self {
        // These follow IEEE 754. Infinity has all bits of the exponent set, and the quiet bit is
        // the highest bit of the fraction.
        let (magnitude, infinity, quiet) = match dtype {
            Dtype::F16 => (0x7FFF, 0x7C00, 1 << 9),
            Dtype::F32 => (0x7FFF_FFFF, 0x7F80_0000, 1 << 22),
            Dtype::F64 => (u64::MAX >> 1, 0x7FF << 52, 1 << 51),
            _ => (u64::MAX, u64::MAX, 0),
        };
        Self {
            magnitude,
            infinity,
            quiet,
        }
    }

    /// Returns one value's contribution to a digest: 0 if all its bits are zero, and otherwise the
    /// hash of its bits and its position. A NaN is made quiet first.
    #[expect(
        clippy::inline_always,
        reason = "it must be compiled for its caller's instruction set"
    )]
    #[inline(always)]
    fn term(self, bits: u64, position: u64) -> u64 {
        let quiet = if bits & self.magnitude > self.infinity {
            self.quiet
        } else {
            0
        };
        if bits == 0 {
            0
        } else {
            hash(bits | quiet, position)
        }
    }
}

/// Returns the bits of a little-endian value of up to 8 bytes.
#[inline]
fn load(value: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..value.len()].copy_from_slice(value);
    u64::from_le_bytes(bytes)
}

/// Returns the digest of each of a job's selections, read in the same blocks as the job reads them.
pub(crate) fn digests(
    array: &Array,
    job: &WorkloadJob,
    block: &[u64],
    fetcher: &Fetcher,
) -> Result<Vec<u64>> {
    let mut digests = Vec::with_capacity(job.steps.len());
    each_scan(job, block, fetcher, |_, scan| {
        let digest = AtomicU64::new(0);
        let steps = strides(&scan.selection.shape(), 1);
        match array {
            Array::Dense(array) => add_dense(array, scan, &steps, &digest)?,
            Array::Sparse(array) => add_sparse(array, scan, &steps, &digest)?,
        }
        digests.push(digest.into_inner());
        Ok(())
    })?;
    Ok(digests)
}

/// Adds the selected values of a dense array to `digest`. `steps` are the selection's strides in C
/// order.
fn add_dense(array: &Dense, scan: &SelectionScan, steps: &[u64], digest: &AtomicU64) -> Result<()> {
    let masks = BitMasks::of(array.dtype);
    let start = Dims::from_elem(0, steps.len());
    let digest_run = match array.dtype.size() {
        1 => digest_rows::<1>,
        2 => digest_rows::<2>,
        4 => digest_rows::<4>,
        _ => digest_rows::<8>,
    };
    array.scan(scan.selection, scan.block, scan.fetcher, &|tile| {
        let mut sum = 0u64;
        tile.each_run(steps, &start, &mut |run| {
            sum = sum.wrapping_add(digest_run(&run, masks));
        });
        digest.fetch_add(sum, Ordering::Relaxed);
    })
}

vectorised! {
    /// Returns the digest of some rows of values that are each `SIZE` bytes long.
    ///
    /// `run` has the values, and the steps that give each value's position in the selection.
    fn digest_rows<const SIZE: usize>(run: &Rows, masks: BitMasks) -> u64 {
        let mut sum = 0u64;
        for row in 0..run.count {
            let mut position = (run.at + row * run.row_step) as u64;
            for value in run.row(row).as_chunks::<SIZE>().0 {
                sum = sum.wrapping_add(masks.term(load(value), position));
                position += run.column_step as u64;
            }
        }
        sum
    }
}

/// Adds the selected values of a sparse matrix to `digest`. `steps` are the selection's strides in
/// C order.
fn add_sparse(
    array: &Sparse,
    scan: &SelectionScan,
    steps: &[u64],
    digest: &AtomicU64,
) -> Result<()> {
    let Selection(picks) = scan.selection;
    let major = array.major;
    let dtype = array.data.dtype;
    // The major axis counts the rows of CSR, or the columns of CSC.
    let steps = [steps[major], steps[1 - major]];
    let whole_lines = true;
    array.scan(
        &picks[major],
        scan.block[major],
        whole_lines,
        scan.fetcher,
        &|entries| {
            let mut sum = 0u64;
            entries.each_line(|line| {
                sum = sum.wrapping_add(digest_line(dtype, line, &picks[1 - major], steps));
            })?;
            digest.fetch_add(sum, Ordering::Relaxed);
            Ok(())
        },
    )
}

/// Returns the digest of the values that `minor` picks from one line, which is a row of CSR or a
/// column of CSC. The last argument has the strides from line to line, and along a line.
///
/// The values of a repeated index are summed first. A stored -0.0 is a zero like any other.
fn digest_line(
    dtype: Dtype,
    (line, indices, values): SparseLine,
    minor: &Pick,
    [line_step, step]: [u64; 2],
) -> u64 {
    let masks = BitMasks::of(dtype);
    let add = |sum: u64, (index, bits): (u32, u64)| match minor.position(index.into()) {
        Some(at) if bits & masks.magnitude != 0 => {
            sum.wrapping_add(masks.term(bits, line * line_step + at * step))
        }
        _ => sum,
    };
    let indices = indices.iter().map(|&raw| u32::from_le_bytes(raw));
    let entries = indices
        .clone()
        .zip(values.chunks_exact(dtype.size()).map(load));
    if indices.is_sorted_by(|a, b| a < b) {
        return entries.fold(0, add);
    }
    let mut entries: Vec<(u32, u64)> = entries.collect();
    entries.sort_by_key(|&(index, _)| index);
    let summed = |same: &[(u32, u64)]| {
        same.iter()
            .copied()
            .reduce(|(index, sum), (_, bits)| (index, plus(dtype, sum, bits)))
    };
    entries
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(summed)
        .fold(0, add)
}

/// Adds two values of a type, given and returned as bits. Integers wrap around. This gives the
/// value at an index that a sparse matrix stores more than once.
fn plus(dtype: Dtype, a: u64, b: u64) -> u64 {
    let mut sum = a.wrapping_add(b).to_le_bytes();
    if dtype.kind() == 'f' {
        dtype.set(
            dtype.get(&a.to_le_bytes()) + dtype.get(&b.to_le_bytes()),
            &mut sum,
        );
    }
    load(&sum[..dtype.size()])
}
