//! The part of a result that says what `tune` recommends, and what it promises for that.

use serde::{Deserialize, Serialize};

use crate::saved_layout::SavedLayout;

/// What `tune` concluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advice {
    /// The answer, a sentence or a row at a time.
    pub summary: Vec<String>,
    /// The library that `code` is for.
    pub target: String,
    /// Code that writes the recommended layout.
    pub code: String,
    /// The `apply` command that writes it. It is empty if code was asked for, or there is nothing to rewrite.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
    /// The arrays that the advice is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arrays: Vec<AdvisedArray>,
    /// What is promised: for each workload, and last for all together if there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gains: Vec<Gain>,
    /// How the times behind those gains were estimated, where they were not measured whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub estimates: Vec<Estimate>,
    /// Whether it is for a larger shape than INPUT has now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub will_grow: bool,
    /// What is predicted of the whole program, if the workloads came from a recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramGain>,
    /// What `tune --apply` then measured on the real OUTPUT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

/// The gains of OUTPUT over INPUT.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    /// For the workloads, as in [`Advice::gains`].
    pub gains: Vec<Gain>,
    /// For the whole program, if it was run on both.
    pub program: Option<f64>,
}

/// How much faster a recorded program gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramGain {
    /// What its recorded run took.
    pub seconds: f64,
    /// How much of that went into reading the dataset.
    pub reading_s: f64,
    /// `seconds` over the predicted time.
    pub gain: f64,
    /// Where a measurement of that should lie.
    pub interval: (f64, f64),
}

impl Advice {
    /// What to show of it: the command, or else the code. It comes with the name of its language.
    pub fn next_step(&self) -> (&'static str, String) {
        match (self.command.as_str(), self.target.as_str()) {
            ("", "h5repack") => ("sh", self.code.clone()),
            ("", _) => ("python", self.code.clone()),
            (command, _) => ("sh", only_apply(command)),
        }
    }
}

/// A result may come from anyone, and its command gets pasted. So it is shown as one `chunkbench apply`, or not at all.
fn only_apply(command: &str) -> String {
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
    /// Its path in INPUT.
    pub array: String,
    /// Its recommended layout.
    pub layout: SavedLayout,
    /// Whether that is the one that it has.
    pub kept: bool,
}

/// How much faster a workload gets. With several arrays, its times are the sums of theirs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gain {
    /// The workload, or `overall` for all together: their weighted geometric mean, or for a recorded program their sum.
    pub workload: String,
    /// One of its reads in words, and how many of those it makes.
    pub words: String,
    /// See `words`.
    pub reads: u64,
    /// The whole workload's seconds before.
    pub old_s: f64,
    /// The same after.
    pub new_s: f64,
    /// `old_s` over `new_s`.
    pub gain: f64,
    /// Where another measurement of it should lie. There is none for a lower bound.
    pub interval: Option<(f64, f64)>,
    /// Whether the old layout was stopped after `old_s`, so that the gain is a lower bound.
    pub at_least: bool,
    /// Whether a time behind it is an estimate.
    pub estimate: bool,
    /// The seconds that a recorded program spent on such reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_s: Option<f64>,
}

/// How one case's time was estimated.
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
    /// The seconds that follow for the whole workload.
    pub seconds: f64,
    /// The error of that step, as a share.
    pub error: f64,
}
