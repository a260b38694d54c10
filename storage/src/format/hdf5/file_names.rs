//! Resolves the file names by which one HDF5 file points to another, in the way that libhdf5 does.
//! The holder is the file that contains the name.
//!
//! For example, if `a.h5` has an external link to `../b.h5`, the holder is `a.h5` and the name is
//! `../b.h5`. A real path is an absolute path without symbolic links.

use std::path::{Path, PathBuf};

use super::names;
use crate::host;
use crate::store::real_path;

/// Returns the path for a file name. Bytes that are not UTF-8 are spelled like `\xe9` in the name.
pub(super) fn path_of(name: &str) -> PathBuf {
    host::os_string(names::bytes(name)).into()
}

/// Finds the file that libhdf5 would take for `name`. An absolute name is tried first, then each of
/// `folders`, and last the real folder of `holder`. In those folders, only the last part of an
/// absolute name is looked for. The result is `None` if no such file exists.
pub(super) fn find(name: &str, holder: &Path, folders: &[&Path]) -> Option<PathBuf> {
    let name = path_of(name);
    let mut places = Vec::new();
    let mut tail = name.as_path();
    if name.is_absolute() {
        places.push(name.clone());
        tail = Path::new(name.file_name()?);
    }
    places.extend(folders.iter().map(|folder| folder.join(tail)));
    places.push(real_path(holder).with_file_name(tail));
    places.into_iter().find(|path| path.is_file())
}

/// Returns the real path of the file to which an external link in `holder` leads. The result does
/// not depend on the current folder or the environment. `holder` need not exist yet.
pub fn linked_file(name: &str, holder: &Path) -> Option<PathBuf> {
    Some(real_path(&find(name, holder, &[holder.parent()?])?))
}

/// Returns the relative name by which an external link in `holder` leads to `file`, which must be a
/// real path (one without symbolic links). For example, `/data/b.h5` from the holder
/// `/data/out/a.h5` is `../b.h5`.
pub fn link_name(file: &Path, holder: &Path) -> String {
    let holder = real_path(holder);
    let mut name = PathBuf::new();
    for folder in holder.ancestors().skip(1) {
        if let Ok(rest) = file.strip_prefix(folder) {
            name.push(rest);
            break;
        }
        name.push("..");
    }
    names::spell(name.as_os_str().as_encoded_bytes())
}
