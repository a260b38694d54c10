//! Works out the blocks in which each reader goes through a layout, and the reader's overheads.
//!
//! A *block*, or read chunk, is the part of an array that one read call or one Dask task asks for.
//! It need not match the stored chunks.
//!
//! A *reader* is a library whose reading is timed, such as h5py, or our own code, `native`. A
//! *layout* is the way an array is stored: its format, chunks, shards and codec. A reader's
//! *profile* is a rough model of its overheads, by which `tune` predicts times before it measures
//! them.

use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;

use super::kind::{ReaderName, ReaderProfile};
use super::python::libraries::{ANNDATA, H5PY, XARRAY, ZARR_PYTHON};
use super::read_chunks::ReadChunks;

/// The block size that Dask aims at by default. Only estimates use this. When a read is timed, Dask
/// chooses for itself.
pub(crate) const DASK_BLOCK_BYTES: u64 = 128 * MIB;
/// The most that Python loads at once without Dask. It equals `ONE_READ_BYTES` in `blocks.py`.
pub(crate) const ONE_READ_BYTES: u64 = 256 * MIB;
/// The seconds that xarray adds to each read.
const XARRAY_READ_S: f64 = 2e-4;
/// The seconds that Dask's threaded scheduler adds to each block.
const DASK_TASK_S: f64 = 2e-4;

/// Returns a block of up to `bytes` bytes, to estimate how much a library reads at once. The block
/// consists of whole cells of the shape `cell`, such as chunks, and has at least one. It grows
/// along the last axis first, and stays within `shape`.
fn grown_block(cell: &[u64], shape: &[u64], dtype: Dtype, bytes: u64) -> Dims {
    let mut block = Dims::from(cell);
    let cell_bytes = dtype.bytes(volume(cell)).max(1);
    // How many cells still fit.
    let mut room = (bytes / cell_bytes).max(1);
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

    /// Whether the reader reads through Dask with this value of `--read-chunks`. The reader `dask`
    /// always does, and xarray does unless the value is `none`.
    pub(crate) fn uses_dask(&self, read_chunks: Option<&ReadChunks>) -> bool {
        self.is_cluster() || (self.is_xarray() && read_chunks != Some(&ReadChunks::NoDask))
    }

    /// Returns what a value of `--read-chunks` means for this reader on one layout. An axis that
    /// the value does not name gets the length of the layout's default block.
    ///
    /// `auto` applies only to readers that use Dask, and `none` only to xarray. For another reader
    /// this returns `None`, which stands for the reader's default blocks.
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

    /// Returns the shape of the blocks in which this reader reads an array of this shape, clipped
    /// to the array. `read_chunks` is the value of `--read-chunks`, or `None` for the reader's
    /// default. For `auto` the result is an estimate, since Dask chooses for itself.
    pub(crate) fn block(
        &self,
        read_chunks: Option<&ReadChunks>,
        layout: &Layout,
        shape: &[u64],
        dtype: Dtype,
    ) -> Dims {
        let default = if self.is_xarray() && layout.encoding == Encoding::Dense {
            // xarray makes a block of each shard, or else of each chunk.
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
        // A block that grows does so in whole chunks, or in single values if there are no chunks.
        let cell = if layout.chunks.is_some() {
            default.clone()
        } else {
            Dims::from_elem(1, shape.len())
        };
        match read_chunks {
            Some(ReadChunks::Blocks(blocks)) => blocks.clip(shape).unwrap_or(default),
            Some(ReadChunks::Auto) if layout.encoding == Encoding::Dense => {
                grown_block(&cell, shape, dtype, DASK_BLOCK_BYTES)
            }
            Some(ReadChunks::NoDask) => grown_block(&cell, shape, dtype, ONE_READ_BYTES),
            Some(ReadChunks::Auto) | None => default,
        }
    }

    /// Returns the reader's overheads on a format. xarray and anndata have those of the library
    /// that they read through, and xarray adds its own.
    pub(crate) fn profile(
        &self,
        format: FormatName,
        read_chunks: Option<&ReadChunks>,
    ) -> ReaderProfile {
        if !self.is_xarray() && !self.is_anndata() {
            return self.kind.profile;
        }
        let mut profile = match format {
            FormatName::Hdf5 => H5PY.profile,
            _ if format.is_zarr() => ZARR_PYTHON.profile,
            _ => return self.kind.profile,
        };
        if self.is_xarray() {
            let mut added_s = XARRAY_READ_S;
            if self.uses_dask(read_chunks) {
                added_s += DASK_TASK_S;
                profile.block_by_block = false;
            }
            profile.block_s += added_s;
            profile.sharded_block_s += added_s;
        }
        profile
    }
}
