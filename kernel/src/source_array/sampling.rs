//! Which part of a large array is measured.

use chunkbench_dataset::open::InputArray;
use chunkbench_dataset::source::{Bands, Data, choose_part};
use chunkbench_model::layout::{Encoding, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, Shape, join, volume};
use chunkbench_model::units::{self, GIB, MIB};
use chunkbench_model::workload::{Job, Op, Workload};
use chunkbench_storage::format;

use super::SourceArray;
use super::counting::DRY_PASS_BYTES;
use super::settings::{DataSettings, WorkloadSettings};
use crate::{Error, ErrorKind, Result, Stop};

const DEFAULT_SAMPLE: u64 = 2 * GIB;
const QUICK_SAMPLE: u64 = MIB;
/// An INPUT over this size that stores under a millionth of it is hollow: no codec shrinks data so far.
const HOLLOW_BYTES: u64 = 16 * GIB;

/// What decides which part of an array is kept.
pub(crate) struct Sampling<'a> {
    pub(crate) data: &'a DataSettings,
    pub(crate) settings: &'a WorkloadSettings,
    pub(crate) workloads: &'a [(Workload, f64)],
    /// The chunks that were asked for, each of which should fit in the part.
    pub(crate) chunks: &'a [Option<Shape>],
    pub(crate) quick: bool,
    pub(crate) dry: bool,
    pub(crate) stop: &'a Stop,
}

impl SourceArray {
    /// Replaces a large INPUT by a part of it, and under `--quick` any array. `dense` says whether
    /// it will be stored as a dense array.
    pub(crate) fn sample(&mut self, sampling: &Sampling, dense: bool) -> Result<()> {
        let limit = match (sampling.quick, &self.input) {
            (true, _) => QUICK_SAMPLE,
            (false, Some(_)) => sampling.data.sample.unwrap_or(DEFAULT_SAMPLE),
            (false, None) => sampling.data.sample.unwrap_or(u64::MAX),
        };
        self.cut_to(limit, sampling, dense)?;
        if sampling.data.sample.is_some()
            && self.record.sampled.is_some()
            && self.bytes(dense) > limit.saturating_add(limit / 8)
            && !sampling.quick
        {
            return Err(Error::invalid(format!(
                "the workloads need {} of the array, which is more than --sample",
                units::size(self.bytes(dense))
            ))
            .with_fix("raise --sample, or choose smaller selections"));
        }
        let chunks = self.own_chunks();
        let touched = |job: Job| {
            job.steps
                .iter()
                .map(|step| chunks.map_or(0, |chunks| step.cell_count(chunks)))
                .max()
        };
        let read = if sampling.data.in_place {
            sampling.workloads
        } else {
            &[(Workload::ReadAll, 1.0)]
        };
        for (workload, _) in read {
            sampling.stop.check()?;
            if self
                .job(workload, sampling.settings)
                .ok()
                .and_then(touched)
                .is_none_or(|count| count <= MAX_CHUNKS)
            {
                continue;
            }
            return Err(Error::invalid(format!(
                "more than {} chunks of INPUT would be read at once",
                units::count(MAX_CHUNKS)
            ))
            .with_fix("use a smaller part with --sample, such as --sample 10MB"));
        }
        Ok(())
    }

    /// Cuts the array down to about `limit` bytes. It spares the axes that workloads run along.
    pub(crate) fn cut_to(&mut self, limit: u64, sampling: &Sampling, dense: bool) -> Result<()> {
        let (shape, bytes) = (Dims::from(self.data.shape()), self.bytes(dense));
        if bytes <= limit {
            return Ok(());
        }
        let axes = shape.len();
        let (mut spanned, mut needed, mut fixed_places, mut share_read) = (
            vec![false; axes],
            Dims::from_elem(1, axes),
            sampling.data.in_place,
            0f64,
        );
        let mut wished = needed.clone();
        for (workload, _) in sampling.workloads {
            sampling.stop.check()?;
            let job = match sampling.settings.job(workload, &shape) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                job => job?,
            };
            share_read = share_read.max(job.values() as f64 / volume(&shape) as f64);
            let fixed = matches!(workload, Workload::Slice(_) | Workload::Trace(_));
            let sized = matches!(
                workload,
                Workload::Window(..)
                    | Workload::Tile(..)
                    | Workload::Sweep(..)
                    | Workload::Take(..)
                    | Workload::Append(..)
            );
            fixed_places |= fixed;
            for (axis, pick) in job.steps.iter().flat_map(|step| step.0.iter().enumerate()) {
                if pick.count() == shape[axis] {
                    spanned[axis] |=
                        fixed || sized || (axis == 1 && matches!(job.op, Op::Normalize { .. }));
                } else if fixed {
                    needed[axis] = needed[axis].max(pick.bounds(&(0..pick.count())).end);
                } else {
                    wished[axis] = wished[axis].max(pick.count());
                }
            }
        }
        // In place, only what the workloads read counts.
        if sampling.data.in_place && share_read * bytes as f64 <= limit as f64 {
            return Ok(());
        }
        if sampling.data.sample.is_none() {
            self.check_not_hollow()?;
        }
        let current = self.own_chunks().cloned();
        let chunks = sampling
            .chunks
            .iter()
            .flatten()
            .filter_map(|chunks| chunks.clip(&shape).ok())
            .chain(current);
        for chunk in chunks.filter(|chunk| chunk.len() == axes && !sampling.quick) {
            (0..axes)
                .filter(|&axis| chunk[axis] < shape[axis])
                .for_each(|axis| wished[axis] = wished[axis].max(chunk[axis]));
        }
        let wished: Dims = wished
            .iter()
            .zip(&needed)
            .map(|(&wished, &needed)| wished.max(needed))
            .collect();

        // Scans are indifferent to the first axis. Among axes that workloads run along, the longest loses least.
        let mut order: Vec<usize> = (0..axes).collect();
        order.sort_by_key(|&axis| {
            (
                spanned[axis],
                std::cmp::Reverse(if spanned[axis] { shape[axis] } else { 0 }),
            )
        });
        let (source, mut share) = (self.data.source.clone(), limit as f64 / bytes as f64);
        // A sparse matrix's lines are uneven, so the first guess may hold too much.
        for _ in 0..4 {
            let part = choose_part(&shape, share, &order, &wished);
            let part = choose_part(
                &part,
                share * volume(&shape) as f64 / volume(&part) as f64,
                &order,
                &needed,
            );
            if part == shape {
                break;
            }
            // The share of each line that is kept, if a sparse matrix is cut across its lines.
            let across = self
                .encoding()
                .major()
                .map(|major| part[1 - major] as f64 / shape[1 - major] as f64);
            let bands = Bands::new(&shape, part, !fixed_places);
            self.record.sampled = Some(bands.describe(&shape));
            self.data = Data::new(bands.of(source.clone()), sampling.stop);
            self.estimated_values = None;
            match across.filter(|&share| share < 1.0) {
                Some(share) if sampling.dry && self.bytes(false) > DRY_PASS_BYTES => {
                    self.estimated_values = self
                        .data
                        .stored_values()
                        .map(|most| (most as f64 * share) as u64);
                }
                Some(_) => self.data = self.data.counted()?,
                None => {}
            }
            if self.bytes(dense) <= limit {
                break;
            }
            share *= 0.98 * limit as f64 / self.bytes(dense) as f64;
        }
        self.describe();
        Ok(())
    }

    /// The chunks of a dense INPUT.
    fn own_chunks(&self) -> Option<&Dims> {
        self.input
            .as_ref()
            .filter(|_| self.encoding() == Encoding::Dense)?
            .original
            .layout
            .chunks
            .as_ref()
    }

    /// Fails if a part of INPUT would hold nothing but its fill value.
    fn check_not_hollow(&self) -> Result<()> {
        let (Some(InputArray { stored, extras, .. }), claimed) = (&self.input, self.bytes(false))
        else {
            return Ok(());
        };
        let known =
            stored.objects > 0 && !extras.iter().any(|extra| extra == format::IN_OTHER_FILES);
        if !known || claimed <= HOLLOW_BYTES || stored.bytes >= claimed / 1_000_000 {
            return Ok(());
        }
        let (shape, claimed, stored) = (
            join(&self.whole),
            units::size(claimed),
            units::size(stored.bytes),
        );
        Err(Error::invalid(format!("INPUT claims {claimed} in the shape {shape}, but stores only {stored}"))
            .with_fix("check that its metadata is not damaged, or give --sample to measure its fill values anyway"))
    }
}
