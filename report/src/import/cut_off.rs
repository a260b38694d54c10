//! Noticing that a CSV ends early although its last line is whole.

use crate::columns::row_count;
use crate::rank::{group, is_ranked};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Phase, Run, State};

/// The rounds that a gate gives each case, of which some then get more.
const GATE_ROUNDS: usize = 30;
/// The rounds that a run gives a case unless it is slow.
const USUAL_ROUNDS: usize = 20;
/// A case of our own readers whose samples take fewer seconds is never so slow.
const QUICK: f64 = 0.05;

/// Whether a run lacks rows. `stated` is the column `run_rows`. The script's files and our older
/// ones have none, so there the last case is held against the others.
pub(super) fn lacks_rows(run: &Run, stated: Option<u64>) -> bool {
    match stated {
        Some(rows) => row_count(run) < rows,
        // Only a finished grid is regular enough, and `tune` has none.
        None => {
            run.state == State::Complete
                && run.advice.is_none()
                && (lacks_workloads(run) || lacks_rounds(run))
        }
    }
}

fn lacks_workloads(run: &Run) -> bool {
    let others = || Axis::all().filter(|axis| *axis != Axis::Workload);
    let choices = group(&run.cases, |&case| {
        others().map(|axis| axis.of(case)).collect::<Vec<_>>()
    });
    choices.split_last().is_some_and(|(last, rest)| {
        !rest.is_empty() && rest.iter().all(|other| other.len() > last.len())
    })
}

fn lacks_rounds(run: &Run) -> bool {
    let Some((last, rest)) = run.cases.split_last().filter(|(last, _)| is_ranked(last)) else {
        return false;
    };
    let rounds = |case: &Case| {
        case.samples
            .iter()
            .filter(|sample| sample.phase == Phase::Confirm)
            .count()
    };
    let usual = rest
        .iter()
        .filter(|case| is_ranked(case))
        .map(rounds)
        .filter(|&rounds| rounds > 0)
        .min()
        .unwrap_or(0);
    let may_be_slow = !last.python.is_empty()
        || last
            .samples
            .iter()
            .any(|sample| sample.elapsed_s + sample.open_s.unwrap_or(0.0) >= QUICK);
    match rounds(last) {
        // It was dropped after screening, or was not among a gate's undecided pairs.
        0 | GATE_ROUNDS => false,
        3 | 6 | 8.. if may_be_slow && usual <= USUAL_ROUNDS && !run.unpaired => false,
        rounds => rounds < usual,
    }
}
