//! Times the user's command on whole copies of their dataset, in the same rounds as any other grid.
//!
//! Each copy is one **case** of the result. A **sample** is one run of the command, and a **round**
//! is one sample of every case. The first case has the dataset's own layout. What the command
//! prints on it is the right answer for all others.

use chunkbench_model::record::{Case, Phase, Run, Sample};
use chunkbench_report::advice::PrintedOutput;

use super::runs::DatasetRuns;
use crate::measure::record::Record;
use crate::measure::report::{Event, Report};
use crate::measure::schedule::{Policy, Sampler, measure_cases};
use crate::recording::{FirstRun, UserProgram};
use crate::{Error, Result};

/// The copies that a command is timed on, and the result so far.
pub(crate) struct CommandGrid<'a> {
    program: &'a UserProgram,
    /// The standard input that every run gets.
    first_run: FirstRun,
    /// The seconds after which a run is stopped.
    timeout_s: f64,
    pub(crate) record: Record,
    /// The runs of each case.
    runs: Vec<DatasetRuns>,
    pub(crate) on_event: &'a mut dyn FnMut(Event),
}

impl<'a> CommandGrid<'a> {
    /// Starts a grid with the case of the dataset's own layout, and runs the command on it once.
    /// Fails if the command does, since no other layout is then worth writing.
    pub(crate) fn start(
        program: &'a UserProgram,
        timeout_s: f64,
        mut record: Record,
        (case, mut runs): (Case, DatasetRuns),
        on_event: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        on_event(Event::Preparing("running the command"));
        let (ran, first_run) = program.time_first_run(&runs.address)?;
        if let Some(mishap) = runs.add(ran).mishap() {
            return Err(Error::invalid(format!(
                "on a copy of INPUT in its own layout, the command {mishap}"
            ))
            .with_fix("make it run by itself first, with a dataset's path in place of {}"));
        }
        record.put(0, case, None);
        Ok(Self {
            program,
            first_run,
            timeout_s,
            record,
            runs: vec![runs],
            on_event,
        })
    }

    /// Adds the case of another copy.
    pub(crate) fn add(&mut self, (case, runs): (Case, DatasetRuns)) {
        self.record.put(self.runs.len(), case, None);
        self.runs.push(runs);
    }

    /// Times all cases in as many rounds as `policy` says, and returns the result.
    pub(crate) fn measure(mut self, policy: Policy) -> Result<Report> {
        let cases = self.record.live();
        let outcome = measure_cases(&mut self, &cases, policy);
        self.record.finish(outcome)
    }

    /// Compares what the command printed on a case's copy with what it printed on the first.
    fn compare_output(&mut self, case: usize) -> Result<PrintedOutput> {
        let printed = self.runs[case].printed_against(&self.runs[0]);
        if printed.difference().is_none() || self.runs[0].seconds.len() > 1 {
            return Ok(printed);
        }
        // The command may print something else in every run, which takes a second run to find out.
        self.runs[0].run(self.program, &self.first_run, self.timeout_s)?;
        Ok(self.runs[case].printed_against(&self.runs[0]))
    }
}

impl Sampler for CommandGrid<'_> {
    fn result(&self) -> &Run {
        self.record.run()
    }

    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        let end = self.runs[case].run(self.program, &self.first_run, self.timeout_s)?;
        if let Some(mishap) = end.mishap() {
            let error = Error::invalid(format!("the command {mishap}"));
            self.record.end_case(case, &error);
            return Ok(0.0);
        }
        let elapsed_s = self.runs[case].seconds.last().copied().unwrap_or_default();
        let printed = self.compare_output(case)?;
        if let Some(difference) = printed.difference() {
            let error = Error::invalid(format!("the command printed {difference}"))
                .with_fix("if that is a time or the layout, print it to standard error");
            self.record.end_case(case, &error);
            return Ok(elapsed_s);
        }
        let round = self.record.round;
        let case = &mut self.record.run_mut().cases[case];
        case.unchecked = match printed {
            PrintedOutput::Nothing => "the command prints nothing to compare".into(),
            PrintedOutput::Unrepeatable => "the command prints something else each time".into(),
            _ => String::new(),
        };
        if let Some(phase) = phase {
            case.samples.push(Sample {
                round,
                phase,
                elapsed_s,
                ..Sample::default()
            });
        }
        Ok(elapsed_s)
    }

    /// Tells the user how far the rounds have got.
    fn emit(&mut self, event: Event) {
        (self.on_event)(event);
    }

    fn end_round(&mut self) {
        self.record.round += 1;
        (self.on_event)(Event::Round(&self.record.report));
    }
}
