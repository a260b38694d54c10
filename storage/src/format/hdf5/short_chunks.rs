//! Reads short chunks: chunks at an array's edge that end after their last value, and are not
//! padded to the full chunk size. Some sequencers write them. libhdf5 read them up to version 2.0,
//! and ours refuses them.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis. A cell is a
//! chunk's index in the grid of chunks. Packed values have a fixed size, and lie side by side as
//! little-endian bytes with no padding.

use std::ops::Range;

use chunkbench_model::data_type::Values;
use chunkbench_model::grid::{Selection, cell_region, extent, linear, overlap, unravel, whole};
use chunkbench_model::shape::{Dims, volume};
use hdf5::h5check;
use hdf5_sys::h5d::H5Dread_chunk2;
use hdf5_sys::h5p::H5P_DEFAULT;

use super::arena::Arena;
use super::array::Hdf5Array;
use super::ffi::{StepError, StepResult, locked, message};
use super::{Hdf5File, index};
use crate::Result;
use crate::array::Decode;
use crate::codec::{Decoded, Pipeline};
use crate::format::MemoryLimit;

/// Decodes chunks by undoing an array's filters, which the [`Pipeline`] holds in the form of our
/// own codecs. Unlike libhdf5, it can also decode a short chunk. In its methods, `skipped` has a
/// bit for each filter that the chunk was stored without, and `len` is the bytes of a full chunk.
pub(super) struct FilterDecoder(pub(super) Pipeline);

impl Decode for FilterDecoder {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        self.0.decode(stored, skipped, len)
    }

    /// Decodes a short chunk, and pads it with zeros to `len` bytes. Returns `None` if it cannot be
    /// decoded, or ends before `needed` bytes, where its last value inside the array ends.
    fn decode_short(
        &self,
        stored: &[u8],
        skipped: u32,
        len: usize,
        needed: usize,
    ) -> Option<Decoded<'static>> {
        let bytes = self.0.decode_within(stored, skipped, len).ok()?;
        if !(needed..=len).contains(&bytes.len()) {
            return None;
        }
        let mut padded = crate::buffer::Buffer::with_len(len);
        padded[..bytes.len()].copy_from_slice(&bytes);
        padded[bytes.len()..].fill(0);
        Some(Decoded::Made(padded))
    }
}

/// Returns whether libhdf5 failed because a chunk has the wrong length. The chunk may then be a
/// short one, so the caller should try [`read`].
pub(super) fn is_the_cause(fault: &StepError) -> bool {
    matches!(fault, StepError::Library(error) if message(error).contains("chunk size is incorrect"))
}

/// Reads a box of fixed-size values chunk by chunk. libhdf5 reads each chunk that it can, and we
/// decode the short ones.
pub(super) fn read(
    file: &Hdf5File,
    array: &Hdf5Array,
    chunk: &[u64],
    region: &[Range<u64>],
) -> StepResult<Values> {
    let size = array
        .transfer
        .element
        .packed_size
        .ok_or_else(|| hdf5::Error::from("a chunk has the wrong length"))?;
    let lengths = extent(region);
    let mut result = vec![0; volume(&lengths) as usize * size];
    let selection = Selection::from(region);
    for (cell, part) in selection.cells(&selection.positions(), chunk).iter() {
        let wanted = selection.bounds(&part);
        // The packed values, and the box of the array that they cover.
        let (bytes, covered) = match array.read(file, &wanted, &Arena::new(MemoryLimit::NONE)) {
            Ok(Values::Packed(bytes)) => (bytes, wanted.clone()),
            Ok(Values::Each(_)) => unreachable!("values of a fixed size are packed"),
            Err(fault) if is_the_cause(&fault) => (
                decode_chunk(array, chunk, &cell)?.ok_or(fault)?,
                cell_region(&cell, chunk),
            ),
            Err(fault) => return Err(fault),
        };
        let part_lengths = extent(&part);
        for place in 0..volume(&part_lengths) {
            let step = unravel(place, &part_lengths);
            // Returns the byte offset of the current value in a buffer that holds the box `around`.
            let offset_in = |around: &[Range<u64>]| {
                let at: Dims = (0..step.len())
                    .map(|axis| wanted[axis].start + step[axis] - around[axis].start)
                    .collect();
                linear(&at, &extent(around)) as usize * size
            };
            result[offset_in(region)..][..size]
                .copy_from_slice(&bytes[offset_in(&covered)..][..size]);
        }
    }
    Ok(Values::Packed(result))
}

/// Decodes the chunk at a cell of the grid to packed values, padded to the full size. Returns
/// `None` if it lacks values that lie inside the array.
fn decode_chunk(array: &Hdf5Array, chunk: &[u64], cell: &[u64]) -> StepResult<Option<Vec<u8>>> {
    let chunk_region = cell_region(cell, chunk);
    let origin: Dims = chunk_region.iter().map(|range| range.start).collect();
    let Some(inside) = overlap(&chunk_region, &whole(&array.shape)) else {
        return Ok(None);
    };
    let Some(mut len) = index::stored_len(&array.id, &origin)? else {
        return Ok(None);
    };
    let mut stored = vec![0u8; len];
    let mut skipped = 0;
    let out = stored.as_mut_ptr().cast();
    // SAFETY: `origin` has one coordinate for each axis, and `out` has room for `len` bytes.
    locked(|| unsafe {
        h5check(H5Dread_chunk2(
            array.id.id(),
            H5P_DEFAULT,
            origin.as_ptr(),
            &raw mut skipped,
            out,
            &raw mut len,
        ))
    })?;

    let element = &array.transfer.element;
    // The chunk must reach at least to the end of its last value that lies inside the array.
    let last: Dims = extent(&inside).iter().map(|length| length - 1).collect();
    let needed = (linear(&last, chunk) as usize + 1) * element.size;
    let filters = FilterDecoder(array.storage.pipeline(element.size));
    let Some(memory) = filters.decode_short(
        &stored,
        skipped,
        volume(chunk) as usize * element.size,
        needed,
    ) else {
        return Ok(None);
    };
    let mut packed = Vec::new();
    element.pack(&memory, &mut packed)?;
    Ok(Some(packed))
}
