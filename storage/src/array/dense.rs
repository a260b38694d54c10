//! An opened dense array of any format, and the steps of reading a selection from it.
//!
//! A selection is read in *blocks*, the units of work. [`Dense::requests`] plans a block as
//! requests to the store. Each request brings *pieces*: chunks, or runs of contiguous values.
//! [`Dense::deliver`] decodes the pieces, and shows each to the caller as a [`Tile`].
//!
//! A *position* counts only the selected indices along an axis: if rows 5 and 9 are selected, row 9
//! has position 1. A *part* of a selection is a range of positions along each axis.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::fetch::{Fetched, Fetcher};
use super::request::{
    ByteSource, ChunkAddress, Merging, Piece, Request, check_pieces, merge, runs_of_rows,
};
use super::tile::Tile;
use crate::buffer::Buffer;
use crate::codec::{Decoded, Pipeline};
use crate::store::ReadableStore;
use crate::{Error, Result, host};

/// The most chunks of a shard that are planned at once, which bounds the memory of a plan.
const MAX_CHUNKS_PER_FETCH: u64 = 4096;

/// Finds an array's chunks in the store. It reads what it needs once, and keeps it while the array
/// is open.
pub trait ChunkIndex: Send + Sync {
    /// Reads the part of the index that covers these selections.
    fn load(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()>;

    /// Returns where the chunk at these coordinates of the chunk grid is stored. Returns `None` if
    /// it was never written.
    fn locate(&self, cell: &[u64]) -> Result<Option<ChunkAddress>>;
}

/// Turns a chunk's stored bytes into its values.
pub trait Decode: Send + Sync {
    /// Decodes a chunk to exactly `len` bytes. `skipped` has a bit for each stage of the codec that
    /// was left out when the chunk was written.
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>>;

    /// Returns the [`Pipeline::signature`] of the stages that every chunk went through, if there is
    /// one.
    fn signature(&self) -> Option<String> {
        None
    }

    /// Decodes a chunk at the array's edge that was stored shorter than `len`. Its values inside
    /// the array end after `needed` bytes. Returns `None` if the chunk is not of that kind, or if
    /// the format's own readers refuse such chunks.
    fn decode_short(
        &self,
        _stored: &[u8],
        _skipped: u32,
        _len: usize,
        _needed: usize,
    ) -> Option<Decoded<'static>> {
        None
    }
}

impl Decode for Pipeline {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>> {
        Pipeline::decode(self, stored, skipped, len)
    }

    fn signature(&self) -> Option<String> {
        Pipeline::signature(self)
    }
}

/// A format's own library, such as libhdf5, which reads and decodes an array that we cannot.
pub trait LibraryReader: Send + Sync {
    /// Returns the values of a part of a selection, in C order.
    fn read(&self, selection: &Selection, part: &Region) -> Result<Buffer>;

    /// Returns whether several threads may read at once. That must be faster, and the number of
    /// requests and bytes must not depend on their order.
    fn is_parallel(&self) -> bool {
        false
    }
}

/// The chunk grid of an array, and the means to find and decode its chunks.
pub struct Chunked {
    /// The shape of a chunk.
    pub chunk: Dims,
    /// The shape of a shard, if its chunks should share requests.
    pub shard: Option<Dims>,
    /// Bytes between neighbours in a decoded chunk, which need not be in C order.
    pub strides: Dims,
    /// Finds the chunks in the store.
    pub index: Box<dyn ChunkIndex>,
    /// Decodes a chunk.
    pub decoder: Box<dyn Decode>,
}

/// How an array's values are stored.
pub enum Storage {
    /// In chunks that we fetch and decode.
    Chunked(Chunked),
    /// The values lie in C order from `offset` on. The pipeline is at most a change of byte order.
    Contiguous {
        /// The object that holds the values.
        key: Arc<str>,
        /// The offset of the first value in the object.
        offset: u64,
        /// The stages that decode the values.
        pipeline: Pipeline,
    },
    /// In a way that only the format's own library reads.
    Library(Box<dyn LibraryReader>),
}

/// An opened dense array.
pub struct Dense {
    /// The array's path in the file or group.
    pub name: String,
    /// The length of each axis.
    pub shape: Dims,
    /// The type of the values.
    pub dtype: Dtype,
    /// The store that holds the array's bytes.
    pub store: Arc<dyn ReadableStore>,
    /// How the values lie in the store.
    pub storage: Storage,
    /// The bytes of the fill value, which an unwritten chunk holds. `None` makes such a chunk an
    /// error.
    pub fill: Option<[u8; 8]>,
    /// If we cannot decode the array, a text that names the library which does, and says why.
    pub fallback: Option<String>,
    /// Whether every read goes through `store`, so that its requests and bytes can be counted.
    pub counted: bool,
}

impl Dense {
    /// Returns the shape of a chunk. Returns `None` unless we read the array by chunks.
    pub fn chunk(&self) -> Option<&Dims> {
        if let Storage::Chunked(chunked) = &self.storage {
            Some(&chunked.chunk)
        } else {
            None
        }
    }

    /// Returns whether planning a request already reads, so that batches must be planned in order.
    pub fn reads_in_order(&self) -> bool {
        matches!(&self.storage, Storage::Library(library) if !library.is_parallel())
    }

    /// Reads the part of the chunk index that these selections need.
    pub fn prepare(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()> {
        if let Storage::Chunked(chunked) = &self.storage {
            chunked.index.load(selections, fetcher)
        } else {
            Ok(())
        }
    }

    /// Returns the shape to fetch at once when reading in blocks of the shape `block`, and the rule
    /// for merging its byte ranges.
    ///
    /// Usually that shape is `block`, and ranges merge if they are up to `gap` bytes apart. But if
    /// a block is one chunk of a shard, its neighbours in the shard are fetched with it, along the
    /// axes from `first_axis` on.
    pub fn fetch_shape(&self, block: &[u64], first_axis: usize, gap: u64) -> (Dims, Merging) {
        let mut fetched_shape = Dims::from(block);
        let is_chunk = |chunk: &Dims| {
            (0..block.len()).all(|axis| block[axis] == chunk[axis].min(self.shape[axis]))
        };
        match &self.storage {
            Storage::Chunked(Chunked {
                chunk,
                shard: Some(shard),
                ..
            }) if is_chunk(chunk) => {
                let mut chunks_left = MAX_CHUNKS_PER_FETCH;
                for axis in (first_axis..block.len()).rev() {
                    let count = shard[axis]
                        .min(self.shape[axis])
                        .div_ceil(chunk[axis])
                        .clamp(1, chunks_left);
                    fetched_shape[axis] = count * chunk[axis];
                    chunks_left /= count;
                }
                (fetched_shape, Merging::IN_SHARD)
            }
            _ => (fetched_shape, Merging::across(gap)),
        }
    }

    /// Plans the requests of one block, which reads these parts of a selection. If there are
    /// several parts, they must be rising ranges of an array with one axis. A chunk that they share
    /// is fetched once.
    ///
    /// An array that a library reads is read by this call, and its requests carry the values.
    pub fn requests(
        &self,
        selection: &Selection,
        parts: &[Region],
        merging: Merging,
    ) -> Result<Vec<Request<'_>>> {
        let mut pieces: Vec<Piece> = Vec::new();
        match &self.storage {
            Storage::Chunked(Chunked { chunk, index, .. }) => {
                for part in parts {
                    let cells = selection.cells(part, chunk);
                    check_pieces(cells.count())?;
                    for (cell, part) in cells.iter() {
                        let origin: Dims = cell
                            .iter()
                            .zip(chunk)
                            .map(|(index, length)| index * length)
                            .collect();
                        match pieces.last_mut() {
                            Some(last) if last.origin == origin => last.part[0].end = part[0].end,
                            _ => pieces.push(Piece {
                                address: index.locate(&cell)?,
                                origin,
                                part,
                            }),
                        }
                    }
                }
            }
            Storage::Contiguous { key, offset, .. } => {
                let size = self.dtype.size() as u64;
                let mut runs = Vec::new();
                let strides = strides(&self.shape, size);
                for part in parts {
                    runs_of_rows(selection, part, &strides, merging.gap, &mut runs)?;
                }
                for part in runs {
                    let bounds = selection.bounds(&part);
                    let mut first_value = *offset;
                    let mut last_value = *offset;
                    for (range, stride) in bounds.iter().zip(&strides) {
                        first_value += range.start * stride;
                        last_value += (range.end - 1) * stride;
                    }
                    let address = ChunkAddress {
                        key: key.clone(),
                        range: Some(first_value..last_value + size),
                        skipped: 0,
                    };
                    let origin = bounds.iter().map(|range| range.start).collect();
                    pieces.push(Piece {
                        address: Some(address),
                        origin,
                        part,
                    });
                }
            }
            Storage::Library(library) => {
                let read_now = |part: &Region| {
                    let needed = self.dtype.bytes(volume(&extent(part)));
                    let fix = "use smaller --read-chunks";
                    host::check_memory(
                        "a block that a library reads",
                        needed,
                        host::memory_budget(),
                        fix,
                    )?;
                    let piece = Piece {
                        address: None,
                        origin: Dims::new(),
                        part: part.clone(),
                    };
                    let values = library.read(selection, part)?;
                    Ok(Request::new(ByteSource::Ready(values), piece))
                };
                return parts.iter().map(read_now).collect();
            }
        }
        Ok(merge(&*self.store, pieces, merging))
    }

    /// Decodes the pieces of a request, and shows each to `visit`.
    pub fn deliver(
        &self,
        selection: &Selection,
        fetched: &Fetched,
        visit: &(dyn Fn(&Tile) + Sync),
    ) -> Result<()> {
        let deliver = |piece| self.deliver_piece(selection, fetched, piece, visit);
        match fetched.pieces {
            [piece] => deliver(piece),
            pieces => pieces.par_iter().try_for_each(deliver),
        }
    }

    /// Cuts one piece out of a request's bytes. Returns `None` if it was never written.
    pub(super) fn stored_bytes<'a>(
        &self,
        fetched: &Fetched<'a>,
        piece: &Piece,
    ) -> Result<Option<&'a [u8]>> {
        let bytes = fetched.bytes.map(|bytes| &bytes[..]);
        let address = piece.address.as_ref();
        // A piece with no range is a whole object.
        let Some(range) = address.and_then(|address| address.range.as_ref()) else {
            return Ok(bytes);
        };
        let start = (range.start - fetched.start) as usize;
        let end = (range.end - fetched.start) as usize;
        match bytes.and_then(|bytes| bytes.get(start..end)) {
            None => Err(self.corrupt(piece, Error::invalid("the file ends before it does"))),
            stored => Ok(stored),
        }
    }

    /// Decodes one piece of a request, and shows it to `visit`. A piece that was never written
    /// shows the fill value.
    pub(super) fn deliver_piece(
        &self,
        selection: &Selection,
        fetched: &Fetched,
        piece: &Piece,
        visit: &dyn Fn(&Tile),
    ) -> Result<()> {
        fetched.stop.check()?;
        let dtype = self.dtype;
        let size = dtype.size();
        let show = |values: Decoded, origin, strides: &[u64]| {
            let made;
            let (bytes, memory) = match values {
                Decoded::Fetched(bytes) => (bytes, fetched.bytes),
                Decoded::Made(buffer) => {
                    made = Bytes::from_owner(buffer);
                    (&made[..], Some(&made))
                }
            };
            visit(&Tile {
                bytes,
                memory,
                dtype,
                selection,
                part: &piece.part,
                origin,
                strides,
            });
        };
        let Some(stored) = self.stored_bytes(fetched, piece)? else {
            let fill = self
                .fill
                .ok_or_else(|| self.corrupt(piece, Error::invalid("it is missing")))?;
            // One row of the fill value stands for every row.
            let lengths = extent(&piece.part);
            let mut strides = Dims::from_elem(0, lengths.len() - 1);
            strides.push(size as u64);
            let row = fill[..size].repeat(lengths[lengths.len() - 1] as usize);
            show(Decoded::Fetched(&row), None, &strides);
            return Ok(());
        };
        match &self.storage {
            Storage::Chunked(Chunked {
                chunk,
                strides,
                decoder,
                ..
            }) => {
                let skipped = piece.address.as_ref().map_or(0, |address| address.skipped);
                let len = dtype.bytes(volume(chunk)) as usize;
                let decoded = decoder.decode(stored, skipped, len).or_else(|error| {
                    // A chunk at the array's edge may end after its last value inside the array.
                    let last_inside =
                        |axis: usize| chunk[axis].min(self.shape[axis] - piece.origin[axis]) - 1;
                    let last_offset: u64 = (0..chunk.len())
                        .map(|axis| last_inside(axis) * strides[axis])
                        .sum();
                    decoder
                        .decode_short(stored, skipped, len, last_offset as usize + size)
                        .ok_or(error)
                });
                let values = decoded.map_err(|error| self.corrupt(piece, error))?;
                show(values, Some(&piece.origin), strides);
            }
            Storage::Contiguous { pipeline, .. } => {
                let no_stage_skipped = 0;
                show(
                    pipeline.decode(stored, no_stage_skipped, stored.len())?,
                    Some(&piece.origin),
                    &strides(&self.shape, size as u64),
                );
            }
            Storage::Library(_) => show(
                Decoded::Fetched(stored),
                None,
                &strides(&extent(&piece.part), size as u64),
            ),
        }
        Ok(())
    }

    /// Adds to a decoding error which chunk is corrupt, where it is stored, and the fix.
    fn corrupt(&self, piece: &Piece, error: Error) -> Error {
        let what = match self.chunk() {
            Some(chunk) => {
                let axes = piece.origin.iter().zip(chunk);
                let cell: Vec<u64> = axes.map(|(start, length)| start / length).collect();
                format!("chunk {cell:?}")
            }
            None => format!("the data at {:?}", piece.origin),
        };
        let place = piece
            .address
            .as_ref()
            .map_or(String::new(), |address| match &address.range {
                Some(range) => format!(" ({}, byte {})", address.key, range.start),
                None => format!(" ({})", address.key),
            });
        error
            .within(format!("{what} of {}{place} is corrupt", self.name))
            .with_fix("restore the file from a good copy, or write it again")
    }

    /// Reads a selection in blocks of the shape `block`, and shows each decoded piece to `visit`. A
    /// chunk that several blocks touch is fetched and decoded for each of them.
    pub fn scan(
        &self,
        selection: &Selection,
        block: &[u64],
        fetcher: &Fetcher,
        visit: &(dyn Fn(&Tile) + Sync),
    ) -> Result<()> {
        self.fetch_blocks(selection, block, fetcher, &|fetched| {
            self.deliver(selection, fetched, visit)
        })
    }

    /// Fetches a selection in blocks of the shape `block`, and gives each request's bytes to `take`.
    pub(super) fn fetch_blocks(
        &self,
        selection: &Selection,
        block: &[u64],
        fetcher: &Fetcher,
        take: &(dyn Fn(&Fetched) -> Result<()> + Sync),
    ) -> Result<()> {
        self.prepare(std::slice::from_ref(selection), fetcher)?;
        let first_axis = 0;
        let (block, merging) = self.fetch_shape(block, first_axis, fetcher.merge_gap);
        let blocks = selection.cells(&selection.positions(), &block);
        fetcher.each(
            blocks.count(),
            self.reads_in_order(),
            &|place| self.requests(selection, &[blocks.get(place).1], merging),
            &|_, fetched| take(&fetched),
        )
    }

    /// Reads a box into `out`, in C order.
    pub fn read(&self, region: &[Range<u64>], fetcher: &Fetcher, out: &mut [u8]) -> Result<()> {
        let selection = Selection::from(region);
        let out = Mutex::new(out);
        let positions = selection.positions();
        self.scan(&selection, &self.shape, fetcher, &|tile| {
            tile.copy_into(&mut out.lock(), &positions);
        })
    }
}
