//! Stages a sparse matrix: copies it uncompressed to temporary files, from which every sparse
//! layout is then written. That way the *source*, which is the reader of the original matrix, is
//! decoded only once.
//!
//! A *line* is a row of CSR, or a column of CSC. A *batch* is as many consecutive lines as are in
//! memory at once. A *place* is the position of a stored value, counted in values. `indptr`, or the
//! pointers, has the place at which each line starts.
//!
//! To turn CSR into CSC, each batch of rows is transposed in memory, and appended to the files as a
//! *run*. A run thus has a piece of every column. To read a column is to gather its piece from each
//! run, in order. CSC becomes CSR in the same way.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::shape::Dims;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::parallel;
use chunkbench_storage::workspace::Workspace;
use rayon::iter::{IndexedParallelIterator, ParallelIterator};
use rayon::slice::ParallelSliceMut;

use super::{BATCH_VALUES, Lines, SparseOutline, SparseSource, batches, each_batch_of};
use crate::Result;

/// A sparse matrix in temporary files.
pub(super) struct StagedMatrix {
    shape: Dims,
    dtype: Dtype,
    /// 0 for CSR, and 1 for CSC.
    major: usize,
    pub(super) order: ValueOrder,
    /// The stored values, run after run.
    pub(super) data: ValueFile,
    /// The index of each value within its line, as little-endian `u32`.
    pub(super) indices: ValueFile,
}

/// Where each line's values lie in the files of a staged matrix.
#[derive(Clone)]
pub(super) struct ValueOrder {
    /// The matrix's `indptr`.
    pub(super) pointers: Vec<u64>,
    /// The place at which each line starts in each run, as `u64`. It is not read if there are fewer
    /// than two runs, since `pointers` then has the same numbers.
    starts: ValueFile,
    /// How many transposed runs were stored. A plain copy has none.
    runs: u64,
}

/// The memory that a stored value takes while it is staged: in its decoded chunk, its batch and its
/// run.
const BYTES_PER_VALUE: u64 = 48;
/// The memory that a line takes, in the pointers of the source, of the result and of a run.
const BYTES_PER_LINE: u64 = 40;

/// Returns how many stored values to put in a batch, so that it takes half of `memory` bytes.
///
/// Two minimums override the memory limit. A batch holds two of the source's chunks of `chunk`
/// values, or each chunk would be decoded many times. A batch also has at least `lines` values,
/// because each run stores one pointer for each of the `lines` new lines, and those pointers should
/// not outnumber its values.
fn values_per_batch(memory: u64, chunk: u64, lines: u64) -> u64 {
    let least = if cfg!(test) {
        1
    } else {
        chunk.saturating_mul(2).max(lines)
    };
    (memory / 2 / BYTES_PER_VALUE).min(BATCH_VALUES).max(least)
}

/// Returns the least memory with which a matrix of this shape, in chunks of this many stored
/// values, can be staged.
pub(crate) fn staging_memory(shape: &[u64], chunk: u64) -> u64 {
    let lines = shape[0].max(shape[1]);
    let no_memory = 0;
    values_per_batch(no_memory, chunk, lines)
        .saturating_mul(BYTES_PER_VALUE)
        .saturating_add(lines.saturating_mul(BYTES_PER_LINE))
}

/// A temporary file of values of one size. A place is the index of a value in the file. Clones
/// share the file, which is removed with the last of them.
#[derive(Clone)]
pub(super) struct ValueFile {
    file: Arc<File>,
    /// The bytes of one value.
    pub(super) size: usize,
    workspace: Workspace,
}

impl ValueFile {
    /// Creates an empty temporary file for values of `size` bytes.
    fn new(size: usize, workspace: &Workspace) -> Result<Self> {
        Ok(Self {
            file: Arc::new(workspace.temporary()?),
            size,
            workspace: workspace.clone(),
        })
    }

    /// Writes values from a place on.
    fn write(&self, place: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, place * self.size as u64)
            .map_err(|error| self.workspace.temporary_file_error(&error))
    }

    /// Fills `out` with the values from a place on.
    fn read_into(&self, place: u64, out: &mut [u8]) -> Result<()> {
        self.file
            .read_exact_at(out, place * self.size as u64)
            .map_err(|error| self.workspace.temporary_file_error(&error))
    }
}

/// A batch of the source's lines, transposed.
struct Run {
    /// The place at which each new line starts within the run, and the end of the last.
    starts: Vec<u32>,
    indices: Buffer,
    data: Buffer,
}

impl Run {
    /// Transposes `lines` into `new_lines` lines. `first` is the number of the first in the source.
    fn of<T: Element>(first: u32, lines: &Lines, new_lines: u64) -> Self {
        // This is a counting sort by the new line, which is the index of a value in its old line.
        // First count the values of each new line, one slot further on. The running sum of the
        // counts then gives the start of each new line within the run.
        let mut starts = vec![0_u32; new_lines as usize + 1];
        for &line in &lines.indices {
            starts[line as usize + 1] += 1;
        }
        for line in 1..starts.len() {
            starts[line] += starts[line - 1];
        }
        let mut indices = Buffer::with_len(size_of_val(&lines.indices[..]));
        let mut data = Buffer::with_len(lines.data.len());
        let new_indices = u32::raw_mut(&mut indices);
        let new_values = T::raw_mut(&mut data);
        let values = T::raw(&lines.data);
        let mut next_free = starts.clone();
        for line in 0..lines.ends.len() {
            // A value's new index is the number of its old line.
            let new_index = (first + line as u32).to_le_bytes();
            let stored = lines.range_of(line);
            for (&new_line, &value) in lines.indices[stored.clone()].iter().zip(&values[stored]) {
                let slot = &mut next_free[new_line as usize];
                new_indices[*slot as usize] = new_index;
                new_values[*slot as usize] = value;
                *slot += 1;
            }
        }
        Self {
            starts,
            indices,
            data,
        }
    }
}

impl StagedMatrix {
    /// Makes an empty matrix, to which [`Self::push`] adds the lines.
    pub(super) fn new(
        shape: &[u64],
        dtype: Dtype,
        major: usize,
        workspace: &Workspace,
    ) -> Result<Self> {
        let data = ValueFile::new(dtype.size(), workspace)?;
        // An index is a `u32` of 4 bytes, and a start is a `u64` of 8.
        let indices = ValueFile::new(4, workspace)?;
        Ok(Self {
            shape: shape.into(),
            dtype,
            major,
            order: ValueOrder {
                pointers: vec![0],
                starts: ValueFile::new(8, workspace)?,
                runs: 0,
            },
            data,
            indices,
        })
    }

    /// Returns how many values were stored so far.
    fn stored(&self) -> u64 {
        self.order.pointers[self.order.pointers.len() - 1]
    }

    /// Appends lines.
    pub(super) fn push(&mut self, lines: &Lines) -> Result<()> {
        let start = self.stored();
        self.order
            .pointers
            .extend(lines.ends.iter().map(|&end| start + end as u64));
        self.data.write(start, &lines.data)?;
        let indices: Vec<[u8; 4]> = lines
            .indices
            .iter()
            .map(|index| index.to_le_bytes())
            .collect();
        self.indices.write(start, indices.as_flattened())
    }

    /// Stages a matrix in the encoding that it has.
    pub(super) fn copy(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(source.shape(), source.dtype(), source.major(), workspace)?;
        // A plain copy has no runs, and so no pointers for them.
        let lines_per_run = 0;
        let max_values = values_per_batch(workspace.memory, source.read_unit(), lines_per_run);
        each_batch_of(
            max_values,
            source,
            0..source.shape()[source.major()],
            &workspace.stop,
            &mut |_, lines| staged.push(&lines),
        )?;
        Ok(staged)
    }

    /// Stages a CSR matrix as CSC, or a CSC matrix as CSR.
    pub(super) fn transpose(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(
            source.shape(),
            source.dtype(),
            1 - source.major(),
            workspace,
        )?;
        let old_lines = source.shape()[source.major()];
        let new_lines = staged.shape[staged.major];
        staged.order.pointers = vec![0; new_lines as usize + 1];
        // Several batches are transposed at once, as far as the memory holds them.
        let batch_for = |memory: u64| values_per_batch(memory, source.read_unit(), new_lines);
        let fitting = workspace.memory / 2 / (batch_for(0) * BYTES_PER_VALUE);
        let lanes = workspace.lanes().min(fitting as usize).max(1);
        let max_values = batch_for(workspace.memory / lanes as u64);
        let transpose = |batch: Range<u64>| {
            workspace.stop.check()?;
            let first = batch.start as u32;
            let lines = source.lines(batch)?;
            let run = || with_type!(source.dtype(), T => Run::of::<T>(first, &lines, new_lines));
            Ok(workspace.pool.install(run))
        };
        let all = batches(source.pointers(), 0..old_lines, max_values);
        parallel::ahead(lanes, all, transpose, |run| staged.add_run(&run))?;
        Ok(staged)
    }

    /// Appends a run to the files.
    fn add_run(&mut self, run: &Run) -> Result<()> {
        let before = self.stored();
        self.indices.write(before, &run.indices)?;
        self.data.write(before, &run.data)?;
        let places: Vec<[u8; 8]> = run
            .starts
            .iter()
            .map(|&start| (before + u64::from(start)).to_le_bytes())
            .collect();
        self.order
            .starts
            .write(self.order.runs * places.len() as u64, places.as_flattened())?;
        // The values before a line in the finished matrix are those before it in all runs together.
        for (pointer, &start) in self.order.pointers.iter_mut().zip(&run.starts) {
            *pointer += u64::from(start);
        }
        self.order.runs += 1;
        Ok(())
    }
}

impl ValueOrder {
    /// Fills `out` from `file`, which has the data or the indices. `places` counts values in
    /// the finished matrix, line after line. The file has them run after run, so each line is
    /// gathered from all runs.
    fn read(&self, file: &ValueFile, places: &Range<u64>, out: &mut [u8]) -> Result<()> {
        if self.runs < 2 || places.is_empty() {
            return file.read_into(places.start, out);
        }
        // The lines `first..end` hold the wanted places. The first is the line before the first one
        // that starts after `places.start`.
        let first = self
            .pointers
            .partition_point(|&start| start <= places.start)
            - 1;
        let end = self.pointers.partition_point(|&start| start < places.end);
        // For each line, the place in the finished matrix of its first value in the current run.
        let mut next = self.pointers[first..end].to_vec();
        let size = file.size;
        let mut part = Buffer::default();
        let mut starts = vec![0; (end - first + 1) * self.starts.size];
        for run in 0..self.runs {
            // Read where these lines start in this run, and then the run's values of all of them
            // into `part`.
            let at = run * self.pointers.len() as u64;
            self.starts.read_into(at + first as u64, &mut starts)?;
            let start = |line: usize| u64::from_le_bytes(u64::raw(&starts)[line]);
            let part_bytes = (start(next.len()) - start(0)) as usize * size;
            file.read_into(start(0), part.reset(part_bytes))?;
            for (line, next) in next.iter_mut().enumerate() {
                // `own` has the places, in the finished matrix, of this run's piece of the line.
                // `from..to` are the wanted ones among them.
                let own = *next..*next + start(line + 1) - start(line);
                let from = own.start.max(places.start);
                let to = own.end.min(places.end);
                if from < to {
                    let len = (to - from) as usize * size;
                    let in_part = (start(line) - start(0) + from - own.start) as usize * size;
                    out[(from - places.start) as usize * size..][..len]
                        .copy_from_slice(&part[in_part..][..len]);
                }
                *next = own.end;
            }
        }
        Ok(())
    }

    /// Reads these places of `file` into a new vector, on all worker threads.
    pub(super) fn read_to_vec(&self, file: &ValueFile, places: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (places.end - places.start) as usize * file.size];
        self.read_in_parallel(file, places, &mut bytes)?;
        Ok(bytes)
    }

    /// Fills `out` with these places of `file`. Each worker thread reads an equal share.
    pub(super) fn read_in_parallel(
        &self,
        file: &ValueFile,
        places: &Range<u64>,
        out: &mut [u8],
    ) -> Result<()> {
        let pool = &file.workspace.pool;
        let share = (out.len() / file.size)
            .div_ceil(pool.current_num_threads())
            .max(1);
        pool.install(|| {
            out.par_chunks_mut(share * file.size)
                .enumerate()
                .try_for_each(|(task, out)| {
                    let start = places.start + (task * share) as u64;
                    let end = start + (out.len() / file.size) as u64;
                    self.read(file, &(start..end), out)
                })
        })
    }
}

impl SparseSource for StagedMatrix {
    /// Returns the matrix's shape, type, major axis and `indptr` together.
    fn outline(&self) -> SparseOutline<'_> {
        SparseOutline {
            shape: &self.shape,
            dtype: self.dtype,
            major: self.major,
            pointers: &self.order.pointers,
        }
    }

    /// Reads a range of lines.
    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let pointers = &self.order.pointers[lines.start as usize..=lines.end as usize];
        let places = pointers[0]..pointers[pointers.len() - 1];
        let indices = u32::raw(&self.order.read_to_vec(&self.indices, &places)?)
            .iter()
            .map(|&raw| u32::from_le_bytes(raw))
            .collect();
        Ok(Lines {
            ends: pointers[1..]
                .iter()
                .map(|end| (end - places.start) as usize)
                .collect(),
            indices,
            data: self.order.read_to_vec(&self.data, &places)?,
        })
    }
}
