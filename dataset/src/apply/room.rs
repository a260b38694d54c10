//! Whether OUTPUT and the scratch data fit on their disks, and long values in memory.

use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::grid_shape;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{self, KIB};
use chunkbench_storage::host;

use super::job::{Job, Step, Way};
use super::target::Change;
use crate::contents::BoxReader;
use crate::source::{self, Data, Source};
use crate::{Error, ErrorKind, Result};

/// What a file takes on a disk beyond its bytes, on average.
const FILE_OVERHEAD: u64 = 2 * KIB;
/// A stored value of a sparse matrix has an index beside it.
const INDEX_BYTES: u64 = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    pub(super) output: u64,
    pub(super) scratch: u64,
}

fn files(array: &ArrayMeta) -> u64 {
    let object = array
        .layout
        .shards
        .as_ref()
        .or(array.layout.chunks.as_ref());
    object
        .filter(|_| !array.layout.format.features().one_file)
        .map_or(0, |object| volume(&grid_shape(&array.shape, object)))
}

/// The scratch that changing a matrix's encoding takes. How many values a dense one will store is not known before it is read.
pub(super) fn staging_bytes(change: &Change, memory: u64) -> u64 {
    let array = &change.array;
    let item = array.data_type.packed_size().unwrap_or(8);
    if array.layout.encoding == Encoding::Dense {
        0
    } else if let Some(dtype) = array
        .data_type
        .number()
        .filter(|_| source::is_large_matrix(array, memory))
    {
        source::scratch_bytes(array.bytes, dtype)
    } else {
        array
            .bytes
            .min(volume(&array.shape).saturating_mul(item + INDEX_BYTES))
    }
}

impl Job {
    /// Whether a step passes through scratch.
    pub(super) fn spills(&self, step: &Step, array: &ArrayMeta) -> bool {
        let (Way::Rewrite(grain, needs), Some(dtype)) = (&step.way, array.data_type.number())
        else {
            return false;
        };
        !array.shape.contains(&0) && self.passes(array, dtype, grain, needs).spill.is_some()
    }

    /// The room that the job takes. With `closely`, it looks at what is written and how that
    /// compresses, and otherwise it gives an upper bound.
    pub(super) fn room(&self, closely: bool) -> Result<Room> {
        let (mut room, mut spilled) = (Room::default(), 0);
        for (step, (path, array)) in self.steps.iter().zip(self.target.dataset.arrays()) {
            let matrix = self.reencoded(path);
            let mut share = 1.0;
            let bytes = match (&step.way, matrix, self.source.original()) {
                _ if !closely => step.bytes,
                (_, Some(change), _)
                    if change.new.encoding != Encoding::Dense
                        && change.array.layout.encoding == Encoding::Dense =>
                {
                    0
                }
                // Probing how it compresses would take its lines into memory.
                (_, Some(change), _)
                    if source::is_large_matrix(&change.array, self.workspace.memory) =>
                {
                    step.bytes
                }
                (Way::Copy, _, Some(original)) => match original.stored(path) {
                    // A store that cannot be listed does not tell its size.
                    Err(error) if error.is_denied() => step.bytes,
                    stored => stored?.bytes,
                },
                (Way::Rewrite(..), ..) if step.bytes > 0 => {
                    share = self
                        .written_chunks(path, array)?
                        .map_or(1.0, |written| written.share());
                    let source = match matrix {
                        Some(change) => Source::Sparse(self.source.matrix(&change.array.path)?),
                        None => Source::Dense(self.source.numbers(path)?),
                    };
                    let (data, dense) = (
                        Data::new(source, &self.workspace.stop),
                        matrix.is_none_or(|change| change.parts.len() == 1),
                    );
                    (step.bytes as f64
                        * share
                        * source::compression(
                            &data,
                            dense,
                            &array.layout.codec,
                            array.layout.format,
                        )?) as u64
                }
                // Values of no fixed size, such as texts, count as nothing, since they may be short.
                _ => array.data_type.packed_size().map_or(0, |_| step.bytes),
            };
            let overhead = if bytes == 0 || (closely && matches!(step.way, Way::Copy)) {
                0
            } else {
                files(array).saturating_mul(FILE_OVERHEAD)
            };
            room.output = room
                .output
                .saturating_add(bytes)
                .saturating_add((overhead as f64 * share) as u64);
            if self.spills(step, array) {
                spilled = spilled.max((step.bytes as f64 * share) as u64);
            }
        }
        let staged = self
            .target
            .reencodings()
            .map(|change| staging_bytes(change, self.workspace.memory));
        room.scratch = staged.fold(spilled, u64::saturating_add);
        Ok(room)
    }

    /// Fails if a text, a list or a chunk of them is too long for the memory. Only reading them all shows that.
    pub(super) fn check_long_values(&self) -> Result<()> {
        for (step, (path, array)) in self.steps.iter().zip(self.target.dataset.arrays()) {
            // The texts in a compound get a fixed length on their way from HDF5 to Zarr.
            let is_translated = self.input.meta().format != array.layout.format;
            let may_have_had_texts =
                is_translated && matches!(array.data_type, DataType::Compound(_));
            if array.data_type.packed_size().is_some() && !may_have_had_texts {
                continue;
            }
            let read = if matches!(step.way, Way::Copy) && array.layout.format.is_zarr() {
                if !self.verifies {
                    continue;
                }
                self.read_as_stored(path, array)
            } else {
                self.each_box(path, array, &mut |_, _| Ok(())).map(drop)
            };
            // An array that cannot be read may still be copied. If not, its step says why.
            if let Err(error) = read
                && (error.exceeds_memory() || error.kind() != ErrorKind::Invalid)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Reads what was written of an array, as verifying its copy will.
    fn read_as_stored(&self, path: &str, array: &ArrayMeta) -> Result<()> {
        BoxReader::new(&*self.source, path, array)
            .read_written(&array.shape, &mut |_, _| self.workspace.stop.check())
    }

    /// Fails unless it fits. `written` bytes of OUTPUT are there from an earlier try.
    pub(super) fn check_room(&self, written: u64) -> Result<()> {
        self.check_disks(written)?;
        self.check_long_values()
    }

    fn check_disks(&self, written: u64) -> Result<()> {
        let scratch = &*self.workspace.folder;
        // An HDF5 file for a server is written here first.
        let local = self
            .output
            .path()
            .or((self.target.dataset.format.features().one_file).then_some(scratch));
        let shortage = |room: Room| {
            let output = room.output.saturating_sub(written);
            let needs = match local {
                Some(local) if host::is_on_same_disk(local, scratch) => {
                    vec![(local, output.saturating_add(room.scratch))]
                }
                Some(local) => vec![(local, output), (scratch, room.scratch)],
                None => vec![(scratch, room.scratch)],
            };
            needs.into_iter().find_map(|(path, needed)| {
                Some((path, needed, host::free_space(path)?.0)).filter(|&(.., free)| needed > free)
            })
        };
        if shortage(self.room(false)?).is_none() {
            return Ok(());
        }
        let room = self.room(true)?;
        let Some((path, needed, free)) = shortage(room) else {
            return Ok(());
        };
        let [needed, free, output, scratch] =
            [needed, free, room.output, room.scratch].map(units::size);
        let folder = host::existing(path).display();
        Err(Error::invalid(format!("it needs about {needed} of space in {folder}, which has {free} free (OUTPUT {output}, scratch {scratch})"))
            .with_fix("free some space, or put OUTPUT or --work-dir on a larger disk; more --max-memory may make scratch needless"))
    }
}
