//! A layout: how an array is stored. That is its format, encoding, chunks, shards and codec.
//!
//! A sparse matrix is stored as three one-dimensional arrays, its parts: `data`, `indices` and
//! `indptr`.
//!
//! A read block is the part of an array that one task reads, like a Dask chunk.

use crate::codec::Codec;
use crate::enum_of_words;
use crate::format::FormatName;
use crate::grid::{Selection, grid_shape};
use crate::shape::{Dims, volume};
use crate::units::GIB;

/// The largest chunk that we read or write. It is HDF5's limit, and each worker holds a chunk.
pub const MAX_CHUNK_BYTES: u64 = 4 * GIB - 1;
/// The most chunks in a layout that we write, or in one shard.
pub const MAX_CHUNKS: u64 = 20_000_000;
/// The length of a read block along an axis that has no chunks, as in AnnData's `read_elem_lazy`.
const DEFAULT_BLOCK: u64 = 1000;
/// What a user must know before a matrix becomes CSC.
pub const CSC_DRAWBACKS: &str = "In CSC, reading cells (rows) is slow, since it goes through the whole \
    matrix. anndata's concat_on_disk and Scanpy's PCA on Dask refuse CSC.";

enum_of_words! {
    /// Whether an array stores all its values, or is a sparse matrix compressed by row or by
    /// column.
    pub Encoding, "encoding" {
        Dense = "dense",
        Csr = "csr",
        Csc = "csc",
    }
}

impl Encoding {
    /// Returns the axis along which a sparse matrix is compressed, or `None` for a dense array.
    pub fn major(self) -> Option<usize> {
        match self {
            Self::Dense => None,
            Self::Csr => Some(0),
            Self::Csc => Some(1),
        }
    }
}

/// How an array is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The format of the array's dataset.
    pub format: FormatName,
    /// Dense, CSR or CSC.
    pub encoding: Encoding,
    /// The shape of a chunk, or `None` if the array is contiguous. For a sparse layout it has one
    /// axis: the number of elements of `data` and `indices`.
    pub chunks: Option<Dims>,
    /// The shape of a shard in Zarr v3, in the same terms as the chunks.
    pub shards: Option<Dims>,
    /// What compresses a chunk.
    pub codec: Codec,
    /// The page size of the array's HDF5 file, if that has pages.
    pub hdf5_page: Option<u64>,
}

impl Layout {
    /// Returns the shape of the blocks that AnnData's `read_elem_lazy` reads if it is given no
    /// chunks.
    pub fn default_block(&self, shape: &[u64]) -> Dims {
        let length = |axis: usize| match (self.encoding.major(), &self.chunks) {
            (Some(major), _) if major != axis => u64::MAX,
            (None, Some(chunks)) => chunks[axis],
            _ => DEFAULT_BLOCK,
        };
        shape
            .iter()
            .enumerate()
            .map(|(axis, &edge)| length(axis).min(edge))
            .collect()
    }

    /// Returns the layout of one of a sparse matrix's three arrays, which has `len` elements.
    #[must_use]
    pub fn of_part(&self, len: u64) -> Self {
        // HDF5 allows no chunk that is longer than its array, so an empty array has no chunks.
        let can_have_chunks = len > 0 || !self.format.features().max_shape;
        let mut chunks = None;
        let mut shards = None;
        let mut codec = Codec::default();
        if can_have_chunks && let Some(chunk) = &self.chunks {
            let chunk = chunk[0].min(len).max(1);
            chunks = Some(Dims::from_elem(chunk, 1));
            if let Some(shard) = &self.shards {
                let shard = shard[0].min(len.max(1)).next_multiple_of(chunk);
                shards = Some(Dims::from_elem(shard, 1));
            }
            codec = self.codec.clone();
        }
        Self {
            encoding: Encoding::Dense,
            chunks,
            shards,
            codec,
            ..self.clone()
        }
    }

    /// Returns the layout of a sparse matrix's `data` and `indices`, which have `len` elements.
    /// Unlike [`Layout::of_part`], it keeps a chunk or a shard that is longer than they are.
    #[must_use]
    pub fn of_values(&self, len: u64) -> Self {
        if len == 0 || self.chunks.is_none() {
            self.of_part(len)
        } else {
            Self {
                encoding: Encoding::Dense,
                ..self.clone()
            }
        }
    }

    /// Returns how many more files or objects an array of this shape has than it would have in one
    /// chunk. `values` is the number of values that a sparse layout stores.
    pub fn extra_objects(&self, shape: &[u64], values: u64) -> u64 {
        let in_one_piece = Self {
            chunks: None,
            shards: None,
            ..self.clone()
        };
        let least = in_one_piece.objects(shape, values);
        self.objects(shape, values).saturating_sub(least)
    }

    /// Returns how many objects it takes to append these selections to a dense array, one after
    /// another. Each writes the chunks or shards that it touches, and the array's metadata. A format
    /// with one file writes that again.
    pub fn appended_objects(&self, steps: &[Selection]) -> u64 {
        let cell = self.shards.as_ref().or(self.chunks.as_ref());
        let objects = |step: &Selection| match cell {
            Some(cell) if !self.format.features().one_file => step.cell_count(cell) + 1,
            _ => 1,
        };
        steps.iter().map(objects).sum()
    }

    /// Returns how many files or objects we write for an array of this shape. `values` is the
    /// number of values that a sparse layout stores.
    pub fn objects(&self, shape: &[u64], values: u64) -> u64 {
        let cells = |layout: &Self, shape: &[u64]| {
            layout
                .shards
                .as_ref()
                .or(layout.chunks.as_ref())
                .map_or(1, |cell| volume(&grid_shape(shape, cell)))
        };
        // The root and each node have a metadata file, and in v2 the attributes of `X` have their
        // own.
        let metadata = 2 + u64::from(self.format == FormatName::Zarr2);
        match self.encoding.major() {
            _ if self.format.features().one_file => 1,
            None => cells(self, shape).saturating_add(metadata),
            Some(major) => {
                // The lengths are those of `data`, `indices` and `indptr`. Each also has a metadata
                // file.
                let parts = [values, values, shape[major] + 1]
                    .map(|len| cells(&self.of_part(len), &[len]) + 1);
                parts.iter().sum::<u64>() + metadata
            }
        }
    }
}
