//! What the page opens with: the answer for what the controls have chosen, and what is wrong with the runs.

use chunkbench_model::axis::Axis;
use chunkbench_model::record::{Run, Status};
use chunkbench_report::plot::Metric;
use chunkbench_report::rank::{self, CaseRef, Entry, Ranking, group, run_name};
use chunkbench_report::summary::{self, listed, plural};

use crate::model::{Advice, Page};

const MOST_ANSWERS: usize = 4;
const MOST_REASONS: usize = 3;

/// A sentence, and the words in it that stand out. Only a clear winner does.
fn verdict(ranking: &Ranking, metric: Metric) -> (String, String) {
    let (scope, name) = (summary::scope(ranking), metric.name());
    let Some((best, value)) = metric.best(ranking) else {
        return (format!("{scope}: {name} was not measured."), String::new());
    };
    if metric.follows_time() {
        let alone = best.tier == Some(1)
            && ranking
                .entries
                .get(1)
                .is_some_and(|next| next.tier == Some(2));
        let rate = format!(" The best {name} is {}.", metric.show(value));
        let sentence = summary::verdict(ranking) + if metric == Metric::Time { "" } else { &rate };
        return (
            sentence,
            if alone {
                best.label.clone()
            } else {
                String::new()
            },
        );
    }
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
    let (has, least) = (
        if tied.len() > 1 { "have" } else { "has" },
        if metric == Metric::Memory {
            "lowest"
        } else {
            "fewest"
        },
    );
    let stressed = if tied.len() > 1 || ranking.entries.len() == 1 {
        String::new()
    } else {
        best.label.clone()
    };
    (
        format!(
            "{scope}: {} {has} the {least} {name}, at {}{against}.",
            listed(tied, 2),
            metric.show(value)
        ),
        stressed,
    )
}

/// The verdict on the chosen ranking, and then that of each other store under its first setting.
fn verdicts(rankings: &[Ranking], focus: &Ranking, metric: Metric) -> Vec<(String, String)> {
    let store = |ranking: &&Ranking| {
        let own = |axis: Axis| {
            (!ranking.choices.contains(&axis))
                .then(|| axis.of(ranking.entries[0].case()).into_owned())
        };
        [Axis::Store, Axis::Network].map(own)
    };
    let alike = rankings
        .iter()
        .filter(|ranking| ranking.workload == focus.workload && ranking.data == focus.data);
    let stores = group(
        std::iter::once(focus)
            .chain(alike)
            .chain(summary::leading(rankings)),
        store,
    );
    stores
        .iter()
        .take(MOST_ANSWERS)
        .map(|same| verdict(same[0], metric))
        .collect()
}

/// Fills in the headline and the findings. Advice leads, since the fastest layout may break a limit.
pub(crate) fn tell(page: &mut Page, rankings: &[Ranking], focus: &Ranking, metric: Metric) {
    let advised = focus
        .entries
        .iter()
        .find_map(|entry| Some((entry.cases[0].run, entry.cases[0].run.advice.as_ref()?)));
    let Some((run, advice)) = advised else {
        page.answers = verdicts(rankings, focus, metric);
        page.sentences = summary::sentences(rankings);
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
    for card in page
        .advice
        .iter_mut()
        .filter(|card| card.blocks.first() == Some(&headline))
        .take(1)
    {
        card.blocks.remove(0);
    }
    page.answers = vec![(headline, layout)];
    let recommended = focus.entries.iter().find(|entry| entry.case().recommended);
    if metric != Metric::Time {
        page.sentences.push(verdict(focus, metric).0);
    } else if recommended.is_some_and(|entry| entry.tier > Some(1)) {
        let (scope, fastest) = (summary::scope(focus), &focus.entries[0].label);
        page.sentences.push(format!(
            "{scope}, {fastest} is faster. The advice also heeds the limits, the goal and any other workloads."
        ));
    }
}

/// A card for each run of `tune`. The indented lines of its summary are the rows of a table, and stay together.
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

/// The cases that failed, by reason.
pub(crate) fn failures<'a>(cases: impl Iterator<Item = CaseRef<'a>>) -> Vec<String> {
    let reasons = group(cases.filter(|at| at.case.status == Status::Failed), |at| {
        &at.case.reason
    });
    let tell = |same: &Vec<CaseRef>| {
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
    let rest: usize = reasons.iter().skip(MOST_REASONS).map(Vec::len).sum();
    let more = (rest > 0).then(|| {
        format!(
            "{} failed too; the table of all cases gives the reasons.",
            plural(rest, "other case")
        )
    });
    reasons
        .iter()
        .take(MOST_REASONS)
        .map(tell)
        .chain(more)
        .collect()
}
