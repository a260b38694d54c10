//! The text that goes with a chart's numbers: labels, hover texts, and the caveats under a chart.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. The *baseline* is the
//! entry that the others are compared with. An *overall* ranking combines several workloads. A
//! *metric* is the quantity that a chart shows, such as time or requests. *Screening* is the first
//! few rounds of a run, after which slow cases are dropped.
//!
//! A *run* is one saved result. A *case* is a layout timed with one store, reader and workload, and
//! a *round* times every case once. Times are *paired* if the cases took turns in the rounds of one
//! run, so that a slow spell of the machine hit them alike. A *tier* is a group of entries whose
//! times are not clearly different. The *current* layout is the one that the user's data has now,
//! and the *recommended* layout is the one that `tune` advises.

use super::Metric;
use super::canvas::Canvas;
use crate::rank::{Entry, Ranking, distinct, group};
use crate::summary::{self, plural};
use chunkbench_model::record::{Basis, Run};
use chunkbench_model::units::{count, size};

/// The most simulated links that the note under a chart describes.
const MOST_LINKS: usize = 2;

/// Describes a ranking's store, reader and array, for the line under a chart's title.
pub(super) fn setting(ranking: &Ranking) -> String {
    // The setting names the array already if several arrays were ranked. Do not name it twice.
    let array_name =
        Some(ranking.data.as_str()).filter(|array_name| !ranking.setting.contains(array_name));
    capital(&joined([Some(ranking.setting.as_str()), array_name], ", "))
}

/// Returns a ranking's workload in words, such as `8 rows`, or `all workloads` for an overall
/// ranking.
pub fn workload(ranking: &Ranking) -> String {
    if ranking.workload.is_some() {
        summary::reads_in_words(ranking)
    } else if ranking.partial {
        "the shared workloads".into()
    } else {
        "all workloads".into()
    }
}

/// Returns the text with its first letter in upper case.
pub(super) fn capital(text: &str) -> String {
    let mut chars = text.chars();
    chars
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(chars)
        .collect()
}

/// Joins the parts that are present and not empty, with `between` as the separator.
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

/// Returns an entry's label, followed by `(current)` or `(recommended)` if it has such a role.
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

/// Returns how much an entry deserves a row when there is no room for all. The baseline and the
/// recommended layout get 3, the current layout gets 1, and others get 0. A caller may raise an
/// entry to [`WINNER`].
pub(super) fn priority(entry: &Entry) -> u8 {
    if entry.baseline || entry.case().recommended {
        WINNER + 1
    } else {
        u8::from(entry.case().current)
    }
}

/// The [`priority`] that a chart gives to an entry that is the best of its column, store or reader.
/// Such an entry comes before the current layout, and after the baseline and the recommended
/// layout.
pub(super) const WINNER: u8 = 2;

/// Returns whether an entry is the baseline, the current layout or the recommended layout. The
/// labels of these entries are drawn in bold.
pub(super) fn is_notable(entry: &Entry) -> bool {
    priority(entry) > 0
}

/// Returns whether an entry's numbers were scaled up from a part of the workload.
fn is_scaled(entry: &Entry) -> bool {
    entry.cases.iter().any(|at| at.case.basis == Basis::Scaled)
}

/// Formats an entry's value with its unit. A leading `≈` marks a value that was scaled up from a
/// part of the workload. A trailing `*` marks a time from the screening rounds only.
/// [`write_caveats`] explains both marks under the chart.
pub(super) fn value(entry: &Entry, metric: Metric, value: f64) -> String {
    let about = if is_scaled(entry) { "≈" } else { "" };
    let early = if entry.screened_out && metric.follows_time() {
        "*"
    } else {
        ""
    };
    format!("{about}{}{early}", metric.show(value))
}

/// Returns an entry's hover text: all that is known of it, with one fact on each line.
pub(super) fn hover(entry: &Entry, ranking: &Ranking) -> String {
    let mut lines = vec![label(entry), ranking.title()];
    for metric in Metric::ALL {
        let Some(value) = metric.of(entry) else {
            continue;
        };
        let mut line = format!("{}: {}", metric.name(), metric.show(value));
        if let Some((low, high)) = metric.interval(entry) {
            line = format!("{line} ({} to {})", metric.show(low), metric.show(high));
        }
        lines.push(line);
    }
    let case = entry.case();
    if let Some(bytes) = case.stored_bytes {
        lines.push(format!("stored size: {}", size(bytes)));
    }
    let brief = false;
    if let Some(speed) = summary::gains::speed(entry, brief) {
        lines.push(format!("against the baseline: {speed}"));
    }
    // A case's basis says how much of the real work was measured. Name the weakest basis of the
    // entry's cases, unless all were measured in full.
    let facts = [
        entry.tier.map(|tier| format!("tier {tier}")),
        Some(plural(entry.times.len(), "round")),
        entry
            .screened_out
            .then(|| "dropped as slow after the first rounds".to_owned()),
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

/// Writes the paragraph under a chart that says how far its numbers can be trusted. The paragraph
/// starts with the chart's own notes in `more`, of which any `None` is skipped. Then comes each
/// caveat that applies to the entries in `drawn`, each of which is given with its ranking.
pub(super) fn write_caveats<'e, 'a: 'e>(
    canvas: &mut Canvas,
    metric: Metric,
    drawn: impl IntoIterator<Item = (&'e Ranking<'a>, &'e Entry<'a>)>,
    more: impl IntoIterator<Item = Option<String>>,
) {
    let drawn: Vec<_> = drawn.into_iter().collect();
    let cases = || drawn.iter().flat_map(|(_, entry)| &entry.cases);
    // One group for each distinct run. A group only repeats its run, so `run[0]` is the run itself.
    let runs = group(cases().map(|at| at.run), |run| std::ptr::from_ref(*run));
    let shows_time = metric.follows_time();
    let with_open_count = drawn
        .iter()
        .filter(|(ranking, _)| ranking.includes_open)
        .count();
    // The words for the part of the array that was measured, if a run did not measure all of it.
    let part = runs.iter().find_map(|run| run[0].data.sampled.as_deref());
    let sampled = part.is_some() || cases().any(|at| at.case.basis == Basis::Sampled);
    let overall = drawn.iter().find(|(ranking, _)| ranking.workload.is_none());
    let is_on_first_machine = |run: &Vec<&Run>| run[0].host.machine == runs[0][0].host.machine;

    let mut notes: Vec<String> = more.into_iter().flatten().collect();
    let mut note = |text: &str| notes.push(text.to_owned());
    if let Some((ranking, _)) = overall {
        note(&format!(
            "Overall covers {}.",
            summary::reads_in_words(ranking)
        ));
    }
    if shows_time && with_open_count == drawn.len() {
        note("Times include opening the array.");
    } else if shows_time && with_open_count > 0 {
        note("Times on a server or a simulated link include opening the array.");
    }
    if shows_time && drawn.iter().any(|(_, entry)| entry.screened_out) {
        note("* Timed only in the first few rounds, and then dropped as slow.");
    }
    if drawn.iter().any(|(_, entry)| is_scaled(entry)) {
        note("≈ Scaled up from a part of the workload.");
    }
    if sampled {
        let part = part.unwrap_or("a part of the array");
        note(&format!("Sampled: measured on {part}."));
    }
    if shows_time && (runs.len() > 1 || runs.iter().any(|run| run[0].unpaired)) {
        note("Unpaired: these cases did not take turns in one run, so drift may favour some.");
    }
    if shows_time && !runs.iter().all(is_on_first_machine) {
        note("The runs were made on different machines.");
    }
    let links = cases().filter_map(|at| at.case.simulated_link());
    let links = links.map(|link| format!("The {link} link is simulated, with {}.", link.figures));
    for sentence in distinct(links).iter().take(MOST_LINKS) {
        note(sentence);
    }
    if cases().any(|at| at.case.is_unchecked() && at.case.function().is_none()) {
        note("In some cases, not all values that were read were verified.");
    }
    if cases().any(|at| !at.case.fallback.is_empty()) {
        note("Some cases fell back to another reader.");
    }
    canvas.note(&notes.join(" "));
}

/// Returns the note for a chart that draws only `shown` of `all` rows, or `None` if it draws all.
pub(super) fn omitted_rows_note(shown: usize, all: usize) -> Option<String> {
    (shown < all).then(|| {
        format!(
            "Showing {} of {}: the best, and the baseline.",
            count(shown as u64),
            count(all as u64)
        )
    })
}
