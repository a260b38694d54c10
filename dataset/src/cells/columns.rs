//! The columns of AnnData's data frames: how one file stores a column, and how the columns of
//! several files become one.
//!
//! An *entry* is one value of a column. A column is stored as one array, as values with a *mask* of
//! those that are missing, or as *codes* that are positions in a list of categories.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::{Charset, DataType, Value, Values};
use chunkbench_model::dtype::Dtype;
use chunkbench_storage::store::child;
use serde_json::Value as Json;

use super::sources::common_type;
use crate::contents::words::text_bytes;
use crate::convention::anndata::KIND;
use crate::convention::{DatasetFile, NodeIndex, Tree};
use crate::times::Number;
use crate::{Error, Result};

/// The type of anndata's strings.
pub(super) const TEXT: DataType = DataType::Text(Charset::Utf8);

/// One value of a column. A boolean is 0 or 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Missing,
    Whole(i128),
    /// The bits of a float64 that is not NaN.
    Float(u64),
    Text(Arc<[u8]>),
}

impl Entry {
    fn as_f64(&self) -> f64 {
        match *self {
            Self::Whole(whole) => whole as f64,
            Self::Float(bits) => f64::from_bits(bits),
            Self::Missing | Self::Text(_) => f64::NAN,
        }
    }

    /// Returns the entry as a column of this type holds it.
    pub(super) fn in_type(self, data_type: &DataType) -> Self {
        match self {
            Self::Whole(_) if data_type.number().is_some_and(|dtype| dtype.kind() == 'f') => {
                Self::Float(self.as_f64().to_bits())
            }
            _ => self,
        }
    }

    /// Appends the entry as a value of this type. A missing one is NaN, zero or an empty text.
    pub(super) fn encode(&self, data_type: &DataType, out: &mut Vec<u8>) {
        let mut bytes = [0; 16];
        match (self, data_type.number()) {
            (Self::Text(text), _) => return out.extend_from_slice(text),
            (_, Some(dtype)) if dtype.kind() == 'f' => dtype.set(self.as_f64(), &mut bytes),
            (Self::Whole(whole), _) => bytes = whole.to_le_bytes(),
            _ => {}
        }
        out.extend_from_slice(&bytes[..data_type.packed_size().unwrap_or(0) as usize]);
    }

    /// Orders categories as anndata does: the digits in a text count as numbers.
    fn natural_order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Text(own), Self::Text(other)) => alphanumeric_sort::compare_str(
                String::from_utf8_lossy(own),
                String::from_utf8_lossy(other),
            ),
            _ => self.as_f64().total_cmp(&other.as_f64()),
        }
    }
}

/// Returns entries as the values of an array of this type.
pub(super) fn values_of(entries: &[Entry], data_type: &DataType) -> Values {
    let encoded = entries.iter().map(|entry| {
        let mut bytes = Vec::new();
        entry.encode(data_type, &mut bytes);
        bytes
    });
    match data_type.packed_size() {
        Some(_) => Values::Packed(encoded.flatten().collect()),
        None => Values::Each(encoded.map(|text| Value::Bytes(text.into())).collect()),
    }
}

/// A stored array with one axis.
#[derive(Clone, Debug)]
struct StoredList {
    path: String,
    data_type: DataType,
}

impl StoredList {
    /// Returns the array at a path with its length, if it has one axis and a type that columns have.
    fn at(tree: &NodeIndex, path: &str) -> Option<(Self, u64)> {
        let array = tree.node(path)?.array()?;
        let list = Self {
            path: path.to_owned(),
            data_type: array.data_type.clone(),
        };
        let &[length] = &array.shape[..] else {
            return None;
        };
        list.plain_type().map(|_| (list, length))
    }

    /// Returns the type without what only the format decides, or `None` if no column has it.
    fn plain_type(&self) -> Option<DataType> {
        match self.data_type {
            DataType::Number(dtype, _) => Some(dtype.into()),
            DataType::Bool => Some(DataType::Bool),
            DataType::Text(_) | DataType::FixedText(_, 1..) => Some(TEXT),
            _ => None,
        }
    }

    fn read(&self, file: &DatasetFile, rows: &Range<u64>) -> Result<Vec<Entry>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let values = file
            .container
            .values(&self.path, std::slice::from_ref(rows));
        let packed = |bytes: &[u8]| match self.data_type {
            DataType::Bool => Entry::Whole((bytes[0] != 0).into()),
            DataType::Number(dtype, _) => match Number::read(dtype, bytes) {
                Number::Whole(whole) => Entry::Whole(whole),
                Number::Float(float) if float.is_nan() => Entry::Missing,
                Number::Float(float) => Entry::Float(float.to_bits()),
            },
            _ => Entry::Text(text_bytes(bytes, &self.data_type).into()),
        };
        let text = |value| match value {
            Value::Bytes(bytes) => Entry::Text(bytes[..].into()),
            _ => Entry::Text(Arc::default()),
        };
        Ok(match values.map_err(|error| error.within(&self.path))? {
            Values::Packed(bytes) => {
                let size = self.data_type.packed_size().unwrap_or(1);
                bytes.chunks_exact(size as usize).map(packed).collect()
            }
            Values::Each(values) => values.into_iter().map(text).collect(),
        })
    }
}

/// The categories of a column.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Categories {
    pub(super) entries: Vec<Entry>,
    pub(super) is_ordered: bool,
}

/// A column as one file stores it.
#[derive(Clone, Debug)]
pub(super) struct StoredColumn {
    /// The values, or the codes of a column with categories.
    values: StoredList,
    mask: Option<StoredList>,
    categories: Option<Categories>,
    /// The type of the values, or of the categories.
    data_type: DataType,
    pub(super) length: u64,
    /// Which of pandas' two kinds of missing text the column has.
    missing_text: Option<Json>,
}

impl StoredColumn {
    /// Describes the column at a path, and reads its categories. Returns `None` if it is of a kind
    /// that cannot be joined.
    pub(super) fn at(file: &DatasetFile, tree: &NodeIndex, path: &str) -> Result<Option<Self>> {
        let member = |name: &str| StoredList::at(tree, &child(path, name));
        let plain = |(values, length): (StoredList, u64)| Self {
            data_type: values.plain_type().expect("a list has a plain type"),
            values,
            mask: None,
            categories: None,
            length,
            missing_text: tree.json(path, "na-value"),
        };
        let kind = tree.text(path, KIND).unwrap_or_default();
        if kind.starts_with("nullable-") {
            let parts = member("values").zip(member("mask"));
            return Ok(parts.map(|(values, (mask, _))| Self {
                mask: Some(mask),
                ..plain(values)
            }));
        }
        if kind != "categorical" {
            return Ok(StoredList::at(tree, path).map(plain));
        }
        let listed = Self::at(file, tree, &child(path, "categories"))?;
        let Some((codes, listed)) = member("codes").zip(listed) else {
            return Ok(None);
        };
        let is_ordered = tree
            .json(path, "ordered")
            .is_some_and(|json| json == true || json == 1);
        let entries = listed.read_all(file)?;
        Ok(Some(Self {
            categories: Some(Categories {
                entries,
                is_ordered,
            }),
            data_type: listed.data_type,
            ..plain(codes)
        }))
    }

    pub(super) fn read_all(&self, file: &DatasetFile) -> Result<Vec<Entry>> {
        self.read(file, &(0..self.length))
    }

    pub(super) fn read(&self, file: &DatasetFile, rows: &Range<u64>) -> Result<Vec<Entry>> {
        let mut entries = self.values.read(file, rows)?;
        if let Some(mask) = &self.mask {
            for (entry, is_missing) in entries.iter_mut().zip(mask.read(file, rows)?) {
                if is_missing != Entry::Whole(0) {
                    *entry = Entry::Missing;
                }
            }
        }
        if let Some(categories) = &self.categories {
            for entry in &mut entries {
                let category = match *entry {
                    Entry::Whole(code @ 0..) => categories.entries.get(code as usize),
                    _ => Some(&Entry::Missing),
                };
                *entry = category.cloned().ok_or_else(|| {
                    Error::invalid(format!("{} has a code with no category", self.values.path))
                        .with_fix("write the file again from its source")
                })?;
            }
        }
        Ok(entries)
    }
}

/// One of the arrays that hold a joined column.
#[derive(Clone)]
pub(super) enum ColumnPart {
    Values(DataType),
    Mask,
    /// The codes of these categories, which have this type, in this type of integers.
    Codes(Arc<HashMap<Entry, i64>>, DataType, Dtype),
}

impl ColumnPart {
    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Values(data_type) => data_type.clone(),
            Self::Mask => DataType::Bool,
            Self::Codes(.., dtype) => (*dtype).into(),
        }
    }

    /// Returns what this array holds for an entry of the column.
    pub(super) fn of(&self, entry: Entry) -> Entry {
        match self {
            Self::Values(_) => entry,
            Self::Mask => Entry::Whole((entry == Entry::Missing).into()),
            Self::Codes(codes, data_type, _) => {
                let code = codes.get(&entry.in_type(data_type));
                Entry::Whole(code.copied().unwrap_or(-1).into())
            }
        }
    }
}

/// How a joined column is stored.
pub(super) struct JoinedColumn {
    /// The type of the values, or of the categories.
    pub(super) data_type: DataType,
    pub(super) categories: Option<Categories>,
    pub(super) has_mask: bool,
    pub(super) missing_text: Option<Json>,
}

/// Returns a type that holds the values of two, or `None` if one has texts and the other not.
fn unite_types(first: DataType, second: &DataType) -> Option<DataType> {
    Some(match (&first, second) {
        _ if first == *second => first,
        (DataType::Number(first, _), DataType::Number(second, _)) => {
            common_type(*first, *second).into()
        }
        (DataType::Bool, DataType::Number(..)) => second.clone(),
        (DataType::Number(..), DataType::Bool) => first,
        _ => return None,
    })
}

impl JoinedColumn {
    /// Plans one column for the files' columns. `has_gaps` says that some rows have none. Returns
    /// `None` if no type holds them all.
    ///
    /// `read_all` reads the column at an index of `columns`, if its texts must become categories.
    pub(super) fn plan(
        columns: &[&StoredColumn],
        has_gaps: bool,
        read_all: &dyn Fn(usize) -> Result<Vec<Entry>>,
    ) -> Result<Option<Self>> {
        let mut types = columns.iter().map(|column| &column.data_type);
        let Some(mut data_type) = types.try_fold(columns[0].data_type.clone(), unite_types) else {
            return Ok(None);
        };
        let has_mask = columns.iter().any(|column| column.mask.is_some());
        let has_categories = columns.iter().any(|column| column.categories.is_some());
        let mut categories = None;
        if has_categories || (has_gaps && data_type == TEXT && !has_mask) {
            categories = Some(unite_categories(columns, &data_type, read_all)?);
        } else if has_gaps
            && !has_mask
            && data_type.number().is_some_and(|dtype| dtype.kind() != 'f')
        {
            // As in pandas, plain integers with gaps become floats.
            data_type = Dtype::F64.into();
        }
        let is_float = data_type.number().is_some_and(|dtype| dtype.kind() == 'f');
        Ok(Some(Self {
            has_mask: (has_mask || has_gaps) && !is_float && categories.is_none(),
            data_type,
            categories,
            missing_text: columns
                .iter()
                .find_map(|column| column.missing_text.clone()),
        }))
    }

    /// Returns the arrays that have a value for each row. Each comes with its name in the column's
    /// group, which is empty if the column is that one array.
    pub(super) fn parts(&self) -> Vec<(&'static str, ColumnPart)> {
        let values = ColumnPart::Values(self.data_type.clone());
        match &self.categories {
            Some(Categories { entries, .. }) => {
                let dtype = match entries.len() {
                    0..=126 => Dtype::I8,
                    127..=32_766 => Dtype::I16,
                    _ => Dtype::I32,
                };
                let codes = Arc::new(entries.iter().cloned().zip(0..).collect());
                vec![(
                    "codes",
                    ColumnPart::Codes(codes, self.data_type.clone(), dtype),
                )]
            }
            None if self.has_mask => vec![("values", values), ("mask", ColumnPart::Mask)],
            None => vec![("", values)],
        }
    }
}

/// Returns the categories of all columns together. They keep their order if every file has the
/// same, and are otherwise sorted.
fn unite_categories(
    columns: &[&StoredColumn],
    data_type: &DataType,
    read_all: &dyn Fn(usize) -> Result<Vec<Entry>>,
) -> Result<Categories> {
    if let Some(first) = &columns[0].categories
        && columns
            .iter()
            .all(|column| column.categories.as_ref() == Some(first))
    {
        return Ok(first.clone());
    }
    let mut distinct = std::collections::HashSet::new();
    for (index, column) in columns.iter().enumerate() {
        let entries = match &column.categories {
            Some(categories) => categories.entries.clone(),
            None => read_all(index)?,
        };
        distinct.extend(entries.into_iter().map(|entry| entry.in_type(data_type)));
    }
    distinct.remove(&Entry::Missing);
    let mut entries = Vec::from_iter(distinct);
    entries.sort_by(Entry::natural_order);
    Ok(Categories {
        entries,
        is_ordered: false,
    })
}
