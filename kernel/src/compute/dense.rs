//! Workloads on a dense array.

use chunkbench_model::dtype::with_type;
use chunkbench_model::grid::{Region, Selection};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::MIB;
use chunkbench_storage::array::{Dense, Tile, Work};
use chunkbench_storage::buffer::Buffer;
use parking_lot::Mutex;
use rayon::iter::{IndexedParallelIterator, ParallelIterator};
use rayon::slice::ParallelSlice;
use smallvec::smallvec;

use super::kernels::{add_log1p, add_rows};
use super::{Scan, Sums, scale};
use crate::Result;

/// The most that is kept of a band of rows until their totals are known.
pub(crate) const BAND_BYTES: u64 = 256 * MIB;

fn add_tile(tile: &Tile, steps: &[u64], start: &[u64], out: &mut [f64]) {
    tile.each_run(
        steps,
        start,
        &mut |run| with_type!(tile.dtype, T => add_rows::<T>(&run, out)),
    );
}

pub(super) fn reduce(
    array: &Dense,
    scan: &Scan,
    steps: &[u64],
    at: usize,
    sums: &Sums,
) -> Result<()> {
    let start = Dims::from_elem(0, steps.len());
    array.scan(scan.selection, scan.block, scan.fetcher, &|tile| {
        sums.add(|out| add_tile(tile, steps, &start, &mut out[at..]));
    })
}

/// The blocks that share their rows. Their first columns are kept until the rows' totals are known.
struct Band {
    /// Positions of the rows, and of the kept columns.
    kept: Region,
    totals: Mutex<Vec<f64>>,
    values: Mutex<Buffer>,
}

pub(super) fn normalize(
    array: &Dense,
    scan: &Scan,
    vars: u64,
    target: f64,
    sums: &Sums,
) -> Result<()> {
    let Scan {
        selection,
        block,
        fetcher,
    } = *scan;
    let dtype = array.dtype;
    if dtype.bytes(block[0].min(selection.0[0].count()) * vars) > BAND_BYTES {
        return normalize_in_two_passes(array, scan, vars, target, sums);
    }
    array.prepare(std::slice::from_ref(selection), fetcher)?;
    let (block, merging) = array.together(block, 1, fetcher.merge_gap);
    let blocks = selection.cells(&selection.positions(), &block);
    let (bands, across) = (blocks.shape()[0], blocks.shape()[1]);
    let work = Work {
        plan: &|band| {
            let rows = blocks.get(band * across).1[0].clone();
            let mut requests = Vec::new();
            for place in band * across..(band + 1) * across {
                requests.extend(array.requests(selection, &[blocks.get(place).1], merging)?);
            }
            let count = rows.end - rows.start;
            let values = Mutex::new(Buffer::with_len(dtype.bytes(count * vars) as usize));
            Ok((
                Band {
                    kept: smallvec![rows, 0..vars],
                    totals: Mutex::new(vec![0.0; count as usize]),
                    values,
                },
                requests,
            ))
        },
        take: &|band, fetched| {
            array.deliver(selection, &fetched, &|tile| {
                add_tile(
                    tile,
                    &[1, 0],
                    &[band.kept[0].start, 0],
                    &mut band.totals.lock(),
                );
                if let Some(part) = chunkbench_model::grid::overlap(tile.part, &band.kept) {
                    Tile {
                        part: &part,
                        ..*tile
                    }
                    .copy_into(&mut band.values.lock(), &band.kept);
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

/// For blocks too tall to keep: one pass for the totals, and another over the first columns.
fn normalize_in_two_passes(
    array: &Dense,
    scan: &Scan,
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
    array.scan(&Selection(vec![rows.clone(), (0..vars).into()]), scan.block, scan.fetcher, &|tile| {
        let [rows, columns] = [0, 1].map(|axis| tile.part[axis].start as usize..tile.part[axis].end as usize);
        let values = tile.packed();
        sums.add(|out| with_type!(tile.dtype, T => add_log1p::<T>(&values, &scales[rows], &mut out[columns])));
    })
}
