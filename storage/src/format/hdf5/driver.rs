//! The Rust half of our HDF5 file driver (see driver.c).

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use hdf5_sys::h5i::hid_t;
use parking_lot::Mutex;

use super::ffi::{Fault, message};
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::store::{Read, Span};
use crate::{Error, Result};

/// What libhdf5 calls the file.
pub(super) const NAME: &CStr = c"chunkbench:/store/file";
/// The first request learns the file's size, and brings the superblock with it.
const HEAD_BYTES: u64 = 96;

enum Medium {
    Store {
        store: Arc<dyn Read>,
        key: String,
        head: Vec<u8>,
    },
    /// A new file, and what to call it in an error.
    New(File, PathBuf),
}

/// The bytes behind an open HDF5 file.
pub(super) struct Backing {
    medium: Medium,
    size: u64,
    /// libhdf5 learns only that a call failed, so the cause waits here.
    error: Mutex<Option<Error>>,
    /// While this is set, a read of raw data is noted here instead of being made.
    noted: Mutex<Option<Range<u64>>>,
}

#[repr(C)]
struct Callbacks {
    backing: *const Backing,
    name: *const c_char,
    size: u64,
    read: unsafe extern "C" fn(&Backing, c_int, u64, usize, *mut u8) -> c_int,
    write: unsafe extern "C" fn(&Backing, u64, usize, *const u8) -> c_int,
    resize: extern "C" fn(&Backing, u64) -> c_int,
    hold: unsafe extern "C" fn(*const Backing, c_int),
}

unsafe extern "C" {
    fn chunkbench_set_driver(fapl: hid_t, callbacks: *const c_void) -> c_int;
}

impl Backing {
    fn with(medium: Medium, size: u64) -> Arc<Self> {
        Arc::new(Self {
            medium,
            size,
            error: Mutex::new(None),
            noted: Mutex::new(None),
        })
    }

    pub(super) fn reading(store: Arc<dyn Read>, key: &str) -> Result<Arc<Self>> {
        let mut head = Buffer::default();
        let size = store
            .read(key, &Span::Range(0..HEAD_BYTES), &mut head)?
            .size;
        let size = size.ok_or_else(|| {
            Error::invalid(format!("{key} is gone"))
                .with_fix("leave it in place while the run lasts")
        })?;
        Ok(Self::with(
            Medium::Store {
                store,
                key: key.to_owned(),
                head: head.to_vec(),
            },
            size,
        ))
    }

    pub(super) fn writing(file: File, name: PathBuf) -> Arc<Self> {
        Self::with(Medium::New(file, name), 0)
    }

    /// Makes a file access property list use this backing, which must outlive the opening.
    pub(super) fn install(self: &Arc<Self>, fapl: hid_t) -> c_int {
        let callbacks = Callbacks {
            backing: Arc::as_ptr(self),
            name: NAME.as_ptr(),
            size: self.size,
            read,
            write,
            resize,
            hold,
        };
        // SAFETY: the struct matches `callbacks_t`, libhdf5 copies it, and the lock is held.
        hdf5::sync::sync(|| unsafe { chunkbench_set_driver(fapl, (&raw const callbacks).cast()) })
    }

    /// Our own cause for libhdf5's last failure, if we have one.
    pub(super) fn take_error(&self) -> Option<Error> {
        self.error.lock().take()
    }

    /// The outcome of a step on a new file. Failed writes are hidden from libhdf5, so they are looked for even after a success.
    pub(super) fn check<T>(&self, outcome: std::result::Result<T, impl Into<Fault>>) -> Result<T> {
        self.take_error().map_or(Ok(()), Err)?;
        outcome.map_err(|fault| match fault.into() {
            Fault::Ours(error) => error,
            Fault::Library(error) => {
                Error::invalid(format!("libhdf5 cannot write it: {}", message(&error)))
            }
        })
    }

    /// Reads bytes that must all be there, which any thread may do.
    pub(super) fn read_exactly(&self, range: Range<u64>) -> Result<Buffer> {
        let len = (range.end - range.start) as usize;
        let bytes = (range.end <= self.size)
            .then(|| self.read_at(range.start, len))
            .transpose()?;
        bytes.filter(|bytes| bytes.len() == len).ok_or_else(|| {
            Error::invalid("the file is damaged: some of its values lie past its end")
                .with_fix("restore it from a good copy")
        })
    }

    /// The range of raw data that libhdf5 would have read during `call`.
    pub(super) fn intercept<T>(&self, call: impl FnOnce() -> T) -> (T, Range<u64>) {
        *self.noted.lock() = Some(0..0);
        let result = call();
        (result, self.noted.lock().take().unwrap_or_default())
    }

    /// Writes to a new file directly, which any thread may do.
    pub(super) fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.change(|file| file.write_all_at(bytes, address))
    }

    /// Allocates room at the end of a new file, which makes writing there faster.
    pub(super) fn reserve(&self, len: u64) {
        if let Medium::New(file, _) = &self.medium {
            crate::host::reserve(file, len);
        }
    }

    fn change(&self, change: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
        match &self.medium {
            Medium::New(file, name) => {
                change(file).map_err(|error| host::file_error("write", name, &error))
            }
            Medium::Store { key, .. } => {
                Err(Error::invalid(format!("{key} is open for reading only")))
            }
        }
    }

    fn read_at(&self, address: u64, len: usize) -> Result<Buffer> {
        let (range, mut bytes) = (
            address..address.saturating_add(len as u64),
            Buffer::default(),
        );
        match &self.medium {
            Medium::Store { head, .. } if range.end <= head.len() as u64 => {
                bytes = Buffer::copy_of(&head[address as usize..][..len]);
            }
            Medium::Store { store, key, .. } => {
                if store.read(key, &Span::Range(range), &mut bytes)?.size != Some(self.size) {
                    return Err(Error::invalid(format!("{key} changed while it was read"))
                        .with_fix("leave it alone while the run lasts"));
                }
            }
            Medium::New(file, name) => {
                let read = file
                    .read_at(bytes.reset(len), address)
                    .map_err(|error| host::file_error("read", name, &error))?;
                bytes.truncate(read);
            }
        }
        Ok(bytes)
    }

    fn status(&self, outcome: Result<()>) -> c_int {
        outcome.map_or_else(
            |error| {
                *self.error.lock() = Some(error);
                -1
            },
            |()| 0,
        )
    }
}

unsafe extern "C" fn read(
    backing: &Backing,
    raw: c_int,
    address: u64,
    len: usize,
    out: *mut u8,
) -> c_int {
    if let Some(noted) = backing.noted.lock().as_mut().filter(|_| raw != 0) {
        *noted = address..address.saturating_add(len as u64);
        return 0;
    }
    backing.status(backing.read_at(address, len).map(|bytes| {
        let found = bytes.len().min(len);
        // SAFETY: libhdf5 gives room for `len` bytes. What lies past the file's end reads as
        // zeros, as it expects: it has checked for truncation when it opened the file.
        unsafe {
            out.copy_from_nonoverlapping(bytes.as_ptr(), found);
            out.add(found).write_bytes(0, len - found);
        }
    }))
}

unsafe extern "C" fn write(backing: &Backing, address: u64, len: usize, bytes: *const u8) -> c_int {
    // SAFETY: libhdf5 gives `len` bytes.
    backing.status(backing.write_at(address, unsafe { std::slice::from_raw_parts(bytes, len) }));
    // libhdf5 cannot close a file whose writes fail, and crashes at exit if one is left open. So
    // it is told that all is well, and the writer looks for the error after each call.
    0
}

extern "C" fn resize(backing: &Backing, size: u64) -> c_int {
    // As in `write`, the writer looks for the error.
    backing.status(backing.change(|file| file.set_len(size)));
    0
}

unsafe extern "C" fn hold(backing: *const Backing, held: c_int) {
    // SAFETY: the pointer is from `Arc::as_ptr`, and the driver lets go exactly once for each hold.
    unsafe {
        if held == 0 {
            Arc::decrement_strong_count(backing)
        } else {
            Arc::increment_strong_count(backing)
        }
    }
}
