//! HDF5's dataspaces. A dataspace is a shape, the limits to which it may grow, and a selection in
//! it.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis.

use std::cmp::Ordering;
use std::ops::Range;
use std::ptr::{null, null_mut};

use chunkbench_model::grid::{Region, extent, unravel};
use chunkbench_model::shape::{Dims, MAX_AXES, strides, volume};
use hdf5::h5check;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::{
    H5S_class_t, H5S_sel_type, H5S_seloper_t, H5Screate, H5Screate_simple, H5Sdecode, H5Sencode2,
    H5Sget_select_npoints, H5Sget_select_type, H5Sget_simple_extent_dims,
    H5Sget_simple_extent_type, H5Sselect_copy, H5Sselect_hyperslab,
};

use super::ffi::{Id, ask, call, locked, make, own};

/// Returns a dataspace's shape, and the shape to which it may grow. The result is `None` for a null
/// dataspace.
pub(super) fn lengths(space: &Id) -> hdf5::Result<Option<(Dims, Dims)>> {
    if ask!(H5Sget_simple_extent_type(space)) == H5S_class_t::H5S_NULL {
        return Ok(None);
    }
    let mut now = [0; MAX_AXES];
    let mut most = [0; MAX_AXES];
    let axes = locked(|| {
        // SAFETY: libhdf5 has no more axes than the arrays have room for.
        h5check(unsafe {
            H5Sget_simple_extent_dims(space.id(), now.as_mut_ptr(), most.as_mut_ptr())
        })
    })?;
    Ok(Some((
        now[..axes as usize].into(),
        most[..axes as usize].into(),
    )))
}

/// Makes a dataspace that may grow to `most`. With no axes it holds a single value.
pub(super) fn growing(shape: &[u64], most: &[u64]) -> hdf5::Result<Id> {
    assert_eq!(shape.len(), most.len());
    if shape.is_empty() {
        return make!(H5Screate(H5S_class_t::H5S_SCALAR));
    }
    // SAFETY: both arrays have the length given.
    locked(|| own(unsafe { H5Screate_simple(shape.len() as i32, shape.as_ptr(), most.as_ptr()) }))
}

/// Makes a dataspace that cannot grow.
pub(super) fn fixed(shape: &[u64]) -> hdf5::Result<Id> {
    growing(shape, shape)
}

/// Makes a null dataspace, which holds no value at all.
pub(super) fn null_space() -> hdf5::Result<Id> {
    make!(H5Screate(H5S_class_t::H5S_NULL))
}

/// Selects a box in a dataspace, in place of any earlier selection.
pub(super) fn select(space: &Id, region: &[Range<u64>]) -> hdf5::Result<()> {
    if lengths(space)?.is_none_or(|(shape, _)| shape.len() != region.len()) {
        return Err("the box has other axes than the array".into());
    }
    if region.is_empty() {
        return Ok(());
    }
    let start: Dims = region.iter().map(|range| range.start).collect();
    let count = extent(region);
    let id = space.id();
    let set = H5S_seloper_t::H5S_SELECT_SET;
    locked(|| {
        // SAFETY: both arrays have one number for each axis.
        h5check(unsafe {
            H5Sselect_hyperslab(id, set, start.as_ptr(), null(), count.as_ptr(), null())
        })
    })?;
    Ok(())
}

/// Copies only the shape and the selection of a dataspace. A dataspace from a file also carries
/// that file's version and how far its array may grow, and the copy drops both.
fn plain_copy(space: &Id) -> hdf5::Result<Id> {
    let Some((shape, _)) = lengths(space)? else {
        return Ok(space.clone());
    };
    let copy = fixed(&shape)?;
    let is_boxes = ask!(H5Sget_select_type(space)) == H5S_sel_type::H5S_SEL_HYPERSLABS;
    // A new space has all of itself selected.
    if !is_boxes || call!(H5Sget_select_npoints(space))? as u64 != volume(&shape) {
        call!(H5Sselect_copy(&copy, space))?;
    }
    Ok(copy)
}

/// Serialises a dataspace with its selection. Equal selections give equal bytes, whatever file they
/// come from. This is how we keep and compare the selection of a region reference.
pub(super) fn encode(space: &Id) -> hdf5::Result<Vec<u8>> {
    let space = plain_copy(space)?;
    let mut len = 0;
    // SAFETY: without a buffer, it gives only the length.
    locked(|| h5check(unsafe { H5Sencode2(space.id(), null_mut(), &raw mut len, H5P_DEFAULT) }))?;
    let mut bytes = vec![0u8; len];
    locked(|| {
        // SAFETY: the buffer has the length given.
        h5check(unsafe {
            H5Sencode2(
                space.id(),
                bytes.as_mut_ptr().cast(),
                &raw mut len,
                H5P_DEFAULT,
            )
        })
    })?;
    Ok(bytes)
}

/// Undoes [`encode`].
///
/// # Safety
/// The bytes must be from [`encode`], since libhdf5 is not told where they end.
pub(super) unsafe fn decode(bytes: &[u8]) -> hdf5::Result<Id> {
    // SAFETY: the caller's promise.
    locked(|| own(unsafe { H5Sdecode(bytes.as_ptr().cast()) }))
}

/// Splits a run of consecutive positions in C order into a few boxes, in that order. `shape` must
/// have at least one axis. For example, in the shape 3 x 4, the run `2..9` gives the last two
/// values of row 0, all of row 1, and the first value of row 2. libhdf5 selects boxes, and cannot
/// select such a run directly.
pub fn boxes_of_run(mut run: Range<u64>, shape: &[u64]) -> impl Iterator<Item = Region> {
    let steps = strides(shape, 1);
    std::iter::from_fn(move || {
        let left = run.end - run.start;
        // Take the outermost axis of which a whole step starts here and fits into the run.
        let axis = steps
            .iter()
            .position(|&step| step <= left && run.start.is_multiple_of(step))?;
        let first = unravel(run.start, shape);
        let count = (left / steps[axis]).min(shape[axis] - first[axis]);
        run.start += count * steps[axis];
        let length = |other: usize| match other.cmp(&axis) {
            Ordering::Less => 1,
            Ordering::Equal => count,
            Ordering::Greater => shape[other],
        };
        Some(
            first
                .iter()
                .enumerate()
                .map(|(other, &start)| start..start + length(other))
                .collect(),
        )
    })
}

/// Returns a box in bytes, for values of this size.
pub(super) fn region_in_bytes(region: &[Range<u64>], size: u64) -> Region {
    let mut bytes = Region::from(region);
    if let Some(last) = bytes.last_mut() {
        *last = last.start * size..last.end * size;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn boxes_cover_a_run_in_order(shape in prop::collection::vec(1u64..5, 1..5), a in 0u64..999, b in 0u64..999) {
            let [a, b] = [a, b].map(|end| end % (volume(&shape) + 1));
            let mut places = Vec::new();
            for region in boxes_of_run(a.min(b)..a.max(b), &shape) {
                let inside = |place: &u64| unravel(*place, &shape).iter().zip(&region).all(|(at, range)| range.contains(at));
                places.extend((0..volume(&shape)).filter(inside));
            }
            prop_assert_eq!(places, (a.min(b)..a.max(b)).collect::<Vec<_>>());
        }
    }
}
