//! Layouts that a community prescribes, which `--preset` names.

use chunkbench_model::enum_of_words;
use chunkbench_model::layout::Layout;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;

use crate::convention::LogicalArray;

enum_of_words! {
    /// A prescribed layout.
    pub Preset, "preset" {
        Cmip7 = "cmip7",
    }
}

/// The least uncompressed size of a chunk of data in CMIP7, unless there is only one chunk.
const LEAST_CHUNK_BYTES: u64 = 4 * MIB;
/// The codec that CMIP7 recommends.
const CODEC: &str = "shuffle+gzip:4+fletcher32";

impl Preset {
    /// Returns what an array breaks of the preset's rules, if anything.
    pub fn broken_rule(self, array: &LogicalArray) -> Option<&'static str> {
        self.chunks_for(array)?;
        Some(if array.is_coordinate {
            "CMIP7 requires the times and their bounds to be one chunk each"
        } else {
            "CMIP7 requires chunks of at least 4 MiB, or a single one"
        })
    }

    /// Returns an array's layout under the preset, or `None` if its own keeps the rules.
    pub(crate) fn layout_for(self, array: &LogicalArray) -> Option<Layout> {
        let codec =
            chunkbench_storage::codec::parse(CODEC).expect("the codec is spelled correctly");
        Some(Layout {
            chunks: Some(self.chunks_for(array)?),
            codec,
            ..array.layout.clone()
        })
    }

    fn chunks_for(self, array: &LogicalArray) -> Option<Dims> {
        let Self::Cmip7 = self;
        let own = array.layout.chunks.as_ref()?;
        let value_bytes = array.data_type.number()?.bytes(1);
        let is_one_chunk = own
            .iter()
            .zip(&array.shape)
            .all(|(chunk, edge)| chunk >= edge);
        if is_one_chunk || array.shape.contains(&0) {
            return None;
        }
        if array.is_coordinate {
            let has_time = array.axes.iter().any(|axis| axis == "time");
            return has_time.then(|| array.shape.clone());
        }
        let least_values = LEAST_CHUNK_BYTES.div_ceil(value_bytes);
        // A chunk may fall short by one step of its first axis.
        let one_step = if own.len() > 1 { volume(&own[1..]) } else { 0 };
        (volume(own) + one_step < least_values).then(|| grown(own, &array.shape, least_values))
    }
}

/// Lengthens a chunk, from its first axis on, until it holds `least_values` or is the whole array.
/// An axis is cut into even parts, so that the last chunk is nearly full too.
fn grown(own: &[u64], shape: &[u64], least_values: u64) -> Dims {
    let mut chunk: Dims = own
        .iter()
        .zip(shape)
        .map(|(&own, &edge)| own.min(edge))
        .collect();
    for (axis, &edge) in shape.iter().enumerate() {
        if volume(&chunk) >= least_values {
            break;
        }
        let least_length = least_values.div_ceil(volume(&chunk) / chunk[axis]);
        let parts = (edge / least_length).max(1);
        chunk[axis] = edge.div_ceil(parts);
    }
    chunk
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_grown_chunk_is_large_enough_or_the_whole_array(
            axes in prop::collection::vec((1_u64..500, 1_u64..500), 1..4),
            least_values in 1_u64..2_000_000,
        ) {
            let (own, shape): (Vec<u64>, Vec<u64>) = axes.into_iter().unzip();
            let chunk = grown(&own, &shape, least_values);
            prop_assert!(chunk.iter().zip(&shape).all(|(length, edge)| length <= edge));
            prop_assert!(volume(&chunk) >= least_values || chunk[..] == shape[..]);
        }
    }
}
