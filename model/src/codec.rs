//! A codec by its name. What a name stands for is known only to the kernel's file for that codec.

use std::fmt;

use crate::enum_of_words;

enum_of_words! {
    /// Four bytes after a chunk that show whether it is damaged.
    pub Checksum, "checksum" {
        Crc32c = "crc32c",
        Fletcher32 = "fletcher32",
    }
}

impl Checksum {
    /// Splits the checksum off a codec's name, such as `zstd:3+crc32c`. A checksum alone leaves `none`.
    pub fn split_off(name: &str) -> (&str, Option<Self>) {
        let (rest, last) = name.rsplit_once('+').unwrap_or(("none", name));
        match last.parse() {
            Ok(checksum) => (rest, Some(checksum)),
            Err(_) => (name, None),
        }
    }
}

/// A compressor, perhaps after a byte shuffle and before a checksum. The default is no codec at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Codec {
    /// Whether the bytes of the values are shuffled first.
    pub shuffle: bool,
    /// The compressor, such as `blosc-lz4`, or empty. INPUT's may be several, joined by `+`.
    pub compressor: String,
    /// The compressor's level, if it has levels.
    pub level: Option<i32>,
    /// A checksum to write. One that INPUT has is no part of its codec's name, and `apply` keeps it in any case.
    pub checksum: Option<Checksum>,
}

impl Codec {
    /// A compressor with no shuffle before it.
    pub fn new(compressor: impl Into<String>, level: Option<i32>) -> Self {
        Self { shuffle: false, compressor: compressor.into(), level, checksum: None }
    }

    /// Whether chunks are stored as they are.
    pub fn is_none(&self) -> bool {
        !self.shuffle && self.compressor.is_empty() && self.checksum.is_none()
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.shuffle, self.compressor.as_str()) {
            (false, "") => f.write_str("none"),
            (true, "") => f.write_str("shuffle"),
            (false, compressor) => f.write_str(compressor),
            (true, compressor) => write!(f, "shuffle+{compressor}"),
        }?;
        self.level.iter().try_for_each(|level| write!(f, ":{level}"))?;
        self.checksum.iter().try_for_each(|checksum| write!(f, "+{checksum}"))
    }
}
