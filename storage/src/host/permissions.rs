//! Who may read INPUT on a disk, so that OUTPUT is no more readable than that.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::file_error;
use crate::Result;

const GROUP_BITS: u32 = 0o070;
const OTHERS_BITS: u32 = 0o007;

/// Who besides the owner may read every file that has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Everyone,
    /// The members of the group with this ID.
    Group(u32),
    OwnerOnly,
}

impl Readers {
    /// Those of them who may also read this file, or enter this folder.
    pub fn narrowed_by(self, found: &Metadata) -> Self {
        let needed = if found.is_dir() { 0o1 } else { 0o4 };
        let group_may = found.mode() >> 3 & needed != 0;
        let others_may = found.mode() & needed != 0;
        match self {
            _ if group_may && others_may => self,
            Self::Everyone if group_may => Self::Group(found.gid()),
            Self::Group(group) if group_may && group == found.gid() => self,
            _ => Self::OwnerOnly,
        }
    }

    /// Takes from a file, or from a folder and all in it, the rights of everyone else.
    pub fn restrict(self, path: &Path) -> Result<()> {
        if self == Self::Everyone {
            return Ok(());
        }
        self.restrict_tree(path)
            .map_err(|error| file_error("set the permissions of", path, &error))
    }

    fn restrict_tree(self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if found.is_symlink() {
            return Ok(());
        }
        let withheld = if self == Self::Group(found.gid()) {
            OTHERS_BITS
        } else {
            GROUP_BITS | OTHERS_BITS
        };
        match fs::set_permissions(path, Permissions::from_mode(found.mode() & !withheld)) {
            // A file system such as FAT has no permissions to set, and `cp` works there too.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied
                ) => {}
            outcome => outcome?,
        }
        if found.is_dir() {
            for entry in path.read_dir()? {
                self.restrict_tree(&entry?.path())?;
            }
        }
        Ok(())
    }
}
