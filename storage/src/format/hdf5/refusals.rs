//! Finds the parts of a dataset that HDF5 cannot hold, so that they are refused before anything is
//! written.
//!
//! A node is a group, an array, a link or a named type. The user block is the bytes that come
//! before HDF5's own data in a file.

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{ArrayMeta, AttributeValue, DatasetMeta, Node, NodeKind};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{MAX_AXES, join, volume};
use chunkbench_model::units;

/// The smallest user block that HDF5 allows.
const LEAST_BLOCK_BYTES: u64 = 512;
/// The bytes that a variable-length text, a list or a region reference takes in a chunk. Its
/// contents are stored elsewhere.
const POINTER_BYTES: u64 = 16;

/// Estimates the bytes that one value takes in a chunk or in an attribute.
pub(super) fn stored_size(data_type: &DataType) -> u64 {
    match data_type {
        DataType::Compound(fields) => fields.iter().map(|(_, field)| stored_size(field)).sum(),
        DataType::Array(item, shape) => stored_size(item).saturating_mul(volume(shape)),
        // An object reference is a 64-bit address.
        DataType::Reference => 8,
        _ => data_type.packed_size().unwrap_or(POINTER_BYTES),
    }
}

/// Names the part of a type that HDF5 cannot hold, if there is one.
fn unsupported_type(data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Text(Charset::Utf32(_)) | DataType::FixedText(Charset::Utf32(_), _) => {
            Some("UTF-32 text".into())
        }
        DataType::Time(unit, _) => Some(format!("times of the type {unit}")),
        DataType::Unknown(name) => Some(format!("values of the type {name}")),
        _ if data_type.packed_size() == Some(0) => Some("values of no bytes".into()),
        DataType::Compound(fields) => fields.iter().find_map(|(_, field)| unsupported_type(field)),
        DataType::Array(item, _) | DataType::List(item) => unsupported_type(item),
        _ => None,
    }
}

/// Returns words for a message if a variable-length text among `values` holds a NUL character, and
/// otherwise `None`. HDF5 stores such texts as C strings, so it would lose all that follows the
/// NUL.
fn unsupported_text(data_type: &DataType, values: &[Value]) -> Option<String> {
    let has_nul = |value: &Value| matches!(value, Value::Bytes(text) if text.contains(&0));
    (matches!(data_type, DataType::Text(_)) && values.iter().any(has_nul))
        .then(|| "text with a NUL character".into())
}

/// Names what HDF5 cannot hold of an array's shape and layout, if anything.
fn unsupported_layout(array: &ArrayMeta) -> Option<String> {
    let ArrayMeta { shape, layout, .. } = array;
    let most = array.max_shape.as_ref().unwrap_or(shape);
    Some(match &layout.chunks {
        _ if shape.len() > MAX_AXES => {
            format!("{} axes, over the limit of {MAX_AXES}", shape.len())
        }
        _ if most.len() != shape.len()
            || most.iter().zip(shape).any(|(most, length)| most < length) =>
        {
            format!(
                "the shape {}, which is past the most that it may grow to",
                join(shape)
            )
        }
        _ if layout.shards.is_some() => "shards".into(),
        None if most != shape => "an axis that can grow, but no chunks".into(),
        None if !layout.codec.is_none() => format!("the codec {}, but no chunks", layout.codec),
        Some(_) if shape.is_empty() || array.is_null() => "chunks, but no axes".into(),
        Some(chunk) if chunk.len() != shape.len() || chunk.contains(&0) => {
            format!(
                "chunks {}, which do not fit its shape {}",
                join(chunk),
                join(shape)
            )
        }
        Some(chunk)
            if volume(chunk).saturating_mul(stored_size(&array.data_type)) > MAX_CHUNK_BYTES =>
        {
            format!("chunks {} of 4 GiB or more", join(chunk))
        }
        _ => return None,
    })
}

/// Adds a sentence to `found` for each part of a node that HDF5 cannot hold.
fn add_node_refusals(node: &Node, found: &mut Vec<String>) {
    let Node {
        path,
        attributes,
        kind,
    } = node;
    // Adds a sentence if `what` names a fault. `thing` is the part of the node that has it, such as
    // "the fill value of ". It is empty for the node itself.
    let mut refuse = |thing: &str, what: Option<String>| {
        if let Some(what) = what {
            found.push(format!("{thing}/{path} has {what}, which HDF5 cannot hold"));
        }
    };
    if path.contains('\0') {
        refuse("", Some("a NUL character in its name".into()));
    }
    if path.rsplit('/').next() == Some(".") {
        refuse("", Some("the name `.`".into()));
    }
    match kind {
        NodeKind::Array(array) => {
            refuse("", unsupported_type(&array.data_type));
            refuse("", unsupported_layout(array));
            refuse(
                "the fill value of ",
                unsupported_text(&array.data_type, array.fill.as_slice()),
            );
        }
        NodeKind::NamedType(data_type) => refuse("", unsupported_type(data_type)),
        NodeKind::Group | NodeKind::Link(_) => {}
    }
    for attribute in attributes {
        let what = match &attribute.value {
            _ if attribute.name.is_empty() => Some("an empty name".into()),
            _ if attribute.name.contains('\0') => Some("a NUL character in its name".into()),
            AttributeValue::Json(_) => Some("a JSON value".into()),
            AttributeValue::Typed {
                shape: Some(shape), ..
            } if shape.len() > MAX_AXES => Some(format!("over {MAX_AXES} axes")),
            AttributeValue::Typed {
                data_type,
                values: Values::Each(values),
                ..
            } => unsupported_type(data_type).or_else(|| unsupported_text(data_type, values)),
            AttributeValue::Typed { data_type, .. } => unsupported_type(data_type),
        };
        if what.is_some() {
            refuse(&format!("the attribute {} of ", attribute.name), what);
        }
    }
}

/// Returns one sentence for each part of a dataset that HDF5 cannot hold.
pub(super) fn refusals(dataset: &DatasetMeta) -> Vec<String> {
    let mut found = Vec::new();
    if dataset
        .node("")
        .is_some_and(|root| root.kind != NodeKind::Group)
    {
        found.push("the root is an array, and in HDF5 it must be a group".into());
    }
    let block = dataset.user_block.len() as u64;
    if block > 0 && (block < LEAST_BLOCK_BYTES || !block.is_power_of_two()) {
        found.push(format!(
            "the user block has {block} bytes, and in HDF5 that must be a power of two from 512"
        ));
    }
    if let Some(page) = dataset.hdf5_page
        && !block.is_multiple_of(page)
    {
        let block = units::size(block);
        let page = units::size(page);
        found.push(format!(
            "the user block of {block} is not a whole number of pages of {page}, as HDF5 needs"
        ));
    }
    for node in &dataset.nodes {
        add_node_refusals(node, &mut found);
    }
    for file in &dataset.other_files {
        found.push(format!("{} is a file, which HDF5 cannot hold", file.path));
    }
    found
}
