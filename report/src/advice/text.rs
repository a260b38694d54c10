//! Pieces of text and tables that are used both in `tune`'s recommendation, and in the report on
//! the rewritten dataset.
//!
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - The **overall** gain combines the gains of all workloads.

use chunkbench_model::record::Gain;
use chunkbench_model::units::duration;

use crate::export::{Style, columns};
use crate::summary::rough;

/// A measured gain below this is called a slowdown. A gain between this and 1 is too near to 1 for
/// that.
pub(super) const SLOWER_BELOW: f64 = 0.95;
/// If the high end of a gain's interval is more than this many times its low end, the user is given
/// a bound and not a figure.
const WIDEST_USEFUL_INTERVAL: f64 = 2.5;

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

/// Returns whether an interval of a gain is too wide for the figure in its middle to be useful.
pub(super) fn is_too_wide((low, high): (f64, f64)) -> bool {
    high > WIDEST_USEFUL_INTERVAL * low
}

/// Returns a gain in words, such as `3.0x faster` or `at least 40x slower`. A read is called faster
/// or slower only if all that is known of its gain lies on one side of 1. If the gain has no
/// interval, or too wide a one, only a bound is given.
pub(super) fn change(gain: &Gain) -> String {
    let (low, high) = match gain.interval {
        Some(interval) => interval,
        None if gain.at_least && gain.at_most => return "too slow to compare".into(),
        None if gain.at_least => (gain.gain, f64::INFINITY),
        None if gain.at_most => (0.0, gain.gain),
        None => (gain.gain, gain.gain),
    };
    let about = if gain.estimate { "about " } else { "" };
    match is_too_wide((low, high)) {
        true if low > 1.0 => format!("at least {}x faster", rough(low)),
        true if high < 1.0 => format!("at least {}x slower", rough(high.recip())),
        true => "an unknown change".into(),
        false if low > 1.0 => format!("{about}{}x faster", rough(gain.gain)),
        false if high < 1.0 => format!("{about}{}x slower", rough(gain.gain.recip())),
        false => "no clear change".into(),
    }
}

/// Returns a workload's gain as part of a sentence, such as `3.0x faster for a map`.
pub(super) fn change_for_a_read(gain: &Gain) -> String {
    format!("{} for {}", change(gain), gain.words)
}

/// Returns a gain in words with its interval if it has a useful one, such as `41x faster (34 to
/// 49)`.
pub(super) fn change_with_interval(gain: &Gain) -> String {
    let words = change(gain);
    let (low, high) = match gain.interval.filter(|&interval| !is_too_wide(interval)) {
        Some((low, high)) if low > 1.0 => (low, high),
        Some((low, high)) if high < 1.0 => (high.recip(), low.recip()),
        _ => return words,
    };
    format!("{words} ({} to {})", rough(low), rough(high))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn within(low: f64, high: f64) -> String {
        change_with_interval(&Gain {
            gain: (low * high).sqrt(),
            interval: Some((low, high)),
            ..Gain::default()
        })
    }

    #[test]
    fn a_gain_has_two_digits() {
        assert_eq!(
            [2.94, 9.97, 41.4, 1849.0].map(rough),
            ["2.9", "10", "41", "1,800"]
        );
    }

    #[test]
    fn a_wide_interval_gives_a_bound_or_no_figure() {
        assert_eq!(within(2.0, 4.5), "3.0x faster (2.0 to 4.5)");
        assert_eq!(within(0.16, 0.25), "5.0x slower (4.0 to 6.2)");
        assert_eq!(within(0.9, 1.3), "no clear change");
        assert_eq!(within(2.0, 20.0), "at least 2.0x faster");
        assert_eq!(within(0.01, 0.5), "at least 2.0x slower");
        assert_eq!(within(0.5, 20.0), "an unknown change");
    }
}
