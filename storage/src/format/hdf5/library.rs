//! Timed reads of an array of numbers with libhdf5's `H5Dread`, as h5py makes them. The `libhdf5`
//! reader uses this, and so does `native` for arrays that it cannot decode.
//!
//! A timed read is one that a benchmark measures. `native` is the reader that uses chunkbench's own
//! read path.
//!
//! A selection says which indices of each axis are read: either evenly spaced ones, or a list.

use std::ptr::null;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Pick, Region, Selection, extent};
use chunkbench_model::shape::{Dims, volume};
use hdf5::h5check;
use hdf5_sys::h5d::{H5Dget_space, H5Dread};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::{H5S_seloper_t, H5Screate_simple, H5Sselect_hyperslab, H5Sselect_none};

use super::Hdf5File;
use super::ffi::{locked, own};
use crate::Result;
use crate::array::LibraryReader;
use crate::buffer::Buffer;

/// An open array whose selections libhdf5 reads and decodes.
pub(super) struct Libhdf5Reader {
    pub(super) file: Hdf5File,
    pub(super) dataset: hdf5::Dataset,
    pub(super) dtype: Dtype,
    /// The HDF5 type for `dtype` in our memory, to which libhdf5 converts the values.
    pub(super) memory_type: hdf5::Object,
    /// The array's name in messages.
    pub(super) name: String,
}

impl LibraryReader for Libhdf5Reader {
    /// Reads a part of a selection, and returns its values in C order. The ranges of `part` count
    /// the selected indices, and are not coordinates of the array. For example, `0..2` of the
    /// indices 10, 20 and 30 means 10 and 20.
    fn read(&self, selection: &Selection, part: &Region) -> Result<Buffer> {
        let lengths = extent(part);
        let mut out = Buffer::with_len(self.dtype.bytes(volume(&lengths)) as usize);
        // libhdf5 leaves the values of unwritten chunks untouched if the fill time is "never".
        out.fill(0);
        let mut start: Dims = selection
            .bounds(part)
            .iter()
            .map(|range| range.start)
            .collect();
        let steps: Dims = selection
            .0
            .iter()
            .map(|pick| match pick {
                Pick::Stride { step, .. } => *step,
                Pick::List(_) => 1,
            })
            .collect();
        let mut count = lengths.clone();
        // A selection has at most one list of indices. Each run of neighbours in it is one
        // hyperslab. Without a list, the whole part is one.
        let axis = selection
            .0
            .iter()
            .position(|pick| matches!(pick, Pick::List(_)));
        let runs: Vec<_> = match axis {
            Some(axis) => selection.0[axis].runs(part[axis].clone()).collect(),
            None => part[..1].to_vec(),
        };
        let axis = axis.unwrap_or(0);
        // SAFETY: each array has one length for each axis, and `out` has room for the memory space.
        let read = locked(|| unsafe {
            let space = own(H5Dget_space(self.dataset.id()))?;
            h5check(H5Sselect_none(space.id()))?;
            for run in runs {
                start[axis] = selection.0[axis].at(run.start);
                count[axis] = run.end - run.start;
                h5check(H5Sselect_hyperslab(
                    space.id(),
                    H5S_seloper_t::H5S_SELECT_OR,
                    start.as_ptr(),
                    steps.as_ptr(),
                    count.as_ptr(),
                    null(),
                ))?;
            }
            let memory = own(H5Screate_simple(
                lengths.len() as i32,
                lengths.as_ptr(),
                null(),
            ))?;
            h5check(H5Dread(
                self.dataset.id(),
                self.memory_type.id(),
                memory.id(),
                space.id(),
                H5P_DEFAULT,
                out.as_mut_ptr().cast(),
            ))
        });
        let within = |error: crate::Error| {
            error.within(format!(
                "a chunk of {} in {:?}",
                self.name,
                selection.bounds(part)
            ))
        };
        self.file.check(read).map_err(within)?;
        Ok(out)
    }
}
