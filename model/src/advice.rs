//! The part of a result that holds `tune`'s advice: the recommended layouts, and the gains that it
//! predicts or measured. A gain is the time before divided by the time after.
//!
//! INPUT is the dataset that the user gave. OUTPUT is its rewritten copy. A workload is a pattern
//! of reads or writes to time, such as `window:64x64`. A case is a layout with a store, a reader
//! and a workload. A recording is the log of the reads that a user's program made.

use serde::{Deserialize, Serialize};

use crate::enum_of_words;
use crate::prices::MonthlyCost;
use crate::saved_layout::SavedLayout;

enum_of_words! {
    /// What `tune` makes as small as it can.
    pub Goal, "goal" {
        Time = "time",
        Cost = "cost",
        Size = "size",
    }
}

/// What `tune` concluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advice {
    /// The advice in words. Each item is a sentence, or a row of a table.
    pub summary: Vec<String>,
    /// The library that `code` is for.
    pub target: String,
    /// Code that writes the recommended layout.
    pub code: String,
    /// The `apply` command that writes the recommended layout. It is empty if code was asked for,
    /// or there is nothing to rewrite.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
    /// The arrays that the advice is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arrays: Vec<AdvisedArray>,
    /// The predicted gain of each workload. If there are several, their overall gain comes last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gains: Vec<Gain>,
    /// The gains of the dataset's usual reads that were not among the workloads. They had no say
    /// in the choice, and show what else gets faster or slower.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usual_gains: Vec<Gain>,
    /// How the times behind the gains were extrapolated, where they were not measured whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub estimates: Vec<Estimate>,
    /// Whether the advice is for a larger shape than INPUT has now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub will_grow: bool,
    /// The gain to expect of the user's whole program, if there is one and its gain is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramGain>,
    /// What the whole dataset costs in a bucket, if a bucket, a link or the goal asks for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dollars_a_month: Option<Costs>,
    /// The gains that `tune --apply` then measured on the real OUTPUT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

/// What a dataset costs in a month, before and after the change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Costs {
    /// In the old layout. It is `None` if that was too slow for its requests to be counted.
    pub old: Option<MonthlyCost>,
    /// In the recommended layout.
    pub new: MonthlyCost,
}

/// The measured gains of OUTPUT over INPUT.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    /// The gain of each workload, as in [`Advice::gains`].
    pub gains: Vec<Gain>,
    /// The gain of the whole program, if it was run on both.
    pub program: Option<f64>,
    /// OUTPUT's stored size. Older results lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

/// How much faster the user's program is expected to get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramGain {
    /// The program's time on INPUT.
    pub seconds: f64,
    /// How much of that time went into opening and reading the dataset. It is 0 if the reads were
    /// not seen.
    pub reading_s: f64,
    /// `seconds` divided by the predicted time.
    pub gain: f64,
    /// The lowest and the highest gain that a measurement should show.
    pub interval: (f64, f64),
    /// Whether the gain was measured by running the program on whole copies. Otherwise it was
    /// predicted from the times of its reads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_run: bool,
}

impl Advice {
    /// Returns the language and the text of the code block to show. That is the `apply` command if
    /// there is one, and otherwise the code.
    pub fn next_step(&self) -> (&'static str, String) {
        match (self.command.as_str(), self.target.as_str()) {
            ("", "h5repack") => ("sh", self.code.clone()),
            ("", _) => ("python", self.code.clone()),
            (command, _) => ("sh", safe_apply_command(command)),
        }
    }
}

/// Makes a command from a result safe to paste into a shell, since a result may come from anyone.
/// Returns one `chunkbench apply` with quoted arguments, or an empty text for anything else.
fn safe_apply_command(command: &str) -> String {
    let Some(arguments) = command.strip_prefix("chunkbench apply ") else {
        return String::new();
    };
    if arguments
        .chars()
        .all(|c| c.is_alphanumeric() || " -_./:=,+@".contains(c))
    {
        return command.to_owned();
    }
    let Ok(words) = shell_words::split(arguments) else {
        return String::new();
    };
    let quoted: Vec<String> = words
        .iter()
        .map(|word| crate::text::shell_word(word))
        .collect();
    format!("chunkbench apply {}", quoted.join(" "))
}

/// What is recommended for one array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdvisedArray {
    /// The array's path in INPUT.
    pub array: String,
    /// The recommended layout.
    pub layout: SavedLayout,
    /// The layout that the array has. Older results lack it, and so does an array that was not
    /// tuned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_layout: Option<SavedLayout>,
    /// Whether the array already has the recommended layout.
    pub kept: bool,
    /// The read chunks with which the old layout was timed for the gains, spelled as for
    /// `--read-chunks`. It is empty for the reader's default.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub old_read_chunks: String,
}

/// How much faster a workload gets. With several arrays, its times are the sums of theirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gain {
    /// The workload, or `overall` for all together. The overall gain is their weighted geometric
    /// mean, or for a recorded program the gain of their summed times.
    pub workload: String,
    /// One of the workload's reads, in words.
    pub words: String,
    /// How many such reads the workload makes.
    pub reads: u64,
    /// The whole workload's seconds on the old layout.
    pub old_s: f64,
    /// The whole workload's seconds on the new layout.
    pub new_s: f64,
    /// `old_s` divided by `new_s`.
    pub gain: f64,
    /// The lowest and the highest gain that another measurement should show. It is `None` if the
    /// gain is only a bound.
    pub interval: Option<(f64, f64)>,
    /// Whether the old layout was stopped after `old_s`, so that the gain is a lower bound.
    pub at_least: bool,
    /// Whether the new layout was stopped after `new_s`, so that the gain is an upper bound.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub at_most: bool,
    /// Whether either time is an estimate.
    pub estimate: bool,
    /// The seconds that a recorded program spent on such reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_s: Option<f64>,
    /// One of those reads, as a NumPy index. It is empty if that would be long.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub recorded_read: String,
}

/// How one case's time was extrapolated from timings of parts of its workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Estimate {
    /// The array's path in INPUT.
    pub array: String,
    /// The layout that was timed.
    pub layout: SavedLayout,
    /// The workload.
    pub workload: String,
    /// Whether all of the layout's chunks were written, and not only those that were read.
    pub written_whole: bool,
    /// Each part that was timed: its share of the workload, and its median seconds.
    pub parts: Vec<(f64, f64)>,
    /// The extrapolated seconds of the whole workload.
    pub seconds: f64,
    /// The relative error of the extrapolation.
    pub error: f64,
}
