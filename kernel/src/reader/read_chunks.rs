//! The values of `--read-chunks`, which says how much of an array each read call asks for.
//!
//! Such a part is called a *block*. It need not match the stored chunks: with `--read-chunks
//! 1024x-1`, each call asks for 1,024 whole rows.

use std::fmt;
use std::str::FromStr;

use chunkbench_model::shape::Shape;
use chunkbench_model::units::squeeze;

use crate::{Error, Result};

/// A value of `--read-chunks` other than `default`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReadChunks {
    /// Each read call asks for a block of this shape.
    Blocks(Shape),
    /// `auto`: Dask chooses the blocks.
    Auto,
    /// `none`: xarray reads without Dask, so Dask does not cut the reads into blocks.
    NoDask,
}

impl ReadChunks {
    /// Parses a value of the flag. Returns `None` for `default`.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        if squeeze(text) == "default" {
            Ok(None)
        } else {
            text.parse().map(Some)
        }
    }

    /// Returns the shape of the blocks, if one was given.
    pub(crate) fn shape(&self) -> Option<&Shape> {
        if let Self::Blocks(shape) = self {
            Some(shape)
        } else {
            None
        }
    }

    /// Returns the value as a result file spells it. `None` is spelled `default`.
    pub(crate) fn name(read_chunks: Option<&Self>) -> String {
        read_chunks.map_or("default".into(), Self::to_string)
    }
}

impl FromStr for ReadChunks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match squeeze(text).as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::NoDask),
            _ => text.parse().map(Self::Blocks),
        }
    }
}

impl fmt::Display for ReadChunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks(shape) => shape.fmt(f),
            Self::Auto => f.write_str("auto"),
            Self::NoDask => f.write_str("none"),
        }
    }
}
