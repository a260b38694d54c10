//! Times the user's own Python functions with no array, in the same rounds as any other grid.
//!
//! A **case** is one function in one Python environment. A **sample** is one call of it, and a
//! **round** is one sample of every case.

use chunkbench_model::record::{Case, Phase, Run};

use super::record::Record;
use super::report::{Event, Report};
use super::schedule::{Policy, Sampler, measure_cases};
use crate::reader::{Function, FunctionCaller};
use crate::{ErrorKind, Result};

/// The functions and the environments that are timed, and the result so far.
pub(crate) struct FunctionGrid<'a> {
    pub(crate) record: Record,
    /// A caller for each environment.
    callers: Vec<FunctionCaller>,
    /// For each case, the index of its caller, and its function.
    cases: Vec<(usize, Function)>,
    on_event: &'a mut dyn FnMut(Event),
}

impl<'a> FunctionGrid<'a> {
    pub(crate) fn new(record: Record, on_event: &'a mut dyn FnMut(Event)) -> Self {
        Self {
            record,
            callers: Vec::new(),
            cases: Vec::new(),
            on_event,
        }
    }

    /// Adds an environment, with a case for each of its functions.
    pub(crate) fn add(&mut self, caller: FunctionCaller, cases: Vec<(Case, Function)>) {
        for (case, function) in cases {
            self.record.put(self.cases.len(), case, None);
            self.cases.push((self.callers.len(), function));
        }
        self.callers.push(caller);
    }

    /// Times all cases in as many rounds as `policy` says, and returns the result.
    pub(crate) fn measure(mut self, policy: Policy) -> Result<Report> {
        let cases = self.record.live();
        let outcome = measure_cases(&mut self, &cases, policy);
        self.record.finish(outcome)
    }
}

impl Sampler for FunctionGrid<'_> {
    fn result(&self) -> &Run {
        self.record.run()
    }

    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        let (caller, function) = &self.cases[case];
        let started = std::time::Instant::now();
        let (mut sample, versions) = match self.callers[*caller].call(function) {
            Ok(called) => called,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                self.record.end_case(case, &error);
                return Ok(0.0);
            }
        };
        sample.round = self.record.round;
        let case = &mut self.record.run_mut().cases[case];
        case.versions = versions;
        if let Some(phase) = phase {
            sample.phase = phase;
            case.samples.push(sample);
        }
        Ok(started.elapsed().as_secs_f64())
    }

    fn emit(&mut self, event: Event) {
        (self.on_event)(event);
    }

    fn end_round(&mut self) {
        self.record.round += 1;
        (self.on_event)(Event::Round(&self.record.report));
    }
}
