//! The last stages of a search: narrows the trials down to a few **finalists**, and confirms their
//! times on fresh rounds.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. The **baseline** is the trial to beat. A trial is **allowed** if it breaks none of the
//! limits on size, objects and memory, and no constraint that protects the user's programs.

use super::{HALVING_DEADLINE, HALVING_TRIALS, SAFE_SLOWDOWN_FOR_COST, Search};
use crate::Result;
use crate::measure::trials::{ScreeningLimits, Trial, confirm, screen, whole_confirmation_s};
use crate::tune::choice::{MUCH_FASTER, SLOWDOWN_TO_AVOID_WARNING};

/// How many of the fastest trials go on to the confirming rounds.
const FINALISTS: usize = 3;

/// The most rounds in each step of the halving.
const HALVING_ROUNDS: u64 = 8;
/// How many trials take part in the second step of the halving.
const SECOND_HALVING_TRIALS: usize = 5;
/// Finalists are dropped until they need at most this fraction of the time that is left.
const CONFIRMING_FRACTION: f64 = 0.7;

impl Search<'_> {
    /// Returns the allowed trials that can still be sampled, fastest first, without the baseline.
    fn contenders(&self) -> Vec<&Trial> {
        let mut allowed = self.standings().allowed();
        allowed.retain(|trial| trial.is_ready() && !trial.is_baseline);
        allowed
    }

    /// Gives the best few trials more rounds, and then the best of those.
    pub(super) fn halve(&mut self) -> Result<()> {
        let setup = &self.problem.setup;
        for count in [HALVING_TRIALS, SECOND_HALVING_TRIALS] {
            let ids: Vec<usize> = self
                .contenders()
                .iter()
                .take(count)
                .map(|trial| trial.id)
                .collect();
            let now_s = self.timer.now();
            let limits = ScreeningLimits {
                min_rounds: 0,
                max_rounds: HALVING_ROUNDS,
                until_s: now_s
                    .midpoint(self.moment_of(HALVING_DEADLINE))
                    .min(now_s + setup.budget_s / 25.0),
                timeout_s: f64::INFINITY,
                deadline_s: self.end_s,
            };
            let mut trials: Vec<&mut Trial> = self
                .trials
                .iter_mut()
                .filter(|trial| ids.contains(&trial.id))
                .collect();
            if trials.len() > FINALISTS {
                screen(setup, self.timer, &mut trials, limits)?;
            }
        }
        Ok(())
    }

    /// Returns the ids of the trials that deserve the confirming rounds, the most deserving first.
    pub(super) fn finalists(&self) -> Vec<usize> {
        let standings = self.standings();
        let contenders = self.contenders();
        let best_s = self.best_time();
        let near = contenders
            .iter()
            .copied()
            .filter(|trial| standings.time(trial) < best_s * MUCH_FASTER);
        let unwarned = near.clone().find(|trial| !standings.is_warned_of(trial));

        // If only one can be confirmed beside the baseline, it must be the one that would be
        // chosen.
        let mut finalists = vec![&self.trials[0]];
        if self.problem.is_for_cost() {
            finalists.extend(standings.cheapest(&contenders, SAFE_SLOWDOWN_FOR_COST));
        }
        finalists.extend(
            unwarned.filter(|trial| standings.time(trial) <= best_s * SLOWDOWN_TO_AVOID_WARNING),
        );
        finalists.extend(contenders.first());
        finalists.extend(unwarned);
        finalists.extend(near.take(FINALISTS));
        let is_held_back =
            |trial: &&Trial| trial.is_ready() && standings.time(trial) * MUCH_FASTER < best_s;
        finalists.extend(standings.ranked().into_iter().find(is_held_back));

        let mut ids = Vec::new();
        for trial in finalists {
            if !ids.contains(&trial.id) {
                ids.push(trial.id);
            }
        }
        ids
    }

    /// Confirms as many finalists as the time allows, and returns their ids.
    pub(super) fn confirm_finalists(&mut self) -> Result<Vec<usize>> {
        let setup = &self.problem.setup;
        let mut ids = self.finalists();
        let left_s = self.end_s - self.timer.now();
        let total_s = |ids: &[usize], seconds: &dyn Fn(&Trial) -> f64| -> f64 {
            self.trials
                .iter()
                .filter(|trial| ids.contains(&trial.id))
                .map(seconds)
                .sum()
        };
        let whole_s = |trial: &Trial| whole_confirmation_s(setup, trial);
        // Timing the baseline and the best whole matters more than which of two close ones is the
        // best. If that is out of reach anyway, the others need only room for their rounds.
        let is_whole_in_reach = total_s(&ids[..ids.len().min(2)], &whole_s) < 4.0 * left_s;
        while ids.len() > 2 {
            let need_s = if is_whole_in_reach {
                total_s(&ids, &whole_s)
            } else {
                4.0 * 20.0 * total_s(&ids[2..], &Trial::round_s)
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
        Ok(ids)
    }
}
