//! The result while it grows. A case is **live** until it is skipped or fails, and the error that
//! ended it is kept here.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case.
//!
//! The **result** is what a run saves as JSON: the machine, the settings, and every case with its
//! samples. A case is **skipped** if it cannot work, as with a codec that its reader lacks, and it
//! **fails** on any other error, such as a wrong answer. Cases are known by their indices.

use chunkbench_model::random::hash;
use chunkbench_model::record::{COUNTING, Case, Data, FORMAT_VERSION, Prices, Run, State, Status};
use chunkbench_model::workload::Params;
use chunkbench_storage::{format, host};

use super::report::Report;
use crate::{Error, ErrorKind, Result};

/// The settings that are copied into the result, and change nothing about the measuring.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordSettings {
    /// The run's name in reports (`--label`).
    pub(crate) label: String,
    /// This machine's name (`--machine`), or `None` to derive one from its processor.
    pub(crate) machine: Option<String>,
    /// What a remote store charges.
    pub(crate) prices: Prices,
}

/// Returns an ID that no other run has: the time to the millisecond, so that IDs sort in the order
/// of their runs, and a random number.
pub(crate) fn new_run_id() -> String {
    let now = jiff::Timestamp::now();
    let random = hash(std::process::id().into(), now.as_nanosecond() as u64) % (1 << 20);
    let second = now.strftime("%Y%m%dT%H%M%S");
    format!("{second}-{:03x}{random:05x}", now.subsec_millisecond())
}

/// The result so far, with the state of each case.
pub(crate) struct Record {
    pub(super) report: Report,
    /// For each case, the error that skipped or failed it, or `None` while it is live.
    ended: Vec<Option<Error>>,
    /// How many rounds have ended. A round is one sample of every case.
    pub(super) round: u32,
}

impl Record {
    /// Starts a result that has no cases yet, and describes this machine, the versions of our
    /// libraries, the workloads' parameters (`params`) and the measured array (`data`).
    pub(crate) fn start(settings: &RecordSettings, params: &Params, data: &Data) -> Self {
        let now = jiff::Timestamp::now();
        let versions = [
            ("chunkbench", env!("CARGO_PKG_VERSION").to_owned()),
            ("libhdf5", format::library_version()),
            ("zarrs", zarrs::version::version_str().to_owned()),
            ("zstd", zstd::zstd_safe::version_string().to_owned()),
        ];
        let run = Run {
            format_version: FORMAT_VERSION,
            run_id: new_run_id(),
            label: settings.label.clone(),
            started_at: now.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
            state: State::Running,
            counting: Some(COUNTING),
            host: host::describe(settings.machine.as_deref()),
            git: host::checkout(),
            versions: versions
                .into_iter()
                .map(|(name, version)| (name.to_owned(), version))
                .collect(),
            params: params.clone(),
            data: data.clone(),
            prices: settings.prices.clone(),
            ..Run::default()
        };
        Self {
            report: Report(run),
            ended: Vec::new(),
            round: 0,
        }
    }

    /// Returns the result so far.
    pub(crate) fn run(&self) -> &Run {
        &self.report.0
    }

    /// Returns the result so far, for changing it.
    pub(crate) fn run_mut(&mut self) -> &mut Run {
        &mut self.report.0
    }

    /// Adds a note that qualifies the run's numbers, unless the result has it already.
    pub(crate) fn note(&mut self, note: String) {
        if !self.run().notes.contains(&note) {
            self.run_mut().notes.push(note);
        }
    }

    /// Replaces the case at `index`, or appends it if `index` is one past the end. `skipped`
    /// is the reason why the case cannot be measured, if there is one.
    pub(super) fn put(&mut self, index: usize, mut case: Case, skipped: Option<Error>) {
        if case.array.is_empty() {
            case.array.clone_from(&self.run().data.array);
        }
        if index == self.ended.len() {
            self.run_mut().cases.push(case);
            self.ended.push(skipped);
        } else {
            self.report.0.cases[index] = case;
            self.ended[index] = skipped;
        }
    }

    /// Whether a case can still be measured.
    pub(crate) fn is_live(&self, case: usize) -> bool {
        self.ended[case].is_none()
    }

    /// The indices of the cases that can still be measured.
    pub(crate) fn live(&self) -> Vec<usize> {
        (0..self.ended.len())
            .filter(|&case| self.is_live(case))
            .collect()
    }

    /// Marks a case as skipped if the error's kind is `Unsupported`, and otherwise as failed.
    pub(super) fn end_case(&mut self, case: usize, error: &Error) {
        self.ended[case] = Some(error.clone());
        let case = &mut self.run_mut().cases[case];
        case.status = if error.kind() == ErrorKind::Unsupported {
            Status::Skipped
        } else {
            Status::Failed
        };
        case.reason = error.one_line();
    }

    /// Skips or fails each live case whose index `should_end` accepts.
    pub(super) fn end_cases(&mut self, error: &Error, should_end: impl Fn(usize) -> bool) {
        self.live()
            .into_iter()
            .filter(|&case| should_end(case))
            .for_each(|case| self.end_case(case, error));
    }

    /// Fails if no case is live. The error gives the reason of the first failed case, or else of
    /// the first skipped one.
    pub(crate) fn require_a_case(&self) -> Result<()> {
        // Collecting gives `None` as soon as one case has no error, and so is live.
        let Some(errors) = self
            .ended
            .iter()
            .map(Option::as_ref)
            .collect::<Option<Vec<&Error>>>()
        else {
            return Ok(());
        };
        let failed = self
            .run()
            .cases
            .iter()
            .position(|case| case.status == Status::Failed);
        let Some(error) = errors.get(failed.unwrap_or(0)) else {
            return Ok(());
        };
        let fix = error.fix().unwrap_or(
            "no case is left to measure: change the workloads, the readers or the layouts",
        );
        Err(Error::invalid(error.cause()).with_fix(fix))
    }

    /// Ends the run and returns its result. If `outcome` is an error and no sample was taken, that
    /// error is returned. After the first sample, the error is saved in the result instead.
    pub(super) fn finish(mut self, outcome: Result<()>) -> Result<Report> {
        let unmeasured: Vec<bool> = self
            .run()
            .cases
            .iter()
            .map(|case| case.samples.is_empty())
            .collect();
        let any_measured = unmeasured.contains(&false);
        let any_failed = self.report.has_failures();
        self.run_mut().state = State::Complete;
        match outcome {
            Err(error) if !any_measured => return Err(error),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                self.run_mut().state = State::Interrupted;
                let error = Error::new(
                    ErrorKind::Unsupported,
                    "the run was interrupted before its turn",
                );
                self.end_cases(&error, |case| unmeasured[case]);
            }
            // Every case has samples, so the error belongs to no case, and becomes a note.
            Err(error) if !unmeasured.contains(&true) => {
                self.run_mut()
                    .notes
                    .push(format!("the run ended early: {}", error.one_line()));
            }
            Err(error) => self.end_cases(&error, |case| unmeasured[case]),
            Ok(()) if !any_measured && !any_failed => self.require_a_case()?,
            Ok(()) => {}
        }
        Ok(self.report)
    }
}
