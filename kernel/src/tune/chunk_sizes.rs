//! Measures how the shape of a dense chunk changes its compressed size. A field that is smooth along
//! one axis compresses much better in chunks that are long on that axis. This matters only if the
//! goal is the least size or cost, so nothing is measured otherwise.

use std::collections::HashMap;
use std::sync::RwLock;

use chunkbench_model::codec::Codec;
use chunkbench_model::grid::{Region, extent, grid_shape, unravel};
use chunkbench_model::layout::{Encoding, Layout};
use chunkbench_model::random::Random;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::codec;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::rules::{QUICK_LEVEL, SIZED_BYTES, SIZED_PIECES};
use crate::Result;
use crate::measure::trials::TimingSetup;

/// Returns the same codec at a level that is quick to write.
pub(super) fn at_quick_level(codec: &Codec) -> Codec {
    Codec {
        level: codec.level.map(|level| level.min(QUICK_LEVEL)),
        ..codec.clone()
    }
}

/// The chunk shape and the quick codec under which a layout's measurement is kept.
type Key = (Dims, Codec);

/// Returns the key of a layout, or `None` if its size does not depend on a chunk's shape.
fn key_of(layout: &Layout) -> Option<Key> {
    let is_measurable = layout.encoding == Encoding::Dense && !layout.codec.is_none();
    let chunk = layout.chunks.clone().filter(|_| is_measurable)?;
    Some((chunk, at_quick_level(&layout.codec)))
}

/// Returns the boxes to compress for a chunk shape. Each is a chunk, or the start of a large one.
/// They lie at about the same places whatever the shape, so that shapes are compared fairly.
fn pieces(setup: &TimingSetup, chunk: &[u64]) -> Vec<Region> {
    let most_values = SIZED_BYTES / SIZED_PIECES / setup.dtype.size() as u64;
    let mut size = Dims::from(chunk);
    for axis in 0..size.len() {
        let inner_values = volume(&size[axis + 1..]);
        size[axis] = size[axis].min(most_values / inner_values).max(1);
    }
    let grid = grid_shape(&setup.shape, chunk);
    let wanted = SIZED_BYTES / setup.dtype.bytes(volume(&size));
    let cells: Vec<Dims> = if volume(&grid) <= wanted {
        let all = 0..volume(&grid);
        all.map(|place| unravel(place, &grid)).collect()
    } else {
        let mut random = Random::new(setup.seed, "pieces to compress");
        let mut cell = |_| {
            let along = |&cells: &u64| random.below(cells);
            grid.iter().map(along).collect()
        };
        (0..wanted).map(&mut cell).collect()
    };
    let region = |cell: &Dims| {
        let range = |axis: usize| {
            let start = cell[axis] * chunk[axis];
            start..(start + size[axis]).min(setup.shape[axis])
        };
        (0..cell.len()).map(range).collect()
    };
    cells.iter().map(region).collect()
}

/// Returns the compressed size over the uncompressed size of some chunks of one shape.
fn measure_one(setup: &TimingSetup, (chunk, codec): &Key) -> Result<f64> {
    let pipeline = codec::pipeline_in_any_format(codec, setup.dtype)?;
    let mut before = 0;
    let mut after = 0;
    for region in pieces(setup, chunk) {
        let mut values = vec![0; setup.dtype.bytes(volume(&extent(&region))) as usize];
        setup.array.data.dense().read(&region, &mut values)?;
        let (encoded, _skipped_stages) = pipeline.encode(Buffer::copy_of(&values))?;
        before += values.len();
        after += encoded.len();
    }
    Ok(after as f64 / before.max(1) as f64)
}

/// The measurements so far: the compressed size over the uncompressed size.
#[derive(Default)]
pub(super) struct ChunkSizes(RwLock<HashMap<Key, f64>>);

impl ChunkSizes {
    /// Returns what was measured for a layout's chunks with its codec at a quick level.
    pub(super) fn ratio(&self, layout: &Layout) -> Option<f64> {
        let known = self.0.read().ok().filter(|known| !known.is_empty())?;
        known.get(&key_of(layout)?).copied()
    }

    /// Measures these layouts in their order, until `until_s` seconds of the budget have passed.
    pub(super) fn measure(&self, setup: &TimingSetup, all: &[Layout], until_s: f64) -> Result<()> {
        for some in all.chunks(2 * rayon::current_num_threads()) {
            setup.stop.check()?;
            if setup.spent_s() > until_s {
                break;
            }
            let mut missing = Vec::new();
            for layout in some.iter().filter(|layout| self.ratio(layout).is_none()) {
                missing.extend(key_of(layout).filter(|key| !missing.contains(key)));
            }
            let with_ratio = |key: &Key| Ok((key.clone(), measure_one(setup, key)?));
            let measured: Vec<(Key, f64)> =
                missing.par_iter().map(with_ratio).collect::<Result<_>>()?;
            if let Ok(mut known) = self.0.write() {
                known.extend(measured);
            }
        }
        Ok(())
    }
}
