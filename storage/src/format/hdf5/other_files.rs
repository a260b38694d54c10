//! Checks the other files in which an HDF5 array keeps its values: the sources of a virtual
//! dataset, or external raw files.
//!
//! libhdf5 reads a missing source as the fill value, and the missing end of an external file as
//! zeros, with no error. So we look for both before any read. The holder is the file that contains
//! the array.

use std::collections::HashSet;
use std::ffi::c_char;
use std::path::{Path, PathBuf};

use chunkbench_model::shape::MAX_AXES;
use chunkbench_model::units;
use hdf5::h5check;
use hdf5_sys::h5d::{H5D_layout_t, H5Dget_create_plist, H5Dopen2};
use hdf5_sys::h5f::H5Fget_name;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pget_external, H5Pget_external_count, H5Pget_layout, H5Pget_virtual_count,
    H5Pget_virtual_dsetname, H5Pget_virtual_filename, H5Pget_virtual_srcspace,
    H5Pget_virtual_vspace,
};
use hdf5_sys::h5s::{
    H5S_sel_type, H5Sget_select_bounds, H5Sget_select_npoints, H5Sget_select_type,
};

use super::ffi::{Id, call, into_dataset, locked, make, message, own, text_from};
use super::file_names::{self, path_of};
use super::names;
use crate::host;
use crate::{Error, Result};

/// The deepest nesting of virtual datasets. More is taken for a loop, on which libhdf5 would crash.
const MAX_DEPTH: usize = 8;

/// One source of a virtual dataset.
struct VirtualSource {
    /// The name of the source's file, which may be a pattern.
    file: String,
    /// The source's path in that file, which may be a pattern.
    dataset: String,
    /// The highest coordinate that is taken from the source along each axis. It is empty if the
    /// mapping does not say.
    last: Vec<u64>,
    /// If the virtual dataset takes all of the source, how many values it expects the source to
    /// have. It is 0 if only a part of the source is taken.
    whole_count: u64,
}

/// Returns the sources of a virtual dataset. Any other dataset has none.
fn mappings(dataset: &hdf5::Dataset) -> hdf5::Result<Vec<VirtualSource>> {
    // SAFETY: plain calls with live identifiers, and buffers of the lengths given.
    locked(|| unsafe {
        let creation = own(H5Dget_create_plist(dataset.id()))?;
        let mut count = 0;
        if H5Pget_layout(creation.id()) == H5D_layout_t::H5D_VIRTUAL {
            h5check(H5Pget_virtual_count(creation.id(), &raw mut count))?;
        }
        let mapping = |place| {
            let name = |get: unsafe extern "C" fn(hid_t, usize, *mut c_char, usize) -> isize| {
                text_from(|out, len| get(creation.id(), place, out, len))
                    .map(|text| names::spell(&text))
            };
            let mut first = [0; MAX_AXES];
            let mut last = [0; MAX_AXES];
            let source = own(H5Pget_virtual_srcspace(creation.id(), place)).ok();
            let source_selecting = |kind| {
                source
                    .as_ref()
                    .filter(|space| H5Sget_select_type(space.id()) == kind)
            };
            let bounded = source_selecting(H5S_sel_type::H5S_SEL_HYPERSLABS).is_some_and(|space| {
                H5Sget_select_bounds(space.id(), first.as_mut_ptr(), last.as_mut_ptr()) >= 0
            });
            let whole_count = match source_selecting(H5S_sel_type::H5S_SEL_ALL) {
                Some(_) => {
                    H5Sget_select_npoints(own(H5Pget_virtual_vspace(creation.id(), place))?.id())
                        .max(0) as u64
                }
                None => 0,
            };
            // A mapping that grows with its source has no end.
            let last = if bounded && !last.contains(&u64::MAX) {
                last.to_vec()
            } else {
                Vec::new()
            };
            Ok(VirtualSource {
                file: name(H5Pget_virtual_filename)?,
                dataset: name(H5Pget_virtual_dsetname)?,
                last,
                whole_count,
            })
        };
        (0..count).map(mapping).collect()
    })
}

/// One of the files that hold a dataset's raw bytes.
struct ExternalFile {
    name: String,
    /// Where the dataset's bytes start in the file.
    offset: u64,
    /// The most bytes that the dataset has in the file.
    size: u64,
}

/// Returns the external files of a dataset, in the order of its bytes.
fn external_files(dataset: &hdf5::Dataset) -> hdf5::Result<Vec<ExternalFile>> {
    let creation = make!(H5Dget_create_plist(dataset.id()))?;
    let file = |place| {
        // Room for the file's name. libhdf5 is given one byte less, so that a NUL always ends the
        // name.
        let mut name = [0u8; 4096];
        let mut offset = 0;
        let mut size = 0;
        let len = name.len() - 1;
        let out = name.as_mut_ptr().cast();
        locked(|| {
            // SAFETY: the buffer has the length given.
            h5check(unsafe {
                H5Pget_external(
                    creation.id(),
                    place,
                    len,
                    out,
                    &raw mut offset,
                    &raw mut size,
                )
            })
        })?;
        let name = names::spell(name.split(|&byte| byte == 0).next().unwrap_or_default());
        Ok(ExternalFile {
            name,
            offset: offset as u64,
            size,
        })
    };
    (0..call!(H5Pget_external_count(&creation))? as u32)
        .map(file)
        .collect()
}

/// Returns the path of the file that holds an object. The file must be open with libhdf5's own
/// driver.
pub(super) fn holder(object: &Id) -> hdf5::Result<PathBuf> {
    // SAFETY: the buffer has the length given.
    let name = text_from(|out, len| unsafe { H5Fget_name(object.id(), out, len) })?;
    Ok(host::os_string(name).into())
}

/// Opens the dataset `name` in the file at `path`.
fn open_source(path: &Path, name: &str) -> hdf5::Result<hdf5::Dataset> {
    let file = super::file::open_on_disk(path)?;
    let name = names::c_name(name)?;
    into_dataset(make!(H5Dopen2(file.id(), &name, H5P_DEFAULT))?)
}

/// Finds the file that libhdf5 would take for the name of a virtual dataset's source.
fn find(name: &str, holder: &Path) -> Option<PathBuf> {
    // The name `.` stands for the holder itself.
    if name == "." {
        return Some(holder.to_owned());
    }
    let folder = holder.parent()?;
    let prefixes = std::env::var("HDF5_VDS_PREFIX")
        .unwrap_or_default()
        .replace("${ORIGIN}", &folder.to_string_lossy());
    let prefixes = prefixes
        .split(':')
        .filter(|prefix| !prefix.is_empty())
        .map(Path::new);
    file_names::find(
        name,
        holder,
        &prefixes.chain([folder, Path::new(".")]).collect::<Vec<_>>(),
    )
}

/// Returns the error for values that cannot be found in the other files.
fn missing_values(cause: String) -> Error {
    Error::invalid(cause)
        .with_fix("restore that file, or give the file that holds the values as INPUT")
}

/// Returns the error for a failure of libhdf5 to describe the other files.
fn unreadable(error: &hdf5::Error) -> Error {
    missing_values(format!(
        "libhdf5 cannot tell where its values are: {}",
        message(error)
    ))
}

/// Fails unless each external file of a dataset exists and is long enough. It also adds their paths
/// to `sources`.
fn check_external(dataset: &hdf5::Dataset, holder: &Path, sources: &mut Sources) -> Result<()> {
    let files = external_files(dataset).map_err(|error| unreadable(&error))?;
    let size = dataset.dtype().map_err(|error| unreadable(&error))?.size();
    // The bytes of the dataset that the files checked so far do not cover.
    let mut left = dataset.shape().iter().fold(size as u64, |bytes, &length| {
        bytes.saturating_mul(length as u64)
    });
    let folder = holder
        .parent()
        .unwrap_or(Path::new(""))
        .to_string_lossy()
        .into_owned();
    let prefix = std::env::var("HDF5_EXTFILE_PREFIX")
        .unwrap_or_default()
        .replace("${ORIGIN}", &folder);
    for file in files {
        let taken = left.min(file.size);
        let path = Path::new(&prefix).join(path_of(&file.name));
        let found = path.metadata().ok().filter(std::fs::Metadata::is_file);
        sources.files.insert(path);
        let name = file.name;
        let end = taken.saturating_add(file.offset);
        match found.map(|found| found.len()) {
            _ if taken == 0 => {}
            None => {
                return Err(Error::invalid(format!("its values lie in {name}, which is missing")).with_fix(
                    "restore that file; a relative name starts at the current folder, or at HDF5_EXTFILE_PREFIX",
                ));
            }
            Some(len) if len < end => {
                let len = units::count(len);
                let end = units::count(end);
                return Err(missing_values(format!(
                    "its values lie in {name}, which is truncated: {len} bytes of {end}"
                )));
            }
            Some(_) => left -= taken,
        }
    }
    Ok(())
}

/// The other files that have been found for a dataset so far.
#[derive(Default)]
struct Sources {
    /// The path of every file that holds some of the values.
    files: HashSet<PathBuf>,
    /// The file and the dataset name of each source that was checked, so that a source with many
    /// mappings is descended into only once.
    checked: HashSet<(PathBuf, String)>,
}

/// Fails unless all values that a dataset takes from other files are there. Returns those files,
/// and the dataset's own.
pub(super) fn check(dataset: &hdf5::Dataset) -> Result<HashSet<PathBuf>> {
    let mut sources = Sources::default();
    check_within(dataset, 0, &mut sources)?;
    Ok(sources.files)
}

/// Returns the files that a pattern of names stands for. The `%b` in it counts up from 0 until a
/// file is missing, and `%%` is a percent sign.
fn numbered_files(pattern: &str, holder: &Path) -> Vec<PathBuf> {
    let name = |number: u64| {
        let parts: Vec<String> = pattern
            .split("%%")
            .map(|part| part.replace("%b", &number.to_string()))
            .collect();
        parts.join("%")
    };
    // A pattern without `%b` gives the same name for every number, so it stands for one file.
    let count = if name(0) == name(1) { 1 } else { u64::MAX };
    (0..count)
        .map_while(|number| find(&name(number), holder))
        .collect()
}

/// Checks a dataset's external files and virtual sources, and theirs in turn. `depth` counts the
/// virtual datasets that led here.
fn check_within(dataset: &hdf5::Dataset, depth: usize, sources: &mut Sources) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(missing_values(format!(
            "its virtual datasets form a loop, or are nested over {MAX_DEPTH} deep"
        )));
    }
    let holder = holder(dataset).map_err(|error| unreadable(&error))?;
    check_external(dataset, &holder, sources)?;
    for mapping in mappings(dataset).map_err(|error| unreadable(&error))? {
        let VirtualSource {
            file,
            dataset: name,
            last,
            whole_count,
        } = mapping;
        // A name with `%b` is a pattern for numbered sources. The virtual dataset is as large as
        // the sources that exist, so none can be missing, and we only note their files.
        if [&file, &name]
            .iter()
            .any(|text| text.replace("%%", "").contains("%b"))
        {
            sources.files.extend(numbered_files(&file, &holder));
            continue;
        }
        let file = file.replace("%%", "%");
        let name = name.replace("%%", "%");
        let wrong = |why: &str| {
            missing_values(format!(
                "it is a virtual dataset, and its source {name} in {file} {why}"
            ))
        };
        let path = find(&file, &holder).ok_or_else(|| wrong("is missing"))?;
        let source = open_source(&path, &name)
            .map_err(|error| wrong(&format!("cannot be opened: {}", message(&error))))?;
        if (source.size() as u64) < whole_count
            || source
                .shape()
                .iter()
                .zip(last)
                .any(|(&length, last)| last >= length as u64)
        {
            return Err(wrong("is smaller than the part that is taken from it"));
        }
        if !sources.checked.contains(&(path.clone(), name.clone())) {
            check_within(&source, depth + 1, sources)?;
            sources.files.insert(path.clone());
            sources.checked.insert((path, name));
        }
    }
    // A source's name may be a link into yet another file.
    sources.files.insert(holder);
    Ok(())
}
