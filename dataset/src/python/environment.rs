//! Finding the interpreter of a Python environment, and wording the errors that say how to install
//! what it lacks.
//!
//! An environment is either a Python that the user has installed, or one that the package installer
//! uv builds for us from a list of requirements.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use chunkbench_model::text::shell_word;

use super::launch::{Environment, EnvironmentSource, LaunchSettings};
use super::uv;
use crate::{Error, Result};

/// The Python program of an environment, ready to be started.
pub struct Interpreter {
    /// The environment's name, for messages.
    name: String,
    program: PathBuf,
    /// The interpreter's path, if uv built the environment. As long as this is held, we do not
    /// reinstall the environment's packages.
    built: Option<Arc<PathBuf>>,
    /// The packages that the caller needs. If there is no Python at all, the error says to install
    /// them too.
    needed: Vec<&'static str>,
    /// The environment variables to set for the process.
    variables: Vec<(&'static str, String)>,
}

impl Interpreter {
    /// Finds an environment's interpreter, or has uv build the environment. `needed` are the
    /// packages that the caller will import.
    pub fn resolve(
        environment: &Environment,
        settings: &LaunchSettings,
        needed: &[&'static str],
    ) -> Result<Self> {
        let name = environment.name.clone();
        let (program, built) = match &environment.origin {
            EnvironmentSource::Path(path) => (find_interpreter(path, settings), None),
            EnvironmentSource::Requirements { packages, python } => {
                let built = uv::build(packages, python.as_deref(), settings).map_err(|error| {
                    error.within(format!(
                        "{} `{name}`",
                        chunkbench_model::record::UNBUILT_ENVIRONMENT
                    ))
                })?;
                (built.to_path_buf(), Some(built))
            }
        };
        Ok(Self {
            name,
            program,
            built,
            needed: needed.into(),
            variables: environment_variables(settings),
        })
    }

    /// Returns a command that starts the interpreter, with no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Returns the error for an interpreter that could not be started.
    pub fn cannot_run(&self, error: &io::Error) -> Error {
        let then = if self.needed.is_empty() {
            String::new()
        } else {
            format!(", then: pip install {}", self.needed.join(" "))
        };
        Error::invalid(format!(
            "cannot run the Python interpreter {}: {error}",
            self.program.display()
        ))
        .with_fix(format!(
            "install Python 3.9 or later, or name one with --python NAME=PATH{then}"
        ))
    }

    /// Returns the error for modules that the environment lacks. `needed_by` names what needs them,
    /// such as a reader.
    pub fn lacks(&self, modules: &[&str], needed_by: &str) -> Error {
        Error::invalid(format!(
            "{needed_by} needs {}, which the environment `{}` lacks",
            modules.join(", "),
            self.name
        ))
        .with_fix(self.how_to_install(modules))
    }

    /// Tells the user how to get missing modules: by a `pip` command, or by a change to the
    /// requirements if uv built the environment.
    pub(crate) fn how_to_install(&self, modules: &[&str]) -> String {
        if self.built.is_some() {
            format!(
                "add {} to the requirements of `{}`",
                modules.join(", "),
                self.name
            )
        } else {
            format!(
                "{} -m pip install {}",
                shell_word(&self.program.to_string_lossy()),
                modules.join(" ")
            )
        }
    }
}

/// Finds the interpreter that a path stands for. The path may be a program, a virtual environment's
/// folder, or a name on `PATH`. Symbolic links are not resolved, since a virtual environment's
/// Python is one.
fn find_interpreter(path: &str, settings: &LaunchSettings) -> PathBuf {
    let located = settings.files.locate_with_home(path);
    let inside = located.join("bin/python");
    if path.contains('/') {
        return if located.is_dir() { inside } else { located };
    }
    // A bare name may be a virtual environment's folder. The default name `python3` never is, since
    // the user did not choose it.
    if inside.exists() && path != Environment::default().name {
        return inside;
    }
    Path::new(path).into()
}

/// Returns the environment variables that a Python process gets, beside those that it inherits.
fn environment_variables(settings: &LaunchSettings) -> Vec<(&'static str, String)> {
    let given = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    // Python reads some datasets from our own HTTP server on 127.0.0.1, which a proxy could not
    // reach. So that address is added to the hosts that are reached directly.
    let direct = given("no_proxy").or_else(|| given("NO_PROXY"));
    let direct = match direct {
        Some(all) if all == "*" => all,
        Some(hosts) => format!("{hosts},127.0.0.1"),
        None => "127.0.0.1".into(),
    };
    let mut variables = vec![
        ("no_proxy", direct.clone()),
        ("NO_PROXY", direct),
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    // The order of a set depends on this seed. With a random one, the same code can be steadily
    // slower in one process than in another.
    if given("PYTHONHASHSEED").is_none() {
        variables.push(("PYTHONHASHSEED", "0".into()));
    }
    if !settings.instance_credentials {
        variables.push(("AWS_EC2_METADATA_DISABLED", "true".into()));
    }
    variables
}
