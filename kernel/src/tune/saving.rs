//! Judges the trials of a search whose goal is to save bytes or dollars, and not time.
//!
//! - A **trial** is a layout that is being timed. The **baseline** is the trial to beat: the layout
//!   of INPUT, the user's dataset, or else the default layout of h5py or zarr-python.
//! - A layout's **expense** is what the goal minimises: its stored bytes, or its dollars a month.
//! - Its **slowness** is its time divided by the longest time that the goal permits, so that it is
//!   quick enough up to 1. `--goal size` permits the baseline's time for each workload. `--goal
//!   cost` permits the baseline's overall time, or twice that of the fastest trial.

use chunkbench_model::record::Goal;

use super::choice::Standings;
use super::rules::{
    DOUBT_IN_SHORT_READS, DOUBT_IN_SLOWNESS, NO_SLOWER, SAVING_FOR_ENCODING, SLOWER_FOR_COST,
    WORTH_SAVING,
};
use crate::measure::trials::{Footprint, Trial};

impl<'a> Standings<'a> {
    /// Returns the expense of a layout with this footprint, whose workloads cost these dollars.
    pub(super) fn expense_of(&self, footprint: Footprint, workloads_dollars: f64) -> f64 {
        if self.problem.goal() == Goal::Size {
            return footprint.bytes as f64;
        }
        let prices = self.problem.setup.prices;
        let keeping = prices.of_keeping(footprint.bytes, footprint.objects);
        keeping.total() + workloads_dollars
    }

    /// Returns a trial's expense. It is infinite if it needs requests that were not counted.
    pub(super) fn expense(&self, trial: &Trial) -> f64 {
        let array = self.problem.setup.array;
        let mut footprint = trial.footprint;
        // INPUT may be compressed better than our copy of it.
        if let Some(input) = array.input.as_ref().filter(|_| trial.is_current)
            && input.stored.bytes > 0
        {
            footprint.bytes = input.stored.bytes;
        }
        let expense = self.expense_of(footprint, trial.dollars().unwrap_or(f64::INFINITY));
        if trial.candidate.layout.encoding == array.encoding() {
            expense
        } else {
            expense * SAVING_FOR_ENCODING
        }
    }

    /// Returns the seconds of each workload on a trial, where infinity means that it has none.
    fn seconds(&self, trial: &Trial) -> Vec<f64> {
        let of = |index| trial.estimate(index).map(|time| time.seconds);
        let workloads = 0..self.problem.setup.workloads.len();
        workloads
            .map(|index| of(index).unwrap_or(f64::INFINITY))
            .collect()
    }

    /// Returns a function that gives the slowness of a layout from the seconds of its workloads.
    pub(super) fn slowness_of(&self) -> impl Fn(&[f64]) -> f64 + use<'a> {
        let problem = self.problem;
        let today = self.seconds(&self.trials[0]);
        let fastest = self.allowed().first().map(|trial| self.time(trial));
        let today_s = Some(self.time(&self.trials[0])).filter(|seconds| seconds.is_finite());
        let overall_s = f64::max(
            NO_SLOWER * today_s.unwrap_or(0.0),
            SLOWER_FOR_COST * fastest.unwrap_or(f64::INFINITY),
        );
        move |seconds| {
            if problem.goal() == Goal::Cost {
                return problem.setup.overall(seconds.iter().copied()) / overall_s;
            }
            let ratios = seconds.iter().zip(&today);
            let ratios = ratios.map(|(seconds, today_s)| seconds / (NO_SLOWER * today_s));
            ratios.fold(0.0, f64::max)
        }
    }

    /// Returns the allowed trials whose slowness is at most `most`, the least expense first.
    pub(super) fn thriftiest(&self, most: f64) -> Vec<&'a Trial> {
        let slowness = self.slowness_of();
        let mut trials = self.allowed();
        trials.retain(|trial| slowness(&self.seconds(trial)) <= most);
        trials.sort_by(|a, b| self.expense(a).total_cmp(&self.expense(b)));
        trials
    }

    /// Returns the new trials that can still be timed and may yet win, the most deserving first.
    /// A slowness near 1 may turn out on either side of it. So the likely winner is followed by one
    /// that is surely quick enough, and then by those that would save more if they were.
    pub(super) fn saving_contenders(&self) -> Vec<&'a Trial> {
        let ready = |most: f64| {
            let trials = self.thriftiest(most).into_iter();
            trials.filter(|trial| trial.is_ready() && !trial.is_baseline)
        };
        let mut all: Vec<&Trial> = ready(1.0).take(1).collect();
        all.extend(ready(1.0 / DOUBT_IN_SLOWNESS).take(1));
        all.extend(ready(DOUBT_IN_SLOWNESS));
        // A few timings of a very short read may be off by far more, so these get any room that is left.
        all.extend(ready(DOUBT_IN_SHORT_READS));
        // If the baseline may not stay, even a slow trial may have to be recommended.
        if !self.baseline_may_stay() {
            all.extend(self.allowed().into_iter().find(|trial| trial.is_ready()));
        }
        let mut contenders: Vec<&Trial> = Vec::new();
        for trial in all {
            if contenders.iter().all(|known| known.id != trial.id) {
                contenders.push(trial);
            }
        }
        contenders
    }

    /// Returns the trial to recommend: of the `confirmed` ones that are quick enough, that with the
    /// least expense. The baseline stays if it may, unless that trial saves enough. If it may not
    /// stay and none is quick enough, the fastest wins. `confirmed` must be sorted fastest first.
    pub(super) fn choose_for_saving(&self, confirmed: &[&'a Trial]) -> Option<&'a Trial> {
        let is_confirmed = |trial: &&Trial| confirmed.iter().any(|known| known.id == trial.id);
        let best = self.thriftiest(1.0).into_iter().find(is_confirmed);
        let baseline = &self.trials[0];
        if !self.baseline_may_stay() || !self.time(baseline).is_finite() {
            return best.or(confirmed.first().copied());
        }
        let saves = |trial: &&Trial| WORTH_SAVING * self.expense(trial) < self.expense(baseline);
        Some(best.filter(saves).unwrap_or(baseline))
    }
}
