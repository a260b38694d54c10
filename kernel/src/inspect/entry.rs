//! One line of an inspection: an array, a data frame, or something that cannot be described.

use chunkbench_dataset::convention::anndata::frame_shape;
use chunkbench_dataset::convention::{DatasetFile, Item, Parts};
use chunkbench_dataset::open::Dataset;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::format::{ArraySummary, Found, check_shape};
use chunkbench_storage::store::StoredSize;
use chunkbench_storage::store::child;
use chunkbench_storage::workspace::Workspace;
use serde::Serialize;

use super::view::View;
use crate::{Error, ErrorKind, Result};

/// What is at one path. What does not apply, or is not known, is `None`.
#[derive(Debug, Default, Serialize)]
pub struct Entry {
    /// Its path in INPUT. It is empty if INPUT is the array.
    pub path: String,
    /// `array`, `dataframe` or `unreadable`.
    pub kind: &'static str,
    /// Its lengths: none for a scalar, and rows and columns for a data frame.
    pub shape: Option<Vec<u64>>,
    /// The names of its axes, where the file has them.
    pub axes: Option<Vec<String>>,
    /// NumPy's name for a type of numbers, or a word such as `string` or `compound`.
    pub dtype: Option<String>,
    /// `dense`, `csr` or `csc`.
    pub encoding: Option<String>,
    /// The values that a sparse matrix stores.
    pub stored_values: Option<u64>,
    /// `None` if it is contiguous. For a sparse matrix, these are the chunks of its `data`.
    pub chunks: Option<Vec<u64>>,
    /// The uncompressed size of a chunk.
    pub chunk_bytes: Option<u64>,
    /// Its shards, in the same terms as its chunks.
    pub shards: Option<Vec<u64>>,
    /// Such as `zstd:3`.
    pub codec: Option<String>,
    /// Its size in the store.
    pub stored_bytes: Option<u64>,
    /// The files that hold it, with those of its metadata.
    pub objects: Option<u64>,
    /// Why it is unreadable.
    pub error: Option<String>,
    #[serde(skip)]
    pub(super) layout: Option<Layout>,
    #[serde(skip)]
    pub(super) numbers: Option<Numbers>,
}

/// An array that `run` can measure.
#[derive(Debug)]
pub(super) struct Numbers {
    pub(super) layout: Layout,
    pub(super) dtype: Dtype,
    /// The shape that the chunks divide: for a sparse matrix, that of its `data`.
    pub(super) extent: Dims,
}

impl Numbers {
    pub(super) fn bytes(&self, lengths: &[u64]) -> u64 {
        self.dtype.bytes(volume(lengths))
    }
}

/// Describes everything at or under a path, but plain groups.
pub(super) fn all(
    dataset: &Dataset,
    input: &DatasetFile,
    view: &View,
    root: &str,
    workspace: &Workspace,
) -> Result<Vec<Entry>> {
    let items = dataset.list(input, root, workspace)?;
    let mut entries = Vec::new();
    for (path, item) in &items {
        let bare = |kind| Entry {
            path: path.clone(),
            kind,
            ..Entry::default()
        };
        let described = match item {
            Ok(Item::Array(meta)) => {
                let stored = if view.file_size().is_some() || dataset.address.concat.is_some() {
                    dataset.array_size(input, path, meta, workspace).map(Some)
                } else {
                    Ok(view
                        .listing()
                        .and_then(|listing| listing.stored(&child(&input.key, path))))
                };
                array(input, path, meta, stored)
            }
            Ok(Item::Frame) => Ok(Entry {
                shape: frame_shape(&input.container, path).map(Vec::from),
                ..bare("dataframe")
            }),
            Ok(Item::Group) => continue,
            Err(error) => Err(error.clone()),
        };
        entries.push(match described {
            Err(error) if error.kind() == ErrorKind::Invalid && path != root => Entry {
                error: Some(error.one_line()),
                ..bare("unreadable")
            },
            described => described?,
        });
    }
    Ok(entries)
}

/// The shape of a dense array, or none.
fn shape_at(input: &DatasetFile, path: &str) -> Result<Dims> {
    Ok(
        if let Some(Found::Array(meta)) = input.container.node(path)? {
            meta.shape
        } else {
            Dims::new()
        },
    )
}

/// The number of stored values, if the lengths of a sparse matrix's parts agree.
fn stored_values(input: &DatasetFile, path: &str, parts: Parts, lines: u64) -> Result<u64> {
    let paths = parts.paths(path);
    let values = if parts.only_pointers {
        0
    } else {
        volume(&shape_at(input, &paths[0])?)
    };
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

fn array(
    input: &DatasetFile,
    path: &str,
    meta: &ArraySummary,
    stored: Result<Option<StoredSize>>,
) -> Result<Entry> {
    let ArraySummary { shape, layout, .. } = meta;
    let sparse = layout.encoding.major().zip(input.parts(path, meta));
    let values = sparse
        .map(|(major, parts)| stored_values(input, path, parts, shape[major]))
        .transpose()?;
    let stored = stored?;
    let dtype = meta.dtype.as_ref().ok().copied();
    let extent = values.map_or_else(|| shape.clone(), |values| Dims::from_elem(values, 1));
    Ok(Entry {
        path: path.to_owned(),
        kind: "array",
        shape: Some(shape.to_vec()),
        axes: Some(input.axes(path)).filter(|axes| !axes.is_empty()),
        dtype: Some(
            meta.dtype
                .as_ref()
                .map_or_else(String::clone, Dtype::to_string),
        ),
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
        numbers: dtype
            .filter(|_| check_shape(shape).is_ok() && check_shape(&extent).is_ok())
            .map(|dtype| Numbers {
                layout: layout.clone(),
                dtype,
                extent,
            }),
    })
}
