//! A codec by its name. What a name stands for is known only to the kernel's file for that codec.

use std::fmt;

/// A compressor, perhaps after a byte shuffle. The default is no codec at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Codec {
    /// Whether the bytes of the values are shuffled first.
    pub shuffle: bool,
    /// The compressor, such as `blosc-lz4`, or empty. INPUT's may be several, joined by `+`.
    pub compressor: String,
    /// The compressor's level, if it has levels.
    pub level: Option<i32>,
}

impl Codec {
    /// A compressor with no shuffle before it.
    pub fn new(compressor: impl Into<String>, level: Option<i32>) -> Self {
        Self { shuffle: false, compressor: compressor.into(), level }
    }

    /// Whether chunks are stored as they are.
    pub fn is_none(&self) -> bool {
        !self.shuffle && self.compressor.is_empty()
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
        self.level.iter().try_for_each(|level| write!(f, ":{level}"))
    }
}
