//! Where the bytes of one new array go.

use chunkbench_model::data_type::Values;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{cell_region, extent, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_offset, H5Dget_storage_size, H5Dwrite_chunk};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::array::Array;
use super::driver::Backing;
use super::element::Parts;
use super::ffi::{Id, Outcome, ask, call, locked};
use super::space;
use super::storage::Storage;
use crate::Error;
use crate::array::copy_box;
use crate::codec::{self, Pipeline};
use crate::format::Encoded;

unsafe extern "C" {
    fn chunkbench_leave_gap(file: hid_t, len: u64) -> i32;
}

/// Stores a chunk as it is, at its index in the grid of chunks.
pub(super) fn write_chunk(
    array: &Array,
    cell: &[u64],
    skipped: u32,
    bytes: &[u8],
) -> hdf5::Result<()> {
    let chunk = array.storage.chunks.as_deref().unwrap_or_default();
    assert_eq!(cell.len(), chunk.len());
    let origin: Dims = cell
        .iter()
        .zip(chunk)
        .map(|(index, length)| index * length)
        .collect();
    let (id, len, bytes) = (array.id.id(), bytes.len(), bytes.as_ptr().cast());
    // SAFETY: `origin` has one coordinate for each axis, and `bytes` has the length given.
    locked(|| {
        h5check(unsafe { H5Dwrite_chunk(id, H5P_DEFAULT, skipped, origin.as_ptr(), len, bytes) })
    })?;
    Ok(())
}

/// The address of a contiguous array with a packed type, which gets its room now if it has none.
///
/// It closes the array, since libhdf5 would later write its buffer over what we write there.
pub(super) fn allocate(array: Array) -> Outcome<u64> {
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

/// Takes the encoded chunks of an array of numbers.
pub(super) enum Sink {
    /// The stages that come before the filters have no bits in a chunk's mask.
    Chunks {
        array: Array,
        unmasked_stages: u32,
    },
    Contiguous {
        address: u64,
        value_bytes: u64,
    },
    /// Only libhdf5 can store it, so its values come as they are.
    Library(Array, Dtype),
}

impl Sink {
    /// The sink for an array, and how its chunks must be encoded.
    pub(super) fn new(array: Array) -> Outcome<(Self, Pipeline)> {
        let dtype = array.data_type().number().expect("it holds numbers");
        let (storage, parts) = (&array.storage, &array.transfer.element.parts);
        let mut pipeline = storage.pipeline(dtype.size());
        check_encodable(&pipeline)?;
        if storage.class == H5D_layout_t::H5D_COMPACT
            || storage.unfiltered_edges
            || matches!(parts, Parts::Unusual(..))
        {
            return Ok((Self::Library(array, dtype), Pipeline::default()));
        }
        let swaps = matches!(parts, Parts::BigEndian);
        pipeline
            .0
            .splice(..0, swaps.then(|| codec::big_endian(dtype.size())));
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

    pub(super) fn put(&self, file: &Id, backing: &Backing, encoded: &Encoded) -> Outcome<()> {
        let Encoded {
            cell,
            bytes,
            skipped,
            gap,
        } = encoded;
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
            Self::Library(
                array @ Array {
                    storage:
                        Storage {
                            chunks: Some(chunk),
                            ..
                        },
                    ..
                },
                dtype,
            ) => {
                let padded = cell_region(cell, chunk);
                let Some(region) = overlap(&padded, &whole(&array.shape)) else {
                    return Ok(());
                };
                let mut values = vec![0; dtype.bytes(volume(&extent(&region))) as usize];
                copy_box(*dtype, (bytes, &padded), (&mut values, &region));
                array.write(&region, &Values::Packed(values))
            }
            Self::Library(array, dtype) => {
                let mut rest = &bytes[..];
                for region in space::boxes_of_run(
                    start..start + (rest.len() / dtype.size()) as u64,
                    &array.shape,
                ) {
                    let values;
                    (values, rest) = rest.split_at(dtype.bytes(volume(&extent(&region))) as usize);
                    array.write(&region, &Values::Packed(values.to_vec()))?;
                }
                Ok(())
            }
        }
    }
}
