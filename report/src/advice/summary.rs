//! The text of `tune`'s answer for a whole dataset: which layout to use, how much faster each read
//! gets, and what that does to the size and the price.
//!
//! - INPUT is the user's dataset. Without one, `tune` works on generated data.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - The **baseline** is the layout that the recommendation is compared with: INPUT's layout, or
//!   else the **writer's default**, which is what h5py or zarr-python makes when it is told
//!   nothing.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.
//! - A **reader** is the library that makes the timed reads, such as h5py.
//! - **Read chunks** are the blocks that one task of a reader reads, such as Dask's chunks.
//! - A **link** is a simulated network between the reader and the store, such as `--network cloud`.
//! - A **recorded program** is a program of the user whose reads were logged, as by
//!   `chunkbench tune FILE -- python analysis.py {}`.

use std::fmt;

use chunkbench_model::layout::Layout;
use chunkbench_model::record::{Gain, ProgramGain};
use chunkbench_model::units::{count, duration, size};

use super::program::prediction;
use super::remarks::Remark;
use super::text::{gain_text, read_cells, reads_heading, table};
use crate::rank::group;
use crate::summary::{factor, listed, plural};

/// The most rows of layouts. This limit and the next two keep the answer on one screen.
const MAX_LAYOUT_ROWS: usize = 4;
/// The most workloads whose times are shown.
const MAX_WORKLOAD_ROWS: usize = 6;
/// The most remarks below the tables.
const MAX_REMARKS: usize = 5;

/// An array before or after the change. It prints as its layout and its read chunks.
#[derive(Clone, Debug)]
pub struct ArrayState {
    /// How the array is stored.
    pub layout: Layout,
    /// The read chunks as words that follow "read it", such as `without Dask`. `None` means the
    /// reader's default.
    pub read_chunks: Option<String>,
    /// The array's stored size in bytes, after compression.
    pub bytes: u64,
    /// How many files or objects the array has, counting one for the metadata of the dataset's
    /// root.
    pub objects: u64,
}

impl fmt::Display for ArrayState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.read_chunks {
            Some(blocks) => write!(f, "{}, read {blocks}", self.layout),
            None => write!(f, "{}", self.layout),
        }
    }
}

/// What is recommended for one array: its state before and after, and how much of that was
/// measured.
#[derive(Clone, Debug)]
pub struct ArrayChange {
    /// The array's path, which is empty for generated data and for a store that is one array.
    pub array: String,
    /// The baseline: INPUT's layout, or else the writer's default.
    pub old: ArrayState,
    /// The recommendation.
    pub new: ArrayState,
    /// Whether `new` has INPUT's layout, so that the array needs no rewriting.
    pub is_kept: bool,
    /// Whether the array was timed. An untimed array just gets the layout that was chosen for
    /// another array with the same axes.
    pub is_timed: bool,
    /// Whether the size of `new` was measured, and not estimated.
    pub is_size_known: bool,
}

/// All the facts that go into `tune`'s answer. The caller fills them in after the search, and
/// [`Self::lines`] turns them into text.
pub struct Recommendation<'a> {
    /// The tuned arrays, of which there must be at least one. The first is the array that matters
    /// most, and was timed.
    pub arrays: &'a [ArrayChange],
    /// The stored size of everything else in the dataset.
    pub other_bytes: u64,
    /// The files or objects of everything else in the dataset.
    pub other_objects: u64,
    /// The gain of each workload, and last the overall gain if there are several.
    pub gains: &'a [Gain],
    /// The predicted gain of a recorded program.
    pub program: Option<&'a ProgramGain>,
    /// The dollars that an object store charges for one run of the workloads, before and after. It
    /// is `None` if no price applies, as on a local disk.
    pub dollars: Option<(f64, f64)>,
    /// Whether there is an INPUT. Otherwise the data was generated.
    pub has_input: bool,
    /// Whether the gains are over INPUT's layout, and not over the writer's default.
    pub baseline_is_current: bool,
    /// Whether the goal was the lowest cost, and not the shortest time.
    pub is_for_cost: bool,
    /// The reader that the layouts were timed with.
    pub reader: &'a str,
    /// The name of the link that the layouts were timed behind, if there was one.
    pub link: Option<&'a str>,
    /// If the user gave no workloads, `tune` guessed from the array's axes what it is, and timed
    /// the usual reads of such an array. This is the guess, such as `an image`. It is `None` if the
    /// user chose the workloads.
    pub assumed_purpose: Option<&'a str>,
    /// The remarks on the choice, the most important first.
    pub remarks: Vec<Remark>,
    /// A remark for the very end, where code to write the layout would follow. It says why `--emit`
    /// gave no code, or suggests that flag.
    pub closing: Option<Remark>,
    /// How many layouts got a predicted time.
    pub considered: usize,
    /// How many layouts were timed.
    pub timed: usize,
    /// How long the search took.
    pub spent_s: f64,
}

/// Returns a workload's gain as part of the headline, such as `3.0x faster for a map`. A read is
/// called faster or slower only if the whole interval of its gain lies on one side of 1. A gain
/// without an interval is a lower bound, since the old layout timed out.
fn change_text(gain: &Gain) -> String {
    let about = if gain.estimate { "about " } else { "" };
    let read = &gain.words;
    match gain.interval {
        None if gain.gain > 1.0 => format!("at least {}x faster for {read}", factor(gain.gain)),
        Some((low, _)) if low > 1.0 => format!("{about}{}x faster for {read}", factor(gain.gain)),
        Some((_, high)) if high < 1.0 => {
            format!("{about}{}x slower for {read}", factor(gain.gain.recip()))
        }
        _ => format!("no clear change for {read}"),
    }
}

impl Recommendation<'_> {
    /// Returns the answer, with one sentence or one row of a table in each line.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        if let Some(program) = self.program {
            lines.push(prediction(program, self.changes()));
        }
        if let Some(purpose) = self.assumed_purpose {
            lines.push(format!(
                "These are the usual reads of {purpose}. Give your own with --workloads."
            ));
        }
        if self.changes() {
            lines.extend(self.layouts_table());
        }
        lines.extend(self.gains_table());
        lines.push(String::new());

        // Several arrays may have the same remark, which is shown once.
        let remarks = group(self.remarks.iter().map(Remark::to_string), Clone::clone);
        lines.extend(remarks.iter().take(MAX_REMARKS).map(|same| same[0].clone()));
        if self.gains.iter().any(|gain| gain.estimate || gain.at_least) {
            lines.push(
                "Not every read could be timed whole within the budget. A larger --budget measures more."
                    .into(),
            );
        }
        let untimed = match self.arrays.iter().filter(|array| !array.is_timed).count() {
            0 => String::new(),
            arrays => format!(
                " The gains leave out {} with the same axes.",
                plural(arrays, "untimed array")
            ),
        };
        lines.push(format!(
            "It considered {} and timed {}, in {}; --all shows them.{untimed}",
            plural(self.considered.max(self.timed), "layout"),
            count(self.timed as u64),
            duration(self.spent_s)
        ));
        lines.extend(self.closing.as_ref().map(Remark::to_string));
        lines
    }

    /// Returns whether any timed array gets another layout or other read chunks.
    fn changes(&self) -> bool {
        self.arrays.iter().any(
            |ArrayChange {
                 old, new, is_timed, ..
             }| {
                *is_timed && (old.layout != new.layout || old.read_chunks != new.read_chunks)
            },
        )
    }

    /// Returns the first sentence, which says what to do and what that gains.
    fn headline(&self) -> String {
        let first = &self.arrays[0];
        let conditions = match self.link {
            Some(link) => format!("{} reader, simulated {link} link", self.reader),
            None => format!("{} reader", self.reader),
        };
        if !self.changes() {
            let baseline = if self.baseline_is_current {
                "the current layout"
            } else {
                "the writer's default"
            };
            let better = if self.is_for_cost {
                "cheaper"
            } else {
                "faster"
            };
            return format!(
                "Keep {baseline}, {}: nothing allowed was clearly {better} ({conditions}).",
                first.old
            );
        }
        let rewritten = self.arrays.iter().filter(|array| !array.is_kept).count();
        let layout = &first.new.layout;
        let action = if rewritten == 0 {
            let blocks = first.new.read_chunks.as_deref();
            format!(
                "Keep the current layout, but read it {}",
                blocks.unwrap_or("in blocks of the default size")
            )
        } else if !self.has_input {
            format!("Write it as {layout}, and not in the writer's default")
        } else if first.array.is_empty() {
            format!("Rewrite it as {layout}")
        } else if self.arrays.len() == 1 {
            format!("Rewrite {} as {layout}", first.array)
        } else {
            format!("Rewrite {} as below", plural(rewritten, "array"))
        };
        // The overall gain has no read in words, and is left out. At most 3 workloads are named.
        let workloads = self.gains.iter().filter(|gain| !gain.words.is_empty());
        format!(
            "{action}: {} ({conditions}).",
            listed(workloads.map(change_text), 3)
        )
    }

    /// Returns the lines of the table of old and new layouts. Arrays with the same old and the same
    /// new layout share a row.
    fn layouts_table(&self) -> Vec<String> {
        let groups = group(self.arrays, |array| {
            (array.old.to_string(), array.new.to_string())
        });
        let mut rows = Vec::new();
        for arrays in groups.iter().take(MAX_LAYOUT_ROWS) {
            let names = listed(arrays.iter().map(|array| array.array.as_str()), 3);
            let old = arrays[0].old.to_string();
            let new = arrays[0].new.to_string();
            let new = if old == new { "the same".into() } else { new };
            rows.push([names, old, new].map(Some));
        }
        let more: usize = groups.iter().skip(MAX_LAYOUT_ROWS).map(Vec::len).sum();
        if more > 0 {
            rows.push([Some(format!("and {more} more")), None, None]);
        }
        table(["array", "now", "then"], &rows)
    }

    /// Returns the size of the whole dataset as text, with its number of objects unless it is one
    /// file. `state` picks each array's old or new state, and so gives the size before or after.
    fn dataset_size(&self, state: fn(&ArrayChange) -> &ArrayState) -> String {
        let mut bytes = self.other_bytes;
        // Each array's objects include the root's metadata, which the dataset has once.
        let mut objects = self.other_objects + 1;
        for array in self.arrays.iter().map(state) {
            bytes = bytes.saturating_add(array.bytes);
            objects = objects.saturating_add(array.objects.saturating_sub(1));
        }
        if state(&self.arrays[0]).layout.format.features().one_file {
            size(bytes)
        } else {
            format!("{} in {} objects", size(bytes), count(objects))
        }
    }

    /// Returns the lines of the table that compares before and after: the time of each read, the
    /// dataset's size, and the price if there is one. If nothing changes, only the present figures
    /// are shown.
    fn gains_table(&self) -> Vec<String> {
        let changes = self.changes();
        let mut rows = Vec::new();
        for (index, gain) in self.gains.iter().enumerate() {
            let is_overall = gain.words.is_empty();
            let is_shown = if is_overall {
                changes
            } else {
                index < MAX_WORKLOAD_ROWS
            };
            if is_shown {
                let [name, before, after] = read_cells(gain);
                let caveat = if gain.estimate { ", an estimate" } else { "" };
                rows.push([name, before, after, gain_text(gain) + caveat].map(Some));
            }
        }
        let is_size_known = self.arrays.iter().all(|array| array.is_size_known);
        let about = if is_size_known { "" } else { "about " };
        rows.push([
            Some("size of the dataset".into()),
            Some(self.dataset_size(|array| &array.old)),
            Some(format!("{about}{}", self.dataset_size(|array| &array.new))),
            None,
        ]);
        if let Some((before, after)) = self.dollars {
            rows.push([
                Some("1,000 runs of the workloads".into()),
                Some(format!("${}", factor(1e3 * before))),
                Some(format!("${}", factor(1e3 * after))),
                Some(format!("{}x", factor(before / after))),
            ]);
        }
        if !changes {
            // Empty the columns "then" and "gain". An empty column is not drawn.
            for row in &mut rows {
                row[2..].fill(None);
            }
        }
        let timed_arrays = self.arrays.iter().filter(|array| array.is_timed).count();
        table([&reads_heading(timed_arrays), "now", "then", "gain"], &rows)
    }
}
