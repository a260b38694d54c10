//! The elements that anndata spells differently in HDF5 and in Zarr.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;
use chunkbench_storage::store::{child, split};
use smallvec::smallvec;

use super::entry::{Entry, Job};
use super::origin::{Origin, View};
use super::recode::is_text;
use crate::convention::Tree;
use crate::convention::anndata::{KIND, VERSION, is_absent_raw, is_object};

/// In version 0.7, the codes of a categorical column name their categories in this attribute.
const CATEGORIES: &str = "categories";
/// The smallest user block, which is the one that MuData writes.
const USER_BLOCK_BYTES: usize = 512;
const UTF8: DataType = DataType::Text(Charset::Utf8);

fn is_anndata(entries: &[Entry], job: &Job) -> bool {
    is_object(&job.tree, "") && !entries.iter().any(|entry| entry.is_variable)
}

pub(super) fn to_zarr(entries: &mut Vec<Entry>, job: &Job) {
    let is_anndata = is_anndata(entries, job);
    for mut entry in std::mem::take(entries) {
        let kind = job.tree.text(&entry.node.path, KIND);
        if is_anndata || kind.is_some() {
            attributes_to_zarr(&mut entry.node);
            array_to_zarr(&mut entry, kind.as_deref());
        }
        let is_matrices = is_anndata && ["obsm", "varm", "raw.varm"].contains(&&*entry.node.path);
        let fields = if is_matrices {
            split_fields(&mut entry)
        } else {
            Vec::new()
        };
        entries.push(entry);
        entries.extend(fields);
    }
}

fn attributes_to_zarr(node: &mut Node) {
    let inside = child(split(&node.path).0, "_");
    let inside = &inside[..inside.len() - 1];
    for attribute in &mut node.attributes {
        let AttributeValue::Typed {
            shape: Some(shape),
            values,
            ..
        } = &mut attribute.value
        else {
            continue;
        };
        // R has no single values, so it may write a list of one.
        if [KIND, VERSION, "_index", "ordered"].contains(&&*attribute.name) && shape[..] == [1] {
            shape.clear();
        } else if let (CATEGORIES, Values::Each(values)) = (&*attribute.name, values)
            && let [Value::Reference(target, None)] = &values[..]
            && let Some(relative) = target.strip_prefix(inside)
        {
            attribute.value = AttributeValue::Json(relative.into());
        }
    }
}

fn array_to_zarr(entry: &mut Entry, kind: Option<&str>) {
    let Some((array, origin)) = entry.with_origin() else {
        return;
    };
    match kind {
        Some("null") => {
            (
                array.shape,
                array.data_type,
                array.fill,
                array.layout.chunks,
            ) = (Dims::new(), DataType::Bool, None, None);
            origin.view = View::Nothing;
        }
        Some("string" | "string-array") if is_text(&array.data_type) => array.data_type = UTF8,
        // Before version 0.7 a single text was a list of one, and only the reader of HDF5 unpacks it.
        None if matches!(array.data_type, DataType::FixedText(..))
            && (array.shape.is_empty() || array.shape[..] == [1]) =>
        {
            (
                array.shape,
                array.data_type,
                array.layout.chunks,
                origin.view,
            ) = (Dims::new(), UTF8, None, View::Single);
        }
        _ => {}
    }
}

/// Before version 0.7, `obsm` was one compound array whose fields are rows of the matrices. Zarr's readers
/// know no such type, so it becomes a group. This returns the arrays in it.
fn split_fields(entry: &mut Entry) -> Vec<Entry> {
    let Some(whole) = entry
        .node
        .array()
        .filter(|array| array.data_type.packed_size().is_some())
        .cloned()
    else {
        return Vec::new();
    };
    let DataType::Compound(fields) = &whole.data_type else {
        return Vec::new();
    };
    if fields.iter().any(|(name, _)| name.contains('/')) {
        return Vec::new();
    }
    (entry.node.kind, entry.origin) = (NodeKind::Group, None);
    let mut offset = 0;
    let member = |(name, field): &(String, DataType)| {
        let (data_type, inner) = match field {
            DataType::Array(item, shape) => ((**item).clone(), &shape[..]),
            single => (single.clone(), &[][..]),
        };
        let lengthened = |outer: &Dims| outer.iter().chain(inner).copied().collect();
        let layout = Layout {
            chunks: whole.layout.chunks.as_ref().map(lengthened),
            ..whole.layout.clone()
        };
        let array = ArrayMeta {
            shape: lengthened(&whole.shape),
            max_shape: None,
            axes: Vec::new(),
            data_type,
            fill: None,
            layout,
        };
        let kind = NodeKind::Array(array.into());
        let origin = Origin {
            view: View::Inside(offset),
            ..Origin::new(&entry.node.path, &whole.clone().into())
        };
        offset += field.packed_size().unwrap_or(0) as usize;
        Entry {
            origin: Some(origin),
            ..Entry::new(&Node {
                path: child(&entry.node.path, name),
                attributes: Vec::new(),
                kind,
            })
        }
    };
    fields.iter().map(member).collect()
}

/// It returns the user block that the file needs, which is empty unless it is MuData.
pub(super) fn to_hdf5(entries: &mut Vec<Entry>, job: &Job) -> Vec<u8> {
    let is_anndata = is_anndata(entries, job);
    entries.retain(|entry| !is_absent_raw(&job.tree, &entry.node.path));
    for entry in entries {
        let path = entry.node.path.clone();
        let (kind, group) = (job.tree.text(&path, KIND), split(&path).0);
        let in_matrix = job
            .tree
            .text(group, KIND)
            .is_some_and(|kind| kind.ends_with("_matrix"));
        let categories = entry
            .json(CATEGORIES)
            .and_then(|name| Some(child(group, name.as_str()?)));
        if let Some(target) = categories.filter(|target| is_anndata && job.tree.has(target)) {
            let values = Values::Each(vec![Value::Reference(target, None)]);
            let reference = AttributeValue::Typed {
                data_type: DataType::Reference,
                shape: Some(Dims::new()),
                values,
            };
            entry
                .node
                .attributes
                .iter_mut()
                .filter(|it| it.name == CATEGORIES)
                .for_each(|it| it.value = reference.clone());
        }
        let Some((array, origin)) = entry.with_origin() else {
            continue;
        };
        match kind.as_deref() {
            Some("null") => {
                (array.shape, array.max_shape) = (smallvec![0], Some(smallvec![0]));
                (array.data_type, array.fill, origin.view) =
                    (Dtype::F32.into(), None, View::Nothing);
            }
            // anndata appends to a sparse matrix in place.
            _ if in_matrix && array.shape.len() == 1 => array.max_shape = Some(smallvec![u64::MAX]),
            Some("string" | "string-array") if is_text(&array.data_type) => array.data_type = UTF8,
            None if is_anndata && matches!(array.data_type, DataType::FixedText(..)) => {
                array.data_type = UTF8
            }
            _ => {}
        }
    }
    user_block(job)
}

fn user_block(job: &Job) -> Vec<u8> {
    let text = |name: &str| job.tree.text("", name).unwrap_or_default();
    if text(KIND) != "MuData" {
        return Vec::new();
    }
    let (version, creator, release) = (text(VERSION), text("encoder"), text("encoder-version"));
    let mut block =
        format!("MuData (format-version={version};creator={creator};creator-version={release})")
            .into_bytes();
    block.resize(USER_BLOCK_BYTES, 0);
    block
}
