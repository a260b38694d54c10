//! One sample: the cache's state, the reader, and the check of its answer.

use std::time::Instant;

use chunkbench_model::record::{Phase, Run, Sample};
use chunkbench_model::workload::Op;

use super::{Scale, Session};
use crate::format::IN_OTHER_FILES;
use crate::host::page_cache::Files;
use crate::schedule::{Progress, Sampler};
use crate::store::child;
use crate::subject::Current;
use crate::{ErrorKind, Event, Result};

impl Session<'_> {
    /// Brings the page cache to the state that a case asks for, and says which it reached.
    fn prepare_cache(&mut self, case: usize) -> Result<&'static str> {
        let setup = &self.setups[case];
        let copy = &mut self.copies[setup.copy];
        let place = &self.places[copy.place];
        if !place.is_folder() {
            return Ok(if place.is_memory() { "warm" } else { "" });
        }
        // Values in other files are beyond what we evict, and beyond what we can see.
        let elsewhere = |current: &Current| current.extras.iter().any(|extra| extra == IN_OTHER_FILES);
        if !copy.stored_array.ours && self.subject.current.as_ref().is_some_and(elsewhere) {
            return Ok("");
        }
        if copy.files.is_none() {
            // Of a Zarr INPUT, only this array's files count.
            let inside = place.store.path(&copy.stored_array.key).is_some_and(|path| path.is_dir());
            let (key, mut paths, mut bytes) =
                (child(&copy.stored_array.key, if inside { &copy.stored_array.path } else { "" }), Vec::new(), 0);
            place.store.walk(&key, &mut |key, size| {
                paths.extend(place.store.path(key));
                bytes += size;
            })?;
            copy.files = Some(Files::new(paths, bytes));
        }
        copy.files.as_mut().map_or(Ok(""), |files| files.bring_to(setup.cache, &self.spec.stop))
    }

    fn try_sample(&mut self, index: usize, phase: Option<Phase>) -> Result<()> {
        let cache_reached = self.prepare_cache(index)?.to_owned();
        let task = self.setups[index].task;
        let own = self.tasks[task].job.as_ref().map_or(Op::Total, |job| job.op.clone());
        // The warm-up of a selection is also its check for values in the wrong place.
        let replaced = (phase.is_none() && own == Op::Total).then_some(Op::Weighted);
        let outcome = self.with_trial(index, replaced.clone(), |reader, trial| reader.run(trial))?;
        let checked = !matches!(own, Op::Call { .. });
        if let Some(expected) = self.tasks[task].expected.as_ref().filter(|_| checked) {
            expected.check(&replaced.unwrap_or(own), &outcome.answer, outcome.single_precision)?;
        }

        let Some(phase) = phase else { return Ok(()) };
        let (case, part) = (&mut self.report.0.cases[index], self.setups[index].scale);
        let scale = part.unwrap_or(Scale::NONE);
        let scaled = |count: Option<u64>, by: f64| count.map(|count| (count as f64 * by).round() as u64);
        (case.task_count, case.read_chunksize) = (scaled(outcome.task_count, scale.blocks), outcome.read_chunksize);
        case.result_nbytes = outcome.result_nbytes.filter(|_| part.is_none());
        (case.fallback, case.versions) = (outcome.fallback, outcome.versions);
        let held = if self.readers[self.setups[index].reader].kind.is_python() { 0.0 } else { self.held_mb };
        case.samples.push(Sample {
            round: self.round,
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
        &self.report.0
    }

    /// What goes wrong ends the case. Only an interruption is an error.
    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        self.spec.stop.check()?;
        let start = Instant::now();
        if let Err(error) = self.try_sample(case, phase) {
            self.spec.stop.check()?;
            if error.kind() == ErrorKind::Store {
                let place = self.copies[self.setups[case].copy].place;
                let lost: Vec<bool> = self.copies.iter().map(|copy| copy.place == place).collect();
                self.give_up_all(&error, |setup| lost[setup.copy]);
            } else {
                self.give_up(case, &error);
            }
        }
        self.costs.insert(case, start.elapsed().as_secs_f64());
        Ok(self.last_cost(case))
    }

    fn progress(&mut self, Progress { doing, done_s, left_s }: Progress) {
        self.emit(Event::Measuring { doing, done_s, left_s });
    }

    fn end_round(&mut self) {
        self.round += 1;
        (self.on_event)(Event::Round(&self.report));
    }
}
