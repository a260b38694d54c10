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
/// The cost model's lowest effort, which keeps thousands of predictions quick.
const LEAST_EFFORT: u64 = 0;

/// Returns the lengths that a chunk may have along an axis: powers of two, the whole axis and even
/// parts of it, and what fits a window.
fn possible_lengths(edge: u64, windows: impl Iterator<Item = u64>) -> Vec<u64> {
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

/// Returns the chunks that the flags give for an encoding, if they give any.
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

/// The possible lengths of a chunk along each axis.
struct Shapes<'a> {
    problem: &'a Problem<'a>,
    lengths: Vec<Vec<u64>>,
    /// The smallest chunk size, which is smaller than usual only for a tiny array.
    least_bytes: u64,
}

impl<'a> Shapes<'a> {
    fn new(problem: &'a Problem, encoding: Encoding) -> Self {
        let setup = &problem.setup;
        let stored_shape = setup.stored_shape(encoding);
        let mut windows = Vec::new();
        for each in &setup.workloads {
            if let Workload::Window(size, _)
            | Workload::Tile(size, _)
            | Workload::Sweep(_, size, _) = &each.workload
            {
                windows.extend(size.clip(&setup.shape).ok());
            }
        }
        let along = |(axis, &edge): (usize, &u64)| {
            if encoding == Encoding::Dense {
                return possible_lengths(edge, windows.iter().map(|window| window[axis]));
            }
            // The number of a sparse matrix's stored values has no meaning, so neither have its
            // divisors.
            let mut all = possible_lengths(edge, std::iter::empty());
            all.retain(|&length| length.is_power_of_two() || length == edge);
            all
        };
        Self {
            problem,
            lengths: stored_shape.iter().enumerate().map(along).collect(),
            least_bytes: setup
                .dtype
                .bytes(volume(&stored_shape))
                .min(*CHUNK_BYTES.start()),
        }
    }

    /// Returns the lengths of the shape at these places.
    fn chunk(&self, places: &[u64]) -> Dims {
        places
            .iter()
            .zip(&self.lengths)
            .map(|(&place, lengths)| lengths[place as usize])
            .collect()
    }

    /// Returns whether a shape has an allowed size.
    fn fits(&self, places: &[u64]) -> bool {
        (self.least_bytes..=*CHUNK_BYTES.end())
            .contains(&self.problem.setup.dtype.bytes(volume(&self.chunk(places))))
    }

    /// Returns random shapes of an allowed size.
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

    /// Returns the shapes that are a step or two longer or shorter on one axis, or that trade one
    /// axis against another.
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

/// Returns the `count` shapes with the lowest score, the best first.
fn best_by(
    priced: &[(Dims, Prediction)],
    count: usize,
    score: impl Fn(&Prediction) -> f64,
) -> Vec<&Dims> {
    let mut all: Vec<&(Dims, Prediction)> = priced.iter().collect();
    all.sort_by(|(_, a), (_, b)| score(a).total_cmp(&score(b)));
    all.into_iter()
        .take(count)
        .map(|(places, _)| places)
        .collect()
}

/// Returns the best shapes by three measures, possibly with repeats. It takes `fastest` shapes by
/// overall time. If cost is the goal, it adds `cheapest` shapes by time and price. If there are
/// several workloads, it adds `each` shapes for every one.
fn best_shapes<'p>(
    problem: &Problem,
    priced: &'p [(Dims, Prediction)],
    fastest: usize,
    cheapest: usize,
    each: usize,
) -> Vec<&'p Dims> {
    let mut leaders = best_by(priced, fastest, |predicted| predicted.overall);
    if problem.is_for_cost() {
        leaders.extend(best_by(priced, cheapest, |predicted| {
            predicted.overall * predicted.dollars
        }));
    }
    let workloads = problem.setup.workloads.len();
    if workloads > 1 {
        for workload in 0..workloads {
            leaders.extend(best_by(priced, each, |predicted| {
                predicted.seconds[workload]
            }));
        }
    }
    leaders
}

/// Returns the chunk shapes to look at closely, for layouts like `plain`. `None` is contiguous
/// storage. Shapes that the flags give are returned as they are. Otherwise the search runs until
/// the moment `until_s`. It also keeps the best few of every size, since the cost of a chunk in the
/// reader is the least certain price.
pub(super) fn promising(
    problem: &Problem,
    model: &CostModel,
    limits: &Limits,
    plain: &Layout,
    until_s: f64,
) -> Result<Vec<Option<Dims>>> {
    let given = given(problem, plain.format, plain.encoding)?;
    if !given.is_empty() {
        return Ok(given);
    }
    let setup = &problem.setup;
    let shapes = Shapes::new(problem, plain.encoding);
    let stored_shape = setup.stored_shape(plain.encoding);
    let features = plain.format.features();
    let max_chunks = if features.one_file {
        MAX_CHUNKS / 4
    } else if features.shards {
        limits.objects.saturating_mul(MAX_SHARD_CHUNKS)
    } else {
        limits.objects
    };
    let price = |places: &Dims| {
        let chunk = shapes.chunk(places);
        let chunks = volume(&grid_shape(&stored_shape, &chunk));
        let predicted = if chunks > max_chunks {
            // Shapes with too many chunks come last, the fewest first.
            Prediction {
                seconds: vec![f64::MAX; setup.workloads.len()],
                overall: 1e9 * chunks as f64,
                dollars: 1e9,
            }
        } else {
            model.predict(
                &Candidate::from(Layout {
                    chunks: Some(chunk),
                    ..plain.clone()
                }),
                LEAST_EFFORT,
            )
        };
        (places.clone(), predicted)
    };

    let drawn = shapes.drawn();
    let mut priced: Vec<(Dims, Prediction)> = Vec::new();
    let halfway_s = setup.spent_s().midpoint(until_s);
    for some in drawn.chunks(PRICED_AT_ONCE) {
        setup.stop.check()?;
        priced.par_extend(some.par_iter().map(price));
        if setup.spent_s() > halfway_s {
            break;
        }
    }
    let mut seen: HashSet<Dims> = priced.iter().map(|(places, _)| places.clone()).collect();
    for climb in 0..CLIMBS {
        if climb >= 2 && setup.spent_s() >= until_s {
            break;
        }
        setup.stop.check()?;
        let climbers = best_shapes(problem, &priced, CLIMBERS, 1, 1);
        let mut neighbours: Vec<Dims> = climbers
            .into_iter()
            .flat_map(|places| shapes.neighbours(places))
            .collect();
        neighbours.retain(|places| seen.insert(places.clone()));
        priced.par_extend(neighbours.par_iter().map(price));
    }

    priced.sort_by(|(_, a), (_, b)| a.overall.total_cmp(&b.overall));
    let mut kept = best_shapes(problem, &priced, BEST_OF_EACH, BEST_OF_EACH, BEST_OF_EACH);
    let mut kept_of_size: HashMap<u32, usize> = HashMap::new();
    for (places, _) in &priced {
        let count = kept_of_size
            .entry(volume(&shapes.chunk(places)).ilog2())
            .or_default();
        if *count < BEST_OF_EACH {
            *count += 1;
            kept.push(places);
        }
    }
    kept.extend(best_shapes(problem, &priced, BEST, BEST, 0));

    // A dense array may also be contiguous.
    let mut chunks = if plain.encoding == Encoding::Dense {
        vec![None]
    } else {
        Vec::new()
    };
    for places in kept {
        let chunk = Some(shapes.chunk(places));
        if !chunks.contains(&chunk) {
            chunks.push(chunk);
        }
    }
    Ok(chunks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_divide_the_axis_or_fit_a_window() {
        assert_eq!(
            possible_lengths(360, [].into_iter()),
            [
                1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 45, 64, 90, 120, 128, 180, 256, 360
            ]
        );
        assert_eq!(
            possible_lengths(101, [22].into_iter()),
            [1, 2, 4, 6, 8, 11, 16, 22, 26, 32, 34, 44, 51, 64, 101]
        );
    }
}
