//! The search: candidates that the measurements so far make promising, then successive halving
//! among the best, then the finalists on fresh rounds.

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

/// The shares of the time by which the search for the best ends, that for what else is worth a word, and the halving.
const FOR_THE_BEST: f64 = 0.4;
const FOR_THE_OTHERS: f64 = 0.5;
const FOR_HALVING: f64 = 0.56;
/// The share of the budget that is planned. The rest is for removing what was written.
const PLANNED: f64 = 0.96;
/// The search gets this long even if starting the reader took all of the budget.
const LEAST_S: f64 = 1.2;
/// How many are tried for the best, if the time allows: at least, however unpromising they look, and at most.
const LEAST_TRIED: usize = 20;
const MOST_TRIED: usize = 80;
/// A candidate is tried if it is hoped to take at most this much of the best time: among the least, and after them. A
/// corrected prediction is still off by about a fifth.
const WORTH_A_FIRST_TRY: f64 = 2.7;
const WORTH_A_TRY: f64 = 1.2;
/// How many are tried past the time for that, as long as none within the limits has been timed.
const MOST_TRIED_LATE: usize = 12;
/// How many go on to the halving, and to the confirming rounds.
const KEPT: usize = 8;
const FINALISTS: usize = 3;
/// The most rounds of a new trial, and of each stage of the halving.
const FIRST_ROUNDS: u64 = 4;
const HALVING_ROUNDS: u64 = 8;
/// How much faster than predicted a candidate that is like none measured is hoped to be, as a logarithm.
const CURIOSITY: f64 = 0.5;
/// The cheapest is sought well within the limit on its time, or the confirming rounds could leave no cheap finalist.
const SURELY_QUICK: f64 = 0.9 * SLOWER_FOR_COST;
/// A round in screening may take this share of the budget, or as long as this many requests in a row.
const SCREENING_SHARE: f64 = 0.004;
const SCREENING_REQUESTS: f64 = 10.0;

/// What the search leaves.
pub(super) struct Searched {
    /// The baseline comes first.
    pub(super) trials: Vec<Trial>,
    /// The places of those that got the confirming rounds.
    pub(super) finalists: Vec<usize>,
    /// Whether the time ran out while untried candidates were still hoped to be within the limits.
    pub(super) was_cut_short: bool,
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    model: &'a CostModel<'a>,
    limits: &'a Limits,
    timer: &'a mut dyn Timer,
    untried: UntriedCandidates<'a>,
    trials: Vec<Trial>,
    /// How many were entered, of which some could not be read.
    entered: usize,
    /// When the trials began, and when they must end.
    start_s: f64,
    end_s: f64,
    /// What the last trials took, about.
    trial_s: f64,
}

/// The next candidate to try.
type Next = (Candidate, Prediction, f64);

fn least<'p>(forecasts: impl Iterator<Item = (f64, Forecast<'p>)>) -> Option<Next> {
    let best = forecasts.min_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, forecast)| {
        (
            forecast.candidate.clone(),
            forecast.predicted.clone(),
            forecast.correction,
        )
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

    fn best_time(&self) -> f64 {
        self.standings()
            .allowed()
            .first()
            .map_or(f64::INFINITY, |best| self.standings().time(best))
    }

    /// The moment at which a share of the time has passed. It comes sooner if the baseline can then be timed whole.
    fn at(&self, share: f64) -> f64 {
        let all_s = self.end_s - self.start_s;
        let spare = 1.0 - 1.4 * whole_confirmation_s(&self.problem.setup, &self.trials[0]) / all_s;
        self.start_s
            + share
                * all_s
                * if spare > FOR_HALVING / 2.0 {
                    (spare / FOR_HALVING).min(1.0)
                } else {
                    1.0
                }
    }

    fn has_time(&self, share: f64) -> bool {
        // Each stage has its share of the trials too, or quick ones would leave none for the later stages.
        let most = MOST_TRIED as f64 * share / FOR_THE_BEST;
        self.timer.now() + self.trial_s / 2.0 < self.at(share) && (self.trials.len() as f64) < most
    }

    /// Writes and screens a candidate. If its reader refuses it, all with its format, encoding, codec and sharding are dropped.
    fn screen(&mut self, (candidate, predicted, correction): Next, is_current: bool) -> Result<()> {
        let (problem, place, is_baseline) = (self.problem, self.entered, self.trials.is_empty());
        self.entered += 1;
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
            (self.start_s, self.end_s) = (
                start_s,
                (PLANNED * problem.setup.budget_s).max(start_s + LEAST_S),
            );
        }
        let (all_s, budget_s) = (self.end_s - self.start_s, problem.setup.budget_s.min(120.0));
        let is_needed = is_baseline
            || self
                .standings()
                .allowed()
                .iter()
                .all(|trial| trial.is_baseline);
        // `--repeats` overrides the budget, so there is then no reason to end without an answer.
        let least_s = if problem.spec.run.repeats.is_some() && !is_baseline {
            10.0
        } else {
            0.5
        };
        let timeout_s = if is_needed {
            (all_s / 4.0).max(least_s)
        } else {
            all_s / 10.0
        };
        let first_read_timeout_s = if is_baseline {
            (timeout_s / problem.setup.workloads.len() as f64).max(0.5)
        } else {
            timeout_s
        };
        let budget = TrialBudget {
            round_s: (SCREENING_SHARE * budget_s)
                .max(SCREENING_REQUESTS * self.model.store.latency),
            bytes: budget_s * MIB as f64,
            chunks: (budget_s * 100.0).max(200.0),
            room: problem.setup.scratch as f64
                / if is_baseline {
                    2.0
                } else {
                    2.0 * (KEPT + 2) as f64
                },
            first_read_timeout_s: Some(first_read_timeout_s),
            // Without the baseline there is no gain to promise.
            timeout_s: if is_baseline {
                f64::INFINITY
            } else {
                timeout_s
            },
        };
        let (share, expected_s) = (
            self.model.codec(&candidate.layout)[0],
            predicted.seconds.iter().map(|it| it * correction),
        );
        let mut trial = Trial::new(
            &problem.setup,
            place,
            candidate,
            expected_s.collect(),
            share,
        );
        (trial.is_current, trial.is_baseline) = (is_current, is_baseline);
        trial.whole_write_s = self.model.writing_s(&trial.candidate.layout);
        if let Some(input) = problem
            .setup
            .array
            .input
            .as_ref()
            .filter(|_| is_current && problem.times_input_itself)
        {
            trial.use_existing_dataset();
            (trial.footprint.bytes, trial.footprint.objects) =
                (input.stored.bytes, input.stored.objects);
        }
        trial.prepare(&problem.setup, self.timer, budget)?;
        let limits = ScreeningLimits {
            min_rounds: 1,
            max_rounds: FIRST_ROUNDS,
            until_s: self.timer.now() + all_s / 200.0,
            timeout_s: first_read_timeout_s,
            deadline_s: f64::INFINITY,
        };
        screen(&problem.setup, self.timer, &mut [&mut trial], limits)?;
        self.untried.learn(&trial, predicted.overall);
        self.trials.push(trial);
        self.trial_s = if is_baseline {
            0.0
        } else {
            self.trial_s.midpoint(self.timer.now() - start_s)
        };
        let kept: Vec<usize> = self
            .standings()
            .allowed()
            .iter()
            .take(KEPT)
            .map(|trial| trial.id)
            .collect();
        self.remove_all_but(&[kept, self.finalists()].concat())
    }

    fn try_next(&mut self, next: Option<Next>) -> Result<bool> {
        let Some(next) = next else { return Ok(false) };
        let is_current =
            self.trials[0].is_current && next.0.layout == self.trials[0].candidate.layout;
        self.screen(next, is_current).map(|()| true)
    }

    fn remove_all_but(&mut self, kept: &[usize]) -> Result<()> {
        let others = self
            .trials
            .iter_mut()
            .filter(|trial| !trial.is_baseline && !kept.contains(&trial.id));
        others
            .into_iter()
            .try_for_each(|trial| trial.remove(self.timer))
    }

    /// The candidates that would be allowed if they were as fast as is hoped.
    fn allowed_forecasts(&self) -> impl Iterator<Item = Forecast<'_>> {
        let standings = self.standings();
        let within = standings
            .within_limits()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best));
        self.untried.forecasts(self.limits).filter(move |forecast| {
            forecast.violated.is_empty()
                || standings.stretches_for(
                    &forecast.candidate.layout,
                    &forecast.footprint,
                    forecast.time(),
                    within,
                )
        })
    }

    fn look_for_the_fastest(&mut self) -> Result<()> {
        let share = if self.problem.is_for_cost() {
            FOR_THE_BEST / 2.0
        } else {
            FOR_THE_BEST
        };
        loop {
            let has_none = self
                .standings()
                .allowed()
                .iter()
                .all(|trial| trial.is_baseline);
            let must = has_none
                && self.trials.len()
                    < if self.has_time(0.9) {
                        MOST_TRIED_LATE
                    } else {
                        2
                    };
            let most = self.best_time()
                * if self.trials.len() < LEAST_TRIED {
                    WORTH_A_FIRST_TRY
                } else {
                    WORTH_A_TRY
                };
            let hoped = self.allowed_forecasts().map(|forecast| {
                (
                    forecast.time() * (-CURIOSITY * forecast.novelty).exp(),
                    forecast,
                )
            });
            let next = (must || self.has_time(share))
                .then(|| least(hoped.filter(|(time, _)| must || *time < most)))
                .flatten();
            if !self.try_next(next)? {
                return Ok(());
            }
        }
    }

    fn look_for_the_cheapest(&mut self) -> Result<()> {
        while self.problem.is_for_cost() && self.has_time(FOR_THE_BEST) {
            let standings = self.standings();
            let so_far = standings
                .cheapest(&standings.allowed(), SURELY_QUICK)
                .and_then(|trial| trial.dollars(&self.problem.setup));
            let most = SURELY_QUICK * self.best_time();
            let quick = self.allowed_forecasts().filter(|forecast| {
                forecast.time() < most && Some(forecast.predicted.dollars * 1.02) < so_far
            });
            // Of those that cost the same, the fastest.
            let next = least(quick.map(|forecast| {
                (
                    forecast.predicted.dollars * forecast.time().powf(0.02),
                    forecast,
                )
            }));
            if !self.try_next(next)? {
                break;
            }
        }
        Ok(())
    }

    /// Tries what the advice should mention: the best that each catch holds back, the best that
    /// `inspect` would not warn of, and the best for each workload alone.
    fn look_at_the_others(&mut self) -> Result<()> {
        let problem = self.problem;
        let held_back = |search: &Self, is_meant: &dyn Fn(&Forecast) -> bool| {
            let most = search.best_time() / MUCH_FASTER.sqrt();
            least(
                search
                    .untried
                    .forecasts(search.limits)
                    .filter(|forecast| forecast.time() < most && is_meant(forecast))
                    .map(|forecast| (forecast.time(), forecast)),
            )
        };
        if self.has_time(FOR_HALVING) {
            self.try_next(held_back(self, &|forecast| !forecast.violated.is_empty()))?;
        }
        for constraint in CONSTRAINTS {
            if self.has_time(FOR_THE_OTHERS) {
                self.try_next(held_back(self, &|forecast| {
                    forecast.violated == [constraint]
                }))?;
            }
        }
        for _ in 0..2 {
            let (standings, most) = (
                self.standings(),
                self.best_time() * SLOWDOWN_TO_AVOID_WARNING,
            );
            let has_one = standings
                .allowed()
                .iter()
                .any(|trial| standings.time(trial) <= most && !standings.is_warned_of(trial));
            if !has_one && self.has_time(FOR_THE_OTHERS) {
                let near = self
                    .allowed_forecasts()
                    .filter(|forecast| forecast.time() < 1.2 * most);
                let near = near.filter(|forecast| {
                    inspect_warning(problem, &forecast.candidate.layout, forecast.footprint)
                        .is_none()
                });
                self.try_next(least(near.map(|forecast| (forecast.time(), forecast))))?;
            }
        }
        for workload in
            (0..problem.setup.workloads.len()).filter(|_| problem.setup.workloads.len() > 1)
        {
            let so_far = self
                .standings()
                .allowed()
                .into_iter()
                .filter_map(|trial| Some(trial.estimate(workload)?.seconds));
            let most = so_far.fold(f64::INFINITY, f64::min) / MUCH_FASTER;
            let alone = self.allowed_forecasts().map(|forecast| {
                (
                    forecast.predicted.seconds[workload] * forecast.correction,
                    forecast,
                )
            });
            let next = self
                .has_time(FOR_THE_OTHERS)
                .then(|| least(alone.filter(|(seconds, _)| *seconds < most)))
                .flatten();
            self.try_next(next)?;
        }
        Ok(())
    }

    /// Gives the best few further rounds, each of which drops the slower ones.
    fn halve(&mut self) -> Result<()> {
        for count in [KEPT, 5] {
            let ready = self
                .standings()
                .allowed()
                .into_iter()
                .filter(|trial| trial.is_ready() && !trial.is_baseline);
            let left: Vec<usize> = ready.take(count).map(|trial| trial.id).collect();
            let until_s = self
                .timer
                .now()
                .midpoint(self.at(FOR_HALVING))
                .min(self.timer.now() + self.problem.setup.budget_s / 25.0);
            let mut left: Vec<&mut Trial> = self
                .trials
                .iter_mut()
                .filter(|trial| left.contains(&trial.id))
                .collect();
            if left.len() > FINALISTS {
                let limits = ScreeningLimits {
                    min_rounds: 0,
                    max_rounds: HALVING_ROUNDS,
                    until_s,
                    timeout_s: f64::INFINITY,
                    deadline_s: self.end_s,
                };
                screen(&self.problem.setup, self.timer, &mut left, limits)?;
            }
        }
        Ok(())
    }

    /// The places of the trials that deserve the confirming rounds, the most deserving first.
    fn finalists(&self) -> Vec<usize> {
        let standings = self.standings();
        let mut allowed = standings.allowed();
        allowed.retain(|trial| trial.is_ready() && !trial.is_baseline);
        let best = self.best_time();
        let cheapest = standings
            .cheapest(&allowed, SURELY_QUICK)
            .filter(|_| self.problem.is_for_cost());
        let near = allowed
            .iter()
            .copied()
            .filter(|trial| standings.time(trial) < best * MUCH_FASTER);
        let unwarned = near.clone().find(|trial| !standings.is_warned_of(trial));
        let held_back = standings
            .ranked()
            .into_iter()
            .filter(|trial| trial.is_ready() && standings.time(trial) * MUCH_FASTER < best);
        // If only one can be confirmed, it must be the one that would be chosen.
        let preferred = cheapest.into_iter().chain(
            unwarned.filter(|trial| standings.time(trial) <= best * SLOWDOWN_TO_AVOID_WARNING),
        );
        let first = self
            .trials
            .first()
            .into_iter()
            .chain(preferred)
            .chain(allowed.first().copied())
            .chain(unwarned);
        let mut places: Vec<usize> = Vec::new();
        for trial in first.chain(near.take(FINALISTS)).chain(held_back.take(1)) {
            places.extend((!places.contains(&trial.id)).then_some(trial.id));
        }
        places
    }

    fn confirm(&mut self) -> Result<Vec<usize>> {
        let (mut finalists, left_s) = (self.finalists(), self.end_s - self.timer.now());
        let needs_s = |places: &[usize]| {
            let among = self
                .trials
                .iter()
                .filter(|trial| places.contains(&trial.id));
            among
                .map(|trial| whole_confirmation_s(&self.problem.setup, trial))
                .sum::<f64>()
        };
        // The gain of the best matters more than which of two close ones is the best.
        let is_in_reach = needs_s(&finalists[..finalists.len().min(2)]) < 4.0 * left_s;
        let rounds_s = |places: &[usize]| {
            let among = self
                .trials
                .iter()
                .filter(|trial| places.contains(&trial.id));
            among.map(|trial| 20.0 * trial.round_s()).sum::<f64>()
        };
        while finalists.len() > 2
            && if is_in_reach {
                needs_s(&finalists)
            } else {
                rounds_s(&finalists[2..]) * 4.0
            } > 0.7 * left_s
        {
            finalists.pop();
        }
        self.remove_all_but(&finalists)?;
        let mut trials: Vec<&mut Trial> = self
            .trials
            .iter_mut()
            .filter(|trial| finalists.contains(&trial.id))
            .collect();
        confirm(&self.problem.setup, self.timer, &mut trials, self.end_s)?;
        Ok(finalists)
    }
}

/// Times the baseline and the most promising of the priced candidates. It has no trial if the reader can read no baseline.
pub(super) fn search<'a>(
    problem: &'a Problem,
    model: &'a CostModel,
    limits: &'a Limits,
    mut priced: Vec<(Candidate, Prediction)>,
    timer: &'a mut dyn Timer,
) -> Result<Searched> {
    let baselines = space::baselines(problem);
    if let [current, _] = &baselines[..] {
        // The layout may be fine, and only want other read chunks.
        let others = candidates::with_read_chunks(problem, model, &current.layout).into_iter();
        let is_new = |(other, _): &(Candidate, _)| priced.iter().all(|(known, _)| known != other);
        let is_asked_for = space::is_asked_for(problem, &current.layout);
        priced.extend(
            others
                .filter(|other| is_asked_for && is_new(other))
                .collect::<Vec<_>>(),
        );
    }
    let untried = UntriedCandidates::new(problem, model, priced);
    let mut search = Search {
        problem,
        model,
        limits,
        timer,
        untried,
        trials: Vec::new(),
        entered: 0,
        start_s: 0.0,
        end_s: 0.0,
        trial_s: 0.0,
    };
    for (place, baseline) in baselines.iter().enumerate() {
        if search.trials.is_empty() {
            search.screen(
                (
                    baseline.clone(),
                    model.predict(baseline, PLANNED_CHUNKS),
                    1.0,
                ),
                place + 1 < baselines.len(),
            )?;
        }
    }
    let Some(baseline) = search.trials.first() else {
        return Ok(Searched {
            trials: Vec::new(),
            finalists: Vec::new(),
            was_cut_short: false,
        });
    };
    if !baseline.is_written_whole() && baseline.write_s_per_byte == 0.0 {
        let (layout, scratch) = (
            &baseline.candidate.layout,
            units::size(problem.setup.scratch),
        );
        return Err(Error::invalid(format!(
            "even a few chunks of the baseline, {layout}, do not fit in {scratch} of scratch"
        ))
        .with_fix("raise --max-scratch"));
    }
    search.look_for_the_fastest()?;
    let was_cut_short =
        search.trials.len() < MOST_TRIED_LATE && search.allowed_forecasts().next().is_some();
    if problem.leader.is_none() {
        search.look_for_the_cheapest()?;
        search.look_at_the_others()?;
    }
    search.halve()?;
    let finalists = search.confirm()?;
    Ok(Searched {
        trials: search.trials,
        finalists,
        was_cut_short,
    })
}
