//! Reads the values of a translated array from its origin, which is an array of the source dataset.
//! The two may differ in type and in shape. A box is a range of indices along each axis.
//!
//! A *translated* array is one that is viewed in another format, such as a netCDF variable as a
//! Zarr array. The *source* is the dataset in its stored format. *Packed* values have a fixed size,
//! and lie one after another as plain bytes. The *fill value* is what an array reads as where
//! nothing was written.

use std::ops::Range;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, extent, linear, overlap, unravel, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::shared::Shared;
use chunkbench_storage::format::Terminated;

use super::recode::{self, fill_or_zero};
use super::terminators;
use crate::Result;
use crate::contents::DatasetContents;

/// How a translated array's shape follows from that of the source's array.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reshape {
    /// The array has the same axes.
    SameAxes,
    /// The characters along the source's last axis are one text.
    JoinedCharacters,
    /// Each of the source's values is split into a small array, whose axes are added at the end.
    /// For example, a text becomes its characters. The number is the byte offset at which that
    /// array starts in the value.
    Inside(usize),
    /// The array is a scalar with the source's only value.
    Scalar,
    /// The array has no values to read or write. An example is a netCDF dimension without a
    /// coordinate, which is stored as an array only for its name and length.
    NoValues,
}

/// The source's array from which a translated array gets its values.
#[derive(Clone, Debug)]
pub(super) struct ArrayOrigin {
    /// The path in the source dataset.
    pub(super) path: String,
    /// The metadata in the source dataset.
    pub(super) array: Shared<ArrayMeta>,
    /// How the translated array's shape follows from that of `array`.
    pub(super) reshape: Reshape,
    /// The value past the end of the source's array, if the translated array is longer. That
    /// happens to a netCDF variable that is shorter than its unlimited dimension. `None` means the
    /// source's fill value.
    pub(super) padding: Option<Value>,
    /// Which of the source's texts end at their first NUL.
    pub(super) terminated: Terminated,
}

impl ArrayOrigin {
    /// Returns the origin of an array that is taken over unchanged.
    pub(super) fn new(path: &str, array: &Shared<ArrayMeta>) -> Self {
        Self {
            path: path.to_owned(),
            array: array.clone(),
            reshape: Reshape::SameAxes,
            padding: None,
            terminated: Terminated::None,
        }
    }

    /// Returns whether the translated array has any values to write.
    pub(super) fn has_values(&self) -> bool {
        self.reshape != Reshape::NoValues
    }

    /// Returns whether the translated `array` holds the same bytes in memory as the source's.
    pub(super) fn has_same_values(&self, array: &ArrayMeta) -> bool {
        let old = &self.array.data_type;
        let new = &array.data_type;
        let same_type = old == new || (old.number().is_some() && old.number() == new.number());
        self.reshape == Reshape::SameAxes
            && self.array.shape == array.shape
            && same_type
            && self.terminated == Terminated::None
    }

    /// Returns whether the writer may skip the chunks that the source never wrote. It may if a
    /// missing chunk reads as the same values in the translated `array`.
    pub(super) fn keeps_gaps(&self, array: &ArrayMeta) -> bool {
        // Whether the new format gives a missing chunk a value that can be read. Zarr v2 does so
        // only if the array has a fill value. In HDF5, the exception is a fill value of no fixed
        // size, such as a text: libhdf5 writes to the file in order to read it, which fails if the
        // file is open only for reading.
        let is_defined = match array.layout.format {
            FormatName::Zarr2 => array.fill.is_some(),
            FormatName::Zarr3 => true,
            _ => array.fill.is_none() || array.data_type.packed_size().is_some(),
        };
        if self.reshape != Reshape::SameAxes || self.array.shape != array.shape || !is_defined {
            return false;
        }
        let old_fill = fill_or_zero(&self.array);
        recode::value(old_fill, &self.array.data_type, &array.data_type) == fill_or_zero(array)
    }

    /// Reads a box of the translated `array` from the `source` dataset.
    pub(super) fn read(
        &self,
        source: &dyn DatasetContents,
        array: &ArrayMeta,
        region: &[Range<u64>],
    ) -> Result<Values> {
        let old = &self.array.data_type;
        let new = &array.data_type;
        let size = new.packed_size().unwrap_or(0);
        Ok(match self.reshape {
            Reshape::SameAxes => recode::values(self.read_padded(source, region)?, old, new),
            Reshape::Scalar => {
                let only = self.read_source(source, &whole(&self.array.shape))?;
                recode::values(only, old, new)
            }
            Reshape::JoinedCharacters => {
                let mut characters = Region::from(region);
                characters.push(0..size);
                self.read_padded(source, &characters)?
            }
            Reshape::Inside(offset) => {
                // The box's leading axes (`outer`) choose values of the source, and its added axes
                // (`inner`) choose bytes within each of those values. `rows` has the ranges of
                // those bytes, counted from `offset`.
                let axes = self.array.shape.len();
                let (outer, inner) = region.split_at(axes);
                let Values::Packed(bytes) = self.read_padded(source, outer)? else {
                    unreachable!("its type is packed")
                };
                let rows: Vec<Range<usize>> =
                    rows(inner, &whole(&array.shape[axes..]), size).collect();
                let values = bytes.chunks_exact(old.packed_size().unwrap_or(0).max(1) as usize);
                let parts = values.flat_map(|value| {
                    rows.iter()
                        .flat_map(move |row| &value[offset..][row.clone()])
                });
                Values::Packed(parts.copied().collect())
            }
            Reshape::NoValues => Values::Packed(vec![0; (volume(&extent(region)) * size) as usize]),
        })
    }

    /// Reads a box of the source's array, with its texts ended as its readers see them.
    fn read_source(&self, source: &dyn DatasetContents, region: &[Range<u64>]) -> Result<Values> {
        let mut values = source.values(&self.path, region)?;
        terminators::cut_values(&mut values, &self.array.data_type, &self.terminated);
        Ok(values)
    }

    /// Reads a box that may reach past the end of the source's array, and pads it there.
    fn read_padded(&self, source: &dyn DatasetContents, region: &[Range<u64>]) -> Result<Values> {
        if region
            .iter()
            .zip(&self.array.shape)
            .all(|(range, &length)| range.end <= length)
        {
            return self.read_source(source, region);
        }
        let data_type: &DataType = &self.array.data_type;
        let padding = self
            .padding
            .clone()
            .unwrap_or_else(|| fill_or_zero(&self.array));
        let count = volume(&extent(region)) as usize;
        let mut all = match (padding, data_type.packed_size()) {
            (Value::Bytes(bytes), Some(_)) => Values::Packed(bytes.repeat(count)),
            (padding, _) => Values::Each(vec![padding; count]),
        };
        if let Some(stored) = overlap(region, &whole(&self.array.shape)) {
            let rows = rows(&stored, region, data_type.packed_size().unwrap_or(1));
            match (&mut all, self.read_source(source, &stored)?) {
                (Values::Packed(all), Values::Packed(part)) => place(all, rows, &part),
                (Values::Each(all), Values::Each(part)) => place(all, rows, &part),
                _ => unreachable!("both have the same type"),
            }
        }
        Ok(all)
    }
}

/// Returns where each row of the box `part` lies in the buffer of the larger box `around`. A row
/// runs along the last axis. The buffer is in C order, and each value takes `size` items of it.
fn rows(
    part: &[Range<u64>],
    around: &[Range<u64>],
    size: u64,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let corner: Dims = part
        .iter()
        .zip(around)
        .map(|(part, around)| part.start - around.start)
        .collect();
    let around = extent(around);
    // `firsts` is the shape of `part` with its last axis set to 1, so it has one position for each
    // row. `length` is the number of values in a row.
    let mut firsts = extent(part);
    let length = firsts
        .last_mut()
        .map_or(1, |last| std::mem::replace(last, 1));
    let count = if length == 0 { 0 } else { volume(&firsts) };
    (0..count).map(move |row| {
        let first: Dims = unravel(row, &firsts)
            .iter()
            .zip(&corner)
            .map(|(step, start)| start + step)
            .collect();
        let start = linear(&first, &around);
        (start * size) as usize..((start + length) * size) as usize
    })
}

/// Copies the items of `part`, in order, into the ranges `rows` of `all`.
fn place<T: Clone>(all: &mut [T], rows: impl Iterator<Item = Range<usize>>, mut part: &[T]) {
    for row in rows {
        let (values, rest) = part.split_at(row.len());
        all[row].clone_from_slice(values);
        part = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_rows_of_a_box_are_its_values_in_order(
            sides in prop::collection::vec([0u64..3, 0..3, 0..4, 0..3], 0..4),
        ) {
            let part: Region = sides.iter().map(|&[a, b, c, _]| a + b..a + b + c).collect();
            let around: Region = sides.iter().map(|&[a, b, c, d]| a..a + b + c + d).collect();
            let mut inside = vec![true];
            for (part, around) in part.iter().zip(&around) {
                inside = inside
                    .iter()
                    .flat_map(|&is| around.clone().map(move |at| is && part.contains(&at)))
                    .collect();
            }
            let expected: Vec<usize> = (0..2 * inside.len())
                .filter(|place| inside[place / 2])
                .collect();
            prop_assert_eq!(
                rows(&part, &around, 2).flatten().collect::<Vec<_>>(),
                expected
            );
        }
    }
}
