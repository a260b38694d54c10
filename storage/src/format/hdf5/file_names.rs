//! The names by which one file points to another, and where libhdf5 looks for them.

use std::path::{Path, PathBuf};

use super::names;
use crate::host;
use crate::store::real_path;

pub(super) fn path_of(name: &str) -> PathBuf {
    host::os_string(names::bytes(name)).into()
}

/// The file that libhdf5 takes for a name in the file `holder`, if it looks in these folders.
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

/// The real path of the file to which an external link in `holder` leads, whatever the reader's current folder and
/// environment are. `holder` need not exist yet.
pub fn linked_file(name: &str, holder: &Path) -> Option<PathBuf> {
    Some(real_path(&find(name, holder, &[holder.parent()?])?))
}

/// The relative name by which a link in `holder` leads to a file, which is given by its real path.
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
