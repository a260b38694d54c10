//! Fitting chunks and shards to an array, and to each other.

use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;

/// Shortens the chunks and shards that reach past the array's end.
///
/// `edges` is the shape that the chunks divide, with `u64::MAX` for an axis along which nothing is
/// shortened.
pub fn clip(mut layout: Layout, edges: &[u64]) -> Layout {
    for (chunk, &edge) in layout.chunks.iter_mut().flatten().zip(edges) {
        *chunk = edge.clamp(1, *chunk);
    }
    clip_shards(layout, edges)
}

/// Gives a shard that covers an axis the fewest whole chunks that do so. `edges` is as in [`clip`].
pub fn clip_shards(mut layout: Layout, edges: &[u64]) -> Layout {
    let lengths = layout
        .shards
        .iter_mut()
        .flatten()
        .zip(layout.chunks.iter().flatten());
    for ((shard, &chunk), &edge) in lengths.zip(edges) {
        if *shard >= edge {
            *shard = edge.max(1).next_multiple_of(chunk);
        }
    }
    layout
}

/// Finds a chunk shape near `wanted` that divides each of `shards`, on an array of this shape.
///
/// Along each axis it takes the longest common divisor from a quarter of the wanted length up to
/// all of it. If there is none, it takes the length of the shortest shard.
pub fn dividing_shards(wanted: &[u64], shards: &[Dims], shape: &[u64]) -> Dims {
    let length_on = |axis: usize| {
        // A shard that covers its axis is fitted to the chunk instead.
        let cutting: Vec<u64> = shards
            .iter()
            .map(|shard| shard[axis])
            .filter(|&length| length < shape[axis])
            .collect();
        let Some(&shortest) = cutting.iter().min() else {
            return wanted[axis];
        };
        let longest_chunk = wanted[axis].min(shortest);
        let divides_all = |chunk: &u64| cutting.iter().all(|shard| shard.is_multiple_of(*chunk));
        (longest_chunk.div_ceil(4)..=longest_chunk)
            .rev()
            .find(divides_all)
            .unwrap_or(shortest)
    };
    (0..shape.len()).map(length_on).collect()
}
