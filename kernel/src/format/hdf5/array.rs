//! An open array of any type, read and written through libhdf5.

use std::ops::Range;

use chunkbench_model::data_type::{DataType, Value, Values};
use chunkbench_model::dataset::ArrayMeta;
use chunkbench_model::grid::extent;
use chunkbench_model::shape::{Dims, volume};
use chunkbench_model::units::MIB;
use hdf5_sys::h5d::{H5D_fill_value_t, H5Dget_space, H5Dget_type, H5Dread, H5Dwrite};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_fill_value};

use super::ffi::{Id, Outcome, make};
use super::storage::Storage;
use super::transfer::Transfer;
use super::{File, space};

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
        Ok(match unsafe { self.transfer.read(file, 1, |out| H5Pget_fill_value(list, file_type, out)) }? {
            Values::Packed(bytes) => Some(Value::Bytes(bytes)),
            Values::Each(mut values) => values.pop(),
        })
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
            let (mut chunk, mut room) = (self.shape.clone(), MIB / self.transfer.element.size as u64);
            for length in chunk.iter_mut().rev() {
                *length = (*length).min(room).max(1);
                room /= *length;
            }
            meta.layout.chunks = Some(chunk);
        }
        Ok(meta)
    }

    /// The spaces of a box in memory and in the file.
    fn spaces(&self, region: &[Range<u64>]) -> hdf5::Result<(Id, Id)> {
        let in_file = make!(H5Dget_space(&self.id))?;
        if region.iter().all(|range| !range.is_empty()) {
            space::select(&in_file, region)?;
        }
        Ok((space::fixed(&extent(region))?, in_file))
    }

    pub(super) fn read(&self, file: &File, region: &[Range<u64>]) -> Outcome<Values> {
        let ((memory, in_file), file_type) = (self.spaces(region)?, self.transfer.id.id());
        // SAFETY: the space in memory has as many values as the box, which are read in their own type.
        unsafe {
            let read = |out| H5Dread(self.id.id(), file_type, memory.id(), in_file.id(), H5P_DEFAULT, out);
            self.transfer.read(file, volume(&extent(region)), read)
        }
    }

    pub(super) fn write(&self, region: &[Range<u64>], values: &Values) -> Outcome<()> {
        let ((memory, in_file), file_type) = (self.spaces(region)?, self.transfer.id.id());
        // SAFETY: the buffer has as many values as the space in memory, in the array's own type.
        let write =
            |values| unsafe { H5Dwrite(self.id.id(), file_type, memory.id(), in_file.id(), H5P_DEFAULT, values) };
        self.transfer.write(&self.id, volume(&extent(region)), values, write)
    }
}
