//! Chunk arithmetic: which cells of a regular grid a selection touches, and which part of the
//! selection lies in each. Read blocks, shards and chunks are all such grids.
//!
//! A coordinate counts along an axis of the array. A position counts among the coordinates that a
//! selection picks: `10:20` has the coordinate 12 at position 2. A cell is given by its index along
//! each axis of the grid, and its place is its number in C order.
//!
//! A selection is the values that one read picks. A read block is the part of an array that one
//! task reads, like a Dask chunk.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::shape::{Dims, volume};

/// The coordinates that a selection picks along one axis, in rising order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Pick {
    /// Evenly spaced coordinates.
    Stride {
        /// The first coordinate.
        start: u64,
        /// The distance between coordinates, at least 1.
        step: u64,
        /// How many there are.
        len: u64,
    },
    /// Sorted coordinates, none twice.
    List(Vec<u64>),
}

impl From<Range<u64>> for Pick {
    fn from(range: Range<u64>) -> Self {
        Self::Stride {
            start: range.start,
            step: 1,
            len: range.end.saturating_sub(range.start),
        }
    }
}

impl Pick {
    /// Returns how many coordinates are picked.
    pub fn count(&self) -> u64 {
        match self {
            Self::Stride { len, .. } => *len,
            Self::List(list) => list.len() as u64,
        }
    }

    /// Returns the coordinate at a position.
    #[inline]
    pub fn at(&self, position: u64) -> u64 {
        match self {
            Self::Stride { start, step, .. } => start + position * step,
            Self::List(list) => list[position as usize],
        }
    }

    /// Returns how many picked coordinates are below `coordinate`.
    #[inline]
    pub fn below(&self, coordinate: u64) -> u64 {
        match self {
            Self::Stride {
                start,
                step: 1,
                len,
            } => coordinate.saturating_sub(*start).min(*len),
            Self::Stride { start, step, len } => {
                coordinate.saturating_sub(*start).div_ceil(*step).min(*len)
            }
            Self::List(list) => list.partition_point(|&picked| picked < coordinate) as u64,
        }
    }

    /// Returns the position of a coordinate, if it is picked.
    #[inline]
    pub fn position(&self, coordinate: u64) -> Option<u64> {
        let position = self.below(coordinate);
        (position < self.count() && self.at(position) == coordinate).then_some(position)
    }

    /// Returns the positions whose coordinates lie in a range.
    pub fn within(&self, coordinates: &Range<u64>) -> Range<u64> {
        self.below(coordinates.start)..self.below(coordinates.end)
    }

    /// Returns the coordinates from the first of these positions to just after the last.
    pub fn bounds(&self, positions: &Range<u64>) -> Range<u64> {
        if positions.is_empty() {
            0..0
        } else {
            self.at(positions.start)..self.at(positions.end - 1) + 1
        }
    }

    /// Splits positions into runs of neighbouring coordinates.
    pub fn runs(&self, positions: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        split(positions, move |rest| match self {
            Self::Stride { step: 1, .. } => rest.end,
            _ => (rest.start + 1..rest.end)
                .find(|&p| self.at(p) != self.at(p - 1) + 1)
                .unwrap_or(rest.end),
        })
    }

    /// Splits positions by the cells of length `size` in which they lie.
    pub fn cells(&self, positions: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        split(positions, move |rest| {
            let edge = (self.at(rest.start) / size + 1).saturating_mul(size);
            self.below(edge).min(rest.end)
        })
    }

    /// Returns all coordinates of the cells of length `size` that are touched, on an axis of length
    /// `edge`. With cells of 4 on an axis of 10, the picks 1 and 9 become 0, 1, 2, 3, 8 and 9.
    #[must_use]
    pub fn whole_cells(&self, size: u64, edge: u64) -> Self {
        let all = 0..self.count();
        if all.is_empty() {
            return self.clone();
        }
        let cell_at = |coordinate: u64| {
            let start = coordinate - coordinate % size;
            start..start.saturating_add(size).min(edge)
        };
        let span = cell_at(self.at(0)).start..cell_at(self.at(all.end - 1)).end;
        if self.cell_count(all.clone(), size) == (span.end - span.start).div_ceil(size) {
            return span.into();
        }
        let cells = self.cells(all, size);
        Self::List(
            cells
                .flat_map(|cell| cell_at(self.at(cell.start)))
                .collect(),
        )
    }

    /// Returns how many cells of length `size` these positions touch.
    pub fn cell_count(&self, positions: Range<u64>, size: u64) -> u64 {
        match self {
            _ if positions.is_empty() => 0,
            // With such a step, every position lies in a cell of its own.
            Self::Stride { step, .. } if *step >= size => positions.end - positions.start,
            Self::Stride { .. } => {
                self.at(positions.end - 1) / size - self.at(positions.start) / size + 1
            }
            Self::List(_) => self.cells(positions, size).count() as u64,
        }
    }
}

/// Cuts a range into consecutive pieces. `end` is given the rest of the range, and returns where
/// the next piece ends.
pub fn split(
    mut rest: Range<u64>,
    mut end: impl FnMut(&Range<u64>) -> u64,
) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| {
            let piece = rest.start..end(&rest);
            rest.start = piece.end;
            piece
        })
    })
}

/// A box: one range per axis. It holds coordinates of an array, or positions in a selection.
pub type Region = SmallVec<[Range<u64>; 4]>;

/// Returns the box that covers all of a shape.
pub fn whole(shape: &[u64]) -> Region {
    shape.iter().map(|&length| 0..length).collect()
}

/// Returns the length of a box along each axis.
pub fn extent(region: &[Range<u64>]) -> Dims {
    region
        .iter()
        .map(|range| range.end.saturating_sub(range.start))
        .collect()
}

/// Returns the box that two boxes share, if there is one.
pub fn overlap(a: &[Range<u64>], b: &[Range<u64>]) -> Option<Region> {
    let shared = a
        .iter()
        .zip(b)
        .map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
    shared
        .map(|range| (!range.is_empty()).then_some(range))
        .collect()
}

/// Returns the box of one cell in a grid whose cells have the shape `size`. It may reach past the
/// array's edge.
pub fn cell_region(cell: &[u64], size: &[u64]) -> Region {
    cell.iter()
        .zip(size)
        .map(|(index, size)| index * size..(index + 1) * size)
        .collect()
}

/// Returns how many cells of `size` cover `shape` along each axis.
pub fn grid_shape(shape: &[u64], size: &[u64]) -> Dims {
    shape
        .iter()
        .zip(size)
        .map(|(length, size)| length.div_ceil(*size))
        .collect()
}

/// Splits a cell's index into the index of its group and its index within that group. A group has
/// `inner` cells along each axis, as a shard has chunks.
pub fn nest(cell: &[u64], inner: &[u64]) -> (Dims, Dims) {
    cell.iter()
        .zip(inner)
        .map(|(index, length)| (index / length, index % length))
        .unzip()
}

/// Returns the place of a cell in C order. `grid` has the number of cells along each axis.
pub fn linear(cell: &[u64], grid: &[u64]) -> u64 {
    cell.iter()
        .zip(grid)
        .fold(0, |place, (index, length)| place * length + index)
}

/// Returns the cell at a place in C order. This undoes [`linear`].
pub fn unravel(mut place: u64, grid: &[u64]) -> Dims {
    let mut cell = Dims::from_elem(0, grid.len());
    for (index, length) in cell.iter_mut().zip(grid).rev() {
        *index = place % length;
        place /= length;
    }
    cell
}

/// Returns a chunk shape of at most `values` values, which cuts each axis of `shape` into about the
/// same number of chunks.
pub fn balanced(shape: &[u64], values: u64) -> Dims {
    let mut chunk = Dims::from(shape);
    while volume(&chunk) > values.max(1) {
        // Halve the axis of which the chunk still covers the largest share.
        let least_cut = |a: &usize, b: &usize| {
            (chunk[*a] as f64 / shape[*a] as f64).total_cmp(&(chunk[*b] as f64 / shape[*b] as f64))
        };
        let axis = (0..shape.len())
            .rev()
            .filter(|&axis| chunk[axis] > 1)
            .max_by(least_cut)
            .unwrap_or(0);
        chunk[axis] = chunk[axis].next_power_of_two() / 2;
    }
    chunk
}

/// The values picked from an array: every combination of one coordinate per axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection(pub Vec<Pick>);

impl From<&[Range<u64>]> for Selection {
    fn from(region: &[Range<u64>]) -> Self {
        Self(region.iter().cloned().map(Pick::from).collect())
    }
}

impl Selection {
    /// Returns every value of an array.
    pub fn all(shape: &[u64]) -> Self {
        whole(shape)[..].into()
    }

    /// Returns how many coordinates each axis picks.
    pub fn shape(&self) -> Dims {
        self.0.iter().map(Pick::count).collect()
    }

    /// Returns the box of all the selection's positions.
    pub fn positions(&self) -> Region {
        whole(&self.shape())
    }

    /// Returns the positions that lie in a box of coordinates, if any do.
    pub fn within(&self, region: &[Range<u64>]) -> Option<Region> {
        let axes = self
            .0
            .iter()
            .zip(region)
            .map(|(pick, range)| pick.within(range));
        axes.map(|positions| (!positions.is_empty()).then_some(positions))
            .collect()
    }

    /// Returns the smallest box of coordinates around `part`, which is a box of positions.
    pub fn bounds(&self, part: &[Range<u64>]) -> Region {
        self.0
            .iter()
            .zip(part)
            .map(|(pick, positions)| pick.bounds(positions))
            .collect()
    }

    /// Returns the cells of shape `size` that `part`, a box of positions, touches.
    pub fn cells(&self, part: &[Range<u64>], size: &[u64]) -> Cells {
        let axes = self
            .0
            .iter()
            .zip(part)
            .zip(size)
            .map(|((pick, positions), &size)| {
                pick.cells(positions.clone(), size)
                    .map(|piece| (pick.at(piece.start) / size, piece))
                    .collect()
            });
        Cells(axes.collect())
    }

    /// Returns how many cells of shape `size` the selection touches.
    pub fn cell_count(&self, size: &[u64]) -> u64 {
        let counts = self
            .0
            .iter()
            .zip(size)
            .map(|(pick, &size)| pick.cell_count(0..pick.count(), size));
        volume(&counts.collect::<Dims>())
    }

    /// Returns how many chunks are fetched if the selection is read block by block. A chunk that
    /// several blocks touch counts once for each.
    pub fn fetch_count(&self, block: &[u64], chunk: &[u64]) -> u64 {
        let counts = self
            .0
            .iter()
            .zip(block)
            .zip(chunk)
            .map(|((pick, &block), &chunk)| {
                if block.is_multiple_of(chunk) {
                    pick.cell_count(0..pick.count(), chunk)
                } else {
                    pick.cells(0..pick.count(), block)
                        .map(|piece| pick.cell_count(piece, chunk))
                        .sum()
                }
            });
        volume(&counts.collect::<Dims>())
    }
}

/// Along one axis: the index of each touched cell, and the positions in it.
type AxisCells = SmallVec<[(u64, Range<u64>); 1]>;

/// The cells that a selection touches, in C order. They are stored axis by axis, so the memory
/// grows with the sum of the axes' cell counts, and not with their product.
#[derive(Clone, Debug)]
pub struct Cells(SmallVec<[AxisCells; 4]>);

impl Cells {
    /// Returns how many cells there are along each axis.
    pub fn shape(&self) -> Dims {
        self.0.iter().map(|axis| axis.len() as u64).collect()
    }

    /// Returns how many cells there are.
    pub fn count(&self) -> u64 {
        volume(&self.shape())
    }

    /// Returns the touched cell with this number: its index in the grid, and the positions of the
    /// selection that lie in it.
    pub fn get(&self, mut place: u64) -> (Dims, Region) {
        let mut cell = Dims::from_elem(0, self.0.len());
        let mut part = Region::from_elem(0..0, self.0.len());
        for (axis, cells) in self.0.iter().enumerate().rev() {
            let (index, positions) = &cells[(place % cells.len() as u64) as usize];
            cell[axis] = *index;
            part[axis] = positions.clone();
            place /= cells.len() as u64;
        }
        (cell, part)
    }

    /// Returns every cell, as [`Cells::get`] gives it.
    pub fn iter(&self) -> impl Iterator<Item = (Dims, Region)> + '_ {
        (0..self.count()).map(|place| self.get(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    fn pick() -> impl Strategy<Value = Pick> {
        prop_oneof![
            (0u64..9, 1u64..7, 0u64..9).prop_map(|(start, step, len)| Pick::Stride {
                start,
                step,
                len
            }),
            prop::collection::btree_set(0u64..40, 0..9)
                .prop_map(|set| Pick::List(set.into_iter().collect())),
        ]
    }

    fn points(selection: &Selection, part: &Region) -> Vec<[u64; 2]> {
        let [rows, columns] = [0, 1].map(|axis| &selection.0[axis]);
        part[0]
            .clone()
            .flat_map(|i| part[1].clone().map(move |j| [rows.at(i), columns.at(j)]))
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn cells_hold_each_point_once(picks in [pick(), pick()], size in [1u64..9, 1u64..9]) {
            let selection = Selection(picks.to_vec());
            let cells = selection.cells(&selection.positions(), &size);
            let mut seen = Vec::new();
            for (cell, part) in cells.iter() {
                let inside = points(&selection, &part);
                prop_assert!(!inside.is_empty());
                prop_assert!(inside.iter().all(|p| cell[..] == [p[0] / size[0], p[1] / size[1]]));
                seen.extend(inside);
            }
            seen.sort_unstable();
            prop_assert_eq!(seen, points(&selection, &selection.positions()));
            prop_assert_eq!(selection.cell_count(&size), cells.count());
        }

        #[test]
        fn whole_cells_hold_all_that_shares_a_cell_with_a_pick(pick in pick(), size in 1u64..9) {
            let edge = 57;
            let coordinates = |pick: &Pick| (0..pick.count()).map(|at| pick.at(at)).collect::<Vec<_>>();
            let picked = coordinates(&pick);
            let expected: Vec<u64> = (0..edge)
                .filter(|at| picked.iter().any(|other| other / size == at / size))
                .collect();
            prop_assert_eq!(coordinates(&pick.whole_cells(size, edge)), expected);
        }

        #[test]
        fn fetches_are_the_pairs_of_block_and_chunk(
            picks in [pick(), pick()], block in [1u64..9, 1u64..9], chunk in [1u64..9, 1u64..9],
        ) {
            let selection = Selection(picks.to_vec());
            let pairs: BTreeSet<_> = points(&selection, &selection.positions())
                .iter()
                .map(|p| [p[0] / block[0], p[1] / block[1], p[0] / chunk[0], p[1] / chunk[1]])
                .collect();
            prop_assert_eq!(selection.fetch_count(&block, &chunk), pairs.len() as u64);
        }
    }
}
