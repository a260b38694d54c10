//! An open HDF5 array (a "dataset" to libhdf5) of any type. Its values are read and written by
//! libhdf5, which also runs the filters.
//!
//! A box, or region, is a rectangular part of an array: one range for each axis.
//!
//! Our model is the description of datasets and values that all formats share, from the crate
//! `chunkbench_model`. Unlike the timed reads of a benchmark, the reads here serve copying and
//! verifying.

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
use super::ffi::{Id, StepResult, locked, make};
use super::storage::ArrayStorage;
use super::transfer::Transfer;
use super::{Hdf5File, space};

/// The most chunks that one read or write may touch, since libhdf5 takes some KiB for each.
const MOST_CHUNKS_AT_ONCE: u64 = 1024;

/// An open array, with its type, shape and storage.
pub(super) struct Hdf5Array {
    /// libhdf5's identifier of the open array.
    pub(super) id: Id,
    /// The array's type, and the conversion of its values.
    pub(super) transfer: Transfer,
    /// The array's chunks, filters and other creation properties.
    pub(super) storage: ArrayStorage,
    /// The length of each axis.
    pub(super) shape: Dims,
    /// The length to which each axis may grow, or `None` if that is just `shape`. See
    /// [`ArrayMeta::max_shape`].
    pub(super) max_shape: Option<Dims>,
}

impl Hdf5Array {
    /// Takes over the identifier of an open array, and reads its properties.
    pub(super) fn new(id: Id) -> hdf5::Result<Self> {
        let (shape, max_shape) = match space::lengths(&make!(H5Dget_space(&id))?)? {
            Some((shape, most)) => (shape.clone(), Some(most).filter(|most| *most != shape)),
            // The array has a null dataspace, which holds no value at all. Our model writes that as
            // one axis with a length of 0 and a limit of 0: see `ArrayMeta::is_null`.
            None => (Dims::from_elem(0, 1), Some(Dims::from_elem(0, 1))),
        };
        Ok(Self {
            transfer: Transfer::new(make!(H5Dget_type(&id))?)?,
            storage: ArrayStorage::of(&id)?,
            shape,
            max_shape,
            id,
        })
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.transfer.element.data_type
    }

    /// Returns the fill value, if the program that created the array chose one.
    pub(super) fn fill(&self, file: &Hdf5File) -> StepResult<Option<Value>> {
        if self.storage.fill_status()? != H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED {
            return Ok(None);
        }
        let list = self.storage.list.id();
        let file_type = self.transfer.id.id();
        // SAFETY: the fill value is one value, which is read in the array's own type.
        let values = unsafe {
            self.transfer
                .read(file, 1, |out| H5Pget_fill_value(list, file_type, out))
        }?;
        Ok(match values {
            Values::Packed(bytes) => Some(Value::Bytes(bytes.into())),
            Values::Each(mut values) => values.pop(),
        })
    }

    /// Returns the array's metadata in our model. The names of its axes are left empty. An array
    /// that can grow, and whose values lie in other files, is reported with made-up chunks, which a
    /// copy of it needs.
    pub(super) fn meta(&self, file: &Hdf5File) -> StepResult<ArrayMeta> {
        let mut meta = ArrayMeta {
            shape: self.shape.clone(),
            max_shape: self.max_shape.clone(),
            axes: Vec::new(),
            data_type: self.data_type().clone(),
            fill: self.fill(file)?,
            layout: self.storage.layout(file.page),
        };
        // A copy of an array whose values lie in other files holds those values itself. It can then
        // grow only if it has chunks, so give it chunks of about 1 MiB.
        if self.storage.in_other_files && meta.max_shape.is_some() && !meta.is_null() {
            let mut chunk = self.shape.clone();
            // Fill the chunk from the last axis to the first. `room` is the factor by which the
            // chunk's count of values may still grow.
            let mut room = MIB / self.transfer.element.size as u64;
            for length in chunk.iter_mut().rev() {
                *length = (*length).min(room).max(1);
                room /= *length;
            }
            meta.layout.chunks = Some(chunk);
        }
        Ok(meta)
    }

    /// Splits a box into parts of about [`MOST_CHUNKS_AT_ONCE`] chunks at most. Calls `visit` for
    /// each with the dataspaces in memory and in the file, in which that part is selected.
    fn for_each_part(
        &self,
        region: &[Range<u64>],
        visit: &mut dyn FnMut(&Id, &Id) -> StepResult<()>,
    ) -> StepResult<()> {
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
        // Grow `block` from one chunk to the shape of a part. `room` is the factor by which it may
        // still grow.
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

    /// Reads a box. The memory for its variable-length values comes from `arena`. It fails if the
    /// arena's limit is exceeded. `file` is the file that holds the array, in which references are
    /// looked up.
    pub(super) fn read(
        &self,
        file: &Hdf5File,
        region: &[Range<u64>],
        arena: &Arena,
    ) -> StepResult<Values> {
        // SAFETY: the arena is borrowed for as long as the list is used.
        let properties = unsafe { arena.transfer_list() }?;
        let id = self.id.id();
        let file_type = self.transfer.id.id();
        let read = |out| {
            self.for_each_part(region, &mut |memory, in_file| {
                // SAFETY: the buffer has as many values as the space in memory, in the array's own
                // type.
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

    /// Writes a box. `values` must hold one value for each position of the box, in C order.
    pub(super) fn write(&self, region: &[Range<u64>], values: &Values) -> StepResult<()> {
        let id = self.id.id();
        let file_type = self.transfer.id.id();
        self.transfer
            .write_with(&self.id, volume(&extent(region)), values, |values| {
                self.for_each_part(region, &mut |memory, in_file| {
                    // SAFETY: the buffer has as many values as the space in memory, in the array's
                    // own type.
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
