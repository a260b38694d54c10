//! The arrays of one dataset side by side: each one's layout now, its better one, and the gain.

use chunkbench_model::units::{duration, size};
use chunkbench_report::plot::speedup;
use chunkbench_report::rank::{Entry, Ranking, group};
use chunkbench_report::summary;

use crate::model::{Column, Row, Table};

fn array<'a>(ranking: &Ranking<'a>) -> &'a str {
    let at = ranking.entries[0].cases[0];
    at.run.array_of(at.case)
}

fn row(ranking: &Ranking) -> Row {
    let advised = ranking
        .entries
        .iter()
        .find(|entry| entry.case().recommended)
        .unwrap_or(&ranking.entries[0]);
    let both = |of: fn(&Entry) -> Option<String>| {
        [ranking.baseline(), Some(advised)].map(|entry| entry.and_then(of))
    };
    let [[old, new], [old_time, new_time], [old_size, new_size]] = [
        both(|entry| Some(entry.label.clone())),
        both(|entry| Some(duration(entry.time))),
        both(|entry| entry.case().stored_bytes.map(size)),
    ];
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
    let leads = [("setting", ranking.setting.clone())];
    Row {
        cells: cells.map(Option::unwrap_or_default).into(),
        opens: None,
        leads: Some(leads.into()),
    }
}

/// The arrays of the dataset that `focus` is about, if there are several.
pub(crate) fn table(rankings: &[Ranking], focus: &Ranking) -> Option<Table> {
    let at = focus.entries[0].cases[0];
    let mut siblings = summary::leading(rankings);
    siblings.retain(|ranking| ranking.entries[0].cases[0].run.data.input == at.run.data.input);
    // Each array answers under the setting in which it has its advice, or else in the chosen store and reader.
    siblings.sort_by_key(|ranking| {
        let case = ranking.entries[0].case();
        let is_elsewhere = (&case.store, &case.network, &case.reader)
            != (&at.case.store, &at.case.network, &at.case.reader);
        (
            !ranking.entries.iter().any(|entry| entry.case().recommended),
            is_elsewhere,
        )
    });
    let timed = group(siblings, |ranking| array(ranking));
    let mut rows: Vec<Row> = timed.iter().map(|same| row(same[0])).collect();
    let advised = at.run.advice.iter().flat_map(|advice| &advice.arrays);
    for untimed in advised.filter(|it| {
        at.run
            .cases
            .iter()
            .all(|case| at.run.array_of(case) != it.array)
    }) {
        let mut cells = vec![
            untimed.array.clone(),
            String::new(),
            untimed.layout.to_string(),
            "not timed".to_owned(),
        ];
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
    (rows.len() > 1).then(|| Table {
        name: "arrays",
        title: "Arrays side by side".to_owned(),
        note: "Each array's baseline against its recommended layout, or else its fastest. Times are medians of whole \
               workloads, and geometric means of several. Choose an array to see its charts."
            .to_owned(),
        columns: columns.into_iter().zip(0..).map(|(name, place)| Column::plain(name, place > 2)).collect(),
        rows,
        pages: None,
    })
}
