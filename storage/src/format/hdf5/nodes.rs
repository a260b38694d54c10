//! Making the nodes of a new file, with their attributes.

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
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5Olink, H5Oopen};
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pcreate, H5Pset_alloc_time, H5Pset_char_encoding, H5Pset_chunk_cache,
};
use hdf5_sys::h5t::{
    H5T_cset_t, H5T_str_t, H5Tcommit_anon, H5Tcommitted, H5Tcopy, H5Tget_create_plist,
    H5Tset_strpad,
};

use super::array::Array;
use super::element::Element;
use super::ffi::{Id, Outcome, call, locked, make};
use super::names::{c_name, c_path};
use super::new_type::new_type;
use super::object::{Class, Object};
use super::{File, creation, links, space, typed_attribute};
use crate::Error;

pub(super) fn has_references(data_type: &DataType) -> bool {
    match data_type {
        DataType::Reference | DataType::RegionReference => true,
        DataType::Compound(fields) => fields.iter().any(|(_, field)| has_references(field)),
        DataType::Array(item, _) | DataType::List(item) => has_references(item),
        _ => false,
    }
}

/// Whether a node's attributes can be written only once every node is made.
pub(super) fn points_to_others(node: &Node) -> bool {
    let points = |value: &AttributeValue| matches!(value, AttributeValue::Typed { data_type, .. } if has_references(data_type));
    node.attributes
        .iter()
        .any(|attribute| points(&attribute.value))
}

/// Without a chunk cache a write fails at once, and not unseen when the array is closed.
fn uncached() -> hdf5::Result<Id> {
    let access = make!(H5Pcreate(*H5P_DATASET_ACCESS))?;
    call!(H5Pset_chunk_cache(&access, 0, 0, 0.75))?;
    Ok(access)
}

pub(super) struct Nodes<'a> {
    /// The copies of the original's committed types, by their addresses there.
    committed: HashMap<u64, Id>,
    pub(super) file: Id,
    pub(super) original: Option<&'a File>,
    /// Whether every new object keeps the order of its attributes and members.
    tracks_order: bool,
}

impl<'a> Nodes<'a> {
    pub(super) fn new(file: Id, original: Option<&'a File>, tracks_order: bool) -> Self {
        Self {
            committed: HashMap::new(),
            file,
            original,
            tracks_order,
        }
    }

    /// What a step found in the original, which is nothing if the original lacks it.
    fn found<T>(&self, outcome: Option<hdf5::Result<T>>) -> Outcome<Option<T>> {
        self.original.map_or(Ok(()), File::check_store)?;
        Ok(outcome.and_then(Result::ok))
    }

    fn original_at(&self, path: &str) -> Outcome<Option<Object>> {
        self.found(
            self.original
                .map(|original| Object::open(&original.handle, path)),
        )
    }

    /// The type for new values: the original's very own if it means the same.
    fn file_type(&mut self, data_type: &DataType, original: Option<&Id>) -> hdf5::Result<Id> {
        let theirs = match original {
            Some(theirs) if Element::of(theirs)?.data_type == *data_type => theirs,
            _ => return new_type(data_type),
        };
        let copy = make!(H5Tcopy(theirs))?;
        if call!(H5Tcommitted(theirs))? == 0 {
            return Ok(copy);
        }
        // A type may be used before its name comes, or have none, so it is committed without one.
        let address = links::address(&links::object_info(theirs, c".", H5O_INFO_BASIC)?);
        if !self.committed.contains_key(&address) {
            let creation = make!(H5Tget_create_plist(theirs))?;
            let object = Object {
                id: theirs.clone(),
                class: Class::NamedType,
                creation,
            };
            let list = creation::object(
                make!(H5Pcreate(*H5P_DATATYPE_CREATE))?,
                Some(&object),
                Class::NamedType,
            )?;
            call!(H5Tcommit_anon(&self.file, &copy, &list, H5P_DEFAULT))?;
        }
        Ok(self.committed.entry(address).or_insert(copy).clone())
    }

    fn link_properties(&self, path: &str) -> hdf5::Result<Id> {
        let list = make!(H5Pcreate(*H5P_LINK_CREATE))?;
        let marked = self
            .original
            .and_then(|original| links::is_utf8(&original.handle, path));
        if marked.unwrap_or_else(|| path.rsplit('/').next().is_some_and(|name| !name.is_ascii())) {
            call!(H5Pset_char_encoding(&list, H5T_cset_t::H5T_CSET_UTF8))?;
        }
        Ok(list)
    }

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
                let (other, target) = (c_name(other)?, c_name(target)?);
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

    fn make_array(
        &mut self,
        (path, link): (&CString, &Id),
        meta: &ArrayMeta,
        original: Option<&Object>,
        allocated: bool,
    ) -> Outcome<Id> {
        let theirs = original
            .filter(|object| object.class == Class::Array)
            .map(|object| Array::new(object.id.clone()));
        let theirs = theirs
            .transpose()?
            .filter(|theirs| *theirs.data_type() == meta.data_type);
        let file_type = self.file_type(
            &meta.data_type,
            theirs.as_ref().map(|theirs| &theirs.transfer.id),
        )?;
        let list = creation::array(&self.file, meta, &file_type, (original, theirs.as_ref()))?;
        if self.tracks_order {
            creation::track_order(&list, Class::Array)?;
        }
        if allocated && meta.layout.chunks.is_none() {
            call!(H5Pset_alloc_time(
                &list,
                H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY
            ))?;
        }
        // libhdf5 takes a chunk that is longer than a fixed axis only while that axis is empty.
        let (most, mut first): (_, Dims) = (
            meta.max_shape.as_ref().unwrap_or(&meta.shape),
            meta.shape.clone(),
        );
        for (axis, length) in meta.layout.chunks.iter().flatten().enumerate() {
            if *length > most[axis] {
                first[axis] = 0;
            }
        }
        let space = if meta.is_null() {
            space::null_space()
        } else {
            space::growing(&first, most)
        }?;
        let access = uncached()?;
        let id = make!(H5Dcreate2(
            &self.file, path, &file_type, &space, link, &list, &access
        ))?;
        if first != meta.shape {
            // SAFETY: the shape has one length for each axis.
            locked(|| h5check(unsafe { H5Dset_extent(id.id(), meta.shape.as_ptr()) }))?;
        }
        Ok(id)
    }

    /// Makes a node, with its attributes unless it [`points_to_others`]. With `allocated`, a
    /// contiguous array gets its room at once.
    pub(super) fn make(&mut self, node: &Node, allocated: bool) -> Outcome<()> {
        let (path, link) = (c_path(&node.path)?, self.link_properties(&node.path)?);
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
                    Class::Group,
                )?;
                if self.tracks_order {
                    creation::track_order(&list, Class::Group)?;
                }
                make!(H5Gcreate2(&self.file, &path, &link, &list, H5P_DEFAULT))?
            }
            NodeKind::Array(meta) => {
                self.make_array((&path, &link), meta, original.as_ref(), allocated)?
            }
            NodeKind::NamedType(data_type) => {
                let theirs = original
                    .as_ref()
                    .filter(|object| object.class == Class::NamedType);
                let id = self.file_type(data_type, theirs.map(|object| &object.id))?;
                if call!(H5Tcommitted(&id))? == 0 {
                    call!(H5Tcommit_anon(&self.file, &id, H5P_DEFAULT, H5P_DEFAULT))?;
                }
                call!(H5Olink(&id, &self.file, &path, &link, H5P_DEFAULT))?;
                id
            }
        };
        let comment = original
            .as_ref()
            .map(Object::comment)
            .transpose()?
            .unwrap_or_default();
        if let Some(comment) = CString::new(comment)
            .ok()
            .filter(|comment| !comment.is_empty())
        {
            call!(H5Oset_comment(&id, &comment))?;
        }
        if points_to_others(node) {
            Ok(())
        } else {
            self.write_attributes(node, &id, original.as_ref())
        }
    }

    /// Writes the attributes that [`Nodes::make`] left out.
    pub(super) fn complete(&mut self, node: &Node) -> Outcome<()> {
        let (object, original) = (
            Object::open(&self.file, &node.path)?,
            self.original_at(&node.path)?,
        );
        self.write_attributes(node, &object.id, original.as_ref())
    }

    fn write_attributes(
        &mut self,
        node: &Node,
        object: &Id,
        original: Option<&Object>,
    ) -> Outcome<()> {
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
            if let Some(theirs) =
                self.found(original.map(|original| typed_attribute::open(&original.id, name)))?
            {
                call!(H5Aget_info(&theirs, &mut info))?;
                their_type = Some(make!(H5Aget_type(&theirs))?);
            }
            let file_type = self.file_type(data_type, their_type.as_ref())?;
            // libhdf5 knows a dimension scale only by a class whose type says that a zero ends it.
            if name == "CLASS"
                && their_type.is_none()
                && matches!(data_type, DataType::FixedText(..))
            {
                call!(H5Tset_strpad(&file_type, H5T_str_t::H5T_STR_NULLTERM))?;
            }
            typed_attribute::write(
                object,
                (name, info.cset),
                &file_type,
                shape.as_deref(),
                values,
            )?;
        }
        Ok(())
    }

    /// Opens an array that was made.
    pub(super) fn array(&self, path: &str) -> hdf5::Result<Array> {
        let (path, access) = (c_path(path)?, uncached()?);
        Array::new(make!(H5Dopen2(&self.file, &path, &access))?)
    }
}

// hdf5-metno-sys marks this as deprecated, which HDF5 does not.
unsafe extern "C" {
    fn H5Oset_comment(object: hdf5_sys::h5i::hid_t, comment: *const std::ffi::c_char) -> i32;
}
