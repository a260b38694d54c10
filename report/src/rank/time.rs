//! Defines the time by which a case is ranked. The terminal, the page, the history, the exports,
//! the regression gate and `tune` all take it from here.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case, and a *round* is one sample of every case.
//! *Screening* is the first few rounds of a run, after which slow cases are dropped. The later
//! rounds *confirm* the times of the rest.
//!
//! A *ranked* case is one that succeeded and has at least one sample.

use crate::stats::median;
use chunkbench_model::record::{Case, Phase, Run, Sample, Status};

/// Returns whether a case has numbers to rank.
pub fn is_ranked(case: &Case) -> bool {
    case.status == Status::Ok && !case.samples.is_empty()
}

/// Decides, for the cases of some runs, whether opening the array counts towards their time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// Whether the cases have different HDF5 page sizes. The page size changes the time to open a
    /// file, so a fair comparison must then include opening.
    page_sizes_vary: bool,
}

impl Timing {
    /// Returns the rule for these runs, by checking whether their ranked cases differ in page size.
    pub(crate) fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let cases = runs
            .into_iter()
            .flat_map(|run| &run.cases)
            .filter(|case| is_ranked(case));
        let mut pages = cases.map(|case| case.layout.typed().and_then(|layout| layout.hdf5_page));
        let first = pages.next();
        let page_sizes_vary = first.is_some_and(|first| pages.any(|page| page != first));
        Self { page_sizes_vary }
    }

    /// Returns whether these cases are compared by open time plus read time. The layout affects the
    /// time to open if a store is remote or HDF5 page sizes vary. Opening then counts, provided
    /// that every sample measured it.
    pub(crate) fn includes_open<'a>(
        self,
        mut cases: impl Iterator<Item = &'a Case> + Clone,
    ) -> bool {
        (self.page_sizes_vary || cases.clone().any(Case::is_remote))
            && cases.all(|case| case.samples.iter().all(|sample| sample.open_s.is_some()))
    }

    /// Returns the seconds of each round that ranks a case: the confirming rounds if it has any,
    /// and else the earlier screening rounds.
    pub(crate) fn seconds(self, case: &Case) -> Vec<f64> {
        let includes_open = self.includes_open(std::iter::once(case));
        let confirmed = case
            .samples
            .iter()
            .any(|sample| sample.phase == Phase::Confirm);
        let ranked = case
            .samples
            .iter()
            .filter(|sample| (sample.phase == Phase::Confirm) == confirmed);
        ranked
            .map(|sample| seconds(sample, includes_open))
            .collect()
    }
}

/// Returns a sample's time in seconds, with the time to open the array if `includes_open`.
pub(super) fn seconds(sample: &Sample, includes_open: bool) -> f64 {
    match sample.open_s {
        Some(open) if includes_open => sample.elapsed_s + open,
        _ => sample.elapsed_s,
    }
}

/// Returns the seconds of each round by which a case of this run is ranked.
pub fn case_times(run: &Run, case: &Case) -> Vec<f64> {
    Timing::of([run]).seconds(case)
}

/// Returns the median seconds by which a case of this run is ranked, or `None` before its first
/// sample.
pub fn case_time(run: &Run, case: &Case) -> Option<f64> {
    median(case_times(run, case))
}
