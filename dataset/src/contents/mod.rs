//! A whole dataset with its values, as `apply` and `verify` read it.
//!
//! The dataset is either stored, or a view of others, such as several files joined or a translation
//! into another format. Values are read in boxes, which are a range of indices along each axis.

mod boxes;
mod reader;
mod relinked;
mod stored;
pub mod words;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::format::{FormatReader, MemoryLimit};

use crate::Result;
use crate::values::{DenseSource, SparseSource};

pub(crate) use boxes::{BoxReader, count_written, is_hollow};
pub(crate) use reader::ContentsReader;
pub(crate) use relinked::{external_links, relink, relink_for};
pub(crate) use stored::StoredContents;

/// Gives a dataset's metadata and the values of its arrays. All paths are those of that metadata.
pub trait DatasetContents: Send + Sync {
    /// All groups, arrays and attributes.
    fn meta(&self) -> &DatasetMeta;

    /// Opens an array of integers or floats, for reading straight into a buffer. That is faster
    /// than [`Self::values`]. The array must have at least one axis and one value.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>>;

    /// Opens the sparse matrix that a group stands for. Each row or column comes with sorted,
    /// distinct indices.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>>;

    /// Reads a box of an array of any type. The box of a scalar has no axes.
    ///
    /// Fails if the values exceed the memory limit. `BoxReader` chooses boxes that fit.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values>;

    /// Calls `visit` with boxes that cover all written values of an array. Elsewhere the array
    /// holds its fill value. The boxes may reach past the array's edge.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()>;

    /// Returns the memory that reading must stay within.
    fn memory_limit(&self) -> MemoryLimit;

    /// Returns the reader of the stored dataset behind this one. Returns `None` if this view was
    /// translated to another format, unless both formats are versions of Zarr.
    fn original(&self) -> Option<&dyn FormatReader>;

    /// Returns whether an array has the same values as the one at the same path of
    /// [`DatasetContents::original`].
    fn is_original(&self, path: &str) -> bool;

    /// Returns whether an array's chunks have a checksum where they are stored.
    fn has_checksum(&self, path: &str) -> bool {
        self.original()
            .is_some_and(|original| original.has_checksum(path))
    }

    /// Returns the files outside the dataset that hold some of its values, such as the sources of a
    /// virtual dataset.
    fn source_files(&self) -> Vec<PathBuf> {
        self.original()
            .map(FormatReader::source_files)
            .unwrap_or_default()
    }

    /// Returns messages for the user about how this view was made, such as which attributes were
    /// left out.
    fn notes(&self) -> &[String] {
        &[]
    }
}
