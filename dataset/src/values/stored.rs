//! Reads the values of an array that is stored in a file or a Zarr store, such as the user's input.
//!
//! A source's *read unit* is the least that it can read without reading more, which is usually a
//! chunk. A *line* is a row of CSR, or a column of CSC.
//!
//! A *source* is a reader of an array's values. `indptr` has the number of stored values before
//! each line. A `Fetcher` has the threads and the settings with which chunks are requested and
//! decoded.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_storage::array::{Array, Dense, Fetcher, Sparse, StoredChunks};
use parking_lot::Mutex;

use super::{DenseSource, Lines, SparseOutline, SparseSource, ValueSource};
use crate::convention::attribute::integer;
use crate::{Error, Result};

/// A stored dense array.
struct StoredDense {
    array: Box<Dense>,
    /// The chunk shape, or `None` if the array is contiguous. It is kept here because `array` does
    /// not know its chunks when it is read through libhdf5.
    chunks: Option<Dims>,
    fetcher: Fetcher,
}

/// A stored CSR or CSC matrix.
struct StoredSparse {
    array: Box<Sparse>,
    fetcher: Fetcher,
}

/// Returns a source for a stored dense array. `chunks` is its chunk shape, for an array that does
/// not know its own.
pub(crate) fn stored_dense(
    array: Box<Dense>,
    chunks: Option<Dims>,
    fetcher: Fetcher,
) -> Arc<dyn DenseSource> {
    Arc::new(StoredDense {
        chunks: array.chunk().cloned().or(chunks),
        array,
        fetcher,
    })
}

impl ValueSource {
    /// Returns a source for a stored array. A sparse matrix's `indptr` is read at once. `chunks` is
    /// the chunk shape of a dense array that does not know its own.
    pub fn stored(array: Array, chunks: Option<Dims>, fetcher: Fetcher) -> Result<Self> {
        Ok(match array {
            Array::Dense(array) => Self::Dense(stored_dense(array, chunks, fetcher)),
            Array::Sparse(array) => {
                // This reads and caches `indptr`, which `SparseSource::pointers` returns later.
                array.pointers(&fetcher)?;
                Self::Sparse(Arc::new(StoredSparse { array, fetcher }))
            }
        })
    }
}

impl DenseSource for StoredDense {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.array.dtype
    }

    /// Returns the smallest box that can be read without reading more, such as a chunk.
    fn read_unit(&self) -> Dims {
        if let Some(chunks) = &self.chunks {
            return chunks
                .iter()
                .zip(self.shape())
                .map(|(&length, &edge)| length.min(edge))
                .collect();
        }
        // The array is contiguous. Reads that are up to `merge_gap` bytes apart are merged, so a
        // read unit of fewer bytes would save nothing. The unit is thus a run of about that many
        // bytes in C order, filled from the last axis to the first.
        let mut room = (self.fetcher.merge_gap / self.dtype().size() as u64).max(1);
        let mut unit = Dims::from(self.shape());
        for length in unit.iter_mut().rev() {
            let full = *length;
            *length = room.min(full);
            room = (room / full).max(1);
        }
        unit
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        self.array.read(region, &self.fetcher, out)
    }

    fn stored_chunks(&self) -> Option<StoredChunks<'_>> {
        StoredChunks::of(&self.array, &self.fetcher)
    }
}

impl SparseSource for StoredSparse {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.array.shape,
            dtype: self.array.data.dtype,
            major: self.array.major,
            pointers: self.array.known_pointers(),
        }
    }

    /// Returns the read unit: how many stored values may have to be decoded to read a single one.
    fn read_unit(&self) -> u64 {
        [&self.array.data, &self.array.indices]
            .iter()
            .filter_map(|part| Some(part.chunk()?[0].min(part.shape[0])))
            .max()
            .unwrap_or(1)
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let dtype = self.dtype();
        let pointers = self.pointers();
        let count = (pointers[lines.end as usize] - pointers[lines.start as usize]) as usize;
        let empty = Lines {
            ends: Vec::new(),
            indices: Vec::with_capacity(count),
            data: Vec::with_capacity(count * dtype.size()),
        };
        // This becomes `None` once a sum overflows.
        let out = Mutex::new(Some(empty));
        // All lines are read as one block, so that they arrive in order.
        let lines_per_block = u64::MAX;
        let whole_lines = true;
        self.array.scan(
            &lines.into(),
            lines_per_block,
            whole_lines,
            &self.fetcher,
            &|entries| {
                let mut out = out.lock();
                entries.each_line(|(_, indices, values)| {
                    let Some(lines) = &mut *out else {
                        return;
                    };
                    let added = add_line(lines, dtype, indices, values);
                    if added.is_none() {
                        *out = None;
                    }
                })
            },
        )?;
        out.into_inner()
            .ok_or_else(|| sum_overflows(&self.array.data.name, dtype))
    }
}

/// Returns the error for values with the same index whose sum does not fit their type. `data` is
/// the path of their array.
pub(crate) fn sum_overflows(data: &str, dtype: Dtype) -> Error {
    Error::invalid(format!(
        "{data} has repeated entries whose sum overflows {dtype}"
    ))
    .with_fix("write it again with a wider type, after SciPy's sum_duplicates()")
}

/// Appends a row or column with its indices sorted, and the values of repeated indices summed.
/// Returns `None` if a sum overflows.
pub(crate) fn add_line(
    out: &mut Lines,
    dtype: Dtype,
    indices: &[[u8; 4]],
    values: &[u8],
) -> Option<()> {
    let indices = indices.iter().map(|&raw| u32::from_le_bytes(raw));
    // Counting, unlike stopping at the first fault, is done for many indices at once.
    let neighbours = indices.clone().zip(indices.clone().skip(1));
    if neighbours.filter(|(index, next)| index >= next).count() == 0 {
        out.indices.extend(indices);
        out.data.extend(values);
    } else {
        let mut entries: Vec<(u32, &[u8])> =
            indices.zip(values.chunks_exact(dtype.size())).collect();
        entries.sort_by_key(|&(index, _)| index);
        for same in entries.chunk_by(|a, b| a.0 == b.0) {
            out.indices.push(same[0].0);
            match same {
                [(_, only)] => out.data.extend(*only),
                _ => out
                    .data
                    .extend(&sum(dtype, same.iter().map(|entry| entry.1))?[..dtype.size()]),
            }
        }
    }
    out.ends.push(out.indices.len());
    Some(())
}

/// Adds up values of the type `dtype`, for the entries of a sparse matrix that share an index. The
/// sum is in the first `dtype.size()` bytes of the result. Integers are added exactly, and give
/// `None` if the sum overflows the type.
pub(super) fn sum<'a>(dtype: Dtype, values: impl Iterator<Item = &'a [u8]>) -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    if dtype.kind() == 'f' {
        // Rounded after each term, as in SciPy's `toarray`.
        for value in values {
            dtype.set(dtype.get(&bytes) + dtype.get(value), &mut bytes);
        }
        return Some(bytes);
    }
    let total: i128 = values.map(|value| integer(dtype, value)).sum();
    bytes = total.to_le_bytes();
    (integer(dtype, &bytes) == total).then_some(bytes)
}
