//! Fills the page's History view: tables of the lasting changes (*steps*), and a chart of each case
//! over time.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. A *series* is one case on one machine, across runs. A *choice* is a drop-down list on
//! the page.
//!
//! A *figure* is a measured quantity, such as time or requests, which the page calls a metric. A
//! *digest* is a run's summary, without its raw timings. A *regression* is a step for the worse.
//! `page.offer` shows a choice, and returns the index of the selected option.

use chunkbench_model::record::Run;
use chunkbench_report::history::{History, HistoryFigure, RunSummary, Series, Step};
use chunkbench_report::plot::timeline;
use chunkbench_report::rank::{self, distinct};
use chunkbench_report::summary::listed;
use chunkbench_report::{compare, export};

use crate::answer::MOST_REASONS;
use crate::library::Library;
use crate::model::{Controls, Page, Row, Table};

/// The number of charts on one page.
const CHARTS_PER_PAGE: usize = 12;
/// The number of regressions on one page. Improvements get a quarter of that.
const ROWS_PER_PAGE: usize = 20;

/// Returns the value that stands for a series in the choice `case`.
fn id(series: &Series) -> String {
    format!("{}, {}", series.name, series.setting)
}

/// Fills the page with the history of the branch, machine, metric and case that the user has
/// chosen. It adds those four choices, the summary, notices about the newest run, the tables of
/// steps and one page of charts.
pub(crate) fn fill(page: &mut Page, library: &Library, controls: &Controls) {
    let mut branches = distinct(
        library
            .digests()
            .map(|run| run.branch.as_str())
            .filter(|name| !name.is_empty()),
    );
    // With a single branch there is nothing to choose, and a list of one option is not shown.
    if branches.len() < 2 {
        branches.clear();
    }
    let options = [("", "all branches")]
        .into_iter()
        .chain(branches.iter().map(|&name| (name, name)));
    let chosen = page.offer(controls.choice("branch", "Branch", options, 0));
    // Option 0 is `all branches`.
    let branch = chosen.checked_sub(1).map(|at| branches[at]);
    let history = History::new(
        library
            .digests()
            .filter(|run| branch.is_none_or(|name| run.branch == name)),
    );
    fill_answer(page, library, &history);
    for worse in [true, false] {
        page.lists.extend(changes(&history, worse, controls));
    }

    // The cases with the largest regressions come first, and so does their machine.
    let worse = true;
    let regressions = history.changes(worse);
    let order = regressions
        .iter()
        .map(|(at, _)| *at)
        .chain(0..history.series.len());
    let mut series: Vec<&Series> = distinct(order)
        .into_iter()
        .map(|at| &history.series[at])
        .collect();
    let machines = distinct(series.iter().map(|series| series.machine()));
    let chosen = page.offer(controls.among("machine", "Machine", machines.clone()));
    let Some(machine) = machines.get(chosen) else {
        return;
    };
    series.retain(|series| series.machine() == *machine);

    let measured = |figure: &HistoryFigure| {
        series
            .iter()
            .flat_map(|s| &s.points)
            .any(|(_, case)| figure.of(case).is_some())
    };
    let figures: Vec<HistoryFigure> = HistoryFigure::ALL.into_iter().filter(measured).collect();
    // The default figure is that of the machine's largest regression.
    let largest_regression = regressions
        .iter()
        .find(|(at, _)| history.series[*at].machine() == *machine);
    let default_figure = largest_regression
        .and_then(|(_, step)| figures.iter().position(|figure| *figure == step.figure));
    let options = figures.iter().map(|figure| (figure.name(), figure.name()));
    let chosen =
        page.offer(controls.choice("figure", "Metric", options, default_figure.unwrap_or(0)));
    let figure = figures.get(chosen);

    let options = [(String::new(), "all cases".to_owned())]
        .into_iter()
        .chain(series.iter().map(|s| (id(s), id(s))));
    let chosen_case = if series.len() > 1 {
        page.offer(controls.choice("case", "Case", options, 0))
    } else {
        0
    };
    // Option 0 is `all cases`.
    let series = chosen_case
        .checked_sub(1)
        .map_or(&series[..], |at| &series[at..=at]);
    let (pages, series) = controls.page("charts", "Charts", series, CHARTS_PER_PAGE);
    page.offer(pages);
    let charts = series
        .iter()
        .filter_map(|series| timeline(series, figure.copied().unwrap_or_default(), controls.width));
    page.charts = charts.map(Into::into).collect();
}

/// Adds the headlines, the rest of the summary, and the reasons why cases failed.
fn fill_answer(page: &mut Page, library: &Library, history: &History) {
    page.sentences = history.summary();
    let mut headlines = vec![page.sentences.remove(0)];
    let is_newest = |run: &&Run| {
        history
            .runs
            .last()
            .is_some_and(|last| last.key == RunSummary::key(run))
    };
    let newest = library.runs.iter().find(is_newest);
    // The newest run may hold a comparison of its own, which is far more exact than a history.
    if let Some(gate) = newest.and_then(compare::as_saved)
        && gate.passes().is_ok_and(|passes| !passes)
    {
        headlines[0] = format!("Over time: {}", headlines[0]);
        headlines.insert(0, format!("In the newest result, {}", gate.headline()));
    }
    page.answers = headlines
        .into_iter()
        .map(|text| (text, String::new()))
        .collect();

    let unfinished = export::unfinished(newest.map(std::slice::from_ref).unwrap_or_default());
    page.notices = unfinished
        .map(|sentence| sentence.replacen("This run", "The newest run", 1))
        .collect();
    let by_reason = rank::group(history.failing(), |series| &series.last().1.reason);
    for same in by_reason.iter().take(MOST_REASONS) {
        let (run, case) = same[0].last();
        let names = listed(same.iter().map(|series| series.name.as_str()), 2);
        page.notices
            .push(format!("{names} failed in {}: {}", run.name(), case.reason));
    }
}

/// Returns the table of the regressions if `worse`, else of the improvements. Returns `None` if
/// there are none.
fn changes(history: &History, worse: bool, controls: &Controls) -> Option<Table> {
    let changes = history.changes(worse);
    if changes.is_empty() {
        return None;
    }
    let (name, title) = if worse {
        ("regressions", "Regressions")
    } else {
        ("improvements", "Improvements")
    };
    let (pages, shown) = controls.page(
        name,
        title,
        &changes,
        if worse {
            ROWS_PER_PAGE
        } else {
            ROWS_PER_PAGE / 4
        },
    );
    let row = |(at, step): &(usize, Step)| {
        let series = &history.series[*at];
        let figure = step.figure;
        let mut between = vec![series.span(step), series.points[step.to].0.date.clone()];
        between.extend(series.versions_around(step));
        let cells = [
            step.change(),
            figure.name().to_owned(),
            format!("{}\n{}", series.name, series.setting),
            format!(
                "{} to {}",
                figure.show(step.before),
                figure.show(step.after)
            ),
            between.join("\n"),
            series.machine().to_owned(),
            series.state_of(step),
        ];
        // A click on the row sets these choices, which brings up the step's chart.
        let leads = [
            ("machine", series.machine().to_owned()),
            ("figure", figure.name().to_owned()),
            ("case", id(series)),
        ];
        Row {
            cells: cells.into(),
            leads: Some(leads.into()),
            ..Row::default()
        }
    };
    let columns = [
        "change", "metric", "case", "level", "between", "machine", "now",
    ];
    Some(Table {
        note: "The largest first. Choose one to see its chart.".to_owned(),
        pages: (shown.len() < changes.len()).then_some(pages),
        ..Table::of_text(name, title, &columns, shown.iter().map(row).collect())
    })
}
