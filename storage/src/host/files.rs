//! File operations that need Unix: identity, extended attributes, open descriptors and modes. The
//! error for a failed file operation is built here too.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind};

/// Reading and writing at an offset, so that threads can share one open file.
pub use std::os::unix::fs::FileExt as PositionedIo;

/// Identifies a file or a folder among all that exist now, whatever path leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    /// The number of its file system.
    pub device: u64,
    /// Its number in that file system. A new file may get the number of one that was removed.
    pub inode: u64,
}

impl FileId {
    /// Returns the identity of the file that has this metadata.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    /// Returns the identity of what is at a path, if anything is. Links are followed.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

/// Returns whether two paths, which need not exist yet, are known to be on one file system.
pub fn is_on_same_disk(first: &Path, second: &Path) -> bool {
    let device = |path: &Path| {
        path.ancestors()
            .chain([Path::new(".")])
            .find_map(FileId::at)
            .map(|id| id.device)
    };
    device(first).is_some() && device(first) == device(second)
}

/// Returns a text that changes whenever a file does, even if a program puts its modification time
/// back.
pub fn file_version(metadata: &Metadata) -> String {
    let times = [
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ];
    format!("{} {} {times:?}", metadata.len(), metadata.ino())
}

/// Returns whether an open file has been removed from every folder.
pub(crate) fn is_unlinked(metadata: &Metadata) -> bool {
    metadata.nlink() == 0
}

/// Opens a file for reading. If it turns out to be a pipe, this does not wait for a writer.
pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

/// Creates a folder that only its owner can enter. Missing folders above it get the usual mode.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::DirBuilder::new().mode(0o700).create(path)
}

/// Returns a file name or an argument from its bytes, which need not be UTF-8.
pub fn os_string(bytes: Vec<u8>) -> OsString {
    OsString::from_vec(bytes)
}

/// Stores a number in one of a file's extended attributes. It does nothing on a file system that
/// has none.
pub fn set_number_attribute(path: &Path, name: &str, number: u64) {
    let _ = rustix::fs::setxattr(
        path,
        name,
        &number.to_le_bytes(),
        rustix::fs::XattrFlags::empty(),
    );
}

/// Reads the number that is stored in a file's extended attribute `name`. Returns `None` if the
/// file has no such attribute.
pub fn number_attribute(path: &Path, name: &str) -> Option<u64> {
    let mut bytes = [0; 8];
    rustix::fs::getxattr(path, name, &mut bytes).ok()?;
    Some(u64::from_le_bytes(bytes))
}

/// Returns the inodes of the files that our standard output and standard error are sent to. On Linux,
/// those include the files of a process that reads them from a pipe, such as `tee`.
pub fn output_inodes() -> Vec<u64> {
    let streams = [
        rustix::fs::fstat(io::stdout()),
        rustix::fs::fstat(io::stderr()),
    ];
    let mut inodes: Vec<u64> = (streams.iter().flatten())
        .map(|stream| stream.st_ino)
        .collect();
    let pipes: Vec<String> = (inodes.iter())
        .map(|inode| format!("pipe:[{inode}]"))
        .collect();
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for process in entries(Path::new("/proc")) {
        let descriptors = process.path().join("fd");
        let input = fs::read_link(descriptors.join("0")).unwrap_or_default();
        if pipes.iter().any(|pipe| input == Path::new(pipe)) {
            let files = entries(&descriptors).filter_map(|entry| entry.path().metadata().ok());
            inodes.extend(files.map(|file| file.ino()));
        }
    }
    inodes
}

/// Lists the regular files that this process has open, to find those that the shell opened for it,
/// as with `3>>log`. A program that we start inherits those.
pub fn inherited_files() -> impl Iterator<Item = PathBuf> {
    let descriptors = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    descriptors
        .filter_map(|descriptor| fs::read_link(descriptor.path()).ok())
        .filter(|path| path.is_file())
}

/// Returns whether a path is under `/proc` or `/dev`, which hold no user's files. `/dev/shm` does
/// hold some.
pub fn is_device(path: &Path) -> bool {
    path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}

/// Builds the error "cannot VERB PATH: CAUSE", with the usual fix for that cause.
pub fn file_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    let fix = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "free some space, or write to a larger disk"
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            "check its permissions, or choose another place"
        }
        _ => "check the path",
    };
    Error::new(
        ErrorKind::Store,
        format!("cannot {verb} {}: {error}", path.display()),
    )
    .with_fix(fix)
}
