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
//!
//! The **finalists** are the fastest cases of the screening rounds. An **entry** is one row of a
//! ranking, which may stand for several cases, such as one layout on several workloads. A **batch**
//! is as many layouts as fit in the store at once.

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
/// The further rounds for a pair whose case looks slower than its baseline, when the gate's rounds
/// were too few to be sure.
const DECIDING_ROUNDS: u64 = 60;

/// Takes the samples of a grid's cases. The real one runs the readers, and the tests use a fake.
pub(crate) trait Sampler {
    /// The result so far.
    fn result(&self) -> &Run;

    /// Adds a sample of a case to the result, or warms the case up if `phase` is `None`. Returns
    /// the seconds that a further sample can be expected to take, with all work around the timed
    /// read.
    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64>;

    /// Tells the user how far the rounds have got.
    fn emit(&mut self, event: Event);

    /// Marks the end of a round, so that later samples get the next round's number.
    fn end_round(&mut self);
}

/// How the number of rounds is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    /// Screen, then confirm the best, with fewer rounds for slow cases.
    Rank,
    /// For a regression gate. There is no screening: it drops slow cases, and those are what a gate
    /// looks for. Pairs that are still undecided at the end get more rounds.
    Gate,
    /// This many rounds for every case.
    Exactly(u64),
}

impl Policy {
    /// Returns the policy for a run with these `--repeats`, if it has any.
    pub(crate) fn of(exact_rounds: Option<u64>, has_baseline: bool) -> Self {
        match exact_rounds {
            Some(rounds) => Self::Exactly(rounds),
            None if has_baseline => Self::Gate,
            None => Self::Rank,
        }
    }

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

/// Returns the number of confirming rounds for a case whose sample takes `seconds`. `min_for_tiers`
/// is the number of rounds that sorting into tiers needs.
///
/// - Under 3 s: as many as fit in ten seconds, from 8 to 20, but at least `min_for_tiers`.
/// - Under 20 s: the 6 that a confidence interval needs, or up to 8 if that allows tiers.
/// - Slower: 3.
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

/// Takes all samples of these cases: the warm-up, screening if `policy` and their number call for
/// it, the confirming rounds, and in a gate the further rounds of undecided pairs.
pub(super) fn measure_cases(
    sampler: &mut dyn Sampler,
    cases: &[usize],
    policy: Policy,
) -> Result<()> {
    let result = sampler.result();
    // The count goes into the seed, so that each batch gets its own random order.
    let samples_so_far: usize = result.cases.iter().map(|case| case.samples.len()).sum();
    let mut order = Random::new(result.params.seed, &format!("order after {samples_so_far}"));

    // Screening depends on how many entries the longest ranking will have. Nothing is timed yet, so
    // to find that out, the cases are ranked with one placeholder sample each.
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
    // A rough guess at a case's chance to be confirmed. It serves only to estimate the time left.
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
    // The warm-up is one round.
    schedule.run_phase(&cases, None, &|_| 1, &mut order)?;
    // Screening pays only if it can drop something: the finalists and the baseline always stay.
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
    /// Maps the seconds of a case's sample to the rounds that the case is expected to get after
    /// this phase. It serves only to estimate the time left.
    later_rounds: &'a dyn Fn(f64) -> u64,
    /// The current round for the progress line, such as `round 3 of 20`.
    doing: String,
    /// An estimate of the seconds to come.
    left_s: f64,
    /// How many cases the current round has.
    round_size: usize,
    /// How many of the current round's cases have had their turn.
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
        // During the warm-up, only the cases that have run have a known time. The estimate is
        // scaled up as if the others took as long.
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

/// Returns the cases that go on to the confirming rounds: the fastest of each ranking by their
/// screening samples, and the cases that the report compares those with, such as the baseline.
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
        // Read chunks are the blocks that one task of a reader reads. The report compares a
        // finalist's read chunks with the default read chunks on the same layout, so the case with
        // the defaults must be confirmed too.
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
