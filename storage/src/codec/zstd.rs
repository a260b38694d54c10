//! The codec Zstandard (zstd), which both HDF5 and Zarr have.

use std::cell::RefCell;

use chunkbench_model::codec::{Codec, CodecStage};
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::stage::{
    Encoder, Family, Hdf5Filter, Levels, REFUSED, Stage, StageError, parameter, setting, some_stage,
};

/// Zstandard's ID among HDF5's filters.
const HDF5_FILTER_ID: i32 = 32015;
/// The default level, which zstd itself also uses for level 0.
const DEFAULT_LEVEL: i32 = 3;

/// The entry for Zstandard in the table of codecs.
pub(super) const FAMILY: Family = Family {
    examples: &["zstd:3"],
    levels: |name| (name == "zstd").then_some(Levels::Within(-22..=22, DEFAULT_LEVEL)),
    writer: |codec, _, _| {
        if codec.stages != [CodecStage::Zstd] {
            return None;
        }
        some_stage(Zstd {
            level: codec.level?,
            checksum: false,
        })
    },
    hdf5: Some(Hdf5Filter {
        id: HDF5_FILTER_ID,
        name: c"zstd",
        stage: |parameters, _| {
            some_stage(Zstd {
                level: parameter(parameters, 0, DEFAULT_LEVEL),
                checksum: false,
            })
        },
    }),
    zarr: |name, settings, _| {
        if name != "zstd" {
            return None;
        }
        some_stage(Zstd {
            level: setting(settings, "level", 0),
            checksum: settings["checksum"] == true,
        })
    },
    ..Family::NONE
};

thread_local! {
    // Each thread keeps its contexts, since setting one up costs more than a small chunk does.
    static DECOMPRESS: RefCell<DCtx<'static>> = RefCell::default();
    static COMPRESS: RefCell<CCtx<'static>> = RefCell::default();
}

/// Decompresses into `out`, and returns the length. Returns `None` if the data is damaged or `out`
/// is too short.
pub(super) fn decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    DECOMPRESS
        .with_borrow_mut(|context| context.decompress(out, bytes))
        .ok()
}

/// The Zstandard stage.
#[derive(Debug)]
struct Zstd {
    level: i32,
    /// Whether a frame ends with zstd's own checksum.
    checksum: bool,
}

impl Stage for Zstd {
    fn name(&self) -> &'static str {
        "zstd"
    }

    /// Decodes into a buffer of the caller, and returns the length, or `None` if that fails.
    fn decode_into(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        decompress(bytes, out)
    }

    /// Returns the decoded length that the data's own header states, if it has one.
    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        zstd_safe::get_frame_content_size(bytes).ok()?
    }

    fn has_checksum(&self) -> bool {
        self.checksum
    }

    /// Returns the half of the stage that writes, or `None` if we can only read it.
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Zstd {
    /// Returns the codec that `--codec` names a compressor by.
    fn codec(&self) -> Codec {
        let level = if self.level == 0 {
            DEFAULT_LEVEL
        } else {
            self.level
        };
        Codec::new(CodecStage::Zstd, Some(level))
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, StageError> {
        let compressed = COMPRESS.with_borrow_mut(|context| {
            if !self.checksum {
                // This call ignores the context's parameters.
                return context.compress(out, bytes, self.level);
            }
            context.set_parameter(CParameter::CompressionLevel(self.level))?;
            context.set_parameter(CParameter::ChecksumFlag(true))?;
            context.compress2(out, bytes)
        });
        compressed.map(Some).or(Err(REFUSED))
    }

    /// Returns the filter ID and the parameters that h5py and hdf5plugin save for this stage, with
    /// chunks of this size.
    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        Some((HDF5_FILTER_ID, vec![self.level as u32]))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let mut settings = json!({"level": self.level});
        if version == FormatName::Zarr3 {
            settings["checksum"] = self.checksum.into();
        }
        Some(("zstd", settings))
    }

    /// The levels 0 and 3 get one signature, since zarr-python writes the default level as 0.
    fn signature(&self) -> Option<String> {
        Some(format!("{} checksum={}", self.codec(), self.checksum))
    }

    /// Returns the Python code that asks h5py or zarr-python for this stage, for `tune --emit`.
    fn python(&self, format: FormatName) -> String {
        match format {
            FormatName::Hdf5 => format!("**hdf5plugin.Zstd(clevel={})", self.level),
            FormatName::Zarr2 => format!("numcodecs.Zstd(level={})", self.level),
            _ => format!("zarr.codecs.ZstdCodec(level={})", self.level),
        }
    }
}
