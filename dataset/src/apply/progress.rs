//! How far `apply` has got, for a progress bar.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A moment of the work.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// What is being done, such as `writing t2m`.
    pub doing: &'a str,
    /// The work that is done, of `total`.
    pub done: u64,
    /// All of the work, in units of no particular size.
    pub total: u64,
    /// The part of `done` that an earlier try had done.
    pub resumed: u64,
}

/// Takes each such moment, on any thread.
pub(crate) type Show<'a> = &'a (dyn Fn(Progress) + Sync);

/// The work that a byte counts as when it is decoded, and when it is encoded and stored.
pub(super) const READING: u64 = 1;
pub(super) const WRITING: u64 = 3;

pub(super) struct Meter<'a> {
    total: u64,
    done: AtomicU64,
    resumed: AtomicU64,
    show: Show<'a>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(total: u64, show: Show<'a>) -> Self {
        Self {
            total,
            done: 0.into(),
            resumed: 0.into(),
            show,
        }
    }

    /// Counts work that an earlier try has done.
    pub(super) fn skip(&self, work: u64) {
        self.done.fetch_add(work, Relaxed);
        self.resumed.fetch_add(work, Relaxed);
    }

    /// Begins a stage that counts as this much work, however much of it is reported.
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

pub(super) struct Stage<'a> {
    meter: &'a Meter<'a>,
    doing: String,
    end: u64,
}

impl Stage<'_> {
    pub(super) fn advance(&self, work: u64) {
        let Meter {
            total,
            done,
            resumed,
            show,
        } = self.meter;
        let done = done
            .fetch_add(work, Relaxed)
            .saturating_add(work)
            .min(self.end);
        show(Progress {
            doing: &self.doing,
            done,
            total: *total,
            resumed: resumed.load(Relaxed),
        });
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.meter.done.store(self.end, Relaxed);
    }
}
