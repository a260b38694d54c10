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

use super::text::{SLOWER_BELOW, gain_text, read_cells, reads_heading, table};
use crate::summary::factor;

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
    /// Whether a workload on OUTPUT was stopped because it took too long.
    pub output_timed_out: bool,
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
    fn headline(&self, overall: &Gain) -> String {
        if self.output_timed_out {
            "OUTPUT is too slow to time within the budget.".into()
        } else if overall.gain < SLOWER_BELOW && !overall.at_least {
            let slowdown = factor(overall.gain.recip());
            format!("OUTPUT is slower than INPUT: it takes {slowdown}x as long.")
        } else if overall.interval.is_some_and(|(low, _)| low <= 1.0) {
            "OUTPUT is not clearly faster than INPUT.".into()
        } else {
            let at_least = if overall.at_least { "at least " } else { "" };
            format!(
                "OUTPUT is {at_least}{}x as fast as INPUT.",
                factor(overall.gain)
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
            let [name, before, after] = read_cells(gain);
            let measured = if gain.at_least {
                gain_text(gain)
            } else {
                let about = if gain.estimate { "about " } else { "" };
                format!("{about}{}x", factor(gain.gain))
            };
            let promised = self
                .promised
                .iter()
                .find(|promised| promised.workload == gain.workload);
            rows.push([
                Some(name),
                Some(before),
                Some(after),
                Some(measured),
                promised.map(gain_text),
            ]);
        }
        writeln!(f, "\n{}", self.headline(overall))?;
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
        f.write_str(match self.input_times {
            InputTimes::Measured => "",
            InputTimes::OfJoinedCopy => {
                "\nINPUT is several files, so its times are those that tune found for them joined.\n"
            }
            InputTimes::OfConvertedCopy => {
                "\nINPUT's format cannot be timed, so its times are those that were found for a copy.\n"
            }
        })
    }
}
