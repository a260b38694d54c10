//! The dense arrays of a layout, and their chunks in the order of the file.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::grid::{Region, Selection, cell_region, extent, grid_shape, linear, nest, overlap, whole};
use chunkbench_model::shape::{Dims, volume};

use crate::Result;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::Encoded;
use crate::read::array::copy_box;
use crate::source::{Data, DenseSource, Slab, slabs};
use crate::workspace::Workspace;
use chunkbench_model::layout::Layout;

/// One dense array of a layout.
pub(super) struct TargetArray {
    pub(super) path: &'static str,
    pub(super) source: Arc<dyn DenseSource>,
    pub(super) layout: Layout,

    /// The selections whose chunks are written, if not all are.
    pub(super) only: Option<Vec<Selection>>,
}

/// The dense arrays of a layout, in the order of [`crate::read::array::Array::parts`].
pub(super) fn parts(
    data: &Data,
    layout: &Layout,
    only: Option<&[Selection]>,
    workspace: &Workspace,
) -> Result<Vec<TargetArray>> {
    let only = only.filter(|_| layout.chunks.is_some());
    let Some(major) = layout.encoding.major() else {
        return Ok(vec![TargetArray {
            path: "X",
            source: data.dense(),
            layout: layout.clone(),
            only: only.map(<[_]>::to_vec),
        }]);
    };
    let pointers = data.pointers(major, workspace)?;
    let elements =
        |lines: Range<u64>| Selection(vec![(pointers[lines.start as usize]..pointers[lines.end as usize]).into()]);
    let only: Option<Vec<Selection>> = only.map(|steps| {
        let picks = steps.iter().map(|step| &step.0[major]);
        picks.flat_map(|pick| pick.runs(0..pick.count()).map(|run| elements(pick.bounds(&run)))).collect()
    });
    let part = |((path, only), source): ((&'static str, _), Arc<dyn DenseSource>)| TargetArray {
        path,
        layout: if path == "X/indptr" { Layout::of_part } else { Layout::of_values }(layout, source.shape()[0]),
        source,
        only,
    };
    let names = [("X/data", only.clone()), ("X/indices", only), ("X/indptr", None)];
    Ok(names.into_iter().zip(data.compressed(major, workspace)?).map(part).collect())
}

impl TargetArray {
    /// The boxes to write, in the order of the file. Each is made of whole chunks.
    pub(super) fn regions(&self) -> Vec<Region> {
        let (shape, dtype) = (self.source.shape(), self.source.dtype());
        let single = Dims::from_elem(1, shape.len());
        let chunk = self.layout.chunks.as_ref().unwrap_or(&single);
        let object = self.layout.shards.as_ref().unwrap_or(chunk);
        if let Some(selections) = &self.only {
            let touched = selections
                .iter()
                .flat_map(|step| step.cells(&step.positions(), chunk).iter().map(|(cell, _)| cell).collect::<Vec<_>>());
            let mut cells: Vec<(u64, Dims)> = touched.map(|cell| (self.place(&cell), cell)).collect();
            cells.sort_unstable();
            cells.dedup();
            return cells.iter().filter_map(|(_, cell)| overlap(&cell_region(cell, chunk), &whole(shape))).collect();
        }
        slabs(&whole(shape), object, dtype)
            .flat_map(|objects| {
                let one_shard = extent(&objects).iter().zip(object).all(|(length, object)| length <= object);
                if one_shard { slabs(&objects, chunk, dtype).collect() } else { vec![objects] }
            })
            .collect()
    }

    /// A chunk's place in the order of the file: by shard, then inside the shard.
    pub(super) fn place(&self, cell: &[u64]) -> u64 {
        let chunk = self.layout.chunks.as_deref().unwrap_or_default();
        let object = self.layout.shards.as_deref().unwrap_or(chunk);
        let inner = grid_shape(object, chunk);
        let (outer, within) = nest(cell, &inner);
        linear(&outer, &grid_shape(self.source.shape(), object)) * volume(&inner) + linear(&within, &inner)
    }

    /// The chunks of some slabs, in the order of the file.
    pub(super) fn cells<'s>(&self, slabs: &'s [Slab], chunk: &[u64]) -> Vec<(&'s Slab, Dims)> {
        let mut cells: Vec<(&Slab, Dims)> = Vec::new();
        for slab in slabs {
            let selection = Selection::from(&slab.region[..]);
            cells.extend(selection.cells(&selection.positions(), chunk).iter().map(|(cell, _)| (slab, cell)));
        }
        if self.layout.shards.is_some() {
            cells.sort_by_cached_key(|(_, cell)| self.place(cell));
        }
        cells
    }

    pub(super) fn encode(&self, (slab, cell): &(&Slab, Dims), chunk: &[u64], pipeline: &Pipeline) -> Result<Encoded> {
        let (shape, dtype) = (self.source.shape(), self.source.dtype());
        let (region, mut values) = (cell_region(cell, chunk), Buffer::with_len(dtype.bytes(volume(chunk)) as usize));
        if region.iter().zip(shape).any(|(range, &edge)| range.end > edge) {
            values.fill(0);
        }
        copy_box(dtype, (&slab.bytes, &slab.region), (&mut values, &region));
        let (bytes, skipped) = pipeline.encode(values)?;
        Ok(Encoded { cell: cell.clone(), bytes: bytes.fitted(), skipped, gap: 0 })
    }
}
