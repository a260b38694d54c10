//! Codecs: the compressors, filters and checksums that turn a chunk's values into its stored bytes.
//!
//! One step is a *stage*, and all stages of an array are its [`Pipeline`]. Each codec has one file,
//! and one line in [`FAMILIES`] that gives its names. This file finds the stages for a name in
//! `--codec`, in an HDF5 file or in Zarr's metadata.

mod bitshuffle;
mod blosc;
mod blosc2;
mod byte_order;
mod bzip2;
mod cast;
mod checksum;
mod delta;
mod gzip;
mod lz4;
mod lzf;
mod pipeline;
mod portable;
mod rounding;
mod scale_offset;
mod shuffle;
mod stage;
mod szip;
mod transpose;
mod zfp;
mod zstd;

use std::sync::Arc;

use chunkbench_model::codec::{Checksum, Codec, CodecStage};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::units::squeeze;
use serde_json::Value;

use crate::{Error, Result};
use stage::{Family, Foreign, Levels};

pub(crate) use byte_order::big_endian;
pub use checksum::with_checksum;
pub use pipeline::Pipeline;
pub use portable::portable;
pub use stage::Decoded;
pub(crate) use stage::{Hdf5Filter, Role, SharedStage};
pub use transpose::transpose;

/// Every codec that we know, in the order of the help.
const FAMILIES: &[Family] = &[
    gzip::FAMILY,
    zstd::FAMILY,
    blosc::FAMILY,
    lzf::FAMILY,
    lz4::FAMILY,
    shuffle::FAMILY,
    bitshuffle::FAMILY,
    bzip2::FAMILY,
    szip::FAMILY,
    blosc2::FAMILY,
    zfp::FAMILY,
    checksum::CRC32C,
    checksum::FLETCHER32,
    delta::FAMILY,
    rounding::FAMILY,
    scale_offset::FAMILY,
];

/// Returns examples of what `--codec` takes, for the help.
pub fn examples() -> Vec<&'static str> {
    ["none", "default"]
        .into_iter()
        .chain(FAMILIES.iter().flat_map(|family| family.examples).copied())
        .collect()
}

/// Parses the text of `--codec`, as in `shuffle+zstd:3+crc32c`. The result has its full name and
/// its level.
pub fn parse(text: &str) -> Result<Codec> {
    let bare = squeeze(text).replace('_', "-");
    // A checksum comes last. By itself, as in `crc32c`, it follows the codec `none`.
    let (before_last, last) = bare.rsplit_once('+').unwrap_or(("none", &bare));
    let checksum: Option<Checksum> = last.parse().ok();
    let bare = if checksum.is_some() {
        before_last
    } else {
        &bare
    };
    let (shuffle, rest) = match bare.strip_prefix("shuffle+") {
        Some(rest) => (true, rest),
        None if bare == "shuffle" => (true, "none"),
        None => (false, bare),
    };
    let (name, level_text) = rest
        .split_once(':')
        .map_or((rest, None), |(name, level)| (name, Some(level)));
    let unknown = || {
        let names: Vec<&str> = examples()
            .into_iter()
            .filter_map(|example| example.split(':').next())
            .collect();
        Error::unknown("codec", text, &names)
    };
    let levels = match FAMILIES.iter().find_map(|family| (family.levels)(name)) {
        Some(levels) => levels,
        None if name == "none" => Levels::None,
        None => return Err(unknown()),
    };
    let level = match (levels, level_text) {
        (Levels::None, None) => None,
        (Levels::None, Some(_)) => {
            return Err(Error::invalid(format!("{name} takes no level"))
                .with_fix(format!("write it as {name}")));
        }
        (Levels::Within(_, default), None) => Some(default),
        (Levels::Within(range, default), Some(level)) => match level.parse() {
            Ok(level) if range.contains(&level) => Some(level),
            _ => {
                let least = range.start();
                let most = range.end();
                let cause = format!("`{text}` has a level that {name} lacks");
                let fix = format!("use a level from {least} to {most}, such as {name}:{default}");
                return Err(Error::invalid(cause).with_fix(fix));
            }
        },
    };
    let codec = Codec {
        shuffle,
        level,
        ..Codec::from(name.to_owned())
    };
    // zlib and gzip share one stage, which calls itself gzip. The steps below would lose the name.
    if codec.stages == [CodecStage::Zlib] {
        return Ok(Codec { checksum, ..codec });
    }
    // The stage is built to learn the codec's full name, such as blosc-lz4 for blosc. The type of
    // the values does not affect the name.
    for format in [FormatName::Hdf5, FormatName::Zarr3] {
        if let Ok(stages) = pipeline(&codec, Dtype::U8, format) {
            return Ok(Codec {
                checksum,
                ..stages.codec()
            });
        }
    }
    Err(unknown())
}

/// Returns the stages that write a codec. It fails if we cannot write that codec in this format.
pub fn pipeline(codec: &Codec, dtype: Dtype, format: FormatName) -> Result<Pipeline> {
    let mut stages = Vec::new();
    if codec.shuffle {
        stages.push(shuffle::stage(dtype.size()));
    }
    if !codec.stages.is_empty() {
        let writer = FAMILIES
            .iter()
            .find_map(|family| (family.writer)(codec, dtype.size(), format));
        let Some(writer) = writer else {
            let cause = format!("{format} cannot hold the codec {codec}");
            return Err(Error::invalid(cause).with_fix("try --codec blosc-lz4, or --format hdf5"));
        };
        stages.push(writer);
    }
    if let Some(checksum) = codec.checksum {
        stages.push(checksum::writer(checksum, format)?);
    }
    Ok(Pipeline(stages))
}

/// Returns the stages of a codec in any format that has it, for measuring its speed.
pub fn pipeline_in_any_format(codec: &Codec, dtype: Dtype) -> Result<Pipeline> {
    pipeline(codec, dtype, FormatName::Hdf5).or_else(|_| pipeline(codec, dtype, FormatName::Zarr2))
}

/// Returns whether we can write a codec in a format.
pub fn can_write(codec: &Codec, format: FormatName) -> bool {
    pipeline(codec, Dtype::U8, format).is_ok()
}

/// Returns the most bytes in a chunk, if the codec has a limit.
pub fn chunk_limit(codec: &Codec, format: FormatName) -> Option<u64> {
    pipeline(codec, Dtype::U8, format)
        .ok()?
        .encoders()
        .filter_map(stage::Encoder::chunk_limit)
        .min()
}

/// Returns the codec that we can write and that is most like one that we cannot, if there is one.
pub fn nearest(codec: &Codec) -> Option<Codec> {
    let name = codec.to_string();
    let nearest = FAMILIES.iter().find_map(|family| (family.nearest)(&name))?;
    parse(nearest).ok()
}

/// Returns every HDF5 filter that we have a stage for.
pub(crate) fn hdf5_filters() -> impl Iterator<Item = &'static Hdf5Filter> {
    FAMILIES.iter().filter_map(|family| family.hdf5.as_ref())
}

/// Returns the stage for a Zarr codec that turns bytes into bytes, for values of `size` bytes. A
/// codec that we do not know gives a stage that has its name and cannot run.
pub(crate) fn from_zarr(name: &str, settings: &Value, size: usize) -> SharedStage {
    let name = name.trim_start_matches("numcodecs.");
    FAMILIES
        .iter()
        .find_map(|family| (family.zarr)(name, settings, size))
        .unwrap_or_else(|| foreign(name))
}

/// Returns a stage that we know only by its name, and cannot run.
pub fn foreign(name: &str) -> SharedStage {
    Arc::new(Foreign(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::buffer::Buffer;

    fn pipelines() -> impl Iterator<Item = Pipeline> {
        let names = [
            "none",
            "shuffle",
            "gzip",
            "shuffle+zstd",
            "blosc-lz4",
            "blosc-zstd-bitshuffle",
            "lzf",
            "lz4",
        ];
        names
            .into_iter()
            .map(|name| pipeline(&parse(name).unwrap(), Dtype::F32, FormatName::Hdf5).unwrap())
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn decoding_undoes_encoding(values in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 1..600)) {
            for pipeline in pipelines() {
                let (stored, skipped) = pipeline.encode(Buffer::copy_of(&values)).unwrap();
                prop_assert_eq!(&*pipeline.decode(&stored, skipped, values.len()).unwrap(), &values[..]);
            }
        }

        #[test]
        fn damage_never_gives_another_length(place in 0usize..40, byte: u8, cut in 0usize..40) {
            for pipeline in pipelines() {
                let (mut stored, _) = pipeline.encode(Buffer::copy_of(&[7; 400])).unwrap();
                let place = place % stored.len();
                stored[place] = byte;
                let decoded = pipeline.decode(&stored[..stored.len().saturating_sub(cut)], 0, 400);
                prop_assert!(decoded.map_or(true, |bytes| bytes.len() == 400));
            }
        }
    }

    #[test]
    fn a_chunk_cannot_inflate_past_its_size() {
        for pipeline in pipelines() {
            let (stored, _) = pipeline.encode(Buffer::copy_of(&vec![0; 1 << 20])).unwrap();
            assert!(pipeline.decode(&stored, 0, 100).is_err(), "{pipeline:?}");
        }
    }

    #[test]
    fn names_print_with_their_level() {
        for (text, printed) in [
            ("GZIP", "gzip:4"),
            ("shuffle + gzip:9", "shuffle+gzip:9"),
            ("zstd:0", "zstd:3"),
            ("blosc", "blosc-lz4:5"),
            ("blosc-zstd-bitshuffle", "blosc-zstd-bitshuffle:3"),
            ("shuffle", "shuffle"),
            ("zlib", "zlib:4"),
            ("zstd + CRC32C", "zstd:3+crc32c"),
            ("shuffle+gzip:1+fletcher32", "shuffle+gzip:1+fletcher32"),
            ("shuffle+fletcher32", "shuffle+fletcher32"),
            ("crc32c", "none+crc32c"),
        ] {
            assert_eq!(parse(text).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_wrong_name_or_level_names_the_fix() {
        let fix = |text: &str| parse(text).unwrap_err().fix().unwrap().to_owned();
        assert!(fix("zsdt").starts_with("did you mean `zstd`"));
        assert!(fix("gzip:12").contains("from 0 to 9"));
        assert!(fix("blosc-snappy").contains("blosc-lz4"));
    }
}
