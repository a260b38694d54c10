//! A sparse matrix in temporary files, from which every sparse layout is written.
//!
//! To compress a matrix along its other axis, each batch of its lines is transposed in memory and stored
//! as a run. A new line is then its part of each run, in order. So the source is decoded once.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::dtype::{Dtype, Element, with_type};
use chunkbench_model::shape::Dims;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::host::PositionedIo;
use chunkbench_storage::workspace::Workspace;
use rayon::iter::{IndexedParallelIterator, ParallelIterator};
use rayon::slice::ParallelSliceMut;

use super::sparse_parts::{Part, parts_of};
use super::{BATCH_VALUES, DenseSource, Lines, SparseSource, each_batch_of};
use crate::Result;

pub(super) struct Staged {
    shape: Dims,
    dtype: Dtype,
    major: usize,
    pointers: Vec<u64>,
    data: Column,
    /// Little-endian `u32`.
    indices: Column,
    /// Where each line starts in each run, as `u64`. With fewer than two runs, `pointers` say that.
    starts: Column,
    runs: u64,
}

/// What a stored value takes while it is staged: in its decoded chunk, in its batch, and in its run.
const BYTES_PER_VALUE: u64 = 48;
/// What a line takes, in the pointers of the source, of the result and of a run.
const BYTES_PER_LINE: u64 = 40;

/// The values in a batch. It must hold two chunks, or each would be decoded again and again, and
/// must not be small beside the `lines` that each run has pointers for.
fn batch_values(memory: u64, chunk: u64, lines: u64) -> u64 {
    let least = if cfg!(test) {
        1
    } else {
        chunk.saturating_mul(2).max(lines)
    };
    (memory / 2 / BYTES_PER_VALUE).min(BATCH_VALUES).max(least)
}

/// The least memory with which a matrix of this shape, in chunks of this many stored values, can be staged.
pub(crate) fn staging_memory(shape: &[u64], chunk: u64) -> u64 {
    let lines = shape[0].max(shape[1]);
    batch_values(0, chunk, lines)
        .saturating_mul(BYTES_PER_VALUE)
        .saturating_add(lines.saturating_mul(BYTES_PER_LINE))
}

/// A file of values of one size.
struct Column {
    file: File,
    size: usize,
    workspace: Workspace,
}

impl Column {
    fn new(size: usize, workspace: &Workspace) -> Result<Self> {
        Ok(Self {
            file: workspace.temporary()?,
            size,
            workspace: workspace.clone(),
        })
    }

    fn write(&self, place: u64, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all_at(bytes, place * self.size as u64)
            .map_err(|error| self.workspace.error(&error))
    }

    fn read_into(&self, place: u64, out: &mut [u8]) -> Result<()> {
        self.file
            .read_exact_at(out, place * self.size as u64)
            .map_err(|error| self.workspace.error(&error))
    }

    fn read(&self, places: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (places.end - places.start) as usize * self.size];
        self.read_into(places.start, &mut bytes).map(|()| bytes)
    }
}

fn to_bytes(indices: &[u32]) -> Vec<u8> {
    indices
        .iter()
        .map(|index| index.to_le_bytes())
        .collect::<Vec<_>>()
        .into_flattened()
}

impl Staged {
    pub(super) fn new(
        shape: &[u64],
        dtype: Dtype,
        major: usize,
        workspace: &Workspace,
    ) -> Result<Self> {
        let (data, indices) = (
            Column::new(dtype.size(), workspace)?,
            Column::new(4, workspace)?,
        );
        Ok(Self {
            shape: shape.into(),
            dtype,
            major,
            pointers: vec![0],
            data,
            indices,
            starts: Column::new(8, workspace)?,
            runs: 0,
        })
    }

    fn stored(&self) -> u64 {
        self.pointers[self.pointers.len() - 1]
    }

    pub(super) fn push(&mut self, lines: &Lines) -> Result<()> {
        let start = self.stored();
        self.pointers
            .extend(lines.ends.iter().map(|&end| start + end as u64));
        self.data.write(start, &lines.data)?;
        self.indices.write(start, &to_bytes(&lines.indices))
    }

    pub(super) fn copy(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(source.shape(), source.dtype(), source.major(), workspace)?;
        let most = batch_values(workspace.memory, source.grain(), 0);
        each_batch_of(
            most,
            source,
            0..source.shape()[source.major()],
            &workspace.stop,
            &mut |_, lines| staged.push(&lines),
        )?;
        Ok(staged)
    }

    /// The same matrix, compressed along the other axis.
    pub(super) fn transpose(source: &dyn SparseSource, workspace: &Workspace) -> Result<Self> {
        let mut staged = Self::new(
            source.shape(),
            source.dtype(),
            1 - source.major(),
            workspace,
        )?;
        let (old_lines, new_lines) = (source.shape()[source.major()], staged.shape[staged.major]);
        staged.pointers = vec![0; new_lines as usize + 1];
        let most = batch_values(workspace.memory, source.grain(), new_lines);
        each_batch_of(
            most,
            source,
            0..old_lines,
            &workspace.stop,
            &mut |first, lines| with_type!(staged.dtype, T => workspace.pool.install(|| staged.add_run::<T>(first as u32, &lines))),
        )?;
        Ok(staged)
    }

    /// Transposes a batch of lines of the other axis, which starts at line `first`, and stores it as a run.
    fn add_run<T: Element>(&mut self, first: u32, lines: &Lines) -> Result<()> {
        let mut starts = vec![0usize; self.pointers.len()];
        lines
            .indices
            .iter()
            .for_each(|&line| starts[line as usize + 1] += 1);
        (1..starts.len()).for_each(|line| starts[line] += starts[line - 1]);
        let before = self.stored();
        let indices = || {
            let (mut next, mut out) = (starts.clone(), Buffer::with_len(4 * lines.indices.len()));
            let turned = u32::raw_mut(&mut out);
            for (old, (new_lines, _)) in (first..).zip(lines.iter(self.dtype)) {
                for &line in new_lines {
                    turned[next[line as usize]] = old.to_le_bytes();
                    next[line as usize] += 1;
                }
            }
            self.indices.write(before, &out)
        };
        let data = || {
            let (mut next, mut out) = (starts.clone(), Buffer::with_len(lines.data.len()));
            let turned = T::raw_mut(&mut out);
            for (&line, &value) in lines.indices.iter().zip(T::raw(&lines.data)) {
                turned[next[line as usize]] = value;
                next[line as usize] += 1;
            }
            self.data.write(before, &out)
        };
        let (indices, data) = rayon::join(indices, data);
        indices.and(data)?;
        let places: Vec<[u8; 8]> = starts
            .iter()
            .map(|&start| (before + start as u64).to_le_bytes())
            .collect();
        self.starts
            .write(self.runs * places.len() as u64, places.as_flattened())?;
        self.pointers
            .iter_mut()
            .zip(starts)
            .for_each(|(pointer, start)| *pointer += start as u64);
        self.runs += 1;
        Ok(())
    }

    /// Reads some of the values or of the indices, by their places in the finished matrix.
    fn read(&self, column: &Column, places: &Range<u64>, out: &mut [u8]) -> Result<()> {
        if self.runs < 2 || places.is_empty() {
            return column.read_into(places.start, out);
        }
        let first = self
            .pointers
            .partition_point(|&start| start <= places.start)
            - 1;
        let end = self.pointers.partition_point(|&start| start < places.end);
        // The place that each line's next value has.
        let mut next = self.pointers[first..end].to_vec();
        let (size, mut part) = (column.size, Buffer::default());
        for run in 0..self.runs {
            let at = run * self.pointers.len() as u64;
            let starts = self
                .starts
                .read(&(at + first as u64..at + end as u64 + 1))?;
            let start = |line: usize| u64::from_le_bytes(u64::raw(&starts)[line]);
            column.read_into(
                start(0),
                part.reset((start(next.len()) - start(0)) as usize * size),
            )?;
            for (line, next) in next.iter_mut().enumerate() {
                let own = *next..*next + start(line + 1) - start(line);
                let (from, to) = (own.start.max(places.start), own.end.min(places.end));
                if from < to {
                    let (len, in_part) = (
                        (to - from) as usize * size,
                        (start(line) - start(0) + from - own.start) as usize * size,
                    );
                    out[(from - places.start) as usize * size..][..len]
                        .copy_from_slice(&part[in_part..][..len]);
                }
                *next = own.end;
            }
        }
        Ok(())
    }

    /// The same, into new memory.
    fn read_new(&self, column: &Column, places: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (places.end - places.start) as usize * column.size];
        self.read_shared(column, places, &mut bytes).map(|()| bytes)
    }

    /// The same, shared among the workers.
    fn read_shared(&self, column: &Column, places: &Range<u64>, out: &mut [u8]) -> Result<()> {
        let pool = &column.workspace.pool;
        let share = (out.len() / column.size)
            .div_ceil(pool.current_num_threads())
            .max(1);
        pool.install(|| {
            out.par_chunks_mut(share * column.size)
                .enumerate()
                .try_for_each(|(place, out)| {
                    let start = places.start + (place * share) as u64;
                    self.read(
                        column,
                        &(start..start + (out.len() / column.size) as u64),
                        out,
                    )
                })
        })
    }

    /// `data`, `indices` and `indptr`, read from the temporary files.
    pub(super) fn arrays(self: Arc<Self>) -> [Arc<dyn DenseSource>; 3] {
        parts_of(&*self).map(|(part, len, dtype)| {
            Arc::new(View {
                staged: self.clone(),
                part,
                shape: [len],
                dtype,
            }) as _
        })
    }
}

impl SparseSource for Staged {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn major(&self) -> usize {
        self.major
    }

    fn pointers(&self) -> &[u64] {
        &self.pointers
    }

    fn lines(&self, lines: Range<u64>) -> Result<Lines> {
        let pointers = &self.pointers[lines.start as usize..=lines.end as usize];
        let places = pointers[0]..pointers[pointers.len() - 1];
        let indices = u32::raw(&self.read_new(&self.indices, &places)?)
            .iter()
            .map(|&raw| u32::from_le_bytes(raw))
            .collect();
        Ok(Lines {
            ends: pointers[1..]
                .iter()
                .map(|end| (end - places.start) as usize)
                .collect(),
            indices,
            data: self.read_new(&self.data, &places)?,
        })
    }
}

/// One of a staged matrix's three arrays.
struct View {
    staged: Arc<Staged>,
    part: Part,
    shape: [u64; 1],
    dtype: Dtype,
}

impl DenseSource for View {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let (places, size) = (&region[0], self.dtype.size());
        let numbers: Vec<u64> = match self.part {
            Part::Data => return self.staged.read_shared(&self.staged.data, places, out),
            Part::Indices if size == 4 => {
                return self.staged.read_shared(&self.staged.indices, places, out);
            }
            Part::Indices => u32::raw(&self.staged.read_new(&self.staged.indices, places)?)
                .iter()
                .map(|&raw| u32::from_le_bytes(raw).into())
                .collect(),
            Part::Indptr => {
                self.staged.pointers[places.start as usize..places.end as usize].to_vec()
            }
        };
        out.chunks_exact_mut(size)
            .zip(numbers)
            .for_each(|(out, number)| out.copy_from_slice(&number.to_le_bytes()[..size]));
        Ok(())
    }
}
