//! Computes the workloads on a dense array: plain sums, and normalising.
//!
//! The values arrive in *tiles*. A tile is the part of one decoded chunk that a selection picks. A
//! *block* is the part of a selection that one task reads.
//!
//! *Normalising* scales each row to a target total, and then sums `log1p` of the first `vars`
//! columns. It works on *bands*. A band is all blocks that have the same rows.
//!
//! An axis's *step* is how far the index into the sums moves for each position along that axis. For
//! example, the steps `[1, 0]` give one sum for each row.
//!
//! A *position* counts the selected indices along an axis from 0. A *scan* is the reading of one
//! selection. The *sums* are the workload's result, of which each worker thread has a copy.

use chunkbench_model::dtype::with_type;
use chunkbench_model::grid::{Region, Selection, overlap};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::MIB;
use chunkbench_storage::array::{BatchSteps, Dense, Tile};
use chunkbench_storage::buffer::Buffer;
use parking_lot::Mutex;
use rayon::iter::{IndexedParallelIterator, ParallelIterator};
use rayon::slice::ParallelSlice;
use smallvec::smallvec;

use super::kernels::{add_log1p, add_rows};
use super::{SelectionScan, Sums, scale};
use crate::Result;

/// The most bytes of a band's values that normalising keeps in memory. A larger band is read twice.
pub(crate) const BAND_BYTES: u64 = 256 * MIB;

/// Adds each value of a tile to `out`. A value's index in `out` is the sum over all axes of
/// `(position - start) * step`.
fn add_tile(tile: &Tile, steps: &[u64], start: &[u64], out: &mut [f64]) {
    tile.each_run(
        steps,
        start,
        &mut |run| with_type!(tile.dtype, T => add_rows::<T>(&run, out)),
    );
}

/// Adds each selected value to `sums`. A value's index there is `at`, plus `position * step` for
/// each axis.
pub(super) fn reduce(
    array: &Dense,
    scan: &SelectionScan,
    steps: &[u64],
    at: usize,
    sums: &Sums,
) -> Result<()> {
    let start = Dims::from_elem(0, steps.len());
    array.scan(scan.selection, scan.block, scan.fetcher, &|tile| {
        sums.add(|out| add_tile(tile, steps, &start, &mut out[at..]));
    })
}

/// The state of one band while it is read. Its first columns are kept in memory, since they cannot
/// be scaled until the totals of the rows are known.
struct Band {
    /// The positions of the rows, and of the kept columns.
    kept: Region,
    /// The total of each row so far.
    totals: Mutex<Vec<f64>>,
    /// The values of the kept columns, in C order.
    values: Mutex<Buffer>,
}

/// Scales each row to the total `target`, and adds `log1p` of its first `vars` values to `sums`.
///
/// This goes band by band, and keeps a band's first columns in memory until its row totals are
/// known. So the array is read only once. If those columns would exceed [`BAND_BYTES`],
/// [`normalize_in_two_passes`] does the work.
pub(super) fn normalize(
    array: &Dense,
    scan: &SelectionScan,
    vars: u64,
    target: f64,
    sums: &Sums,
) -> Result<()> {
    let SelectionScan {
        selection,
        block,
        fetcher,
    } = *scan;
    let dtype = array.dtype;
    if dtype.bytes(block[0].min(selection.0[0].count()) * vars) > BAND_BYTES {
        return normalize_in_two_passes(array, scan, vars, target, sums);
    }
    array.prepare(std::slice::from_ref(selection), fetcher)?;
    // Chunks may be fetched together along a row, but never across bands.
    let first_merged_axis = 1;
    let (block, merging) = array.fetch_shape(block, first_merged_axis, fetcher.merge_gap);
    let blocks = selection.cells(&selection.positions(), &block);
    let bands = blocks.shape()[0];
    let blocks_per_band = blocks.shape()[1];
    // For each band, `plan` lists the requests, `take` handles each reply, and `finish` runs last.
    let work = BatchSteps {
        plan: &|band| {
            let first_block = band * blocks_per_band;
            let rows = blocks.get(first_block).1[0].clone();
            let mut requests = Vec::new();
            for index in first_block..first_block + blocks_per_band {
                let (_, part) = blocks.get(index);
                requests.extend(array.requests(selection, &[part], merging)?);
            }
            let count = rows.end - rows.start;
            let values = Mutex::new(Buffer::with_len(dtype.bytes(count * vars) as usize));
            let band = Band {
                kept: smallvec![rows, 0..vars],
                totals: Mutex::new(vec![0.0; count as usize]),
                values,
            };
            Ok((band, requests))
        },
        take: &|band, fetched| {
            array.deliver(selection, &fetched, &|tile| {
                // Adds the tile to the totals of its rows, which count from the band's first row.
                add_tile(
                    tile,
                    &[1, 0],
                    &[band.kept[0].start, 0],
                    &mut band.totals.lock(),
                );
                if let Some(part) = overlap(tile.part, &band.kept) {
                    let kept = Tile {
                        part: &part,
                        ..*tile
                    };
                    kept.copy_into(&mut band.values.lock(), &band.kept);
                }
            })
        },
        finish: &|band| {
            let scales: Vec<f64> = band
                .totals
                .into_inner()
                .into_iter()
                .map(|total| scale(total, target))
                .collect();
            // Each parallel task takes whole rows, with about 2^18 values in all.
            let rows = (1usize << 18).div_ceil(vars as usize);
            band.values
                .into_inner()
                .par_chunks(rows * dtype.bytes(vars) as usize)
                .zip(scales.par_chunks(rows))
                .for_each(|(values, scales)| {
                    sums.add(|out| with_type!(dtype, T => add_log1p::<T>(values, scales, out)));
                });
            Ok(())
        },
    };
    fetcher.run(bands, array.reads_in_order(), &work)
}

/// Does the work of [`normalize`] if a band is too large to keep in memory. One pass finds the
/// totals of the rows, and another reads the first columns again.
fn normalize_in_two_passes(
    array: &Dense,
    scan: &SelectionScan,
    vars: u64,
    target: f64,
    sums: &Sums,
) -> Result<()> {
    let rows = &scan.selection.0[0];
    let totals = Sums::new(rows.count(), scan.fetcher);
    reduce(array, scan, &[1, 0], 0, &totals)?;
    let scales: Vec<f64> = totals
        .total()
        .into_iter()
        .map(|total| scale(total, target))
        .collect();
    let first_columns = Selection(vec![rows.clone(), (0..vars).into()]);
    array.scan(&first_columns, scan.block, scan.fetcher, &|tile| {
        let range = |axis: usize| tile.part[axis].start as usize..tile.part[axis].end as usize;
        let scales = &scales[range(0)];
        let values = tile.packed();
        sums.add(|out| {
            let out = &mut out[range(1)];
            with_type!(tile.dtype, T => add_log1p::<T>(&values, scales, out));
        });
    })
}
