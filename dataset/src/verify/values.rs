//! Comparing the values of two arrays, and finding the first that differs.
//!
//! Each array is read once, into a digest (a checksum of its values). Only if the digests differ
//! does a search begin: it cuts the arrays into slices, compares the slices' digests, and repeats
//! that inside the first slice that differs.
//!
//! The arrays come from two datasets, OLD and NEW. Digests leave out one value, the *background*.
//! It is zero, or the fill value of an array that is mostly unwritten (*hollow*). So the unwritten
//! parts of such an array need not be read.
//!
//! In every function, `arrays` has the readers of OLD's array and of NEW's, in that order.

use chunkbench_model::grid::{extent, unravel, whole};
use chunkbench_model::shape::{join, volume};
use chunkbench_model::units::count;

use super::difference::Difference;
use super::scan::Scanner;
use super::slices::Slices;
use crate::Result;
use crate::values::Digest;

/// Each step of the search cuts what is left into at most this many slices.
const MOST_SLICES: u64 = if cfg!(test) { 4 } else { 1 << 12 };

/// Compares the arrays, and returns their first difference, if any. `known` is OLD's digest, if
/// it was taken earlier. `progress` is called with fractions of the work, which add up to at
/// most 1.
pub(super) fn compare(
    arrays: &[Scanner; 2],
    path: &str,
    known: Option<Digest>,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Option<Difference>> {
    let [old, new] = arrays;
    // The shapes were compared with the metadata already. But Cell Ranger stores a matrix's
    // shape as the values of an array, so a difference there shows only now.
    if old.shape != new.shape {
        return Ok(Some(Difference::new(
            path,
            "shape",
            [old, new].map(|array| Some(join(&array.shape))),
        )));
    }
    // The background is the fill value of a hollow array, if there is one. But a sparse matrix does
    // not store its zeros, so its digest always leaves them out. If either side is sparse, the
    // background must thus be zero.
    let mut background = 0;
    if !old.is_sparse()
        && !new.is_sparse()
        && let Some(hollow) = arrays.iter().find(|array| array.is_hollow)
    {
        background = hollow.fill;
    }
    // The whole array as one slice.
    let all = Slices {
        region: whole(&old.shape),
        axis: 0,
        thickness: u64::MAX,
    };
    // The known digest of OLD was taken with a background of zero. If that is the background here
    // too, only NEW (side 1) must be read. Otherwise both are read, and each is half of the
    // progress.
    let is_same = if let Some(known) = known
        && background == 0
    {
        read_side(arrays, 1, |new| new.digests(&all, 0, progress))? == [known]
    } else {
        let half_progress = |share: f64| progress(share / 2.0);
        let [old, new] = read_both(arrays, |array| {
            array.digests(&all, background, &half_progress)
        })?;
        old == new
    };
    if is_same {
        Ok(None)
    } else {
        find_first_difference(arrays, path, background)
    }
}

/// Calls `read` on OLD's array (side 0) or NEW's (side 1), and names the side in any error.
fn read_side<T>(
    arrays: &[Scanner; 2],
    side: usize,
    read: impl Fn(&Scanner) -> Result<T>,
) -> Result<T> {
    read(&arrays[side]).map_err(|error| error.within(super::SIDES[side]))
}

/// Calls `read` on OLD's array and then on NEW's, and returns both results.
fn read_both<T>(arrays: &[Scanner; 2], read: impl Fn(&Scanner) -> Result<T>) -> Result<[T; 2]> {
    Ok([read_side(arrays, 0, &read)?, read_side(arrays, 1, &read)?])
}

/// Finds the first value that differs. It narrows the arrays down to a region that fits in
/// memory, and compares that value by value.
fn find_first_difference(
    arrays: &[Scanner; 2],
    path: &str,
    background: u64,
) -> Result<Option<Difference>> {
    let mut region = whole(&arrays[0].shape);
    // The slices that differ too, but are not searched. Each holds at least one different
    // value.
    let mut other_slices = 0;
    // The answer if the search finds no value that differs, although the digests did.
    let unlocated = Ok(Some(Difference::new(path, "values", [None, None])));
    while arrays
        .iter()
        .any(|array| volume(&extent(&region)) > array.block_values())
    {
        let lengths = extent(&region);
        // Cut along the first axis that is longer than 1. The first slice that differs then holds
        // the first different value in C order.
        let axis = lengths.iter().take_while(|&&length| length == 1).count();
        let slices = Slices {
            region,
            axis,
            thickness: lengths[axis].div_ceil(MOST_SLICES),
        };
        let [old, new] = read_both(arrays, |array| array.digests(&slices, background, &|_| ()))?;
        let mut differing = (0..old.len()).filter(|&index| old[index] != new[index]);
        let Some(first) = differing.next() else {
            return unlocated;
        };
        region = slices.get(first);
        other_slices += differing.count();
    }

    let both = read_both(arrays, |array| array.read(&region))?;
    let value = |side: usize, index: usize| {
        let (dtype, bytes) = &both[side];
        &bytes[index * dtype.size()..][..dtype.size()]
    };
    let mut differing =
        (0..volume(&extent(&region)) as usize).filter(|&index| value(0, index) != value(1, index));
    let Some(first) = differing.next() else {
        return unlocated;
    };
    let inside = unravel(first as u64, &extent(&region));
    let position: Vec<u64> = inside
        .iter()
        .zip(&region)
        .map(|(index, range)| range.start + index)
        .collect();
    // The first different value, the others in this region, and at least one in each slice that was
    // not searched.
    let different_count = 1 + differing.count() + other_slices;
    let what = if position.is_empty() {
        "value".to_owned()
    } else if different_count == 1 {
        format!("the value at {position:?}")
    } else {
        let at_least = if other_slices > 0 { "at least " } else { "" };
        format!(
            "{at_least}{} values, first at {position:?}",
            count(different_count as u64)
        )
    };
    let name = |side: usize| {
        read_side(arrays, side, |array| {
            array.value_name(&position, both[side].0, value(side, first))
        })
    };
    Ok(Some(Difference::new(
        path,
        what,
        [Some(name(0)?), Some(name(1)?)],
    )))
}
