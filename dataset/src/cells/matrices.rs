//! Reads the rows of one file's matrix in the columns and the type of the joined matrix.
//!
//! A dense row is all its values. A sparse row is the columns of its stored values, as `u32` in
//! rising order, and then those values.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::grid::{split, whole};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::ChunkDecoder;

use super::genes::{Alignment, DROPPED};
use super::sources::{Emit, Sources};
use super::staging::RowBatch;
use super::survey::StoredMatrix;
use crate::convention::DatasetFile;
use crate::convention::attribute::integer;
use crate::values::{ArrayValues, DenseSource, ValueSource, batches, stored_dense};
use crate::{Error, Result};

/// The bytes of a column's number in a sparse row.
pub(super) const INDEX_BYTES: usize = 4;

/// A joined matrix, and the matrices that it is made of.
pub(super) struct MatrixRows {
    /// Each file's matrix, or `None` if the file lacks it.
    pub(super) stored: Vec<Option<StoredMatrix>>,
    pub(super) alignment: Alignment,
    pub(super) dtype: Dtype,
}

/// Reads a box of numbers, and converts them to a type that holds them.
fn read_as(source: &dyn DenseSource, region: &[Range<u64>], dtype: Dtype) -> Result<Buffer> {
    let own = source.dtype();
    let count = volume(&chunkbench_model::grid::extent(region));
    let mut stored = Buffer::with_len(own.bytes(count) as usize);
    if count > 0 {
        source.read(region, &mut stored)?;
    }
    if own == dtype {
        return Ok(stored);
    }
    let mut converted = Buffer::with_len(dtype.bytes(count) as usize);
    for (from, to) in stored
        .chunks_exact(own.size())
        .zip(converted.chunks_exact_mut(dtype.size()))
    {
        if dtype.kind() == 'f' {
            dtype.set(own.get(from), to);
        } else {
            to.copy_from_slice(&integer(own, from).to_le_bytes()[..dtype.size()]);
        }
    }
    Ok(converted)
}

/// Reads some integers of any type. A negative one becomes 0 or very large, and so is found wrong.
fn read_integers(source: &dyn DenseSource, places: Range<u64>) -> Result<Vec<u64>> {
    let dtype = source.dtype();
    let bytes = read_as(source, &[places], dtype)?;
    Ok(
        with_type!(dtype, T => T::raw(&bytes).iter().map(|&raw| T::widen(raw) as i64 as u64).collect()),
    )
}

fn damaged(path: &str) -> Error {
    Error::invalid(format!(
        "the indices or the pointers of {path} do not fit its shape"
    ))
    .with_fix("write the file again from its source")
}

/// Opens the stored array at a path.
fn open_numbers(file: &DatasetFile, path: &str, sources: &Sources) -> Result<Arc<dyn DenseSource>> {
    let array = file
        .container
        .dense(path)
        .map_err(|error| error.within(path))?;
    Ok(stored_dense(
        Box::new(array),
        None,
        sources.workspace.fetcher(&*file.store),
    ))
}

/// Opens `data`, `indices` and `indptr` of a matrix as CSR. A matrix in another encoding is first
/// converted, into temporary files.
fn open_as_csr(
    file: &DatasetFile,
    matrix: &StoredMatrix,
    sources: &Sources,
) -> Result<[Arc<dyn DenseSource>; 3]> {
    let array = &matrix.array;
    if let (Encoding::Csr, [data, indices, indptr]) = (array.layout.encoding, &array.parts[..]) {
        let open = |path| open_numbers(file, path, sources);
        return Ok([open(data)?, open(indices)?, open(indptr)?]);
    }
    let workspace = &sources.workspace;
    let (stored, _) = file.choose(Some(&array.path))?;
    let opened = stored.open(&file.location(), ChunkDecoder::Native)?;
    let source = ValueSource::stored(
        opened,
        array.layout.chunks.clone(),
        workspace.fetcher(&*file.store),
    )?;
    let by_rows = 0;
    ArrayValues::new(source, &workspace.stop).compressed(by_rows, workspace)
}

impl MatrixRows {
    /// Emits a file's rows as dense ones. What the file lacks is NaN.
    pub(super) fn read_dense(&self, sources: &Sources, file: usize, emit: Emit) -> Result<()> {
        let size = self.dtype.size();
        let mut missing = vec![0; size];
        self.dtype.set(f64::NAN, &mut missing);
        let empty_row = missing.repeat(self.alignment.width as usize);
        let mut source = None;
        if let Some(matrix) = self.stored[file]
            .as_ref()
            .filter(|matrix| matrix.values > 0)
        {
            source = Some(open_numbers(
                &sources.open(file)?,
                &matrix.array.path,
                sources,
            )?);
        }
        let own_width = source
            .as_ref()
            .map_or(0, |source| volume(&source.shape()[1..]));
        let row_bytes = self.dtype.bytes(own_width.max(self.alignment.width)).max(1);
        let mut rows_at_once = (sources.batch_bytes() / row_bytes).max(1);
        // Whole chunks are read at once if they fit, or each would be decoded many times.
        if let Some(chunk_rows) = source.as_ref().map(|source| source.read_unit()[0])
            && chunk_rows * row_bytes <= sources.workspace.memory / 16
        {
            rows_at_once = rows_at_once.next_multiple_of(chunk_rows);
        }
        for rows in split(0..sources.cells_in(file), |rest| {
            rest.end.min(rest.start + rows_at_once)
        }) {
            let mut values = Buffer::default();
            if let Some(source) = &source {
                let mut region = whole(source.shape());
                region[0] = rows.clone();
                values = read_as(&**source, &region, self.dtype)?;
            }
            let mut batch = RowBatch::default();
            for row in 0..(rows.end - rows.start) as usize {
                let own = &values[row * own_width as usize * size..][..own_width as usize * size];
                let start = batch.bytes.len();
                if let Some(columns) = &self.alignment.columns[file] {
                    batch.bytes.extend_from_slice(&empty_row);
                    for (value, &column) in own.chunks_exact(size).zip(columns.iter()) {
                        if column != DROPPED {
                            batch.bytes[start + column as usize * size..][..size]
                                .copy_from_slice(value);
                        }
                    }
                } else {
                    batch.bytes.extend_from_slice(own);
                    batch.bytes.extend_from_slice(&empty_row[own.len()..]);
                }
                batch.end_row();
            }
            emit(rows.start, &batch)?;
        }
        Ok(())
    }

    /// Emits a file's rows as sparse ones. A file that lacks the matrix emits none, and so its rows
    /// are empty.
    pub(super) fn read_sparse(&self, sources: &Sources, file: usize, emit: Emit) -> Result<()> {
        let Some(matrix) = self.stored[file]
            .as_ref()
            .filter(|matrix| matrix.values > 0)
        else {
            return Ok(());
        };
        let path = &matrix.array.path;
        let cells = sources.cells_in(file);
        let [data, indices, indptr] = open_as_csr(&sources.open(file)?, matrix, sources)?;
        if indptr.shape() != [cells + 1] || indices.shape() != data.shape() {
            return Err(damaged(path));
        }
        let pointers = read_integers(&*indptr, 0..cells + 1)?;
        if !pointers.is_sorted() || pointers[cells as usize] > data.shape()[0] {
            return Err(damaged(path));
        }
        let size = self.dtype.size();
        let values_at_once = (sources.batch_bytes() / 8).max(data.read_unit()[0]);
        // Each holds the new column of a value in its high half, and its place in the row below.
        let mut keys: Vec<u64> = Vec::new();
        for rows in batches(&pointers, 0..cells, values_at_once) {
            let bounds = &pointers[rows.start as usize..=rows.end as usize];
            let places = bounds[0]..bounds[bounds.len() - 1];
            let values = read_as(&*data, std::slice::from_ref(&places), self.dtype)?;
            let mut columns = read_integers(&*indices, places.clone())?;
            if columns
                .iter()
                .any(|&column| column >= matrix.array.shape[1])
            {
                return Err(damaged(path));
            }
            if let Some(new_columns) = &self.alignment.columns[file] {
                for column in &mut columns {
                    *column = new_columns[*column as usize].into();
                }
            }
            let mut batch = RowBatch::default();
            batch.bytes.reserve(columns.len() * (INDEX_BYTES + size));
            for row in bounds.windows(2) {
                let own = (row[0] - places.start) as usize..(row[1] - places.start) as usize;
                let row_values = &values[own.start * size..own.end * size];
                let row_columns = &columns[own];
                let is_in_order =
                    row_columns.is_sorted() && row_columns.last() != Some(&DROPPED.into());
                if is_in_order {
                    batch.bytes.extend(
                        row_columns
                            .iter()
                            .flat_map(|&column| (column as u32).to_le_bytes()),
                    );
                    batch.bytes.extend_from_slice(row_values);
                } else {
                    keys.clear();
                    let kept = (0..)
                        .zip(row_columns)
                        .filter(|&(_, &column)| column != u64::from(DROPPED));
                    keys.extend(kept.map(|(place, column)| column << 32 | place));
                    keys.sort_unstable();
                    batch.bytes.extend(
                        keys.iter()
                            .flat_map(|key| ((key >> 32) as u32).to_le_bytes()),
                    );
                    with_type!(self.dtype, T => {
                        let row_values = T::raw(row_values);
                        let start = batch.bytes.len();
                        batch.bytes.resize(start + keys.len() * size, 0);
                        for (slot, &key) in T::raw_mut(&mut batch.bytes[start..]).iter_mut().zip(&keys) {
                            *slot = row_values[key as u32 as usize];
                        }
                    });
                }
                batch.end_row();
            }
            emit(rows.start, &batch)?;
        }
        Ok(())
    }
}
