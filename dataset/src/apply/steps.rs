//! The steps of an `apply`, and the memory that they need. A step gives one stored array of OUTPUT
//! its values.
//!
//! A box is a rectangular region of an array. An array's read unit is the smallest box that is
//! worth reading from it, which is usually one of its chunks.
//!
//! A matrix's *encoding* is dense, CSR or CSC. A sparse matrix is stored as three arrays, its
//! *parts*. Its *lines* are the rows in CSR, and the columns in CSC. A matrix is *large* if its
//! lines are too many or too long for the memory, so that it must be read as a stream.

use std::collections::HashMap;

use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::{Encoding, MAX_CHUNKS};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units;
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::{self, MemoryLimit, check_shape, shard_index_bytes, shown};

use super::change::LayoutChange;
use super::progress::{READING, WRITING};
use super::target::TargetDataset;
use crate::contents::DatasetContents;
use crate::rewrite::{Concurrency, MemoryNeeds};
use crate::values::{FREE_STAGING_BYTES, is_large_matrix, scratch_read_unit, staging_memory};
use crate::{Error, Result};

/// The most chunks in a new array. Tracking which of them were written takes a bit for each.
pub(super) const MOST_CHUNKS: u64 = 10 * MAX_CHUNKS;
/// The memory that each line of a sparse matrix takes while the matrix is written.
const LINE_BYTES: u64 = 24;
/// The assumed size of a value that has no fixed size, such as a text.
const VARIABLE_BYTES: u64 = 128;

/// How a stored array gets its values.
pub(super) enum Method {
    /// The stored bytes are copied without decoding, if the format can do that.
    Copy,
    /// An array of numbers is decoded and encoded again. The fields are the read unit of its
    /// source, and the sizes that decide how much memory it needs.
    Rewrite(Dims, MemoryNeeds),
    /// The values are read and written one box at a time. This is slower, and works for every type.
    AnyType,
}

/// The writing of one stored array of OUTPUT.
pub(super) struct Step {
    /// The array's path in OUTPUT.
    pub(super) path: String,
    pub(super) method: Method,
    /// The size of the array's values without compression.
    pub(super) bytes: u64,
    /// The shape of the array's shards in INPUT, if it has any, and keeps its shape.
    pub(super) old_shard: Option<Box<[u64]>>,
}

impl Step {
    /// Returns the units of work that the step counts as on the progress bar.
    pub(super) fn work(&self) -> u64 {
        let per_byte = if matches!(self.method, Method::Copy) {
            READING
        } else {
            READING + WRITING
        };
        self.bytes.saturating_mul(per_byte)
    }
}

/// Returns the size of one of an array's values, or an estimate if that varies.
pub(super) fn value_bytes(array: &ArrayMeta) -> u64 {
    array.data_type.packed_size().unwrap_or(VARIABLE_BYTES)
}

/// Returns the type of an array's numbers. `None` means that [`Method::Rewrite`] cannot write the
/// array, because of its type or its shape.
pub(crate) fn number_type(array: &ArrayMeta) -> Option<Dtype> {
    let dtype = array.data_type.number()?;
    check_shape(&array.shape).is_ok().then_some(dtype)
}

/// Collects the sizes that decide how much memory rewriting `array` needs. `old` is the array in
/// INPUT, if it is there. `remote` says whether INPUT or OUTPUT is on a server.
pub(crate) fn memory_needs(
    array: &ArrayMeta,
    dtype: Dtype,
    read_unit: &[u64],
    old: Option<&ArrayMeta>,
    limit: MemoryLimit,
    remote: bool,
) -> MemoryNeeds {
    let old_chunk_shape = old
        .and_then(|old| old.layout.chunks.as_deref())
        .filter(|chunk| chunk.len() == read_unit.len());
    let old_index = old.map_or(0, |old| limit.index_bytes(old));
    // A new shard's index is copied as it is encoded.
    let new_index = 2 * shard_index_bytes(array);
    MemoryNeeds {
        old_chunk: dtype.bytes(volume(old_chunk_shape.unwrap_or(read_unit))),
        new_chunk: dtype.bytes(array.layout.chunks.as_deref().map_or(1, volume)),
        fixed: old_index.saturating_add(new_index),
        remote,
    }
}

/// Plans one step for each stored array of OUTPUT. `source` is `input` in OUTPUT's format.
pub(super) fn plan_steps(
    target: &TargetDataset,
    input: &dyn DatasetContents,
    source: &dyn DatasetContents,
    remote: bool,
) -> Result<Vec<Step>> {
    let limit = source.memory_limit();
    let old: HashMap<&str, &ArrayMeta> = input.meta().arrays().collect();
    let matrices: HashMap<&str, &LayoutChange> = target
        .reencodings()
        .flat_map(|change| change.parts.iter().map(move |part| (&**part, change)))
        .collect();
    let mut steps = Vec::new();
    for ((path, array), &is_unchanged) in target.dataset.arrays().zip(&target.unchanged) {
        // The matrix that the array is a part of, if that matrix changes its encoding.
        let matrix = matrices.get(path);
        let method = match (matrix, number_type(array)) {
            (Some(change), Some(dtype)) if is_large_matrix(&change.array, limit.0) => {
                let read_unit = scratch_read_unit(&array.shape);
                let needs = memory_needs(array, dtype, &read_unit, None, limit, remote);
                Method::Rewrite(read_unit, needs)
            }
            (Some(change), _) => {
                let mut read_unit = Dims::from_elem(1, array.shape.len());
                // A sparse matrix that becomes dense is read in whole lines.
                if change.new.encoding == Encoding::Dense
                    && let Some(major) = change.array.layout.encoding.major()
                {
                    read_unit[1 - major] = array.shape[1 - major];
                }
                let dtype = array.data_type.number().unwrap_or(Dtype::F64);
                let mut needs = memory_needs(array, dtype, &read_unit, None, limit, remote);
                if !is_large_matrix(&change.array, limit.0) {
                    needs.fixed +=
                        LINE_BYTES.saturating_mul(change.array.shape[0].max(change.array.shape[1]));
                }
                Method::Rewrite(read_unit, needs)
            }
            (None, _) if is_unchanged => Method::Copy,
            (None, None) => Method::AnyType,
            (None, Some(dtype)) => {
                let read_unit = source.numbers(path)?.read_unit();
                let needs = memory_needs(
                    array,
                    dtype,
                    &read_unit,
                    old.get(path).copied(),
                    limit,
                    remote,
                );
                Method::Rewrite(read_unit, needs)
            }
        };
        let chunks = array
            .layout
            .chunks
            .as_ref()
            .map_or(1, |chunk| volume(&grid_shape(&array.shape, chunk)));
        // The parts of a new sparse matrix have no known length yet.
        let has_known_shape = matrix.is_none_or(|change| change.parts.len() == 1);
        if chunks > MOST_CHUNKS && !matches!(method, Method::Copy) && has_known_shape {
            let cause = format!(
                "{} would have over {} chunks",
                shown(path),
                units::count(MOST_CHUNKS)
            );
            return Err(Error::invalid(cause).with_fix("use larger chunks"));
        }
        let old_shard = (old.get(path))
            .filter(|old| matrix.is_none() && old.shape == array.shape)
            .and_then(|old| old.layout.shards.as_deref());
        steps.push(Step {
            old_shard: old_shard.map(Box::from),
            path: path.to_owned(),
            method,
            bytes: volume(&array.shape).saturating_mul(value_bytes(array)),
        });
    }
    Ok(steps)
}

/// Returns the error for an array that needs more than `--max-memory`. `what` is the phrase before
/// the needed size, such as "changing its encoding needs".
pub(super) fn too_little_memory(path: &str, what: &str, needed: u64, memory: u64) -> Error {
    format::too_little_memory(what, needed, memory).within(shown(path))
}

/// Fails if one chunk is too large for the memory. Arrays that are rewritten as numbers are left to
/// [`fit_to_memory`].
pub(super) fn check_chunks_fit(
    target: &TargetDataset,
    steps: &[Step],
    input: &dyn DatasetContents,
    verifies: bool,
) -> Result<()> {
    let limit = input.memory_limit();
    let old: HashMap<&str, &ArrayMeta> = input.meta().arrays().collect();
    for (step, (path, array)) in steps.iter().zip(target.dataset.arrays()) {
        if matches!(step.method, Method::AnyType)
            || (verifies && matches!(step.method, Method::Copy))
        {
            for array in old.get(path).into_iter().chain([&array]) {
                limit
                    .check_chunk(array)
                    .map_err(|error| error.within(shown(path)))?;
            }
        }
    }
    Ok(())
}

/// Returns how many threads and requests every step can use within `memory`, up to those that were
/// `asked` for. Fails if some step does not fit even with one thread.
pub(super) fn fit_to_memory(
    target: &TargetDataset,
    steps: &[Step],
    source: &dyn DatasetContents,
    memory: u64,
    asked: Concurrency,
) -> Result<Concurrency> {
    // The least memory of each array, with the array's path and the words for the error.
    let mut least: Vec<(u64, &str, &str)> = Vec::new();
    let mut concurrency = asked;
    for step in steps {
        if let Method::Rewrite(_, needs) = &step.method {
            least.push((
                needs.least_memory(),
                &step.path,
                "moving single chunks into the new ones needs",
            ));
            concurrency = needs.fit(memory, concurrency);
        }
    }
    for LayoutChange { array, .. } in target.reencodings() {
        if array.shape.iter().any(|&length| length > MAX_LENGTH) {
            let cause = format!(
                "{}: a sparse matrix may have at most {} rows or columns",
                shown(&array.path),
                units::count(MAX_LENGTH)
            );
            return Err(Error::invalid(cause).with_fix("leave out --encoding"));
        }
        if is_large_matrix(array, memory) {
            source
                .memory_limit()
                .check_chunk(array)
                .map_err(|error| error.within(shown(&array.path)))?;
            continue;
        }
        let needed = if array.layout.encoding == Encoding::Dense {
            let dense = source.numbers(&array.path)?;
            let old_chunk = dense.dtype().bytes(volume(&dense.read_unit()));
            let new_chunk = dense.dtype().bytes(array.shape[1]);
            // Half of the memory goes to the block of rows.
            let needs = MemoryNeeds {
                old_chunk,
                new_chunk,
                ..MemoryNeeds::default()
            };
            concurrency = needs.fit(memory / 2, concurrency);
            needs
                .least_memory()
                .max(2 * old_chunk)
                .max(staging_memory(&array.shape, 0).saturating_sub(FREE_STAGING_BYTES))
        } else {
            let chunk = array
                .layout
                .chunks
                .as_ref()
                .map_or(0, |chunk| chunk[0].min(array.bytes));
            staging_memory(&array.shape, chunk).saturating_sub(FREE_STAGING_BYTES)
        };
        least.push((needed, &array.path, "changing its encoding needs"));
    }
    match least.into_iter().max() {
        Some((needed, path, what)) if needed > memory => {
            Err(too_little_memory(path, what, needed, memory))
        }
        _ => Ok(concurrency),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_datasets::array;

    #[test]
    fn the_memory_needs_follow_the_old_and_the_new_chunk() {
        let mut old = array(&[1000, 1000], &[]);
        old.layout.chunks = Some([10, 1000][..].into());
        let mut new = old.clone();
        new.layout.chunks = Some([1000, 5][..].into());
        let limit = MemoryLimit(1 << 30);
        let needs = memory_needs(&new, Dtype::F32, &[1, 1000], Some(&old), limit, false);
        assert_eq!(needs.old_chunk, 10 * 1000 * 4);
        assert_eq!(needs.new_chunk, 1000 * 5 * 4);
        // An array that INPUT lacks is read by its read unit.
        let needs = memory_needs(&new, Dtype::F32, &[1, 1000], None, limit, false);
        assert_eq!(needs.old_chunk, 1000 * 4);
    }
}
