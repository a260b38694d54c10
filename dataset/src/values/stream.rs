//! Reads a dense array in other boxes than its own chunks, with bounded memory. Where that would
//! decode the same chunks too often, the values are first spilled to temporary storage (scratch).
//!
//! A *box* is a range of indices along each axis, and a *block* is a box that is in memory at once.
//! The *old* chunks are the source's own.
//!
//! The *source* is the reader of the array. A plan has one pass if each block to be written is read
//! straight from the source. With two passes, the first copies the source to scratch, and the
//! second reads the blocks from there. A *slab* is a box with its values in plain C order.

use std::ops::Range;

use chunkbench_model::grid::{Region, Selection, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::parallel;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::DenseSource;
use super::block::ValueBlock;
use super::passes::{Passes, USUAL_BLOCK_BYTES};
use super::slab::{SLAB_CHUNKS, Slab};
use super::spill::{ScratchPlace, Spill};
use super::tiling::{grow, pieces};
use crate::Result;

/// How many times over [`scattered`] may read its source. If it would read more, it copies the
/// values to a temporary file first.
const MAX_PASSES: u64 = 3;

/// Reads a source in the blocks that a plan of [`Passes`] gives. Later blocks are read while the
/// caller works on one.
pub(crate) struct BlockStream<'a> {
    source: &'a dyn DenseSource,
    passes: &'a Passes,
    /// Whether a box holds anything that is to be written.
    is_wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
    /// The scratch copy, if the plan has two passes.
    spill: Option<Spill<'a>>,
    /// The most blocks in memory at once.
    lanes: usize,
    /// The blocks that are not in use, whose memory is used again.
    spare_blocks: Mutex<Vec<ValueBlock>>,
    workspace: &'a Workspace,
}

impl<'a> BlockStream<'a> {
    /// Prepares the reading, with up to `lanes` blocks in memory. If the plan needs scratch, it
    /// goes to `shared_scratch`, which other machines can reach too. Without that, it goes to a
    /// temporary file.
    pub(crate) fn new(
        source: &'a dyn DenseSource,
        passes: &'a Passes,
        is_wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
        shared_scratch: Option<ScratchPlace>,
        lanes: usize,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let mut spill = None;
        if let Some(read) = &passes.spill {
            let medium = match shared_scratch {
                Some(medium) => medium,
                None => ScratchPlace::File(workspace.temporary()?),
            };
            spill = Some(Spill::new(
                medium,
                source.shape(),
                &read.size,
                &passes.write.size,
                workspace,
            ));
        }
        Ok(Self {
            source,
            passes,
            is_wanted,
            spill,
            lanes,
            spare_blocks: Mutex::default(),
            workspace,
        })
    }

    /// Fills a block for each box with `fill`, and calls `visit` with the blocks in order.
    fn each_filled(
        &self,
        regions: impl Iterator<Item = Region>,
        fill: impl Fn(&Region, &mut ValueBlock) -> Result<()> + Sync,
        mut visit: impl FnMut(&ValueBlock) -> Result<()>,
    ) -> Result<()> {
        let new_block = || ValueBlock::with_room(self.passes.most_values(), self.source.dtype());
        let make = |region: Region| {
            self.workspace.stop.check()?;
            let mut block = self.spare_blocks.lock().pop().unwrap_or_else(new_block);
            fill(&region, &mut block)?;
            Ok(block)
        };
        parallel::ahead(self.lanes, regions, make, |block| {
            visit(&block)?;
            self.spare_blocks.lock().push(block);
            Ok(())
        })
    }

    /// Runs the first pass, which copies the blocks of old chunks with these `numbers` to scratch.
    /// It does nothing if the plan has one pass. `on_read` gets each box with its values in C order.
    ///
    /// `first_to_write` is the number of the first block that is still to be written. Values that
    /// only earlier blocks need are skipped.
    pub(crate) fn fill_scratch(
        &self,
        numbers: Range<u64>,
        first_to_write: u64,
        on_read: &mut impl FnMut(&[Range<u64>], &[u8]),
    ) -> Result<()> {
        let (Some(spill), Some(read)) = (&self.spill, &self.passes.spill) else {
            return Ok(());
        };
        let write = &self.passes.write;
        let is_needed =
            |piece: &Region| write.number_of(piece) >= first_to_write && (self.is_wanted)(piece);
        let needed_in = |region: &Region| pieces(region, &write.size).filter(is_needed);
        let regions = numbers
            .filter_map(|number| read.region(number))
            .filter(|region| needed_in(region).next().is_some());
        self.each_filled(
            regions,
            |region, block| block.read(self.source, region, self.workspace),
            |block| {
                block.each_tile(on_read);
                spill.put(block, needed_in(&block.region))
            },
        )
    }

    /// Calls `visit` with each block to be written that has one of these `numbers`, and holds
    /// something that is wanted. Scratch must be filled first.
    pub(crate) fn each_block(
        &self,
        numbers: Range<u64>,
        visit: impl FnMut(&ValueBlock) -> Result<()>,
    ) -> Result<()> {
        let regions = numbers
            .filter_map(|number| self.passes.write.region(number))
            .filter(|region| (self.is_wanted)(region));
        let fill = |region: &Region, block: &mut ValueBlock| match &self.spill {
            Some(spill) => spill.get(region, block, &|piece| (self.is_wanted)(piece)),
            None => block.read(self.source, region, self.workspace),
        };
        self.each_filled(regions, fill, visit)
    }
}

/// Reads some chunks of a new layout from anywhere in the source. `regions` are their boxes, and
/// `chunk` is their shape. `visit` gets their values in the same order, a few chunks at a time.
///
/// A benchmark uses this to write only the chunks that it will read. If reading each region by
/// itself would decode the source more than [`MAX_PASSES`] times over, the wanted values are first
/// copied to a temporary file, in one pass over the source.
pub fn scattered(
    source: &dyn DenseSource,
    regions: &[Region],
    chunk: &[u64],
    workspace: &Workspace,
    visit: &mut dyn FnMut(Vec<Slab>) -> Result<()>,
) -> Result<()> {
    let shape = source.shape();
    let dtype = source.dtype();
    // The read unit is the smallest box that the source can read, usually one of its own chunks.
    let unit = source.read_unit();
    let count_units = |region: &Region| Selection::from(&region[..]).cell_count(&unit);
    // How many read units are decoded if each region is read by itself.
    let units_if_direct = regions.iter().fold(0, |sum: u64, region| {
        sum.saturating_add(count_units(region))
    });
    let mut spilled = None;
    let mut block = ValueBlock::with_room(0, dtype);
    if units_if_direct > MAX_PASSES.saturating_mul(count_units(&whole(shape))) {
        let block_values = USUAL_BLOCK_BYTES / dtype.size() as u64;
        let must_divide = false;
        let block_shape: Dims = grow(&unit, shape, shape, block_values, must_divide);
        let medium = ScratchPlace::File(workspace.temporary()?);
        let spill = Spill::new(medium, shape, &block_shape, chunk, workspace);
        for block_region in pieces(&whole(shape), &block_shape) {
            workspace.stop.check()?;
            let overlaps: Vec<Region> = regions
                .iter()
                .filter_map(|region| overlap(region, &block_region))
                .collect();
            if !overlaps.is_empty() {
                block.read(source, &block_region, workspace)?;
                spill.put(&block, overlaps.into_iter())?;
            }
        }
        spilled = Some(spill);
    }
    // A batch has as many chunks as fill a quarter of a usual block.
    let per_batch = (USUAL_BLOCK_BYTES / 4 / dtype.bytes(volume(chunk))).clamp(1, SLAB_CHUNKS);
    for batch in regions.chunks(per_batch as usize) {
        let read_slab = |region: &Region| {
            workspace.stop.check()?;
            let mut slab = Slab::new(region.clone(), dtype);
            match &spilled {
                Some(spill) => {
                    spill.get(region, &mut block, &|_| true)?;
                    block.copy_out(region, &mut slab.bytes);
                }
                None => source.read(region, &mut slab.bytes)?,
            }
            slab.bytes = slab.bytes.shrunk_to_fit();
            Ok(slab)
        };
        let slabs = batch.iter().map(read_slab).collect::<Result<_>>()?;
        visit(slabs)?;
    }
    Ok(())
}
