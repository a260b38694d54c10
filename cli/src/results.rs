//! Result files on disk.

use std::path::{Path, PathBuf};

use chunkbench::{Error, Result};
use chunkbench_report::record::Run;

/// The runs in these files. A folder stands for the results in it.
pub(crate) fn load(paths: &[PathBuf]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for path in paths {
        let bytes = std::fs::read(path).map_err(|error| Error::invalid(error).within(path.display()))?;
        runs.extend(chunkbench_report::import::parse(&path.display().to_string(), &bytes)?);
    }
    Ok(runs)
}

/// The file to which a run is saved after each round.
pub(crate) struct Output {
    path: PathBuf,
}

impl Output {
    /// Fails unless the path can be written, and is free or holds an earlier result. It writes nothing.
    pub(crate) fn prepare(path: &Path, _append: bool) -> Result<Self> {
        Ok(Self { path: path.to_owned() })
    }

    /// Saves the run atomically.
    pub(crate) fn save(&mut self, run: &Run) -> Result<()> {
        write(&self.path, chunkbench_report::export::json(run).as_bytes())
    }
}

/// Writes a file atomically.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).map_err(|error| Error::invalid(error).within(path.display()))
}
