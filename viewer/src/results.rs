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
use chunkbench_report::functions::FunctionReport;
use chunkbench_report::history::RunSummary;
use chunkbench_report::plot::{self, Metric, Options};
use chunkbench_report::rank::{self, CaseRef, Ranking, run_name};
use chunkbench_report::{export, summary};

use crate::library::Library;
use crate::model::{Choice, Controls, Filter, Page};
use crate::{advice, answer, arrays, cases, functions, gains};

/// The most values of one axis that are offered as a baseline.
const MOST_BASELINES: usize = 200;

/// The most runs that get a headline and tables of their own.
const MOST_ANSWERED_RUNS: usize = 4;

/// Returns the list of runs to choose from: all, each of [`Library::runs`] in turn, and then those
/// without samples. In a history, the default is the newest.
pub(crate) fn run_choice(library: &Library, controls: &Controls) -> Choice {
    let text = |name: &str, commit: &str, machine: &str| {
        let commit: String = commit.chars().take(8).collect();
        let mut parts = vec![name, &commit, machine];
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    };
    let mut options = vec![(String::new(), "all runs".to_owned())];
    let all = &library.runs;
    if all.len() < 2 {
        return controls.choice("run", "Run", options, 0);
    }
    for run in all {
        let commit = run.git.as_ref().map_or("", |git| &git.commit);
        options.push((
            RunSummary::key(run),
            text(run_name(run), commit, &run.host.machine),
        ));
    }
    if let Some(run) = library.older_run(controls.get("run")) {
        options.push((run.key.clone(), text(&run.run, &run.commit, run.machine())));
    }
    let mut newest = None;
    if library.history_first() {
        newest = (0..all.len()).max_by_key(|&at| (RunSummary::order(&all[at]), &all[at].run_id));
    }
    controls.choice("run", "Run", options, newest.map_or(0, |at| at + 1))
}

/// Returns the list of runs to choose from, and the chosen runs: all, or one.
fn runs<'a>(library: &'a Library, controls: &Controls) -> (Choice, &'a [Run]) {
    let choice = run_choice(library, controls);
    let all = &library.runs[..];
    // Option 0 is `all runs`.
    let one = choice
        .selected
        .checked_sub(1)
        .and_then(|at| all.get(at..=at));
    (choice, one.unwrap_or(all))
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
        let with_value = rank::cases(runs).filter(|at| !axis.of(at.case).is_empty());
        let by_value = rank::group(with_value, |at| axis.of(at.case));
        if by_value.len() > 1 {
            let checkbox = |at: CaseRef| (axis.of(at.case).into(), cases::value_in_words(axis, at));
            filters.push(Filter {
                name: axis.name(),
                values: by_value.iter().map(|same| checkbox(same[0])).collect(),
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

/// What the user has chosen as the baseline.
#[derive(Clone)]
enum Base {
    /// The baseline saved in the runs, or else the current layout, or else the first layout.
    Default,
    /// A value on an axis, such as `codec=zstd:3`.
    Value(Baseline),
    /// One whole layout, by its name.
    Layout(String),
}

impl Base {
    fn rank<'a>(&self, cases: &[CaseRef<'a>]) -> Vec<Ranking<'a>> {
        let cases = cases.iter().copied();
        match self {
            Self::Default => rank::rank_cases(cases, None),
            Self::Value(base) => rank::rank_cases(cases, Some(base)),
            Self::Layout(name) => rank::rank_against(cases, None, Some(name)),
        }
    }
}

/// Returns the drop-down list of baselines, and the one that the user has chosen. Each value that
/// tells `cases` apart is offered, and each whole layout if layouts differ in several respects.
fn baseline(cases: &[CaseRef], controls: &Controls) -> (Choice, Base) {
    let ranked = || cases.iter().copied().filter(|at| rank::is_ranked(at.case));
    let saved = cases.iter().map(|at| at.run.baseline.as_str());
    let default = match saved.into_iter().find(|saved| !saved.is_empty()) {
        Some(saved) => saved,
        None if ranked().any(|at| at.case.current) => "the current layout",
        None => "the first layout",
    };
    let mut options = vec![(Base::Default, String::new(), default.to_owned())];
    let mut axes: Vec<Axis> = Axis::all().collect();
    axes.retain(|&axis| axis != Axis::Workload && cases::varies(axis, ranked()));
    if axes.iter().filter(|axis| axis.is_layout()).count() > 1 {
        let layouts = rank::distinct(ranked().map(|at| &at.case.layout));
        for name in layouts.iter().take(MOST_BASELINES).map(ToString::to_string) {
            options.push((Base::Layout(name.clone()), format!("layout={name}"), name));
        }
    }
    for axis in axes {
        let with_value = ranked().filter(|at| !axis.of(at.case).is_empty());
        let by_value = rank::group(with_value, |at| axis.of(at.case));
        for same in by_value
            .iter()
            .take(MOST_BASELINES)
            .filter(|_| by_value.len() > 1)
        {
            let value = axis.of(same[0].case).into();
            let base = Baseline { axis, value };
            let text = format!("{} {}", axis.name(), cases::value_in_words(axis, same[0]));
            options.push((Base::Value(base.clone()), base.to_string(), text));
        }
    }
    let texts = options.iter().map(|(_, value, text)| (value, text));
    let choice = controls.choice("baseline", "Baseline", texts, 0);
    let (base, ..) = options.swap_remove(choice.selected);
    (choice, base)
}

/// Adds what a run says whatever the controls do: its advice, its arrays, or its functions.
fn fill_facts(page: &mut Page, run: &Run, is_one_of_several: bool, controls: &Controls) {
    let mut headline = None;
    let mut tables = Vec::from_iter(arrays::table(run, controls));
    if let Some(advice) = &run.advice {
        headline = Some(advice::headline(run, advice));
        tables.extend(gains::table(advice));
        page.advice
            .extend(advice::card(run, advice, is_one_of_several));
    } else if let Some(report) = FunctionReport::of(run) {
        headline = Some((report.headline.clone(), String::new()));
        tables.push(functions::table(report));
    }
    if let Some((mut sentence, emphasised)) = headline {
        if is_one_of_several {
            sentence = format!("{}: {sentence}", run_name(run));
        }
        page.answers.push((sentence, emphasised));
    }
    for mut table in tables {
        table.title = advice::titled(&table.title, run, is_one_of_several);
        page.lists.push(table);
    }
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
    let rankings = base.rank(&shown);

    for run in runs {
        if page.answers.len() < MOST_ANSWERED_RUNS {
            fill_facts(page, run, runs.len() > 1, controls);
        }
    }
    if shown.is_empty() && !filters.is_empty() {
        let text = "No case passes the filters.";
        page.answers.push((text.to_owned(), String::new()));
    } else if rankings.is_empty() && page.answers.is_empty() {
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
    page.filters = filters;
    fill_chosen_ranking(page, &rankings, baselines, runs.len() > 1, controls);
    page.tables
        .push(cases::table(&library.runs, &shown, &rankings, controls));
}

/// Offers the choices of array, setting, workload, metric, baseline and rows. Then adds the answer and
/// the charts of the chosen ranking. `baselines` is the list from [`baseline`], which is
/// passed in so that it appears among the other choices. Adds nothing if there are no rankings.
fn fill_chosen_ranking(
    page: &mut Page,
    rankings: &[Ranking],
    baselines: Choice,
    has_several_runs: bool,
    controls: &Controls,
) {
    let mut settings = summary::settings(rankings);
    let arrays = rank::distinct(rankings.iter().map(|ranking| ranking.data.as_str()));
    let chosen_array = page.offer(controls.among("data", "Array", arrays.iter().copied()));
    settings.retain(|same| Some(&same[0].data.as_str()) == arrays.get(chosen_array));
    // The array has a list of its own, so a setting need not name it.
    let names = settings.iter().map(|same| {
        let name = same[0].setting.strip_suffix(&format!(", {}", same[0].data));
        name.unwrap_or(&same[0].setting)
    });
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
    let workloads = same_setting
        .iter()
        .map(|ranking| (ranking.name(), plot::workload(ranking)));
    let chosen_workload = page.offer(controls.choice("workload", "Workload", workloads, 0));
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
    answer::fill(page, rankings, focus, options.metric, has_several_runs);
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
    if let Base::Value(base) = base {
        // Saving the chosen baseline makes the file rank as the page does.
        for run in &mut runs {
            run.baseline = base.to_string();
        }
    }
    export::csv(&runs)
}
