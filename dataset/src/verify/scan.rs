//! Reading one array in its own order, each chunk once, to take digests of its values.
//!
//! A *digest* is a sum of a hash of each value with its position, so it does not depend on the
//! order of reading. Two arrays with different chunks can thus each be read in the way that suits
//! it. The *background* is one value that the digests leave out, such as the fill value, so that a
//! region with nothing else need not be read. A *fingerprint* is a 64-bit hash that stands for a
//! value which is no plain number, such as a text.
//!
//! A *box* is a rectangular region of an array. The *read unit* is the smallest box that is worth
//! reading, which is usually a chunk. A *block* is a box of whole read units that one thread reads
//! at once. *Slices* cut a box into layers, each of which gets its own digest, to narrow down where
//! two arrays differ.
//!
//! A *line* is a row of a CSR matrix or a column of a CSC matrix, and `major` is the axis along
//! which the lines are numbered: 0 for CSR, and 1 for CSC.

use std::ops::Range;
use std::sync::Arc;

use chunkbench_model::data_type::Value;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Region, extent, linear, overlap, whole};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::array::copy_box;
use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::format::shown;
use chunkbench_storage::parallel;
use chunkbench_storage::workspace::Workspace;
use parking_lot::Mutex;

use super::fingerprint::{Fingerprinter, bits};
use super::slices::Slices;
use crate::Result;
use crate::contents::words::{describe_first_value, describe_value};
use crate::contents::{BoxReader, DatasetContents, count_written, is_hollow};
use crate::convention::LogicalArray;
use crate::values::{
    self, ArrayValues, DenseSource, Digest, LargeMatrix, SparseSource, ValueSource,
};

/// The bytes that one thread reads at once, unless a chunk is larger.
const BLOCK_BYTES: u64 = if cfg!(test) { 256 } else { 8 * MIB };
/// The stored values of a sparse matrix that one thread reads at once.
const BATCH_VALUES: u64 = 1 << 19;
/// The assumed size in memory of a value that has no fixed size, such as a text.
const UNPACKED_BYTES: u64 = 128;
/// A block is in memory this many times over: compressed, decoded and copied.
const COPIES: u64 = 3;
/// Scattered chunks are read one at a time, so more threads are needed to hide a server's latency.
const SCATTERED_THREADS: usize = 16;
/// The written boxes of a mostly empty array are collected and read in batches of this many.
const LISTED_BOXES: usize = if cfg!(test) { 3 } else { 4096 };

/// Where a scanner gets its values from.
enum ScannedValues<'a> {
    /// A dense array of numbers.
    Dense(Arc<dyn DenseSource>),
    /// A sparse matrix that is read in batches of lines.
    Sparse(Arc<dyn SparseSource>),
    /// A sparse matrix whose lines are too many or too long for the memory. It is read as a stream.
    LargeSparse(LargeMatrix),
    /// An array of any other type, or a single number. Its values are replaced by 64-bit
    /// fingerprints.
    Other(&'a ArrayMeta, Fingerprinter<'a>),
}

/// Reads one of the two arrays that are compared.
pub(super) struct Scanner<'a> {
    /// The dataset that holds the array.
    contents: &'a dyn DatasetContents,
    path: &'a str,
    pub(super) shape: Dims,
    source: ScannedValues<'a>,
    /// The shape of the smallest box that is worth reading, usually a chunk.
    read_unit: Dims,
    /// The size of one value in memory.
    value_bytes: u64,
    /// The bits of the array's fill value. They are zero for a sparse matrix.
    pub(super) fill: u64,
    /// Whether the array is mostly unwritten, so that only its written parts should be read.
    pub(super) is_hollow: bool,
    /// An upper bound on the number of values that were written.
    written_count: u64,
    workspace: &'a Workspace,
}

impl<'a> Scanner<'a> {
    /// Opens a dense array. For a large one, it also counts the values that were ever written,
    /// which may list the array's chunks. It fails if one chunk does not fit in memory.
    pub(super) fn of_array(
        contents: &'a dyn DatasetContents,
        path: &'a str,
        array: &'a ArrayMeta,
        fingerprinter: Fingerprinter<'a>,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        contents
            .memory_limit()
            .check_chunk(array)
            .map_err(|error| error.within(shown(path)))?;
        let shape = array.shape.clone();
        let mut value_bytes = array.data_type.packed_size().unwrap_or(UNPACKED_BYTES);
        let values;
        let read_unit;
        if array.data_type.number().is_some() && !shape.is_empty() {
            let source = contents.numbers(path)?;
            read_unit = source.read_unit();
            values = ScannedValues::Dense(source);
        } else {
            let chunks = array.layout.chunks.clone();
            read_unit = chunks.unwrap_or_else(|| Dims::from_elem(1, shape.len()));
            values = ScannedValues::Other(array, fingerprinter);
            // A fingerprint takes 8 bytes.
            value_bytes = value_bytes.max(8);
        }
        // Counting what was written pays only for an array of more than one block.
        let mut written_count = volume(&shape);
        if written_count > BLOCK_BYTES / value_bytes {
            written_count = count_written(contents, path, &shape)?;
        }
        let is_hollow = is_hollow(written_count, &shape);
        let fill = array.fill.as_ref().map_or(0, |fill| fingerprinter.of(fill));
        Ok(Self {
            contents,
            path,
            shape,
            source: values,
            read_unit,
            value_bytes,
            fill,
            is_hollow,
            written_count,
            workspace,
        })
    }

    /// Opens a sparse matrix. It fails if one chunk does not fit in memory.
    pub(super) fn of_matrix(
        contents: &'a dyn DatasetContents,
        matrix: &'a LogicalArray,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let path = &matrix.path;
        contents
            .memory_limit()
            .check_chunk(matrix)
            .map_err(|error| error.within(shown(path)))?;
        let (shape, dtype, values) = if values::is_large_matrix(matrix, workspace.memory) {
            let source = LargeMatrix::open(matrix, &|part| contents.numbers(part))?;
            (
                source.shape.clone(),
                source.dtype,
                ScannedValues::LargeSparse(source),
            )
        } else {
            let source = contents.matrix(path)?;
            (
                Dims::from(source.shape()),
                source.dtype(),
                ScannedValues::Sparse(source),
            )
        };
        // Each value comes with its row or column index.
        let value_bytes = dtype.bytes(1) + size_of::<u32>() as u64;
        Ok(Self {
            contents,
            path,
            shape,
            source: values,
            // The read unit and `written_count` are used only for a dense array.
            read_unit: Dims::new(),
            value_bytes,
            fill: 0,
            is_hollow: false,
            written_count: 0,
            workspace,
        })
    }

    /// Returns whether the array is a CSR or CSC matrix.
    pub(super) fn is_sparse(&self) -> bool {
        matches!(
            self.source,
            ScannedValues::Sparse(_) | ScannedValues::LargeSparse(_)
        )
    }

    /// Returns the most values that [`Scanner::read`] should be asked for.
    pub(super) fn block_values(&self) -> u64 {
        (BLOCK_BYTES / self.value_bytes).max(1)
    }

    /// Reads the slices, and returns the digest of each. Values whose bits equal `background` are
    /// left out. For a sparse matrix, `background` must be zero. `progress` is called with the
    /// fraction of the work that each block was.
    pub(super) fn digests(
        &self,
        slices: &Slices,
        background: u64,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Vec<Digest>> {
        if let ScannedValues::LargeSparse(matrix) = &self.source {
            return self.digests_of_large(matrix, slices, progress);
        }
        let sums = Mutex::new(vec![Digest::default(); slices.count()]);
        let threads = self.workspace.lanes();
        if let ScannedValues::Sparse(source) = &self.source {
            let pointers = source.pointers();
            let lines = slices.region[source.major()].clone();
            let stored_count = |lines: &Range<u64>| {
                (pointers[lines.end as usize] - pointers[lines.start as usize]) as f64
            };
            let batches = values::batches(pointers, lines.clone(), BATCH_VALUES);
            self.in_parallel(batches, threads, BATCH_VALUES, &|batch| {
                self.add_lines(&**source, batch.clone(), slices, &sums)?;
                progress(stored_count(&batch) / stored_count(&lines).max(1.0));
                Ok(())
            })?;
            return Ok(sums.into_inner());
        }
        // Reads boxes, and adds them to `sums`. `total` values make up all of the progress.
        let add_boxes = |boxes: &[Region], threads: usize, total: u64| {
            let blocks = boxes
                .iter()
                .flat_map(|region| values::slabs_of(self.block_values(), region, &self.read_unit));
            let block_values = self.block_values().max(volume(&self.read_unit));
            self.in_parallel(blocks, threads, block_values, &|block| {
                self.add_block(&block, slices, background, &sums)?;
                progress(volume(&extent(&block)) as f64 / total as f64);
                Ok(())
            })
        };
        // Unwritten parts read as the fill value, and may be skipped only if the digests leave that
        // value out. Otherwise, and for an array that is mostly written, the whole region is read.
        if !self.is_hollow || self.fill != background {
            add_boxes(
                std::slice::from_ref(&slices.region),
                threads,
                volume(&extent(&slices.region)),
            )?;
            return Ok(sums.into_inner());
        }
        // What was never written reads as the background, so only the written boxes are read.
        let threads = threads.max(SCATTERED_THREADS);
        let mut boxes = Vec::new();
        // The callback cannot return an error, so the first one is kept here, and later boxes are
        // ignored.
        let mut outcome = Ok(());
        self.contents.each_written(self.path, &mut |region| {
            if outcome.is_ok() {
                boxes.extend(overlap(region, &slices.region));
            }
            if boxes.len() == LISTED_BOXES {
                outcome = add_boxes(&std::mem::take(&mut boxes), threads, self.written_count);
            }
        })?;
        outcome?;
        add_boxes(&boxes, threads, self.written_count)?;
        Ok(sums.into_inner())
    }

    /// Does the work of [`Scanner::digests`] for a sparse matrix that is read as a stream.
    fn digests_of_large(
        &self,
        matrix: &LargeMatrix,
        slices: &Slices,
        progress: &dyn Fn(f64),
    ) -> Result<Vec<Digest>> {
        let mut sums = vec![Digest::default(); slices.count()];
        let mut seen = 0_u64;
        matrix.each_value(self.workspace, |at, value| {
            if contains(&slices.region, at) {
                sums[slices.index_of(at[slices.axis])] +=
                    Digest::of_value(linear(&at, &self.shape), u64::from_le_bytes(value));
            }
            seen += 1;
            if seen.is_multiple_of(BATCH_VALUES) {
                progress(BATCH_VALUES as f64 / matrix.stored() as f64);
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// Calls `work` with each job, on up to `threads` threads. Each job reads `values_per_job`
    /// values, and fewer threads are used if the memory requires that.
    ///
    /// These are new threads, since a source decodes on the workspace's thread pool and must be
    /// called from outside it. With only one such caller, cores would be idle whenever a block has
    /// few chunks.
    ///
    /// The new threads only ask for blocks and wait, while the pool decodes the blocks of all of
    /// them.
    fn in_parallel<T: Send>(
        &self,
        jobs: impl Iterator<Item = T> + Send,
        threads: usize,
        values_per_job: u64,
        work: &(dyn Fn(T) -> Result<()> + Sync),
    ) -> Result<()> {
        let block_bytes = values_per_job.saturating_mul(COPIES * self.value_bytes);
        let fitting_threads = match &self.source {
            // One read of long values may take all of the memory.
            ScannedValues::Other(array, _) if array.data_type.packed_size().is_none() => 1,
            // Other types are converted on their way, which takes as many copies again.
            ScannedValues::Other(..) => self.workspace.memory / block_bytes / 2,
            _ => self.workspace.memory / block_bytes,
        };
        let mut jobs = jobs.fuse();
        // No more threads are started than there are jobs, so a small array gets no extra one.
        let first: Vec<T> = jobs
            .by_ref()
            .take(threads.min(fitting_threads.max(1) as usize))
            .collect();
        parallel::each(first.len(), first.into_iter().chain(jobs), |job| {
            self.workspace.stop.check()?;
            work(job)
        })
    }

    /// Reads a box, and adds its values to the digests of the slices that it overlaps.
    fn add_block(
        &self,
        block: &Region,
        slices: &Slices,
        background: u64,
        sums: &Mutex<Vec<Digest>>,
    ) -> Result<()> {
        let (dtype, bytes) = self.read(block)?;
        // The indices of the first and the last slice that the block overlaps. An array without
        // axes has only slice 0.
        let indices = block.get(slices.axis).map_or(0..=0, |along| {
            slices.index_of(along.start)..=slices.index_of(along.end - 1)
        });
        self.workspace.pool.install(|| {
            let mut rest = &bytes[..];
            for index in indices {
                let Some(part) = overlap(block, &slices.get(index)) else {
                    continue;
                };
                let (bytes, later) = rest.split_at(dtype.bytes(volume(&extent(&part))) as usize);
                let digest = Digest::of_box_without(background, &self.shape, dtype, &part, bytes);
                sums.lock()[index] += digest;
                rest = later;
            }
        });
        Ok(())
    }

    /// Reads some lines of a sparse matrix, and adds their values to the digests of the slices.
    fn add_lines(
        &self,
        source: &dyn SparseSource,
        batch: Range<u64>,
        slices: &Slices,
        sums: &Mutex<Vec<Digest>>,
    ) -> Result<()> {
        let first = batch.start;
        let lines = source.lines(batch)?;
        let dtype = source.dtype();
        let major = source.major();
        // If the whole matrix is one slice, whole lines are hashed at once. Otherwise each value
        // must be assigned to its slice.
        if slices.count() == 1 && slices.region == whole(&self.shape) {
            let digest = self
                .workspace
                .pool
                .install(|| Digest::of_lines(&self.shape, dtype, major, first, &lines));
            sums.lock()[0] += digest;
        } else {
            let mut sums = sums.lock();
            for (line, (indices, values)) in (first..).zip(lines.iter(dtype)) {
                for (&index, value) in indices.iter().zip(values.chunks_exact(dtype.size())) {
                    let index = u64::from(index);
                    if !slices.region[1 - major].contains(&index) {
                        continue;
                    }
                    let at = if major == 0 {
                        [line, index]
                    } else {
                        [index, line]
                    };
                    sums[slices.index_of(at[slices.axis])] +=
                        Digest::of_value(linear(&at, &self.shape), bits(value));
                }
            }
        }
        Ok(())
    }

    /// Reads a box in C order. It returns the numbers themselves, or the fingerprints of other
    /// values, with their type.
    pub(super) fn read(&self, region: &[Range<u64>]) -> Result<(Dtype, Buffer)> {
        let buffer = |dtype: Dtype| Buffer::with_len(dtype.bytes(volume(&extent(region))) as usize);
        let numbers = |source: &dyn DenseSource| {
            let mut bytes = buffer(source.dtype());
            source
                .read(region, &mut bytes)
                .map(|()| (source.dtype(), bytes))
        };
        match &self.source {
            ScannedValues::Dense(source) => numbers(&**source),
            ScannedValues::Sparse(source) => numbers(
                &*ArrayValues::new(ValueSource::Sparse(source.clone()), &self.workspace.stop)
                    .dense(),
            ),
            ScannedValues::LargeSparse(matrix) => {
                let size = matrix.dtype.size();
                let width = extent(region)[1];
                let mut bytes = buffer(matrix.dtype);
                bytes.fill(0);
                matrix.each_value(self.workspace, |at, value| {
                    if contains(region, at) {
                        let place = (at[0] - region[0].start) * width + at[1] - region[1].start;
                        bytes[place as usize * size..][..size].copy_from_slice(&value[..size]);
                    }
                    Ok(())
                })?;
                Ok((matrix.dtype, bytes))
            }
            ScannedValues::Other(array, fingerprinter) => {
                let mut bytes = buffer(Dtype::U64);
                BoxReader::new(self.contents, self.path, array).read(
                    region,
                    &mut |part, values| {
                        let pool = &self.workspace.pool;
                        let prints = pool.install(|| fingerprinter.bytes_of_all(&values));
                        let mut prints = prints.into_flattened();
                        // A type of no bytes has no values to take fingerprints of.
                        prints.resize(Dtype::U64.bytes(volume(&extent(part))) as usize, 0);
                        if part == region {
                            bytes.copy_from_slice(&prints);
                        } else {
                            copy_box(Dtype::U64, (&prints, part), (&mut bytes, region));
                        }
                        self.workspace.stop.check()
                    },
                )?;
                Ok((Dtype::U64, bytes))
            }
        }
    }

    /// Puts the value at a position into words. `dtype` and `bytes` are what [`Scanner::read`]
    /// returned for it.
    pub(super) fn value_name(
        &self,
        position: &[u64],
        dtype: Dtype,
        bytes: &[u8],
    ) -> Result<String> {
        let ScannedValues::Other(_, Fingerprinter { data_type, .. }) = self.source else {
            return Ok(describe_value(&Value::from_bytes(bytes), &dtype.into()));
        };
        let region: Region = position.iter().map(|&index| index..index + 1).collect();
        Ok(describe_first_value(
            &self.contents.values(self.path, &region)?,
            data_type,
        ))
    }
}

/// Returns whether a position lies in a box of a matrix.
fn contains(region: &[Range<u64>], [row, column]: [u64; 2]) -> bool {
    region[0].contains(&row) && region[1].contains(&column)
}
