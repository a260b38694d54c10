//! All steps of `tune --apply OUTPUT -- COMMAND`: run the user's program and log its reads, search
//! for the best layouts, rewrite INPUT, and measure the gain. `apply` takes the last two steps
//! alone.
//!
//! Nothing here prints, or saves a result. Each step is handed to a [`Frontend`], which does.
//!
//! - INPUT is the user's dataset, and OUTPUT is the copy in a new layout that `apply` writes.
//! - A **spec** holds the user's settings, from flags and config files.
//! - A **recording** is the log of the reads that the user's program made. The search turns it into
//!   **workloads**, which are the patterns of reads that it times.
//! - The **advice** is the layouts that the search recommends. It is part of a `Run`, the record of
//!   the search that is saved as the **result** file.
//! - A **request** says what `apply` is to write: from which INPUT, to which OUTPUT, in which
//!   layouts.
//! - A **gain** is a time before divided by the time after: from 6 s to 2 s is a gain of 3.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chunkbench_dataset::apply::{
    Applied, ApplyAttempt, ApplyProgress, ApplyRequest, dry_apply, input_version,
};
use chunkbench_dataset::python::{Environment, EnvironmentSource};
use chunkbench_model::record::{Advice, Measured, Run};
use chunkbench_model::recording::Recording;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units::size;
use chunkbench_report::advice::{
    DatasetSize, Outcome, OutputTiming, ProgramTiming, Recommendation,
};

use super::advised::AdvisedLayouts;
use super::compare::time_output;
use super::rerun::RecordedProgram;
use super::whole_dataset::tune_for_program;
use crate::measure::{Event, Report};
use crate::recording::UserProgram;
use crate::spec::Spec;
use crate::{Error, Result};

/// A step of the workflow that is about to begin, or has ended. It carries what a [`Frontend`]
/// needs to tell the user of that step.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The user's program is about to run, and its reads to be recorded.
    Recording {
        /// Whether it may run again, to be timed.
        will_rerun: bool,
        /// Whether `--rerun` allows that even if it writes files.
        may_write: bool,
    },
    /// The search is about to begin, with these settings.
    Searching(&'a Spec),
    /// The search has ended, with this report.
    Searched(&'a Report),
    /// The search's own answer is the last word, since no OUTPUT is written. It holds the search's
    /// settings and its report.
    Advised(&'a Spec, &'a Report),
    /// OUTPUT would be the same as INPUT, so it is not written.
    NothingToWrite,
    /// Writing OUTPUT has begun, with these notes for the user.
    Writing(&'a [String]),
    /// `apply` has completed OUTPUT.
    Written {
        /// Its address.
        output: &'a str,
        /// What was written and verified.
        applied: &'a Applied,
        /// How long that took.
        took: Duration,
    },
    /// Writing OUTPUT failed after it had begun.
    WritingFailed(&'a Error),
    /// OUTPUT was timed against INPUT.
    OutputTimed(&'a OutputTiming),
    /// OUTPUT is complete, but could not be timed.
    TimingFailed(&'a Error),
    /// `tune --apply` has written OUTPUT, and has timed all that it could.
    Finished {
        /// The settings of the search.
        spec: &'a Spec,
        /// The report of the search.
        report: &'a Report,
        /// What to tell the user.
        outcome: &'a Outcome<'a>,
        /// What was written and verified.
        applied: &'a Applied,
    },
    /// OUTPUT was measured. It holds the search's result with OUTPUT's size and gains added, to be
    /// saved in place of the earlier result.
    GainsMeasured(&'a Run),
}

/// Shows the workflow to the user, and saves its files.
pub trait Frontend: Sync {
    /// Is called at each step, to show it or to save what it carries. An error ends the workflow.
    fn on_step(&mut self, step: Step) -> Result<()>;

    /// Is called with progress while layouts or the user's program are being timed.
    fn on_event(&mut self, event: Event);

    /// Is called with progress while OUTPUT is being written, from any thread.
    fn on_writing(&self, progress: ApplyProgress);

    /// Saves what the program read, and returns the file's path.
    fn save_recording(&mut self, recording: &Recording) -> Result<PathBuf>;
}

/// Carries out the `tune` command. `command` is the user's program with its arguments, or is empty.
/// If there is a program, it is run first, and the search is for the reads that it made.
///
/// With `--apply`, this then writes OUTPUT, unless OUTPUT would be the same as INPUT. Last, it
/// measures the gain of the workloads and of the program. All outcomes go to `frontend`.
pub fn tune_and_apply(
    spec: &Spec,
    command: &[OsString],
    frontend: &mut dyn Frontend,
) -> Result<()> {
    let spec = &spec.for_largest_file()?;
    let request = request_to_apply(spec)?;
    let (program, spec) = if command.is_empty() {
        (None, spec.clone())
    } else {
        let (program, spec) = record(spec, command, frontend)?;
        (Some(program), spec)
    };
    let spec = &spec;

    frontend.on_step(Step::Searching(spec))?;
    let repeatable = match &program {
        Some(program) => program.repeatable()?,
        None => None,
    };
    let on_event = &mut |event: Event| frontend.on_event(event);
    let (report, recommendation) = tune_for_program(spec, repeatable.as_ref(), on_event)?;
    frontend.on_step(Step::Searched(&report))?;
    let advice = &report.record().advice;
    let (Some(request), Some(recommendation), Some(advice)) = (request, recommendation, advice)
    else {
        return frontend.on_step(Step::Advised(spec, &report));
    };
    // OUTPUT is not written if it would be the same as INPUT, and in the same kind of store.
    let input = StoreUrl::of_dataset(&request.input.url);
    let is_same_store = input.is_in_store_like(&StoreUrl::of_dataset(&request.output));
    let keeps_layouts = advice.arrays.iter().all(|array| array.kept);
    if is_same_store && keeps_layouts && !request.input.joining.is_view() {
        frontend.on_step(Step::Advised(spec, &report))?;
        return frontend.on_step(Step::NothingToWrite);
    }
    let tuned = Tuned {
        spec,
        report: &report,
        advice,
        recommendation: &recommendation,
        program: program.as_ref(),
    };
    tuned.apply(request, frontend)
}

/// A finished search whose advice is to be applied.
struct Tuned<'a> {
    spec: &'a Spec,
    report: &'a Report,
    /// The advice, as the report stores it.
    advice: &'a Advice,
    /// The facts behind the advice.
    recommendation: &'a Recommendation,
    /// The user's program, if there is one.
    program: Option<&'a RecordedProgram>,
}

impl Tuned<'_> {
    /// Writes OUTPUT in the advised layouts, times it, and has `frontend` give the answer. If
    /// OUTPUT cannot be written, the answer is the search's own.
    fn apply(&self, request: ApplyRequest, frontend: &mut dyn Frontend) -> Result<()> {
        let Self { spec, report, .. } = *self;
        let run = report.record();
        // The path only names the result in an error message.
        let result_path = Path::new(spec.run.output.as_deref().unwrap_or("the result"));
        let advised = AdvisedLayouts::of(std::slice::from_ref(run), result_path, spec)?;
        let request = ApplyRequest {
            python: spec.python_path().map(|path| Environment {
                name: path.clone(),
                origin: EnvironmentSource::Path(path),
            }),
            ..advised.added_to(request)
        };
        let applied = match write_output(&request, frontend) {
            Ok(Some(applied)) => applied,
            not_written => {
                frontend.on_step(Step::Advised(spec, report))?;
                return not_written.map(drop);
            }
        };

        let reads = time_output(&advised, &request, &mut |event| frontend.on_event(event));
        let reads = or_tell(reads, frontend)?;
        let mut program = None;
        if let Some(recorded) = self.program.filter(|_| spec.stop.check().is_ok()) {
            let cache = spec.reading.caches.first().copied();
            let timing = recorded.time(&request, cache, &mut |event| frontend.on_event(event));
            program = or_tell(timing, frontend)?;
        }
        let outcome = Outcome {
            recommendation: self.recommendation,
            output: StoreUrl::of_dataset(&request.output).as_str().to_owned(),
            size: DatasetSize {
                bytes: applied.bytes,
                objects: applied.objects,
                is_estimate: false,
            },
            reads: reads.as_ref(),
            program: program.as_ref(),
        };
        frontend.on_step(Step::Finished {
            spec,
            report,
            outcome: &outcome,
            applied: &applied,
        })?;

        let measured = Measured {
            gains: reads.map(|timing| timing.gains).unwrap_or_default(),
            program: match program {
                Some(ProgramTiming::Timed {
                    input_s, output_s, ..
                }) => Some(input_s / output_s),
                _ => None,
            },
            bytes: Some(applied.bytes),
        };
        let advice = Advice {
            measured: Some(measured),
            ..self.advice.clone()
        };
        frontend.on_step(Step::GainsMeasured(&Run {
            advice: Some(advice),
            ..run.clone()
        }))
    }
}

/// Returns what timing OUTPUT has found. If it failed, `frontend` is told and there is nothing to
/// return, since OUTPUT is complete all the same.
fn or_tell<T>(timing: Result<T>, frontend: &mut dyn Frontend) -> Result<Option<T>> {
    if let Err(error) = &timing {
        frontend.on_step(Step::TimingFailed(error))?;
    }
    Ok(timing.ok())
}

/// Writes and verifies OUTPUT. Returns `None` if writing failed or the user interrupted, which
/// `frontend` has then been told. An error means that the request was refused before anything was
/// written, or that `frontend` failed.
fn write_output(request: &ApplyRequest, frontend: &mut dyn Frontend) -> Result<Option<Applied>> {
    let attempt = ApplyAttempt::begin(request)?;
    frontend.on_step(Step::Writing(attempt.notes()))?;
    let applied = attempt.finish(&|progress| frontend.on_writing(progress));
    if let Err(error) = &applied {
        frontend.on_step(Step::WritingFailed(error))?;
    }
    Ok(applied.ok())
}

/// Carries out the `apply` command: writes OUTPUT, and times it against INPUT. `advised` is the
/// result that the layouts come from, whose workloads are timed. Nothing is timed without it, or
/// with `--no-verify`.
///
/// An error means that the request was refused before anything was written, or that `frontend`
/// failed. All other outcomes go to `frontend`.
pub fn apply_and_time(
    request: &ApplyRequest,
    advised: Option<&AdvisedLayouts>,
    frontend: &mut dyn Frontend,
) -> Result<()> {
    let started = Instant::now();
    let Some(applied) = write_output(request, frontend)? else {
        return Ok(());
    };
    frontend.on_step(Step::Written {
        output: &request.output,
        applied: &applied,
        took: started.elapsed(),
    })?;
    let Some(advised) = advised.filter(|_| !request.no_verify) else {
        return Ok(());
    };
    let timing = time_output(advised, request, &mut |event| frontend.on_event(event));
    match or_tell(timing, frontend)? {
        Some(timing) => frontend.on_step(Step::OutputTimed(&timing)),
        None => Ok(()),
    }
}

/// Builds the request for `--apply`, still without layouts, or returns `None` without `--apply` or
/// INPUT. It also checks the request in a dry run. If `apply` would refuse it, the user thus learns
/// so now, and not after the search.
fn request_to_apply(spec: &Spec) -> Result<Option<ApplyRequest>> {
    let (Some(input), Some(output)) = (spec.input_address(), &spec.tuning.apply) else {
        return Ok(None);
    };
    let request = ApplyRequest {
        input,
        output: output.with_secrets().to_owned(),
        stop: spec.stop(),
        ..ApplyRequest::default()
    };
    let mut with_format = request.clone();
    with_format.layout.format = spec.layouts.first_request().format;
    dry_apply(&with_format)?;
    Ok(Some(request))
}

/// Runs the user's program once, logs its reads, and has `frontend` save the recording. Fails if
/// the program fails.
///
/// Returns what is needed to run the program again, and the settings for the search. They have the
/// recording among their workloads, unless it lacks much of the reading and the program itself can
/// be timed instead.
fn record(
    spec: &Spec,
    command: &[OsString],
    frontend: &mut dyn Frontend,
) -> Result<(RecordedProgram, Spec)> {
    let program = UserProgram {
        words: command.to_vec(),
        stop: spec.stop(),
    };
    let input = spec.input_address();
    let will_rerun = program.takes_a_dataset();
    if input.is_none() && will_rerun {
        return Err(
            Error::invalid("both `{}` in the command and --apply need an INPUT")
                .with_fix("name it first: chunkbench tune FILE -- python analysis.py {}"),
        );
    }
    let input = input.unwrap_or_default();
    frontend.on_step(Step::Recording {
        will_rerun,
        may_write: spec.tuning.rerun,
    })?;
    // If the program is to run again, note INPUT's version and watch for side effects of this run.
    // They decide later whether another run is safe.
    let mut version = None;
    let (ran, recording, first_run) = if will_rerun {
        version = input_version(&input, &spec.stop)?;
        let (ran, recording, first_run) = program.record_first_run(Some(&input.url))?;
        (ran, recording, Some(first_run))
    } else {
        let (ran, recording) = program.record(None)?;
        (ran, recording, None)
    };
    spec.stop.check()?;
    if ran.exit_code != 0 {
        let cause = format!(
            "the program failed with exit code {}, so nothing was tuned",
            ran.exit_code
        );
        return Err(Error::invalid(cause).with_fix("make it run by itself first"));
    }
    let recorded = RecordedProgram {
        program,
        input,
        input_version: version,
        seconds: ran.seconds,
        first_run,
        may_write: spec.tuning.rerun,
    };

    let Some(recording) = recording.filter(|recording| !recording.reads.is_empty()) else {
        check_can_be_timed(&recorded)?;
        return Ok((recorded, spec.for_unknown_reads()?));
    };
    let path = frontend.save_recording(&recording)?;
    if let Some(bytes) = spec.reads_in(&recording)?.unexplained_bytes
        && recorded.repeatable()?.is_some()
    {
        frontend.on_event(Event::Notice(&format!(
            "the program read about {} that the recording does not show, so only real runs of it count",
            size(bytes)
        )));
        return Ok((recorded, spec.for_unknown_reads()?));
    }
    let spec = spec.with_own_recording(&path, &recording.program.python)?;
    Ok((recorded, spec))
}

/// Fails unless a program whose reads were not seen may run again, which is then the only way to
/// tune for it.
fn check_can_be_timed(recorded: &RecordedProgram) -> Result<()> {
    let unseen = "the program read no array through a Python library that can be recorded";
    let Some(first_run) = &recorded.first_run else {
        return Err(Error::invalid(unseen).with_fix(
            "to time the program itself on a few layouts, put {} for the dataset's path: \
             chunkbench tune INPUT --rerun -- COMMAND {}",
        ));
    };
    let Some(obstacle) = recorded.obstacle(first_run)? else {
        return Ok(());
    };
    let (reason, remedy) = obstacle.reason_and_remedy();
    Err(Error::invalid(format!(
        "{unseen}, and it may not run again to be timed, since {reason}"
    ))
    .with_fix(format!(
        "{remedy}Otherwise, describe its reads with --workloads"
    )))
}
