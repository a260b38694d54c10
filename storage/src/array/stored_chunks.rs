//! Reads an array's chunks as they are stored, so that they can move to another object unchanged.
//!
//! A *cell* is a chunk's coordinates in the grid of chunks.

use std::ops::Range;

use chunkbench_model::grid::Selection;
use chunkbench_model::shape::{Dims, strides};

use super::dense::{Dense, Storage};
use super::fetch::{Fetched, Fetcher};
use crate::Result;

/// All that decides what a stored chunk's bytes mean, beside the array's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkForm {
    /// The shape of a chunk, whose values are in C order.
    pub chunk: Dims,
    /// The signature of the pipeline that encodes a chunk.
    pub signature: String,
}

/// The stored chunks of an opened array.
pub struct StoredChunks<'a> {
    array: &'a Dense,
    fetcher: &'a Fetcher,
    /// What the bytes of each chunk mean.
    pub form: ChunkForm,
}

/// What becomes of a chunk before it is handed on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChunkCheck {
    /// Nothing.
    None,
    /// It is decoded, so that a damaged one gives an error.
    Decodes,
}

impl<'a> StoredChunks<'a> {
    /// Returns `None` if the array's chunks have no [`ChunkForm`].
    pub fn of(array: &'a Dense, fetcher: &'a Fetcher) -> Option<Self> {
        let Storage::Chunked(chunked) = &array.storage else {
            return None;
        };
        if chunked.strides != strides(&chunked.chunk, array.dtype.size() as u64) {
            return None;
        }
        let form = ChunkForm {
            chunk: chunked.chunk.clone(),
            signature: chunked.decoder.signature()?,
        };
        Some(Self {
            array,
            fetcher,
            form,
        })
    }

    /// Calls `visit` with the cell and the bytes of each written chunk in a box, on the workers and
    /// in any order.
    pub fn each(
        &self,
        region: &[Range<u64>],
        check: ChunkCheck,
        visit: &(dyn Fn(Dims, &[u8]) + Sync),
    ) -> Result<()> {
        let array = self.array;
        let selection = Selection::from(region);
        let take = |fetched: &Fetched| {
            for piece in fetched.pieces {
                if check == ChunkCheck::Decodes {
                    array.deliver_piece(&selection, fetched, piece, &|_| {})?;
                }
                if let Some(bytes) = array.stored_bytes(fetched, piece)? {
                    let axes = piece.origin.iter().zip(&self.form.chunk);
                    visit(axes.map(|(start, length)| start / length).collect(), bytes);
                }
            }
            Ok(())
        };
        array.fetch_blocks(&selection, &array.shape, self.fetcher, &take)
    }
}
