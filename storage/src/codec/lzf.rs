//! LZF, which h5py brings along.
#![expect(unsafe_code, reason = "liblzf is a C library with no safe wrapper")]

use std::ffi::c_uint;

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;

use super::stage::{Encoder, Family, Fault, Hdf5Filter, Levels, Stage, found};

const FILTER: i32 = 32000;

pub(super) const FAMILY: Family = Family {
    examples: &["lzf"],
    levels: |name| (name == "lzf").then_some(Levels::None),
    writer: |codec, _, format| {
        found(Lzf).filter(|_| codec.stages == [CodecStage::Lzf] && format == FormatName::Hdf5)
    },
    hdf5: Some(Hdf5Filter {
        id: FILTER,
        name: c"lzf",
        stage: |_, _| found(Lzf),
    }),
    ..Family::NONE
};

#[derive(Debug)]
struct Lzf;

/// The lengths for liblzf, which reads a byte before it looks at the input's length.
fn lengths(bytes: &[u8], out: &[u8]) -> Option<(c_uint, c_uint)> {
    Some((
        bytes.len().try_into().ok().filter(|&len| len > 1)?,
        out.len().try_into().unwrap_or(c_uint::MAX),
    ))
}

impl Stage for Lzf {
    fn name(&self) -> &'static str {
        "lzf"
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let (len, room) = lengths(bytes, out)?;
        // SAFETY: both buffers are valid for the lengths given, and liblzf checks its input by default.
        let len = unsafe {
            lzf_sys::lzf_decompress(bytes.as_ptr().cast(), len, out.as_mut_ptr().cast(), room)
        };
        (len > 0).then_some(len as usize)
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Lzf {
    fn codec(&self) -> Codec {
        Codec::new(CodecStage::Lzf, None)
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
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

    fn hdf5_filter(&self, chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        Some((FILTER, vec![4, 0x0105, chunk_bytes]))
    }

    fn python(&self, _: FormatName) -> String {
        "compression=\"lzf\"".into()
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(u32::MAX.into())
    }
}
