//! Finds the chunk shapes that deserve a closer look.
//!
//! Each axis has a short list of possible lengths. Shapes are drawn from those at random, and the
//! best by predicted time are then improved by hill climbing. A shape is known by its **places**:
//! for each axis, the index of its length in that list.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{grid_shape, unravel};
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNKS};
use chunkbench_model::random::Random;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::{KIB, MIB};
use chunkbench_model::workload::Workload;
use rayon::iter::{IntoParallelRefIterator, ParallelExtend, ParallelIterator};

use super::cost_model::{CostModel, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::space::MAX_SHARD_CHUNKS;
use crate::Result;
use crate::measure::trials::Candidate;

/// The uncompressed sizes that a chunk may have.
const CHUNK_BYTES: RangeInclusive<u64> = 4 * KIB..=64 * MIB;
/// The most shapes that are drawn at random.
const DRAWN: usize = 2000;
/// How many get a prediction between two looks at the clock.
const PRICED_AT_ONCE: usize = 100;
/// The most steps of hill climbing.
const CLIMBS: usize = 8;
/// How many of the best shapes have their neighbours tried in each step.
const CLIMBERS: usize = 4;
/// How many of the overall best shapes are kept.
const BEST: usize = 60;
/// How many are kept of each size, for each workload alone, and for the cost.
const BEST_OF_EACH: usize = 2;
/// An axis is searched for divisors up to this.
const LARGEST_DIVISOR: u64 = 1 << 14;

/// The lengths that a chunk may have along an axis: powers of two, the whole axis and even parts of it, and what fits a window.
fn lengths(edge: u64, windows: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut all: BTreeSet<u64> = (0..=edge.ilog2())
        .map(|power| 1 << power)
        .chain((1..=4).map(|parts| edge.div_ceil(parts)))
        .collect();
    all.extend(
        windows.flat_map(|window| [2 * window, window, window.div_ceil(2), window.div_ceil(4)]),
    );
    // Of the divisors between two powers of two, the one nearest to their middle.
    let divisors = (1..=LARGEST_DIVISOR.min(edge))
        .filter(|&small| edge.is_multiple_of(small))
        .flat_map(|small| [small, edge / small]);
    let mut by_power: HashMap<u32, u64> = HashMap::new();
    for divisor in divisors.filter(|divisor| !divisor.is_power_of_two()) {
        let distance = |length: u64| (length as f64).log2().fract().mul_add(2.0, -1.0).abs();
        let kept = by_power.entry(divisor.ilog2()).or_insert(divisor);
        *kept = if distance(divisor) < distance(*kept) {
            divisor
        } else {
            *kept
        };
    }
    all.into_iter()
        .chain(by_power.into_values())
        .filter(|&length| length <= edge)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// The chunks that the flags give for an encoding, if they give any.
fn given(problem: &Problem, format: FormatName, encoding: Encoding) -> Result<Vec<Option<Dims>>> {
    let flags = &problem.spec.layouts;
    if encoding != Encoding::Dense {
        return Ok(flags
            .sparse_chunks
            .iter()
            .map(|length| length.map(|length| Dims::from_elem(length, 1)))
            .collect());
    }
    flags
        .chunks
        .iter()
        .map(|chunks| {
            chunks
                .as_ref()
                .map_or(Ok(None), |chunks| problem.resolve_chunks(chunks, format))
        })
        .collect()
}

/// A shape, by the place of its length on each axis, and what is predicted of it.
type Priced = (Dims, Prediction);

/// The possible lengths of a chunk along each axis.
struct Shapes<'a> {
    problem: &'a Problem<'a>,
    lengths: Vec<Vec<u64>>,
    /// The smallest chunk size, which is smaller than usual only for a tiny array.
    least_bytes: u64,
}

impl Shapes<'_> {
    /// The lengths of the shape at these places.
    fn chunk(&self, places: &[u64]) -> Dims {
        places
            .iter()
            .zip(&self.lengths)
            .map(|(&place, lengths)| lengths[place as usize])
            .collect()
    }

    /// Whether a shape has an allowed size.
    fn fits(&self, places: &[u64]) -> bool {
        (self.least_bytes..=*CHUNK_BYTES.end())
            .contains(&self.problem.setup.dtype.bytes(volume(&self.chunk(places))))
    }

    /// Random shapes of an allowed size.
    fn drawn(&self) -> Vec<Dims> {
        let counts: Dims = self
            .lengths
            .iter()
            .map(|lengths| lengths.len() as u64)
            .collect();
        let mut random = Random::new(self.problem.spec.workloads.params.seed, "chunk shapes");
        let mut all = random.distinct(DRAWN as u64 * 10, volume(&counts));
        random.shuffle(&mut all);
        let fitting = all
            .into_iter()
            .map(|place| unravel(place, &counts))
            .filter(|places| self.fits(places));
        // With very many axes, chance alone finds no shape of a fitting size.
        let mut in_order = Dims::from_elem(0, counts.len());
        for axis in (0..counts.len()).rev() {
            while !self.fits(&in_order) && in_order[axis] + 1 < counts[axis] {
                in_order[axis] += 1;
            }
        }
        [in_order].into_iter().chain(fitting.take(DRAWN)).collect()
    }

    /// The shapes that are a step or two longer or shorter on one axis, or that trade one axis against another.
    fn neighbours(&self, places: &Dims) -> Vec<Dims> {
        let moved = |places: &Dims, axis: usize, by: i64| {
            let mut moved = places.clone();
            moved[axis] = places[axis]
                .saturating_add_signed(by)
                .min(self.lengths[axis].len() as u64 - 1);
            moved
        };
        let mut all = Vec::new();
        for axis in 0..places.len() {
            all.extend([-2, -1, 1, 2].map(|by| moved(places, axis, by)));
            for other in (0..places.len()).filter(|&other| other != axis) {
                all.extend([1, 2].map(|by| moved(&moved(places, axis, by), other, -by)));
            }
        }
        all.retain(|places| self.fits(places));
        all
    }
}

/// The `count` best shapes by each figure: the overall time, the cost if that is the goal, and each workload's time.
fn leaders<'p>(
    problem: &Problem,
    priced: &'p [Priced],
    count: impl Fn(usize) -> usize,
) -> Vec<&'p Dims> {
    let several = if problem.setup.workloads.len() > 1 {
        problem.setup.workloads.len()
    } else {
        0
    };
    let figure = |kind: usize, predicted: &Prediction| match kind {
        0 => predicted.overall,
        1 => {
            predicted.overall
                * if problem.is_for_cost() {
                    predicted.dollars
                } else {
                    1.0
                }
        }
        workload => predicted.seconds[workload - 2],
    };
    let best = |kind: usize| {
        let mut all: Vec<&Priced> = priced.iter().collect();
        all.sort_by(|a, b| figure(kind, &a.1).total_cmp(&figure(kind, &b.1)));
        all.into_iter().take(count(kind)).map(|(places, _)| places)
    };
    (0..2 + several).flat_map(best).collect()
}

/// The chunks to price closely, best first: those that were given, or else the best overall, and the
/// best few of every size, since what a chunk costs in the user's reader is the least certain price.
pub(super) fn promising(
    problem: &Problem,
    model: &CostModel,
    limits: &Limits,
    plain: &Layout,
    until_s: f64,
) -> Result<Vec<Option<Dims>>> {
    let (given, stored, is_dense) = (
        given(problem, plain.format, plain.encoding)?,
        problem.setup.stored_shape(plain.encoding),
        plain.encoding == Encoding::Dense,
    );
    if !given.is_empty() {
        return Ok(given);
    }
    let boxes = problem
        .setup
        .workloads
        .iter()
        .filter_map(|read| match &read.workload {
            Workload::Window(size, _) | Workload::Tile(size, _) | Workload::Sweep(_, size, _) => {
                size.clip(&problem.setup.shape).ok()
            }
            _ => None,
        });
    let boxes: Vec<Dims> = boxes.collect();
    let along = |axis: usize| {
        let all = lengths(
            stored[axis],
            boxes.iter().filter(|_| is_dense).map(|size| size[axis]),
        );
        // The number of a sparse matrix's stored values has no meaning, so neither have its divisors.
        all.into_iter()
            .filter(|&length| is_dense || length.is_power_of_two() || length == stored[axis])
            .collect()
    };
    let least_bytes = problem
        .setup
        .dtype
        .bytes(volume(&stored))
        .min(*CHUNK_BYTES.start());
    let shapes = Shapes {
        problem,
        lengths: (0..stored.len()).map(along).collect(),
        least_bytes,
    };
    let most = match plain.format {
        format if format.features().one_file => MAX_CHUNKS / 4,
        format if format.features().shards => limits.objects.saturating_mul(MAX_SHARD_CHUNKS),
        _ => limits.objects,
    };
    let price = |places: &Dims| {
        let layout = Layout {
            chunks: Some(shapes.chunk(places)),
            ..plain.clone()
        };
        let count = volume(&grid_shape(&stored, &shapes.chunk(places)));
        // Too many chunks come last, the fewest first.
        let hopeless = || Prediction {
            seconds: vec![f64::MAX; problem.setup.workloads.len()],
            overall: 1e9 * count as f64,
            dollars: 1e9,
        };
        (
            places.clone(),
            if count > most {
                hopeless()
            } else {
                model.predict(
                    &Candidate {
                        layout,
                        read_chunks: None,
                    },
                    0,
                )
            },
        )
    };

    let (drawn, mut priced) = (shapes.drawn(), Vec::<Priced>::new());
    let halfway_s = problem.setup.spent_s().midpoint(until_s);
    for some in drawn.chunks(PRICED_AT_ONCE) {
        problem.spec.stop.check()?;
        priced.par_extend(some.par_iter().map(price));
        if problem.setup.spent_s() > halfway_s {
            break;
        }
    }
    let mut seen: HashSet<Dims> = priced.iter().map(|(places, _)| places.clone()).collect();
    for _ in (0..CLIMBS).take_while(|&climb| climb < 2 || problem.setup.spent_s() < until_s) {
        problem.spec.stop.check()?;
        let climbers = leaders(
            problem,
            &priced,
            |kind| if kind == 0 { CLIMBERS } else { 1 },
        );
        let near = climbers
            .into_iter()
            .flat_map(|places| shapes.neighbours(places));
        let near: Vec<Dims> = near.filter(|places| seen.insert(places.clone())).collect();
        priced.par_extend(near.par_iter().map(price));
    }

    priced.sort_by(|a, b| a.1.overall.total_cmp(&b.1.overall));
    let mut per_size = HashMap::new();
    let of_each_size = priced.iter().map(|(places, _)| places).filter(|places| {
        let taken: &mut usize = per_size
            .entry(volume(&shapes.chunk(places)).ilog2())
            .or_default();
        *taken += 1;
        *taken <= BEST_OF_EACH
    });
    let best = leaders(problem, &priced, |kind| {
        if kind == 0 || (kind == 1 && problem.is_for_cost()) {
            BEST
        } else {
            0
        }
    });
    let kept = leaders(problem, &priced, |_| BEST_OF_EACH)
        .into_iter()
        .chain(of_each_size)
        .chain(best);
    seen.clear();
    let kept = kept
        .filter(|&places| seen.insert(places.clone()))
        .map(|places| Some(shapes.chunk(places)));
    Ok(is_dense.then_some(None).into_iter().chain(kept).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_divide_the_axis_or_fit_a_window() {
        assert_eq!(
            lengths(360, [].into_iter()),
            [
                1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 45, 64, 90, 120, 128, 180, 256, 360
            ]
        );
        assert_eq!(
            lengths(101, [22].into_iter()),
            [1, 2, 4, 6, 8, 11, 16, 22, 26, 32, 34, 44, 51, 64, 101]
        );
    }
}
