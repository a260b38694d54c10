//! The whole way of `tune --apply -- COMMAND`: record the program, search, rewrite INPUT, and
//! measure the gain. `apply` takes the last two steps alone.
//!
//! Nothing here prints or saves. Each step is handed to a [`Frontend`], which does.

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

/// A step of the workflow that is about to begin, or has ended.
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
    /// The search has ended.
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
    /// The user's program was run on both datasets, or could not be. It comes with the prediction.
    ProgramTimed(&'a ProgramTiming, Option<&'a ProgramGain>),
    /// Gains were measured, and this run is the search's result with them added.
    GainsMeasured(&'a Run),
}

/// Shows the workflow to the user, and saves its files.
pub trait Frontend: Sync {
    /// Takes a step. An error ends the workflow.
    fn on_step(&mut self, step: Step) -> Result<()>;

    /// Takes the progress of measuring.
    fn on_event(&mut self, event: Event);

    /// Takes the progress of writing OUTPUT, on any thread.
    fn on_writing(&self, progress: ApplyProgress);

    /// Saves what the program read, and returns the file's path. There is no recording if the
    /// command started no Python.
    fn save_recording(&mut self, recording: Option<&Recording>) -> Result<PathBuf>;
}

/// Tunes for a spec, and for the reads of `command` unless that is empty. With `--apply`, it then
/// writes OUTPUT, and measures the gain of the workloads and of the command.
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
    let is_same_store = input.is_remote() == output.is_remote()
        && (!input.is_remote() || input.split().0 == output.split().0);
    let keeps_layouts = advice.arrays.iter().all(|array| array.kept);
    if is_same_store && keeps_layouts && request.input.concat.is_none() {
        return frontend.on_step(Step::NothingToWrite);
    }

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

/// Writes OUTPUT, and times it against INPUT if its layouts come from a result.
///
/// Returns the measured gains, or `None` if writing failed or the user interrupted. An error means
/// that the request was refused before anything was written.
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

/// Builds the request for `--apply`, before any layout is known. If `apply` would refuse it, this
/// fails now and not after the search.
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

/// Runs the command once, and has its reads saved. Returns the program, and the settings with the
/// recording among their workloads. `request` is what will be applied afterwards.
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
