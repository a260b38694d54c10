//! The last stages of the search for an array's layout. The best trials form a **shortlist**, and
//! are timed further. A few **finalists** are then confirmed, and the recommendation is
//! chosen from them.
//!
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - The **baseline** is the trial to beat: the layout of INPUT, the user's dataset, or else the
//!   default layout of h5py or zarr-python.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A trial is **allowed** if it breaks no **constraint**. The constraints are the limits on size,
//!   objects and memory, and the rules against a new HDF5 plugin and against making a sparse matrix
//!   dense.
//! - A **round** times each workload once on each trial that takes part. To **screen** a trial is
//!   to give it a few short rounds. To **confirm** a trial is to time it afresh and at more length.
//!   A trial is timed **whole** if all of its chunks are written and all of each workload is run,
//!   so that nothing is extrapolated.
//! - The **budget** is the time limit of the search, from `--budget`.
//! - `chunkbench inspect` **warns** of layouts with known drawbacks, such as tiny chunks. An
//!   **unwarned** trial has none of them.

use super::Search;
use crate::Result;
use crate::measure::trials::{ScreeningLimits, Trial, confirm, screen, whole_confirmation_s};
use crate::tune::rules::{
    CONFIRMING_FRACTION, FINALISTS, MUCH_FASTER, ROUNDS_OF_A_FURTHER_FINALIST, SAVING_DEADLINE,
    SHORTLIST_DEADLINE, SHORTLIST_FRACTION, SHORTLIST_ROUNDS, SHORTLIST_TRIALS,
    SLOW_BASELINE_FRACTION, SLOWDOWN_TO_AVOID_WARNING, WITHIN_REACH,
};

impl Search<'_> {
    /// Returns the trials that may still replace the baseline, the best first. They are allowed, and
    /// their files are still in the store, so that they can be timed again.
    pub(super) fn contenders(&self) -> Vec<&Trial> {
        if self.problem.is_for_saving() {
            return self.standings().saving_contenders();
        }
        let mut allowed = self.standings().allowed();
        allowed.retain(|trial| trial.is_ready() && !trial.is_baseline);
        allowed
    }

    /// Gives the best few trials more rounds, so that luck in the first few rounds does not pick
    /// the finalists. Does nothing if all of them are finalists anyway.
    pub(super) fn time_shortlist(&mut self) -> Result<()> {
        let setup = &self.problem.setup;
        let contenders = self.contenders();
        if contenders.len() <= FINALISTS {
            return Ok(());
        }
        let shortlist = contenders.iter().take(SHORTLIST_TRIALS);
        let mut ids: Vec<usize> = shortlist.map(|trial| trial.id).collect();
        let mut deadline = SHORTLIST_DEADLINE;
        // Whether a trial is quick enough to save depends on the baseline's time as much as on its own.
        if self.problem.is_for_saving() {
            ids.push(self.trials[0].id);
            deadline = SAVING_DEADLINE + SHORTLIST_FRACTION;
        }
        let limits = ScreeningLimits {
            min_rounds: 0,
            max_rounds: SHORTLIST_ROUNDS,
            until_s: self
                .moment_of(deadline)
                .min(self.timer.now() + SHORTLIST_FRACTION * setup.budget_s),
            timeout_s: f64::INFINITY,
            deadline_s: self.end_s,
        };
        let mut trials: Vec<&mut Trial> = self
            .trials
            .iter_mut()
            .filter(|trial| ids.contains(&trial.id))
            .collect();
        screen(setup, self.timer, &mut trials, limits)
    }

    /// Returns the ids of the trials that deserve the confirming rounds, the most deserving first.
    /// The baseline is always first. The order matters, because the last ids are dropped if time is
    /// short.
    pub(super) fn finalists(&self) -> Vec<usize> {
        let standings = self.standings();
        let contenders = self.contenders();
        if self.problem.is_for_saving() {
            let best = contenders.into_iter().take(SHORTLIST_TRIALS);
            let finalists = [&self.trials[0]].into_iter().chain(best);
            return finalists.map(|trial| trial.id).collect();
        }
        let best_s = self.best_time();
        // The contenders that are not much slower than the best trial.
        let near = contenders
            .iter()
            .copied()
            .filter(|trial| standings.time(trial) < best_s * MUCH_FASTER);
        let unwarned = near.clone().find(|trial| !standings.is_warned_of(trial));

        // There may be time to confirm only one trial beside the baseline. So the trial that would
        // be recommended must come next, after INPUT's layout with better read chunks. That is an
        // unwarned trial that is nearly the fastest, or else the fastest.
        let mut finalists = vec![&self.trials[0]];
        finalists.extend(Some(standings.reference()).filter(|trial| trial.is_ready()));
        finalists.extend(
            unwarned.filter(|trial| standings.time(trial) <= best_s * SLOWDOWN_TO_AVOID_WARNING),
        );
        finalists.extend(contenders.first());
        finalists.extend(contenders.iter().find(|trial| !trial.is_current));
        finalists.extend(unwarned);
        finalists.extend(near.take(FINALISTS));
        // A trial that is much faster than the best allowed trial must itself break a constraint.
        // The advice mentions such a trial, so its time is worth confirming too.
        let is_held_back =
            |trial: &&Trial| trial.is_ready() && standings.time(trial) * MUCH_FASTER < best_s;
        finalists.extend(standings.ranked().into_iter().find(is_held_back));

        // A trial may have been added for several reasons. It keeps its first place.
        let mut ids = Vec::new();
        for trial in finalists {
            if !ids.contains(&trial.id) {
                ids.push(trial.id);
            }
        }
        ids
    }

    /// Confirms as many finalists as the time allows, and returns their ids. INPUT's layout and the
    /// likely winner are never dropped. The files of all other trials are deleted beforehand, to
    /// make room.
    pub(super) fn confirm_finalists(&mut self) -> Result<Vec<usize>> {
        let setup = &self.problem.setup;
        let mut ids = self.finalists();
        // A trial's gain is not known unless INPUT's layout was timed with the same read chunks.
        let trial_with = |id: usize| self.trials.iter().find(|trial| trial.id == id);
        ids.retain(|&id| {
            trial_with(id).is_some_and(|trial| self.missing_counterpart(trial).is_none())
        });
        // Where other read chunks are faster on INPUT's layout, the gain is over those. A slow
        // baseline then only shows what they gain, and is not worth much of the time.
        let left_s = self.end_s - self.timer.now();
        let standings = self.standings();
        let baseline = &self.trials[0];
        if setup.exact_rounds.is_none()
            && standings.time(standings.reference()) * MUCH_FASTER < standings.time(baseline)
            && whole_confirmation_s(setup, baseline) > SLOW_BASELINE_FRACTION * left_s
        {
            ids.retain(|&id| id != baseline.id);
        }
        // The first few ids are those of the baseline's layout, and then the likely winner's.
        let is_old = |id: &&usize| {
            trial_with(**id).is_some_and(|trial| trial.is_baseline || trial.is_current)
        };
        let essential = ids.len().min(ids.iter().take_while(is_old).count() + 1);
        // Adds up `seconds` over the trials with these ids.
        let total_s = |ids: &[usize], seconds: &dyn Fn(&Trial) -> f64| -> f64 {
            self.trials
                .iter()
                .filter(|trial| ids.contains(&trial.id))
                .map(seconds)
                .sum()
        };
        let whole_s = |trial: &Trial| whole_confirmation_s(setup, trial);
        // Timing the essential trials whole matters more than finding out which of two close trials
        // is the best.
        let is_whole_in_reach = total_s(&ids[..essential], &whole_s) < WITHIN_REACH * left_s;
        while ids.len() > essential {
            // If whole timing is in reach, every finalist is charged for it, which drops the
            // further finalists sooner. Otherwise only the further finalists are charged, for many
            // of their present rounds.
            let need_s = if is_whole_in_reach {
                total_s(&ids, &whole_s)
            } else {
                ROUNDS_OF_A_FURTHER_FINALIST * total_s(&ids[essential..], &Trial::round_s)
            };
            if need_s <= CONFIRMING_FRACTION * left_s {
                break;
            }
            ids.pop();
        }
        self.remove_all_but(&ids)?;
        let mut trials: Vec<&mut Trial> = self
            .trials
            .iter_mut()
            .filter(|trial| ids.contains(&trial.id))
            .collect();
        confirm(setup, self.timer, &mut trials, self.end_s)?;
        for trial in trials {
            self.model.allow_for_other_places(trial)?;
        }
        Ok(ids)
    }
}
