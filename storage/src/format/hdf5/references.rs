//! Converts HDF5 references between libhdf5's form, which holds an address in a file, and ours,
//! which holds a path.
//!
//! A copy needs paths, since its objects lie at other addresses than the original's.

use chunkbench_model::data_type::Value;
use hdf5::globals::{H5T_STD_REF, H5T_STD_REF_DSETREG, H5T_STD_REF_OBJ};
use hdf5::h5check;
use hdf5_sys::h5o::H5O_INFO_BASIC;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::{
    H5R_ref_t, H5R_type_t, H5Rcreate, H5Rcreate_object, H5Rcreate_region, H5Rdereference2,
    H5Rdestroy, H5Rget_region, H5Rget_type, H5Ropen_object, H5Ropen_region,
};
use hdf5_sys::h5t::H5Tequal;

use super::ffi::{Id, StepResult, ask, call, locked, message, own};
use super::links::{self, LinkTree};
use super::names::c_path;
use super::space;
use crate::Error;

/// The HDF5 types for references.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReferenceKind {
    /// The old type that points to an object.
    Object,
    /// The old type that points to a selection in an array.
    Region,
    /// The kind that came with HDF5 1.12, in which each value says what it points to.
    Any,
}

impl ReferenceKind {
    /// Returns the kind of a type, or `None` if it is no reference.
    pub(super) fn of(file_type: &Id) -> Option<Self> {
        let kinds = [
            (*H5T_STD_REF_OBJ, Self::Object),
            (*H5T_STD_REF_DSETREG, Self::Region),
            (*H5T_STD_REF, Self::Any),
        ];
        kinds
            .into_iter()
            .find(|&(id, _)| ask!(H5Tequal(file_type, id)) > 0)
            .map(|(_, kind)| kind)
    }
}

/// Returns the error for a reference that a copy cannot keep.
fn cannot_copy(target: &str) -> Error {
    Error::invalid(format!("it holds a reference to {target}"))
        .with_fix("remove the reference from a copy of the file")
}

/// Converts the reference in `memory` to our form. A reference to a deleted object becomes null.
/// `tree` has the paths of `file`.
///
/// # Safety
/// `memory` is a reference of this kind, as libhdf5 read it from `file`.
pub(super) unsafe fn read(
    kind: ReferenceKind,
    memory: &[u8],
    file: &Id,
    tree: &LinkTree,
) -> StepResult<Value> {
    // A reference of all zeros points to nothing.
    if memory.iter().all(|&byte| byte == 0) {
        return Ok(Value::Null);
    }
    let mut reference = H5R_ref_t::default();
    let pointer = &raw mut reference;
    // SAFETY: no kind is larger than the newest. The copy is aligned, which `memory` need not be.
    unsafe {
        pointer
            .cast::<u8>()
            .copy_from_nonoverlapping(memory.as_ptr(), memory.len());
    }
    // An old-style object reference is just the object's address, so `tree` can usually give the
    // path without opening the object.
    if kind == ReferenceKind::Object
        && let Some(path) = memory
            .first_chunk()
            .and_then(|address| tree.path_of(u64::from_le_bytes(*address)))
    {
        return Ok(Value::Reference(path.to_owned(), None));
    }
    let class = match kind {
        ReferenceKind::Object => H5R_type_t::H5R_OBJECT1,
        ReferenceKind::Region => H5R_type_t::H5R_DATASET_REGION1,
        // SAFETY: the caller's promise.
        ReferenceKind::Any => hdf5::sync::sync(|| unsafe { H5Rget_type(pointer) }),
    };
    // SAFETY: the caller's promise.
    let opened = locked(|| unsafe {
        own(match kind {
            ReferenceKind::Any => H5Ropen_object(pointer, H5P_DEFAULT, H5P_DEFAULT),
            _ => H5Rdereference2(file.id(), H5P_DEFAULT, class, pointer.cast()),
        })
    });
    let object = match opened {
        _ if class == H5R_type_t::H5R_ATTR => return Err(cannot_copy("an attribute").into()),
        Err(_) if kind == ReferenceKind::Any => {
            return Err(cannot_copy("another file, or to an object that is gone").into());
        }
        // A region is kept in a heap, which stays when its array is deleted. So an error about the
        // heap means damage.
        Err(error) if message(&error).contains("heap") => return Err(error.into()),
        Err(_) => return Ok(Value::Null),
        Ok(object) => object,
    };
    let info = links::object_info(&object, c".", H5O_INFO_BASIC)?;
    let root = links::object_info(file, c"/", H5O_INFO_BASIC)?;
    let path = match tree.path_of(links::address(&info)) {
        _ if info.fileno != root.fileno => return Err(cannot_copy("another file").into()),
        // `rc` counts the hard links to the object. With none, the object was deleted.
        None if info.rc == 0 => return Ok(Value::Null),
        None => return Err(cannot_copy("an object that no path leads to").into()),
        Some(path) => path.to_owned(),
    };
    if !matches!(
        class,
        H5R_type_t::H5R_DATASET_REGION1 | H5R_type_t::H5R_DATASET_REGION2
    ) {
        return Ok(Value::Reference(path, None));
    }
    // SAFETY: the caller's promise.
    let selection = locked(|| unsafe {
        own(match kind {
            ReferenceKind::Any => H5Ropen_region(pointer, H5P_DEFAULT, H5P_DEFAULT),
            _ => H5Rget_region(file.id(), class, pointer.cast()),
        })
    })?;
    Ok(Value::Reference(path, Some(space::encode(&selection)?)))
}

/// A reference into a new file, in libhdf5's form, ready to be written. A reference of the kind
/// `Any` owns resources in libhdf5, which are released when this is dropped. So it must be kept
/// until its bytes have been written.
pub(super) struct OwnedReference {
    reference: H5R_ref_t,
    kind: ReferenceKind,
}

impl OwnedReference {
    /// Makes a reference to the object at a path of `file`. For a region, `selection` must be as
    /// [`read`] gave it.
    pub(super) fn new(
        kind: ReferenceKind,
        file: &Id,
        path: &str,
        selection: Option<&[u8]>,
    ) -> hdf5::Result<Self> {
        // SAFETY: only `read` makes selections.
        let selection = selection
            .map(|bytes| unsafe { space::decode(bytes) })
            .transpose()?;
        let path = c_path(path)?;
        let mut reference = H5R_ref_t::default();
        match (kind, &selection) {
            (ReferenceKind::Any, None) => {
                call!(H5Rcreate_object(file, &path, H5P_DEFAULT, &mut reference))
            }
            (ReferenceKind::Any, Some(space)) => call!(H5Rcreate_region(
                file,
                &path,
                space,
                H5P_DEFAULT,
                &mut reference
            )),
            _ => {
                let class = if kind == ReferenceKind::Object {
                    H5R_type_t::H5R_OBJECT1
                } else {
                    H5R_type_t::H5R_DATASET_REGION1
                };
                let out = (&raw mut reference).cast();
                // libhdf5 takes -1 for no selection.
                let space = selection.as_ref().map_or(-1, Id::id);
                locked(|| {
                    // SAFETY: `reference` has room for any kind.
                    h5check(unsafe { H5Rcreate(out, file.id(), path.as_ptr(), class, space) })
                })
            }
        }?;
        Ok(Self { reference, kind })
    }

    /// Returns the reference, followed by zeros if it is of a smaller kind.
    pub(super) fn bytes(&self) -> [u8; size_of::<H5R_ref_t>()] {
        // SAFETY: it is an array of bytes, all of which are set.
        unsafe { std::mem::transmute(self.reference) }
    }
}

impl Drop for OwnedReference {
    fn drop(&mut self) {
        if self.kind == ReferenceKind::Any {
            ask!(H5Rdestroy(&mut self.reference));
        }
    }
}
