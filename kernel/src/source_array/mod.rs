//! The array that a run is about: generated, or INPUT, or a part of a large one.

mod counting;
mod facts;
mod growing;
mod sampling;
mod settings;

use std::sync::Arc;

use chunkbench_dataset::open::{Dataset, InputArray};
use chunkbench_dataset::source::{Data, Pattern, Source, generate};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::{self, Basis};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::{Job, Workload};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::check_shape;
use chunkbench_storage::host;
use chunkbench_storage::store::Store;
use chunkbench_storage::workspace::Workspace;

use crate::{Error, ErrorKind, Result};

pub(crate) use facts::ArrayFacts;
pub(crate) use sampling::Sampling;
pub(crate) use settings::{DataSettings, WorkloadSettings};

const DEFAULT_SHAPE: [u64; 2] = [12000, 3000];
/// The most numbers in a workload's result. Each worker holds a copy.
const MAX_ANSWER: u64 = 1 << 26;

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
    /// One array of INPUT: the one that `asked` names, or else the main one. `name` is INPUT as the user gave it.
    pub(crate) fn of_dataset(
        dataset: &Arc<Dataset>,
        name: &StoreUrl,
        asked: Option<&str>,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (input, source) = dataset
            .array(asked, workspace)
            .map_err(|error| error.within(name.safe_name("INPUT")))?;
        let path = &input.original.path;
        let mut axes = input.file.axes(path);
        if axes.len() != input.original.shape.len() {
            axes.clear();
        }
        let record = record::Data {
            input: name.to_string(),
            array: path.clone(),
            axes,
            ..record::Data::default()
        };
        Ok(Self::new(source, record, Some(input), workspace))
    }

    /// Generated data, as the settings describe it.
    pub(crate) fn generated(
        settings: &DataSettings,
        seed: u64,
        workspace: &Workspace,
    ) -> Result<Self> {
        if let Some(flag) = settings.flag_for_input() {
            return Err(Error::invalid(format!("{flag} needs an INPUT"))
                .with_fix("name the file first: chunkbench run FILE ..."));
        }
        let shape = match &settings.shape {
            Some(shape) => shape.exact().ok_or_else(|| {
                Error::invalid("generated data has no names for its axes")
                    .with_fix("give --shape as 12000x3000")
            })?,
            None => DEFAULT_SHAPE[..].into(),
        };
        check_shape(&shape).map_err(|error| error.within("--shape"))?;
        // Where each row starts is held in a list, which doubles as it grows.
        let needed = settings
            .density
            .map_or(0, |_| shape[0].min(MAX_LENGTH) * 16);
        host::check_memory(
            "a sparse matrix of this --shape",
            needed,
            host::memory_budget(),
            "give it fewer rows",
        )?;
        let pattern = settings.pattern.unwrap_or(Pattern::Poisson);
        let source = generate(
            &shape,
            settings.dtype.unwrap_or(Dtype::F32),
            pattern,
            settings.density,
            seed,
            workspace,
        )?;
        let density = settings
            .density
            .map(|density| format!(" at density {density}"))
            .unwrap_or_default();
        let record = record::Data {
            generator: format!("{pattern}{density}"),
            ..record::Data::default()
        };
        Ok(Self::new(source, record, None, workspace))
    }

    fn new(
        source: Source,
        record: record::Data,
        input: Option<InputArray>,
        workspace: &Workspace,
    ) -> Self {
        let data = Data::new(source, &workspace.stop);
        let mut array = Self {
            whole: data.shape().into(),
            data,
            record,
            input,
            estimated_values: None,
        };
        array.describe();
        array
    }

    fn describe(&mut self) {
        let (shape, dtype) = (self.data.shape(), self.data.dtype());
        (self.record.shape, self.record.dtype, self.record.nbytes) = (
            shape.to_vec(),
            dtype.to_string(),
            Some(dtype.bytes(volume(shape))),
        );
    }

    pub(crate) fn facts(&self) -> ArrayFacts {
        ArrayFacts {
            shape: self.data.shape().into(),
            whole: self.whole.clone(),
            axes: self.record.axes.clone(),
            dtype: self.data.dtype(),
            encoding: self.encoding(),
            stored_values: self.estimated_values.or(self.data.stored_values()),
            current: self
                .input
                .as_ref()
                .map(|input| input.original.layout.clone()),
            extras: self
                .input
                .as_ref()
                .map(|input| input.extras.clone())
                .unwrap_or_default(),
            is_variable: self.is_labelled(),
            has_checksum: self.input.as_ref().is_some_and(|input| input.has_checksum),
            basis: if self.record.sampled.is_some() {
                Basis::Sampled
            } else {
                Basis::Measured
            },
        }
    }

    /// Whether INPUT is an AnnData object with the array in it.
    pub(crate) fn is_annotated(&self) -> bool {
        self.whole.len() == 2
            && self
                .input
                .as_ref()
                .is_some_and(|input| input.file.is_annotated())
    }

    /// Whether INPUT is a dataset with named axes, as xarray reads. An OME image names its axes too, but does not count.
    pub(crate) fn is_labelled(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.is_variable)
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
            let cause = format!(
                "the result of {workload} would have over {} numbers",
                units::count(MAX_ANSWER)
            );
            return Err(Error::new(ErrorKind::Unsupported, cause).with_fix("use read_all instead"));
        }
        Ok(job)
    }

    /// What tells this data from any other, for naming kept layouts.
    pub(crate) fn identity(&self, seed: u64) -> String {
        let record::Data {
            array,
            generator,
            shape,
            dtype,
            sampled,
            ..
        } = &self.record;
        let origin = self.input.as_ref().map_or(seed.to_string(), |input| {
            input.file.store.location(&input.file.key)
        });
        format!(
            "{origin} {array} {generator} {} {dtype} {sampled:?}",
            join(shape)
        )
    }
}
