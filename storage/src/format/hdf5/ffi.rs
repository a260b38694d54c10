//! Safe calls into libhdf5, and the error type of steps that use it.
//!
//! libhdf5 is not thread-safe, so every call holds one global, re-entrant lock. The macros `ask!`,
//! `call!` and `make!` take that lock, and need no `unsafe` block. They suit functions whose
//! arguments are identifiers, numbers, C strings and pointers to single results.
//!
//! A step is any operation that may fail either in libhdf5 or in our own code.

use std::ffi::{CStr, CString, c_char};
use std::mem::ManuallyDrop;

use hdf5::h5check;
use hdf5_sys::h5d::{H5D_alloc_time_t, H5D_fill_time_t, H5D_layout_t};
use hdf5_sys::h5f::{H5F_fspace_strategy_t, H5F_libver_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5s::H5S_class_t;
use hdf5_sys::h5t::{H5T_class_t, H5T_cset_t, H5T_order_t, H5T_str_t};

use crate::Error;

/// An identifier of any kind, which is closed when it is dropped.
pub(super) type Id = hdf5::Object;

/// Why a step failed.
#[derive(Debug)]
pub(super) enum StepError {
    /// libhdf5's error, which needs more words before a user sees it.
    Library(hdf5::Error),
    /// Our own error, which is ready for the user.
    Ours(Error),
}

/// The result of a step that may fail in libhdf5 or in our own code.
pub(super) type StepResult<T> = Result<T, StepError>;

impl From<hdf5::Error> for StepError {
    fn from(error: hdf5::Error) -> Self {
        Self::Library(error)
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

/// A value that is safe to pass to a C function as a `T`. Raw pointers are not. The macros below
/// pass every argument through this trait, so a call with a raw pointer does not compile.
pub(super) trait Argument<T> {
    /// Returns the value as C takes it.
    fn raw(self) -> T;
}

/// Implements [`Argument`] for plain values, which are passed unchanged.
macro_rules! plain_arguments {
    ($($type:ty),+) => {$(
        impl Argument<$type> for $type {
            fn raw(self) -> Self {
                self
            }
        }
    )+};
}

plain_arguments!(
    u8,
    i32,
    u32,
    i64,
    u64,
    usize,
    f64,
    H5S_class_t,
    H5T_class_t,
    H5T_cset_t,
    H5T_order_t,
    H5T_str_t
);
plain_arguments!(
    H5D_alloc_time_t,
    H5D_fill_time_t,
    H5D_layout_t,
    H5F_fspace_strategy_t,
    H5F_libver_t
);

impl Argument<hid_t> for &Id {
    /// Returns the value as C takes it.
    fn raw(self) -> hid_t {
        self.id()
    }
}

impl Argument<*const c_char> for &CStr {
    /// Returns the value as C takes it.
    fn raw(self) -> *const c_char {
        self.as_ptr()
    }
}

impl Argument<*const c_char> for &CString {
    /// Returns the value as C takes it.
    fn raw(self) -> *const c_char {
        self.as_ptr()
    }
}

impl<T> Argument<*const T> for &T {
    /// Returns the value as C takes it.
    fn raw(self) -> *const T {
        self
    }
}

/// A mutable reference gives C room for one result. A function that fills an array needs an
/// `unsafe` block of its own.
impl<T> Argument<*mut T> for &mut T {
    /// Returns the value as C takes it.
    fn raw(self) -> *mut T {
        self
    }
}

/// Calls a libhdf5 function under the lock, and returns its result without checking it for failure.
/// An example is `ask!(H5Tget_size(&id))`.
macro_rules! ask {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the lock is held, libhdf5 checks identifiers, and each pointer is from a
        // reference.
        hdf5::sync::sync(|| unsafe { $function($($crate::format::hdf5::ffi::Argument::raw($argument)),*) })
    };
}

/// Calls a libhdf5 function, and returns an error if its result is negative.
macro_rules! call {
    ($($call:tt)+) => {
        hdf5::sync::sync(|| hdf5::h5check($crate::format::hdf5::ffi::ask!($($call)+)))
    };
}

/// Calls a libhdf5 function that makes a new identifier, and returns that as an owned [`Id`].
macro_rules! make {
    ($($call:tt)+) => {
        hdf5::sync::sync(|| $crate::format::hdf5::ffi::own($crate::format::hdf5::ffi::ask!($($call)+)))
    };
}

pub(super) use {ask, call, make};

/// Runs `calls` while holding libhdf5's lock.
pub(super) fn locked<T>(calls: impl FnOnce() -> hdf5::Result<T>) -> hdf5::Result<T> {
    hdf5::sync::sync(calls)
}

/// Takes ownership of a new identifier, or returns libhdf5's error if it is negative.
pub(super) fn own(id: hid_t) -> hdf5::Result<Id> {
    // SAFETY: the identifier is checked, and nothing else owns it.
    unsafe { hdf5::from_id(h5check(id)?) }
}

/// Converts the identifier of a file to the `hdf5` crate's type for files.
pub(super) fn into_file(id: Id) -> hdf5::Result<hdf5::File> {
    // SAFETY: the identifier passes to its new owner, which checks its kind.
    unsafe { hdf5::from_id(ManuallyDrop::new(id).id()) }
}

/// Converts the identifier of an array to the `hdf5` crate's type for arrays.
pub(super) fn into_dataset(id: Id) -> hdf5::Result<hdf5::Dataset> {
    // SAFETY: as in `into_file`.
    unsafe { hdf5::from_id(ManuallyDrop::new(id).id()) }
}

/// Returns libhdf5's innermost message, which is the one that names the cause.
pub(super) fn message(error: &hdf5::Error) -> String {
    let frames = error.stack().map(|stack| {
        stack
            .iter()
            .map(|frame| frame.desc().to_owned())
            .collect::<Vec<_>>()
    });
    frames
        .and_then(|frames| frames.last().cloned())
        .unwrap_or_else(|| error.to_string())
}

/// Gets a text from a libhdf5 function that takes a buffer and its size, and returns the text's
/// whole length. The function is called twice: first for the length, and then for the text.
pub(super) fn text_from(get: impl Fn(*mut c_char, usize) -> isize) -> hdf5::Result<Vec<u8>> {
    locked(|| {
        let len = h5check(get(std::ptr::null_mut(), 0))? as usize;
        let mut text = vec![0; len + 1];
        h5check(get(text.as_mut_ptr().cast(), text.len()))?;
        text.truncate(len);
        Ok(text)
    })
}
