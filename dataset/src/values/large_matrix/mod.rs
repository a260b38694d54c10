//! Reads a sparse matrix with an axis so long that its `indptr`, or one of its lines, may not fit
//! in memory. A line is a row of CSR, or a column of CSC.
//!
//! Such a matrix is read as a stream of entries, one for each stored value. That is slower than by
//! whole lines, but takes the same memory at any size.
//!
//! The matrix's *parts* are its stored arrays `data`, `indices` and `indptr`. A *place* is an index
//! into `data` and `indices`.
//!
//! `indptr`, also called the pointers, has the place at which each line starts. `major` is the axis
//! along which the lines are numbered, so `1 - major` is the axis along a line. *Staging* is the
//! usual way to convert a smaller matrix: it is copied to temporary files by whole lines.

mod cursor;
mod reencode;
mod sorter;

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::Dtype;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::Dims;
use chunkbench_model::units::MIB;
use chunkbench_storage::workspace::Workspace;

use super::DenseSource;
use super::staged::staging_memory;
use super::stored::{sum, sum_overflows};
use crate::convention::LogicalArray;
use crate::{Error, Result};
use cursor::WindowReader;
use sorter::Sorter;

pub(crate) use reencode::{reencode, scratch_bytes, scratch_read_unit};

/// How many entries are handled at once.
const BATCH_ENTRIES: usize = 1 << 18;
/// An estimate of the memory that each row or column costs when a matrix is read by whole lines. It
/// covers the pointers, and the values of one line.
const BYTES_PER_LINE: u64 = 128;
/// By how much reading by whole lines may exceed `--max-memory` before a matrix counts as large. A
/// worker that rewrites an array has the same allowance.
pub(crate) const FREE_STAGING_BYTES: u64 = 32 * MIB;
/// The index of `data` among a matrix's three stored arrays, which are called its parts.
const DATA: usize = 0;
/// The index of `indices` among the parts.
const INDICES: usize = 1;
/// The index of `indptr` among the parts.
const INDPTR: usize = 2;

/// Returns whether a matrix must be read as a stream of entries to stay within this memory.
pub(crate) fn is_large_matrix(matrix: &LogicalArray, memory: u64) -> bool {
    let is_dense = matrix.layout.encoding == Encoding::Dense;
    // Some matrices cannot be streamed. MATLAB stores a matrix of zeros without two of its parts,
    // and the shape of Cell Ranger's matrix may be missing from the metadata.
    if matrix.shape.len() != 2
        || matrix.shape.contains(&0)
        || (!is_dense && matrix.parts.len() != 3)
    {
        return false;
    }
    // The number of values in a chunk of `data`. A chunk may be declared longer than its array, so
    // the matrix's size in bytes serves as an upper bound. 0 means that there are no such chunks.
    let chunk_length = match &matrix.layout.chunks {
        Some(chunk) if !is_dense => chunk[0].min(matrix.bytes),
        _ => 0,
    };
    let for_lines = matrix.shape[0]
        .max(matrix.shape[1])
        .saturating_mul(BYTES_PER_LINE);
    // Staging copies the matrix to temporary files by whole lines.
    let for_staging = staging_memory(&matrix.shape, chunk_length);
    for_lines.max(for_staging) > memory.saturating_add(FREE_STAGING_BYTES)
}

/// A stored value with its position.
#[derive(Clone, Copy)]
struct MatrixEntry {
    /// The position to sort by: the value's line times the length of a line, plus its index.
    key: u64,
    /// The value's little-endian bytes, padded with zeros.
    value: [u8; 8],
}

/// An opened sparse matrix that is read as a stream of entries.
pub(crate) struct LargeMatrix {
    pub shape: Dims,
    pub dtype: Dtype,
    /// 0 for CSR, and 1 for CSC.
    major: usize,
    /// The arrays `data`, `indices` and `indptr`.
    parts: [Arc<dyn DenseSource>; 3],
    /// The paths of those arrays, for messages.
    paths: Vec<String>,
}

impl LargeMatrix {
    /// Opens a sparse matrix for which [`is_large_matrix`] holds. `open` opens a stored array by
    /// its path.
    pub(crate) fn open(
        matrix: &LogicalArray,
        open: &dyn Fn(&str) -> Result<Arc<dyn DenseSource>>,
    ) -> Result<Self> {
        let paths = matrix.parts.clone();
        let parts = [
            open(&paths[DATA])?,
            open(&paths[INDICES])?,
            open(&paths[INDPTR])?,
        ];
        let major = matrix.layout.encoding.major().expect("it is sparse");
        let opened = Self {
            shape: matrix.shape.clone(),
            dtype: parts[DATA].dtype(),
            major,
            parts,
            paths,
        };
        opened.check_parts()?;
        Ok(opened)
    }

    /// Returns the error for damage in one of the three parts. `why` is a phrase that follows its
    /// path.
    fn damage_error(&self, part: usize, why: impl std::fmt::Display) -> Error {
        chunkbench_storage::array::broken_matrix(&self.paths[part], why)
    }

    /// Checks that the three parts have the lengths and the types that the matrix needs.
    fn check_parts(&self) -> Result<()> {
        let stored = self.parts[DATA].shape().first().copied().unwrap_or(0);
        // `data` and `indices` have one item for each stored value. `indptr` has the start of each
        // line, and the end of the last.
        let lengths = [stored, stored, self.shape[self.major] + 1];
        for (part, length) in lengths.into_iter().enumerate() {
            let source = &self.parts[part];
            if source.shape() != [length] {
                return Err(self.damage_error(
                    part,
                    format!("has the shape {:?} instead of [{length}]", source.shape()),
                ));
            }
            if part != DATA && source.dtype().kind() == 'f' {
                return Err(self.damage_error(
                    part,
                    format!("holds {} instead of integers", source.dtype()),
                ));
            }
        }
        if self.shape[0].checked_mul(self.shape[1]).is_none() {
            return Err(self.damage_error(DATA, "belongs to a matrix of over 2^64 values"));
        }
        Ok(())
    }

    /// Returns how many values the matrix stores.
    pub(crate) fn stored(&self) -> u64 {
        self.parts[DATA].shape()[0]
    }

    /// Calls `visit` with the row, the column and the bytes of each stored value. Values with the
    /// same index are summed.
    pub(crate) fn each_value(
        &self,
        workspace: &Workspace,
        mut visit: impl FnMut([u64; 2], [u8; 8]) -> Result<()>,
    ) -> Result<()> {
        let length = self.shape[1 - self.major];
        let mut scan = EntryScan {
            matrix: self,
            data: WindowReader::new(&*self.parts[DATA], &workspace.stop),
            indices: WindowReader::new(&*self.parts[INDICES], &workspace.stop),
            batch: Vec::new(),
            workspace,
        };
        scan.visit_all(&mut |entries| {
            for entry in entries {
                // The key is `line * length + index`. Both coordinates start as the index, and the
                // one along `major` is then set to the line.
                let mut position = [entry.key % length; 2];
                position[self.major] = entry.key / length;
                visit(position, entry.value)?;
            }
            Ok(())
        })
    }

    /// Merges each run of `entries` with the same key into one entry with the sum of their values,
    /// as SciPy reads them. Then calls `visit` with the result. `entries` must be sorted by key.
    /// Fails if a sum overflows the type.
    fn visit_summed(
        &self,
        entries: &[MatrixEntry],
        visit: &mut dyn FnMut(&[MatrixEntry]) -> Result<()>,
    ) -> Result<()> {
        let mut summed = Vec::with_capacity(entries.len());
        for same in entries.chunk_by(|a, b| a.key == b.key) {
            let mut entry = same[0];
            if same.len() > 1 {
                let size = self.dtype.size();
                let total = sum(self.dtype, same.iter().map(|entry| &entry.value[..size]));
                let total = total.ok_or_else(|| sum_overflows(&self.paths[DATA], self.dtype))?;
                entry.value[..size].copy_from_slice(&total[..size]);
            }
            summed.push(entry);
        }
        visit(&summed)
    }
}

/// The state of one pass over all entries of a matrix.
struct EntryScan<'a> {
    matrix: &'a LargeMatrix,
    data: WindowReader<'a>,
    indices: WindowReader<'a>,
    /// The entries that were read and not yet passed on.
    batch: Vec<MatrixEntry>,
    workspace: &'a Workspace,
}

impl EntryScan<'_> {
    /// Calls `visit` with all entries in batches, sorted and with distinct keys. Fails on a damaged
    /// `indptr`.
    fn visit_all(&mut self, visit: &mut dyn FnMut(&[MatrixEntry]) -> Result<()>) -> Result<()> {
        let matrix = self.matrix;
        let mut pointers = WindowReader::new(&*matrix.parts[INDPTR], &self.workspace.stop);
        let mut start = pointers.index(0)?;
        if start != 0 {
            return Err(matrix.damage_error(INDPTR, "does not start at 0"));
        }
        for line in 0..matrix.shape[matrix.major] {
            let end = pointers.index(line + 1)?;
            if end < start || end > matrix.stored() {
                let why = format!(
                    "decreases, or passes the end of {}, at element {}",
                    matrix.paths[DATA],
                    line + 1
                );
                return Err(matrix.damage_error(INDPTR, why));
            }
            if end - start > BATCH_ENTRIES as u64 {
                self.flush(visit)?;
                self.visit_long_line(line, start..end, visit)?;
            } else {
                for place in start..end {
                    let entry = self.read_entry(line, place)?;
                    self.batch.push(entry);
                }
                if self.batch.len() >= BATCH_ENTRIES {
                    self.flush(visit)?;
                }
            }
            start = end;
        }
        self.flush(visit)
    }

    /// Reads the entry at a place in `data` and `indices`, which belongs to this line.
    fn read_entry(&mut self, line: u64, place: u64) -> Result<MatrixEntry> {
        let length = self.matrix.shape[1 - self.matrix.major];
        let index = self.indices.index(place)?;
        if index >= length {
            let why = format!(
                "holds an index at element {place} that is out of range for an axis of length \
                 {length}"
            );
            return Err(self.matrix.damage_error(INDICES, why));
        }
        Ok(MatrixEntry {
            key: line * length + index,
            value: self.data.value(place)?,
        })
    }

    /// Passes the batch to `visit`, and empties it. Unless its keys already rise, it is first
    /// sorted, and values with the same key are summed.
    fn flush(&mut self, visit: &mut dyn FnMut(&[MatrixEntry]) -> Result<()>) -> Result<()> {
        if self.batch.is_sorted_by(|a, b| a.key < b.key) {
            visit(&self.batch)?;
        } else {
            self.batch.sort_by_key(|entry| entry.key);
            self.matrix.visit_summed(&self.batch, visit)?;
        }
        self.batch.clear();
        Ok(())
    }

    /// Passes the entries of a line that is longer than a batch to `visit`. If the line's indices
    /// do not rise, it is first sorted in a temporary file.
    fn visit_long_line(
        &mut self,
        line: u64,
        places: Range<u64>,
        visit: &mut dyn FnMut(&[MatrixEntry]) -> Result<()>,
    ) -> Result<()> {
        if self.indices_rise(places.clone())? {
            for place in places {
                let entry = self.read_entry(line, place)?;
                self.batch.push(entry);
                if self.batch.len() == BATCH_ENTRIES {
                    self.flush(visit)?;
                }
            }
            return Ok(());
        }
        let mut sorter = Sorter::new(self.workspace)?;
        for place in places {
            sorter.add(self.read_entry(line, place)?)?;
        }
        sorter.finish(&mut |entries| self.matrix.visit_summed(entries, visit))
    }

    /// Reads the indices at these places, and returns whether they are sorted and distinct.
    fn indices_rise(&mut self, places: Range<u64>) -> Result<bool> {
        let mut before = self.indices.index(places.start)?;
        for place in places.start + 1..places.end {
            let index = self.indices.index(place)?;
            if index <= before {
                return Ok(false);
            }
            before = index;
        }
        Ok(true)
    }
}
