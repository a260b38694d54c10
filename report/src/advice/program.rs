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

use super::printed::PrintedOutput;
use super::text::{SLOWER_BELOW, is_too_wide, percent};
use crate::summary::rough;

/// If a program spends less than this fraction of its time on reads, the user is told that a better
/// layout cannot help much.
const WORTH_TUNING: f64 = 0.15;
/// How many of the last lines of a failed run's standard error are shown.
const SHOWN_LINES: usize = 6;

/// Returns a sentence on the gain to expect of the program, with a bound in place of a figure if
/// its interval is wide.
pub(super) fn expectation(program: &ProgramGain) -> String {
    let (low, high) = program.interval;
    if low <= 1.0 {
        format!(
            "Your program may run up to {}x as fast, or no faster: only running it can tell.",
            rough(high)
        )
    } else if is_too_wide(program.interval) {
        format!("Your program should run at least {}x as fast.", rough(low))
    } else {
        format!(
            "Your program should run {}x as fast ({} to {}): {} instead of {}.",
            rough(program.gain),
            rough(low),
            rough(high),
            duration(program.seconds / program.gain),
            duration(program.seconds)
        )
    }
}

/// Returns the end of a sentence on the gain that the program had on a whole copy of the dataset.
pub(super) fn gain_on_copies(program: &ProgramGain) -> String {
    let (low, high) = program.interval;
    format!(
        "on such a copy, your program ran {}x as fast ({} to {}), in {} instead of {}",
        rough(program.gain),
        rough(low),
        rough(high),
        duration(program.seconds / program.gain),
        duration(program.seconds)
    )
}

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
            "Layout is not the problem: opening and reading this dataset took {percent} of the \
             program's {took}, so faster reads cannot make it over {:.2}x as fast.",
            1.0 / (1.0 - fraction)
        )
    } else if changes {
        expectation(program)
    } else {
        format!("Opening and reading took {percent} of the program's {took}.")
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
        /// How often the program ran on each.
        runs: usize,
        /// How what it printed on OUTPUT compares with what it printed on INPUT.
        printed: PrintedOutput,
    },
}

impl ProgramTiming {
    /// Returns the sentence that follows "Wrote OUTPUT." It is `None` if the program did not run
    /// again, so that there is only a prediction to give.
    pub(super) fn verdict(&self) -> Option<String> {
        match self {
            Self::NoPlaceholder | Self::NotRunAgain { .. } => None,
            Self::Failed {
                on_output,
                dataset,
                exit_code,
                ..
            } => {
                let name = if *on_output { "OUTPUT" } else { "INPUT" };
                Some(format!(
                    "The program fails on {name}, {}, with exit code {exit_code}.",
                    printable(dataset)
                ))
            }
            Self::Timed {
                input_s,
                output_s,
                runs,
                printed,
            } => {
                let gain = input_s / output_s;
                let change = if gain < SLOWER_BELOW {
                    format!(
                        "is slower on it, and takes {}x as long",
                        rough(gain.recip())
                    )
                } else {
                    format!("runs {}x as fast on it", rough(gain))
                };
                let runs = match runs {
                    1 => "one run each".into(),
                    runs => format!("medians of {runs} runs"),
                };
                let output = match printed {
                    PrintedOutput::Same => " It printed the same on both.",
                    PrintedOutput::SameButForRounding => {
                        " It printed the same on both, but for rounding in the last digits."
                    }
                    _ => "",
                };
                Some(format!(
                    "Your program {change}: {} instead of {} ({runs}).{output}",
                    duration(*output_s),
                    duration(*input_s),
                ))
            }
        }
    }

    /// Returns the lines that follow the tables: why the program did not run again, how it failed,
    /// or what is wrong with its output.
    pub(super) fn details(&self) -> Vec<String> {
        let not_run_again = |reason: &str| {
            format!(
                "The program was not run again, since {}.",
                printable(reason)
            )
        };
        match self {
            Self::NoPlaceholder => {
                vec![not_run_again(
                    "the command has no {} for the dataset's path",
                )]
            }
            Self::NotRunAgain {
                obstacle,
                input_command,
                output_command,
            } => {
                let (reason, remedy) = obstacle.reason_and_remedy();
                vec![
                    format!("{} {remedy}To measure its gain:", not_run_again(&reason)),
                    format!("  time {}", printable(output_command)),
                    format!("  time {}", printable(input_command)),
                ]
            }
            Self::Failed {
                on_output, stderr, ..
            } => {
                let all: Vec<&str> = stderr.lines().collect();
                let last = &all[all.len().saturating_sub(SHOWN_LINES)..];
                let mut lines: Vec<String> = last
                    .iter()
                    .map(|line| format!("  {}", printable(line)))
                    .collect();
                let hint = if *on_output {
                    "OUTPUT holds the same values, so the program depends on INPUT's format, encoding \
                     or codec. Keep that one with its flag."
                } else {
                    "It ran on INPUT before, so it may not be able to run twice."
                };
                lines.push(hint.into());
                lines
            }
            Self::Timed {
                printed: PrintedOutput::Unrepeatable,
                ..
            } => vec![
                "The program prints something else each time, so its outputs were not compared."
                    .into(),
            ],
            Self::Timed { printed, .. } => Vec::from_iter(printed.difference().map(|difference| {
                format!(
                    "The program printed something else on OUTPUT: {difference}. Unless that is a \
                     time or the layout, look at why."
                )
            })),
        }
    }
}

impl RerunObstacle {
    /// Returns two texts. The reason completes "The program was not run again, since". The remedy
    /// is a sentence on what would allow another run, followed by a space. It is empty if nothing
    /// would.
    pub fn reason_and_remedy(&self) -> (String, &'static str) {
        const RERUN: &str = "--rerun allows it. ";
        match self {
            Self::WroteToInput => ("it wrote to INPUT".into(), ""),
            Self::ReadTerminal => (
                "it read from the terminal".into(),
                "With its input in a file or a pipe, it could be. ",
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
