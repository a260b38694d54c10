//! The text that reports the gains which were measured on the real OUTPUT, beside the gains that
//! were promised.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **gain** is INPUT's time divided by OUTPUT's: from 6 s to 2 s is a gain of 3.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - The **result** is the saved file of the earlier `tune` or `run` that chose OUTPUT's layout.
//!   The gains in it are the **promised** gains.
//! - The **budget** is the time limit for measuring.

use std::fmt;

use chunkbench_model::record::Gain;

use super::text::{SLOWER_BELOW, change, change_with_interval, read_cells, reads_heading, table};
use crate::summary::rough;

/// Where INPUT's times come from. If INPUT itself could not be timed, the text says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InputTimes {
    /// INPUT itself was timed, in turns with OUTPUT.
    #[default]
    Measured,
    /// INPUT is several files that `--concat` joins. Its times are taken from the result, where
    /// they were measured on a copy that holds the files' values together.
    OfJoinedCopy,
    /// INPUT has a format that we can read but not write. Its times are taken from the result,
    /// where they were measured on a copy in another format.
    OfConvertedCopy,
    /// INPUT and OUTPUT lie in different kinds of store, such as a disk and a bucket. INPUT's times
    /// are taken from the result, where they were measured on a copy in OUTPUT's kind of store.
    OfCopyBesideOutput,
    /// INPUT itself was timed, though it lies in another kind of store than OUTPUT.
    InAnotherStore,
}

impl InputTimes {
    /// Returns whether INPUT itself is timed.
    pub fn is_of_input_itself(self) -> bool {
        matches!(self, Self::Measured | Self::InAnotherStore)
    }

    /// Returns the sentence that qualifies INPUT's times, if they need one.
    pub(super) fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Measured => None,
            Self::OfJoinedCopy => Some(
                "INPUT is several files, so its reads were timed on a joined copy in their layout.",
            ),
            Self::OfConvertedCopy => {
                Some("INPUT's format cannot be timed, so its reads were timed on a copy.")
            }
            Self::OfCopyBesideOutput => Some(
                "INPUT lies in another store, so its reads were timed on a copy in OUTPUT's store.",
            ),
            Self::InAnotherStore => Some(
                "INPUT and OUTPUT lie in different stores, so this compares the stores as well as \
                 the layouts.",
            ),
        }
    }
}

/// The outcome of timing OUTPUT against INPUT. It prints as a sentence and a table, or as nothing
/// if no workload could be timed.
#[derive(Clone, Debug, Default)]
pub struct OutputTiming {
    /// The measured gain of each workload, and last the overall gain if there are several.
    pub gains: Vec<Gain>,
    /// The promised gains. A workload for which the result has no gain is missing.
    pub promised: Vec<Gain>,
    /// How many arrays were timed.
    pub arrays: usize,
    /// Whether the promised gains are for a larger shape than OUTPUT has now, as with
    /// `tune --shape`. The measured gains may then differ from them.
    pub will_grow: bool,
    /// Where INPUT's times come from.
    pub input_times: InputTimes,
}

impl OutputTiming {
    /// Returns the sentence that says whether OUTPUT is faster than INPUT. `overall` is the gain of
    /// all workloads together. OUTPUT counts as faster only if the whole interval of that gain is
    /// above 1.
    fn headline(overall: &Gain) -> String {
        if overall.at_most {
            "OUTPUT is too slow to time within the budget.".into()
        } else if overall.gain < SLOWER_BELOW && !overall.at_least {
            let slowdown = rough(overall.gain.recip());
            format!("OUTPUT is slower than INPUT: it takes {slowdown}x as long.")
        } else if overall.interval.map_or(overall.gain, |(low, _)| low) <= 1.0 {
            "OUTPUT is not clearly faster than INPUT.".into()
        } else {
            let at_least = if overall.at_least { "at least " } else { "" };
            format!(
                "OUTPUT is {at_least}{}x as fast as INPUT.",
                rough(overall.gain)
            )
        }
    }
}

impl fmt::Display for OutputTiming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(overall) = self.gains.last() else {
            return Ok(());
        };
        let mut rows = Vec::new();
        for gain in &self.gains {
            let [name, before, after] = read_cells(gain, &gain.workload);
            let promised = self
                .promised
                .iter()
                .find(|promised| promised.workload == gain.workload);
            rows.push([
                Some(name),
                Some(before),
                Some(after),
                Some(change(gain)),
                promised.map(change_with_interval),
            ]);
        }
        writeln!(f, "\n{}", Self::headline(overall))?;
        let reads = reads_heading(self.arrays);
        for line in table([&reads, "INPUT", "OUTPUT", "measured", "promised"], &rows) {
            writeln!(f, "{line}")?;
        }
        if self.will_grow {
            writeln!(
                f,
                "\nThe promise is for the larger shape that it will grow to."
            )?;
        }
        match self.input_times.caveat() {
            Some(caveat) => writeln!(f, "\n{caveat}"),
            None => Ok(()),
        }
    }
}
