//! Puts the searches of a dataset's arrays together into proposals. A **proposal** gives a layout to
//! every array, and so is something that `apply` can write and a program can run on.
//!
//! - INPUT is the user's dataset.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first. The other arrays, its **followers**, get the leader's chunks and
//!   shards, and may differ only in their codec.
//! - A **runner-up** is a layout that the search did not choose, but that a program may prefer.

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_model::format::FormatName;
use chunkbench_model::record::AdvisedArray;
use chunkbench_report::advice::{ArrayChange, WorkloadTimes};

use super::advised::with_advice;
use super::array_result::{ArrayOutcome, ArrayResult, SampledCodec};
use super::follower::Follower;
use super::other_arrays::{OtherArrays, OtherChange};
use super::survey::SelectedArray;
use crate::spec::Spec;

/// What the searches of one group have found.
pub(super) struct GroupOutcome<'a> {
    pub(super) leader: ArrayOutcome,
    /// The leader's array, or `None` if there is no survey, as for generated data.
    pub(super) array: Option<&'a SelectedArray>,
    pub(super) followers: Vec<Follower<'a>>,
}

/// A layout for every array of the dataset.
#[derive(Clone, Default)]
pub(super) struct Proposal {
    /// The arrays that were timed in their new layout, the most important first.
    pub(super) timed: Vec<ArrayResult>,
    /// The arrays that got their leader's layout without a search.
    pub(super) untimed: Vec<ArrayChange>,
    /// The leader's times, once for each of those arrays.
    pub(super) assumed_times: Vec<WorkloadTimes>,
    /// The arrays that were not tuned, but get fewer chunks or objects.
    pub(super) others: Vec<OtherChange>,
}

impl Proposal {
    /// Returns what the searches have chosen for the tuned arrays.
    fn chosen(groups: &[GroupOutcome]) -> Self {
        let mut proposal = Self::default();
        for group in groups {
            proposal.add_as_chosen(group);
        }
        proposal
    }

    fn add_as_chosen(&mut self, group: &GroupOutcome) {
        let leader = &group.leader.chosen;
        self.timed.push(leader.clone());
        for follower in &group.followers {
            match &follower.outcome {
                Some(outcome) => self.timed.push(outcome.chosen.clone()),
                None => self.add_untimed(follower.array, leader, follower.sampled.as_ref()),
            }
        }
    }

    /// Adds a group in which all arrays get the layout of `leader`.
    fn add_with_leader(&mut self, group: &GroupOutcome, leader: &ArrayResult) {
        self.timed.push(leader.clone());
        for follower in &group.followers {
            self.add_untimed(follower.array, leader, None);
        }
    }

    /// Adds a follower that gets the layout of `leader` without a search.
    fn add_untimed(
        &mut self,
        follower: &SelectedArray,
        leader: &ArrayResult,
        sampled: Option<&SampledCodec>,
    ) {
        self.untimed.push(leader.applied_to(follower, sampled));
        self.assumed_times.extend(leader.times.clone());
    }

    /// Adds the changes of the arrays that were not tuned. Coordinates get fewer chunks only
    /// `with_coordinates`.
    fn with_others(mut self, others: &OtherArrays, with_coordinates: bool) -> Self {
        self.others = others.changes(self.format());
        self.others
            .retain(|change| with_coordinates || change.is_for_limit);
        let page = self.timed[0].winner.layout.hdf5_page;
        for change in &mut self.others {
            change.layout.hdf5_page = page;
        }
        self
    }

    /// Returns the proposals, the best first. The first is what the searches have chosen. The next
    /// each give one runner-up to the first group, which matters most. `is_rewritten_anyway` says
    /// that a new dataset is written even if no layout changes, as when files are joined.
    pub(super) fn all(
        groups: &[GroupOutcome],
        others: &OtherArrays,
        is_rewritten_anyway: bool,
    ) -> Vec<Self> {
        let chosen = Self::chosen(groups);
        let is_rewritten = is_rewritten_anyway || chosen.changes_dataset();
        let mut all = vec![chosen.clone().with_others(others, is_rewritten)];
        // Fewer chunks for the coordinates may be a gain by themselves.
        let with_coordinates = chosen.with_others(others, true);
        if with_coordinates.others.len() > all[0].others.len() {
            all.push(with_coordinates);
        }
        for runner_up in &groups[0].leader.runners_up {
            let mut proposal = Self::default();
            proposal.add_with_leader(&groups[0], runner_up);
            for group in &groups[1..] {
                proposal.add_as_chosen(group);
            }
            all.push(proposal.with_others(others, true));
        }
        all
    }

    /// Returns the proposal to leave the dataset as it is, unless flags or limits rule that out.
    pub(super) fn unchanged(groups: &[GroupOutcome], others: &OtherArrays) -> Option<Self> {
        let mut proposal = Self::default();
        for group in groups {
            proposal.add_with_leader(group, group.leader.unchanged.as_ref()?);
        }
        let proposal = proposal.with_others(others, false);
        proposal.others.is_empty().then_some(proposal)
    }

    /// Returns the format of the dataset.
    pub(super) fn format(&self) -> FormatName {
        self.timed[0].winner.layout.format
    }

    /// Returns the change of each tuned array, the most important first.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &ArrayChange> {
        let timed = self.timed.iter().map(|result| &result.change);
        timed.chain(&self.untimed)
    }

    /// Returns whether any array gets another layout.
    pub(super) fn changes_dataset(&self) -> bool {
        self.arrays().any(|array| !array.is_kept) || !self.others.is_empty()
    }

    /// Returns whether a program may get other kinds of objects from the new dataset than from
    /// INPUT, since the format or an encoding changes.
    pub(super) fn changes_what_programs_see(&self) -> bool {
        self.arrays().any(|ArrayChange { old, new, .. }| {
            old.layout.format != new.layout.format || old.layout.encoding != new.layout.encoding
        })
    }

    /// Returns each array's layout, as a result stores it.
    pub(super) fn advised_arrays(&self) -> Vec<AdvisedArray> {
        let mut advised = Vec::new();
        for array in self.arrays() {
            advised.push(AdvisedArray {
                array: array.array.clone(),
                layout: array.new.layout.saved(),
                old_layout: Some(array.old.layout.saved()),
                kept: array.is_kept,
                ..AdvisedArray::default()
            });
        }
        for (advised, result) in advised.iter_mut().zip(&self.timed) {
            let read_chunks = result.compared_with.read_chunks.as_ref();
            advised.old_read_chunks = read_chunks.map(ToString::to_string).unwrap_or_default();
        }
        for other in &self.others {
            advised.push(AdvisedArray {
                array: other.path.clone(),
                layout: other.layout.saved(),
                ..AdvisedArray::default()
            });
        }
        advised
    }

    /// Returns the request with which `apply` writes this proposal to `output`.
    pub(super) fn request(&self, spec: &Spec, output: &str) -> ApplyRequest {
        let request = ApplyRequest {
            input: spec.input_address().unwrap_or_default(),
            output: output.to_owned(),
            stop: spec.stop(),
            ..ApplyRequest::default()
        };
        with_advice(request, &self.advised_arrays(), spec.data.shape.is_some())
    }
}
