//! Takes one sample of a case: brings the page cache to its state, runs the reader, checks the
//! answer and records the time.
//!
//! Each case gets one **exact check** of every value that it reads. Each timed sample then gets
//! only a cheap check of its numbers.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. A **digest** is a hash of the selected values with their positions.
//!
//! The **source** holds the values from which every layout is written. INPUT is the user's dataset.
//! A **job** is a workload's list of selections, with the arithmetic to do on them. A `call`
//! workload runs a function of the user's.

use std::rc::Rc;
use std::time::Instant;

use chunkbench_model::layout::Encoding;
use chunkbench_model::record::{Phase, Run, Sample};
use chunkbench_model::workload::{Op, WorkloadJob};

use super::exact::Truth;
use super::expected::Expected;
use super::report::Event;
use super::schedule::Sampler;
use super::session::Session;
use super::writing;
use crate::reader::{Reader, SampleOutcome, SampleRequest};
use crate::{Error, ErrorKind, Result};

/// The reason that a result gives for a case whose values were not checked, to save time.
const ONLY_TIMED: &str =
    "a dataset was timed where it lies, and checking all that was read would not fit the budget";
/// The reason that a result gives for a `call` workload.
const CALL_IS_UNCHECKED: &str = "nothing checks what a `call` workload reads or returns";

/// Fails unless the digests that a reader found for a request's job are the source's.
fn check_digests(
    truth: &Truth,
    expected: &Expected,
    found: &[u64],
    reader: &mut dyn Reader,
    request: &SampleRequest,
) -> Result<()> {
    let mut read_digests = |job: &WorkloadJob| {
        Ok(reader
            .digest(&SampleRequest {
                job,
                ..request.clone()
            })?
            .digests)
    };
    truth.check(request.job, expected, found, &mut read_digests)
}

impl Session<'_> {
    /// A case's right answer. There is none for a `call`, for a write, and for a case that is only
    /// timed.
    pub(super) fn expected(&self, case: usize) -> Result<Option<Rc<Expected>>> {
        let workload = self.plan.cases[case].workload;
        let job = &self.plan.workloads[workload].job;
        if self.only_timed.contains(&case)
            || matches!(
                job,
                Ok(WorkloadJob {
                    op: Op::Call { .. } | Op::WriteAll | Op::Append { .. },
                    ..
                })
            )
        {
            return Ok(None);
        }
        self.answers
            .get(&workload)
            .cloned()
            .map(Some)
            .ok_or_else(|| Error::invalid("its right answer is not known"))
    }

    /// Brings the page cache to its state, and calls `read` with a case's reader. Also returns the
    /// state that the cache reached.
    fn read_case(
        &mut self,
        case: usize,
        read: impl FnOnce(&mut dyn Reader, &SampleRequest, &Truth) -> Result<SampleOutcome>,
    ) -> Result<(SampleOutcome, &'static str)> {
        let planned = &self.plan.cases[case];
        let cache_reached =
            self.layouts
                .prepare_cache(&self.plan, planned.layout, planned.cache)?;
        let array = self.layouts.source;
        let workspace = self.layouts.workspace.clone();
        let outcome = self.with_reader(case, |reader, request| {
            let sparse_layout = request.array.layout.encoding != Encoding::Dense;
            read(
                reader,
                request,
                &Truth {
                    source: &array.data.source_for(request.job),
                    workspace: &workspace,
                    sparse_layout,
                },
            )
        })?;
        Ok((outcome, cache_reached))
    }

    /// Compares all that a case reads with the source, and gives the seconds that went into
    /// digests.
    pub(super) fn check_exactly(&mut self, case: usize, expected: &Expected) -> Result<f64> {
        let (outcome, _) = self.read_case(case, |reader, request, truth| {
            let outcome = reader.digest(request)?;
            check_digests(truth, expected, &outcome.digests, reader, request).map(|()| outcome)
        })?;
        self.checked.insert(case);
        Ok(outcome.digest_s)
    }

    /// Takes a sample, or warms the case up if `phase` is `None`. The exact check comes first if
    /// the case has not had it. Returns the seconds of work that later samples will not repeat.
    fn try_sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        let start = Instant::now();
        let expected = self.expected(case)?;
        let mut one_off_s = 0.0;
        if let Some(expected) = expected.as_ref().filter(|_| !self.checked.contains(&case)) {
            let digest_s = self.check_exactly(case, expected)?;
            // The exact check reads as a sample does, so it serves as the warm-up. On a cluster
            // that holds only for a plain total: other arithmetic must still be loaded and compiled
            // there.
            let planned = &self.plan.cases[case];
            let is_cluster = self.plan.readers[planned.reader].name.is_cluster();
            let job = &self.plan.workloads[planned.workload].job;
            let is_total = matches!(job, Ok(WorkloadJob { op: Op::Total, .. }));
            if phase.is_none() && (!is_cluster || is_total) {
                return Ok(digest_s);
            }
            one_off_s = start.elapsed().as_secs_f64();
        }
        let (outcome, cache_reached) = self.time_case(case)?;
        if let Some(phase) = phase {
            self.record_sample(case, phase, outcome, cache_reached);
        }
        Ok(one_off_s)
    }

    /// Times a case, with the cheap check of its result. Also returns the state that the cache
    /// reached.
    pub(super) fn time_case(&mut self, case: usize) -> Result<(SampleOutcome, &'static str)> {
        if self.plan.workloads[self.plan.cases[case].workload]
            .job
            .as_ref()
            .is_ok_and(|job| job.op.writes())
        {
            let source = &self.layouts.source.data;
            let workspace = self.layouts.workspace.clone();
            let outcome = self.with_reader(case, |reader, request| {
                writing::sample(reader, request, source, &workspace)
            })?;
            self.checked.insert(case);
            return Ok((outcome, ""));
        }
        let expected = self.expected(case)?;
        self.read_case(case, |reader, request, truth| {
            let Some(expected) = &expected else {
                return reader.run(request);
            };
            let spot = expected.spot.as_ref();
            let outcome = reader.run(&SampleRequest {
                spot: spot.map(|(job, _)| job),
                ..request.clone()
            })?;
            if !outcome.decoded {
                expected.check(&outcome.answer, outcome.single_precision)?;
            }
            if let Some((job, expected)) = spot {
                check_digests(
                    truth,
                    expected,
                    &outcome.digests,
                    reader,
                    &SampleRequest {
                        job,
                        ..request.clone()
                    },
                )?;
            }
            Ok(outcome)
        })
    }

    /// Returns the value of `outcome`. On an error, it ends the case and returns `None`. An error
    /// of the store ends all cases on that store. This fails only if the run was asked to stop.
    pub(super) fn or_end_case<T>(&mut self, case: usize, outcome: Result<T>) -> Result<Option<T>> {
        if let Err(error) = &outcome {
            self.layouts.workspace.stop.check()?;
            if error.kind() == ErrorKind::Store {
                let store_of = |case: usize| self.plan.layouts[self.plan.cases[case].layout].store;
                self.record
                    .end_cases(error, |other| store_of(other) == store_of(case));
            } else {
                self.record.end_case(case, error);
            }
        }
        Ok(outcome.ok())
    }

    /// A note on what could not be checked of a case and why. It is empty if all was.
    fn unchecked_note(&self, case: usize) -> String {
        let planned = &self.plan.cases[case];
        let in_place = || !self.layouts.array(&self.plan, planned.layout).ours;
        match &self.unchecked_input {
            _ if self.only_timed.contains(&case) => ONLY_TIMED.to_owned(),
            _ if !self.checked.contains(&case) => CALL_IS_UNCHECKED.to_owned(),
            // A Python library has then decoded INPUT itself, and agreed with us.
            Some(why)
                if why.is_empty()
                    || (self.plan.readers[planned.reader].name.is_python() && in_place()) =>
            {
                String::new()
            }
            why => why.clone().unwrap_or_default(),
        }
    }

    /// Adds a reader's outcome to the case with this index, as a sample of the current round.
    pub(super) fn record_sample(
        &mut self,
        index: usize,
        phase: Phase,
        outcome: SampleOutcome,
        cache_reached: &str,
    ) {
        let planned = &self.plan.cases[index];
        let checked = self.checked.contains(&index);
        let unchecked = self.unchecked_note(index);
        let case = &mut self.record.report.0.cases[index];
        case.task_count = outcome.task_count;
        case.read_chunksize = outcome.read_chunksize;
        case.result_nbytes = outcome.result_nbytes.filter(|_| !planned.scaled);
        case.fallback = outcome.fallback;
        case.versions = outcome.versions;
        case.unchecked = unchecked;
        if let Some(expected) = self
            .answers
            .get(&planned.workload)
            .filter(|_| case.digest.is_empty() && !self.only_timed.contains(&index))
        {
            case.digest = expected.saved_digest();
        }
        let source_mb = if self.plan.readers[planned.reader].name.is_python() {
            0.0
        } else {
            self.held_mb
        };
        case.samples.push(Sample {
            round: self.record.round,
            phase,
            cache_reached: cache_reached.into(),
            peak_rss_mb: outcome
                .sample
                .peak_rss_mb
                .map(|peak| peak - source_mb)
                .filter(|&peak| peak > 0.0),
            answer_sum: (checked
                && !planned.scaled
                && !outcome.decoded
                && !outcome.answer.is_empty())
            .then(|| outcome.answer.iter().sum()),
            ..outcome.sample
        });
    }
}

impl Sampler for Session<'_> {
    fn result(&self) -> &Run {
        self.record.run()
    }

    fn sample(&mut self, case: usize, phase: Option<Phase>) -> Result<f64> {
        self.layouts.workspace.stop.check()?;
        let start = Instant::now();
        let outcome = self.try_sample(case, phase);
        let one_off_s = self.or_end_case(case, outcome)?.unwrap_or(0.0);
        Ok((start.elapsed().as_secs_f64() - one_off_s).max(0.0))
    }

    fn emit(&mut self, event: Event) {
        (self.on_event)(event);
    }

    fn end_round(&mut self) {
        self.record.round += 1;
        (self.on_event)(Event::Round(&self.record.report));
    }
}
