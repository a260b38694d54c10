//! Values of any type as 64-bit numbers, so that all arrays are compared in one way.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;

use crate::contents::words::text_bytes;
use crate::source::Digest;

/// The bits of a value of at most 8 bytes.
pub(super) fn bits(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// The digest that a box adds to an array of any type but numbers. `None` if the type may hold references,
/// whose fingerprints depend on the other dataset.
pub(crate) fn digest_of_values(
    array: &ArrayMeta,
    region: &[Range<u64>],
    values: &Values,
) -> Option<Digest> {
    let data_type = &array.data_type;
    let item = if let DataType::List(item) = data_type {
        item
    } else {
        data_type
    };
    if item.packed_size().is_none() && !matches!(item, DataType::Text(_)) {
        return None;
    }
    let prints = Fingerprints {
        data_type,
        renamed: None,
    }
    .bytes_of_all(values);
    Some(Digest::of_box(&array.shape, Dtype::U64, region, &prints))
}

/// Gives equal values equal numbers. A value that is empty or all zeros gets 0.
#[derive(Clone, Copy)]
pub(super) struct Fingerprints<'a> {
    pub(super) data_type: &'a DataType,
    /// What the other dataset calls the nodes that references may point to, where that is another name.
    pub(super) renamed: Option<&'a HashMap<String, String>>,
}

impl Fingerprints<'_> {
    pub(super) fn of_all(self, values: &Values) -> Vec<u64> {
        match values {
            Values::Each(values) => values.iter().map(|value| self.of(value)).collect(),
            Values::Packed(bytes) => {
                let size = self.data_type.packed_size().unwrap_or(0).max(1) as usize;
                bytes
                    .chunks_exact(size)
                    .map(|value| self.of_bytes(value))
                    .collect()
            }
        }
    }

    /// The same as little-endian bytes.
    pub(super) fn bytes_of_all(self, values: &Values) -> Vec<u8> {
        self.of_all(values)
            .into_iter()
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    pub(super) fn of(self, value: &Value) -> u64 {
        let item = |place: usize| match self.data_type {
            DataType::Compound(fields) => {
                fields.get(place).map_or(self.data_type, |(_, field)| field)
            }
            DataType::Array(item, _) | DataType::List(item) => item,
            other => other,
        };
        match value {
            Value::Bytes(bytes) => self.of_bytes(bytes),
            Value::Items(items) => {
                let of_item = |(place, value)| {
                    Self {
                        data_type: item(place),
                        ..self
                    }
                    .of(value)
                };
                let items: Vec<u64> = items.iter().enumerate().map(of_item).collect();
                let has_fixed_length = !matches!(self.data_type, DataType::List(_));
                if items.iter().all(|&item| item == 0 && has_fixed_length) {
                    0
                } else {
                    hash(&items)
                }
            }
            Value::Reference(path, region) => hash(&(
                self.renamed
                    .and_then(|renamed| renamed.get(path))
                    .unwrap_or(path),
                region,
            )),
            Value::Null => 0,
        }
    }

    fn of_bytes(self, bytes: &[u8]) -> u64 {
        match self.data_type {
            DataType::Text(_) | DataType::FixedText(..) => Some(text_bytes(bytes, self.data_type))
                .filter(|text| !text.is_empty())
                .map_or(0, |text| hash(&text)),
            DataType::List(_) if bytes.is_empty() => 0,
            DataType::List(_) => hash(&bytes),
            _ if bytes.len() <= 8 || bytes.iter().all(|&byte| byte == 0) => bits(bytes),
            _ => hash(&bytes),
        }
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
