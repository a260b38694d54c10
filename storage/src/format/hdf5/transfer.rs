//! Values of any type, on their way between our model and the memory that libhdf5 reads and writes.

use std::ffi::{CStr, CString, c_void};

use chunkbench_model::data_type::{Value, Values};
use hdf5::h5check;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::{H5Treclaim, hvl_t};

use super::element::{Element, Parts};
use super::ffi::{Id, Outcome, locked};
use super::references::{self, Made};
use super::{File, space};
use crate::Error;

/// A type, with what is needed to move values of it.
pub(super) struct Transfer {
    pub(super) id: Id,
    pub(super) element: Element,
}

impl Transfer {
    pub(super) fn new(id: Id) -> hdf5::Result<Self> {
        Ok(Self {
            element: Element::of(&id)?,
            id,
        })
    }

    /// Zeros, which is what a value reads as if libhdf5 leaves it untouched.
    fn memory(&self, count: u64) -> hdf5::Result<Vec<u8>> {
        let (len, mut memory) = (
            (count as usize).saturating_mul(self.element.size),
            Vec::new(),
        );
        memory
            .try_reserve_exact(len)
            .map_err(|_| "its values do not fit in memory")?;
        memory.resize(len, 0);
        Ok(memory)
    }

    /// Reads values from `file`.
    ///
    /// # Safety
    /// `read` has libhdf5 put at most `count` values of this type in the buffer, and gives its status.
    pub(super) unsafe fn read(
        &self,
        file: &File,
        count: u64,
        read: impl FnOnce(*mut c_void) -> i32,
    ) -> Outcome<Values> {
        // SAFETY: the caller's promise.
        unsafe {
            self.read_with(file, count, H5P_DEFAULT, |out| {
                Ok(locked(|| h5check(read(out))).map(drop)?)
            })
        }
    }

    /// The same for a read with these transfer properties.
    ///
    /// # Safety
    /// As for [`Transfer::read`].
    pub(super) unsafe fn read_with(
        &self,
        file: &File,
        count: u64,
        properties: hid_t,
        read: impl FnOnce(*mut c_void) -> Outcome<()>,
    ) -> Outcome<Values> {
        let (element, mut memory) = (&self.element, self.memory(count)?);
        if count > 0 {
            read(memory.as_mut_ptr().cast())?;
        }
        if matches!(element.parts, Parts::Plain) {
            return Ok(Values::Packed(memory));
        }
        if let Some(size) = element.packed_size {
            let mut packed = Vec::with_capacity(count as usize * size);
            element.pack(&memory, &mut packed)?;
            return Ok(Values::Packed(packed));
        }
        // SAFETY: the caller's promise.
        let values = unsafe { take_each(element, &memory, file) };
        if count > 0 {
            let (space, buffer) = (space::fixed(&[count])?, memory.as_mut_ptr().cast());
            // SAFETY: libhdf5 frees what it allocated for these values, which are not used again.
            locked(|| {
                h5check(unsafe { H5Treclaim(self.id.id(), space.id(), properties, buffer) })
            })?;
        }
        Ok(Values::Each(values?))
    }

    /// Calls `write` with `count` values in this type, whose references point into `file`.
    pub(super) fn write(
        &self,
        file: &Id,
        count: u64,
        values: &Values,
        write: impl FnOnce(*const c_void) -> i32,
    ) -> Outcome<()> {
        self.write_with(file, count, values, |values| {
            Ok(locked(|| h5check(write(values))).map(drop)?)
        })
    }

    /// The same for a write that takes several calls.
    pub(super) fn write_with(
        &self,
        file: &Id,
        count: u64,
        values: &Values,
        write: impl FnOnce(*const c_void) -> Outcome<()>,
    ) -> Outcome<()> {
        let (element, mut memory, mut held) = (&self.element, self.memory(count)?, Held::default());
        match (values, element.packed_size) {
            (Values::Packed(bytes), Some(size)) if bytes.len() == count as usize * size => {
                element.unpack(&mut &bytes[..], &mut memory)?;
            }
            (Values::Each(values), _) => held.put_each(element, values, &mut memory, file)?,
            _ => return Err(misfit().into()),
        }
        if count > 0 {
            write(memory.as_ptr().cast())?;
        }
        Ok(())
    }
}

fn misfit() -> Error {
    Error::invalid("its values do not fit its type and its shape")
}

/// # Safety
/// `memory` holds values of this type, as libhdf5 read them from `file`.
unsafe fn take_each(element: &Element, memory: &[u8], file: &File) -> Outcome<Vec<Value>> {
    // SAFETY: the caller's promise.
    memory
        .chunks_exact(element.size)
        .map(|value| unsafe { take(element, value, file) })
        .collect()
}

/// # Safety
/// As for [`take_each`], with one value.
unsafe fn take(element: &Element, memory: &[u8], file: &File) -> Outcome<Value> {
    if let Some(size) = element.packed_size {
        let mut bytes = Vec::with_capacity(size);
        element.pack(memory, &mut bytes)?;
        return Ok(Value::Bytes(bytes));
    }
    match &element.parts {
        // SAFETY: a text is a pointer, to a C string unless it is null.
        Parts::Text => Ok(unsafe {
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
        Parts::List(item) => unsafe {
            let hvl_t { len, p } = memory.as_ptr().cast::<hvl_t>().read_unaligned();
            let items = if p.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(p.cast::<u8>(), len * item.size)
            };
            let Some(size) = item.packed_size else {
                return take_each(item, items, file).map(Value::Items);
            };
            let mut bytes = Vec::with_capacity(len * size);
            item.pack(items, &mut bytes)?;
            Ok(Value::Bytes(bytes))
        },
        // SAFETY: the caller's promise holds for each item.
        Parts::Repeated(item) => unsafe { take_each(item, memory, file) }.map(Value::Items),
        Parts::Fields(fields) => {
            // SAFETY: the caller's promise holds for each field.
            let field = |(offset, field): &(usize, Element)| unsafe {
                take(field, &memory[*offset..][..field.size], file)
            };
            fields
                .iter()
                .map(field)
                .collect::<Outcome<_>>()
                .map(Value::Items)
        }
        Parts::Reference(kind) => {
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

/// What values in memory point to.
#[derive(Default)]
struct Held {
    buffers: Vec<Vec<u8>>,
    references: Vec<Made>,
}

impl Held {
    /// Keeps a buffer, and gives the bytes of a pointer to it.
    fn keep(&mut self, buffer: Vec<u8>) -> [u8; size_of::<usize>()] {
        let address = buffer.as_ptr().expose_provenance();
        self.buffers.push(buffer);
        address.to_ne_bytes()
    }

    fn put_each(
        &mut self,
        element: &Element,
        values: &[Value],
        memory: &mut [u8],
        file: &Id,
    ) -> Outcome<()> {
        if values.len() * element.size != memory.len() {
            return Err(misfit().into());
        }
        let mut slots = values.iter().zip(memory.chunks_exact_mut(element.size));
        slots.try_for_each(|(value, slot)| self.put(element, value, slot, file))
    }

    fn put(
        &mut self,
        element: &Element,
        value: &Value,
        memory: &mut [u8],
        file: &Id,
    ) -> Outcome<()> {
        match (value, &element.parts) {
            (Value::Bytes(bytes), _) if element.packed_size == Some(bytes.len()) => {
                element.unpack(&mut &bytes[..], memory)?;
            }
            (Value::Null, Parts::Text | Parts::List(_) | Parts::Reference(_)) => {}
            (Value::Bytes(bytes), Parts::Text) => {
                let text = CString::new(&bytes[..]).map_err(|_| {
                    Error::invalid("a text holds a NUL character, at which HDF5 would end it")
                        .with_fix("keep it in Zarr")
                })?;
                memory.copy_from_slice(&self.keep(text.into_bytes_with_nul()));
            }
            (Value::Bytes(bytes), Parts::List(item)) => {
                let size = item
                    .packed_size
                    .filter(|&size| size > 0 && bytes.len().is_multiple_of(size));
                let len = bytes.len() / size.ok_or_else(misfit)?;
                if len > 0 {
                    let mut buffer = vec![0; len * item.size];
                    item.unpack(&mut &bytes[..], &mut buffer)?;
                    memory.copy_from_slice([len.to_ne_bytes(), self.keep(buffer)].as_flattened());
                }
            }
            (Value::Items(items), Parts::List(item)) => {
                if !items.is_empty() {
                    let mut buffer = vec![0; items.len() * item.size];
                    self.put_each(item, items, &mut buffer, file)?;
                    memory.copy_from_slice(
                        [items.len().to_ne_bytes(), self.keep(buffer)].as_flattened(),
                    );
                }
            }
            (Value::Items(items), Parts::Repeated(item)) => {
                self.put_each(item, items, memory, file)?
            }
            (Value::Items(items), Parts::Fields(fields)) if items.len() == fields.len() => {
                for (item, (offset, field)) in items.iter().zip(fields) {
                    self.put(field, item, &mut memory[*offset..][..field.size], file)?;
                }
            }
            (Value::Reference(path, selection), Parts::Reference(kind)) => {
                let made = Made::new(*kind, file, path, selection.as_deref()).map_err(|_| {
                    Error::invalid(format!(
                        "it holds a reference to /{path}, which the new file cannot point to"
                    ))
                    .with_fix("leave that array in its encoding")
                })?;
                memory.copy_from_slice(&made.bytes()[..element.size]);
                self.references.push(made);
            }
            _ => return Err(misfit().into()),
        }
        Ok(())
    }
}
