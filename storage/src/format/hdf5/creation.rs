//! Builds the property lists with which a new HDF5 file, and its groups and arrays, are created.
//!
//! Whatever our model of a dataset can express comes from that model. The other properties come
//! from the original, which is the HDF5 file that is being copied, if there is one.
//!
//! libhdf5 takes the settings of a new object as a property list. In names here, `theirs` belongs
//! to the original.
//!
//! Our model is the description of datasets and values that all formats share, from the crate
//! `chunkbench_model`. A node is a group, an array, a link or a named type. The macros `ask!`,
//! `call!` and `make!` call libhdf5 under its global lock. They return the raw result, a checked
//! result and a new identifier, respectively.

use chunkbench_model::codec::Codec;
use chunkbench_model::data_type::Values;
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, DatasetMeta, Node};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::format::FormatName;
use chunkbench_model::shape::volume;
use chunkbench_model::units::KIB;
use hdf5::globals::{H5P_DATASET_CREATE, H5P_FILE_ACCESS, H5P_FILE_CREATE};
use hdf5::h5check;
use hdf5_sys::h5d::{
    H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS, H5D_alloc_time_t, H5D_fill_time_t, H5D_fill_value_t,
    H5D_layout_t,
};
use hdf5_sys::h5f::{
    H5F_LIBVER_LATEST, H5F_fspace_strategy_t, H5F_info2_t, H5F_libver_t, H5Fget_create_plist,
    H5Fget_info2,
};
use hdf5_sys::h5o::H5O_INFO_TIME;
use hdf5_sys::h5p::{
    H5P_CRT_ORDER_INDEXED, H5P_CRT_ORDER_TRACKED, H5Pcopy, H5Pcreate, H5Pget_alloc_time,
    H5Pget_attr_creation_order, H5Pget_attr_phase_change, H5Pget_file_space_strategy,
    H5Pget_link_creation_order, H5Pget_link_phase_change, H5Pmodify_filter, H5Pset_alloc_time,
    H5Pset_attr_creation_order, H5Pset_attr_phase_change, H5Pset_chunk, H5Pset_chunk_opts,
    H5Pset_file_space_page_size, H5Pset_file_space_strategy, H5Pset_fill_time, H5Pset_fill_value,
    H5Pset_filter, H5Pset_fletcher32, H5Pset_layout, H5Pset_libver_bounds,
    H5Pset_link_creation_order, H5Pset_link_phase_change, H5Pset_meta_block_size,
    H5Pset_obj_track_times, H5Pset_userblock,
};
use hdf5_sys::h5z::{H5Z_FLAG_OPTIONAL, H5Zfilter_avail};

use super::array::Hdf5Array;
use super::ffi::{Id, StepResult, call, locked, make};
use super::object::{Object, ObjectClass};
use super::refusals::stored_size;
use super::storage::{ArrayStorage, StoredFilter};
use super::transfer::Transfer;
use super::{Hdf5File, links};
use crate::codec;

/// The largest attribute in HDF5's oldest file format. That format allows 64 KiB, which must also
/// hold the attribute's type and shape. We set 512 bytes aside for those.
const SMALL_ATTRIBUTE_BYTES: u64 = 64 * KIB - 512;

/// Returns whether a node has an attribute that is too large for the oldest format. The new file
/// then needs the format of HDF5 1.8.
fn needs_large_attributes(node: &Node, original: Option<&Hdf5File>) -> bool {
    let is_large = |attribute: &Attribute| match &attribute.value {
        AttributeValue::Typed {
            data_type,
            shape: Some(shape),
            ..
        } => {
            volume(shape) * stored_size(data_type) + attribute.name.len() as u64
                > SMALL_ATTRIBUTE_BYTES
        }
        _ => false,
    };
    // An object that tracks the order of its attributes holds large ones in any file.
    let tracks_order = |original: &Hdf5File| {
        let Ok(object) = Object::open(&original.handle, &node.path) else {
            return false;
        };
        let mut order = 0;
        call!(H5Pget_attr_creation_order(&object.creation, &mut order)).is_ok() && order != 0
    };
    node.attributes.iter().any(is_large) && !original.is_some_and(tracks_order)
}

/// Returns the access properties of a new file, which bound the versions of the format that it may
/// use.
pub(super) fn file_access(dataset: &DatasetMeta, original: Option<&Hdf5File>) -> hdf5::Result<Id> {
    let mut info = H5F_info2_t::default();
    if let Some(original) = original {
        call!(H5Fget_info2(original.id(), &mut info))?;
    }
    // The version of the original's superblock shows which format the original has: 3 came with
    // HDF5 1.10, and 2 with HDF5 1.8. Without an original, the version here is 0.
    let oldest = match info.super_.version {
        3.. => H5F_libver_t::H5F_LIBVER_V110,
        2 => H5F_libver_t::H5F_LIBVER_V18,
        _ if dataset
            .nodes
            .iter()
            .any(|node| needs_large_attributes(node, original)) =>
        {
            H5F_libver_t::H5F_LIBVER_V18
        }
        // h5py's default, so that the chunk index is the kind that users' files have.
        _ => H5F_libver_t::H5F_LIBVER_EARLIEST,
    };
    // Allowing the latest format for a copy does no harm, since libhdf5 writes each object in the
    // oldest allowed format that can hold it. Some of the original's types may need a newer format.
    let newest = if original.is_some() {
        H5F_LIBVER_LATEST
    } else {
        H5F_libver_t::H5F_LIBVER_V110
    };
    let list = make!(H5Pcreate(*H5P_FILE_ACCESS))?;
    call!(H5Pset_libver_bounds(&list, oldest, newest))?;
    if let Some(bytes) = super::metadata_block::size_for(dataset) {
        call!(H5Pset_meta_block_size(&list, bytes))?;
    }
    Ok(list)
}

/// Returns whether a dataset is netCDF, and is not copied from an HDF5 file. It then needs netCDF's
/// settings, since there is no original to take them from.
pub(super) fn is_new_netcdf(dataset: &DatasetMeta, original: Option<&Hdf5File>) -> bool {
    original.is_none()
        && dataset
            .node("")
            .is_some_and(|root| root.attribute("_NCProperties").is_some())
}

/// Makes an object keep the creation order of its attributes and members. netCDF refuses to write
/// to a file whose groups do not keep it. `list` is the creation property list of the object that
/// will be made.
pub(super) fn track_order(list: &Id, class: ObjectClass) -> hdf5::Result<()> {
    let order = H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED;
    call!(H5Pset_attr_creation_order(list, order))?;
    if class == ObjectClass::Group {
        call!(H5Pset_link_creation_order(list, order))?;
    }
    Ok(())
}

/// Returns the creation properties of the file, which include those of its root. They set the size
/// of the user block and of pages. If the page size is unchanged, the original's way of managing
/// free space is kept too.
pub(super) fn file(dataset: &DatasetMeta, original: Option<&Hdf5File>) -> hdf5::Result<Id> {
    let root = match original {
        Some(original) => Some(Object::open(&original.handle, "")?),
        None => None,
    };
    let list = object(
        make!(H5Pcreate(*H5P_FILE_CREATE))?,
        root.as_ref(),
        ObjectClass::Group,
    )?;
    if is_new_netcdf(dataset, original) {
        track_order(&list, ObjectClass::Group)?;
    }
    call!(H5Pset_userblock(&list, dataset.user_block.len() as u64))?;
    if let Some(page) = dataset.hdf5_page {
        // libhdf5's defaults: track free space of any size, but do not save it in the file.
        let persist = 0;
        let threshold = 1;
        let paged = H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_PAGE;
        call!(H5Pset_file_space_strategy(&list, paged, persist, threshold))?;
        call!(H5Pset_file_space_page_size(&list, page))?;
    }
    if let Some(original) = original.filter(|original| original.page == dataset.hdf5_page) {
        let theirs = make!(H5Fget_create_plist(original.id()))?;
        let mut strategy = H5F_fspace_strategy_t::default();
        let mut persist = 0;
        let mut threshold = 0;
        call!(H5Pget_file_space_strategy(
            &theirs,
            &mut strategy,
            &mut persist,
            &mut threshold
        ))?;
        call!(H5Pset_file_space_strategy(
            &list, strategy, persist, threshold
        ))?;
    }
    Ok(list)
}

/// Sets up and returns the creation properties `list` of a new object. The object will track
/// creation orders and times as its original does, and store attributes and links in the same way.
pub(super) fn object(list: Id, original: Option<&Object>, class: ObjectClass) -> hdf5::Result<Id> {
    let Some(original) = original else {
        if class == ObjectClass::Array {
            // Like h5py, store no times for a new array.
            call!(H5Pset_obj_track_times(&list, 0))?;
        }
        return Ok(list);
    };
    let theirs = &original.creation;
    let mut order = 0;
    // The counts at which libhdf5 changes between compact and dense storage.
    let mut max_compact = 0;
    let mut min_dense = 0;
    let has_times = links::object_info(&original.id, c".", H5O_INFO_TIME)?.ctime != 0;
    call!(H5Pset_obj_track_times(&list, u8::from(has_times)))?;
    call!(H5Pget_attr_creation_order(theirs, &mut order))?;
    call!(H5Pset_attr_creation_order(&list, order))?;
    call!(H5Pget_attr_phase_change(
        theirs,
        &mut max_compact,
        &mut min_dense
    ))?;
    call!(H5Pset_attr_phase_change(&list, max_compact, min_dense))?;
    if class == ObjectClass::Group && original.class == ObjectClass::Group {
        call!(H5Pget_link_creation_order(theirs, &mut order))?;
        call!(H5Pset_link_creation_order(&list, order))?;
        call!(H5Pget_link_phase_change(
            theirs,
            &mut max_compact,
            &mut min_dense
        ))?;
        call!(H5Pset_link_phase_change(&list, max_compact, min_dense))?;
    }
    Ok(list)
}

/// Adjusts a copy of the original's creation properties, so that a new array can be made with the
/// same filters.
fn keep_filters(list: &Id, original: &ArrayStorage) -> hdf5::Result<()> {
    for StoredFilter { id, parameters } in &original.filters {
        // libhdf5 makes no array with a filter that it lacks, unless that is optional.
        if call!(H5Zfilter_avail(*id))? == 0 {
            let count = parameters.len();
            let values = parameters.as_ptr();
            locked(|| {
                // SAFETY: there are as many parameters as it is told.
                h5check(unsafe {
                    H5Pmodify_filter(list.id(), *id, H5Z_FLAG_OPTIONAL, count, values)
                })
            })?;
        }
    }
    if original.unfiltered_edges {
        call!(H5Pset_chunk_opts(
            list,
            H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS
        ))?;
    }
    Ok(())
}

/// Adds the filters of an array's codec to its creation properties. A checksum is added if the
/// layout asks for one, or the original had one.
fn add_filters(
    list: &Id,
    meta: &ArrayMeta,
    chunk: &[u64],
    original: Option<&ArrayStorage>,
) -> StepResult<()> {
    let size = stored_size(&meta.data_type);
    // The filters need a type of numbers. For other values, take the unsigned integer of the same
    // size, or else single bytes.
    let dtype = meta
        .data_type
        .number()
        .or(Dtype::new('u', size as usize))
        .unwrap_or(Dtype::U8);
    // Leave the checksum out here. It is added below, as the last filter.
    let unchecked = Codec {
        checksum: None,
        ..meta.layout.codec.clone()
    };
    let pipeline = codec::pipeline(&unchecked, dtype, FormatName::Hdf5)?;
    for (id, parameters) in pipeline
        .encoders()
        .filter_map(|stage| stage.hdf5_filter((volume(chunk) * size) as u32))
    {
        let count = parameters.len();
        let values = parameters.as_ptr();
        locked(|| {
            // SAFETY: there are as many parameters as it is told.
            h5check(unsafe { H5Pset_filter(list.id(), id, H5Z_FLAG_OPTIONAL, count, values) })
        })?;
    }
    let had_checksum = original.is_some_and(|original| original.pipeline(1).has_checksum());
    // libhdf5 refuses a checksum on texts of any length, whose chunks hold only addresses.
    let gets_checksum =
        meta.layout.codec.checksum.is_some() && meta.data_type.packed_size().is_some();
    if had_checksum || gets_checksum {
        call!(H5Pset_fletcher32(list))?;
    }
    Ok(())
}

/// Copies the time at which the original's space is allocated, unless that is only the default for
/// its kind of storage.
fn keep_alloc_time(list: &Id, original: &ArrayStorage) -> hdf5::Result<()> {
    let mut time = H5D_alloc_time_t::default();
    call!(H5Pget_alloc_time(&original.list, &mut time))?;
    match (original.class, time) {
        (H5D_layout_t::H5D_CONTIGUOUS, H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY)
        | (
            H5D_layout_t::H5D_CHUNKED,
            H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY | H5D_alloc_time_t::H5D_ALLOC_TIME_LATE,
        ) => call!(H5Pset_alloc_time(list, time)).map(drop),
        _ => Ok(()),
    }
}

/// Returns the creation properties of an array in `file`. `original` is the object at the same path
/// in the original file. `original_array` is that object as an array, if it is one of the same
/// type.
pub(super) fn array(
    file: &Id,
    meta: &ArrayMeta,
    file_type: &Id,
    original: Option<&Object>,
    original_array: Option<&Hdf5Array>,
) -> StepResult<Id> {
    let storage = original_array.map(|array| &array.storage);
    let their_fill = storage.map(ArrayStorage::fill_status).transpose()?;
    // If the chunks and the codec stay the same, start from a copy of the original's list, since
    // only that keeps the names of filters. But a fill value cannot be removed from such a copy.
    let reusable = storage.filter(|theirs| {
        !theirs.filters.is_empty()
            && theirs.chunks == meta.layout.chunks
            && theirs.layout(None).codec == meta.layout.codec
            && (meta.fill.is_some()
                || their_fill != Some(H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED))
    });
    let list = match reusable {
        Some(reusable) => make!(H5Pcopy(&reusable.list))?,
        None => make!(H5Pcreate(*H5P_DATASET_CREATE))?,
    };
    let list = object(list, original, ObjectClass::Array)?;
    if let Some(chunk) = &meta.layout.chunks {
        // SAFETY: the array has the length given.
        locked(|| h5check(unsafe { H5Pset_chunk(list.id(), chunk.len() as i32, chunk.as_ptr()) }))?;
        match reusable {
            Some(reusable) => keep_filters(&list, reusable)?,
            None => add_filters(&list, meta, chunk, storage)?,
        }
    } else if original_array.is_some_and(|array| {
        array.storage.class == H5D_layout_t::H5D_COMPACT && array.shape == meta.shape
    }) {
        call!(H5Pset_layout(&list, H5D_layout_t::H5D_COMPACT))?;
    }
    if let Some(storage) = storage {
        keep_alloc_time(&list, storage)?;
        call!(H5Pset_fill_time(&list, storage.fill_time))?;
    } else {
        call!(H5Pset_fill_time(
            &list,
            H5D_fill_time_t::H5D_FILL_TIME_IFSET
        ))?;
    }
    if let Some(fill) = &meta.fill {
        let transfer = Transfer::new(file_type.clone())?;
        // SAFETY: the buffer holds one value of this type, which libhdf5 copies.
        let set = |value| unsafe { H5Pset_fill_value(list.id(), file_type.id(), value) };
        transfer.write(file, 1, &Values::Each(vec![fill.clone()]), set)?;
    } else if their_fill == Some(H5D_fill_value_t::H5D_FILL_VALUE_UNDEFINED) {
        locked(|| {
            // SAFETY: no value is how an undefined one is set.
            h5check(unsafe { H5Pset_fill_value(list.id(), file_type.id(), std::ptr::null()) })
        })?;
    }
    Ok(list)
}
