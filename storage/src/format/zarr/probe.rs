//! Finds a Zarr array's chunks or shards in a store that cannot be listed, by asking for each key.
//!
//! A cell is a chunk's index in the grid of chunks. A census sorts the names in an array's folder,
//! to notice chunks that are stored under wrong names.
//!
//! An object is what one key holds: a chunk or a shard. `path` is the array's path in the store.

use chunkbench_model::grid::unravel;
use chunkbench_model::shape::volume;
use chunkbench_model::units::count;
use parking_lot::Mutex;

use super::keys::KeyEncoding;
use super::metadata::ZarrMetadata;
use super::objects::{ProbedObjects, StoreObjects};
use crate::buffer::Buffer;
use crate::store::{ByteSpan, ListingEntry, ReadableStore};
use crate::{Error, Result, parallel};

/// The most objects to ask for. More would take most of a day.
const MOST_OBJECTS: u64 = 20_000_000;

/// Returns the size of the object at one cell of an array's grid, or `None` if it does not exist.
/// It asks for an empty byte range, so no data is fetched.
fn size_of(
    objects: &StoreObjects,
    path: &str,
    keys: KeyEncoding,
    cell: &[u64],
) -> Result<Option<u64>> {
    let key = keys.key(&objects.key(path), cell);
    let reads = objects.reads(u64::MAX);
    let reply = reads.read(&key, &ByteSpan::Range(0..0), &mut Buffer::default())?;
    Ok(reply.size)
}

/// Fails if the key of an array's first chunk has another separator than the metadata says. All
/// chunks would then seem unwritten.
pub(super) fn check_keys(
    objects: &StoreObjects,
    path: &str,
    metadata: &ZarrMetadata,
) -> Result<()> {
    let keys = metadata.keys;
    let mut census = metadata.census();
    let first = vec![0; census.grid.len()];
    let separator = if keys.separator == '.' { '/' } else { '.' };
    let other = KeyEncoding { separator, ..keys };
    let exists = |keys| match size_of(objects, path, keys, &first) {
        Err(error) if error.is_denied() => Ok(false),
        size => size.map(|size| size.is_some()),
    };
    if !exists(keys)? && exists(other)? {
        // Show the census the misnamed chunk, so that its check fails with the usual message.
        census.sort(&other.key("", &first), ListingEntry::Object(1))?;
    }
    census.check()
}

/// Asks for every object that an array could have, and returns those that exist, sorted. Each comes
/// as its cell and its size. The result is cached in `objects`. It fails if the keys have the wrong
/// separator, or if there are too many to ask for.
pub(super) fn all(
    objects: &StoreObjects,
    path: &str,
    metadata: &ZarrMetadata,
) -> Result<ProbedObjects> {
    let cache = &objects.probed;
    if let Some(found) = cache.lock().get(path) {
        return Ok(found.clone());
    }
    check_keys(objects, path, metadata)?;
    let grid = metadata.census().grid;
    let found = Mutex::new(Vec::new());
    let total = volume(&grid);
    if total > MOST_OBJECTS {
        let cause = format!(
            "it cannot be listed, and its {} objects are too many to ask for one by one",
            count(total)
        );
        return Err(Error::invalid(cause)
            .with_fix("use an address at which it can be listed")
            .denied());
    }
    parallel::each(
        parallel::IN_FLIGHT,
        (0..total).map(|place| unravel(place, &grid)),
        |cell| {
            if let Some(size) = size_of(objects, path, metadata.keys, &cell)? {
                found.lock().push((cell, size));
            }
            Ok(())
        },
    )?;
    let mut found = found.into_inner();
    found.sort_unstable();
    Ok(cache
        .lock()
        .entry(path.to_owned())
        .or_insert(found.into())
        .clone())
}
