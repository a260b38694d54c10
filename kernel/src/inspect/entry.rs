//! One line of an inspection: an array, a data frame, or something that cannot be described.

use chunkbench_model::shape::{Dims, volume};
use serde::Serialize;

use super::view::View;
use crate::convention::{Input, Item};
use crate::format::{ArraySummary, Found, Stored, check_shape};
use crate::store::child;
use crate::{Error, ErrorKind, Result};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, Layout};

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
pub(super) fn all(input: &Input, view: &View, root: &str) -> Result<Vec<Entry>> {
    let items = input.list(root)?;
    let mut entries = Vec::new();
    for (path, item) in &items {
        let bare = |kind| Entry { path: path.clone(), kind, ..Entry::default() };
        let described = match item {
            Ok(Item::Array(meta)) => array(input, view, path, meta),
            Ok(Item::Frame) => frame(input, path).map(|shape| Entry { shape, ..bare("dataframe") }),
            Ok(Item::Group) => continue,
            Err(error) => Err(error.clone()),
        };
        entries.push(match described {
            Err(error) if error.kind() == ErrorKind::Invalid && path != root => {
                Entry { error: Some(error.one_line()), ..bare("unreadable") }
            }
            described => described?,
        });
    }
    Ok(entries)
}

/// The shape of a dense array, or none.
fn shape_at(input: &Input, path: &str) -> Result<Dims> {
    Ok(if let Some(Found::Array(meta)) = input.container.node(path)? { meta.shape } else { Dims::new() })
}

fn frame(input: &Input, path: &str) -> Result<Option<Vec<u64>>> {
    let index = input.container.attribute(path, "_index");
    let index = index.as_ref().and_then(|name| name.as_str()).unwrap_or("_index");
    let columns = input.container.members(path)?.iter().filter(|&name| name != index && name != "__categories").count();
    // An index that may hold missing values is a group.
    let [plain, nullable] = [child(path, index), child(path, &child(index, "values"))];
    let rows = match shape_at(input, &plain)?.first() {
        Some(&rows) => Some(rows),
        None => shape_at(input, &nullable)?.first().copied(),
    };
    Ok(rows.map(|rows| vec![rows, columns as u64]))
}

/// The number of stored values, if the lengths of a sparse matrix's parts agree.
fn stored_values(input: &Input, path: &str, lines: u64) -> Result<u64> {
    let values = volume(&shape_at(input, &child(path, "data"))?);
    for (name, expected) in [("data", values), ("indices", values), ("indptr", lines.saturating_add(1))] {
        let (part, shape) = (child(path, name), shape_at(input, &child(path, name))?);
        if shape[..] != [expected] {
            return Err(Error::invalid(format!("{part} has the shape {shape:?}, but should have {expected} elements"))
                .with_fix("write the sparse matrix again from its source"));
        }
    }
    Ok(values)
}

fn array(input: &Input, view: &View, path: &str, meta: &ArraySummary) -> Result<Entry> {
    let ArraySummary { shape, layout, .. } = meta;
    let values = layout.encoding.major().map(|major| stored_values(input, path, shape[major])).transpose()?;
    let stored: Option<Stored> = match view.file_size() {
        Some(_) => Some(input.stored(path, meta)?),
        None => view.listing().and_then(|listing| listing.stored(&child(&input.key, path))),
    };
    let dtype = meta.dtype.as_ref().ok().copied();
    let extent = values.map_or_else(|| shape.clone(), |values| Dims::from_elem(values, 1));
    let named = |axes: &Vec<String>| axes.len() == shape.len() && axes.iter().any(|name| !name.is_empty());
    Ok(Entry {
        path: path.to_owned(),
        kind: "array",
        shape: Some(shape.to_vec()),
        axes: (layout.encoding == Encoding::Dense).then(|| input.axes(path)).filter(named),
        dtype: Some(meta.dtype.as_ref().map_or_else(String::clone, Dtype::to_string)),
        encoding: Some(layout.encoding.to_string()),
        stored_values: values,
        chunks: layout.chunks.as_deref().map(Vec::from),
        chunk_bytes: dtype.zip(layout.chunks.as_ref()).map(|(dtype, chunks)| dtype.bytes(volume(chunks))),
        shards: layout.shards.as_deref().map(Vec::from),
        codec: Some(layout.codec.to_string()),
        stored_bytes: stored.map(|stored| stored.bytes),
        objects: stored.map(|stored| stored.objects),
        error: None,
        layout: Some(layout.clone()),
        numbers: dtype.filter(|_| check_shape(shape).is_ok() && check_shape(&extent).is_ok()).map(|dtype| Numbers {
            layout: layout.clone(),
            dtype,
            extent,
        }),
    })
}
