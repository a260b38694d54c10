//! The array that a run is about: generated, or INPUT, or a part of a large one.

mod sampling;

use std::sync::Arc;

use chunkbench_model::record::{self, Basis};
use chunkbench_model::shape::{Dims, Shape, join, volume};
use chunkbench_model::units::{self, MIB};
use chunkbench_model::workload::{Job, Workload};

use crate::convention::Input;
use crate::convention::StoredArray;
use crate::format::{self, Container, Engine, check_shape};
use crate::source::Pattern;
use crate::source::{Data, Source, generate};
use crate::spec::{Spec, read_text};
use crate::store::Store;
use crate::workspace::Workspace;
use crate::{Error, ErrorKind, Result};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;

const DEFAULT_SHAPE: [u64; 2] = [12000, 3000];
/// The most numbers in a workload's result. Each worker holds a copy.
const MAX_ANSWER: u64 = 1 << 26;

/// INPUT's own array.
pub(crate) struct Current {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) stored_array: StoredArray,
    container: Box<dyn Container>,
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
    pub(crate) fn open(spec: &Spec, workspace: &Workspace) -> Result<Self> {
        let generating = ["shape", "dtype", "data", "density"].into_iter().find(|flag| !spec.given(flag).is_empty());
        let (source, record, current) = match (&spec.input, generating) {
            (Some(_), Some(flag)) => {
                return Err(Error::invalid(format!("--{flag} describes generated data, but there is an INPUT"))
                    .with_fix("leave out one of the two"));
            }
            // An address that is no store's may be a signed URL, which must not be repeated.
            (Some(input), None) => {
                Self::read(input, spec, workspace).map_err(|error| error.within(safe_name(input)))?
            }
            (None, _) if spec.in_place || spec.array.is_some() => {
                let flag = if spec.in_place { "--in-place" } else { "--array" };
                return Err(Error::invalid(format!("{flag} needs an INPUT"))
                    .with_fix("name the file first: chunkbench run FILE ..."));
            }
            (None, _) => {
                let (shape, pattern) =
                    (spec.shape.as_deref().unwrap_or(&DEFAULT_SHAPE), spec.pattern.unwrap_or(Pattern::Poisson));
                check_shape(shape).map_err(|error| error.within("--shape"))?;
                let source = generate(
                    shape,
                    spec.dtype.unwrap_or(Dtype::F32),
                    pattern,
                    spec.density,
                    spec.params.seed,
                    workspace,
                )?;
                let density = spec.density.map(|density| format!(" at density {density}")).unwrap_or_default();
                (source, record::Data { generator: format!("{pattern}{density}"), ..record::Data::default() }, None)
            }
        };
        let data = Data::new(source, &spec.stop);
        let mut subject = Self { whole: data.shape().into(), data, record, current };
        subject.describe();
        Ok(subject)
    }

    fn read(address: &str, spec: &Spec, workspace: &Workspace) -> Result<(Source, record::Data, Option<Current>)> {
        let asked = spec.array.as_deref().map(|path| path.trim_matches('/'));
        let input = Input::open(
            &chunkbench_model::store_url::StoreUrl::of_dataset(&spec.locate(address).to_string_lossy()),
            asked.unwrap_or("X"),
            spec.access,
            &spec.stop,
        )?;
        let (stored_array, meta) = input.choose(asked)?;
        let array = stored_array.open(&input.location(), Engine::Native)?;
        let source = Source::stored(array, stored_array.layout.chunks.clone(), workspace.fetcher(&*input.store))?;
        let axes = Some(input.axes(&stored_array.path))
            .filter(|axes| axes.len() == stored_array.shape.len())
            .unwrap_or_default();
        // Without the right to list, the size stays unknown.
        let stored = input.stored(&stored_array.path, &meta).unwrap_or_default();
        let record = record::Data {
            input: address.to_owned(),
            array: stored_array.path.clone(),
            axes,
            ..record::Data::default()
        };
        let Input { store, container, .. } = input;
        Ok((source, record, Some(Current { store, stored_array, container, stored, extras: meta.extras })))
    }

    fn describe(&mut self) {
        let (shape, dtype) = (self.data.shape(), self.data.dtype());
        (self.record.shape, self.record.dtype, self.record.nbytes) =
            (shape.to_vec(), dtype.to_string(), Some(dtype.bytes(volume(shape))));
    }

    pub(crate) fn basis(&self) -> Basis {
        if self.record.sampled.is_some() { Basis::Sampled } else { Basis::Measured }
    }

    /// Whether INPUT is an AnnData object with the array in it.
    pub(crate) fn is_annotated(&self) -> bool {
        let has = |name: &str| self.current.as_ref().is_some_and(|own| matches!(own.container.node(name), Ok(Some(_))));
        self.whole.len() == 2 && has("obs") && has("var")
    }

    /// Whether INPUT is a dataset with named axes, as xarray reads. An OME image names its axes too, but is none.
    pub(crate) fn is_labelled(&self) -> bool {
        let record::Data { array, axes, .. } = &self.record;
        let parent = array.rsplit_once('/').map_or("", |(parent, _)| parent);
        let has = |name| self.current.as_ref().is_some_and(|own| own.container.attribute(parent, name).is_some());
        let named = !axes.is_empty() && axes.iter().all(|name| !name.is_empty());
        named && !array.is_empty() && !has("multiscales") && !has("ome")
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

    /// What tells this data from any other, for naming kept layouts.
    pub(crate) fn identity(&self, spec: &Spec) -> String {
        let record::Data { array, generator, shape, dtype, sampled, .. } = &self.record;
        let origin = self
            .current
            .as_ref()
            .map_or(spec.params.seed.to_string(), |current| current.store.location(&current.stored_array.key));
        format!("{origin} {array} {generator} {} {dtype} {sampled:?}", join(shape))
    }
}

/// An address without what could be a credential.
pub(crate) fn safe_name(address: &str) -> &str {
    if address.contains("://") && address.contains(['?', '@']) { "INPUT" } else { address }
}
