//! The user's array as a source.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::shape::Dims;
use chunkbench_storage::array::{Array, Dense, Fetcher, Sparse};
use parking_lot::Mutex;

use super::{DenseSource, Lines, Source, SparseSource};
use crate::{Error, Result};

struct StoredDense {
    array: Box<Dense>,
    /// Its chunks, which the array does not know if libhdf5 reads for it.
    chunks: Option<Dims>,
    fetcher: Fetcher,
}

struct StoredSparse {
    array: Box<Sparse>,
    fetcher: Fetcher,
}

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

impl Source {
    pub fn stored(array: Array, chunks: Option<Dims>, fetcher: Fetcher) -> Result<Self> {
        Ok(match array {
            Array::Dense(array) => Self::Dense(stored_dense(array, chunks, fetcher)),
            Array::Sparse(array) => {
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

    fn grain(&self) -> Dims {
        if let Some(chunks) = &self.chunks {
            return chunks
                .iter()
                .zip(self.shape())
                .map(|(&length, &edge)| length.min(edge))
                .collect();
        }
        // Contiguous data is read across gaps, so a run that is shorter than a gap saves nothing.
        let mut room = (self.fetcher.merge_gap / self.dtype().size() as u64).max(1);
        let mut grain = Dims::from(self.shape());
        for length in grain.iter_mut().rev() {
            (*length, room) = (room.min(*length), (room / *length).max(1));
        }
        grain
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        self.array.read(region, &self.fetcher, out)
    }
}

impl SparseSource for StoredSparse {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.array.data.dtype
    }

    fn major(&self) -> usize {
        self.array.major
    }

    fn pointers(&self) -> &[u64] {
        self.array.known_pointers()
    }

    fn grain(&self) -> u64 {
        [&self.array.data, &self.array.indices]
            .iter()
            .filter_map(|part| Some(part.chunk()?[0].min(part.shape[0])))
            .max()
            .unwrap_or(1)
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let (dtype, out) = (self.dtype(), Mutex::new(Some(Lines::default())));
        self.array
            .scan(&lines.into(), u64::MAX, true, &self.fetcher, &|entries| {
                let mut out = out.lock();
                entries.each_line(|(_, indices, values)| {
                    out.take_if(|out| add_line(out, dtype, indices, values).is_none());
                })
            })?;
        out.into_inner()
            .ok_or_else(|| sum_overflows(&self.array.data.name, dtype))
    }
}

pub(super) fn sum_overflows(data: &str, dtype: Dtype) -> Error {
    Error::invalid(format!(
        "{data} has repeated entries whose sum overflows {dtype}"
    ))
    .with_fix("write it again with a wider type, after SciPy's sum_duplicates()")
}

/// Adds a line with its indices sorted, and the values of repeated ones summed. `None` if a sum overflows.
fn add_line(out: &mut Lines, dtype: Dtype, indices: &[[u8; 4]], values: &[u8]) -> Option<()> {
    let indices = indices.iter().map(|&raw| u32::from_le_bytes(raw));
    if indices.clone().is_sorted_by(|a, b| a < b) {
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

/// The sum of some values in their own type. Integers stay exact, also those that a float64 cannot hold.
pub(super) fn sum<'a>(dtype: Dtype, values: impl Iterator<Item = &'a [u8]>) -> Option<[u8; 16]> {
    let mut bytes = [0; 16];
    if dtype.kind() == 'f' {
        // Rounded after each term, as in SciPy's `toarray`.
        values.for_each(|value| dtype.set(dtype.get(&bytes) + dtype.get(value), &mut bytes));
        return Some(bytes);
    }
    let widen = |value: &[u8]| {
        let mut wide = [if dtype.get(value) < 0.0 { 0xFF } else { 0 }; 16];
        wide[..value.len()].copy_from_slice(value);
        i128::from_le_bytes(wide)
    };
    let total: i128 = values.map(widen).sum();
    bytes = total.to_le_bytes();
    (widen(&bytes[..dtype.size()]) == total).then_some(bytes)
}
