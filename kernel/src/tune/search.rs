//! Chooses which of an array's candidates are timed, and when. There are far too many to time them
//! all.
//!
//! The search has four stages. First it times the candidates that are predicted to be fastest, and
//! each measurement corrects the predictions of similar candidates. Second it times a few others
//! that the advice should mention, such as a faster layout that is too large. Third, a **shortlist**
//! of the best few trials gets more rounds.
//! Last, the baseline and the very best trials, the **finalists**, are confirmed. If the goal is size
//! or cost, the second stage instead times the candidates that should save most.
//!
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - The **baseline** is the trial to beat: the layout of INPUT, the user's dataset, or else the
//!   default layout of h5py or zarr-python.
//! - The **problem** is the array that is tuned, with its workloads and the user's flags.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - The **cost model** predicts a candidate's time without writing or reading it.
//! - A trial is **allowed** if it breaks no **constraint**. The constraints are the limits on size,
//!   objects and memory, and the rules against a new HDF5 plugin and against making a sparse matrix
//!   dense.
//! - A **round** times each workload once on each trial that takes part. To **screen** a trial is
//!   to give it a few short rounds. To **confirm** a trial is to time it afresh and at more length.
//!   A trial is timed **whole** if all of its chunks are written and all of each workload is run,
//!   so that nothing is extrapolated.
//! - The **budget** is the time limit of the search, from `--budget`.
//! - The **scratch space** is the room in the store for the trials' files, from `--max-scratch`.
//! - The **leader** is the candidate that won for a larger array with the same axes. If `t2m` was
//!   tuned first, then `u10` gets the chunks of `t2m`, and only its codec is searched.

mod exploring;
mod finalists;

use chunkbench_model::layout::Layout;
use chunkbench_model::record::Goal;
use chunkbench_model::units;

use super::choice::Standings;
use super::cost_model::{CostModel, Prediction};
use super::limits::Limits;
use super::problem::Problem;
use super::rules::{
    CONFIRMATION_MARGIN, EARLY_TRIALS, ENCODING_FRACTION, FASTEST_DEADLINE, FIRST_ROUNDS,
    FIRST_TIMEOUT_FRACTION, LATER_TIMEOUT_FRACTION, MAX_OVERDUE_TRIALS, MAX_SCALING_BUDGET_S,
    MAX_TRIALS, MIN_SEARCH_S, MIN_TIMEOUT_WITH_REPEATS_S, MIN_TRIAL_CHUNKS, MIN_TRIAL_TIMEOUT_S,
    PLANNED_CHUNKS, PLANNED_FRACTION, SCREENING_FRACTION, SCREENING_REQUESTS,
    SCREENINGS_PER_SEARCH, SHORTLIST_DEADLINE, SHORTLIST_TRIALS, TRIAL_BYTES_PER_SECOND,
    TRIAL_CHUNKS_PER_SECOND,
};
use super::space;
use super::untried::UntriedCandidates;
use crate::measure::trials::{
    Candidate, ScreeningLimits, Timer, Trial, TrialBudget, screen, whole_confirmation_s,
};
use crate::{Error, Result};

/// The trials that a search has run, from which the caller chooses the layout to recommend.
#[derive(Default)]
pub(super) struct SearchOutcome {
    /// All trials in the order in which they were run, so the baseline comes first.
    pub(super) trials: Vec<Trial>,
    /// The ids of the trials that got the confirming rounds.
    pub(super) finalists: Vec<usize>,
    /// Whether the time ran out while untried candidates were still expected to be within the
    /// limits.
    pub(super) was_cut_short: bool,
    /// Whether the time ran out so early that finding nothing faster than the baseline proves
    /// little.
    pub(super) is_unsettled: bool,
}

/// The state of a search while it runs. Each stage is a method, in `exploring` or `finalists`. A
/// **moment** is a point in time, in seconds since the array's budget began.
struct Search<'a> {
    problem: &'a Problem<'a>,
    model: &'a CostModel<'a>,
    /// The most bytes, objects and memory that a recommended layout may take.
    limits: &'a Limits,
    /// Writes and times the trials, and tells the present moment.
    timer: &'a mut dyn Timer,
    /// The candidates without a trial, and the times that are expected of them.
    untried: UntriedCandidates<'a>,
    /// The trials so far, of which the first is the baseline.
    trials: Vec<Trial>,
    /// The id of the next trial. Candidates that the reader refuses use up an id too.
    next_id: usize,
    /// When the baseline's trial began.
    start_s: f64,
    /// When the confirming rounds must end.
    end_s: f64,
    /// A moving average of the seconds that writing and screening a new trial takes.
    trial_s: f64,
}

/// The candidate to try next, the cost model's prediction for it, and the factor by which earlier
/// trials suggest multiplying the predicted times.
type NextTrial = (Candidate, Prediction, f64);

/// Runs all stages of the search. `predicted` holds the candidates, each with its prediction.
///
/// The outcome has no trials if the reader can read neither INPUT's layout nor the default layout.
/// Fails if not even a part of the baseline fits in the scratch space.
pub(super) fn search<'a>(
    problem: &'a Problem,
    model: &'a CostModel,
    limits: &'a Limits,
    predicted: Vec<(Candidate, Prediction)>,
    timer: &'a mut dyn Timer,
) -> Result<SearchOutcome> {
    let baselines = space::baselines(problem);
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
    // The first baseline that the reader can read gets a trial.
    for (index, baseline) in baselines.iter().enumerate() {
        if search.trials.is_empty() {
            // The last baseline is the default layout. A baseline before it is INPUT's layout. The
            // factor of 1 leaves the prediction uncorrected.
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
    // A writing speed of zero means that nothing at all could be written.
    if !baseline.is_written_whole() && baseline.write_s_per_byte == 0.0 {
        return Err(Error::invalid(format!(
            "even a few chunks of the baseline, {}, do not fit in {} of scratch",
            baseline.candidate.layout,
            units::size(problem.setup.scratch)
        ))
        .with_fix("raise --max-scratch"));
    }
    search.try_what_is_required()?;
    let is_exhausted = match problem.goal() {
        Goal::Time => search.look_for_the_fastest()?,
        Goal::Size if search.standings().baseline_may_stay() => search.look_for_savings()?,
        // The fastest trial sets the time that the cheapest may take. It is also the last resort if
        // the baseline may not stay.
        Goal::Cost | Goal::Size => {
            search.look_for_the_fastest()?;
            search.look_for_savings()?
        }
    };
    let is_unsettled = !is_exhausted && search.new_layouts() < EARLY_TRIALS;
    let was_cut_short =
        search.trials.len() < MAX_OVERDUE_TRIALS && search.allowed_forecasts().next().is_some();
    // An array with a leader only has its codec chosen, so it needs no alternatives.
    if problem.leader.is_none() && !problem.is_for_saving() {
        search.look_at_the_others()?;
    }
    search.time_shortlist()?;
    search.try_winners_read_chunks()?;
    let finalists = search.confirm_finalists()?;
    Ok(SearchOutcome {
        trials: search.trials,
        finalists,
        was_cut_short,
        is_unsettled,
    })
}

impl Search<'_> {
    /// Returns a view of the trials so far that ranks them, and knows which are allowed.
    fn standings(&self) -> Standings<'_> {
        Standings {
            problem: self.problem,
            limits: self.limits,
            trials: &self.trials,
        }
    }

    /// Returns the time of the best allowed trial, combined over all workloads. It is infinite
    /// while no trial is allowed.
    fn best_time(&self) -> f64 {
        let standings = self.standings();
        standings
            .allowed()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best))
    }

    /// Returns whether no trial with another layout than the baseline's is allowed so far.
    fn lacks_an_answer(&self) -> bool {
        self.standings()
            .allowed()
            .iter()
            .all(|trial| trial.is_baseline || trial.is_current)
    }

    /// Returns how many trials have another layout than the baseline's.
    fn new_layouts(&self) -> usize {
        let is_new = |trial: &&Trial| !trial.is_baseline && !trial.is_current;
        self.trials.iter().filter(is_new).count()
    }

    /// Returns the moment at which a stage ends. `deadline` is a fraction of the search's time,
    /// such as [`FASTEST_DEADLINE`].
    ///
    /// All deadlines are brought forward if that leaves enough time to confirm the baseline whole.
    /// They stay as they are if the stages would lose half of their time or more.
    fn moment_of(&self, deadline: f64) -> f64 {
        let all_s = self.end_s - self.start_s;
        let reference = self.standings().reference();
        // The fraction of the search's time that is left if the baseline is to be confirmed whole.
        let spare = 1.0
            - CONFIRMATION_MARGIN * whole_confirmation_s(&self.problem.setup, reference) / all_s;
        // The factor that makes the shortlist's rounds end within that fraction.
        let squeeze = if spare > SHORTLIST_DEADLINE / 2.0 {
            (spare / SHORTLIST_DEADLINE).min(1.0)
        } else {
            1.0
        };
        self.start_s + deadline * all_s * squeeze
    }

    /// Returns whether a stage may start another trial. At least half of a typical trial must fit
    /// before the stage's `deadline`, and the stage must not have used up its number of trials.
    fn has_time(&self, deadline: f64) -> bool {
        // The limit on the number of trials grows with the deadline. With one fixed limit, quick
        // trials in the first stage could use it up, and leave none for the later stages.
        let max_trials = MAX_TRIALS as f64 * deadline / FASTEST_DEADLINE;
        self.timer.now() + self.trial_s / 2.0 < self.moment_of(deadline)
            && (self.trials.len() as f64) < max_trials
    }

    /// Returns how much time and space the next trial may use, and the timeout in seconds for each
    /// timing of one of its workloads.
    fn next_budget(&self) -> (TrialBudget, f64) {
        let setup = &self.problem.setup;
        let is_baseline = self.trials.is_empty();
        let all_s = self.end_s - self.start_s;
        let min_timeout_s = if self.problem.spec.run.repeats.is_some() && !is_baseline {
            MIN_TIMEOUT_WITH_REPEATS_S
        } else {
            MIN_TRIAL_TIMEOUT_S
        };
        let timeout_s = if self.lacks_an_answer() {
            (FIRST_TIMEOUT_FRACTION * all_s).max(min_timeout_s)
        } else {
            LATER_TIMEOUT_FRACTION * all_s
        };
        // The baseline goes on with its other workloads after one times out, so its workloads
        // divide the timeout among them.
        let read_timeout_s = if is_baseline {
            (timeout_s / setup.workloads.len() as f64).max(MIN_TRIAL_TIMEOUT_S)
        } else {
            timeout_s
        };
        // The store holds the shortlist, the baseline and the new trial. Together they
        // are planned to fill half of the scratch space.
        let trials_in_store = if is_baseline { 1 } else { SHORTLIST_TRIALS + 2 };
        let budget_s = setup.budget_s.min(MAX_SCALING_BUDGET_S);
        let budget = TrialBudget {
            round_s: (SCREENING_FRACTION * budget_s)
                .max(SCREENING_REQUESTS * self.model.store.latency),
            bytes: budget_s * TRIAL_BYTES_PER_SECOND,
            chunks: (budget_s * TRIAL_CHUNKS_PER_SECOND).max(MIN_TRIAL_CHUNKS),
            room: setup.scratch as f64 / (2.0 * trials_in_store as f64),
            first_read_timeout_s: Some(read_timeout_s),
            // Writing the baseline has no timeout, since no speed-up can be stated without it.
            timeout_s: if is_baseline {
                f64::INFINITY
            } else {
                timeout_s
            },
        };
        (budget, read_timeout_s)
    }

    /// Writes and screens a candidate, and adds it to the trials. `is_current` says that it has
    /// INPUT's layout. The first trial becomes the baseline, and starts the search's clock.
    ///
    /// Afterwards the expected times of the untried candidates are corrected, and the files of
    /// trials that are out of the running are deleted.
    ///
    /// If the reader cannot read the candidate, there is no trial. All untried candidates with the
    /// same format, encoding, codec and use of shards are then dropped too.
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
        // If INPUT's layout is timed on INPUT itself, nothing is written, and its size is known.
        if is_current
            && self.problem.times_input_itself
            && let Some(input) = &setup.array.input
        {
            trial.use_existing_dataset();
            trial.footprint.bytes = input.stored.bytes;
            trial.footprint.objects = input.stored.objects;
        }
        let (mut budget, timeout_s) = self.next_budget();
        // The strongest codecs write so slowly that the usual bytes would take the whole budget.
        let encode_s = self.model.codec(&trial.candidate.layout).encode_s;
        if self.problem.is_for_saving() && !is_baseline {
            budget.bytes = budget
                .bytes
                .min(ENCODING_FRACTION * setup.budget_s / encode_s);
        }
        trial.prepare(setup, self.timer, budget)?;
        let limits = ScreeningLimits {
            min_rounds: 1,
            max_rounds: FIRST_ROUNDS,
            until_s: self.timer.now() + (self.end_s - self.start_s) / SCREENINGS_PER_SEARCH,
            timeout_s,
            deadline_s: f64::INFINITY,
        };
        let preparing_s = self.timer.now() - start_s;
        screen(setup, self.timer, &mut [&mut trial], limits)?;
        // One disturbed sample would lose a good layout, and all that are like it. So a trial gets
        // a second one, unless that takes longer than the trial took to prepare.
        if trial.has_one_round() && trial.round_s() < preparing_s {
            let one_round = ScreeningLimits {
                max_rounds: 1,
                ..limits
            };
            screen(setup, self.timer, &mut [&mut trial], one_round)?;
        }

        self.untried.learn(&trial, &predicted);
        self.trials.push(trial);
        if !is_baseline {
            self.trial_s = self.trial_s.midpoint(self.timer.now() - start_s);
        }
        // Only trials that may still get more rounds keep their files.
        let mut kept = self.finalists();
        let shortlist = self.contenders().into_iter().take(SHORTLIST_TRIALS);
        kept.extend(shortlist.map(|trial| trial.id));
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
