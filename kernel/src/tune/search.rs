//! The search: candidates that the measurements so far make promising, then successive halving
//! among the best, then the finalists on fresh rounds.

use chunkbench_model::layout::Layout;
use chunkbench_model::record::Phase;
use chunkbench_model::units::{self, MIB};

use super::bench::Bench;
use super::choice::{MUCH, SLOWER_FOR_COST, Standings, WORTH_NO_WARNING, warning};
use super::limits::{CATCHES, Limits};
use super::model::{EFFORT, Model, Predicted};
use super::pool::{Hope, Pool};
use super::problem::{Candidate, Problem};
use super::trial::{Allowance, Trial};
use super::{candidates, confirm, space};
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
    model: &'a Model<'a>,
    limits: &'a Limits,
    bench: &'a mut dyn Bench,
    pool: Pool<'a>,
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
type Next = (Candidate, Predicted, f64);

fn least<'p>(hopes: impl Iterator<Item = (f64, Hope<'p>)>) -> Option<Next> {
    let best = hopes.min_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, hope)| {
        (
            hope.candidate.clone(),
            hope.predicted.clone(),
            hope.correction,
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
        let spare = 1.0 - 1.4 * confirm::need_s(self.problem, &self.trials[0]) / all_s;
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
        self.bench.now() + self.trial_s / 2.0 < self.at(share) && (self.trials.len() as f64) < most
    }

    /// Writes and screens a candidate. If its reader refuses it, all with its format, encoding, codec and sharding are dropped.
    fn screen(&mut self, (candidate, predicted, correction): Next, is_current: bool) -> Result<()> {
        let (problem, place, is_baseline) = (self.problem, self.entered, self.trials.is_empty());
        self.entered += 1;
        self.pool.remove(|other| *other == candidate);
        if !self
            .bench
            .enter(place, &candidate, is_current, is_baseline)?
        {
            let kind = |layout: &Layout| {
                (
                    layout.format,
                    layout.encoding,
                    layout.codec.clone(),
                    layout.shards.is_some(),
                )
            };
            self.pool
                .remove(|other| kind(&other.layout) == kind(&candidate.layout));
            return Ok(());
        }
        let start_s = self.bench.now();
        if is_baseline {
            (self.start_s, self.end_s) =
                (start_s, (PLANNED * problem.budget_s).max(start_s + LEAST_S));
        }
        let (all_s, budget_s) = (self.end_s - self.start_s, problem.budget_s.min(120.0));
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
        let within_s = if is_needed {
            (all_s / 4.0).max(least_s)
        } else {
            all_s / 10.0
        };
        let read_within_s = if is_baseline {
            (within_s / problem.reads.len() as f64).max(0.5)
        } else {
            within_s
        };
        let allowance = Allowance {
            round_s: (SCREENING_SHARE * budget_s)
                .max(SCREENING_REQUESTS * self.model.store.latency),
            bytes: budget_s * MIB as f64,
            chunks: (budget_s * 100.0).max(200.0),
            room: problem.scratch as f64
                / if is_baseline {
                    2.0
                } else {
                    2.0 * (KEPT + 2) as f64
                },
            read_within_s: Some(read_within_s),
            // Without the baseline there is no gain to promise.
            within_s: if is_baseline { f64::INFINITY } else { within_s },
        };
        let (share, expected_s) = (
            self.model.codec(&candidate.layout)[0],
            predicted.seconds.iter().map(|it| it * correction),
        );
        let mut trial = Trial::new(problem, place, candidate, expected_s.collect(), share);
        (trial.is_current, trial.is_baseline) = (is_current, is_baseline);
        trial.whole_write_s = self.model.writing_s(&trial.candidate.layout);
        if let Some(input) = problem
            .array
            .input
            .as_ref()
            .filter(|_| is_current && problem.times_input_itself)
        {
            trial.take_as_written();
            (trial.footprint.bytes, trial.footprint.objects) =
                (input.stored.bytes, input.stored.objects);
        }
        trial.prepare(problem, self.bench, allowance)?;
        for round in 0..4 {
            if round == 0 || f64::from(round + 1) * trial.round_s() < all_s / 200.0 {
                trial.sample(problem, self.bench, Phase::Screen, read_within_s)?;
                self.bench.end_round();
            }
        }
        self.pool.learn(&trial, predicted.overall);
        self.trials.push(trial);
        self.trial_s = if is_baseline {
            0.0
        } else {
            self.trial_s.midpoint(self.bench.now() - start_s)
        };
        let kept: Vec<usize> = self
            .standings()
            .allowed()
            .iter()
            .take(KEPT)
            .map(|trial| trial.place)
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
            .filter(|trial| !trial.is_baseline && !kept.contains(&trial.place));
        others
            .into_iter()
            .try_for_each(|trial| trial.remove(self.bench))
    }

    /// The candidates that would be allowed if they were as fast as is hoped.
    fn allowed_hopes(&self) -> impl Iterator<Item = Hope<'_>> {
        let standings = self.standings();
        let within = standings
            .within_limits()
            .first()
            .map_or(f64::INFINITY, |best| standings.time(best));
        self.pool.hopes(self.limits).filter(move |hope| {
            hope.catches.is_empty()
                || standings.stretches_for(
                    &hope.candidate.layout,
                    &hope.footprint,
                    hope.time(),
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
            let hoped = self
                .allowed_hopes()
                .map(|hope| (hope.time() * (-CURIOSITY * hope.novelty).exp(), hope));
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
                .and_then(|trial| trial.dollars(self.problem));
            let most = SURELY_QUICK * self.best_time();
            let quick = self
                .allowed_hopes()
                .filter(|hope| hope.time() < most && Some(hope.predicted.dollars * 1.02) < so_far);
            // Of those that cost the same, the fastest.
            let next =
                least(quick.map(|hope| (hope.predicted.dollars * hope.time().powf(0.02), hope)));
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
        let held_back = |search: &Self, is_meant: &dyn Fn(&Hope) -> bool| {
            let most = search.best_time() / MUCH.sqrt();
            least(
                search
                    .pool
                    .hopes(search.limits)
                    .filter(|hope| hope.time() < most && is_meant(hope))
                    .map(|hope| (hope.time(), hope)),
            )
        };
        if self.has_time(FOR_HALVING) {
            self.try_next(held_back(self, &|hope| !hope.catches.is_empty()))?;
        }
        for catch in CATCHES {
            if self.has_time(FOR_THE_OTHERS) {
                self.try_next(held_back(self, &|hope| hope.catches == [catch]))?;
            }
        }
        for _ in 0..2 {
            let (standings, most) = (self.standings(), self.best_time() * WORTH_NO_WARNING);
            let has_one = standings
                .allowed()
                .iter()
                .any(|trial| standings.time(trial) <= most && !standings.is_warned_of(trial));
            if !has_one && self.has_time(FOR_THE_OTHERS) {
                let near = self.allowed_hopes().filter(|hope| hope.time() < 1.2 * most);
                let near = near.filter(|hope| {
                    warning(problem, &hope.candidate.layout, hope.footprint).is_none()
                });
                self.try_next(least(near.map(|hope| (hope.time(), hope))))?;
            }
        }
        for workload in (0..problem.reads.len()).filter(|_| problem.reads.len() > 1) {
            let so_far = self
                .standings()
                .allowed()
                .into_iter()
                .filter_map(|trial| Some(trial.figure(workload)?.seconds));
            let most = so_far.fold(f64::INFINITY, f64::min) / MUCH;
            let alone = self
                .allowed_hopes()
                .map(|hope| (hope.predicted.seconds[workload] * hope.correction, hope));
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
            let left: Vec<usize> = ready.take(count).map(|trial| trial.place).collect();
            let until_s = self
                .bench
                .now()
                .midpoint(self.at(FOR_HALVING))
                .min(self.bench.now() + self.problem.budget_s / 25.0);
            let mut left: Vec<&mut Trial> = self
                .trials
                .iter_mut()
                .filter(|trial| left.contains(&trial.place))
                .collect();
            for _ in 0..8 {
                if left.len() <= FINALISTS
                    || self.bench.now() + left.iter().map(|trial| trial.round_s()).sum::<f64>()
                        > until_s
                {
                    break;
                }
                for trial in &mut left {
                    let within_s = self.end_s - self.bench.now();
                    trial.sample(self.problem, self.bench, Phase::Screen, within_s)?;
                }
                self.bench.end_round();
                left.reverse();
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
            .filter(|trial| standings.time(trial) < best * MUCH);
        let unwarned = near.clone().find(|trial| !standings.is_warned_of(trial));
        let held_back = standings
            .ranked()
            .into_iter()
            .filter(|trial| trial.is_ready() && standings.time(trial) * MUCH < best);
        // If only one can be confirmed, it must be the one that would be chosen.
        let preferred = cheapest
            .into_iter()
            .chain(unwarned.filter(|trial| standings.time(trial) <= best * WORTH_NO_WARNING));
        let first = self
            .trials
            .first()
            .into_iter()
            .chain(preferred)
            .chain(allowed.first().copied())
            .chain(unwarned);
        let mut places: Vec<usize> = Vec::new();
        for trial in first.chain(near.take(FINALISTS)).chain(held_back.take(1)) {
            places.extend((!places.contains(&trial.place)).then_some(trial.place));
        }
        places
    }

    fn confirm(&mut self) -> Result<Vec<usize>> {
        let (mut finalists, left_s) = (self.finalists(), self.end_s - self.bench.now());
        let needs_s = |places: &[usize]| {
            let among = self
                .trials
                .iter()
                .filter(|trial| places.contains(&trial.place));
            among
                .map(|trial| confirm::need_s(self.problem, trial))
                .sum::<f64>()
        };
        // The gain of the best matters more than which of two close ones is the best.
        let is_in_reach = needs_s(&finalists[..finalists.len().min(2)]) < 4.0 * left_s;
        let rounds_s = |places: &[usize]| {
            let among = self
                .trials
                .iter()
                .filter(|trial| places.contains(&trial.place));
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
            .filter(|trial| finalists.contains(&trial.place))
            .collect();
        confirm::confirm(self.problem, self.bench, &mut trials, self.end_s)?;
        Ok(finalists)
    }
}

/// Times the baseline and the most promising of the priced candidates. It has no trial if the reader can read no baseline.
pub(super) fn search<'a>(
    problem: &'a Problem,
    model: &'a Model,
    limits: &'a Limits,
    mut priced: Vec<(Candidate, Predicted)>,
    bench: &'a mut dyn Bench,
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
    let pool = Pool::new(problem, model, priced);
    let mut search = Search {
        problem,
        model,
        limits,
        bench,
        pool,
        trials: Vec::new(),
        entered: 0,
        start_s: 0.0,
        end_s: 0.0,
        trial_s: 0.0,
    };
    for (place, baseline) in baselines.iter().enumerate() {
        if search.trials.is_empty() {
            search.screen(
                (baseline.clone(), model.predict(baseline, EFFORT), 1.0),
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
    if !baseline.is_written_whole() && baseline.seconds_per_byte == 0.0 {
        let (layout, scratch) = (&baseline.candidate.layout, units::size(problem.scratch));
        return Err(Error::invalid(format!(
            "even a few chunks of the baseline, {layout}, do not fit in {scratch} of scratch"
        ))
        .with_fix("raise --max-scratch"));
    }
    search.look_for_the_fastest()?;
    let was_cut_short =
        search.trials.len() < MOST_TRIED_LATE && search.allowed_hopes().next().is_some();
    if problem.follows.is_none() {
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
