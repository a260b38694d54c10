//! The parts of a result that say what was run, and where.

use chunkbench_model::axis::Axis;
use chunkbench_model::random::hash;
use chunkbench_model::record::{FORMAT_VERSION, Run, State, Status};
use chunkbench_model::units;
use serde_json::Value;

use super::Session;
use crate::spec::{Arity, SETTINGS, Spec};
use crate::subject::Subject;
use crate::{Error, ErrorKind, Report, Result, format, host};

pub(super) fn start(spec: &Spec, subject: &Subject) -> Run {
    let now = jiff::Timestamp::now();
    let unique = hash(std::process::id().into(), now.as_nanosecond() as u64) as u32;
    let versions = [
        ("chunkbench", env!("CARGO_PKG_VERSION").to_owned()),
        ("libhdf5", format::library_version()),
        ("zarrs", zarrs::version::version_str().to_owned()),
        ("zstd", zstd::zstd_safe::version_string().to_owned()),
    ];
    Run {
        format_version: FORMAT_VERSION,
        run_id: format!("{}-{unique:08x}", now.strftime("%Y%m%dT%H%M%S")),
        label: spec.label.clone(),
        started_at: now.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
        state: State::Running,
        host: host::describe(spec.machine.as_deref()),
        git: host::checkout(),
        versions: versions.into_iter().map(|(name, version)| (name.to_owned(), version)).collect(),
        params: spec.params.clone(),
        data: subject.record.clone(),
        prices: spec.prices.clone(),
        ..Run::default()
    }
}

impl Session<'_> {
    /// Records the settings: those that were given, and what the grid resolved the others to.
    pub(crate) fn record_settings(&mut self) {
        let (spec, run) = (self.spec, &mut self.report.0);
        for setting in SETTINGS {
            let axis = setting.name.parse::<Axis>().ok().filter(|_| setting.arity == Arity::Many);
            let value: Value = match (spec.given(setting.name), axis) {
                ([], Some(axis)) => axis.values(&run.cases).into(),
                ([], None) => continue,
                _ if setting.arity == Arity::Switch => spec.is_on(setting.name).into(),
                ([one], _) if setting.arity == Arity::One => one.as_str().into(),
                (several, _) => several.into(),
            };
            if value.as_array().is_none_or(|values| !values.is_empty()) {
                run.spec.insert(setting.name.into(), value);
            }
        }
        run.spec.insert("merge-gap".into(), units::exact_size(self.workspace.merge_gap).into());
    }

    /// Ends the run. An error before any sample is the result, and one after is saved in it.
    pub(crate) fn finish(mut self, outcome: Result<()>) -> Result<Report> {
        self.release();
        let measured = self.report.0.cases.iter().any(|case| !case.samples.is_empty());
        let failed = self.report.0.cases.iter().any(|case| case.status == Status::Failed);
        self.report.0.state = State::Complete;
        match outcome {
            Err(error) if !measured => return Err(error),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                self.report.0.state = State::Interrupted;
                self.give_up_unmeasured(&Error::new(ErrorKind::Unsupported, "the run was interrupted before its turn"));
            }
            Err(error) => self.give_up_unmeasured(&error),
            Ok(()) if !measured && !failed => self.require_a_case()?,
            Ok(()) => {}
        }
        Ok(std::mem::take(&mut self.report))
    }

    fn give_up_unmeasured(&mut self, error: &Error) {
        for case in self.live() {
            if self.report.0.cases[case].samples.is_empty() {
                self.give_up(case, error);
            }
        }
    }
}
