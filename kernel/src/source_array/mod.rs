//! The array that a run is about: generated, or INPUT, or a part of a large one.

mod counting;
mod facts;
mod growing;
mod sampling;
mod settings;

use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::{self, Basis};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::{Job, Workload};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::{Engine, check_shape};
use chunkbench_storage::host;
use chunkbench_storage::store::{Access, Store};
use chunkbench_storage::workspace::Workspace;

use crate::convention::{Input, StoredArray};
use crate::source::{Data, Pattern, Source, generate};
use crate::{Error, ErrorKind, Result};

pub(crate) use facts::ArrayFacts;
pub(crate) use sampling::Sampling;
pub(crate) use settings::{DataSettings, WorkloadSettings};

const DEFAULT_SHAPE: [u64; 2] = [12000, 3000];
/// The most numbers in a workload's result. Each worker holds a copy.
const MAX_ANSWER: u64 = 1 << 26;

/// INPUT's own array.
pub(crate) struct InputArray {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) original: StoredArray,
    pub(crate) opened: Input,
    pub(crate) stored: chunkbench_storage::store::StoredSize,
    /// What it has that our copy of it would lack.
    pub(crate) extras: Vec<String>,
}

pub(crate) struct SourceArray {
    pub(crate) data: Data,
    pub(crate) record: record::Data,
    pub(crate) input: Option<InputArray>,
    /// The shape before any sampling.
    pub(crate) whole: Dims,
    /// The stored values, where a dry run did not count them.
    estimated_values: Option<u64>,
}

impl SourceArray {
    /// Opens INPUT, or sets up the generator.
    pub(crate) fn open(
        settings: &DataSettings,
        workloads: &WorkloadSettings,
        access: Access,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (source, record, input) = match (&settings.input, settings.generating_flag()) {
            (Some(_), Some(flag)) => {
                return Err(Error::invalid(format!("{flag} describes generated data, but there is an INPUT"))
                    .with_fix("leave out one of the two"));
            }
            (Some(input), None) => {
                let (asked, located) = (
                    settings.one_array()?,
                    StoreUrl::of_dataset(&workloads.files.locate(input.with_secrets()).to_string_lossy()),
                );
                let (source, record, own) = Self::read(&located, asked, access, workspace)
                    .map_err(|error| error.within(input.safe_name("INPUT")))?;
                (source, record::Data { input: input.to_string(), ..record }, Some(own))
            }
            (None, _) if settings.in_place || !settings.arrays.is_empty() => {
                let flag = if settings.in_place { "--in-place" } else { "--array" };
                return Err(Error::invalid(format!("{flag} needs an INPUT"))
                    .with_fix("name the file first: chunkbench run FILE ..."));
            }
            (None, _) => {
                let named = || {
                    Error::invalid("generated data has no names for its axes").with_fix("give --shape as 12000x3000")
                };
                let shape = settings.shape.as_ref().map(|shape| shape.exact().ok_or_else(named)).transpose()?;
                let (shape, pattern) =
                    (shape.as_deref().unwrap_or(&DEFAULT_SHAPE), settings.pattern.unwrap_or(Pattern::Poisson));
                check_shape(shape).map_err(|error| error.within("--shape"))?;
                // Where each row starts is held in a list, which doubles as it grows.
                let needed = settings.density.map_or(0, |_| shape[0].min(MAX_LENGTH) * 16);
                host::check_memory(
                    "a sparse matrix of this --shape",
                    needed,
                    host::memory_budget(),
                    "give it fewer rows",
                )?;
                let source = generate(
                    shape,
                    settings.dtype.unwrap_or(Dtype::F32),
                    pattern,
                    settings.density,
                    workloads.params.seed,
                    workspace,
                )?;
                let density = settings.density.map(|density| format!(" at density {density}")).unwrap_or_default();
                (source, record::Data { generator: format!("{pattern}{density}"), ..record::Data::default() }, None)
            }
        };
        let data = Data::new(source, &workspace.stop);
        let mut array = Self { whole: data.shape().into(), data, record, input, estimated_values: None };
        array.describe();
        Ok(array)
    }

    fn read(
        address: &StoreUrl,
        asked: Option<&str>,
        access: Access,
        workspace: &Workspace,
    ) -> Result<(Source, record::Data, InputArray)> {
        let input = Input::open(address, asked.unwrap_or("X"), access, &workspace.stop)?;
        let (original, meta) = input.choose(asked)?;
        let array = original.open(&input.location(), Engine::Native)?;
        let source = Source::stored(array, original.layout.chunks.clone(), workspace.fetcher(&*input.store))?;
        let axes =
            Some(input.axes(&original.path)).filter(|axes| axes.len() == original.shape.len()).unwrap_or_default();
        // Without the right to list, the size stays unknown.
        let stored = input.stored(&original.path, &meta).unwrap_or_default();
        let record = record::Data { array: original.path.clone(), axes, ..record::Data::default() };
        let store = input.store.clone();
        Ok((source, record, InputArray { store, original, opened: input, stored, extras: meta.extras }))
    }

    fn describe(&mut self) {
        let (shape, dtype) = (self.data.shape(), self.data.dtype());
        (self.record.shape, self.record.dtype, self.record.nbytes) =
            (shape.to_vec(), dtype.to_string(), Some(dtype.bytes(volume(shape))));
    }

    pub(crate) fn facts(&self) -> ArrayFacts {
        ArrayFacts {
            shape: self.data.shape().into(),
            whole: self.whole.clone(),
            axes: self.record.axes.clone(),
            dtype: self.data.dtype(),
            encoding: self.encoding(),
            stored_values: self.estimated_values.or(self.data.stored_values()),
            current: self.input.as_ref().map(|input| input.original.layout.clone()),
            extras: self.input.as_ref().map(|input| input.extras.clone()).unwrap_or_default(),
            basis: if self.record.sampled.is_some() { Basis::Sampled } else { Basis::Measured },
        }
    }

    /// Whether INPUT is an AnnData object with the array in it.
    pub(crate) fn is_annotated(&self) -> bool {
        self.whole.len() == 2 && self.input.as_ref().is_some_and(|input| input.opened.is_annotated())
    }

    /// Whether INPUT is a dataset with named axes, as xarray reads. An OME image names its axes too, but does not count.
    pub(crate) fn is_labelled(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.opened.is_labelled(&self.record.array))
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
        self.facts().bytes(dense)
    }

    /// A workload's job on the array as it is measured.
    pub(crate) fn job(&self, workload: &Workload, settings: &WorkloadSettings) -> Result<Job> {
        let job = settings.job(workload, self.data.shape())?;
        if job.answer_len() > MAX_ANSWER {
            let cause = format!("the result of {workload} would have over {} numbers", units::count(MAX_ANSWER));
            return Err(Error::new(ErrorKind::Unsupported, cause).with_fix("use read_all instead"));
        }
        Ok(job)
    }

    /// What tells this data from any other, for naming kept layouts.
    pub(crate) fn identity(&self, seed: u64) -> String {
        let record::Data { array, generator, shape, dtype, sampled, .. } = &self.record;
        let origin =
            self.input.as_ref().map_or(seed.to_string(), |current| current.store.location(&current.original.key));
        format!("{origin} {array} {generator} {} {dtype} {sampled:?}", join(shape))
    }
}
