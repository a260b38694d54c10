//! Shows one of a history's older runs. The page holds only its medians, and none of its samples.

use chunkbench_report::history::{HistoryFigure, RunSummary};

use crate::library::Library;
use crate::model::{Controls, Page, Table};
use crate::results;

/// Fills the page with the run's name, the list of runs, and a table of its cases.
pub(crate) fn fill(page: &mut Page, library: &Library, run: &RunSummary, controls: &Controls) {
    page.offer(results::run_choice(library, controls));
    let name = run.name();
    let headline = format!("The result {name} of {}, on {}.", run.date, run.machine());
    page.answers.push((headline, String::new()));
    let brief = "To keep this page small, it has only the medians of older results.";
    page.sentences.push(brief.to_owned());

    let cases = || run.readings.iter();
    let names = cases().map(|case| format!("{}\n{}", case.read, case.reason));
    let mut columns: Vec<(String, Vec<String>)> = vec![
        (
            "case".into(),
            names.map(|name| name.trim_end().into()).collect(),
        ),
        (
            "layout".into(),
            cases().map(|case| case.layout.clone()).collect(),
        ),
        (
            "setting".into(),
            cases().map(|case| case.setting.clone()).collect(),
        ),
    ];
    let has_layouts = cases().any(|case| !case.layout.is_empty());
    for figure in HistoryFigure::ALL {
        let cells = cases().map(|case| figure.of(case).map(|value| figure.show(value)));
        let cells = cells.map(Option::unwrap_or_default).collect();
        columns.push((figure.name().into(), cells));
    }
    columns.retain(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()));
    page.lists.push(Table {
        title: "All cases".to_owned(),
        ..Table::of_columns("medians", columns, 2 + usize::from(has_layouts))
    });
}
