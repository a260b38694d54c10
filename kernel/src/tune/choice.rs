//! Ranks the trials of a search, and chooses the one to recommend. The **baseline** is the trial to
//! beat: INPUT's layout, or else the writer's default.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. The **finalists** are the trials whose times were confirmed on fresh rounds. A **gain**
//! is a time before divided by the time after. A layout is **held back** if it is faster but breaks
//! a constraint.

use chunkbench_model::layout::Layout;
use chunkbench_model::units;
use chunkbench_report::advice::gains;
use chunkbench_report::rank::MARGIN;
use chunkbench_storage::store::StoredSize;

use super::limits::{Constraint, Limits};
use super::problem::Problem;
use super::space;
use super::timing::paired_times;
use crate::Error;
use crate::inspect::warning_about;
use crate::measure::trials::{Footprint, Trial};

/// The gain over the baseline for which the default size limit gives way.
const LARGE_GAIN: f64 = 10.0;
/// The gain that counts as much: for mentioning a layout that is held back, for stretching the size
/// limit, and for preferring a layout that slows no workload down.
pub(super) const MUCH_FASTER: f64 = 1.5;
/// A layout that `inspect` would warn of gives way to one that is at most this much slower.
pub(super) const SLOWDOWN_TO_AVOID_WARNING: f64 = 1.1;
/// With `--goal cost`, a layout may take this many times as long as the fastest.
pub(super) const SLOWER_FOR_COST: f64 = 2.0;
/// With `--goal cost`, the baseline must cost this many times as much to be replaced.
const WORTH_SAVING: f64 = 1.1;

/// Returns why `inspect` would warn of a layout.
pub(super) fn inspect_warning(
    problem: &Problem,
    layout: &Layout,
    Footprint { bytes, objects, .. }: Footprint,
) -> Option<String> {
    warning_about(
        layout,
        problem.setup.dtype,
        &problem.setup.stored_shape(layout.encoding),
        StoredSize { bytes, objects },
    )
}

/// The trials so far, of which the first is the baseline.
#[derive(Clone, Copy)]
pub(super) struct Standings<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) limits: &'a Limits,
    pub(super) trials: &'a [Trial],
}

impl<'a> Standings<'a> {
    /// Returns a trial's overall time, or infinity if it has none.
    pub(super) fn time(&self, trial: &Trial) -> f64 {
        trial.time(&self.problem.setup).unwrap_or(f64::INFINITY)
    }

    /// Returns the trials that were timed, fastest first.
    pub(super) fn ranked(&self) -> Vec<&'a Trial> {
        let mut all: Vec<&Trial> = self
            .trials
            .iter()
            .filter(|trial| self.time(trial).is_finite() && !trial.timed_out())
            .collect();
        all.sort_by(|a, b| self.time(a).total_cmp(&self.time(b)));
        all
    }

    /// Returns the constraints that a trial breaks. INPUT's own layout must keep only the limits
    /// that were given.
    pub(super) fn violated(&self, trial: &Trial) -> Vec<Constraint> {
        let limits = if trial.is_current {
            Limits::given(self.problem)
        } else {
            *self.limits
        };
        limits.violated(self.problem, &trial.candidate.layout, &trial.footprint)
    }

    /// Returns whether the flags and the limits would let the baseline stay.
    pub(super) fn baseline_may_stay(&self) -> bool {
        space::is_asked_for(self.problem, &self.trials[0].candidate.layout)
            && self.violated(&self.trials[0]).is_empty()
    }

    /// Returns whether the default size limit gives way to a layout of this size and time. `best`
    /// is the fastest within it.
    pub(super) fn stretches_for(
        &self,
        layout: &Layout,
        footprint: &Footprint,
        time: f64,
        best: f64,
    ) -> bool {
        let stretched = Limits {
            size: self.limits.stretched_size,
            ..*self.limits
        };
        time * LARGE_GAIN < self.time(&self.trials[0])
            && time * MUCH_FASTER < best
            && stretched
                .violated(self.problem, layout, footprint)
                .is_empty()
    }

    /// Returns the trials that nothing speaks against, fastest first.
    pub(super) fn within_limits(&self) -> Vec<&'a Trial> {
        let is_within = |trial: &&Trial| {
            if trial.is_baseline {
                self.baseline_may_stay()
            } else {
                self.violated(trial).is_empty()
            }
        };
        self.ranked().into_iter().filter(is_within).collect()
    }

    /// Returns the trials that may be recommended: first those for which the size limit gives way,
    /// and then those within the limits.
    pub(super) fn allowed(&self) -> Vec<&'a Trial> {
        let within = self.within_limits();
        let best = within.first().map_or(f64::INFINITY, |best| self.time(best));
        let stretches = |trial: &&Trial| {
            self.stretches_for(
                &trial.candidate.layout,
                &trial.footprint,
                self.time(trial),
                best,
            )
        };
        self.ranked()
            .into_iter()
            .filter(|trial| !trial.is_baseline)
            .filter(stretches)
            .chain(within)
            .collect()
    }

    /// Returns whether `inspect` would warn of a trial's layout.
    pub(super) fn is_warned_of(&self, trial: &Trial) -> bool {
        inspect_warning(self.problem, &trial.candidate.layout, trial.footprint).is_some()
    }

    /// Returns the cheapest trial that takes at most `slower` times as long as the fastest.
    /// `trials` must be sorted fastest first.
    pub(super) fn cheapest(&self, trials: &[&'a Trial], slower: f64) -> Option<&'a Trial> {
        let quick = trials
            .iter()
            .filter(|trial| self.time(trial) <= slower * self.time(trials[0]));
        let priced = quick.filter_map(|&trial| Some((trial, trial.dollars(&self.problem.setup)?)));
        priced
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(trial, _)| trial)
    }

    /// Returns a trial's least gain over the baseline on any workload, or 1 if it loses on none.
    fn worst_gain(&self, trial: &Trial) -> f64 {
        let gain = |workload| {
            Some(self.trials[0].estimate(workload)?.seconds / trial.estimate(workload)?.seconds)
        };
        (0..self.problem.setup.workloads.len())
            .filter_map(gain)
            .fold(1.0, f64::min)
    }

    /// Returns the error for a search in which [`Self::choose`] found nothing. It blames a limit
    /// only if there was time to try the candidates that might be within it.
    pub(super) fn why_no_winner(&self, was_cut_short: bool) -> Error {
        let tried = &self.trials[1..];
        if was_cut_short
            || tried.is_empty()
            || tried.iter().any(|trial| self.violated(trial).is_empty())
        {
            let budget = units::duration(self.problem.setup.budget_s);
            return Error::invalid(format!(
                "no layout within the limits could be timed in {budget}"
            ))
            .with_fix("raise --budget or --max-scratch, or give smaller --workloads");
        }
        let footprints: Vec<_> = tried
            .iter()
            .map(|trial| (&trial.candidate.layout, trial.footprint))
            .collect();
        self.limits.explain(self.problem, &footprints)
    }

    /// Returns the trial to recommend, among the baseline and the finalists. There is none if
    /// nothing within the limits was timed.
    pub(super) fn choose(&self, finalists: &[usize]) -> Option<&'a Trial> {
        let mut allowed = self.allowed();
        if allowed.iter().any(|trial| finalists.contains(&trial.id)) {
            allowed.retain(|trial| finalists.contains(&trial.id));
        }
        let fastest = *allowed.first()?;
        let baseline = &self.trials[0];
        let may_stay = self.baseline_may_stay() && self.time(baseline).is_finite();
        if let Some(cheapest) = self
            .cheapest(&allowed, SLOWER_FOR_COST)
            .filter(|_| self.problem.is_for_cost())
        {
            let saves = baseline.dollars(&self.problem.setup)
                > cheapest
                    .dollars(&self.problem.setup)
                    .map(|dollars| dollars * WORTH_SAVING);
            let is_quick = !baseline.timed_out()
                && self.time(baseline) <= SLOWER_FOR_COST * self.time(fastest);
            return Some(if may_stay && is_quick && !saves {
                baseline
            } else {
                cheapest
            });
        }
        let near = |best: &Trial, factor: f64| {
            let most = self.time(best) * factor;
            allowed
                .iter()
                .copied()
                .filter(move |trial| self.time(trial) <= most)
        };
        let best = near(fastest, SLOWDOWN_TO_AVOID_WARNING)
            .find(|trial| !self.is_warned_of(trial))
            .unwrap_or(fastest);
        // The overall mean trades a loss on one workload for a gain on another, so a tie goes to
        // the safer layout.
        let is_safer = |trial: &&Trial| {
            self.worst_gain(trial) > MUCH_FASTER * self.worst_gain(best)
                && self.is_warned_of(trial) <= self.is_warned_of(best)
        };
        let best = near(best, MARGIN).find(is_safer).unwrap_or(best);
        let gains = gains(&paired_times(&self.problem.setup, baseline, best));
        let is_clear = gains
            .last()
            .is_some_and(|overall| overall.interval.map_or(overall.gain, |(low, _)| low) > 1.0);
        Some(if may_stay && !is_clear {
            baseline
        } else {
            best
        })
    }
}
