//! Codecs as `--codec` names them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use chunkbench_report::units::squeeze;

use crate::{Error, Result};

const NAMES: [&str; 10] =
    ["none", "default", "gzip", "shuffle+gzip", "zstd", "shuffle+zstd", "blosc-lz4", "blosc-zstd", "lzf", "lz4"];

/// A compressor, perhaps after a byte shuffle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Codec {
    pub(crate) shuffle: bool,
    pub(crate) compressor: Compressor,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Compressor {
    #[default]
    None,
    Gzip(i32),
    Zstd(i32),
    Blosc(Blosc),
    Lzf,
    Lz4,
    /// One that INPUT has and we cannot write.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blosc {
    /// One of [`Blosc::INNER`].
    pub(crate) inner: &'static str,
    pub(crate) level: i32,
    pub(crate) shuffle: BloscShuffle,
}

impl Blosc {
    /// Blosc's compressors, each at the place of its code.
    pub(crate) const INNER: [&str; 6] = ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"];

    /// `None` for a compressor that our Blosc lacks.
    pub(crate) fn new(inner: &str, level: i32, shuffle: BloscShuffle) -> Option<Self> {
        let inner = Self::INNER.into_iter().find(|&name| name == inner && name != "snappy")?;
        Some(Self { inner, level, shuffle })
    }
}

/// The values are Blosc's own codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BloscShuffle {
    None = 0,
    Byte = 1,
    Bit = 2,
}

impl From<Compressor> for Codec {
    fn from(compressor: Compressor) -> Self {
        Self { shuffle: false, compressor }
    }
}

impl Codec {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// Whether h5py reads it only with hdf5plugin.
    pub(crate) fn needs_hdf5plugin(&self) -> bool {
        match &self.compressor {
            Compressor::Zstd(_) | Compressor::Blosc(_) | Compressor::Lz4 => true,
            Compressor::Other(names) => {
                names.split('+').any(|name| ["bitshuffle", "blosc", "bzip2", "lz4", "zstd"].contains(&name))
            }
            _ => false,
        }
    }

    /// The largest chunk that it can hold, in bytes, if it has a limit.
    pub(crate) fn chunk_limit(&self) -> Option<u64> {
        match self.compressor {
            Compressor::Blosc(_) => Some(i32::MAX as u64 - 16),
            Compressor::Lz4 => Some(i32::MAX as u64),
            Compressor::Lzf => Some(u32::MAX.into()),
            _ => None,
        }
    }
}

impl FromStr for Codec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = squeeze(text).replace('_', "-");
        let (shuffle, rest) = match bare.strip_prefix("shuffle+") {
            Some(rest) => (true, rest),
            None if bare == "shuffle" => (true, "none"),
            None => (false, bare.as_str()),
        };
        let (name, given) = rest.split_once(':').map_or((rest, None), |(name, level)| (name, Some(level)));
        let level = |default: i32, range: RangeInclusive<i32>| {
            given.map_or(Some(default), |level| level.parse().ok()).filter(|level| range.contains(level)).ok_or_else(
                || {
                    Error::invalid(format!("`{text}` has a level that {name} lacks")).with_fix(format!(
                        "use a level from {} to {}, such as {name}:{default}",
                        range.start(),
                        range.end()
                    ))
                },
            )
        };
        let unknown = || Error::unknown("codec", text, &NAMES);
        let compressor = match (name, given) {
            ("none", None) => Compressor::None,
            ("lzf", None) => Compressor::Lzf,
            ("lz4", None) => Compressor::Lz4,
            ("none" | "lzf" | "lz4", Some(_)) => {
                return Err(Error::invalid(format!("{name} takes no level")).with_fix(format!("write it as {name}")));
            }
            ("gzip", _) => Compressor::Gzip(level(4, 0..=9)?),
            // zstd itself reads level 0 as its default.
            ("zstd", _) => Compressor::Zstd(Some(level(3, -22..=22)?).filter(|&level| level != 0).unwrap_or(3)),
            _ => {
                let (inner, shuffle) = match name.split('-').collect::<Vec<_>>()[..] {
                    ["blosc"] => ("lz4", BloscShuffle::Byte),
                    ["blosc", inner] => (inner, BloscShuffle::Byte),
                    ["blosc", inner, "bitshuffle"] => (inner, BloscShuffle::Bit),
                    ["blosc", inner, "noshuffle"] => (inner, BloscShuffle::None),
                    _ => return Err(unknown()),
                };
                let level = level(if inner == "zstd" { 3 } else { 5 }, 0..=9)?;
                Compressor::Blosc(Blosc::new(inner, level, shuffle).ok_or_else(unknown)?)
            }
        };
        Ok(Self { shuffle, compressor })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.shuffle, &self.compressor) {
            (true, Compressor::None) => return f.write_str("shuffle"),
            (true, _) => f.write_str("shuffle+")?,
            (false, _) => {}
        }
        match &self.compressor {
            Compressor::None => f.write_str("none"),
            Compressor::Gzip(level) => write!(f, "gzip:{level}"),
            Compressor::Zstd(level) => write!(f, "zstd:{level}"),
            Compressor::Blosc(Blosc { inner, level, shuffle }) => {
                write!(f, "blosc-{inner}{}:{level}", ["-noshuffle", "", "-bitshuffle"][*shuffle as usize])
            }
            Compressor::Lzf => f.write_str("lzf"),
            Compressor::Lz4 => f.write_str("lz4"),
            Compressor::Other(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_print_with_their_level() {
        for (text, printed) in [
            ("GZIP", "gzip:4"),
            ("shuffle + gzip:9", "shuffle+gzip:9"),
            ("zstd:0", "zstd:3"),
            ("blosc", "blosc-lz4:5"),
            ("blosc-zstd-bitshuffle", "blosc-zstd-bitshuffle:3"),
            ("shuffle", "shuffle"),
        ] {
            assert_eq!(text.parse::<Codec>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_wrong_name_or_level_names_the_fix() {
        let fix = |text: &str| text.parse::<Codec>().unwrap_err().fix().unwrap().to_owned();
        assert!(fix("zsdt").starts_with("did you mean `zstd`"));
        assert!(fix("gzip:12").contains("from 0 to 9"));
        assert!(fix("blosc-snappy").contains("blosc-lz4"));
    }
}
