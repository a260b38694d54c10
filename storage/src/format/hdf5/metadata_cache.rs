//! Limits libhdf5's metadata cache, which by default may grow to some hundred MiB of memory.
//!
//! The cache stays small, except that it makes room for a single entry that would not fit. In
//! practice that is the heap with the names of a large group, which every lookup in the group would
//! otherwise read again.
//!
//! The metadata cache holds the parts of a file that are not values, such as object headers and
//! B-tree nodes. "Room" is the bytes by which the cache may grow for such a large entry.

use chunkbench_model::units::MIB;
use hdf5_sys::h5ac::{H5AC__CURR_CACHE_CONFIG_VERSION, H5AC_cache_config_t};
use hdf5_sys::h5c::{H5C_cache_decr_mode, H5C_cache_incr_mode};
use hdf5_sys::h5f::{H5Fget_mdc_config, H5Fset_mdc_config};

use super::ffi::{Id, call};
use crate::format::MemoryLimit;
use crate::store::split;

/// The largest cache that libhdf5 accepts.
pub(super) const LARGEST_BYTES: u64 = 128 * MIB;
/// The default room for large entries. It is used until the file's names are known.
pub(super) const USUAL_ROOM_BYTES: u64 = 4 * MIB;
/// Once the cache has grown, it drops what was not used during this many accesses.
const EPOCH_ACCESSES: std::ffi::c_long = 2000;

/// Estimates the room for large entries that a file with these paths needs. It allows more than the
/// names' lengths, since a group's heap pads each name and doubles when it is full.
pub(super) fn room_for<'a>(paths: impl Iterator<Item = &'a str>) -> u64 {
    // Count each path's last name with 8 bytes of padding. The sum is tripled below, to allow for a
    // heap that has just doubled.
    let names: u64 = paths.map(|path| split(path).1.len() as u64 + 8).sum();
    USUAL_ROOM_BYTES + 3 * names
}

/// Sets the size of a file's metadata cache. The usual size is derived from `limit`, the user's
/// `--max-memory`. The cache may grow by up to `room` bytes to fit a large entry, and shrinks again
/// once entries go unused.
pub(super) fn bound(file: &Id, limit: MemoryLimit, room: u64) -> hdf5::Result<()> {
    let mut config = H5AC_cache_config_t {
        version: H5AC__CURR_CACHE_CONFIG_VERSION,
        ..Default::default()
    };
    call!(H5Fget_mdc_config(file, &mut config))?;
    config.min_size = limit.hdf5_metadata_cache() as usize;
    config.max_size = (limit.hdf5_metadata_cache() + room).min(LARGEST_BYTES) as usize;
    config.set_initial_size = 1;
    config.initial_size = config.min_size;
    // Do not grow because of a low hit rate. Growing for one large entry is another setting, which
    // stays on.
    config.incr_mode = H5C_cache_incr_mode::H5C_incr__off;
    // Evict every entry that was not used during the last epoch, with no limit on how far the cache
    // shrinks at once.
    config.decr_mode = H5C_cache_decr_mode::H5C_decr__age_out;
    config.epoch_length = EPOCH_ACCESSES;
    config.epochs_before_eviction = 1;
    config.apply_max_decrement = 0;
    call!(H5Fset_mdc_config(file, &config))?;
    Ok(())
}
