//! Measures how much faster the user's program has really become, by running it on INPUT and on
//! OUTPUT in turn. A program that changes files or has other effects is not run again unless
//! `--rerun` allows it.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - The program is the command in `chunkbench tune FILE --apply OUTPUT -- python analysis.py {}`.
//!   The `{}` is replaced by the dataset's path.
//! - The **recorded run** is the program's first run, in which its reads were logged for the
//!   search.
//! - An `ApplyRequest` describes the rewrite. Here it supplies the addresses of INPUT and OUTPUT.

use chunkbench_dataset::apply::{ApplyRequest, input_version};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::advice::{ProgramTiming, RerunObstacle};
use chunkbench_report::stats::median;

use crate::Result;
use crate::measure::Event;
use crate::recording::{FirstRun, UserProgram};

/// How often the program runs on each dataset, unless it is slow.
pub const RERUNS: usize = 3;
/// A program whose recorded run took more seconds than this runs only once on each dataset.
const SLOW_RUN_S: f64 = 60.0;

/// A program that has had its recorded run, with what is needed to decide whether it may run again.
pub(super) struct RecordedProgram {
    /// The command to run.
    pub(super) program: UserProgram,
    /// A number that changes whenever one of INPUT's files does, taken before the recorded run. It
    /// is `None` if INPUT's store cannot be listed, or if no further run is planned.
    pub(super) input_version: Option<u64>,
    /// How long the recorded run took.
    pub(super) seconds: f64,
    /// The standard input of the recorded run, and any effect that it had besides reading. It is
    /// `None` if the program cannot be given OUTPUT, as when the command has no `{}`.
    pub(super) first_run: Option<FirstRun>,
    /// Whether `--rerun` was given, which allows further runs even if the program writes files
    /// other than INPUT.
    pub(super) may_write: bool,
}

impl RecordedProgram {
    /// Returns why the program must not run again, or `None` if it may. Each call lists INPUT's
    /// files anew, to see whether a run has changed them. `--rerun` overrides every obstacle except
    /// a change to INPUT and reading from the terminal.
    fn obstacle(
        &self,
        first_run: &FirstRun,
        request: &ApplyRequest,
    ) -> Result<Option<RerunObstacle>> {
        // INPUT's version before the recorded run and now, or `None` if either is unknown.
        let versions = self.input_version.zip(input_version(request)?);
        if versions.is_some_and(|(before, now)| before != now) {
            return Ok(Some(RerunObstacle::WroteToInput));
        }
        Ok(match &first_run.effect {
            Some(RerunObstacle::ReadTerminal) => Some(RerunObstacle::ReadTerminal),
            _ if self.may_write => None,
            None if versions.is_none() => Some(RerunObstacle::InputNotListable),
            effect => effect.clone(),
        })
    }

    /// Runs the program on the OUTPUT and the INPUT of `request` in turn, and returns the median
    /// times and what it printed. It stops early, and returns the reason, if a run fails or another
    /// run would not be safe. `on_event` is told before each run.
    pub(super) fn time(
        &self,
        request: &ApplyRequest,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<ProgramTiming> {
        let Some(first_run) = &self.first_run else {
            return Ok(ProgramTiming::NoPlaceholder);
        };
        // The number of runs on both datasets together.
        let runs = if self.seconds > SLOW_RUN_S {
            2
        } else {
            2 * RERUNS
        };
        let mut input_s = Vec::new();
        let mut output_s = Vec::new();
        let mut input_printed = Vec::new();
        let mut output_printed = Vec::new();
        for number in 1..=runs {
            if let Some(obstacle) = self.obstacle(first_run, request)? {
                return Ok(ProgramTiming::NotRunAgain {
                    obstacle,
                    input_command: self.program.spelled_for(&request.input.url),
                    output_command: self.program.spelled_for(&request.output),
                });
            }
            // OUTPUT comes first, so that a program that cannot read it is not run on INPUT in
            // vain.
            let on_output = number % 2 == 1;
            let name = if on_output { "OUTPUT" } else { "INPUT" };
            let dataset = if on_output {
                &request.output
            } else {
                &request.input.url
            };
            on_event(Event::Preparing(&format!(
                "running the program on {name}, {number} of {runs}"
            )));
            let ran = self.program.time(dataset, first_run)?;
            let [stdout, stderr] = ran.printed;
            if ran.exit_code != 0 {
                return Ok(ProgramTiming::Failed {
                    on_output,
                    dataset: StoreUrl::of_dataset(dataset).safe_name(name).to_owned(),
                    exit_code: ran.exit_code,
                    stderr,
                });
            }
            // A program may print its dataset's path. That must not count as a difference between
            // what it prints on INPUT and on OUTPUT.
            let printed = stdout.replace(dataset.as_str(), "{}");
            if on_output {
                output_s.push(ran.seconds);
                output_printed.push(printed);
            } else {
                input_s.push(ran.seconds);
                input_printed.push(printed);
            }
        }
        Ok(ProgramTiming::Timed {
            input_s: median(input_s).unwrap_or_default(),
            output_s: median(output_s).unwrap_or_default(),
            input_printed,
            output_printed,
        })
    }
}
