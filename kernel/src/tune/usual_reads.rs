//! Finds what the recommended layout does to the dataset's usual reads, where those were not among
//! the workloads. Chunks that suit a time series, for example, may make a map far slower, and the
//! user should hear of that before they rewrite anything.
//!
//! A **workload** is a pattern of reads to time, such as `window:64x64`. A **gain** is a time before
//! divided by the time after.

use std::time::Instant;

use chunkbench_model::record::Gain;
use chunkbench_report::advice::gains;

use super::array_result::ArrayResult;
use super::array_search::prepare_store;
use super::array_task::ArrayTask;
use super::pair::{Side, time_sides};
use super::timing::paired_times;
use crate::Result;
use crate::measure::trials::TimingSetup;
use crate::measure::{Event, RunningReaders};

/// Returns the gain of each usual read that `result` has no time for, within the budget of `task`.
/// The task must be for the array of `result`. The times are not kept among the result's cases,
/// since they had no say in the choice.
pub(super) fn time_usual_reads(
    task: &ArrayTask,
    result: &ArrayResult,
    readers: &mut RunningReaders,
    on_event: &mut dyn FnMut(Event),
) -> Result<Vec<Gain>> {
    if result.other_usual_reads.is_empty() || result.change.is_kept {
        return Ok(Vec::new());
    }
    // A task takes its workloads and its way of reading from its leader.
    let usual = result.other_usual_reads.iter().cloned();
    let leader = ArrayResult {
        workloads: usual.map(|workload| (workload, 1.0)).collect(),
        ..result.clone()
    };
    let task = ArrayTask {
        recorded: None,
        leader: Some(&leader),
        dataset_layout: Some(&result.winner.layout),
        started: Instant::now(),
        ..*task
    };
    on_event(Event::Preparing("timing the dataset's usual reads"));
    let opened = task.open()?;
    let ignore_events = &mut |_: Event| {};
    let (problem, mut session) = task.problem(&opened, ignore_events)?;
    let sides = vec![
        Side {
            candidate: result.compared_with.clone(),
            exists: problem.times_input_itself,
        },
        Side {
            candidate: result.winner.clone(),
            exists: false,
        },
    ];
    // `--repeats` is about the workloads, and must not make this outlast its budget.
    let setup = TimingSetup {
        exact_rounds: None,
        started: Instant::now(),
        ..problem.setup
    };
    session.readers.take_from(readers);
    let store_prices = prepare_store(&setup, &mut session)?;
    let trials = time_sides(&setup, &mut session, store_prices, sides)?;
    let mut found = gains(&paired_times(&setup, &trials[0], &trials[1]));
    // The overall gain has no read in words, and two timeouts say nothing.
    found.retain(|gain| !(gain.words.is_empty() || (gain.at_least && gain.at_most)));
    Ok(found)
}
