//! The text that the page opens with: the answer for the ranking that the user has chosen, the
//! advice of `tune`, and the cases that failed.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. A *metric* is the quantity that a chart shows, such as
//! time or requests. A *case* is an array's layout with a store, a reader and a workload.
//!
//! A *run* is one saved result. The *advice* is the layout that `tune` recommends, and a *card* is
//! the box on the page that shows it. A *verdict* is a sentence that names a ranking's best layout.
//! A *tier* is a group of entries whose times are not clearly different, and tier 1 is the fastest.

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Run, Status};
use chunkbench_report::plot::Metric;
use chunkbench_report::rank::{self, CaseRef, Entry, Ranking, group, run_name};
use chunkbench_report::summary::{self, listed, plural};

use crate::model::{Advice, Page};
use crate::stores;

/// The most stores that get a headline.
const MOST_ANSWERS: usize = 4;
/// The most reasons for failure that are spelled out.
const MOST_REASONS: usize = 3;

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
    let tied: Vec<&str> = ranking
        .entries
        .iter()
        .filter(is_tied)
        .map(|entry| entry.label.as_str())
        .collect();
    let baseline = ranking
        .baseline()
        .filter(|entry| !is_tied(entry))
        .and_then(|entry| metric.of(entry));
    let against = baseline
        .map(|other| format!(", against {} for the baseline", metric.show(other)))
        .unwrap_or_default();
    let has = if tied.len() > 1 { "have" } else { "has" };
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
    let tied = listed(tied, 2);
    let value = metric.show(value);
    let sentence = format!("{scope}: {tied} {has} the {least} {name}, at {value}{against}.");
    (sentence, emphasised)
}

/// Returns the verdict on the chosen ranking, `focus`, and then one verdict for each other store,
/// since the best layout may differ by store. Each is a pair as [`verdict`] returns it. There are
/// at most [`MOST_ANSWERS`].
fn verdicts(rankings: &[Ranking], focus: &Ranking, metric: Metric) -> Vec<(String, String)> {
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
        .map(|same| verdict(same[0], metric))
        .collect()
}

/// Sets `page.answers`, the headlines, and `page.sentences`, the summary below them. `focus` is the
/// ranking that the user has chosen.
///
/// Without advice, the headlines are the verdicts. With advice, the headline is the advice's first
/// line, since the fastest layout may break a limit that the user gave `tune`. That line is also
/// removed from its card, so `page.advice` must be filled before this is called.
pub(crate) fn fill(page: &mut Page, rankings: &[Ranking], focus: &Ranking, metric: Metric) {
    let advised = focus
        .entries
        .iter()
        .find_map(|entry| Some((entry.cases[0].run, entry.cases[0].run.advice.as_ref()?)));
    let Some((run, advice)) = advised else {
        page.answers = verdicts(rankings, focus, metric);
        page.stores = stores::cards(rankings);
        page.sentences = summary::findings(rankings);
        // Do not repeat in the summary what a headline says.
        page.sentences.retain(|sentence| {
            page.answers
                .iter()
                .all(|(answer, _)| !answer.starts_with(sentence))
        });
        return;
    };
    let layout = run
        .cases
        .iter()
        .find(|case| case.recommended)
        .map(|case| case.layout.to_string())
        .unwrap_or_default();
    let headline = advice
        .summary
        .first()
        .cloned()
        .unwrap_or_else(|| format!("The advice is {layout}."));
    // The headline is not repeated in the card that it comes from.
    let mut cards = page.advice.iter_mut();
    if let Some(card) = cards.find(|card| card.blocks.first() == Some(&headline)) {
        card.blocks.remove(0);
    }
    page.answers = vec![(headline, layout)];
    let recommended = focus.entries.iter().find(|entry| entry.case().recommended);
    if metric != Metric::Time {
        page.sentences.push(verdict(focus, metric).0);
    } else if recommended.is_some_and(|entry| entry.tier > Some(1)) {
        let scope = summary::scope(focus);
        let fastest = &focus.entries[0].label;
        page.sentences.push(format!(
            "{scope}, {fastest} is faster. The advice also heeds the limits, the goal and any other workloads."
        ));
    }
}

/// Returns a card of advice for each run of `tune`. Indented lines of its summary are the rows of a
/// table, and stay together.
pub(crate) fn advice(runs: &[Run]) -> Vec<Advice> {
    let card = |run: &Run| {
        let advice = run.advice.as_ref()?;
        let blocks = advice
            .summary
            .chunk_by(|a, b| a.starts_with(' ') && b.starts_with(' '))
            .map(|lines| lines.join("\n"));
        Some(Advice {
            title: if runs.len() > 1 {
                format!("Advice from run {}", run_name(run))
            } else {
                "Advice".to_owned()
            },
            blocks: blocks.filter(|block| !block.is_empty()).collect(),
            code: advice.next_step().1,
        })
    };
    runs.iter().filter_map(card).collect()
}

/// Returns a sentence for each reason why cases failed. After [`MOST_REASONS`] reasons, one last
/// sentence counts the remaining cases.
pub(crate) fn failures<'a>(cases: impl Iterator<Item = CaseRef<'a>>) -> Vec<String> {
    let reasons = group(cases.filter(|at| at.case.status == Status::Failed), |at| {
        &at.case.reason
    });
    let sentence = |same: &Vec<CaseRef>| {
        let layouts = group(same, |at| &at.case.layout);
        let layouts = listed(
            layouts.iter().map(|same| same[0].case.layout.to_string()),
            2,
        );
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
