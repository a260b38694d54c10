//! What is being tuned in one array, and within which bounds.

use std::time::Instant;

use chunkbench_dataset::layout::{ArrayToLayOut, Flag, LayoutRequest};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::recording::Kind;
use chunkbench_model::shape::{Dims, Shape, volume};
use chunkbench_model::store_url::StoreUrl;
use chunkbench_model::workload::{Job, Workload};

use super::dataset::Portion;
use crate::Result;
use crate::plan::PlannedCase;
use crate::reader::{self, ReadChunks, ReaderName};
use crate::source_array::SourceArray;
use crate::spec::{Emit, Goal, Spec};

/// A layout, and the blocks to read it in.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) layout: Layout,
    /// `None` is the default.
    pub(super) read_chunks: Option<ReadChunks>,
}

impl Candidate {
    pub(super) fn block(&self, problem: &Problem) -> Dims {
        problem.reader(self.layout.format).block(
            self.read_chunks.as_ref(),
            &self.layout,
            &problem.shape,
            problem.dtype,
        )
    }

    pub(super) fn uses_dask(&self, problem: &Problem) -> bool {
        problem
            .reader(self.layout.format)
            .uses_dask(self.read_chunks.as_ref())
    }
}

/// A workload on the array.
pub(super) struct Read {
    pub(super) workload: Workload,
    pub(super) weight: f64,
    pub(super) job: Job,
    /// The reads of a recorded program that it stands for.
    pub(super) recorded: Option<Kind>,
}

impl Read {
    /// How often it counts in a sum.
    pub(super) fn times(&self) -> f64 {
        self.recorded
            .as_ref()
            .map_or(self.weight, |kind| kind.times)
    }
}

/// What is being tuned.
pub(super) struct Problem<'a> {
    pub(super) spec: &'a Spec,
    pub(super) array: &'a SourceArray,
    pub(super) portion: &'a Portion,
    /// The layout of an array with the same axes. This one must then have the same, but for the codec.
    pub(super) follows: Option<&'a Candidate>,
    pub(super) shape: Dims,
    pub(super) dtype: Dtype,
    pub(super) reads: Vec<Read>,
    /// The values that a sparse layout stores, and where the lines start along each axis, if that is known.
    pub(super) stored_values: u64,
    pub(super) pointers: [Option<&'a [u64]>; 2],
    /// How many times larger all of INPUT is than the part that `--sample` leaves.
    pub(super) growth: f64,
    /// Whether the current layout is timed on INPUT, and not on a copy.
    pub(super) times_input_itself: bool,
    /// Whether INPUT is an AnnData object, and whether it is a dataset with named axes, as xarray reads.
    pub(super) annotated: bool,
    pub(super) labelled: bool,
    pub(super) formats: Vec<FormatName>,
    /// The reader for all formats, or `None` for the usual Python one of each.
    pub(super) reader: Option<ReaderName>,
    /// The settings that all candidates are read with.
    pub(super) case: PlannedCase,
    pub(super) merge_gap: u64,
    /// When this array's turn began, and how long it may last.
    pub(super) started: Instant,
    pub(super) budget_s: f64,
    pub(super) scratch: u64,
}

impl Problem<'_> {
    pub(super) fn reader(&self, format: FormatName) -> ReaderName {
        self.reader
            .clone()
            .unwrap_or_else(|| reader::usual_for(format))
    }

    /// The layout that a request gives to the array, where it has the layout `own`.
    fn resolve(&self, request: &LayoutRequest, own: Layout) -> Result<Layout> {
        let array = ArrayToLayOut {
            stored_values: self.stored_values,
            ..self.array.facts().to_lay_out(own)
        };
        self.spec
            .layouts
            .resolve(request, &array, self.spec.reading.environments.first())
    }

    /// One of `--chunks` as lengths.
    pub(super) fn chunks_of(&self, asked: &Shape, format: FormatName) -> Result<Option<Dims>> {
        let has_auto_shards = self.spec.layouts.shards == [Some(Shape::AUTO)];
        let request = LayoutRequest {
            chunks: Flag::Value(asked.clone()),
            shards: if has_auto_shards {
                Flag::Value(Shape::AUTO)
            } else {
                Flag::Keyword
            },
            ..LayoutRequest::default()
        };
        let contiguous = Layout {
            format,
            encoding: Encoding::Dense,
            chunks: None,
            shards: None,
            codec: Default::default(),
            hdf5_page: None,
        };
        Ok(self.resolve(&request, contiguous)?.chunks)
    }

    /// One of `--shards` as lengths, for a layout's chunks.
    pub(super) fn shards_of(&self, asked: Option<&Shape>, layout: &Layout) -> Result<Option<Dims>> {
        let request = LayoutRequest {
            shards: asked.cloned().into(),
            ..LayoutRequest::default()
        };
        Ok(self.resolve(&request, layout.clone())?.shards)
    }

    pub(super) fn is_for_cost(&self) -> bool {
        self.spec.tuning.goal == Some(Goal::Cost)
    }

    /// Whether each request waits for a server, or for a simulated link.
    pub(super) fn is_remote(&self) -> bool {
        self.case.link.is_some() || self.spec.stores.stores.iter().any(StoreUrl::is_remote)
    }

    /// Whether a layout's reader fetches whole blocks of the file, as h5py does through fsspec.
    pub(super) fn reads_ahead(&self, format: FormatName) -> bool {
        let through_fsspec = self.is_remote() || self.spec.reading.python.count_requests;
        format == FormatName::Hdf5 && self.reader(format).is_python() && through_fsspec
    }

    /// Only a folder can hold the gaps that keep such a reader from fetching a partly written file in one block.
    pub(super) fn must_be_written_whole(&self, format: FormatName) -> bool {
        self.reads_ahead(format) && !self.spec.stores.are_folders() && !self.stands_in(format)
    }

    /// Whether a layout is written to a folder in place of the bucket, which only gives the time of its requests.
    pub(super) fn stands_in(&self, format: FormatName) -> bool {
        self.reads_ahead(format) && self.spec.tuning.hdf5_stays_here
    }

    /// The library that was asked for, or the one that fits INPUT.
    pub(super) fn emit_target(&self, format: FormatName) -> Emit {
        let (array, spec) = (self.array, self.spec);
        let sparse = array.encoding() != Encoding::Dense
            || !spec.layouts.sparse_chunks.is_empty()
            || spec
                .layouts
                .encodings
                .iter()
                .any(|&encoding| encoding != Encoding::Dense);
        spec.tuning.emit.unwrap_or(match format {
            _ if self.annotated => Emit::Anndata,
            _ if self.labelled && !sparse => Emit::Xarray,
            FormatName::Hdf5 => Emit::H5py,
            _ => Emit::Zarr,
        })
    }

    /// The uncompressed size in an encoding.
    pub(super) fn bytes(&self, encoding: Encoding) -> u64 {
        if encoding == Encoding::Dense {
            self.dtype.bytes(volume(&self.shape))
        } else {
            self.dtype.bytes(self.stored_values) + 4 * self.stored_values
        }
    }

    /// The uncompressed size of one of a layout's chunks.
    pub(super) fn chunk_bytes(&self, layout: &Layout) -> u64 {
        self.dtype.bytes(layout.chunks.as_deref().map_or(1, volume))
    }

    /// The shape that an encoding's chunks divide.
    pub(super) fn stored(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense {
            self.shape.clone()
        } else {
            Dims::from_elem(self.stored_values.max(1), 1)
        }
    }

    /// The values before a line. Where that is not known, lines are taken to be equal.
    pub(super) fn pointer(&self, major: usize, line: u64) -> u64 {
        let even = || {
            (u128::from(self.stored_values) * u128::from(line) / u128::from(self.shape[major]))
                as u64
        };
        self.pointers[major].map_or_else(even, |pointers| pointers[line as usize])
    }

    pub(super) fn spent_s(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The weighted geometric mean of one figure for each workload. A program waits for all of its reads, so
    /// there it is their sum: a gain on one does not make up for a loss of the same factor on another.
    pub(super) fn mean(&self, figures: impl IntoIterator<Item = f64>) -> f64 {
        if self.spec.tuning.recorded.is_some() {
            return figures
                .into_iter()
                .zip(&self.reads)
                .map(|(figure, read)| figure * read.times())
                .sum();
        }
        let logs = figures
            .into_iter()
            .zip(&self.reads)
            .map(|(figure, read)| figure.ln() * read.weight);
        (logs.sum::<f64>() / self.reads.iter().map(|read| read.weight).sum::<f64>()).exp()
    }

    /// What S3 charges for this many requests and bytes.
    pub(super) fn dollars(&self, requests: f64, bytes: f64) -> f64 {
        let prices = &self.spec.record.prices;
        requests / 1e3 * prices.per_1000_requests + bytes / 1e9 * prices.per_gb
    }
}
