//! Cuts a large array down to a *sample*, the part of it that is measured. `--sample` sets its
//! size.
//!
//! The part is chosen so that the workloads, and the chunks to be tried, still fit in it.
//!
//! INPUT is the dataset that the user names on the command line. A *workload* is a pattern of
//! reads, such as a sum over the whole array. A *share* is a fraction from 0 to 1. With
//! `--in-place`, INPUT itself is timed and no copy is written.

use std::cmp::Reverse;

use chunkbench_dataset::open::InputArray;
use chunkbench_dataset::values::{ArrayValues, Bands, choose_part};
use chunkbench_model::layout::{Encoding, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, Shape, join, volume};
use chunkbench_model::units::{self, GIB, MIB};
use chunkbench_model::workload::{Op, Workload};
use chunkbench_storage::format;

use super::MeasuredArray;
use super::counting::DRY_PASS_BYTES;
use super::settings::{DataSettings, WorkloadSettings};
use crate::{Error, ErrorKind, Result, Stop};

/// The size of the sample of INPUT without `--sample`.
const DEFAULT_SAMPLE: u64 = 2 * GIB;
/// The size of the sample under `--quick`.
const QUICK_SAMPLE: u64 = MIB;
/// An INPUT is *hollow* if its values have more than this size, but it stores under a millionth of
/// their size. No codec shrinks data so far, so most of such an array was never written.
const HOLLOW_BYTES: u64 = 16 * GIB;

/// The settings that decide which part of an array is kept.
pub(crate) struct Sampling<'a> {
    /// The flags about the data, of which `--sample` and `--in-place` matter here.
    pub(crate) data: &'a DataSettings,
    /// The settings with which a workload is turned into selections.
    pub(crate) settings: &'a WorkloadSettings,
    /// The workloads with their weights.
    pub(crate) workloads: &'a [(Workload, f64)],
    /// The chunks that were asked for, each of which should fit in the part.
    pub(crate) chunks: &'a [Option<Shape>],
    /// Whether `--quick` was given.
    pub(crate) quick: bool,
    /// Whether this is a dry run, which estimates what would take long to count.
    pub(crate) dry: bool,
    pub(crate) stop: &'a Stop,
}

/// The limits that the workloads put on the part that is kept: which axes should stay whole, how
/// long the others must be, and where the part may lie.
struct Demands {
    /// For each axis, whether a workload runs along all of it on purpose, as a time series does.
    /// Such an axis is cut last.
    spanned: Vec<bool>,
    /// For each axis, the length that the part must have to contain the selections at fixed
    /// positions. For example, the slice `100:200` needs the length 200.
    needed: Dims,
    /// For each axis, the length that the part should have to fit a selection that may lie
    /// anywhere, such as a window. The part is cut shorter only if it would otherwise be too large.
    preferred: Dims,
    /// Whether the part must start at the array's origin, so that each value keeps its position.
    fixed_positions: bool,
    /// The largest share of the array that one workload reads.
    share_read: f64,
}

impl Sampling<'_> {
    /// Works out which limits the workloads put on a part of an array of this shape. A workload
    /// that does not fit the array is ignored.
    fn demands(&self, shape: &[u64]) -> Result<Demands> {
        let axes = shape.len();
        let mut demands = Demands {
            spanned: vec![false; axes],
            needed: Dims::from_elem(1, axes),
            preferred: Dims::from_elem(1, axes),
            fixed_positions: self.data.in_place,
            share_read: 0.0,
        };
        for (workload, _) in self.workloads {
            self.stop.check()?;
            let job = match self.settings.job(workload, shape) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                job => job?,
            };
            let share_read = job.values() as f64 / volume(shape) as f64;
            demands.share_read = demands.share_read.max(share_read);
            // A workload is fixed if it names its positions, and sized if it names only lengths.
            let fixed = matches!(workload, Workload::Slice(_) | Workload::Trace(_));
            let sized = matches!(
                workload,
                Workload::Window(..)
                    | Workload::Tile(..)
                    | Workload::Sweep(..)
                    | Workload::Take(..)
                    | Workload::Runs(..)
                    | Workload::Append(..)
            );
            let normalizes = matches!(job.op, Op::Normalize { .. });
            demands.fixed_positions |= fixed;
            for (axis, pick) in job.steps.iter().flat_map(|step| step.0.iter().enumerate()) {
                // A workload such as a sum covers whole axes, but works on a shorter array too. So
                // an axis counts as spanned only if the workload names it, or if it normalises
                // rows, which needs every column.
                if pick.count() == shape[axis] {
                    demands.spanned[axis] |= fixed || sized || (axis == 1 && normalizes);
                } else if fixed {
                    let end = pick.bounds(&(0..pick.count())).end;
                    demands.needed[axis] = demands.needed[axis].max(end);
                } else {
                    demands.preferred[axis] = demands.preferred[axis].max(pick.count());
                }
            }
        }
        Ok(demands)
    }
}

impl MeasuredArray {
    /// Replaces the array by a sample of it, if it is larger than the settings allow. With
    /// `as_dense`, a sparse matrix counts with the size that it has as a dense array.
    ///
    /// Fails if the workloads need more than `--sample`, or would read too many chunks of INPUT.
    pub(crate) fn sample(&mut self, sampling: &Sampling, as_dense: bool) -> Result<()> {
        let limit = if sampling.quick {
            QUICK_SAMPLE
        } else if let Some(given) = sampling.data.sample {
            given
        } else if self.input.is_some() {
            DEFAULT_SAMPLE
        } else {
            // Generated data is cut only on request.
            u64::MAX
        };
        self.cut_to(limit, sampling, as_dense)?;
        // The sample may exceed `--sample` by an eighth before that is an error.
        if sampling.data.sample.is_some()
            && self.record.sampled.is_some()
            && self.bytes(as_dense) > limit.saturating_add(limit / 8)
            && !sampling.quick
        {
            return Err(Error::invalid(format!(
                "the workloads need {} of the array, which is more than --sample",
                units::size(self.bytes(as_dense))
            ))
            .with_fix("raise --sample, or choose smaller selections"));
        }

        // Without `--in-place`, all of the sample is read from INPUT in order to copy it.
        let chunks = self.own_chunks();
        let workloads_on_input = if sampling.data.in_place {
            sampling.workloads
        } else {
            &[(Workload::ReadAll, 1.0)]
        };
        for (workload, _) in workloads_on_input {
            sampling.stop.check()?;
            if let Ok(job) = self.job(workload, sampling.settings)
                && let Some(chunks) = chunks
                && job
                    .steps
                    .iter()
                    .any(|step| step.cell_count(chunks) > MAX_CHUNKS)
            {
                return Err(Error::invalid(format!(
                    "more than {} chunks of INPUT would be read at once",
                    units::count(MAX_CHUNKS)
                ))
                .with_fix("use a smaller part with --sample, such as --sample 10MB"));
            }
        }
        Ok(())
    }

    /// Cuts the array down to about `limit` bytes. The axes that workloads run along are cut last.
    /// With `as_dense`, a sparse matrix counts with the size that it has as a dense array.
    ///
    /// This does nothing if the array is small enough. The part may stay over the limit if the
    /// workloads need that. Fails if INPUT is hollow, as [`HOLLOW_BYTES`] defines it, unless
    /// `--sample` was given.
    pub(crate) fn cut_to(&mut self, limit: u64, sampling: &Sampling, as_dense: bool) -> Result<()> {
        let shape = Dims::from(self.data.shape());
        let bytes = self.bytes(as_dense);
        if bytes <= limit {
            return Ok(());
        }
        let axes = shape.len();
        let Demands {
            spanned,
            needed,
            mut preferred,
            fixed_positions,
            share_read,
        } = sampling.demands(&shape)?;
        // With `--in-place` nothing is copied, so only what the workloads read counts.
        if sampling.data.in_place && share_read * bytes as f64 <= limit as f64 {
            return Ok(());
        }
        if sampling.data.sample.is_none() {
            self.check_not_hollow()?;
        }

        // The part should also hold a whole chunk of each layout, including INPUT's own.
        let given = sampling.chunks.iter().flatten();
        let given = given.filter_map(|chunks| chunks.clip(&shape).ok());
        for chunk in given.chain(self.own_chunks().cloned()) {
            if sampling.quick || chunk.len() != axes {
                continue;
            }
            for axis in (0..axes).filter(|&axis| chunk[axis] < shape[axis]) {
                preferred[axis] = preferred[axis].max(chunk[axis]);
            }
        }
        for (length, &least) in preferred.iter_mut().zip(&needed) {
            *length = (*length).max(least);
        }

        // The order in which axes are cut. Those that no workload spans come first, from the first
        // axis on. The spanned ones follow, the longest first.
        let mut order: Vec<usize> = (0..axes).collect();
        order.sort_by_key(|&axis| spanned[axis].then_some(Reverse(shape[axis])));

        let source = self.data.source.clone();
        let mut share = limit as f64 / bytes as f64;
        // A sparse matrix's rows and columns are unevenly filled, so the first part may hold too
        // much. The part is then chosen again with a smaller share, in at most four attempts in
        // all.
        for _ in 0..4 {
            // The first cut keeps the preferred lengths. If that leaves too many values, the second
            // cut shortens the part further, down to the needed lengths.
            let part = choose_part(&shape, share, &order, &preferred);
            let share_of_part = share * volume(&shape) as f64 / volume(&part) as f64;
            let part = choose_part(&part, share_of_part, &order, &needed);
            if part == shape {
                break;
            }
            // The share that is kept of each row of CSR, or of each column of CSC.
            let share_of_line = self
                .encoding()
                .major()
                .map(|major| part[1 - major] as f64 / shape[1 - major] as f64);
            // If positions may change, the part is drawn in bands from all over the array.
            let spread = !fixed_positions;
            let bands = Bands::new(&shape, part, spread);
            self.record.sampled = Some(bands.describe(&shape));
            self.data = ArrayValues::new(bands.cut_from(source.clone()), sampling.stop);
            self.estimated_values = None;
            // If those rows or columns were shortened, only reading them shows how many values are
            // left. A dry run estimates that instead, if the matrix is large in its sparse form.
            match share_of_line.filter(|&share| share < 1.0) {
                Some(share) if sampling.dry && self.bytes(false) > DRY_PASS_BYTES => {
                    self.estimated_values = self
                        .data
                        .stored_values()
                        .map(|most| (most as f64 * share) as u64);
                }
                Some(_) => self.data = self.data.counted()?,
                None => {}
            }
            if self.bytes(as_dense) <= limit {
                break;
            }
            // Aiming a little under the limit makes it likely that the next part fits.
            share *= 0.98 * limit as f64 / self.bytes(as_dense) as f64;
        }
        self.update_record();
        Ok(())
    }

    /// Returns the chunks of INPUT, if it is dense and has any.
    fn own_chunks(&self) -> Option<&Dims> {
        if self.encoding() != Encoding::Dense {
            return None;
        }
        self.input.as_ref()?.original.layout.chunks.as_ref()
    }

    /// Fails if INPUT is hollow: it has a huge shape but stores almost nothing, so that a part of
    /// it would hold only the fill value. See [`HOLLOW_BYTES`].
    fn check_not_hollow(&self) -> Result<()> {
        let Some(InputArray { stored, extras, .. }) = &self.input else {
            return Ok(());
        };
        let as_dense = false;
        let claimed = self.bytes(as_dense);
        let is_in_other_files = extras.iter().any(|extra| extra == format::IN_OTHER_FILES);
        let size_is_known = stored.objects > 0 && !is_in_other_files;
        if !size_is_known || claimed <= HOLLOW_BYTES || stored.bytes >= claimed / 1_000_000 {
            return Ok(());
        }
        let cause = format!(
            "INPUT claims {} in the shape {}, but stores only {}",
            units::size(claimed),
            join(&self.whole),
            units::size(stored.bytes)
        );
        let fix = "check that its metadata is not damaged, or give --sample to measure its fill \
                   values anyway";
        Err(Error::invalid(cause).with_fix(fix))
    }
}
