//! The codec LZ4. HDF5's filter and numcodecs wrap the compressed blocks in different ways, so each
//! has its own stage.
#![expect(unsafe_code, reason = "liblz4 is a C library with no safe wrapper")]

use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;

use super::stage::{
    Encoder, Family, Hdf5Filter, Levels, REFUSED, Stage, StageError, room, some_stage,
};

/// LZ4's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 32004;

/// The entry for LZ4 in the table of codecs.
pub(super) const FAMILY: Family = Family {
    examples: &["lz4"],
    levels: |name| (name == "lz4").then_some(Levels::None),
    writer: |codec, _, format| {
        if codec.stages != [CodecStage::Lz4] || format != FormatName::Hdf5 {
            return None;
        }
        some_stage(Hdf5Lz4)
    },
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"lz4",
        stage: |_, _| some_stage(Hdf5Lz4),
    }),
    zarr: |name, _, _| match name {
        "lz4" => some_stage(NumcodecsLz4),
        _ => None,
    },
    ..Family::NONE
};

/// Compresses one block, and returns its length. Returns `None` if `out` is too short.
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

/// Decompresses one block, and returns its length. Returns `None` if the data is damaged or `out`
/// is too short.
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

/// LZ4 as numcodecs stores it: the decoded length in 4 bytes, and then one block.
#[derive(Debug)]
struct NumcodecsLz4;

impl Stage for NumcodecsLz4 {
    fn name(&self) -> &'static str {
        "numcodecs-lz4"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        decompress(bytes.get(4..)?, out)
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for NumcodecsLz4 {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let (header, body) = out.split_at_mut(4);
        let len = compress(bytes, body).ok_or(REFUSED)?;
        header.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
        Ok(Some(header.len() + len))
    }
}

/// LZ4 as HDF5's filter stores it: the decoded length in 8 bytes, the decoded length of a block in
/// 4, and then the blocks, each after its stored length in 4.
#[derive(Debug)]
struct Hdf5Lz4;

impl Stage for Hdf5Lz4 {
    fn name(&self) -> &'static str {
        "lz4"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (total, rest) = bytes.split_first_chunk()?;
        let (block_len, mut rest) = rest.split_first_chunk()?;
        let out = out.get_mut(..u64::from_be_bytes(*total) as usize)?;
        for block in out.chunks_mut(u32::from_be_bytes(*block_len).max(1) as usize) {
            let (len, after) = rest.split_first_chunk()?;
            let (body, next) = after.split_at_checked(u32::from_be_bytes(*len) as usize)?;
            rest = next;
            // A block that did not shrink was stored as it is.
            if body.len() == block.len() {
                block.copy_from_slice(body);
                continue;
            }
            let decoded_len = decompress(body, block)?;
            if decoded_len != block.len() {
                return None;
            }
        }
        Some(out.len())
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        Some(u64::from_be_bytes(*bytes.first_chunk()?))
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Hdf5Lz4 {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let block_len = bytes.len().clamp(1, 1 << 30);
        out[..8].copy_from_slice(&(bytes.len() as u64).to_be_bytes());
        out[8..12].copy_from_slice(&(block_len as u32).to_be_bytes());
        let mut end = 12;
        for block in bytes.chunks(block_len) {
            let (header, body) = out[end..].split_at_mut(4);
            // A block that does not shrink is stored as it is, which its length shows.
            let compressed_len = compress(block, &mut body[..block.len() - 1]);
            if compressed_len.is_none() {
                body[..block.len()].copy_from_slice(block);
            }
            let len = compressed_len.unwrap_or(block.len());
            header.copy_from_slice(&(len as u32).to_be_bytes());
            end += 4 + len;
        }
        Ok(Some(end))
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        // The parameter is the size of a block, and 0 asks for the default.
        Some((HDF5_FILTER_ID, vec![0]))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, _: FormatName) -> String {
        "**hdf5plugin.LZ4()".into()
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(i32::MAX as u64)
    }
}
