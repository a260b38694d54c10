//! A candidate that is being measured: its layout in the store, and its case for each workload.

use std::time::Instant;

use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::record::{Basis, Case, Status};
use chunkbench_model::shape::{join, volume};
use chunkbench_report::rank::case_time;

use super::model::{Footprint, Model};
use super::partial_workload::{self, Allowance};
use super::problem::Problem;
use super::space::Candidate;
use crate::Result;
use crate::measure::{Event, Session};
use crate::plan::{LayoutChoice, PlannedCase, PlannedReader, Scale};

pub(super) struct TimedCandidate {
    pub(super) candidate: Candidate,
    /// The logarithm of the time that the model predicted.
    pub(super) predicted: f64,
    pub(super) current: bool,
    /// One for each workload.
    pub(super) cases: Vec<usize>,
    /// While it is in the store: its place among the plan's layouts, and whether all its chunks were written.
    written: Option<(usize, bool)>,
    /// The share of the size that its codec left.
    pub(super) share: f64,
    pub(super) footprint: Footprint,
    /// The seconds that an uncompressed byte took to make, write and check, and the part of them that is our writer's.
    pub(super) seconds_per_byte: f64,
    pub(super) write_s: f64,
}

impl TimedCandidate {
    pub(super) fn new(model: &Model, candidate: Candidate, predicted: f64, current: bool) -> Self {
        let share = model.codec(&candidate.layout)[0];
        let footprint = model.footprint(&candidate, share);
        Self {
            candidate,
            predicted,
            current,
            cases: Vec::new(),
            written: None,
            share,
            footprint,
            seconds_per_byte: 0.0,
            write_s: 0.0,
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.written.is_some_and(|(_, complete)| complete)
    }

    pub(super) fn is_written(&self) -> bool {
        self.written.is_some()
    }

    pub(super) fn live<'s>(&'s self, session: &'s Session) -> impl Iterator<Item = usize> + 's {
        self.cases.iter().copied().filter(|&case| session.record.is_live(case))
    }

    /// Sets up its cases and writes what they read, within an allowance for all of them. It gives
    /// false if the reader cannot read it, or if even the smallest part is over `room` stored bytes.
    /// With `strict`, a reader that lacks something is an error.
    pub(super) fn prepare(
        &mut self,
        problem: &Problem,
        model: &Model,
        session: &mut Session,
        allowance: Allowance,
        room: f64,
        strict: bool,
    ) -> Result<bool> {
        let (layout, jobs) = (self.candidate.layout.clone(), problem.jobs.len() as f64);
        let all_bytes = problem.bytes(layout.encoding) as f64;
        let all_chunks =
            layout.chunks.as_ref().map_or(1, |chunk| volume(&grid_shape(&problem.stored(layout.encoding), chunk)))
                as f64;
        let bytes = allowance.bytes.min(room / self.share.max(1e-3) * 0.7);
        let complete = self.is_complete() || (all_bytes <= bytes && all_chunks <= allowance.chunks);
        let each = if complete {
            Allowance { bytes: f64::INFINITY, chunks: f64::INFINITY, ..allowance }
        } else {
            Allowance { bytes: bytes / jobs, chunks: allowance.chunks / jobs, ..allowance }
        };
        let parts: Vec<_> = problem
            .jobs
            .iter()
            .map(|(.., job)| partial_workload::of(problem, model, &self.candidate, job, each))
            .collect();
        problem.spec.stop.check()?;
        if !complete && parts.iter().map(|part| part.bytes).sum::<f64>().min(all_bytes) * self.share > room {
            return Ok(false);
        }

        if !self.is_complete() {
            self.remove(session)?;
        }
        let choice = LayoutChoice {
            layout: layout.clone(),
            current: self.current,
            refusal: None,
            stored_values: problem.stored_values,
        };
        let in_plan = self.written.map_or_else(|| session.plan.add_layout(0, choice), |(in_plan, _)| in_plan);
        let name = problem.reader(layout.format);
        let environment =
            name.is_python().then(|| problem.spec.reading.environments.first().cloned().unwrap_or_default());
        let reader = session.plan.add_reader(PlannedReader { name, environment });
        let mut selections: Vec<Selection> = Vec::new();
        for (place, (part, (workload, weight, whole))) in parts.into_iter().zip(&problem.jobs).enumerate() {
            selections.extend(part.job.steps.iter().cloned());
            let workload = session.plan.add_workload(workload, *weight, Ok(part.job))?;
            // If the layout is only partly written, its size is scaled even if the workload is whole.
            let scale = part.scale.or((!complete).then_some(Scale::NONE));
            let planned = PlannedCase {
                layout: in_plan,
                workload,
                reader,
                scale,
                read_chunks: self.candidate.read_chunks.clone(),
                ..problem.case.clone()
            };
            match self.cases.get(place) {
                Some(&case) => session.replace_case(case, planned),
                None => self.cases.push(session.add_case(planned)),
            }
            let case = &mut session.record.run_mut().cases[self.cases[place]];
            (case.selected_bytes, case.result_shape) =
                (Some(problem.dtype.bytes(whole.values())), join(&whole.result_shape()));
        }
        let live: Vec<usize> = self.live(session).collect();
        if strict {
            session.admit(&live)?;
        } else {
            session.admit_or_skip(&live)?;
        }
        let live: Vec<usize> = self.live(session).collect();
        session.find_answers(&live)?;
        if self.live(session).next().is_none() {
            return Ok(false);
        }

        if !self.is_written() {
            session.emit(Event::Preparing(&format!("trying {layout}")));
            let start = Instant::now();
            let written = session.write(in_plan, (!complete).then_some(&selections))?;
            let values = written.value_bytes.max(1) as f64;
            self.written = Some((in_plan, complete));
            (self.seconds_per_byte, self.write_s) =
                (start.elapsed().as_secs_f64() / values, written.seconds * all_bytes / values * problem.growth);
            if !layout.codec.is_none() {
                self.share = written.encoded_bytes as f64 / values;
            }
            self.footprint = model.footprint(&self.candidate, self.share);
            if complete && problem.growth <= 1.0 {
                (self.footprint.bytes, self.footprint.objects, self.write_s) =
                    (written.stored.bytes, written.stored.objects, written.seconds);
            }
        }
        for &case in &self.cases {
            let case = &mut session.record.run_mut().cases[case];
            if case.basis == Basis::Scaled && !complete {
                (case.stored_bytes, case.objects, case.write_s) =
                    (Some(self.footprint.bytes), Some(self.footprint.objects), Some(self.write_s));
            }
        }
        Ok(true)
    }

    pub(super) fn remove(&mut self, session: &mut Session) -> Result<()> {
        self.written.take().map_or(Ok(()), |(in_plan, _)| session.layouts.remove(&session.plan, in_plan))
    }

    /// The logarithm of its overall time, as the ranking has it. It has none if a case failed.
    pub(super) fn measured(&self, problem: &Problem, session: &Session) -> Option<f64> {
        let cases = || self.cases.iter().map(|&case| &session.record.run().cases[case]);
        let time = |case: &Case| case_time(session.record.run(), case);
        problem.log_mean(cases().map(time)).filter(|_| cases().all(|case| case.status != Status::Failed))
    }

    /// The seconds that a round of its cases really takes.
    pub(super) fn round_s(&self, session: &Session) -> f64 {
        self.live(session).map(|case| session.last_cost(case)).sum()
    }
}
