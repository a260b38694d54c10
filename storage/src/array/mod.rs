//! Reads opened arrays of any format. A selection of an array becomes requests to a store, and the
//! bytes that come back are decoded into values.

mod batches;
mod dense;
mod entries;
mod fetch;
mod request;
mod sparse;
mod stored_chunks;
mod tile;

pub(crate) use batches::Batch;
pub use batches::batches;
pub use dense::{ChunkIndex, Chunked, Decode, Dense, LibraryReader, Storage};
pub use entries::{SparseLine, broken_matrix};
pub use fetch::{AHEAD_BYTES, BatchSteps, Fetcher};
pub use request::{BYTES_PER_PIECE, ByteSource, ChunkAddress, MAX_MERGED_BYTES, Merging, Request};
pub use sparse::{MAX_LENGTH, Sparse};
pub use stored_chunks::{ChunkCheck, ChunkForm, StoredChunks};
pub use tile::{Rows, Tile, copy_box};

/// An opened array of any format.
pub enum Array {
    /// An array that stores every value.
    Dense(Box<Dense>),
    /// A CSR or CSC matrix.
    Sparse(Box<Sparse>),
}

impl Array {
    /// Returns the dense arrays that are stored: the array itself, or the three of a sparse matrix.
    pub fn parts(&self) -> Vec<&Dense> {
        match self {
            Self::Dense(dense) => vec![dense],
            Self::Sparse(sparse) => vec![&sparse.data, &sparse.indices, &sparse.indptr],
        }
    }

    /// Returns a text that names the library which decodes the array, and says why we cannot. The
    /// text is empty if we decode the array ourselves.
    pub fn fallback(&self) -> String {
        self.parts()
            .iter()
            .find_map(|part| part.fallback.clone())
            .unwrap_or_default()
    }
}
