//! Finds out whether a program had side effects, in which case running it again could do harm.
//!
//! There are three sources of evidence:
//! - The *notes* that `python/chunkbench/recording/effects.py` writes from inside the program. Each
//!   is a kind such as `created`, a space, and a text such as a path, and ends with a zero byte.
//! - A listing of *nearby* files before and after the run, which also shows what compiled code
//!   wrote. Those are the files in the working folder, and those that the arguments name.
//! - The command itself: a program other than Python may write without our seeing it.
//!
//! `tune --apply` runs the user's program again to time it, and a program that writes its results
//! would then write them twice.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chunkbench_report::advice::RerunObstacle;
use chunkbench_storage::host;
use chunkbench_storage::store::real_path;

/// Programs that only set up an environment, and then start the command that follows their own
/// options. Running Python through one of them counts as running Python.
const LAUNCHERS: [&str; 10] = [
    "env",
    "nice",
    "timeout",
    "uv",
    "conda",
    "mamba",
    "micromamba",
    "pixi",
    "poetry",
    "pipenv",
];
/// The environment variables that name a cache folder. Writing to a cache is not a side effect.
const CACHE_VARIABLES: [&str; 4] = [
    "XDG_CACHE_HOME",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
];
/// The usual cache folders, relative to the home folder.
const CACHES_IN_HOME: [&str; 6] = [
    ".cache",
    ".config/matplotlib",
    ".matplotlib",
    ".ipython",
    ".nv",
    "Library/Caches",
];
/// Folders that hold only caches and scratch data, wherever they lie.
const CACHE_NAMES: [&str; 3] = ["__pycache__", "dask-scratch-space", "dask-worker-space"];
/// The most nearby files that are listed, since the working folder may be a whole home folder. The
/// least deeply nested ones are listed first.
const MAX_WATCHED_FILES: usize = 20_000;

/// Watches one run of a program for side effects. Create it with [`Self::begin`] before the run,
/// and ask [`Self::effect`] afterwards.
pub(super) struct EffectWatcher {
    /// The program and its arguments.
    words: Vec<OsString>,
    /// The folders in which changes do not count.
    caches: Vec<PathBuf>,
    /// The size and the modification time of each nearby file before the run.
    before: BTreeMap<PathBuf, (u64, Option<SystemTime>)>,
}

impl EffectWatcher {
    /// Starts watching, by listing the nearby files. Call this before the program starts.
    /// `recorder` is the folder of our own files and logs, where changes do not count.
    pub(super) fn begin(words: &[OsString], recorder: &Path) -> Self {
        let mut folders: Vec<PathBuf> = CACHE_VARIABLES
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .collect();
        if let Some(home) = std::env::home_dir() {
            folders.extend(CACHES_IN_HOME.map(|name| home.join(name)));
        }
        folders.push(recorder.to_owned());
        let mut caches: Vec<PathBuf> = folders.iter().map(|folder| real_path(folder)).collect();
        // Somebody who works inside a cache folder has their results there, so changes in it count.
        let working_folder = real_path(Path::new("."));
        // If the working folder lies inside a cache folder, the program's real results may be
        // written there too. So that folder is not treated as a cache.
        caches.retain(|folder| !working_folder.starts_with(folder));
        let mut watch = Self {
            words: words.to_vec(),
            caches,
            before: BTreeMap::new(),
        };
        watch.before = watch.list_nearby_files();
        watch
    }

    /// Returns the most serious reason not to repeat the run that has just ended, or `None` if
    /// there is none. `notes_file` has the notes that its Python processes wrote.
    ///
    /// The reasons, in order, are that the program read typed input, noted a change to a file, sent
    /// a request that may change a server, changed a nearby file, did something that we cannot
    /// watch, or is not Python. Finding the changed nearby files lists them again.
    pub(super) fn effect(&self, notes_file: &[u8]) -> Option<RerunObstacle> {
        let mut notes: Vec<(&[u8], OsString)> = Vec::new();
        for note in notes_file.split(|&byte| byte == 0) {
            if let Some(space) = note.iter().position(|&byte| byte == b' ') {
                let kind = &note[..space];
                let text = host::os_string(note[space + 1..].to_vec());
                notes.push((kind, text));
            }
        }
        let first_note = |wanted: &[u8]| {
            let (_, text) = notes.iter().find(|(kind, _)| *kind == wanted)?;
            Some(text.display())
        };
        if first_note(b"typed").is_some() {
            return Some(RerunObstacle::ReadTerminal);
        }
        if let Some(path) = self.noted_change(&notes) {
            return Some(RerunObstacle::HadEffect(format!(
                "changed {}",
                shown(&path)
            )));
        }
        if let Some(method) = first_note(b"sent") {
            return Some(RerunObstacle::HadEffect(format!(
                "sent a {method} request to a server"
            )));
        }
        if let Some(path) = self.changed_nearby_file() {
            return Some(RerunObstacle::HadEffect(format!(
                "seems to have changed {}",
                shown(&path)
            )));
        }
        if let Some(what) = first_note(b"unseen") {
            return Some(RerunObstacle::MayHaveWritten(what.to_string()));
        }
        if !starts_python(&self.words) {
            return Some(RerunObstacle::MayHaveWritten(format!(
                "runs in {}",
                self.words[0].display()
            )));
        }
        None
    }

    /// Whether a path lies in a cache folder.
    fn is_cache(&self, path: &Path) -> bool {
        self.caches.iter().any(|folder| path.starts_with(folder))
            || path
                .iter()
                .any(|part| CACHE_NAMES.iter().any(|name| part == *name))
    }

    /// Returns the first path that the notes show to be changed, leaving out temporary files,
    /// devices and caches.
    fn noted_change(&self, notes: &[(&[u8], OsString)]) -> Option<PathBuf> {
        let temporary: HashSet<&Path> = notes
            .iter()
            .filter(|(kind, _)| *kind == b"temporary")
            .map(|(_, path)| Path::new(path))
            .collect();
        let mut seen = HashSet::new();
        let mut created = HashSet::new();
        for &(kind, ref path) in notes {
            if !matches!(kind, b"created" | b"changed") {
                continue;
            }
            let path = Path::new(path);
            // Only a path's first note says whether it was there before the run.
            let is_first_note = seen.insert(path);
            if !is_first_note {
                continue;
            }
            if kind == b"created" {
                created.insert(path);
            }
            // A path is new if the program created it, or a folder above it. A new path that is
            // gone again was only temporary.
            let is_new = path.ancestors().any(|folder| created.contains(folder));
            let is_gone = path.symlink_metadata().is_err();
            let is_temporary =
                (is_new && is_gone) || path.ancestors().any(|folder| temporary.contains(folder));
            let real = real_path(path);
            // Creating a folder above a cache does not count either. For example, Matplotlib may
            // have to create `~/.config` for `~/.config/matplotlib`.
            let contains_a_cache = self.caches.iter().any(|cache| cache.starts_with(&real));
            let is_for_cache = self.is_cache(&real) || (is_new && contains_a_cache);
            if !is_temporary && !host::is_device(path) && !is_for_cache {
                return Some(path.to_owned());
            }
        }
        None
    }

    /// Lists the nearby files with their sizes and modification times. These are the files that the
    /// arguments name, those in the working folder, and those that the program inherits open.
    fn list_nearby_files(&self) -> BTreeMap<PathBuf, (u64, Option<SystemTime>)> {
        let mut waiting = VecDeque::new();
        for word in &self.words[1..] {
            // In `--output=PATH`, the path follows the last `=`.
            let value = word
                .as_encoded_bytes()
                .rsplit(|&byte| byte == b'=')
                .next()
                .unwrap_or_default();
            if !value.is_empty() {
                let path = PathBuf::from(host::os_string(value.to_vec()));
                waiting.push_back(real_path(&path));
            }
        }
        waiting.push_back(real_path(Path::new(".")));
        waiting.extend(host::inherited_files());
        // The program's output may be redirected to a nearby file, and printing is not a side
        // effect.
        let printed_to = host::output_inodes();
        let mut room = MAX_WATCHED_FILES;
        let mut files = BTreeMap::new();
        while let Some(path) = waiting.pop_front() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            if metadata.is_file() && !printed_to.contains(&host::FileId::of(&metadata).inode) {
                files.insert(path, (metadata.len(), metadata.modified().ok()));
            } else if metadata.is_dir() && !host::is_device(&path) && !self.is_cache(&path) {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                let entries: Vec<PathBuf> =
                    entries.take(room + 1).map(|entry| entry.path()).collect();
                // A folder is listed whole or not at all. With only some of its files, the listings
                // before and after the run might differ although nothing changed. One entry more
                // than `room` was taken, to see whether the folder fits.
                if entries.len() <= room {
                    room -= entries.len();
                    waiting.extend(entries);
                }
            }
        }
        files
    }

    /// Returns a nearby file that was written or removed since the run began.
    fn changed_nearby_file(&self) -> Option<PathBuf> {
        let after = self.list_nearby_files();
        for (path, state) in &after {
            if self.before.get(path) != Some(state) {
                return Some(path.clone());
            }
        }
        let is_removed = |path: &&PathBuf| !after.contains_key(*path) && !path.exists();
        self.before.keys().find(is_removed).cloned()
    }
}

/// Returns a path for a message, relative to the working folder if it lies there.
fn shown(path: &Path) -> String {
    path.strip_prefix(real_path(Path::new(".")))
        .unwrap_or(path)
        .display()
        .to_string()
}

/// Whether a command is Python or a Python script, perhaps behind a launcher. Anything else, such
/// as a shell, may write without our seeing it.
fn starts_python(words: &[OsString]) -> bool {
    // The word after an option may be its value, as `science` is in `conda run -n science`.
    let mut follows_option = false;
    for word in words {
        let name = Path::new(word)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        if name.starts_with("python")
            || name.starts_with("ipython")
            || is_python_script(Path::new(word))
        {
            return true;
        }
        let is_option = word.as_encoded_bytes().starts_with(b"-");
        // `env` takes NAME=VALUE, and `timeout` takes a duration.
        let is_setting = word.as_encoded_bytes().contains(&b'=')
            || name.starts_with(|c: char| c.is_ascii_digit());
        // `run` is the verb of `uv run`, `conda run` and the like.
        let is_launcher = LAUNCHERS.contains(&&*name) || name == "run";
        if !(is_launcher || is_option || follows_option || is_setting) {
            return false;
        }
        follows_option = is_option;
    }
    false
}

/// Whether a program's name ends in `.py`, or its `#!` line names Python.
///
/// This looks the program up, and reads its first 256 bytes to find that line.
fn is_python_script(program: &Path) -> bool {
    let path =
        chunkbench_dataset::user_files::find_program(program).unwrap_or_else(|| program.to_owned());
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(&path).and_then(|file| file.take(256).read_to_end(&mut head));
    }
    let head = String::from_utf8_lossy(&head);
    let first_line = head.lines().next().unwrap_or_default();
    let has_python_shebang = first_line.starts_with("#!") && first_line.contains("python");
    path.extension().is_some_and(|ending| ending == "py") || has_python_shebang
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_is_found_behind_a_launcher_but_not_behind_a_shell() {
        for (command, expected) in [
            ("python3 analysis.py", true),
            ("uv run analysis.py", true),
            ("env THREADS=2 timeout 60 python -m analysis", true),
            ("conda run -n science python analysis.py", true),
            ("sh -c python", false),
            ("env make", false),
        ] {
            let words: Vec<OsString> = command.split(' ').map(OsString::from).collect();
            assert_eq!(starts_python(&words), expected, "{command}");
        }
    }
}
