//! What a run gives back, while it lasts and at its end.
//!
//! A **case** is a layout with a store, a reader and a workload. A **sample** is one timing of a
//! case, and a **round** is one sample of every case.

use std::fmt;

use chunkbench_model::record::{Case, Run, State, Status};
use chunkbench_report::{export, rank, summary};

use crate::{Error, ErrorKind};

/// A message about a run's progress, sent to the caller's callback. This crate never prints, so the
/// caller decides what to show.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The run has begun a step that is not timed, such as writing a layout.
    Preparing(&'a str),
    /// The run is about to take a sample.
    #[non_exhaustive]
    Measuring {
        /// Which round this is, such as `round 3 of 20`.
        doing: &'a str,
        /// The seconds spent measuring so far.
        done_s: f64,
        /// An estimate of the seconds to come.
        left_s: f64,
    },
    /// A round has ended, and this is the result so far.
    Round(&'a Report),
    /// Something that the user should know.
    Notice(&'a str),
    /// Something went wrong that does not affect the result.
    Warning(&'a str),
}

/// The result of a run. It prints as the tables that `chunkbench report` shows.
#[derive(Clone, Debug, Default)]
pub struct Report(pub(crate) Run);

impl Report {
    /// Returns the text of the result file, which holds every sample.
    pub fn to_json(&self) -> String {
        export::json(&self.0)
    }

    /// Returns the result as CSV, with one row for each sample.
    pub fn to_csv(&self) -> String {
        export::csv(std::slice::from_ref(&self.0))
    }

    /// Returns the labels of the fastest choice and of those that are not measurably slower,
    /// fastest first. A choice is one of the things that the run compared, usually a layout.
    ///
    /// Several workloads are ranked together, and only the first store and reader count. With too
    /// few rounds to tell the choices apart, only the choice with the lowest median is returned.
    pub fn best(&self) -> Vec<String> {
        let rankings = rank::rank(std::slice::from_ref(&self.0));
        let leading = summary::leading(&rankings);
        leading
            .iter()
            .take(1)
            .flat_map(|ranking| ranking.best())
            .map(|entry| entry.label.clone())
            .collect()
    }

    /// Whether a case failed.
    pub fn has_failures(&self) -> bool {
        self.0
            .cases
            .iter()
            .any(|case| case.status == Status::Failed)
    }

    /// Whether the run was stopped before its end.
    pub fn was_interrupted(&self) -> bool {
        self.0.state == State::Interrupted
    }

    /// Adds the cases and the notes of another array of the same dataset, which was measured later.
    pub(crate) fn add_array(&mut self, Self(later): Self) {
        let run = &mut self.0;
        run.state = later.state;
        run.other_data.push(later.data);
        run.cases.extend(later.cases);
        for note in later.notes {
            if !run.notes.contains(&note) {
                run.notes.push(note);
            }
        }
    }

    /// Takes note of a later array of which nothing could be measured, as one failed case.
    pub(crate) fn add_failed_array(&mut self, array: &str, error: &Error) {
        let run = &mut self.0;
        if error.kind() == ErrorKind::Interrupted {
            run.state = State::Interrupted;
            return;
        }
        run.cases.push(Case {
            array: array.to_owned(),
            workload: run.cases[0].workload.clone(),
            layout: run.cases[0].layout.clone(),
            status: Status::Failed,
            reason: format!("{array}: {}", error.one_line()),
            ..Case::default()
        });
    }

    /// Returns the data of the result, whose type is not part of the stable API.
    #[doc(hidden)]
    pub fn record(&self) -> &Run {
        &self.0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&export::table(
            std::slice::from_ref(&self.0),
            export::Style::default(),
        ))
    }
}
