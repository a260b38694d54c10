//! Decodes HDF5's bitshuffle filter, which most X-ray and electron detectors write with. We do not
//! write it.
//!
//! Values come in blocks of a multiple of 8. A block holds each bit of all its values together, and
//! may be compressed. The last few values, which fill no block, stay as they are.

use super::stage::{Family, Foreign, Hdf5Filter, Stage, some_stage};
use super::{lz4, shuffle, zstd};
use crate::buffer::Buffer;
use crate::vectorised;

/// The entry for the bitshuffle filter in the table of codecs.
pub(super) const FAMILY: Family = Family {
    hdf5: Some(Hdf5Filter {
        id: 32008,
        name: c"bitshuffle",
        stage: |parameters, _| match Bitshuffle::new(parameters) {
            Some(stage) => some_stage(stage),
            None => some_stage(Foreign("an unknown bitshuffle".into())),
        },
    }),
    nearest: |name| match name {
        "bitshuffle" => Some("none"),
        "bitshuffle+lz4" => Some("blosc-lz4-bitshuffle"),
        "bitshuffle+zstd" => Some("blosc-zstd-bitshuffle"),
        _ => None,
    },
    ..Family::NONE
};

/// The bitshuffle filter with its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Bitshuffle {
    /// The bytes of a value.
    size: usize,
    /// The number of values in a block. Compressed data states that itself.
    block: usize,
    /// The compressor that each block went through after the shuffle.
    compressor: BlockCompressor,
}

/// The compressors that the filter has built in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BlockCompressor {
    None,
    Lz4,
    Zstd,
}

impl Bitshuffle {
    /// Reads the filter's parameters: two for its version, then the size of a value, the length of
    /// a block, and the compressor. Returns `None` if they are invalid or unknown.
    fn new(parameters: &[u32]) -> Option<Self> {
        let size = *parameters.get(2).filter(|&&size| size > 0)? as usize;
        let block = match parameters.get(3) {
            None | Some(0) => (8192 / size / 8 * 8).max(128),
            Some(&block) => block as usize,
        };
        let compressor = match parameters.get(4) {
            None | Some(0) => BlockCompressor::None,
            Some(2) => BlockCompressor::Lz4,
            Some(3) => BlockCompressor::Zstd,
            Some(_) => return None,
        };
        Some(Self {
            size,
            block,
            compressor,
        })
    }
}

impl Stage for Bitshuffle {
    fn name(&self) -> &'static str {
        match self.compressor {
            BlockCompressor::None => "bitshuffle",
            BlockCompressor::Lz4 => "bitshuffle+lz4",
            BlockCompressor::Zstd => "bitshuffle+zstd",
        }
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        if self.compressor == BlockCompressor::None {
            Some(bytes.len() as u64)
        } else {
            Some(u64::from_be_bytes(*bytes.first_chunk()?))
        }
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let out = out.get_mut(..self.claimed_len(bytes)? as usize)?;
        // Compressed data starts with its length in 8 bytes, and the bytes of a block in 4.
        let (block_len, mut rest) = if self.compressor == BlockCompressor::None {
            (self.block * self.size, bytes)
        } else {
            let block_len = u32::from_be_bytes(*bytes.get(8..)?.first_chunk()?);
            (block_len as usize, &bytes[12..])
        };
        let len = out.len();
        let eight_values = 8 * self.size;
        if block_len == 0 || !block_len.is_multiple_of(eight_values) {
            return None;
        }
        let (blocks, last) = out.split_at_mut(len / eight_values * eight_values);
        let mut bits = Buffer::default();
        let mut planes = Buffer::default();
        for block in blocks.chunks_mut(block_len) {
            rest = self.unpack(rest, bits.reset(block.len()))?;
            // A plane holds one byte of every value. The bits are put back into planes, and the
            // planes into values.
            let plane_len = block.len() / self.size;
            for (bits, plane) in bits
                .chunks_exact_mut(plane_len)
                .zip(planes.reset(block.len()).chunks_exact_mut(plane_len))
            {
                transpose(bits);
                shuffle::join(bits, plane, 8);
            }
            shuffle::join(&planes, block, self.size);
        }
        last.copy_from_slice(rest.get(..last.len())?);
        Some(len)
    }
}

impl Bitshuffle {
    /// Fills `bits` from the block that `bytes` begin with, and returns the bytes after that block.
    fn unpack<'a>(self, bytes: &'a [u8], bits: &mut [u8]) -> Option<&'a [u8]> {
        if self.compressor == BlockCompressor::None {
            bits.copy_from_slice(bytes.get(..bits.len())?);
            return Some(&bytes[bits.len()..]);
        }
        let (len, after) = bytes.split_first_chunk()?;
        let (body, rest) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        let len = if self.compressor == BlockCompressor::Lz4 {
            lz4::decompress(body, bits)
        } else {
            zstd::decompress(body, bits)
        };
        (len? == bits.len()).then_some(rest)
    }
}

/// Undoes the bit shuffle of one uncompressed block of values of `size` bytes.
pub(super) fn join(bytes: &[u8], out: &mut [u8], size: usize) -> Option<()> {
    let block = out.len().next_multiple_of(8);
    let filter = Bitshuffle {
        size,
        block,
        compressor: BlockCompressor::None,
    };
    filter.decode_into(bytes, out).map(drop)
}

vectorised! {
    /// Transposes 8 x 8 matrices of bits in place. `rows` is 8 rows of equal length, and each
    /// column of 8 bytes is one matrix. Bit `k` of row `b` changes places with bit `b` of row `k`.
    fn transpose(rows: &mut [u8]) {
        let len = rows.len() / 8;
        for (shift, mask) in [(1, 0x55), (2, 0x33), (4, 0x0F)] {
            for pair in rows.chunks_exact_mut(2 * shift * len) {
                let (lows, highs) = pair.split_at_mut(shift * len);
                for (low, high) in lows.iter_mut().zip(highs) {
                    let differing = ((*low >> shift) ^ *high) & mask;
                    *low ^= differing << shift;
                    *high ^= differing;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn each_bit_returns_to_its_value(values in prop::collection::vec(any::<u16>(), 16)) {
            let bit = |at: usize| (values[at % 16] >> (at / 16) & 1) as u8;
            let stored: Vec<u8> = (0..32).map(|byte| (0..8).map(|k| bit(8 * byte + k) << k).sum()).collect();
            let mut out = [0; 32];
            prop_assert_eq!(Bitshuffle::new(&[0, 0, 2]).unwrap().decode_into(&stored, &mut out), Some(32));
            prop_assert_eq!(out.as_chunks().0.iter().map(|&raw| u16::from_le_bytes(raw)).collect::<Vec<_>>(), values);
        }

        #[test]
        fn no_bytes_panic(
            size in 1u32..9, block in 0u32..40, compressor in 0u32..4, len in 0u64..300, block_len in 0u32..130,
            body in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..200),
        ) {
            let bytes = [&len.to_be_bytes()[..], &block_len.to_be_bytes(), &body].concat();
            let decoded = Bitshuffle::new(&[0, 0, size, block, compressor]).and_then(|filter| filter.decode_into(&bytes, &mut [0; 256]));
            prop_assert!(decoded.is_none_or(|len| len <= 256));
        }
    }
}
