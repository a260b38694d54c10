//! Files that settings name: traces, Python files and environments.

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
    /// A file as it is named, or else beside the config file if it is only there.
    pub fn locate(&self, file: &str) -> PathBuf {
        let beside = self.config_folder.as_ref().map(|folder| folder.join(file));
        beside
            .filter(|beside| !Path::new(file).exists() && beside.exists())
            .unwrap_or_else(|| file.into())
    }

    /// The same, where `~/` stands for the home folder, which a shell does not expand after `NAME=`, nor TOML at all.
    pub fn locate_with_home(&self, path: &str) -> PathBuf {
        let home = path
            .strip_prefix("~/")
            .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        home.unwrap_or_else(|| self.locate(path))
    }

    pub fn read_text(&self, file: &str) -> Result<String> {
        read_text(&self.locate(file))
    }
}

/// The file that a command's first word stands for.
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
