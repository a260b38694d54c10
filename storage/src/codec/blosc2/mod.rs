//! Decodes HDF5's Blosc 2 filter, which we do not write. Each HDF5 chunk is a Blosc 2 *frame*: a
//! header, one Blosc 2 chunk, and an index.
//!
//! We undo the framing, and Blosc 1 decompresses what is inside. The crates for Blosc 2 cannot be
//! used: they define the symbols of the Blosc 1 or the LZ4 that we link, or silently skip a filter.

mod chunk;

use chunkbench_model::grid::{grid_shape, linear, nest, unravel};
use chunkbench_model::shape::{Dims, volume};

use super::stage::{Family, Hdf5Filter, Stage, some_stage};
use crate::buffer::Buffer;

/// The offset in a frame of the header's length.
const HEADER_LEN_AT: usize = 11;
/// The offset in a frame of the length of its chunks.
const CHUNKS_LEN_AT: usize = 39;
/// The offset in a frame of the number of its metalayers, which are named pieces of metadata.
const METALAYERS_AT: usize = 92;
/// The entry in a frame's index for a chunk of zeros that is not stored.
const ZEROS: u64 = 0x81 << 56;
/// The largest factor by which the padding of its blocks may lengthen a chunk.
const MOST_PADDING: u64 = 256;

/// The entry for Blosc 2 in the table of codecs. We read it only in HDF5.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 32026,
        name: c"blosc2",
        stage: |parameters, _| {
            some_stage(Blosc2 {
                chunk_bytes: *parameters.get(3)? as usize,
            })
        },
    }),
    ..Family::NONE
};

/// The Blosc 2 filter.
#[derive(Debug)]
struct Blosc2 {
    /// The decoded size of an HDF5 chunk.
    chunk_bytes: usize,
}

/// Returns the big-endian number of `len` bytes at an offset.
fn big_endian(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    let digits = bytes.get(at..)?.get(..len)?;
    let number = digits
        .iter()
        .fold(0, |number, &byte| number << 8 | usize::from(byte));
    Some(number)
}

/// How a chunk with several axes is cut into blocks, each of which is stored whole and in C order.
struct BlockGrid {
    /// The chunk's shape.
    shape: Dims,
    /// A block's shape.
    block: Dims,
}

impl BlockGrid {
    /// Reads the shapes from a frame's first metalayer, which must be `b2nd`. That holds a version,
    /// the number of axes, and three shapes in `MessagePack`.
    fn parse(frame: &[u8]) -> Option<Self> {
        // These bytes are the metalayer's name, and the type byte of its offset in the frame.
        let place = frame
            .get(METALAYERS_AT + 2..)?
            .strip_prefix(b"\xa4b2nd\xd2")?;
        let (&[.., axes], mut rest) = frame
            .get(big_endian(place, 0, 4)?..)?
            .split_first_chunk::<8>()?;
        // Takes the next shape: a byte that starts a list, and then for each axis a type byte and a
        // number of `width` bytes.
        let mut next_shape = |width: usize| {
            let list = rest.split_off(..=usize::from(axes) * (1 + width))?;
            let lengths = list[1..]
                .chunks(1 + width)
                .map(|item| big_endian(item, 1, width).map(|len| len as u64));
            lengths
                .collect::<Option<Dims>>()
                .filter(|shape| list[0] == 0x90 | axes && !shape.contains(&0))
        };
        let whole = next_shape(8)?;
        let chunk = next_shape(4)?;
        let block = next_shape(4)?;
        (axes > 0 && whole == chunk).then_some(Self {
            shape: whole,
            block,
        })
    }

    /// Decodes a Blosc 2 chunk, and copies its blocks into `out` in C order, without their padding.
    fn decode_into(&self, chunk: &[u8], out: &mut [u8]) -> Option<()> {
        let grid = grid_shape(&self.shape, &self.block);
        let values = volume(&self.shape);
        let block_values = volume(&self.block);
        let size = out.len() / values as usize;
        let padded = volume(&grid)
            .checked_mul(block_values)
            .filter(|&len| len / MOST_PADDING <= values)?;
        if size == 0 || size * values as usize != out.len() {
            return None;
        }
        let mut stored = Buffer::with_len(padded as usize * size);
        chunk::decode(chunk, &mut stored)?;
        let last = self.shape.len() - 1;
        for (row, out) in out.chunks_mut(self.shape[last] as usize * size).enumerate() {
            let (block, within) = nest(
                &unravel(row as u64 * self.shape[last], &self.shape),
                &self.block,
            );
            let first = linear(&block, &grid) * block_values + linear(&within, &self.block);
            for (place, out) in out.chunks_mut(self.block[last] as usize * size).enumerate() {
                let start = (first + place as u64 * block_values) as usize * size;
                out.copy_from_slice(&stored[start..][..out.len()]);
            }
        }
        Some(())
    }
}

impl Stage for Blosc2 {
    fn name(&self) -> &'static str {
        "blosc2"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, frame: &[u8], out: &mut [u8]) -> Option<usize> {
        let out = out.get_mut(..self.chunk_bytes)?;
        let body = frame.get(big_endian(frame, HEADER_LEN_AT, 4)?..)?;
        if !frame[2..].starts_with(b"b2frame") {
            return None;
        }
        let (chunks, index) = body.split_at_checked(big_endian(frame, CHUNKS_LEN_AT, 8)?)?;
        // The index is itself a Blosc 2 chunk, which holds the offset of the one chunk of data.
        let mut offset = [0; 8];
        chunk::decode(index, &mut offset)?;
        let metalayers = big_endian(frame, METALAYERS_AT, 2)?;
        // The only chunk is at offset 0. With a metalayer, its values are stored as a grid of
        // blocks.
        match u64::from_le_bytes(offset) {
            ZEROS => out.fill(0),
            0 if metalayers == 0 => chunk::decode(chunks, out)?,
            0 => BlockGrid::parse(frame)?.decode_into(chunks, out)?,
            _ => return None,
        }
        Some(out.len())
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, _: &[u8]) -> Option<u64> {
        Some(self.chunk_bytes as u64)
    }
}
