//! The page's table of a dataset's arrays: each one's current layout, its better one, and the gain.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *setting* is the data, store and reader that the
//! entries of a ranking share.
//!
//! A *gain* is how many times as fast the better layout is. The *advice* is what `tune` recommends
//! for each array, and it may cover arrays that were not timed. A *run* is one saved result, and a
//! *case* is a layout timed with one store, reader and workload.

use chunkbench_model::units::{duration, size};
use chunkbench_report::plot::speedup;
use chunkbench_report::rank::{Entry, Ranking, group};
use chunkbench_report::summary;

use crate::model::{Column, Row, Table};

/// Returns the path of the array that a ranking is about.
fn array<'a>(ranking: &Ranking<'a>) -> &'a str {
    let at = ranking.entries[0].cases[0];
    at.run.array_of(at.case)
}

/// Returns one array's row: its baseline against its recommended layout, or else against its
/// fastest.
fn row(ranking: &Ranking) -> Row {
    let advised = ranking
        .entries
        .iter()
        .find(|entry| entry.case().recommended)
        .unwrap_or(&ranking.entries[0]);
    let old_and_new = |of: fn(&Entry) -> Option<String>| {
        [ranking.baseline(), Some(advised)].map(|entry| entry.and_then(of))
    };
    let [old, new] = old_and_new(|entry| Some(entry.label.clone()));
    let [old_time, new_time] = old_and_new(|entry| Some(duration(entry.time)));
    let [old_size, new_size] = old_and_new(|entry| entry.case().stored_bytes.map(size));
    let gain = if advised.baseline {
        Some("the same".to_owned())
    } else {
        advised.speedup.map(speedup)
    };
    let cells = [
        Some(array(ranking).to_owned()),
        old,
        new,
        gain,
        old_time,
        new_time,
        old_size,
        new_size,
    ];
    // A click on the row selects this ranking's setting, which brings up the array's charts.
    let leads = [("setting", ranking.setting.clone())];
    Row {
        cells: cells.map(Option::unwrap_or_default).into(),
        opens: None,
        leads: Some(leads.into()),
    }
}

/// Returns the table for the dataset of the chosen ranking, `focus`, if that dataset has several
/// arrays.
pub(crate) fn table(rankings: &[Ranking], focus: &Ranking) -> Option<Table> {
    let at = focus.entries[0].cases[0];
    let mut same_dataset = summary::leading(rankings);
    same_dataset.retain(|ranking| ranking.entries[0].cases[0].run.data.input == at.run.data.input);
    // An array may have rankings under several settings, and its row shows the first of them.
    // `false` sorts before `true`. So a ranking with a recommended layout comes first, and then a
    // ranking with the same store, network and reader as `focus`.
    same_dataset.sort_by_key(|ranking| {
        let case = ranking.entries[0].case();
        let is_elsewhere = (&case.store, &case.network, &case.reader)
            != (&at.case.store, &at.case.network, &at.case.reader);
        let has_advice = ranking.entries.iter().any(|entry| entry.case().recommended);
        (!has_advice, is_elsewhere)
    });
    let timed = group(same_dataset, |ranking| array(ranking));
    let mut rows: Vec<Row> = timed.iter().map(|same| row(same[0])).collect();
    let advised = at.run.advice.iter().flat_map(|advice| &advice.arrays);
    let is_timed = |array: &str| {
        at.run
            .cases
            .iter()
            .any(|case| at.run.array_of(case) == array)
    };
    for untimed in advised.filter(|advice| !is_timed(&advice.array)) {
        let mut cells = vec![
            untimed.array.clone(),
            String::new(),
            untimed.layout.to_string(),
            "not timed".to_owned(),
        ];
        // The table has 8 columns. The times and the sizes stay blank.
        cells.resize(8, String::new());
        rows.push(Row {
            cells,
            ..Row::default()
        });
    }
    let columns = [
        "array",
        "layout now",
        "then",
        "gain",
        "time now",
        "time then",
        "stored now",
        "stored then",
    ];
    if rows.len() < 2 {
        return None;
    }
    // The columns after the first three hold numbers.
    let column = |(place, name)| Column::plain(name, place > 2);
    let note = "Each array's baseline against its recommended layout, or else its fastest. Times \
                are medians of whole workloads, and geometric means of several. Choose an array \
                to see its charts.";
    Some(Table {
        name: "arrays",
        title: "Arrays side by side".to_owned(),
        note: note.to_owned(),
        columns: columns.into_iter().enumerate().map(column).collect(),
        rows,
        pages: None,
    })
}
