//! Reads a dense array in other boxes than its own chunks, with bounded memory. Where that would
//! decode the same chunks too often, the values are first spilled to temporary storage (scratch).

use std::ops::Range;

use chunkbench_model::grid::{Region, Selection, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::workspace::Workspace;

use super::DenseSource;
use super::block::Block;
use super::passes::{Passes, USUAL_BLOCK_BYTES};
use super::slab::{SLAB_CHUNKS, Slab};
use super::spill::{Medium, Spill};
use super::tiling::{grow, pieces};
use crate::Result;

/// Scattered chunks that would read a source more than this many times over go through a temporary
/// file.
const MAX_PASSES: u64 = 3;

/// A callback that takes a box and its values in C order, just after they were read from the
/// source.
pub(crate) type OnRead<'a> = &'a mut dyn FnMut(&[Range<u64>], &[u8]);

/// Reads a source in the blocks that a plan of [`Passes`] gives.
pub(crate) struct BlockStream<'a> {
    source: &'a dyn DenseSource,
    passes: &'a Passes,
    /// Whether a box holds anything that is to be written.
    wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
    /// The scratch copy, if the plan has two passes.
    spill: Option<Spill<'a>>,
    /// The memory that every block is read into.
    block: Block,
    workspace: &'a Workspace,
}

impl<'a> BlockStream<'a> {
    /// Prepares the reading. If the plan needs scratch, that goes to `shared`, or else to a
    /// temporary file.
    pub(crate) fn new(
        source: &'a dyn DenseSource,
        passes: &'a Passes,
        wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
        shared: Option<Medium>,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let mut spill = None;
        let mut most = passes.write.most_values();
        if let Some(read) = &passes.spill {
            let medium = match shared {
                Some(medium) => medium,
                None => Medium::File(workspace.temporary()?),
            };
            spill = Some(Spill::new(
                medium,
                source.shape(),
                &read.size,
                &passes.write.size,
                workspace,
            ));
            most = most.max(read.most_values());
        }
        Ok(Self {
            source,
            passes,
            wanted,
            spill,
            block: Block::with_room(most, source.dtype()),
            workspace,
        })
    }

    /// The first pass: reads the blocks of old chunks with these `numbers` into scratch. It keeps
    /// only what the blocks to be written from number `first` on need. Without scratch, it does
    /// nothing.
    pub(crate) fn fill_scratch(
        &mut self,
        numbers: Range<u64>,
        first: u64,
        on_read: OnRead,
    ) -> Result<()> {
        let (Some(spill), Some(read)) = (&self.spill, &self.passes.spill) else {
            return Ok(());
        };
        let write = &self.passes.write;
        let is_needed = |piece: &Region| write.number_of(piece) >= first && (self.wanted)(piece);
        for region in numbers.filter_map(|number| read.region(number)) {
            self.workspace.stop.check()?;
            let mut needed = pieces(&region, &write.size).filter(is_needed).peekable();
            if needed.peek().is_some() {
                self.block
                    .read(self.source, &region, self.workspace, on_read)?;
                spill.put(&self.block, needed)?;
            }
        }
        Ok(())
    }

    /// Reads the block to be written with this `number`. `None` if it holds nothing that is wanted.
    /// Scratch must be filled first.
    pub(crate) fn block(&mut self, number: u64, on_read: OnRead) -> Result<Option<&Block>> {
        self.workspace.stop.check()?;
        let Some(region) = self
            .passes
            .write
            .region(number)
            .filter(|region| (self.wanted)(region))
        else {
            return Ok(None);
        };
        match &self.spill {
            Some(spill) => spill.get(&region, &mut self.block, &|piece| (self.wanted)(piece))?,
            None => self
                .block
                .read(self.source, &region, self.workspace, on_read)?,
        }
        Ok(Some(&self.block))
    }
}

/// Reads `regions`, which are scattered chunks of the shape `chunk`, in their order. Calls `visit`
/// with a few at a time.
pub fn scattered(
    source: &dyn DenseSource,
    regions: &[Region],
    chunk: &[u64],
    workspace: &Workspace,
    visit: &mut dyn FnMut(Vec<Slab>) -> Result<()>,
) -> Result<()> {
    let shape = source.shape();
    let dtype = source.dtype();
    let grain = source.grain();
    let cells = |region: &Region| Selection::from(&region[..]).cell_count(&grain);
    let read_directly = regions
        .iter()
        .fold(0, |sum: u64, region| sum.saturating_add(cells(region)));
    let mut spilled = None;
    let mut block = Block::with_room(0, dtype);
    if read_directly > MAX_PASSES.saturating_mul(cells(&whole(shape))) {
        let block_values = USUAL_BLOCK_BYTES / dtype.size() as u64;
        let read: Dims = grow(&grain, shape, shape, block_values, false);
        let medium = Medium::File(workspace.temporary()?);
        let spill = spilled.insert(Spill::new(medium, shape, &read, chunk, workspace));
        for own in pieces(&whole(shape), &read) {
            workspace.stop.check()?;
            let shared: Vec<Region> = regions
                .iter()
                .filter_map(|region| overlap(region, &own))
                .collect();
            if !shared.is_empty() {
                block.read(source, &own, workspace, &mut |_, _| {})?;
                spill.put(&block, shared.into_iter())?;
            }
        }
    }
    let per_batch = (USUAL_BLOCK_BYTES / 4 / dtype.bytes(volume(chunk))).clamp(1, SLAB_CHUNKS);
    for batch in regions.chunks(per_batch as usize) {
        let read = |region: &Region| {
            workspace.stop.check()?;
            let mut slab = Slab::new(region.clone(), dtype);
            match &spilled {
                Some(spill) => {
                    spill.get(region, &mut block, &|_| true)?;
                    block.copy_out(region, &mut slab.bytes);
                }
                None => source.read(region, &mut slab.bytes)?,
            }
            slab.bytes = slab.bytes.fitted();
            Ok(slab)
        };
        visit(batch.iter().map(read).collect::<Result<_>>()?)?;
    }
    Ok(())
}
