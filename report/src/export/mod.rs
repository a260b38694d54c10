//! Writes results as text: reports for people, and JSON, CSV and dashboard files for other
//! programs.
//!
//! A *run* is one saved result. A *ranking* orders layouts by time, and each of its rows is an
//! *entry*. The *answer* is the sentences that name the best layouts. The *advice* is the layout
//! that `tune` recommends.

mod asv;
mod brief;
mod csv;
mod dashboards;
pub(crate) mod document;
mod ranked_json;
mod rankings;
mod sections;
mod warnings;

pub use self::csv::csv;
pub use asv::asv;
pub use brief::brief_table;
pub use dashboards::{bmf, github_action_benchmark};
pub use document::{MARK, Style};
pub(crate) use ranked_json::axes;
pub use ranked_json::{RANKINGS_MARK, rankings};
pub use sections::unfinished;
pub(crate) use sections::{origin, reasons};
pub use warnings::warnings;
pub(crate) use warnings::{machines, truncated, warnings_of};

use chunkbench_model::record::Run;
use document::{Column, Document, Table};

/// Writes a run as one line of JSON.
pub fn json(run: &Run) -> String {
    json_all([run])
}

/// Writes runs as one line of JSON: an object for one run, and an array for several.
pub fn json_all<'a>(runs: impl IntoIterator<Item = &'a Run>) -> String {
    let runs: Vec<&Run> = runs.into_iter().collect();
    let text = match runs[..] {
        [run] => serde_json::to_string(run),
        _ => serde_json::to_string(&runs),
    };
    // Serialising cannot fail: every map has string keys.
    text.unwrap_or_default() + "\n"
}

/// Returns the report for a terminal: the answer and the rankings, with long tables cut. For a
/// result of `tune`, the report has the advice in their place.
pub fn table(runs: &[Run], style: Style) -> String {
    let show_all = false;
    sections::report(runs, show_all).terminal(style)
}

/// Like [`table`], but with every ranking and no rows cut.
pub fn whole_table(runs: &[Run], style: Style) -> String {
    let show_all = true;
    sections::report(runs, show_all).terminal(style)
}

/// Draws the lines of an answer of `tune` for a terminal.
pub fn answer(lines: &[String], style: Style) -> String {
    let mut document = Document::default();
    sections::answer_lines(&mut document, lines);
    document.terminal(style)
}

/// Draws a table of the caller's own for a terminal. `heads` are the headings, and `None` in `rows`
/// is a blank cell. A column that is all blank is left out. The columns from index `first_numeric`
/// on are aligned to the right. Columns that do not fit go into a second table, which repeats the
/// first column.
pub fn columns<const N: usize>(
    heads: [&str; N],
    first_numeric: usize,
    rows: &[[Option<String>; N]],
    style: Style,
) -> String {
    let column = |place: usize| {
        let cells = rows.iter().map(|row| row[place].clone());
        let column = if place < first_numeric {
            Column::text(heads[place], cells.map(Option::unwrap_or_default))
        } else {
            Column::figures(heads[place], cells)
        };
        // The first two columns always stay. The others are dropped from the right.
        column.droppable(if place < 2 { 0 } else { place as u8 })
    };
    let mut document = Document::default();
    document.table(Table {
        columns: (0..N).map(column).collect(),
        tones: Vec::new(),
        spill: Some(column(0)),
    });
    document.terminal(style)
}

/// Returns the answer, the rankings, the advice and the warnings as Markdown. With `all`, no table
/// is cut.
pub fn markdown(runs: &[Run], all: bool) -> String {
    let mut document = sections::report(runs, all);
    document.list("Warnings", warnings(runs));
    document.markdown()
}
