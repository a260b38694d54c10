//! Fingerprints: one 64-bit number for each value of any type, such as a text or a compound. Equal
//! values get equal fingerprints, so every array can be compared as if it held integers.
//!
//! A *digest* is a checksum of an array's values with their positions. A *reference* is an HDF5
//! value that points to a node, such as another array.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};
use rayon::slice::ParallelSlice;
use twox_hash::XxHash3_64;

use crate::contents::words::text_bytes;
use crate::values::Digest;

/// The fewest values that are worth handing to another thread.
const VALUES_PER_TASK: usize = 1 << 14;

/// Reads at most 8 little-endian bytes as one integer.
pub(super) fn bits(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Returns the digest of the values in one region of an array of any type.
///
/// Returns `None` if the type holds references. A reference's fingerprint depends on the path
/// that its target has in the other dataset of the comparison, and that dataset is not known yet.
pub(crate) fn digest_of_values(
    array: &ArrayMeta,
    region: &[Range<u64>],
    values: &Values,
) -> Option<Digest> {
    let data_type = &array.data_type;
    if let (Some(dtype), Values::Packed(bytes)) = (data_type.number(), values) {
        return Some(Digest::of_box(&array.shape, dtype, region, bytes));
    }
    if data_type.has_references() {
        return None;
    }
    let fingerprinter = Fingerprinter {
        data_type,
        renamed: None,
    };
    let prints = fingerprinter.bytes_of_all(values);
    Some(Digest::of_box(
        &array.shape,
        Dtype::U64,
        region,
        prints.as_flattened(),
    ))
}

/// Computes the fingerprints of values of one type. A value that is empty or all zeros gets 0.
#[derive(Clone, Copy)]
pub(super) struct Fingerprinter<'a> {
    pub(super) data_type: &'a DataType,
    /// Maps a node's path in this dataset to its path in the dataset that it is compared with,
    /// where the two differ. It gives two references to the same node the same fingerprint.
    pub(super) renamed: Option<&'a HashMap<String, String>>,
}

impl Fingerprinter<'_> {
    /// Returns the fingerprint of each value, as little-endian bytes. Many values are shared among
    /// the threads of the current pool.
    pub(super) fn bytes_of_all(self, values: &Values) -> Vec<[u8; 8]> {
        match values {
            Values::Each(values) => values
                .par_iter()
                .with_min_len(VALUES_PER_TASK)
                .map(|value| self.of(value).to_le_bytes())
                .collect(),
            Values::Packed(bytes) => bytes
                .par_chunks_exact(self.data_type.packed_size().unwrap_or(0).max(1) as usize)
                .with_min_len(VALUES_PER_TASK)
                .map(|value| self.of_bytes(value).to_le_bytes())
                .collect(),
        }
    }

    /// Returns the fingerprint of one value.
    pub(super) fn of(self, value: &Value) -> u64 {
        let type_of_item = |index: usize| match self.data_type {
            DataType::Compound(fields) => {
                fields.get(index).map_or(self.data_type, |(_, field)| field)
            }
            DataType::Array(item, _) | DataType::List(item) => item,
            other => other,
        };
        match value {
            Value::Bytes(bytes) => self.of_bytes(bytes),
            Value::Items(items) => {
                let of_item = |(index, value)| {
                    Self {
                        data_type: type_of_item(index),
                        ..self
                    }
                    .of(value)
                };
                let items: Dims = items.iter().enumerate().map(of_item).collect();
                // A compound or a fixed-size array of zeros gets 0. A list gets 0 only if it is
                // empty, since `[0]` must differ from `[0, 0]`.
                let has_fixed_length = !matches!(self.data_type, DataType::List(_));
                if items.iter().all(|&item| item == 0 && has_fixed_length) {
                    0
                } else {
                    hash(&items)
                }
            }
            Value::Reference(path, region) => {
                let other_path = self.renamed.and_then(|renamed| renamed.get(path));
                hash(&(other_path.unwrap_or(path), region))
            }
            Value::Null => 0,
        }
    }

    /// Returns the fingerprint of a value that is given as bytes. Two texts with the same
    /// characters get the same one, whatever their padding and character encoding.
    fn of_bytes(self, bytes: &[u8]) -> u64 {
        match self.data_type {
            DataType::Text(_) | DataType::FixedText(..) => {
                let text = text_bytes(bytes, self.data_type);
                if text.is_empty() {
                    0
                } else {
                    XxHash3_64::oneshot(&text)
                }
            }
            DataType::List(_) if bytes.is_empty() => 0,
            DataType::List(_) => XxHash3_64::oneshot(bytes),
            // A value of up to 8 bytes is its own fingerprint. A longer one of all zeros gives 0 in
            // the same way.
            _ if bytes.len() <= 8 || bytes.iter().all(|&byte| byte == 0) => bits(bytes),
            _ => XxHash3_64::oneshot(bytes),
        }
    }
}

/// Hashes any value to 64 bits.
fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use chunkbench_model::data_type::{ByteOrder, Charset};

    use super::*;

    fn of_bytes(data_type: &DataType, bytes: &[u8]) -> u64 {
        Fingerprinter {
            data_type,
            renamed: None,
        }
        .of(&Value::from_bytes(bytes))
    }

    #[test]
    fn a_number_is_its_own_bits() {
        assert_eq!(of_bytes(&Dtype::I32.into(), &[1, 2, 0, 0]), 0x0201);
        assert_eq!(
            of_bytes(&Dtype::F64.into(), &(-0.0_f64).to_le_bytes()),
            1 << 63
        );
    }

    #[test]
    fn a_text_is_the_same_with_padding_and_in_utf32() {
        let text = DataType::Text(Charset::Utf8);
        let padded = DataType::FixedText(Charset::Utf8, 4);
        let wide = DataType::FixedText(Charset::Utf32(ByteOrder::Little), 8);
        assert_eq!(of_bytes(&padded, b"ab\0\0"), of_bytes(&text, b"ab"));
        assert_eq!(of_bytes(&wide, b"a\0\0\0b\0\0\0"), of_bytes(&text, b"ab"));
        assert_ne!(of_bytes(&text, b"ba"), of_bytes(&text, b"ab"));
        assert_eq!(of_bytes(&padded, &[0; 4]), 0);
    }

    #[test]
    fn lists_of_zeros_differ_by_their_lengths() {
        let list = DataType::List(Box::new(Dtype::U8.into()));
        assert_eq!(of_bytes(&list, &[]), 0);
        assert_ne!(of_bytes(&list, &[0]), 0);
        assert_ne!(of_bytes(&list, &[0]), of_bytes(&list, &[0, 0]));
    }

    #[test]
    fn a_reference_counts_by_the_node_that_it_points_to() {
        let renamed = HashMap::from([("a".to_owned(), "b".to_owned())]);
        let to = |path: &str, renamed| {
            Fingerprinter {
                data_type: &DataType::Reference,
                renamed,
            }
            .of(&Value::Reference(path.into(), None))
        };
        assert_eq!(to("a", Some(&renamed)), to("b", None));
        assert_ne!(to("a", None), to("b", None));
    }
}
