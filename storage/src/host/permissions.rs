//! Keeps a rewritten dataset as private as its original. It finds out who may read the input's
//! files, and takes away everyone else's rights to the output.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::file_error;
use crate::Result;

/// The bits of a file's mode that give rights to its group.
const GROUP_BITS: u32 = 0o070;
/// The bits of a file's mode that give rights to all other users.
const OTHERS_BITS: u32 = 0o007;

/// The users, besides the owner, who may read all of the input's files that were checked so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Every user.
    Everyone,
    /// The members of the group with this ID.
    Group(u32),
    /// Nobody but the owner.
    OwnerOnly,
}

impl Audience {
    /// Narrows these users to those who may also read one more file, or enter one more folder.
    /// `metadata` is that file's or folder's.
    #[must_use]
    pub fn narrowed_by(self, metadata: &Metadata) -> Self {
        // Entering a folder takes the execute bit, and reading a file the read bit.
        let needed = if metadata.is_dir() { 0o1 } else { 0o4 };
        let group_may = (metadata.mode() >> 3) & needed != 0;
        let others_may = metadata.mode() & needed != 0;
        if group_may && others_may {
            return self;
        }
        match self {
            Self::Everyone if group_may => Self::Group(metadata.gid()),
            Self::Group(group) if group_may && group == metadata.gid() => self,
            _ => Self::OwnerOnly,
        }
    }

    /// Takes away the rights of all other users to a file, or to a folder and all that is in it.
    pub fn restrict(self, path: &Path) -> Result<()> {
        if self == Self::Everyone {
            return Ok(());
        }
        self.restrict_tree(path)
            .map_err(|error| file_error("set the permissions of", path, &error))
    }

    /// Restricts a path and everything under it, without following links.
    fn restrict_tree(self, path: &Path) -> io::Result<()> {
        let metadata = path.symlink_metadata()?;
        if metadata.is_symlink() {
            return Ok(());
        }
        let withheld = if self == Self::Group(metadata.gid()) {
            OTHERS_BITS
        } else {
            GROUP_BITS | OTHERS_BITS
        };
        let restricted = Permissions::from_mode(metadata.mode() & !withheld);
        let outcome = fs::set_permissions(path, restricted);
        match outcome {
            // A file system such as FAT has no permissions to set, and `cp` works there too.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied
                ) => {}
            outcome => outcome?,
        }
        if metadata.is_dir() {
            for entry in path.read_dir()? {
                self.restrict_tree(&entry?.path())?;
            }
        }
        Ok(())
    }
}
