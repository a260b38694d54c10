//! What passes between the script and Rust. page/model.d.ts mirrors it. All strings are plain
//! text, except a chart's SVG.

use std::collections::{BTreeMap, BTreeSet};

use chunkbench_report::plot;
use serde::{Deserialize, Serialize};

/// What the user has set. A choice that no longer applies falls back to its default.
#[derive(Default, Deserialize)]
pub(crate) struct State {
    /// The room for a chart, in pixels.
    pub width: u32,
    /// The value of each choice, by its name.
    pub chosen: BTreeMap<String, String>,
    /// The values that each filter leaves out.
    pub hidden: BTreeMap<String, BTreeSet<String>>,
}

impl State {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        self.chosen.get(name).map_or("", String::as_str)
    }

    /// A choice among these values and their texts.
    pub(crate) fn choice(
        &self,
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        default: usize,
    ) -> Choice {
        let options: Vec<(String, String)> = options
            .into_iter()
            .map(|(a, b)| (a.into(), b.into()))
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

    /// A choice among texts that are their own values. The first is the default.
    pub(crate) fn among<'t>(
        &self,
        name: &'static str,
        label: &'static str,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> Choice {
        self.choice(name, label, texts.into_iter().map(|text| (text, text)), 0)
    }

    /// A choice of a stretch of `length` items, and that stretch.
    pub(crate) fn page<'i, T>(
        &self,
        name: &'static str,
        label: &'static str,
        items: &'i [T],
        length: usize,
    ) -> (Choice, &'i [T]) {
        let all = items.len();
        let text = |start: usize| {
            (
                start.to_string(),
                format!("{} to {} of {all}", start + 1, all.min(start + length)),
            )
        };
        let choice = self.choice(name, label, (0..all).step_by(length).map(text), 0);
        let stretch = items
            .chunks(length)
            .nth(choice.selected)
            .unwrap_or_default();
        (choice, stretch)
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Page {
    pub files: Vec<String>,
    pub views: Option<Choice>,
    /// The sentences that the page opens with, each with the words in it that stand out.
    pub answers: Vec<(String, String)>,
    /// Runs that did not finish and cases that failed, which are never folded away.
    pub notices: Vec<String>,
    /// The rest of the summary.
    pub sentences: Vec<String>,
    /// What the filters leave, if not all.
    pub scope: String,
    pub advice: Vec<Advice>,
    pub warnings: Vec<String>,
    pub filters: Vec<Filter>,
    pub choices: Vec<Choice>,
    /// Tables that stand before the charts.
    pub lists: Vec<Table>,
    pub charts: Vec<Chart>,
    pub tables: Vec<Table>,
}

impl Page {
    /// Shows a choice if there is anything to choose, and gives the place of the chosen option.
    pub(crate) fn offer(&mut self, choice: Choice) -> usize {
        let selected = choice.selected;
        self.choices
            .extend((choice.options.len() > 1).then_some(choice));
        selected
    }
}

#[derive(Serialize)]
pub(crate) struct Choice {
    name: &'static str,
    label: &'static str,
    options: Vec<(String, String)>,
    pub selected: usize,
}

impl Choice {
    pub(crate) fn value(&self) -> &str {
        self.options
            .get(self.selected)
            .map_or("", |(value, _)| value)
    }
}

#[derive(Serialize)]
pub(crate) struct Filter {
    pub name: &'static str,
    pub values: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Advice {
    pub title: String,
    /// Sentences, and tables, which begin with a space.
    pub blocks: Vec<String>,
    pub code: String,
}

#[derive(Serialize)]
pub(crate) struct Chart {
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

#[derive(Default, Serialize)]
pub(crate) struct Table {
    pub name: &'static str,
    pub title: String,
    pub note: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub pages: Option<Choice>,
}

#[derive(Default, Serialize)]
pub(crate) struct Column {
    pub name: &'static str,
    pub numeric: bool,
    /// The value of the choice `sort` that a click on the heading sets.
    pub sort: Option<String>,
    /// As `aria-sort` takes it.
    pub sorted: Option<&'static str>,
}

impl Column {
    pub(crate) fn plain(name: &'static str, numeric: bool) -> Self {
        Self {
            name,
            numeric,
            ..Self::default()
        }
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Row {
    pub cells: Vec<String>,
    /// The run and the case whose samples the row opens to.
    pub opens: Option<(usize, usize)>,
    /// The choices that bring up the row's chart.
    pub leads: Option<BTreeMap<&'static str, String>>,
}

/// What a row of the table of cases opens to.
#[derive(Serialize)]
pub(crate) struct Samples {
    pub facts: Vec<(&'static str, String)>,
    pub table: Table,
}
