//! How far `apply` has got, for a progress bar.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One report of how far `apply` has got.
#[derive(Clone, Copy, Debug)]
pub struct ApplyProgress<'a> {
    /// What is being done, such as `writing t2m`.
    pub doing: &'a str,
    /// The work that is done, of `total`.
    pub done: u64,
    /// All of the work, in units of no particular size.
    pub total: u64,
    /// The part of `done` that an earlier, interrupted `apply` had done.
    pub resumed: u64,
}

/// The units of work that reading and decoding one byte counts as.
pub(super) const READING: u64 = 1;
/// The units of work that encoding and storing one byte counts as.
pub(super) const WRITING: u64 = 3;

/// Adds up the work that is done, from any thread. The counters are those of [`ApplyProgress`].
pub(super) struct ProgressMeter<'a> {
    total: u64,
    done: AtomicU64,
    resumed: AtomicU64,
    /// The callback that gets each report. It may be called on any thread.
    show: &'a (dyn Fn(ApplyProgress) + Sync),
}

impl<'a> ProgressMeter<'a> {
    /// Starts a meter for `total` units of work, of which none is done.
    pub(super) fn new(total: u64, show: &'a (dyn Fn(ApplyProgress) + Sync)) -> Self {
        Self {
            total,
            done: 0.into(),
            resumed: 0.into(),
            show,
        }
    }

    /// Counts work that an earlier, interrupted `apply` has done.
    pub(super) fn skip(&self, work: u64) {
        self.done.fetch_add(work, Relaxed);
        self.resumed.fetch_add(work, Relaxed);
    }

    /// Begins a stage with the label `doing`, which is planned to take `work` units. When the stage
    /// is dropped, it counts as exactly that much, whatever it has reported.
    pub(super) fn stage(&self, doing: String, work: u64) -> Stage<'_> {
        let stage = Stage {
            meter: self,
            doing,
            end: self.done.load(Relaxed).saturating_add(work),
        };
        stage.advance(0);
        stage
    }
}

/// One part of the work with its own label, such as the writing of one array.
pub(super) struct Stage<'a> {
    meter: &'a ProgressMeter<'a>,
    doing: String,
    /// The meter's count once this stage is over.
    end: u64,
}

impl Stage<'_> {
    /// Counts more work as done, and reports the new state.
    pub(super) fn advance(&self, work: u64) {
        let meter = self.meter;
        let done = meter.done.fetch_add(work, Relaxed).saturating_add(work);
        (meter.show)(ApplyProgress {
            doing: &self.doing,
            done: done.min(self.end),
            total: meter.total,
            resumed: meter.resumed.load(Relaxed),
        });
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.meter.done.store(self.end, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn a_stage_counts_as_its_planned_work_whatever_it_reports() {
        let seen = Mutex::new(Vec::new());
        let show = |progress: ApplyProgress| seen.lock().push(progress.done);
        let meter = ProgressMeter::new(100, &show);
        meter.skip(10);
        meter.stage("too much".into(), 20).advance(50);
        meter.stage("too little".into(), 40).advance(5);
        meter.stage("last".into(), 30);
        assert_eq!(*seen.lock(), [10, 30, 30, 35, 70]);
    }
}
