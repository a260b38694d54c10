//! Reading a box of a stored array of any type, within the limit on memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::grid::{Selection, cell_region, extent, nest};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, join, strides, volume};
use parking_lot::Mutex;

use super::array::{Array, PieceDecoder};
use super::chunk::{self, Frame, Texts, stored_strides};
use super::index::ShardGrid;
use super::{data_type, fallback, fill};
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::VALUE_OVERHEAD_BYTES;
use crate::store::{Read, Span};
use crate::{Error, Result, parallel};

/// A box that is being read.
struct Reading<'a> {
    array: &'a Array<'a>,
    store: Arc<dyn Read>,
    /// The shards that it touches, with their indexes.
    shards: Option<(ShardGrid, HashMap<Dims, Vec<u8>>)>,
    /// For a type with a packed size. Texts are decoded with the stages.
    packed: Option<PieceDecoder>,
    stages: Pipeline,
    piece_strides: Dims,
    target: Frame<'a>,
    values: Mutex<Values>,
    /// The memory that its texts take so far.
    text_bytes: AtomicU64,
}

/// What came of reading one piece.
enum Outcome {
    Copied,
    /// It holds at least this many bytes, which is more than it was allowed.
    TooLarge(u64),
}

impl Array<'_> {
    /// Fails unless a piece fits in memory, and we know its type.
    fn check_readable(&self) -> Result<()> {
        let data_type = &self.metadata.data_type;
        let piece = self.metadata.piece();
        if let DataType::Unknown(name) = data_type {
            return Err(data_type::unreadable(name));
        }
        if volume(piece).saturating_mul(data_type.packed_size().unwrap_or(4)) > MAX_CHUNK_BYTES {
            return Err(Error::invalid(format!(
                "its chunks {} are over the limit of 4 GiB",
                join(piece)
            ))
            .with_fix(
                "check that its metadata is not damaged, or write it again with other chunks",
            ));
        }
        Ok(())
    }

    pub(super) fn values(&self, region: &[Range<u64>]) -> Result<Values> {
        self.check_readable()?;
        let metadata = &self.metadata;
        let size = metadata.data_type.packed_size();
        let stages = metadata.stages();
        let packed = size.map(|_| self.decoder()).transpose()?;
        if let Some(name) = metadata.chain.foreign(&stages).filter(|_| packed.is_none()) {
            return Err(fallback::lacking(name));
        }
        let selection = Selection::from(region);
        let cells = |size: &[u64]| selection.cells(&selection.positions(), size);
        let mut shards = None;
        if let Some(grid) = ShardGrid::of(metadata)? {
            let indexes =
                self.indexes(&grid, cells(&metadata.object).iter().map(|(cell, _)| cell))?;
            shards = Some((grid, indexes));
        }
        let lengths = extent(region);
        let fill = fill::or_zero(metadata.fill()?.as_ref(), &metadata.data_type);
        let order = packed
            .as_ref()
            .map_or(&metadata.chain.order, |packed| &packed.order);
        let reading = Reading {
            array: self,
            store: self.reads(),
            shards,
            piece_strides: stored_strides(metadata.piece(), order, 1),
            packed,
            stages,
            target: Frame {
                region,
                strides: &strides(&lengths, 1),
            },
            values: Mutex::new(chunk::repeated(
                &fill,
                &metadata.data_type,
                volume(&lengths),
            )),
            text_bytes: AtomicU64::new(0),
        };

        // The threads share the memory for chunks. Texts that need more than a share are read afterwards, alone.
        let limit = self.objects.memory_limit();
        let pieces = cells(metadata.piece());
        let fitting = limit.chunks() / (volume(metadata.piece()) * size.unwrap_or(0)).max(1);
        let threads = (parallel::threads(reading.store.waits()) as u64)
            .min(pieces.count())
            .min(fitting)
            .max(1);
        let large = Mutex::new(Vec::new());
        parallel::each(threads as usize, pieces.iter(), |(cell, _)| {
            if let Outcome::TooLarge(_) = reading.read_piece(&cell, limit.chunks() / threads)? {
                large.lock().push(cell);
            }
            Ok(())
        })?;
        for cell in large.into_inner() {
            if let Outcome::TooLarge(bytes) = reading.read_piece(&cell, limit.chunks())? {
                limit.check_decoded_chunk(bytes)?;
            }
        }
        Ok(reading.values.into_inner())
    }
}

impl Reading<'_> {
    /// Copies what a piece has of the box. A piece of texts may hold `most_bytes`.
    fn read_piece(&self, cell: &[u64], most_bytes: u64) -> Result<Outcome> {
        let most_bytes = if self.packed.is_some() {
            u64::MAX
        } else {
            most_bytes
        };
        let (key, span) = match &self.shards {
            Some((grid, indexes)) => {
                let shard = nest(cell, &grid.grid).0;
                let key = self.array.key(&shard);
                match grid.locate(&key, &indexes[&shard], cell)? {
                    None => return Ok(Outcome::Copied),
                    Some(range) if range.end - range.start > most_bytes => {
                        return Ok(Outcome::TooLarge(range.end - range.start));
                    }
                    Some(range) => (key, Span::Range(range)),
                }
            }
            None => (self.array.key(cell), Span::AtMost(most_bytes)),
        };
        let mut stored = Buffer::default();
        match self.store.read(&key, &span, &mut stored)?.size {
            None if span.is_whole() => return Ok(Outcome::Copied),
            Some(size) if span.is_whole() && size > most_bytes => {
                return Ok(Outcome::TooLarge(size));
            }
            _ => {}
        }
        let corrupt = |error: Error| {
            error
                .within(format!("chunk {cell:?} ({key}) is corrupt"))
                .with_fix("restore it from a good copy")
        };
        let piece = self.array.metadata.piece();
        let source = Frame {
            region: &cell_region(cell, piece),
            strides: &self.piece_strides,
        };
        if let Some(decoder) = &self.packed {
            self.copy_packed(decoder, &stored, &source)
                .map_err(corrupt)?;
            return Ok(Outcome::Copied);
        }
        match Texts::decode(stored, &self.stages, volume(piece), most_bytes).map_err(corrupt)? {
            Ok(texts) => self.copy_texts(&texts, &source).map(|()| Outcome::Copied),
            Err(bytes) => Ok(Outcome::TooLarge(bytes)),
        }
    }

    fn copy_packed(&self, packed: &PieceDecoder, stored: &[u8], source: &Frame) -> Result<()> {
        let data_type = &self.array.metadata.data_type;
        let size = data_type.packed_size().unwrap_or(0) as usize;
        let len = volume(self.array.metadata.piece()) as usize * size;
        let decoded = packed.decoder.decode(stored, 0, len)?;
        let is_swapped = packed.foreign.is_none() && data_type.number().is_none();
        let Values::Packed(all) = &mut *self.values.lock() else {
            unreachable!("its type is packed")
        };
        chunk::each_run(source, &self.target, |from, to| {
            let run = &mut all[to.start * size..to.end * size];
            run.copy_from_slice(&decoded[from.start * size..from.end * size]);
            if is_swapped {
                data_type::swap(data_type, run);
            }
        });
        Ok(())
    }

    fn copy_texts(&self, texts: &Texts, source: &Frame) -> Result<()> {
        let mut bytes = 0;
        chunk::each_run(source, &self.target, |from, _| {
            bytes += from
                .map(|place| texts.get(place).len() as u64 + VALUE_OVERHEAD_BYTES)
                .sum::<u64>();
        });
        let total = self.text_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.array
            .objects
            .memory_limit()
            .check_values("a value", total)?;
        let Values::Each(all) = &mut *self.values.lock() else {
            unreachable!("texts are not packed")
        };
        chunk::each_run(source, &self.target, |from, to| {
            for (place, value) in from.zip(&mut all[to]) {
                *value = Value::Bytes(texts.get(place).to_vec());
            }
        });
        Ok(())
    }
}
