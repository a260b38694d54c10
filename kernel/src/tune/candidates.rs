//! Makes the candidates of a search, each with its predicted time: the promising chunk shapes,
//! combined with shards, codecs, HDF5 page sizes and read chunks. A flag such as `--codec` narrows
//! its part of the layout to the given values.
//!
//! - A `Problem` describes the search for one array's layout: the array, its workloads and reader,
//!   and the user's flags.
//! - A **candidate** is a layout (format, chunks, shards and codec) that may be recommended, with
//!   its **read chunks**: the blocks that one task of a reader reads, such as Dask's chunks.
//! - To **price** a layout is to predict its time with the `CostModel`, without writing it.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - The **budget** is the time that the search may take, such as `--budget 60s`.

use chunkbench_dataset::layout::clip;
use chunkbench_model::grid::{Selection, balanced, grid_shape};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::count;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format;
use rayon::iter::{IntoParallelRefIterator, ParallelExtend, ParallelIterator};

use super::chunk_shapes;
use super::cost_model::{CostModel, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::rules::{
    CLEARLY_FASTER, HDF5_PAGES, MANY_CHUNKS, MAX_LAYOUTS, MAX_SHARD_BYTES, MAX_SHARD_CHUNKS,
    MIN_PRICING_S, PLANNED_CHUNKS, PRICED_AT_ONCE, PRICING_FRACTION, SHARD_BYTES, SIZING_FRACTION,
    WHOLE_BYTES_PER_SECOND,
};
use super::space::{baselines, codecs, encodings, is_encoding_open, writers_default};
use crate::measure::trials::{Candidate, footprint};
use crate::reader::{DASK_BLOCK_BYTES, ONE_READ_BYTES, ReadChunks};
use crate::{Error, Result};
use chunkbench_model::workload::Workload;

/// Returns two shapes that each hold about `count` whole chunks, for a shard or a read block. The
/// first grows evenly on all axes. The second fills the last axis first.
fn blocks_of_chunks(chunk: &[u64], shape: &[u64], count: u64) -> [Dims; 2] {
    let grid = grid_shape(shape, chunk);
    // `in_order` becomes the second shape, counted in chunks. `left` is the factor by which it must
    // still grow.
    let mut left = count.max(1);
    let mut in_order = grid.clone();
    for length in in_order.iter_mut().rev() {
        *length = left.min(*length);
        left /= *length;
    }
    [balanced(&grid, count), in_order].map(|counts| {
        counts
            .iter()
            .zip(chunk)
            .map(|(count, length)| count * length)
            .collect()
    })
}

/// Returns the layout once for each shard shape to try. These are the values of `--shards`, if it
/// was given.
///
/// Otherwise the first layout has no shards, and each shape of [`blocks_of_chunks`] adds at most
/// one more. Its shard is the smallest that has a usual size and keeps the dataset within the limit
/// on files or objects. If no shard keeps that limit, the largest is taken.
fn sharded(problem: &Problem, layout: &Layout, limits: &Limits) -> Result<Vec<Layout>> {
    let given = &problem.spec.layouts.shards;
    let can_shard = layout.format.features().shards;
    let Some(chunk) = layout.chunks.as_ref().filter(|_| can_shard) else {
        return Ok(vec![problem.with_shards(layout, None)?]);
    };
    if !given.is_empty() {
        return given
            .iter()
            .map(|shards| problem.with_shards(layout, shards.as_ref()))
            .collect();
    }
    let shape = problem.setup.stored_shape(layout.encoding);
    let chunk_bytes = problem.setup.chunk_bytes(layout);
    let with_shard = |shard: &Dims| {
        clip(
            Layout {
                shards: Some(shard.clone()),
                ..layout.clone()
            },
            &shape,
        )
    };
    let fits = |shard: &&Dims| {
        let candidate = Candidate::from(with_shard(shard));
        // Compression does not change the number of objects, so any size ratio will do.
        let objects = footprint(&problem.setup, &candidate, 1.0).objects;
        limits.allow_objects(problem, &candidate.layout, objects)
    };
    let powers_of_two = (1..).map(|power| 1u64 << power);
    let chunks_per_shard = powers_of_two
        .take_while(|&count| count <= MAX_SHARD_CHUNKS && count * chunk_bytes <= MAX_SHARD_BYTES)
        .filter(|&count| count * chunk_bytes >= SHARD_BYTES || count >= MANY_CHUNKS);
    let mut layouts = vec![problem.with_shards(layout, None)?];
    // Each of the two ways to put chunks together gives at most one layout.
    for way in 0..2 {
        let shards: Vec<Dims> = chunks_per_shard
            .clone()
            .map(|count| blocks_of_chunks(chunk, &shape, count)[way].clone())
            .collect();
        if let Some(shard) = shards.iter().find(fits).or(shards.last())
            && shard != chunk
            && !layouts.contains(&with_shard(shard))
        {
            layouts.push(with_shard(shard));
        }
    }
    Ok(layouts)
}

/// Returns whether to drop a candidate because Dask would read the whole array as one chunk. That
/// may be quick on a small array, but one worker must hold all of it once it grows. Blocks that the
/// user asked for are never dropped.
fn is_one_dask_chunk(problem: &Problem, candidate: &Candidate) -> bool {
    let bytes = problem.setup.bytes(candidate.layout.encoding) as f64 * problem.setup.growth;
    // Whether the search chose the blocks, and no flag did. Default read chunks follow the stored
    // chunks, and are a concern only for an array that is larger than a usual Dask block.
    let is_our_idea = match &candidate.read_chunks {
        Some(ReadChunks::Blocks(_)) => problem.spec.reading.read_chunks.is_empty(),
        None => bytes > DASK_BLOCK_BYTES as f64 && problem.spec.layouts.chunks.is_empty(),
        Some(ReadChunks::Auto | ReadChunks::NoDask) => false,
    };
    is_our_idea
        && problem.leader.is_none()
        && candidate.uses_dask(&problem.setup)
        && volume(&candidate.block(&problem.setup)) == volume(&problem.setup.shape)
}

/// Returns the read chunks to try on a layout, where `None` is the reader's default. They are the
/// leader's, or the values of `--read-chunks`. Failing both, they are the default, no Dask at all
/// if xarray can do without it, and a few larger blocks.
fn read_chunks(problem: &Problem, layout: &Layout) -> Vec<Option<ReadChunks>> {
    if let Some(leader) = problem.leader {
        return vec![leader.read_chunks.clone()];
    }
    let reader = problem.setup.reader(layout.format);
    if !problem.spec.reading.read_chunks.is_empty() {
        let on_layout =
            |asked: &ReadChunks| reader.read_chunks_on(asked, layout, &problem.setup.shape);
        return problem
            .spec
            .reading
            .read_chunks
            .iter()
            .map(|asked| asked.as_ref().and_then(on_layout))
            .collect();
    }
    let setup = &problem.setup;
    let shape = &setup.shape;
    let mut all = vec![None];
    // A saving must not depend on the user reading in another way.
    if problem.is_for_saving() {
        return all;
    }
    // Without Dask, xarray loads all that a read selects.
    let fits_in_memory = |step: &Selection| {
        setup.dtype.bytes(volume(&step.shape())) as f64 * setup.growth <= ONE_READ_BYTES as f64
    };
    let mut selections = setup.workloads.iter().flat_map(|each| &each.job.steps);
    if reader.is_xarray() && selections.all(fits_in_memory) {
        all.push(Some(ReadChunks::NoDask));
    }
    // Large blocks that are made of whole default blocks, and the shard itself.
    let default = layout.default_block(shape);
    let default_bytes =
        setup.bytes(layout.encoding) as f64 * volume(&default) as f64 / volume(shape) as f64;
    let count = (SHARD_BYTES as f64 / default_bytes.max(1.0)) as u64;
    let shard = layout
        .shards
        .clone()
        .filter(|shard| shard.len() == shape.len());
    for block in blocks_of_chunks(&default, shape, count)
        .into_iter()
        .chain(shard)
    {
        // A whole axis is -1, so that the block still fits when the array has grown.
        let spell = |(length, edge): (&u64, &u64)| {
            if length >= edge {
                "-1".into()
            } else {
                length.to_string()
            }
        };
        let lengths: Vec<String> = block.iter().zip(shape).map(spell).collect();
        if let Ok(block) = lengths.join("x").parse::<Shape>()
            && block.clip(shape).is_ok_and(|block| block != default)
        {
            let read_chunks = Some(ReadChunks::Blocks(block));
            if !all.contains(&read_chunks) {
                all.push(read_chunks);
            }
        }
    }
    all
}

/// Returns the HDF5 page sizes to try, where `None` is a file without pages. Pages gather a file's
/// metadata, so that opening it on a server takes fewer requests. Unless the size is already
/// decided, INPUT's is tried, and [`HDF5_PAGES`] too if the store is remote.
fn pages(problem: &Problem, encoding: Encoding) -> Vec<Option<u64>> {
    if !problem.hdf5_pages.is_empty() {
        return problem.hdf5_pages.clone();
    }
    let setup = &problem.setup;
    let current = setup
        .array
        .input
        .as_ref()
        .and_then(|input| input.original.layout.hdf5_page);
    let mut pages = vec![current];
    // Other candidates can be written in part, but a paged file must be written whole to be timed.
    // So pages are tried only if the array is small enough for the budget.
    let is_quick = setup.bytes(encoding) as f64 <= WHOLE_BYTES_PER_SECOND * setup.budget_s;
    if setup.is_remote() && is_quick {
        pages.extend(
            HDF5_PAGES
                .map(Some)
                .into_iter()
                .filter(|&page| page != current),
        );
    }
    pages
}

/// Returns every layout to price, those with the most promising chunks first. An array with a
/// leader gets only the leader's layout, once with each codec. Fails if the flags allow no layout,
/// or more than [`MAX_LAYOUTS`].
fn layouts(problem: &Problem, model: &CostModel, limits: &Limits) -> Result<Vec<Layout>> {
    if let Some(leader) = problem.leader {
        let with = |codec| {
            clip(
                Layout {
                    codec,
                    ..leader.layout.clone()
                },
                &problem.setup.stored_shape(leader.layout.encoding),
            )
        };
        return Ok(codecs(problem, leader.layout.format)
            .into_iter()
            .map(with)
            .collect());
    }
    let shape = &problem.setup.shape;
    let can_be_sparse = shape.len() == 2 && shape.iter().all(|&length| length <= MAX_LENGTH);
    // Each pair of a format and an encoding gets its own search for chunk shapes.
    let mut kinds = Vec::new();
    let array = problem.setup.array;
    let mut encodings = encodings(problem.spec, array);
    // A matrix that is only loaded whole gains nothing from another encoding but by chance.
    let mut workloads = problem.setup.workloads.iter();
    if is_encoding_open(problem.spec, array)
        && workloads.all(|each| each.workload == Workload::ReadAll)
    {
        encodings = vec![array.encoding()];
    }
    for encoding in encodings {
        if encoding == Encoding::Dense || can_be_sparse {
            for &format in problem.formats {
                kinds.push((format, encoding));
            }
        }
    }
    let mut layouts = Vec::new();
    // The first reason why a format refused a layout. It is the error if no layout is left.
    let mut refusal = None;
    for &(format, encoding) in &kinds {
        let pages = if format.features().pages {
            pages(problem, encoding)
        } else {
            vec![None]
        };
        let codecs = codecs(problem, format);
        let stored = problem.setup.stored_shape(encoding);
        // Chunk shapes are compared on one plain layout: no shards, and the first codec that
        // compresses.
        let codec = codecs
            .iter()
            .find(|codec| !codec.is_none())
            .cloned()
            .unwrap_or_default();
        let plain = Layout {
            encoding,
            codec,
            ..writers_default(problem, format)
        };
        // Half of the time for pricing goes to chunk shapes, and half to the final candidates.
        let until_s = problem.setup.spent_s() + pricing_s(problem) / 2.0 / kinds.len() as f64;
        let promising = chunk_shapes::promising(problem, model, limits, &plain, until_s)?;
        for (rank, chunks) in promising.into_iter().enumerate() {
            let plain = Layout {
                chunks,
                ..plain.clone()
            };
            for sharded in sharded(problem, &plain, limits)? {
                problem.spec.stop.check()?;
                if layouts.len() + codecs.len() * pages.len() > MAX_LAYOUTS {
                    let cause = format!(
                        "the flags leave more than {} layouts to search",
                        count(MAX_LAYOUTS as u64)
                    );
                    return Err(Error::invalid(cause).with_fix("give fewer values"));
                }
                for codec in &codecs {
                    for &hdf5_page in &pages {
                        let layout = Layout {
                            codec: codec.clone(),
                            hdf5_page,
                            ..sharded.clone()
                        };
                        match format::check_layout(&layout, &stored, problem.setup.dtype) {
                            Ok(()) => layouts.push((rank, layout)),
                            Err(error) => refusal = refusal.or(Some(error)),
                        }
                    }
                }
            }
        }
    }
    layouts.dedup();
    layouts.sort_by_key(|&(rank, _)| rank);
    if layouts.is_empty() {
        let none = || {
            Error::invalid("no layout fits the flags that were given")
                .with_fix("check --format, --codec and --encoding")
        };
        return Err(refusal.unwrap_or_else(none));
    }
    Ok(layouts.into_iter().map(|(_, layout)| layout).collect())
}

/// Returns the seconds that all pricing may take.
fn pricing_s(problem: &Problem) -> f64 {
    (PRICING_FRACTION * problem.setup.budget_s).max(MIN_PRICING_S)
}

/// Returns the candidates with their predictions, for the search to choose from. Some may break the
/// limits on size, objects and memory. Pricing stops early once its time is up, but not before one
/// candidate is within the limits.
pub(super) fn predicted(
    problem: &Problem,
    model: &CostModel,
    limits: &Limits,
) -> Result<Vec<(Candidate, Prediction)>> {
    let layouts = layouts(problem, model, limits)?;
    if problem.is_for_saving() {
        let mut measured = layouts.clone();
        measured.extend(baselines(problem).into_iter().map(|each| each.layout));
        // The baselines go first, since their trials correct the sizes of all that are like them.
        measured.rotate_right(baselines(problem).len());
        let until_s = problem.setup.spent_s() + SIZING_FRACTION / 2.0 * problem.setup.budget_s;
        model
            .chunk_sizes
            .measure(&problem.setup, &measured, until_s)?;
    }
    let until_s = problem.setup.spent_s() + pricing_s(problem) / 2.0;
    let mut all = Vec::new();
    let is_allowed = |(candidate, _): &(Candidate, _)| {
        limits
            .violated(problem, &candidate.layout, &model.footprint(candidate))
            .is_empty()
    };
    for some in layouts.chunks(PRICED_AT_ONCE) {
        problem.spec.stop.check()?;
        all.par_extend(
            some.par_iter()
                .flat_map_iter(|layout| with_read_chunks(problem, model, layout)),
        );
        if problem.setup.spent_s() > until_s && all.iter().any(is_allowed) {
            break;
        }
    }
    problem.spec.stop.check()?;
    Ok(all)
}

/// Returns whether a candidate's blocks cut the lines of a sparse matrix, which no reader can do.
/// A line is a row in CSR, and a column in CSC.
pub(super) fn splits_lines(problem: &Problem, candidate: &Candidate) -> bool {
    // `major` is the axis that numbers the lines, so `1 - major` is the axis along a line.
    candidate.layout.encoding.major().is_some_and(|major| {
        candidate.block(&problem.setup)[1 - major] < problem.setup.shape[1 - major]
    })
}

/// Prices a layout, and returns up to two candidates. The first has the first usable read chunks,
/// usually the default. The second has the best other ones, if they are clearly faster.
pub(super) fn with_read_chunks(
    problem: &Problem,
    model: &CostModel,
    layout: &Layout,
) -> Vec<(Candidate, Prediction)> {
    let mut priced = Vec::new();
    for read_chunks in read_chunks(problem, layout) {
        let candidate = Candidate {
            layout: layout.clone(),
            read_chunks,
        };
        if !splits_lines(problem, &candidate) && !is_one_dask_chunk(problem, &candidate) {
            let prediction = model.predict(&candidate, PLANNED_CHUNKS);
            priced.push((candidate, prediction));
        }
    }
    let mut priced = priced.into_iter();
    let Some(first) = priced.next() else {
        return Vec::new();
    };
    let time = |(_, prediction): &(Candidate, Prediction)| prediction.overall;
    let best_other = priced.min_by(|a, b| time(a).total_cmp(&time(b)));
    match best_other {
        Some(best) if time(&best) < CLEARLY_FASTER * time(&first) => vec![first, best],
        _ => vec![first],
    }
}
