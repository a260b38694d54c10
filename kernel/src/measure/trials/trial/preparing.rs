//! Gets a trial ready to be timed: chooses the parts of each workload that a budget allows, writes
//! the chunks that they read, and checks the reader's values.
//!
//! A **trial** is a candidate that is being timed. A **candidate** is a layout with its read
//! chunks. A slow workload is timed on a small and a large **part**, from which its whole time is
//! extrapolated.
//!
//! **Read chunks** are the blocks that one task of a reader reads. A **workload** is a pattern of
//! reads, such as `sum_axis0`. The **budget** here is a `TrialBudget`: the limits on what one trial
//! may write and on how long its parts may take. To write a layout **whole** is to write every
//! chunk. The **baseline** is the trial that the others must beat. Names that end in `_s` are
//! seconds.

use chunkbench_model::grid::{Selection, grid_shape};
use chunkbench_model::shape::volume;
use chunkbench_model::units::MIB;

use super::{Trial, TrialBudget, fair_shares};
use crate::Result;
use crate::measure::trials::footprint::footprint;
use crate::measure::trials::parts::{PartSize, WorkloadParts};
use crate::measure::trials::setup::TimingSetup;
use crate::measure::trials::timer::{StepResult, Timer};

/// An array of up to this size is always written and timed whole.
const SMALL_BYTES: u64 = 8 * MIB;

impl Trial {
    /// Returns the parts of each workload that a budget allows, and whether every chunk is to be
    /// written. Nothing is changed or written yet.
    fn plan_parts(&self, setup: &TimingSetup, budget: TrialBudget) -> (Vec<WorkloadParts>, bool) {
        let layout = &self.candidate.layout;
        let all_bytes = setup.bytes(layout.encoding) as f64;
        let stored_shape = setup.stored_shape(layout.encoding);
        let chunks = layout
            .chunks
            .as_ref()
            .map_or(1, |chunk| volume(&grid_shape(&stored_shape, chunk)));
        // The most uncompressed bytes that fit in the trial's room once compressed, with 20% of the
        // room to spare. The compression is taken to be at most 1,000-fold.
        let max_bytes = budget.room / self.size_ratio.max(1e-3) * 0.8;
        // The uncompressed bytes that we aim to write: the tightest of the budget's limits.
        let bytes = budget
            .bytes
            .min(max_bytes)
            .min(all_bytes * budget.chunks / chunks as f64);
        let is_small = all_bytes <= max_bytes.min(SMALL_BYTES as f64);

        // Some readers fetch a large block of the file for each read. In a partly written file, one
        // block would hold many of the chunks, and make the layout look too fast, unless the file
        // has gaps in place of the missing chunks. Only a local folder stores gaps for free, so
        // elsewhere the layout is written whole if it fits at all.
        let lacks_gaps = setup.reads_ahead(layout.format)
            && !setup.stays_local(layout.format)
            && !setup.stores.are_folders();
        let whole_up_to = if lacks_gaps {
            max_bytes
        } else if layout.hdf5_page.is_some() {
            // A file with HDF5 pages has no gaps either: its chunks lie side by side, however many
            // are left out. It is written whole up to four times the usual size.
            max_bytes.min(4.0 * bytes)
        } else {
            bytes
        };
        let write_whole = self.is_written_whole() || is_small || all_bytes <= whole_up_to;

        // Each workload's time, as measured or else as predicted. The seconds of a round are
        // divided among the workloads by these needs.
        let needs_s: Vec<f64> = (0..self.workloads.len())
            .map(|index| {
                self.estimate(index)
                    .map_or(self.expected_s[index], |time| time.seconds)
            })
            .collect();
        let shares_s = fair_shares(&needs_s, budget.round_s);
        // The limits on bytes are divided evenly. They do not matter if every chunk is written.
        let per_workload = |bytes: f64| {
            if write_whole {
                f64::INFINITY
            } else {
                bytes / needs_s.len() as f64
            }
        };
        let mut all_parts = Vec::new();
        for (index, workload) in setup.workloads.iter().enumerate() {
            let size = PartSize {
                fraction: if is_small {
                    1.0
                } else {
                    shares_s[index] / needs_s[index]
                },
                bytes: per_workload(bytes),
                max_bytes: per_workload(max_bytes),
            };
            let mut parts = WorkloadParts::of(setup, &self.candidate, &workload.job, size);
            parts.are_unchecked = self.skips_checks(setup);
            // Keep the old parts if they are all of the workload already, or are the same. Keep
            // them too if the new parts would need writing and are less than 1.5 times as large.
            if let Some(old) = &self.workloads[index].parts
                && (old.is_whole
                    || old.large == parts.large
                    || (!write_whole && old.large_fraction * 1.5 > parts.large_fraction))
            {
                parts.clone_from(old);
            }
            all_parts.push(parts);
        }
        // If one workload's parts need every chunk, nothing is saved by writing in part.
        let needs_all =
            all_bytes <= max_bytes && all_parts.iter().any(|parts| parts.bytes >= all_bytes);
        (all_parts, write_whole || needs_all)
    }

    /// Chooses each workload's parts, writes the chunks that they read, and checks the reader's
    /// values. A written copy and checked parts that still serve are kept. If the parts do not fit
    /// in the budget's room, the trial is left as it was.
    pub(crate) fn prepare(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        budget: TrialBudget,
    ) -> Result<()> {
        let (all_parts, write_whole) = self.plan_parts(setup, budget);
        setup.stop.check()?;
        let all_bytes = setup.bytes(self.candidate.layout.encoding) as f64;
        let parts_bytes: f64 = all_parts.iter().map(|parts| parts.bytes).sum();
        if !write_whole && parts_bytes.min(all_bytes) * self.size_ratio > budget.room {
            return Ok(());
        }

        let mut old_and_new = self.workloads.iter().zip(&all_parts);
        let has_same_parts =
            old_and_new.all(|(state, new)| state.parts.as_ref().is_none_or(|old| old == new));
        let keeps_copy =
            self.is_written_whole() || (self.written.is_some() && !write_whole && has_same_parts);
        if !keeps_copy {
            let selections: Vec<Selection> = all_parts
                .iter()
                .flat_map(|parts| &parts.large.steps)
                .map(|step| self.candidate.fetched(setup, step))
                .collect();
            let only = if write_whole {
                None
            } else {
                Some(&selections[..])
            };
            let is_written = self.write(setup, timer, only, budget.timeout_s)?;
            if !is_written {
                return Ok(());
            }
        }
        for (index, parts) in all_parts.into_iter().enumerate() {
            let state = &self.workloads[index];
            let has_ended =
                state.has_failed || state.estimate.as_ref().is_some_and(|time| time.timed_out);
            let is_ready = keeps_copy && state.parts.as_ref() == Some(&parts);
            // Once one workload has timed out, only the baseline goes on with the others.
            if !has_ended && !is_ready && (self.is_baseline || !self.timed_out()) {
                self.warm_up_and_check(timer, index, parts, budget)?;
            }
        }
        Ok(())
    }

    /// Writes the layout, and updates the trial's compression ratio, size and writing speed from
    /// what was written. With `only`, just the chunks of those selections are written. Returns
    /// false after a timeout.
    fn write(
        &mut self,
        setup: &TimingSetup,
        timer: &mut dyn Timer,
        only: Option<&[Selection]>,
        timeout_s: f64,
    ) -> Result<bool> {
        let start_s = timer.now();
        self.written = None;
        let Some(written) = timer.write(self.id, only, timeout_s)? else {
            return Ok(false);
        };
        let is_whole = only.is_none();
        let layout = &self.candidate.layout;
        let all_bytes = setup.bytes(layout.encoding) as f64;
        let written_bytes = written.value_bytes.max(1) as f64;
        self.written = Some(is_whole);
        self.write_s_per_byte = (timer.now() - start_s) / written_bytes;
        // Scale up from what was written to the timed array, and by `growth` to all of the user's.
        self.write_s = written.seconds * all_bytes / written_bytes * setup.growth;
        self.whole_write_s = if is_whole {
            0.0
        } else {
            self.whole_write_s.min(self.write_s_per_byte * all_bytes)
        };
        if !layout.codec.is_none() {
            self.size_ratio = written.encoded_bytes as f64 / written_bytes;
        }
        self.footprint = footprint(setup, &self.candidate, self.size_ratio);
        // All of the user's array was written, so the measured size replaces the estimate.
        // A file's size would count its own metadata, which INPUT has in any layout. But only that
        // size shows the padding of pages.
        let has_own_size = !layout.format.features().one_file || layout.hdf5_page.is_some();
        if is_whole && has_own_size && setup.growth <= 1.0 {
            self.footprint.bytes = written.stored.bytes;
            self.footprint.objects = written.stored.objects;
        }
        Ok(true)
    }

    /// Gives a workload new parts, reads them once if the budget asks for a first read, and checks
    /// their values. If any of that times out or fails, the workload is left without parts, and so
    /// gets no more samples.
    fn warm_up_and_check(
        &mut self,
        timer: &mut dyn Timer,
        workload: usize,
        parts: WorkloadParts,
        budget: TrialBudget,
    ) -> Result<()> {
        let start_s = timer.now();
        let state = &mut self.workloads[workload];
        // Estimate how much longer a sample will take with the new parts. Only the reading grows
        // with the parts, while opening the array and checking the answer do not.
        let mut added_s = 0.0;
        if let (Some(old), Some(time)) = (state.parts.take(), &state.estimate) {
            let added = parts.small_fraction + parts.large_fraction
                - old.small_fraction
                - old.large_fraction;
            added_s = added.max(0.0) * time.seconds;
        }
        let outcome = match timer.warm_up(self.id, workload, &parts, budget.first_read_timeout_s)? {
            StepResult::Done(()) if !parts.are_unchecked => {
                timer.check(self.id, workload, budget.timeout_s)?
            }
            StepResult::TimedOut => {
                state.time_out(budget.first_read_timeout_s.unwrap_or_default());
                return Ok(());
            }
            outcome => outcome,
        };
        match outcome {
            StepResult::Done(()) => {
                state.warm_up_s = timer.now() - start_s;
                state.sample_s += added_s;
                state.parts = Some(parts);
                state.parts_s.clear();
            }
            StepResult::TimedOut => {}
            StepResult::Failed => state.fail(),
        }
        Ok(())
    }
}
