//! The result of a translation between formats: a dataset with the new metadata, whose values are
//! read from the source and converted on demand.
//!
//! A draft is a copy of a node, which each step of the translation edits. An array's origin is the
//! source's array from which its values are read. An array's read unit is the smallest block of it
//! that can be read without decoding more.
//!
//! The *source* is the dataset in its stored format. Nothing is written here: a writer copies from
//! this view as it would from any dataset.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::whole;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::shared::Shared;
use chunkbench_storage::format::{FormatReader, MemoryLimit, shown};

use super::draft::Draft;
use super::origin::ArrayOrigin;
use crate::contents::DatasetContents;
use crate::values::{DenseSource, SparseSource};
use crate::{Error, Result};

/// A view of the dataset `source` in another format.
pub(super) struct Translated {
    source: Arc<dyn DatasetContents>,
    /// The metadata in the new format.
    dataset: DatasetMeta,
    /// Each array's index among the nodes, with the origin of its values. The list is sorted by
    /// path.
    origins: Vec<(usize, ArrayOrigin)>,
}

impl Translated {
    /// Returns the view of `source` that these drafts describe.
    pub(super) fn new(
        source: &Arc<dyn DatasetContents>,
        drafts: Vec<Draft>,
        format: FormatName,
        user_block: Vec<u8>,
    ) -> Self {
        let mut origins = Vec::new();
        let mut nodes = Vec::new();
        for Draft { node, origin, .. } in drafts {
            if let Some(origin) = origin
                && node.array().is_some()
            {
                origins.push((nodes.len(), origin));
            }
            nodes.push(node);
        }
        origins.sort_unstable_by_key(|&(place, _)| &nodes[place].path);
        let other_files = source.meta().other_files.clone();
        let dataset = DatasetMeta {
            format,
            nodes,
            user_block,
            hdf5_page: None,
            other_files,
        };
        Self {
            source: source.clone(),
            dataset,
            origins,
        }
    }

    /// Looks up an array: the origin of its values, and its metadata in the new format.
    fn array(&self, path: &str) -> Result<(&ArrayOrigin, &Shared<ArrayMeta>)> {
        let nodes = &self.dataset.nodes;
        let found = self
            .origins
            .binary_search_by_key(&path, |&(place, _)| &nodes[place].path);
        let found =
            found.map_err(|_| Error::invalid(format!("it has no array {}", shown(path))))?;
        let (place, origin) = &self.origins[found];
        let array = nodes[*place]
            .shared_array()
            .expect("only arrays have origins");
        Ok((origin, array))
    }
}

impl DatasetContents for Translated {
    fn meta(&self) -> &DatasetMeta {
        &self.dataset
    }

    /// Opens an array of integers or floats, for reading straight into a buffer.
    fn numbers(&self, path: &str) -> Result<Arc<dyn DenseSource>> {
        let (origin, array) = self.array(path)?;
        if origin.has_same_values(array) {
            return self.source.numbers(&origin.path);
        }
        let dtype = array
            .data_type
            .number()
            .ok_or_else(|| Error::invalid(format!("{path} holds no numbers")))?;
        Ok(Arc::new(ConvertedNumbers {
            source: self.source.clone(),
            origin: origin.clone(),
            array: array.clone(),
            dtype,
        }))
    }

    /// Opens the sparse matrix that a group stands for.
    fn matrix(&self, path: &str) -> Result<Arc<dyn SparseSource>> {
        self.source.matrix(path)
    }

    /// Reads a box of an array of any type.
    fn values(&self, path: &str, region: &[Range<u64>]) -> Result<Values> {
        let (origin, array) = self.array(path)?;
        origin.read(&*self.source, array, region)
    }

    /// Calls `visit` with boxes that cover all written values of an array.
    fn each_written(&self, path: &str, visit: &mut dyn FnMut(&[Range<u64>])) -> Result<()> {
        let (origin, array) = self.array(path)?;
        // If unwritten chunks read the same in both formats, only the source's written parts need
        // to be written. Otherwise the whole array counts as written.
        if origin.keeps_gaps(array) {
            return self.source.each_written(&origin.path, visit);
        }
        if origin.has_values() && volume(&array.shape) > 0 {
            visit(&whole(&array.shape));
        }
        Ok(())
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.source.memory_limit()
    }

    /// Returns the reader of the stored dataset behind this one.
    fn original(&self) -> Option<&dyn FormatReader> {
        // The stored chunks can be copied as they are only between the two versions of Zarr, so
        // only then is the source's own reader offered.
        let both_zarr = self.dataset.format.is_zarr() && self.source.meta().format.is_zarr();
        self.source.original().filter(|_| both_zarr)
    }

    fn source_files(&self) -> Vec<PathBuf> {
        self.source.source_files()
    }

    fn notes(&self) -> &[String] {
        self.source.notes()
    }

    fn has_checksum(&self, path: &str) -> bool {
        self.array(path)
            .is_ok_and(|(origin, _)| self.source.has_checksum(&origin.path))
    }

    /// Returns whether an array has the same values as in the stored dataset behind this one.
    fn is_original(&self, path: &str) -> bool {
        let is_same = |(origin, array): (&ArrayOrigin, &Shared<ArrayMeta>)| {
            origin.has_same_values(array) && origin.keeps_gaps(array)
        };
        self.original().is_some()
            && self.array(path).is_ok_and(is_same)
            && self.source.is_original(path)
    }
}

/// Reads an array of numbers that the source holds in another shape or type, such as a netCDF
/// variable that is padded to the length of its dimension. `array` and `dtype` describe the
/// translated array.
struct ConvertedNumbers {
    source: Arc<dyn DatasetContents>,
    origin: ArrayOrigin,
    array: Shared<ArrayMeta>,
    dtype: Dtype,
}

impl DenseSource for ConvertedNumbers {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        let shape = &self.array.shape;
        match &self.array.layout.chunks {
            Some(chunks) => chunks
                .iter()
                .zip(shape)
                .map(|(&chunk, &length)| chunk.min(length))
                .collect(),
            None => shape.iter().map(|&length| length.min(1)).collect(),
        }
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        match self.origin.read(&*self.source, &self.array, region)? {
            Values::Packed(bytes) => out.copy_from_slice(&bytes),
            Values::Each(_) => unreachable!("numbers are packed"),
        }
        Ok(())
    }
}
