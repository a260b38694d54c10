//! The arrays of a dataset that `tune` does not time, such as coordinates, labels and tables. They
//! keep their layout, with two exceptions. Coordinates get few chunks, since xarray reads them whole
//! each time that it opens the dataset. And arrays get fewer objects if `--max-objects` needs it.
//!
//! An **object** is one file of a store, or one key in a bucket. An array's **extra** objects are
//! those beyond what it would have in one chunk.

use chunkbench_dataset::convention::LogicalArray;
use chunkbench_dataset::layout::{self, ArrayToLayOut, LayoutFlag, LayoutRequest, clip};
use chunkbench_model::dataset::DatasetMeta;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{balanced, grid_shape};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};

use super::rules::{
    COORDINATE_CHUNK_BYTES, FEW_CHUNKS, OTHERS_CHUNK_BYTES, OTHERS_SHARD_BYTES, TEXT_BYTES,
};
use crate::Error;

/// The path of AnnData's copy of its matrix from before normalisation.
pub(super) const RAW: &str = "raw/X";

/// A new layout for an array that was not timed.
#[derive(Clone, Debug)]
pub(super) struct OtherChange {
    pub(super) path: String,
    pub(super) layout: Layout,
    /// Whether `--max-objects` needs the change. Otherwise it only makes opening quicker.
    pub(super) is_for_limit: bool,
}

/// The arrays that are not tuned, as far as their layout or their objects may matter.
#[derive(Default)]
pub(super) struct OtherArrays {
    /// Whether one of them is [`RAW`].
    pub(super) has_raw: bool,
    /// Those that have more than one chunk as Zarr.
    divided: Vec<ArrayOnDisk>,
    /// The whole dataset's objects if each array were one chunk, in Zarr v2 and in Zarr v3.
    least_objects: [u64; 2],
    /// The value of `--max-objects`.
    max_objects: Option<u64>,
}

/// One array that is not tuned.
struct ArrayOnDisk {
    array: LogicalArray,
    /// The same array, as layouts are resolved on it.
    subject: ArrayToLayOut,
}

impl ArrayOnDisk {
    fn new(array: &LogicalArray) -> Self {
        let subject = ArrayToLayOut {
            shape: array.shape.clone(),
            whole_shape: array.shape.clone(),
            axes: array.axes.clone(),
            data_type: array.data_type.clone(),
            stored_values: array.sparse_values(),
            layout: array.layout.clone(),
            has_own_chunks: array.layout.chunks.is_some(),
            growing: Vec::new(),
            is_variable: !array.axes.is_empty(),
            has_checksum: false,
        };
        Self {
            array: array.clone(),
            subject,
        }
    }

    /// Returns the layout that `apply` gives to the array in a format, if it is told nothing else.
    fn layout_in(&self, format: FormatName) -> Layout {
        let request = LayoutRequest {
            format: LayoutFlag::Value(format),
            ..LayoutRequest::default()
        };
        // Only `auto` needs a library, and only a flag's value can be wrong.
        let no_library = |_| Err(Error::invalid("no lengths are left to a library"));
        layout::resolve(&request, &self.subject, &no_library)
            .unwrap_or_else(|_| self.array.layout.clone())
    }

    /// Returns the shape that the array's chunks divide.
    fn stored_shape(&self) -> Dims {
        self.subject.stored_shape(self.array.layout.encoding)
    }

    fn extra_objects(&self, layout: &Layout) -> u64 {
        layout.extra_objects(&self.array.shape, self.subject.stored_values)
    }

    /// Returns a block of about `bytes` uncompressed bytes that is made of whole chunks of `layout`.
    fn block_of_chunks(&self, layout: &Layout, bytes: u64) -> Option<Dims> {
        let chunk = layout.chunks.as_ref()?;
        let value_bytes = self.array.data_type.packed_size().unwrap_or(TEXT_BYTES);
        let chunk_bytes = volume(chunk).saturating_mul(value_bytes).max(1);
        let grid = grid_shape(&self.stored_shape(), chunk);
        let counts = balanced(&grid, (bytes / chunk_bytes).max(1));
        Some(
            counts
                .iter()
                .zip(chunk)
                .map(|(count, length)| count * length)
                .collect(),
        )
    }

    /// Returns `layout` with chunks of about `bytes` uncompressed bytes, and no shards.
    fn with_larger_chunks(&self, layout: &Layout, bytes: u64) -> Layout {
        let larger = Layout {
            chunks: self.block_of_chunks(layout, bytes),
            shards: None,
            ..layout.clone()
        };
        clip(larger, &self.stored_shape())
    }

    /// Returns `layout` in as few objects as is reasonable.
    fn in_few_objects(&self, layout: &Layout) -> Layout {
        if !layout.format.features().shards {
            return self.with_larger_chunks(layout, OTHERS_CHUNK_BYTES);
        }
        Layout {
            shards: self.block_of_chunks(layout, OTHERS_SHARD_BYTES),
            ..layout.clone()
        }
    }

    /// Returns the layout with few chunks, if the array is a coordinate that has many in `layout`.
    fn as_coordinate(&self, layout: &Layout) -> Option<Layout> {
        let chunks = volume(&grid_shape(&self.stored_shape(), layout.chunks.as_ref()?));
        let is_fragmented =
            self.array.is_coordinate && layout.encoding == Encoding::Dense && chunks > FEW_CHUNKS;
        let larger = self.with_larger_chunks(layout, COORDINATE_CHUNK_BYTES);
        (is_fragmented && larger.chunks != layout.chunks).then_some(larger)
    }
}

impl OtherArrays {
    /// Takes note of `arrays`, which are those of `dataset` that are not tuned.
    pub(super) fn new<'a>(
        dataset: &DatasetMeta,
        arrays: impl Iterator<Item = &'a LogicalArray>,
        max_objects: Option<u64>,
    ) -> Self {
        let mut others = Self {
            least_objects: [FormatName::Zarr2, FormatName::Zarr3]
                .map(|format| dataset.least_objects_as(format)),
            max_objects,
            ..Self::default()
        };
        for array in arrays.filter(|array| volume(&array.shape) > 1) {
            others.has_raw |= array.path == RAW;
            let array = ArrayOnDisk::new(array);
            if array.extra_objects(&array.layout_in(FormatName::Zarr2)) > 0 {
                others.divided.push(array);
            }
        }
        others
    }

    /// Returns the new layouts of these arrays if the dataset is written in `format`, and the
    /// dataset's objects with those layouts and with each tuned array in one chunk.
    fn plan(&self, format: FormatName) -> (Vec<OtherChange>, u64) {
        let least = self.least_objects[usize::from(format != FormatName::Zarr2)];
        let mut arrays: Vec<(&ArrayOnDisk, Layout)> = self
            .divided
            .iter()
            .map(|array| (array, array.layout_in(format)))
            .collect();
        arrays.sort_by_key(|(array, layout)| std::cmp::Reverse(array.extra_objects(layout)));
        let mut extra = arrays
            .iter()
            .map(|(array, layout)| array.extra_objects(layout))
            .fold(0, u64::saturating_add);
        // At least half of what the limit leaves is kept for the tuned arrays.
        let most_extra = self
            .max_objects
            .map_or(u64::MAX, |most| most.saturating_sub(least) / 2);

        let mut changes = Vec::new();
        for (array, old) in arrays {
            let is_for_limit = extra > most_extra && array.extra_objects(&old) > 0;
            let layout = match array.as_coordinate(&old) {
                _ if array.array.private_to.is_some() => continue,
                Some(layout) => layout,
                None if is_for_limit => array.in_few_objects(&old),
                None => continue,
            };
            let saved = array
                .extra_objects(&old)
                .saturating_sub(array.extra_objects(&layout));
            if is_for_limit && saved == 0 {
                continue;
            }
            extra -= saved;
            changes.push(OtherChange {
                path: array.array.path.clone(),
                layout,
                is_for_limit,
            });
        }
        (changes, least.saturating_add(extra))
    }

    /// Returns the new layouts of these arrays, if the dataset is written in `format`.
    pub(super) fn changes(&self, format: FormatName) -> Vec<OtherChange> {
        self.plan(format).0
    }

    /// Returns the objects of the whole dataset in `format`, after [`Self::changes`], if each tuned
    /// array were one chunk.
    pub(super) fn objects(&self, format: FormatName) -> u64 {
        self.plan(format).1
    }
}
