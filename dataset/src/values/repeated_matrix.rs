//! A sparse matrix of any size, made by repeating a smaller one that is held in memory. It lets a
//! benchmark use a larger shape than the input has, and any row or column can be made without the
//! rest.
//!
//! A line is a row or a column. `major` is 0 for CSR, whose lines are rows, and 1 for CSC.
//!
//! A *repeat* is one copy of the small matrix along an axis.
//!
//! The *small* matrix is the one in memory, and the *large* matrix is the result. `indptr`, or the
//! pointers, has the number of stored values before each line.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::random::{Random, hash};
use chunkbench_model::shape::Dims;

use super::{Lines, SparseOutline, SparseSource};
use crate::Result;

/// Maps the small matrix's lines to their positions along one axis of the large matrix.
///
/// Each repeat has the lines in another order. Otherwise a line across them would hold the same run
/// of values again and again, and compress far too well.
struct Repeats {
    /// The length of the large matrix along this axis.
    length: u64,
    /// For each line of the small matrix, after the rotation, its position within a repeat. The
    /// order is random, unless the axis is not repeated.
    shuffled: Vec<u32>,
    /// The inverse of that shuffle.
    unshuffled: Vec<u32>,
}

impl Repeats {
    /// Repeats this many `lines` to fill `length`. The shuffle has a fixed seed, so every run makes
    /// the same matrix.
    fn new(lines: u64, length: u64) -> Self {
        let mut shuffled: Vec<u32> = (0..lines as u32).collect();
        if length > lines {
            Random::new(0, "repeats").shuffle(&mut shuffled);
        }
        let mut unshuffled = shuffled.clone();
        for (line, &place) in (0..).zip(&shuffled) {
            unshuffled[place as usize] = line;
        }
        Self {
            length,
            shuffled,
            unshuffled,
        }
    }

    /// Returns the number of lines of the small matrix.
    fn lines(&self) -> u64 {
        self.shuffled.len() as u64
    }

    /// Returns the number of repeats, of which the last may be cut short.
    fn count(&self) -> u64 {
        self.length.div_ceil(self.lines())
    }

    /// Returns by how many lines one repeat is rotated before the shuffle. That gives each repeat
    /// its own order.
    fn rotation(&self, repeat: u64) -> u64 {
        if repeat == 0 {
            0
        } else {
            hash(repeat, 0) % self.lines()
        }
    }

    /// Returns the small matrix's line that lies at a position.
    ///
    /// This is the inverse of [`Self::positions`]: it undoes the shuffle, and then the rotation.
    fn line_at(&self, position: u64) -> usize {
        let repeat = position / self.lines();
        let place = position % self.lines();
        let rotated = u64::from(self.unshuffled[place as usize]);
        ((rotated + self.lines() - self.rotation(repeat)) % self.lines()) as usize
    }

    /// Finds where the small matrix's `lines` lie in one repeat. Each item is a position in the
    /// large matrix, and the index in `lines` that it belongs to. Positions past the large matrix's
    /// end are left out.
    fn positions<'a>(
        &'a self,
        lines: &'a [u32],
        repeat: u64,
    ) -> impl Iterator<Item = (u32, usize)> + 'a {
        let rotation = self.rotation(repeat);
        let start = repeat * self.lines();
        let position = move |line: u32| {
            start + u64::from(self.shuffled[((u64::from(line) + rotation) % self.lines()) as usize])
        };
        let all = lines
            .iter()
            .enumerate()
            .map(move |(place, &line)| (position(line), place));
        all.filter(|&(position, _)| position < self.length)
            .map(|(position, place)| (position as u32, place))
    }
}

/// The large matrix, as CSR or as CSC.
struct RepeatedLines {
    shape: Dims,
    dtype: Dtype,
    major: usize,
    /// All lines of the small matrix along `major`.
    small: Lines,
    /// The repeats of the rows, and those of the columns.
    axes: Arc<[Repeats; 2]>,
    /// The large matrix's `indptr`.
    pointers: Vec<u64>,
}

/// Makes a matrix of this shape as CSR and as CSC, from all rows and all columns of a smaller one.
pub(super) fn repeat(small: [Lines; 2], shape: &[u64], dtype: Dtype) -> [Arc<dyn SparseSource>; 2] {
    let axes =
        Arc::new([0, 1].map(|axis| Repeats::new(small[axis].ends.len() as u64, shape[axis])));
    let build = |major: usize, small: Lines| {
        let across = &axes[1 - major];
        let last = across.count() - 1;
        // Counts the values of a line of the large matrix, from the `indices` of the small matrix's
        // line. Each of the `last` whole repeats has all of them. The final repeat may be cut
        // short, so its values are counted.
        let length = |indices: &[u32]| {
            last * indices.len() as u64 + across.positions(indices, last).count() as u64
        };
        let lengths: Vec<u64> = small
            .iter(dtype)
            .map(|(indices, _)| length(indices))
            .collect();
        let mut pointers = vec![0];
        for line in 0..shape[major] {
            pointers.push(pointers[line as usize] + lengths[axes[major].line_at(line)]);
        }
        Arc::new(RepeatedLines {
            shape: shape.into(),
            dtype,
            major,
            small,
            axes: axes.clone(),
            pointers,
        }) as _
    };
    let [rows, columns] = small;
    [build(0, rows), build(1, columns)]
}

impl SparseSource for RepeatedLines {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.shape,
            dtype: self.dtype,
            major: self.major,
            pointers: &self.pointers,
        }
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let across = &self.axes[1 - self.major];
        let size = self.dtype.size();
        let mut out = Lines::default();
        for line in lines.map(|position| self.axes[self.major].line_at(position)) {
            let stored = self.small.range_of(line);
            let values = &self.small.data[stored.start * size..stored.end * size];
            let indices = &self.small.indices[stored];
            // If the matrix is not repeated along the line, the line is copied as it is. Otherwise
            // each repeat moves the indices, which must then be sorted again.
            if across.length == across.lines() {
                out.indices.extend(indices);
                out.data.extend(values);
            } else {
                for repeat in 0..across.count() {
                    let mut entries: Vec<(u32, usize)> =
                        across.positions(indices, repeat).collect();
                    entries.sort_unstable();
                    out.indices
                        .extend(entries.iter().map(|&(position, _)| position));
                    out.data.extend(
                        entries
                            .iter()
                            .flat_map(|&(_, place)| &values[place * size..][..size]),
                    );
                }
            }
            out.ends.push(out.indices.len());
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::values::DenseSource;
    use crate::values::sparse_parts::parts;

    /// The lines of a dense matrix whose value at a line and an index is given.
    fn lines_of(counts: [u64; 2], value: impl Fn(u64, u64) -> u8) -> Lines {
        let mut lines = Lines::default();
        for line in 0..counts[0] {
            let stored = || (0..counts[1]).filter(|&index| value(line, index) != 0);
            lines.indices.extend(stored().map(|index| index as u32));
            lines.data.extend(stored().map(|index| value(line, index)));
            lines.ends.push(lines.indices.len());
        }
        lines
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn both_encodings_hold_the_small_matrix_again_and_again(
            small in [1..7u64, 1..7u64],
            more in [0..15u64, 0..15u64],
            seed: u64,
        ) {
            let value =
                |row: u64, column: u64| (hash(seed, row * 7 + column) % 5).saturating_sub(2) as u8;
            let shape = [small[0] + more[0], small[1] + more[1]];
            let both = [
                lines_of(small, value),
                lines_of([small[1], small[0]], |column, row| value(row, column)),
            ];
            let [rows, columns] = repeat(both, &shape, Dtype::U8).map(|matrix| {
                let read = |part: &Arc<dyn DenseSource>| {
                    let mut bytes = vec![0; part.dtype().bytes(part.shape()[0]) as usize];
                    for (place, out) in (0..).zip(bytes.chunks_mut(part.dtype().size())) {
                        part.read(std::slice::from_ref(&(place..place + 1)), out)
                            .unwrap();
                    }
                    bytes
                };
                let [data, indices, indptr] = parts(&matrix).each_ref().map(read);
                let number = |bytes: &[u8], place: usize| {
                    u32::from_le_bytes(bytes.as_chunks().0[place]) as usize
                };
                let mut dense = vec![
                    vec![0; shape[1 - matrix.major()] as usize];
                    shape[matrix.major()] as usize
                ];
                for (line, dense) in dense.iter_mut().enumerate() {
                    (number(&indptr, line)..number(&indptr, line + 1))
                        .for_each(|at| dense[number(&indices, at)] = data[at]);
                }
                dense
            });
            for (row, values) in rows.iter().enumerate() {
                prop_assert_eq!(
                    values,
                    &columns.iter().map(|column| column[row]).collect::<Vec<_>>()
                );
            }
            let corner = rows
                .iter()
                .take(small[0] as usize)
                .flat_map(|row| &row[..small[1] as usize]);
            let original = (0..small[0])
                .flat_map(|row| (0..small[1]).map(move |column| u64::from(value(row, column))));
            prop_assert_eq!(
                corner.map(|&value| u64::from(value)).sum::<u64>(),
                original.sum::<u64>()
            );
        }
    }
}
