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
//!
//! A **reader** is the library whose reads are timed, such as h5py. A case's **right answer** is
//! computed from the source beforehand. A **spot check** reads a few values again after a timed
//! read whose result, such as NaN, could be right by accident. A case is **only timed** if checking
//! it would take too much of `tune`'s time limit, the **budget**. A sample's **phase** says whether
//! it is from the quick first rounds or from the final ones.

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
    "to save time, the timed reads of INPUT itself were not checked. That does not bear on OUTPUT";
/// The reason that a result gives for a `call` workload.
const CALL_IS_UNCHECKED: &str = "nothing checks what a `call` workload reads or returns";

/// Fails unless the digests that a reader `found` for a request's job are the `expected` ones. If
/// one differs, the reader is asked for smaller selections, so that the error can say where.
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
    /// Returns a case's right answer, or `None` for a `call`, a write, and a case that is only
    /// timed. Fails if the answer is needed and has not been computed.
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

    /// Warms or empties the page cache as the case asks, and then calls `read` with the case's
    /// reader, the description of its read, and the source's values to compare with. Returns what
    /// `read` gave, and the state that the cache reached, such as `warm`.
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

    /// The exact check: has the reader read the case once, compares its digests with the source's,
    /// and marks the case as checked. Returns the seconds that the reader spent on computing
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
            // The exact check reads as a sample does, so it serves as the warm-up. The exception is
            // a Dask cluster with a job that does more than add up a total: the workers must still
            // load and compile that arithmetic, so a real warm-up follows.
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

    /// Times a case once, and checks what it did: a read gets the cheap check and any spot check,
    /// and a write is read back. Records no sample. Returns the reader's outcome, and the state
    /// that the page cache reached, which is empty for a write.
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
            // Values that the library has masked or scaled, as xarray does, no longer add up to the
            // source's sums.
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

    /// Keeps one case's error from ending the whole run. Returns the value of `outcome`, or on an
    /// error marks the case as skipped or failed and returns `None`. An error of the store marks
    /// all cases on that store. This function itself fails only if the run was asked to stop.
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

    /// Returns a note for the result on what could not be checked of a case, and why. The note is
    /// empty if everything was checked.
    fn unchecked_note(&self, case: usize) -> String {
        let planned = &self.plan.cases[case];
        let in_place = || !self.layouts.array(&self.plan, planned.layout).ours;
        match &self.unchecked_input {
            _ if self.only_timed.contains(&case) => ONLY_TIMED.to_owned(),
            _ if !self.checked.contains(&case) => CALL_IS_UNCHECKED.to_owned(),
            // `why` says why our decoding of INPUT was not compared with a library's. That does not
            // matter if a Python library has read INPUT itself in this case: the library has then
            // passed the exact check, and so agrees with our decoding.
            Some(why)
                if why.is_empty()
                    || (self.plan.readers[planned.reader].name.is_python() && in_place()) =>
            {
                String::new()
            }
            why => why.clone().unwrap_or_default(),
        }
    }

    /// Adds a reader's outcome to the case with this index, as a sample of the current round. Also
    /// updates what the result says of the case as a whole, such as the libraries' versions and the
    /// digest of what was read.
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
        // A `scaled` case ran only a part of its workload or layout, so figures about its answer
        // would not be the whole workload's.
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
        // A reader that is not in Python runs in this process, whose peak memory includes the
        // source's values. They are subtracted, since they are not the reader's.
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
        self.link_draw = self.record.round.into();
        let start = Instant::now();
        let outcome = self.try_sample(case, phase);
        let one_off_s = self.or_end_case(case, outcome)?.unwrap_or(0.0);
        Ok((start.elapsed().as_secs_f64() - one_off_s).max(0.0))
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
