//! The two tables of `tune`'s answer. One shows the layouts and the size before and after, and the
//! other the time of each read.
//!
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use chunkbench_model::record::Gain;
use chunkbench_model::text::node_name;

use super::recommendation::{ArrayChange, ArrayState, DatasetSize, Recommendation};
use super::text::{change_with_interval, read_cells, reads_heading, table};
use crate::rank::group;
use crate::summary::listed;

/// The most rows of layouts. This limit and the next keep the answer on one screen.
const MAX_LAYOUT_ROWS: usize = 3;
/// The most workloads whose times are shown.
const MAX_WORKLOAD_ROWS: usize = 4;
/// A row names up to three arrays if their paths are no longer than this, and otherwise one.
const SHORT_PATH: usize = 10;

/// Returns the cells for an array's layout before and after. The format and the way of reading are
/// named only if they change.
fn layout_cells(array: &ArrayChange) -> [String; 2] {
    let cell = |state: &ArrayState| {
        let mut text = state.in_words(&array.axes);
        if array.old.layout.format != array.new.layout.format {
            text = format!("{} {text}", state.layout.format);
        }
        match &state.read_chunks {
            Some(blocks) if array.old.read_chunks != array.new.read_chunks => {
                format!("{text}, read {blocks}")
            }
            _ => text,
        }
    };
    [cell(&array.old), cell(&array.new)]
}

impl Recommendation {
    /// Returns the lines of the table of layouts, with the dataset's size and its price if it has
    /// one. Arrays with the same layouts share a row. `new_size` is the size after the change.
    pub(super) fn layouts_table(&self, new_size: DatasetSize) -> Vec<String> {
        let groups = group(&self.arrays, |array| layout_cells(array));
        let mut rows = Vec::new();
        for arrays in groups.iter().take(MAX_LAYOUT_ROWS) {
            let paths = || arrays.iter().map(|array| node_name(&array.array));
            let are_short = paths().take(3).all(|path| path.len() <= SHORT_PATH);
            let names = listed(paths(), if are_short { 3 } else { 1 });
            let [old, new] = layout_cells(arrays[0]);
            let new = if old == new { "the same".into() } else { new };
            rows.push([names, old, new].map(Some));
        }
        let more: usize = groups.iter().skip(MAX_LAYOUT_ROWS).map(Vec::len).sum();
        if more > 0 {
            rows.push([Some(format!("and {more} more")), None, None]);
        }
        let sizes = [
            "size".to_owned(),
            self.old_size.to_string(),
            new_size.to_string(),
        ];
        rows.push(sizes.map(Some));
        if let Some([before, after]) = self.cost_cells(new_size) {
            rows.push(["a month".to_owned(), before, after].map(Some));
        }
        if self.changes() || !self.other_changes.is_empty() {
            return table(["array", "before", "after"], &rows);
        }
        // An empty column is not drawn.
        for row in &mut rows {
            row[2] = None;
        }
        table(["array", "layout", ""], &rows)
    }

    /// Returns the lines of the table with the time of each read: first those of `gains`, and then
    /// the dataset's usual reads. If no layout changes, only the present times are shown.
    pub(super) fn reads_table(&self, gains: &[Gain]) -> Vec<String> {
        let row = |gain: &Gain, detail: &str| {
            let [name, before, after] = read_cells(gain, detail);
            [name, before, after, change_with_interval(gain)].map(Some)
        };
        let mut rows = Vec::new();
        for (index, gain) in gains.iter().enumerate() {
            // The overall gain has no read in words. For a program, the program's gain says more.
            let is_shown = if gain.words.is_empty() {
                self.changes() && self.program.is_none()
            } else {
                index < MAX_WORKLOAD_ROWS
            };
            if is_shown && gain.program_s.is_some() {
                rows.push(row(gain, "like your program's"));
            } else if is_shown {
                rows.push(row(gain, &gain.workload));
            }
        }
        for gain in &self.usual_gains {
            rows.push(row(gain, "another usual read"));
        }
        if rows.is_empty() {
            return Vec::new();
        }
        let heading = reads_heading(self.arrays.iter().filter(|array| array.is_timed).count());
        if self.changes() {
            return table([&heading, "before", "after", "change"], &rows);
        }
        for row in &mut rows {
            row[2..].fill(None);
        }
        table([&heading, "time", "", ""], &rows)
    }
}
