//! The short report that `run` prints: the verdict and the main rankings, cut to fit on a screen.

use super::document::{Document, Style, Tone};
use super::{rankings, sections};
use crate::rank::{self, Ranking};
use crate::summary;
use chunkbench_model::record::Run;

/// The most that is shown of each part of the report.
#[derive(Clone, Copy)]
struct Extent {
    sentences: usize,
    /// The number of rankings.
    tables: usize,
    /// The rows of each ranking.
    rows: usize,
    /// The workloads that are explained.
    workloads: usize,
    /// The reasons why cases failed or were skipped.
    reasons: usize,
}

/// The extents to try, from the longest report to the shortest. Each gives up what matters least.
const EXTENTS: [Extent; 7] = [
    Extent {
        sentences: 4,
        tables: 3,
        rows: 12,
        workloads: 6,
        reasons: 3,
    },
    Extent {
        sentences: 4,
        tables: 2,
        rows: 6,
        workloads: 6,
        reasons: 2,
    },
    Extent {
        sentences: 4,
        tables: 1,
        rows: 8,
        workloads: 6,
        reasons: 2,
    },
    Extent {
        sentences: 3,
        tables: 1,
        rows: 5,
        workloads: 4,
        reasons: 1,
    },
    Extent {
        sentences: 2,
        tables: 1,
        rows: 4,
        workloads: 3,
        reasons: 1,
    },
    Extent {
        sentences: 1,
        tables: 1,
        rows: 3,
        workloads: 3,
        reasons: 1,
    },
    Extent {
        sentences: 1,
        tables: 1,
        rows: 2,
        workloads: 0,
        reasons: 0,
    },
];

/// Builds the report, cut to `extent`.
fn document(runs: &[Run], ranked: &[Ranking], sentences: &[String], extent: Extent) -> Document {
    let mut document = sections::heading(runs, 1);
    sections::answer(
        &mut document,
        sentences.iter().take(extent.sentences).cloned().collect(),
    );
    let mut leading = summary::leading(ranked);
    leading.truncate(extent.tables);
    for ranking in &leading {
        rankings::ranking(&mut document, ranking, false, extent.rows);
    }
    rankings::workloads(&mut document, ranked, extent.workloads);
    sections::reasons(&mut document, runs, extent.reasons);
    let mut legend = rankings::legend(&leading);
    let is_cut = leading.len() < ranked.len() || extent.sentences < sentences.len();
    if is_cut {
        legend.push("--all shows every ranking, here or in chunkbench report.".to_owned());
    }
    if !legend.is_empty() {
        document.space();
        document.text(legend.join(" "), Tone::Faint);
    }
    document
}

/// The report for a terminal, in at most `lines` lines unless even its shortest form takes more. A
/// result of `tune` is never cut.
pub fn brief_table(runs: &[Run], style: Style, lines: usize) -> String {
    if runs.iter().any(|run| run.advice.is_some()) {
        return super::table(runs, style);
    }
    let ranked = rank::rank(runs);
    let mut sentences = summary::sentences(&ranked);
    // The verdicts of the third and later settings go last, so that they are cut first.
    let later: Vec<String> = summary::leading(&ranked)
        .into_iter()
        .skip(2)
        .map(summary::verdict)
        .collect();
    sentences.sort_by_key(|sentence| later.contains(sentence));
    let mut text = String::new();
    for extent in EXTENTS {
        text = document(runs, &ranked, &sentences, extent).terminal(style);
        if text.lines().count() <= lines {
            break;
        }
    }
    text
}
