//! The short report that `run` prints: the verdict and the main rankings, cut to fit on a screen.
//!
//! A *ranking* orders layouts by time, and each of its rows is an *entry*. A *setting* is the data,
//! store and reader that the entries of a ranking share. The *verdict* is the sentence that names a
//! ranking's best layout.
//!
//! A *case* is a layout timed with one store, reader and workload. A setting's *main* (or
//! *leading*) ranking is the one that combines all its workloads, if it has such a ranking. `tune`
//! is the command that recommends a layout.

use super::document::{Document, Style, Tone};
use super::{rankings, sections};
use crate::rank::{self, Ranking};
use crate::summary;
use chunkbench_model::record::Run;

/// The most that is shown of each part of the report.
#[derive(Clone, Copy)]
struct Limits {
    /// The sentences of the answer at the top, such as the verdicts.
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

/// The limits to try, from the longest report to the shortest. Each drops what matters least.
const LIMITS: [Limits; 7] = [
    Limits {
        sentences: 4,
        tables: 3,
        rows: 12,
        workloads: 6,
        reasons: 3,
    },
    Limits {
        sentences: 4,
        tables: 2,
        rows: 6,
        workloads: 6,
        reasons: 2,
    },
    Limits {
        sentences: 4,
        tables: 1,
        rows: 8,
        workloads: 6,
        reasons: 2,
    },
    Limits {
        sentences: 3,
        tables: 1,
        rows: 5,
        workloads: 4,
        reasons: 1,
    },
    Limits {
        sentences: 2,
        tables: 1,
        rows: 4,
        workloads: 3,
        reasons: 1,
    },
    Limits {
        sentences: 1,
        tables: 1,
        rows: 3,
        workloads: 3,
        reasons: 1,
    },
    Limits {
        sentences: 1,
        tables: 1,
        rows: 2,
        workloads: 0,
        reasons: 0,
    },
];

/// Builds one version of the short report, cut to `limits`. `ranked` is all the rankings of `runs`,
/// and `sentences` is the whole answer, with the most important sentence first.
fn document(runs: &[Run], ranked: &[Ranking], sentences: &[String], limits: Limits) -> Document {
    // Any limit but the full report's makes the heading list every run.
    let mut document = sections::heading(runs, 1);
    let mut store_tables = summary::store_tables(ranked);
    store_tables.truncate(limits.tables);
    for table in &store_tables {
        rankings::stores(&mut document, table);
    }
    // A table of stores has named the best layouts already.
    if store_tables.is_empty() {
        sections::answer(
            &mut document,
            sentences.iter().take(limits.sentences).cloned().collect(),
        );
    }
    let mut leading = summary::leading(ranked);
    leading.truncate(limits.tables);
    for ranking in &leading {
        let may_spill = false; // A second table would take too many lines.
        rankings::ranking(&mut document, ranking, may_spill, limits.rows);
    }
    rankings::workloads(&mut document, ranked, limits.workloads);
    sections::reasons(&mut document, runs, limits.reasons);
    let mut legend = rankings::legend(&leading, &store_tables);
    let is_cut = leading.len() < ranked.len() || limits.sentences < sentences.len();
    if is_cut {
        legend.push("--all shows every ranking, here or in chunkbench report.".to_owned());
    }
    if !legend.is_empty() {
        document.space();
        document.text(legend.join(" "), Tone::Faint);
    }
    document
}

/// Returns the report for a terminal, in at most `lines` lines unless even its shortest form takes
/// more. A result of `tune` is never cut.
pub fn brief_table(runs: &[Run], style: Style, lines: usize) -> String {
    if runs.iter().any(|run| run.advice.is_some()) {
        return super::table(runs, style);
    }
    let ranked = rank::rank(runs);
    let mut sentences = summary::findings(&ranked);
    // The verdicts of the third and later settings go last, so that they are cut first.
    let later: Vec<String> = summary::leading(&ranked)
        .into_iter()
        .skip(2)
        .map(summary::verdict)
        .collect();
    sentences.sort_by_key(|sentence| later.contains(sentence));
    let mut text = String::new();
    for limits in LIMITS {
        text = document(runs, &ranked, &sentences, limits).terminal(style);
        if text.lines().count() <= lines {
            break;
        }
    }
    text
}
