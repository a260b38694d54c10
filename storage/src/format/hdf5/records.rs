//! Reads compounds that have texts of any length among their fields, such as the rows of a table
//! with names, from the bytes that the file holds.
//!
//! libhdf5 describes such a type as it lies in memory, where a text is a pointer. In the file a text
//! is a longer *address*, which moves all later fields back.

use chunkbench_model::data_type::{Value, Values};

use super::direct::{ADDRESS_BYTES, FileBytes, TextHeaps, text_memory};
use super::element::{Representation, ValueLayout};
use super::packing::column;
use super::plain::stored_size;
use crate::Result;
use crate::format::MemoryLimit;

/// One field of a compound in the file.
struct StoredField<'a> {
    layout: &'a ValueLayout,
    offset: usize,
    size: usize,
}

/// How a compound lies in the file.
pub(super) struct StoredRecord<'a> {
    fields: Vec<StoredField<'a>>,
    /// The bytes of one record.
    pub(super) size: usize,
}

fn is_text(layout: &ValueLayout) -> bool {
    matches!(layout.parts, Representation::Text)
}

impl<'a> StoredRecord<'a> {
    /// Returns `None` unless each of the compound's `fields` is a text or has a fixed size.
    pub(super) fn of(compound: &ValueLayout, fields: &'a [(usize, ValueLayout)]) -> Option<Self> {
        let in_file = |offset: usize| {
            let earlier = fields
                .iter()
                .filter(|(at, field)| *at < offset && is_text(field));
            let growth = earlier.map(|(_, text)| ADDRESS_BYTES - text.size);
            offset + growth.sum::<usize>()
        };
        let stored_field = |(offset, layout): &'a (usize, ValueLayout)| {
            Some(StoredField {
                layout,
                offset: in_file(*offset),
                size: stored_size(layout)?,
            })
        };
        Some(Self {
            fields: fields.iter().map(stored_field).collect::<Option<_>>()?,
            size: in_file(compound.size),
        })
    }

    /// Converts stored records to our model. Returns `None` if libhdf5 must read them, and fails if
    /// their texts exceed the limit on memory.
    pub(super) fn values(
        &self,
        stored: &[u8],
        file: &FileBytes,
        limit: MemoryLimit,
    ) -> Result<Option<Values>> {
        let count = stored.len() / self.size;
        let new_record = |_| Vec::with_capacity(self.fields.len());
        let mut records: Vec<Vec<Value>> = (0..count).map(new_record).collect();
        let mut heaps = TextHeaps::default();
        let mut memory = 0;
        for field in &self.fields {
            let bytes = column(&stored[field.offset..], self.size, field.size, count);
            let values = if is_text(field.layout) {
                memory += text_memory(&bytes);
                limit.check_values("a value", memory)?;
                heaps.read(file, &bytes)
            } else {
                fixed_values(field.layout, bytes)
            };
            let Some(values) = values else {
                return Ok(None);
            };
            for (record, value) in records.iter_mut().zip(values) {
                record.push(value);
            }
        }
        let records = records.into_iter().map(Value::Items);
        Ok(Some(Values::Each(records.collect())))
    }
}

/// Converts stored values of a fixed size to one [`Value`] each.
fn fixed_values(layout: &ValueLayout, stored: Vec<u8>) -> Option<Vec<Value>> {
    let size = layout.packed_size.filter(|&size| size > 0)?;
    let packed = layout.packed_from(stored).ok()?;
    Some(packed.chunks_exact(size).map(Value::from_bytes).collect())
}
