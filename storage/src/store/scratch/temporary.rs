//! Files that a run needs only for a while. Each is locked for that time, so `clean` can tell
//! one that a killed run left from one that is in use.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

const PREFIX: &str = ".chunkbench-";
const RANDOM_LETTERS: usize = 6;
const SUFFIX: &str = ".tmp";
/// The empty file by which a run holds its `--work-dir`. The folder itself is locked by whoever saves a result into it.
pub const WORK_DIR_LOCK: &str = ".chunkbench-lock";
/// Where there are no locks, a temporary file is abandoned when nothing has written to it for this long.
const EXPIRY: Duration = Duration::from_mins(15);

/// A new file in a folder, to be renamed when it is whole. It is removed if it is dropped before that.
pub fn temporary_file(folder: &Path) -> io::Result<NamedTempFile> {
    loop {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(PREFIX)
            .rand_bytes(RANDOM_LETTERS)
            .suffix(SUFFIX);
        // Not the private mode of a temporary file, but what the umask gives a new one.
        let file = builder.make_in(folder, |path| File::create_new(path))?;
        // Some network file systems have no locks, and then its age decides.
        let _ = file.as_file().lock();
        // `clean` may have removed it just before it was locked.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

/// Whether a file is named and made as ours are.
pub(super) fn is_ours(path: &Path) -> bool {
    let name = path
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    let random = name
        .strip_prefix(PREFIX)
        .and_then(|rest| rest.strip_suffix(SUFFIX))
        .unwrap_or_default();
    let temporary = random.len() == RANDOM_LETTERS
        && random.bytes().all(|letter| letter.is_ascii_alphanumeric());
    (temporary || name == WORK_DIR_LOCK)
        && path
            .symlink_metadata()
            .is_ok_and(|found| found.is_file() && (temporary || found.len() == 0))
}

/// Removes one of our files, or only looks at it, and gives its size. That is `None` if it is in use.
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
