//! Spills an array to temporary storage (scratch), so that it can be read in blocks of one shape
//! and written in blocks of another.
//!
//! A *block* is a box of values that is in memory at once. Each block that was read is stored as
//! *pieces*, which are its overlaps with the blocks to be written. A piece's offset is computed, so
//! no index of the pieces is kept.
//!
//! A *box* is a range of indices along each axis. In scratch, the blocks lie in C order, the pieces
//! of a block lie in C order, and so do the values of a piece. So each piece can be read back as
//! one range of bytes. The *source* is the reader of the original array.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, cell_region, extent, overlap, whole};
use chunkbench_model::shape::{Dims, join};
use chunkbench_model::units::KIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::store::{ByteSpan, Store, child};
use chunkbench_storage::workspace::Workspace;
use rayon::iter::{
    IndexedParallelIterator, IntoParallelIterator, ParallelBridge, ParallelIterator,
};
use rayon::slice::ParallelSliceMut;

use super::block::ValueBlock;
use super::tiling::{cells_in, grow, pieces, values_before};
use crate::{Error, ErrorKind, Result};

/// Values go to a file in runs of this size, which stay in a core's cache on their way.
const RUN_BYTES: u64 = if cfg!(test) { 32 } else { 512 * KIB };
/// The most bytes that one read of scratch asks for.
const REQUEST_BYTES: usize = if cfg!(test) { 48 } else { 4 << 20 };

/// Where scratch data lies.
pub(crate) enum ScratchPlace {
    /// A file with no name, which vanishes even if the process is killed.
    File(File),
    /// A store that several machines reach, and a prefix in it. Each block that was read is one
    /// object.
    Objects(Arc<dyn Store>, String),
}

/// The scratch copy of one array.
pub(crate) struct Spill<'a> {
    /// The file or the store that holds the copy.
    medium: ScratchPlace,
    /// The box of the whole array.
    array: Region,
    /// The shape of the blocks that are read from the source.
    read_shape: Dims,
    /// The shape of the blocks that are to be written.
    write_shape: Dims,
    workspace: &'a Workspace,
}

impl<'a> Spill<'a> {
    /// Prepares an empty scratch copy of an array of this `shape`.
    pub(super) fn new(
        medium: ScratchPlace,
        shape: &[u64],
        read_shape: &[u64],
        write_shape: &[u64],
        workspace: &'a Workspace,
    ) -> Self {
        Self {
            medium,
            array: whole(shape),
            read_shape: read_shape.into(),
            write_shape: write_shape.into(),
            workspace,
        }
    }

    /// Cuts a piece of a block into runs of values in C order. Each comes with its byte offset in
    /// the stored block.
    fn runs(
        block: &Region,
        piece: Region,
        dtype: Dtype,
    ) -> impl Iterator<Item = (Region, u64)> + use<> {
        let lengths = extent(&piece);
        let before = values_before(block, &piece);
        let single = Dims::from_elem(1, lengths.len());
        let run_values = RUN_BYTES / dtype.size() as u64;
        let must_divide = false;
        let run_shape = grow(&single, &lengths, &lengths, run_values, must_divide);
        pieces(&whole(&lengths), &run_shape).map(move |run| {
            let run: Region = run
                .iter()
                .zip(&piece)
                .map(|(run, piece)| piece.start + run.start..piece.start + run.end)
                .collect();
            let offset = dtype.bytes(before + values_before(&piece, &run));
            (run, offset)
        })
    }

    /// Writes a block that was read from the source to scratch. `wanted` lists the pieces that will
    /// be read back. A file gets only those, and has holes in place of the others. An object gets
    /// every piece.
    pub(super) fn put(
        &self,
        block: &ValueBlock,
        wanted: impl Iterator<Item = Region> + Send,
    ) -> Result<()> {
        let ValueBlock { region, dtype, .. } = block;
        let workspace = self.workspace;
        match &self.medium {
            ScratchPlace::File(file) => {
                let start = dtype.bytes(values_before(&self.array, region));
                let write_run = |(run, offset)| {
                    workspace.stop.check()?;
                    file.write_all_at(&block.slab(run).bytes, start + offset)
                        .map_err(|error| workspace.temporary_file_error(&error))
                };
                let runs = wanted.flat_map(|piece| Self::runs(region, piece, *dtype));
                workspace
                    .pool
                    .install(|| runs.par_bridge().try_for_each(write_run))
            }
            // An object has no holes, so it gets every piece.
            ScratchPlace::Objects(store, prefix) => {
                let mut upload = store.create(&key(prefix, region))?;
                let runs = pieces(region, &self.write_shape)
                    .flat_map(|piece| Self::runs(region, piece, *dtype));
                for (run, _) in runs {
                    workspace.stop.check()?;
                    upload.append(&block.slab(run).bytes)?;
                }
                upload.finish()
            }
        }
    }

    /// Reads the box `region` from scratch into `block`. `was_put` says whether a piece was stored.
    /// Other pieces are skipped, so `block` holds stale bytes there.
    pub(super) fn get(
        &self,
        region: &[Range<u64>],
        block: &mut ValueBlock,
        was_put: &(dyn Fn(&Region) -> bool + Sync),
    ) -> Result<()> {
        let dtype = block.dtype;
        let fill = |(piece, memory): (Region, &mut [u8])| {
            // The box of the stored block that holds this piece.
            let stored_block = cells_in(&piece, &self.read_shape)
                .find_map(|cell| overlap(&cell_region(&cell, &self.read_shape), &self.array));
            let Some(stored_block) = stored_block.filter(|_| was_put(&piece)) else {
                return Ok(());
            };
            let start = dtype.bytes(values_before(&stored_block, &piece));
            memory
                .par_chunks_mut(REQUEST_BYTES)
                .enumerate()
                .try_for_each(|(place, out)| {
                    self.workspace.stop.check()?;
                    self.read_at(
                        &stored_block,
                        dtype,
                        start + (place * REQUEST_BYTES) as u64,
                        out,
                    )
                })
        };
        let pieces = block.reset(region, &self.read_shape);
        self.workspace
            .pool
            .install(|| pieces.into_par_iter().try_for_each(fill))
    }

    /// Fills `out` from the byte offset `offset` of the stored block whose box is `stored_block`.
    fn read_at(
        &self,
        stored_block: &Region,
        dtype: Dtype,
        offset: u64,
        out: &mut [u8],
    ) -> Result<()> {
        match &self.medium {
            ScratchPlace::File(file) => {
                let start = dtype.bytes(values_before(&self.array, stored_block));
                file.read_exact_at(out, start + offset)
                    .map_err(|error| self.workspace.temporary_file_error(&error))
            }
            ScratchPlace::Objects(store, prefix) => {
                let key = key(prefix, stored_block);
                let mut bytes = Buffer::default();
                store.read(
                    &key,
                    &ByteSpan::Range(offset..offset + out.len() as u64),
                    &mut bytes,
                )?;
                if bytes.len() != out.len() {
                    let cause = format!(
                        "the scratch object {} is gone or cut short",
                        store.location(&key)
                    );
                    let fix =
                        "remove the unfinished OUTPUT with `chunkbench clean`, and start again";
                    return Err(Error::new(ErrorKind::Store, cause).with_fix(fix));
                }
                out.copy_from_slice(&bytes);
                Ok(())
            }
        }
    }
}

/// Returns the key of a block's object, which is named after the coordinates at which the block
/// starts.
fn key(prefix: &str, block: &Region) -> String {
    let corner: Dims = block.iter().map(|range| range.start).collect();
    child(prefix, &join(&corner))
}
