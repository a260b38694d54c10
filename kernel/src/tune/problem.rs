//! What is being tuned, and within which bounds.

use std::time::Instant;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::{Encoding, FormatName};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::workload::{Job, Workload};

use crate::plan::PlannedCase;
use crate::reader::{self, ReaderName};
use crate::source_array::SourceArray;
use crate::spec::{Emit, Spec};

/// What is being tuned.
pub(super) struct Problem<'a> {
    pub(super) spec: &'a Spec,
    pub(super) array: &'a SourceArray,
    pub(super) shape: Dims,
    pub(super) dtype: Dtype,
    pub(super) jobs: Vec<(Workload, f64, Job)>,
    /// The values that a sparse layout stores, and where the source's own lines start.
    pub(super) stored_values: u64,
    pub(super) pointers: [Option<&'a [u64]>; 2],
    /// How many times larger all of INPUT is than the part that is measured.
    pub(super) growth: f64,
    /// Whether INPUT is an AnnData object, and whether it is a dataset with named axes, as xarray reads.
    pub(super) annotated: bool,
    pub(super) labelled: bool,
    pub(super) formats: Vec<FormatName>,
    /// The reader for all formats, or `None` for the usual Python one of each.
    pub(super) reader: Option<ReaderName>,
    /// The settings that all candidates are read with.
    pub(super) case: PlannedCase,
    pub(super) merge_gap: u64,
    pub(super) started: Instant,
    pub(super) budget_s: f64,
    pub(super) scratch: u64,
}

impl Problem<'_> {
    pub(super) fn reader(&self, format: FormatName) -> ReaderName {
        self.reader.clone().unwrap_or_else(|| reader::usual_for(format))
    }

    /// The library that was asked for, or the one that fits INPUT.
    pub(super) fn emit_target(&self, format: FormatName) -> Emit {
        let (array, spec) = (self.array, self.spec);
        let sparse = array.encoding() != Encoding::Dense
            || !spec.layouts.sparse_chunks.is_empty()
            || spec.layouts.encodings.iter().any(|&encoding| encoding != Encoding::Dense);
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

    /// The shape that an encoding's chunks divide.
    pub(super) fn stored(&self, encoding: Encoding) -> Dims {
        if encoding == Encoding::Dense { self.shape.clone() } else { Dims::from_elem(self.stored_values.max(1), 1) }
    }

    /// The values before a line. Along the axis that the source is not compressed on, lines are taken to be equal.
    pub(super) fn pointer(&self, major: usize, line: u64) -> u64 {
        let even = || (u128::from(self.stored_values) * u128::from(line) / u128::from(self.shape[major])) as u64;
        self.pointers[major].map_or_else(even, |pointers| pointers[line as usize])
    }

    pub(super) fn spent_s(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The weighted geometric mean of one figure for each workload, as its logarithm.
    pub(super) fn log_mean(&self, figures: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let known =
            figures.zip(&self.jobs).filter_map(|(figure, (_, weight, _))| Some((figure?.ln() * weight, *weight)));
        known.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(sum, weights)| sum / weights)
    }
}
