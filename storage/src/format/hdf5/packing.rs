//! Converts values of a fixed size between a file's own type and our *packed* form, which is
//! little-endian and has no padding.

use hdf5::h5check;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5Tconvert;

use super::element::{Representation, ValueLayout};
use super::ffi::locked;

/// Compounds are converted one field after another, in runs of about this many bytes, which stay in
/// the processor's cache.
const RUN_BYTES: usize = 32 << 10;

/// Copies one field of `size` bytes from each record of `from` to each record of `to`. Both begin
/// with that field of their first record, and come with the size of their records.
fn copy_field(size: usize, (from, from_step): (&[u8], usize), (to, to_step): (&mut [u8], usize)) {
    // A compound with no fields has no packed bytes.
    if size == 0 {
        return;
    }
    let records = from.chunks(from_step).zip(to.chunks_mut(to_step));
    let copy =
        |size: usize| records.for_each(|(from, to)| to[..size].copy_from_slice(&from[..size]));
    // A copy of a constant size is one instruction, and any other is a call.
    match size {
        1 => copy(1),
        2 => copy(2),
        4 => copy(4),
        8 => copy(8),
        _ => copy(size),
    }
}

/// Returns one field of `size` bytes from each of `count` records of `step` bytes. `records` begins
/// with that field of the first.
pub(super) fn column(records: &[u8], step: usize, size: usize, count: usize) -> Vec<u8> {
    let mut column = vec![0; count * size];
    copy_field(size, (records, step), (&mut column, size));
    column
}

impl ValueLayout {
    /// Appends the packed form of the values in `memory` to `out`. The type must have a packed
    /// size.
    pub(super) fn pack(&self, memory: &[u8], out: &mut Vec<u8>) -> hdf5::Result<()> {
        match &self.parts {
            Representation::Repeated(item) => item.pack(memory, out),
            Representation::Fields(fields) => memory
                .chunks(RUN_BYTES.next_multiple_of(self.size))
                .try_for_each(|run| self.pack_fields(fields, run, out)),
            _ => {
                let start = out.len();
                out.extend_from_slice(memory);
                let to_file = false;
                self.convert(&mut out[start..], to_file)
            }
        }
    }

    /// Returns the packed form of the values in `memory`. The type must have a packed size.
    pub(super) fn packed_from(&self, memory: Vec<u8>) -> hdf5::Result<Vec<u8>> {
        if let Representation::Plain = self.parts {
            return Ok(memory);
        }
        let mut packed = Vec::with_capacity(memory.len());
        self.pack(&memory, &mut packed)?;
        Ok(packed)
    }

    /// Undoes [`ValueLayout::pack`]: fills `memory` with values, and advances `packed` past them.
    pub(super) fn unpack(&self, packed: &mut &[u8], memory: &mut [u8]) -> hdf5::Result<()> {
        match &self.parts {
            Representation::Repeated(item) => item.unpack(packed, memory),
            Representation::Fields(fields) => memory
                .chunks_mut(RUN_BYTES.next_multiple_of(self.size))
                .try_for_each(|run| self.unpack_fields(fields, packed, run)),
            _ => {
                let values = packed
                    .split_off(..memory.len())
                    .ok_or("there are too few values")?;
                memory.copy_from_slice(values);
                let to_file = true;
                self.convert(memory, to_file)
            }
        }
    }

    /// Returns the bytes of one packed value.
    fn packed_len(&self) -> usize {
        self.packed_size.expect("the type has a packed size")
    }

    /// Does [`Self::pack`] for a compound with these fields.
    fn pack_fields(
        &self,
        fields: &[(usize, Self)],
        memory: &[u8],
        out: &mut Vec<u8>,
    ) -> hdf5::Result<()> {
        let count = memory.len() / self.size;
        let mut place = out.len();
        out.resize(place + count * self.packed_len(), 0);
        for (offset, field) in fields {
            let stored = column(&memory[*offset..], self.size, field.size, count);
            let column = field.packed_from(stored)?;
            let len = field.packed_len();
            copy_field(len, (&column, len), (&mut out[place..], self.packed_len()));
            place += len;
        }
        Ok(())
    }

    /// Does [`Self::unpack`] for a compound with these fields.
    fn unpack_fields(
        &self,
        fields: &[(usize, Self)],
        packed: &mut &[u8],
        memory: &mut [u8],
    ) -> hdf5::Result<()> {
        let count = memory.len() / self.size;
        let records = packed.split_off(..count * self.packed_len());
        let mut records = records.ok_or("there are too few values")?;
        for (offset, field) in fields {
            let len = field.packed_len();
            let column = column(records, self.packed_len(), len, count);
            records = &records[len..];
            let mut unpacked = vec![0; count * field.size];
            field.unpack(&mut &column[..], &mut unpacked)?;
            copy_field(
                field.size,
                (&unpacked, field.size),
                (&mut memory[*offset..], self.size),
            );
        }
        Ok(())
    }

    /// Converts numbers or fixed-size texts in place, from the file's form to ours, or back if
    /// `to_file` is set.
    fn convert(&self, values: &mut [u8], to_file: bool) -> hdf5::Result<()> {
        match &self.parts {
            Representation::BigEndian => {
                values.chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
            }
            Representation::SpacePadded => {
                for text in values.chunks_exact_mut(self.size) {
                    let len = text
                        .iter()
                        .rposition(|byte| !b"\0 ".contains(byte))
                        .map_or(0, |last| last + 1);
                    text[len..].fill(if to_file { b' ' } else { 0 });
                }
            }
            Representation::Unusual(theirs, ours) if !values.is_empty() => {
                let (from, to) = if to_file {
                    (ours.id(), theirs.id())
                } else {
                    (theirs.id(), ours.id())
                };
                let count = values.len() / self.size;
                let buffer = values.as_mut_ptr().cast();
                let none = std::ptr::null_mut();
                locked(|| {
                    // SAFETY: both types have this size, so the buffer holds `count` values before
                    // and after.
                    h5check(unsafe { H5Tconvert(from, to, count, buffer, none, H5P_DEFAULT) })
                })?;
            }
            _ => {}
        }
        Ok(())
    }
}
