//! The data that passes between the page's script and Rust, as JSON. page/model.d.ts mirrors these
//! types. All strings are plain text, except a chart's SVG.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *sample* is one timing of a case.
//!
//! The script sends [`Controls`], and gets back a [`Page`]. A *choice* is a drop-down list, and a
//! *filter* is a set of checkboxes that hide cases. The *advice* is the layout that `tune`
//! recommends. A *history* is a set of runs that repeat the same measurements.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_report::plot;
use serde::{Deserialize, Serialize};

/// The state of the controls, from the script. A choice that no longer applies falls back to its
/// default.
#[derive(Default, Deserialize)]
pub(crate) struct Controls {
    /// The room for a chart, in pixels.
    pub width: u32,
    /// The selected value of each [`Choice`], by the choice's name.
    pub chosen: BTreeMap<String, String>,
    /// The values that each [`Filter`] leaves out, by the filter's name.
    pub hidden: BTreeMap<String, BTreeSet<String>>,
}

impl Controls {
    /// Parses the script's JSON.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    /// Returns the selected value of a choice, or an empty string.
    pub(crate) fn get(&self, name: &str) -> &str {
        self.chosen.get(name).map_or("", String::as_str)
    }

    /// Builds a drop-down list from each option's value and text. The user's value is selected if
    /// it is among them, and else the option at the index `default`. `name` is the list's key in
    /// [`Self::chosen`], and `label` is the caption that the user sees.
    pub(crate) fn choice(
        &self,
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        default: usize,
    ) -> Choice {
        let options: Vec<(String, String)> = options
            .into_iter()
            .map(|(value, text)| (value.into(), text.into()))
            .collect();
        let chosen = self
            .chosen
            .get(name)
            .and_then(|chosen| options.iter().position(|(value, _)| value == chosen));
        Choice {
            name,
            label,
            selected: chosen.unwrap_or(default),
            options,
        }
    }

    /// Builds a drop-down list whose texts are their own values. The first is the default.
    pub(crate) fn among<'t>(
        &self,
        name: &'static str,
        label: &'static str,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> Choice {
        self.choice(name, label, texts.into_iter().map(|text| (text, text)), 0)
    }

    /// Splits `items` into pages of `length` items. Returns a drop-down list of the pages, with
    /// options such as `51 to 100 of 240`, and the items of the page that the user has selected.
    pub(crate) fn page<'i, T>(
        &self,
        name: &'static str,
        label: &'static str,
        items: &'i [T],
        length: usize,
    ) -> (Choice, &'i [T]) {
        let all = items.len();
        let text = |start: usize| {
            let end = all.min(start + length);
            let text = format!("{} to {end} of {all}", start + 1);
            (start.to_string(), text)
        };
        let choice = self.choice(name, label, (0..all).step_by(length).map(text), 0);
        let page_items = items
            .chunks(length)
            .nth(choice.selected)
            .unwrap_or_default();
        (choice, page_items)
    }
}

/// Everything that the script shows.
#[derive(Default, Serialize)]
pub(crate) struct Page {
    /// The names of the result files.
    pub files: Vec<String>,
    /// The choice between Results and History, if there is a history.
    pub views: Option<Choice>,
    /// The tables that compare stores, which stand above all else.
    pub stores: Vec<Stores>,
    /// The sentences that the page opens with, each with the words in it to emphasise.
    pub answers: Vec<(String, String)>,
    /// Runs that did not finish and cases that failed, which are never folded away.
    pub notices: Vec<String>,
    /// The rest of the summary.
    pub sentences: Vec<String>,
    /// A sentence that says how many cases the filters leave, or empty if they leave all.
    pub scope: String,
    /// A card for each run of `tune`.
    pub advice: Vec<AdviceCard>,
    /// Caveats on how far the numbers can be trusted.
    pub warnings: Vec<String>,
    pub filters: Vec<Filter>,
    /// The drop-down lists to show, in order.
    pub choices: Vec<Choice>,
    /// Tables that stand before the charts.
    pub lists: Vec<Table>,
    pub charts: Vec<Chart>,
    /// Tables that stand after the charts.
    pub tables: Vec<Table>,
}

impl Page {
    /// Shows a choice if it has several options, and returns the index of the selected one.
    pub(crate) fn offer(&mut self, choice: Choice) -> usize {
        let selected = choice.selected;
        if choice.options.len() > 1 {
            self.choices.push(choice);
        }
        selected
    }
}

/// A drop-down list.
#[derive(Serialize)]
pub(crate) struct Choice {
    /// The list's key in [`Controls::chosen`].
    name: &'static str,
    label: &'static str,
    /// Each option's value and text.
    options: Vec<(String, String)>,
    /// The index of the selected option.
    pub selected: usize,
}

/// The checkboxes for one axis, such as codec, by which the user hides cases.
#[derive(Serialize)]
pub(crate) struct Filter {
    pub name: &'static str,
    /// Each checkbox's value, which the cases have on the axis, and its text.
    pub values: Vec<(String, String)>,
}

/// The card that shows the advice of one run of `tune`.
#[derive(Serialize)]
pub(crate) struct AdviceCard {
    pub title: String,
    /// The card's text. Each item is a sentence, or the lines of a table. The script knows a table
    /// by its leading space.
    pub remarks: Vec<String>,
    /// The command or code for the next step.
    pub code: String,
}

/// The card that compares stores.
#[derive(Serialize)]
pub(crate) struct Stores {
    pub table: Table,
    /// Whether one layout serves all stores, and what the links were.
    pub sentence: String,
}

/// A chart, with its SVG document.
#[derive(Serialize)]
pub(crate) struct Chart {
    /// The kind of chart, as a word that suits a file name.
    name: &'static str,
    svg: String,
    title: String,
}

impl From<plot::Chart> for Chart {
    fn from(chart: plot::Chart) -> Self {
        Self {
            name: chart.name,
            svg: chart.svg(),
            title: chart.title,
        }
    }
}

/// A table, or one page of it.
#[derive(Default, Serialize)]
pub(crate) struct Table {
    /// A name by which the script tells tables apart.
    pub name: &'static str,
    pub title: String,
    /// A sentence or two that explain the table.
    pub note: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The list of pages, if there are several.
    pub pages: Option<Choice>,
}

impl Table {
    /// Returns a table whose columns all hold text.
    pub(crate) fn of_text(name: &'static str, title: &str, heads: &[&str], rows: Vec<Row>) -> Self {
        Self {
            name,
            title: title.to_owned(),
            columns: heads
                .iter()
                .map(|head| Column::plain(head, false))
                .collect(),
            rows,
            ..Self::default()
        }
    }

    /// Returns an untitled table from each column's heading and cells. Numbers follow the first
    /// `text_columns`.
    pub(crate) fn of_columns(
        name: &'static str,
        columns: Vec<(String, Vec<String>)>,
        text_columns: usize,
    ) -> Self {
        let mut table = Self {
            name,
            ..Self::default()
        };
        for (index, (head, cells)) in columns.into_iter().enumerate() {
            table
                .columns
                .push(Column::plain(&head, index >= text_columns));
            table.rows.resize(cells.len(), Row::default());
            for (row, cell) in table.rows.iter_mut().zip(cells) {
                row.cells.push(cell);
            }
        }
        table
    }
}

/// The heading of a table's column.
#[derive(Default, Serialize)]
pub(crate) struct Column {
    pub name: String,
    /// What the heading means, for a tooltip. It is empty if the heading says it all.
    pub tip: &'static str,
    /// Whether the cells are numbers, which are aligned to the right.
    pub numeric: bool,
    /// The value of the choice `sort` that a click on the heading sets. It is the column's name,
    /// after a `-` for descending order. `None` means that the column cannot be sorted.
    pub sort: Option<String>,
    /// The value of `aria-sort`, if the table is sorted by this column.
    pub sorted: Option<&'static str>,
}

impl Column {
    /// Returns a column that cannot be sorted.
    pub(crate) fn plain(name: &str, numeric: bool) -> Self {
        Self {
            name: name.to_owned(),
            numeric,
            ..Self::default()
        }
    }
}

/// A row of a table.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Row {
    pub cells: Vec<String>,
    /// The tooltips of some cells, by their index.
    pub tips: BTreeMap<usize, String>,
    /// The indices of the run and the case whose samples a click on the row opens.
    pub opens: Option<(usize, usize)>,
    /// The choices that a click on the row sets, to bring up its chart. Each is a choice's name and
    /// its new value.
    pub leads: Option<BTreeMap<&'static str, String>>,
}

/// The details of a case, which open under its row in the table of cases.
#[derive(Serialize)]
pub(crate) struct Samples {
    /// Each fact's name and text.
    pub facts: Vec<(&'static str, String)>,
    /// The case's samples, one in each row.
    pub table: Table,
}
