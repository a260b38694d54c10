//! Chooses which of an array's candidates are timed, and when.
//!
//! The search has four stages. It times the candidates that are predicted to be fastest, and each
//! measurement corrects the predictions of similar ones. It times a few others that the advice
//! should mention. Successive halving then gives the best few more rounds. Last, the finalists and
//! the baseline are confirmed on fresh rounds.
//!
//! A **candidate** is a layout with its read chunks, and a **trial** is a candidate that is being
//! timed. The **baseline** is the trial to beat. A trial is **allowed** if it breaks none of the
//! limits on size, objects and memory, and no constraint that protects the user's programs. A
//! **round** times each workload once. To **screen** a trial is to give it a few short rounds. The
//! **leader** is the winner for a larger array with the same axes.

mod exploring;
mod finalists;

use chunkbench_model::layout::Layout;
use chunkbench_model::units::{self, MIB};

use super::choice::{SLOWER_FOR_COST, Standings};
use super::cost_model::{CostModel, PLANNED_CHUNKS, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::untried::UntriedCandidates;
use super::{candidates, space};
use crate::measure::trials::{
    Candidate, ScreeningLimits, Timer, Trial, TrialBudget, screen, whole_confirmation_s,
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
/// The most trials in the first stage.
const MAX_TRIALS: usize = 80;
/// Up to this many trials, the first stage may pass its deadline while none is within the limits.
const MAX_OVERDUE_TRIALS: usize = 12;
/// How many trials stay in the store, and go on to the halving.
const HALVING_TRIALS: usize = 8;
/// The most rounds that a new trial gets.
const FIRST_ROUNDS: u64 = 4;
/// With `--goal cost`, the slowdown within which the cheapest is sought. It lies well within the
/// allowed one, or the confirming rounds could leave no cheap finalist.
const SAFE_SLOWDOWN_FOR_COST: f64 = 0.9 * SLOWER_FOR_COST;
/// The fraction of the budget that one screening round of a trial may take.
const SCREENING_FRACTION: f64 = 0.004;
/// On a slow store, such a round may take as long as this many requests in a row.
const SCREENING_REQUESTS: f64 = 10.0;
/// The time kept for confirming, as a multiple of what timing the baseline's whole workloads takes.
const CONFIRMATION_MARGIN: f64 = 1.4;
/// A trial grows with the budget only up to a budget of this many seconds.
const MAX_SCALING_BUDGET_S: f64 = 120.0;
/// A new trial gets further rounds only for the search's time divided by this.
const SCREENINGS_PER_SEARCH: f64 = 200.0;

/// The trials that a search has run.
#[derive(Default)]
pub(super) struct SearchOutcome {
    /// The baseline comes first.
    pub(super) trials: Vec<Trial>,
    /// The ids of the trials that got the confirming rounds.
    pub(super) finalists: Vec<usize>,
    /// Whether the time ran out while untried candidates were still expected to be within the
    /// limits.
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
            // The last baseline is the writer's default. One before it is INPUT's layout.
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

    /// Returns the overall time of the fastest allowed trial.
    fn best_time(&self) -> f64 {
        let standings = self.standings();
        standings
            .allowed()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best))
    }

    /// Returns whether no trial but the baseline is allowed so far.
    fn lacks_an_answer(&self) -> bool {
        self.standings()
            .allowed()
            .iter()
            .all(|trial| trial.is_baseline)
    }

    /// Returns the moment of a stage's deadline. It comes sooner if the baseline can then be timed
    /// whole.
    fn moment_of(&self, deadline: f64) -> f64 {
        let all_s = self.end_s - self.start_s;
        let spare = 1.0
            - CONFIRMATION_MARGIN * whole_confirmation_s(&self.problem.setup, &self.trials[0])
                / all_s;
        let squeeze = if spare > HALVING_DEADLINE / 2.0 {
            (spare / HALVING_DEADLINE).min(1.0)
        } else {
            1.0
        };
        self.start_s + deadline * all_s * squeeze
    }

    /// Returns whether another trial fits before a stage's deadline.
    fn has_time(&self, deadline: f64) -> bool {
        // Each stage has its share of the trials too, or quick ones would leave none for later
        // stages.
        let max_trials = MAX_TRIALS as f64 * deadline / FASTEST_DEADLINE;
        self.timer.now() + self.trial_s / 2.0 < self.moment_of(deadline)
            && (self.trials.len() as f64) < max_trials
    }

    /// Returns what the next trial may take, and the timeout of each of its reads.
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
        let budget_s = setup.budget_s.min(MAX_SCALING_BUDGET_S);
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
        let is_readable = self.timer.add_trial(&candidate, is_current, is_baseline)?;
        if !is_readable {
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
            until_s: self.timer.now() + (self.end_s - self.start_s) / SCREENINGS_PER_SEARCH,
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

    /// Frees the scratch space of all trials but the baseline and those with these ids.
    fn remove_all_but(&mut self, kept: &[usize]) -> Result<()> {
        for trial in &mut self.trials {
            if !trial.is_baseline && !kept.contains(&trial.id) {
                trial.remove(self.timer)?;
            }
        }
        Ok(())
    }
}
