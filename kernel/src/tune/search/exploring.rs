//! The first stages of a search: picks the untried candidates that get a trial.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. The **baseline** is the trial to beat. A trial is **allowed** if it breaks none of the
//! limits on size, objects and memory, and no constraint that protects the user's programs. A
//! **forecast** is an untried candidate's predicted time, corrected by the trials so far.

use super::{
    FASTEST_DEADLINE, HALVING_DEADLINE, MAX_OVERDUE_TRIALS, NextTrial, OTHERS_DEADLINE,
    SAFE_SLOWDOWN_FOR_COST, Search,
};
use crate::Result;
use crate::tune::choice::{MUCH_FASTER, SLOWDOWN_TO_AVOID_WARNING, inspect_warning};
use crate::tune::limits::CONSTRAINTS;
use crate::tune::untried::Forecast;

/// Up to this many trials, a candidate is tried even if it looks unpromising.
const EARLY_TRIALS: usize = 20;

/// Among the early trials, a candidate is tried if its predicted time is below this many times the
/// best time.
const EARLY_TOLERANCE: f64 = 2.7;

/// The tolerance after the early trials. A corrected prediction is still off by about a fifth.
const LATE_TOLERANCE: f64 = 1.2;

/// How much faster than predicted a candidate unlike any measured one is taken to be, as a
/// logarithm. It makes the search explore.
const EXPLORATION_BONUS: f64 = 0.5;
/// The fraction of the time after which a search without an answer stops adding trials.
const OVERDUE_DEADLINE: f64 = 0.9;
/// A candidate is tried for its cost only if the cheapest trial costs this many times as much.
const WORTH_TRYING_FOR_COST: f64 = 1.02;

/// Returns the candidate with the lowest score.
fn lowest<'p>(
    forecasts: impl Iterator<Item = Forecast<'p>>,
    score: impl Fn(&Forecast<'p>) -> f64,
) -> Option<NextTrial> {
    let best = forecasts.min_by(|a, b| score(a).total_cmp(&score(b)))?;
    Some((
        best.candidate.clone(),
        best.predicted.clone(),
        best.correction,
    ))
}

impl Search<'_> {
    /// Runs a trial of the next candidate. Returns whether there was one.
    fn try_next(&mut self, next: Option<NextTrial>) -> Result<bool> {
        let Some(next) = next else { return Ok(false) };
        let baseline = &self.trials[0];
        let is_current = baseline.is_current && next.0.layout == baseline.candidate.layout;
        self.run_trial(next, is_current)?;
        Ok(true)
    }

    /// Returns the untried candidates that would be allowed if they were as fast as is expected.
    pub(super) fn allowed_forecasts(&self) -> impl Iterator<Item = Forecast<'_>> {
        let standings = self.standings();
        let best_s = standings
            .within_limits()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best));
        self.untried.forecasts(self.limits).filter(move |forecast| {
            let layout = &forecast.candidate.layout;
            forecast.violated.is_empty()
                || standings.stretches_for(layout, &forecast.footprint, forecast.time(), best_s)
        })
    }

    /// Tries the candidates that are expected to be fastest, while any may beat the best trial.
    pub(super) fn look_for_the_fastest(&mut self) -> Result<()> {
        let deadline = if self.problem.is_for_cost() {
            FASTEST_DEADLINE / 2.0
        } else {
            FASTEST_DEADLINE
        };
        let optimistic_s =
            |forecast: &Forecast| forecast.time() * (-EXPLORATION_BONUS * forecast.novelty).exp();
        loop {
            let max_overdue = if self.has_time(OVERDUE_DEADLINE) {
                MAX_OVERDUE_TRIALS
            } else {
                2
            };
            let must_go_on = self.lacks_an_answer() && self.trials.len() < max_overdue;
            if !must_go_on && !self.has_time(deadline) {
                return Ok(());
            }
            let tolerance = if self.trials.len() < EARLY_TRIALS {
                EARLY_TOLERANCE
            } else {
                LATE_TOLERANCE
            };
            let max_s = self.best_time() * tolerance;
            let promising = self
                .allowed_forecasts()
                .filter(|forecast| must_go_on || optimistic_s(forecast) < max_s);
            let has_tried = self.try_next(lowest(promising, optimistic_s))?;
            if !has_tried {
                return Ok(());
            }
        }
    }

    /// With `--goal cost`, tries the candidates that should be quick enough, and cheaper than any
    /// so far.
    pub(super) fn look_for_the_cheapest(&mut self) -> Result<()> {
        while self.problem.is_for_cost() && self.has_time(FASTEST_DEADLINE) {
            let standings = self.standings();
            let cheapest = standings.cheapest(&standings.allowed(), SAFE_SLOWDOWN_FOR_COST);
            let dollars = cheapest.and_then(|trial| trial.dollars(&self.problem.setup));
            let max_s = SAFE_SLOWDOWN_FOR_COST * self.best_time();
            let cheaper = self.allowed_forecasts().filter(|forecast| {
                forecast.time() < max_s
                    && Some(forecast.predicted.dollars * WORTH_TRYING_FOR_COST) < dollars
            });
            // The small power of the time picks the fastest of those that cost the same.
            let next = lowest(cheaper, |forecast| {
                forecast.predicted.dollars * forecast.time().powf(0.02)
            });
            let has_tried = self.try_next(next)?;
            if !has_tried {
                break;
            }
        }
        Ok(())
    }

    /// Tries the fastest candidate that `is_meant` accepts, if it may be much faster than the best
    /// trial. It is for candidates that are held back, which means that they break a constraint.
    /// Returns whether there was one.
    fn try_held_back(&mut self, is_meant: impl Fn(&Forecast) -> bool) -> Result<bool> {
        let max_s = self.best_time() / MUCH_FASTER.sqrt();
        let faster = self
            .untried
            .forecasts(self.limits)
            .filter(|forecast| forecast.time() < max_s && is_meant(forecast));
        self.try_next(lowest(faster, Forecast::time))
    }

    /// Tries what the advice should mention: the best that each constraint holds back, the best
    /// that `inspect` would not warn of, and the best for each workload alone.
    pub(super) fn look_at_the_others(&mut self) -> Result<()> {
        let problem = self.problem;
        if self.has_time(HALVING_DEADLINE) {
            self.try_held_back(|forecast| !forecast.violated.is_empty())?;
        }
        for constraint in CONSTRAINTS {
            if self.has_time(OTHERS_DEADLINE) {
                self.try_held_back(|forecast| forecast.violated == [constraint])?;
            }
        }
        for _ in 0..2 {
            let standings = self.standings();
            let max_s = self.best_time() * SLOWDOWN_TO_AVOID_WARNING;
            let allowed = standings.allowed();
            let has_one = allowed
                .iter()
                .any(|trial| standings.time(trial) <= max_s && !standings.is_warned_of(trial));
            if !has_one && self.has_time(OTHERS_DEADLINE) {
                let unwarned = self.allowed_forecasts().filter(|forecast| {
                    forecast.time() < LATE_TOLERANCE * max_s
                        && inspect_warning(problem, &forecast.candidate.layout, forecast.footprint)
                            .is_none()
                });
                self.try_next(lowest(unwarned, Forecast::time))?;
            }
        }
        let workloads = problem.setup.workloads.len();
        for workload in 0..workloads {
            if workloads > 1 && self.has_time(OTHERS_DEADLINE) {
                let allowed = self.standings().allowed();
                let times = allowed
                    .iter()
                    .filter_map(|trial| Some(trial.estimate(workload)?.seconds));
                let max_s = times.fold(f64::INFINITY, f64::min) / MUCH_FASTER;
                let seconds = |forecast: &Forecast| {
                    forecast.predicted.seconds[workload] * forecast.correction
                };
                let faster = self
                    .allowed_forecasts()
                    .filter(|forecast| seconds(forecast) < max_s);
                self.try_next(lowest(faster, seconds))?;
            }
        }
        Ok(())
    }
}
