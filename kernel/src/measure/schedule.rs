//! Rounds: which cases are sampled, how often, and in which order. It has no clock of its own.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_model::random::Random;
use chunkbench_model::record::{Case, Phase, Run, Sample, Status};
use chunkbench_report::compare;
use chunkbench_report::rank::{self, CaseRef};

use crate::Result;

/// How many of a ranking's entries are confirmed.
const FINALISTS: usize = 8;
const CONFIRM_ROUNDS: u64 = 20;
const GATE_ROUNDS: u64 = 30;
/// The further rounds of a pair that looks slower, where the gate's rounds could not tell.
const DECIDING_ROUNDS: u64 = 60;

/// How far the rounds have got, in seconds.
pub(crate) struct Progress<'a> {
    pub(crate) doing: &'a str,
    pub(crate) done_s: f64,
    pub(crate) left_s: f64,
}

/// What takes the samples.
pub(crate) trait Sampler {
    fn result(&self) -> &Run;

    /// Adds a sample of a case to the result, or warms it up if there is no phase. It gives the
    /// seconds that this took in all.
    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64>;

    fn progress(&mut self, progress: Progress);
    fn end_round(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// Screen, then confirm the best, with fewer rounds for slow cases.
    Rank,
    /// Screen nothing, since a regressed case is the one that would be dropped, and go on with undecided pairs.
    Gate,
    Exactly(u64),
}

impl Policy {
    /// The rounds that are planned for a case, and whether each gets exactly that many.
    pub(crate) fn planned_rounds(self) -> (u64, bool) {
        match self {
            Self::Rank => (screen_rounds(0.0) + CONFIRM_ROUNDS, false),
            Self::Gate => (GATE_ROUNDS, false),
            Self::Exactly(rounds) => (rounds, true),
        }
    }
}

fn screen_rounds(seconds: f64) -> u64 {
    if seconds < 0.1 { 5 } else { 3 }
}

/// The rounds for a case whose sample takes `seconds`. A fast one gets about ten seconds' worth, and at least
/// `for_tiers`, which sorting into tiers needs. A slower one gets at least the 6 that a confidence interval needs,
/// and the slowest get 3.
fn confirm_rounds(seconds: f64, for_tiers: u64) -> u64 {
    match seconds {
        ..3.0 => ((10.0 / seconds) as u64)
            .clamp(8, CONFIRM_ROUNDS)
            .max(for_tiers),
        ..20.0 if for_tiers <= 8 => for_tiers.max(6),
        ..20.0 => 6,
        _ => 3,
    }
}

pub(crate) struct Rounds<'s> {
    sampler: &'s mut dyn Sampler,
    order: Random,
    /// The seconds that each case took the last time.
    cost: BTreeMap<usize, f64>,
    done_s: f64,
}

impl<'s> Rounds<'s> {
    pub(crate) fn new(sampler: &'s mut dyn Sampler) -> Self {
        let taken: usize = sampler
            .result()
            .cases
            .iter()
            .map(|case| case.samples.len())
            .sum();
        let order = Random::new(
            sampler.result().params.seed,
            &format!("order after {taken}"),
        );
        Self {
            sampler,
            order,
            cost: BTreeMap::new(),
            done_s: 0.0,
        }
    }

    /// Measures some cases.
    pub(crate) fn measure(&mut self, cases: &[usize], policy: Policy) -> Result<()> {
        let entries = self.most_entries(cases);
        // Screening may keep a few more than the finalists, and the rounds for twice as many leave room for them.
        let for_tiers = rank::rounds_for_tiers(entries.min(2 * FINALISTS)) as u64;
        let rounds = |seconds| {
            if policy == Policy::Rank {
                confirm_rounds(seconds, for_tiers)
            } else {
                policy.planned_rounds().0
            }
        };
        let mut cases = cases.to_vec();
        self.run(&cases, None, &|_| 1, &rounds)?;
        if policy == Policy::Rank && entries > FINALISTS + 1 {
            let share = (FINALISTS as f64 / cases.len() as f64).sqrt();
            self.run(&cases, Some(Phase::Screen), &screen_rounds, &|seconds| {
                (rounds(seconds) as f64 * share) as u64
            })?;
            cases = finalists(self.sampler.result(), &cases);
        }
        self.run(&cases, Some(Phase::Confirm), &rounds, &|_| 0)?;
        if policy != Policy::Gate {
            return Ok(());
        }
        let undecided = compare::undecided(&excerpt(self.sampler.result(), &cases, Vec::clone));
        let cases = Vec::from_iter(
            undecided
                .as_flattened()
                .iter()
                .map(|&place| cases[place])
                .collect::<BTreeSet<_>>(),
        );
        self.run(&cases, Some(Phase::Confirm), &|_| DECIDING_ROUNDS, &|_| 0)
    }

    /// The entries of the longest ranking that these cases could give.
    fn most_entries(&self, cases: &[usize]) -> usize {
        let run = excerpt(self.sampler.result(), cases, |_| vec![Sample::default()]);
        rank::rank(&[run])
            .iter()
            .map(|ranking| ranking.entries.len())
            .max()
            .unwrap_or(0)
    }

    /// Runs one phase. `rounds` says how many a case of some cost gets, and `later` how many will follow.
    fn run(
        &mut self,
        cases: &[usize],
        phase: Option<Phase>,
        rounds: &dyn Fn(f64) -> u64,
        later: &dyn Fn(f64) -> u64,
    ) -> Result<()> {
        let cost = |this: &Self, case: usize| this.cost.get(&case).copied().unwrap_or(0.0);
        let planned: Vec<(usize, u64)> = cases
            .iter()
            .map(|&case| (case, rounds(cost(self, case))))
            .collect();
        let most = planned.iter().map(|&(_, rounds)| rounds).max().unwrap_or(0);
        let is_live =
            |this: &Self, case: usize| this.sampler.result().cases[case].status == Status::Ok;
        for round in 0..most {
            let mut turns: Vec<usize> = planned
                .iter()
                .filter(|&&(case, rounds)| round < rounds && is_live(self, case))
                .map(|&(case, _)| case)
                .collect();
            if turns.is_empty() {
                break;
            }
            self.order.shuffle(&mut turns);
            let doing = match phase {
                None => "warming up".to_owned(),
                Some(Phase::Screen) => format!("screening, round {} of {most}", round + 1),
                Some(Phase::Confirm) => format!("round {} of {most}", round + 1),
            };
            let ahead = |&(case, rounds): &(usize, u64)| {
                cost(self, case) * (rounds.saturating_sub(round) + later(cost(self, case))) as f64
            };
            let mut left_s: f64 = planned
                .iter()
                .filter(|&&(case, _)| is_live(self, case))
                .map(ahead)
                .sum();
            for (turn, &case) in turns.iter().enumerate() {
                // While warming up, the cases so far stand for those to come.
                let guess = if phase.is_none() && turn > 0 {
                    turns.len() as f64 / turn as f64
                } else {
                    1.0
                };
                self.sampler.progress(Progress {
                    doing: &doing,
                    done_s: self.done_s,
                    left_s: left_s * guess,
                });
                if is_live(self, case) {
                    let seconds = self.sampler.sample(case, phase)?;
                    left_s = if phase.is_none() {
                        left_s + seconds * later(seconds) as f64
                    } else {
                        (left_s - cost(self, case)).max(0.0)
                    };
                    self.done_s += seconds;
                    self.cost.insert(case, seconds);
                }
            }
            if phase.is_some() {
                self.sampler.end_round();
            }
        }
        Ok(())
    }
}

/// A run of only these cases, each with the samples that `samples` makes of its own. A grid may run
/// in thousands of batches, so none of them may copy or rank the whole run.
fn excerpt(run: &Run, cases: &[usize], samples: impl Fn(&Vec<Sample>) -> Vec<Sample>) -> Run {
    let case = |&case: &usize| Case {
        samples: samples(&run.cases[case].samples),
        ..run.cases[case].clone()
    };
    Run {
        run_id: run.run_id.clone(),
        baseline: run.baseline.clone(),
        params: run.params.clone(),
        data: run.data.clone(),
        cases: cases.iter().map(case).collect(),
        ..Run::default()
    }
}

/// Of these screened cases, those among the best of a ranking, and what they are compared with.
fn finalists(run: &Run, cases: &[usize]) -> Vec<usize> {
    // An earlier batch may have confirmed the baseline, but only screening rounds compare here.
    let screening = |samples: &Vec<Sample>| {
        samples
            .iter()
            .filter(|sample| sample.phase == Phase::Screen)
            .cloned()
            .collect()
    };
    let runs = [excerpt(run, cases, screening)];
    let mut kept = BTreeSet::new();
    for ranking in rank::rank(&runs) {
        let best = &ranking.entries[..FINALISTS.min(ranking.entries.len())];
        // Other read chunks are judged against the default ones on the same layout.
        let is_yardstick = |case: &Case| {
            case.read_chunks == "default"
                && best.iter().any(|entry| entry.case().layout == case.layout)
        };
        let others = ranking
            .entries
            .iter()
            .filter(|entry| entry.baseline || is_yardstick(entry.case()));
        kept.extend(
            best.iter()
                .chain(others)
                .flat_map(|entry| &entry.cases)
                .map(|&CaseRef { index, .. }| cases[index]),
        );
    }
    kept.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use chunkbench_model::record::{LayoutText, Sample};

    use super::*;

    /// Each case takes its own times in turn, on a fake clock.
    struct Fake {
        run: Run,
        times: Vec<Vec<f64>>,
        round: u32,
        calls: Vec<usize>,
    }

    impl Sampler for Fake {
        fn result(&self) -> &Run {
            &self.run
        }

        fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
            let elapsed_s = self.times[case][self.round as usize % self.times[case].len()];
            let sample = phase.map(|phase| Sample {
                round: self.round,
                phase,
                elapsed_s,
                ..Sample::default()
            });
            self.run.cases[case].samples.extend(sample);
            self.calls.push(case);
            Ok(elapsed_s)
        }

        fn progress(&mut self, _: Progress) {}

        fn end_round(&mut self) {
            self.round += 1;
        }
    }

    fn measure(times: &[f64], policy: Policy) -> Fake {
        measure_against(
            "",
            &times.iter().map(|&time| vec![time]).collect::<Vec<_>>(),
            policy,
        )
    }

    fn fake(base: &str, times: &[Vec<f64>]) -> Fake {
        let case = |index: usize| Case {
            layout: LayoutText {
                chunks: index.to_string(),
                ..LayoutText::default()
            }
            .into(),
            ..Case::default()
        };
        let run = Run {
            cases: (0..times.len()).map(case).collect(),
            baseline: base.into(),
            ..Run::default()
        };
        Fake {
            run,
            times: times.to_vec(),
            round: 0,
            calls: Vec::new(),
        }
    }

    fn measure_against(base: &str, times: &[Vec<f64>], policy: Policy) -> Fake {
        let mut fake = fake(base, times);
        Rounds::new(&mut fake)
            .measure(&(0..times.len()).collect::<Vec<_>>(), policy)
            .unwrap();
        fake
    }

    fn counts(fake: &Fake, phase: Phase) -> Vec<usize> {
        fake.run
            .cases
            .iter()
            .map(|case| {
                case.samples
                    .iter()
                    .filter(|sample| sample.phase == phase)
                    .count()
            })
            .collect()
    }

    #[test]
    fn the_best_and_the_baseline_are_confirmed_on_fresh_rounds() {
        let times: Vec<f64> = (1..=12)
            .rev()
            .map(|time| f64::from(time) / 1000.0)
            .collect();
        let fake = measure(&times, Policy::Rank);
        assert_eq!(counts(&fake, Phase::Screen), [5; 12]);
        assert_eq!(
            counts(&fake, Phase::Confirm),
            [20, 0, 0, 0, 20, 20, 20, 20, 20, 20, 20, 20]
        );
    }

    #[test]
    fn a_later_batch_finds_its_own_finalists_and_undecided_pairs() {
        let batch = |base, times: &[Vec<f64>], cases: &[usize], policy| {
            let mut fake = fake(base, times);
            Rounds::new(&mut fake).measure(cases, policy).unwrap();
            counts(&fake, Phase::Confirm)
        };
        let times: Vec<Vec<f64>> = (1..=14)
            .rev()
            .map(|time| vec![f64::from(time) / 1000.0])
            .collect();
        let cases: Vec<usize> = [0].into_iter().chain(3..14).collect();
        assert_eq!(
            batch("", &times, &cases, Policy::Rank),
            [20, 0, 0, 0, 0, 0, 20, 20, 20, 20, 20, 20, 20, 20]
        );
        let times = [vec![1.0], vec![1.0], vec![1.0], vec![1.5, 1.5, 0.9]];
        assert_eq!(
            batch("chunks=0", &times, &[0, 2, 3], Policy::Gate),
            [90, 0, 30, 90]
        );
    }

    #[test]
    fn slow_cases_get_fewer_rounds() {
        assert_eq!(
            counts(
                &measure(&[0.1, 1.0, 5.0, 60.0], Policy::Rank),
                Phase::Confirm
            ),
            [20, 10, 8, 3]
        );
        assert_eq!(
            counts(&measure(&[5.0; 2], Policy::Rank), Phase::Confirm),
            [6; 2]
        );
    }

    #[test]
    fn slow_cases_still_get_tiers() {
        for cases in 2..=30 {
            let times: Vec<f64> = (0..cases).map(|case| 2.9 * 0.96f64.powi(case)).collect();
            let runs = [measure(&times, Policy::Rank).run];
            let entries = rank::rank(&runs).remove(0).entries;
            assert!(
                entries
                    .iter()
                    .all(|entry| entry.tier.is_some() != entry.screened_out),
                "{cases}"
            );
            assert!(
                entries[0].times.len()
                    >= rank::rounds_for_tiers(entries.iter().filter(|e| !e.screened_out).count())
            );
        }
    }

    #[test]
    fn a_gate_screens_nothing() {
        assert_eq!(
            counts(&measure(&[1.0; 12], Policy::Gate), Phase::Confirm),
            [30; 12]
        );
    }

    #[test]
    fn only_a_pair_that_is_slower_but_undecided_gets_more_rounds() {
        // The third is slower in 2 rounds of 3, which suggests a change. The last is in 3 of 5, which does not.
        let times = [
            vec![1.0],
            vec![1.5],
            vec![1.5, 1.5, 0.9],
            vec![1.05],
            vec![1.5, 1.5, 1.5, 0.9, 0.9],
        ];
        assert_eq!(
            counts(
                &measure_against("chunks=0", &times, Policy::Gate),
                Phase::Confirm
            ),
            [90, 30, 90, 30, 30]
        );
        assert_eq!(
            counts(
                &measure_against("chunks=0", &times, Policy::Exactly(30)),
                Phase::Confirm
            ),
            [30; 5]
        );
    }

    #[test]
    fn each_round_has_every_case_once_in_a_new_order() {
        let fake = measure(&[1.0; 6], Policy::Exactly(4));
        let rounds: BTreeSet<&[usize]> = fake.calls.chunks(6).collect();
        assert_eq!(rounds.len(), 5, "a warm-up and four rounds, no two alike");
        assert!(
            rounds
                .iter()
                .all(|round| round.iter().collect::<BTreeSet<_>>().len() == 6)
        );
    }
}
