//! Timing a few trials on fresh rounds, on as much of the array and of each workload as the time allows.

use chunkbench_model::random::Random;
use chunkbench_model::record::Phase;

use super::bench::Bench;
use super::problem::Problem;
use super::trial::{Allowance, Trial, fair_shares};
use crate::Result;

/// A whole workload that is timed this often says more than parts of it that are timed more often.
const LEAST_ROUNDS: f64 = 3.0;
const MOST_ROUNDS: u64 = 25;
/// The share of the time that goes into the plan. The rest is for what takes longer than expected.
const PLANNED: f64 = 0.85;
/// Of the time of a trial that cannot be timed whole, the share for writing more of it.
const FOR_WRITING: f64 = 0.3;
/// A trial's first round may end this long after the time is up.
const GRACE_S: f64 = 1.0;

/// The seconds that writing all of a trial would take. A whole array is made in large slabs, which is
/// cheaper for each byte than scattered chunks were.
fn writing_s(problem: &Problem, trial: &Trial) -> f64 {
    let bytes = if trial.is_written_whole() { 0 } else { problem.bytes(trial.candidate.layout.encoding) };
    0.7 * bytes as f64 * trial.seconds_per_byte
}

/// Gives each trial as much to read as its share of the time until `end_s` allows.
fn grow(problem: &Problem, bench: &mut dyn Bench, trials: &mut [&mut Trial], end_s: f64) -> Result<()> {
    let reading_s = |trial: &Trial| trial.whole_ready_s() + LEAST_ROUNDS * trial.whole_round_s();
    let room = problem.scratch as f64 / (trials.len() as f64 + 0.5);
    let mut reserved_s = 0.0;
    trials.sort_by(|a, b| (writing_s(problem, a) + reading_s(a)).total_cmp(&(writing_s(problem, b) + reading_s(b))));
    for first in 0..trials.len() {
        let needs: Vec<f64> =
            trials[first..].iter().map(|trial| writing_s(problem, trial) + reading_s(trial)).collect();
        let (left_s, trial) = (end_s - bench.now() - reserved_s, &mut *trials[first]);
        let share_s = fair_shares(&needs, PLANNED * left_s)[0];
        let (bytes, round_s) = if share_s >= needs[0] {
            (f64::INFINITY, f64::INFINITY)
        } else {
            let [for_writing, _] =
                fair_shares(&[writing_s(problem, trial) / FOR_WRITING, reading_s(trial)], share_s)[..]
            else {
                unreachable!("there is a share for each need")
            };
            let for_writing = for_writing.max(share_s - reading_s(trial)).min(writing_s(problem, trial));
            let bytes = if for_writing >= writing_s(problem, trial) {
                f64::INFINITY
            } else {
                for_writing / trial.seconds_per_byte
            };
            // A sample of two parts takes a third longer than the large one alone.
            (bytes, 0.75 * trial.whole_round_s() * (share_s - for_writing) / reading_s(trial))
        };
        if round_s >= trial.round_s() {
            let within_s = left_s.max(GRACE_S);
            let allowance =
                Allowance { round_s, bytes, chunks: f64::INFINITY, room, read_within_s: within_s / 2.0, within_s };
            trial.prepare(problem, bench, allowance)?;
        }
        reserved_s += LEAST_ROUNDS * trial.round_s();
    }
    Ok(())
}

/// Times these trials until `end_s`. Where one is too slow for as many rounds as the others, its rounds are spread among theirs.
pub(super) fn confirm(problem: &Problem, bench: &mut dyn Bench, trials: &mut [&mut Trial], end_s: f64) -> Result<()> {
    grow(problem, bench, trials, end_s)?;
    let asked = if problem.spec.run.quick { Some(1) } else { problem.spec.run.repeats };
    let (all, mut order) =
        (asked.unwrap_or(MOST_ROUNDS), Random::new(problem.spec.workloads.params.seed, "confirming"));
    let mut taken = vec![0; trials.len()];
    for round in 0..all {
        let needs: Vec<f64> = trials.iter().map(|trial| trial.round_s() * (all - round) as f64).collect();
        let shares = fair_shares(&needs, end_s - bench.now());
        let mut turns: Vec<usize> = (0..trials.len()).collect();
        order.shuffle(&mut turns);
        for place in turns {
            let (trial, left_s) = (&mut *trials[place], end_s - bench.now());
            let planned = taken[place] + (shares[place] / trial.round_s().max(1e-9)).min((all - round) as f64) as u64;
            let is_due = shares[place] >= needs[place] || taken[place] * all < (round + 1) * planned;
            if asked.is_some() {
                trial.sample(problem, bench, Phase::Confirm, f64::INFINITY)?;
            } else if (is_due && trial.round_s() < left_s) || (round == 0 && trial.round_s() < left_s + GRACE_S) {
                trial.sample(problem, bench, Phase::Confirm, left_s.max(0.0) + 1.5 * GRACE_S)?;
                taken[place] += 1;
            }
        }
        bench.end_round();
    }
    Ok(())
}
