//! A folder as a store.

mod listing;
mod names;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{
    self, ErrorKind::IsADirectory, ErrorKind::NotADirectory, ErrorKind::NotFound, Write,
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Entry, Read, Reply, Span, Store, Upload};
use crate::buffer::Buffer;
use crate::host;
use crate::host::PositionedIo;
use crate::{Result, Stop};
use listing::Listing;

/// Well under the lowest usual limit on open files, 256.
const KEPT_OPEN: usize = 64;
const BROKEN_LINK: &str = "is a broken link";
const NOT_A_FILE: &str = "is a pipe or a device, not a file";

#[derive(Clone)]
pub struct Local {
    root: PathBuf,
    stop: Stop,
}

impl Local {
    pub fn new(root: &Path) -> Result<Self> {
        let root =
            std::path::absolute(root).map_err(|error| host::file_error("use", root, &error))?;
        Ok(Self {
            root,
            stop: Stop::default(),
        })
    }

    /// The same store, whose long listings end once a stop is asked for.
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
        let created = match (create(), path.parent()) {
            (Err(error), Some(parent)) if error.kind() == NotFound => {
                fs::create_dir_all(parent).and_then(|()| create())
            }
            (created, _) => created,
        };
        created.map_err(|error| host::file_error("write", path, &error))
    }

    /// The part of a key that stands for a file's name.
    pub(super) fn key_of(name: &std::ffi::OsStr) -> String {
        names::to_key(name)
    }

    fn join(&self, key: &str) -> PathBuf {
        if key.is_empty() {
            self.root.clone()
        } else {
            self.root.join(names::from_key(key))
        }
    }
}

fn missing(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory | IsADirectory)
}

/// An open file, and its size.
type Opened = (File, u64);

fn open(path: &Path) -> io::Result<Opened> {
    let file = match host::open_without_waiting(path) {
        Err(error) if error.kind() == NotFound && path.is_symlink() => {
            Err(io::Error::other(format!("it {BROKEN_LINK}")))
        }
        opened => opened,
    }?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok((file, metadata.len())),
        metadata if metadata.is_dir() => Err(IsADirectory.into()),
        _ => Err(io::Error::other(format!("it {NOT_A_FILE}"))),
    }
}

fn read((file, size): &Opened, span: &Span, out: &mut Buffer) -> io::Result<u64> {
    let range = span.clip(*size);
    if range.end - range.start > crate::host::memory_budget() {
        return Err(io::Error::other("it is larger than memory"));
    }
    file.read_exact_at(out.reset((range.end - range.start) as usize), range.start)
        .map(|()| *size)
}

impl Local {
    fn reply(&self, key: &str, size: io::Result<u64>, out: &mut Buffer) -> Result<Reply> {
        match size {
            Ok(size) => Ok(Reply {
                size: Some(size),
                ..Reply::default()
            }),
            Err(error) if missing(&error) => {
                out.truncate(0);
                Ok(Reply::default())
            }
            Err(error) => Err(host::file_error("read", &self.join(key), &error)),
        }
    }
}

impl Read for Local {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        self.reply(
            key,
            open(&self.join(key)).and_then(|file| read(&file, span, out)),
            out,
        )
    }

    fn waits(&self) -> bool {
        false
    }
}

/// Keeps files open that are read in parts, as any reader does. Otherwise each chunk of an HDF5
/// file or of a shard would pay for opening a file, as if it had one of its own.
struct KeptOpen {
    folder: Local,
    files: RwLock<HashMap<String, Arc<Opened>>>,
}

impl Read for KeptOpen {
    fn read(&self, key: &str, span: &Span, out: &mut Buffer) -> Result<Reply> {
        if span.is_whole() {
            return self.folder.read(key, span, out);
        }
        let kept = self.files.read().get(key).cloned();
        let file = kept.map_or_else(
            || {
                let (file, mut files) =
                    (Arc::new(open(&self.folder.join(key))?), self.files.write());
                if files.len() >= KEPT_OPEN {
                    files.clear();
                }
                files.insert(key.to_owned(), file.clone());
                Ok(file)
            },
            Ok,
        );
        self.folder
            .reply(key, file.and_then(|file| read(&file, span, out)), out)
    }

    fn waits(&self) -> bool {
        false
    }
}

impl Store for Local {
    fn for_one_sample(&self) -> Option<Arc<dyn Read>> {
        Some(Arc::new(KeptOpen {
            folder: self.clone(),
            files: RwLock::default(),
        }))
    }

    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        let path = self.join(key);
        Ok(Box::new(LocalUpload {
            file: Self::create_file(&path)?,
            path,
        }))
    }

    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        super::walk_by_survey(self, key, visit)
    }

    fn survey(&self, key: &str, visit: &mut dyn FnMut(&str, Entry)) -> Result<()> {
        match fs::metadata(self.join(key)) {
            Ok(metadata) if metadata.is_file() => visit(key, Entry::Object(metadata.len())),
            _ => Listing::new(&self.stop).survey(&self.join(key), key, visit)?,
        }
        Ok(())
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        Listing::new(&self.stop).each_in(&self.join(key), |entry| {
            if entry
                .file_type()
                .is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()))
            {
                names.push(names::to_key(&entry.file_name()));
            }
        })?;
        names.sort();
        Ok(names)
    }

    fn objects(&self, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        Listing::new(&self.stop).each_in(&self.join(key), |entry| {
            names.extend((!entry.path().is_dir()).then(|| names::to_key(&entry.file_name())));
        })?;
        Ok(names)
    }

    /// Unlike the listings that the default would make, this works after a stop.
    fn delete_chosen(&self, key: &str, is_chosen: &dyn Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        Listing::new(&Stop::default()).each_in(&self.join(key), |entry| {
            names.push(names::to_key(&entry.file_name()))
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
            Err(error) if !missing(&error) => Err(host::file_error("remove", &path, &error)),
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
