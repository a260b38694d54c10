//! Measuring for a search: each step has a time limit, and a workload may be timed in parts.

use chunkbench_model::record::Phase;
use chunkbench_model::units;
use chunkbench_storage::store::Link;

use super::session::Session;
use crate::{Error, ErrorKind, Result};

impl Session<'_> {
    /// Does some work, and gives `None` if it had to be stopped after this many seconds.
    pub(crate) fn within<T>(
        &mut self,
        seconds: f64,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let outer = self.layouts.workspace.stop.clone();
        let outcome = outer.within(seconds, |inner| {
            self.layouts.workspace.stop = inner.clone();
            work(self)
        });
        self.layouts.workspace.stop = outer;
        outcome
    }

    /// Starts the processes that a case needs, so that no time limit counts that.
    pub(crate) fn start_reader(&mut self, case: usize) -> Result<()> {
        let started = self.with_reader(case, |reader, request| reader.get_ready(request));
        self.or_end_case(case, started).map(drop)
    }

    /// Reads a case the usual way, but with no wait for its simulated link.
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

    /// Reads a case once, and keeps no sample.
    pub(crate) fn warm_up(&mut self, case: usize) -> Result<()> {
        self.without_waiting(case, |session| session.time_case(case))
    }

    /// Takes a case's samples with no check, until the case is replaced.
    pub(crate) fn only_time(&mut self, case: usize) {
        self.only_timed.insert(case);
    }

    /// The exact check of a case.
    pub(crate) fn check(&mut self, case: usize) -> Result<()> {
        self.without_waiting(case, |session| {
            session
                .expected(case)?
                .map(|expected| session.check_exactly(case, &expected))
                .transpose()
        })
    }

    /// Takes a sample of a case whose job may be a part of its workload, and of a `smaller` part too.
    /// `extend` gives a figure of the whole workload from those of the smaller part and the case's own.
    /// It returns the seconds of those two, unless the case has ended.
    pub(crate) fn sample_parts(
        &mut self,
        case: usize,
        smaller: Option<usize>,
        phase: Phase,
        extend: &dyn Fn([f64; 2]) -> f64,
    ) -> Result<Option<[f64; 2]>> {
        let own = self.plan.cases[case].workload;
        let first = smaller.map(|part| {
            self.plan.cases[case].workload = part;
            self.time_case(case).map(|(outcome, _)| outcome)
        });
        self.plan.cases[case].workload = own;
        let both = first
            .transpose()
            .and_then(|first| Ok((first, self.time_case(case)?)));
        let Some((first, (mut outcome, cache_reached))) = self.or_end_case(case, both)? else {
            return Ok(None);
        };

        let small = first.as_ref().unwrap_or(&outcome);
        let count = |small: Option<u64>, large: Option<u64>| {
            Some(extend([small? as f64, large? as f64]).round() as u64)
        };
        let seconds = [small.sample.elapsed_s, outcome.sample.elapsed_s];
        let written = count(small.sample.bytes_written, outcome.sample.bytes_written);
        (
            outcome.task_count,
            outcome.sample.requests,
            outcome.sample.bytes_read,
        ) = (
            count(small.task_count, outcome.task_count),
            count(small.sample.requests, outcome.sample.requests),
            count(small.sample.bytes_read, outcome.sample.bytes_read),
        );
        outcome.sample.bytes_written = written;
        outcome.sample.elapsed_s = extend(seconds);
        self.record_sample(case, phase, outcome, cache_reached);
        Ok(Some(seconds))
    }

    /// Skips a case that has no sample yet, since it was stopped after this many seconds.
    pub(crate) fn give_up(&mut self, case: usize, doing: &str, seconds: f64) {
        if self.record.is_live(case) && self.record.run().cases[case].samples.is_empty() {
            let cause = format!(
                "{doing} took over {}, and was stopped",
                units::duration(seconds)
            );
            self.record
                .end_case(case, &Error::new(ErrorKind::Unsupported, cause));
        }
    }
}
