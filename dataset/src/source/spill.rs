//! An array on its way through scratch.
//!
//! Each block that was read is stored as the pieces that the blocks to be written need. Where a piece
//! lies follows by arithmetic, so nothing grows with their number.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, cell_region, extent, overlap, whole};
use chunkbench_model::shape::{Dims, join};
use chunkbench_model::units::KIB;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::store::{Span, Store, child};
use chunkbench_storage::workspace::Workspace;
use rayon::iter::{
    IndexedParallelIterator, IntoParallelIterator, ParallelBridge, ParallelIterator,
};
use rayon::slice::ParallelSliceMut;

use super::block::Block;
use super::passes::{cells_in, grow, pieces, values_before};
use crate::{Error, ErrorKind, Result};

/// Values go to a file in runs of this size, which stay in a core's cache on their way.
const RUN_BYTES: u64 = if cfg!(test) { 32 } else { 512 * KIB };
/// The most that one request brings back from a store.
const REQUEST_BYTES: usize = if cfg!(test) { 48 } else { 4 << 20 };

/// Where scratch data lies.
pub(crate) enum Medium {
    /// In a file with no name, which vanishes even if we are killed.
    File(File),
    /// Under a prefix of a store that several machines reach, in one object for each block that was read.
    Objects(Arc<dyn Store>, String),
}

pub(crate) struct Spill<'a> {
    medium: Medium,
    array: Region,
    /// The sizes of the blocks that are read and written.
    read: Dims,
    write: Dims,
    workspace: &'a Workspace,
}

impl<'a> Spill<'a> {
    pub(super) fn new(
        medium: Medium,
        shape: &[u64],
        read: &[u64],
        write: &[u64],
        workspace: &'a Workspace,
    ) -> Self {
        Self {
            medium,
            array: whole(shape),
            read: read.into(),
            write: write.into(),
            workspace,
        }
    }

    /// A piece as runs of values in C order, each with the bytes that come before it in its block.
    fn runs(
        block: &Region,
        piece: Region,
        dtype: Dtype,
    ) -> impl Iterator<Item = (Region, u64)> + use<> {
        let (lengths, before) = (extent(&piece), values_before(block, &piece));
        let run = grow(
            &Dims::from_elem(1, lengths.len()),
            &lengths,
            &lengths,
            RUN_BYTES / dtype.size() as u64,
            false,
        );
        pieces(&whole(&lengths), &run).map(move |run| {
            let run: Region = run
                .iter()
                .zip(&piece)
                .map(|(run, piece)| piece.start + run.start..piece.start + run.end)
                .collect();
            let at = dtype.bytes(before + values_before(&piece, &run));
            (run, at)
        })
    }

    /// Stores a block that was read. Only the `wanted` ones of its pieces can be read again.
    pub(super) fn put(
        &self,
        block: &Block,
        wanted: impl Iterator<Item = Region> + Send,
    ) -> Result<()> {
        let (Block { region, dtype, .. }, workspace) = (block, self.workspace);
        match &self.medium {
            Medium::File(file) => {
                let start = dtype.bytes(values_before(&self.array, region));
                let store = |(run, at)| {
                    workspace.stop.check()?;
                    file.write_all_at(&block.slab(run).bytes, start + at)
                        .map_err(|error| workspace.error(&error))
                };
                let runs = wanted.flat_map(|piece| Self::runs(region, piece, *dtype));
                workspace
                    .pool
                    .install(|| runs.par_bridge().try_for_each(store))
            }
            // An object has no holes, so it gets every piece.
            Medium::Objects(store, prefix) => {
                let mut upload = store.create(&key(prefix, region))?;
                for (run, _) in
                    pieces(region, &self.write).flat_map(|piece| Self::runs(region, piece, *dtype))
                {
                    workspace.stop.check()?;
                    upload.append(&block.slab(run).bytes)?;
                }
                upload.finish()
            }
        }
    }

    /// Reads a block that is to be written. A piece for which `was_put` is false is skipped, and holds stale bytes.
    pub(super) fn get(
        &self,
        region: &[Range<u64>],
        block: &mut Block,
        was_put: &(dyn Fn(&Region) -> bool + Sync),
    ) -> Result<()> {
        let dtype = block.dtype;
        let fill = |(piece, memory): (Region, &mut [u8])| {
            let holder = cells_in(&piece, &self.read)
                .find_map(|cell| overlap(&cell_region(&cell, &self.read), &self.array));
            let Some(holder) = holder.filter(|_| was_put(&piece)) else {
                return Ok(());
            };
            let start = dtype.bytes(values_before(&holder, &piece));
            memory
                .par_chunks_mut(REQUEST_BYTES)
                .enumerate()
                .try_for_each(|(place, out)| {
                    self.workspace.stop.check()?;
                    self.read_at(&holder, dtype, start + (place * REQUEST_BYTES) as u64, out)
                })
        };
        let pieces = block.reset(region, &self.read);
        self.workspace
            .pool
            .install(|| pieces.into_par_iter().try_for_each(fill))
    }

    /// Reads bytes of the block that was read as `holder`.
    fn read_at(&self, holder: &Region, dtype: Dtype, at: u64, out: &mut [u8]) -> Result<()> {
        match &self.medium {
            Medium::File(file) => {
                let start = dtype.bytes(values_before(&self.array, holder));
                file.read_exact_at(out, start + at)
                    .map_err(|error| self.workspace.error(&error))
            }
            Medium::Objects(store, prefix) => {
                let (key, mut bytes) = (key(prefix, holder), Buffer::default());
                store.read(&key, &Span::Range(at..at + out.len() as u64), &mut bytes)?;
                if bytes.len() != out.len() {
                    return Err(Error::new(
                        ErrorKind::Store,
                        format!(
                            "the scratch object {} is gone or cut short",
                            store.location(&key)
                        ),
                    )
                    .with_fix(
                        "remove the unfinished OUTPUT with `chunkbench clean`, and start again",
                    ));
                }
                out.copy_from_slice(&bytes);
                Ok(())
            }
        }
    }
}

/// An object is named after the first coordinates of its block.
fn key(prefix: &str, block: &Region) -> String {
    child(
        prefix,
        &join(&block.iter().map(|range| range.start).collect::<Dims>()),
    )
}
