//! The arrays of a group that follow its *leader*, the array that was searched first.
//!
//! A *follower* gets the leader's chunks. If there is no time to search its codec, it gets the
//! leader's too, unless a sample of its values shows that this would make it grow.

use chunkbench_dataset::values;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Goal;
use chunkbench_storage::codec;

use super::array_result::{ArrayOutcome, SampledCodec};
use super::array_task::ArrayTask;
use super::prices::CodecPrices;
use super::rules::DEFAULT_GROWTH;
use super::survey::SelectedArray;
use crate::Result;

/// What is known of one follower.
pub(super) struct Follower<'a> {
    pub(super) array: &'a SelectedArray,
    /// The outcome of the search for its codec, if it had one.
    pub(super) outcome: Option<ArrayOutcome>,
    /// Otherwise, the codec that a sample of its values speaks for.
    pub(super) sampled: Option<SampledCodec>,
}

/// Compresses a sample of a follower with its own codec and with that of the `leader`'s new
/// layout, and chooses. `leaders_growth` is by how much the leader itself grows.
pub(super) fn choose_codec(
    task: &ArrayTask,
    follower: &SelectedArray,
    leader: &Layout,
    leaders_growth: f64,
) -> Result<SampledCodec> {
    let spec = task.spec;
    let own = &follower.array.layout.codec;
    let workspace = spec.stores.workspace(&spec.stop)?;
    let opened = task.survey.open(spec, Some(follower), &workspace)?;
    let probes = values::probes(&opened.data, leader.encoding == Encoding::Dense)?;
    let size_with =
        |codec| CodecPrices::measure(codec, &probes).map(|[.., large]| large.size_ratio);
    let growth = size_with(&leader.codec)? / size_with(own)?;

    let most_growth = if spec.goal() == Goal::Time {
        DEFAULT_GROWTH.max(leaders_growth)
    } else {
        1.0
    };
    let may_keep_own = spec.layouts.codecs.is_empty() && codec::can_write(own, leader.format);
    Ok(if growth > most_growth && may_keep_own {
        SampledCodec {
            codec: own.clone(),
            growth: 1.0,
        }
    } else {
        SampledCodec {
            codec: leader.codec.clone(),
            growth,
        }
    })
}
