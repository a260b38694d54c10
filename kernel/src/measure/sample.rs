//! One sample: the cache's state, the reader, and the check of its answer.

use std::time::Instant;

use chunkbench_model::record::{Phase, Run, Sample};
use chunkbench_model::workload::Op;

use super::report::Event;
use super::schedule::{Progress, Sampler};
use super::session::Session;
use crate::plan::Scale;
use crate::{ErrorKind, Result};

impl Session<'_> {
    fn try_sample(&mut self, index: usize, phase: Option<Phase>) -> Result<()> {
        let planned = self.plan.cases[index].clone();
        let cache_reached = self.layouts.prepare_cache(&self.plan, planned.layout, planned.cache)?.to_owned();
        let own = self.plan.workloads[planned.workload].job.as_ref().map_or(Op::Total, |job| job.op.clone());
        // The warm-up of a selection is also its check for values in the wrong place.
        let replaced = (phase.is_none() && own == Op::Total).then_some(Op::Weighted);
        let outcome = self.with_reader(index, replaced.clone(), |reader, request| reader.run(request))?;
        let checked = !matches!(own, Op::Call { .. });
        if let Some(expected) = self.answers.get(&planned.workload).filter(|_| checked) {
            expected.check(&replaced.unwrap_or(own), &outcome.answer, outcome.single_precision)?;
        }

        let Some(phase) = phase else { return Ok(()) };
        let (case, part) = (&mut self.record.report.0.cases[index], planned.scale);
        let scale = part.unwrap_or(Scale::NONE);
        let scaled = |count: Option<u64>, by: f64| count.map(|count| (count as f64 * by).round() as u64);
        (case.task_count, case.read_chunksize) = (scaled(outcome.task_count, scale.blocks), outcome.read_chunksize);
        case.result_nbytes = outcome.result_nbytes.filter(|_| part.is_none());
        (case.fallback, case.versions) = (outcome.fallback, outcome.versions);
        let held = if self.plan.readers[planned.reader].name.is_python() { 0.0 } else { self.held_mb };
        case.samples.push(Sample {
            round: self.record.round,
            phase,
            cache_reached,
            elapsed_s: outcome.sample.elapsed_s * scale.time,
            requests: scaled(outcome.sample.requests, scale.requests),
            bytes_read: scaled(outcome.sample.bytes_read, scale.bytes),
            peak_rss_mb: outcome.sample.peak_rss_mb.map(|peak| peak - held).filter(|&peak| peak > 0.0),
            answer_sum: (checked && part.is_none()).then(|| outcome.answer.iter().sum()),
            ..outcome.sample
        });
        Ok(())
    }
}

impl Sampler for Session<'_> {
    fn result(&self) -> &Run {
        self.record.run()
    }

    /// What goes wrong ends the case. Only an interruption is an error.
    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        self.layouts.workspace.stop.check()?;
        let start = Instant::now();
        if let Err(error) = self.try_sample(case, phase) {
            self.layouts.workspace.stop.check()?;
            if error.kind() == ErrorKind::Store {
                let store_of = |case: usize| self.plan.layouts[self.plan.cases[case].layout].store;
                self.record.end_cases(&error, |other| store_of(other) == store_of(case));
            } else {
                self.record.end_case(case, &error);
            }
        }
        self.costs.insert(case, start.elapsed().as_secs_f64());
        Ok(self.last_cost(case))
    }

    fn progress(&mut self, Progress { doing, done_s, left_s }: Progress) {
        self.emit(Event::Measuring { doing, done_s, left_s });
    }

    fn end_round(&mut self) {
        self.record.round += 1;
        (self.on_event)(Event::Round(&self.record.report));
    }
}
