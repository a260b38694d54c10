//! The codec gzip, which is deflate, through libdeflate. The data has zlib's header in HDF5 and in
//! Zarr's `zlib`, and gzip's own header in Zarr's `gzip`.

use std::cell::RefCell;

use chunkbench_model::codec::{Codec, CodecStage};
use chunkbench_model::format::FormatName;
use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde_json::{Value, json};

use super::stage::{
    Encoder, Family, Hdf5Filter, Levels, REFUSED, Stage, StageError, parameter, setting, some_stage,
};

/// Deflate's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 1;

/// The entry for gzip and zlib in the table of codecs.
pub(super) const FAMILY: Family = Family {
    examples: &["gzip:4", "shuffle+gzip:4"],
    levels: |name| (name == "gzip" || name == "zlib").then_some(Levels::Within(0..=9, 4)),
    writer: |codec, _, format| {
        let level = codec.level?;
        let zlib_header = match (codec.compressor()?, format) {
            (CodecStage::Gzip, FormatName::Hdf5)
            | (CodecStage::Zlib, FormatName::Hdf5 | FormatName::Zarr2) => true,
            (CodecStage::Gzip, _) => false,
            _ => return None,
        };
        some_stage(Deflate { level, zlib_header })
    },
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"gzip",
        stage: |parameters, _| {
            some_stage(Deflate {
                level: parameter(parameters, 0, 6),
                zlib_header: true,
            })
        },
    }),
    zarr: |name, settings, _| match name {
        "gzip" | "zlib" => some_stage(Deflate {
            level: setting(settings, "level", 1),
            zlib_header: name == "zlib",
        }),
        _ => None,
    },
    ..Family::NONE
};

thread_local! {
    // Each thread keeps its contexts, since setting one up costs more than a small chunk does. A
    // compressor is kept with its level.
    static INFLATE: RefCell<Decompressor> = RefCell::default();
    static DEFLATE: RefCell<Option<(i32, Compressor)>> = RefCell::default();
}

/// The deflate stage.
#[derive(Debug)]
struct Deflate {
    level: i32,
    /// Whether the data has zlib's header, and not gzip's.
    zlib_header: bool,
}

impl Stage for Deflate {
    fn name(&self) -> &'static str {
        "gzip"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        let inflate = if self.zlib_header {
            Decompressor::zlib_decompress
        } else {
            Decompressor::gzip_decompress
        };
        INFLATE
            .with_borrow_mut(|context| inflate(context, bytes, out))
            .ok()
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        (0..=9).contains(&self.level).then_some(self)
    }
}

impl Encoder for Deflate {
    /// Returns the codec that `--codec` names a compressor by.
    fn codec(&self) -> Codec {
        Codec::new(CodecStage::Gzip, Some(self.level))
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let deflate = if self.zlib_header {
            Compressor::zlib_compress
        } else {
            Compressor::gzip_compress
        };
        let level = CompressionLvl::new(self.level).or(Err(REFUSED))?;
        DEFLATE.with_borrow_mut(|kept| {
            // A compressor for another level is dropped, and a new one is made.
            kept.take_if(|(kept_level, _)| *kept_level != self.level);
            let (_, context) = kept.get_or_insert_with(|| (self.level, Compressor::new(level)));
            deflate(context, bytes, out).map(Some).or(Err(REFUSED))
        })
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        Some((HDF5_FILTER_ID, vec![self.level as u32]))
    }

    fn zarr_codec(&self, _: FormatName) -> Option<(&'static str, Value)> {
        let name = if self.zlib_header { "zlib" } else { "gzip" };
        Some((name, json!({"level": self.level})))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, format: FormatName) -> String {
        match format {
            FormatName::Hdf5 => format!("compression=\"gzip\", compression_opts={}", self.level),
            FormatName::Zarr2 if self.zlib_header => {
                format!("numcodecs.Zlib(level={})", self.level)
            }
            FormatName::Zarr2 => format!("numcodecs.GZip(level={})", self.level),
            _ => format!("zarr.codecs.GzipCodec(level={})", self.level),
        }
    }
}
