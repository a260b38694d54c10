//! The items that `inspect` lists: each is an array, a data frame, or something unreadable.
//!
//! INPUT is the dataset that the user names on the command line. A sparse matrix is stored as three
//! arrays: its values in `data`, their columns or rows in `indices`, and where each row or column
//! starts in `indptr`. It is listed as one item.

use chunkbench_dataset::convention::anndata::frame_shape;
use chunkbench_dataset::convention::{DatasetFile, DatasetItem, MatrixParts};
use chunkbench_dataset::open::Dataset;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::format::{ArraySummary, NodeSummary, check_shape};
use chunkbench_storage::store::{StoredSize, child};
use serde::Serialize;

use super::metadata_cache::MetadataCache;
use crate::{Error, ErrorKind, Result};

/// The description of the item at one path. A field is `None` if it does not apply or is not known.
#[derive(Debug, Default, Serialize)]
pub struct InspectedItem {
    /// The item's path in INPUT. It is empty if INPUT itself is the array.
    pub path: String,
    /// `array`, `dataframe` or `unreadable`.
    pub kind: &'static str,
    /// The length of each axis. A scalar has none, and a data frame has its rows and its columns.
    pub shape: Option<Vec<u64>>,
    /// The names of the axes, where the file has them.
    pub axes: Option<Vec<String>>,
    /// NumPy's name for a type of numbers, or a word such as `string` or `compound`.
    pub dtype: Option<String>,
    /// `dense`, `csr` or `csc`.
    pub encoding: Option<String>,
    /// How many values a sparse matrix stores.
    pub stored_values: Option<u64>,
    /// The shape of a chunk, or `None` if the array is contiguous. For a sparse matrix, this is a
    /// chunk of its `data`.
    pub chunks: Option<Vec<u64>>,
    /// The uncompressed size of a chunk.
    pub chunk_bytes: Option<u64>,
    /// The shape of a shard, in the same terms as `chunks`.
    pub shards: Option<Vec<u64>>,
    /// The codec, such as `zstd:3`.
    pub codec: Option<String>,
    /// The item's size in the store.
    pub stored_bytes: Option<u64>,
    /// How many files hold the item, including those of its metadata.
    pub objects: Option<u64>,
    /// Why the item is unreadable.
    pub error: Option<String>,
    /// The layout of an array of any type.
    #[serde(skip)]
    pub(super) layout: Option<Layout>,
    /// The facts that the warnings need. They are set only for an array that `run` can measure.
    #[serde(skip)]
    pub(super) numbers: Option<NumericArray>,
}

/// The facts about an array that `run` can measure. Such an array holds numbers, and its shape is
/// within our limits.
#[derive(Debug)]
pub(super) struct NumericArray {
    pub(super) layout: Layout,
    pub(super) dtype: Dtype,
    /// The shape that the chunks divide: for a sparse matrix, that of its `data`.
    pub(super) extent: Dims,
}

impl NumericArray {
    /// Returns the uncompressed size of a box with these lengths.
    pub(super) fn bytes(&self, lengths: &[u64]) -> u64 {
        self.dtype.bytes(volume(lengths))
    }
}

/// Describes every item at or under the path `root`, except for plain groups. A damaged item below
/// `root` is listed as unreadable, and does not fail the inspection.
pub(super) fn all(
    dataset: &Dataset,
    input: &DatasetFile,
    cache: &MetadataCache,
    root: &str,
) -> Result<Vec<InspectedItem>> {
    let items = input.list(root)?;
    let mut entries = Vec::new();
    for (path, item) in &items {
        let entry_of_kind = |kind| InspectedItem {
            path: path.clone(),
            kind,
            ..InspectedItem::default()
        };
        let described = match item {
            Ok(DatasetItem::Array(meta)) => {
                // If INPUT is one Zarr store, `cache` has listed its objects and so knows each
                // array's size.
                let stored = if cache.file_size().is_some() || dataset.is_view() {
                    input.stored_size(path, meta).map(Some)
                } else {
                    Ok(cache.stored(&child(&input.key, path)))
                };
                describe_array(input, path, meta, stored)
            }
            Ok(DatasetItem::Frame) => Ok(InspectedItem {
                shape: frame_shape(&input.container, path).map(Vec::from),
                ..entry_of_kind("dataframe")
            }),
            Ok(DatasetItem::Group) => continue,
            Err(error) => Err(error.clone()),
        };
        let entry = match described {
            Err(error) if error.kind() == ErrorKind::Invalid && path != root => InspectedItem {
                error: Some(error.one_line()),
                ..entry_of_kind("unreadable")
            },
            described => described?,
        };
        entries.push(entry);
    }
    Ok(entries)
}

/// Returns the shape of the dense array at a path, or an empty shape if there is none.
fn shape_at(input: &DatasetFile, path: &str) -> Result<Dims> {
    match input.container.node(path)? {
        Some(NodeSummary::Array(meta)) => Ok(meta.shape),
        _ => Ok(Dims::new()),
    }
}

/// Returns how many values a sparse matrix stores, and fails if the lengths of its arrays disagree.
/// `lines` is its number of rows for CSR, or of columns for CSC.
fn stored_values(input: &DatasetFile, path: &str, parts: MatrixParts, lines: u64) -> Result<u64> {
    let paths = parts.paths(path);
    let values = if parts.has_only_indptr {
        0
    } else {
        volume(&shape_at(input, &paths[0])?)
    };
    // The lengths of `data`, `indices` and `indptr`. An empty matrix may have only the last.
    let lengths = [values, values, lines.saturating_add(1)];
    for (part, &expected) in paths.iter().zip(&lengths[lengths.len() - paths.len()..]) {
        let shape = shape_at(input, part)?;
        if shape[..] != [expected] {
            return Err(Error::invalid(format!(
                "{part} has the shape {shape:?}, but should have {expected} elements"
            ))
            .with_fix("write the sparse matrix again from its source"));
        }
    }
    Ok(values)
}

/// Describes a dense array or a sparse matrix. `stored` is its size in the store, or the error from
/// looking for that size.
///
/// A sparse matrix whose `data`, `indices` and `indptr` do not fit together may also make its size
/// fail. So those arrays are checked first, since their error tells the user more.
fn describe_array(
    input: &DatasetFile,
    path: &str,
    meta: &ArraySummary,
    stored: Result<Option<StoredSize>>,
) -> Result<InspectedItem> {
    let ArraySummary { shape, layout, .. } = meta;
    let values = match (layout.encoding.major(), input.parts(path, meta)) {
        (Some(major), Some(parts)) => Some(stored_values(input, path, parts, shape[major])?),
        _ => None,
    };
    let stored = stored?;
    let dtype = meta.dtype.as_ref().ok().copied();
    let extent = values.map_or_else(|| shape.clone(), |values| Dims::from_elem(values, 1));
    let numbers = match dtype {
        Some(dtype) if check_shape(shape).is_ok() && check_shape(&extent).is_ok() => {
            Some(NumericArray {
                layout: layout.clone(),
                dtype,
                extent,
            })
        }
        _ => None,
    };
    let type_name = match &meta.dtype {
        Ok(dtype) => dtype.to_string(),
        Err(name) => name.clone(),
    };
    Ok(InspectedItem {
        path: path.to_owned(),
        kind: "array",
        shape: Some(shape.to_vec()),
        axes: Some(input.axes(path)).filter(|axes| !axes.is_empty()),
        dtype: Some(type_name),
        encoding: Some(layout.encoding.to_string()),
        stored_values: values,
        chunks: layout.chunks.as_deref().map(Vec::from),
        chunk_bytes: dtype
            .zip(layout.chunks.as_ref())
            .map(|(dtype, chunks)| dtype.bytes(volume(chunks))),
        shards: layout.shards.as_deref().map(Vec::from),
        codec: Some(layout.codec.to_string()),
        stored_bytes: stored.map(|stored| stored.bytes),
        objects: stored.map(|stored| stored.objects),
        error: None,
        layout: Some(layout.clone()),
        numbers,
    })
}
