//! The blocks in which an array is read, as `--read-chunks` names them.

use std::fmt;
use std::str::FromStr;

use chunkbench_model::shape::Shape;
use chunkbench_model::units::squeeze;

use crate::{Error, Result};

/// Read chunks other than a reader's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReadChunks {
    Blocks(Shape),
    /// What Dask chooses by itself.
    Auto,
    /// `none`: xarray without Dask.
    NoDask,
}

impl ReadChunks {
    /// `None` is `default`.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        if squeeze(text) == "default" {
            Ok(None)
        } else {
            text.parse().map(Some)
        }
    }

    pub(crate) fn shape(&self) -> Option<&Shape> {
        if let Self::Blocks(shape) = self {
            Some(shape)
        } else {
            None
        }
    }

    /// As a result spells them.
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
