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
use chunkbench_model::record::{Advice, Gain, Measured, ProgramGain, Run};
use chunkbench_model::recording::Recording;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_report::advice::{OutputTiming, ProgramTiming};

use super::advised::AdvisedLayouts;
use super::all_arrays::tune;
use super::compare::time_output;
use super::rerun::RecordedProgram;
use crate::measure::{Event, Report};
use crate::recording::UserProgram;
use crate::spec::Spec;
use crate::{Error, ErrorKind, Result};

/// A step of the workflow that is about to begin, or has ended. It carries what a [`Frontend`]
/// needs to tell the user of that step.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The user's program is about to run, and its reads to be recorded.
    Recording {
        /// Whether it may run again after the rewrite.
        will_rerun: bool,
        /// Whether `--rerun` allows that even if it writes files.
        may_write: bool,
    },
    /// The search is about to begin, with these settings.
    Searching(&'a Spec),
    /// The search has ended. It holds the search's settings and its report.
    Searched(&'a Spec, &'a Report),
    /// OUTPUT would be the same as INPUT, so it is not written.
    NothingToWrite,
    /// The advice is about to be applied.
    Applying,
    /// Writing OUTPUT has begun, with these notes for the user.
    Writing(&'a [String]),
    /// OUTPUT is complete.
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
    /// The user's program was run on both datasets, or could not be. The second value is the gain
    /// that the search had predicted for the program.
    ProgramTimed(&'a ProgramTiming, Option<&'a ProgramGain>),
    /// Gains were measured on OUTPUT. It holds the search's result with those gains added, to be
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

    /// Saves what the program read, and returns the file's path. There is no recording if the
    /// command started no Python.
    fn save_recording(&mut self, recording: Option<&Recording>) -> Result<PathBuf>;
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
    let request = request_to_apply(spec)?;
    let recorded = if command.is_empty() {
        None
    } else {
        Some(record(spec, command, request.as_ref(), frontend)?)
    };
    let spec = recorded
        .as_ref()
        .map_or(spec, |(_, with_recording)| with_recording);

    frontend.on_step(Step::Searching(spec))?;
    let report = tune(spec, |event| frontend.on_event(event))?;
    frontend.on_step(Step::Searched(spec, &report))?;
    let run = report.record();
    let (Some(request), Some(advice)) = (request, &run.advice) else {
        return Ok(());
    };
    // OUTPUT is not written if it would be the same as INPUT, and in the same kind of place.
    let input = StoreUrl::of_dataset(&request.input.url);
    let output = StoreUrl::of_dataset(&request.output);
    // Two addresses are in the same kind of place if both are local, or both are in one remote
    // store.
    let is_same_store = input.is_remote() == output.is_remote()
        && (!input.is_remote() || input.split().0 == output.split().0);
    let keeps_layouts = advice.arrays.iter().all(|array| array.kept);
    if is_same_store && keeps_layouts && request.input.concat.is_none() {
        return frontend.on_step(Step::NothingToWrite);
    }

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
    frontend.on_step(Step::Applying)?;
    let Some(gains) = apply_and_time(&request, Some(&advised), frontend)? else {
        return Ok(());
    };
    let mut measured = Measured {
        gains,
        program: None,
    };
    if let Some((program, _)) = &recorded {
        let timing = program.time(&request, &mut |event| frontend.on_event(event))?;
        frontend.on_step(Step::ProgramTimed(&timing, advice.program.as_ref()))?;
        if let ProgramTiming::Timed {
            input_s, output_s, ..
        } = timing
        {
            measured.program = Some(input_s / output_s);
        }
    }
    // If nothing could be measured, the saved result needs no update.
    if measured == Measured::default() {
        return Ok(());
    }
    let advice = Advice {
        measured: Some(measured),
        ..advice.clone()
    };
    frontend.on_step(Step::GainsMeasured(&Run {
        advice: Some(advice),
        ..run.clone()
    }))
}

/// Writes OUTPUT, and times it against INPUT. `advised` is the result that the layouts come from,
/// whose workloads are timed. Nothing is timed without it, or with `--no-verify`.
///
/// Returns the measured gains, which are empty if OUTPUT was written but not timed. Returns `None`
/// if writing failed or the user interrupted, which `frontend` has then been told. An error means
/// that the request was refused before anything was written, or that `frontend` failed.
pub fn apply_and_time(
    request: &ApplyRequest,
    advised: Option<&AdvisedLayouts>,
    frontend: &mut dyn Frontend,
) -> Result<Option<Vec<Gain>>> {
    let started = Instant::now();
    let attempt = ApplyAttempt::begin(request)?;
    frontend.on_step(Step::Writing(attempt.notes()))?;
    let applied = match attempt.finish(&|progress| frontend.on_writing(progress)) {
        Ok(applied) => applied,
        Err(error) => {
            frontend.on_step(Step::WritingFailed(&error))?;
            return Ok(None);
        }
    };
    frontend.on_step(Step::Written {
        output: &request.output,
        applied: &applied,
        took: started.elapsed(),
    })?;
    let Some(advised) = advised.filter(|_| !request.no_verify) else {
        return Ok(Some(Vec::new()));
    };
    match time_output(advised, request, &mut |event| frontend.on_event(event)) {
        Ok(timing) => {
            frontend.on_step(Step::OutputTimed(&timing))?;
            Ok(Some(timing.gains))
        }
        Err(error) => {
            frontend.on_step(Step::TimingFailed(&error))?;
            Ok((error.kind() != ErrorKind::Interrupted).then(Vec::new))
        }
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
/// Returns what is needed to run the program again, and a copy of `spec` with the recording among
/// its workloads. `request` is the rewrite that will follow the search, or `None` without
/// `--apply`.
fn record(
    spec: &Spec,
    command: &[OsString],
    request: Option<&ApplyRequest>,
    frontend: &mut dyn Frontend,
) -> Result<(RecordedProgram, Spec)> {
    let program = UserProgram {
        words: command.to_vec(),
        stop: spec.stop(),
    };
    let input = spec.input_address().map(|address| address.url);
    if input.is_none() && program.takes_a_dataset() {
        return Err(
            Error::invalid("both `{}` in the command and --apply need an INPUT")
                .with_fix("name it first: chunkbench tune FILE -- python analysis.py {}"),
        );
    }
    let will_rerun = request.is_some() && program.takes_a_dataset();
    frontend.on_step(Step::Recording {
        will_rerun,
        may_write: spec.tuning.rerun,
    })?;
    // If the program is to run again, note INPUT's version and watch for side effects of this run.
    // They decide later whether another run is safe.
    let mut version = None;
    let (ran, recording, first_run) = if will_rerun && let Some(request) = request {
        version = input_version(request)?;
        let (ran, recording, first_run) = program.record_first_run(input.as_deref())?;
        (ran, recording, Some(first_run))
    } else {
        let (ran, recording) = program.record(input.as_deref())?;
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
    let path = frontend.save_recording(recording.as_ref())?;
    let python = recording
        .map(|recording| recording.program.python)
        .unwrap_or_default();
    let recorded = RecordedProgram {
        program,
        input_version: version,
        seconds: ran.seconds,
        first_run,
        may_write: spec.tuning.rerun,
    };
    Ok((recorded, spec.with_own_recording(&path, &python)?))
}
