//! The inputs of the search for one array's layout, gathered in [`Problem`]. Its methods turn the
//! values of layout flags, such as `--chunks auto`, into actual lengths and codecs for that array.
//!
//! - INPUT is the user's dataset.
//! - A **layout** is how an array is stored: its format, chunks, shards and codec.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. A **trial** is a candidate that is being written and timed.
//! - A **request** is a layout as flags describe it: one value or none for each of `--format`,
//!   `--chunks`, `--shards`, `--codec` and so on. To **resolve** a request is to work out the exact
//!   layout that it means for one array. On an array of 100 by 50, `--chunks 10x-1` resolves to
//!   chunks of 10 by 50.

use chunkbench_dataset::layout::{ArrayToLayOut, LayoutFlag, LayoutRequest};
use chunkbench_model::codec::Codec;
use chunkbench_model::format::FormatName;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::record::Goal;
use chunkbench_model::shape::{Dims, Shape};

use super::survey::DatasetShare;
use crate::measure::trials::{Candidate, TimingSetup};
use crate::spec::Spec;
use crate::{Result, plan};

/// The question that one search answers: which layout is best for this array, with these workloads
/// and within these flags?
///
/// It holds only inputs, and does not change during the search. The code that lists, predicts,
/// times and ranks the candidates all takes it as an argument.
pub(super) struct Problem<'a> {
    /// The array, and the conditions under which every candidate is timed: the workloads, the
    /// reading library and the time limit.
    pub(super) setup: TimingSetup<'a>,
    /// The user's settings. A layout flag such as `--codec` narrows the search to its values, and a
    /// flag such as `--max-size` sets a limit.
    pub(super) spec: &'a Spec,
    /// How large this array is compared with the rest of its dataset. `--max-size` and
    /// `--max-objects` limit the whole dataset, so a candidate's size and number of objects must be
    /// scaled up with these figures before they are compared with the limits.
    pub(super) share: DatasetShare,
    /// The candidate that won for a larger array with the same axes. This array must get the same
    /// layout, and only its codec is searched. `None` means that this array gets a full search.
    pub(super) leader: Option<&'a Candidate>,
    /// The formats to search, such as HDF5 and Zarr 3.
    pub(super) formats: &'a [FormatName],
    /// The page sizes that an HDF5 candidate may have, for HDF5's paged file space strategy.
    /// `Some(n)` is a file with pages of `n` bytes, and `None` is a file without pages.
    ///
    /// The list holds the values of `--hdf5-page`, or the page size that was already chosen for
    /// another array of the same file. An empty list means that nothing is prescribed, so the
    /// search picks the page sizes to try.
    pub(super) hdf5_pages: Vec<Option<u64>>,
    /// Whether INPUT's present layout is timed by reading INPUT itself. Otherwise it is timed on a
    /// copy that we write in that layout.
    pub(super) times_input_itself: bool,
    /// Whether INPUT is an AnnData object.
    pub(super) is_anndata: bool,
    /// Whether INPUT is a dataset with named axes, as xarray reads.
    pub(super) has_named_axes: bool,
}

impl Problem<'_> {
    /// Returns the exact layout that `request` means for this array in `format`, which overrides
    /// any format in the request. It follows the same rules as `run` and `apply`, so that a flag
    /// means the same in all three commands.
    ///
    /// A setting that the request leaves out is taken from INPUT's layout, or from the nearest
    /// layout that we can write. Resolving `auto` may ask a Python library what it would choose.
    fn resolve(&self, request: &LayoutRequest, format: FormatName) -> Result<Layout> {
        let facts = self.setup.array.facts();
        // Generated data has no layout yet, so it starts from a dense layout without chunks.
        let starting_layout = plan::stand_in(&facts).unwrap_or(Layout {
            format,
            encoding: Encoding::Dense,
            chunks: None,
            shards: None,
            codec: Codec::default(),
            hdf5_page: None,
        });
        let array = ArrayToLayOut {
            stored_values: self.setup.stored_values,
            ..facts.to_lay_out(starting_layout)
        };
        let request = LayoutRequest {
            format: LayoutFlag::Value(format),
            ..request.clone()
        };
        self.spec
            .layouts
            .resolve(&request, &array, self.spec.reading.environments.first())
    }

    /// Returns the chunk lengths that one value of `--chunks`, such as `auto` or `10x-1`, means for
    /// this array in a dense layout. `None` means a layout without chunks.
    pub(super) fn resolve_chunks(&self, asked: &Shape, format: FormatName) -> Result<Option<Dims>> {
        // zarr-python picks different chunks when it picks the shards too, so `--shards auto` must
        // be part of the request. Otherwise `Keyword` asks for `--shards none`.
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

    /// Returns the codec that one value of `--codec` means in `format`. An `asked` of `None` is
    /// `--codec default`, the format's usual codec.
    pub(super) fn resolve_codec(&self, asked: Option<&Codec>, format: FormatName) -> Result<Codec> {
        let request = LayoutRequest {
            codec: asked.cloned().into(),
            ..LayoutRequest::default()
        };
        Ok(self.resolve(&request, format)?.codec)
    }

    /// Returns a copy of `layout` with the shards that one value of `--shards` means. A `shards` of
    /// `None` is `--shards none`. The chunks are resolved again along with the shards, so that both
    /// fit the array.
    pub(super) fn with_shards(&self, layout: &Layout, shards: Option<&Shape>) -> Result<Layout> {
        let chunks = layout.chunks.as_deref();
        let request = LayoutRequest {
            encoding: Some(layout.encoding),
            chunks: chunks.map(Shape::from).into(),
            // A sparse layout's chunks have one length, which is a number of stored values.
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

    /// Returns what the search makes as small as it can.
    pub(super) fn goal(&self) -> Goal {
        self.spec.goal()
    }

    /// Returns whether the goal is to save bytes or dollars, and not time.
    pub(super) fn is_for_saving(&self) -> bool {
        self.goal() != Goal::Time
    }
}
