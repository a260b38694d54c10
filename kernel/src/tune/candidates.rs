//! The layouts that are searched. An axis that was given narrows them.

use chunkbench_dataset::layout::clip;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Selection, balanced, grid_shape};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{GIB, KIB, MIB, count};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format;
use rayon::iter::{IntoParallelRefIterator, ParallelExtend, ParallelIterator};

use super::limits::Limits;
use super::model::{EFFORT, Model, Predicted, footprint};
use super::problem::{Candidate, Problem};
use super::space::{MAX_SHARD_CHUNKS, WHOLE_BYTES_PER_SECOND, codecs, encodings, writers_default};
use super::{chunk_shapes, emit};
use crate::reader::{ONE_READ_BYTES, ReadChunks};
use crate::{Error, Result};

/// The most layouts that are priced, how many between looks at the clock, and the share of the budget for that.
const MAX_LAYOUTS: usize = 200_000;
const PRICED_AT_ONCE: usize = 64;
const PRICING_SHARE: f64 = 0.1;
/// A page that holds a small file's metadata, and one for a large file's.
const PAGES: [u64; 2] = [128 * KIB, 2 * MIB];
/// The usual size of a shard, and of a large read block. A shard is larger only if the limit on objects needs it.
const SHARD_BYTES: u64 = 64 * MIB;
const MAX_SHARD_BYTES: u64 = 5 * GIB;

/// Two ways to gather about `count` chunks: evenly on all axes, and from the last axis on.
fn gatherings(chunk: &[u64], shape: &[u64], count: u64) -> [Dims; 2] {
    let (grid, mut left) = (grid_shape(shape, chunk), count.max(1));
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

fn shard_shapes(problem: &Problem, layout: &Layout, limits: &Limits) -> Result<Vec<Option<Dims>>> {
    let Some(chunk) = layout
        .chunks
        .as_ref()
        .filter(|_| layout.format == FormatName::Zarr3)
    else {
        return Ok(vec![None]);
    };
    let shape = problem.stored(layout.encoding);
    if !problem.spec.layouts.shards.is_empty() {
        let lengths = |asked: &Option<Shape>| problem.shards_of(asked.as_ref(), layout);
        return problem.spec.layouts.shards.iter().map(lengths).collect();
    }
    let bytes = problem.dtype.bytes(volume(chunk));
    let fits = |shard: &&Dims| {
        let layout = clip(
            Layout {
                shards: Some((*shard).clone()),
                ..layout.clone()
            },
            &shape,
        );
        limits.allow_objects(
            problem,
            &layout,
            footprint(
                problem,
                &Candidate {
                    layout: layout.clone(),
                    read_chunks: None,
                },
                1.0,
            )
            .objects,
        )
    };
    let mut shapes = vec![None];
    for way in 0..2 {
        let sizes = (1..)
            .map(|power| 1u64 << power)
            .take_while(|&count| count <= MAX_SHARD_CHUNKS && count * bytes <= MAX_SHARD_BYTES);
        let shards = sizes
            .filter(|&count| count * bytes >= SHARD_BYTES || count >= 4096)
            .map(|count| gatherings(chunk, &shape, count)[way].clone());
        let shards: Vec<Dims> = shards.collect();
        let shard = shards.iter().find(fits).or(shards.last());
        shapes.extend(
            shard
                .filter(|&shard| shard != chunk && !shapes.contains(&Some(shard.clone())))
                .cloned()
                .map(Some),
        );
    }
    Ok(shapes)
}

fn read_chunks(problem: &Problem, model: &Model, layout: &Layout) -> Vec<Option<ReadChunks>> {
    if let Some(leader) = problem.follows {
        return vec![leader.read_chunks.clone()];
    }
    let reader = problem.reader(layout.format);
    if !problem.spec.reading.read_chunks.is_empty() {
        let on_layout = |asked: &ReadChunks| reader.read_chunks_on(asked, layout, &problem.shape);
        return problem
            .spec
            .reading
            .read_chunks
            .iter()
            .map(|asked| asked.as_ref().and_then(on_layout))
            .collect();
    }
    let (shape, default) = (&problem.shape, layout.default_block(&problem.shape));
    let mut blocks = vec![None];
    // Without Dask, xarray loads all that a read selects.
    let fits = |step: &Selection| {
        problem.dtype.bytes(volume(&step.shape())) as f64 * problem.growth <= ONE_READ_BYTES as f64
    };
    if reader.is_xarray()
        && problem
            .reads
            .iter()
            .all(|read| read.job.steps.iter().all(fits))
    {
        blocks.push(Some(ReadChunks::NoDask));
    }
    for bytes in [SHARD_BYTES / 8, SHARD_BYTES]
        .into_iter()
        .filter(|_| model.blocks_matter(layout))
    {
        let block_bytes =
            problem.bytes(layout.encoding) as f64 * volume(&default) as f64 / volume(shape) as f64;
        for block in gatherings(
            &default,
            shape,
            (bytes as f64 / block_bytes.max(1.0)) as u64,
        )
        .into_iter()
        .chain(
            layout
                .shards
                .clone()
                .filter(|shard| shard.len() == shape.len()),
        ) {
            let lengths: Vec<String> = block
                .iter()
                .zip(shape)
                .map(|(length, edge)| {
                    if length >= edge {
                        "-1".into()
                    } else {
                        length.to_string()
                    }
                })
                .collect();
            let block = lengths
                .join("x")
                .parse::<Shape>()
                .ok()
                .filter(|block| block.clip(shape).is_ok_and(|block| block != default))
                .map(ReadChunks::Blocks);
            blocks.extend(Some(block).filter(|block| !blocks.contains(block)));
        }
    }
    blocks
}

/// The page sizes to try. They decide what opening an HDF5 file costs on a server.
fn pages(problem: &Problem, encoding: Encoding) -> Vec<Option<u64>> {
    let mut pages = problem.spec.layouts.hdf5_pages.clone();
    if pages.is_empty() {
        pages.push(
            problem
                .array
                .input
                .as_ref()
                .and_then(|current| current.original.layout.hdf5_page),
        );
        // A paged file can only be timed whole.
        let is_quick = problem.bytes(encoding) as f64 <= WHOLE_BYTES_PER_SECOND * problem.budget_s;
        let others = PAGES.map(Some).into_iter().filter(|page| *page != pages[0]);
        pages.extend(
            others
                .filter(|_| problem.is_remote() && is_quick)
                .collect::<Vec<_>>(),
        );
    }
    pages
}

/// The layouts that the flags leave, the most promising chunks first.
fn layouts(problem: &Problem, model: &Model, limits: &Limits) -> Result<Vec<Layout>> {
    if let Some(leader) = problem.follows {
        let with = |codec| {
            clip(
                Layout {
                    codec,
                    ..leader.layout.clone()
                },
                &problem.stored(leader.layout.encoding),
            )
        };
        return Ok(codecs(problem, leader.layout.format)
            .into_iter()
            .map(with)
            .collect());
    }
    let is_matrix =
        problem.shape.len() == 2 && problem.shape.iter().all(|&length| length <= MAX_LENGTH);
    let encodings = encodings(problem.spec, problem.array)
        .into_iter()
        .filter(|&it| it == Encoding::Dense || is_matrix);
    let kinds: Vec<_> = encodings
        .flat_map(|encoding| {
            problem
                .formats
                .iter()
                .map(move |&format| (format, encoding))
        })
        .collect();
    let (mut layouts, mut refusal) = (Vec::new(), None);
    for &(format, encoding) in &kinds {
        let pages = if format == FormatName::Hdf5 {
            pages(problem, encoding)
        } else {
            vec![None]
        };
        let (codecs, stored) = (codecs(problem, format), problem.stored(encoding));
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
        let until_s = problem.spent_s() + pricing_s(problem) / 2.0 / kinds.len() as f64;
        for (rank, chunks) in chunk_shapes::promising(problem, model, limits, &plain, until_s)?
            .into_iter()
            .enumerate()
        {
            let plain = Layout {
                chunks,
                ..plain.clone()
            };
            for shards in shard_shapes(problem, &plain, limits)? {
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
                        shards: shards.clone(),
                        codec: codec.clone(),
                        hdf5_page,
                        ..plain.clone()
                    };
                    let layout = clip(layout, &stored);
                    match format::check_layout(&layout, &stored, problem.dtype) {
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
    (PRICING_SHARE * problem.budget_s).max(0.2)
}

/// Every candidate with what is predicted of it, or as many as there is time to price. Limits are not applied yet.
pub(super) fn priced(
    problem: &Problem,
    model: &Model,
    limits: &Limits,
) -> Result<Vec<(Candidate, Predicted)>> {
    let layouts = layouts(problem, model, limits)?;
    let (until_s, mut all) = (problem.spent_s() + pricing_s(problem) / 2.0, Vec::new());
    let is_allowed = |(candidate, _): &(Candidate, _)| {
        limits
            .catches(
                problem,
                &candidate.layout,
                &footprint(problem, candidate, model.codec(&candidate.layout)[0]),
            )
            .is_empty()
    };
    for some in layouts.chunks(PRICED_AT_ONCE) {
        problem.spec.stop.check()?;
        all.par_extend(
            some.par_iter()
                .flat_map_iter(|layout| with_read_chunks(problem, model, layout)),
        );
        if problem.spent_s() > until_s && all.iter().any(is_allowed) {
            break;
        }
    }
    problem.spec.stop.check().map(|()| all)
}

/// A layout with the default read chunks, and with the best others if those promise more.
pub(super) fn with_read_chunks(
    problem: &Problem,
    model: &Model,
    layout: &Layout,
) -> Vec<(Candidate, Predicted)> {
    let splits_lines = |candidate: &Candidate| {
        layout
            .encoding
            .major()
            .is_some_and(|major| candidate.block(problem)[1 - major] < problem.shape[1 - major])
    };
    let all = read_chunks(problem, model, layout)
        .into_iter()
        .map(|read_chunks| Candidate {
            layout: layout.clone(),
            read_chunks,
        });
    let mut all = all
        .filter(|candidate| {
            !splits_lines(candidate) && !emit::is_one_dask_chunk(problem, candidate)
        })
        .map(|candidate| {
            let predicted = model.predict(&candidate, EFFORT);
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
