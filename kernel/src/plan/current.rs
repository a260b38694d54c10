//! INPUT's own layout in a plan.

use chunkbench_dataset::layout::{clip, nearest_writable};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_storage::{codec, format};

use crate::source_array::ArrayFacts;

/// INPUT's layout, or the nearest one that we can write.
///
/// Chunks and shards that are longer than the array stay so, since their padding is part of what
/// the file costs. They are clipped only where sampling has made the array shorter.
pub(crate) fn stand_in(array: &ArrayFacts) -> Option<Layout> {
    let mut layout = array.current.clone()?;
    layout.format = format::writer(layout.format).name();
    if !codec::can_write(&layout.codec, layout.format) {
        layout.codec = nearest_writable(&layout);
    }
    let edge = |length: u64, is_cut: bool| if is_cut { length } else { u64::MAX };
    let edges: Vec<u64> = if layout.encoding == Encoding::Dense {
        array
            .shape
            .iter()
            .zip(&array.whole)
            .map(|(&part, &whole)| edge(part, part < whole))
            .collect()
    } else {
        vec![edge(
            array.stored_values.unwrap_or(0),
            array.shape != array.whole,
        )]
    };
    Some(clip(layout, &edges))
}

/// How a copy in the layout that stands in for INPUT's own differs from INPUT.
pub(crate) fn stand_in_notes(
    current: &Layout,
    extras: &[String],
    stand_in: &Layout,
) -> Vec<String> {
    let (theirs, ours) = (&current.codec, &stand_in.codec);
    let differences = [
        (current.format != stand_in.format).then(|| {
            format!(
                "{} cannot be written, so {} stands in for INPUT's format",
                current.format, stand_in.format
            )
        }),
        (theirs != ours).then(|| {
            format!("INPUT's codec {theirs} cannot be written, so {ours} stands in for it")
        }),
        (!extras.is_empty()).then(|| {
            format!(
                "the copy of the current layout lacks INPUT's {}",
                extras.join(" and ")
            )
        }),
    ];
    differences
        .into_iter()
        .flatten()
        .map(|difference| format!("{difference}; run --in-place times INPUT itself"))
        .collect()
}
