//! Takes the machine's changing speed out of a function's history.
//!
//! A gate times each function in a *base* environment too, in the same rounds. As long as the base
//! has the same code, its time shows the *pace* of the machine in each run.

use super::{CaseSummary, RunSummary};
use crate::stats::median;

/// Returns the time of a case's function in the base of each run. Returns `None` unless every run
/// has that time, and the base has the same code in all.
fn base_times(points: &[(&RunSummary, &CaseSummary)]) -> Option<Vec<f64>> {
    let mut bases: Vec<&CaseSummary> = Vec::new();
    for (run, case) in points {
        let is_base = |base: &&CaseSummary| base.is_pinned_base && base.workload == case.workload;
        bases.push(run.readings.iter().find(is_base)?);
    }
    let has_same_code = bases.iter().all(|base| base.versions == bases[0].versions);
    let times = bases
        .iter()
        .map(|base| base.time.filter(|&time| time > 0.0));
    times.collect::<Option<_>>().filter(|_| has_same_code)
}

/// Returns whether a series is the base itself, with the same code in every run.
pub(super) fn is_unchanged_base(points: &[(&RunSummary, &CaseSummary)]) -> bool {
    points.iter().all(|(_, case)| case.is_pinned_base) && base_times(points).is_some()
}

/// Returns how many times as long as usual the machine took in each run, if a base shows that.
pub(super) fn of_runs(points: &[(&RunSummary, &CaseSummary)]) -> Option<Vec<f64>> {
    let times = base_times(points).filter(|_| !is_unchanged_base(points))?;
    let usual = median(times.iter().copied())?;
    Some(times.iter().map(|time| time / usual).collect())
}
