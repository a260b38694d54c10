//! A digest of a Zarr array's stored bytes. Arrays that we can copy but not decode are compared by
//! this digest, in place of their values.
//!
//! A digest is a 64-bit hash. An object is what one key holds: a chunk or a shard. A cell is an
//! object's index in the array's grid of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::shape::Dims;

use super::array::ZarrArray;
use crate::{Result, Stop, parallel};

/// How many objects are listed before they are read, which bounds the memory for the list.
const BATCH: usize = 4096;

/// Returns a digest of an array's chunks or shards, and of how they are encoded. It is the same in
/// both versions of Zarr.
pub(super) fn of_stored(array: &ZarrArray, stop: &Stop) -> Result<u64> {
    let metadata = &array.metadata;
    let layout = &metadata.summary.layout;
    let chain = &metadata.chain;
    let mut encoding = DefaultHasher::new();
    (
        &layout.chunks,
        &layout.shards,
        &layout.codec,
        &chain.order,
        &chain.filter_settings,
    )
        .hash(&mut encoding);
    // The objects' hashes are added up, so that their order does not matter.
    let sum = AtomicU64::new(encoding.finish());
    let add_to_sum = |objects: Vec<(Dims, u64)>| {
        parallel::each(
            parallel::threads(array.objects.waits_for_network()),
            objects,
            |(cell, size)| {
                let mut hasher = DefaultHasher::new();
                cell.hash(&mut hasher);
                let path = metadata.keys.key(array.path, &cell);
                array.objects.stream(&path, size, &mut |piece| {
                    stop.check()?;
                    hasher.write(piece);
                    Ok(())
                })?;
                sum.fetch_add(hasher.finish(), Ordering::Relaxed);
                Ok(())
            },
        )
    };
    let mut objects = Vec::new();
    array.each_object(&mut |cell, size| {
        objects.push((cell, size));
        if objects.len() < BATCH {
            Ok(())
        } else {
            add_to_sum(std::mem::take(&mut objects))
        }
    })?;
    add_to_sum(objects)?;
    Ok(sum.into_inner())
}
