//! Results as text: tables for people, and files for other programs.

use crate::record::Run;

/// A run as our JSON.
pub fn json(run: &Run) -> String {
    // Serialising cannot fail: every map has string keys.
    serde_json::to_string(run).unwrap_or_default() + "\n"
}

/// How a table is drawn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The terminal's width, if there is one.
    pub width: Option<usize>,
    /// Whether to use ANSI colours.
    pub colour: bool,
}

/// The rankings for a terminal.
pub fn table(runs: &[Run], _style: Style) -> String {
    let rankings = crate::rank::rank(runs);
    let rows = rankings.iter().flat_map(|ranking| {
        let entries = ranking
            .entries
            .iter()
            .map(|entry| format!("  {:?} {} {}\n", entry.tier, entry.label, crate::units::duration(entry.time)));
        std::iter::once(ranking.title() + "\n").chain(entries)
    });
    rows.collect()
}

/// What qualifies these runs' numbers, each with its fix.
pub fn warnings(runs: &[Run]) -> Vec<String> {
    runs.iter().flat_map(|run| run.notes.clone()).collect()
}
