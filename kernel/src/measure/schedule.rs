//! Decides how many rounds each case of a grid gets.
//!
//! Every case is warmed up first. If there are many, a few **screening** rounds pick the finalists,
//! and only those get the **confirming** rounds that the ranking rests on. There is no clock here:
//! the [`Sampler`] says how long each sample took.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. A **round** is one sample of every case.
//!
//! A **grid** is all combinations of the given settings. A **ranking** orders comparable cases by
//! their times, and sorts them into **tiers** whose members cannot be told apart. A **regression
//! gate** checks whether a case is slower than its **baseline**, and the two form a **pair**.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_model::random::Random;
use chunkbench_model::record::{Case, Phase, Run, Sample, Status};
use chunkbench_report::compare;
use chunkbench_report::rank::{self, CaseRef};

use super::report::Event;
use super::rounds::{Schedule, run_rounds};
use crate::Result;

/// How many of a ranking's entries get confirming rounds.
const FINALISTS: usize = 8;
/// The confirming rounds of a fast case.
const CONFIRM_ROUNDS: u64 = 20;
/// The rounds of every case in a regression gate.
const GATE_ROUNDS: u64 = 30;
/// The further rounds of a pair that looks slower, where the gate's rounds could not tell.
const DECIDING_ROUNDS: u64 = 60;

/// Takes the samples of a grid's cases: a session, or a fake in the tests.
pub(crate) trait Sampler {
    /// The result so far.
    fn result(&self) -> &Run;

    /// Adds a sample of a case to the result, or warms the case up if there is no phase. Returns
    /// the seconds that this took in all.
    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64>;

    /// Tells the user how far the rounds have got.
    fn emit(&mut self, event: Event);

    fn end_round(&mut self);
}

/// How the number of rounds is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// Screen, then confirm the best, with fewer rounds for slow cases.
    Rank,
    /// For a regression gate. Screen nothing, since a regressed case is the one that would be
    /// dropped, and give more rounds to pairs that are still undecided.
    Gate,
    /// This many rounds for every case.
    Exactly(u64),
}

impl Policy {
    /// The rounds that are planned for a fast case.
    pub(crate) fn planned_rounds(self) -> u64 {
        match self {
            Self::Rank => screen_rounds(0.0) + CONFIRM_ROUNDS,
            Self::Gate => GATE_ROUNDS,
            Self::Exactly(rounds) => rounds,
        }
    }
}

/// The screening rounds for a case whose sample takes `seconds`.
fn screen_rounds(seconds: f64) -> u64 {
    if seconds < 0.1 { 5 } else { 3 }
}

/// The confirming rounds for a case whose sample takes `seconds`. A fast case gets about ten
/// seconds' worth, and at least `min_for_tiers`, which sorting into tiers needs. A slower case gets at
/// least the 6 that a confidence interval needs, and the slowest get 3.
fn confirm_rounds(seconds: f64, min_for_tiers: u64) -> u64 {
    match seconds {
        ..3.0 => ((10.0 / seconds) as u64)
            .clamp(8, CONFIRM_ROUNDS)
            .max(min_for_tiers),
        ..20.0 if min_for_tiers <= 8 => min_for_tiers.max(6),
        ..20.0 => 6,
        _ => 3,
    }
}

/// Warms up, screens and confirms these cases.
pub(super) fn measure_cases(
    sampler: &mut dyn Sampler,
    cases: &[usize],
    policy: Policy,
) -> Result<()> {
    let result = sampler.result();
    let samples_so_far: usize = result.cases.iter().map(|case| case.samples.len()).sum();
    let mut order = Random::new(result.params.seed, &format!("order after {samples_so_far}"));

    // With one made-up sample for each case, ranking shows how long the longest ranking will be.
    let rankings = [run_of_cases(result, cases, |_| vec![Sample::default()])];
    let rankings = rank::rank(&rankings);
    let entries = rankings
        .iter()
        .map(|ranking| ranking.entries.len())
        .max()
        .unwrap_or(0);
    // Screening may keep a few more than the finalists, so the rounds are those for twice as many.
    let min_for_tiers = rank::rounds_for_tiers(entries.min(2 * FINALISTS)) as u64;
    let confirming = |seconds| match policy {
        Policy::Rank => confirm_rounds(seconds, min_for_tiers),
        _ => policy.planned_rounds(),
    };
    let finalist_share = (FINALISTS as f64 / cases.len() as f64).sqrt();
    let expected_confirming = |seconds| (confirming(seconds) as f64 * finalist_share) as u64;

    let mut schedule = GridSchedule {
        sampler,
        last_sample_s: BTreeMap::new(),
        done_s: 0.0,
        phase: None,
        planned: Vec::new(),
        later_rounds: &confirming,
        doing: String::new(),
        left_s: 0.0,
        round_size: 0,
        sampled_in_round: 0,
    };
    let mut cases = cases.to_vec();
    schedule.run_phase(&cases, None, &|_| 1, &mut order)?;
    if policy == Policy::Rank && entries > FINALISTS + 1 {
        schedule.later_rounds = &expected_confirming;
        schedule.run_phase(&cases, Some(Phase::Screen), &screen_rounds, &mut order)?;
        cases = finalists(schedule.sampler.result(), &cases);
    }
    schedule.later_rounds = &|_| 0;
    schedule.run_phase(&cases, Some(Phase::Confirm), &confirming, &mut order)?;
    if policy != Policy::Gate {
        return Ok(());
    }
    let pairs = compare::undecided(&run_of_cases(schedule.sampler.result(), &cases, Vec::clone));
    let undecided: BTreeSet<usize> = pairs
        .as_flattened()
        .iter()
        .map(|&index| cases[index])
        .collect();
    let undecided = Vec::from_iter(undecided);
    schedule.run_phase(
        &undecided,
        Some(Phase::Confirm),
        &|_| DECIDING_ROUNDS,
        &mut order,
    )
}

/// Gives each case its planned rounds, one phase after another, and estimates the time left.
struct GridSchedule<'a> {
    sampler: &'a mut dyn Sampler,
    /// The seconds that each case took the last time.
    last_sample_s: BTreeMap<usize, f64>,
    /// The seconds that all samples so far took.
    done_s: f64,
    /// The current phase, or `None` for the warm-up.
    phase: Option<Phase>,
    /// Each case of this phase, with its number of rounds.
    planned: Vec<(usize, u64)>,
    /// The rounds expected after this phase, for a case whose sample takes so many seconds.
    later_rounds: &'a dyn Fn(f64) -> u64,
    /// The current round in words.
    doing: String,
    /// An estimate of the seconds to come.
    left_s: f64,
    round_size: usize,
    sampled_in_round: usize,
}

impl GridSchedule<'_> {
    /// Runs all rounds of one phase, or the warm-up if `phase` is `None`. `rounds` maps the seconds
    /// of a case's last sample to its number of rounds.
    fn run_phase(
        &mut self,
        cases: &[usize],
        phase: Option<Phase>,
        rounds: &dyn Fn(f64) -> u64,
        order: &mut Random,
    ) -> Result<()> {
        self.phase = phase;
        self.planned = cases
            .iter()
            .map(|&case| (case, rounds(self.sample_s(case))))
            .collect();
        run_rounds(self, order)
    }

    /// Returns the seconds of a case's last sample, or 0 if it has none.
    fn sample_s(&self, case: usize) -> f64 {
        self.last_sample_s.get(&case).copied().unwrap_or(0.0)
    }

    /// Whether a case has neither failed nor been skipped.
    fn is_live(&self, case: usize) -> bool {
        self.sampler.result().cases[case].status == Status::Ok
    }
}

impl Schedule for GridSchedule<'_> {
    fn begin_round(&mut self, round: u64) -> Vec<usize> {
        let mut cases = Vec::new();
        self.left_s = 0.0;
        for &(case, rounds) in &self.planned {
            if !self.is_live(case) {
                continue;
            }
            if round < rounds {
                cases.push(case);
            }
            let sample_s = self.sample_s(case);
            let rounds_left = rounds.saturating_sub(round) + (self.later_rounds)(sample_s);
            self.left_s += sample_s * rounds_left as f64;
        }
        let most = self
            .planned
            .iter()
            .map(|&(_, rounds)| rounds)
            .max()
            .unwrap_or(0);
        self.doing = match self.phase {
            None => "warming up".to_owned(),
            Some(Phase::Screen) => format!("screening, round {} of {most}", round + 1),
            Some(Phase::Confirm) => format!("round {} of {most}", round + 1),
        };
        self.round_size = cases.len();
        self.sampled_in_round = 0;
        cases
    }

    fn sample(&mut self, case: usize) -> Result<()> {
        let mut left_s = self.left_s;
        // While warming up, the cases so far stand for those to come.
        if self.phase.is_none() && self.sampled_in_round > 0 {
            left_s *= self.round_size as f64 / self.sampled_in_round as f64;
        }
        self.sampled_in_round += 1;
        self.sampler.emit(Event::Measuring {
            doing: &self.doing,
            done_s: self.done_s,
            left_s,
        });
        // A store that failed earlier in this round has ended all of its cases.
        if !self.is_live(case) {
            return Ok(());
        }
        let seconds = self.sampler.sample(case, self.phase)?;
        if self.phase.is_none() {
            self.left_s += seconds * (self.later_rounds)(seconds) as f64;
        } else {
            self.left_s = (self.left_s - self.sample_s(case)).max(0.0);
        }
        self.done_s += seconds;
        self.last_sample_s.insert(case, seconds);
        Ok(())
    }

    fn end_round(&mut self) {
        if self.phase.is_some() {
            self.sampler.end_round();
        }
    }
}

/// Copies only these cases into a new run, for ranking. `samples` gets a case's samples and returns
/// those for its copy. The whole run is not copied, since a grid may be measured in thousands of
/// batches.
fn run_of_cases(run: &Run, cases: &[usize], samples: impl Fn(&Vec<Sample>) -> Vec<Sample>) -> Run {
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

/// The screened cases that are among the best of a ranking, and the cases that those are compared
/// with.
fn finalists(run: &Run, cases: &[usize]) -> Vec<usize> {
    // An earlier batch may have confirmed the baseline, but only screening rounds compare here.
    let screening = |samples: &Vec<Sample>| {
        samples
            .iter()
            .filter(|sample| sample.phase == Phase::Screen)
            .cloned()
            .collect()
    };
    let runs = [run_of_cases(run, cases, screening)];
    let mut kept = BTreeSet::new();
    for ranking in rank::rank(&runs) {
        let best = &ranking.entries[..FINALISTS.min(ranking.entries.len())];
        // Other read chunks are judged against the default ones on the same layout.
        let is_reference = |case: &Case| {
            case.read_chunks == "default"
                && best.iter().any(|entry| entry.case().layout == case.layout)
        };
        let others = ranking
            .entries
            .iter()
            .filter(|entry| entry.baseline || is_reference(entry.case()));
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

        fn emit(&mut self, _: Event) {}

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
        measure_cases(&mut fake, &(0..times.len()).collect::<Vec<_>>(), policy).unwrap();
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
            measure_cases(&mut fake, cases, policy).unwrap();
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
        // The third is slower in 2 rounds of 3, which suggests a change. The last is in 3 of 5,
        // which does not.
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
