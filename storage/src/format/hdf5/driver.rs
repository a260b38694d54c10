//! The Rust half of our HDF5 file driver, whose other half is `driver.c`. Through it, libhdf5 reads
//! files from any of our stores, where its requests are counted, and writes new files.
//!
//! A store is a folder, a bucket, a server or memory. A backing is the source or destination of the
//! bytes that our file driver gives to libhdf5.
//!
//! A key is a file's name within its store. A request is one read of a byte range from the store.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hdf5_sys::h5i::hid_t;
use parking_lot::Mutex;

use super::block_cache::{BLOCK_BYTES, BlockCache};
use super::ffi::{StepError, message};
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::store::{ByteSpan, ReadableStore};
use crate::{Error, Result};

/// The file name that we give to libhdf5 for every file of this driver. It is no real path, since
/// the bytes come from the backing. `driver.c` refuses any other name, so that a link to another
/// file does not get this file's bytes.
pub(super) const NAME: &CStr = c"chunkbench:/store/file";
/// The size of the first request, which learns the file's size and brings the superblock with it.
const HEAD_BYTES: u64 = 96;

/// Where the bytes of a file are.
enum Medium {
    /// An existing file, which is only read.
    Store {
        store: Arc<dyn ReadableStore>,
        key: String,
        /// The file's first [`HEAD_BYTES`] bytes.
        head: Vec<u8>,
    },
    /// A new local file, with the path that errors name.
    New(File, PathBuf),
}

/// The bytes behind an open HDF5 file. libhdf5 reaches them through the callbacks below.
pub(super) struct Backing {
    medium: Medium,
    /// The size of an existing file when it was opened.
    size: u64,
    /// The cause of the last failure. libhdf5 learns only that a callback failed, so the cause
    /// waits here.
    error: Mutex<Option<Error>>,
    /// The byte range of the last intercepted read. While this is `Some`, reads of an array's
    /// values are only noted here, and not made. See [`Backing::intercept`].
    intercepted: Mutex<Option<Range<u64>>>,
    /// Serves the short reads, after [`Backing::cache_short_reads`].
    cache: OnceLock<Mutex<BlockCache>>,
}

/// What `driver.c` is given for one file. It must match `callbacks_t` there.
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
    /// Makes a file access property list use our driver, with these [`Callbacks`].
    fn chunkbench_set_driver(fapl: hid_t, callbacks: *const c_void) -> c_int;
}

impl Backing {
    /// Makes a backing that has no error yet, and does not intercept reads.
    fn with(medium: Medium, size: u64) -> Arc<Self> {
        Arc::new(Self {
            medium,
            size,
            error: Mutex::new(None),
            intercepted: Mutex::new(None),
            cache: OnceLock::new(),
        })
    }

    /// Makes the backing for reading the file at a key. This takes one request.
    pub(super) fn reading(store: Arc<dyn ReadableStore>, key: &str) -> Result<Arc<Self>> {
        let mut head = Buffer::default();
        let size = store
            .read(key, &ByteSpan::Range(0..HEAD_BYTES), &mut head)?
            .size;
        let size = size.ok_or_else(|| {
            Error::invalid(format!("{key} is gone"))
                .with_fix("leave it in place while the run lasts")
        })?;
        let medium = Medium::Store {
            store,
            key: key.to_owned(),
            head: head.to_vec(),
        };
        Ok(Self::with(medium, size))
    }

    /// Makes the backing for writing a new file. `name` is used in errors.
    pub(super) fn writing(file: File, name: PathBuf) -> Arc<Self> {
        Self::with(Medium::New(file, name), 0)
    }

    /// Makes a file access property list use this backing, which must outlive the opening. Returns
    /// libhdf5's status, which is negative on failure.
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

    /// Takes the cause of the last failure of a callback, if there was one.
    pub(super) fn take_error(&self) -> Option<Error> {
        self.error.lock().take()
    }

    /// Turns the outcome of a libhdf5 call on a new file into our result.
    ///
    /// It also fails if a write to the file has failed since the last check. Our callbacks hide
    /// failed writes from libhdf5, which could not close the file otherwise. So libhdf5 may report
    /// success for a call whose bytes never reached the disk.
    pub(super) fn check<T>(
        &self,
        outcome: std::result::Result<T, impl Into<StepError>>,
    ) -> Result<T> {
        if let Some(error) = self.take_error() {
            return Err(error);
        }
        outcome.map_err(|fault| match fault.into() {
            StepError::Ours(error) => error,
            StepError::Library(error) => {
                Error::invalid(format!("libhdf5 cannot write it: {}", message(&error)))
            }
        })
    }

    /// Reads a byte range, and fails unless all of it is in the file. Any thread may call this.
    pub(super) fn read_exactly(&self, range: Range<u64>) -> Result<Buffer> {
        let len = (range.end - range.start) as usize;
        if range.end <= self.size {
            let bytes = self.read_at(range.start, len)?;
            if bytes.len() == len {
                return Ok(bytes);
            }
        }
        Err(
            Error::invalid("the file is damaged: some of its values lie past its end")
                .with_fix("restore it from a good copy"),
        )
    }

    /// Runs `call`, and skips any read of an array's values that libhdf5 makes during it. Returns
    /// the result of `call`, and the byte range of the last skipped read, or `0..0` if there was
    /// none.
    ///
    /// This is how we learn where a chunk lies without fetching it: `call` asks libhdf5 to read the
    /// chunk.
    pub(super) fn intercept<T>(&self, call: impl FnOnce() -> T) -> (T, Range<u64>) {
        *self.intercepted.lock() = Some(0..0);
        let result = call();
        (result, self.intercepted.lock().take().unwrap_or_default())
    }

    /// Writes to a new file, bypassing libhdf5. Any thread may call this.
    pub(super) fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.change(|file| file.write_all_at(bytes, address))
    }

    /// Allocates room at the end of a new file, which makes writing there faster.
    pub(super) fn reserve(&self, len: u64) {
        if let Medium::New(file, _) = &self.medium {
            crate::host::reserve(file, len);
        }
    }

    /// Has the disk begin to store what was written to a new file, and does not wait for that.
    pub(super) fn begin_syncing(&self) {
        if let Medium::New(file, _) = &self.medium {
            host::disk::begin_syncing(file);
        }
    }

    /// Runs an operation that changes a new file. It fails for a file that is only read.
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

    /// From now on, fetches whole blocks for short reads. That is for a file that is only read, and
    /// whose requests are not counted.
    pub(super) fn cache_short_reads(&self) {
        self.cache.get_or_init(Mutex::default);
    }

    /// Reads up to `len` bytes. There are fewer at the end of the file.
    fn read_at(&self, address: u64, len: usize) -> Result<Buffer> {
        let range = address..address.saturating_add(len as u64);
        match self.cache.get().filter(|_| len as u64 <= BLOCK_BYTES) {
            Some(cache) => cache.lock().read(range, |block| self.fetch(block)),
            None => self.fetch(range),
        }
    }

    /// Reads a range from the medium, or as much of it as that has.
    fn fetch(&self, range: Range<u64>) -> Result<Buffer> {
        let address = range.start;
        let len = (range.end - range.start) as usize;
        let mut bytes = Buffer::default();
        match &self.medium {
            Medium::Store { head, .. } if range.end <= head.len() as u64 => {
                bytes = Buffer::copy_of(&head[address as usize..][..len]);
            }
            Medium::Store { store, key, .. } => {
                if store.read(key, &ByteSpan::Range(range), &mut bytes)?.size != Some(self.size) {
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

    /// Turns a result into a status for C: 0 for success and -1 for failure. It keeps the error for
    /// [`Backing::take_error`].
    fn status(&self, outcome: Result<()>) -> c_int {
        match outcome {
            Ok(()) => 0,
            Err(error) => {
                *self.error.lock() = Some(error);
                -1
            }
        }
    }
}

/// The driver's callback for reading. `raw` is not 0 for an array's values, as opposed to metadata.
unsafe extern "C" fn read(
    backing: &Backing,
    raw: c_int,
    address: u64,
    len: usize,
    out: *mut u8,
) -> c_int {
    if let Some(intercepted) = backing.intercepted.lock().as_mut().filter(|_| raw != 0) {
        *intercepted = address..address.saturating_add(len as u64);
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

/// The driver's callback for writing.
unsafe extern "C" fn write(backing: &Backing, address: u64, len: usize, bytes: *const u8) -> c_int {
    // SAFETY: libhdf5 gives `len` bytes.
    backing.status(backing.write_at(address, unsafe { std::slice::from_raw_parts(bytes, len) }));
    // libhdf5 cannot close a file whose writes fail, and crashes at exit if one is left open. So
    // it is told that all is well, and the writer looks for the error after each call.
    0
}

/// The driver's callback for setting the size of a new file.
extern "C" fn resize(backing: &Backing, size: u64) -> c_int {
    // As in `write`, the writer looks for the error.
    backing.status(backing.change(|file| file.set_len(size)));
    0
}

/// The driver's callback for keeping the backing alive: it adds a reference, or drops one if `held`
/// is 0.
unsafe extern "C" fn hold(backing: *const Backing, held: c_int) {
    // SAFETY: the pointer is from `Arc::as_ptr`, and the driver lets go exactly once for each hold.
    unsafe {
        if held == 0 {
            Arc::decrement_strong_count(backing);
        } else {
            Arc::increment_strong_count(backing);
        }
    }
}
