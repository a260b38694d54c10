//! Environments that are given by their requirements, which uv builds and we keep between runs.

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

const POLL: Duration = Duration::from_millis(20);
/// Holds the recipe, once the environment is complete.
const STAMP: &str = "chunkbench-requirements.txt";

/// The environments in use, so that a second reader does not reinstall under the first.
static IN_USE: Mutex<Vec<Weak<Built>>> = Mutex::new(Vec::new());

pub(super) struct Built {
    folder: PathBuf,
}

impl Built {
    pub(super) fn python(&self) -> PathBuf {
        self.folder.join("bin/python")
    }
}

#[derive(Debug, PartialEq)]
struct Requirement {
    /// As uv takes it, with any path made absolute.
    text: String,
    /// Whether the same text may mean other code tomorrow: a path, a URL, or a git ref.
    moves: bool,
}

impl Requirement {
    fn parse(text: &str, context: &LaunchSettings) -> Result<Self> {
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
                moves: !pinned,
            });
        }
        let is_name = |name: &str| !name.contains('/') && !name.starts_with('.');
        let (name, path) = match text.split_once('@').filter(|(name, _)| is_name(name)) {
            Some((name, path)) => (format!("{} @ ", name.trim()), path.trim()),
            None if is_name(text)
                && ![".whl", ".tar.gz"]
                    .iter()
                    .any(|ending| text.ends_with(ending)) =>
            {
                return Ok(Self {
                    text: text.into(),
                    moves: false,
                });
            }
            None => (String::new(), text),
        };
        let (path, extras) = path.split_at(
            path.rfind('[')
                .filter(|_| path.ends_with(']'))
                .unwrap_or(path.len()),
        );
        let path = context
            .files
            .locate_with_home(path)
            .canonicalize()
            .map_err(|error| {
                Error::invalid(format!("cannot use the requirement `{text}`: {error}"))
                    .with_fix("check the path")
            })?;
        Ok(Self {
            text: format!("{name}{}{extras}", path.display()),
            moves: true,
        })
    }
}

/// The environment with these requirements. What can move is installed again; the rest is reused.
pub(super) fn build(
    packages: &[String],
    python: Option<&str>,
    context: &LaunchSettings,
) -> Result<Arc<Built>> {
    let texts = packages
        .iter()
        .map(String::as_str)
        .chain(context.extra_packages.iter().copied());
    let requirements = texts
        .map(|text| Requirement::parse(text, context))
        .collect::<Result<Vec<_>>>()?;
    let all: Vec<&str> = requirements
        .iter()
        .map(|requirement| requirement.text.as_str())
        .collect();
    let moving: Vec<&str> = requirements
        .iter()
        .filter(|r| r.moves)
        .map(|r| r.text.as_str())
        .collect();
    // Only its hash is kept, since a URL may hold a token.
    let recipe = format!("{:016x}", digest(&format!("{python:?} {all:?}")));
    let cache = cache()?;
    let built = Built {
        folder: cache.join(&recipe),
    };

    let mut in_use = IN_USE.lock();
    in_use.retain(|other| other.strong_count() > 0);
    if let Some(same) = in_use
        .iter()
        .filter_map(Weak::upgrade)
        .find(|other| other.folder == built.folder)
    {
        return Ok(same);
    }
    let unwritable = |error: io::Error| {
        Error::invalid(format!("cannot write to {}: {error}", cache.display()))
            .with_fix("set XDG_CACHE_HOME to a folder that can be written")
    };
    let lock =
        fs::create_dir_all(&cache).and_then(|()| File::create(built.folder.with_extension("lock")));
    let lock = lock.map_err(unwritable)?;
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        context.stop.check()?;
        std::thread::sleep(POLL);
    }

    let stamp = built.folder.join(STAMP);
    let install = |options: &[&str], requirements: &[&str]| {
        let mut uv = Command::new("uv");
        uv.args(["pip", "install", "--compile-bytecode", "--python"])
            .arg(built.python());
        if requirements.is_empty() {
            Ok(())
        } else {
            run(uv.args(options).arg("--").args(requirements), &context.stop)
        }
    };
    let kept = stamp.exists() && built.python().exists();
    if !kept {
        let _ = fs::remove_dir_all(&built.folder);
        let mut uv = Command::new("uv");
        uv.args(["venv", "--no-project"])
            .args(python.map(|python| format!("--python={python}")))
            .arg(&built.folder);
        run(&mut uv, &context.stop)?;
    }
    if !kept || !moving.is_empty() {
        forget_bytecode(&built.folder);
        // uv's own cache would keep a local build whose pyproject.toml is unchanged.
        install(&["--reinstall", "--no-deps"], &moving)?;
        install(&[], &all)?;
        fs::write(&stamp, &recipe).map_err(unwritable)?;
    }
    let built = Arc::new(built);
    in_use.push(Arc::downgrade(&built));
    Ok(built)
}

/// uv leaves the bytecode of top-level modules behind, and Python takes it for that of a new source
/// with the same size and second.
fn forget_bytecode(environment: &Path) {
    for python in fs::read_dir(environment.join("lib"))
        .into_iter()
        .flatten()
        .flatten()
    {
        let _ = fs::remove_dir_all(python.path().join("site-packages/__pycache__"));
    }
}

fn cache() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    let folder = folder
        .ok_or_else(|| Error::invalid("there is no home folder").with_fix("set XDG_CACHE_HOME"))?;
    Ok(folder.join(Path::new("chunkbench/environments")))
}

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
        stop.check()
            .inspect_err(|_| _ = child.kill().and_then(|()| child.wait()))?;
        match ended {
            Some(status) => break status,
            None => std::thread::sleep(POLL),
        }
    };
    if status.success() {
        return Ok(());
    }
    let said = log
        .rewind()
        .and_then(|()| io::read_to_string(log))
        .unwrap_or_default();
    let complaint = ["error:", "×"]
        .iter()
        .filter_map(|start| said.find(start))
        .min()
        .unwrap_or(0);
    Err(
        Error::invalid(format!("uv failed: {}", presentable(&said[complaint..])))
            .with_fix("check its requirements"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Requirement> {
        Requirement::parse(text, &LaunchSettings::default())
    }

    #[test]
    fn only_paths_and_unpinned_urls_move() {
        let commit = format!("zarr @ git+https://example.org/zarr@{}", "0a".repeat(20));
        for (text, moves) in [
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
                    moves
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
                    moves: true
                })
            );
        }
        assert!(parse("./no/such/folder").is_err() && parse("--index-url=x").is_err());
    }
}
