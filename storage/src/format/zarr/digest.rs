//! Comparing arrays that can be copied and not decoded, by what they store.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::shape::Dims;

use super::array::Array;
use crate::{Result, Stop, parallel};

/// The objects that are listed before they are read.
const BATCH: usize = 4096;

/// A digest of an array's objects and of how they are encoded. It is the same in both versions.
pub(super) fn of_stored(array: &Array, stop: &Stop) -> Result<u64> {
    let (metadata, mut encoding) = (&array.metadata, DefaultHasher::new());
    let (layout, chain) = (&metadata.summary.layout, &metadata.chain);
    (
        &layout.chunks,
        &layout.shards,
        &layout.codec,
        &chain.order,
        &chain.filter_settings,
    )
        .hash(&mut encoding);
    let sum = AtomicU64::new(encoding.finish());
    let add = |objects: Vec<(Dims, u64)>| {
        parallel::each(
            parallel::threads(array.objects.waits()),
            objects,
            |(cell, size)| {
                let mut hasher = DefaultHasher::new();
                cell.hash(&mut hasher);
                let path = metadata.keys.key(array.path, &cell);
                array.objects.stream(&path, size, &mut |piece| {
                    stop.check().map(|()| hasher.write(piece))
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
            add(std::mem::take(&mut objects))
        }
    })?;
    add(objects)?;
    Ok(sum.into_inner())
}
