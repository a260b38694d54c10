//! Pieces of text and tables that are used both in `tune`'s recommendation, and in the report on
//! the rewritten dataset.
//!
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - The **overall** gain combines the gains of all workloads.

use chunkbench_model::record::Gain;
use chunkbench_model::units::duration;

use crate::export::{Style, columns};
pub(super) use crate::summary::gains::{
    change, change_for_a_read, change_with_interval, is_too_wide,
};

/// A measured gain below this is called a slowdown. A gain between this and 1 is too near to 1 for
/// that.
pub(super) const SLOWER_BELOW: f64 = 0.95;

/// Returns a table of left-aligned columns as indented lines, after an empty line. A cell that is
/// `None` is blank, and a column without any cells is left out.
pub(super) fn table<const N: usize>(heads: [&str; N], rows: &[[Option<String>; N]]) -> Vec<String> {
    // Columns from the given index on would be aligned to the right, so `N` aligns none.
    let text = columns(heads, N, rows, Style::default());
    let mut lines = vec![String::new()];
    lines.extend(
        text.lines()
            .filter(|line| !line.is_empty())
            .map(str::to_owned),
    );
    lines
}

/// Returns the heading of the column that names the reads. `arrays` is how many arrays were timed.
/// If there are several, a row's times are sums over the arrays, and the heading says so.
pub(super) fn reads_heading(arrays: usize) -> String {
    if arrays > 1 {
        format!("each read, of {arrays} arrays in turn")
    } else {
        "each read".into()
    }
}

/// Returns the first three cells of a workload's row: its name with `detail` in brackets, and the
/// time of one read before and after. A time is marked `over` if its layout timed out. The overall
/// gain is recognised by its empty `words`, and gets only its name.
pub(super) fn read_cells(gain: &Gain, detail: &str) -> [String; 3] {
    if gain.words.is_empty() {
        return [gain.workload.clone(), String::new(), String::new()];
    }
    let one_read = |seconds: f64, timed_out: bool| {
        let over = if timed_out { "over " } else { "" };
        format!("{over}{}", duration(seconds / gain.reads.max(1) as f64))
    };
    [
        format!("{} ({detail})", gain.words),
        one_read(gain.old_s, gain.at_least),
        one_read(gain.new_s, gain.at_most),
    ]
}

/// Formats a fraction from 0 to 1 as a whole percentage. A positive fraction that would round to 0%
/// becomes `under 1%`.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 {
        "under 1%".into()
    } else {
        format!("{:.0}%", 100.0 * share)
    }
}
