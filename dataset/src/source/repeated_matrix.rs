//! A sparse matrix of any size, made of a smaller one that is repeated. Any row and any column of it
//! can be made without the rest.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::random::{Random, hash};
use chunkbench_model::shape::Dims;
use parking_lot::Mutex;

use super::convert::Densified;
use super::sparse_parts::{Part, parts_of};
use super::{DenseSource, Lines, SparseSource};
use crate::{Result, Stop};

/// Where the small matrix's lines lie along one axis of the large one.
///
/// Each repeat has them in another order, or a line across them would hold the same run of values
/// again and again, and compress far too well.
struct Repeats {
    length: u64,
    /// A shuffle of the small matrix's lines, and its inverse.
    shuffled: Vec<u32>,
    unshuffled: Vec<u32>,
}

impl Repeats {
    fn new(lines: u64, length: u64) -> Self {
        let mut shuffled: Vec<u32> = (0..lines as u32).collect();
        if length > lines {
            Random::new(0, "repeats").shuffle(&mut shuffled);
        }
        let mut unshuffled = shuffled.clone();
        (0..)
            .zip(&shuffled)
            .for_each(|(line, &place)| unshuffled[place as usize] = line);
        Self {
            length,
            shuffled,
            unshuffled,
        }
    }

    fn lines(&self) -> u64 {
        self.shuffled.len() as u64
    }

    fn count(&self) -> u64 {
        self.length.div_ceil(self.lines())
    }

    fn roll(&self, repeat: u64) -> u64 {
        if repeat == 0 {
            0
        } else {
            hash(repeat, 0) % self.lines()
        }
    }

    /// The small matrix's line that lies at a position.
    fn line_at(&self, position: u64) -> usize {
        let (repeat, place) = (position / self.lines(), position % self.lines());
        ((u64::from(self.unshuffled[place as usize]) + self.lines() - self.roll(repeat))
            % self.lines()) as usize
    }

    /// The positions that these lines have in one repeat, each with its place among them. The last repeat may lack some.
    fn positions<'a>(
        &'a self,
        lines: &'a [u32],
        repeat: u64,
    ) -> impl Iterator<Item = (u32, usize)> + 'a {
        let (roll, start) = (self.roll(repeat), repeat * self.lines());
        let position = move |line: u32| {
            start + u64::from(self.shuffled[((u64::from(line) + roll) % self.lines()) as usize])
        };
        let all = lines
            .iter()
            .enumerate()
            .map(move |(place, &line)| (position(line), place));
        all.filter(|&(position, _)| position < self.length)
            .map(|(position, place)| (position as u32, place))
    }
}

/// The large matrix, compressed along one axis.
struct RepeatedLines {
    shape: Dims,
    dtype: Dtype,
    major: usize,
    small: Lines,
    axes: Arc<[Repeats; 2]>,
    pointers: Vec<u64>,
}

/// A matrix of this shape as CSR and as CSC, from all rows and from all columns of a smaller one.
pub(super) fn repeat(small: [Lines; 2], shape: &[u64], dtype: Dtype) -> [Arc<dyn SparseSource>; 2] {
    let axes =
        Arc::new([0, 1].map(|axis| Repeats::new(small[axis].ends.len() as u64, shape[axis])));
    let along = |major: usize, small: Lines| {
        let (across, last) = (&axes[1 - major], axes[1 - major].count() - 1);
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
    [along(0, rows), along(1, columns)]
}

impl SparseSource for RepeatedLines {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn major(&self) -> usize {
        self.major
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let (across, size, mut out) = (
            &self.axes[1 - self.major],
            self.dtype.size(),
            Lines::default(),
        );
        for line in lines.map(|position| self.axes[self.major].line_at(position)) {
            let stored = line
                .checked_sub(1)
                .map_or(0, |before| self.small.ends[before])
                ..self.small.ends[line];
            let (indices, values) = (
                &self.small.indices[stored.clone()],
                &self.small.data[stored.start * size..stored.end * size],
            );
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

/// The axis along which these lengths are the smaller share of a matrix, so that less of it must be made.
pub(super) fn narrower_axis(lengths: [u64; 2], shape: &[u64]) -> usize {
    usize::from(
        u128::from(lengths[1]) * u128::from(shape[0])
            < u128::from(lengths[0]) * u128::from(shape[1]),
    )
}

/// The large matrix as a dense array.
pub(super) struct DenseView(pub(super) [Arc<dyn SparseSource>; 2], pub(super) Stop);

impl DenseSource for DenseView {
    fn shape(&self) -> &[u64] {
        self.0[0].shape()
    }

    fn dtype(&self) -> Dtype {
        self.0[0].dtype()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let axis = narrower_axis(
            [0, 1].map(|axis| region[axis].end - region[axis].start),
            self.shape(),
        );
        Densified(self.0[axis].clone(), self.1.clone()).read(region, out)
    }
}

/// One of a matrix's three arrays, made from its lines.
struct PartView {
    matrix: Arc<dyn SparseSource>,
    part: Part,
    shape: [u64; 1],
    dtype: Dtype,
    /// The lines that were made last, since one long line may fill many chunks.
    last: Mutex<(Range<u64>, Lines)>,
}

/// `data`, `indices` and `indptr` of a matrix, each made as it is read.
pub(super) fn parts(matrix: &Arc<dyn SparseSource>) -> [Arc<dyn DenseSource>; 3] {
    parts_of(&**matrix).map(|(part, len, dtype)| {
        Arc::new(PartView {
            matrix: matrix.clone(),
            part,
            shape: [len],
            dtype,
            last: Mutex::default(),
        }) as _
    })
}

impl DenseSource for PartView {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let (places, size, pointers) = (&region[0], self.dtype.size(), self.matrix.pointers());
        let put = |out: &mut [u8], numbers: &mut dyn Iterator<Item = u64>| {
            out.chunks_exact_mut(size)
                .zip(numbers)
                .for_each(|(out, number)| out.copy_from_slice(&number.to_le_bytes()[..size]));
        };
        if self.part == Part::Indptr || places.is_empty() {
            put(
                out,
                &mut pointers.iter().skip(places.start as usize).copied(),
            );
            return Ok(());
        }
        let first = pointers.partition_point(|&start| start <= places.start) as u64 - 1;
        let end = pointers.partition_point(|&start| start < places.end) as u64;
        let (held, lines) = &mut *self.last.lock();
        if first < held.start || end > held.end {
            (*lines, *held) = (self.matrix.lines(first..end)?, first..end);
        }
        let skipped = (places.start - pointers[held.start as usize]) as usize;
        match self.part {
            Part::Data => out.copy_from_slice(&lines.data[skipped * size..][..out.len()]),
            _ => put(
                out,
                &mut lines.indices[skipped..].iter().map(|&index| index.into()),
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        fn both_encodings_hold_the_small_matrix_again_and_again(small in [1..7u64, 1..7u64], more in [0..15u64, 0..15u64], seed: u64) {
            let value = |row: u64, column: u64| (hash(seed, row * 7 + column) % 5).saturating_sub(2) as u8;
            let shape = [small[0] + more[0], small[1] + more[1]];
            let both = [lines_of(small, value), lines_of([small[1], small[0]], |column, row| value(row, column))];
            let [rows, columns] = repeat(both, &shape, Dtype::U8).map(|matrix| {
                let read = |part: &Arc<dyn DenseSource>| {
                    let mut bytes = vec![0; part.dtype().bytes(part.shape()[0]) as usize];
                    for (place, out) in (0..).zip(bytes.chunks_mut(part.dtype().size())) {
                        part.read(std::slice::from_ref(&(place..place + 1)), out).unwrap();
                    }
                    bytes
                };
                let [data, indices, indptr] = parts(&matrix).each_ref().map(read);
                let number = |bytes: &[u8], place: usize| u32::from_le_bytes(bytes.as_chunks().0[place]) as usize;
                let mut dense = vec![vec![0; shape[1 - matrix.major()] as usize]; shape[matrix.major()] as usize];
                for (line, dense) in dense.iter_mut().enumerate() {
                    (number(&indptr, line)..number(&indptr, line + 1)).for_each(|at| dense[number(&indices, at)] = data[at]);
                }
                dense
            });
            for (row, values) in rows.iter().enumerate() {
                prop_assert_eq!(values, &columns.iter().map(|column| column[row]).collect::<Vec<_>>());
            }
            let corner = rows.iter().take(small[0] as usize).flat_map(|row| &row[..small[1] as usize]);
            let original = (0..small[0]).flat_map(|row| (0..small[1]).map(move |column| u64::from(value(row, column))));
            prop_assert_eq!(corner.map(|&value| u64::from(value)).sum::<u64>(), original.sum::<u64>());
        }
    }
}
