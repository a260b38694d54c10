//! A matrix with an axis so long that its `indptr`, or one of its lines, may not fit in memory.
//!
//! It is read as a stream of entries, which is slower than by whole lines but takes the same memory at any size.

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
use crate::convention::Logical;
use crate::{Error, Result};
use cursor::Cursor;
use sorter::Sorter;

pub(crate) use reencode::{reencode, scratch_bytes, scratch_grain};

/// The entries that are handled at once.
const BATCH_ENTRIES: usize = 1 << 18;
/// What reading by whole lines may take for each row or column, in pointers and in the values of one line.
const BYTES_PER_LINE: u64 = 128;
/// Reading by whole lines may take this much beyond `--max-memory`, as a rewriting worker may.
pub(crate) const FREE_STAGING_BYTES: u64 = 32 * MIB;

/// Whether a matrix must be read as a stream of entries to stay within this memory.
pub(crate) fn is_large_matrix(matrix: &Logical, memory: u64) -> bool {
    let is_dense = matrix.layout.encoding == Encoding::Dense;
    // MATLAB's matrix of zeros lacks two parts, and the metadata may not have the shape of Cell Ranger's.
    if matrix.shape.len() != 2
        || matrix.shape.contains(&0)
        || (!is_dense && matrix.parts.len() != 3)
    {
        return false;
    }
    let chunk = matrix
        .layout
        .chunks
        .as_ref()
        .filter(|_| !is_dense)
        .map_or(0, |chunk| chunk[0].min(matrix.bytes));
    let for_lines = matrix.shape[0]
        .max(matrix.shape[1])
        .saturating_mul(BYTES_PER_LINE);
    for_lines.max(staging_memory(&matrix.shape, chunk)) > memory.saturating_add(FREE_STAGING_BYTES)
}

/// A stored value.
#[derive(Clone, Copy)]
struct Entry {
    /// Its line times the length of a line, plus its index.
    key: u64,
    /// Its little-endian bytes, padded with zeros.
    value: [u8; 8],
}

/// Takes some entries, with rising keys.
type Visit<'a> = &'a mut dyn FnMut(&[Entry]) -> Result<()>;

pub(crate) struct LargeMatrix {
    pub shape: Dims,
    pub dtype: Dtype,
    major: usize,
    /// `data`, `indices` and `indptr`, and their paths.
    parts: [Arc<dyn DenseSource>; 3],
    paths: Vec<String>,
}

impl LargeMatrix {
    /// A sparse matrix that [`is_large_matrix`]. `open` opens a stored array by its path.
    pub(crate) fn open(
        matrix: &Logical,
        open: &dyn Fn(&str) -> Result<Arc<dyn DenseSource>>,
    ) -> Result<Self> {
        let paths = matrix.parts.clone();
        let parts = [open(&paths[0])?, open(&paths[1])?, open(&paths[2])?];
        let major = matrix.layout.encoding.major().expect("it is sparse");
        let opened = Self {
            shape: matrix.shape.clone(),
            dtype: parts[0].dtype(),
            major,
            parts,
            paths,
        };
        opened.check_parts()?;
        Ok(opened)
    }

    fn broken(&self, part: usize, why: impl std::fmt::Display) -> Error {
        chunkbench_storage::array::broken_matrix(&self.paths[part], why)
    }

    fn check_parts(&self) -> Result<()> {
        let stored = self.parts[0].shape().first().copied().unwrap_or(0);
        for (part, length) in [stored, stored, self.shape[self.major] + 1]
            .into_iter()
            .enumerate()
        {
            let source = &self.parts[part];
            if source.shape() != [length] {
                return Err(self.broken(
                    part,
                    format!("has the shape {:?} instead of [{length}]", source.shape()),
                ));
            }
            if part > 0 && source.dtype().kind() == 'f' {
                return Err(self.broken(
                    part,
                    format!("holds {} instead of integers", source.dtype()),
                ));
            }
        }
        if self.shape[0].checked_mul(self.shape[1]).is_none() {
            return Err(self.broken(0, "belongs to a matrix of over 2^64 values"));
        }
        Ok(())
    }

    /// How many values its arrays hold.
    pub(crate) fn stored(&self) -> u64 {
        self.parts[0].shape()[0]
    }

    /// Shows the row, the column and the bytes of each stored value, with those of repeated indices summed.
    pub(crate) fn each_value(
        &self,
        workspace: &Workspace,
        mut visit: impl FnMut([u64; 2], [u8; 8]) -> Result<()>,
    ) -> Result<()> {
        let length = self.shape[1 - self.major];
        let mut scan = Scan {
            matrix: self,
            data: Cursor::new(&*self.parts[0], &workspace.stop),
            indices: Cursor::new(&*self.parts[1], &workspace.stop),
            batch: Vec::new(),
            workspace,
        };
        scan.all(&mut |entries| {
            for entry in entries {
                let mut position = [entry.key % length; 2];
                position[self.major] = entry.key / length;
                visit(position, entry.value)?;
            }
            Ok(())
        })
    }

    /// Shows entries whose keys never fall, with one entry for all that have the same key.
    fn show_summed(&self, entries: &[Entry], visit: Visit) -> Result<()> {
        let mut summed = Vec::with_capacity(entries.len());
        for same in entries.chunk_by(|a, b| a.key == b.key) {
            let mut entry = same[0];
            if same.len() > 1 {
                let size = self.dtype.size();
                let total = sum(self.dtype, same.iter().map(|entry| &entry.value[..size]));
                let total = total.ok_or_else(|| sum_overflows(&self.paths[0], self.dtype))?;
                entry.value[..size].copy_from_slice(&total[..size]);
            }
            summed.push(entry);
        }
        visit(&summed)
    }
}

/// One pass over a matrix.
struct Scan<'a> {
    matrix: &'a LargeMatrix,
    data: Cursor<'a>,
    indices: Cursor<'a>,
    /// The entries that were read and not yet shown.
    batch: Vec<Entry>,
    workspace: &'a Workspace,
}

impl Scan<'_> {
    fn all(&mut self, visit: Visit) -> Result<()> {
        let matrix = self.matrix;
        let mut pointers = Cursor::new(&*matrix.parts[2], &self.workspace.stop);
        let mut start = pointers.index(0)?;
        if start != 0 {
            return Err(matrix.broken(2, "does not start at 0"));
        }
        for line in 0..matrix.shape[matrix.major] {
            let end = pointers.index(line + 1)?;
            if end < start || end > matrix.stored() {
                let why = format!(
                    "decreases, or passes the end of {}, at element {}",
                    matrix.paths[0],
                    line + 1
                );
                return Err(matrix.broken(2, why));
            }
            if end - start > BATCH_ENTRIES as u64 {
                self.flush(visit)?;
                self.long_line(line, start..end, visit)?;
            } else {
                for place in start..end {
                    let entry = self.entry(line, place)?;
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

    fn entry(&mut self, line: u64, place: u64) -> Result<Entry> {
        let length = self.matrix.shape[1 - self.matrix.major];
        let index = self.indices.index(place)?;
        if index >= length {
            let why = format!(
                "holds an index at element {place} that is out of range for an axis of length {length}"
            );
            return Err(self.matrix.broken(1, why));
        }
        Ok(Entry {
            key: line * length + index,
            value: self.data.value(place)?,
        })
    }

    fn flush(&mut self, visit: Visit) -> Result<()> {
        if self.batch.is_sorted_by(|a, b| a.key < b.key) {
            visit(&self.batch)?;
        } else {
            self.batch.sort_by_key(|entry| entry.key);
            self.matrix.show_summed(&self.batch, visit)?;
        }
        self.batch.clear();
        Ok(())
    }

    /// Shows a line in several batches. If its indices do not rise, it is sorted in a temporary file.
    fn long_line(&mut self, line: u64, places: Range<u64>, visit: Visit) -> Result<()> {
        if self.indices_rise(places.clone())? {
            for place in places {
                let entry = self.entry(line, place)?;
                self.batch.push(entry);
                if self.batch.len() == BATCH_ENTRIES {
                    self.flush(visit)?;
                }
            }
            return Ok(());
        }
        let mut sorter = Sorter::new(self.workspace)?;
        for place in places {
            sorter.add(self.entry(line, place)?)?;
        }
        sorter.finish(&mut |entries| self.matrix.show_summed(entries, visit))
    }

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
