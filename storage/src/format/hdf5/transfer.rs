//! Converts values of any type between our model and the buffers that libhdf5 reads and writes.
//!
//! In those buffers values have the file's own type. Variable-length texts and lists are pointers
//! there, and references hold addresses.
//!
//! Packed values have a fixed size, and lie side by side as little-endian bytes with no padding.
//!
//! Our model is the description of datasets and values that all formats share, from the crate
//! `chunkbench_model`. There, a [`Values`] is either `Packed`, or `Each` with one [`Value`] for
//! each element of a type that has no fixed size.

use std::ffi::{CStr, CString, c_void};

use chunkbench_model::data_type::{Value, Values};
use hdf5::h5check;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::{H5Treclaim, hvl_t};

use super::element::{Representation, ValueLayout};
use super::ffi::{Id, StepResult, locked};
use super::references::{self, OwnedReference};
use super::{Hdf5File, space};
use crate::Error;

/// The converter for the values of one HDF5 type. It makes the buffer for a read or a write, lets
/// the caller run the libhdf5 call on that buffer, and converts the values from or to our model.
pub(super) struct Transfer {
    /// The HDF5 type.
    pub(super) id: Id,
    /// How one value of that type lies in libhdf5's buffer.
    pub(super) element: ValueLayout,
}

impl Transfer {
    /// Takes over the identifier of an HDF5 type, and works out how its values are laid out.
    pub(super) fn new(id: Id) -> hdf5::Result<Self> {
        Ok(Self {
            element: ValueLayout::of(&id)?,
            id,
        })
    }

    /// Allocates a buffer for `count` values. It holds zeros, which is what a value reads as if
    /// libhdf5 leaves it untouched.
    fn memory(&self, count: u64) -> hdf5::Result<Vec<u8>> {
        let len = (count as usize).saturating_mul(self.element.size);
        let mut memory = Vec::new();
        memory
            .try_reserve_exact(len)
            .map_err(|_| "its values do not fit in memory")?;
        memory.resize(len, 0);
        Ok(memory)
    }

    /// Reads `count` values of `file`, by calling `read` with a buffer, and converts them to our
    /// model.
    ///
    /// # Safety
    /// `read` must have libhdf5 put at most `count` values of this type in the buffer, and return
    /// libhdf5's status.
    pub(super) unsafe fn read(
        &self,
        file: &Hdf5File,
        count: u64,
        read: impl FnOnce(*mut c_void) -> i32,
    ) -> StepResult<Values> {
        // SAFETY: the caller's promise.
        unsafe {
            self.read_with(file, count, H5P_DEFAULT, |out| {
                Ok(locked(|| h5check(read(out))).map(drop)?)
            })
        }
    }

    /// Like [`Transfer::read`], for a read that uses the transfer property list `properties` and
    /// takes libhdf5's lock itself.
    ///
    /// # Safety
    /// As for [`Transfer::read`].
    pub(super) unsafe fn read_with(
        &self,
        file: &Hdf5File,
        count: u64,
        properties: hid_t,
        read: impl FnOnce(*mut c_void) -> StepResult<()>,
    ) -> StepResult<Values> {
        let element = &self.element;
        let mut memory = self.memory(count)?;
        if count > 0 {
            read(memory.as_mut_ptr().cast())?;
        }
        if element.packed_size.is_some() {
            return Ok(Values::Packed(element.packed_from(memory)?));
        }
        // SAFETY: the caller's promise.
        let values = unsafe { convert_each(element, &memory, file) };
        if count > 0 {
            let space = space::fixed(&[count])?;
            let buffer = memory.as_mut_ptr().cast();
            locked(|| {
                // SAFETY: libhdf5 frees what it allocated for these values, which are not used
                // again.
                h5check(unsafe { H5Treclaim(self.id.id(), space.id(), properties, buffer) })
            })?;
        }
        Ok(Values::Each(values?))
    }

    /// Converts `count` values to this type, and calls `write` with the buffer. References are made
    /// to point into `file`.
    pub(super) fn write(
        &self,
        file: &Id,
        count: u64,
        values: &Values,
        write: impl FnOnce(*const c_void) -> i32,
    ) -> StepResult<()> {
        self.write_with(file, count, values, |values| {
            Ok(locked(|| h5check(write(values))).map(drop)?)
        })
    }

    /// Like [`Transfer::write`], for a write that takes libhdf5's lock itself.
    pub(super) fn write_with(
        &self,
        file: &Id,
        count: u64,
        values: &Values,
        write: impl FnOnce(*const c_void) -> StepResult<()>,
    ) -> StepResult<()> {
        let element = &self.element;
        let mut memory = self.memory(count)?;
        let mut pointees = WriteBuffers::default();
        match (values, element.packed_size) {
            (Values::Packed(bytes), Some(size)) if bytes.len() == count as usize * size => {
                element.unpack(&mut &bytes[..], &mut memory)?;
            }
            (Values::Each(values), _) => pointees.put_each(element, values, &mut memory, file)?,
            _ => return Err(mismatch_error().into()),
        }
        if count > 0 {
            write(memory.as_ptr().cast())?;
        }
        Ok(())
    }
}

/// Returns the error for values that do not match their type or their count.
fn mismatch_error() -> Error {
    Error::invalid("its values do not fit its type and its shape")
}

/// Converts each value in libhdf5's buffer to our model.
///
/// # Safety
/// `memory` holds values of this type, as libhdf5 read them from `file`.
unsafe fn convert_each(
    element: &ValueLayout,
    memory: &[u8],
    file: &Hdf5File,
) -> StepResult<Vec<Value>> {
    // SAFETY: the caller's promise.
    memory
        .chunks_exact(element.size)
        .map(|value| unsafe { convert_one(element, value, file) })
        .collect()
}

/// Converts one value in libhdf5's buffer to our model.
///
/// # Safety
/// As for [`convert_each`], with one value.
unsafe fn convert_one(element: &ValueLayout, memory: &[u8], file: &Hdf5File) -> StepResult<Value> {
    if let Some(size) = element.packed_size {
        let mut bytes = Vec::with_capacity(size);
        element.pack(memory, &mut bytes)?;
        return Ok(Value::Bytes(bytes.into()));
    }
    match &element.parts {
        // SAFETY: a text is a pointer, to a C string unless it is null.
        Representation::Text => Ok(unsafe {
            let text = memory.as_ptr().cast::<[u8; size_of::<usize>()]>().read();
            match usize::from_ne_bytes(text) {
                0 => Value::Null,
                address => Value::Bytes(
                    CStr::from_ptr(std::ptr::with_exposed_provenance(address))
                        .to_bytes()
                        .into(),
                ),
            }
        }),
        // SAFETY: a list is an `hvl_t`, which points to as many items as it says.
        Representation::List(item) => unsafe {
            let hvl_t { len, p } = memory.as_ptr().cast::<hvl_t>().read_unaligned();
            let items = if p.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(p.cast::<u8>(), len * item.size)
            };
            let Some(size) = item.packed_size else {
                return convert_each(item, items, file).map(Value::Items);
            };
            let mut bytes = Vec::with_capacity(len * size);
            item.pack(items, &mut bytes)?;
            Ok(Value::Bytes(bytes.into()))
        },
        Representation::Repeated(item) => {
            // SAFETY: the caller's promise holds for each item.
            unsafe { convert_each(item, memory, file) }.map(Value::Items)
        }
        Representation::Fields(fields) => {
            // SAFETY: the caller's promise holds for each field.
            let field = |(offset, field): &(usize, ValueLayout)| unsafe {
                convert_one(field, &memory[*offset..][..field.size], file)
            };
            fields
                .iter()
                .map(field)
                .collect::<StepResult<_>>()
                .map(Value::Items)
        }
        Representation::Reference(kind) => {
            let tree = file.tree()?;
            // SAFETY: the caller's promise.
            let value = unsafe { references::read(*kind, memory, &file.handle, tree) }?;
            // A failed request must not pass for an object that was deleted.
            file.check_store()?;
            Ok(value)
        }
        _ => Err(Error::invalid("it has a type that chunkbench cannot read").into()),
    }
}

/// Fills a buffer for libhdf5. It owns the texts, lists and references that the buffer points to,
/// so it must outlive the write.
#[derive(Default)]
struct WriteBuffers {
    /// The bytes of each variable-length text and list.
    buffers: Vec<Vec<u8>>,
    /// The references, which stay valid only while they are kept here.
    references: Vec<OwnedReference>,
}

impl WriteBuffers {
    /// Keeps a buffer alive, and returns the bytes of a pointer to it.
    fn keep(&mut self, buffer: Vec<u8>) -> [u8; size_of::<usize>()] {
        let address = buffer.as_ptr().expose_provenance();
        self.buffers.push(buffer);
        address.to_ne_bytes()
    }

    /// Converts each of our values into its slot of `memory`.
    fn put_each(
        &mut self,
        element: &ValueLayout,
        values: &[Value],
        memory: &mut [u8],
        file: &Id,
    ) -> StepResult<()> {
        if values.len() * element.size != memory.len() {
            return Err(mismatch_error().into());
        }
        let mut slots = values.iter().zip(memory.chunks_exact_mut(element.size));
        slots.try_for_each(|(value, slot)| self.put(element, value, slot, file))
    }

    /// Converts one of our values into `memory`, which holds zeros and has the size of one value.
    fn put(
        &mut self,
        element: &ValueLayout,
        value: &Value,
        memory: &mut [u8],
        file: &Id,
    ) -> StepResult<()> {
        match (value, &element.parts) {
            (Value::Bytes(bytes), _) if element.packed_size == Some(bytes.len()) => {
                element.unpack(&mut &bytes[..], memory)?;
            }
            (
                Value::Null,
                Representation::Text | Representation::List(_) | Representation::Reference(_),
            ) => {}
            (Value::Bytes(bytes), Representation::Text) => {
                let text = CString::new(&bytes[..]).map_err(|_| {
                    Error::invalid("a text holds a NUL character, at which HDF5 would end it")
                        .with_fix("keep it in Zarr")
                })?;
                memory.copy_from_slice(&self.keep(text.into_bytes_with_nul()));
            }
            // A list of packed items. libhdf5 takes a list as an `hvl_t`: a length, then a pointer.
            (Value::Bytes(bytes), Representation::List(item)) => {
                let size = item
                    .packed_size
                    .filter(|&size| size > 0 && bytes.len().is_multiple_of(size));
                let len = bytes.len() / size.ok_or_else(mismatch_error)?;
                if len > 0 {
                    let mut buffer = vec![0; len * item.size];
                    item.unpack(&mut &bytes[..], &mut buffer)?;
                    memory.copy_from_slice([len.to_ne_bytes(), self.keep(buffer)].as_flattened());
                }
            }
            (Value::Items(items), Representation::List(item)) => {
                if !items.is_empty() {
                    let mut buffer = vec![0; items.len() * item.size];
                    self.put_each(item, items, &mut buffer, file)?;
                    memory.copy_from_slice(
                        [items.len().to_ne_bytes(), self.keep(buffer)].as_flattened(),
                    );
                }
            }
            (Value::Items(items), Representation::Repeated(item)) => {
                self.put_each(item, items, memory, file)?;
            }
            (Value::Items(items), Representation::Fields(fields))
                if items.len() == fields.len() =>
            {
                for (item, (offset, field)) in items.iter().zip(fields) {
                    self.put(field, item, &mut memory[*offset..][..field.size], file)?;
                }
            }
            (Value::Reference(path, selection), Representation::Reference(kind)) => {
                let made =
                    OwnedReference::new(*kind, file, path, selection.as_deref()).map_err(|_| {
                        Error::invalid(format!(
                            "it holds a reference to /{path}, which the new file cannot point to"
                        ))
                        .with_fix("leave that array in its encoding")
                    })?;
                memory.copy_from_slice(&made.bytes()[..element.size]);
                self.references.push(made);
            }
            _ => return Err(mismatch_error().into()),
        }
        Ok(())
    }
}
