//! Finds the layouts that `apply --from RESULT` writes. A **result** is a JSON file with one or
//! more **runs**, each the measurements of one `chunkbench tune` or `chunkbench run`. Only a run of
//! `tune` has **advice**, which names a layout for each tuned array.
//!
//! - **INPUT** is the dataset that the user names, and **OUTPUT** is its copy in a new layout.
//! - A **workload** is a pattern of reads or writes, such as a time series at 8 points.
//! - A **case** is one row of a result: a layout with a store, a reader and a workload. A
//!   **sample** is one timing of a case.

use std::path::Path;

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_dataset::layout::LayoutFlag;
use chunkbench_model::record::{AdvisedArray, COMMAND, Case, Run};
use chunkbench_report::{rank, summary};

use crate::spec::{Spec, saved_values};
use crate::{Error, Result};

/// The layouts that a result recommends, or clearly found fastest. They tell `apply` what to write,
/// and on which workloads OUTPUT is timed afterwards.
pub struct AdvisedLayouts<'a> {
    /// The last run of the result.
    pub(super) run: &'a Run,
    /// The run's cases that have the advised layouts.
    pub(super) cases: Vec<&'a Case>,
    /// The settings from the user's own command line. Timing OUTPUT may start a Python, a reader
    /// script or a cluster. Those are taken only from here and never from the result, since a
    /// result may come from anyone and must not choose what code runs.
    pub(super) flags: &'a Spec,
}

impl<'a> AdvisedLayouts<'a> {
    /// Returns the layouts that the last of `runs` recommends. If it recommends none, this returns
    /// the one layout that was clearly fastest in every main ranking, and fails if there is no such
    /// layout. `path` names the result in that error.
    pub fn of(runs: &'a [Run], path: &Path, flags: &'a Spec) -> Result<Self> {
        // The last run as a slice, which is empty if there are no runs.
        let last = &runs[runs.len().saturating_sub(1)..];
        let recommended: Vec<&Case> = rank::cases(last)
            .map(|found| found.case)
            .filter(|case| case.recommended)
            .collect();
        if !recommended.is_empty() && last[0].advice.is_some() {
            return Ok(Self {
                run: &last[0],
                cases: recommended,
                flags,
            });
        }

        let rankings = rank::rank(last);
        // The main rankings: the overall one for each setting, or else one for each workload.
        let leading = summary::leading(&rankings);
        // A tier holds entries that are not clearly different. An entry has no tier if there were
        // too few rounds to tell.
        let is_clear = leading
            .iter()
            .all(|ranking| ranking.entries.len() == 1 || ranking.entries[0].tier.is_some());
        let best = leading.iter().flat_map(|ranking| ranking.best());
        let by_layout = rank::group(best, |entry| entry.case().layout.to_string());
        if is_clear && let [only] = &by_layout[..] {
            let cases = only[0].cases.iter().map(|found| found.case).collect();
            return Ok(Self {
                run: &last[0],
                cases,
                flags,
            });
        }
        let mut cause = format!(
            "{} has no recommendation and no clear winner",
            path.display()
        );
        if !by_layout.is_empty() {
            let layouts = by_layout
                .iter()
                .map(|entries| entries[0].case().layout.to_string());
            cause = format!("{cause}: the best are {}", summary::listed(layouts, 4));
        }
        Err(Error::invalid(cause)
            .with_fix("give the layout with flags, or let `chunkbench tune` choose"))
    }

    /// Returns `request`, the description of what `apply` is to write, with the advised layout of
    /// each array filled in. An array that is to keep its current layout is left out.
    pub fn added_to(&self, mut request: ApplyRequest) -> ApplyRequest {
        let advice = self.run.advice.as_ref();
        if let Some(advice) = advice.filter(|advice| !advice.arrays.is_empty()) {
            return with_advice(request, &advice.arrays, advice.will_grow);
        }
        // A run without advice has one fastest layout. It is for the one array that the run
        // measured, or for all arrays that had it in the copies on which a command was timed.
        let case = self.cases[0];
        let mut arrays = vec![self.run.array_of(case).to_owned()];
        if case.workload == COMMAND {
            arrays.extend(saved_values(self.run, "array"));
        }
        request.advice = arrays
            .into_iter()
            .map(|array| (array, case.layout.clone()))
            .collect();
        request
    }
}

/// Returns `request` with the layouts of `arrays` filled in, leaving out those that are kept. There
/// must be at least one array. `will_grow` says that they were tuned for a larger shape.
pub(super) fn with_advice(
    mut request: ApplyRequest,
    arrays: &[AdvisedArray],
    will_grow: bool,
) -> ApplyRequest {
    let changed = arrays.iter().filter(|array| !array.kept);
    request.advice = changed
        .map(|array| (array.array.clone(), array.layout.clone()))
        .collect();
    request.will_grow = will_grow;
    // With no array to change, the advice still names the format.
    if request.advice.is_empty() && !request.layout.format.is_given() {
        let layout = arrays[0].layout.typed();
        request.layout.format = layout.map_or(LayoutFlag::Absent, |layout| {
            LayoutFlag::Value(layout.format)
        });
    }
    request
}
