//! An opened dense array.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, Selection, extent};
use chunkbench_model::shape::{Dims, strides, volume};
use parking_lot::Mutex;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use super::fetch::{Fetched, Fetcher};
use super::request::{Address, Merging, Piece, Request, Supply, check_pieces, merge, runs_of_rows};
use super::tile::Tile;
use crate::buffer::Buffer;
use crate::codec::{Decoded, Pipeline};
use crate::store::Read;
use crate::{Error, Result, host};

/// The most chunks of a shard that are planned at once, which bounds the memory of a plan.
const MOST_TOGETHER: u64 = 4096;

/// Says where chunks are. It reads what it needs once, and keeps it while the array is open.
pub trait ChunkIndex: Send + Sync {
    /// Reads what locating the chunks of these selections needs.
    fn load(&self, selections: &[Selection], fetcher: &Fetcher) -> Result<()>;

    /// `None` if the chunk was never written.
    fn locate(&self, cell: &[u64]) -> Result<Option<Address>>;
}

/// Turns a chunk's stored bytes into `len` bytes of values.
pub trait Decode: Send + Sync {
    fn decode<'a>(&self, stored: &'a [u8], skipped: u32, len: usize) -> Result<Decoded<'a>>;

    /// The same for a chunk that may end after `needed` bytes, if the format's readers accept that.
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
}

/// A library that does the whole of a read itself.
pub trait Library: Send + Sync {
    /// The values of a part of a selection, in C order.
    fn read(&self, selection: &Selection, part: &Region) -> Result<Buffer>;

    /// Whether several threads gain from reading at once, and the order of reads changes no count.
    fn is_parallel(&self) -> bool {
        false
    }
}

pub struct Chunked {
    pub chunk: Dims,
    /// The shape of a shard, if its chunks should share requests.
    pub shard: Option<Dims>,
    /// Bytes between neighbours in a decoded chunk, which need not be in C order.
    pub strides: Dims,
    pub index: Box<dyn ChunkIndex>,
    pub decoder: Box<dyn Decode>,
}

pub enum Storage {
    Chunked(Chunked),
    /// The values lie in C order from `offset` on. The pipeline is at most a change of byte order.
    Contiguous {
        key: Arc<str>,
        offset: u64,
        pipeline: Pipeline,
    },
    Library(Box<dyn Library>),
}

pub struct Dense {
    /// Its path in the file or group.
    pub name: String,
    pub shape: Dims,
    pub dtype: Dtype,
    pub store: Arc<dyn Read>,
    pub storage: Storage,
    /// What a chunk that was never written holds. `None` makes such a chunk an error.
    pub fill: Option<[u8; 8]>,
    /// What decodes in our place, and why.
    pub fallback: Option<String>,
    /// Whether every read goes through `store`.
    pub counted: bool,
}

impl Dense {
    pub fn chunk(&self) -> Option<&Dims> {
        if let Storage::Chunked(chunked) = &self.storage {
            Some(&chunked.chunk)
        } else {
            None
        }
    }

    /// Whether planning a request already reads, so that batches must be planned in order.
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

    /// The blocks that are fetched at once, and how their ranges merge. Where each block is one chunk of a shard, its
    /// neighbours along the axes from `first_axis` on are fetched with it.
    pub fn together(&self, block: &[u64], first_axis: usize, gap: u64) -> (Dims, Merging) {
        let mut together = Dims::from(block);
        let is_chunk = |chunk: &Dims| {
            (0..block.len()).all(|axis| block[axis] == chunk[axis].min(self.shape[axis]))
        };
        match &self.storage {
            Storage::Chunked(Chunked {
                chunk,
                shard: Some(shard),
                ..
            }) if is_chunk(chunk) => {
                let mut room = MOST_TOGETHER;
                for axis in (first_axis..block.len()).rev() {
                    let count = shard[axis]
                        .min(self.shape[axis])
                        .div_ceil(chunk[axis])
                        .clamp(1, room);
                    (together[axis], room) = (count * chunk[axis], room / count);
                }
                (together, Merging::IN_SHARD)
            }
            _ => (together, Merging::across(gap)),
        }
    }

    /// The requests of one block, which reads these parts of a selection. Several parts must be
    /// rising ranges of a single axis, and then a chunk that they share is fetched once.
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
                let (size, mut runs) = (self.dtype.size() as u64, Vec::new());
                let strides = strides(&self.shape, size);
                for part in parts {
                    runs_of_rows(selection, part, &strides, merging.gap(), &mut runs)?;
                }
                pieces.extend(runs.into_iter().map(|part| {
                    let bounds = selection.bounds(&part);
                    let at = |corner: fn(&Range<u64>) -> u64| {
                        offset
                            + bounds
                                .iter()
                                .zip(&strides)
                                .map(|(range, stride)| corner(range) * stride)
                                .sum::<u64>()
                    };
                    let range = Some(at(|range| range.start)..at(|range| range.end - 1) + size);
                    let origin = bounds.iter().map(|range| range.start).collect();
                    Piece {
                        address: Some(Address {
                            key: key.clone(),
                            range,
                            skipped: 0,
                        }),
                        origin,
                        part,
                    }
                }));
            }
            Storage::Library(library) => {
                let read = |part: &Region| {
                    let (needed, fix) = (
                        self.dtype.bytes(volume(&extent(part))),
                        "use smaller --read-chunks",
                    );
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
                    Ok(Request::new(
                        Supply::Ready(library.read(selection, part)?),
                        piece,
                    ))
                };
                return parts.iter().map(read).collect();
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

    fn deliver_piece(
        &self,
        selection: &Selection,
        fetched: &Fetched,
        piece: &Piece,
        visit: &dyn Fn(&Tile),
    ) -> Result<()> {
        fetched.stop.check()?;
        let (dtype, size) = (self.dtype, self.dtype.size());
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
        let range = piece
            .address
            .as_ref()
            .and_then(|address| address.range.as_ref());
        let stored = match (fetched.bytes.map(|bytes| &bytes[..]), range) {
            (Some(bytes), None) => bytes,
            (bytes, Some(range)) => bytes
                .and_then(|bytes| {
                    bytes.get(
                        (range.start - fetched.start) as usize
                            ..(range.end - fetched.start) as usize,
                    )
                })
                .ok_or_else(|| {
                    self.corrupt(piece, Error::invalid("the file ends before it does"))
                })?,
            (None, None) => {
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
            }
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
                    let last_inside =
                        |axis: usize| chunk[axis].min(self.shape[axis] - piece.origin[axis]) - 1;
                    let last_offset: u64 = (0..chunk.len())
                        .map(|axis| last_inside(axis) * strides[axis])
                        .sum();
                    decoder
                        .decode_short(stored, skipped, len, last_offset as usize + size)
                        .ok_or(error)
                });
                show(
                    decoded.map_err(|error| self.corrupt(piece, error))?,
                    Some(&piece.origin),
                    strides,
                );
            }
            Storage::Contiguous { pipeline, .. } => {
                show(
                    pipeline.decode(stored, 0, stored.len())?,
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

    fn corrupt(&self, piece: &Piece, error: Error) -> Error {
        let what = match self.chunk() {
            Some(chunk) => format!(
                "chunk {:?}",
                piece
                    .origin
                    .iter()
                    .zip(chunk)
                    .map(|(at, length)| at / length)
                    .collect::<Vec<_>>()
            ),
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

    /// Reads a selection in blocks, each of which decodes for itself.
    pub fn scan(
        &self,
        selection: &Selection,
        block: &[u64],
        fetcher: &Fetcher,
        visit: &(dyn Fn(&Tile) + Sync),
    ) -> Result<()> {
        self.prepare(std::slice::from_ref(selection), fetcher)?;
        let (block, merging) = self.together(block, 0, fetcher.merge_gap);
        let blocks = selection.cells(&selection.positions(), &block);
        fetcher.each(
            blocks.count(),
            self.reads_in_order(),
            &|place| self.requests(selection, &[blocks.get(place).1], merging),
            &|_, fetched| self.deliver(selection, &fetched, visit),
        )
    }

    /// Reads a box into `out`, in C order.
    pub fn read(&self, region: &[Range<u64>], fetcher: &Fetcher, out: &mut [u8]) -> Result<()> {
        let (selection, out) = (Selection::from(region), Mutex::new(out));
        let positions = selection.positions();
        self.scan(&selection, &self.shape, fetcher, &|tile| {
            tile.copy_into(&mut out.lock(), &positions)
        })
    }
}
