//! INPUT's own layout in a plan, and fitting other layouts to the array.

use chunkbench_model::codec::Codec;
use chunkbench_model::codec::CodecStage;
use chunkbench_model::layout::{Encoding, FormatName, Layout};
use chunkbench_storage::{codec, format};

use crate::source_array::ArrayFacts;

/// INPUT's layout, or the nearest one that we can write.
///
/// Chunks and shards that are longer than the array stay so, since their padding is part of what
/// the file costs. They are clipped only where sampling has made the array shorter.
pub(crate) fn stand_in(array: &ArrayFacts) -> Option<Layout> {
    let mut layout = array.current.clone()?;
    if !codec::can_write(&layout.codec, layout.format) {
        layout.codec = nearest_writable(&layout);
    }
    let edge = |length: u64, is_cut: bool| if is_cut { length } else { u64::MAX };
    let edges: Vec<u64> = if layout.encoding == Encoding::Dense {
        array.shape.iter().zip(&array.whole).map(|(&part, &whole)| edge(part, part < whole)).collect()
    } else {
        vec![edge(array.stored_values.unwrap_or(0), array.shape != array.whole)]
    };
    Some(clip(layout, &edges))
}

/// The codec to use where we cannot write a layout's own.
pub(crate) fn nearest_writable(layout: &Layout) -> Codec {
    // Every HDF5 reader has gzip, as it has the filters that we leave to libhdf5.
    let gzip =
        (layout.format == FormatName::Hdf5).then(|| Codec { shuffle: true, ..Codec::new(CodecStage::Gzip, Some(4)) });
    codec::nearest(&layout.codec).or(gzip).unwrap_or_else(|| format::writer(layout.format).default_codec())
}

/// How a copy in the layout that stands in for INPUT's own differs from INPUT.
pub(crate) fn stand_in_notes(current: &Layout, extras: &[String], stand_in: &Layout) -> Vec<String> {
    let (theirs, ours) = (&current.codec, &stand_in.codec);
    let differences = [
        (theirs != ours).then(|| format!("INPUT's codec {theirs} cannot be written, so {ours} stands in for it")),
        (!extras.is_empty()).then(|| format!("the copy of the current layout lacks INPUT's {}", extras.join(" and "))),
    ];
    differences
        .into_iter()
        .flatten()
        .map(|difference| format!("{difference}; run --in-place times INPUT itself"))
        .collect()
}

/// Clips chunks to the array's edge, and shards to the smallest multiple of the chunks that covers it.
/// `stored` is the shape that the chunks divide.
pub(crate) fn clip(mut layout: Layout, stored: &[u64]) -> Layout {
    for (chunk, &edge) in layout.chunks.iter_mut().flatten().zip(stored) {
        *chunk = edge.clamp(1, *chunk);
    }
    clip_shards(layout, stored)
}

pub(super) fn clip_shards(mut layout: Layout, stored: &[u64]) -> Layout {
    let lengths = layout.shards.iter_mut().flatten().zip(layout.chunks.iter().flatten());
    for ((shard, &chunk), &edge) in lengths.zip(stored) {
        if *shard >= edge {
            *shard = edge.max(1).next_multiple_of(chunk);
        }
    }
    layout
}
