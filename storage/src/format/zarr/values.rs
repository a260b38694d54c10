//! Reads a box of a Zarr array of any type, within the limit on memory.
//!
//! A piece is the smallest part that can be fetched: a chunk, or a whole shard if its index cannot
//! be used. A cell is the index of a piece in its grid.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis. Packed values have
//! a fixed size, and lie side by side as little-endian bytes with no padding. A stage is one step
//! of encoding a chunk, such as a shuffle or a compressor. A pipeline is a list of stages.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::grid::{Selection, cell_region, extent, nest};
use chunkbench_model::layout::MAX_CHUNK_BYTES;
use chunkbench_model::shape::{Dims, join, strides, volume};
use parking_lot::Mutex;

use super::array::{PieceDecoder, ZarrArray};
use super::chunk::{self, BoxLayout, TextChunk, stored_strides};
use super::index::ShardGrid;
use super::{data_type, fallback, fill};
use crate::buffer::Buffer;
use crate::codec::Pipeline;
use crate::format::VALUE_OVERHEAD_BYTES;
use crate::store::{ByteSpan, ReadableStore};
use crate::{Error, Result, parallel};

/// The state that the threads share while they read one box.
struct BoxRead<'a> {
    array: &'a ZarrArray<'a>,
    store: Arc<dyn ReadableStore>,
    /// If the array has shards: their grid, and the index of each shard that the box touches.
    shards: Option<(ShardGrid, HashMap<Dims, Vec<u8>>)>,
    /// The decoder for a type whose values have a fixed size. It is `None` for texts.
    packed: Option<PieceDecoder>,
    /// The stages that decode texts.
    stages: Pipeline,
    /// The strides of a decoded piece, counted in values.
    piece_strides: Dims,
    /// Where the values of the box lie in `values`.
    target: BoxLayout<'a>,
    /// The result. It starts out as the fill value.
    values: Mutex<Values>,
    /// The memory that the texts in the result take so far.
    text_bytes: AtomicU64,
}

/// The result of reading one piece.
enum PieceOutcome {
    /// The piece's values are in the result, or the piece was never written.
    Copied,
    /// The piece holds at least this many bytes, which is more than it was allowed.
    TooLarge(u64),
}

impl ZarrArray<'_> {
    /// Fails unless we know the array's type, and a piece is within the limit for chunks.
    fn check_readable(&self) -> Result<()> {
        let data_type = &self.metadata.data_type;
        let piece = self.metadata.piece();
        if let DataType::Unknown(name) = data_type {
            return Err(data_type::unreadable(name));
        }
        // A variable-length text takes at least the 4 bytes of its length.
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

    /// Reads a box of the array, in C order. Its pieces are read in parallel, and unwritten ones
    /// give the fill value. It fails if texts need more memory than `--max-memory` allows.
    pub(super) fn values(&self, region: &[Range<u64>]) -> Result<Values> {
        self.check_readable()?;
        let metadata = &self.metadata;
        let size = metadata.data_type.packed_size();
        let stages = metadata.stages();
        let packed = if size.is_some() {
            Some(self.decoder()?)
        } else {
            None
        };
        if packed.is_none()
            && let Some(name) = metadata.chain.foreign(&stages)
        {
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
        let reading = BoxRead {
            array: self,
            store: self.reads(),
            shards,
            piece_strides: stored_strides(metadata.piece(), order, 1),
            packed,
            stages,
            target: BoxLayout {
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

        // Each thread may use an equal part of the memory for chunks. The size of a piece of texts
        // is unknown until it is read. If such a piece needs more than a thread's part, it is put
        // in `large`, and read again afterwards with all of that memory.
        let limit = self.objects.memory_limit();
        let pieces = cells(metadata.piece());
        let pieces_in_memory =
            limit.chunks() / (volume(metadata.piece()) * size.unwrap_or(0)).max(1);
        let threads = (self.objects.threads() as u64)
            .min(pieces.count())
            .min(pieces_in_memory)
            .max(1);
        let large = Mutex::new(Vec::new());
        parallel::each(threads as usize, pieces.iter(), |(cell, _)| {
            let outcome = reading.read_piece(&cell, limit.chunks() / threads)?;
            if let PieceOutcome::TooLarge(_) = outcome {
                large.lock().push(cell);
            }
            Ok(())
        })?;
        for cell in large.into_inner() {
            let outcome = reading.read_piece(&cell, limit.chunks())?;
            if let PieceOutcome::TooLarge(bytes) = outcome {
                limit.check_decoded_chunk(bytes)?;
            }
        }
        Ok(reading.values.into_inner())
    }
}

impl BoxRead<'_> {
    /// Reads one piece, and copies the part of it that lies in the box. `most_bytes` limits only a
    /// piece of texts.
    fn read_piece(&self, cell: &[u64], most_bytes: u64) -> Result<PieceOutcome> {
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
                    None => return Ok(PieceOutcome::Copied),
                    Some(range) if range.end - range.start > most_bytes => {
                        return Ok(PieceOutcome::TooLarge(range.end - range.start));
                    }
                    Some(range) => (key, ByteSpan::Range(range)),
                }
            }
            None => (self.array.key(cell), ByteSpan::AtMost(most_bytes)),
        };
        let mut stored = Buffer::default();
        match self.store.read(&key, &span, &mut stored)?.size {
            None if span.is_whole() => return Ok(PieceOutcome::Copied),
            Some(size) if span.is_whole() && size > most_bytes => {
                return Ok(PieceOutcome::TooLarge(size));
            }
            _ => {}
        }
        let corrupt = |error: Error| {
            error
                .within(format!("chunk {cell:?} ({key}) is corrupt"))
                .with_fix("restore it from a good copy")
        };
        let piece = self.array.metadata.piece();
        let source = BoxLayout {
            region: &cell_region(cell, piece),
            strides: &self.piece_strides,
        };
        if let Some(decoder) = &self.packed {
            self.copy_packed(decoder, &stored, &source)
                .map_err(corrupt)?;
            return Ok(PieceOutcome::Copied);
        }
        match TextChunk::decode(stored, &self.stages, volume(piece), most_bytes).map_err(corrupt)? {
            Ok(texts) => self
                .copy_texts(&texts, &source)
                .map(|()| PieceOutcome::Copied),
            Err(bytes) => Ok(PieceOutcome::TooLarge(bytes)),
        }
    }

    /// Decodes a piece of fixed-size values, and copies its part of the box into the result.
    fn copy_packed(&self, packed: &PieceDecoder, stored: &[u8], source: &BoxLayout) -> Result<()> {
        let data_type = &self.array.metadata.data_type;
        let size = data_type.packed_size().unwrap_or(0) as usize;
        let len = volume(self.array.metadata.piece()) as usize * size;
        let decoded = packed.decoder.decode(stored, 0, len)?;
        // Big-endian parts must become little-endian. zarrs has done that if it decoded the piece
        // (`foreign`), and a stage has done it for plain numbers. For other types, such as
        // compounds, it is done here.
        let needs_swap = packed.foreign.is_none() && data_type.number().is_none();
        let Values::Packed(all) = &mut *self.values.lock() else {
            unreachable!("its type is packed")
        };
        chunk::each_run(source, &self.target, |from, to| {
            let run = &mut all[to.start * size..to.end * size];
            run.copy_from_slice(&decoded[from.start * size..from.end * size]);
            if needs_swap {
                data_type::swap(data_type, run);
            }
        });
        Ok(())
    }

    /// Copies a piece's texts that lie in the box into the result. It fails first if they would
    /// exceed the limit on memory.
    fn copy_texts(&self, texts: &TextChunk, source: &BoxLayout) -> Result<()> {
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
                *value = Value::from_bytes(texts.get(place));
            }
        });
        Ok(())
    }
}
