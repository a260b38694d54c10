//! Decides whether the user's program may run again, and measures how much faster it has really
//! become, by running it on INPUT and on OUTPUT in turn. A program that changes files or has other
//! effects is not run again unless `--rerun` allows it.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - The program is the command in `chunkbench tune FILE --apply OUTPUT -- python analysis.py {}`.
//!   The `{}` is replaced by the dataset's path.
//! - The **recorded run** is the program's first run, in which its reads were logged for the
//!   search.
//! - An `ApplyRequest` describes the rewrite. Here it supplies the addresses of INPUT and OUTPUT.

use chunkbench_dataset::apply::{ApplyRequest, input_version};
use chunkbench_dataset::open::DatasetAddress;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::advice::{ProgramTiming, RerunObstacle};
use chunkbench_storage::host::page_cache::Cache;

use super::rules::{RERUNS, SLOW_RUN_S};
use crate::measure::Event;
use crate::measure::command::{DatasetRuns, RunEnd};
use crate::recording::{FirstRun, UserProgram};
use crate::{Error, Result};

/// A program that has had its recorded run, with what is needed to decide whether it may run again.
pub(super) struct RecordedProgram {
    /// The command to run.
    pub(super) program: UserProgram,
    /// Where INPUT is.
    pub(super) input: DatasetAddress,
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

/// A recorded program that may run again.
pub(super) struct RepeatableProgram<'a> {
    recorded: &'a RecordedProgram,
    first_run: &'a FirstRun,
}

impl RepeatableProgram<'_> {
    /// Returns how long the recorded run took.
    pub(super) fn seconds(&self) -> f64 {
        self.recorded.seconds
    }

    /// Runs the program once more on the dataset of `runs`. Fails if that has changed INPUT, so that
    /// the program is not run yet again.
    pub(super) fn run(&self, runs: &mut DatasetRuns, timeout_s: f64) -> Result<RunEnd> {
        let end = runs.run(&self.recorded.program, self.first_run, timeout_s)?;
        if self.recorded.obstacle(self.first_run)? == Some(RerunObstacle::WroteToInput) {
            return Err(
                Error::invalid("INPUT changed while the program ran again").with_fix(
                    "record it once with `chunkbench record`, and tune for trace:reads.jsonl",
                ),
            );
        }
        Ok(end)
    }
}

impl RecordedProgram {
    /// Returns why the program must not run again, or `None` if it may. Each call lists INPUT's
    /// files anew, to see whether a run has changed them. `--rerun` overrides every obstacle except
    /// a change to INPUT and reading from the terminal.
    pub(super) fn obstacle(&self, first_run: &FirstRun) -> Result<Option<RerunObstacle>> {
        // INPUT's version before the recorded run and now, or `None` if either is unknown.
        let now = input_version(&self.input, &self.program.stop)?;
        let versions = self.input_version.zip(now);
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

    /// Returns the program as one that may run again, or `None` if it may not.
    pub(super) fn repeatable(&self) -> Result<Option<RepeatableProgram<'_>>> {
        let Some(first_run) = &self.first_run else {
            return Ok(None);
        };
        let may_run = self.obstacle(first_run)?.is_none();
        Ok(may_run.then_some(RepeatableProgram {
            recorded: self,
            first_run,
        }))
    }

    /// Runs the program on the OUTPUT and the INPUT of `request` in turn, and returns the median
    /// times and how its outputs compare. It stops early, and returns the reason, if a run fails or
    /// another run would not be safe. `on_event` is told before each run.
    pub(super) fn time(
        &self,
        request: &ApplyRequest,
        cache: Option<Cache>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<ProgramTiming> {
        let Some(first_run) = &self.first_run else {
            return Ok(ProgramTiming::NoPlaceholder);
        };
        let runs = if self.seconds > SLOW_RUN_S { 1 } else { RERUNS };
        let output = DatasetAddress::of(request.output.clone(), request.input.access);
        // OUTPUT comes first, so that a program that cannot read it is not run on INPUT in vain.
        let mut sides = [
            ("OUTPUT", DatasetRuns::new(&output, cache, &request.stop)?),
            (
                "INPUT",
                DatasetRuns::new(&request.input, cache, &request.stop)?,
            ),
        ];
        for number in 1..=runs {
            for (name, side) in &mut sides {
                if let Some(obstacle) = self.obstacle(first_run)? {
                    return Ok(ProgramTiming::NotRunAgain {
                        obstacle,
                        input_command: self.program.spelled_for(&request.input.url),
                        output_command: self.program.spelled_for(&request.output),
                    });
                }
                on_event(Event::Preparing(&format!(
                    "running the program on {name}, {number} of {runs}"
                )));
                let end = side.run(&self.program, first_run, f64::INFINITY)?;
                if let RunEnd::Failed { exit_code, stderr } = end {
                    return Ok(ProgramTiming::Failed {
                        on_output: side.address == request.output,
                        dataset: StoreUrl::of_dataset(&side.address)
                            .safe_name(name)
                            .to_owned(),
                        exit_code,
                        stderr,
                    });
                }
            }
        }
        let [(_, on_output), (_, on_input)] = sides;
        Ok(ProgramTiming::Timed {
            input_s: on_input.median_s(),
            output_s: on_output.median_s(),
            runs,
            printed: on_output.printed_against(&on_input),
        })
    }
}
