//! Temporary files, which are locked while they are in use. The command `chunkbench clean` can thus
//! tell which ones a killed process left behind.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

/// The start of a temporary file's name.
const PREFIX: &str = ".chunkbench-";
/// The number of random letters and digits in the middle of the name.
const RANDOM_LETTERS: usize = 6;
/// The end of the name.
const SUFFIX: &str = ".tmp";
/// The name of the empty file that a run locks to hold its `--work-dir`. The run cannot lock the
/// folder itself, since saving a result takes that lock.
pub const WORK_DIR_LOCK: &str = ".chunkbench-lock";
/// Where there are no locks, a temporary file is abandoned when nothing has written to it for this
/// long.
const EXPIRY: Duration = Duration::from_mins(15);

/// Creates a locked file in a folder, to be renamed when it is whole. It is removed if it is
/// dropped before that.
pub fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(PREFIX)
            .rand_bytes(RANDOM_LETTERS)
            .suffix(SUFFIX);
        // The file gets the mode that the umask gives, and not the private mode of a temporary
        // file.
        let file = builder.make_in(folder, |path| File::create_new(path))?;
        // Some network file systems have no locks, and then its age decides.
        let _ = file.as_file().lock();
        // `clean` may have removed it just before it was locked.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

/// Returns whether a path is one of our temporary files or the empty lock file, by its name and its
/// kind.
pub(super) fn is_ours(path: &Path) -> bool {
    let name = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    let random = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.strip_suffix(SUFFIX))
        .unwrap_or_default();
    let is_temporary = random.len() == RANDOM_LETTERS
        && random.bytes().all(|letter| letter.is_ascii_alphanumeric());
    if !is_temporary && name != WORK_DIR_LOCK {
        return false;
    }
    let Ok(found) = path.symlink_metadata() else {
        return false;
    };
    found.is_file() && (is_temporary || found.len() == 0)
}

/// Removes one of our files unless it is in use, and returns its size. `None` if it is in use. With
/// `dry_run`, nothing is removed.
pub(super) fn remove_if_abandoned(path: &Path, dry_run: bool) -> io::Result<Option<u64>> {
    let file = File::open(path)?;
    let found = file.metadata()?;
    let abandoned = match file.try_lock_shared() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => found.modified()?.elapsed().is_ok_and(|age| age > EXPIRY),
    };
    if abandoned && !dry_run {
        fs::remove_file(path)?;
    }
    Ok(abandoned.then_some(found.len()))
}
