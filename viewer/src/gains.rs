//! The page's table of what each read gains from the advice of `tune`. It comes from the run alone,
//! so no control changes it.
//!
//! A *gain* is how many times as fast a read is in the new layout. `tune` *promises* a gain from
//! its own timings. When it also rewrites the dataset, it *measures* the gain on the result.

use chunkbench_model::record::{Advice, Gain};
use chunkbench_model::units::duration;
use chunkbench_report::summary::gains::{change_of_a_program, change_with_interval};

use crate::model::{Row, Table};

/// Returns the time of one read before and after, marked `over` if its layout was stopped early.
/// Both are empty if the result lacks them.
fn times(gain: &Gain) -> [String; 2] {
    if gain.old_s == 0.0 {
        return Default::default();
    }
    [(gain.old_s, gain.at_least), (gain.new_s, gain.at_most)].map(|(seconds, was_stopped)| {
        let over = if was_stopped { "over " } else { "" };
        format!("{over}{}", duration(seconds / gain.reads.max(1) as f64))
    })
}

/// Returns the row of one workload, or of all together. At least one of the gains must be given.
fn read_row(measured: Option<&Gain>, promised: Option<&Gain>) -> Option<Row> {
    let gain = measured.or(promised)?;
    let [measured, promised] = [measured, promised].map(|gain| gain.map(change_with_interval));
    // The overall gain has no words, and no time of one read.
    let (name, [before, after]) = if gain.words.is_empty() {
        ("all reads together".to_owned(), Default::default())
    } else {
        (gain.words.clone(), times(gain))
    };
    Some(Row {
        cells: vec![
            name,
            measured.unwrap_or_default(),
            promised.unwrap_or_default(),
            before,
            after,
        ],
        tips: [(0, gain.workload.clone())].into(),
        ..Row::default()
    })
}

/// Returns the row of the user's whole program, if there is one.
fn program_row(advice: &Advice) -> Option<Row> {
    let measured = advice
        .measured
        .as_ref()
        .and_then(|measured| measured.program);
    let promised = advice.program.as_ref().map(|program| {
        change_with_interval(&Gain {
            gain: program.gain,
            interval: Some(program.interval),
            ..Gain::default()
        })
    });
    if measured.is_none() && promised.is_none() {
        return None;
    }
    let measured = measured.map_or("not run again".to_owned(), change_of_a_program);
    let mut cells = vec![
        "the whole program".to_owned(),
        measured,
        promised.unwrap_or_default(),
    ];
    cells.resize(5, String::new());
    Some(Row {
        cells,
        ..Row::default()
    })
}

/// Returns the table, or `None` if the advice has no gains or changes nothing.
pub(crate) fn table(advice: &Advice) -> Option<Table> {
    let measured = advice
        .measured
        .as_ref()
        .map_or(&[][..], |measured| &measured.gains);
    let keeps_all = !advice.arrays.is_empty() && advice.arrays.iter().all(|array| array.kept);
    if keeps_all && measured.is_empty() {
        return None;
    }
    let mut rows = Vec::from_iter(program_row(advice));
    let is_for_a_program = advice.gains.iter().any(|gain| gain.program_s.is_some());
    let promised = || advice.gains.iter().chain(&advice.usual_gains);
    let mut workloads: Vec<&Gain> = promised().collect();
    let is_new = |gain: &&Gain| promised().all(|known| known.workload != gain.workload);
    workloads.extend(measured.iter().filter(is_new));
    // For a program, its own gain says more than the overall one.
    workloads.retain(|gain| !(is_for_a_program && gain.words.is_empty()));
    for Gain { workload, .. } in workloads {
        let is_it = |gain: &&Gain| gain.workload == *workload;
        rows.extend(read_row(
            measured.iter().find(is_it),
            promised().find(is_it),
        ));
    }
    if rows.is_empty() {
        return None;
    }

    let mut heads = vec!["read", "measured", "promised", "before", "after"];
    let mut note =
        "Times are for one read. A range says where another measurement should lie.".to_owned();
    if measured
        .iter()
        .chain(promised())
        .any(|gain| gain.at_least || gain.at_most)
    {
        note += " \"At least\" allows for noise, so it can be below the ratio of the times.";
    }
    let title = if advice.measured.is_some() {
        note += " What is measured was timed on the new dataset. What is promised was timed on \
                 copies during the search, as are the charts below.";
        "Measured and promised"
    } else {
        heads.remove(1);
        for row in &mut rows {
            row.cells.remove(1);
        }
        "What it gains"
    };
    Some(Table {
        note,
        ..Table::of_text("gains", title, &heads, rows)
    })
}
