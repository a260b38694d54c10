//! Gathers what the searches of a dataset's arrays have found into the `Advice` that a result file
//! stores: the recommended layouts, the text to print, and the command or code that writes them.
//! The `report` crate words the text.
//!
//! - **INPUT** is the dataset that the user names. Without one, the data is generated.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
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
    /// The arrays that got their leader's layout without a search, each with its layout and size
    /// before and after.
    pub(super) untimed: Vec<ArrayChange>,
    /// The bytes, and the files or objects, of the arrays that are not tuned.
    pub(super) other_arrays: StoredSize,
    /// If the user gave no workloads, we guess from the first array's axes what it is, and use the
    /// usual workloads for such data. This is the guess, such as "an image". Otherwise it is
    /// `None`.
    pub(super) assumed_purpose: Option<&'static str>,
    /// A remark for each group of arrays that could not be tuned.
    pub(super) left_out: Vec<Remark>,
}

impl DatasetResults {
    /// Returns the remarks on the whole dataset, followed by those on each array.
    fn remarks(&self, gains: &[Gain]) -> Vec<Remark> {
        let mut remarks = Vec::new();
        // The last gain is that of all workloads together. If its interval reaches down to 1, the
        // new layout may be no faster, and the user must be told that a flag or a limit forced the
        // change.
        let overall_interval = gains.last().and_then(|overall| overall.interval);
        if self.timed[0].must_change && overall_interval.is_some_and(|(low, _)| low <= 1.0) {
            remarks.push(Remark::ChangeIsForced);
        }
        remarks.extend(self.left_out.iter().take(MAX_LEFT_OUT).cloned());
        remarks.extend(self.timed.iter().flat_map(|result| result.remarks.clone()));
        remarks
    }

    /// Returns the advice after a search that took `spent_s` seconds. `recorded` holds the reads of
    /// a recorded program, whose new running time is then predicted too. At least one array must
    /// have been timed.
    pub(super) fn advice(
        &self,
        spec: &Spec,
        recorded: Option<&InputReads>,
        spent_s: f64,
    ) -> Advice {
        // The most important array supplies the reader, the link, the command and the code.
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
        // Prices in dollars are shown only if they are the goal, or if the store is remote.
        let is_paid = is_for_cost || spec.stores.stores.iter().any(StoreUrl::is_remote);
        let dollars_before: Option<f64> = times.iter().map(|times| times.old.dollars).sum();
        let dollars_after: Option<f64> = times.iter().map(|times| times.new.dollars).sum();
        // The library that `--emit` names, or empty without that flag.
        let target = spec
            .tuning
            .emit
            .map(|target| target.to_string())
            .unwrap_or_default();
        // The last remark says why `--emit` gave no code, or suggests that flag if there is no
        // INPUT to rewrite.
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
        // The `apply` command to run next. It is empty if there is nothing to rewrite, or if the
        // user asked for code instead.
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
