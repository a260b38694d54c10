//! The array that `run` and `tune` write in each layout and measure.
//!
//! Its values are generated, or come from one array of INPUT. `sampling.rs` may cut a large array
//! down to a part, and `growing.rs` may repeat a part to fill a larger shape.
//!
//! INPUT is the dataset that the user names on the command line. A *layout* is the way an array is
//! stored: its format, chunks, shards and codec. A *workload* is a pattern of reads, such as a sum
//! over the whole array. *Sampling* is cutting the array down to a part. A *dry run* shows what
//! would be measured, and measures nothing.

mod counting;
mod facts;
mod growing;
mod sampling;
mod settings;

use std::sync::Arc;

use chunkbench_dataset::open::{Dataset, InputArray};
use chunkbench_dataset::values::{ArrayValues, Pattern, ValueSource, generate};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_model::record::{self, Basis};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::units;
use chunkbench_model::workload::{Workload, WorkloadJob};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::check_shape;
use chunkbench_storage::host;
use chunkbench_storage::workspace::Workspace;

use crate::{Error, ErrorKind, Result};

pub(crate) use facts::ArrayFacts;
pub(crate) use sampling::Sampling;
pub(crate) use settings::{DataSettings, WorkloadSettings};

/// The shape of generated data without `--shape`.
const DEFAULT_SHAPE: [u64; 2] = [12000, 3000];
/// The most numbers in a workload's result. Each worker holds a copy.
const MAX_ANSWER: u64 = 1 << 26;

/// The array that is measured: its values, and where they come from.
pub(crate) struct MeasuredArray {
    /// The values, after any sampling.
    pub(crate) data: ArrayValues,
    /// The array's description, as a result file records it.
    pub(crate) record: record::Data,
    /// The array in INPUT, or `None` for generated data.
    pub(crate) input: Option<InputArray>,
    /// The shape before any sampling.
    pub(crate) whole: Dims,
    /// The estimated number of values that a sparse layout stores, if a dry run did not count them.
    estimated_values: Option<u64>,
}

impl MeasuredArray {
    /// Opens the array of INPUT that `asked` names. The default is the *main array*: an image's
    /// full resolution, AnnData's `X`, or the only array of numbers. `name` is INPUT as the user
    /// gave it.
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

    /// Generates data as the settings describe it.
    ///
    /// Fails if a flag that needs an INPUT was given, or if `--shape` is not valid or too large.
    pub(crate) fn generated(
        settings: &DataSettings,
        seed: u64,
        workspace: &Workspace,
    ) -> Result<Self> {
        let input_flags = [
            ("--in-place", settings.in_place),
            ("--array", !settings.arrays.is_empty()),
            ("--concat", settings.joining.concat.is_some()),
        ];
        if let Some((flag, _)) = input_flags.into_iter().find(|&(_, given)| given) {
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
        // A sparse matrix keeps an offset of 8 bytes for each row, in a list that may have twice
        // the capacity that it needs.
        let needed = match settings.density {
            Some(_) => shape[0].min(MAX_LENGTH) * 16,
            None => 0,
        };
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
        let generator = match settings.density {
            Some(density) => format!("{pattern} at density {density}"),
            None => pattern.to_string(),
        };
        let record = record::Data {
            generator,
            ..record::Data::default()
        };
        Ok(Self::new(source, record, None, workspace))
    }

    /// Wraps the values of `source`, and completes `record` with their shape, type and size.
    fn new(
        source: ValueSource,
        record: record::Data,
        input: Option<InputArray>,
        workspace: &Workspace,
    ) -> Self {
        let data = ArrayValues::new(source, &workspace.stop);
        let mut array = Self {
            whole: data.shape().into(),
            data,
            record,
            input,
            estimated_values: None,
        };
        array.update_record();
        array
    }

    /// Copies the shape, the type and the size of the values into `record`.
    fn update_record(&mut self) {
        let shape = self.data.shape();
        let dtype = self.data.dtype();
        self.record.shape = shape.to_vec();
        self.record.dtype = dtype.to_string();
        self.record.nbytes = Some(dtype.bytes(volume(shape)));
    }

    /// Returns what planning needs to know of the array.
    pub(crate) fn facts(&self) -> ArrayFacts {
        let input = self.input.as_ref();
        ArrayFacts {
            shape: self.data.shape().into(),
            whole: self.whole.clone(),
            axes: self.record.axes.clone(),
            dtype: self.data.dtype(),
            encoding: self.encoding(),
            stored_values: self.estimated_values.or(self.data.stored_values()),
            current: input.map(|input| input.original.layout.clone()),
            extras: input.map(|input| input.extras.clone()).unwrap_or_default(),
            is_variable: self.is_labelled(),
            unlimited_axes: match &self.input {
                Some(input) if self.record.sampled.is_none() => input.unlimited_axes.clone(),
                _ => Vec::new(),
            },
            has_checksum: input.is_some_and(|input| input.has_checksum),
            basis: if self.record.sampled.is_some() {
                Basis::Sampled
            } else {
                Basis::Measured
            },
        }
    }

    /// Whether the array is a matrix in an AnnData object.
    pub(crate) fn is_annotated(&self) -> bool {
        self.whole.len() == 2
            && self
                .input
                .as_ref()
                .is_some_and(|input| input.file.is_anndata())
    }

    /// Whether the array is a variable with named axes, as xarray reads them. An OME image names
    /// its axes too, but does not count.
    pub(crate) fn is_labelled(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.is_variable)
    }

    /// Returns the encoding that the values come in.
    pub(crate) fn encoding(&self) -> Encoding {
        match &self.data.source {
            ValueSource::Dense(_) => Encoding::Dense,
            ValueSource::Sparse(source) if source.major() == 0 => Encoding::Csr,
            ValueSource::Sparse(_) => Encoding::Csc,
        }
    }

    /// Returns the uncompressed size. With `as_dense`, a sparse matrix counts as a dense array.
    pub(crate) fn bytes(&self, as_dense: bool) -> u64 {
        self.facts().bytes(as_dense)
    }

    /// Resolves a workload on the measured shape, which gives the selections to read. Fails as
    /// unsupported if its result would be too large.
    pub(crate) fn job(
        &self,
        workload: &Workload,
        settings: &WorkloadSettings,
    ) -> Result<WorkloadJob> {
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

    /// Returns a text that differs for different data. It has the data's origin, which is INPUT's
    /// location or the generator's seed, and its path, shape, type and sampling.
    ///
    /// The copies that `--work-dir` keeps between runs are named after this text, so that a later
    /// run does not take a copy of other data for its own.
    pub(crate) fn identity(&self, seed: u64) -> String {
        let record::Data {
            array,
            generator,
            shape,
            dtype,
            sampled,
            ..
        } = &self.record;
        let origin = match &self.input {
            Some(input) => input.file.store.location(&input.file.key),
            None => seed.to_string(),
        };
        format!(
            "{origin} {array} {generator} {} {dtype} {sampled:?}",
            join(shape)
        )
    }
}
