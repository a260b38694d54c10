//! The read path: opened arrays of any format, and how selections of them become requests.

mod batches;
mod dense;
mod entries;
mod fetch;
mod request;
mod sparse;
mod tile;

pub(crate) use batches::Batch;
pub use batches::batches;
pub use dense::{ChunkIndex, Chunked, Decode, Dense, Library, Storage};
pub use entries::{Line, broken_matrix};
pub use fetch::{AHEAD_BYTES, Fetcher, Work};
pub use request::{Address, BYTES_PER_PIECE, MAX_MERGED_BYTES, Merging, Request, Supply};
pub use sparse::{MAX_LENGTH, Sparse};
pub use tile::{Rows, Tile, copy_box};

pub enum Array {
    Dense(Box<Dense>),
    Sparse(Box<Sparse>),
}

impl Array {
    /// Its dense arrays: itself, or the three of a sparse matrix.
    pub fn parts(&self) -> Vec<&Dense> {
        match self {
            Self::Dense(dense) => vec![dense],
            Self::Sparse(sparse) => vec![&sparse.data, &sparse.indices, &sparse.indptr],
        }
    }

    /// What decodes in our place and why, or nothing.
    pub fn fallback(&self) -> String {
        self.parts()
            .iter()
            .find_map(|part| part.fallback.clone())
            .unwrap_or_default()
    }
}
