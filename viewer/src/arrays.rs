//! The page's table of a dataset's arrays: each one's layout before and after. It comes from the
//! run alone, so no control changes it.
//!
//! A *run* is one saved result. The *advice* is what `tune` recommends for each array, and it may
//! cover arrays that were not timed. A *ranking* orders one array's layouts by time, and each of its
//! rows is an *entry*. The *current* layout is the one that the dataset has.

use chunkbench_model::record::{Advice, AdvisedArray, Run};
use chunkbench_model::units::size;
use chunkbench_report::rank::{self, Entry, Ranking, distinct, group};
use chunkbench_report::summary::{self, gains};

use crate::advice::saved_rows;
use crate::model::{Controls, Row, Table};

/// The number of arrays on one page of the table.
const ROWS: usize = 12;

/// Returns the main ranking of each array. Of several, it is that with the advice, or else the first.
fn main_rankings<'r, 'a>(rankings: &'r [Ranking<'a>]) -> Vec<&'r Ranking<'a>> {
    let mut all = summary::leading(rankings);
    all.sort_by_key(|ranking| !ranking.entries.iter().any(|entry| entry.case().recommended));
    let by_array = group(all, |ranking| &ranking.entries[0].case().array);
    by_array.into_iter().map(|same| same[0]).collect()
}

/// Returns an array's current layout, if the run says what it is. It need not have a time.
fn current_layout(run: &Run, array: &str) -> Option<String> {
    let mut cases = run.cases.iter();
    let current = cases.find(|case| case.current && run.array_of(case) == array)?;
    Some(current.layout.to_string())
}

/// Returns the layout that an array had before the advice. An older result has that of an untimed
/// array only in its summary, in a row that begins with the names of its arrays.
fn layout_before(run: &Run, advice: &Advice, advised: &AdvisedArray) -> Option<String> {
    let names_it = |names: &str| names.split([',', ' ']).any(|name| name == advised.array);
    let in_summary = || {
        let row = saved_rows(advice).find(|cells| cells.len() == 3 && names_it(cells[0]))?;
        Some(row[1].to_owned())
    };
    let saved = advised.old_layout.as_ref().map(ToString::to_string);
    saved
        .or_else(|| current_layout(run, &advised.array))
        .or_else(in_summary)
}

/// Returns how an entry compares with the current layout.
fn change(ranking: &Ranking, entry: &Entry) -> String {
    let brief = false;
    match ranking.baseline() {
        _ if entry.case().current && entry.baseline => "the same".into(),
        Some(baseline) if baseline.case().current => gains::speed(entry, brief).unwrap_or_default(),
        _ => "the old layout has no time".into(),
    }
}

/// Returns an array's row. `timed` is its ranking with the entry of its new layout, if it has one.
fn row(array: &str, layouts: [String; 2], timed: Option<(&Ranking, &Entry)>) -> Row {
    let [before, after] = layouts;
    let change = timed.map_or("not timed".into(), |(ranking, entry)| {
        change(ranking, entry)
    });
    Row {
        cells: vec![array.to_owned(), before, after, change],
        // A click on the row selects the ranking's setting, which brings up the array's charts.
        leads: timed.map(|(ranking, _)| [("data", ranking.data.clone())].into()),
        ..Row::default()
    }
}

/// Returns a row for each array of the advice.
fn advised_rows(run: &Run, advice: &Advice, rankings: &[&Ranking]) -> Vec<Row> {
    let mut rows = Vec::new();
    for advised in &advice.arrays {
        let timed = rankings.iter().find_map(|&ranking| {
            let mut entries = ranking.entries.iter();
            let entry = entries.find(|entry| entry.case().recommended)?;
            (run.array_of(entry.case()) == advised.array).then_some((ranking, entry))
        });
        let before = layout_before(run, advice, advised).unwrap_or_default();
        let after = if advised.kept {
            "the same".to_owned()
        } else {
            advised.layout.to_string()
        };
        rows.push(row(&advised.array, [before, after], timed));
    }
    rows
}

/// Returns the rows on the whole dataset: its size, and what it costs a month.
fn dataset_rows(advice: &Advice) -> Vec<Row> {
    let real_size = advice.measured.as_ref().and_then(|measured| measured.bytes);
    let mut rows = Vec::new();
    for cells in saved_rows(advice) {
        let after = cells.get(2).copied().unwrap_or_default().to_owned();
        let (name, after) = match cells[..] {
            ["size" | "size of the dataset", _, ..] => ("size", real_size.map_or(after, size)),
            ["a month", _, ..] => ("a month", after),
            _ => continue,
        };
        rows.push(Row {
            cells: vec![name.to_owned(), cells[1].to_owned(), after, String::new()],
            ..Row::default()
        });
    }
    rows
}

/// Returns the table for a run that has advice, or that timed several arrays.
pub(crate) fn table(run: &Run, controls: &Controls) -> Option<Table> {
    let advice = run
        .advice
        .as_ref()
        .filter(|advice| !advice.arrays.is_empty());
    let timed_arrays = distinct(run.cases.iter().map(|case| run.array_of(case))).len();
    if advice.is_none() && timed_arrays < 2 {
        return None;
    }
    let rankings = rank::rank(std::slice::from_ref(run));
    let rankings = main_rankings(&rankings);
    let fastest_row = |&ranking: &&Ranking| {
        let fastest = &ranking.entries[0];
        let array = run.array_of(fastest.case());
        let now = current_layout(run, array).unwrap_or_default();
        row(
            array,
            [now, fastest.label.clone()],
            Some((ranking, fastest)),
        )
    };
    let all: Vec<Row> = match advice {
        Some(advice) => advised_rows(run, advice, &rankings),
        None => rankings.iter().map(fastest_row).collect(),
    };
    let (pages, shown) = controls.page("arrays", "Arrays", &all, ROWS);
    let mut rows = shown.to_vec();
    rows.extend(advice.into_iter().flat_map(dataset_rows));

    let mut heads = match advice {
        Some(_) => vec!["array", "before", "after", "change"],
        None => vec!["array", "current layout", "fastest", "change"],
    };
    let mut note =
        "Each change is for all of that array's reads together, as timed in the search. \
                    Choose an array to see its charts."
            .to_owned();
    if advice.is_none() {
        let setting = rankings.first()?.setting.replace(&rankings[0].data, "");
        note = format!(
            "Timed {}. Choose an array to see its charts.",
            setting.trim_end_matches(", ")
        );
    }
    // With one timed array, the table of reads gives its change.
    if timed_arrays < 2 {
        heads.pop();
        note.clear();
        for row in &mut rows {
            row.cells.pop();
            row.leads = None;
        }
    }
    let title = if all.len() > 1 {
        "Arrays side by side"
    } else {
        "The layout"
    };
    Some(Table {
        note,
        pages: (all.len() > ROWS).then_some(pages),
        ..Table::of_text("arrays", title, &heads, rows)
    })
}
