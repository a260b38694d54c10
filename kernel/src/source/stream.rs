//! Reading a dense source in slabs of bounded size, whatever its own chunks are.

use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use chunkbench_model::grid::{Region, Selection, extent, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use rayon::iter::ParallelIterator;
use rayon::slice::ParallelSlice;

use super::DenseSource;
use crate::Result;
use crate::buffer::Buffer;
use crate::read::array::copy_box;
use crate::workspace::Workspace;
use chunkbench_model::dtype::Dtype;

/// The size of a slab, unless one chunk is larger. Unit tests reach it with small arrays.
const SLAB_BYTES: u64 = if cfg!(test) { MIB / 1024 } else { 16 * MIB };
/// A slab of tiny chunks is bounded by their number too.
const SLAB_CHUNKS: u64 = 1 << 14;
/// A source that would be read more than this many times over goes through a temporary file.
const MAX_PASSES: u64 = 3;

/// A box of values in C order.
pub(crate) struct Slab {
    pub(crate) region: Region,
    pub(crate) bytes: Buffer,
}

impl Slab {
    /// Room for a box.
    pub(crate) fn new(region: Region, dtype: Dtype) -> Self {
        Self { bytes: Buffer::with_len(dtype.bytes(volume(&extent(&region))) as usize), region }
    }

    /// A checksum of its values and their order.
    pub(crate) fn digest(&self) -> u32 {
        let parts: Vec<u32> = self.bytes.par_chunks(1 << 20).map(libdeflater::crc32).collect();
        libdeflater::crc32(&parts.iter().flat_map(|part| part.to_le_bytes()).collect::<Vec<u8>>())
    }
}

/// Covers a box with slabs that are each a run of the grid's `unit`s in C order.
pub(crate) fn slabs(region: &[Range<u64>], unit: &[u64], dtype: Dtype) -> impl Iterator<Item = Region> + use<> {
    let mut size = Dims::from(unit);
    let most_units = if volume(unit) == 1 { u64::MAX } else { SLAB_CHUNKS };
    let mut units = (SLAB_BYTES / dtype.bytes(volume(unit)).max(1)).clamp(1, most_units);
    for (size, range) in size.iter_mut().zip(region).rev() {
        let needed = (range.end.div_ceil(*size) - range.start / *size).max(1);
        *size = if units >= needed { u64::MAX } else { *size * units };
        units = (units / needed).max(1);
    }
    let selection = Selection::from(region);
    let cells = selection.cells(&selection.positions(), &size);
    (0..cells.count()).map(move |place| selection.bounds(&cells.get(place).1))
}

/// Reads these boxes in order, and shows them a few at a time.
pub(crate) fn stream(
    source: &dyn DenseSource,
    regions: &[Region],
    workspace: &Workspace,
    visit: &mut dyn FnMut(Vec<Slab>) -> Result<()>,
) -> Result<()> {
    let (dtype, grain) = (source.dtype(), source.grain());
    let values = |region: &Region| Selection::from(&region[..]).cell_count(&grain).saturating_mul(volume(&grain));
    let read_directly = regions.iter().fold(0, |sum: u64, region| sum.saturating_add(values(region)));
    let spilled = (read_directly > MAX_PASSES.saturating_mul(values(&whole(source.shape()))))
        .then(|| Spill::new(source, regions, workspace));
    let spilled = spilled.transpose()?;

    let (mut batch, mut bytes) = (Vec::new(), 0);
    for (place, region) in regions.iter().enumerate() {
        workspace.stop.check()?;
        let mut slab = Slab::new(region.clone(), dtype);
        match &spilled {
            Some(spill) => spill.fill(place, &mut slab, dtype).map_err(|error| workspace.error(&error))?,
            None => source.read(region, &mut slab.bytes)?,
        }
        slab.bytes = slab.bytes.fitted();
        bytes += slab.bytes.len() as u64;
        batch.push(slab);
        if bytes >= SLAB_BYTES / 4 || batch.len() as u64 >= SLAB_CHUNKS || place + 1 == regions.len() {
            visit(std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    Ok(())
}

/// A source that was read once in its own order, and cut into the pieces that each box needs.
struct Spill {
    file: std::fs::File,
    /// For each box, its pieces and where each is in the file.
    pieces: Vec<Vec<(Region, u64)>>,
}

impl Spill {
    fn new(source: &dyn DenseSource, regions: &[Region], workspace: &Workspace) -> Result<Self> {
        let (dtype, mut end) = (source.dtype(), 0);
        let mut spill = Self { file: workspace.temporary()?, pieces: vec![Vec::new(); regions.len()] };
        for own in slabs(&whole(source.shape()), &source.grain(), dtype) {
            workspace.stop.check()?;
            let shared: Vec<(usize, Region)> = regions
                .iter()
                .enumerate()
                .filter_map(|(place, region)| Some((place, overlap(region, &own)?)))
                .collect();
            if shared.is_empty() {
                continue;
            }
            let mut slab = Slab::new(own, dtype);
            source.read(&slab.region, &mut slab.bytes)?;
            for (place, region) in shared {
                let mut piece = Slab::new(region, dtype);
                copy_box(dtype, (&slab.bytes, &slab.region), (&mut piece.bytes, &piece.region));
                spill.file.write_all(&piece.bytes).map_err(|error| workspace.error(&error))?;
                spill.pieces[place].push((piece.region, end));
                end += piece.bytes.len() as u64;
            }
        }
        Ok(spill)
    }

    fn fill(&self, place: usize, slab: &mut Slab, dtype: Dtype) -> std::io::Result<()> {
        for (region, start) in &self.pieces[place] {
            let mut piece = Slab::new(region.clone(), dtype);
            self.file.read_exact_at(&mut piece.bytes, *start)?;
            copy_box(dtype, (&piece.bytes, region), (&mut slab.bytes, &slab.region));
        }
        Ok(())
    }
}
