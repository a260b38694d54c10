//! Generates synthetic values, dense or sparse, for benchmarks without an input file. Each value is
//! a function of the seed and its position, so any part can be made alone.
//!
//! A *source* is a reader of an array's values, and a *box* is a range of indices along each axis.
//! A sparse matrix is made as CSR, whose *lines* are its rows.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::enum_of_words;
use chunkbench_model::grid::{extent, linear, unravel};
use chunkbench_model::random::{Random, hash, unit};
use chunkbench_model::shape::Dims;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::vectorised;
use chunkbench_storage::workspace::Workspace;
use rayon::ThreadPool;
use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};
use rayon::slice::ParallelSliceMut;

use super::{DenseSource, Lines, SparseOutline, SparseSource, ValueSource};
use crate::{Error, Result};

/// How many values one parallel task generates.
const TASK_VALUES: usize = 1 << 15;
/// How unequal the rows of a sparse matrix are: the standard deviation of the logarithm of their
/// lengths.
const ROW_SPREAD: f64 = 0.5;

/// The cumulative distribution of a Poisson count with mean 1: entry `n` is the chance of a count
/// of at most `n`. Each chance is multiplied by 2^32, so that it can be compared with 32 random
/// bits.
const POISSON: [u32; 12] = {
    let mut table = [0; 12];
    let mut term = 1.0 / std::f64::consts::E;
    let mut total = 0.0;
    let mut count = 0;
    while count < table.len() {
        total += term;
        table[count] = (total * 4_294_967_296.0) as u32;
        count += 1;
        term /= count as f64;
    }
    table
};

enum_of_words! {
    /// What generated values look like: small counts, a smooth field with noise, or uniform noise.
    pub Pattern, "kind of data" {
        Poisson = "poisson",
        Smooth = "smooth",
        Random = "random",
    }
}

/// A dense array whose values are computed as they are read.
struct Generator {
    shape: Dims,
    dtype: Dtype,
    pattern: Pattern,
    seed: u64,
    pool: Arc<ThreadPool>,
}

/// Returns a source of generated values. With a `density`, which is the fraction of values that are
/// stored, the source is a CSR matrix.
pub fn generate(
    shape: &[u64],
    dtype: Dtype,
    pattern: Pattern,
    density: Option<f64>,
    seed: u64,
    workspace: &Workspace,
) -> Result<ValueSource> {
    let seed = Random::new(seed, "values").bits();
    let generator = Generator {
        shape: shape.into(),
        dtype,
        pattern,
        seed,
        pool: workspace.pool.clone(),
    };
    let Some(density) = density else {
        return Ok(ValueSource::Dense(Arc::new(generator)));
    };
    let &[rows @ ..=MAX_LENGTH, columns @ ..=MAX_LENGTH] = shape else {
        return Err(Error::invalid(format!(
            "a sparse matrix needs two axes, of at most {MAX_LENGTH} each"
        ))
        .with_fix("change --shape, or leave out --density"));
    };
    // The number of values in a row is log-normal around the mean. A row cannot have more values
    // than columns, so the spread is limited: a row must be at least 3 standard deviations above
    // the median to be full.
    let spread = ROW_SPREAD.min(-density.ln() / 3.0);
    let mut random = Random::new(seed, "rows");
    let mut pointers = vec![0];
    for row in 0..rows as usize {
        // The sum of four uniform numbers is close to normal. Its variance is 1/3, so the square
        // root of 3 scales it to a variance of 1.
        let normal = (0..4).map(|_| unit(random.bits()) - 0.5).sum::<f64>() * 3f64.sqrt();
        // Subtracting half the variance gives the factor a mean of 1.
        let factor = (spread * normal - spread * spread / 2.0).exp();
        // The added fraction rounds the length up or down at random.
        let length = density * columns as f64 * factor + unit(random.bits());
        pointers.push(pointers[row] + (length as u64).min(columns));
    }
    Ok(ValueSource::Sparse(Arc::new(SparseGenerator {
        generator,
        pointers,
    })))
}

/// Turns random bits into a Poisson count with mean 1. The count is how many entries of [`POISSON`]
/// the high 32 bits reach.
#[inline]
fn poisson(bits: u64) -> u32 {
    POISSON
        .iter()
        .map(|&bound| u32::from((bits >> 32) as u32 >= bound))
        .sum()
}

vectorised! {
    /// Fills `out` with consecutive values along the last axis. `position` is that of the first
    /// value in the whole array, in C order.
    ///
    /// A smooth value is the sum of one wave for each axis. `waves` has the last axis's wave for
    /// each value, and `level` is the sum of the other axes' waves.
    fn fill<T: Element>(
        generator: &Generator,
        position: u64,
        level: f64,
        waves: &[f64],
        out: &mut [u8]
    ) {
        let seed = generator.seed;
        let random_limit = generator.random_limit();
        let slots = T::raw_mut(out).iter_mut().enumerate();
        let slots = slots.map(|(at, out)| (out, hash(seed, position + at as u64)));
        // Each pattern has a loop of its own, so that the compiler can vectorise it.
        match generator.pattern {
            Pattern::Poisson => slots.for_each(|(out, bits)| {
                *out = T::from_f64(poisson(bits).into()).to_raw();
            }),
            Pattern::Random => slots.for_each(|(out, bits)| {
                *out = T::from_f64(unit(bits) * random_limit).to_raw();
            }),
            // Like a measured field, a smooth value has few digits, with noise in the last ones. It
            // is a multiple of 1/64, and the top 3 random bits add 0 to 7 such steps.
            Pattern::Smooth => slots.zip(waves).for_each(|((out, bits), wave)| {
                let sixty_fourths = ((level + wave) * 64.0) as i32 + (bits >> 61) as i32;
                *out = T::from_f64(f64::from(sixty_fourths) / 64.0).to_raw();
            }),
        }
    }
}

impl Generator {
    /// Returns the upper bound of the values of [`Pattern::Random`]: 1 for floats, and otherwise
    /// the type's largest integer. Values are computed as `f64`, so at most 53 bits are used.
    fn random_limit(&self) -> f64 {
        let bits = 8 * self.dtype.size() as i32 - i32::from(self.dtype.kind() == 'i');
        if self.dtype.kind() == 'f' {
            1.0
        } else {
            2f64.powi(bits.min(53)) - 1.0
        }
    }

    /// Returns what one axis adds to a smooth value at this coordinate. The sum over all axes lies
    /// between 10 and 110.
    ///
    /// The wave is a constant 60, plus a slow sine of height 40 and a fast sine of height 10.
    /// Dividing by 211 and by 23 sets their wavelengths, and the seed sets their phase.
    fn wave(&self, axis: usize, coordinate: u64) -> f64 {
        let x = coordinate as f64;
        let phase = unit(hash(!self.seed, axis as u64)) * std::f64::consts::TAU;
        let slow = 40.0 * (x / 211.0 + phase).sin();
        let fast = 10.0 * (x / 23.0 + 2.0 * phase).sin();
        (60.0 + slow + fast) / self.shape.len() as f64
    }
}

impl DenseSource for Generator {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let lengths = extent(region);
        let size = self.dtype.size();
        let last = region.len() - 1;
        // For smooth data, each axis's share of the field at each of the box's coordinates.
        let mut waves: Vec<Vec<f64>> = vec![Vec::new(); region.len()];
        if self.pattern == Pattern::Smooth {
            for (axis, range) in region.iter().enumerate() {
                waves[axis] = range.clone().map(|at| self.wave(axis, at)).collect();
            }
        }
        // A task fills its share of `out` in runs along the last axis.
        let fill_task = |(task, mut out): (usize, &mut [u8])| {
            let mut done = (task * TASK_VALUES) as u64;
            while !out.is_empty() {
                let index = unravel(done, &lengths);
                let count = ((lengths[last] - index[last]) as usize).min(out.len() / size);
                let in_array: Dims = index
                    .iter()
                    .zip(region)
                    .map(|(at, range)| range.start + at)
                    .collect();
                let position = linear(&in_array, &self.shape);
                let level = (0..last)
                    .filter_map(|axis| waves[axis].get(index[axis] as usize))
                    .sum();
                let last_waves = waves[last].get(index[last] as usize..).unwrap_or_default();
                let (run, rest) = out.split_at_mut(count * size);
                with_type!(self.dtype, T => fill::<T>(self, position, level, last_waves, run));
                out = rest;
                done += count as u64;
            }
        };
        let tasks = out.par_chunks_mut(TASK_VALUES * size).enumerate();
        self.pool.install(|| tasks.for_each(fill_task));
        Ok(())
    }
}

/// A CSR matrix whose rows are computed as they are read. Only the lengths of the rows are drawn
/// beforehand.
struct SparseGenerator {
    /// The matrix's shape, type, pattern and seed.
    generator: Generator,
    /// The number of stored values before each row, and after the last.
    pointers: Vec<u64>,
}

impl SparseGenerator {
    /// Appends one row to `lines`. The columns are cut into as many equal ranges (strata) as the
    /// row has values, and each gets one value. So the indices are sorted and distinct.
    fn add_row<T: Element>(&self, row: u64, lines: &mut Lines) {
        let generator = &self.generator;
        let start = self.pointers[row as usize];
        let end = self.pointers[row as usize + 1];
        let width = generator.shape[1] as f64 / (end - start) as f64;
        let random_limit = generator.random_limit();
        let edge = |stratum: u64| ((stratum as f64 * width) as u64).min(generator.shape[1]);
        let first = lines.data.len();
        lines
            .data
            .resize(first + (end - start) as usize * T::SIZE, 0);
        for (stratum, out) in (0..).zip(T::raw_mut(&mut lines.data[first..])) {
            let bits = hash(generator.seed, start + stratum);
            // The low 32 bits choose one of the stratum's columns.
            let choices = edge(stratum + 1) - edge(stratum);
            let column = edge(stratum) + (((bits & 0xFFFF_FFFF) * choices) >> 32);
            // A stored value should not be zero, so counts start at 1 and the uniform noise
            // excludes 0. Smooth values are rounded to multiples of 1/64.
            let value = match generator.pattern {
                Pattern::Poisson => f64::from(1 + poisson(bits)),
                Pattern::Random => (1.0 - unit(bits)) * random_limit,
                Pattern::Smooth => {
                    ((generator.wave(0, row) + generator.wave(1, column)) * 64.0).round() / 64.0
                }
            };
            lines.indices.push(column as u32);
            *out = T::from_f64(value).to_raw();
        }
        lines.ends.push(lines.indices.len());
    }
}

impl SparseSource for SparseGenerator {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.generator.shape,
            dtype: self.generator.dtype,
            major: 0,
            pointers: &self.pointers,
        }
    }

    /// Reads a range of lines.
    fn lines(&self, rows: Range<u64>) -> Result<Lines> {
        let parts = rows.into_par_iter().fold(Lines::default, |mut lines, row| {
            with_type!(self.dtype(), T => self.add_row::<T>(row, &mut lines));
            lines
        });
        let mut all = Lines::default();
        let parts: Vec<Lines> = self.generator.pool.install(|| parts.collect());
        for part in parts {
            all.append(part);
        }
        Ok(all)
    }
}
