//! Checking before anything is written that OUTPUT and the scratch data fit on their disks, and
//! that long texts and lists fit in memory.
//!
//! The checks work on the *job*, which is the plan of an `apply` and has one *step* for each stored
//! array. Two things take scratch space. An array is *spilled* if it must be copied to scratch
//! before it can be rechunked. A matrix is *staged* if it is converted there between dense, CSR and
//! CSC. An array's read unit is the smallest region that is worth reading from it, which is usually
//! one of its chunks.

use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, KIB};
use chunkbench_storage::host;

use super::change::LayoutChange;
use super::job::ApplyJob;
use super::steps::{Method, Step};
use crate::contents::BoxReader;
use crate::values::{self, ArrayValues, ValueSource};
use crate::{Error, ErrorKind, Result};

/// The space that a file takes on a disk beyond its bytes, on average.
const FILE_OVERHEAD: u64 = 2 * KIB;
/// The size of the index that a sparse matrix stores with each value.
const INDEX_BYTES: u64 = 4;

/// The disk space that a job takes, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct DiskSpace {
    pub(super) output: u64,
    pub(super) scratch: u64,
}

/// Estimates the scratch space for staging a matrix. `memory` is `--max-memory`. A dense matrix
/// counts as 0, since we do not know how many of its values are non-zero until it is read.
pub(super) fn staging_bytes(change: &LayoutChange, memory: u64) -> u64 {
    let array = &change.array;
    let value_bytes = array.data_type.packed_size().unwrap_or(8);
    if array.layout.encoding == Encoding::Dense {
        0
    } else if let Some(dtype) = array.data_type.number()
        && values::is_large_matrix(array, memory)
    {
        values::scratch_bytes(array.bytes, dtype)
    } else {
        let if_all_stored = volume(&array.shape).saturating_mul(value_bytes + INDEX_BYTES);
        array.bytes.min(if_all_stored)
    }
}

impl ApplyJob {
    /// Returns whether a step spills its array. It does so if the old and the new chunks overlap
    /// too much for the memory.
    pub(super) fn spills(&self, step: &Step, array: &ArrayMeta) -> bool {
        let (Method::Rewrite(read_unit, needs), Some(dtype)) =
            (&step.method, array.data_type.number())
        else {
            return false;
        };
        !array.shape.contains(&0)
            && self
                .passes(step, array, dtype, read_unit, needs)
                .spill
                .is_some()
    }

    /// Estimates the disk space that the job takes. With `samples_input`, it reads some of INPUT to
    /// learn how much was written and how well that compresses. Otherwise it returns a quick upper
    /// bound.
    pub(super) fn disk_space(&self, samples_input: bool) -> Result<DiskSpace> {
        let mut space = DiskSpace::default();
        // Arrays are spilled one at a time, so only the largest counts.
        let mut spilled = 0;
        for (step, (path, array)) in self.steps.iter().zip(self.target.dataset.arrays()) {
            // This is set if the array is a part of a matrix that is staged.
            let matrix = self.reencoding_of(path);
            let is_copy = matches!(step.method, Method::Copy);
            // The fraction of the array's chunks that will be written.
            let mut share = 1.0;
            let bytes = if !samples_input {
                step.bytes
            } else if matrix.is_some_and(|change| {
                change.new.encoding != Encoding::Dense
                    && change.array.layout.encoding == Encoding::Dense
            }) {
                // The number of non-zero values is not known yet.
                0
            } else if matrix
                .is_some_and(|change| values::is_large_matrix(&change.array, self.workspace.memory))
            {
                // Sampling how it compresses would load its rows or columns into memory.
                step.bytes
            } else if is_copy && let Some(original) = self.translated.original() {
                match original.stored(path) {
                    // A store that cannot be listed does not tell its size.
                    Err(error) if error.is_denied() => step.bytes,
                    stored => stored?.bytes,
                }
            } else if matches!(step.method, Method::Rewrite(..)) && step.bytes > 0 {
                if let Some(to_write) = self.chunks_to_write(path, array)? {
                    share = to_write.share();
                }
                let source = match matrix {
                    Some(change) => {
                        ValueSource::Sparse(self.translated.matrix(&change.array.path)?)
                    }
                    None => ValueSource::Dense(self.translated.numbers(path)?),
                };
                let data = ArrayValues::new(source, &self.workspace.stop);
                let is_dense = matrix.is_none_or(|change| change.parts.len() == 1);
                let layout = &array.layout;
                let ratio = values::compression(&data, is_dense, &layout.codec, layout.format)?;
                (step.bytes as f64 * share * ratio) as u64
            } else if array.data_type.packed_size().is_some() {
                step.bytes
            } else {
                // Values of no fixed size, such as texts, count as nothing, since they may be
                // short.
                0
            };
            space.output = space.output.saturating_add(bytes);
            // The stored size of a copied array has been measured, and is not an estimate.
            let is_measured = samples_input && is_copy;
            // Each shard is a file, or else each chunk. HDF5 has no such files.
            let layout = &array.layout;
            if bytes > 0
                && !is_measured
                && !layout.format.features().one_file
                && let Some(object) = layout.shards.as_ref().or(layout.chunks.as_ref())
            {
                let file_count = volume(&grid_shape(&array.shape, object));
                let overhead = file_count.saturating_mul(FILE_OVERHEAD);
                space.output = space
                    .output
                    .saturating_add((overhead as f64 * share) as u64);
            }
            if self.spills(step, array) {
                spilled = spilled.max((step.bytes as f64 * share) as u64);
            }
        }
        let staged = self
            .target
            .reencodings()
            .map(|change| staging_bytes(change, self.workspace.memory));
        space.scratch = staged.fold(spilled, u64::saturating_add);
        Ok(space)
    }

    /// Reads all arrays of texts or lists, and fails if a value or a chunk is too large for the
    /// memory. The metadata does not tell how long such values are.
    pub(super) fn check_long_values(&self) -> Result<()> {
        for (step, (path, array)) in self.steps.iter().zip(self.target.dataset.arrays()) {
            // The texts in a compound get a fixed length on their way from HDF5 to Zarr.
            let is_translated = self.input.meta().format != array.layout.format;
            let may_have_had_texts =
                is_translated && matches!(array.data_type, DataType::Compound(_));
            if array.data_type.packed_size().is_some() && !may_have_had_texts {
                continue;
            }
            let outcome = if matches!(step.method, Method::Copy) && array.layout.format.is_zarr() {
                if self.request.no_verify {
                    continue;
                }
                // The copy needs no decoding, but verifying it will read the array like this.
                BoxReader::new(&*self.translated, path, array)
                    .read_written(&array.shape, &mut |_, _| self.workspace.stop.check())
            } else {
                self.read_each_box(path, array, |_, _| Ok(())).map(drop)
            };
            // Invalid data is no reason to refuse here, since the array's bytes may still be
            // copied. If they cannot be, its step fails later and says why.
            if let Err(error) = outcome
                && (error.exceeds_memory() || error.kind() != ErrorKind::Invalid)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Fails unless OUTPUT and the scratch fit on their disks. `already_written` is the number of
    /// bytes of OUTPUT that an interrupted `apply` has left.
    pub(super) fn check_disk_space(&self, already_written: u64) -> Result<()> {
        let scratch = &*self.workspace.folder;
        // An HDF5 file for a server is written to the scratch folder first.
        let is_one_file = self.target.dataset.format.features().one_file;
        let local = self.output.path().or(is_one_file.then_some(scratch));
        // Finds a folder with too little space, and returns it with the needed and the free bytes.
        let shortage = |space: DiskSpace| {
            let output = space.output.saturating_sub(already_written);
            let needs = match local {
                Some(local) if host::is_on_same_disk(local, scratch) => {
                    vec![(local, output.saturating_add(space.scratch))]
                }
                Some(local) => vec![(local, output), (scratch, space.scratch)],
                None => vec![(scratch, space.scratch)],
            };
            needs.into_iter().find_map(|(path, needed)| {
                let free = host::free_space(path)?.0;
                (needed > free).then_some((path, needed, free))
            })
        };
        // Sampling takes time, so it is done only if the quick upper bound does not fit.
        let mut samples_input = false;
        let upper_bound = self.disk_space(samples_input)?;
        if shortage(upper_bound).is_none() {
            return Ok(());
        }
        samples_input = true;
        let space = self.disk_space(samples_input)?;
        let Some((path, needed, free)) = shortage(space) else {
            return Ok(());
        };
        let needed = units::size(needed);
        let free = units::size(free);
        let output = units::size(space.output);
        let scratch = units::size(space.scratch);
        let folder = host::nearest_existing_folder(path).display();
        Err(Error::invalid(format!("it needs about {needed} of space in {folder}, which has {free} free (OUTPUT {output}, scratch {scratch})"))
            .with_fix("free some space, or put OUTPUT or --work-dir on a larger disk; more --max-memory may make scratch needless"))
    }
}
