//! Tracks which files in a folder one attempt at writing a dataset has created, so that only those
//! are ever removed. An *attempt* is one try at writing the dataset, which several processes may
//! carry on in turn. Its *scratch folder* is a private folder for its bookkeeping.
//!
//! Each process appends the files that it creates to a *list* in the scratch folder. Any later
//! process can read the lists.

use std::fs::{self, File, Metadata};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use chunkbench_model::random::digest;

use super::{KeySum, OwnedStore, PROOF_FOLDER, StoredSize, no_deleting_by_prefix};
use crate::Result;
use crate::buffer::Buffer;
use crate::host;
use crate::store::local::names;
use crate::store::scratch::random_id;
use crate::store::{ByteSpan, ListingEntry, ReadableStore, Reply, Store, Upload, child};

/// A store in a folder that records each file that is created through it.
pub struct OwnedFiles {
    /// The store that holds the dataset and the scratch folder.
    folder: Arc<dyn Store>,
    /// The key of the dataset: a file, or a folder of them.
    dataset: String,
    /// The folder of the lists. Each process has its own, since appending is not atomic on NFS.
    lists: PathBuf,
    /// This process's list. It has each key before its file is created, and then that file's
    /// [`identity`]. A zero byte ends each entry.
    list: OnceLock<Result<File>>,
    /// The *key sum* of the files that this process has created: the hashes of their keys, added
    /// up.
    own_keys: KeySum,
}

/// Returns a text that tells a file from any other that later takes its name: its key, its inode
/// and its time of creation.
fn identity(key: &str, file: &Metadata) -> String {
    let inode = host::FileId::of(file).inode;
    format!("{key}\n{inode} {:?}", file.created().ok())
}

impl OwnedFiles {
    /// Tracks the files under the key `dataset`. `scratch` is the key of the attempt's scratch
    /// folder.
    pub fn new(folder: Arc<dyn Store>, scratch: &str, dataset: String) -> Self {
        let lists = folder
            .path(&child(scratch, PROOF_FOLDER))
            .unwrap_or_default();
        Self {
            folder,
            dataset,
            lists,
            list: OnceLock::new(),
            own_keys: KeySum::default(),
        }
    }

    /// Creates a file with `create`, and records it before and after. The list thus shows the file
    /// to be ours, at whatever moment we are killed.
    fn create_recorded<T>(&self, key: &str, create: impl FnOnce() -> Result<T>) -> Result<T> {
        self.record(key)?;
        let created = create()?;
        let path = self.folder.path(key).unwrap_or_default();
        let file = path
            .symlink_metadata()
            .map_err(|error| host::file_error("write", &path, &error))?;
        self.record(&identity(key, &file))?;
        self.own_keys.add(key);
        Ok(created)
    }

    /// Appends an entry to this process's list, which is created on first use.
    fn record(&self, entry: &str) -> Result<()> {
        let failure = |error| host::file_error("write to", &self.lists, &error);
        let list = self.list.get_or_init(|| {
            fs::create_dir_all(&self.lists).map_err(failure)?;
            File::options()
                .append(true)
                .create_new(true)
                .open(self.lists.join(random_id()))
                .map_err(failure)
        });
        let mut list = list.as_ref().map_err(Clone::clone)?;
        list.write_all(format!("{entry}\0").as_bytes())
            .map_err(failure)
    }

    /// Returns the hashes of the entries in the lists of all processes, sorted.
    fn recorded_digests(&self) -> Result<Vec<u64>> {
        let failure = |error| host::file_error("read", &self.lists, &error);
        let mut digests = Vec::new();
        if self.lists.exists() {
            for entry in self.lists.read_dir().map_err(failure)? {
                let list = File::open(entry.map_err(failure)?.path()).map_err(failure)?;
                for bytes in BufReader::new(list).split(0) {
                    let bytes = bytes.map_err(failure)?;
                    digests.push(digest(&String::from_utf8_lossy(&bytes)));
                }
            }
        }
        digests.sort_unstable();
        Ok(digests)
    }

    /// Walks everything under `key`, and calls `visit` with the size of each file that is ours, and
    /// with `None` for any other. Links are never ours, and are not followed. With `remove`, our
    /// files are removed, and so are the folders that are then empty. `recorded` comes from
    /// [`Self::recorded_digests`].
    fn walk_and_maybe_remove(
        &self,
        key: &str,
        recorded: &[u64],
        remove: bool,
        visit: &mut dyn FnMut(&str, Option<u64>),
    ) -> Result<()> {
        let path = self.folder.path(key).unwrap_or_default();
        let Ok(found) = path.symlink_metadata() else {
            return Ok(());
        };
        let is_recorded = |entry: &str| recorded.binary_search(&digest(entry)).is_ok();
        if found.is_dir() {
            let failure = |error| host::file_error("list", &path, &error);
            for entry in path.read_dir().map_err(failure)? {
                let name = names::to_key(&entry.map_err(failure)?.file_name());
                self.walk_and_maybe_remove(&child(key, &name), recorded, remove, visit)?;
            }
            if remove {
                // This fails if anything is left in it.
                let _ = fs::remove_dir(&path);
            }
            return Ok(());
        }
        // A process that was killed just after creating a file has recorded only its key, and has
        // left the file empty.
        let is_ours = found.is_file()
            && (is_recorded(&identity(key, &found)) || (found.len() == 0 && is_recorded(key)));
        if is_ours {
            visit(key, Some(found.len()));
            if remove {
                fs::remove_file(&path)
                    .map_err(|error| host::file_error("remove", &path, &error))?;
            }
        } else {
            visit(key, None);
        }
        Ok(())
    }

    /// Checks each file of the dataset against the lists, and returns the size of ours.
    /// `on_foreign` gets the key of each other file. With `remove`, ours are removed.
    fn count_or_remove(
        &self,
        remove: bool,
        on_foreign: &mut dyn FnMut(&str),
    ) -> Result<StoredSize> {
        let mut totals = StoredSize::default();
        let recorded = self.recorded_digests()?;
        let mut visit = |key: &str, size: Option<u64>| match size {
            Some(size) => totals.add(size),
            None => on_foreign(key),
        };
        self.walk_and_maybe_remove(&self.dataset, &recorded, remove, &mut visit)?;
        Ok(totals)
    }
}

impl OwnedStore for OwnedFiles {
    /// Measures the dataset's objects that the attempt wrote.
    fn count_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        // Checking each file against the lists is slow, so first try a shortcut. If the folder has
        // the same key sum as the files that we created, it holds exactly those files.
        let mut totals = StoredSize::default();
        let listed_keys = KeySum::default();
        self.folder
            .survey(&self.dataset, &mut |key, entry| match entry {
                ListingEntry::Folder => {}
                ListingEntry::Object(size) => {
                    listed_keys.add(key);
                    totals.add(size);
                }
                ListingEntry::Unusable(_) => listed_keys.add(key),
            })?;
        if listed_keys.equals(&self.own_keys) {
            Ok(totals)
        } else {
            let remove = false;
            self.count_or_remove(remove, on_foreign)
        }
    }

    /// Removes the objects that the attempt wrote, and returns their size.
    fn remove_own(&self, on_foreign: &mut dyn FnMut(&str)) -> Result<StoredSize> {
        self.own_keys.reset();
        let remove = true;
        self.count_or_remove(remove, on_foreign)
    }
}

impl ReadableStore for OwnedFiles {
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        self.folder.read(key, span, out)
    }
}

impl Store for OwnedFiles {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.create_recorded(key, || self.folder.create(key))
    }

    fn create_file(&self, key: &str) -> Result<Option<File>> {
        self.create_recorded(key, || self.folder.create_file(key))
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.folder.walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.folder.folders(key)
    }

    fn delete(&self, _: &str) -> Result<()> {
        Err(no_deleting_by_prefix())
    }

    fn location(&self, key: &str) -> String {
        self.folder.location(key)
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        self.folder.path(key)
    }
}
