//! Gathers the results of all arrays into the advice that a result stores. The `report` crate
//! words it.

use chunkbench_model::record::{Advice, AdvisedArray, Gain};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::text::path_word;
use chunkbench_report::advice::{ArrayChange, Recommendation, Remark, WorkloadTimes, gains};
use chunkbench_storage::store::StoredSize;

use super::array_result::ArrayResult;
use super::program;
use crate::reader;
use crate::recording::InputReads;
use crate::spec::{Goal, Spec};

/// The most groups of arrays for which the advice says why they could not be tuned.
const MAX_LEFT_OUT: usize = 2;

/// All that the searches of a dataset's arrays have found.
#[derive(Default)]
pub(super) struct DatasetResults {
    /// The arrays that were searched, the most important first.
    pub(super) timed: Vec<ArrayResult>,
    /// The arrays that only get the layout of one with the same axes.
    pub(super) untimed: Vec<ArrayChange>,
    /// What the arrays that are not tuned take up.
    pub(super) other_arrays: StoredSize,
    /// What the first array was taken to be, if that chose the workloads.
    pub(super) assumed_purpose: Option<&'static str>,
    /// A remark for each group of arrays that could not be tuned.
    pub(super) left_out: Vec<Remark>,
}

impl DatasetResults {
    /// Returns the remarks on the whole dataset, followed by those on each array.
    fn remarks(&self, gains: &[Gain]) -> Vec<Remark> {
        let mut remarks = Vec::new();
        let overall_interval = gains.last().and_then(|overall| overall.interval);
        if self.timed[0].must_change && overall_interval.is_some_and(|(low, _)| low <= 1.0) {
            remarks.push(Remark::ChangeIsForced);
        }
        remarks.extend(self.left_out.iter().take(MAX_LEFT_OUT).cloned());
        remarks.extend(self.timed.iter().flat_map(|result| result.remarks.clone()));
        remarks
    }

    /// Returns the advice after a search that took `spent_s`. At least one array must have been
    /// timed.
    pub(super) fn advice(
        &self,
        spec: &Spec,
        recorded: Option<&InputReads>,
        spent_s: f64,
    ) -> Advice {
        let first = &self.timed[0];
        let mut arrays: Vec<ArrayChange> = self
            .timed
            .iter()
            .map(|result| result.change.clone())
            .collect();
        arrays.extend_from_slice(&self.untimed);
        let times: Vec<WorkloadTimes> = self
            .timed
            .iter()
            .flat_map(|result| result.times.clone())
            .collect();
        let gains = gains(&times);
        let program = recorded.map(|reads| program::predict(reads, &times, &gains, &self.untimed));

        let has_input = spec.data.input.is_some();
        let is_for_cost = spec.tuning.goal == Some(Goal::Cost);
        let is_paid = is_for_cost || spec.stores.stores.iter().any(StoreUrl::is_remote);
        let dollars_before: Option<f64> = times.iter().map(|times| times.old.dollars).sum();
        let dollars_after: Option<f64> = times.iter().map(|times| times.new.dollars).sum();
        let target = spec
            .tuning
            .emit
            .map(|target| target.to_string())
            .unwrap_or_default();
        let closing = match &first.code {
            Err(error) => Some(Remark::NoCode {
                target: target.clone(),
                reason: error.one_line(),
            }),
            Ok(_) if !has_input && spec.tuning.emit.is_none() => Some(Remark::SuggestEmit),
            Ok(_) => None,
        };
        let reader = first
            .reader
            .clone()
            .unwrap_or_else(|| reader::usual_for(first.winner.layout.format));
        let link = first
            .reading
            .links
            .first()
            .and_then(Option::as_ref)
            .map(ToString::to_string);
        let summary = Recommendation {
            arrays: &arrays,
            other_bytes: self.other_arrays.bytes,
            other_objects: self.other_arrays.objects,
            gains: &gains,
            program: program.as_ref(),
            dollars: if is_paid {
                dollars_before.zip(dollars_after)
            } else {
                None
            },
            has_input,
            baseline_is_current: first.baseline_is_current,
            is_for_cost,
            reader: &reader.to_string(),
            link: link.as_deref(),
            assumed_purpose: self.assumed_purpose,
            remarks: self.remarks(&gains),
            closing,
            considered: self.timed.iter().map(|result| result.considered).sum(),
            timed: self.timed.iter().map(|result| result.timed).sum(),
            spent_s,
        }
        .lines();

        let needs_rewriting =
            arrays.iter().any(|array| !array.is_kept) || spec.data.concat.is_some();
        let command = if needs_rewriting && has_input && spec.tuning.emit.is_none() {
            let result = path_word(spec.run.output.as_deref().unwrap_or("result.json"));
            format!("{} --from {result}", first.command)
        } else {
            String::new()
        };
        let advised = |change: ArrayChange| AdvisedArray {
            layout: change.new.layout.saved(),
            kept: change.is_kept,
            array: change.array,
        };
        Advice {
            summary,
            target,
            code: first.code.clone().unwrap_or_default(),
            command,
            arrays: arrays.into_iter().map(advised).collect(),
            gains,
            estimates: self
                .timed
                .iter()
                .flat_map(|result| result.estimates.clone())
                .collect(),
            measured: None,
            will_grow: has_input && spec.data.shape.is_some(),
            program,
        }
    }
}
