//! The codec LZF, an HDF5 filter that comes with h5py.
#![expect(unsafe_code, reason = "liblzf is a C library with no safe wrapper")]

use std::ffi::c_uint;

use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;

use super::stage::{Encoder, Family, Hdf5Filter, Levels, Stage, StageError, some_stage};

/// LZF's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 32000;

/// The entry for LZF in the table of codecs.
pub(super) const FAMILY: Family = Family {
    examples: &["lzf"],
    levels: |name| (name == "lzf").then_some(Levels::None),
    writer: |codec, _, format| {
        if codec.stages != [CodecStage::Lzf] || format != FormatName::Hdf5 {
            return None;
        }
        some_stage(Lzf)
    },
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"lzf",
        stage: |_, _| some_stage(Lzf),
    }),
    ..Family::NONE
};

/// The LZF stage, which has no settings.
#[derive(Debug)]
struct Lzf;

/// Returns the lengths of the input and the output, in liblzf's type. Returns `None` if the input
/// is too long for that type. It also does for an input under two bytes, since liblzf reads a byte
/// before it checks the length.
fn lengths(bytes: &[u8], out: &[u8]) -> Option<(c_uint, c_uint)> {
    let len = bytes.len().try_into().ok().filter(|&len| len > 1)?;
    let room = out.len().try_into().unwrap_or(c_uint::MAX);
    Some((len, room))
}

impl Stage for Lzf {
    fn name(&self) -> &'static str {
        "lzf"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (len, room) = lengths(bytes, out)?;
        // SAFETY: both buffers are valid for the lengths given, and liblzf checks its input by
        // default.
        let len = unsafe {
            lzf_sys::lzf_decompress(bytes.as_ptr().cast(), len, out.as_mut_ptr().cast(), room)
        };
        (len > 0).then_some(len as usize)
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Lzf {
    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        // With no more room than the chunk takes, liblzf gives up on one that would not shrink.
        let Some((len, room)) = lengths(bytes, &out[..bytes.len()]) else {
            return Ok(None);
        };
        // SAFETY: both buffers are valid for the lengths given.
        let len = unsafe {
            lzf_sys::lzf_compress(bytes.as_ptr().cast(), len, out.as_mut_ptr().cast(), room)
        };
        Ok((len > 0).then_some(len as usize))
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        // The first two are the versions of the filter and of LZF, as h5py saves them.
        Some((HDF5_FILTER_ID, vec![4, 0x0105, chunk_bytes]))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, _: FormatName) -> String {
        "compression=\"lzf\"".into()
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(u32::MAX.into())
    }
}
