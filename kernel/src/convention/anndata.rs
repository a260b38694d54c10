//! AnnData: a matrix of observations by variables, with annotations.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, Node, NodeKind};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, FormatName};
use chunkbench_model::shape::Dims;

use crate::store::child;

fn text(name: &str, text: &str, format: FormatName) -> Attribute {
    let value = if format == FormatName::Hdf5 {
        let values = Values::Each(vec![Value::Bytes(text.into())]);
        AttributeValue::Typed { data_type: DataType::Text(Charset::Utf8), shape: Some(Dims::new()), values }
    } else {
        AttributeValue::Json(text.into())
    };
    Attribute { name: name.into(), value }
}

fn lengths(name: &str, lengths: &[u64], format: FormatName) -> Attribute {
    let value = if format == FormatName::Hdf5 {
        let values = Values::Packed(lengths.iter().flat_map(|length| length.to_le_bytes()).collect());
        AttributeValue::Typed {
            data_type: Dtype::I64.into(),
            shape: Some(Dims::from_elem(lengths.len() as u64, 1)),
            values,
        }
    } else {
        AttributeValue::Json(lengths.into())
    };
    Attribute { name: name.into(), value }
}

/// The nodes of an array as AnnData writes it. `parts` are the array itself, or `data`, `indices` and `indptr`.
pub(crate) fn nodes(path: &str, shape: &[u64], encoding: Encoding, parts: Vec<ArrayMeta>) -> Vec<Node> {
    let format = parts[0].layout.format;
    let encoded =
        |kind: &str, version| vec![text("encoding-type", kind, format), text("encoding-version", version, format)];
    let arrays = parts.into_iter().map(|part| NodeKind::Array(Box::new(part)));
    if encoding == Encoding::Dense {
        return arrays.map(|kind| Node { path: path.into(), attributes: encoded("array", "0.2.0"), kind }).collect();
    }
    let mut attributes = encoded(&format!("{encoding}_matrix"), "0.1.0");
    attributes.push(lengths("shape", shape, format));
    let members = ["data", "indices", "indptr"].into_iter().zip(arrays);
    let members = members.map(|(name, kind)| Node { path: child(path, name), attributes: Vec::new(), kind });
    std::iter::once(Node { path: path.into(), attributes, kind: NodeKind::Group }).chain(members).collect()
}
