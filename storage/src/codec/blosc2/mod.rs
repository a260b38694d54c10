//! Blosc 2 in HDF5, which we read and do not write. Each HDF5 chunk is a frame that holds one Blosc 2 chunk.
//!
//! We undo the framing, and Blosc 1 decompresses what is inside. The crates for Blosc 2 cannot be used: they define the
//! symbols of the Blosc 1 or the LZ4 that we link, or pass over a filter in silence.

mod chunk;

use chunkbench_model::grid::{grid_shape, linear, nest, unravel};
use chunkbench_model::shape::{Dims, volume};

use super::stage::{Family, Hdf5Filter, Stage, found};
use crate::buffer::Buffer;

/// Where a frame's header has its own length, the length of its chunks, and the number of its metalayers.
const HEADER_LEN_AT: usize = 11;
const CHUNKS_LEN_AT: usize = 39;
const METALAYERS_AT: usize = 92;
/// In a frame's index, a chunk of zeros that is not stored.
const ZEROS: u64 = 0x81 << 56;
/// How many times longer the padding of its blocks may make a chunk.
const MOST_PADDING: u64 = 256;

pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 32026,
        name: c"blosc2",
        stage: |parameters, _| {
            found(Blosc2 {
                chunk_bytes: *parameters.get(3)? as usize,
            })
        },
    }),
    ..Family::NONE
};

#[derive(Debug)]
struct Blosc2 {
    chunk_bytes: usize,
}

fn big_endian(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    Some(
        bytes
            .get(at..)?
            .get(..len)?
            .iter()
            .fold(0, |number, &byte| number << 8 | usize::from(byte)),
    )
}

/// How a chunk with several axes is cut into blocks, each of which is stored whole and in C order.
struct Blocks {
    shape: Dims,
    block: Dims,
}

impl Blocks {
    /// From the first metalayer, which must be `b2nd`: a version, the number of axes, and three shapes in `MessagePack`.
    fn of(frame: &[u8]) -> Option<Self> {
        let place = frame
            .get(METALAYERS_AT + 2..)?
            .strip_prefix(b"\xa4b2nd\xd2")?;
        let (&[.., axes], mut rest) = frame
            .get(big_endian(place, 0, 4)?..)?
            .split_first_chunk::<8>()?;
        let mut shape = |width: usize| {
            let list = rest.split_off(..=usize::from(axes) * (1 + width))?;
            let lengths = list[1..]
                .chunks(1 + width)
                .map(|item| big_endian(item, 1, width).map(|len| len as u64));
            lengths
                .collect::<Option<Dims>>()
                .filter(|shape| list[0] == 0x90 | axes && !shape.contains(&0))
        };
        let (whole, chunk, block) = (shape(8)?, shape(4)?, shape(4)?);
        (axes > 0 && whole == chunk).then_some(Self {
            shape: whole,
            block,
        })
    }

    fn undo(&self, chunk: &[u8], out: &mut [u8]) -> Option<()> {
        let (grid, values, block_values) = (
            grid_shape(&self.shape, &self.block),
            volume(&self.shape),
            volume(&self.block),
        );
        let size = out.len() / values as usize;
        let padded = volume(&grid)
            .checked_mul(block_values)
            .filter(|&len| len / MOST_PADDING <= values)?;
        let mut stored = Buffer::with_len(
            (size > 0 && size * values as usize == out.len()).then(|| padded as usize * size)?,
        );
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

    fn undo(&self, frame: &[u8], out: &mut [u8]) -> Option<usize> {
        let (out, mut place) = (out.get_mut(..self.chunk_bytes)?, [0; 8]);
        let body = frame
            .get(big_endian(frame, HEADER_LEN_AT, 4)?..)
            .filter(|_| frame[2..].starts_with(b"b2frame"))?;
        let (chunks, index) = body.split_at_checked(big_endian(frame, CHUNKS_LEN_AT, 8)?)?;
        chunk::decode(index, &mut place)?;
        match (
            u64::from_le_bytes(place),
            big_endian(frame, METALAYERS_AT, 2)?,
        ) {
            (ZEROS, _) => out.fill(0),
            (0, 0) => chunk::decode(chunks, out)?,
            (0, _) => Blocks::of(frame)?.undo(chunks, out)?,
            _ => return None,
        }
        Some(out.len())
    }

    fn claimed_len(&self, _: &[u8]) -> Option<u64> {
        Some(self.chunk_bytes as u64)
    }
}
