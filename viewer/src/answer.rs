//! The sentences that answer for the ranking that the user has chosen, and those on the cases that
//! failed.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *metric* is the quantity that a chart shows, such as
//! time or requests. A *case* is an array's layout with a store, a reader and a workload.
//!
//! A *run* is one saved result. The *advice* is the layout that `tune` recommends. A *verdict* is
//! a sentence that names a ranking's best layout. A *tier* is a group of entries whose times are not clearly different, and tier 1 is the fastest.

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Run, Status};
use chunkbench_report::plot::Metric;
use chunkbench_report::rank::{self, CaseRef, Entry, Ranking, group, run_name};
use chunkbench_report::summary::{self, listed, plural};

use crate::model::Page;
use crate::stores;

/// The most stores that get a headline.
const MOST_ANSWERS: usize = 4;
/// The most reasons for failure that are spelled out.
pub(crate) const MOST_REASONS: usize = 3;

/// Returns a sentence that names a ranking's best layout by a metric. The second string is the part
/// of it to emphasise, which is empty unless there is one clear winner.
fn verdict(ranking: &Ranking, metric: Metric) -> (String, String) {
    let scope = summary::scope(ranking);
    let name = metric.name();
    let Some((best, value)) = metric.best(ranking) else {
        return (format!("{scope}: {name} was not measured."), String::new());
    };
    if metric.follows_time() {
        let is_clear_winner = best.tier == Some(1)
            && ranking
                .entries
                .get(1)
                .is_some_and(|next| next.tier == Some(2));
        let rate = format!(" The best {name} is {}.", metric.show(value));
        let sentence = summary::verdict(ranking) + if metric == Metric::Time { "" } else { &rate };
        let emphasised = if is_clear_winner {
            best.label.clone()
        } else {
            String::new()
        };
        return (sentence, emphasised);
    }
    // Only times have tiers. For other metrics, an entry within 3% of the best value is tied with
    // it.
    let is_tied = |entry: &&Entry| {
        metric
            .of(entry)
            .is_some_and(|other| other <= value * rank::MARGIN)
    };
    let mut tied: Vec<&Entry> = ranking.entries.iter().filter(is_tied).collect();
    tied.sort_by(|a, b| {
        metric
            .of(a)
            .unwrap_or(0.0)
            .total_cmp(&metric.of(b).unwrap_or(0.0))
    });
    if tied.len() > 1 && tied.len() == ranking.entries.len() {
        let value = metric.show(value);
        let sentence = format!("{scope}: all have about the same {name}, {value}.");
        return (sentence, String::new());
    }
    let baseline = ranking
        .baseline()
        .filter(|entry| !is_tied(entry))
        .and_then(|entry| metric.of(entry));
    let against = baseline
        .map(|other| format!(", against {} for the baseline", metric.show(other)))
        .unwrap_or_default();
    let least = if metric == Metric::Memory {
        "lowest"
    } else {
        "fewest"
    };
    let emphasised = if tied.len() > 1 || ranking.entries.len() == 1 {
        String::new()
    } else {
        best.label.clone()
    };
    let equals = match tied.len() {
        0 | 1 => String::new(),
        _ => {
            let others = tied[1..].iter().map(|entry| entry.label.as_str());
            format!(" Within 3% of that: {}.", listed(others, 2))
        }
    };
    let value = metric.show(value);
    let best = &best.label;
    let sentence = format!("{scope}: {best} has the {least} {name}, at {value}{against}.{equals}");
    (sentence, emphasised)
}

/// Returns the verdict on the chosen ranking, `focus`, and then one verdict for each other store,
/// since the best layout may differ by store. Each is a pair as [`verdict`] returns it. There are
/// at most [`MOST_ANSWERS`]. With `names_run`, each says which run it is about.
fn verdicts(
    rankings: &[Ranking],
    focus: &Ranking,
    metric: Metric,
    names_run: bool,
) -> Vec<(String, String)> {
    // The key that groups rankings: their store and simulated network. Either is `None` if the
    // ranking's own entries are compared on it, since the ranking then has no single value.
    let store = |ranking: &&Ranking| {
        let fixed_value = |axis: Axis| {
            (!ranking.choices.contains(&axis))
                .then(|| axis.of(ranking.entries[0].case()).into_owned())
        };
        [Axis::Store, Axis::Network].map(fixed_value)
    };
    let same_workload = rankings
        .iter()
        .filter(|ranking| ranking.workload == focus.workload && ranking.data == focus.data);
    // The first ranking of each group gets the verdict. So the order is one of preference: the
    // focus, rankings of the same workload and array, and then each store's main rankings.
    let stores = group(
        std::iter::once(focus)
            .chain(same_workload)
            .chain(summary::leading(rankings)),
        store,
    );
    stores
        .iter()
        .take(MOST_ANSWERS)
        .map(|same| {
            let (sentence, winner) = verdict(same[0], metric);
            let run = same[0].entries[0].cases[0].run;
            let is_of_run = |entry: &Entry| std::ptr::eq(entry.cases[0].run, run);
            // Where a ranking mixes runs, its labels name them.
            if names_run && same[0].entries.iter().all(is_of_run) {
                (format!("{}: {sentence}", run_name(run)), winner)
            } else {
                (sentence, winner)
            }
        })
        .collect()
}

/// Adds the answer for `focus`, the ranking that the user has chosen. `has_several_runs` says
/// whether several runs are shown.
///
/// A run with advice, or one of functions, has a headline of its own already. Its verdict could
/// mislead, since the fastest layout may break a limit that the user gave `tune`.
pub(crate) fn fill(
    page: &mut Page,
    rankings: &[Ranking],
    focus: &Ranking,
    metric: Metric,
    has_several_runs: bool,
) {
    let runs = group(
        focus.entries.iter().map(|entry| entry.cases[0].run),
        |run| std::ptr::from_ref(*run),
    );
    let has_headline = |run: &Run| run.advice.is_some() || run.is_of_functions();
    if !runs.iter().any(|same| has_headline(same[0])) {
        let verdicts = verdicts(rankings, focus, metric, has_several_runs);
        page.stores = stores::cards(rankings);
        page.sentences = summary::findings(rankings);
        // Do not repeat in the summary what a headline says.
        page.sentences.retain(|sentence| {
            verdicts
                .iter()
                .all(|(answer, _)| !answer.contains(sentence))
        });
        page.answers.extend(verdicts);
        return;
    }
    let recommended = focus.entries.iter().find(|entry| entry.case().recommended);
    if metric != Metric::Time {
        page.sentences.push(verdict(focus, metric).0);
    } else if recommended.is_some_and(|entry| entry.tier > Some(1)) {
        let scope = summary::scope(focus);
        let fastest = &focus.entries[0].label;
        page.sentences.push(format!(
            "{scope}, {fastest} was faster in the search. The advice also heeds the limits, the goal and any other workloads."
        ));
    }
}

/// Returns a sentence for each reason why cases failed. After [`MOST_REASONS`] reasons, one last
/// sentence counts the remaining cases.
pub(crate) fn failures<'a>(cases: impl Iterator<Item = CaseRef<'a>>) -> Vec<String> {
    let reasons = group(cases.filter(|at| at.case.status == Status::Failed), |at| {
        &at.case.reason
    });
    let sentence = |same: &Vec<CaseRef>| {
        let name = |at: &CaseRef| match at.case.function() {
            Some(function) => format!("{function} in {}", at.case.python),
            None => at.case.layout.to_string(),
        };
        let layouts = listed(rank::distinct(same.iter().map(name)), 2);
        format!(
            "{} failed ({layouts}): {}",
            plural(same.len(), "case"),
            same[0].case.reason
        )
    };
    let mut sentences: Vec<String> = reasons.iter().take(MOST_REASONS).map(sentence).collect();
    let rest: usize = reasons.iter().skip(MOST_REASONS).map(Vec::len).sum();
    if rest > 0 {
        sentences.push(format!(
            "{} failed too; the table of all cases gives the reasons.",
            plural(rest, "other case")
        ));
    }
    sentences
}
