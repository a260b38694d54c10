//! Reads and writes HDF5, through libhdf5 and our own file driver.
//!
//! `file.rs` opens a file, `reader.rs` is the way in for reading it, and `write.rs` for writing
//! one. Every raw call holds one global lock, since libhdf5 is not thread-safe: see `ffi.rs`.
//!
//! The file driver is the layer through which libhdf5 gets a file's bytes. Ours fetches them from a
//! folder, a bucket, a server or memory, and lets us count the requests. A backing is the object
//! through which our file driver reads or writes one file's bytes for libhdf5.
#![expect(
    unsafe_code,
    reason = "the driver, the filters and chunk access need libhdf5's C interface"
)]

mod any_type;
mod arena;
mod array;
mod attribute;
mod axes;
mod block_cache;
mod contents;
mod copy;
mod creation;
mod creation_order;
mod dataset;
mod direct;
mod driver;
mod element;
mod ffi;
mod file;
mod file_names;
mod filter;
mod index;
mod index_places;
mod library;
mod links;
mod metadata_block;
mod metadata_cache;
mod names;
mod new_type;
mod nodes;
mod object;
mod other_files;
mod packing;
mod plain;
mod reader;
mod records;
mod references;
mod refusals;
mod short_chunks;
mod sink;
mod small_trees;
mod space;
mod storage;
mod terminated;
#[cfg(test)]
mod tests;
mod transfer;
mod typed_attribute;
mod types;
mod write;

use std::any::Any;

use chunkbench_model::codec::Codec;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;

use super::{Destination, Format, FormatReader, FormatWriter, Writer};
use crate::Result;
use driver::Backing;
use file::{Hdf5File, PAGE_BUFFER_BYTES};

pub use file::CHUNK_CACHE_BYTES;
pub use file_names::{link_name, linked_file};
pub use index::{LOOKUP_COST, NODE_KEPT};
pub use space::boxes_of_run;

/// Returns the version of the libhdf5 that is linked in, such as `2.0.0`.
pub fn library_version() -> String {
    let (major, minor, patch) = hdf5::library_version();
    format!("{major}.{minor}.{patch}")
}

/// Implements [`FormatWriter`] for HDF5: it knows the format's defaults and limits, and creates new
/// files. It holds no state.
pub(super) struct Hdf5;

/// Tells the rest of the program how to recognise, open and write HDF5. It is an entry of `FORMATS`
/// in the parent module.
pub(super) const FORMAT: Format = Format {
    name: FormatName::Hdf5,
    // A signature is the bytes by which we recognise a format at the start of a file. HDF5's may
    // come later, after a user block of arbitrary bytes. So we list none, and libhdf5 is asked to
    // open every file that no other format claims.
    signature: None,
    open: |location, engine| {
        filter::register();
        let backing = Backing::reading(location.reads.clone(), &location.key)?;
        let file = Hdf5File::open(location, Some((backing, PAGE_BUFFER_BYTES)), engine)?;
        Ok(Box::new(file))
    },
    writer: &Hdf5,
};

impl FormatWriter for Hdf5 {
    fn name(&self) -> FormatName {
        FormatName::Hdf5
    }

    fn default_codec(&self) -> Codec {
        Codec::default()
    }

    fn extension(&self) -> &'static str {
        "h5"
    }

    fn refusals(&self, dataset: &DatasetMeta) -> Vec<String> {
        refusals::refusals(dataset)
    }

    fn create<'a>(
        &self,
        to: &'a Destination,
        dataset: &'a DatasetMeta,
        original: Option<&'a dyn FormatReader>,
    ) -> Result<Box<dyn Writer + 'a>> {
        // `original` is the dataset that is being copied. It is of use only if it is an HDF5 file
        // too.
        let original = original.and_then(|original| (original as &dyn Any).downcast_ref());
        write::create(to, dataset, original)
    }
}
