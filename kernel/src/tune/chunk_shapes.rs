//! Finds the chunk shapes that are predicted to be fast, so that the search need combine only those
//! with codecs and shards.
//!
//! Each axis has a short list of possible lengths. Shapes are drawn from those at random, and the
//! best are then improved by hill climbing: trying similar shapes, and going on from the best
//! again. A shape is known by its **places**: for each axis, the index of its length in that axis's
//! list. If both lists are `[1, 2, 4, 8]`, the places `[3, 1]` mean a chunk of 8 by 2.
//!
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - To **price** a layout is to predict its time with the `CostModel`, without writing it.

use std::collections::{BTreeSet, HashMap, HashSet};

use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{grid_shape, unravel};
use chunkbench_model::layout::{Encoding, Layout, MAX_CHUNKS};
use chunkbench_model::random::Random;
use chunkbench_model::record::Goal;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::Workload;
use rayon::iter::{IntoParallelRefIterator, ParallelExtend, ParallelIterator};

use super::chunk_sizes::at_quick_level;
use super::cost_model::{CostModel, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::rules::{
    BEST_OF_EACH, BEST_SHAPES, CHUNK_BYTES, CLIMBERS, CLIMBS, DRAWN_SHAPES, MAX_SHARD_CHUNKS,
    MIN_CLIMBS, PRICED_AT_ONCE, PRICES_OF_SMALL_SHAPES, SIZING_FRACTION, SMALLEST_SHAPES,
};
use super::space::{self, adds_plugin};
use crate::Result;
use crate::measure::trials::Candidate;

/// The cost model's lowest effort. Effort is the number of chunks that it counts one by one before
/// it extrapolates, and the lowest keeps thousands of predictions quick.
const LEAST_EFFORT: u64 = 0;

/// Returns the lengths that a chunk may have along an axis of length `edge`, in ascending order.
/// They are the powers of two, and the axis divided into 1 to 4 parts. `windows` holds the lengths
/// of the boxes that workloads read along this axis, and each adds its double, itself, its half and
/// its quarter.
fn possible_lengths(edge: u64, windows: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut all: BTreeSet<u64> = (0..=edge.ilog2())
        .map(|power| 1 << power)
        .chain((1..=4).map(|parts| edge.div_ceil(parts)))
        .collect();
    all.extend(
        windows.flat_map(|window| [2 * window, window, window.div_ceil(2), window.div_ceil(4)]),
    );
    all.into_iter().filter(|&length| length <= edge).collect()
}

/// Returns the chunks that the flags give for an encoding. The list is empty if they give none, and
/// `None` in it is contiguous storage.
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

/// All chunk shapes that the search may choose from for one array. It draws random ones, and finds
/// the neighbours of a shape.
struct Shapes<'a> {
    problem: &'a Problem<'a>,
    /// For each axis, the possible lengths of a chunk in ascending order.
    lengths: Vec<Vec<u64>>,
    /// The smallest chunk size, which is smaller than usual only for a tiny array.
    least_bytes: u64,
}

impl<'a> Shapes<'a> {
    /// Lists the possible lengths for the array in this encoding. A sparse matrix has one axis
    /// here, since its chunks divide the list of its stored values.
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
            // A sparse matrix's number of stored values is an accident of the data, and no read
            // lines up with a part of it. So only powers of two and the whole length are kept.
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

    /// Returns the places of the shapes that the search starts from: up to [`DRAWN_SHAPES`] random ones of
    /// an allowed size, after one that is built by filling the last axes first.
    fn drawn(&self) -> Vec<Dims> {
        let counts: Dims = self
            .lengths
            .iter()
            .map(|lengths| lengths.len() as u64)
            .collect();
        let mut random = Random::new(self.problem.spec.workloads.params.seed, "chunk shapes");
        // Each number stands for one combination of lengths. Ten times as many are drawn as are
        // wanted, since many have a size that is not allowed.
        let mut all = random.distinct(DRAWN_SHAPES as u64 * 10, volume(&counts));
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
        [in_order]
            .into_iter()
            .chain(fitting.take(DRAWN_SHAPES))
            .collect()
    }

    /// Returns the places of the shapes that hill climbing tries next. They are one place longer or
    /// shorter on one axis, or one place longer on one axis and one shorter on another.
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
            all.extend([-1, 1].map(|by| moved(places, axis, by)));
            for other in (0..places.len()).filter(|&other| other != axis) {
                all.push(moved(&moved(places, axis, 1), other, -1));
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
    let mut best = best_by(priced, fastest, |predicted| predicted.overall);
    if problem.goal() == Goal::Cost {
        best.extend(best_by(priced, cheapest, |predicted| {
            predicted.overall * predicted.dollars
        }));
    }
    let workloads = problem.setup.workloads.len();
    if workloads > 1 {
        for workload in 0..workloads {
            best.extend(best_by(priced, each, |predicted| {
                predicted.seconds[workload]
            }));
        }
    }
    best
}

/// Returns the shapes that compress best, of those whose price is not far above the baseline's. The
/// baseline's own shape comes first. `priced` has the shapes with their prices in the layout `plain`.
fn smallest_shapes(
    problem: &Problem,
    model: &CostModel,
    plain: &Layout,
    priced: &[(Dims, &Prediction)],
) -> Result<Vec<Dims>> {
    let setup = &problem.setup;
    let baseline = space::baselines(problem).swap_remove(0);
    let today = model.predict(&baseline, LEAST_EFFORT).seconds;
    let with = |chunk: &Dims, codec: &Codec| Layout {
        chunks: Some(chunk.clone()),
        codec: at_quick_level(codec),
        ..plain.clone()
    };
    let size = |layout: &Layout| model.codec(layout).size_ratio;
    // The shapes are compared with the codec that is likely to win.
    let mut codecs = space::codecs(problem, plain.format);
    codecs.retain(|codec| !adds_plugin(problem, &with(&priced[0].0, codec)));
    let on_first_shape = |codec: &Codec| size(&with(&priced[0].0, codec));
    codecs.sort_by(|a, b| on_first_shape(a).total_cmp(&on_first_shape(b)));
    let codec = codecs.first().unwrap_or(&plain.codec);

    let own = baseline.layout.chunks.clone();
    let mut kept = Vec::from_iter(own.filter(|_| baseline.layout.encoding == plain.encoding));
    let each_s = SIZING_FRACTION / 2.0 * setup.budget_s / PRICES_OF_SMALL_SHAPES.len() as f64;
    for most in PRICES_OF_SMALL_SHAPES {
        let mut layouts = Vec::new();
        for (chunk, predicted) in priced {
            let mut each = predicted.seconds.iter().zip(&today);
            if each.all(|(seconds, today_s)| *seconds <= most * today_s) {
                layouts.push(with(chunk, codec));
            }
        }
        // Large chunks mostly compress better, so they are measured first.
        layouts.sort_by_key(|layout| std::cmp::Reverse(setup.chunk_bytes(layout)));
        let until_s = setup.spent_s() + each_s;
        model.chunk_sizes.measure(setup, &layouts, until_s)?;
        let is_unmeasured = |layout: &Layout| model.chunk_sizes.ratio(layout).is_none();
        layouts.sort_by(|a, b| {
            let by_knowledge = is_unmeasured(a).cmp(&is_unmeasured(b));
            by_knowledge.then(size(a).total_cmp(&size(b)))
        });
        let chunks = layouts.into_iter().filter_map(|layout| layout.chunks);
        let new: Vec<Dims> = chunks.filter(|chunk| !kept.contains(chunk)).collect();
        kept.extend(new.into_iter().take(SMALLEST_SHAPES));
    }
    Ok(kept)
}

/// Returns the chunk shapes that are predicted to be fastest, with the format, encoding and codec
/// of the layout `plain`. `None` is contiguous storage. Shapes that the flags give are returned as
/// they are. Otherwise the search runs until about `until_s` seconds after the array's budget
/// began.
///
/// The best few shapes of every chunk size are returned too. The time that a reader spends on each
/// chunk is the model's least certain figure, so the model may favour the wrong size.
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
    // The most chunks that the array may have. HDF5 is one file, so it gets a quarter of the most
    // that any layout may have. In Zarr, each chunk or shard counts against the limit on objects.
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
            // A shape with too many chunks gets a huge time, so that it comes last. The time grows
            // with the number of chunks, so that hill climbing moves towards fewer.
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
    // Random shapes get the first half of the time, and hill climbing gets the second.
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
        if climb >= MIN_CLIMBS && setup.spent_s() >= until_s {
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
    // The order matters, since the caller may have time only for the first shapes: the very best,
    // then the best of each size, and then the other good ones.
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
    kept.extend(best_shapes(problem, &priced, BEST_SHAPES, BEST_SHAPES, 0));

    // A dense array may also be contiguous, unless it has an axis that must be able to grow.
    let input = setup.array.input.as_ref();
    let may_grow = input.is_some_and(|input| input.unlimited_axes.contains(&true));
    let mut chunks = if plain.encoding == Encoding::Dense && !may_grow {
        vec![None]
    } else {
        Vec::new()
    };
    let mut kept: Vec<Dims> = kept
        .into_iter()
        .map(|places| shapes.chunk(places))
        .collect();
    if problem.is_for_saving() {
        let by_chunk = priced
            .iter()
            .map(|(places, price)| (shapes.chunk(places), price));
        let by_chunk: Vec<(Dims, &Prediction)> = by_chunk.collect();
        // They follow the very fastest, which are the last resort.
        let place = BEST_OF_EACH.min(kept.len());
        kept.splice(
            place..place,
            smallest_shapes(problem, model, plain, &by_chunk)?,
        );
    }
    for chunk in kept.into_iter().map(Some) {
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
            [1, 2, 4, 8, 16, 32, 64, 90, 120, 128, 180, 256, 360]
        );
        assert_eq!(
            possible_lengths(101, [22].into_iter()),
            [1, 2, 4, 6, 8, 11, 16, 22, 26, 32, 34, 44, 51, 64, 101]
        );
    }
}
