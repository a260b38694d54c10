//! Finding and reading the files that flags and config files name. Those are Python files, Python
//! environments, and traces, which are text files that list a program's reads.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The size of the largest config file or trace.
const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Finds the files that settings name.
#[derive(Clone, Debug, Default)]
pub struct UserFiles {
    /// The folder of the config file, if there is one.
    pub config_folder: Option<PathBuf>,
}

impl UserFiles {
    /// Finds a file, and returns its path. A relative path is looked up in the working folder
    /// first, and then beside the config file. If it is in neither, it is returned as it is.
    pub fn locate(&self, file: &str) -> PathBuf {
        if let Some(folder) = &self.config_folder
            && !Path::new(file).exists()
        {
            let beside = folder.join(file);
            if beside.exists() {
                return beside;
            }
        }
        file.into()
    }

    /// Finds a file as [`Self::locate`] does, but reads `~/` as the home folder. We must expand
    /// that ourselves, since a shell leaves it in `--python NAME=~/env`, and so does a config file.
    pub fn locate_with_home(&self, path: &str) -> PathBuf {
        if let Some(rest) = path.strip_prefix("~/")
            && let Some(home) = std::env::home_dir()
        {
            return home.join(rest);
        }
        self.locate(path)
    }

    /// Finds a text file with [`Self::locate`], and reads it.
    pub fn read_text(&self, file: &str) -> Result<String> {
        read_text(&self.locate(file))
    }
}

/// Finds the file that a shell would run for a program's name. That is the path itself if it has a
/// folder, or else the first match on `PATH`.
pub fn find_program(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.to_owned());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// Reads a config file or a trace.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            Error::invalid(format!("cannot read {}: {error}", path.display()))
                .with_fix("check the path")
        })?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(
            Error::invalid(format!("{} is larger than 64 MiB", path.display()))
                .with_fix("use a shorter file"),
        );
    }
    chunkbench_model::text::decode(&bytes).map_err(|error| error.within(path.display()))
}
