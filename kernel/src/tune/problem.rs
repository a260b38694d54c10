//! What is being tuned in one array, and what narrows its search.

use chunkbench_dataset::layout::{ArrayToLayOut, LayoutFlag, LayoutRequest};
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, Shape};

use super::survey::DatasetShare;
use crate::measure::trials::{Candidate, TimingSetup};
use crate::spec::{Goal, Spec};
use crate::{Result, plan};

/// The search for one array's layout.
pub(super) struct Problem<'a> {
    /// The array, and how its candidates are timed.
    pub(super) setup: TimingSetup<'a>,
    /// The flags, which narrow the search and set its limits.
    pub(super) spec: &'a Spec,
    pub(super) share: DatasetShare,
    /// The winner for a larger array with the same axes. This array must get the same layout, but
    /// for the codec.
    pub(super) leader: Option<&'a Candidate>,
    /// The formats to search.
    pub(super) formats: &'a [FormatName],
    /// The HDF5 page sizes to search, or none if the search chooses them.
    pub(super) hdf5_pages: Vec<Option<u64>>,
    /// Whether the current layout is timed on INPUT, and not on a copy.
    pub(super) times_input_itself: bool,
    /// Whether INPUT is an AnnData object.
    pub(super) is_anndata: bool,
    /// Whether INPUT is a dataset with named axes, as xarray reads.
    pub(super) has_named_axes: bool,
}

impl Problem<'_> {
    /// Returns the layout that a request gives to the array, just as in `run` and `apply`.
    fn resolve(&self, request: &LayoutRequest, format: FormatName) -> Result<Layout> {
        let facts = self.setup.array.facts();
        let own = plan::stand_in(&facts).unwrap_or(Layout {
            format,
            encoding: Encoding::Dense,
            chunks: None,
            shards: None,
            codec: Codec::default(),
            hdf5_page: None,
        });
        let array = ArrayToLayOut {
            stored_values: self.setup.stored_values,
            ..facts.to_lay_out(own)
        };
        let request = LayoutRequest {
            format: LayoutFlag::Value(format),
            ..request.clone()
        };
        self.spec
            .layouts
            .resolve(&request, &array, self.spec.reading.environments.first())
    }

    /// Returns the lengths that one value of `--chunks` stands for.
    pub(super) fn resolve_chunks(&self, asked: &Shape, format: FormatName) -> Result<Option<Dims>> {
        // zarr-python chooses other chunks if it chooses the shards too.
        let has_auto_shards = self.spec.layouts.shards == [Some(Shape::AUTO)];
        let request = LayoutRequest {
            encoding: Some(Encoding::Dense),
            chunks: LayoutFlag::Value(asked.clone()),
            shards: if has_auto_shards {
                LayoutFlag::Value(Shape::AUTO)
            } else {
                LayoutFlag::Keyword
            },
            ..LayoutRequest::default()
        };
        Ok(self.resolve(&request, format)?.chunks)
    }

    /// Returns the codec that one value of `--codec` stands for, where `None` is `default`.
    pub(super) fn resolve_codec(&self, asked: Option<&Codec>, format: FormatName) -> Result<Codec> {
        let request = LayoutRequest {
            codec: asked.cloned().into(),
            ..LayoutRequest::default()
        };
        Ok(self.resolve(&request, format)?.codec)
    }

    /// Returns a layout with these shards in place of its own, and with chunks and shards fitted to
    /// the array.
    pub(super) fn with_shards(&self, layout: &Layout, shards: Option<&Shape>) -> Result<Layout> {
        let chunks = layout.chunks.as_deref();
        let request = LayoutRequest {
            encoding: Some(layout.encoding),
            chunks: chunks.map(Shape::from).into(),
            sparse_chunks: chunks.and_then(|chunk| chunk.first().copied()).into(),
            shards: shards.cloned().into(),
            ..LayoutRequest::default()
        };
        let resolved = self.resolve(&request, layout.format)?;
        Ok(Layout {
            chunks: resolved.chunks,
            shards: resolved.shards,
            ..layout.clone()
        })
    }

    /// Returns whether the goal is the lowest price of requests and bytes, and not the shortest
    /// time.
    pub(super) fn is_for_cost(&self) -> bool {
        self.spec.tuning.goal == Some(Goal::Cost)
    }
}
