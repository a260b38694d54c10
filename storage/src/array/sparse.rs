//! An opened CSR or CSC matrix: three dense arrays. A *line* is a row of CSR, or a column of CSC.

use std::ops::Range;
use std::sync::OnceLock;

use chunkbench_model::dtype::{Element, with_type};
use chunkbench_model::grid::{Pick, Region, Selection};
use chunkbench_model::shape::Dims;
use smallvec::smallvec;

use super::entries::{DATA, Entries, INDICES, MatrixArrays, broken_matrix};
use super::{Batch, BatchSteps, Dense, Fetcher, Merging, Storage, batches};
use crate::buffer::Buffer;
use crate::{Error, Result, host};

/// A line may hold this many values more than it is long, since indices may repeat.
const MAX_REPEATS: u64 = 1 << 24;
/// The most rows or columns of a sparse matrix. There is a limit because `indptr` is held in memory
/// whole.
pub const MAX_LENGTH: u64 = 200_000_000;

/// An opened CSR or CSC matrix.
pub struct Sparse {
    /// The numbers of rows and of columns.
    pub shape: Dims,
    /// The axis of the lines: 0 for CSR, and 1 for CSC.
    pub major: usize,
    /// The stored values.
    pub data: Dense,
    /// Each stored value's index within its line.
    pub indices: Dense,
    /// Where each line starts in `data` and `indices`.
    pub indptr: Dense,
    /// The values of `indptr`, once they have been read and checked.
    pointers: OnceLock<Vec<u64>>,
}

impl Sparse {
    /// Makes a matrix of its three arrays. It fails if their shapes or types do not fit together.
    pub fn new(shape: Dims, major: usize, [data, indices, indptr]: [Dense; 3]) -> Result<Self> {
        for part in [&data, &indices, &indptr] {
            if part.shape.len() != 1 {
                let why = format!("has {} axes instead of one", part.shape.len());
                return Err(broken_matrix(&part.name, why));
            }
        }
        for part in [&indices, &indptr] {
            if part.dtype.kind() == 'f' {
                let why = format!("holds {} instead of integers", part.dtype);
                return Err(broken_matrix(&part.name, why));
            }
        }
        if indices.shape != data.shape {
            let why = format!(
                "has {} elements, but {} has {}",
                indices.shape[0], data.name, data.shape[0]
            );
            return Err(broken_matrix(&indices.name, why));
        }
        if shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!("a sparse matrix may have at most {MAX_LENGTH} rows or columns");
            return Err(Error::invalid(cause).with_fix("measure a part of it"));
        }
        let needed = shape[major] + 1;
        if indptr.shape[0] != needed {
            let why = format!(
                "has {} elements, but the shape needs {needed}",
                indptr.shape[0]
            );
            return Err(broken_matrix(&indptr.name, why));
        }
        Ok(Self {
            shape,
            major,
            data,
            indices,
            indptr,
            pointers: OnceLock::new(),
        })
    }

    /// Returns the values of `indptr`: where each line starts, and where the last one ends. The
    /// first call reads, checks and caches them.
    pub fn pointers(&self, fetcher: &Fetcher) -> Result<&[u64]> {
        if let Some(pointers) = self.pointers.get() {
            return Ok(pointers);
        }
        let indptr = &self.indptr;
        let stored = self.data.shape[0];
        let needed = indptr.shape[0] * (indptr.dtype.size() as u64 + 8);
        host::check_memory(
            &indptr.name,
            needed,
            host::memory_budget(),
            "use a machine with more memory",
        )?;
        let mut bytes = Buffer::with_len(indptr.dtype.bytes(indptr.shape[0]) as usize);
        indptr.read(
            &Selection::all(&indptr.shape).positions(),
            fetcher,
            &mut bytes,
        )?;
        let signed: Vec<i64> = with_type!(indptr.dtype, T => {
            T::raw(&bytes).iter().map(|&raw| T::widen(raw) as i64).collect()
        });
        if let Some(place) = signed.windows(2).position(|pair| pair[1] < pair[0]) {
            let from = signed[place];
            let to = signed[place + 1];
            let overflow = if to < 0 || from - to > 1 << 30 {
                format!(", as if it overflowed {}", indptr.dtype)
            } else {
                String::new()
            };
            let element = place + 1;
            let why = format!("decreases from {from} to {to} at element {element}{overflow}");
            return Err(broken_matrix(&indptr.name, why));
        }
        let first = signed[0];
        if first != 0 {
            let why = format!("starts at {first} instead of 0");
            return Err(broken_matrix(&indptr.name, why));
        }
        let last = signed[signed.len() - 1];
        if last as u64 > stored {
            let why = format!(
                "ends at {last}, but {} has {stored} elements",
                self.data.name
            );
            return Err(broken_matrix(&indptr.name, why));
        }
        let length = self.shape[1 - self.major];
        let is_too_long = |pair: &[i64]| (pair[1] - pair[0]) as u64 > length + MAX_REPEATS;
        if let Some(line) = signed.windows(2).position(is_too_long) {
            let values = signed[line + 1] - signed[line];
            let why =
                format!("claims {values} values at element {line}, for an axis of length {length}");
            return Err(broken_matrix(&indptr.name, why));
        }
        Ok(self
            .pointers
            .get_or_init(|| signed.into_iter().map(|pointer| pointer as u64).collect()))
    }

    /// Returns the values of `indptr`. They are empty until [`Sparse::pointers`] has read them.
    pub fn known_pointers(&self) -> &[u64] {
        self.pointers.get().map_or(&[], Vec::as_slice)
    }

    /// Reads the selected `lines`, and passes them to `visit` in batches, perhaps on several
    /// threads at once.
    ///
    /// The work is divided into blocks of `block` lines. A chunk that two blocks share is fetched
    /// and decoded for each. A large block is cut into several batches to bound memory, unless
    /// `whole_lines` is set. Such a cut may fall inside a line.
    pub fn scan(
        &self,
        lines: &Pick,
        block: u64,
        whole_lines: bool,
        fetcher: &Fetcher,
        visit: &(dyn Fn(Entries<'_>) -> Result<()> + Sync),
    ) -> Result<()> {
        let pointers = self.pointers(fetcher)?;
        let elements = |positions: &Range<u64>| {
            let bounds = lines.bounds(positions);
            pointers[bounds.start as usize]..pointers[bounds.end as usize]
        };
        let wanted = lines
            .runs(0..lines.count())
            .map(|run| Selection(vec![elements(&run).into()]))
            .collect::<Vec<_>>();
        self.data.prepare(&wanted, fetcher)?;
        self.indices.prepare(&wanted, fetcher)?;

        // A batch ends at a multiple of `unit` values, where a chunk of both arrays ends. That way
        // no chunk is fetched twice. `None` leaves each block uncut.
        let unit = if whole_lines || matches!(self.data.storage, Storage::Library(_)) {
            None
        } else {
            let data_chunk = self.data.chunk().map_or(1, |chunk| chunk[0]);
            let indices_chunk = self.indices.chunk().map_or(1, |chunk| chunk[0]);
            let longer = data_chunk.max(indices_chunk);
            let shorter = data_chunk.min(indices_chunk);
            (1..=64)
                .map(|times| longer * times)
                .find(|unit| unit % shorter == 0)
        };
        let batches = batches(lines, block, unit, |line| pointers[line as usize]);

        let all = Selection::all(&self.data.shape);
        let matrix = MatrixArrays {
            data: &self.data,
            indices: &self.indices,
            pointers,
            line_length: self.shape[1 - self.major],
        };
        let plan = &|number: u64| {
            let batch = &batches[number as usize];
            self.check_fits_in_memory(batch, lines)?;
            let entries = Entries::new(matrix, lines, batch);
            let parts: Vec<Region> = entries
                .ranges
                .iter()
                .map(|range| smallvec![range.clone()])
                .collect();
            let merging = Merging::across(fetcher.merge_gap);
            let mut requests = self.indices.requests(&all, &parts, merging)?;
            // The tag tells the two arrays' bytes apart when they arrive. A new request has the tag
            // `DATA`.
            for request in &mut requests {
                request.tag = INDICES;
            }
            requests.extend(self.data.requests(&all, &parts, merging)?);
            Ok((entries, requests))
        };
        let work = BatchSteps {
            plan,
            take: &|entries: &Entries, fetched| {
                let part = if fetched.tag == DATA {
                    &self.data
                } else {
                    &self.indices
                };
                part.deliver(&all, &fetched, &|tile| entries.take(fetched.tag, tile))
            },
            finish: &|entries| visit(entries),
        };
        let in_order = self.data.reads_in_order() || self.indices.reads_in_order();
        fetcher.run(batches.len() as u64, in_order, &work)
    }

    /// Fails if a batch holds more stored values than fit in memory.
    fn check_fits_in_memory(&self, batch: &Batch, lines: &Pick) -> Result<()> {
        let bytes = |values: u64| {
            values.saturating_mul((self.data.dtype.size() + self.indices.dtype.size()) as u64)
        };
        let pointers = self.known_pointers();
        // The batch's limits are quick to check, and it holds no more values than lie between them.
        let span = batch.clip(0..u64::MAX);
        if bytes(span.end - span.start) <= host::memory_budget() {
            return Ok(());
        }
        let values = batch
            .ranges(lines, |line| pointers[line as usize])
            .iter()
            .map(|range| range.end - range.start)
            .sum();
        let what = format_args!("a block with {values} stored values");
        host::check_memory(
            what,
            bytes(values),
            host::memory_budget(),
            "use smaller --read-chunks",
        )
    }
}
