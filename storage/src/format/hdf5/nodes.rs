//! Creates the groups, arrays, links and named types of a new HDF5 file, with their attributes.
//!
//! The original is the HDF5 file that is being copied, if there is one. Details that our model
//! lacks, such as exact types and comments, are taken from the object at the same path there.
//!
//! A node is a group, an array, a link or a named type. Our model is the description of datasets
//! and values that all formats share, from the crate `chunkbench_model`. In names here, `theirs`
//! belongs to the original. The macros `ask!`, `call!` and `make!` call libhdf5 under its global
//! lock. They return the raw result, a checked result and a new identifier, respectively.

use std::collections::HashMap;
use std::ffi::CString;

use chunkbench_model::data_type::DataType;
use chunkbench_model::dataset::{ArrayMeta, Attribute, AttributeValue, Link, Node, NodeKind};
use chunkbench_model::shape::Dims;
use hdf5::globals::{H5P_DATASET_ACCESS, H5P_DATATYPE_CREATE, H5P_GROUP_CREATE, H5P_LINK_CREATE};
use hdf5::h5check;
use hdf5_sys::h5a::{H5A_info_t, H5Aget_info, H5Aget_type};
use hdf5_sys::h5d::{H5D_alloc_time_t, H5Dcreate2, H5Dopen2, H5Dset_extent};
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5l::{H5Lcreate_external, H5Lcreate_hard, H5Lcreate_soft};
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5Ocopy, H5Olink, H5Oopen};
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pcreate, H5Pset_alloc_time, H5Pset_char_encoding, H5Pset_chunk_cache,
};
use hdf5_sys::h5t::{
    H5T_cset_t, H5T_str_t, H5Tcommit_anon, H5Tcommitted, H5Tcopy, H5Tget_create_plist,
    H5Tset_strpad,
};

use super::array::Hdf5Array;
use super::element::ValueLayout;
use super::ffi::{Id, StepResult, call, locked, make};
use super::names::{c_name, c_path};
use super::new_type::new_type;
use super::object::{Object, ObjectClass};
use super::{Hdf5File, creation, links, space, typed_attribute};
use crate::Error;

/// Returns whether a node has attributes with references. Those can be written only once every node
/// exists.
pub(super) fn points_to_others(node: &Node) -> bool {
    node.attributes
        .iter()
        .any(|attribute| match &attribute.value {
            AttributeValue::Typed { data_type, .. } => data_type.has_references(),
            AttributeValue::Json(_) => false,
        })
}

/// Returns access properties that turn off an array's chunk cache. With a cache, libhdf5 would put
/// off writes until the array is closed, where a failure goes unnoticed. Without it, the write
/// itself fails.
fn uncached_access() -> hdf5::Result<Id> {
    let access = make!(H5Pcreate(*H5P_DATASET_ACCESS))?;
    // No slots and no bytes. 0.75 is libhdf5's default eviction setting, which then has no effect.
    call!(H5Pset_chunk_cache(&access, 0, 0, 0.75))?;
    Ok(access)
}

/// Creates nodes in one new file. It remembers the named types that it has made, so that arrays
/// which share a type in the original share it in the copy too.
pub(super) struct NodeWriter<'a> {
    /// Our copies of the original's committed (named) types, by their addresses in the original.
    committed: HashMap<u64, Id>,
    /// The new file.
    pub(super) file: Id,
    /// The file that is being copied, or `None` if the dataset does not come from HDF5.
    pub(super) original: Option<&'a Hdf5File>,
    /// Whether every new object keeps the order of its attributes and members.
    tracks_order: bool,
}

impl<'a> NodeWriter<'a> {
    pub(super) fn new(file: Id, original: Option<&'a Hdf5File>, tracks_order: bool) -> Self {
        Self {
            committed: HashMap::new(),
            file,
            original,
            tracks_order,
        }
    }

    /// Turns the outcome of a lookup in the original into an option. A failed lookup gives `None`,
    /// since the original then lacks the object. But if a request to its store failed, that error
    /// is returned.
    fn none_if_absent<T>(&self, outcome: Option<hdf5::Result<T>>) -> StepResult<Option<T>> {
        if let Some(original) = self.original {
            original.check_store()?;
        }
        Ok(outcome.and_then(Result::ok))
    }

    /// Returns the object at a path of the original, if there is one.
    fn original_at(&self, path: &str) -> StepResult<Option<Object>> {
        self.none_if_absent(
            self.original
                .map(|original| Object::open(&original.handle, path)),
        )
    }

    /// Returns the HDF5 type with which to create an array or an attribute of `data_type`.
    /// `original` is the type at the same place in the original file. If it matches `data_type`,
    /// the result is a copy of it, and otherwise a new type.
    ///
    /// A committed type is one that is stored in its file as an object. If `original` is committed,
    /// this also commits the copy to the new file, and returns that same copy on later calls.
    fn file_type(&mut self, data_type: &DataType, original: Option<&Id>) -> hdf5::Result<Id> {
        let theirs = match original {
            Some(theirs) if ValueLayout::of(theirs)?.data_type == *data_type => theirs,
            _ => return new_type(data_type),
        };
        let copy = make!(H5Tcopy(theirs))?;
        if call!(H5Tcommitted(theirs))? == 0 {
            return Ok(copy);
        }
        // A type may be used before its name is created, or have no name, so it is committed
        // without one.
        let address = links::address(&links::object_info(theirs, c".", H5O_INFO_BASIC)?);
        if !self.committed.contains_key(&address) {
            let creation = make!(H5Tget_create_plist(theirs))?;
            let object = Object {
                id: theirs.clone(),
                class: ObjectClass::NamedType,
                creation,
            };
            let list = creation::object(
                make!(H5Pcreate(*H5P_DATATYPE_CREATE))?,
                Some(&object),
                ObjectClass::NamedType,
            )?;
            call!(H5Tcommit_anon(&self.file, &copy, &list, H5P_DEFAULT))?;
        }
        Ok(self.committed.entry(address).or_insert(copy).clone())
    }

    /// Returns the creation properties of the link at a path. They mark its name as UTF-8 if the
    /// original's name is so marked. Without an original, they mark any name that is not ASCII.
    fn link_properties(&self, path: &str) -> hdf5::Result<Id> {
        let list = make!(H5Pcreate(*H5P_LINK_CREATE))?;
        let marked = self
            .original
            .and_then(|original| links::is_utf8(&original.handle, path));
        let name = path.rsplit('/').next().unwrap_or_default();
        if marked.unwrap_or_else(|| !name.is_ascii()) {
            call!(H5Pset_char_encoding(&list, H5T_cset_t::H5T_CSET_UTF8))?;
        }
        Ok(list)
    }

    /// Creates a hard, soft or external link at a path.
    fn make_link(&self, path: &CString, link: &Link, properties: &Id) -> hdf5::Result<i32> {
        let file = &self.file;
        match link {
            Link::Hard(target) => {
                let target = c_path(target)?;
                call!(H5Lcreate_hard(
                    file,
                    &target,
                    file,
                    path,
                    properties,
                    H5P_DEFAULT
                ))
            }
            Link::Soft(target) => {
                let target = c_name(target)?;
                call!(H5Lcreate_soft(&target, file, path, properties, H5P_DEFAULT))
            }
            Link::External(other, target) => {
                let other = c_name(other)?;
                let target = c_name(target)?;
                call!(H5Lcreate_external(
                    &other,
                    &target,
                    file,
                    path,
                    properties,
                    H5P_DEFAULT
                ))
            }
        }
    }

    /// Creates an array. `link` has the creation properties of its link, and `allocate_now` is as
    /// for [`NodeWriter::make`].
    fn make_array(
        &mut self,
        path: &CString,
        link: &Id,
        meta: &ArrayMeta,
        original: Option<&Object>,
        allocate_now: bool,
    ) -> StepResult<Id> {
        let theirs = original
            .filter(|object| object.class == ObjectClass::Array)
            .map(|object| Hdf5Array::new(object.id.clone()));
        let theirs = theirs
            .transpose()?
            .filter(|theirs| *theirs.data_type() == meta.data_type);
        let file_type = self.file_type(
            &meta.data_type,
            theirs.as_ref().map(|theirs| &theirs.transfer.id),
        )?;
        let list = creation::array(&self.file, meta, &file_type, original, theirs.as_ref())?;
        if self.tracks_order {
            creation::track_order(&list, ObjectClass::Array)?;
        }
        if allocate_now && meta.layout.chunks.is_none() {
            call!(H5Pset_alloc_time(
                &list,
                H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY
            ))?;
        }
        // libhdf5 accepts a chunk that is longer than a fixed axis only while that axis is empty.
        // So such an axis starts empty, and is extended below.
        let max_lengths = meta.max_shape.as_ref().unwrap_or(&meta.shape);
        let mut initial_shape: Dims = meta.shape.clone();
        for (axis, length) in meta.layout.chunks.iter().flatten().enumerate() {
            if *length > max_lengths[axis] {
                initial_shape[axis] = 0;
            }
        }
        let space = if meta.is_null() {
            space::null_space()
        } else {
            space::growing(&initial_shape, max_lengths)
        }?;
        let access = uncached_access()?;
        let id = make!(H5Dcreate2(
            &self.file, path, &file_type, &space, link, &list, &access
        ))?;
        if initial_shape != meta.shape {
            // SAFETY: the shape has one length for each axis.
            locked(|| h5check(unsafe { H5Dset_extent(id.id(), meta.shape.as_ptr()) }))?;
        }
        Ok(id)
    }

    /// Creates a node, and writes its attributes unless it [`points_to_others`]. With
    /// `allocate_now`, a contiguous array gets its space in the file at once.
    pub(super) fn make(&mut self, node: &Node, allocate_now: bool) -> StepResult<()> {
        let path = c_path(&node.path)?;
        let link = self.link_properties(&node.path)?;
        let original = if matches!(node.kind, NodeKind::Link(_)) {
            None
        } else {
            self.original_at(&node.path)?
        };
        let id = match &node.kind {
            NodeKind::Link(target) => return Ok(self.make_link(&path, target, &link).map(drop)?),
            NodeKind::Group if node.path.is_empty() => {
                make!(H5Oopen(&self.file, &path, H5P_DEFAULT))?
            }
            NodeKind::Group => {
                let list = creation::object(
                    make!(H5Pcreate(*H5P_GROUP_CREATE))?,
                    original.as_ref(),
                    ObjectClass::Group,
                )?;
                if self.tracks_order {
                    creation::track_order(&list, ObjectClass::Group)?;
                }
                make!(H5Gcreate2(&self.file, &path, &link, &list, H5P_DEFAULT))?
            }
            NodeKind::Array(meta) => {
                self.make_array(&path, &link, meta, original.as_ref(), allocate_now)?
            }
            NodeKind::NamedType(data_type) => {
                let theirs = original
                    .as_ref()
                    .filter(|object| object.class == ObjectClass::NamedType);
                let id = self.file_type(data_type, theirs.map(|object| &object.id))?;
                if call!(H5Tcommitted(&id))? == 0 {
                    call!(H5Tcommit_anon(&self.file, &id, H5P_DEFAULT, H5P_DEFAULT))?;
                }
                call!(H5Olink(&id, &self.file, &path, &link, H5P_DEFAULT))?;
                id
            }
        };
        if let Some(original) = &original
            && let Ok(comment) = CString::new(original.comment()?)
            && !comment.is_empty()
        {
            call!(H5Oset_comment(&id, &comment))?;
        }
        if points_to_others(node) {
            Ok(())
        } else {
            self.write_attributes(node, &id, original.as_ref())
        }
    }

    /// Has libhdf5 copy the original's node at a path, with all that is below it.
    pub(super) fn copy_tree(&self, original: &Hdf5File, path: &str) -> StepResult<()> {
        let link = self.link_properties(path)?;
        let path = c_path(path)?;
        let copied = call!(H5Ocopy(
            original.id(),
            &path,
            &self.file,
            &path,
            H5P_DEFAULT,
            &link
        ));
        original.check(copied)?;
        Ok(())
    }

    /// Writes the attributes of a node that has references in them, which [`NodeWriter::make`] left
    /// out. Call this once all nodes exist, since a reference needs its target.
    pub(super) fn complete(&mut self, node: &Node) -> StepResult<()> {
        let object = Object::open(&self.file, &node.path)?;
        let original = self.original_at(&node.path)?;
        self.write_attributes(node, &object.id, original.as_ref())
    }

    /// Writes a node's attributes to `object`, each with the type and character set of its
    /// original.
    fn write_attributes(
        &mut self,
        node: &Node,
        object: &Id,
        original: Option<&Object>,
    ) -> StepResult<()> {
        for Attribute { name, value } in &node.attributes {
            let AttributeValue::Typed {
                data_type,
                shape,
                values,
            } = value
            else {
                return Err(
                    Error::invalid(format!("HDF5 cannot hold the JSON attribute {name}")).into(),
                );
            };
            let mut info = H5A_info_t {
                cset: H5T_cset_t::H5T_CSET_UTF8,
                ..H5A_info_t::default()
            };
            let mut their_type = None;
            let opened = original.map(|original| typed_attribute::open(&original.id, name));
            if let Some(theirs) = self.none_if_absent(opened)? {
                call!(H5Aget_info(&theirs, &mut info))?;
                their_type = Some(make!(H5Aget_type(&theirs))?);
            }
            let file_type = self.file_type(data_type, their_type.as_ref())?;
            // libhdf5 recognises a dimension scale only if its attribute CLASS is a NUL-terminated
            // text.
            if name == "CLASS"
                && their_type.is_none()
                && matches!(data_type, DataType::FixedText(..))
            {
                call!(H5Tset_strpad(&file_type, H5T_str_t::H5T_STR_NULLTERM))?;
            }
            typed_attribute::write(
                object,
                name,
                info.cset,
                &file_type,
                shape.as_deref(),
                values,
            )?;
        }
        Ok(())
    }

    /// Opens an array that has been created, for writing its values.
    pub(super) fn array(&self, path: &str) -> hdf5::Result<Hdf5Array> {
        let path = c_path(path)?;
        let access = uncached_access()?;
        Hdf5Array::new(make!(H5Dopen2(&self.file, &path, &access))?)
    }
}

// hdf5-metno-sys marks this as deprecated, which HDF5 does not.
unsafe extern "C" {
    fn H5Oset_comment(object: hdf5_sys::h5i::hid_t, comment: *const std::ffi::c_char) -> i32;
}
