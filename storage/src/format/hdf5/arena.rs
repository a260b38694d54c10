//! Supplies the memory for variable-length texts and lists while libhdf5 reads them, so that a read
//! stays within the user's `--max-memory`.
//!
//! The size of such values is unknown before the read: libhdf5 allocates one block for each value
//! as it goes. Normally it calls `malloc`. If the read is given a transfer property list (libhdf5's
//! options for one read) that names other functions, it calls those instead.
//!
//! An arena is an allocator that keeps every block until the arena itself is dropped. To use one,
//! pass [`Arena::transfer_list`] to `H5Dread`, call [`Arena::check`], and copy the values out
//! before dropping the arena.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use hdf5::globals::H5P_DATASET_XFER;
use hdf5::h5check;
use hdf5_sys::h5p::{H5Pcreate, H5Pset_vlen_mem_manager};

use super::ffi::{Id, locked, make};
use crate::Result;
use crate::format::{MemoryLimit, VALUE_OVERHEAD_BYTES};

/// Holds the blocks of memory that libhdf5 has asked for during reads, and counts their bytes
/// against a limit.
///
/// The arena alone frees the blocks, all at once when it is dropped. The reason is a read that
/// fails halfway. If libhdf5 could free blocks too, we would not know which blocks it had freed by
/// then, and would either leak a block or free it twice.
pub(super) struct Arena {
    /// The user's `--max-memory`. Its method `values` gives the most bytes that the arena may hand
    /// out.
    limit: MemoryLimit,
    /// The bytes that libhdf5 has asked for so far, including requests that were refused. Each
    /// request counts [`VALUE_OVERHEAD_BYTES`] extra, which is the memory that the value will take
    /// beside its bytes once it has been copied into a Rust value.
    asked_bytes: Cell<u64>,
    /// Every block that was handed out. A block is a vector of `u64`, so that its address is
    /// aligned for any value. Only the vector's capacity is used: its length stays 0.
    blocks: RefCell<Vec<Vec<u64>>>,
}

/// The function that libhdf5 calls in place of `malloc`. It returns a new block of at least `len`
/// bytes. `arena` points to the [`Arena`] that will own the block.
///
/// If all requests together exceed the limit, it returns null, and libhdf5 then fails the read.
unsafe extern "C" fn allocate(len: usize, arena: *mut c_void) -> *mut c_void {
    // SAFETY: the pointer is to the arena that made the transfer list, which outlives the read.
    let arena = unsafe { &*arena.cast::<Arena>() };
    let asked_bytes = arena
        .asked_bytes
        .get()
        .saturating_add(len as u64)
        .saturating_add(VALUE_OVERHEAD_BYTES);
    arena.asked_bytes.set(asked_bytes);
    if asked_bytes > arena.limit.values() {
        return null_mut();
    }
    let mut block = Vec::<u64>::with_capacity(len.div_ceil(size_of::<u64>()));
    // Moving the vector into the list does not move its heap memory, so the address stays valid.
    let address = block.as_mut_ptr().cast();
    arena.blocks.borrow_mut().push(block);
    address
}

/// The function that libhdf5 calls in place of `free`. It does nothing, since the [`Arena`] frees
/// all blocks when it is dropped.
extern "C" fn free_nothing(_: *mut c_void, _: *mut c_void) {}

impl Arena {
    /// Makes an empty arena, which refuses memory beyond what `limit` allows for values.
    pub(super) fn new(limit: MemoryLimit) -> Self {
        Self {
            limit,
            asked_bytes: Cell::new(0),
            blocks: RefCell::default(),
        }
    }

    /// Makes a transfer property list with which a read takes its memory from this arena.
    ///
    /// # Safety
    /// The list must not be used once the arena is moved or dropped.
    pub(super) unsafe fn transfer_list(&self) -> hdf5::Result<Id> {
        let list = make!(H5Pcreate(*H5P_DATASET_XFER))?;
        let arena = std::ptr::from_ref(self).cast_mut().cast();
        locked(|| {
            // SAFETY: the caller's promise.
            h5check(unsafe {
                H5Pset_vlen_mem_manager(list.id(), Some(allocate), arena, Some(free_nothing), arena)
            })
        })?;
        Ok(list)
    }

    /// Fails if the arena has refused a request. Call this after a read, before looking at
    /// libhdf5's status. libhdf5 reports only that an allocation failed, while this error tells the
    /// user how much `--max-memory` to give.
    pub(super) fn check(&self) -> Result<()> {
        self.limit.check_values("a value", self.asked_bytes.get())
    }
}
