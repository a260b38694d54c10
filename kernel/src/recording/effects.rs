//! Whether a program did more than read and print, in which case a second run could do harm.
//!
//! Three things tell: the form of its command, the notes of `python/chunkbench/recording/effects.py`, and a look at the
//! files around it before and after the run, which also shows what compiled code wrote there.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chunkbench_storage::host;
use chunkbench_storage::store::real_path;

/// Programs that only set up an environment, and then start the command that follows their own options.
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
/// Variables that name a folder of caches.
const CACHE_VARIABLES: [&str; 4] = [
    "XDG_CACHE_HOME",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
];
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
/// How many files are looked at, the least deep first. The working folder may be a whole home folder.
const MOST_FILES: usize = 20_000;

/// Why a program should not simply run again. Each holds words that follow "it".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changed something.
    Seen(String),
    /// It did something whose writes we cannot see.
    Unseen(String),
    /// It read from the terminal, so that no second run can have the same input.
    ReadTerminal,
}

/// Watches one run of a program.
pub(super) struct Watch {
    words: Vec<OsString>,
    caches: Vec<PathBuf>,
    /// The size and the time of the last change of the files around the program, before it ran.
    before: BTreeMap<PathBuf, (u64, Option<SystemTime>)>,
}

impl Watch {
    /// `recorder` is the folder in which the recorder keeps its own files.
    pub(super) fn begin(words: &[OsString], recorder: &Path) -> Self {
        let named = CACHE_VARIABLES
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let in_home = std::env::home_dir()
            .into_iter()
            .flat_map(|home| CACHES_IN_HOME.map(|name| home.join(name)));
        let working_folder = real_path(Path::new("."));
        let caches = named
            .chain(in_home)
            .chain([recorder.to_owned()])
            .map(|folder| real_path(&folder));
        // Somebody who works inside a cache has their results there.
        let caches = caches
            .filter(|folder| !working_folder.starts_with(folder))
            .collect();
        let mut watch = Self {
            words: words.to_vec(),
            caches,
            before: BTreeMap::new(),
        };
        watch.before = watch.files_around();
        watch
    }

    /// The weightiest effect of the run that has just ended. `notes` is what its Python processes wrote.
    pub(super) fn effect(&self, notes: &[u8]) -> Option<Effect> {
        let notes: Vec<(&[u8], OsString)> = notes
            .split(|&byte| byte == 0)
            .filter_map(split_note)
            .collect();
        let notes: Vec<(&[u8], &OsStr)> = notes
            .iter()
            .map(|(kind, text)| (*kind, text.as_os_str()))
            .collect();
        let first = |kind: &[u8]| {
            notes
                .iter()
                .find(|note| note.0 == kind)
                .map(|note| note.1.display())
        };
        if first(b"typed").is_some() {
            return Some(Effect::ReadTerminal);
        }
        if let Some(path) = self.noted_change(&notes) {
            return Some(Effect::Seen(format!("changed {}", shown(&path))));
        }
        if let Some(method) = first(b"sent") {
            return Some(Effect::Seen(format!("sent a {method} request to a server")));
        }
        if let Some(path) = self.changed_around() {
            return Some(Effect::Seen(format!(
                "seems to have changed {}",
                shown(&path)
            )));
        }
        if let Some(what) = first(b"unseen") {
            return Some(Effect::Unseen(what.to_string()));
        }
        (!starts_python(&self.words))
            .then(|| Effect::Unseen(format!("runs in {}", self.words[0].display())))
    }

    fn is_cache(&self, path: &Path) -> bool {
        self.caches.iter().any(|folder| path.starts_with(folder))
            || path
                .iter()
                .any(|part| CACHE_NAMES.iter().any(|name| part == *name))
    }

    /// The first path that the notes show to be changed for good.
    fn noted_change(&self, notes: &[(&[u8], &OsStr)]) -> Option<PathBuf> {
        let temporary: HashSet<&Path> = notes
            .iter()
            .filter(|note| note.0 == b"temporary")
            .map(|note| Path::new(note.1))
            .collect();
        let mut met = HashSet::new();
        let mut created = HashSet::new();
        for &(kind, path) in notes
            .iter()
            .filter(|note| matches!(note.0, b"created" | b"changed"))
        {
            let path = Path::new(path);
            // Only a path's first note says whether it was there before the run.
            if !met.insert(path) {
                continue;
            }
            if kind == b"created" {
                created.insert(path);
            }
            let is_new = path.ancestors().any(|folder| created.contains(folder));
            let is_gone = path.symlink_metadata().is_err();
            let is_temporary =
                (is_new && is_gone) || path.ancestors().any(|folder| temporary.contains(folder));
            let real = real_path(path);
            // A library may have to create `~/.config` for its cache.
            let is_for_cache = self.is_cache(&real)
                || self
                    .caches
                    .iter()
                    .any(|cache| is_new && cache.starts_with(&real));
            if !is_temporary && !host::is_device(path) && !is_for_cache {
                return Some(path.to_owned());
            }
        }
        None
    }

    /// The files in the working folder, those that the program inherits, and those that the command's arguments name.
    fn files_around(&self) -> BTreeMap<PathBuf, (u64, Option<SystemTime>)> {
        let arguments = self.words[1..]
            .iter()
            .filter_map(|word| word.as_encoded_bytes().rsplit(|&byte| byte == b'=').next());
        let named = arguments
            .filter(|word| !word.is_empty())
            .map(|word| PathBuf::from(host::os_string(word.to_vec())));
        let mut waiting: VecDeque<PathBuf> = named
            .chain([".".into()])
            .map(|path| real_path(&path))
            .collect();
        waiting.extend(host::inherited_files());
        // What the program prints may be sent to a file here.
        let printed_to = host::output_inodes();
        let mut room = MOST_FILES;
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
                // A folder is taken whole or not at all, so that both looks see the same files.
                if entries.len() <= room {
                    room -= entries.len();
                    waiting.extend(entries);
                }
            }
        }
        files
    }

    fn changed_around(&self) -> Option<PathBuf> {
        let after = self.files_around();
        let written = after
            .iter()
            .find(|&(path, state)| self.before.get(path) != Some(state))
            .map(|(path, _)| path);
        let removed = || {
            self.before
                .keys()
                .find(|path| !after.contains_key(*path) && !path.exists())
        };
        written.or_else(removed).cloned()
    }
}

/// A note's kind and its text.
fn split_note(note: &[u8]) -> Option<(&[u8], OsString)> {
    let space = note.iter().position(|&byte| byte == b' ')?;
    Some((&note[..space], host::os_string(note[space + 1..].to_vec())))
}

fn shown(path: &Path) -> String {
    path.strip_prefix(real_path(Path::new(".")))
        .unwrap_or(path)
        .display()
        .to_string()
}

/// Whether a command is Python or a Python script, perhaps behind a launcher. Anything else, such as a shell, may write
/// without our seeing it.
fn starts_python(words: &[OsString]) -> bool {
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
        let is_setting = word.as_encoded_bytes().contains(&b'=')
            || name.starts_with(|c: char| c.is_ascii_digit());
        let is_launcher = LAUNCHERS.contains(&&*name) || name == "run";
        if !(is_launcher || is_option || follows_option || is_setting) {
            return false;
        }
        follows_option = is_option;
    }
    false
}

fn is_python_script(program: &Path) -> bool {
    let path =
        chunkbench_dataset::user_files::find_program(program).unwrap_or_else(|| program.to_owned());
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(&path).and_then(|file| file.take(256).read_to_end(&mut head));
    }
    let head = String::from_utf8_lossy(&head);
    let first_line = head.lines().next().unwrap_or_default();
    path.extension().is_some_and(|ending| ending == "py")
        || first_line.starts_with("#!") && first_line.contains("python")
}
