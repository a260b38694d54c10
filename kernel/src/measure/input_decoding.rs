//! Checks our decoding of INPUT against a library's. The right answers and the native reader both
//! come from our decoder, so a fault in it would otherwise go unnoticed.
//!
//! INPUT is the user's dataset. The **right answers** are what each timed read is checked against,
//! and the **native reader** is chunkbench's own. A **box** is one range of indices on each axis.
//!
//! Throughout, **ours** is an array as chunkbench's decoder reads it, and **theirs** is the same
//! array as the library reads it: libhdf5 for HDF5, and zarrs for Zarr.

use chunkbench_dataset::convention::StoredArray;
use chunkbench_model::codec::CodecReader;
use chunkbench_model::format::FormatName;
use chunkbench_model::grid::{Region, cell_region, extent, grid_shape, overlap, unravel, whole};
use chunkbench_model::random::Random;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use chunkbench_storage::array::{Dense, Fetcher, Storage};
use chunkbench_storage::format::{ChunkDecoder, Location};
use chunkbench_storage::workspace::Workspace;

use super::exact::show_bytes;
use crate::{Error, ErrorKind, Result, reader};

/// How many random chunks are compared besides the first and the last.
const RANDOM_CHUNKS: u64 = 3;
/// The most uncompressed bytes that the random chunks may have together.
const RANDOM_BYTES: u64 = 16 * MIB;
/// The most values that are compared of one chunk.
const CHUNK_VALUES: u64 = 1 << 22;
/// Contiguous data has no chunks, so it is compared in pieces of this many values.
const CONTIGUOUS_VALUES: u64 = 1 << 14;

/// Fails if the format's own library reads other values from some of INPUT's chunks than we do.
/// Returns a note on what could not be checked and why, which is empty if all could.
pub(super) fn check(
    input: &StoredArray,
    location: &Location,
    seed: u64,
    workspace: &Workspace,
) -> Result<String> {
    // We have a library to compare with only for the formats that we can write: HDF5 and Zarr.
    if !input.layout.format.features().writable {
        return Ok(format!(
            "INPUT's decoding was not checked, since chunkbench has no second reader of {}",
            input.layout.format
        ));
    }
    let is_hdf5 = input.layout.format == FormatName::Hdf5;
    let library = if is_hdf5 { "libhdf5" } else { "zarrs" };
    // If the library cannot read INPUT, the run goes on with a note. Only an interruption, or an
    // error of the store itself, ends the run.
    let note_or_fail = |error: Error| match error.kind() {
        ErrorKind::Interrupted | ErrorKind::Store => Err(error),
        _ => Ok(format!(
            "INPUT's decoding was not compared with {library}: {}",
            error.cause()
        )),
    };
    let codec = &input.layout.codec;
    if !is_hdf5 && !codec.opens_in(CodecReader::Zarrs, input.layout.format) {
        return note_or_fail(Error::invalid(format!(
            "it rounds otherwise than numcodecs for {codec}"
        )));
    }
    let ours = input.open(location, ChunkDecoder::Native)?;
    // If our own reading hands every part of the array to libhdf5, our decoder is not used, and
    // there is nothing to compare. A dense array is one part, and a sparse matrix has several.
    if ours
        .parts()
        .iter()
        .all(|part| matches!(part.storage, Storage::Library(_)))
    {
        return Ok(String::new());
    }
    let theirs = if is_hdf5 {
        input.open(location, ChunkDecoder::Libhdf5)
    } else {
        reader::open_with_zarrs(input, location)
    };
    let theirs = match theirs {
        Ok(theirs) => theirs,
        Err(error) => return note_or_fail(error),
    };
    let fetcher = workspace.fetcher(&*location.store);
    let mut random = Random::new(seed, "INPUT's chunks");
    for (ours, theirs) in ours.parts().into_iter().zip(theirs.parts()) {
        for region in chunks_to_compare(ours, &mut random) {
            workspace.stop.check()?;
            match difference(ours, theirs, &region, &fetcher) {
                Ok(None) => {}
                Ok(Some(difference)) => {
                    let cause = format!(
                        "chunkbench and {library} decode {} of INPUT differently",
                        ours.name
                    );
                    return Err(Error::invalid(format!("{cause}: {difference}")).with_fix(
                        "please report this; a copy with another codec may work meanwhile",
                    ));
                }
                Err(error) => return note_or_fail(error),
            }
        }
    }
    Ok(
        if is_hdf5 && !codec.opens_in(CodecReader::Libhdf5, input.layout.format) {
            format!(
                "INPUT's codec {codec} was not compared with another decoder, since our libhdf5 uses ours for it"
            )
        } else {
            String::new()
        },
    )
}

/// Shrinks a box to at most `max_values` values, keeping its end on every axis. The last axes stay
/// whole where they can, so that the values lie together in the file. For example, `[0..10, 0..4]`
/// with at most 8 values becomes `[8..10, 0..4]`.
fn last_corner(region: &Region, max_values: u64) -> Region {
    let mut region = region.clone();
    let mut values_left = max_values;
    for range in region.iter_mut().rev() {
        let length = (range.end - range.start).min(values_left);
        range.start = range.end - length;
        values_left /= length;
    }
    region
}

/// Returns the boxes to compare: the first chunk, a few random chunks, and the last chunk, which
/// lies on the array's far edge along every axis. A large chunk is cut down to its last corner.
fn chunks_to_compare(array: &Dense, random: &mut Random) -> Vec<Region> {
    let all = whole(&array.shape);
    if volume(&array.shape) == 0 {
        return Vec::new();
    }
    let chunk: Dims = array
        .chunk()
        .cloned()
        .unwrap_or_else(|| extent(&last_corner(&all, CONTIGUOUS_VALUES)));
    let grid = grid_shape(&array.shape, &chunk);
    // A cell is a chunk's position in the grid of chunks. These two are the first and the last.
    let mut cells = vec![
        unravel(0, &grid),
        grid.iter().map(|count| count - 1).collect(),
    ];
    for _ in 0..RANDOM_CHUNKS.min(RANDOM_BYTES / array.dtype.bytes(volume(&chunk))) {
        cells.push(grid.iter().map(|&count| random.below(count)).collect());
    }
    cells.sort_unstable();
    cells.dedup();
    let inside = cells
        .iter()
        .filter_map(|cell| overlap(&cell_region(cell, &chunk), &all));
    inside
        .map(|region| last_corner(&region, CHUNK_VALUES))
        .collect()
}

/// Reads a box with both decoders, and describes the first difference for an error message.
///
/// Returns `None` if they agree, and also if our decoder finds the data damaged. Fails if our
/// decoder can read the box and the library cannot.
fn difference(
    ours: &Dense,
    theirs: &Dense,
    region: &Region,
    fetcher: &Fetcher,
) -> Result<Option<String>> {
    let dtype = ours.dtype;
    let lengths = extent(region);
    if (dtype, &ours.shape) != (theirs.dtype, &theirs.shape) {
        return Ok(Some(format!(
            "it is {dtype} {:?} to us, and {} {:?} to it",
            ours.shape, theirs.dtype, theirs.shape
        )));
    }
    let read = |array: &Dense| {
        let mut bytes = vec![0; dtype.bytes(volume(&lengths)) as usize];
        array.read(region, fetcher, &mut bytes).map(|()| bytes)
    };
    let our_bytes = match read(ours) {
        // A damaged chunk is an error only for the workloads that read it.
        Err(error) if error.kind() == ErrorKind::Invalid => return Ok(None),
        bytes => bytes?,
    };
    let their_bytes = read(theirs)?;
    if our_bytes == their_bytes {
        return Ok(None);
    }
    let mut pairs = (0..).zip(
        our_bytes
            .chunks_exact(dtype.size())
            .zip(their_bytes.chunks_exact(dtype.size())),
    );
    Ok(pairs
        .find(|(_, (ours, theirs))| ours != theirs)
        .map(|(place, (ours, theirs))| {
            let at: Dims = unravel(place, &lengths)
                .iter()
                .zip(region)
                .map(|(index, range)| range.start + index)
                .collect();
            format!(
                "the value at {at:?} is {} to us, and {} to it",
                show_bytes(dtype, ours),
                show_bytes(dtype, theirs)
            )
        }))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use chunkbench_dataset::convention::DatasetFile;
    use chunkbench_storage::array::{Array, Decode};
    use chunkbench_storage::store::{MemoryStore, Store};

    use super::*;
    use crate::Stop;

    /// A decoder that is wrong in the last byte of each chunk.
    struct Faulty(Box<dyn Decode>);

    impl Decode for Faulty {
        fn decode<'a>(
            &self,
            stored: &'a [u8],
            skipped: u32,
            len: usize,
        ) -> Result<chunkbench_storage::codec::Decoded<'a>> {
            let mut values =
                chunkbench_storage::buffer::Buffer::copy_of(&self.0.decode(stored, skipped, len)?);
            values[len - 1] ^= 1;
            Ok(chunkbench_storage::codec::Decoded::Made(values))
        }
    }

    #[test]
    fn a_fault_in_our_decoder_is_found() {
        let (store, workspace): (Arc<dyn Store>, _) = (
            Arc::new(MemoryStore::default()),
            Workspace::new(Path::new("."), &Stop::default()).unwrap(),
        );
        let metadata = r#"{"zarr_format": 2, "shape": [6], "chunks": [2], "dtype": "<i2", "order": "C",
            "compressor": null, "filters": null, "fill_value": 0}"#;
        store.put("a/.zarray", metadata.as_bytes()).unwrap();
        (0..3).for_each(|chunk| store.put(&format!("a/{chunk}"), &[1, 0, 2, 0]).unwrap());
        let input = DatasetFile::open(store.clone(), "a", "").unwrap();
        let stored = input.choose(None).unwrap().0;
        let location = input.location();
        assert_eq!(check(&stored, &location, 0, &workspace).unwrap(), "");

        let Array::Dense(mut ours) = stored.open(&location, ChunkDecoder::Native).unwrap() else {
            unreachable!()
        };
        let Storage::Chunked(mut chunked) = ours.storage else {
            unreachable!()
        };
        chunked.decoder = Box::new(Faulty(chunked.decoder));
        ours.storage = Storage::Chunked(chunked);
        let theirs = reader::open_with_zarrs(&stored, &location).unwrap();
        let last = chunks_to_compare(&ours, &mut Random::new(0, ""))
            .pop()
            .unwrap();
        let found =
            difference(&ours, theirs.parts()[0], &last, &workspace.fetcher(&*store)).unwrap();
        assert_eq!(found.unwrap(), "the value at [5] is 258 to us, and 2 to it");
    }
}
