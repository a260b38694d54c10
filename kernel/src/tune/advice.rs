//! Gathers what the searches of a dataset's arrays have found into the `Advice` that a result file
//! stores: the recommended layouts, the text to print, and the command or code that writes them.
//! The `report` crate words the text.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **proposal** gives a layout to every array of the dataset.
//! - The **baseline** is the layout to beat: INPUT's current layout, or else what h5py or
//!   zarr-python writes by default.
//! - A **gain** is the time before divided by the time after, so 2 means twice as fast.
//! - Arrays with the same axes, such as temperature and pressure on one grid, form a **group**. Its
//!   **leader** is searched first, and is normally the largest. The other arrays get the leader's
//!   chunks and shards, and may differ only in their codec.
//! - A **remark** is a note beside the recommendation, such as that its codec needs a plugin.
//! - A **recorded program** is a program of the user whose reads were logged, so that they can
//!   serve as the workloads.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.

use chunkbench_model::record::{Advice, Gain, Goal, ProgramGain};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::path_word;
use chunkbench_report::advice::{Bill, DatasetSize, Recommendation, Remark, WorkloadTimes, gains};

use super::other_arrays::OtherChange;
use super::program;
use super::proposal::Proposal;
use super::rules::NOTICEABLE_SHARE;
use super::survey::Survey;
use crate::reader;
use crate::recording::InputReads;
use crate::spec::Spec;

/// The proposal that is recommended, with all else that has been found out about it.
#[derive(Default)]
pub(super) struct Decision {
    pub(super) proposal: Proposal,
    /// The gain of the user's program on a whole copy, if it was run on copies.
    pub(super) program_gain: Option<ProgramGain>,
    /// The size of a whole copy, if one was written.
    pub(super) size: Option<DatasetSize>,
    /// The objects that `apply` plans to write, if it was asked.
    pub(super) objects: Option<u64>,
    /// The gains of the dataset's usual reads that were not among the workloads.
    pub(super) usual_gains: Vec<Gain>,
    /// If the user gave no workloads, we guess from the first array's axes what it is, and use the
    /// usual workloads for such data. This is the guess, such as "an image". Otherwise it is
    /// `None`.
    pub(super) assumed_purpose: Option<&'static str>,
    /// Remarks on the whole dataset, such as on arrays that could not be tuned.
    pub(super) remarks: Vec<Remark>,
    /// Whether the budget ran out while promising layouts were still untimed.
    pub(super) is_unsettled: bool,
    /// How many candidates got a predicted time.
    pub(super) considered: usize,
    /// How many candidates were timed.
    pub(super) timed: usize,
}

impl Decision {
    /// Returns the remarks on the whole dataset, followed by those on each array.
    fn all_remarks(&self, goal: Goal, survey: &Survey, gains: &[Gain]) -> Vec<Remark> {
        let Proposal { timed, others, .. } = &self.proposal;
        let mut remarks = Vec::new();
        // The last gain is that of all workloads together. If its interval reaches down to 1, the
        // new layout may be no faster, and the user must be told that a flag or a limit forced the
        // change.
        let interval = match &self.program_gain {
            Some(program) => Some(program.interval),
            None => gains.last().and_then(|overall| overall.interval),
        };
        if goal == Goal::Time && timed[0].must_change && interval.is_some_and(|(low, _)| low <= 1.0)
        {
            remarks.push(Remark::ChangeIsForced);
        }
        remarks.extend(self.remarks.iter().cloned());
        let reencodes_x = self.proposal.arrays().any(|array| {
            array.array == "X" && array.old.layout.encoding != array.new.layout.encoding
        });
        if reencodes_x && survey.others.has_raw {
            remarks.push(Remark::RawIsUnchanged);
        }
        remarks.extend(timed[0].remarks.iter().cloned());
        // How to read is said once, for the array that matters most.
        let is_on_reading =
            |remark: &Remark| matches!(remark, Remark::SettingAlone { .. } | Remark::HowToRead(_));
        let on_others = timed[1..].iter().flat_map(|result| &result.remarks);
        remarks.extend(on_others.filter(|remark| !is_on_reading(remark)).cloned());
        // If real runs chose without a recording, gains on our guessed reads are no advice.
        if self.program_gain.is_some() && self.assumed_purpose.is_some() {
            remarks.retain(|remark| {
                !matches!(remark, Remark::HeldBack { .. } | Remark::SecondCopies(_))
            });
        }
        let paths = |is_for_limit: bool| {
            let is_meant = |change: &&OtherChange| change.is_for_limit == is_for_limit;
            let meant = others.iter().filter(is_meant);
            let paths: Vec<String> = meant.map(|change| change.path.clone()).collect();
            (!paths.is_empty()).then_some(paths)
        };
        remarks.extend(paths(true).map(Remark::FewerObjects));
        remarks.extend(paths(false).map(Remark::FewChunks));
        remarks
    }

    /// Returns the size of the whole dataset before and after. They are equal unless it
    /// `is_rewritten`.
    fn sizes(&self, survey: &Survey, is_rewritten: bool) -> [DatasetSize; 2] {
        let first = &self.proposal.timed[0].change;
        let mut old = DatasetSize {
            bytes: survey.rest_bytes,
            // Without a survey, the one array is all that there is.
            objects: if survey.groups.is_empty() {
                first.old.objects
            } else {
                survey.size.objects
            },
            is_estimate: false,
        };
        let mut new = DatasetSize {
            objects: self.objects.unwrap_or(first.new.objects),
            ..old
        };
        for array in self.proposal.arrays() {
            old.bytes = old.bytes.saturating_add(array.old.bytes);
            new.bytes = new.bytes.saturating_add(array.new.bytes);
            new.is_estimate |= !array.is_size_known && !array.is_kept;
        }
        // The arrays that could not be tuned stay as they are.
        let is_left_out = |path: &str| self.proposal.arrays().all(|array| array.array != path);
        for selected in survey.arrays().filter(|each| is_left_out(&each.array.path)) {
            old.bytes += selected.stored.bytes;
            new.bytes += selected.stored.bytes;
        }
        if !is_rewritten {
            return [old, old];
        }
        [old, self.size.unwrap_or(new)]
    }

    /// Returns all facts of the answer after a search that took `spent_s` seconds. `recorded` holds
    /// the reads of a recorded program.
    pub(super) fn recommendation(
        &self,
        spec: &Spec,
        survey: &Survey,
        recorded: Option<&InputReads>,
        spent_s: f64,
    ) -> Recommendation {
        let proposal = &self.proposal;
        // The most important array supplies the reader and the link.
        let first = &proposal.timed[0];
        let times: Vec<WorkloadTimes> = proposal
            .timed
            .iter()
            .flat_map(|result| result.times.clone())
            .collect();
        let gains = gains(&times);
        let program = match (self.program_gain.clone(), recorded) {
            (Some(measured), _) => Some(ProgramGain {
                reading_s: recorded.map_or(0.0, program::reading_s),
                ..measured
            }),
            // Nothing can be predicted from a recording that lacks much of the reading.
            (None, Some(reads)) if reads.unexplained_bytes.is_none() => {
                Some(program::predict(reads, &times, &gains, &proposal.untimed))
            }
            (None, _) => None,
        };

        let has_input = spec.data.input.is_some();
        let link = first.reading.links.first().and_then(Option::as_ref);
        // Dollars are shown only if they are the goal, or if there is a bucket or a link.
        let is_paid = spec.goal() == Goal::Cost
            || link.is_some()
            || spec.stores.stores.iter().any(StoreUrl::is_remote);
        let bill = Bill::of(
            &spec.record.prices,
            times.iter().chain(&proposal.assumed_times),
        );
        // The last remark says why `--emit` gave no code, or suggests that flag if there is no
        // INPUT to rewrite.
        let closing = match (&first.code, spec.tuning.emit) {
            (Err(error), Some(target)) => Some(Remark::NoCode {
                target: target.to_string(),
                reason: error.one_line(),
            }),
            (_, None) if !has_input => Some(Remark::SuggestEmit),
            _ => None,
        };
        let reader = first.reader.clone();
        let reader = reader.unwrap_or_else(|| reader::usual_for(proposal.format()));
        let is_rewritten = proposal.changes_dataset() || spec.data.joining.is_view();
        let [old_size, new_size] = self.sizes(survey, is_rewritten);
        let mut recommendation = Recommendation {
            arrays: proposal.arrays().cloned().collect(),
            other_changes: proposal
                .others
                .iter()
                .map(|other| other.path.clone())
                .collect(),
            old_size,
            new_size,
            remarks: self.all_remarks(spec.goal(), survey, &gains),
            gains,
            usual_gains: self.usual_gains.clone(),
            program,
            bill: bill.filter(|_| is_paid && !first.times.is_empty()),
            has_input,
            baseline_is_current: first.baseline_is_current,
            goal: spec.goal(),
            is_unsettled: self.is_unsettled,
            is_forced: first.must_change,
            reader: reader.to_string(),
            link: link.map(ToString::to_string),
            assumed_purpose: self.assumed_purpose.map(str::to_owned),
            closing,
            considered: self.considered,
            timed: self.timed,
            spent_s,
        };
        if recorded.is_some() {
            drop_idle_alternatives(&mut recommendation);
        }
        recommendation
    }

    /// Returns the advice that a result stores.
    pub(super) fn advice(&self, spec: &Spec, recommendation: &Recommendation) -> Advice {
        let proposal = &self.proposal;
        let first = &proposal.timed[0];
        let has_input = spec.data.input.is_some();
        let needs_rewriting = proposal.changes_dataset() || spec.data.joining.is_view();
        let is_refused = |remark: &Remark| matches!(remark, Remark::ApplyRefuses(_));
        let can_apply = has_input && !self.remarks.iter().any(is_refused);
        // The `apply` command to run next. It is empty if there is nothing to rewrite, or if the
        // user asked for code instead.
        let command = if needs_rewriting && can_apply && spec.tuning.emit.is_none() {
            let result = path_word(spec.run.output.as_deref().unwrap_or("result.json"));
            format!("{} --from {result}", first.command)
        } else {
            String::new()
        };
        let target = spec.tuning.emit.map(|target| target.to_string());
        Advice {
            summary: recommendation.lines(),
            target: target.unwrap_or_default(),
            code: first.code.clone().unwrap_or_default(),
            command,
            arrays: proposal.advised_arrays(),
            gains: recommendation.gains.clone(),
            usual_gains: self.usual_gains.clone(),
            estimates: proposal
                .timed
                .iter()
                .flat_map(|result| result.estimates.clone())
                .collect(),
            dollars_a_month: recommendation.costs(recommendation.new_size),
            measured: None,
            will_grow: has_input && spec.data.shape.is_some(),
            program: recommendation.program.clone(),
        }
    }
}

/// Removes the remarks on faster layouts that a recorded program would not notice, since it hardly
/// waits for its reads any more.
fn drop_idle_alternatives(recommendation: &mut Recommendation) {
    let (Some(program), Some(reads)) = (&recommendation.program, recommendation.gains.last())
    else {
        return;
    };
    let share_of_reading = (program.reading_s / reads.gain) / (program.seconds / program.gain);
    recommendation.remarks.retain(|remark| match remark {
        Remark::HeldBack { gain, .. } => share_of_reading * (1.0 - 1.0 / gain) >= NOTICEABLE_SHARE,
        _ => true,
    });
}
