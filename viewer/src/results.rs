//! Fills the page's Results view: the answer, the filters, the charts and the table of cases. The
//! CSV export is here too, since it follows the same controls.
//!
//! A *run* is one saved result. A *case* is an array's layout with a store, a reader and a
//! workload. An *axis* is one respect in which cases differ, such as codec, store or reader. A
//! *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *setting* is the data, store and reader that the
//! entries of a ranking share.
//!
//! The *controls* hold what the user has selected. A *choice* is a drop-down list, and `page.offer`
//! shows a choice and returns the index of its selected option. A *filter* is the checkboxes that
//! hide cases by their value on one axis. A *history* is a set of runs that repeat the same
//! measurements. The *answer* is the sentences that name the best layouts, and the *advice* is the
//! layout that `tune` recommends.

use chunkbench_model::axis::{Axis, Baseline};
use chunkbench_model::record::{Case, Run, Status};
use chunkbench_model::units::count;
use chunkbench_report::history::RunSummary;
use chunkbench_report::plot::{self, Metric, Options};
use chunkbench_report::rank::{self, CaseRef, Ranking, run_name};
use chunkbench_report::{export, summary};

use crate::library::Library;
use crate::model::{Choice, Controls, Filter, Page};
use crate::{answer, arrays, cases, gains};

/// The most values of one axis that are offered as a baseline.
const MOST_BASELINES: usize = 200;

/// Returns the list of runs to choose from, and the chosen runs: all, or one. In a history, the
/// default is the newest.
fn runs<'a>(library: &'a Library, controls: &Controls) -> (Choice, &'a [Run]) {
    let all = &library.runs[..];
    let mut options = vec![(String::new(), "all runs".to_owned())];
    let offered = if all.len() > 1 { all } else { &[] };
    for run in offered {
        let commit = run
            .git
            .as_ref()
            .map(|git| git.commit.chars().take(8).collect::<String>());
        let parts = [
            run_name(run),
            commit.as_deref().unwrap_or_default(),
            &run.host.machine,
        ];
        let text = parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(", ");
        options.push((format!("{} {} {text}", run.run_id, run.started_at), text));
    }
    let mut newest = None;
    if library.history_first() {
        newest = (0..offered.len()).max_by_key(|&at| RunSummary::order(&all[at]));
    }
    let choice = controls.choice("run", "Run", options, newest.map_or(0, |at| at + 1));
    // Option 0 is `all runs`.
    let runs = choice
        .selected
        .checked_sub(1)
        .map_or(all, |at| &all[at..=at]);
    (choice, runs)
}

/// Returns a filter for each axis on which the cases differ, and a test of whether a case passes
/// them all.
fn filters<'s>(
    runs: &[Run],
    controls: &'s Controls,
) -> (Vec<Filter>, impl Fn(&Case) -> bool + use<'s>) {
    let mut filters = Vec::new();
    let mut hidden = Vec::new();
    for axis in Axis::all().filter(|&axis| cases::varies(axis, rank::cases(runs))) {
        let values = axis.values(runs.iter().flat_map(|run| &run.cases));
        if values.len() > 1 {
            filters.push(Filter {
                name: axis.name(),
                values: values.into_iter().map(Into::into).collect(),
            });
            if let Some(values) = controls.hidden.get(axis.name()) {
                hidden.push((axis, values));
            }
        }
    }
    (filters, move |case: &Case| {
        !hidden
            .iter()
            .any(|(axis, values)| values.contains(&*axis.of(case)))
    })
}

/// Returns the drop-down list of baselines, and the baseline that the user has chosen. A
/// [`Baseline`] is a value on an axis, such as `codec=zstd:3`, and each value that tells `cases`
/// apart is offered. `None` means the list's first option: the baseline saved in the runs, or else
/// the current layout, or else the first layout.
fn baseline(cases: &[CaseRef], controls: &Controls) -> (Choice, Option<Baseline>) {
    let mut bases = vec![None];
    for axis in Axis::all()
        .filter(|&axis| axis != Axis::Workload && cases::varies(axis, cases.iter().copied()))
    {
        let values = axis.values(
            cases
                .iter()
                .map(|at| at.case)
                .filter(|case| rank::is_ranked(case)),
        );
        if values.len() > 1 {
            bases.extend(values.into_iter().take(MOST_BASELINES).map(|value| {
                Some(Baseline {
                    axis,
                    value: value.into(),
                })
            }));
        }
    }
    let saved = cases
        .iter()
        .map(|at| at.run.baseline.as_str())
        .find(|saved| !saved.is_empty());
    let current = cases.iter().any(|at| at.case.current);
    let default = saved.unwrap_or(if current {
        "the current layout"
    } else {
        "the first layout"
    });
    let option = |base: &Option<Baseline>| match base {
        Some(base) => (base.to_string(), base.to_string()),
        None => (String::new(), default.to_owned()),
    };
    let choice = controls.choice("baseline", "Baseline", bases.iter().map(option), 0);
    let base = bases.swap_remove(choice.selected);
    (choice, base)
}

/// Fills the page with the results that the user's choices and filters leave.
pub(crate) fn fill(page: &mut Page, library: &Library, controls: &Controls) {
    let (choice, runs) = runs(library, controls);
    let shows_all_runs = page.offer(choice) == 0;
    page.warnings = if shows_all_runs {
        library.warnings()
    } else {
        export::warnings(runs)
    };
    let (filters, passes) = filters(runs, controls);
    let shown: Vec<CaseRef> = rank::cases(runs).filter(|at| passes(at.case)).collect();
    let (baselines, base) = baseline(&shown, controls);
    let rankings = rank::rank_cases(shown.iter().copied(), base.as_ref());

    if shown.is_empty() && !filters.is_empty() {
        let text = "No case passes the filters.";
        page.answers.push((text.to_owned(), String::new()));
    } else if rankings.is_empty() {
        let text = "No case has a time: the table gives each one's reason.";
        page.answers.push((text.to_owned(), String::new()));
    }
    page.notices = export::unfinished(runs)
        .chain(answer::failures(shown.iter().copied()))
        .collect();
    let all: usize = runs.iter().map(|run| run.cases.len()).sum();
    // The filters hide some of the cases, but not all.
    if (1..all).contains(&shown.len()) {
        page.scope = format!(
            "The filters leave {} of {}.",
            count(shown.len() as u64),
            summary::plural(all, "case")
        );
    }
    let skipped = shown
        .iter()
        .filter(|at| rank::outcome(at.case).0 == Status::Skipped)
        .count();
    if skipped > 0 {
        let cases = summary::plural(skipped, "case");
        page.warnings.push(format!(
            "{cases} skipped, so not ranked; the table gives the reasons"
        ));
    }
    page.advice = answer::advice(runs);
    page.filters = filters;
    fill_chosen_ranking(page, &rankings, baselines, controls);
    page.tables
        .push(cases::table(&library.runs, &shown, &rankings, controls));
}

/// Offers the choices of setting, workload, metric, baseline and rows. Then adds the answer, the
/// tables and the charts of the chosen ranking. `baselines` is the list from [`baseline`], which is
/// passed in so that it appears among the other choices. Adds nothing if there are no rankings.
fn fill_chosen_ranking(
    page: &mut Page,
    rankings: &[Ranking],
    baselines: Choice,
    controls: &Controls,
) {
    let settings = summary::settings(rankings);
    let names = settings.iter().map(|rankings| rankings[0].setting.as_str());
    let has_advice = |rankings: &Vec<&Ranking>| {
        rankings[0]
            .entries
            .iter()
            .any(|entry| entry.case().recommended)
    };
    let choice = controls.choice(
        "setting",
        "Setting",
        names.map(|name| (name, name)),
        settings.iter().position(has_advice).unwrap_or(0),
    );
    let chosen_setting = page.offer(choice);
    let Some(same_setting) = settings.get(chosen_setting) else {
        return;
    };
    let workloads = same_setting.iter().map(|ranking| plot::workload(ranking));
    let chosen_workload = page.offer(controls.among("workload", "Workload", workloads));
    let focus = same_setting[chosen_workload];

    let measured = |metric: &Metric| focus.entries.iter().any(|entry| metric.of(entry).is_some());
    let metrics: Vec<Metric> = Metric::ALL.into_iter().filter(measured).collect();
    let metric = page.offer(controls.among(
        "metric",
        "Metric",
        metrics.iter().map(|metric| metric.name()),
    ));
    page.offer(baselines);
    // Offer the row limits only up to the first that shows every entry.
    let mut limits = vec![20, 100, 1000];
    let exceeded = limits
        .iter()
        .filter(|&&limit| limit < focus.entries.len())
        .count();
    limits.truncate(1 + exceeded);
    let rows = page.offer(controls.choice(
        "rows",
        "Rows",
        limits.iter().map(|n| (n.to_string(), format!("best {n}"))),
        0,
    ));
    let options = Options {
        width: controls.width,
        metric: metrics.get(metric).copied().unwrap_or_default(),
        rows: limits[rows],
    };
    answer::fill(page, rankings, focus, options.metric);
    let mut runs = focus.entries.iter().map(|entry| entry.cases[0].run);
    page.lists.extend(runs.find_map(gains::table));
    page.lists.extend(arrays::table(rankings, focus));
    page.charts = plot::charts(rankings, focus, options)
        .into_iter()
        .map(Into::into)
        .collect();
}

/// Exports the chosen runs as CSV, with only the cases that pass the filters.
pub(crate) fn csv(library: &Library, controls: &Controls) -> String {
    let (choice, runs) = runs(library, controls);
    let mut runs = runs.to_vec();
    // The page relabelled the runs with their files' names, so restore the original labels. Option
    // 0 is all runs, whose labels start at index 0. Option `n` is the run at index `n - 1`.
    for (run, label) in runs
        .iter_mut()
        .zip(&library.labels[choice.selected.saturating_sub(1)..])
    {
        run.label.clone_from(label);
    }
    let (_, passes) = filters(&runs, controls);
    for run in &mut runs {
        run.cases.retain(&passes);
    }
    let cases: Vec<CaseRef> = rank::cases(&runs).collect();
    let (_, base) = baseline(&cases, controls);
    if let Some(base) = base {
        // Saving the chosen baseline makes the file rank as the page does.
        for run in &mut runs {
            run.baseline = base.to_string();
        }
    }
    export::csv(&runs)
}
