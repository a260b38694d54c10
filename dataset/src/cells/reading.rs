//! Reads the arrays of joined AnnData files. Each is staged when it is first read: its rows are
//! copied from all files into a temporary file, in their new order.
//!
//! A staged row of a sparse matrix is the columns of its stored values as `u32`, and then those
//! values. The matrix's *pointers* are the number of stored values before each row.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use chunkbench_model::data_type::{Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::{Dtype, Element};
use chunkbench_model::grid::{Region, extent, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_storage::array::copy_box;

use super::matrices::INDEX_BYTES;
use super::sources::{RowReader, Sources};
use super::staging::StagedRows;
use crate::values::{DenseSource, Lines, SparseOutline, SparseSource, add_line, sum_overflows};
use crate::{Error, Result};

/// The rows of one joined array or sparse matrix.
pub(super) struct JoinedRows {
    path: String,
    sources: Arc<Sources>,
    reader: RowReader,
    /// About the bytes of all rows.
    bytes: u64,
    /// The type of a sparse matrix's values. An array has `None`.
    sparse_type: Option<Dtype>,
    /// The staged rows, with the pointers of a sparse matrix.
    staged: OnceLock<Result<(StagedRows, Vec<u64>)>>,
}

impl JoinedRows {
    pub(super) fn new(
        path: &str,
        sources: &Arc<Sources>,
        reader: RowReader,
        bytes: u64,
        sparse_type: Option<Dtype>,
    ) -> Arc<Self> {
        Arc::new(Self {
            path: path.to_owned(),
            sources: sources.clone(),
            reader,
            bytes,
            sparse_type,
            staged: OnceLock::new(),
        })
    }

    fn stage(&self) -> Result<(StagedRows, Vec<u64>)> {
        let Some(dtype) = self.sparse_type else {
            return Ok((
                self.sources
                    .stage(&self.reader, self.bytes, &mut |_, _| {})?,
                Vec::new(),
            ));
        };
        let mut pointers = vec![0; self.sources.cells() as usize + 1];
        let mut count_values = |row: u64, bytes: usize| {
            pointers[row as usize + 1] = (bytes / (INDEX_BYTES + dtype.size())) as u64;
        };
        let staged = self
            .sources
            .stage(&self.reader, self.bytes, &mut count_values)?;
        for row in 1..pointers.len() {
            pointers[row] += pointers[row - 1];
        }
        Ok((staged, pointers))
    }

    fn staged(&self) -> Result<&(StagedRows, Vec<u64>)> {
        self.staged
            .get_or_init(|| self.stage())
            .as_ref()
            .map_err(Error::clone)
    }

    /// Returns the pointers of a sparse matrix, which stages it.
    pub(super) fn pointers(&self) -> Result<&[u64]> {
        Ok(&self.staged()?.1)
    }

    fn each_row(&self, rows: Range<u64>, visit: impl FnMut(&[u8])) -> Result<()> {
        self.staged()?.0.each_row(rows, &self.sources.cache, visit)
    }

    /// Splits a sparse row into its columns and its values.
    fn split_row<'r>(&self, row: &'r [u8]) -> (&'r [u8], &'r [u8]) {
        let size = self.sparse_type.map_or(0, Dtype::size);
        row.split_at(row.len() / (INDEX_BYTES + size) * INDEX_BYTES)
    }
}

/// Which stored array of some rows is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// An array with those very rows.
    Whole,
    /// The three arrays of a sparse matrix.
    Data,
    Indices,
    Indptr,
}

/// One stored array of the result that has to do with cells.
pub(super) struct CellArray {
    pub(super) rows: Arc<JoinedRows>,
    pub(super) part: Part,
    pub(super) array: ArrayMeta,
}

impl CellArray {
    /// Reads a box of values of any type.
    pub(super) fn values(&self, region: &[Range<u64>]) -> Result<Values> {
        if let Some(size) = self.array.data_type.packed_size() {
            let mut bytes = vec![0; (volume(&extent(region)) * size) as usize];
            self.read(region, &mut bytes)?;
            return Ok(Values::Packed(bytes));
        }
        let mut texts = Vec::new();
        self.rows.each_row(region[0].clone(), |text| {
            texts.push(Value::from_bytes(text));
        })?;
        Ok(Values::Each(texts))
    }

    /// Fills `out` with a box of an array that has whole rows.
    fn read_rows(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let row_bytes = out.len() / (region[0].end - region[0].start) as usize;
        let whole_row: Region = whole(&self.array.shape[1..]);
        let mut slots = out.chunks_exact_mut(row_bytes);
        self.rows.each_row(region[0].clone(), |row| {
            let slot = slots.next().expect("there is a slot for each row");
            if row.len() == slot.len() {
                slot.copy_from_slice(row);
            } else {
                copy_box(self.dtype(), (row, &whole_row), (slot, &region[1..]));
            }
        })
    }

    /// Fills `out` with some places of a sparse matrix's `data` or `indices`.
    fn read_places(&self, places: &Range<u64>, pointers: &[u64], mut out: &mut [u8]) -> Result<()> {
        let first = pointers.partition_point(|&start| start <= places.start) - 1;
        let end = pointers.partition_point(|&start| start < places.end);
        let size = self.dtype().size();
        let mut skipped = (places.start - pointers[first]) as usize;
        self.rows.each_row(first as u64..end as u64, |row| {
            let (columns, values) = self.rows.split_row(row);
            let count = (columns.len() / INDEX_BYTES - skipped).min(out.len() / size);
            let slots = out
                .split_off_mut(..count * size)
                .expect("no more than what is left");
            if self.part == Part::Data {
                slots.copy_from_slice(&values[skipped * size..][..count * size]);
            } else if size == INDEX_BYTES {
                slots.copy_from_slice(&columns[skipped * size..][..count * size]);
            } else {
                for (slot, &column) in u64::raw_mut(slots)
                    .iter_mut()
                    .zip(&u32::raw(columns)[skipped..])
                {
                    *slot = u64::from(u32::from_le_bytes(column)).to_le_bytes();
                }
            }
            skipped = 0;
        })
    }
}

impl DenseSource for CellArray {
    fn shape(&self) -> &[u64] {
        &self.array.shape
    }

    fn dtype(&self) -> Dtype {
        self.array.data_type.number().unwrap_or(Dtype::U8)
    }

    fn read_unit(&self) -> Dims {
        let mut row = self.array.shape.clone();
        row[0] = 1;
        row
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        if self.part == Part::Whole {
            return self.read_rows(region, out);
        }
        let pointers = self.rows.pointers()?;
        if self.part == Part::Indptr {
            let size = self.dtype().size();
            for (slot, pointer) in out
                .chunks_exact_mut(size)
                .zip(&pointers[region[0].start as usize..])
            {
                slot.copy_from_slice(&pointer.to_le_bytes()[..size]);
            }
            return Ok(());
        }
        if pointers.last() != self.array.shape.first() {
            let cause = format!(
                "in some file, {} has more values than its pointers count",
                self.rows.path
            );
            return Err(Error::invalid(cause).with_fix("write that file again with anndata"));
        }
        self.read_places(&region[0], pointers, out)
    }
}

/// A joined sparse matrix that has been staged.
pub(super) struct CellMatrix {
    rows: Arc<JoinedRows>,
    shape: Dims,
    dtype: Dtype,
}

impl CellMatrix {
    /// Stages a matrix of this shape, given its `data`.
    pub(super) fn new(data: &CellArray, shape: Dims) -> Result<Self> {
        data.rows.pointers()?;
        Ok(Self {
            rows: data.rows.clone(),
            shape,
            dtype: data.dtype(),
        })
    }
}

impl SparseSource for CellMatrix {
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.shape,
            dtype: self.dtype,
            major: 0,
            pointers: self.rows.pointers().expect("the matrix has been staged"),
        }
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let mut out = Lines::default();
        let mut overflows = false;
        self.rows.each_row(lines, |row| {
            let (columns, values) = self.rows.split_row(row);
            overflows |= add_line(&mut out, self.dtype, u32::raw(columns), values).is_none();
        })?;
        if overflows {
            return Err(sum_overflows(&self.rows.path, self.dtype));
        }
        Ok(out)
    }
}
