//! The codec Blosc 1, which cuts a chunk into blocks, shuffles each, and compresses it with one of
//! several compressors.
#![expect(unsafe_code, reason = "Blosc is a C library with no safe wrapper")]

use std::ffi::{CString, c_int};

use chunkbench_model::codec::{BloscCompressor, BloscShuffle, Codec, CodecStage};
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::stage::{
    Encoder, Family, Foreign, Hdf5Filter, Levels, REFUSED, SharedStage, Stage, StageError,
    parameter, room, setting, some_stage,
};

/// Blosc's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 32001;
/// Blosc's compressors, each at the index of its code.
const COMPRESSORS: [BloscCompressor; 6] = [
    BloscCompressor::Blosclz,
    BloscCompressor::Lz4,
    BloscCompressor::Lz4hc,
    BloscCompressor::Snappy,
    BloscCompressor::Zlib,
    BloscCompressor::Zstd,
];

/// The entry for Blosc in the table of codecs.
pub(super) const FAMILY: Family = Family {
    examples: &["blosc-lz4:5", "blosc-zstd:3"],
    levels: |name| {
        let (compressor, _) = settings_of(&name.into())?;
        let default = if compressor == BloscCompressor::Zstd {
            3
        } else {
            5
        };
        Some(Levels::Within(0..=9, default))
    },
    writer: |codec, size, _| {
        let (compressor, shuffle) = settings_of(codec.compressor()?)?;
        stage(compressor, codec.level?, shuffle, size)
    },
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"blosc",
        stage: |parameters, size| {
            from_hdf5(parameters, size).or_else(|| some_stage(Foreign("blosc-snappy".into())))
        },
    }),
    zarr: |name, settings, size| {
        if name != "blosc" {
            return None;
        }
        // Zarr v3 names the shuffle. Zarr v2 gives its code, where -1 lets the value's size choose.
        let shuffle = match (
            settings["shuffle"].as_str(),
            setting(settings, "shuffle", 1),
        ) {
            (Some("noshuffle"), _) | (None, 0) => BloscShuffle::None,
            (Some("bitshuffle"), _) | (None, 2) => BloscShuffle::Bits,
            (None, -1) if size == 1 => BloscShuffle::Bits,
            _ => BloscShuffle::Bytes,
        };
        let cname = settings["cname"].as_str().unwrap_or("lz4");
        let compressor = COMPRESSORS
            .into_iter()
            .find(|compressor| compressor.to_string() == cname)?;
        stage(compressor, setting(settings, "clevel", 5), shuffle, size)
    },
    ..Family::NONE
};

/// Returns the stage for the parameters of HDF5's filter. Returns `None` if they ask for something
/// that we lack.
fn from_hdf5(parameters: &[u32], size: usize) -> Option<SharedStage> {
    // Parameters 4 to 6 are the level, the shuffle and the compressor. Each may be left out.
    let level = parameter(parameters, 4, 5);
    let shuffle = match parameter(parameters, 5, 1) {
        0 => BloscShuffle::None,
        1 => BloscShuffle::Bytes,
        2 => BloscShuffle::Bits,
        _ => return None,
    };
    let compressor = *COMPRESSORS.get(parameter(parameters, 6, 0) as usize)?;
    stage(compressor, level, shuffle, size)
}

/// Returns the compressor and the shuffle of a stage, if it is Blosc. Plain `blosc` has the
/// defaults of numcodecs.
fn settings_of(stage: &CodecStage) -> Option<(BloscCompressor, BloscShuffle)> {
    let CodecStage::Blosc(settings) = stage else {
        return None;
    };
    Some(settings.unwrap_or((BloscCompressor::Lz4, BloscShuffle::Bytes)))
}

/// Returns the stage with these settings. Returns `None` for Snappy, which our build of Blosc
/// lacks.
fn stage(
    compressor: BloscCompressor,
    level: i32,
    shuffle: BloscShuffle,
    size: usize,
) -> Option<SharedStage> {
    if compressor == BloscCompressor::Snappy {
        return None;
    }
    some_stage(Blosc {
        compressor,
        shuffle,
        level,
        size,
    })
}

/// Blosc with the settings for writing. Reading needs none, since each chunk's header has them.
#[derive(Debug)]
struct Blosc {
    compressor: BloscCompressor,
    shuffle: BloscShuffle,
    level: i32,
    /// The bytes of a value.
    size: usize,
}

/// Decompresses a bare stream from a Blosc 2 chunk, which must fill `out`. `code` is the
/// compressor's code in a header's flags.
///
/// The library takes only whole chunks, so the stream is wrapped in one: a chunk of single bytes,
/// with one block that is not split.
pub(super) fn decompress_stream(stream: &[u8], code: u8, out: &mut [u8]) -> Option<()> {
    /// The bytes before the stream: the header, the block's offset, and the stream's length.
    const PREFIX_LEN: u32 = 24;
    let len = u32::try_from(out.len()).ok()?;
    let stream_len = u32::try_from(stream.len()).ok()?;
    // These are the format's version, the compressor's version, the flags, and the size of a value.
    // The flag 0x10 says that the block is not split.
    let versions_and_flags = u32::from_le_bytes([2, 1, code << 5 | 0x10, 1]);
    let chunk_len = stream_len.checked_add(PREFIX_LEN)?;
    let block_offset = PREFIX_LEN - 4;
    let words = [
        versions_and_flags,
        len,
        len,
        chunk_len,
        block_offset,
        stream_len,
    ];
    let chunk = [words.map(u32::to_le_bytes).as_flattened(), stream].concat();
    let any_settings = Blosc {
        compressor: BloscCompressor::Blosclz,
        shuffle: BloscShuffle::None,
        level: 0,
        size: 1,
    };
    let decoded_len = any_settings.decode_into(&chunk, out)?;
    (decoded_len == out.len()).then_some(())
}

impl Stage for Blosc {
    fn name(&self) -> &'static str {
        "blosc"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let mut claimed = 0;
        let threads = 1;
        // SAFETY: Blosc trusts the lengths in the header, so they are first checked against
        // `bytes`. It writes no more than the room given.
        let len = unsafe {
            if blosc_src::blosc_cbuffer_validate(
                bytes.as_ptr().cast(),
                bytes.len(),
                &raw mut claimed,
            ) != 0
            {
                return None;
            }
            blosc_src::blosc_decompress_ctx(
                bytes.as_ptr().cast(),
                out.as_mut_ptr().cast(),
                room(out) as usize,
                threads,
            )
        };
        (len > 0).then_some(len as usize)
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        Some(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?).into())
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Blosc {
    /// Returns the codec that `--codec` names a compressor by.
    fn codec(&self) -> Codec {
        let stage = CodecStage::Blosc(Some((self.compressor, self.shuffle)));
        Codec::new(stage, Some(self.level))
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let compressor = CString::new(self.compressor.to_string()).or(Err(REFUSED))?;
        let room = room(out) as usize;
        let automatic_block_size = 0;
        let threads = 1;
        // SAFETY: both buffers are valid for the lengths given, and the call uses no global state.
        let len = unsafe {
            blosc_src::blosc_compress_ctx(
                self.level,
                self.shuffle as c_int,
                self.size,
                bytes.len(),
                bytes.as_ptr().cast(),
                out.as_mut_ptr().cast(),
                room,
                compressor.as_ptr(),
                automatic_block_size,
                threads,
            )
        };
        if len > 0 {
            Ok(Some(len as usize))
        } else {
            Err(REFUSED)
        }
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        // The first two are the versions of the filter and of Blosc's format.
        let parameters = vec![
            2,
            2,
            self.size as u32,
            chunk_bytes,
            self.level as u32,
            self.shuffle as u32,
            self.compressor as u32,
        ];
        Some((HDF5_FILTER_ID, parameters))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let mut settings = json!({
            "cname": self.compressor.to_string(),
            "clevel": self.level,
            "shuffle": self.shuffle as u32,
            "blocksize": 0,
        });
        if version == FormatName::Zarr3 {
            settings["shuffle"] = self.shuffle.to_string().into();
            settings["typesize"] = self.size.into();
        }
        Some(("blosc", settings))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, format: FormatName) -> String {
        let shared = format!("cname=\"{}\", clevel={}", self.compressor, self.level);
        let shuffle = self.shuffle;
        let code = shuffle as u32;
        match format {
            FormatName::Hdf5 => format!("**hdf5plugin.Blosc({shared}, shuffle={code})"),
            FormatName::Zarr2 => format!("numcodecs.Blosc({shared}, shuffle={code})"),
            _ => format!("zarr.codecs.BloscCodec({shared}, shuffle=\"{shuffle}\")"),
        }
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(i32::MAX as u64 - 16)
    }
}
