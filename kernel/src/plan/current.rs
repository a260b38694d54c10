//! The layout that stands in for INPUT's own in a plan.
//!
//! The *current* layout is the one that INPUT has, and other layouts are compared with it. It is
//! timed on a copy that we write. If we cannot write INPUT's format or codec, the copy gets the
//! most similar one that we can write. The layout of that copy is the *stand-in*.
//!
//! INPUT is the dataset that the user names on the command line. A *layout* is the way an array is
//! stored: its format, chunks, shards and codec.

use chunkbench_dataset::layout::{clip, nearest_writable};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_storage::{codec, format};

use crate::measured_array::ArrayFacts;

/// Returns the layout in which to write the copy that represents INPUT: INPUT's own layout, with
/// any format or codec that we cannot write replaced by the nearest one. Returns `None` for
/// generated data, which has no INPUT.
///
/// A chunk or shard that is longer than the array keeps its length, since its padding is part of
/// what the file costs. It is clipped only on an axis that `--sample` has made shorter.
pub(crate) fn stand_in(array: &ArrayFacts) -> Option<Layout> {
    let mut layout = array.current.clone()?;
    layout.format = format::writer(layout.format).name();
    if !codec::can_write(&layout.codec, layout.format) {
        layout.codec = nearest_writable(&layout);
    }
    // The length to clip to on each axis that the chunks divide. `u64::MAX` clips nothing.
    let limit = |length: u64, is_sampled: bool| if is_sampled { length } else { u64::MAX };
    let limits: Vec<u64> = if layout.encoding == Encoding::Dense {
        let lengths = array.shape.iter().zip(&array.whole);
        lengths
            .map(|(&part, &whole)| limit(part, part < whole))
            .collect()
    } else {
        // The chunks of a sparse matrix divide its list of stored values, which has one axis.
        let stored_values = array.stored_values.unwrap_or(0);
        vec![limit(stored_values, array.shape != array.whole)]
    };
    Some(clip(layout, &limits))
}

/// Returns a note for each way in which a copy in the layout `stand_in` differs from INPUT, whose
/// layout is `current`. The notes warn the user that the copy's times may not be INPUT's. `extras`
/// are the features of INPUT that a copy lacks, each as a phrase.
pub(crate) fn stand_in_notes(
    current: &Layout,
    extras: &[String],
    stand_in: &Layout,
) -> Vec<String> {
    let mut differences = Vec::new();
    if current.format != stand_in.format {
        differences.push(format!(
            "{} cannot be written, so {} stands in for INPUT's format",
            current.format, stand_in.format
        ));
    }
    if current.codec != stand_in.codec {
        differences.push(format!(
            "INPUT's codec {} cannot be written, so {} stands in for it",
            current.codec, stand_in.codec
        ));
    }
    if !extras.is_empty() {
        differences.push(format!(
            "the copy of the current layout lacks INPUT's {}",
            extras.join(" and ")
        ));
    }
    differences
        .into_iter()
        .map(|difference| format!("{difference}; run --in-place times INPUT itself"))
        .collect()
}
