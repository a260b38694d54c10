//! The first stages of the search for an array's layout: picks the untried candidates that get a
//! trial.
//!
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - The **baseline** is the trial to beat: the layout of INPUT, the user's dataset, or else the
//!   default layout of h5py or zarr-python.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A trial is **allowed** if it breaks no **constraint**. The constraints are the limits on size,
//!   objects and memory, and the rules against a new HDF5 plugin and against making a sparse matrix
//!   dense.
//! - A candidate is **held back** if it is fast but breaks a constraint. The advice that `tune`
//!   prints mentions it, with the flag that would allow it.
//! - A **forecast** is an untried candidate's predicted time and size, corrected by the trials so
//!   far.
//! - A **deadline** is a fraction of the search's time, after which a stage starts no more trials.
//! - `chunkbench inspect` **warns** of layouts with known drawbacks, such as tiny chunks. The
//!   search prefers a layout without a warning, if it is nearly as fast.

use chunkbench_dataset::layout::clip;

use super::{NextTrial, Search};
use crate::Result;
use crate::measure::trials::{Candidate, Trial};
use crate::tune::candidates;
use crate::tune::choice::inspect_warning;
use crate::tune::limits::CONSTRAINTS;
use crate::tune::rules::{
    DOUBT_IN_SLOWNESS, EARLY_TOLERANCE, EARLY_TRIALS, FASTEST_DEADLINE, FASTEST_DEADLINE_FOR_COST,
    FINALISTS, LATE_TOLERANCE, MAX_OVERDUE_TRIALS, MUCH_FASTER, OTHERS_DEADLINE, OVERDUE_DEADLINE,
    PLANNED_CHUNKS, SAVING_DEADLINE, SLOWDOWN_TO_AVOID_WARNING, UNWARNED_ATTEMPTS,
    WEIGHT_OF_TIME_IN_EXPENSE, WORTH_TRYING_TO_SAVE,
};
use crate::tune::untried::Forecast;

/// Returns the candidate whose forecast has the lowest `score`, ready to get a trial. Returns
/// `None` if there are no forecasts.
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
    /// Runs a trial of the candidate `next`. Returns false if `next` is `None`, so that the caller
    /// knows that nothing was left to try.
    fn try_next(&mut self, next: Option<NextTrial>) -> Result<bool> {
        let Some(next) = next else { return Ok(false) };
        let baseline = &self.trials[0];
        // A candidate may have INPUT's own layout, and differ only in its read chunks.
        let is_current = baseline.is_current && next.0.layout == baseline.candidate.layout;
        self.run_trial(next, is_current)?;
        Ok(true)
    }

    /// Runs a trial of this very candidate, unless it has had one.
    fn try_candidate(&mut self, candidate: Candidate) -> Result<()> {
        if self.trials.iter().all(|trial| trial.candidate != candidate) {
            let predicted = self.model.predict(&candidate, PLANNED_CHUNKS);
            let correction = self.untried.usual_error().exp();
            self.try_next(Some((candidate, predicted, correction)))?;
        }
        Ok(())
    }

    /// Tries the one candidate that the others must be compared with besides the baseline. For an
    /// array with a leader, that is the leader's layout with the leader's codec. Otherwise it is
    /// INPUT's layout with better read chunks, if there may be any, since those need no rewrite.
    pub(super) fn try_what_is_required(&mut self) -> Result<()> {
        let problem = self.problem;
        if let Some(leader) = problem.leader {
            let shape = problem.setup.stored_shape(leader.layout.encoding);
            return self.try_candidate(Candidate {
                layout: clip(leader.layout.clone(), &shape),
                ..leader.clone()
            });
        }
        if self.trials[0].is_current {
            let layout = &self.trials[0].candidate.layout;
            for (candidate, _) in candidates::with_read_chunks(problem, self.model, layout) {
                self.try_candidate(candidate)?;
            }
        }
        Ok(())
    }

    /// Returns INPUT's layout with the read chunks of `trial`, if that is still to be timed and can
    /// be. Until then, it is not known how much of the trial's gain needs a rewrite.
    pub(super) fn missing_counterpart(&self, trial: &Trial) -> Option<Candidate> {
        let baseline = &self.trials[0];
        let counterpart = Candidate {
            layout: baseline.candidate.layout.clone(),
            read_chunks: trial.candidate.read_chunks.clone(),
        };
        let is_missing = baseline.is_current
            && trial.candidate.read_chunks != baseline.candidate.read_chunks
            && !candidates::splits_lines(self.problem, &counterpart)
            && self
                .trials
                .iter()
                .all(|trial| trial.candidate != counterpart);
        is_missing.then_some(counterpart)
    }

    /// Times INPUT's layout with the read chunks of the best new layout.
    pub(super) fn try_winners_read_chunks(&mut self) -> Result<()> {
        let allowed = self.standings().allowed();
        let best = allowed.into_iter().find(|trial| !trial.is_current);
        match best.and_then(|best| self.missing_counterpart(best)) {
            Some(counterpart) => self.try_candidate(counterpart),
            None => Ok(()),
        }
    }

    /// Returns the forecasts of the untried candidates that would be allowed if the forecasts came
    /// true.
    pub(super) fn allowed_forecasts(&self) -> impl Iterator<Item = Forecast<'_>> {
        self.untried
            .forecasts(self.limits)
            .filter(|forecast| forecast.violated.is_empty())
    }

    /// Returns the fastest of the `promising` candidates. Until there is something to recommend,
    /// those that may turn out too large wait, since there may be time for very few trials.
    fn next_among(&self, mut promising: Vec<Forecast<'_>>) -> Option<NextTrial> {
        if self.lacks_an_answer() && promising.iter().any(|forecast| !forecast.is_doubtful) {
            promising.retain(|forecast| !forecast.is_doubtful);
        }
        lowest(promising.into_iter(), Forecast::time)
    }

    /// Tries the candidates that are expected to be fastest, one at a time, until none may beat the
    /// best trial or the deadline has passed. While no trial but the baseline is allowed, it also
    /// tries unpromising candidates, and goes on past the deadline.
    ///
    /// Returns true if no promising candidate is left, and false if the time ran out.
    pub(super) fn look_for_the_fastest(&mut self) -> Result<bool> {
        loop {
            let deadline = if self.problem.is_for_saving() {
                FASTEST_DEADLINE_FOR_COST
            } else if self.new_layouts() <= FINALISTS {
                // Where trials are so slow, a better layout matters more than the alternatives.
                OTHERS_DEADLINE
            } else {
                FASTEST_DEADLINE
            };
            // However late it is, one other layout than the baseline's gets a trial.
            let max_overdue = if self.has_time(OVERDUE_DEADLINE) {
                MAX_OVERDUE_TRIALS
            } else {
                1
            };
            let must_go_on = self.lacks_an_answer() && self.new_layouts() < max_overdue;
            let tolerance = if self.trials.len() < EARLY_TRIALS {
                EARLY_TOLERANCE
            } else {
                LATE_TOLERANCE
            };
            let max_s = self.best_time() * tolerance;
            let promising = self
                .allowed_forecasts()
                .filter(|forecast| must_go_on || forecast.time() < max_s);
            let next = self.next_among(promising.collect());
            if next.is_none() || (!must_go_on && !self.has_time(deadline)) {
                return Ok(next.is_none());
            }
            self.try_next(next)?;
        }
    }

    /// Returns the untried candidate with the least expense, of those whose slowness should be at
    /// most `most`. It must also promise a saving over every trial that is as quick. `saving.rs`
    /// explains these terms.
    fn next_to_save(&self, most: f64) -> Option<NextTrial> {
        let standings = self.standings();
        let slowness = standings.slowness_of();
        let best = standings.thriftiest(most.min(1.0)).into_iter().next();
        let least = best.map_or(f64::INFINITY, |trial| standings.expense(trial));
        let expense = |forecast: &Forecast| {
            standings.expense_of(forecast.likely_footprint, forecast.predicted.dollars)
        };
        let promising = self.allowed_forecasts().filter(|forecast| {
            slowness(&forecast.seconds) <= most && WORTH_TRYING_TO_SAVE * expense(forecast) < least
        });
        lowest(promising, |forecast| {
            expense(forecast) * forecast.time().powf(WEIGHT_OF_TIME_IN_EXPENSE)
        })
    }

    /// Tries the candidates that should save most bytes or dollars. It begins with those that are
    /// surely quick enough, so that there is an answer if the time runs out.
    ///
    /// Returns true if no promising candidate is left, and false if the time ran out.
    pub(super) fn look_for_savings(&mut self) -> Result<bool> {
        self.try_next(self.next_to_save(1.0 / DOUBT_IN_SLOWNESS.powi(2)))?;
        loop {
            let next = self.next_to_save(1.0);
            let next = next.or_else(|| self.next_to_save(DOUBT_IN_SLOWNESS));
            let next = next.or_else(|| self.next_to_save(DOUBT_IN_SLOWNESS.powi(2)));
            if next.is_none() || !self.has_time(SAVING_DEADLINE) {
                return Ok(next.is_none());
            }
            self.try_next(next)?;
        }
    }

    /// Tries one held-back candidate: the fastest of those whose forecast `is_meant` accepts. The
    /// caller uses `is_meant` to say which constraints the candidate breaks. Returns false if no
    /// such candidate is expected to be clearly faster than the best allowed trial.
    fn try_held_back(&mut self, is_meant: impl Fn(&Forecast) -> bool) -> Result<bool> {
        // A forecast may be too slow, so the square root asks for only a part of the speed-up
        // `MUCH_FASTER`.
        let max_s = self.best_time() / MUCH_FASTER.sqrt();
        let faster = self
            .untried
            .forecasts(self.limits)
            .filter(|forecast| forecast.time() < max_s && is_meant(forecast));
        self.try_next(lowest(faster, Forecast::time))
    }

    /// Tries the alternatives that the advice should mention, as far as time permits: the fastest
    /// held-back candidates, the fastest candidate that `inspect` would not warn of, and the
    /// fastest candidate for each workload alone.
    pub(super) fn look_at_the_others(&mut self) -> Result<()> {
        let problem = self.problem;
        // A program may not work with another encoding, so one layout must keep the array's own.
        let own = problem.setup.array.encoding();
        let allowed = self.standings().allowed();
        let has_own = allowed
            .iter()
            .any(|trial| trial.candidate.layout.encoding == own);
        if !has_own && !self.standings().baseline_may_stay() && self.has_time(OTHERS_DEADLINE) {
            let forecasts = self.allowed_forecasts();
            let with_own = forecasts.filter(|forecast| forecast.candidate.layout.encoding == own);
            self.try_next(lowest(with_own, Forecast::time))?;
        }
        // The fastest candidate that breaks any constraints.
        if self.has_time(OTHERS_DEADLINE) {
            self.try_held_back(|forecast| !forecast.violated.is_empty())?;
        }
        // For each constraint, the fastest candidate that breaks no other.
        for constraint in CONSTRAINTS {
            if self.has_time(OTHERS_DEADLINE) {
                self.try_held_back(|forecast| forecast.violated == [constraint])?;
            }
        }
        // A trial that is nearly as fast as the best, and has no warning.
        for _ in 0..UNWARNED_ATTEMPTS {
            let standings = self.standings();
            let max_s = self.best_time() * SLOWDOWN_TO_AVOID_WARNING;
            let allowed = standings.allowed();
            let has_unwarned_trial = allowed
                .iter()
                .any(|trial| standings.time(trial) <= max_s && !standings.is_warned_of(trial));
            if !has_unwarned_trial && self.has_time(OTHERS_DEADLINE) {
                let unwarned = self.allowed_forecasts().filter(|forecast| {
                    forecast.time() < LATE_TOLERANCE * max_s
                        && inspect_warning(problem, &forecast.candidate.layout, forecast.footprint)
                            .is_none()
                });
                self.try_next(lowest(unwarned, Forecast::time))?;
            }
        }
        // For each of several workloads, a candidate that should be much faster on that workload
        // than every allowed trial. The advice may suggest it for a second copy of the data.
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
