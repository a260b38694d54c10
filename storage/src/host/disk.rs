//! The last steps of writing a dataset to a disk: flushing it, and renaming it into place without
//! replacing anything.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::file_error;
use crate::Result;

/// Flushes a file, or a folder with all that is in it, and waits until the disk holds the data.
pub fn sync(path: &Path) -> Result<()> {
    let synced = if path.is_dir() {
        sync_folder(path)
    } else {
        File::open(path).and_then(|file| file.sync_all())
    };
    synced.map_err(|error| file_error("write", path, &error))
}

/// Has the disk begin to store a file's new data, without waiting, so that a later [`sync`] is
/// quick. Only Linux can do that.
pub(crate) fn begin_syncing(file: &File) {
    // SAFETY: the descriptor is open. A failure shows in the later sync.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "sync_file_range has no safe wrapper")]
    unsafe {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        libc::sync_file_range(descriptor, 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Flushes the folder's whole file system, which is far quicker than a call for each of many files.
#[cfg(target_os = "linux")]
fn sync_folder(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

/// Flushes each file and folder in turn, since only Linux has `syncfs`.
#[cfg(not(target_os = "linux"))]
fn sync_folder(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            sync_folder(&path)?;
        } else {
            File::open(&path)?.sync_all()?;
        }
    }
    File::open(folder)?.sync_all()
}

/// Returns a text by which a file or a folder can be recognised later. Another that takes its name
/// gives a different text, even if it reuses the inode. Returns `None` if nothing is at the path.
pub fn identity(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    Some(format!(
        "{} {} {}",
        metadata.ino(),
        metadata.mtime(),
        metadata.mtime_nsec()
    ))
}

/// Renames a file or a folder. It fails if something already has the new name.
pub fn publish(from: &Path, to: &Path) -> Result<()> {
    let renamed = match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and Lustre lack the flag `NOREPLACE`.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => rename_without_the_flag(from, to),
        renamed => renamed.map_err(io::Error::from),
    };
    renamed.map_err(|error| file_error("create", to, &error))?;
    // Not every file system can sync a folder, and the dataset is in place either way.
    let _ = File::open(to.parent().unwrap_or(to)).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Renames without replacing, on a file system that cannot promise that. A new hard link never
/// replaces anything, and a renamed folder replaces only an empty folder.
fn rename_without_the_flag(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        let linked = fs::hard_link(from, to);
        if linked.is_ok() {
            return fs::remove_file(from);
        }
    }
    if to.symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    fs::rename(from, to)
}
