//! Fitting chunks and shards to an array, and to each other.

use chunkbench_model::layout::Layout;
use chunkbench_model::shape::Dims;

/// Shortens the chunks and shards that reach past the array's end.
///
/// `edges` has the array's length along each axis, or for a sparse matrix the number of its stored
/// values. An axis with `u64::MAX` may grow, so nothing is shortened along it.
pub fn clip(mut layout: Layout, edges: &[u64]) -> Layout {
    for (chunk, &edge) in layout.chunks.iter_mut().flatten().zip(edges) {
        *chunk = edge.clamp(1, *chunk);
    }
    clip_shards(layout, edges)
}

/// Shortens each shard that reaches the array's end to the fewest whole chunks that still do. With
/// chunks of 30 on an axis of 100, a shard of 300 becomes 120. `edges` is as in [`clip`].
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
/// Along each axis it takes the longest length that divides all shards, and is at most the wanted
/// one. For shards of 100 and a wanted length of 30, that is 25. It looks no further down than a
/// quarter of the length that it starts from. If it finds none, it takes the length of the shortest
/// shard.
pub fn dividing_shards(wanted: &[u64], shards: &[Dims], shape: &[u64]) -> Dims {
    let length_on = |axis: usize| {
        // A shard that covers the whole axis does not count, since `clip_shards` will round it to
        // whole chunks.
        let shard_lengths: Vec<u64> = shards
            .iter()
            .map(|shard| shard[axis])
            .filter(|&length| length < shape[axis])
            .collect();
        let Some(&shortest) = shard_lengths.iter().min() else {
            return wanted[axis];
        };
        let longest_chunk = wanted[axis].min(shortest);
        let divides_all = |chunk: &u64| {
            shard_lengths
                .iter()
                .all(|shard| shard.is_multiple_of(*chunk))
        };
        (longest_chunk.div_ceil(4)..=longest_chunk)
            .rev()
            .find(divides_all)
            .unwrap_or(shortest)
    };
    (0..shape.len()).map(length_on).collect()
}
