//! Turns a netCDF-3 header into our description of a dataset, and works out where each variable's
//! values lie.
//!
//! A *record* is one step along the unlimited dimension. The records of all variables along it are
//! interleaved, so each record of a variable is described as one chunk.

use std::collections::{HashMap, HashSet};

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dataset::{
    ArrayMeta, Attribute, AttributeValue, DatasetMeta, Node, NodeKind,
};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};

use super::header::{ALIGNMENT, Header, StoredAttribute, ValueType, Variable};
use crate::format::BARE_DIMENSION;

/// A file's metadata, with the places of its values.
pub(super) struct Contents {
    pub(super) dataset: DatasetMeta,
    /// The index of each node in `dataset`, by its path.
    pub(super) indices: HashMap<String, usize>,
    /// The offset of each variable's first value, by its name.
    pub(super) offsets: HashMap<String, u64>,
    /// The bytes from one record of a variable to its next.
    pub(super) record_stride: u64,
}

/// Returns an attribute of one text. Our model has no text of size 0, so an empty one is a NUL.
fn text(bytes: &[u8]) -> AttributeValue {
    let is_utf8 = !bytes.is_ascii() && str::from_utf8(bytes).is_ok();
    let charset = if is_utf8 {
        Charset::Utf8
    } else {
        Charset::Bytes
    };
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().max(1), 0);
    AttributeValue::Typed {
        data_type: DataType::FixedText(charset, bytes.len() as u64),
        shape: Some(Dims::new()),
        values: Values::Packed(bytes),
    }
}

/// Returns the values of an attribute as little-endian bytes.
fn little_endian(stored: &StoredAttribute) -> Vec<u8> {
    let mut bytes = stored.bytes.clone();
    for value in bytes.chunks_exact_mut(stored.value_type.stored_as().size()) {
        value.reverse();
    }
    bytes
}

fn attribute(stored: &StoredAttribute) -> Attribute {
    let value = match stored.value_type {
        ValueType::Character => text(&stored.bytes),
        ValueType::Number(dtype) => {
            let count = (stored.bytes.len() / dtype.size()) as u64;
            AttributeValue::Typed {
                data_type: dtype.into(),
                shape: (count > 0).then(|| Dims::from_elem(count, 1)),
                values: Values::Packed(little_endian(stored)),
            }
        }
    };
    Attribute {
        name: stored.name.clone(),
        value,
    }
}

/// Describes an array along these of the header's dimensions.
fn array(header: &Header, records: u64, dimensions: &[usize], value_type: ValueType) -> ArrayMeta {
    let dimensions = || dimensions.iter().map(|&index| &header.dimensions[index]);
    let lengths: Dims = dimensions().map(|dimension| dimension.length).collect();
    let has_records = lengths.first() == Some(&0);
    let with_first = |first: u64| {
        let mut changed = lengths.clone();
        *changed.first_mut().filter(|_| has_records)? = first;
        Some(changed)
    };
    ArrayMeta {
        shape: with_first(records).unwrap_or_else(|| lengths.clone()),
        max_shape: with_first(u64::MAX),
        axes: dimensions()
            .map(|dimension| dimension.name.clone())
            .collect(),
        data_type: match value_type {
            ValueType::Character => DataType::FixedText(Charset::Bytes, 1),
            ValueType::Number(dtype) => dtype.into(),
        },
        fill: None,
        layout: Layout {
            format: FormatName::Netcdf3,
            encoding: Encoding::Dense,
            chunks: with_first(1),
            shards: None,
            codec: Codec::default(),
            hdf5_page: None,
        },
    }
}

fn variable_node(header: &Header, records: u64, variable: &Variable) -> Node {
    let mut array = array(header, records, &variable.dimensions, variable.value_type);
    let is_fill = |stored: &&StoredAttribute| {
        stored.name == "_FillValue"
            && stored.value_type == variable.value_type
            && stored.bytes.len() == variable.value_type.stored_as().size()
    };
    let fill = variable.attributes.iter().find(is_fill);
    array.fill = fill.map(|stored| Value::from_bytes(&little_endian(stored)));
    Node {
        path: variable.name.clone(),
        attributes: variable.attributes.iter().map(attribute).collect(),
        kind: NodeKind::Array(array.into()),
    }
}

/// Returns a placeholder for each dimension that no variable has, as netCDF-4 stores one. The other
/// dimensions are known from their variables.
fn unused_dimensions(header: &Header, records: u64) -> Vec<Node> {
    let variables = || header.variables.iter();
    let used: HashSet<&usize> = variables()
        .flat_map(|variable| &variable.dimensions)
        .collect();
    let names: HashSet<&String> = variables().map(|variable| &variable.name).collect();
    let mut nodes = Vec::new();
    for (index, dimension) in header.dimensions.iter().enumerate() {
        if used.contains(&index) || names.contains(&dimension.name) {
            continue;
        }
        let array = array(header, records, &[index], ValueType::Number(Dtype::F32));
        let marker = Attribute {
            name: "NAME".into(),
            value: text(BARE_DIMENSION.as_bytes()),
        };
        nodes.push(Node {
            path: dimension.name.clone(),
            attributes: vec![marker],
            kind: NodeKind::Array(array.into()),
        });
    }
    nodes
}

/// Returns whether a variable lies along the unlimited dimension, and the bytes of one of its
/// records if so, or else of all its values.
fn extent_of(header: &Header, variable: &Variable) -> (bool, u64) {
    let one_record = 1;
    let array = array(
        header,
        one_record,
        &variable.dimensions,
        variable.value_type,
    );
    let bytes = variable.value_type.stored_as().bytes(volume(&array.shape));
    (array.max_shape.is_some(), bytes)
}

impl Contents {
    /// Describes a file of `file_size` bytes. The error says why its values cannot lie where the
    /// header puts them.
    pub(super) fn of(header: &Header, file_size: u64) -> Result<Self, String> {
        let mut record_sizes = Vec::new();
        let mut first_record = file_size;
        for variable in &header.variables {
            if let (true, bytes) = extent_of(header, variable) {
                record_sizes.push(bytes);
                first_record = first_record.min(variable.offset);
            }
        }
        let padded = |bytes: &u64| {
            bytes
                .checked_next_multiple_of(ALIGNMENT)
                .unwrap_or(u64::MAX)
        };
        let record_stride = match record_sizes[..] {
            // The records of a lone variable are not padded.
            [only] => only,
            _ => record_sizes.iter().map(padded).fold(0, u64::saturating_add),
        };
        let records_in_file = (file_size - first_record) / record_stride.max(1);
        let records = header.records.unwrap_or(records_in_file);
        if records >= 1 << 62
            || header
                .dimensions
                .iter()
                .any(|dimension| dimension.length >= 1 << 62)
        {
            return Err("a dimension has a negative length".into());
        }

        for variable in &header.variables {
            let name = &variable.name;
            let (has_records, bytes) = extent_of(header, variable);
            if has_records && records == 0 {
                continue;
            }
            let earlier_records = if has_records { records - 1 } else { 0 };
            let last = earlier_records
                .saturating_mul(record_stride)
                .saturating_add(variable.offset);
            let end = last.saturating_add(bytes);
            if variable.offset < header.length {
                return Err(format!("the values of {name} would lie inside the header"));
            }
            if end > file_size {
                return Err(format!(
                    "the values of {name} would end at byte {end}, and the file ends at {file_size}"
                ));
            }
        }

        let mut nodes = vec![Node {
            path: String::new(),
            attributes: header.attributes.iter().map(attribute).collect(),
            kind: NodeKind::Group,
        }];
        let variables = || header.variables.iter();
        nodes.extend(variables().map(|variable| variable_node(header, records, variable)));
        nodes.extend(unused_dimensions(header, records));
        Ok(Self {
            indices: nodes
                .iter()
                .map(|node| node.path.clone())
                .zip(0..)
                .collect(),
            offsets: variables()
                .map(|variable| (variable.name.clone(), variable.offset))
                .collect(),
            record_stride,
            dataset: DatasetMeta {
                format: FormatName::Netcdf3,
                nodes,
                user_block: Vec::new(),
                hdf5_page: None,
                other_files: Vec::new(),
            },
        })
    }
}
