//! The layouts that `apply --from` takes from a result.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case.

use std::path::Path;

use chunkbench_dataset::apply::ApplyRequest;
use chunkbench_dataset::layout::LayoutFlag;
use chunkbench_model::record::{Case, Run};
use chunkbench_report::{rank, summary};

use crate::spec::Spec;
use crate::{Error, Result};

/// A run, and its cases in the layouts that it recommends or clearly found fastest.
pub struct AdvisedLayouts<'a> {
    pub(super) run: &'a Run,
    pub(super) cases: Vec<&'a Case>,
    /// The user's own settings. Only they choose the Python, the reader script or the cluster that
    /// times OUTPUT, since a result may come from anyone.
    pub(super) flags: &'a Spec,
}

impl<'a> AdvisedLayouts<'a> {
    /// Returns the advice of the last of `runs`, which are those of the result at `path`.
    pub fn of(runs: &'a [Run], path: &Path, flags: &'a Spec) -> Result<Self> {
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
        let leading = summary::leading(&rankings);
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

    /// Adds these layouts to a request. An array that is to keep its own layout is left out.
    pub fn added_to(&self, mut request: ApplyRequest) -> ApplyRequest {
        let Some(advice) = self
            .run
            .advice
            .as_ref()
            .filter(|advice| !advice.arrays.is_empty())
        else {
            let case = self.cases[0];
            request.advice = vec![(self.run.array_of(case).to_owned(), case.layout.clone())];
            return request;
        };
        let changed = advice.arrays.iter().filter(|array| !array.kept);
        request.advice = changed
            .map(|array| (array.array.clone(), array.layout.clone()))
            .collect();
        request.will_grow = advice.will_grow;
        // With no array to change, the advice still names the format.
        if request.advice.is_empty() && !request.layout.format.is_given() {
            let layout = advice.arrays[0].layout.typed();
            request.layout.format = layout.map_or(LayoutFlag::Absent, |layout| {
                LayoutFlag::Value(layout.format)
            });
        }
        request
    }
}
