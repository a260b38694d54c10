//! A codec: the chain of stages that turns a chunk's values into its stored bytes.
//!
//! This file names the stages, and knows which libraries can undo them. `chunkbench_storage::codec`
//! runs them.
//!
//! INPUT is the dataset that the user gave. A stage is one step of encoding, such as a shuffle, a
//! compressor or a checksum.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::enum_of_words;
use crate::format::FormatName;

enum_of_words! {
    /// The kind of checksum: four bytes after a chunk that show whether it is damaged.
    pub Checksum, "checksum" {
        Crc32c = "crc32c",
        Fletcher32 = "fletcher32",
    }
}

enum_of_words! {
    /// The compressor inside Blosc. They are in the order of Blosc's own codes.
    pub BloscCompressor, "compressor" {
        Blosclz = "blosclz",
        Lz4 = "lz4",
        Lz4hc = "lz4hc",
        Snappy = "snappy",
        Zlib = "zlib",
        Zstd = "zstd",
    }
}

enum_of_words! {
    /// How Blosc reorders values before it compresses them. They are in the order of Blosc's own
    /// codes.
    pub BloscShuffle, "shuffle" {
        None = "noshuffle",
        Bytes = "shuffle",
        Bits = "bitshuffle",
    }
}

/// One stage of a codec, after the byte shuffle and before the checksum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CodecStage {
    /// An array stage that regroups the bits of the values.
    Bitshuffle,
    /// An array stage that stores floats as scaled integers.
    ScaleOffset,
    /// Deflate, as HDF5 and Zarr's `gzip` codec frame it.
    Gzip,
    /// Deflate, as Zarr v2's `zlib` codec frames it.
    Zlib,
    /// Zstandard.
    Zstd,
    /// The compressor that comes with h5py.
    Lzf,
    /// LZ4, as HDF5's plugin frames it.
    Lz4,
    /// Blosc, with its compressor and shuffle. They are left out where Blosc is one of several
    /// stages.
    Blosc(Option<(BloscCompressor, BloscShuffle)>),
    /// Blosc2, which we only read.
    Blosc2,
    /// bzip2 in HDF5.
    Bzip2,
    /// szip, which we only read.
    Szip,
    /// zfp, which we only read.
    Zfp,
    /// Any other stage that a dataset has, by its name.
    Other(String),
}

/// The name of each stage that has no settings in its name.
const STAGE_NAMES: [(CodecStage, &str); 12] = [
    (CodecStage::Bitshuffle, "bitshuffle"),
    (CodecStage::ScaleOffset, "fixedscaleoffset"),
    (CodecStage::Gzip, "gzip"),
    (CodecStage::Zlib, "zlib"),
    (CodecStage::Zstd, "zstd"),
    (CodecStage::Lzf, "lzf"),
    (CodecStage::Lz4, "lz4"),
    (CodecStage::Blosc(None), "blosc"),
    (CodecStage::Blosc2, "blosc2"),
    (CodecStage::Bzip2, "bzip2"),
    (CodecStage::Szip, "szip"),
    (CodecStage::Zfp, "zfp"),
];

impl From<&str> for CodecStage {
    fn from(name: &str) -> Self {
        if let Some((stage, _)) = STAGE_NAMES.iter().find(|(_, known)| *known == name) {
            return stage.clone();
        }
        if let Some(settings) = name.strip_prefix("blosc-") {
            let (compressor, shuffle) = settings.split_once('-').unwrap_or((settings, "shuffle"));
            if let (Ok(compressor), Ok(shuffle)) = (compressor.parse(), shuffle.parse()) {
                return Self::Blosc(Some((compressor, shuffle)));
            }
        }
        Self::Other(name.to_owned())
    }
}

impl fmt::Display for CodecStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blosc(Some((compressor, BloscShuffle::Bytes))) => write!(f, "blosc-{compressor}"),
            Self::Blosc(Some((compressor, shuffle))) => write!(f, "blosc-{compressor}-{shuffle}"),
            Self::Other(name) => f.write_str(name),
            _ => {
                let named = STAGE_NAMES.iter().find(|(stage, _)| stage == self);
                f.write_str(named.expect("every other stage is in the table").1)
            }
        }
    }
}

/// A library that can open only some codecs. zarr-python is not listed, nor is h5py with
/// hdf5plugin, since they open all that we write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodecReader {
    /// libhdf5 with no plugin, as netCDF and most programs outside Python use it.
    Libhdf5,
    /// h5py without hdf5plugin.
    H5py,
    /// TensorStore.
    TensorStore,
    /// zarrs.
    Zarrs,
}

/// The stages that a chunk passes through, in the order of the fields. The default is no codec at
/// all.
///
/// It prints as `--codec` spells it, such as `shuffle+gzip:4+fletcher32`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Codec {
    /// Whether the bytes of the values are shuffled first.
    pub shuffle: bool,
    /// The stages in between. We write at most one, a compressor, but INPUT may have several.
    pub stages: Vec<CodecStage>,
    /// The compressor's level, if it has levels and is the only one of `stages`.
    pub level: Option<i32>,
    /// A checksum to write. INPUT's own checksum is left out here, since `apply` keeps it in any
    /// case.
    pub checksum: Option<Checksum>,
}

impl Codec {
    /// Returns a compressor with no shuffle before it.
    pub fn new(compressor: CodecStage, level: Option<i32>) -> Self {
        Self {
            stages: vec![compressor],
            level,
            ..Self::default()
        }
    }

    /// Returns whether chunks are stored as they are.
    pub fn is_none(&self) -> bool {
        !self.shuffle && self.stages.is_empty() && self.checksum.is_none()
    }

    /// Returns the stage between the shuffle and the checksum, if there is exactly one.
    pub fn compressor(&self) -> Option<&CodecStage> {
        if let [only] = &self.stages[..] {
            Some(only)
        } else {
            None
        }
    }

    /// Returns whether a library can open this codec in this format, as far as we know.
    pub fn opens_in(&self, reader: CodecReader, format: FormatName) -> bool {
        use CodecStage::{
            Bitshuffle, Blosc, Blosc2, Bzip2, Lz4, Lzf, ScaleOffset, Szip, Zfp, Zstd,
        };
        let needs_plugin = |stage: &CodecStage| {
            matches!(
                stage,
                Bitshuffle | Blosc(_) | Blosc2 | Bzip2 | Lz4 | Zfp | Zstd
            )
        };
        let comes_with_h5py = |stage: &CodecStage| matches!(stage, Lzf | Szip);
        match reader {
            CodecReader::Libhdf5 => !self
                .stages
                .iter()
                .any(|stage| needs_plugin(stage) || comes_with_h5py(stage)),
            CodecReader::H5py => !self.stages.iter().any(needs_plugin),
            CodecReader::TensorStore => {
                let has_known_checksum =
                    self.checksum == Some(Checksum::Crc32c) && format == FormatName::Zarr3;
                !self.shuffle && (self.checksum.is_none() || has_known_checksum)
            }
            // zarrs rounds these values differently from numcodecs, which defines the stage.
            CodecReader::Zarrs => !self.stages.contains(&ScaleOffset),
        }
    }
}

/// Parses a codec as it prints. Any stage names are accepted, since INPUT's codec need not be one
/// that we know.
impl From<String> for Codec {
    fn from(text: String) -> Self {
        let mut codec = Self::default();
        let mut names: Vec<&str> = text.split('+').collect();
        codec.checksum = names.last().and_then(|name| name.parse().ok());
        if codec.checksum.is_some() {
            names.pop();
        }
        if let Some(last) = names.last_mut()
            && let Some((name, level)) = last.rsplit_once(':')
            && let Ok(level) = level.parse()
        {
            *last = name;
            codec.level = Some(level);
        }
        codec.shuffle = names.first() == Some(&"shuffle");
        let after_shuffle = names.into_iter().skip(codec.shuffle.into());
        codec.stages = after_shuffle
            .filter(|name| !["", "none"].contains(name))
            .map(CodecStage::from)
            .collect();
        codec
    }
}

impl From<Codec> for String {
    fn from(codec: Codec) -> Self {
        codec.to_string()
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names: Vec<String> = self.stages.iter().map(CodecStage::to_string).collect();
        if self.shuffle {
            names.insert(0, "shuffle".into());
        }
        if names.is_empty() {
            names.push("none".into());
        }
        f.write_str(&names.join("+"))?;
        if let Some(level) = self.level {
            write!(f, ":{level}")?;
        }
        if let Some(checksum) = self.checksum {
            write!(f, "+{checksum}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_codec_prints_as_it_was_spelled(
            text in "(shuffle\\+)?((delta|bitshuffle|blosc|new-filter)\\+){0,2}\
                     (gzip|zstd|lzf|blosc-lz4|blosc-zstd-bitshuffle|blosc-zlib-noshuffle)(:-?[1-9])?(\\+crc32c|\\+fletcher32)?"
        ) {
            prop_assert_eq!(Codec::from(text.clone()).to_string(), text);
        }
    }

    #[test]
    fn a_stage_inside_a_chain_decides_who_opens_it() {
        let opens =
            |text: &str, reader| Codec::from(text.to_owned()).opens_in(reader, FormatName::Hdf5);
        assert!(opens("shuffle+gzip:4+fletcher32", CodecReader::Libhdf5));
        assert!(!opens("lzf", CodecReader::Libhdf5));
        assert!(opens("lzf", CodecReader::H5py));
        assert!(!opens("blosc+gzip", CodecReader::H5py));
    }
}
