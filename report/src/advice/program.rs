//! The text that says how much faster the user's own program gets: as `tune` predicts it, and as it
//! was then measured.
//!
//! With `chunkbench tune FILE --apply OUTPUT -- python analysis.py {}`, `tune` runs the program
//! once to record its reads, and tunes the layout for them. It then runs the program again on both
//! datasets, with each dataset's path in place of `{}`.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use chunkbench_model::record::ProgramGain;
use chunkbench_model::text::printable;
use chunkbench_model::units::duration;

use super::text::{SLOWER_BELOW, percent};
use crate::summary::factor;

/// If a program spends less than this fraction of its time on reads, the user is told that a better
/// layout cannot help much.
const WORTH_TUNING: f64 = 0.15;
/// How many of the last lines of a failed run's standard error are shown.
const SHOWN_LINES: usize = 12;

/// Returns a sentence on what the program should gain, or on why a new layout would not help it.
/// `changes` says whether `tune` recommends a change.
pub(super) fn prediction(program: &ProgramGain, changes: bool) -> String {
    let fraction = program.reading_s / program.seconds;
    let percent = percent(fraction);
    let took = duration(program.seconds);
    // Even if reads took no time, the fraction `1 - fraction` of the program would remain. That
    // gives the highest possible gain.
    if fraction < WORTH_TUNING {
        format!(
            "Layout is not the problem: reading this dataset took {percent} of the program's {took}, \
             so no layout can make it over {}x faster.",
            factor(1.0 / (1.0 - fraction))
        )
    } else if changes {
        let (low, high) = program.interval;
        format!(
            "The whole program should take {} instead of {took}: {}x as fast ({} to {}).",
            duration(program.seconds / program.gain),
            factor(program.gain),
            factor(low),
            factor(high)
        )
    } else {
        format!(
            "Reading took {percent} of the program's {took}, but its layout is not the problem."
        )
    }
}

/// Why it is not safe to run a recorded program again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RerunObstacle {
    /// INPUT changed while the program ran.
    WroteToInput,
    /// The program read from the terminal, so a second run could not be given the same input.
    ReadTerminal,
    /// The program changed something, such as a file. The text says what it did, and completes a
    /// sentence that begins with "it".
    HadEffect(String),
    /// The program did something whose writes we cannot see. The text says what it did, and
    /// completes a sentence that begins with "it".
    MayHaveWritten(String),
    /// INPUT's store cannot be listed, so a change to INPUT would go unnoticed.
    InputNotListable,
}

/// The outcome of running the user's program on INPUT and on OUTPUT.
#[derive(Clone, Debug)]
pub enum ProgramTiming {
    /// The command has no `{}`, so it cannot be given OUTPUT.
    NoPlaceholder,
    /// The program must not run again.
    NotRunAgain {
        /// The reason.
        obstacle: RerunObstacle,
        /// The shell command that runs it on INPUT.
        input_command: String,
        /// The shell command that runs it on OUTPUT.
        output_command: String,
    },
    /// One of the runs failed.
    Failed {
        /// Whether that run was on OUTPUT, and not on INPUT.
        on_output: bool,
        /// The dataset's address, without secrets.
        dataset: String,
        /// The program's exit code.
        exit_code: i32,
        /// The end of its standard error.
        stderr: String,
    },
    /// All runs succeeded.
    Timed {
        /// The median time on INPUT.
        input_s: f64,
        /// The median time on OUTPUT.
        output_s: f64,
        /// The standard output of each run on INPUT, with `{}` in place of the dataset's path.
        input_printed: Vec<String>,
        /// The standard output of each run on OUTPUT, likewise.
        output_printed: Vec<String>,
    },
}

impl ProgramTiming {
    /// Returns the outcome as a paragraph for the user. `predicted` is the gain that `tune`
    /// expected for the program, which the paragraph mentions unless a run failed.
    pub fn text(&self, predicted: Option<&ProgramGain>) -> String {
        let predicted = predicted.map(|program| factor(program.gain));
        let not_run_again = |reason: &str| {
            let expectation = predicted
                .as_ref()
                .map(|gain| format!(" It should run {gain}x as fast on OUTPUT."));
            format!(
                "\nThe program was not run again, since {}.{}\n",
                printable(reason),
                expectation.unwrap_or_default()
            )
        };
        match self {
            Self::NoPlaceholder => not_run_again("the command has no {} for the dataset's path"),
            Self::NotRunAgain {
                obstacle,
                input_command,
                output_command,
            } => {
                let (reason, remedy) = obstacle.reason_and_remedy();
                format!(
                    "{}To measure its gain:\n  time {}\n  time {}\n{remedy}",
                    not_run_again(&reason),
                    printable(output_command),
                    printable(input_command)
                )
            }
            Self::Failed {
                on_output,
                dataset,
                exit_code,
                stderr,
            } => {
                let lines: Vec<&str> = stderr.lines().collect();
                let mut last_lines = String::new();
                for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
                    last_lines.extend(["  ", &printable(line), "\n"]);
                }
                let name = if *on_output { "OUTPUT" } else { "INPUT" };
                let hint = if *on_output {
                    "OUTPUT holds the same values, so the program depends on INPUT's format, encoding \
                     or codec. Keep that one with its flag."
                } else {
                    "It ran on INPUT before, so it may not be able to run twice."
                };
                format!(
                    "\nThe program fails on {name}, {}, with exit code {exit_code}:\n{last_lines}{hint}\n",
                    printable(dataset)
                )
            }
            Self::Timed {
                input_s,
                output_s,
                input_printed,
                output_printed,
            } => {
                let gain = input_s / output_s;
                let change = if gain < SLOWER_BELOW {
                    format!(
                        "is slower on OUTPUT: it takes {}x as long",
                        factor(gain.recip())
                    )
                } else {
                    format!("runs {}x as fast on OUTPUT", factor(gain))
                };
                let runs = match input_printed.len() {
                    1 => "one run each".into(),
                    runs => format!("the medians of {runs} runs"),
                };
                let prediction = predicted.map(|gain| format!(" The prediction was {gain}x."));
                format!(
                    "\nThe program {change}, {} against {} ({runs}).{}\n{}",
                    duration(*output_s),
                    duration(*input_s),
                    prediction.unwrap_or_default(),
                    compare_printed(input_printed, output_printed)
                )
            }
        }
    }
}

impl RerunObstacle {
    /// Returns two texts. The reason completes "The program was not run again, since". The remedy
    /// is a line on what would have allowed another run, and is empty if nothing would have.
    fn reason_and_remedy(&self) -> (String, &'static str) {
        const RERUN: &str = "With --rerun, tune would have done that.\n";
        match self {
            Self::WroteToInput => ("it wrote to INPUT".into(), ""),
            Self::ReadTerminal => (
                "it read from the terminal".into(),
                "With its input in a file or a pipe, tune could have done that.\n",
            ),
            Self::HadEffect(action) => (format!("it {action}"), RERUN),
            Self::MayHaveWritten(action) => (
                format!("it {action}, so what it writes cannot be seen"),
                RERUN,
            ),
            Self::InputNotListable => (
                "it cannot be told whether it wrote to INPUT, whose store cannot be listed".into(),
                RERUN,
            ),
        }
    }
}

/// Returns a line on whether the program printed the same on both datasets, as a check that it
/// still computes the same. Each slice has the standard output of every run on one dataset, and
/// `on_input` must not be empty. The line is empty if the program printed nothing.
fn compare_printed(on_input: &[String], on_output: &[String]) -> &'static str {
    let first = &on_input[0];
    let is_repeatable = on_input.iter().all(|printed| printed == first);
    let is_same = on_output.iter().all(|printed| printed == first);
    if first.is_empty() && is_same {
        ""
    } else if !is_repeatable {
        "It prints something else each time, so its outputs were not compared.\n"
    } else if is_same {
        "It printed the same on both.\n"
    } else {
        "It printed something else on OUTPUT. Unless it prints times or the layout, look at why.\n"
    }
}
