//! Finding an array's objects in a store that cannot be listed, by asking for each.

use chunkbench_model::grid::unravel;
use chunkbench_model::shape::volume;
use chunkbench_model::units::count;
use parking_lot::Mutex;

use super::keys::Keys;
use super::metadata::Metadata;
use super::objects::{Objects, Probed};
use crate::buffer::Buffer;
use crate::store::{Entry, Read, Span};
use crate::{Error, Result, parallel};

/// To ask for more would take most of a day.
const MOST_OBJECTS: u64 = 20_000_000;

fn size_of(objects: &Objects, path: &str, keys: Keys, cell: &[u64]) -> Result<Option<u64>> {
    let key = keys.key(&objects.key(path), cell);
    Ok(objects
        .reads(u64::MAX)
        .read(&key, &Span::Range(0..0), &mut Buffer::default())?
        .size)
}

/// Fails if an array's first chunk has another separator than its metadata says, so that all would seem unwritten.
pub(super) fn check_keys(objects: &Objects, path: &str, metadata: &Metadata) -> Result<()> {
    let (keys, mut census) = (metadata.keys, metadata.census());
    let (first, other) = (
        vec![0; census.grid.len()],
        Keys {
            separator: if keys.separator == '.' { '/' } else { '.' },
            ..keys
        },
    );
    let exists = |keys| match size_of(objects, path, keys, &first) {
        Err(error) if error.is_denied() => Ok(false),
        size => size.map(|size| size.is_some()),
    };
    if !exists(keys)? && exists(other)? {
        census.sort(&other.key("", &first), Entry::Object(1))?;
    }
    census.check()
}

/// Asks for every object that an array could have.
pub(super) fn all(objects: &Objects, path: &str, metadata: &Metadata) -> Result<Probed> {
    let known = &objects.probed;
    if let Some(found) = known.lock().get(path) {
        return Ok(found.clone());
    }
    check_keys(objects, path, metadata)?;
    let (grid, found) = (metadata.census().grid, Mutex::new(Vec::new()));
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
            let size = size_of(objects, path, metadata.keys, &cell)?;
            found.lock().extend(size.map(|size| (cell, size)));
            Ok(())
        },
    )?;
    let mut found = found.into_inner();
    found.sort_unstable();
    Ok(known
        .lock()
        .entry(path.to_owned())
        .or_insert(found.into())
        .clone())
}
