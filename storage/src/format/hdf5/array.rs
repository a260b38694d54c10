//! An open array of any type, read and written through libhdf5.

use std::ops::Range;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::{Selection, extent};
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_fill_value_t, H5Dget_space, H5Dget_type, H5Dread, H5Dwrite};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_fill_value};

use super::arena::Arena;
use super::ffi::{Id, Outcome, locked, make};
use super::storage::Storage;
use super::transfer::Transfer;
use super::{File, space};

/// libhdf5 takes some KiB for each chunk that one call touches.
const MOST_CHUNKS_AT_ONCE: u64 = 1024;

pub(super) struct Array {
    pub(super) id: Id,
    pub(super) transfer: Transfer,
    pub(super) storage: Storage,
    /// As in [`ArrayMeta`].
    pub(super) shape: Dims,
    pub(super) max_shape: Option<Dims>,
}

impl Array {
    pub(super) fn new(id: Id) -> hdf5::Result<Self> {
        let (shape, max_shape) = match space::lengths(&make!(H5Dget_space(&id))?)? {
            Some((shape, most)) => (shape.clone(), Some(most).filter(|most| *most != shape)),
            None => (Dims::from_elem(0, 1), Some(Dims::from_elem(0, 1))),
        };
        Ok(Self {
            transfer: Transfer::new(make!(H5Dget_type(&id))?)?,
            storage: Storage::of(&id)?,
            shape,
            max_shape,
            id,
        })
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.transfer.element.data_type
    }

    /// The fill value, if the array's maker chose one.
    pub(super) fn fill(&self, file: &File) -> Outcome<Option<Value>> {
        if self.storage.fill_status()? != H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED {
            return Ok(None);
        }
        let (list, file_type) = (self.storage.list.id(), self.transfer.id.id());
        // SAFETY: the fill value is one value, which is read in the array's own type.
        Ok(
            match unsafe {
                self.transfer
                    .read(file, 1, |out| H5Pget_fill_value(list, file_type, out))
            }? {
                Values::Packed(bytes) => Some(Value::Bytes(bytes)),
                Values::Each(mut values) => values.pop(),
            },
        )
    }

    /// All but the names of its axes.
    pub(super) fn meta(&self, file: &File) -> Outcome<ArrayMeta> {
        let mut meta = ArrayMeta {
            shape: self.shape.clone(),
            max_shape: self.max_shape.clone(),
            axes: Vec::new(),
            data_type: self.data_type().clone(),
            fill: self.fill(file)?,
            layout: self.storage.layout(file.page),
        };
        // A copy holds the values of other files itself, and can then grow only if it has chunks.
        if self.storage.in_other_files && meta.max_shape.is_some() && !meta.is_null() {
            let (mut chunk, mut room) =
                (self.shape.clone(), MIB / self.transfer.element.size as u64);
            for length in chunk.iter_mut().rev() {
                *length = (*length).min(room).max(1);
                room /= *length;
            }
            meta.layout.chunks = Some(chunk);
        }
        Ok(meta)
    }

    /// Shows the spaces in memory and in the file of each part of a box that libhdf5 should take at once.
    fn each_part(
        &self,
        region: &[Range<u64>],
        visit: &mut dyn FnMut(&Id, &Id) -> Outcome<()>,
    ) -> Outcome<()> {
        let memory = space::fixed(&extent(region))?;
        let in_file = make!(H5Dget_space(&self.id))?;
        let selection = Selection::from(region);
        let chunk = self
            .storage
            .chunks
            .as_ref()
            .filter(|chunk| chunk.len() == region.len());
        let Some(chunk) = chunk.filter(|chunk| selection.cell_count(chunk) > MOST_CHUNKS_AT_ONCE)
        else {
            space::select(&in_file, region)?;
            return visit(&memory, &in_file);
        };
        let mut block = chunk.clone();
        let mut room = MOST_CHUNKS_AT_ONCE;
        for (length, range) in block.iter_mut().zip(region).rev() {
            let count = (range.end - range.start).div_ceil(*length).clamp(1, room);
            *length *= count;
            room /= count;
        }
        for (_, part) in selection.cells(&selection.positions(), &block).iter() {
            space::select(&memory, &part)?;
            space::select(&in_file, &selection.bounds(&part))?;
            visit(&memory, &in_file)?;
        }
        Ok(())
    }

    /// Reads a box. Its texts and lists pass through `arena`.
    pub(super) fn read(
        &self,
        file: &File,
        region: &[Range<u64>],
        arena: &Arena,
    ) -> Outcome<Values> {
        // SAFETY: the arena is borrowed for as long as the list is used.
        let properties = unsafe { arena.transfer_list() }?;
        let id = self.id.id();
        let file_type = self.transfer.id.id();
        let read = |out| {
            self.each_part(region, &mut |memory, in_file| {
                // SAFETY: the buffer has as many values as the space in memory, in the array's own type.
                let read = || unsafe {
                    H5Dread(
                        id,
                        file_type,
                        memory.id(),
                        in_file.id(),
                        properties.id(),
                        out,
                    )
                };
                let status = locked(|| h5check(read()));
                arena.check()?;
                Ok(status.map(drop)?)
            })
        };
        // SAFETY: the space in memory has as many values as the box.
        unsafe {
            self.transfer
                .read_with(file, volume(&extent(region)), properties.id(), read)
        }
    }

    pub(super) fn write(&self, region: &[Range<u64>], values: &Values) -> Outcome<()> {
        let id = self.id.id();
        let file_type = self.transfer.id.id();
        self.transfer
            .write_with(&self.id, volume(&extent(region)), values, |values| {
                self.each_part(region, &mut |memory, in_file| {
                    // SAFETY: the buffer has as many values as the space in memory, in the array's own type.
                    let write = || unsafe {
                        H5Dwrite(
                            id,
                            file_type,
                            memory.id(),
                            in_file.id(),
                            H5P_DEFAULT,
                            values,
                        )
                    };
                    Ok(locked(|| h5check(write())).map(drop)?)
                })
            })
    }
}
