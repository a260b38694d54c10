//! A part of a large array, in place of all of it.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, overlap};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::units::count;
use chunkbench_storage::array::copy_box;

use super::{DenseSource, Lines, Slab, Source, SparseSource};
use crate::Result;

/// Rows are often sorted by sample or by time, so a part is taken from this many places.
const BANDS: u64 = 8;

/// The part that is used: `shape` from the start of each axis, but along `axis` these ranges.
#[derive(Clone, Debug, PartialEq)]
pub struct Bands {
    pub shape: Dims,
    axis: usize,
    ranges: Vec<Range<u64>>,
}

/// The shape of a part with about `share` of the values. Axes are cut in the order `axes`, each
/// no further than to `least`.
pub fn choose_part(shape: &[u64], share: f64, axes: &[usize], least: &[u64]) -> Dims {
    let (mut part, most) = (Dims::from(shape), volume(shape) as f64 * share);
    for &axis in axes {
        let fitting = most / volume(&part) as f64 * part[axis] as f64;
        part[axis] = (fitting as u64).max(least[axis]).clamp(1, part[axis]);
    }
    part
}

impl Bands {
    /// A part of this shape. With `spread`, its first cut axis is drawn from all along the array.
    pub fn new(whole: &[u64], shape: Dims, spread: bool) -> Self {
        let axis = (0..whole.len())
            .find(|&axis| shape[axis] < whole[axis])
            .unwrap_or(0);
        let (bands, len) = (
            if spread && shape[axis] >= BANDS {
                BANDS
            } else {
                1
            },
            shape[axis],
        );
        // Each band is followed by an equal share of what is left out.
        let skip = (whole[axis] - len) / bands;
        let ranges = (0..bands)
            .map(|band| len * band / bands + skip * band..len * (band + 1) / bands + skip * band)
            .collect();
        Self {
            shape,
            axis,
            ranges,
        }
    }

    pub fn describe(&self, whole: &[u64]) -> String {
        let cut = |axis: usize| {
            let (part, all) = (count(self.shape[axis]), count(whole[axis]));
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

    /// Each band along an axis: its coordinates in the part, and how far on it lies in the array.
    fn along(&self, axis: usize) -> Vec<(Range<u64>, u64)> {
        if axis != self.axis {
            return vec![(0..self.shape[axis], 0)];
        }
        let bands = self.ranges.iter().scan(0, |end, range| {
            let start = std::mem::replace(end, *end + range.end - range.start);
            Some((start..*end, range.start - start))
        });
        bands.collect()
    }

    pub fn of(self, source: Source) -> Source {
        match source {
            Source::Dense(inner) => Source::Dense(Arc::new(DensePart { inner, bands: self })),
            Source::Sparse(inner) => {
                let (major, all) = (inner.major(), inner.pointers());
                let lines = self
                    .along(major)
                    .into_iter()
                    .flat_map(|(range, shift)| range.map(move |line| (line + shift) as usize));
                let mut pointers = vec![0];
                lines.for_each(|line| {
                    pointers.push(pointers[pointers.len() - 1] + all[line + 1] - all[line])
                });
                Source::Sparse(Arc::new(SparsePart {
                    inner,
                    bands: self,
                    pointers,
                }))
            }
        }
    }
}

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

    fn grain(&self) -> Dims {
        self.inner
            .grain()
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
            let (mut real, mut slab) = (shared.clone(), Slab::new(shared, self.dtype()));
            real[axis] = real[axis].start + shift..real[axis].end + shift;
            self.inner.read(&real, &mut slab.bytes)?;
            copy_box(self.dtype(), (&slab.bytes, &slab.region), (out, region));
        }
        Ok(())
    }
}

struct SparsePart {
    inner: Arc<dyn SparseSource>,
    bands: Bands,
    pointers: Vec<u64>,
}

impl SparseSource for SparsePart {
    fn shape(&self) -> &[u64] {
        &self.bands.shape
    }

    fn dtype(&self) -> Dtype {
        self.inner.dtype()
    }

    fn major(&self) -> usize {
        self.inner.major()
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let (size, across, mut out) = (
            self.dtype().size(),
            self.bands.along(1 - self.major()),
            Lines::default(),
        );
        for (range, shift) in self.bands.along(self.major()) {
            let (start, end) = (range.start.max(lines.start), range.end.min(lines.end));
            if start >= end {
                continue;
            }
            for (indices, values) in self
                .inner
                .lines(start + shift..end + shift)?
                .iter(self.dtype())
            {
                for (kept, shift) in &across {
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
