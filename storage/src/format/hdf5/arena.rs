//! Memory for the texts and lists that libhdf5 reads, with a limit at which the read fails.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use hdf5::globals::H5P_DATASET_XFER;
use hdf5::h5check;
use hdf5_sys::h5p::{H5Pcreate, H5Pset_vlen_mem_manager};

use super::ffi::{Id, locked, make};
use crate::Result;
use crate::format::{MemoryLimit, VALUE_OVERHEAD_BYTES};

/// It frees all that it gave out when it is dropped, since a read that fails does not say what it has freed.
pub(super) struct Arena {
    limit: MemoryLimit,
    /// All that was asked for, as `size_in_memory` will count it.
    asked_bytes: Cell<u64>,
    blocks: RefCell<Vec<Vec<u64>>>,
}

unsafe extern "C" fn allocate(len: usize, arena: *mut c_void) -> *mut c_void {
    // SAFETY: it is the arena that made the transfer list, which outlives the read.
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

extern "C" fn keep(_: *mut c_void, _: *mut c_void) {}

impl Arena {
    pub(super) fn new(limit: MemoryLimit) -> Self {
        Self {
            limit,
            asked_bytes: Cell::new(0),
            blocks: RefCell::default(),
        }
    }

    /// Transfer properties with which a read takes its memory from here.
    ///
    /// # Safety
    /// They must not be used once the arena is moved or dropped.
    pub(super) unsafe fn transfer_list(&self) -> hdf5::Result<Id> {
        let list = make!(H5Pcreate(*H5P_DATASET_XFER))?;
        let arena = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the caller's promise.
        locked(|| {
            h5check(unsafe {
                H5Pset_vlen_mem_manager(list.id(), Some(allocate), arena, Some(keep), arena)
            })
        })?;
        Ok(list)
    }

    /// Fails if a read was refused memory.
    pub(super) fn check(&self) -> Result<()> {
        self.limit.check_values("a value", self.asked_bytes.get())
    }
}
