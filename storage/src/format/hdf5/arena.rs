//! An allocator for the variable-length texts and lists that libhdf5 reads. It makes a read fail
//! when it would exceed the limit on memory.
//!
//! libhdf5 calls the allocator if it is named in the read's transfer property list.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use hdf5::globals::H5P_DATASET_XFER;
use hdf5::h5check;
use hdf5_sys::h5p::{H5Pcreate, H5Pset_vlen_mem_manager};

use super::ffi::{Id, locked, make};
use crate::Result;
use crate::format::{MemoryLimit, VALUE_OVERHEAD_BYTES};

/// Owns all memory that it gives to libhdf5, and frees it when dropped. libhdf5 must not free any
/// of it, since a read that fails does not say what it has freed.
pub(super) struct Arena {
    limit: MemoryLimit,
    /// The bytes requested so far, counted as `size_in_memory` will count them.
    asked_bytes: Cell<u64>,
    /// The allocations. They are made of `u64`, so that they are aligned for any value.
    blocks: RefCell<Vec<Vec<u64>>>,
}

/// libhdf5's callback for allocating. It returns null, which fails the read, once the limit is
/// exceeded.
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
    let address = block.as_mut_ptr().cast();
    arena.blocks.borrow_mut().push(block);
    address
}

/// libhdf5's callback for freeing. It does nothing, since the arena frees everything at once.
extern "C" fn free_nothing(_: *mut c_void, _: *mut c_void) {}

impl Arena {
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

    /// Fails if a read was refused memory.
    pub(super) fn check(&self) -> Result<()> {
        self.limit.check_values("a value", self.asked_bytes.get())
    }
}
