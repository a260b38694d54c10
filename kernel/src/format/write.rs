//! Writing a layout from a source, a slab at a time, and checking what was written.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use chunkbench_report::grid::{Region, Selection, cell_region, extent, grid_shape, linear, overlap, whole};
use chunkbench_report::shape::{Dims, volume};
use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};
use serde_json::json;

use super::{Attributes, Encoded, Engine, Location, Shaped, Stored, Writer, hdf5, zarr};
use crate::array::copy_box;
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::layout::{Encoding, Format, Layout, Placed};
use crate::source::{Bench, Data, DenseSource, Slab, slabs, stream};
use crate::store::Store;
use crate::{Error, Result};

/// Where a layout goes.
pub(crate) struct Destination<'a> {
    pub(crate) store: &'a Arc<dyn Store>,
    pub(crate) key: &'a str,
    pub(crate) bench: &'a Bench,
    /// If given, the layout gets only the chunks that these selections touch. Those that are
    /// left out leave a gap of more than `bench.merge_gap`, if they would have filled one.
    pub(crate) only: Option<&'a [Selection]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Written {
    pub(crate) stored: Stored,
    /// The time to encode and store, without that to get the values from the source.
    pub(crate) seconds: f64,
    /// The values that were written, before and after encoding.
    pub(crate) value_bytes: u64,
    pub(crate) encoded_bytes: u64,
}

/// One dense array of a layout.
struct Part {
    path: &'static str,
    source: Arc<dyn DenseSource>,
    layout: Layout,
    attributes: Attributes,
    /// The selections whose chunks are written, if not all are.
    only: Option<Vec<Selection>>,
}

fn attributes(value: serde_json::Value) -> Attributes {
    serde_json::from_value(value).unwrap_or_default()
}

/// The dense arrays of a layout, in the order of [`crate::array::Array::parts`].
fn parts(data: &Data, layout: &Layout, to: &Destination) -> Result<Vec<Part>> {
    let only = to.only.filter(|_| layout.chunks.is_some());
    let Some(major) = layout.encoding.major() else {
        let attributes = attributes(json!({"encoding-type": "array", "encoding-version": "0.2.0"}));
        return Ok(vec![Part {
            path: "X",
            source: data.dense(),
            layout: layout.clone(),
            attributes,
            only: only.map(<[_]>::to_vec),
        }]);
    };
    let pointers = data.pointers(major, to.bench)?;
    let elements =
        |lines: Range<u64>| Selection(vec![(pointers[lines.start as usize]..pointers[lines.end as usize]).into()]);
    let only: Option<Vec<Selection>> = only.map(|steps| {
        let picks = steps.iter().map(|step| &step.0[major]);
        picks.flat_map(|pick| pick.runs(0..pick.count()).map(|run| elements(pick.bounds(&run)))).collect()
    });
    let part = |((path, only), source): ((&'static str, _), Arc<dyn DenseSource>)| Part {
        path,
        layout: layout.of_part(source.shape()[0]),
        source,
        attributes: Attributes::new(),
        only,
    };
    let names = [("X/data", only.clone()), ("X/indices", only), ("X/indptr", None)];
    Ok(names.into_iter().zip(data.compressed(major, to.bench)?).map(part).collect())
}

impl Part {
    /// The boxes to write, in the order of the file. Each is made of whole chunks.
    fn regions(&self) -> Vec<Region> {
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
    fn place(&self, cell: &[u64]) -> u64 {
        let chunk = self.layout.chunks.as_deref().unwrap_or_default();
        let object = self.layout.shards.as_deref().unwrap_or(chunk);
        let inner = grid_shape(object, chunk);
        let (outer, within): (Dims, Dims) =
            cell.iter().zip(&inner).map(|(index, length)| (index / length, index % length)).unzip();
        linear(&outer, &grid_shape(self.source.shape(), object)) * volume(&inner) + linear(&within, &inner)
    }

    /// The chunks of some slabs, encoded and in the order of the file.
    fn encode(&self, slabs: Vec<Slab>, pipeline: &Pipeline) -> Result<Vec<Encoded>> {
        let (shape, dtype) = (self.source.shape(), self.source.dtype());
        let Some(chunk) = &self.layout.chunks else {
            let start =
                |region: &[Range<u64>]| linear(&region.iter().map(|range| range.start).collect::<Dims>(), shape);
            let run = |slab: Slab| Encoded {
                cell: Dims::from_elem(start(&slab.region), 1),
                bytes: slab.bytes,
                skipped: 0,
                gap: 0,
            };
            return Ok(slabs.into_iter().map(run).collect());
        };
        let mut cells: Vec<(&Slab, Dims)> = Vec::new();
        for slab in &slabs {
            let selection = Selection::from(&slab.region[..]);
            cells.extend(selection.cells(&selection.positions(), chunk).iter().map(|(cell, _)| (slab, cell)));
        }
        if self.layout.shards.is_some() {
            cells.sort_by_cached_key(|(_, cell)| self.place(cell));
        }
        let encode = |(slab, cell): (&Slab, Dims)| {
            let (region, mut values) =
                (cell_region(&cell, chunk), Buffer::with_len(dtype.bytes(volume(chunk)) as usize));
            if region.iter().zip(shape).any(|(range, &edge)| range.end > edge) {
                values.fill(0);
            }
            copy_box(dtype, (&slab.bytes, &slab.region), (&mut values, &region));
            let (bytes, skipped) = pipeline.encode(values)?;
            Ok(Encoded { cell, bytes: bytes.fitted(), skipped, gap: 0 })
        };
        cells.into_par_iter().with_max_len(4).map(encode).collect()
    }
}

/// Writes a layout, and checks it against the source.
pub(crate) fn write(data: &Data, placed: &Placed, to: &Destination) -> Result<Written> {
    let (layout, bench) = (&placed.layout, to.bench);
    let parts = parts(data, layout, to)?;
    let mut written = Written::default();
    let mut timed = |step: &mut dyn FnMut() -> Result<u64>| {
        let start = Instant::now();
        written.encoded_bytes += step()?;
        written.seconds += start.elapsed().as_secs_f64();
        Ok(())
    };

    let mut writer: Box<dyn Writer> = match layout.format {
        Format::Hdf5 => hdf5::create(to, layout.hdf5_page)?,
        format => zarr::create(to, format),
    };
    timed(&mut || writer.group("", &Attributes::new()).map(|()| 0))?;
    if layout.encoding != Encoding::Dense {
        let kind = format!("{}_matrix", layout.encoding);
        let attributes =
            attributes(json!({"encoding-type": kind, "encoding-version": "0.1.0", "shape": placed.shape[..]}));
        timed(&mut || writer.group("X", &attributes).map(|()| 0))?;
    }
    let (mut digests, mut value_bytes) = (Vec::new(), 0);
    for part in &parts {
        let Part { path, source, layout, attributes, .. } = part;
        let pipeline =
            writer.array(&Shaped { path, shape: source.shape(), dtype: source.dtype(), layout, attributes })?;
        let (mut own, mut next_place, mut waiting) = (Vec::new(), 0, Vec::new());
        stream(&**source, &part.regions(), bench, &mut |mut slabs| {
            own.extend(slabs.iter().map(Slab::digest));
            value_bytes += slabs.iter().map(|slab| slab.bytes.len() as u64).sum::<u64>();
            timed(&mut || {
                // The workers encode these chunks while the ones before are stored.
                let mut encoded = Ok(Vec::new());
                bench.pool.in_place_scope(|workers| {
                    workers.spawn(|_| encoded = part.encode(std::mem::take(&mut slabs), &pipeline));
                    writer.chunks(std::mem::take(&mut waiting))
                })?;
                waiting = encoded?;
                for chunk in waiting.iter_mut().filter(|_| part.only.is_some() && layout.hdf5_page.is_none()) {
                    let place = part.place(&chunk.cell);
                    chunk.gap = (place - next_place)
                        .saturating_mul(chunk.bytes.len() as u64)
                        .min(bench.merge_gap.min(1 << 20) + 1);
                    next_place = place + 1;
                }
                Ok(waiting.iter().map(|chunk| chunk.bytes.len() as u64).sum())
            })
        })?;
        timed(&mut || writer.chunks(std::mem::take(&mut waiting)).map(|()| 0))?;
        digests.push(own);
    }
    let mut writer = Some(writer);
    timed(&mut || writer.take().map_or(Ok(()), Writer::finish).map(|()| 0))?;

    compare(&parts, &digests, placed, to)?;
    Ok(Written { stored: Stored::of(&**to.store, to.key)?, value_bytes, ..written })
}

/// Fails unless a layout that was written earlier holds exactly the source's values.
pub(crate) fn check(data: &Data, placed: &Placed, to: &Destination) -> Result<()> {
    let parts = parts(data, &placed.layout, to)?;
    let digests = |part: &Part| {
        let mut digests = Vec::new();
        stream(&*part.source, &part.regions(), to.bench, &mut |slabs| {
            digests.extend(slabs.iter().map(Slab::digest));
            Ok(())
        })?;
        Ok(digests)
    };
    compare(&parts, &parts.iter().map(digests).collect::<Result<Vec<_>>>()?, placed, to)
}

/// Reads each slab back, and compares its checksum with the one that it had in the source.
fn compare(parts: &[Part], digests: &[Vec<u32>], placed: &Placed, to: &Destination) -> Result<()> {
    let array = super::open(&Location::new(to.store, to.key), placed, Engine::Native)?;
    let fetcher = to.bench.fetcher(&**to.store);
    let differs = |what: &str| {
        Error::invalid(format!("what was written differs from the source in {what}"))
            .with_fix("check the disk or the store")
    };
    for ((part, digests), stored) in parts.iter().zip(digests).zip(array.parts()) {
        if (&stored.shape[..], stored.dtype) != (part.source.shape(), part.source.dtype()) {
            return Err(differs("its shape or type"));
        }
        for (region, digest) in part.regions().into_iter().zip(digests) {
            to.bench.stop.check()?;
            let mut slab = Slab::new(region, stored.dtype);
            stored.read(&slab.region, &fetcher, &mut slab.bytes)?;
            if slab.digest() != *digest {
                return Err(differs(&format!("{} at {:?}", part.path, slab.region)));
            }
        }
    }
    Ok(())
}
