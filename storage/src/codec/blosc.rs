//! Blosc 1, which shuffles blocks of a chunk and then compresses them.
#![expect(unsafe_code, reason = "Blosc is a C library with no safe wrapper")]

use std::ffi::{CString, c_int};

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::codec::{BloscCompressor, BloscShuffle};
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};

use super::stage::{
    Encoder, Family, Fault, Foreign, Hdf5Filter, Levels, REFUSED, SharedStage, Stage, found,
    parameter, setting,
};

const FILTER: i32 = 32001;
/// Blosc's compressors and its shuffles, each at the place of its code.
const COMPRESSORS: [&str; 6] = ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"];
pub(crate) const SHUFFLES: [&str; 3] = ["noshuffle", "shuffle", "bitshuffle"];
const BYTE_SHUFFLE: usize = 1;
const BIT_SHUFFLE: usize = 2;

pub(super) const FAMILY: Family = Family {
    examples: &["blosc-lz4:5", "blosc-zstd:3"],
    levels: |name| {
        let (compressor, _) = settings_of(&name.into())?;
        Some(Levels::Within(
            0..=9,
            if compressor == BloscCompressor::Zstd {
                3
            } else {
                5
            },
        ))
    },
    writer: |codec, size, _| {
        let (inner, shuffle) = settings_of(codec.compressor()?)?;
        stage(
            COMPRESSORS[inner as usize],
            codec.level?,
            shuffle as usize,
            size,
        )
    },
    hdf5: Some(Hdf5Filter {
        id: FILTER,
        name: c"blosc",
        stage: |parameters, size| {
            let (level, shuffle) = (
                parameter(parameters, 4, 5),
                parameter(parameters, 5, 1) as usize,
            );
            let inner = COMPRESSORS.get(parameter(parameters, 6, 0) as usize);
            inner
                .and_then(|inner| stage(inner, level, shuffle, size))
                .or_else(|| found(Foreign("blosc-snappy".into())))
        },
    }),
    zarr: |name, settings, size| {
        let shuffle = match (
            settings["shuffle"].as_str(),
            setting(settings, "shuffle", 1),
        ) {
            (Some("noshuffle"), _) | (None, 0) => 0,
            (Some("bitshuffle"), _) | (None, 2) => BIT_SHUFFLE,
            (None, -1) if size == 1 => BIT_SHUFFLE,
            _ => BYTE_SHUFFLE,
        };
        let inner = settings["cname"].as_str().unwrap_or("lz4");
        stage(inner, setting(settings, "clevel", 5), shuffle, size).filter(|_| name == "blosc")
    },
    ..Family::NONE
};

/// The compressor and the shuffle of a stage, if it is Blosc. Plain `blosc` has those of numcodecs.
fn settings_of(stage: &CodecStage) -> Option<(BloscCompressor, BloscShuffle)> {
    let CodecStage::Blosc(settings) = stage else {
        return None;
    };
    Some(settings.unwrap_or((BloscCompressor::Lz4, BloscShuffle::Bytes)))
}

/// `None` for a compressor that our Blosc lacks.
fn stage(inner: &str, level: i32, shuffle: usize, size: usize) -> Option<SharedStage> {
    let inner = COMPRESSORS
        .iter()
        .position(|&name| name == inner && name != "snappy")?;
    found(Blosc {
        inner,
        shuffle,
        level,
        size,
    })
    .filter(|_| shuffle < SHUFFLES.len())
}

#[derive(Debug)]
struct Blosc {
    /// Places in [`COMPRESSORS`] and [`SHUFFLES`].
    inner: usize,
    shuffle: usize,
    level: i32,
    /// The bytes of a value.
    size: usize,
}

/// Fills `out` from a stream with no header, whose compressor has this code in a header's flags.
pub(super) fn decompress_stream(stream: &[u8], code: u8, out: &mut [u8]) -> Option<()> {
    const BEFORE: u32 = 24;
    let (len, stored) = (
        u32::try_from(out.len()).ok()?,
        u32::try_from(stream.len()).ok()?,
    );
    // A chunk of single bytes with one block, which is not split: its header, the block's place, and the stream's length.
    let words = [
        u32::from_le_bytes([2, 1, code << 5 | 0x10, 1]),
        len,
        len,
        stored.checked_add(BEFORE)?,
        BEFORE - 4,
        stored,
    ];
    let chunk = [words.map(u32::to_le_bytes).as_flattened(), stream].concat();
    (Blosc {
        inner: 0,
        shuffle: 0,
        level: 0,
        size: 1,
    }
    .undo(&chunk, out)?
        == out.len())
    .then_some(())
}

fn room(out: &[u8]) -> usize {
    out.len().min(c_int::MAX as usize)
}

impl Stage for Blosc {
    fn name(&self) -> &'static str {
        "blosc"
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let mut claimed = 0;
        // SAFETY: Blosc trusts the lengths in the header, so they are first checked against `bytes`.
        // It writes no more than the room given.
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
                room(out),
                1,
            )
        };
        (len > 0).then_some(len as usize)
    }

    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        Some(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?).into())
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Blosc {
    fn codec(&self) -> Codec {
        let settings = COMPRESSORS[self.inner]
            .parse()
            .ok()
            .zip(SHUFFLES[self.shuffle].parse().ok());
        Codec::new(CodecStage::Blosc(settings), Some(self.level))
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
        let Self {
            level,
            shuffle,
            size,
            ..
        } = *self;
        let inner = CString::new(COMPRESSORS[self.inner]).or(Err(REFUSED))?;
        let (from, to, room) = (bytes.as_ptr().cast(), out.as_mut_ptr().cast(), room(out));
        // SAFETY: both buffers are valid for the lengths given, and the call uses no global state.
        let len = unsafe {
            blosc_src::blosc_compress_ctx(
                level,
                shuffle as c_int,
                size,
                bytes.len(),
                from,
                to,
                room,
                inner.as_ptr(),
                0,
                1,
            )
        };
        if len > 0 {
            Ok(Some(len as usize))
        } else {
            Err(REFUSED)
        }
    }

    fn hdf5_filter(&self, chunk_bytes: u32) -> Option<(i32, Vec<u32>)> {
        let Self {
            inner,
            level,
            shuffle,
            size,
        } = *self;
        Some((
            FILTER,
            vec![
                2,
                2,
                size as u32,
                chunk_bytes,
                level as u32,
                shuffle as u32,
                inner as u32,
            ],
        ))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let Self {
            inner,
            level,
            shuffle,
            size,
        } = *self;
        let mut settings = json!({"cname": COMPRESSORS[inner], "clevel": level, "shuffle": shuffle, "blocksize": 0});
        if version == FormatName::Zarr3 {
            (settings["shuffle"], settings["typesize"]) = (SHUFFLES[shuffle].into(), size.into());
        }
        Some(("blosc", settings))
    }

    fn python(&self, format: FormatName) -> String {
        let (shuffle, shared) = (
            self.shuffle,
            format!(
                "cname=\"{}\", clevel={}",
                COMPRESSORS[self.inner], self.level
            ),
        );
        match format {
            FormatName::Hdf5 => format!("**hdf5plugin.Blosc({shared}, shuffle={shuffle})"),
            FormatName::Zarr2 => format!("numcodecs.Blosc({shared}, shuffle={shuffle})"),
            FormatName::Zarr3 => format!(
                "zarr.codecs.BloscCodec({shared}, shuffle=\"{}\")",
                SHUFFLES[shuffle]
            ),
        }
    }

    fn chunk_limit(&self) -> Option<u64> {
        Some(i32::MAX as u64 - 16)
    }
}
