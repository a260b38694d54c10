//! Which Python to start, and with which settings.

use crate::Stop;
use crate::user_files::UserFiles;

/// A Python environment, as `--python` or a config file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Environment {
    /// The name by which results and messages call the environment.
    pub name: String,
    /// Where the environment comes from.
    pub origin: EnvironmentSource,
}

/// Where a Python environment comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum EnvironmentSource {
    /// An interpreter or a virtual environment's folder, or a program on PATH.
    Path(String),
    /// An environment that the package installer uv builds for us.
    Requirements {
        /// The requirements, as `pip install` takes them.
        packages: Vec<String>,
        /// The version of Python, if one is given.
        python: Option<String>,
    },
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            name: "python3".into(),
            origin: EnvironmentSource::Path("python3".into()),
        }
    }
}

/// The settings for starting Python, besides the environment.
#[derive(Clone, Default)]
pub struct LaunchSettings {
    /// Finds the interpreters and the requirements that settings name.
    pub files: UserFiles,
    /// Whether Python's libraries may ask a cloud's instance metadata service for credentials.
    pub instance_credentials: bool,
    /// Packages that our own Python scripts need. They are added to an environment that uv builds.
    pub extra_packages: Vec<&'static str>,
    /// Stops the building of an environment.
    pub stop: Stop,
}
