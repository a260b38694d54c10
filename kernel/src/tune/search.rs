//! Chooses which of an array's candidates are timed, and when.
//!
//! The search has four stages. It times the candidates that are predicted to be fastest, and each
//! measurement corrects the predictions of similar ones. It times a few others that the advice
//! should mention. Successive halving then gives the best few more rounds. Last, the finalists and
//! the baseline are confirmed on fresh rounds.

use chunkbench_model::layout::Layout;
use chunkbench_model::units::{self, MIB};

use super::choice::{
    MUCH_FASTER, SLOWDOWN_TO_AVOID_WARNING, SLOWER_FOR_COST, Standings, inspect_warning,
};
use super::cost_model::{CostModel, PLANNED_CHUNKS, Prediction};
use super::limits::{CONSTRAINTS, Limits};
use super::problem::Problem;
use super::untried::{Forecast, UntriedCandidates};
use super::{candidates, space};
use crate::measure::trials::{
    Candidate, ScreeningLimits, Timer, Trial, TrialBudget, confirm, screen, whole_confirmation_s,
};
use crate::{Error, Result};

// The deadlines of the first three stages, as fractions of the time.
const FASTEST_DEADLINE: f64 = 0.4;
const OTHERS_DEADLINE: f64 = 0.5;
const HALVING_DEADLINE: f64 = 0.56;
/// The fraction of the budget that is planned. The rest is for removing what was written.
const PLANNED_FRACTION: f64 = 0.96;
/// The search gets this long even if starting the reader took all of the budget.
const MIN_SEARCH_S: f64 = 1.2;
/// Up to this many trials, a candidate is tried even if it looks unpromising.
const EARLY_TRIALS: usize = 20;
/// The most trials in the first stage.
const MAX_TRIALS: usize = 80;
/// Among the early trials, a candidate is tried if its predicted time is below this many times the
/// best time.
const EARLY_TOLERANCE: f64 = 2.7;
/// The tolerance after the early trials. A corrected prediction is still off by about a fifth.
const LATE_TOLERANCE: f64 = 1.2;
/// Up to this many trials, the first stage may pass its deadline while none is within the limits.
const MAX_OVERDUE_TRIALS: usize = 12;
/// How many trials stay in the store, and go on to the halving.
const HALVING_TRIALS: usize = 8;
/// How many of the fastest trials go on to the confirming rounds.
const FINALISTS: usize = 3;
/// The most rounds that a new trial gets.
const FIRST_ROUNDS: u64 = 4;
/// The most rounds in each step of the halving.
const HALVING_ROUNDS: u64 = 8;
/// How much faster than predicted a candidate unlike any measured one is taken to be, as a
/// logarithm. It makes the search explore.
const EXPLORATION_BONUS: f64 = 0.5;
/// With `--goal cost`, the slowdown within which the cheapest is sought. It lies well within the
/// allowed one, or the confirming rounds could leave no cheap finalist.
const SAFE_SLOWDOWN_FOR_COST: f64 = 0.9 * SLOWER_FOR_COST;
/// The fraction of the budget that one screening round of a trial may take.
const SCREENING_FRACTION: f64 = 0.004;
/// On a slow store, such a round may take as long as this many requests in a row.
const SCREENING_REQUESTS: f64 = 10.0;

/// The trials that a search has run.
#[derive(Default)]
pub(super) struct SearchOutcome {
    /// The baseline comes first.
    pub(super) trials: Vec<Trial>,
    /// The ids of the trials that got the confirming rounds.
    pub(super) finalists: Vec<usize>,
    /// Whether the time ran out while untried candidates were still expected to be within the limits.
    pub(super) was_cut_short: bool,
}

/// A search while it runs. Moments are seconds since the array's budget began.
struct Search<'a> {
    problem: &'a Problem<'a>,
    model: &'a CostModel<'a>,
    limits: &'a Limits,
    timer: &'a mut dyn Timer,
    untried: UntriedCandidates<'a>,
    trials: Vec<Trial>,
    /// The id of the next trial. Candidates that the reader refuses use up an id too.
    next_id: usize,
    /// When the baseline's trial began.
    start_s: f64,
    /// When the confirming rounds must end.
    end_s: f64,
    /// A moving average of what a new trial takes.
    trial_s: f64,
}

/// The candidate to try next, its prediction, and the factor that corrects the predicted times.
type NextTrial = (Candidate, Prediction, f64);

/// The candidate with the lowest score.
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

/// Times the baseline and the most promising of the candidates. There are no trials if the reader
/// can read no baseline.
pub(super) fn search<'a>(
    problem: &'a Problem,
    model: &'a CostModel,
    limits: &'a Limits,
    mut predicted: Vec<(Candidate, Prediction)>,
    timer: &'a mut dyn Timer,
) -> Result<SearchOutcome> {
    let baselines = space::baselines(problem);
    // INPUT's layout may be fine, and only want other read chunks.
    if let [current, _] = &baselines[..]
        && space::is_asked_for(problem, &current.layout)
    {
        let mut others = candidates::with_read_chunks(problem, model, &current.layout);
        others.retain(|(other, _)| predicted.iter().all(|(known, _)| known != other));
        predicted.extend(others);
    }
    let mut search = Search {
        problem,
        model,
        limits,
        timer,
        untried: UntriedCandidates::new(problem, model, predicted),
        trials: Vec::new(),
        next_id: 0,
        start_s: 0.0,
        end_s: 0.0,
        trial_s: 0.0,
    };
    for (index, baseline) in baselines.iter().enumerate() {
        if search.trials.is_empty() {
            let is_current = index + 1 < baselines.len();
            search.run_trial(
                (
                    baseline.clone(),
                    model.predict(baseline, PLANNED_CHUNKS),
                    1.0,
                ),
                is_current,
            )?;
        }
    }
    let Some(baseline) = search.trials.first() else {
        return Ok(SearchOutcome::default());
    };
    if !baseline.is_written_whole() && baseline.write_s_per_byte == 0.0 {
        return Err(Error::invalid(format!(
            "even a few chunks of the baseline, {}, do not fit in {} of scratch",
            baseline.candidate.layout,
            units::size(problem.setup.scratch)
        ))
        .with_fix("raise --max-scratch"));
    }
    search.look_for_the_fastest()?;
    let was_cut_short =
        search.trials.len() < MAX_OVERDUE_TRIALS && search.allowed_forecasts().next().is_some();
    if problem.leader.is_none() {
        search.look_for_the_cheapest()?;
        search.look_at_the_others()?;
    }
    search.halve()?;
    let finalists = search.confirm_finalists()?;
    Ok(SearchOutcome {
        trials: search.trials,
        finalists,
        was_cut_short,
    })
}

impl Search<'_> {
    fn standings(&self) -> Standings<'_> {
        Standings {
            problem: self.problem,
            limits: self.limits,
            trials: &self.trials,
        }
    }

    /// The overall time of the fastest allowed trial.
    fn best_time(&self) -> f64 {
        let standings = self.standings();
        standings
            .allowed()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best))
    }

    /// Whether no trial but the baseline is allowed so far.
    fn lacks_an_answer(&self) -> bool {
        self.standings()
            .allowed()
            .iter()
            .all(|trial| trial.is_baseline)
    }

    /// The moment of a stage's deadline. It comes sooner if the baseline can then be timed whole.
    fn moment_of(&self, deadline: f64) -> f64 {
        let all_s = self.end_s - self.start_s;
        let spare = 1.0 - 1.4 * whole_confirmation_s(&self.problem.setup, &self.trials[0]) / all_s;
        let squeeze = if spare > HALVING_DEADLINE / 2.0 {
            (spare / HALVING_DEADLINE).min(1.0)
        } else {
            1.0
        };
        self.start_s + deadline * all_s * squeeze
    }

    /// Whether another trial fits before a stage's deadline.
    fn has_time(&self, deadline: f64) -> bool {
        // Each stage has its share of the trials too, or quick ones would leave none for later stages.
        let max_trials = MAX_TRIALS as f64 * deadline / FASTEST_DEADLINE;
        self.timer.now() + self.trial_s / 2.0 < self.moment_of(deadline)
            && (self.trials.len() as f64) < max_trials
    }

    /// What the next trial may take, and the timeout of each of its reads.
    fn next_budget(&self) -> (TrialBudget, f64) {
        let setup = &self.problem.setup;
        let is_baseline = self.trials.is_empty();
        let all_s = self.end_s - self.start_s;
        // `--repeats` overrides the budget, so there is then no reason to end without an answer.
        let min_timeout_s = if self.problem.spec.run.repeats.is_some() && !is_baseline {
            10.0
        } else {
            0.5
        };
        let timeout_s = if self.lacks_an_answer() {
            (all_s / 4.0).max(min_timeout_s)
        } else {
            all_s / 10.0
        };
        let read_timeout_s = if is_baseline {
            (timeout_s / setup.workloads.len() as f64).max(0.5)
        } else {
            timeout_s
        };
        let trials_in_store = if is_baseline { 1 } else { HALVING_TRIALS + 2 };
        let budget_s = setup.budget_s.min(120.0);
        let budget = TrialBudget {
            round_s: (SCREENING_FRACTION * budget_s)
                .max(SCREENING_REQUESTS * self.model.store.latency),
            bytes: budget_s * MIB as f64,
            chunks: (budget_s * 100.0).max(200.0),
            room: setup.scratch as f64 / (2.0 * trials_in_store as f64),
            first_read_timeout_s: Some(read_timeout_s),
            // Without the baseline there is no gain to promise.
            timeout_s: if is_baseline {
                f64::INFINITY
            } else {
                timeout_s
            },
        };
        (budget, read_timeout_s)
    }

    /// Writes and screens a candidate. The first one becomes the baseline. If the reader refuses a
    /// candidate, all with its format, encoding, codec and sharding are dropped.
    fn run_trial(
        &mut self,
        (candidate, predicted, correction): NextTrial,
        is_current: bool,
    ) -> Result<()> {
        let setup = &self.problem.setup;
        let is_baseline = self.trials.is_empty();
        let id = self.next_id;
        self.next_id += 1;
        self.untried.remove(|other| *other == candidate);
        if !self.timer.add_trial(&candidate, is_current, is_baseline)? {
            let kind = |layout: &Layout| {
                (
                    layout.format,
                    layout.encoding,
                    layout.codec.clone(),
                    layout.shards.is_some(),
                )
            };
            self.untried
                .remove(|other| kind(&other.layout) == kind(&candidate.layout));
            return Ok(());
        }
        let start_s = self.timer.now();
        if is_baseline {
            self.start_s = start_s;
            self.end_s = (PLANNED_FRACTION * setup.budget_s).max(start_s + MIN_SEARCH_S);
        }

        let size_ratio = self.model.codec(&candidate.layout).size_ratio;
        let expected_s = predicted
            .seconds
            .iter()
            .map(|seconds| seconds * correction)
            .collect();
        let mut trial = Trial::new(setup, id, candidate, expected_s, size_ratio);
        trial.is_current = is_current;
        trial.is_baseline = is_baseline;
        trial.whole_write_s = self.model.writing_s(&trial.candidate.layout);
        if is_current
            && self.problem.times_input_itself
            && let Some(input) = &setup.array.input
        {
            trial.use_existing_dataset();
            trial.footprint.bytes = input.stored.bytes;
            trial.footprint.objects = input.stored.objects;
        }
        let (budget, timeout_s) = self.next_budget();
        trial.prepare(setup, self.timer, budget)?;
        let limits = ScreeningLimits {
            min_rounds: 1,
            max_rounds: FIRST_ROUNDS,
            until_s: self.timer.now() + (self.end_s - self.start_s) / 200.0,
            timeout_s,
            deadline_s: f64::INFINITY,
        };
        screen(setup, self.timer, &mut [&mut trial], limits)?;

        self.untried.learn(&trial, predicted.overall);
        self.trials.push(trial);
        if !is_baseline {
            self.trial_s = self.trial_s.midpoint(self.timer.now() - start_s);
        }
        let mut kept = self.finalists();
        kept.extend(
            self.standings()
                .allowed()
                .iter()
                .take(HALVING_TRIALS)
                .map(|trial| trial.id),
        );
        self.remove_all_but(&kept)
    }

    /// Runs a trial of the next candidate. Returns whether there was one.
    fn try_next(&mut self, next: Option<NextTrial>) -> Result<bool> {
        let Some(next) = next else { return Ok(false) };
        let baseline = &self.trials[0];
        let is_current = baseline.is_current && next.0.layout == baseline.candidate.layout;
        self.run_trial(next, is_current)?;
        Ok(true)
    }

    /// Frees the scratch space of all trials but the baseline and those with these ids.
    fn remove_all_but(&mut self, kept: &[usize]) -> Result<()> {
        for trial in &mut self.trials {
            if !trial.is_baseline && !kept.contains(&trial.id) {
                trial.remove(self.timer)?;
            }
        }
        Ok(())
    }

    /// The untried candidates that would be allowed if they were as fast as is expected.
    fn allowed_forecasts(&self) -> impl Iterator<Item = Forecast<'_>> {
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

    fn look_for_the_fastest(&mut self) -> Result<()> {
        let deadline = if self.problem.is_for_cost() {
            FASTEST_DEADLINE / 2.0
        } else {
            FASTEST_DEADLINE
        };
        let optimistic_s =
            |forecast: &Forecast| forecast.time() * (-EXPLORATION_BONUS * forecast.novelty).exp();
        loop {
            let max_overdue = if self.has_time(0.9) {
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
            if !self.try_next(lowest(promising, optimistic_s))? {
                return Ok(());
            }
        }
    }

    /// With `--goal cost`, tries the candidates that should be quick enough, and cheaper than any so far.
    fn look_for_the_cheapest(&mut self) -> Result<()> {
        while self.problem.is_for_cost() && self.has_time(FASTEST_DEADLINE) {
            let standings = self.standings();
            let cheapest = standings.cheapest(&standings.allowed(), SAFE_SLOWDOWN_FOR_COST);
            let dollars = cheapest.and_then(|trial| trial.dollars(&self.problem.setup));
            let max_s = SAFE_SLOWDOWN_FOR_COST * self.best_time();
            let cheaper = self.allowed_forecasts().filter(|forecast| {
                forecast.time() < max_s && Some(forecast.predicted.dollars * 1.02) < dollars
            });
            // The small power of the time picks the fastest of those that cost the same.
            let next = lowest(cheaper, |forecast| {
                forecast.predicted.dollars * forecast.time().powf(0.02)
            });
            if !self.try_next(next)? {
                break;
            }
        }
        Ok(())
    }

    /// Tries the fastest of some candidates that are held back, if it may be much faster than the best.
    fn try_held_back(&mut self, is_meant: impl Fn(&Forecast) -> bool) -> Result<bool> {
        let max_s = self.best_time() / MUCH_FASTER.sqrt();
        let faster = self
            .untried
            .forecasts(self.limits)
            .filter(|forecast| forecast.time() < max_s && is_meant(forecast));
        self.try_next(lowest(faster, Forecast::time))
    }

    /// Tries what the advice should mention: the best that each constraint holds back, the best that
    /// `inspect` would not warn of, and the best for each workload alone.
    fn look_at_the_others(&mut self) -> Result<()> {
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

    /// The allowed trials that can still be sampled, fastest first, without the baseline.
    fn contenders(&self) -> Vec<&Trial> {
        let mut allowed = self.standings().allowed();
        allowed.retain(|trial| trial.is_ready() && !trial.is_baseline);
        allowed
    }

    /// Gives the best few trials more rounds, and then the best of those.
    fn halve(&mut self) -> Result<()> {
        let setup = &self.problem.setup;
        for count in [HALVING_TRIALS, 5] {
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

    /// The ids of the trials that deserve the confirming rounds, the most deserving first.
    fn finalists(&self) -> Vec<usize> {
        let standings = self.standings();
        let contenders = self.contenders();
        let best_s = self.best_time();
        let near = contenders
            .iter()
            .copied()
            .filter(|trial| standings.time(trial) < best_s * MUCH_FASTER);
        let unwarned = near.clone().find(|trial| !standings.is_warned_of(trial));

        // If only one can be confirmed beside the baseline, it must be the one that would be chosen.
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
    fn confirm_finalists(&mut self) -> Result<Vec<usize>> {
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
            if need_s <= 0.7 * left_s {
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
