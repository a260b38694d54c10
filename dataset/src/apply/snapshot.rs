//! A snapshot of INPUT's files. Comparing two snapshots shows whether INPUT changed while `apply`
//! read it.

use std::path::Path;

use chunkbench_model::random::{digest, hash};
use chunkbench_storage::host;
use chunkbench_storage::host::permissions::Audience;
use chunkbench_storage::store::Store;

use crate::Result;
use crate::open::Dataset;

/// The state of a dataset's files at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Snapshot {
    /// A number that changes when one of the files does, or `None` if a store may not be listed.
    pub(super) version: Option<u64>,
    /// Whether every change to a file changes `version`. That is not so on a server that gives no
    /// version tags.
    pub(super) detects_every_change: bool,
    /// Who may read all of the files. A local OUTPUT gets permissions that let nobody else read it.
    pub(super) readers: Audience,
}

impl Snapshot {
    /// Takes a snapshot of a dataset's own files.
    pub(super) fn of(dataset: &Dataset) -> Result<Self> {
        let mut snapshot = Self {
            version: Some(0),
            detects_every_change: true,
            readers: Audience::Everyone,
        };
        for file in &dataset.files {
            snapshot.add_dataset(&*file.store, &file.key)?;
        }
        Ok(snapshot)
    }

    /// Adds the file at a key, or all files under it if it is a folder.
    fn add_dataset(&mut self, store: &dyn Store, key: &str) -> Result<()> {
        if let Some(root) = store.path(key) {
            if root.is_dir() {
                self.add_path(key, &root);
            }
            return store.survey(key, &mut |key, _| {
                self.add_path(key, &store.path(key).unwrap_or_default());
            });
        }
        match store.versions(key, &mut |key, version| self.add_version(key, version)) {
            Ok(detects_every_change) => self.detects_every_change &= detects_every_change,
            Err(error) if error.is_denied() => {
                self.version = None;
                self.detects_every_change = false;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Adds one local file or folder under a name. Does nothing if it does not exist.
    pub(super) fn add_path(&mut self, name: &str, path: &Path) {
        let Ok(found) = path.metadata() else { return };
        self.readers = self.readers.narrowed_by(&found);
        if !found.is_dir() {
            self.add_version(name, &host::file_version(&found));
        }
    }

    /// Mixes one file's version into the snapshot's. The hashes are summed, since a folder's files
    /// come in any order.
    fn add_version(&mut self, name: &str, version: &str) {
        self.version = self
            .version
            .map(|sum| sum.wrapping_add(hash(digest(name), digest(version))));
    }
}
