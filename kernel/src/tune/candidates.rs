//! Makes the candidates of a search, each with its predicted time: the promising chunk shapes,
//! combined with shards, codecs, page sizes and read chunks. A layout flag narrows its part to the
//! given values.
//!
//! A **candidate** is a layout with its read chunks. **Read chunks** are the blocks that one task
//! of a reader reads. To **price** a candidate is to predict its time. The **leader** is the winner
//! for a larger array with the same axes.

use chunkbench_dataset::layout::clip;
use chunkbench_model::grid::{Selection, balanced, grid_shape};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{GIB, KIB, MIB, count};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format;
use rayon::iter::{IntoParallelRefIterator, ParallelExtend, ParallelIterator};

use super::chunk_shapes;
use super::cost_model::{CostModel, PLANNED_CHUNKS, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::space::{MAX_SHARD_CHUNKS, WHOLE_BYTES_PER_SECOND, codecs, encodings, writers_default};
use crate::measure::trials::{Candidate, footprint};
use crate::reader::{DASK_BLOCK_BYTES, ONE_READ_BYTES, ReadChunks};
use crate::{Error, Result};

/// The most layouts that get a prediction.
const MAX_LAYOUTS: usize = 200_000;
/// How many get one between two looks at the clock.
const PRICED_AT_ONCE: usize = 64;
/// The fraction of the budget for all predictions.
const PRICING_SHARE: f64 = 0.1;
/// A page that holds a small file's metadata, and one for a large file's.
const PAGES: [u64; 2] = [128 * KIB, 2 * MIB];
/// The usual size of a shard, and of a large read block. A shard is larger only if the limit on
/// objects needs it.
const SHARD_BYTES: u64 = 64 * MIB;
const MAX_SHARD_BYTES: u64 = 5 * GIB;

/// Two ways to gather about `count` chunks: evenly on all axes, and from the last axis on.
fn gatherings(chunk: &[u64], shape: &[u64], count: u64) -> [Dims; 2] {
    let grid = grid_shape(shape, chunk);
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

/// A layout's chunks with each of the shards to try: those that were given, or else none and, for
/// each way of gathering chunks, the smallest usual shard that keeps the limit on objects.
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
    let with = |shard: &Dims| {
        clip(
            Layout {
                shards: Some(shard.clone()),
                ..layout.clone()
            },
            &shape,
        )
    };
    let fits = |shard: &&Dims| {
        let candidate = Candidate::from(with(shard));
        let objects = footprint(&problem.setup, &candidate, 1.0).objects;
        limits.allow_objects(problem, &candidate.layout, objects)
    };
    let counts = (1..)
        .map(|power| 1u64 << power)
        .take_while(|&count| count <= MAX_SHARD_CHUNKS && count * chunk_bytes <= MAX_SHARD_BYTES)
        .filter(|&count| count * chunk_bytes >= SHARD_BYTES || count >= 4096);
    let mut layouts = vec![problem.with_shards(layout, None)?];
    for way in 0..2 {
        let shards: Vec<Dims> = counts
            .clone()
            .map(|count| gatherings(chunk, &shape, count)[way].clone())
            .collect();
        if let Some(shard) = shards.iter().find(fits).or(shards.last())
            && shard != chunk
            && !layouts.contains(&with(shard))
        {
            layouts.push(with(shard));
        }
    }
    Ok(layouts)
}

/// Whether all of the array would be one Dask chunk, where that is too large already or would be
/// our own idea. It may be quick on a small array, but leaves one worker to hold all of it once it
/// grows.
fn is_one_dask_chunk(problem: &Problem, candidate: &Candidate) -> bool {
    let bytes = problem.setup.bytes(candidate.layout.encoding) as f64 * problem.setup.growth;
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

/// The read chunks to try on a layout. `None` is the reader's default.
fn read_chunks(problem: &Problem, model: &CostModel, layout: &Layout) -> Vec<Option<ReadChunks>> {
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
    // Without Dask, xarray loads all that a read selects.
    let fits_in_memory = |step: &Selection| {
        setup.dtype.bytes(volume(&step.shape())) as f64 * setup.growth <= ONE_READ_BYTES as f64
    };
    if reader.is_xarray()
        && setup
            .workloads
            .iter()
            .flat_map(|each| &each.job.steps)
            .all(fits_in_memory)
    {
        all.push(Some(ReadChunks::NoDask));
    }
    if !model.blocks_matter(layout) {
        return all;
    }
    let default = layout.default_block(shape);
    let default_bytes =
        setup.bytes(layout.encoding) as f64 * volume(&default) as f64 / volume(shape) as f64;
    for bytes in [SHARD_BYTES / 8, SHARD_BYTES] {
        let mut blocks = gatherings(
            &default,
            shape,
            (bytes as f64 / default_bytes.max(1.0)) as u64,
        )
        .to_vec();
        blocks.extend(
            layout
                .shards
                .clone()
                .filter(|shard| shard.len() == shape.len()),
        );
        for block in blocks {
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
    }
    all
}

/// The page sizes to try. They decide what opening an HDF5 file costs on a server.
fn pages(problem: &Problem, encoding: Encoding) -> Vec<Option<u64>> {
    if !problem.hdf5_pages.is_empty() {
        return problem.hdf5_pages.clone();
    }
    let setup = &problem.setup;
    let own = setup
        .array
        .input
        .as_ref()
        .and_then(|input| input.original.layout.hdf5_page);
    let mut pages = vec![own];
    // A paged file can only be timed whole.
    let is_quick = setup.bytes(encoding) as f64 <= WHOLE_BYTES_PER_SECOND * setup.budget_s;
    if setup.is_remote() && is_quick {
        pages.extend(PAGES.map(Some).into_iter().filter(|&page| page != own));
    }
    pages
}

/// The layouts that the flags leave, the most promising chunks first.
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
    let is_matrix = problem.setup.shape.len() == 2
        && problem
            .setup
            .shape
            .iter()
            .all(|&length| length <= MAX_LENGTH);
    let encodings = encodings(problem.spec, problem.setup.array)
        .into_iter()
        .filter(|&encoding| encoding == Encoding::Dense || is_matrix);
    let kinds: Vec<_> = encodings
        .flat_map(|encoding| {
            problem
                .formats
                .iter()
                .map(move |&format| (format, encoding))
        })
        .collect();
    let mut layouts = Vec::new();
    let mut refusal = None;
    for &(format, encoding) in &kinds {
        let pages = if format.features().pages {
            pages(problem, encoding)
        } else {
            vec![None]
        };
        let codecs = codecs(problem, format);
        let stored = problem.setup.stored_shape(encoding);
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
        let until_s = problem.setup.spent_s() + pricing_s(problem) / 2.0 / kinds.len() as f64;
        for (rank, chunks) in chunk_shapes::promising(problem, model, limits, &plain, until_s)?
            .into_iter()
            .enumerate()
        {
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
                for (codec, &hdf5_page) in codecs
                    .iter()
                    .flat_map(|codec| pages.iter().map(move |page| (codec, page)))
                {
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

/// The seconds that pricing may take.
fn pricing_s(problem: &Problem) -> f64 {
    (PRICING_SHARE * problem.setup.budget_s).max(0.2)
}

/// Every candidate with what is predicted of it, or as many as there is time to price. Limits are
/// not applied yet.
pub(super) fn predicted(
    problem: &Problem,
    model: &CostModel,
    limits: &Limits,
) -> Result<Vec<(Candidate, Prediction)>> {
    let layouts = layouts(problem, model, limits)?;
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
    problem.spec.stop.check().map(|()| all)
}

/// A layout with the default read chunks, and with the best others if those promise more.
pub(super) fn with_read_chunks(
    problem: &Problem,
    model: &CostModel,
    layout: &Layout,
) -> Vec<(Candidate, Prediction)> {
    let splits_lines = |candidate: &Candidate| {
        layout.encoding.major().is_some_and(|major| {
            candidate.block(&problem.setup)[1 - major] < problem.setup.shape[1 - major]
        })
    };
    let all = read_chunks(problem, model, layout)
        .into_iter()
        .map(|read_chunks| Candidate {
            layout: layout.clone(),
            read_chunks,
        });
    let mut all = all
        .filter(|candidate| !splits_lines(candidate) && !is_one_dask_chunk(problem, candidate))
        .map(|candidate| {
            let predicted = model.predict(&candidate, PLANNED_CHUNKS);
            (candidate, predicted)
        });
    let Some(first) = all.next() else {
        return Vec::new();
    };
    let best = all
        .min_by(|a, b| a.1.overall.total_cmp(&b.1.overall))
        .filter(|best| best.1.overall < 0.95 * first.1.overall);
    [first].into_iter().chain(best).collect()
}
