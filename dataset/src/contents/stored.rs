//! Reads the metadata and the values of a dataset just as it is stored, with no translation.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_storage::array::{Fetcher, Storage};
use chunkbench_storage::format::{FormatReader, MemoryLimit, NodeSummary, shown};
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use super::DatasetContents;
use crate::convention::DatasetFile;
use crate::values::{DenseSource, SparseSource, ValueSource, stored_dense};
use crate::{Error, Result};

/// An opened file or Zarr store, with all of its metadata in memory.
pub(crate) struct StoredContents {
    input: DatasetFile,
    dataset: DatasetMeta,
    /// The threads and the limits with which chunks are fetched.
    fetcher: Fetcher,
    memory_limit: MemoryLimit,
    /// The format's warnings about the dataset, for the user.
    notes: Vec<String>,
}

impl StoredContents {
    /// Reads all of a dataset's metadata.
    pub(crate) fn open(mut input: DatasetFile, workspace: &Workspace) -> Result<Self> {
        input.container.limit_memory(workspace)?;
        let dataset = input.container.describe()?;
        let notes = Vec::from_iter(input.container.caveat().map(String::from));
        host::return_free_memory();
        let memory_limit = MemoryLimit(workspace.memory);
        Ok(Self {
            dataset,
            memory_limit,
            fetcher: workspace.fetcher(&*input.store),
            notes,
            input,
        })
    }
}

impl DatasetContents for StoredContents {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    /// Opens an array of integers or floats, for reading straight into a buffer.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        let container = &self.input.container;
        let array = container
            .check_sources(path)
            .and_then(|()| container.dense(path));
        let array = Box::new(array.map_err(|error| error.within(shown(path)))?);
        // An array that is read through libhdf5 or zarrs does not know its own chunks.
        let mut chunks = None;
        if matches!(array.storage, Storage::Library(_))
            && let Some(NodeSummary::Array(summary)) = container.node(path)?
        {
            chunks = summary.layout.chunks;
        }
        Ok(stored_dense(array, chunks, self.fetcher.clone()))
    }

    /// Opens the sparse matrix that a group stands for.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        let open_part = |path: &str| {
            self.input
                .container
                .dense(path)
                .map_err(|error| error.within(shown(path)))
        };
        let (stored, _) = self.input.choose(Some(path))?;
        let array = stored.assemble(&open_part)?;
        match ValueSource::stored(array, None, self.fetcher.clone())? {
            ValueSource::Sparse(source) => Ok(source),
            ValueSource::Dense(_) => Err(Error::invalid(format!(
                "{} is not a sparse matrix",
                shown(path)
            ))),
        }
    }

    /// Reads a box of an array of any type.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        self.input
            .container
            .values(path, region)
            .map_err(|error| error.within(shown(path)))
    }

    /// Calls `visit` with boxes that cover all written values of an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        self.input.container.each_written(path, visit)
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.memory_limit
    }

    /// Returns the reader of the stored dataset behind this one.
    fn original(&self) -> Option<&dyn FormatReader> {
        Some(&*self.input.container)
    }

    /// Returns whether an array has the same values as in the stored dataset behind this one.
    fn is_original(&self, _: &str) -> bool {
        true
    }

    /// Returns messages for the user about how this view was made, such as which attributes were
    /// left out.
    fn notes(&self) -> &[String] {
        &self.notes
    }
}
