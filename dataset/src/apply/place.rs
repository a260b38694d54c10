//! Where OUTPUT is while it is unfinished, and how it comes into being only once it is whole.
//!
//! | OUTPUT | Is written | Appears by |
//! |---|---|---|
//! | on a disk | into a scratch folder beside it | a rename |
//! | Zarr in a bucket | in place, with the scratch prefix inside it | its metadata |
//! | HDF5 in a bucket | into a temporary file, with the scratch prefix beside OUTPUT | an upload of that file |
//!
//! The scratch prefix is a folder with the working files of `apply`, such as its journal. A marker
//! in it says which attempt has claimed OUTPUT.

use std::sync::Arc;

use chunkbench_model::format::FormatName;
use chunkbench_model::random::digest;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::{
    self, Access, OwnedFiles, OwnedObjects, SCRATCH_PREFIX, Scratch, Store, child,
};

use crate::{Error, Result, Stop};

/// The name of the scratch prefix inside a Zarr store in a bucket.
const INSIDE: &str = "apply";
/// The ending of the name of a scratch prefix beside OUTPUT. It keeps a glob such as `*.nc` from
/// matching the prefix.
const BESIDE: &str = ".partial";
/// The longest name of an OUTPUT that fits into the name of its scratch folder. A longer one is
/// hashed.
const LONGEST_NAME: usize = 150;
/// In the scratch prefix on a disk, the name of the unfinished dataset.
const STAGED: &str = "dataset";
/// In the scratch prefix, the note that says that the dataset is about to be published.
const PUBLISHING: &str = "publishing";
/// The names of all that `apply` keeps in its scratch prefix, except the dataset itself.
const SCRATCH_NAMES: [&str; 8] = [
    "progress-a.json",
    "progress-b.json",
    "cluster-try",
    "spill",
    "probe-*",
    "uploads",
    "written",
    PUBLISHING,
];

/// How a finished dataset gets OUTPUT's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Publishing {
    /// The dataset is moved out of the scratch folder.
    Rename,
    /// The Zarr metadata is uploaded, after all chunks.
    Metadata,
    /// The whole file is uploaded.
    Upload,
}

/// The locations of OUTPUT and of its scratch prefix.
#[derive(Clone)]
pub(super) struct OutputPlace {
    pub(super) publishing: Publishing,
    /// The store that holds both.
    pub(super) store: Arc<dyn Store>,
    /// OUTPUT's key. It is empty for Zarr in a bucket, where OUTPUT is the store itself.
    pub(super) key: String,
    /// The key of the scratch prefix.
    pub(super) scratch: String,
}

/// Whether a scratch prefix is that of an OUTPUT, and not that of a run.
pub(super) fn is_scratch_of_output(name: &str) -> bool {
    name.strip_prefix(SCRATCH_PREFIX)
        .is_some_and(|rest| rest == INSIDE || rest.ends_with(BESIDE))
}

/// The key of the scratch prefix beside the OUTPUT with this name.
pub(super) fn scratch_beside(name: &str) -> String {
    if name.len() > LONGEST_NAME {
        format!("{SCRATCH_PREFIX}{:016x}{BESIDE}", digest(name))
    } else {
        format!("{SCRATCH_PREFIX}{name}{BESIDE}")
    }
}

/// The key of the scratch prefix inside a Zarr store in a bucket.
pub(super) fn scratch_inside() -> String {
    format!("{SCRATCH_PREFIX}{INSIDE}")
}

impl OutputPlace {
    /// The place of an OUTPUT in this format. Nothing is written yet.
    pub(super) fn of_output(
        address: &StoreUrl,
        format: FormatName,
        access: Access,
        stop: &Stop,
    ) -> Result<Self> {
        store::check_writable(address)?;
        if address.is_remote() && !format.features().one_file {
            return Ok(Self::of_scratch(
                store::open(address, access, stop)?,
                &scratch_inside(),
            ));
        }
        let (parent, key) = address.split();
        if key.is_empty() && address.is_remote() {
            let error = Error::invalid("OUTPUT names a bucket, and no file in it");
            return Err(error.with_fix("add a name, such as data.h5"));
        }
        let place = Self::of_scratch(store::open(&parent, access, stop)?, &scratch_beside(key));
        Ok(Self {
            key: key.to_owned(),
            ..place
        })
    }

    /// The place that a scratch prefix belongs to. OUTPUT's key is right only if it was short
    /// enough to be in the name.
    pub(super) fn of_scratch(store: Arc<dyn Store>, scratch: &str) -> Self {
        let beside = scratch
            .strip_prefix(SCRATCH_PREFIX)
            .and_then(|rest| rest.strip_suffix(BESIDE));
        let publishing = match (store.path(""), beside) {
            (Some(_), _) => Publishing::Rename,
            (None, Some(_)) => Publishing::Upload,
            (None, None) => Publishing::Metadata,
        };
        Self {
            publishing,
            store,
            key: beside.unwrap_or_default().to_owned(),
            scratch: scratch.to_owned(),
        }
    }

    /// On a disk, the key of the dataset until it is published.
    pub(super) fn staged(&self) -> String {
        child(&self.scratch, STAGED)
    }

    /// The key of the note that is written just before the dataset is published.
    pub(super) fn publishing_note(&self) -> String {
        child(&self.scratch, PUBLISHING)
    }

    /// Whether anything but our scratch prefix is at OUTPUT's own address.
    pub(super) fn is_taken(&self) -> Result<bool> {
        if let Some(path) = self.store.path(&self.key) {
            return Ok(path.symlink_metadata().is_ok());
        }
        let is_scratch = |key: &str| key.split('/').next() == Some(&self.scratch);
        // A folder shows without listing all that it holds.
        let folders = self.store.folders(&self.key)?;
        let mut is_taken = folders.iter().any(|name| !is_scratch(name));
        if !is_taken {
            self.store
                .walk(&self.key, &mut |key, _| is_taken |= !is_scratch(key))?;
        }
        Ok(is_taken)
    }

    /// Claims the scratch prefix for this process. It fails if another process holds it.
    pub(super) fn claim(&self) -> Result<Scratch> {
        Scratch::take_over(self.store.clone(), &self.scratch[SCRATCH_PREFIX.len()..])
    }

    /// On a disk, a view of the store that records the files which the attempt writes.
    pub(super) fn owned_files(&self) -> OwnedFiles {
        OwnedFiles::new(self.store.clone(), &self.scratch, self.staged())
    }

    /// In a bucket, a view of the store that marks each new object with the ID `attempt`. `memory`
    /// is `--max-memory`.
    pub(super) fn owned_objects(&self, attempt: &str, memory: u64) -> Result<OwnedObjects> {
        let owned = OwnedObjects::new(&*self.store, &self.scratch, attempt, &self.key, memory);
        owned.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not in a bucket",
                self.store.location(&self.key)
            ))
        })
    }
}

/// Removes what `apply` keeps in a scratch prefix, and returns the locations of anything else in
/// it.
pub(super) fn remove_scratch(scratch: Scratch) -> Result<Vec<String>> {
    scratch.remove_only(&SCRATCH_NAMES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scratch_folder_is_named_after_output() {
        assert_eq!(scratch_beside("a.nc"), "chunkbench-scratch-a.nc.partial");
        assert!(is_scratch_of_output("chunkbench-scratch-a.nc.partial"));
        assert!(!is_scratch_of_output("chunkbench-scratch-1234"));
        assert!(!is_scratch_of_output("a.nc.partial"));
    }

    #[test]
    fn long_names_get_distinct_scratch_folders_that_a_file_system_allows() {
        let first = scratch_beside(&"a".repeat(255));
        let second = scratch_beside(&"a".repeat(254));
        assert!(first.len() <= 255 && is_scratch_of_output(&first));
        assert_ne!(first, second);
    }
}
