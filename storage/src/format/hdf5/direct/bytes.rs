//! The bytes of a file by HDF5's addresses, and a cursor for taking fields from them.

use std::sync::Arc;

use hdf5_sys::h5f::H5Fget_create_plist;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5Pget_sizes, H5Pget_userblock};

use crate::buffer::Buffer;
use crate::format::hdf5::driver::Backing;
use crate::format::hdf5::ffi::{Id, call, make};

unsafe extern "C" {
    fn H5Fget_mdc_image_info(file: hid_t, address: *mut u64, size: *mut u64) -> i32;
}

/// The address that stands for none.
pub(super) const NO_ADDRESS: u64 = u64::MAX;

/// A file whose addresses and lengths have 8 bytes.
pub(crate) struct FileBytes {
    backing: Arc<Backing>,
    /// Where the address 0 lies, which is after the user block.
    base: u64,
}

impl FileBytes {
    /// Returns `None` for a file with shorter addresses. So it does for one with a saved image of
    /// libhdf5's cache, since that is newer than the objects' own places.
    pub(crate) fn of(file: &Id, backing: &Arc<Backing>) -> Option<Self> {
        let creation = make!(H5Fget_create_plist(file)).ok()?;
        let mut address_bytes = 0_usize;
        let mut length_bytes = 0_usize;
        call!(H5Pget_sizes(
            &creation,
            &mut address_bytes,
            &mut length_bytes
        ))
        .ok()?;
        let mut base = 0;
        call!(H5Pget_userblock(&creation, &mut base)).ok()?;
        let mut image_address = 0;
        let mut image_size = 0;
        call!(H5Fget_mdc_image_info(
            file,
            &mut image_address,
            &mut image_size
        ))
        .ok()?;
        (address_bytes == 8 && length_bytes == 8 && image_size == 0).then(|| Self {
            backing: backing.clone(),
            base,
        })
    }

    /// Reads `len` bytes, if the file has them all.
    pub(crate) fn read(&self, address: u64, len: u64) -> Option<Buffer> {
        let start = self.base.checked_add(address)?;
        self.backing
            .read_exactly(start..start.checked_add(len)?)
            .ok()
    }
}

/// Takes little-endian fields from the front of some bytes. Each method gives `None` at their end.
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..len as usize)
    }

    /// Takes an unsigned integer of 1 to 8 bytes.
    pub(super) fn number(&mut self, len: u64) -> Option<u64> {
        let mut wide = [0; 8];
        wide[..len as usize].copy_from_slice(self.bytes(len)?);
        Some(u64::from_le_bytes(wide))
    }
}
