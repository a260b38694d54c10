//! The words that go with a number: what it belongs to, and what qualifies it.

use super::Metric;
use super::canvas::Canvas;
use crate::rank::{Entry, Ranking, group};
use crate::stats::Ratio;
use crate::summary::{self, plural};
use chunkbench_model::record::Basis;
use chunkbench_model::units::{count, size};

/// The setting and the array, for under a chart's title.
pub(super) fn setting(ranking: &Ranking) -> String {
    let data = Some(ranking.data.as_str()).filter(|data| !ranking.setting.contains(data));
    capital(&joined([Some(ranking.setting.as_str()), data], ", "))
}

/// What a ranking ranks on.
pub fn workload<'r>(ranking: &'r Ranking) -> &'r str {
    match (ranking.workload, ranking.partial) {
        (Some(_), _) => ranking.name(),
        (None, true) => "the shared workloads",
        (None, false) => "all workloads",
    }
}

pub(super) fn capital(text: &str) -> String {
    let mut chars = text.chars();
    chars
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(chars)
        .collect()
}

pub(super) fn joined(
    parts: impl IntoIterator<Item = Option<impl AsRef<str>>>,
    between: &str,
) -> String {
    let parts: Vec<_> = parts
        .into_iter()
        .flatten()
        .filter(|part| !part.as_ref().is_empty())
        .collect();
    parts
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(between)
}

/// An entry's label, with its role.
pub(super) fn label(entry: &Entry) -> String {
    let case = entry.case();
    let roles = joined(
        [
            case.current.then_some("current"),
            case.recommended.then_some("recommended"),
        ],
        ", ",
    );
    if roles.is_empty() {
        entry.label.clone()
    } else {
        format!("{} ({roles})", entry.label)
    }
}

/// An entry's claim to be drawn when there is no room for all. The baseline and the recommended layout have the
/// strongest, then comes a [`WINNER`], and then the current layout.
pub(super) fn claim(entry: &Entry) -> u8 {
    if entry.baseline || entry.case().recommended {
        WINNER + 1
    } else {
        u8::from(entry.case().current)
    }
}

/// The claim of an entry that is the best of its column or side.
pub(super) const WINNER: u8 = 2;

/// Whether an entry's label stands out.
pub(super) fn notable(entry: &Entry) -> bool {
    claim(entry) > 0
}

fn scaled(entry: &Entry) -> bool {
    entry.cases.iter().any(|at| at.case.basis == Basis::Scaled)
}

/// A value with its unit, and the marks that [`qualify`] explains.
pub(super) fn value(entry: &Entry, metric: Metric, value: f64) -> String {
    let about = if scaled(entry) { "≈" } else { "" };
    let early = if entry.screened_out && metric.follows_time() {
        "*"
    } else {
        ""
    };
    format!("{about}{}{early}", metric.show(value))
}

/// A speed-up with its interval, or with the reason why it has none.
pub fn speedup(ratio: Ratio) -> String {
    summary::ratio(ratio) + if ratio.paired { "" } else { " unpaired" }
}

/// All that is known of an entry, a fact on each line.
pub(super) fn hover(entry: &Entry, ranking: &Ranking) -> String {
    let mut lines = vec![label(entry), ranking.title()];
    for metric in Metric::ALL {
        let Some(value) = metric.of(entry) else {
            continue;
        };
        let interval = metric
            .interval(entry)
            .map(|(a, b)| format!("({} to {})", metric.show(a), metric.show(b)));
        lines.push(joined(
            [
                Some(format!("{}: {}", metric.name(), metric.show(value))),
                interval,
            ],
            " ",
        ));
    }
    let case = entry.case();
    lines.extend(
        case.stored_bytes
            .map(|bytes| format!("stored size: {}", size(bytes))),
    );
    lines.extend(
        entry
            .speedup
            .map(|ratio| format!("speed against the baseline: {}", speedup(ratio))),
    );
    let facts = [
        entry.tier.map(|tier| format!("tier {tier}")),
        Some(plural(entry.times.len(), "round")),
        entry
            .screened_out
            .then(|| "dropped after screening".to_owned()),
        entry
            .cases
            .iter()
            .map(|at| at.case.basis)
            .max()
            .filter(|b| *b != Basis::Measured)
            .map(|b| b.name().to_owned()),
        Some(case.fallback.clone()),
    ];
    lines.push(joined(facts, ", "));
    lines.join("\n")
}

/// Writes under a chart what qualifies the numbers of these entries. `more` are the chart's own notes.
pub(super) fn qualify<'e, 'a: 'e>(
    canvas: &mut Canvas,
    metric: Metric,
    drawn: impl IntoIterator<Item = (&'e Ranking<'a>, &'e Entry<'a>)>,
    more: impl IntoIterator<Item = Option<String>>,
) {
    let drawn: Vec<_> = drawn.into_iter().collect();
    let cases = || drawn.iter().flat_map(|(_, entry)| &entry.cases);
    let runs = group(cases().map(|at| at.run), |run| std::ptr::from_ref(*run));
    let timed = metric.follows_time();
    let opened = drawn
        .iter()
        .filter(|(ranking, _)| ranking.includes_open)
        .count();
    let part = runs.iter().find_map(|run| run[0].data.sampled.as_deref());
    let sampled = part.is_some() || cases().any(|at| at.case.basis == Basis::Sampled);
    let overall = drawn.iter().find(|(ranking, _)| ranking.workload.is_none());
    let covered = overall.map(|(ranking, _)| summary::covered(ranking));
    let notes = [
        (
            covered.is_some(),
            &*format!("Overall covers {}.", covered.unwrap_or_default()),
        ),
        (
            timed && opened == drawn.len(),
            "Times include opening the array.",
        ),
        (
            timed && opened > 0 && opened < drawn.len(),
            "Times on a server or a simulated link include opening the array.",
        ),
        (
            timed && drawn.iter().any(|(_, entry)| entry.screened_out),
            "* From the screening rounds only.",
        ),
        (
            drawn.iter().any(|(_, entry)| scaled(entry)),
            "≈ Scaled up from a part of the workload.",
        ),
        (
            sampled,
            &format!(
                "Sampled: measured on {}.",
                part.unwrap_or("a part of the array")
            ),
        ),
        (
            timed && (runs.len() > 1 || runs.iter().any(|run| run[0].unpaired)),
            "Unpaired: these cases did not take turns in one run, so drift may favour some.",
        ),
        (
            timed
                && runs
                    .iter()
                    .any(|run| run[0].host.machine != runs[0][0].host.machine),
            "The runs were made on different machines.",
        ),
        (
            cases().any(|at| at.case.is_unchecked()),
            "Some results are unchecked.",
        ),
        (
            cases().any(|at| !at.case.fallback.is_empty()),
            "Some cases fell back to another reader.",
        ),
    ];
    let notes = notes
        .into_iter()
        .map(|(holds, text)| holds.then(|| text.to_owned()));
    canvas.note(&joined(more.into_iter().chain(notes), " "));
}

/// Says so if only the best `shown` of `all` are drawn.
pub(super) fn cut(shown: usize, all: usize) -> Option<String> {
    (shown < all).then(|| {
        format!(
            "Showing {} of {}: the best, and the baseline.",
            count(shown as u64),
            count(all as u64)
        )
    })
}
