//! Reads result files from disk.
//!
//! A **run** is what one `run` or `tune` command measured, and a **result** is a JSON or CSV file
//! of runs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use chunkbench::{Error, Result};
use chunkbench_model::record::Run;
use chunkbench_report::import;

use crate::terminal;

/// How much of a file is read to see what kind it is.
pub(crate) const HEAD_BYTES: u64 = 1 << 16;

/// The runs in these files. A folder stands for the results in it, oldest first, and a damaged
/// file there is named and skipped. A run that several files hold counts once.
pub(crate) fn load(paths: &[PathBuf]) -> Result<Vec<Run>> {
    Ok(load_each(paths)?.into_iter().flatten().collect())
}

/// The runs of each path, found as in [`load`].
pub(crate) fn load_each(paths: &[PathBuf]) -> Result<Vec<Vec<Run>>> {
    let each = paths.iter().map(|path| {
        if path.is_dir() {
            load_folder(path)
        } else {
            load_file(path)
        }
    });
    let mut each = each.collect::<Result<Vec<_>>>()?;
    let mut should_keep = import::counted(each.iter().flatten()).into_iter();
    for runs in &mut each {
        runs.retain(|_| should_keep.next() == Some(true));
    }
    Ok(each)
}

/// The runs in one result file.
pub(crate) fn load_file(path: &Path) -> Result<Vec<Run>> {
    import::parse(&path.display().to_string(), &read_result(path)?)
}

fn load_folder(folder: &Path) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for path in files_in(folder).map_err(|error| unreadable(folder, &error))? {
        match load_file(&path) {
            Ok(found) => runs.extend(found),
            Err(error) => terminal::warning(&format!("skipped {}", error.cause())),
        }
    }
    if runs.is_empty() {
        return Err(
            Error::invalid(format!("the folder {} holds no result", folder.display()))
                .with_fix("give a folder with the .json or .csv files that `chunkbench run` wrote"),
        );
    }
    runs.sort_by(|a, b| a.started_at.cmp(&b.started_at));
    Ok(runs)
}

/// The files in a folder that may be results. JSON comes first, since it holds more than its CSV.
pub(crate) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    let hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    paths.retain(|path| {
        (has_extension(path, "json") || has_extension(path, "csv"))
            && !hidden(path)
            && path.is_file()
    });
    paths.sort_by_key(|path| (has_extension(path, "csv"), path.clone()));
    Ok(paths)
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The error for a file that cannot be read.
pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
    let is_url = path.to_string_lossy().contains("://");
    Error::invalid(format!("{}: cannot read it: {error}", path.display())).with_fix(if is_url {
        "download it, and give the file's path"
    } else {
        "check the path"
    })
}

/// Reads a file, but only its beginning if that already shows it to be no result.
pub(crate) fn read_result(path: &Path) -> Result<Vec<u8>> {
    let read_error = |error: io::Error| unreadable(path, &error);
    let mut file = File::open(path).map_err(read_error)?;
    let mut bytes = Vec::new();
    (&mut file)
        .take(HEAD_BYTES)
        .read_to_end(&mut bytes)
        .map_err(read_error)?;
    if chunkbench_model::text::decode(&bytes).is_ok() {
        import::check_size(file.metadata().map_err(read_error)?.len())
            .map_err(|error| error.within(path.display()))?;
        file.take(import::MAX_BYTES)
            .read_to_end(&mut bytes)
            .map_err(read_error)?;
    }
    Ok(bytes)
}
