//! The text of `tune`'s answer before anything is rewritten: which layout to use, how much faster
//! each read gets, and what that does to the size and the price.
//!
//! - INPUT is the user's dataset. Without one, `tune` works on generated data, and compares with
//!   the **writer's default**, which is what h5py or zarr-python makes when it is told nothing.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use chunkbench_model::record::{Goal, ProgramGain};
use chunkbench_model::units::{count, duration};

use super::program::{gain_on_copies, prediction};
use super::recommendation::Recommendation;
use super::remarks::Remark;
use super::text::change_for_a_read;
use crate::summary::{listed, plural};

/// The most remarks below the tables, so that the answer stays on one screen.
const MAX_REMARKS: usize = 5;
/// The most reads or arrays that the first sentence names.
const MAX_NAMED: usize = 3;

impl Recommendation {
    /// Returns the answer, with one sentence or one row of a table in each line.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        let is_predicted = |program: &&ProgramGain| !program.was_run && self.goal == Goal::Time;
        if let Some(program) = self.program.as_ref().filter(is_predicted) {
            lines.push(prediction(program, self.changes()));
        }
        if let Some(purpose) = &self.assumed_purpose {
            lines.push(format!(
                "The reads below are the usual ones of {purpose}. Give your own with --workloads."
            ));
        }
        lines.extend(self.layouts_table(self.new_size));
        lines.extend(self.reads_table(&self.gains));
        lines.push(String::new());

        lines.extend(self.remark_lines(MAX_REMARKS, |_| true));
        lines.extend(self.assumed_prices());
        if self.gains.iter().any(|gain| gain.estimate || gain.at_least) {
            lines.push(
                "Not every read could be timed whole within the budget. A larger --budget measures more."
                    .into(),
            );
        }
        let untimed = match self.arrays.iter().filter(|array| !array.is_timed).count() {
            0 => String::new(),
            arrays => format!(
                " The reads leave out {} with the same axes.",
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

    /// Returns the first sentence, which says what to do and what that gains.
    fn headline(&self) -> String {
        if !self.changes() && self.other_changes.is_empty() {
            return self.why_nothing_changes();
        }
        let action = self.action();
        if let Some(program) = self.program.as_ref().filter(|program| program.was_run) {
            return format!("{action}: {}.", gain_on_copies(program));
        }
        if !self.changes() {
            return format!("{action}.");
        }
        if let Some(saving) = self.saving(self.new_size) {
            return format!(
                "{action}: {saving} ({}). {}",
                self.conditions(),
                self.writing_time()
            );
        }
        if self.gains.is_empty() {
            return format!(
                "{action}. The gain is unknown, since the layout before could not be timed: --all \
                 shows why."
            );
        }
        // The overall gain has no read in words, and is left out.
        let reads = self.gains.iter().filter(|gain| !gain.words.is_empty());
        let changes = listed(reads.map(change_for_a_read), MAX_NAMED);
        let keeps_layouts = self.arrays.iter().all(|array| array.is_kept);
        let doubt = if keeps_layouts && self.is_unsettled {
            " The budget ran out before a clearly faster layout was found. A larger --budget may \
             find one."
        } else {
            ""
        };
        format!("{action}: {changes} ({}).{doubt}", self.conditions())
    }

    /// Returns the first sentence if no other layout is recommended. It tells the user to keep the
    /// layout only if the search got far enough to know.
    fn why_nothing_changes(&self) -> String {
        let baseline = if self.baseline_is_current {
            "the current layout"
        } else {
            "the writer's default"
        };
        let better = match self.goal {
            Goal::Time => "faster",
            Goal::Cost => "cheaper",
            Goal::Size => "smaller",
        };
        let conditions = match self.goal {
            Goal::Size => format!("with reads no slower, {}", self.conditions()),
            Goal::Time | Goal::Cost => self.conditions(),
        };
        let cost = self
            .cost_cells(self.old_size)
            .filter(|_| self.goal == Goal::Cost);
        let baseline = match cost {
            Some([today, _]) => format!("{baseline}, at {today} a month"),
            None => baseline.to_owned(),
        };
        if self.is_unsettled {
            format!(
                "The budget ran out before a layout was found that is clearly {better} than {baseline} \
                 ({conditions}). A larger --budget may find one."
            )
        } else if self.program.as_ref().is_some_and(|program| program.was_run) {
            format!(
                "Keep {baseline}: your program was timed on copies in the most promising other \
                 layouts, and was not clearly faster on any."
            )
        } else {
            format!("Keep {baseline}: nothing allowed was clearly {better} ({conditions}).")
        }
    }

    /// Returns what the user is to do, such as `Rewrite 3 arrays as below`.
    fn action(&self) -> String {
        let first = &self.arrays[0];
        let rewritten = self.arrays.iter().filter(|array| !array.is_kept).count();
        let layout = format!(
            "{} {}",
            first.new.layout.format,
            first.new.in_words(&first.axes)
        );
        if !self.changes() {
            let others = listed(self.other_changes.iter().cloned(), MAX_NAMED);
            format!("Rewrite only {others}")
        } else if rewritten == 0 {
            let blocks = first.new.read_chunks.as_deref();
            format!(
                "With no rewrite, read it {}",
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
        }
    }
}
