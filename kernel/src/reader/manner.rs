//! How a reader goes through one layout: in which blocks, and at about what cost.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;

use super::kind::{Habits, ReaderName};
use super::python::libraries::{ANNDATA, H5PY, XARRAY, ZARR_PYTHON};
use super::read_chunks::ReadChunks;

/// The size that Dask aims at, unless it is configured otherwise. It only serves estimates: the worker asks Dask.
pub(crate) const DASK_BLOCK_BYTES: u64 = 128 * MIB;
/// The most that is loaded at once without Dask. It is `ONE_READ_BYTES` in `blocks.py`.
pub(crate) const ONE_READ_BYTES: u64 = 256 * MIB;
/// Seconds that xarray adds to a read, and that Dask's threads add to a block.
const XARRAY_READ_S: f64 = 2e-4;
const DASK_TASK_S: f64 = 2e-4;

/// A block of up to `bytes` that is made of whole cells, grown from the last axis on.
fn gathered(cell: &[u64], shape: &[u64], dtype: Dtype, bytes: u64) -> Dims {
    let (mut block, mut room) = (
        Dims::from(cell),
        (bytes / dtype.bytes(volume(cell)).max(1)).max(1),
    );
    for (axis, cells) in grid_shape(shape, cell).into_iter().enumerate().rev() {
        block[axis] = (cell[axis] * cells.min(room)).min(shape[axis]);
        room = (room / cells.max(1)).max(1);
    }
    block
}

impl ReaderName {
    pub(crate) fn is_xarray(&self) -> bool {
        self.kind.name == XARRAY.name
    }

    pub(crate) fn is_anndata(&self) -> bool {
        self.kind.name == ANNDATA.name
    }

    /// Whether Dask cuts every read into blocks.
    pub(crate) fn uses_dask(&self, read_chunks: Option<&ReadChunks>) -> bool {
        self.is_cluster() || (self.is_xarray() && read_chunks != Some(&ReadChunks::NoDask))
    }

    /// What read chunks mean to it on one layout. An axis that they do not name is read as it is by
    /// default, and so is everything where it has no such choice as `auto` or `none`.
    pub(crate) fn read_chunks_on(
        &self,
        asked: &ReadChunks,
        layout: &Layout,
        shape: &[u64],
    ) -> Option<ReadChunks> {
        match asked {
            ReadChunks::Blocks(blocks) => Some(ReadChunks::Blocks(
                blocks.or_unnamed(&layout.default_block(shape)),
            )),
            ReadChunks::Auto => self.uses_dask(None).then_some(ReadChunks::Auto),
            ReadChunks::NoDask => self.is_xarray().then_some(ReadChunks::NoDask),
        }
    }

    /// Read chunks as lengths, clipped to the array. For `auto` they are an estimate.
    pub(crate) fn block(
        &self,
        read_chunks: Option<&ReadChunks>,
        layout: &Layout,
        shape: &[u64],
        dtype: Dtype,
    ) -> Dims {
        let default = if self.is_xarray() && layout.encoding == Encoding::Dense {
            let stored = layout
                .shards
                .as_deref()
                .or(layout.chunks.as_deref())
                .unwrap_or(shape);
            stored
                .iter()
                .zip(shape)
                .map(|(&length, &edge)| length.min(edge))
                .collect()
        } else {
            layout.default_block(shape)
        };
        let cell = if layout.chunks.is_some() {
            default.clone()
        } else {
            Dims::from_elem(1, shape.len())
        };
        match read_chunks {
            Some(ReadChunks::Blocks(blocks)) => blocks.clip(shape).unwrap_or(default),
            Some(ReadChunks::Auto) if layout.encoding == Encoding::Dense => {
                gathered(&cell, shape, dtype, DASK_BLOCK_BYTES)
            }
            Some(ReadChunks::NoDask) => gathered(&cell, shape, dtype, ONE_READ_BYTES),
            Some(ReadChunks::Auto) | None => default,
        }
    }

    /// xarray and AnnData have the habits of the library under them.
    pub(crate) fn habits(&self, format: FormatName, read_chunks: Option<&ReadChunks>) -> Habits {
        let under = if format == FormatName::Hdf5 {
            H5PY.habits
        } else {
            ZARR_PYTHON.habits
        };
        let with = |seconds: f64| Habits {
            block_s: under.block_s + seconds,
            sharded_block_s: under.sharded_block_s + seconds,
            ..under
        };
        match (self.is_xarray(), self.uses_dask(read_chunks)) {
            (true, true) => Habits {
                block_by_block: false,
                ..with(XARRAY_READ_S + DASK_TASK_S)
            },
            (true, false) => with(XARRAY_READ_S),
            _ if self.is_anndata() => under,
            _ => self.kind.habits,
        }
    }
}
