//! Reading a dense source in other boxes than its own chunks, with bounded memory.

use std::ops::Range;

use chunkbench_model::grid::{Region, Selection, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::workspace::Workspace;

use super::DenseSource;
use super::block::Block;
use super::passes::{Blocks, Passes, USUAL_BLOCK_BYTES, grow, pieces};
use super::slab::{SLAB_CHUNKS, Slab};
use super::spill::{Medium, Spill};
use crate::Result;

/// Scattered chunks that would read a source more than this many times over go through a temporary file.
const MAX_PASSES: u64 = 3;

/// Takes a box of values in C order, just after it was read from the source.
pub(crate) type OnRead<'a> = &'a mut dyn FnMut(&[Range<u64>], &[u8]);

/// A source in the blocks of a plan.
pub(crate) struct BlockStream<'a> {
    source: &'a dyn DenseSource,
    passes: &'a Passes,
    /// Whether a box holds anything that is to be written.
    wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
    spill: Option<Spill<'a>>,
    block: Block,
    workspace: &'a Workspace,
}

impl<'a> BlockStream<'a> {
    /// If the plan needs scratch, that goes to `shared`, or else to a temporary file.
    pub(crate) fn new(
        source: &'a dyn DenseSource,
        passes: &'a Passes,
        wanted: &'a (dyn Fn(&[Range<u64>]) -> bool + Sync),
        shared: Option<Medium>,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let spill = |read: &Blocks| {
            let medium = shared.map_or_else(|| workspace.temporary().map(Medium::File), Ok)?;
            Ok(Spill::new(
                medium,
                source.shape(),
                &read.size,
                &passes.write.size,
                workspace,
            ))
        };
        let spill = passes.spill.as_ref().map(spill).transpose()?;
        let most = passes
            .spill
            .iter()
            .chain([&passes.write])
            .map(Blocks::most_values)
            .max()
            .unwrap_or(0);
        Ok(Self {
            source,
            passes,
            wanted,
            spill,
            block: Block::with_room(most, source.dtype()),
            workspace,
        })
    }

    /// Reads these of the plan's blocks of old chunks into scratch, for the blocks to be written from `first` on.
    pub(crate) fn fill_scratch(
        &mut self,
        numbers: Range<u64>,
        first: u64,
        on_read: OnRead,
    ) -> Result<()> {
        let (
            Some(spill),
            Passes {
                spill: Some(read),
                write,
                ..
            },
        ) = (&self.spill, self.passes)
        else {
            return Ok(());
        };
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

    /// One of the blocks to be written, unless it holds nothing that is wanted. Scratch must be filled first.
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

/// Reads some of the cells of the grid `chunk`, in this order, and shows them a few at a time.
pub fn scattered(
    source: &dyn DenseSource,
    regions: &[Region],
    chunk: &[u64],
    workspace: &Workspace,
    visit: &mut dyn FnMut(Vec<Slab>) -> Result<()>,
) -> Result<()> {
    let (shape, dtype, grain) = (source.shape(), source.dtype(), source.grain());
    let cells = |region: &Region| Selection::from(&region[..]).cell_count(&grain);
    let read_directly = regions
        .iter()
        .fold(0, |sum: u64, region| sum.saturating_add(cells(region)));
    let (mut spilled, mut block) = (None, Block::with_room(0, dtype));
    if read_directly > MAX_PASSES.saturating_mul(cells(&whole(shape))) {
        let read: Dims = grow(
            &grain,
            shape,
            shape,
            USUAL_BLOCK_BYTES / dtype.size() as u64,
            false,
        );
        let spill = spilled.insert(Spill::new(
            Medium::File(workspace.temporary()?),
            shape,
            &read,
            chunk,
            workspace,
        ));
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
                    spill
                        .get(region, &mut block, &|_| true)
                        .map(|()| block.copy_out(region, &mut slab.bytes))?;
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
