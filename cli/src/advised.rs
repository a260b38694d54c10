//! The layouts that `apply` takes from a result, and timing OUTPUT against what that result promised.

use std::path::Path;

use chunkbench::internal::{Kept, measure_gain, unused_by_apply};
use chunkbench::{Error, ErrorKind, Result, Spec};
use chunkbench_dataset::apply::Request;
use chunkbench_dataset::layout::Flag;
use chunkbench_model::record::{Case, Gain, Measured, Run};
use chunkbench_report::{rank, summary};

use crate::measuring::Progress;
use crate::saving::ResultFile;
use crate::terminal;
use crate::verbs::Exit;

/// A run, and its cases in the layouts that it recommends or clearly found fastest.
pub(crate) struct Advised<'a> {
    run: &'a Run,
    cases: Vec<&'a Case>,
    /// The user's own settings, which alone choose the programs that time OUTPUT.
    flags: &'a Spec,
}

impl<'a> Advised<'a> {
    /// `last` is the last run in the result at `path`.
    pub(crate) fn of(last: &'a [Run], path: &Path, flags: &'a Spec) -> Result<Self> {
        let recommended: Vec<&Case> = rank::cases(last)
            .map(|at| at.case)
            .filter(|case| case.recommended)
            .collect();
        if !recommended.is_empty() && last[0].advice.is_some() {
            return Ok(Self {
                run: &last[0],
                cases: recommended,
                flags,
            });
        }
        let rankings = rank::rank(last);
        let leading = summary::leading(&rankings);
        let is_clear = leading
            .iter()
            .all(|ranking| ranking.entries.len() == 1 || ranking.entries[0].tier.is_some());
        match &rank::group(leading.iter().flat_map(|ranking| ranking.best()), |entry| {
            entry.case().layout.to_string()
        })[..]
        {
            [only] if is_clear => Ok(Self {
                run: &last[0],
                cases: only[0].cases.iter().map(|at| at.case).collect(),
                flags,
            }),
            several => {
                let names = summary::listed(
                    several.iter().map(|same| same[0].case().layout.to_string()),
                    4,
                );
                let which = if several.is_empty() {
                    String::new()
                } else {
                    format!(": the best are {names}")
                };
                Err(Error::invalid(format!(
                    "{} has no recommendation and no clear winner{which}",
                    path.display()
                ))
                .with_fix("give the layout with flags, or let `chunkbench tune` choose"))
            }
        }
    }

    /// A request with these layouts. An array that is to keep its own is left out, unless all are.
    pub(crate) fn added_to(&self, request: Request) -> Request {
        let Some(advice) = self
            .run
            .advice
            .as_ref()
            .filter(|advice| !advice.arrays.is_empty())
        else {
            let case = self.cases[0];
            return Request {
                advice: vec![(self.run.array_of(case).to_owned(), case.layout.clone())],
                ..request
            };
        };
        let changed = advice
            .arrays
            .iter()
            .filter(|array| !array.kept)
            .map(|array| (array.array.clone(), array.layout.clone()));
        let mut request = Request {
            advice: changed.collect(),
            will_grow: advice.will_grow,
            ..request
        };
        if request.advice.is_empty() && !request.layout.format.is_given() {
            request.layout.format = advice.arrays[0]
                .layout
                .typed()
                .map_or(Flag::Absent, |layout| Flag::Value(layout.format));
        }
        request
    }

    /// Says which flag would use each program that only the result names.
    pub(crate) fn note_unused_programs(&self, output: &str) {
        for note in unused_by_apply(self.run, &self.cases, self.flags, output) {
            terminal::note(&format!("note: {note}"));
        }
    }

    /// Adds what was measured on OUTPUT to the result that this run has just saved. A failure is only a warning.
    pub(crate) fn save_measured(&self, path: &Path, gains: Vec<Gain>, program: Option<f64>) {
        let mut run = self.run.clone();
        let Some(advice) = run
            .advice
            .as_mut()
            .filter(|_| !gains.is_empty() || program.is_some())
        else {
            return;
        };
        advice.measured = Some(Measured { gains, program });
        if let Err(error) = ResultFile::amend(path, &run) {
            terminal::warning(&format!(
                "the measured gains were not saved: {}",
                error.one_line()
            ));
        }
    }

    /// Times OUTPUT against INPUT, and prints that. OUTPUT is whole and verified, so a failure here is only a warning.
    pub(crate) fn time(&self, request: &Request) -> Result<(Exit, Vec<Gain>)> {
        let kept = Kept {
            run: self.run,
            cases: self.cases.clone(),
            flags: self.flags,
            input: request.input.concat.is_none().then_some(&request.input.url),
            output: &request.output,
            access: request.input.access.flags().collect(),
            stop: request.stop.clone(),
        };
        let progress = Progress::new();
        let lines = measure_gain(&kept, |event| progress.follow(event));
        drop(progress);
        match lines {
            Ok((lines, gains)) if lines.is_empty() => Ok((Exit::Done, gains)),
            Ok((lines, gains)) => {
                terminal::print(&format!("\n{}\n", lines.join("\n")))?;
                Ok((Exit::Done, gains))
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                terminal::note("OUTPUT is complete; only timing it was interrupted");
                Ok((Exit::Interrupted, Vec::new()))
            }
            Err(error) => {
                terminal::warning(&format!(
                    "OUTPUT could not be timed against INPUT: {}",
                    error.one_line()
                ));
                Ok((Exit::Done, Vec::new()))
            }
        }
    }
}
