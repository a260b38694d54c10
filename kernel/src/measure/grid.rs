//! Measures all cases of a plan, for `run`. If the layouts do not fit in `--max-scratch` together,
//! they are written and timed in batches, each of which includes the baseline.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. The **baseline** is the layout that the others are compared with.
//!
//! A **plan** lists the layouts and the cases to measure. A **session** holds the plan, the written
//! layouts, the running readers and the result. A case is **live** until it is skipped or fails.
//!
//! A **reader** is the library whose reads are timed, such as h5py. A **workload** is a pattern of
//! reads, such as `sum_axis0`. A **round** is one sample of every case. The **right answers** are
//! what the readers' results are checked against. **Scratch** data is what the run writes and
//! removes again, while a work folder (`--work-dir`) **keeps** its layouts for later runs.

use std::collections::HashSet;

use chunkbench_storage::host;

use super::report::Event;
use super::schedule::{Policy, Sampler, measure_cases};
use super::session::Session;
use super::stores::Usage;
use crate::plan::{self, BatchItem};
use crate::{ErrorKind, Result};

/// Splits the layouts of the live cases into batches that each fit in `max_scratch` bytes. A batch
/// is a list of indices of layouts, and always includes the baseline.
pub(crate) fn batches(session: &mut Session, max_scratch: u64) -> Result<Vec<Vec<usize>>> {
    let Session {
        plan,
        record,
        layouts,
        ..
    } = session;
    let live = record.live();
    let cases = &record.run().cases;
    // `--base` names the baseline layouts only if it is about the layout, as `chunks=10x10` is and
    // `python=old` is not.
    let base = plan.baseline.as_ref().filter(|base| base.axis.is_layout());
    // Otherwise the baseline is the layout that the user's dataset has now, or else the first one.
    let default_baseline = live
        .iter()
        .map(|&case| &cases[case])
        .find(|case| case.current)
        .or(live.first().map(|&case| &cases[case]));
    let is_baseline = |case: usize| match base {
        Some(base) => base.holds(&cases[case]),
        None => default_baseline.is_some_and(|baseline| baseline.layout == cases[case].layout),
    };
    let baselines: HashSet<usize> = live
        .iter()
        .filter(|&&case| is_baseline(case))
        .map(|&case| plan.cases[case].layout)
        .collect();
    let mut wanted: Vec<usize> = live.iter().map(|&case| plan.cases[case].layout).collect();
    wanted.dedup();
    let batch_item = |layout| {
        // A layout that an earlier run left in the work folder needs no new room.
        let is_reused = !layouts.force && layouts.is_in_work_dir(plan, layout);
        let bytes = if is_reused {
            0
        } else {
            layouts.estimate(plan, layout)?.bytes
        };
        let is_kept = matches!(layouts.store_of(plan, layout).usage, Usage::Kept(_));
        Ok(BatchItem {
            layout,
            bytes,
            is_baseline: baselines.contains(&layout),
            is_kept,
        })
    };
    plan::batches(
        &wanted
            .into_iter()
            .map(batch_item)
            .collect::<Result<Vec<_>>>()?,
        max_scratch,
    )
}

/// Carries out the whole plan: checks that there is room, starts the readers, reserves a place in
/// each store and computes the right answers. Then it writes, times and removes one batch after
/// another. `policy` decides how many rounds each case gets.
pub(crate) fn measure(session: &mut Session, policy: Policy, max_scratch: u64) -> Result<()> {
    // Room is checked before the readers start, which may take minutes. The readers may rule
    // out some layouts, so the batches are made again below.
    for batch in batches(session, max_scratch)? {
        session.layouts.check_room(&session.plan, &batch)?;
    }
    session.admit(&session.record.live())?;
    session.record.require_a_case()?;
    session.claim_stores()?;
    session.emit(Event::Preparing("computing the right answers"));
    let live = session.record.live();
    session.find_answers(
        live.iter()
            .map(|&case| session.plan.cases[case].workload)
            .collect(),
    )?;
    session.record.require_a_case()?;
    // End the readers that have no case left, and so their processes.
    let plan = &session.plan;
    let live = session.record.live();
    session.readers.started.retain(|(reader, _)| {
        live.iter()
            .any(|&case| plan.readers[plan.cases[case].reader] == *reader)
    });

    let batches = batches(session, max_scratch)?;
    let mut cases_by_layout = vec![Vec::new(); session.plan.layouts.len()];
    for (case, planned) in session.plan.cases.iter().enumerate() {
        cases_by_layout[planned.layout].push(case);
    }
    for (number, batch) in batches.iter().enumerate() {
        // There is a second batch, so the result gets a note, once.
        if number == 1 {
            session.record.note(format!(
                "the layouts ran in {} batches to fit --max-scratch, so only the baseline took turns with all of them",
                batches.len()
            ));
        }
        let is_first = number == 0;
        write_batch(session, batch, is_first)?;
        // Finding out whether other programs keep the machine busy takes a short wait. A run of
        // only one round ranks nothing, so it is spared the wait.
        let watch_load = is_first && policy != Policy::Exactly(1);
        if watch_load && let Some(cores) = host::busy_cores() {
            session.record.note(format!(
                "the machine was busy: other programs used {cores:.1} of {} cores; run it again when it is idle",
                host::cores()
            ));
        }
        let mut cases: Vec<usize> = batch
            .iter()
            .flat_map(|&layout| cases_by_layout[layout].iter().copied())
            .collect();
        cases.retain(|&case| session.record.is_live(case));
        cases.sort_unstable();
        measure_cases(session, &cases, policy)?;
        // Make room for the next batch. The layouts of the last batch are removed when the session
        // ends.
        if let Some(next) = batches.get(number + 1) {
            let next: HashSet<&usize> = next.iter().collect();
            for &layout in batch.iter().filter(|layout| !next.contains(layout)) {
                session.layouts.remove(&session.plan, layout)?;
            }
        }
    }
    Ok(())
}

/// Writes a batch's layouts. In the first batch, a layout that cannot be written ends the run. In a
/// later batch it fails only its own cases, so that the samples of earlier batches are not lost.
fn write_batch(session: &mut Session, batch: &[usize], is_first: bool) -> Result<()> {
    for (position, &layout) in batch.iter().enumerate() {
        let name = &session.plan.layouts[layout].choice.layout;
        session.emit(Event::Preparing(&format!(
            "writing layout {} of {}: {name}",
            position + 1,
            batch.len()
        )));
        match session.write(layout, None) {
            Err(error) if !is_first && error.kind() != ErrorKind::Interrupted => {
                session
                    .record
                    .end_cases(&error, |case| session.plan.cases[case].layout == layout);
            }
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
