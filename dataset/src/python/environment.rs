//! A Python environment, resolved to the interpreter that runs the worker.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use chunkbench_model::text::shell_word;

use super::launch::{Environment, LaunchSettings, Origin};
use super::uv::{self, Built};
use crate::{Error, Result};

/// The program that runs an environment's Python.
pub struct Interpreter {
    name: String,
    program: PathBuf,
    /// Set if uv built the environment.
    built: Option<Arc<Built>>,
    /// What the reader needs, for the advice when there is no Python at all.
    needed: Vec<&'static str>,
    variables: Vec<(&'static str, String)>,
}

impl Interpreter {
    /// Finds or builds it. `needed` are the reader's own packages.
    pub fn resolve(
        environment: &Environment,
        context: &LaunchSettings,
        needed: &[&'static str],
    ) -> Result<Self> {
        let name = environment.name.clone();
        let (program, built) = match &environment.origin {
            Origin::Path(path) => (program(path, context), None),
            Origin::Requirements { packages, python } => {
                let built = uv::build(packages, python.as_deref(), context).map_err(|error| {
                    error.within(format!(
                        "{} `{name}`",
                        chunkbench_model::record::UNBUILT_ENVIRONMENT
                    ))
                })?;
                (built.python(), Some(built))
            }
        };
        Ok(Self {
            name,
            program,
            built,
            needed: needed.into(),
            variables: variables(context),
        })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn cannot_run(&self, error: &io::Error) -> Error {
        let then = if self.needed.is_empty() {
            String::new()
        } else {
            format!(", then: {}", pip(&self.needed))
        };
        Error::invalid(format!(
            "cannot run the Python interpreter {}: {error}",
            self.program.display()
        ))
        .with_fix(format!(
            "install Python 3.9 or later, or name one with --python NAME=PATH{then}"
        ))
    }

    /// The error for packages that `user` needs and the environment lacks.
    pub fn lacks(&self, modules: &[&str], user: &str) -> Error {
        Error::invalid(format!(
            "{user} needs {}, which the environment `{}` lacks",
            modules.join(", "),
            self.name
        ))
        .with_fix(self.how_to_install(modules))
    }

    pub(crate) fn how_to_install(&self, modules: &[&str]) -> String {
        if self.built.is_some() {
            format!(
                "add {} to the requirements of `{}`",
                modules.join(", "),
                self.name
            )
        } else {
            format!(
                "{} -m {}",
                shell_word(&self.program.to_string_lossy()),
                pip(modules)
            )
        }
    }
}

fn pip(modules: &[&str]) -> String {
    format!("pip install {}", modules.join(" "))
}

/// The interpreter that a path stands for. Links stay as they are: a virtual environment is one.
fn program(path: &str, context: &LaunchSettings) -> PathBuf {
    let located = context.files.locate_with_home(path);
    let inside = located.join("bin/python");
    match (path.contains('/'), located.is_dir()) {
        (true, true) => inside,
        (true, false) => located,
        // A folder that happens to be named as the default interpreter was chosen by nobody.
        (false, _) if inside.exists() && path != Environment::default().name => inside,
        (false, _) => Path::new(path).into(),
    }
}

fn variables(context: &LaunchSettings) -> Vec<(&'static str, String)> {
    let given = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    // A proxy could not reach the gateway.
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
    if !context.instance_credentials {
        variables.push(("AWS_EC2_METADATA_DISABLED", "true".into()));
    }
    variables
}
