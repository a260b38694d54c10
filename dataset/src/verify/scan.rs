//! Reading one array in its own order, each chunk once, for the digests of its values.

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

use super::fingerprint::{Fingerprints, bits};
use crate::Result;
use crate::contents::words::{first_name, value_name};
use crate::contents::{BoxReader, Contents, count_written, is_hollow};
use crate::convention::Logical;
use crate::source::{self, Data, DenseSource, Digest, LargeMatrix, Lines, Source, SparseSource};

/// What one thread reads at once, unless a chunk is larger.
const BLOCK_BYTES: u64 = if cfg!(test) { 256 } else { 8 * MIB };
/// The stored values of a sparse matrix that one thread reads at once.
const BATCH_VALUES: u64 = 1 << 21;
/// What a value of no fixed size is taken to need in memory.
const UNPACKED_BYTES: u64 = 128;
/// A block is in memory this many times over: compressed, decoded and copied.
const COPIES: u64 = 3;
/// Scattered chunks are read one at a time, so more threads are needed to hide a server's latency.
const SCATTERED_THREADS: usize = 16;
/// The most written boxes that are listed before they are read.
const LISTED_BOXES: usize = if cfg!(test) { 3 } else { 4096 };

enum Values<'a> {
    Dense(Arc<dyn DenseSource>),
    Sparse(Arc<dyn SparseSource>),
    LargeSparse(LargeMatrix),
    /// Any other type, and a single number.
    Other(&'a ArrayMeta, Fingerprints<'a>),
}

/// Equal parts of a box along one axis. The box has length 1 along all earlier axes.
pub(super) struct Slices {
    pub(super) region: Region,
    pub(super) axis: usize,
    pub(super) thickness: u64,
}

impl Slices {
    /// All of an array as one slice.
    pub(super) fn one(shape: &[u64]) -> Self {
        Self {
            region: whole(shape),
            axis: 0,
            thickness: u64::MAX,
        }
    }

    fn count(&self) -> usize {
        extent(&self.region)
            .get(self.axis)
            .map_or(1, |length| length.div_ceil(self.thickness)) as usize
    }

    fn place(&self, coordinate: u64) -> usize {
        ((coordinate - self.region[self.axis].start) / self.thickness) as usize
    }

    pub(super) fn get(&self, place: usize) -> Region {
        let mut region = self.region.clone();
        if let Some(range) = region.get_mut(self.axis) {
            let start = range.start + place as u64 * self.thickness;
            *range = start..range.end.min(start.saturating_add(self.thickness));
        }
        region
    }
}

/// One of the two arrays that are compared.
pub(super) struct Scanner<'a> {
    contents: &'a dyn Contents,
    path: &'a str,
    pub(super) shape: Dims,
    values: Values<'a>,
    /// The smallest box that is worth reading, and the bytes of a value in memory.
    grain: Dims,
    value_bytes: u64,
    /// The bits of its fill value. A sparse matrix has zeros.
    pub(super) fill: u64,
    /// Whether so little of it was written that only that should be read.
    pub(super) is_hollow: bool,
    /// How many of its values were written, at most.
    written: u64,
    workspace: &'a Workspace,
}

impl<'a> Scanner<'a> {
    pub(super) fn of_array(
        contents: &'a dyn Contents,
        path: &'a str,
        array: &'a ArrayMeta,
        fingerprints: Fingerprints<'a>,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        contents
            .memory_limit()
            .check_chunk(array)
            .map_err(|error| error.within(shown(path)))?;
        let shape = array.shape.clone();
        let value_bytes = array.data_type.packed_size().unwrap_or(UNPACKED_BYTES);
        let (values, grain, value_bytes) =
            if array.data_type.number().is_some() && !shape.is_empty() {
                let source = contents.numbers(path)?;
                (Values::Dense(source.clone()), source.grain(), value_bytes)
            } else {
                let grain = array
                    .layout
                    .chunks
                    .clone()
                    .unwrap_or_else(|| Dims::from_elem(1, shape.len()));
                (
                    Values::Other(array, fingerprints),
                    grain,
                    value_bytes.max(8),
                )
            };
        let mut written = volume(&shape);
        if written > BLOCK_BYTES / value_bytes {
            written = count_written(contents, path, &shape)?;
        }
        let is_hollow = is_hollow(written, &shape);
        let fill = array.fill.as_ref().map_or(0, |fill| fingerprints.of(fill));
        Ok(Self {
            contents,
            path,
            shape,
            values,
            grain,
            value_bytes,
            fill,
            is_hollow,
            written,
            workspace,
        })
    }

    pub(super) fn of_matrix(
        contents: &'a dyn Contents,
        matrix: &'a Logical,
        workspace: &'a Workspace,
    ) -> Result<Self> {
        let path = &matrix.path;
        contents
            .memory_limit()
            .check_chunk(matrix)
            .map_err(|error| error.within(shown(path)))?;
        let (shape, dtype, values) = if source::is_large_matrix(matrix, workspace.memory) {
            let source = LargeMatrix::open(matrix, &|part| contents.numbers(part))?;
            (
                source.shape.clone(),
                source.dtype,
                Values::LargeSparse(source),
            )
        } else {
            let source = contents.matrix(path)?;
            (
                Dims::from(source.shape()),
                source.dtype(),
                Values::Sparse(source),
            )
        };
        let value_bytes = dtype.bytes(1) + size_of::<u32>() as u64;
        Ok(Self {
            contents,
            path,
            shape,
            values,
            grain: Dims::new(),
            value_bytes,
            fill: 0,
            is_hollow: false,
            written: 0,
            workspace,
        })
    }

    pub(super) fn is_sparse(&self) -> bool {
        matches!(self.values, Values::Sparse(_) | Values::LargeSparse(_))
    }

    /// The most values that [`Scanner::read`] should be asked for.
    pub(super) fn block_values(&self) -> u64 {
        (BLOCK_BYTES / self.value_bytes).max(1)
    }

    /// The digest of each slice, without the values that have the bits of `background`. For a sparse
    /// matrix those must be zero. `progress` is told the share of the work that each block was.
    pub(super) fn digests(
        &self,
        slices: &Slices,
        background: u64,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Vec<Digest>> {
        if let Values::LargeSparse(matrix) = &self.values {
            return self.digests_of_large(matrix, slices, progress);
        }
        let sums = Mutex::new(vec![Digest::default(); slices.count()]);
        let threads = self.workspace.pool.current_num_threads().max(2);
        if let Values::Sparse(source) = &self.values {
            let (pointers, lines) = (source.pointers(), slices.region[source.major()].clone());
            let stored = |lines: &Range<u64>| {
                (pointers[lines.end as usize] - pointers[lines.start as usize]) as f64
            };
            let batches = source::batches(pointers, lines.clone(), BATCH_VALUES);
            self.in_parallel(batches, threads, BATCH_VALUES, &|batch| {
                self.add_lines(&**source, batch.clone(), slices, &sums)?;
                progress(stored(&batch) / stored(&lines).max(1.0));
                Ok(())
            })?;
            return Ok(sums.into_inner());
        }
        let add_boxes = |boxes: &[Region], threads: usize, total: u64| {
            let blocks = boxes
                .iter()
                .flat_map(|region| source::slabs_of(self.block_values(), region, &self.grain));
            self.in_parallel(
                blocks,
                threads,
                self.block_values().max(volume(&self.grain)),
                &|block| {
                    self.add_block(&block, slices, background, &sums)?;
                    progress(volume(&extent(&block)) as f64 / total as f64);
                    Ok(())
                },
            )
        };
        if !self.is_hollow || self.fill != background {
            add_boxes(
                std::slice::from_ref(&slices.region),
                threads,
                volume(&extent(&slices.region)),
            )?;
            return Ok(sums.into_inner());
        }
        let threads = threads.max(SCATTERED_THREADS);
        let mut boxes = Vec::new();
        let mut outcome = Ok(());
        self.contents.each_written(self.path, &mut |region| {
            if outcome.is_ok() {
                boxes.extend(overlap(region, &slices.region));
            }
            if boxes.len() == LISTED_BOXES {
                outcome = add_boxes(&std::mem::take(&mut boxes), threads, self.written);
            }
        })?;
        outcome?;
        add_boxes(&boxes, threads, self.written)?;
        Ok(sums.into_inner())
    }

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
                sums[slices.place(at[slices.axis])] +=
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

    /// Does jobs of this many values each, on as many threads as memory allows.
    ///
    /// A source decodes on the pool, and must be called from outside it. One caller alone would leave
    /// cores idle whenever a block has few chunks.
    fn in_parallel<T: Send>(
        &self,
        jobs: impl Iterator<Item = T> + Send,
        threads: usize,
        values: u64,
        work: &(dyn Fn(T) -> Result<()> + Sync),
    ) -> Result<()> {
        let block_bytes = values.saturating_mul(COPIES * self.value_bytes);
        let fitting = match &self.values {
            // One read of long values may take all of the memory.
            Values::Other(array, _) if array.data_type.packed_size().is_none() => 1,
            // Other types are converted on their way, which takes as many copies again.
            Values::Other(..) => self.workspace.memory / block_bytes / 2,
            _ => self.workspace.memory / block_bytes,
        };
        let mut jobs = jobs.fuse();
        // A small array is not worth a thread.
        let first: Vec<T> = jobs
            .by_ref()
            .take(threads.min(fitting.max(1) as usize))
            .collect();
        parallel::each(first.len(), first.into_iter().chain(jobs), |job| {
            self.workspace.stop.check().and_then(|()| work(job))
        })
    }

    fn add_block(
        &self,
        block: &Region,
        slices: &Slices,
        background: u64,
        sums: &Mutex<Vec<Digest>>,
    ) -> Result<()> {
        let (dtype, bytes) = self.read(block)?;
        let places = block.get(slices.axis).map_or(0..=0, |along| {
            slices.place(along.start)..=slices.place(along.end - 1)
        });
        self.workspace.pool.install(|| {
            let mut rest = &bytes[..];
            for (place, part) in
                places.filter_map(|place| Some((place, overlap(block, &slices.get(place))?)))
            {
                let (bytes, later) = rest.split_at(dtype.bytes(volume(&extent(&part))) as usize);
                let digest = Digest::of_box_without(background, &self.shape, dtype, &part, bytes);
                sums.lock()[place] += digest;
                rest = later;
            }
        });
        Ok(())
    }

    fn add_lines(
        &self,
        source: &dyn SparseSource,
        batch: Range<u64>,
        slices: &Slices,
        sums: &Mutex<Vec<Digest>>,
    ) -> Result<()> {
        let (first, lines) = (batch.start, source.lines(batch)?);
        if slices.count() == 1 && slices.region == whole(&self.shape) {
            let (dtype, major) = (source.dtype(), source.major());
            let digest = self
                .workspace
                .pool
                .install(|| Digest::of_lines(&self.shape, dtype, major, first, &lines));
            sums.lock()[0] += digest;
        } else {
            let mut sums = sums.lock();
            each_entry(source, first, &lines, &slices.region, |at, value| {
                sums[slices.place(at[slices.axis])] +=
                    Digest::of_value(linear(&at, &self.shape), bits(value));
            });
        }
        Ok(())
    }

    /// A box in C order, as numbers of some type that are equal where the values are.
    pub(super) fn read(&self, region: &[Range<u64>]) -> Result<(Dtype, Buffer)> {
        let room = |dtype: Dtype| Buffer::with_len(dtype.bytes(volume(&extent(region))) as usize);
        let numbers = |source: &dyn DenseSource| {
            let mut bytes = room(source.dtype());
            source
                .read(region, &mut bytes)
                .map(|()| (source.dtype(), bytes))
        };
        match &self.values {
            Values::Dense(source) => numbers(&**source),
            Values::Sparse(source) => {
                numbers(&*Data::new(Source::Sparse(source.clone()), &self.workspace.stop).dense())
            }
            Values::LargeSparse(matrix) => {
                let size = matrix.dtype.size();
                let width = extent(region)[1];
                let mut bytes = room(matrix.dtype);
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
            Values::Other(array, fingerprints) => {
                let mut bytes = room(Dtype::U64);
                BoxReader::new(self.contents, self.path, array).read(
                    region,
                    &mut |part, values| {
                        let mut prints = fingerprints.bytes_of_all(&values);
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

    /// Words for the value at a position, for which [`Scanner::read`] gave these bytes.
    pub(super) fn value_name(
        &self,
        position: &[u64],
        dtype: Dtype,
        bytes: &[u8],
    ) -> Result<String> {
        let Values::Other(_, Fingerprints { data_type, .. }) = self.values else {
            return Ok(value_name(&Value::Bytes(bytes.to_vec()), &dtype.into()));
        };
        let region: Region = position.iter().map(|&index| index..index + 1).collect();
        Ok(first_name(
            &self.contents.values(self.path, &region)?,
            data_type,
        ))
    }
}

fn contains(region: &[Range<u64>], [row, column]: [u64; 2]) -> bool {
    region[0].contains(&row) && region[1].contains(&column)
}

/// Shows the row, the column and the value of the entries that lie in a box.
fn each_entry(
    source: &dyn SparseSource,
    first_line: u64,
    lines: &Lines,
    region: &[Range<u64>],
    mut visit: impl FnMut([u64; 2], &[u8]),
) {
    let (dtype, major) = (source.dtype(), source.major());
    for (line, (indices, values)) in (first_line..).zip(lines.iter(dtype)) {
        for (index, value) in indices
            .iter()
            .map(|&index| u64::from(index))
            .zip(values.chunks_exact(dtype.size()))
        {
            if region[1 - major].contains(&index) {
                visit(
                    if major == 0 {
                        [line, index]
                    } else {
                        [index, line]
                    },
                    value,
                );
            }
        }
    }
}
