//! Writes encoded chunks into one array of a new HDF5 file, bypassing libhdf5's filters where
//! possible.
//!
//! A sink is the route by which an array's chunks get into the file. A cell is a chunk's index in
//! the grid of chunks. A stage is one step of encoding a chunk, such as a shuffle or a compressor.
//! A pipeline is a list of stages. A chunk's filter mask has a bit for each filter that the chunk
//! was stored without.
//!
//! A backing is the object through which our file driver reads or writes one file's bytes for
//! libhdf5.

use chunkbench_model::data_type::Values;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{cell_region, extent, overlap, whole};
use chunkbench_model::shape::volume;
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_offset, H5Dget_storage_size, H5Dwrite_chunk};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::array::Hdf5Array;
use super::driver::Backing;
use super::element::Representation;
use super::ffi::{Id, StepResult, ask, call, locked};
use super::index::chunk_origin;
use super::space;
use crate::Error;
use crate::array::copy_box;
use crate::codec::{self, Pipeline};
use crate::format::Encoded;

unsafe extern "C" {
    /// Leaves `len` bytes unused at the end of a new file. It is defined in `driver.c`.
    fn chunkbench_leave_gap(file: hid_t, len: u64) -> i32;
}

/// Stores an encoded chunk at a cell of the grid of chunks. `skipped` is its filter mask.
pub(super) fn write_chunk(
    array: &Hdf5Array,
    cell: &[u64],
    skipped: u32,
    bytes: &[u8],
) -> hdf5::Result<()> {
    let chunk = array.storage.chunks.as_deref().unwrap_or_default();
    assert_eq!(cell.len(), chunk.len());
    let origin = chunk_origin(cell, chunk);
    let id = array.id.id();
    let len = bytes.len();
    let bytes = bytes.as_ptr().cast();
    locked(|| {
        // SAFETY: `origin` has one coordinate for each axis, and `bytes` has the length given.
        h5check(unsafe { H5Dwrite_chunk(id, H5P_DEFAULT, skipped, origin.as_ptr(), len, bytes) })
    })?;
    Ok(())
}

/// Returns the address of a contiguous array of fixed-size values, so that the caller can write the
/// values straight into the file. If the array has no space yet, one zero is written to make
/// libhdf5 allocate it.
///
/// The array is closed here. libhdf5 buffers small writes until then, and a later flush would
/// overwrite the caller's values.
pub(super) fn allocate(array: Hdf5Array) -> StepResult<u64> {
    if ask!(H5Dget_storage_size(&array.id)) == 0 && !array.shape.contains(&0) {
        let zero = vec![0; array.transfer.element.packed_size.unwrap_or_default()];
        array.write(&vec![0..1; array.shape.len()], &Values::Packed(zero))?;
    }
    let address = ask!(H5Dget_offset(&array.id));
    drop(array);
    Ok(address)
}

/// Fails unless we can encode every stage.
pub(super) fn check_encodable(pipeline: &Pipeline) -> Result<(), Error> {
    let Some(stage) = pipeline.0.iter().find(|stage| stage.encoder().is_none()) else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "chunkbench cannot write the filter {}",
        stage.name()
    ))
    .with_fix("choose another with --codec"))
}

/// The way in which the encoded chunks of an array of numbers get into the file.
pub(super) enum ChunkSink {
    /// Each chunk is stored as it comes.
    Chunks {
        array: Hdf5Array,
        /// How many stages of our pipeline come before HDF5's filters. They have no bits in a
        /// chunk's filter mask.
        unmasked_stages: u32,
    },
    /// Runs of values are written straight into the file, from the array's address on.
    /// `value_bytes` is the size of one value.
    Contiguous { address: u64, value_bytes: u64 },
    /// Only libhdf5 can encode the array, so its values come unencoded and go through `H5Dwrite`.
    Library(Hdf5Array, Dtype),
}

impl ChunkSink {
    /// Chooses the sink for an array, and returns it with the pipeline that must encode its chunks.
    /// The array must hold numbers. For a contiguous array, this also allocates its space in the
    /// file.
    pub(super) fn new(array: Hdf5Array) -> StepResult<(Self, Pipeline)> {
        let dtype = array.data_type().number().expect("it holds numbers");
        let storage = &array.storage;
        let parts = &array.transfer.element.parts;
        let mut pipeline = storage.pipeline(dtype.size());
        check_encodable(&pipeline)?;
        if storage.class == H5D_layout_t::H5D_COMPACT
            || storage.unfiltered_edges
            || matches!(parts, Representation::Unusual(..))
        {
            return Ok((Self::Library(array, dtype), Pipeline::default()));
        }
        let swaps = matches!(parts, Representation::BigEndian);
        if swaps {
            pipeline.0.insert(0, codec::big_endian(dtype.size()));
        }
        let sink = if storage.chunks.is_some() {
            Self::Chunks {
                array,
                unmasked_stages: swaps.into(),
            }
        } else {
            Self::Contiguous {
                address: allocate(array)?,
                value_bytes: dtype.bytes(1),
            }
        };
        Ok((sink, pipeline))
    }

    /// Writes one chunk, or one run of contiguous values. If `encoded` asks for a gap, that many
    /// bytes are left unused before the chunk. A copy that omits chunks uses gaps to keep the
    /// others as far apart as in a whole copy.
    pub(super) fn put(&self, file: &Id, backing: &Backing, encoded: &Encoded) -> StepResult<()> {
        let Encoded {
            cell,
            bytes,
            skipped,
            gap,
        } = encoded;
        // For an array without chunks, `cell` holds just the position of the run's first value in C
        // order.
        let start = cell.first().copied().unwrap_or_default();
        match self {
            Self::Chunks {
                array,
                unmasked_stages,
            } => {
                if *gap > 0 {
                    call!(chunkbench_leave_gap(file, *gap))?;
                }
                Ok(write_chunk(array, cell, skipped >> unmasked_stages, bytes)?)
            }
            Self::Contiguous {
                address,
                value_bytes,
            } => Ok(backing.write_at(address + start * value_bytes, bytes)?),
            Self::Library(array, dtype) => {
                if let Some(chunk) = &array.storage.chunks {
                    // Write only the part of the chunk that lies inside the array.
                    let padded = cell_region(cell, chunk);
                    let Some(region) = overlap(&padded, &whole(&array.shape)) else {
                        return Ok(());
                    };
                    let mut values = vec![0; dtype.bytes(volume(&extent(&region))) as usize];
                    copy_box(*dtype, (bytes, &padded), (&mut values, &region));
                    return array.write(&region, &Values::Packed(values));
                }
                let mut rest = &bytes[..];
                let run = start..start + (rest.len() / dtype.size()) as u64;
                for region in space::boxes_of_run(run, &array.shape) {
                    let (values, later) =
                        rest.split_at(dtype.bytes(volume(&extent(&region))) as usize);
                    array.write(&region, &Values::Packed(values.to_vec()))?;
                    rest = later;
                }
                Ok(())
            }
        }
    }
}
