//! Writes results, reports and pages, atomically and never over a file that is not ours.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use chunkbench::{Error, Result};
use chunkbench_model::record::Run;
use chunkbench_report::{export, import};

use crate::results::{files_in, has_extension, load_file, read_result, unreadable};

const ANOTHER_NAME: &str = "choose another name for --output";

/// The file to which a run is saved after each round.
pub(crate) struct Output {
    path: PathBuf,
    /// The file as we last saw it, so that it is parsed again only if another run has saved to it.
    seen: Vec<u8>,
    /// The runs that stay in the file beside ours.
    kept: Vec<Run>,
    /// The earlier result, which our first save replaces. A run that has gone on since then stays.
    replaced: Vec<Run>,
}

impl Output {
    /// Fails unless the path can be written, and is free or holds an earlier result. It writes nothing.
    pub(crate) fn prepare(path: &Path, append: bool) -> Result<Self> {
        let seen = earlier_result(path)?;
        let runs = if seen.is_empty() { Ok(Vec::new()) } else { import::parse(&path.display().to_string(), &seen) };
        let (kept, replaced) = if append { (runs?, Vec::new()) } else { (Vec::new(), runs.unwrap_or_default()) };
        if let Some(column) = import::unknown_columns(&seen).first() {
            let cause =
                format!("{} has a column of your own, `{column}`, which saving to it would lose", path.display());
            return Err(Error::invalid(cause).with_fix(ANOTHER_NAME));
        }
        if !is_discarded(path) {
            let target = resolve(path);
            let folder = folder_of(&target).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
            tempfile::tempfile_in(folder).map_err(|error| unwritable(path, &error))?;
        }
        Ok(Self { path: path.to_owned(), seen, kept, replaced })
    }

    /// Saves the run atomically, beside any that another process has saved there meanwhile.
    pub(crate) fn save(&mut self, run: &Run) -> Result<()> {
        let _turn = lock(folder_of(&resolve(&self.path)));
        let found = earlier_result(&self.path)?;
        if found != self.seen && !found.is_empty() {
            self.kept = import::parse(&self.path.display().to_string(), &found)?;
            self.kept.retain(|other| other.run_id != run.run_id && !self.replaced.contains(other));
        }
        let runs = self.kept.iter().chain([run]);
        let text = if has_extension(&self.path, "csv") { export::csv(runs) } else { export::json_all(runs) };
        write(&self.path, text.as_bytes())?;
        self.seen = text.into_bytes();
        self.replaced.clear();
        Ok(())
    }
}

/// The bytes of the result at this path, or none if the path is free.
fn earlier_result(path: &Path) -> Result<Vec<u8>> {
    let exists = check_replaceable(path, "a chunkbench result", |head| import::kind(head).is_some())?;
    if exists { read_result(path) } else { Ok(Vec::new()) }
}

/// Makes other runs wait to save into this folder. Locking the folder leaves no lock file behind.
/// Where the file system has no locks, a run that was overwritten returns with its next save.
fn lock(folder: &Path) -> Option<File> {
    fs::create_dir_all(folder).ok()?;
    let folder = File::open(folder).ok()?;
    // Another program may hold the folder for good, as `flock . COMMAND` does.
    for _ in 0..1000 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(5)),
            _ => break,
        }
    }
    Some(folder)
}

/// Fails unless the path is free, or holds a file whose beginning passes `is_ours`. `what` names
/// that kind of file. It returns whether there is something to replace.
pub(crate) fn check_replaceable(path: &Path, what: &str, is_ours: impl Fn(&[u8]) -> bool) -> Result<bool> {
    let refuse = |why: &str| Err(Error::invalid(format!("{} {why}", path.display())).with_fix(ANOTHER_NAME));
    let metadata = match fs::metadata(path) {
        _ if is_discarded(path) => return Ok(false),
        _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => return refuse("is a folder"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        other => other.map_err(|error| unwritable(path, &error))?,
    };
    if !metadata.is_file() {
        return refuse("is not a regular file");
    }
    let mut head = Vec::new();
    File::open(path)
        .and_then(|file| file.take(import::HEAD_BYTES).read_to_end(&mut head))
        .map_err(|error| unreadable(path, &error))?;
    if !head.is_empty() && !is_ours(&head) {
        return refuse(&format!("exists and is not {what}, so it is left alone"));
    }
    if metadata.permissions().readonly() {
        return refuse("is read-only");
    }
    Ok(!head.is_empty())
}

/// Fails if the output is one of the files that these inputs stand for.
pub(crate) fn check_not_input(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let Ok(target) = output.canonicalize() else { return Ok(()) };
    let is_target = |path: &PathBuf| path.canonicalize().is_ok_and(|path| path == target);
    let holds_it =
        |input: &PathBuf| files_in(input).is_ok_and(|files| files.iter().any(is_target)) && load_file(output).is_ok();
    if inputs.iter().any(|input| is_target(input) || holds_it(input)) {
        return Err(Error::invalid(format!("{} is one of the inputs", output.display())).with_fix(ANOTHER_NAME));
    }
    Ok(())
}

fn is_discarded(path: &Path) -> bool {
    path == Path::new("/dev/null")
}

/// The file behind any symbolic links, which is the one to replace.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a file atomically: after a full disk, a kill or a power cut, it is whole or as it was.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if is_discarded(path) {
        return Ok(());
    }
    let target = resolve(path);
    let folder = folder_of(&target);
    let attempt = || {
        fs::create_dir_all(folder)?;
        // Not the private mode of a temporary file, but what the umask gives a new one.
        let mut file = tempfile::Builder::new()
            .prefix(".chunkbench-")
            .suffix(".tmp")
            .make_in(folder, |path| File::create_new(path))?;
        if let Ok(earlier) = fs::metadata(&target) {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&target)?;
        // Not every file system can sync a folder, and the file is in place either way.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    };
    attempt().map_err(|error: io::Error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    Error::invalid(format!("cannot write {}: {error}", path.display())).with_fix(if full {
        "free some space, or put --output on another disk"
    } else {
        "put --output in a folder that you can write to"
    })
}

#[cfg(test)]
mod tests;
