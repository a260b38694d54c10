//! LZ4, in the frames of HDF5's filter and of numcodecs.
#![expect(unsafe_code, reason = "liblz4 is a C library with no safe wrapper")]

use std::ffi::c_int;

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;

use super::stage::{Encoder, Family, Fault, Hdf5Filter, Levels, REFUSED, Stage, found};

const FILTER: i32 = 32004;

pub(super) const FAMILY: Family = Family {
    examples: &["lz4"],
    levels: |name| (name == "lz4").then_some(Levels::None),
    writer: |codec, _, format| {
        found(Blocks).filter(|_| codec.stages == [CodecStage::Lz4] && format == FormatName::Hdf5)
    },
    hdf5: Some(Hdf5Filter {
        id: FILTER,
        name: c"lz4",
        stage: |_, _| found(Blocks),
    }),
    zarr: |name, _, _| found(OneBlock).filter(|_| name == "lz4"),
    ..Family::NONE
};

fn room(out: &[u8]) -> c_int {
    out.len().try_into().unwrap_or(c_int::MAX)
}

/// The length that it wrote, or `None` if `out` is too short.
fn compress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let len = bytes.len().try_into().ok()?;
    // SAFETY: both buffers are valid for the lengths given.
    let len = unsafe {
        lz4_sys::LZ4_compress_default(
            bytes.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            len,
            room(out),
        )
    };
    (len > 0).then_some(len as usize)
}

/// The length that it wrote, or `None` if the data is damaged or `out` is too short.
pub(super) fn decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    let len = bytes.len().try_into().ok()?;
    // SAFETY: both buffers are valid for the lengths given, and this form checks its input.
    let len = unsafe {
        lz4_sys::LZ4_decompress_safe(
            bytes.as_ptr().cast(),
            out.as_mut_ptr().cast(),
            len,
            room(out),
        )
    };
    (len > 0).then_some(len as usize)
}

/// numcodecs' frame: a length, then one block.
#[derive(Debug)]
struct OneBlock;

impl Stage for OneBlock {
    fn name(&self) -> &'static str {
        "numcodecs-lz4"
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        decompress(bytes.get(4..)?, out)
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for OneBlock {
    fn codec(&self) -> Codec {
        Codec::new(self.name().into(), None)
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        let (header, body) = out.split_at_mut(4);
        let len = compress(bytes, body).ok_or(REFUSED)?;
        header.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
        Ok(Some(header.len() + len))
    }
}

/// HDF5's frame: a length, then blocks that each have a length.
#[derive(Debug)]
struct Blocks;

impl Stage for Blocks {
    fn name(&self) -> &'static str {
        "lz4"
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (total, rest) = bytes.split_first_chunk()?;
        let (block_len, mut rest) = rest.split_first_chunk()?;
        let out = out.get_mut(..u64::from_be_bytes(*total) as usize)?;
        for block in out.chunks_mut(u32::from_be_bytes(*block_len).max(1) as usize) {
            let (len, after) = rest.split_first_chunk()?;
            let body;
            (body, rest) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
            if body.len() == block.len() {
                block.copy_from_slice(body);
            } else if decompress(body, block)? != block.len() {
                return None;
            }
        }
        Some(out.len())
    }

    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(*bytes.first_chunk()?))
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Blocks {
    fn codec(&self) -> Codec {
        Codec::new(CodecStage::Lz4, None)
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        let block_len = bytes.len().clamp(1, 1 << 30);
        out[..8].copy_from_slice(&(bytes.len() as u64).to_be_bytes());
        out[8..12].copy_from_slice(&(block_len as u32).to_be_bytes());
        let end = bytes.chunks(block_len).fold(12, |at, block| {
            let (header, body) = out[at..].split_at_mut(4);
            // A block that does not shrink is stored as it is, which its length shows.
            let len = compress(block, &mut body[..block.len() - 1]).unwrap_or_else(|| {
                body[..block.len()].copy_from_slice(block);
                block.len()
            });
            header.copy_from_slice(&(len as u32).to_be_bytes());
            at + 4 + len
        });
        Ok(Some(end))
    }

    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        Some((FILTER, vec![0]))
    }

    fn python(&self, _: FormatName) -> String {
        "**hdf5plugin.LZ4()".into()
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(i32::MAX as u64)
    }
}
