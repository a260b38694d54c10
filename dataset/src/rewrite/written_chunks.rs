//! Tracking which of an array's new chunks must be written.
//!
//! An array in INPUT may have chunks that were never written, and that read as the fill value. A
//! new chunk that overlaps only those can stay unwritten too, so a mostly empty array stays small.
//!
//! INPUT is the user's dataset, which `apply` rewrites. The *new* chunks are those of the result.

use std::ops::Range;

use chunkbench_model::grid::{grid_shape, linear, overlap, whole};
use chunkbench_model::shape::{Dims, volume};

use crate::values::cells_in;

/// The set of an array's new chunks that overlap written parts of INPUT.
pub(crate) struct WrittenChunks {
    /// The array's shape.
    shape: Dims,
    /// The shape of a new chunk.
    chunk: Dims,
    /// The number of chunks along each axis.
    grid: Dims,
    /// One bit for each chunk, which is set if the chunk must be written. The chunk with the index
    /// `i` in C order has bit `i % 64` of word `i / 64`.
    bits: Vec<u64>,
    /// The number of bits that are set.
    count: u64,
}

impl WrittenChunks {
    /// Makes an empty set, for an array of this shape with these new chunks.
    pub(crate) fn new(shape: &[u64], chunk: &[u64]) -> Self {
        let grid = grid_shape(shape, chunk);
        Self {
            bits: vec![0; volume(&grid).div_ceil(64) as usize],
            shape: shape.into(),
            chunk: chunk.into(),
            grid,
            count: 0,
        }
    }

    /// Adds the chunks that a region of the array touches.
    pub(crate) fn add(&mut self, region: &[Range<u64>]) {
        if self.is_full() {
            return;
        }
        let Some(region) = overlap(region, &whole(&self.shape)) else {
            return;
        };
        for cell in cells_in(&region, &self.chunk) {
            let index = linear(&cell, &self.grid);
            self.count += u64::from(!self.has(&cell));
            self.bits[(index / 64) as usize] |= 1 << (index % 64);
        }
    }

    /// Returns whether the set has every chunk.
    pub(crate) fn is_full(&self) -> bool {
        self.count == volume(&self.grid)
    }

    /// Returns the fraction of the chunks that are in the set.
    pub(crate) fn share(&self) -> f64 {
        self.count as f64 / volume(&self.grid).max(1) as f64
    }

    /// Returns whether the set has the chunk with these grid coordinates.
    pub(crate) fn has(&self, cell: &[u64]) -> bool {
        let index = linear(cell, &self.grid);
        self.bits[(index / 64) as usize] >> (index % 64) & 1 == 1
    }

    /// Returns whether a region of the array touches a chunk in the set.
    pub(crate) fn touches(&self, region: &[Range<u64>]) -> bool {
        self.count > 0 && cells_in(region, &self.chunk).any(|cell| self.has(&cell))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_marks_each_chunk_that_it_touches_once() {
        let mut written = WrittenChunks::new(&[100, 100], &[10, 10]);
        written.add(&[85..95, 0..10]);
        written.add(&[90..200, 5..6]);
        assert!(written.has(&[8, 0]) && written.has(&[9, 0]) && !written.has(&[9, 1]));
        assert!((written.share() - 0.02).abs() < 1e-12);
        assert!(written.touches(&[0..81, 9..10]) && !written.touches(&[0..80, 0..100]));
        assert!(!written.is_full());
        written.add(&[0..100, 0..100]);
        assert!(written.is_full());
    }
}
