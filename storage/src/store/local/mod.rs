//! A folder on a local disk as a store. Each object is a file, and its key is the file's path
//! inside the folder.

mod listing;
pub(super) mod names;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{
    self, ErrorKind::IsADirectory, ErrorKind::NotADirectory, ErrorKind::NotFound, Write,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use super::{ByteSpan, ListingEntry, ReadableStore, Reply, Store, Upload};
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::{Result, Stop};
use listing::FolderWalk;

/// The most files that are kept open for reading. It is well under the lowest usual limit on open
/// files, 256.
const MOST_OPEN_FILES: usize = 64;
/// Why a link cannot be read, as words that follow its name.
const BROKEN_LINK: &str = "is a broken link";
/// Why a special file cannot be read, as words that follow its name.
const NOT_A_FILE: &str = "is a pipe or a device, not a file";

/// A store that is a folder.
pub struct LocalStore {
    /// The folder's absolute path.
    root: PathBuf,
    /// The signal to end the work early, as after Ctrl-C. Long listings check it.
    stop: Stop,
    /// The files that stay open between reads of their parts, by key, as in any library. Otherwise
    /// each chunk of an HDF5 file or of a shard would pay for opening a file. Only the reader that
    /// [`Store::for_one_sample`] returns has them.
    open_files: Option<RwLock<HashMap<String, Arc<OpenFile>>>>,
}

impl LocalStore {
    /// Returns the store at `root`, which need not exist yet.
    pub fn new(root: &Path) -> Result<Self> {
        let root =
            std::path::absolute(root).map_err(|error| host::file_error("use", root, &error))?;
        Ok(Self {
            root,
            stop: Stop::default(),
            open_files: None,
        })
    }

    /// Makes the store's long listings end once a stop is asked for.
    pub(crate) fn stopping_on(self, stop: &Stop) -> Self {
        Self {
            stop: stop.clone(),
            ..self
        }
    }

    /// Creates a file, and the folders that it needs.
    pub(crate) fn create_file(path: &Path) -> Result<File> {
        let create = || {
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(path)
        };
        let mut created = create();
        let lacks_folder = matches!(&created, Err(error) if error.kind() == NotFound);
        if lacks_folder && let Some(parent) = path.parent() {
            created = fs::create_dir_all(parent).and_then(|()| create());
        }
        created.map_err(|error| host::file_error("write", path, &error))
    }

    /// Returns the path of a key's file.
    fn join(&self, key: &str) -> PathBuf {
        if key.is_empty() {
            self.root.clone()
        } else {
            self.root.join(names::from_key(key))
        }
    }

    /// Returns a key's file from `files`, and first opens and adds it if it is not there. All
    /// files are closed when there are too many.
    fn keep_open(
        &self,
        files: &RwLock<HashMap<String, Arc<OpenFile>>>,
        key: &str,
    ) -> io::Result<Arc<OpenFile>> {
        if let Some(file) = files.read().get(key) {
            return Ok(file.clone());
        }
        let file = Arc::new(OpenFile::open(&self.join(key))?);
        let mut files = files.write();
        if files.len() >= MOST_OPEN_FILES {
            files.clear();
        }
        files.insert(key.to_owned(), file.clone());
        Ok(file)
    }
}

/// Returns whether an error means only that there is no file at the path.
fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | IsADirectory)
}

/// A regular file that is open for reading.
struct OpenFile {
    file: File,
    size: u64,
}

impl OpenFile {
    /// Opens a file. It fails for a folder, a pipe, a device or a broken link.
    fn open(path: &Path) -> io::Result<Self> {
        let file = match host::open_without_waiting(path) {
            Err(error) if error.kind() == NotFound && path.is_symlink() => {
                return Err(io::Error::other(format!("it {BROKEN_LINK}")));
            }
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if metadata.is_file() {
            Ok(Self {
                file,
                size: metadata.len(),
            })
        } else if metadata.is_dir() {
            Err(IsADirectory.into())
        } else {
            Err(io::Error::other(format!("it {NOT_A_FILE}")))
        }
    }

    /// Reads a part of the file into `out`, and returns the whole file's size.
    fn read(&self, span: &ByteSpan, out: &mut Buffer) -> io::Result<u64> {
        let range = span.clip(self.size);
        let len = range.end - range.start;
        if len > host::memory_budget() {
            return Err(io::Error::other("it is larger than memory"));
        }
        self.file
            .read_exact_at(out.reset(len as usize), range.start)?;
        Ok(self.size)
    }
}

impl ReadableStore for LocalStore {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let size = match &self.open_files {
            Some(files) if !span.is_whole() => self
                .keep_open(files, key)
                .and_then(|file| file.read(span, out)),
            _ => OpenFile::open(&self.join(key)).and_then(|file| file.read(span, out)),
        };
        match size {
            Ok(size) => Ok(Reply {
                size: Some(size),
                ..Reply::default()
            }),
            Err(error) if is_missing(&error) => {
                out.truncate(0);
                Ok(Reply::default())
            }
            Err(error) => Err(host::file_error("read", &self.join(key), &error)),
        }
    }
}

impl Store for LocalStore {
    /// Returns a faster reader for use during one timing, if the store has one.
    fn for_one_sample(&self) -> Option<Arc<dyn ReadableStore>> {
        Some(Arc::new(Self {
            root: self.root.clone(),
            stop: self.stop.clone(),
            open_files: Some(RwLock::default()),
        }))
    }

    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        let path = self.join(key);
        Ok(Box::new(LocalUpload {
            file: Self::create_file(&path)?,
            path,
        }))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        super::walk_by_survey(self, key, visit)
    }

    /// Visits every object under `key`, and also folders and anything that cannot be read.
    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, ListingEntry)) -> Result<()> {
        match fs::metadata(self.join(key)) {
            Ok(metadata) if metadata.is_file() => visit(key, ListingEntry::Object(metadata.len())),
            _ => FolderWalk::new(&self.stop).survey(&self.join(key), key, visit)?,
        }
        Ok(())
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        FolderWalk::new(&self.stop).each_in(&self.join(key), |entry| {
            let Ok(kind) = entry.file_type() else {
                return;
            };
            if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
                names.push(names::to_key(&entry.file_name()));
            }
        })?;
        names.sort();
        Ok(names)
    }

    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        FolderWalk::new(&self.stop).each_in(&self.join(key), |entry| {
            if !entry.path().is_dir() {
                names.push(names::to_key(&entry.file_name()));
            }
        })?;
        Ok(names)
    }

    /// Unlike the trait's default, this works after a stop, which cleaning up needs.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        FolderWalk::new(&Stop::default()).each_in(&self.join(key), |entry| {
            names.push(names::to_key(&entry.file_name()));
        })?;
        super::delete_named(self, key, names, is_chosen)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.join(key);
        let removed = fs::symlink_metadata(&path).and_then(|metadata| {
            if metadata.is_dir() {
                fs::remove_dir_all(&path)
            } else {
                fs::remove_file(&path)
            }
        });
        match removed {
            Err(error) if !is_missing(&error) => Err(host::file_error("remove", &path, &error)),
            _ => Ok(()),
        }
    }

    fn location(&self, key: &str) -> String {
        self.join(key).display().to_string()
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.join(key))
    }
}

/// A file that is being written.
struct LocalUpload {
    file: File,
    path: PathBuf,
}

impl Upload for LocalUpload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all(bytes)
            .map_err(|error| host::file_error("write", &self.path, &error))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
