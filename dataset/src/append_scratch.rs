//! The scratch prefix that `append` keeps inside a store, as far as `clean` must know it too.

use chunkbench_storage::store::{SCRATCH_PREFIX, Store, child};

/// The name of the scratch prefix, after [`SCRATCH_PREFIX`].
pub(crate) const SCRATCH: &str = "append";
/// The note in it with the store's new metadata, from which a later run can finish.
pub(crate) const NOTE: &str = "publishing.json";

/// Returns whether a folder is the scratch prefix of an append.
pub(crate) fn is_scratch(name: &str) -> bool {
    name.strip_prefix(SCRATCH_PREFIX) == Some(SCRATCH)
}

/// Returns the key of a store's scratch prefix if an append stopped while it wrote the metadata. Only
/// another append may remove that prefix.
pub(crate) fn half_published(store: &dyn Store) -> Option<String> {
    let key = format!("{SCRATCH_PREFIX}{SCRATCH}");
    store.get(&child(&key, NOTE)).ok()?.map(|_| key)
}
