//! The AnnData convention: a matrix of observations by variables, with annotations. A MuData file
//! holds several AnnData objects.
//!
//! AnnData calls each group or array that it stores an element. Before version 0.7, its sparse
//! matrices had the attributes of the h5sparse library, and its data frames were compound arrays.
//!
//! `obs` and `var` are the data frames that annotate the rows and the columns. An array's encoding
//! is dense, CSR or CSC. The root's path is empty.

use chunkbench_model::dataset::{ArrayMeta, Attribute, Node, NodeKind};
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::Encoding;
use chunkbench_storage::store::{child, split};

use super::attribute::{lengths, text};
use super::matrix::{Matrix, MatrixParts, valid_shape};
use super::tree::{Tree, ancestors};

/// The name of the main matrix.
pub(super) const MAIN: &str = "X";
/// The attribute that says what kind of element a node is.
pub const KIND: &str = "encoding-type";
/// The attribute that gives the version of an element's encoding.
pub const VERSION: &str = "encoding-version";
/// The attribute in which h5sparse says `csr` or `csc`.
const OLD_KIND: &str = "h5sparse_format";
/// The attribute in which h5sparse stores a matrix's shape.
const OLD_SHAPE: &str = "h5sparse_shape";
/// The first bytes of a MuData file's HDF5 user block.
pub(super) const MUDATA_SIGNATURE: &[u8] = b"MuData (";

/// Returns whether a group is an AnnData or a MuData object.
pub fn is_object(tree: &dyn Tree, group: &str) -> bool {
    ["obs", "var"]
        .iter()
        .all(|name| tree.has(&child(group, name)))
}

/// Returns whether a node is the placeholder for a missing `raw`, the optional copy of the
/// unprocessed matrix. anndata writes that placeholder in Zarr, but not in HDF5.
pub(crate) fn is_absent_raw(tree: &dyn Tree, path: &str) -> bool {
    let (group, name) = split(path);
    name == "raw"
        && is_object(tree, group)
        && tree.text(path, KIND).is_some_and(|kind| kind == "null")
}

/// Returns the number of rows and the number of columns of a data frame, without its index.
pub fn frame_shape(tree: &dyn Tree, path: &str) -> Option<[u64; 2]> {
    // From version 0.3.0 on, a data frame states its shape, and counts its index as a column.
    if let Some(stated) = tree.json(path, "df:shape")
        && let Ok([rows, columns]) = serde_json::from_value::<[u64; 2]>(stated)
    {
        let has_index = tree.json(path, "df:index").is_some();
        return Some([rows, columns.saturating_sub(has_index.into())]);
    }
    let index_name = tree.text(path, "_index");
    let index = child(path, index_name.as_deref().unwrap_or("_index"));
    let categories = child(path, "__categories");
    let mut columns = tree.children(path);
    columns.retain(|member| *member != index && *member != categories);
    // An index that may hold missing values is a group.
    let index_shape = tree
        .shape(&index)
        .or_else(|| tree.shape(&child(&index, "values")))?;
    Some([*index_shape.first()?, columns.len() as u64])
}

/// Recognises a group that AnnData or h5sparse wrote for a sparse matrix.
pub(super) fn matrix(tree: &dyn Tree, path: &str) -> Option<Matrix> {
    let either = |names: [&str; 2]| names.into_iter().find_map(|name| tree.json(path, name));
    let encoding = match either([KIND, OLD_KIND])?.as_str()? {
        "csr_matrix" | "csr" => Encoding::Csr,
        "csc_matrix" | "csc" => Encoding::Csc,
        _ => return None,
    };
    let shape = either(["shape", OLD_SHAPE])
        .and_then(|shape| valid_shape(serde_json::from_value(shape).ok()?));
    Some(Matrix {
        encoding,
        shape,
        shape_array: None,
        parts: MatrixParts::default(),
        encoding_required_by: None,
    })
}

/// Returns the names of an array's `count` axes, if its path shows that they run along `obs` or
/// `var`. Other axes get empty names.
pub(super) fn axes(tree: &dyn Tree, path: &str, count: usize) -> Option<Vec<String>> {
    // The deepest such array, `raw/varm/NAME`, lies three levels below its AnnData object.
    ancestors(path).take(3).find_map(|object| {
        let inside: Vec<&str> = path[object.len()..]
            .trim_start_matches('/')
            .split('/')
            .collect();
        let names: &[&str] = match inside[..] {
            [MAIN | "raw.X"] | ["layers", _] | ["raw", MAIN] => &["obs", "var"],
            ["obsm", _] => &["obs"],
            ["varm", _] | ["raw", "varm", _] => &["var"],
            ["obsp", _] => &["obs", "obs"],
            ["varp", _] => &["var", "var"],
            _ => return None,
        };
        if count < names.len() || !is_object(tree, object) {
            return None;
        }
        let name = |axis: usize| names.get(axis).copied().unwrap_or_default().to_owned();
        Some((0..count).map(name).collect())
    })
}

/// Returns the names of the attributes that say how an array is encoded.
pub fn markers(encoding: Encoding) -> &'static [&'static str] {
    if encoding == Encoding::Dense {
        &[KIND, VERSION]
    } else {
        &[KIND, VERSION, "shape", OLD_KIND, OLD_SHAPE]
    }
}

/// Returns the attributes of the array at `path` as h5sparse writes them. Returns `None` unless its
/// file is from before AnnData 0.7, since only those need them.
pub(super) fn h5sparse_attributes(
    tree: &dyn Tree,
    path: &str,
    shape: &[u64],
    encoding: Encoding,
    format: FormatName,
) -> Option<Vec<Attribute>> {
    // In those files, `obs` is an array instead of a group.
    let in_old_object = || is_object(tree, "") && tree.shape("obs").is_some();
    let is_old =
        tree.json(path, KIND).is_none() && (tree.json(path, OLD_KIND).is_some() || in_old_object());
    if !is_old {
        return None;
    }
    if encoding == Encoding::Dense {
        return Some(Vec::new());
    }
    Some(vec![
        text(OLD_KIND, &encoding.to_string(), format),
        lengths(OLD_SHAPE, shape, format),
    ])
}

/// Returns the nodes of an array as AnnData writes it. `parts` are the array itself, or `data`,
/// `indices` and `indptr`.
pub fn nodes(path: &str, shape: &[u64], encoding: Encoding, parts: Vec<ArrayMeta>) -> Vec<Node> {
    let format = parts[0].layout.format;
    let arrays = parts.into_iter().map(|part| NodeKind::Array(part.into()));
    if encoding == Encoding::Dense {
        let array_node = |kind| Node {
            path: path.into(),
            attributes: vec![text(KIND, "array", format), text(VERSION, "0.2.0", format)],
            kind,
        };
        return arrays.map(array_node).collect();
    }
    let attributes = vec![
        text(KIND, &format!("{encoding}_matrix"), format),
        text(VERSION, "0.1.0", format),
        lengths("shape", shape, format),
    ];
    let mut nodes = vec![Node {
        path: path.into(),
        attributes,
        kind: NodeKind::Group,
    }];
    for (path, kind) in MatrixParts::default().paths(path).into_iter().zip(arrays) {
        nodes.push(Node {
            path,
            attributes: Vec::new(),
            kind,
        });
    }
    nodes
}
