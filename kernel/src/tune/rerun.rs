//! Runs the user's program again, on INPUT and on OUTPUT in turn, if that is safe.

use chunkbench_dataset::apply::{ApplyRequest, input_version};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::advice::{ProgramTiming, RerunObstacle};
use chunkbench_report::stats::median;

use crate::Result;
use crate::measure::Event;
use crate::recording::{FirstRun, UserProgram};

/// How often the program runs on each dataset, unless it is slow.
pub const RERUNS: usize = 3;
/// A program that takes longer than this runs once on each dataset.
const SLOW_RUN_S: f64 = 60.0;

/// A program that has run once, to record its reads.
pub(super) struct RecordedProgram {
    pub(super) program: UserProgram,
    /// INPUT's version before the program ran, if the store can tell.
    pub(super) input_version: Option<u64>,
    /// How long the recorded run took.
    pub(super) seconds: f64,
    /// What the recorded run did besides reading. It is `None` if the program cannot be given
    /// OUTPUT.
    pub(super) first_run: Option<FirstRun>,
    /// Whether `--rerun` allows further runs, whatever the program writes.
    pub(super) may_write: bool,
}

impl RecordedProgram {
    /// Returns why the program must not run again, if anything says so.
    fn obstacle(
        &self,
        first_run: &FirstRun,
        request: &ApplyRequest,
    ) -> Result<Option<RerunObstacle>> {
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

    /// Times the program on the INPUT and the OUTPUT of `request`.
    pub(super) fn time(
        &self,
        request: &ApplyRequest,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<ProgramTiming> {
        let Some(first_run) = &self.first_run else {
            return Ok(ProgramTiming::NoPlaceholder);
        };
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
