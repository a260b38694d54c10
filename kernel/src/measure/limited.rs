//! The steps of a session that trials need: work with a timeout, reads that leave no sample, and
//! samples that are extrapolated from parts of a workload.
//!
//! A **case** is a layout with a store, a reader and a workload, and a **sample** is one timing of
//! a case. A **trial** is a layout that `tune` is timing. A slow workload is timed on a small and a
//! large **part** of it.
//!
//! A **session** holds the written layouts, the running readers and the result. The **source**
//! holds the values from which every layout is written. A **job** is a workload's list of
//! selections, with the arithmetic to do on them.
//!
//! A **reader** is the library whose reads are timed, such as h5py. A **link** is a simulated
//! network between the reader and the store, such as `--network cloud`. To **end** a case is to
//! mark it as skipped or failed, after which it gets no more samples.

use chunkbench_model::grid::Selection;
use chunkbench_model::link::Link;
use chunkbench_model::random::hash;
use chunkbench_model::record::{Phase, Sample};
use chunkbench_model::shape::volume;
use chunkbench_model::units;
use chunkbench_model::workload::{Op, WorkloadJob};

use super::session::Session;
use crate::reader::SampleRequest;
use crate::{Error, ErrorKind, Result};

impl Session<'_> {
    /// Runs `work` with a timeout of `seconds`. Returns `None` if the timeout stopped it.
    pub(crate) fn within<T>(
        &mut self,
        seconds: f64,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        // All work watches the workspace's stop signal. For the time of `work`, that signal is
        // replaced by one that also fires at the timeout.
        let outer = self.layouts.workspace.stop.clone();
        let outcome = outer.with_timeout(seconds, |inner| {
            self.layouts.workspace.stop = inner.clone();
            work(self)
        });
        self.layouts.workspace.stop = outer;
        outcome
    }

    /// Starts the processes that a case needs, such as a Dask cluster, so that starting them does
    /// not count against a later timeout. An error ends the case.
    pub(crate) fn start_reader(&mut self, case: usize) -> Result<()> {
        let started = self.with_reader(case, |reader, request| reader.get_ready(request));
        self.or_end_case(case, started).map(drop)
    }

    /// Calls `read` while the case's simulated network (`--network`) adds no delay. An error of
    /// `read` ends the case.
    fn without_waiting<T>(
        &mut self,
        case: usize,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<()> {
        let link = self.plan.cases[case].link.take();
        self.plan.cases[case].link = link.as_ref().map(Link::without_delay);
        let outcome = read(self);
        self.plan.cases[case].link = link;
        self.or_end_case(case, outcome).map(drop)
    }

    /// Reads a case once without the link's delays, and keeps no sample. Later samples then do not
    /// pay for what happens only on a first read.
    pub(crate) fn warm_up(&mut self, case: usize) -> Result<()> {
        self.without_waiting(case, |session| session.time_case(case))
    }

    /// Reads the first value that a case selects, without the link's delays. The reader has then
    /// imported and set up all that it needs for such a case, and does not do so in a later timing.
    pub(crate) fn read_one_value(&mut self, case: usize) -> Result<()> {
        self.without_waiting(case, |session| {
            session.with_reader(case, |reader, request| {
                let mut steps = request.job.steps.iter();
                let Some(first) = steps.find(|step| volume(&step.shape()) > 0) else {
                    return Ok(());
                };
                let picks = first
                    .0
                    .iter()
                    .map(|pick| (pick.at(0)..pick.at(0) + 1).into());
                let job = &WorkloadJob {
                    op: Op::Total,
                    ..request.job.with_steps(vec![Selection(picks.collect())])
                };
                let one_value = SampleRequest {
                    job,
                    ..request.clone()
                };
                reader.run(&one_value).map(drop)
            })
        })
    }

    /// Compares every value that a case reads with the source, without the link's delays. A wrong
    /// value ends the case. Does nothing if the case has no right answer to compare with.
    pub(crate) fn check(&mut self, case: usize) -> Result<()> {
        self.without_waiting(case, |session| {
            session
                .expected(case)?
                .map(|expected| session.check_exactly(case, &expected))
                .transpose()
        })
    }

    /// Times the parts of a workload, and records one sample for the whole workload.
    ///
    /// The case's own job is the large part. `small_part` is the index of the small part among the
    /// plan's workloads; with `None`, the large part's figures stand for both. `extrapolate` turns
    /// a time or a count of `[small, large]` into the whole workload's. `phase` says whether the
    /// sample is from the quick first rounds or from the final ones.
    ///
    /// Returns the seconds of the small and the large part, or `None` if the case has failed.
    pub(crate) fn sample_parts(
        &mut self,
        case: usize,
        small_part: Option<usize>,
        phase: Phase,
        extrapolate: &dyn Fn([f64; 2]) -> f64,
    ) -> Result<Option<[f64; 2]>> {
        // Trials join the search in different rounds. So it is the first samples of all cases that
        // share their latencies, and the second ones, and so on. Confirming draws new ones.
        let samples = self.record.run().cases[case].samples.iter();
        let taken = samples.filter(|sample| sample.phase == phase).count();
        self.link_draw = hash(phase as u64, taken as u64);
        // A trial gets too few samples for the luck of those draws to even out by itself.
        self.evens_out_luck = true;

        let mut small = None;
        if let Some(small_part) = small_part {
            // Point the case at the small part for one timing, and then back at the large part.
            let large_part = std::mem::replace(&mut self.plan.cases[case].workload, small_part);
            let timed = self.time_case(case);
            self.plan.cases[case].workload = large_part;
            let Some((outcome, _)) = self.or_end_case(case, timed)? else {
                return Ok(None);
            };
            small = Some(outcome);
        }
        let timed = self.time_case(case);
        let Some((mut large, cache_reached)) = self.or_end_case(case, timed)? else {
            return Ok(None);
        };

        let small = small.as_ref().unwrap_or(&large);
        let whole_count = |small: Option<u64>, large: Option<u64>| {
            Some(extrapolate([small? as f64, large? as f64]).round() as u64)
        };
        let seconds = [small.sample.elapsed_s, large.sample.elapsed_s];
        let task_count = whole_count(small.task_count, large.task_count);
        large.sample = Sample {
            elapsed_s: extrapolate(seconds),
            requests: whole_count(small.sample.requests, large.sample.requests),
            bytes_read: whole_count(small.sample.bytes_read, large.sample.bytes_read),
            bytes_written: whole_count(small.sample.bytes_written, large.sample.bytes_written),
            ..large.sample.clone()
        };
        large.task_count = task_count;
        self.record_sample(case, phase, large, cache_reached);
        Ok(Some(seconds))
    }

    /// Marks a case as skipped because the step that `doing` names timed out after `seconds`. A
    /// case that has a sample already is left alone.
    pub(crate) fn give_up(&mut self, case: usize, doing: &str, seconds: f64) {
        if self.record.is_live(case) && self.record.run().cases[case].samples.is_empty() {
            let cause = format!(
                "{doing} took over {}, and was stopped",
                units::duration(seconds)
            );
            let error = Error::new(ErrorKind::Unsupported, cause).with_fix("raise --budget");
            self.record.end_case(case, &error);
        }
    }
}
