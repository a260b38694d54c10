//! Building a Python environment from its requirements with uv, the package installer. Environments
//! are kept in the user's cache folder between runs.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::Duration;

use chunkbench_model::random::digest;
use parking_lot::Mutex;

use super::launch::LaunchSettings;
use super::scrub::presentable;
use crate::{Error, Result, Stop};

/// How often we check for Ctrl-C while we wait for uv or for a lock.
const POLL: Duration = Duration::from_millis(20);
/// The file that marks an environment as complete. It holds the hash of the requirements.
const STAMP: &str = "chunkbench-requirements.txt";

/// The interpreters of the environments that this process is using. Packages are not reinstalled in
/// those, since a running Python may be importing them.
static IN_USE: Mutex<Vec<Weak<PathBuf>>> = Mutex::new(Vec::new());

/// One package to install.
#[derive(Debug, PartialEq)]
struct Requirement {
    /// The requirement as uv takes it, with any path made absolute.
    text: String,
    /// Whether the code behind the requirement can change while its text stays the same. That is so
    /// for a path, and for a URL that names no git commit.
    can_change: bool,
}

impl Requirement {
    /// Reads a requirement: a name with a version, a URL, a path, or `NAME @ PATH`.
    fn parse(text: &str, settings: &LaunchSettings) -> Result<Self> {
        // A path is installed afresh for each run, so an editable install would add nothing.
        let text = text.trim().strip_prefix("-e ").unwrap_or(text).trim();
        if text.is_empty() || text.starts_with('-') {
            return Err(Error::invalid(format!("`{text}` is not a requirement"))
                .with_fix("give a package such as zarr==2.18.*, a git+https:// URL, or a path"));
        }
        if text.contains("://") {
            let commit = text
                .split('#')
                .next()
                .and_then(|url| url.rsplit_once('@'))
                .map(|(_, commit)| commit);
            let pinned = commit.is_some_and(|hash| {
                hash.len() == 40 && hash.chars().all(|c| c.is_ascii_hexdigit())
            });
            return Ok(Self {
                text: text.into(),
                can_change: !pinned,
            });
        }
        let is_name = |name: &str| !name.contains('/') && !name.starts_with('.');
        let is_archive = [".whl", ".tar.gz"]
            .iter()
            .any(|ending| text.ends_with(ending));
        let (name, path) = match text.split_once('@').filter(|(name, _)| is_name(name)) {
            Some((name, path)) => (format!("{} @ ", name.trim()), path.trim()),
            None if is_name(text) && !is_archive => {
                return Ok(Self {
                    text: text.into(),
                    can_change: false,
                });
            }
            None => (String::new(), text),
        };
        // Extras follow the path, as in `.[test]`.
        let (path, extras) = match path.rfind('[') {
            Some(start) if path.ends_with(']') => path.split_at(start),
            _ => (path, ""),
        };
        let path = settings
            .files
            .locate_with_home(path)
            .canonicalize()
            .map_err(|error| {
                Error::invalid(format!("cannot use the requirement `{text}`: {error}"))
                    .with_fix("check the path")
            })?;
        Ok(Self {
            text: format!("{name}{}{extras}", path.display()),
            can_change: true,
        })
    }
}

/// Builds or reuses the environment with these requirements, and returns the path of its
/// interpreter. Requirements that can change are installed again. The environment counts as in use
/// while the path is held.
pub(super) fn build(
    packages: &[String],
    python: Option<&str>,
    settings: &LaunchSettings,
) -> Result<Arc<PathBuf>> {
    let texts = packages
        .iter()
        .map(String::as_str)
        .chain(settings.extra_packages.iter().copied());
    let requirements = texts
        .map(|text| Requirement::parse(text, settings))
        .collect::<Result<Vec<_>>>()?;
    let all: Vec<&str> = requirements
        .iter()
        .map(|requirement| requirement.text.as_str())
        .collect();
    let changing: Vec<&str> = requirements
        .iter()
        .filter(|requirement| requirement.can_change)
        .map(|requirement| requirement.text.as_str())
        .collect();
    // Only a hash of the requirements is stored, since a URL may hold a token.
    let requirements_hash = format!("{:016x}", digest(&format!("{python:?} {all:?}")));
    let cache = cache_folder()?;
    let folder = cache.join(&requirements_hash);
    let interpreter = folder.join("bin/python");

    let mut in_use = IN_USE.lock();
    in_use.retain(|other| other.strong_count() > 0);
    if let Some(same) = in_use
        .iter()
        .filter_map(Weak::upgrade)
        .find(|other| **other == interpreter)
    {
        return Ok(same);
    }
    let unwritable = |error: io::Error| {
        Error::invalid(format!("cannot write to {}: {error}", cache.display()))
            .with_fix("set XDG_CACHE_HOME to a folder that can be written")
    };
    // The lock keeps other chunkbench processes from building the same environment.
    fs::create_dir_all(&cache).map_err(unwritable)?;
    let lock = File::create(folder.with_extension("lock")).map_err(unwritable)?;
    loop {
        let locked = lock.try_lock();
        let is_held_by_another = matches!(locked, Err(TryLockError::WouldBlock));
        if !is_held_by_another {
            break;
        }
        settings.stop.check()?;
        std::thread::sleep(POLL);
    }

    let stamp = folder.join(STAMP);
    let install = |options: &[&str], requirements: &[&str]| {
        if requirements.is_empty() {
            return Ok(());
        }
        let mut uv = Command::new("uv");
        uv.args(["pip", "install", "--compile-bytecode", "--python"])
            .arg(&interpreter);
        run(
            uv.args(options).arg("--").args(requirements),
            &settings.stop,
        )
    };
    let is_complete = stamp.exists() && interpreter.exists();
    if !is_complete {
        let _ = fs::remove_dir_all(&folder);
        let mut uv = Command::new("uv");
        uv.args(["venv", "--no-project"])
            .args(python.map(|python| format!("--python={python}")))
            .arg(&folder);
        run(&mut uv, &settings.stop)?;
    }
    if !is_complete || !changing.is_empty() {
        // uv leaves the bytecode of top-level modules behind when it reinstalls. Python would use
        // it if the new source file has the same size, and was changed in the same second.
        if let Ok(versions) = fs::read_dir(folder.join("lib")) {
            for version in versions.flatten() {
                let _ = fs::remove_dir_all(version.path().join("site-packages/__pycache__"));
            }
        }
        // uv's own cache would keep a local build whose pyproject.toml is unchanged.
        install(&["--reinstall", "--no-deps"], &changing)?;
        install(&[], &all)?;
        fs::write(&stamp, &requirements_hash).map_err(unwritable)?;
    }
    let interpreter = Arc::new(interpreter);
    in_use.push(Arc::downgrade(&interpreter));
    Ok(interpreter)
}

/// Returns the folder that holds all built environments.
fn cache_folder() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    let folder = folder
        .ok_or_else(|| Error::invalid("there is no home folder").with_fix("set XDG_CACHE_HOME"))?;
    Ok(folder.join(Path::new("chunkbench/environments")))
}

/// Runs a uv command to its end. If it fails, the error quotes uv's complaint.
fn run(uv: &mut Command, stop: &Stop) -> Result<()> {
    let cannot_run = |error: io::Error| {
        Error::invalid(format!("cannot run uv: {error}"))
            .with_fix("pip install uv, or give the environment's path")
    };
    let mut log = tempfile::tempfile().map_err(cannot_run)?;
    uv.env("NO_COLOR", "1")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log.try_clone().map_err(cannot_run)?);
    let mut child = uv.spawn().map_err(cannot_run)?;
    let status = loop {
        let ended = child.try_wait().map_err(cannot_run)?;
        if let Err(stopped) = stop.check() {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(stopped);
        }
        match ended {
            Some(status) => break status,
            None => std::thread::sleep(POLL),
        }
    };
    if status.success() {
        return Ok(());
    }
    let printed = log
        .rewind()
        .and_then(|()| io::read_to_string(log))
        .unwrap_or_default();
    // uv starts an error with one of these. What it printed before that is left out.
    let error_start = ["error:", "×"]
        .iter()
        .filter_map(|start| printed.find(start))
        .min()
        .unwrap_or(0);
    Err(Error::invalid(format!(
        "uv failed: {}",
        presentable(&printed[error_start..])
    ))
    .with_fix("check its requirements"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Requirement> {
        Requirement::parse(text, &LaunchSettings::default())
    }

    #[test]
    fn only_paths_and_unpinned_urls_can_change() {
        let commit = format!("zarr @ git+https://example.org/zarr@{}", "0a".repeat(20));
        for (text, can_change) in [
            ("zarr==2.18.*", false),
            ("dask[array]>=2025", false),
            (&commit, false),
            ("git+https://example.org/zarr@main", true),
            ("git+ssh://git@example.org/zarr", true),
        ] {
            assert_eq!(
                parse(text),
                Ok(Requirement {
                    text: text.into(),
                    can_change
                })
            );
        }
    }

    #[test]
    fn a_path_becomes_absolute_and_keeps_its_name_and_extras() {
        let here = Path::new(".").canonicalize().unwrap().display().to_string();
        for (text, expected) in [
            (".", here.clone()),
            ("-e .[test]", format!("{here}[test]")),
            ("lib@./src", format!("lib @ {here}/src")),
        ] {
            assert_eq!(
                parse(text),
                Ok(Requirement {
                    text: expected,
                    can_change: true
                })
            );
        }
        assert!(parse("./no/such/folder").is_err() && parse("--index-url=x").is_err());
    }
}
