//! Cuts a large array down to a *part* that is timed in its place, as `--sample` asks.
//!
//! The part is made of *bands*: evenly spaced ranges along one axis, which are put end to end. For
//! example, 80 of 800 rows are the rows 0..10, 100..110 and so on.
//!
//! A *source* is a reader of an array's values. A *line* is a row of a CSR matrix or a column of a
//! CSC matrix, and `major` is the axis along which the lines are numbered. `indptr` has the number
//! of stored values before each line.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, overlap};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::units::count;
use chunkbench_storage::array::copy_box;

use super::{DenseSource, Lines, Slab, SparseOutline, SparseSource, ValueSource};
use crate::Result;

/// The number of bands. Rows are often sorted by specimen or by time, so a single range would not
/// be typical.
const BANDS: u64 = 8;

/// Which part of an array is used: some ranges along one axis, and the start of every other axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Bands {
    /// The shape of the part.
    pub shape: Dims,
    /// The axis along which the bands lie.
    axis: usize,
    /// The range of each band along `axis`, in the whole array.
    ranges: Vec<Range<u64>>,
}

/// Chooses the shape of a part that holds about the fraction `share` of an array's values.
///
/// The axes are shortened in the order `axes`, until the part is small enough. `least` has the
/// minimum length of each axis, so the part may stay larger than was asked.
pub fn choose_part(shape: &[u64], share: f64, axes: &[usize], least: &[u64]) -> Dims {
    let mut part = Dims::from(shape);
    let most = volume(shape) as f64 * share;
    for &axis in axes {
        let fitting = most / volume(&part) as f64 * part[axis] as f64;
        part[axis] = (fitting as u64).max(least[axis]).clamp(1, part[axis]);
    }
    part
}

impl Bands {
    /// Makes a part of this `shape`, of an array of the shape `whole`. With `spread`, the first
    /// axis that is cut is drawn in bands from all along the array. Otherwise the part starts at
    /// the origin.
    pub fn new(whole: &[u64], shape: Dims, spread: bool) -> Self {
        let axis = (0..whole.len())
            .find(|&axis| shape[axis] < whole[axis])
            .unwrap_or(0);
        let len = shape[axis];
        let bands = if spread && len >= BANDS { BANDS } else { 1 };
        // Each band is followed by an equal share of what is left out.
        let skip = (whole[axis] - len) / bands;
        let mut ranges = Vec::new();
        for band in 0..bands {
            let start = len * band / bands;
            let end = len * (band + 1) / bands;
            let shift = skip * band;
            ranges.push(start + shift..end + shift);
        }
        Self {
            shape,
            axis,
            ranges,
        }
    }

    /// Describes the part for the user. `whole` is the shape of the array.
    pub fn describe(&self, whole: &[u64]) -> String {
        let cut = |axis: usize| {
            let part = count(self.shape[axis]);
            let all = count(whole[axis]);
            match self.ranges.len() {
                bands @ 2.. if axis == self.axis => {
                    format!("{part} of {all} along axis {axis}, in {bands} evenly spaced bands")
                }
                _ => format!("the first {part} of {all} along axis {axis}"),
            }
        };
        let cuts: Vec<String> = (0..whole.len())
            .filter(|&axis| self.shape[axis] < whole[axis])
            .map(cut)
            .collect();
        format!(
            "{} of {}: {}",
            join(&self.shape),
            join(whole),
            cuts.join("; ")
        )
    }

    /// Lists the bands along an axis. Each has its range in the part, and the shift to add to get
    /// its range in the whole array. Any axis but `self.axis` has one band, with no shift.
    fn along(&self, axis: usize) -> Vec<(Range<u64>, u64)> {
        if axis != self.axis {
            return vec![(0..self.shape[axis], 0)];
        }
        let mut bands = Vec::new();
        let mut start = 0;
        for range in &self.ranges {
            let end = start + range.end - range.start;
            bands.push((start..end, range.start - start));
            start = end;
        }
        bands
    }

    /// Returns a view of just this part of a source.
    pub fn cut_from(self, source: ValueSource) -> ValueSource {
        match source {
            ValueSource::Dense(inner) => {
                ValueSource::Dense(Arc::new(DensePart { inner, bands: self }))
            }
            ValueSource::Sparse(inner) => {
                let all = inner.pointers();
                let mut pointers = vec![0];
                let mut stored = 0;
                for (range, shift) in self.along(inner.major()) {
                    for line in range {
                        let line = (line + shift) as usize;
                        stored += all[line + 1] - all[line];
                        pointers.push(stored);
                    }
                }
                ValueSource::Sparse(Arc::new(SparsePart {
                    inner,
                    bands: self,
                    pointers,
                }))
            }
        }
    }
}

/// A part of the dense array `inner`.
struct DensePart {
    inner: Arc<dyn DenseSource>,
    bands: Bands,
}

impl DenseSource for DensePart {
    fn shape(&self) -> &[u64] {
        &self.bands.shape
    }

    fn dtype(&self) -> Dtype {
        self.inner.dtype()
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        self.inner
            .read_unit()
            .iter()
            .zip(self.shape())
            .map(|(&length, &edge)| length.min(edge))
            .collect()
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let axis = self.bands.axis;
        for (range, shift) in self.bands.along(axis) {
            let mut band: Region = region.into();
            band[axis] = range;
            let Some(shared) = overlap(region, &band) else {
                continue;
            };
            let mut in_array = shared.clone();
            in_array[axis] = shared[axis].start + shift..shared[axis].end + shift;
            let mut slab = Slab::new(shared, self.dtype());
            self.inner.read(&in_array, &mut slab.bytes)?;
            copy_box(self.dtype(), (&slab.bytes, &slab.region), (out, region));
        }
        Ok(())
    }
}

/// A part of the sparse matrix `inner`.
struct SparsePart {
    inner: Arc<dyn SparseSource>,
    bands: Bands,
    /// The part's `indptr`. It counts all values of each row of CSR or column of CSC. If the other
    /// axis is cut too, the part has fewer values than this.
    pointers: Vec<u64>,
}

impl SparseSource for SparsePart {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.bands.shape,
            pointers: &self.pointers,
            ..self.inner.outline()
        }
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let size = self.dtype().size();
        let across = self.bands.along(1 - self.major());
        let mut out = Lines::default();
        for (range, shift) in self.bands.along(self.major()) {
            let start = range.start.max(lines.start);
            let end = range.end.min(lines.end);
            if start >= end {
                continue;
            }
            let whole_lines = self.inner.lines(start + shift..end + shift)?;
            for (indices, values) in whole_lines.iter(self.dtype()) {
                for (kept, shift) in &across {
                    // The line's values `from..to` are those whose indices lie in this band.
                    let [from, to] = [kept.start, kept.end].map(|edge| {
                        indices.partition_point(|&index| u64::from(index) < edge + shift)
                    });
                    out.indices
                        .extend(indices[from..to].iter().map(|index| index - *shift as u32));
                    out.data.extend(&values[from * size..to * size]);
                }
                out.ends.push(out.indices.len());
            }
        }
        Ok(out)
    }
}
