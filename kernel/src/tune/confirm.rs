//! Timing a few trials on fresh rounds, on as much of the array and of each workload as the time allows.

use chunkbench_model::random::Random;
use chunkbench_model::record::Phase;

use super::bench::Bench;
use super::problem::Problem;
use super::trial::{Allowance, Trial, fair_shares};
use crate::Result;

/// The rounds that are planned for a trial: as many as take this long, but from one to three. A whole
/// workload that is timed seldom says more than parts of it that are timed often.
const ROUNDS_S: f64 = 2.0;
/// The rounds end after this many if no time is less sure than this, as a logarithm, and otherwise after the most.
const ENOUGH_ROUNDS: u64 = 20;
const SURE_ENOUGH: f64 = 0.04;
const MOST_ROUNDS: u64 = 80;
/// The share of the time that goes into the plan. The rest is for what takes longer than expected.
const PLANNED: f64 = 0.85;
/// A trial that cannot be timed whole is still written whole if that takes at most this share of its time.
const FOR_WRITING: f64 = 0.3;
/// A sample of two parts takes this much longer than the large one alone.
const WITH_SMALL_PART: f64 = 4.0 / 3.0;
/// A trial's first round may end this long after the time is up.
const GRACE_S: f64 = 1.0;

fn planned_rounds(round_s: f64) -> f64 {
    (ROUNDS_S / round_s).clamp(1.0, 3.0).round()
}

/// The seconds that checking and timing every workload of a trial whole would take.
fn reading_s(problem: &Problem, trial: &Trial) -> f64 {
    trial.whole_check_s(problem) + planned_rounds(trial.whole_round_s()) * trial.whole_round_s()
}

/// The same with writing all of its layout.
pub(super) fn need_s(problem: &Problem, trial: &Trial) -> f64 {
    trial.whole_write_s + reading_s(problem, trial)
}

/// The bytes to write and the seconds of a round with which a trial takes about this long.
fn affordable(problem: &Problem, trial: &Trial, share_s: f64) -> (f64, f64) {
    let (all_bytes, round_s) = (
        problem.bytes(trial.candidate.layout.encoding) as f64,
        trial.whole_round_s(),
    );
    let in_parts_s = trial.whole_check_s(problem) + 2.0 * WITH_SMALL_PART * round_s;
    if share_s >= need_s(problem, trial) {
        return (f64::INFINITY, f64::INFINITY);
    } else if trial.whole_write_s <= FOR_WRITING * share_s && reading_s(problem, trial) > share_s {
        return (
            f64::INFINITY,
            round_s * (share_s - trial.whole_write_s) / in_parts_s,
        );
    }
    // Only the chunks that are read are written. Each workload may need most of those.
    let read_bytes = trial.whole_read_bytes().min(all_bytes);
    let writing_s = (read_bytes * trial.seconds_per_byte).min(trial.whole_write_s);
    let bytes =
        |share: f64| (share * read_bytes * problem.reads.len() as f64 * 1.2).min(0.99 * all_bytes);
    if reading_s(problem, trial)
        + if trial.is_timed_whole() {
            0.0
        } else {
            writing_s
        }
        <= share_s
    {
        return (bytes(1.0), f64::INFINITY);
    }
    let share = share_s / (writing_s + in_parts_s);
    (bytes(share), share * round_s)
}

/// Gives each trial as much to read as its share of the time until `end_s` allows.
fn grow(
    problem: &Problem,
    bench: &mut dyn Bench,
    trials: &mut [&mut Trial],
    end_s: f64,
) -> Result<()> {
    let (room, mut reserved_s) = (problem.scratch as f64 / (trials.len() as f64 + 0.5), 0.0);
    // What cannot have all that it needs comes last, and gets what the others have left.
    let least_s = |trial: &Trial| {
        if trial.is_timed_whole() {
            reading_s(problem, trial)
        } else {
            need_s(problem, trial)
        }
    };
    trials.sort_by(|a, b| least_s(a).total_cmp(&least_s(b)));
    for first in 0..trials.len() {
        let needs: Vec<f64> = trials[first..]
            .iter()
            .map(|trial| need_s(problem, trial))
            .collect();
        let (left_s, trial) = (end_s - bench.now() - reserved_s, &mut *trials[first]);
        let (bytes, round_s) = affordable(problem, trial, fair_shares(&needs, PLANNED * left_s)[0]);
        if round_s >= trial.round_s() {
            let within_s = left_s.max(GRACE_S);
            trial.prepare(
                problem,
                bench,
                Allowance {
                    round_s,
                    bytes,
                    chunks: f64::INFINITY,
                    room,
                    read_within_s: None,
                    within_s,
                },
            )?;
        }
        reserved_s += planned_rounds(trial.round_s()) * trial.round_s();
    }
    Ok(())
}

/// Times these trials until `end_s`. Where one is too slow for as many rounds as the others, its rounds are spread among theirs.
pub(super) fn confirm(
    problem: &Problem,
    bench: &mut dyn Bench,
    trials: &mut [&mut Trial],
    end_s: f64,
) -> Result<()> {
    grow(problem, bench, trials, end_s)?;
    let asked = if problem.spec.run.quick {
        Some(1)
    } else {
        problem.spec.run.repeats
    };
    let (all, mut order) = (
        asked.unwrap_or(MOST_ROUNDS),
        Random::new(problem.spec.workloads.params.seed, "confirming"),
    );
    let mut taken = vec![0; trials.len()];
    for round in 0..all {
        let needs: Vec<f64> = trials
            .iter()
            .map(|trial| trial.round_s() * (all - round) as f64)
            .collect();
        let shares = fair_shares(&needs, end_s - bench.now());
        let mut turns: Vec<usize> = (0..trials.len()).collect();
        order.shuffle(&mut turns);
        for place in turns {
            let (trial, left_s) = (&mut *trials[place], end_s - bench.now());
            let planned = taken[place]
                + (shares[place] / trial.round_s().max(1e-9)).min((all - round) as f64) as u64;
            let is_due =
                shares[place] >= needs[place] || taken[place] * all < (round + 1) * planned;
            if asked.is_some() {
                trial.sample(problem, bench, Phase::Confirm, f64::INFINITY)?;
            } else if (is_due && trial.round_s() < left_s)
                || (round == 0 && trial.round_s() < left_s + GRACE_S)
            {
                trial.sample(
                    problem,
                    bench,
                    Phase::Confirm,
                    left_s.max(0.0) + 1.5 * GRACE_S,
                )?;
                taken[place] += 1;
            }
        }
        bench.end_round();
        let is_done = |(trial, taken): (&&mut Trial, &u64)| {
            *taken >= ENOUGH_ROUNDS && trial.noise() < SURE_ENOUGH
        };
        if trials.iter().zip(&taken).all(is_done) {
            break;
        }
    }
    Ok(())
}
