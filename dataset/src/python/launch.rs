//! Which Python to start, and with which settings.

use crate::Stop;
use crate::user_files::UserFiles;

/// A Python environment.
#[derive(Clone, Debug, PartialEq)]
pub struct Environment {
    pub name: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// An interpreter or a virtual environment's folder, or a program on PATH.
    Path(String),
    /// One that uv builds from requirements, with this version of Python if one is given.
    Requirements {
        packages: Vec<String>,
        python: Option<String>,
    },
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            name: "python3".into(),
            origin: Origin::Path("python3".into()),
        }
    }
}

/// What starting Python depends on, besides the environment.
#[derive(Clone, Default)]
pub struct LaunchSettings {
    /// Finds the interpreters and the requirements that settings name.
    pub files: UserFiles,
    /// Whether its libraries may ask a cloud's instance metadata service for credentials.
    pub instance_credentials: bool,
    /// Packages that our worker needs, which are added to an environment that we build.
    pub extra_packages: Vec<&'static str>,
    /// Stops the building of an environment.
    pub stop: Stop,
}
