//! The requests that a read makes to a store. Byte ranges that lie close together in one object are
//! merged into one request.
//!
//! A *block* is the part of a read that is planned at once. It lies in *pieces*, which are chunks
//! or runs of contiguous values. A *position* counts only the selected indices along an axis.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::grid::{Region, Selection, split};
use chunkbench_model::shape::Dims;
use chunkbench_model::units::MIB;
use smallvec::{SmallVec, smallvec};

use crate::buffer::Buffer;
use crate::store::{ByteSpan, ReadableStore};
use crate::{Result, host};

/// The largest request that merging makes.
pub const MAX_MERGED_BYTES: u64 = 8 * MIB;

/// The largest request that the chunks of a shard merge into. A cloud sends about this much during
/// one round trip. Larger requests would save few round trips, and fewer of them could run at once.
/// Unit tests use a low limit, to reach it with small arrays.
const MAX_IN_SHARD_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 2 * MIB };

/// The rule for which byte ranges of one object share a request.
#[derive(Clone, Copy)]
pub struct Merging {
    /// The most unwanted bytes between two ranges that are merged.
    pub(super) gap: u64,
    /// The most bytes in a merged request.
    max_bytes: u64,
}

impl Merging {
    /// The rule for the chunks of a shard. Only chunks that touch are merged, so no unwanted byte
    /// is read.
    pub(super) const IN_SHARD: Self = Self {
        gap: 0,
        max_bytes: MAX_IN_SHARD_BYTES,
    };

    /// Merges ranges that lie no more than `gap` bytes apart.
    pub fn across(gap: u64) -> Self {
        Self {
            gap,
            max_bytes: MAX_MERGED_BYTES,
        }
    }
}

/// The memory that the plan of a block takes for each of its pieces.
pub const BYTES_PER_PIECE: u64 = (size_of::<Piece>() + size_of::<Request>()) as u64;

/// Fails if the plan of a block with this many pieces would not fit in memory.
pub(super) fn check_pieces(pieces: u64) -> Result<()> {
    let needed = pieces.saturating_mul(BYTES_PER_PIECE);
    let fix = "use smaller --read-chunks, or a smaller selection";
    host::check_memory(
        format_args!("a block that lies in {pieces} pieces"),
        needed,
        host::memory_budget(),
        fix,
    )
}

/// Where a chunk's stored bytes are.
#[derive(Clone, Debug)]
pub struct ChunkAddress {
    /// The key of the object that holds the chunk.
    pub key: Arc<str>,
    /// The chunk's bytes in the object. `None` is the whole object.
    pub range: Option<Range<u64>>,
    /// A bit for each stage of the codec that was left out.
    pub skipped: u32,
}

/// One chunk, or one run of contiguous data, and the part of the selection that it holds.
pub struct Piece {
    /// Where the piece is stored. `None` if it was never written.
    pub address: Option<ChunkAddress>,
    /// The coordinates of its first value.
    pub origin: Dims,
    /// The positions in the selection that the piece holds.
    pub part: Region,
}

/// Where a request's bytes come from.
pub enum ByteSource<'a> {
    /// A read from a store, with the object's key and the part of it.
    Store(&'a dyn ReadableStore, Arc<str>, ByteSpan),
    /// A library has read the values already.
    Ready(Buffer),
    /// There are no bytes, since the chunk was never written.
    Nothing,
}

/// One read of a store, and the pieces that it brings.
pub struct Request<'a> {
    /// Where the bytes come from.
    pub supply: ByteSource<'a>,
    /// The pieces that the bytes hold. Most requests have one.
    pub pieces: SmallVec<[Piece; 1]>,
    /// A number that comes back with the bytes. It says whether they are a sparse matrix's `data`
    /// or its `indices`.
    pub tag: usize,
}

impl<'a> Request<'a> {
    /// Makes a request for something other than chunks, such as an index.
    pub fn bare(supply: ByteSource<'a>) -> Self {
        Self {
            supply,
            pieces: SmallVec::new(),
            tag: 0,
        }
    }

    /// Makes a request for one piece.
    pub(super) fn new(supply: ByteSource<'a>, piece: Piece) -> Self {
        Self {
            supply,
            pieces: smallvec![piece],
            tag: 0,
        }
    }
}

/// Turns pieces into requests, in the order of their places in the store. Neighbours share a
/// request as far as the rule for merging allows.
pub(super) fn merge(
    store: &dyn ReadableStore,
    mut pieces: Vec<Piece>,
    Merging { gap, max_bytes }: Merging,
) -> Vec<Request<'_>> {
    /// Returns the piece's key and offset, if it is a part of an object.
    fn place(piece: &Piece) -> Option<(&str, u64)> {
        let address = piece.address.as_ref()?;
        Some((&address.key, address.range.as_ref()?.start))
    }
    pieces.sort_by(|a, b| place(a).cmp(&place(b)));
    let mut requests: Vec<Request> = Vec::new();
    for piece in pieces {
        let Some(ChunkAddress { key, range, .. }) = &piece.address else {
            requests.push(Request::new(ByteSource::Nothing, piece));
            continue;
        };
        if let (Some(range), Some(last)) = (range, requests.last_mut())
            && let ByteSource::Store(_, last_key, ByteSpan::Range(merged)) = &mut last.supply
            && last_key == key
            && range.start <= merged.end.saturating_add(gap)
            && range.end - merged.start <= max_bytes
        {
            merged.end = merged.end.max(range.end);
            last.pieces.push(piece);
        } else {
            let supply = ByteSource::Store(
                store,
                key.clone(),
                range.clone().map_or(ByteSpan::Whole, ByteSpan::Range),
            );
            requests.push(Request::new(supply, piece));
        }
    }
    requests
}

/// Splits a part of a selection of a contiguous array into boxes, and appends them to `out`. Each
/// box can be fetched as one byte range. Its selected values are at most `gap` bytes apart, and it
/// spans at most [`MAX_MERGED_BYTES`].
pub(super) fn runs_of_rows(
    selection: &Selection,
    part: &Region,
    strides: &[u64],
    gap: u64,
    out: &mut Vec<Region>,
) -> Result<()> {
    // Goes from the last axis outwards, and stops at the first axis that takes several runs. `len`
    // is the bytes that one position along the current axis spans.
    let mut len = strides[strides.len() - 1];
    let mut axis = part.len();
    let runs = loop {
        axis -= 1;
        let pick = &selection.0[axis];
        let stride = strides[axis];
        // The bytes from the start of position `first` to the end of position `last`.
        let span = |first: u64, last: u64| (pick.at(last) - pick.at(first)) * stride + len;
        // The closure returns the end of the run that starts at `rest.start`.
        let runs: Vec<Range<u64>> = split(part[axis].clone(), |rest| {
            // The position at which a run from `rest.start` would become too long.
            let fitting = pick
                .below(pick.at(rest.start) + (MAX_MERGED_BYTES - len) / stride + 1)
                .min(rest.end);
            // Whether consecutive indices lie close enough to those before them to join the run.
            let near = |run: &Range<u64>| {
                run.start == rest.start || span(run.start - 1, run.start) - 2 * len <= gap
            };
            if stride - len > gap {
                return rest.start + 1;
            }
            pick.runs(rest.start..fitting)
                .take_while(near)
                .last()
                .map_or(fitting, |run| run.end)
        })
        // One more than fits in memory is enough for `check_pieces` to refuse.
        .take((host::memory_budget() / BYTES_PER_PIECE + 1) as usize)
        .collect();
        if runs.len() > 1 || axis == 0 {
            break runs;
        }
        len = span(part[axis].start, part[axis].end - 1);
    };
    // The same runs repeat for each position along the earlier axes.
    let outer = selection.cells(&part[..axis], &Dims::from_elem(1, axis));
    check_pieces(outer.count().saturating_mul(runs.len() as u64))?;
    for (_, leading) in outer.iter() {
        for run in &runs {
            let axes = leading.iter().chain([run]).chain(&part[axis + 1..]);
            out.push(axes.cloned().collect());
        }
    }
    Ok(())
}
