//! A whole dataset with its values, as `apply` and `verify` read it: one that is stored, or a view
//! of others, such as its translation into another format.

mod boxes;
mod relinked;
mod stored;
pub mod words;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::format::{Container, MemoryLimit};

use crate::Result;
use crate::source::{DenseSource, SparseSource};

pub(crate) use boxes::{BoxReader, count_written, is_hollow};
pub(crate) use relinked::{external_links, relink, relink_for};
pub(crate) use stored::StoredContents;

/// Paths are those of [`Contents::meta`].
pub trait Contents: Send + Sync {
    fn meta(&self) -> &DatasetMeta;

    /// An array of numbers that has at least one axis and one value, through the fast read path.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>>;

    /// The sparse matrix that a group stands for, with each line's indices sorted and none twice.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>>;

    /// A box of an array of any type. A single value has a box with no axes.
    ///
    /// It fails if the values are too long for the memory, which [`BoxReader`] takes care of.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values>;

    /// Shows boxes of an array outside of which it holds only its fill value. They may reach past its edge.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()>;

    /// The memory within which it reads.
    fn memory_limit(&self) -> MemoryLimit;

    /// The stored dataset behind it, if that has the same format or another version of it.
    fn original(&self) -> Option<&dyn Container>;

    /// Whether an array has the same values as the one at the same path of [`Contents::original`].
    fn is_original(&self, path: &str) -> bool;

    /// Whether an array's chunks have a checksum where they are stored.
    fn has_checksum(&self, path: &str) -> bool {
        self.original()
            .is_some_and(|original| original.has_checksum(path))
    }

    /// The files outside it that hold some of its values, such as the sources of a virtual dataset.
    fn source_files(&self) -> Vec<PathBuf> {
        self.original()
            .map(Container::source_files)
            .unwrap_or_default()
    }

    /// What the user should know of how this view was made, such as what joining files left out.
    fn notes(&self) -> &[String] {
        &[]
    }
}
