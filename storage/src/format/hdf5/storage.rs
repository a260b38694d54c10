//! Reads how an HDF5 array is stored from its creation properties: its chunks, filters and fill
//! time.
//!
//! A stage is one step of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list
//! of stages.

use std::ptr::null_mut;

use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, MAX_AXES};
use hdf5::h5check;
use hdf5_sys::h5d::{
    H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS, H5D_fill_time_t, H5D_fill_value_t, H5D_layout_t,
    H5Dget_create_plist,
};
use hdf5_sys::h5p::{
    H5Pfill_value_defined, H5Pget_chunk, H5Pget_chunk_opts, H5Pget_external_count,
    H5Pget_fill_time, H5Pget_filter2, H5Pget_layout, H5Pget_nfilters,
};

use super::ffi::{Id, ask, call, locked, make};
use super::filter;
use crate::codec::Pipeline;

/// The most parameters that libhdf5 lets us ask for.
const MAX_PARAMETERS: usize = 256;

/// One filter of an array, as the file names it.
#[derive(PartialEq, Eq)]
pub(super) struct StoredFilter {
    /// The filter's registered number, such as 1 for gzip.
    pub(super) id: i32,
    /// The filter's settings (`cd_values` in libhdf5), such as gzip's level.
    pub(super) parameters: Vec<u32>,
}

/// The creation properties of an array, read once into plain fields. Readers use them to decode the
/// array, and writers to create a copy that is stored alike.
pub(super) struct ArrayStorage {
    /// The creation property list.
    pub(super) list: Id,
    /// Compact, contiguous, chunked or virtual.
    pub(super) class: H5D_layout_t,
    /// The shape of a chunk, if the array is chunked.
    pub(super) chunks: Option<Dims>,
    /// The filters, in the order in which they encode a chunk.
    pub(super) filters: Vec<StoredFilter>,
    /// Whether chunks that reach past the edge are stored without the filters.
    pub(super) unfiltered_edges: bool,
    /// Whether the array is virtual, or has external files.
    pub(super) in_other_files: bool,
    /// When libhdf5 writes the fill value into newly allocated space.
    pub(super) fill_time: H5D_fill_time_t,
}

/// Returns the filter at a position of the pipeline in an array's creation properties.
fn filter_at(list: &Id, place: u32) -> hdf5::Result<StoredFilter> {
    let mut flags = 0;
    let mut count = MAX_PARAMETERS;
    let mut parameters = [0; MAX_PARAMETERS];
    let out = parameters.as_mut_ptr();
    // SAFETY: there is room for `count` parameters, and the name is not asked for.
    let id = locked(|| unsafe {
        h5check(H5Pget_filter2(
            list.id(),
            place,
            &raw mut flags,
            &raw mut count,
            out,
            0,
            null_mut(),
            null_mut(),
        ))
    })?;
    Ok(StoredFilter {
        id,
        parameters: parameters[..count.min(MAX_PARAMETERS)].to_vec(),
    })
}

impl ArrayStorage {
    /// Reads the creation properties of an open array.
    pub(super) fn of(array: &Id) -> hdf5::Result<Self> {
        let list = make!(H5Dget_create_plist(array))?;
        let class = ask!(H5Pget_layout(&list));
        let mut chunks = None;
        let mut options = 0;
        let mut fill_time = H5D_fill_time_t::default();
        if class == H5D_layout_t::H5D_CHUNKED {
            let mut lengths = [0; MAX_AXES];
            let axes = locked(|| {
                // SAFETY: the array has the length given.
                h5check(unsafe { H5Pget_chunk(list.id(), MAX_AXES as i32, lengths.as_mut_ptr()) })
            })?;
            call!(H5Pget_chunk_opts(&list, &mut options))?;
            chunks = Some(lengths.into_iter().take(axes as usize).collect());
        }
        call!(H5Pget_fill_time(&list, &mut fill_time))?;
        let filters =
            (0..call!(H5Pget_nfilters(&list))? as u32).map(|place| filter_at(&list, place));
        Ok(Self {
            class,
            chunks,
            filters: filters.collect::<hdf5::Result<_>>()?,
            unfiltered_edges: options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS != 0,
            in_other_files: class == H5D_layout_t::H5D_VIRTUAL
                || call!(H5Pget_external_count(&list))? > 0,
            fill_time,
            list,
        })
    }

    /// Returns the filters as a pipeline of our stages, for values of `size` bytes. The size
    /// matters only for decoding and encoding, so callers that just inspect the stages pass 1.
    pub(super) fn pipeline(&self, size: usize) -> Pipeline {
        Pipeline(
            self.filters
                .iter()
                .map(|filter| filter::stage(filter.id, &filter.parameters, size))
                .collect(),
        )
    }

    /// Returns the array's layout, in a file with this page size.
    pub(super) fn layout(&self, hdf5_page: Option<u64>) -> Layout {
        Layout {
            format: FormatName::Hdf5,
            encoding: Encoding::Dense,
            chunks: self.chunks.clone(),
            shards: None,
            codec: self.pipeline(1).codec(),
            hdf5_page,
        }
    }

    /// Returns whether the fill value is the user's, the default, or undefined.
    pub(super) fn fill_status(&self) -> hdf5::Result<H5D_fill_value_t> {
        let mut status = H5D_fill_value_t::default();
        call!(H5Pfill_value_defined(&self.list, &mut status))?;
        Ok(status)
    }
}
