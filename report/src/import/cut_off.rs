//! Notices that a results CSV has lost rows, although its last line is whole.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *round* times every case once. The first rounds *screen* out slow cases, and the
//! later ones *confirm* the rest.
//!
//! A *sample* is one timing of a case, and takes one row. A run with `--base` compares *pairs* of
//! cases to find regressions, and a pair is *undecided* while its difference may still be noise. An
//! *axis* is one respect in which cases differ, such as codec, store or reader.

use crate::columns::row_count;
use crate::rank::{group, is_ranked};
use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Case, Phase, Run, State};

/// The rounds that a run with `--base` gives each case. Undecided pairs then get more.
const GATE_ROUNDS: usize = 30;
/// The rounds that a run gives a case unless it is slow.
const USUAL_ROUNDS: usize = 20;
/// With our own readers, a case whose samples take fewer seconds than this never counts as slow.
const QUICK_SECONDS: f64 = 0.05;

/// Returns whether a run has lost rows. `stated_rows` is the value in the column `run_rows`. Older
/// files lack that column, so their last case is compared with the others instead.
pub(super) fn lacks_rows(run: &Run, stated_rows: Option<u64>) -> bool {
    match stated_rows {
        Some(rows) => row_count(run) < rows,
        // The comparison needs a regular grid, in which every layout has every workload. An
        // unfinished run has no such grid, nor has a run of `chunkbench tune`, which is a run with
        // advice.
        None => {
            run.state == State::Complete
                && run.advice.is_none()
                && (lacks_workloads(run) || lacks_rounds(run))
        }
    }
}

/// Returns whether the last choice of layout and settings has fewer workloads than every other.
///
/// Rows are written case by case, so a file that lost its end lacks the last workloads of its last
/// layout.
fn lacks_workloads(run: &Run) -> bool {
    let others = || Axis::all().filter(|axis| *axis != Axis::Workload);
    let choices = group(&run.cases, |&case| {
        others().map(|axis| axis.of(case)).collect::<Vec<_>>()
    });
    choices.split_last().is_some_and(|(last, rest)| {
        !rest.is_empty() && rest.iter().all(|other| other.len() > last.len())
    })
}

/// Returns whether the last case has fewer confirming rounds than every other case, which suggests
/// that its last rows were lost. A run gives some cases fewer rounds on purpose, so those numbers
/// of rounds are not taken as a loss.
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
    // The fewest confirming rounds of any other case that has some, or 0 if no other case does.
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
            .any(|sample| sample.elapsed_s + sample.open_s.unwrap_or(0.0) >= QUICK_SECONDS);
    match rounds(last) {
        // With no confirming round, the case was dropped after screening. With exactly
        // `GATE_ROUNDS`, the case got its full number, and the others got more because they were
        // undecided.
        0 | GATE_ROUNDS => false,
        // A slow case is given fewer rounds: 3, 6, or 8 and up.
        3 | 6 | 8.. if may_be_slow && usual <= USUAL_ROUNDS && !run.unpaired => false,
        rounds => rounds < usual,
    }
}
