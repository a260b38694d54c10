//! Writes results, reports and pages: atomically, never into INPUT, and never over a file that is
//! not ours.
//!
//! INPUT is the user's dataset. An **output** is the file that `--output` names. A file is **ours**
//! if chunkbench wrote it. A **run** is what one `run` or `tune` command measured, and a **result**
//! is a JSON or CSV file of runs.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use chunkbench::{Error, Result};
use chunkbench_model::random::digest;
use chunkbench_model::record::Run;
use chunkbench_storage::host;
use chunkbench_storage::store::{lands_in, real_path, temporary_file};

use crate::results::{HEAD_BYTES, files_in, load_file, unreadable};

/// The fix for an output that must not be replaced.
pub(crate) const ANOTHER_NAME: &str = "choose another name for --output";
/// The extended attribute that marks a result as a copy that `report` made. It holds a digest of
/// the text.
const COPY_MARK: &str = "user.chunkbench.copy";

/// An error for a file that is not ours to replace.
pub(crate) fn left_alone(path: &Path, why: &str) -> Error {
    Error::invalid(format!("{} {why}, so it is left alone", path.display())).with_fix(ANOTHER_NAME)
}

/// Reads the first bytes of the file that an output would replace. Returns no bytes if the file is
/// missing or empty, or is `/dev/null`. Fails if it cannot be replaced, as a folder cannot.
pub(crate) fn head_of(path: &Path) -> Result<Vec<u8>> {
    if path.to_string_lossy().contains("://") {
        return Err(Error::invalid(format!("{} is a URL", path.display()))
            .with_fix("give a local path for --output"));
    }
    let target = real_path(path);
    let metadata = match fs::metadata(&target) {
        _ if is_discarded(path) => return Ok(Vec::new()),
        _ if target.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            return Err(
                Error::invalid(format!("{} is a folder", path.display())).with_fix(ANOTHER_NAME)
            );
        }
        // A link to a pipe, as /dev/stdout may be, names no place but still leads somewhere.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.exists() => {
            return Ok(Vec::new());
        }
        other => other
            .or_else(|_| fs::metadata(path))
            .map_err(|error| unwritable(path, &error))?,
    };
    if !metadata.is_file() {
        return Err(left_alone(path, "is not a regular file"));
    }
    if metadata.permissions().readonly() {
        return Err(left_alone(path, "is read-only"));
    }
    let mut head = Vec::new();
    let read = File::open(&target).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.map(|_| head).map_err(|error| unreadable(path, &error))
}

/// Fails unless the path is free, or holds a file whose beginning passes `is_ours`. `what` names
/// that kind of file.
pub(crate) fn check_replaceable(
    path: &Path,
    what: &str,
    is_ours: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    let head = head_of(path)?;
    if head.is_empty() || is_ours(&head) {
        Ok(())
    } else {
        Err(left_alone(path, &format!("exists and is not {what}")))
    }
}

/// Fails if the output is one of the result files that these inputs stand for.
pub(crate) fn check_not_input(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let target = real_path(output);
    let is_target = |path: &PathBuf| real_path(path) == target;
    let contains_target = |input: &PathBuf| {
        files_in(input).is_ok_and(|files| files.iter().any(is_target)) && load_file(&target).is_ok()
    };
    if inputs
        .iter()
        .any(|input| is_target(input) || contains_target(input))
    {
        return Err(
            Error::invalid(format!("{} is one of the inputs", output.display()))
                .with_fix(ANOTHER_NAME),
        );
    }
    Ok(())
}

/// Fails if the output is a dataset, or would land inside it.
pub(crate) fn check_outside(output: &Path, dataset: &Path) -> Result<()> {
    if lands_in(output, dataset) {
        let cause = format!(
            "{} is INPUT or lies inside it, and INPUT is never changed",
            output.display()
        );
        return Err(Error::invalid(cause).with_fix("give an --output outside it"));
    }
    Ok(())
}

/// Fails if the output would land inside a Zarr folder that one of these runs measured.
pub(crate) fn check_outside_measured<'a>(
    output: &Path,
    runs: impl IntoIterator<Item = &'a Run>,
) -> Result<()> {
    let target = real_path(output);
    let is_zarr = |folder: &&Path| {
        ["zarr.json", ".zgroup", ".zarray"]
            .iter()
            .any(|name| folder.join(name).is_file())
    };
    let datasets: Vec<&Path> = target.ancestors().filter(is_zarr).collect();
    for input in runs
        .into_iter()
        .map(|run| Path::new(&run.data.input))
        .filter(|input| *input != Path::new(""))
    {
        // The run may have been started in another folder, so an equal name is enough.
        let was_measured = |dataset: &&&Path| {
            dataset.file_name() == input.file_name() || **dataset == real_path(input)
        };
        datasets
            .iter()
            .filter(was_measured)
            .try_for_each(|dataset| check_outside(output, dataset))?;
    }
    Ok(())
}

/// Fails unless a file can be made at this path. It leaves nothing behind.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    if is_discarded(path) {
        return Ok(());
    }
    let folder = folder_of(path);
    let existing = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(&folder);
    temporary_file(existing)
        .map(drop)
        .map_err(|error| unwritable(path, &error))
}

/// Whether an output goes to `/dev/null`.
pub(crate) fn is_discarded(path: &Path) -> bool {
    real_path(path) == Path::new("/dev/null")
}

/// The folder in which a file at this path really lies.
pub(crate) fn folder_of(path: &Path) -> PathBuf {
    let mut folder = real_path(path);
    folder.pop();
    folder
}

/// Writes a file atomically: after a full disk, a kill or a power cut, it is whole or as it was.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |file| file.write_all(bytes))
}

/// Writes a file atomically, as [`write`] does, from a function that fills it piece by piece.
pub(crate) fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    if is_discarded(path) {
        return Ok(());
    }
    let target = real_path(path);
    let folder = folder_of(path);
    let attempt = || {
        fs::create_dir_all(&folder)?;
        let file = temporary_file(&folder)?;
        if let Ok(earlier) = fs::metadata(&target) {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        let mut buffered = io::BufWriter::with_capacity(1 << 16, file.as_file());
        fill(&mut buffered)?;
        buffered.into_inner()?;
        file.as_file().sync_all()?;
        file.persist(&target)?;
        // Not every file system can sync a folder, and the file is in place either way.
        let _ = File::open(&folder).and_then(|folder| folder.sync_all());
        Ok(())
    };
    attempt().map_err(|error: io::Error| unwritable(path, &error))
}

/// Writes a result that `report` converted from others, and marks it as a copy, which may be
/// replaced later. The mark is an extended attribute, since the text looks like any result's. On a
/// file system without such attributes, the file stays unmarked.
pub(crate) fn write_copy(path: &Path, text: &str) -> Result<()> {
    write(path, text.as_bytes())?;
    host::set_number_attribute(&real_path(path), COPY_MARK, digest(text));
    Ok(())
}

/// Whether a file that holds these bytes is still the one that [`write_copy`] wrote.
pub(crate) fn is_copy(path: &Path, bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| host::number_attribute(&real_path(path), COPY_MARK) == Some(digest(text)))
}

/// The error for a file that cannot be written.
fn unwritable(path: &Path, error: &io::Error) -> Error {
    let is_disk_full = matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    );
    Error::invalid(format!("cannot write {}: {error}", path.display())).with_fix(if is_disk_full {
        "free some space, or put --output on another disk"
    } else {
        "put --output in a folder that you can write to"
    })
}
