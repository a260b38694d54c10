//! The layouts that are searched. An axis that was given narrows them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use chunkbench_model::grid::{balanced, grid_shape, unravel};
use chunkbench_model::layout::{Encoding, FormatName, Layout, MAX_CHUNKS};
use chunkbench_model::random::Random;
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::units::{GIB, KIB, MIB, count};
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use super::limits::Limits;
use super::model::Model;
use super::problem::Problem;
use super::space::{Candidate, codecs, encodings, writers_default};
use crate::plan::{clip, read_chunks_on};
use crate::read::array::MAX_LENGTH;
use crate::{Error, Result, format};

/// The most layouts that are priced.
const MAX_LAYOUTS: usize = 200_000;
const CHUNK_BYTES: RangeInclusive<u64> = 4 * KIB..=64 * MIB;
/// The most chunk shapes that are priced at all, and that are priced with every shard, codec and block.
const ROUGH_SHAPES: u64 = 4000;
const FINE_SHAPES: usize = 60;
/// The usual size of a shard, and of a large read block. A shard is larger only if the limit on objects needs it.
const SHARD_BYTES: u64 = 64 * MIB;
const MAX_SHARD_BYTES: u64 = 5 * GIB;
const MAX_SHARD_CHUNKS: u64 = 1 << 18;

/// Chunks whose lengths are powers of two or whole axes.
fn chunk_shapes(problem: &Problem, encoding: Encoding) -> Result<Vec<Option<Dims>>> {
    let (spec, shape) = (problem.spec, problem.stored(encoding));
    if encoding == Encoding::Dense && !spec.layouts.chunks.is_empty() {
        return spec
            .layouts
            .chunks
            .iter()
            .map(|chunks| {
                chunks.as_ref().map(|chunks| chunks.clip(&shape).map_err(|e| e.within("--chunks"))).transpose()
            })
            .collect();
    }
    if encoding != Encoding::Dense && !spec.layouts.sparse_chunks.is_empty() {
        return Ok(spec
            .layouts
            .sparse_chunks
            .iter()
            .map(|length| length.map(|length| Dims::from_elem(length, 1)))
            .collect());
    }
    let powers: Dims = shape.iter().map(|length| u64::from(length.next_power_of_two().ilog2()) + 1).collect();
    let least = problem.dtype.bytes(volume(&shape)).min(*CHUNK_BYTES.start());
    let chunk = |place| {
        unravel(place, &powers).iter().zip(&shape).map(|(power, &edge)| (1 << power).min(edge)).collect::<Dims>()
    };
    let fits = |chunk: &Dims| (least..=*CHUNK_BYTES.end()).contains(&problem.dtype.bytes(volume(chunk)));
    let mut random = Random::new(spec.workloads.params.seed, "chunk shapes");
    let mut shapes: Vec<Dims> =
        random.distinct(ROUGH_SHAPES * 25, volume(&powers)).into_iter().map(chunk).filter(fits).collect();
    random.shuffle(&mut shapes);
    shapes.truncate(ROUGH_SHAPES as usize);
    Ok(shapes.into_iter().map(Some).chain((encoding == Encoding::Dense).then_some(None)).collect())
}

/// Two ways to gather about `count` chunks: evenly on all axes, and from the last axis on.
fn gatherings(chunk: &[u64], shape: &[u64], count: u64) -> [Dims; 2] {
    let (grid, mut left) = (grid_shape(shape, chunk), count.max(1));
    let mut in_order = grid.clone();
    for length in in_order.iter_mut().rev() {
        *length = left.min(*length);
        left /= *length;
    }
    [balanced(&grid, count), in_order]
        .map(|counts| counts.iter().zip(chunk).map(|(count, length)| count * length).collect())
}

fn shard_shapes(problem: &Problem, layout: &Layout, limits: &Limits) -> Result<Vec<Option<Dims>>> {
    let Some(chunk) = layout.chunks.as_ref().filter(|_| layout.format == FormatName::Zarr3) else {
        return Ok(vec![None]);
    };
    let shape = problem.stored(layout.encoding);
    if !problem.spec.layouts.shards.is_empty() {
        return problem
            .spec
            .layouts
            .shards
            .iter()
            .map(|shards| {
                shards
                    .as_ref()
                    .map(|shards| shards.or_unnamed(chunk).resolve(&shape).map_err(|e| e.within("--shards")))
                    .transpose()
            })
            .collect();
    }
    let (bytes, arrays) =
        (problem.dtype.bytes(volume(chunk)), if layout.encoding == Encoding::Dense { 1.0 } else { 2.0 });
    let objects = |shard: &Dims| volume(&grid_shape(&shape, shard)) as f64 * problem.growth * arrays + 8.0;
    let mut shapes = vec![None];
    for way in 0..2 {
        let sizes = (1..)
            .map(|power| 1u64 << power)
            .take_while(|&count| count <= MAX_SHARD_CHUNKS && count * bytes <= MAX_SHARD_BYTES);
        let shards = sizes
            .filter(|&count| count * bytes >= SHARD_BYTES || count >= 4096)
            .map(|count| gatherings(chunk, &shape, count)[way].clone());
        let shards: Vec<Dims> = shards.collect();
        let shard = shards.iter().find(|shard| objects(shard) <= limits.objects as f64).or(shards.last());
        shapes
            .extend(shard.filter(|&shard| shard != chunk && !shapes.contains(&Some(shard.clone()))).cloned().map(Some));
    }
    Ok(shapes)
}

fn read_chunks(problem: &Problem, model: &Model, layout: &Layout) -> Vec<Option<Shape>> {
    if !problem.spec.reading.read_chunks.is_empty() {
        let on_layout = |asked: &Shape| read_chunks_on(asked, layout, &problem.shape);
        return problem.spec.reading.read_chunks.iter().map(|asked| asked.as_ref().map(on_layout)).collect();
    }
    let (shape, default) = (&problem.shape, layout.default_block(&problem.shape));
    let mut blocks = vec![None];
    for bytes in [SHARD_BYTES / 8, SHARD_BYTES].into_iter().filter(|_| model.blocks_matter(layout)) {
        let block_bytes = problem.bytes(layout.encoding) as f64 * volume(&default) as f64 / volume(shape) as f64;
        for block in gatherings(&default, shape, (bytes as f64 / block_bytes.max(1.0)) as u64)
            .into_iter()
            .chain(layout.shards.clone().filter(|shard| shard.len() == shape.len()))
        {
            let lengths: Vec<String> = block
                .iter()
                .zip(shape)
                .map(|(length, edge)| if length >= edge { "-1".into() } else { length.to_string() })
                .collect();
            let block = lengths
                .join("x")
                .parse::<Shape>()
                .ok()
                .filter(|block| block.clip(shape).is_ok_and(|block| block != default));
            blocks.extend(Some(block).filter(|block| !blocks.contains(block)));
        }
    }
    blocks
}

/// Every candidate with the logarithm of its predicted time. Limits are not applied yet.
pub(super) fn pool(problem: &Problem, model: &Model, limits: &Limits) -> Result<Vec<(Candidate, f64)>> {
    let is_matrix = problem.shape.len() == 2 && problem.shape.iter().all(|&length| length <= MAX_LENGTH);
    let (mut layouts, mut refusal) = (Vec::new(), None);
    for &format in &problem.formats {
        let codecs = codecs(problem, format);
        let own_page = problem.array.input.as_ref().and_then(|current| current.original.layout.hdf5_page);
        let pages = if problem.spec.layouts.hdf5_pages.is_empty() {
            vec![own_page]
        } else {
            problem.spec.layouts.hdf5_pages.clone()
        };
        for encoding in encodings(problem.spec, problem.array)
            .into_iter()
            .filter(|&encoding| encoding == Encoding::Dense || is_matrix)
        {
            let (stored, plain) = (problem.stored(encoding), Layout { encoding, ..writers_default(problem, format) });
            let typical = codecs.iter().find(|codec| !codec.is_none()).cloned().unwrap_or_default();
            for chunks in promising(problem, model, limits, &Layout { codec: typical, ..plain.clone() })? {
                for shards in shard_shapes(problem, &Layout { chunks: chunks.clone(), ..plain.clone() }, limits)? {
                    problem.spec.stop.check()?;
                    if layouts.len() + codecs.len() * pages.len() > MAX_LAYOUTS {
                        let cause =
                            format!("the flags leave more than {} layouts to search", count(MAX_LAYOUTS as u64));
                        return Err(Error::invalid(cause).with_fix("give fewer values"));
                    }
                    for (codec, &page) in codecs.iter().flat_map(|codec| pages.iter().map(move |page| (codec, page))) {
                        let hdf5_page = page.filter(|_| format == FormatName::Hdf5);
                        let layout = clip(
                            Layout {
                                chunks: chunks.clone(),
                                shards: shards.clone(),
                                codec: codec.clone(),
                                hdf5_page,
                                ..plain
                            },
                            &stored,
                        );
                        match format::check_layout(&layout, &stored, problem.dtype) {
                            Ok(()) => layouts.push(layout),
                            Err(error) => refusal = refusal.or(Some(error)),
                        }
                    }
                }
            }
        }
    }
    layouts.dedup();
    if layouts.is_empty() {
        return Err(refusal.unwrap_or_else(|| {
            Error::invalid("no layout fits the flags that were given")
                .with_fix("check --format, --codec and --encoding")
        }));
    }
    let stop = &problem.spec.stop;
    let price = |layout| stop.check().map(|()| with_read_chunks(problem, model, limits, &layout));
    let priced = layouts.into_par_iter().map(price).collect::<Result<Vec<_>>>()?;
    stop.check().map(|()| priced.into_iter().flatten().collect())
}

/// A layout with the default read chunks, and with the best others if those promise more.
pub(super) fn with_read_chunks(
    problem: &Problem,
    model: &Model,
    limits: &Limits,
    layout: &Layout,
) -> Vec<(Candidate, f64)> {
    let share = model.codec(layout)[0];
    let splits_lines = |candidate: &Candidate| {
        layout
            .encoding
            .major()
            .is_some_and(|major| candidate.block(&problem.shape)[1 - major] < problem.shape[1 - major])
    };
    let all = read_chunks(problem, model, layout)
        .into_iter()
        .map(|read_chunks| Candidate { layout: layout.clone(), read_chunks });
    let mut all = all.filter(|candidate| !splits_lines(candidate));
    let price = |candidate: Candidate| {
        // What the limits rule out is kept only to say which of them to relax.
        let footprint = model.footprint(&candidate, share);
        let hopeless = !limits.allow_but_for_size(&footprint);
        let time = if hopeless { f64::INFINITY } else { model.overall(&candidate, 48) };
        (candidate, time)
    };
    let Some(first) = all.next().map(price) else { return Vec::new() };
    let best = all.map(price).min_by(|a, b| a.1.total_cmp(&b.1)).filter(|best| best.1 < first.1 - 0.05);
    [first].into_iter().chain(best).collect()
}

/// The chunk shapes that deserve a closer look: the best overall, and the best few of every size,
/// since what a chunk costs in the user's reader is the least certain price.
fn promising(problem: &Problem, model: &Model, limits: &Limits, plain: &Layout) -> Result<Vec<Option<Dims>>> {
    let (shapes, stored) = (chunk_shapes(problem, plain.encoding)?, problem.stored(plain.encoding));
    let most = match plain.format {
        FormatName::Hdf5 => MAX_CHUNKS / 4,
        FormatName::Zarr2 => limits.objects,
        FormatName::Zarr3 => limits.objects.saturating_mul(MAX_SHARD_CHUNKS),
    };
    if shapes.len() <= FINE_SHAPES {
        return Ok(shapes);
    }
    let price = |chunks: Option<Dims>| {
        let count = chunks.as_ref().map_or(1, |chunk| volume(&grid_shape(&stored, chunk)));
        let layout =
            Layout { format: if chunks.is_some() { plain.format } else { FormatName::Hdf5 }, chunks, ..plain.clone() };
        // Too many chunks come last, the fewest first.
        let time = if count > most {
            1e3 + (count as f64).ln()
        } else {
            model.overall(
                &Candidate { layout: layout.clone(), read_chunks: None },
                u64::from(layout.chunks.is_none()) * 48,
            )
        };
        problem.spec.stop.check().map(|()| (time, layout))
    };
    let mut priced: Vec<(f64, Layout)> = shapes.into_par_iter().map(price).collect::<Result<_>>()?;
    priced.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut per_size = HashMap::new();
    let kept = priced.into_iter().enumerate().filter(|(place, (_, layout))| {
        let taken: &mut usize = per_size.entry(model.chunk_bytes(layout).ilog2()).or_default();
        *taken += 1;
        *place < FINE_SHAPES / 2 || *taken <= 2
    });
    Ok(kept.map(|(_, (_, layout))| layout.chunks).collect())
}
