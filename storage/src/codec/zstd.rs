//! Zstandard.

use std::cell::RefCell;

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::format::FormatName;
use serde_json::{Value, json};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::stage::{
    Encoder, Family, Fault, Hdf5Filter, Levels, REFUSED, Stage, found, parameter, setting,
};

const FILTER: i32 = 32015;
/// zstd itself reads level 0 as this one.
const DEFAULT_LEVEL: i32 = 3;

pub(super) const FAMILY: Family = Family {
    examples: &["zstd:3"],
    levels: |name| (name == "zstd").then_some(Levels::Within(-22..=22, DEFAULT_LEVEL)),
    writer: |codec, _, _| {
        found(Zstd {
            level: codec.level.filter(|_| codec.stages == [CodecStage::Zstd])?,
            checksum: false,
        })
    },
    hdf5: Some(Hdf5Filter {
        id: FILTER,
        name: c"zstd",
        stage: |parameters, _| {
            found(Zstd {
                level: parameter(parameters, 0, DEFAULT_LEVEL),
                checksum: false,
            })
        },
    }),
    zarr: |name, settings, _| {
        let stage = Zstd {
            level: setting(settings, "level", 0),
            checksum: settings["checksum"] == true,
        };
        found(stage).filter(|_| name == "zstd")
    },
    ..Family::NONE
};

thread_local! {
    // Setting up a context costs more than a small chunk does.
    static DECOMPRESS: RefCell<DCtx<'static>> = RefCell::default();
    static COMPRESS: RefCell<CCtx<'static>> = RefCell::default();
}

pub(super) fn decompress(bytes: &[u8], out: &mut [u8]) -> Option<usize> {
    DECOMPRESS
        .with_borrow_mut(|context| context.decompress(out, bytes))
        .ok()
}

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

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        decompress(bytes, out)
    }

    fn claimed_len(&self, bytes: &[u8]) -> Option<u64> {
        zstd_safe::get_frame_content_size(bytes).ok()?
    }

    fn has_checksum(&self) -> bool {
        self.checksum
    }

    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(self)
    }
}

impl Encoder for Zstd {
    fn codec(&self) -> Codec {
        Codec::new(
            CodecStage::Zstd,
            Some(if self.level == 0 {
                DEFAULT_LEVEL
            } else {
                self.level
            }),
        )
    }

    fn encode(&self, bytes: &[u8], out: &mut [u8]) -> Result<Option<usize>, Fault> {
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

    fn hdf5_filter(&self, _: u32) -> Option<(i32, Vec<u32>)> {
        Some((FILTER, vec![self.level as u32]))
    }

    fn zarr_codec(&self, version: FormatName) -> Option<(&'static str, Value)> {
        let level = self.level;
        Some((
            "zstd",
            if version == FormatName::Zarr3 {
                json!({"level": level, "checksum": self.checksum})
            } else {
                json!({"level": level})
            },
        ))
    }

    fn python(&self, format: FormatName) -> String {
        match format {
            FormatName::Hdf5 => format!("**hdf5plugin.Zstd(clevel={})", self.level),
            FormatName::Zarr2 => format!("numcodecs.Zstd(level={})", self.level),
            FormatName::Zarr3 => format!("zarr.codecs.ZstdCodec(level={})", self.level),
        }
    }
}
