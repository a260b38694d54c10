//! The array that a run is about: generated, or INPUT, or a part of a large one.

use std::sync::Arc;

use chunkbench_report::record::{self, Basis};
use chunkbench_report::shape::{Dims, Shape, join, volume};
use chunkbench_report::units::{self, GIB, MIB};
use chunkbench_report::workload::{Job, Op, Workload};

use crate::dtype::Dtype;
use crate::format::catalog::Input;
use crate::format::{self, Engine, check_shape};
use crate::layout::{Encoding, MAX_CHUNKS, Placed};
use crate::source::{Bands, Bench, Data, Source, choose_part, generate};
use crate::spec::{Pattern, Spec, read_text};
use crate::store::Store;
use crate::{Error, ErrorKind, Result};

const DEFAULT_SHAPE: [u64; 2] = [12000, 3000];
const DEFAULT_SAMPLE: u64 = 2 * GIB;
const QUICK_SAMPLE: u64 = MIB;
/// The most numbers in a workload's result. Each worker holds a copy.
const MAX_ANSWER: u64 = 1 << 26;
/// An INPUT over this size that stores under a millionth of it is hollow: no codec shrinks data so far.
const HOLLOW_BYTES: u64 = 16 * GIB;

/// INPUT's own array.
pub(crate) struct Current {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) placed: Placed,
    pub(crate) stored: format::Stored,
    /// What it has that a copy by us would lack.
    pub(crate) extras: Vec<String>,
}

pub(crate) struct Subject {
    pub(crate) data: Data,
    pub(crate) record: record::Data,
    pub(crate) current: Option<Current>,
    /// The shape before any sampling.
    pub(crate) whole: Dims,
}

impl Subject {
    /// Opens INPUT, or sets up the generator.
    pub(crate) fn open(spec: &Spec, bench: &Bench) -> Result<Self> {
        let generating = ["shape", "dtype", "data", "density"].into_iter().find(|flag| !spec.given(flag).is_empty());
        let (source, record, current) = match (&spec.input, generating) {
            (Some(_), Some(flag)) => {
                return Err(Error::invalid(format!("--{flag} describes generated data, but there is an INPUT"))
                    .with_fix("leave out one of the two"));
            }
            // An address that is no store's may be a signed URL, which must not be repeated.
            (Some(input), None) => Self::read(input, spec, bench).map_err(|error| error.within(safe_name(input)))?,
            (None, _) if spec.in_place || spec.array.is_some() => {
                let flag = if spec.in_place { "--in-place" } else { "--array" };
                return Err(Error::invalid(format!("{flag} needs an INPUT"))
                    .with_fix("name the file first: chunkbench run FILE ..."));
            }
            (None, _) => {
                let (shape, pattern) =
                    (spec.shape.as_deref().unwrap_or(&DEFAULT_SHAPE), spec.pattern.unwrap_or(Pattern::Poisson));
                check_shape(shape).map_err(|error| error.within("--shape"))?;
                let source =
                    generate(shape, spec.dtype.unwrap_or(Dtype::F32), pattern, spec.density, spec.params.seed, bench)?;
                let density = spec.density.map(|density| format!(" at density {density}")).unwrap_or_default();
                (source, record::Data { generator: format!("{pattern}{density}"), ..record::Data::default() }, None)
            }
        };
        let data = Data::new(source, &spec.stop);
        let mut subject = Self { whole: data.shape().into(), data, record, current };
        subject.describe();
        Ok(subject)
    }

    fn read(address: &str, spec: &Spec, bench: &Bench) -> Result<(Source, record::Data, Option<Current>)> {
        let asked = spec.array.as_deref().map(|path| path.trim_matches('/'));
        let input =
            Input::open(&spec.locate(address).to_string_lossy(), asked.unwrap_or("X"), spec.access, &spec.stop)?;
        let (placed, meta) = input.choose(asked)?;
        let array = format::open(&input.location(), &placed, Engine::Native)?;
        let source = Source::stored(array, placed.layout.chunks.clone(), bench.fetcher(&*input.store))?;
        let axes = Some(input.container.axes(&placed.array))
            .filter(|axes| axes.len() == placed.shape.len())
            .unwrap_or_default();
        // Without the right to list, the size stays unknown.
        let stored = input.stored(&placed.array, &meta).unwrap_or_default();
        let record =
            record::Data { input: address.to_owned(), array: placed.array.clone(), axes, ..record::Data::default() };
        Ok((source, record, Some(Current { store: input.store, placed, stored, extras: meta.extras })))
    }

    fn describe(&mut self) {
        let (shape, dtype) = (self.data.shape(), self.data.dtype());
        (self.record.shape, self.record.dtype, self.record.nbytes) =
            (shape.to_vec(), dtype.to_string(), Some(dtype.bytes(volume(shape))));
    }

    pub(crate) fn basis(&self) -> Basis {
        if self.record.sampled.is_some() { Basis::Sampled } else { Basis::Measured }
    }

    /// The encoding that the values come in.
    pub(crate) fn encoding(&self) -> Encoding {
        match &self.data.source {
            Source::Dense(_) => Encoding::Dense,
            Source::Sparse(source) => [Encoding::Csr, Encoding::Csc][source.major()],
        }
    }

    /// The uncompressed size, as a dense array if `dense` is set or the source is one.
    pub(crate) fn bytes(&self, dense: bool) -> u64 {
        let (dtype, stored) = (self.data.dtype(), self.data.stored_values().filter(|_| !dense));
        stored.map_or(dtype.bytes(volume(self.data.shape())), |stored| {
            dtype.bytes(stored).saturating_add(stored.saturating_mul(4))
        })
    }

    /// `sum_axis0`, and a window along the first and along the last axis.
    pub(crate) fn default_workloads(&self) -> Vec<(Workload, f64)> {
        // A window against the chunks reads much of the array, so a large array gets fewer.
        let boxes = (self.bytes(false) > 16 * MIB).then_some(8);
        let axes = self.whole.len();
        let along = |axis: usize| {
            let lengths: Vec<&str> = (0..axes).map(|other| if other == axis { "-1" } else { "1" }).collect();
            let single = || Shape::from(&[self.whole[0].div_ceil(100)][..]);
            Workload::Window(lengths.join("x").parse().ok().filter(|_| axes > 1).unwrap_or_else(single), boxes)
        };
        let mut workloads = vec![Workload::Sum(0), along(axes - 1), along(0)];
        workloads.dedup();
        workloads.into_iter().map(|workload| (workload, 1.0)).collect()
    }

    /// A workload's job on the array as it is measured.
    pub(crate) fn job(&self, workload: &Workload, spec: &Spec) -> Result<Job> {
        let job = workload.job(self.data.shape(), &spec.params, &|file| read_text(&spec.locate(file)))?;
        if job.answer_len() > MAX_ANSWER {
            let cause = format!("the result of {workload} would have over {} numbers", units::count(MAX_ANSWER));
            return Err(Error::new(ErrorKind::Unsupported, cause).with_fix("use read_all instead"));
        }
        Ok(job)
    }

    /// Replaces a large INPUT by a part of it, and under `--quick` any array. `dense` says whether
    /// it will be stored as a dense array.
    pub(crate) fn sample(&mut self, spec: &Spec, workloads: &[(Workload, f64)], dense: bool) -> Result<()> {
        let limit = match (spec.quick, &self.current) {
            (true, _) => QUICK_SAMPLE,
            (false, Some(_)) => spec.sample.unwrap_or(DEFAULT_SAMPLE),
            (false, None) => spec.sample.unwrap_or(u64::MAX),
        };
        self.cut_to(limit, spec, workloads, dense)?;
        if spec.sample.is_some()
            && self.record.sampled.is_some()
            && self.bytes(dense) > limit.saturating_add(limit / 8)
            && !spec.quick
        {
            return Err(Error::invalid(format!(
                "the workloads need {} of the array, which is more than --sample",
                units::size(self.bytes(dense))
            ))
            .with_fix("raise --sample, or choose smaller selections"));
        }
        let chunks = self
            .current
            .as_ref()
            .filter(|_| self.encoding() == Encoding::Dense)
            .and_then(|current| current.placed.layout.chunks.as_ref());
        let touched = |job: Job| job.steps.iter().map(|step| chunks.map_or(0, |chunks| step.cell_count(chunks))).max();
        let read = if spec.in_place { workloads } else { &[(Workload::ReadAll, 1.0)] };
        if read
            .iter()
            .filter_map(|(workload, _)| touched(self.job(workload, spec).ok()?))
            .any(|count| count > MAX_CHUNKS)
        {
            return Err(Error::invalid(format!(
                "more than {} chunks of INPUT would be read at once",
                units::count(MAX_CHUNKS)
            ))
            .with_fix("use a smaller part with --sample, such as --sample 10MB"));
        }
        Ok(())
    }

    /// Cuts the array down to about `limit` bytes. It spares the axes that workloads run along.
    pub(crate) fn cut_to(&mut self, limit: u64, spec: &Spec, workloads: &[(Workload, f64)], dense: bool) -> Result<()> {
        let (shape, bytes) = (Dims::from(self.data.shape()), self.bytes(dense));
        if bytes <= limit {
            return Ok(());
        }
        let axes = shape.len();
        let (mut spanned, mut needed, mut fixed_places, mut share_read) =
            (vec![false; axes], Dims::from_elem(1, axes), spec.in_place, 0f64);
        let mut wished = needed.clone();
        for (workload, _) in workloads {
            let job = match workload.job(&shape, &spec.params, &|file| read_text(&spec.locate(file))) {
                Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                job => job?,
            };
            share_read = share_read.max(job.values() as f64 / volume(&shape) as f64);
            let fixed = matches!(workload, Workload::Slice(_) | Workload::Trace(_));
            let sized = matches!(workload, Workload::Window(..) | Workload::Take(..));
            fixed_places |= fixed;
            for (axis, pick) in job.steps.iter().flat_map(|step| step.0.iter().enumerate()) {
                if pick.count() == shape[axis] {
                    spanned[axis] |= fixed || sized || (axis == 1 && matches!(job.op, Op::Normalize { .. }));
                } else if fixed {
                    needed[axis] = needed[axis].max(pick.bounds(&(0..pick.count())).end);
                } else {
                    wished[axis] = wished[axis].max(pick.count());
                }
            }
        }
        // In place, only what the workloads read counts.
        if spec.in_place && share_read * bytes as f64 <= limit as f64 {
            return Ok(());
        }
        if spec.sample.is_none() {
            self.check_not_hollow()?;
        }
        let current = self.current.as_ref().filter(|_| self.encoding() == Encoding::Dense);
        let current = current.and_then(|current| current.placed.layout.chunks.clone());
        let chunks = spec.chunks.iter().flatten().filter_map(|chunks| chunks.clip(&shape).ok()).chain(current);
        for chunk in chunks.filter(|chunk| chunk.len() == axes && !spec.quick) {
            (0..axes)
                .filter(|&axis| chunk[axis] < shape[axis])
                .for_each(|axis| wished[axis] = wished[axis].max(chunk[axis]));
        }
        let wished: Dims = wished.iter().zip(&needed).map(|(&wished, &needed)| wished.max(needed)).collect();

        // Scans are indifferent to the first axis. Among axes that workloads run along, the longest loses least.
        let mut order: Vec<usize> = (0..axes).collect();
        order.sort_by_key(|&axis| (spanned[axis], std::cmp::Reverse(if spanned[axis] { shape[axis] } else { 0 })));
        let (source, mut share) = (self.data.source.clone(), limit as f64 / bytes as f64);
        // A sparse matrix's lines are uneven, so the first guess may hold too much.
        for _ in 0..4 {
            let part = choose_part(&shape, share, &order, &wished);
            let part = choose_part(&part, share * volume(&shape) as f64 / volume(&part) as f64, &order, &needed);
            if part == shape {
                break;
            }
            let cuts_across = self.encoding().major().is_some_and(|major| part[1 - major] < shape[1 - major]);
            let bands = Bands::new(&shape, part, !fixed_places);
            self.record.sampled = Some(bands.describe(&shape));
            self.data = Data::new(bands.of(source.clone()), &spec.stop);
            if cuts_across {
                self.data = self.data.counted()?;
            }
            if self.bytes(dense) <= limit {
                break;
            }
            share *= 0.98 * limit as f64 / self.bytes(dense) as f64;
        }
        self.describe();
        Ok(())
    }

    /// Fails if a part of INPUT would hold nothing but its fill value.
    fn check_not_hollow(&self) -> Result<()> {
        let (Some(Current { stored, extras, .. }), claimed) = (&self.current, self.bytes(false)) else { return Ok(()) };
        let known = stored.objects > 0 && !extras.iter().any(|extra| extra == format::ELSEWHERE);
        if !known || claimed <= HOLLOW_BYTES || stored.bytes >= claimed / 1_000_000 {
            return Ok(());
        }
        let (shape, claimed, stored) = (join(&self.whole), units::size(claimed), units::size(stored.bytes));
        Err(Error::invalid(format!("INPUT claims {claimed} in the shape {shape}, but stores only {stored}"))
            .with_fix("check that its metadata is not damaged, or give --sample to measure its fill values anyway"))
    }

    /// What tells this data from any other, for naming kept layouts.
    pub(crate) fn identity(&self, spec: &Spec) -> String {
        let record::Data { array, generator, shape, dtype, sampled, .. } = &self.record;
        let origin = self
            .current
            .as_ref()
            .map_or(spec.params.seed.to_string(), |current| current.store.location(&current.placed.key));
        format!("{origin} {array} {generator} {} {dtype} {sampled:?}", join(shape))
    }
}

/// An address without what could be a credential.
pub(crate) fn safe_name(address: &str) -> &str {
    if address.contains("://") && address.contains(['?', '@']) { "INPUT" } else { address }
}
