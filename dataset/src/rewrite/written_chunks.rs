//! Which of an array's new chunks hold anything that was ever written. The others stay unwritten.

use std::ops::Range;

use chunkbench_model::grid::{grid_shape, linear, overlap, whole};
use chunkbench_model::shape::{Dims, volume};

use crate::source::cells_in;

pub(crate) struct WrittenChunks {
    shape: Dims,
    chunk: Dims,
    grid: Dims,
    /// One for each chunk, in C order.
    bits: Vec<u64>,
    count: u64,
}

impl WrittenChunks {
    /// With none written yet.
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

    /// Marks the chunks that a box touches.
    pub(crate) fn add(&mut self, region: &[Range<u64>]) {
        let Some(region) = overlap(region, &whole(&self.shape)).filter(|_| !self.is_full()) else {
            return;
        };
        for cell in cells_in(&region, &self.chunk) {
            let place = linear(&cell, &self.grid);
            self.count += u64::from(!self.has(&cell));
            self.bits[(place / 64) as usize] |= 1 << (place % 64);
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.count == volume(&self.grid)
    }

    /// The share of the chunks that are written.
    pub(crate) fn share(&self) -> f64 {
        self.count as f64 / volume(&self.grid).max(1) as f64
    }

    pub(crate) fn has(&self, cell: &[u64]) -> bool {
        let place = linear(cell, &self.grid);
        self.bits[(place / 64) as usize] >> (place % 64) & 1 == 1
    }

    /// Whether a box touches a written chunk.
    pub(crate) fn touches(&self, region: &[Range<u64>]) -> bool {
        self.count > 0 && cells_in(region, &self.chunk).any(|cell| self.has(&cell))
    }
}
