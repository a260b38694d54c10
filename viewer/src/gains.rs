//! The page's table of the gains that `tune` promised, beside those that it then measured on the
//! rewritten dataset.
//!
//! A *gain* is how many times as fast a workload runs on the new layout.
//!
//! `tune` recommends a layout, and *promises* a gain from its own timings. When it also rewrites
//! the dataset, it *measures* the gain on the result. Both are saved in the *advice* of its *run*,
//! the saved result. The *recorded program* is the user's own program, whose reads `tune` logged.

use chunkbench_model::record::{Gain, Run};
use chunkbench_model::units::duration;
use chunkbench_report::stats::Ratio;
use chunkbench_report::summary::ratio;

use crate::model::{Column, Row, Table};

/// Formats a speed-up with its interval: `3.10x (2.90 to 3.30)`.
fn format_speedup(value: f64, interval: Option<(f64, f64)>) -> String {
    ratio(Ratio {
        value,
        interval,
        paired: true,
    })
}

/// Formats a gain, and says so if it is only a lower bound or an estimate.
fn format_gain(gain: &Gain) -> String {
    let qualifier = if gain.at_least {
        "at least "
    } else if gain.at_most {
        "at most "
    } else if gain.estimate {
        "about "
    } else {
        ""
    };
    format!("{qualifier}{}", format_speedup(gain.gain, gain.interval))
}

/// Returns the table, with a row for the recorded program if there was one, and for each measured
/// workload. Returns `None` if the run measured no gains.
pub(crate) fn table(run: &Run) -> Option<Table> {
    let advice = run.advice.as_ref()?;
    let measured = advice.measured.as_ref()?;
    // Each row has five cells: what is read, the promised gain, the measured gain, and the time of
    // one read before and after. The program's row has no such times.
    let program = advice.program.iter().map(|promised| {
        let found = measured.program.map_or("not run again".to_owned(), |gain| {
            format_speedup(gain, None)
        });
        [
            "the whole program".to_owned(),
            format_speedup(promised.gain, Some(promised.interval)),
            found,
            String::new(),
            String::new(),
        ]
    });
    let workloads = measured.gains.iter().map(|found| {
        let promised = advice
            .gains
            .iter()
            .find(|gain| gain.workload == found.workload);
        // `words` describes one of the workload's reads. Without it, no time for one read is shown.
        let time_per_read = |seconds: f64| {
            if found.words.is_empty() {
                String::new()
            } else {
                duration(seconds / found.reads.max(1) as f64)
            }
        };
        let name = format!("{}\n{}", found.words, found.workload)
            .trim_start()
            .to_owned();
        // `at_least` means that the old layout was stopped early, so its true time is longer.
        let is_lower_bound = found.at_least && !found.words.is_empty();
        let over = if is_lower_bound { "over " } else { "" };
        let old = format!("{over}{}", time_per_read(found.old_s));
        [
            name,
            promised.map(format_gain).unwrap_or_default(),
            format_gain(found),
            old,
            time_per_read(found.new_s),
        ]
    });
    let columns = ["read", "promised", "measured", "before", "after"];
    Some(Table {
        name: "gains",
        title: "Promised and measured".to_owned(),
        note: "How many times as fast the rewritten dataset is. Times are for one read.".to_owned(),
        columns: columns
            .into_iter()
            .zip(0..)
            .map(|(name, place)| Column::plain(name, place > 0))
            .collect(),
        rows: program
            .chain(workloads)
            .map(|cells| Row {
                cells: cells.into(),
                ..Row::default()
            })
            .collect(),
        pages: None,
    })
}
