//! Reads and writes Zarr v2 and v3, in a folder, on a server or in a zip file.
//!
//! `root.rs` is the way in for reading, and `write/` for writing. We parse metadata with the zarrs
//! library, and decode with it only the codecs that we lack.
//!
//! A node is a group or an array. An object is what one key holds, such as a file in a folder.
//! Consolidated metadata is one object with a copy of the metadata of all nodes in a group.

mod array;
mod capped;
mod chain;
mod chunk;
mod codec_fields;
mod consolidated;
mod data_type;
mod describe;
mod digest;
mod documents;
mod fallback;
mod fill;
mod index;
mod index_cache;
mod json;
mod keys;
mod metadata;
mod objects;
mod probe;
mod resize;
mod root;
mod stale;
#[cfg(test)]
mod tests;
mod unlisted;
mod values;
mod write;
mod zip;

pub use resize::{Document, Resizing};

use std::any::Any;

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::{BloscCompressor, BloscShuffle, CodecStage};
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;

use super::FormatWriter;
use super::{Destination, Format, FormatReader, Location, Writer};
use crate::{Error, Result};
use documents::Documents;
use objects::StoreObjects;

pub use json::parse_json;

/// The names of a node's metadata objects, in both versions. v3's comes first.
const DOCUMENTS: [&str; 4] = ["zarr.json", ".zarray", ".zgroup", ".zattrs"];
/// The metadata objects that make a folder an array or a group.
const NODE_DOCUMENTS: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
/// The names of a v2 group's consolidated metadata: the usual one, and that of the `spatialdata`
/// package.
const CONSOLIDATED: [&str; 2] = [".zmetadata", "zmetadata"];

/// Returns the error for metadata whose field `what` is missing or wrong.
fn malformed(what: &str) -> Error {
    Error::invalid(format!("its metadata has no valid {what}"))
        .with_fix("check that zarr-python opens it")
}

/// Returns a node's name in a message: its path, or "the root".
fn node_name(path: &str) -> &str {
    if path.is_empty() { "the root" } else { path }
}

/// Zarr v2's row in the table of formats.
pub(super) const V2: Format = Format {
    name: FormatName::Zarr2,
    signature: None,
    open: |location, _| open(location, Some(FormatName::Zarr2)),
    writer: &Zarr(FormatName::Zarr2),
};

/// Zarr v3's row in the table of formats.
pub(super) const V3: Format = Format {
    name: FormatName::Zarr3,
    signature: None,
    open: |location, _| open(location, Some(FormatName::Zarr3)),
    writer: &Zarr(FormatName::Zarr3),
};

/// Implements [`FormatWriter`] for the version of Zarr that it holds: it knows that version's
/// defaults and limits, and creates new stores.
struct Zarr(FormatName);

impl FormatWriter for Zarr {
    fn name(&self) -> FormatName {
        self.0
    }

    fn default_codec(&self) -> Codec {
        // The numbers are compression levels.
        if self.0 == FormatName::Zarr2 {
            Codec::new(
                CodecStage::Blosc(Some((BloscCompressor::Lz4, BloscShuffle::Bytes))),
                Some(5),
            )
        } else {
            Codec::new(CodecStage::Zstd, Some(3))
        }
    }

    fn extension(&self) -> &'static str {
        "zarr"
    }

    fn refusals(&self, dataset: &DatasetMeta) -> Vec<String> {
        write::refusals(dataset, self.0)
    }

    fn check_copy(&self, dataset: &DatasetMeta, original: &dyn FormatReader) -> Result<()> {
        write::check(dataset, self.0, (original as &dyn Any).downcast_ref())
    }

    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a DatasetMeta,
        original: Option<&'a dyn FormatReader>,
    ) -> Result<Box<dyn Writer + 'a>> {
        let original = original.and_then(|original| (original as &dyn Any).downcast_ref());
        write::create(to, dataset, self.0, original)
    }
}

/// Opens a Zarr store. If `format` is `None`, either version is accepted. Nothing is read yet,
/// except a zip file's directory.
pub(super) fn open(
    location: &Location,
    format: Option<FormatName>,
) -> Result<Box<dyn FormatReader>> {
    let documents = Documents::new(StoreObjects::open(location)?, format);
    Ok(Box::new(documents))
}
