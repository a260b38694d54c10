//! Where OUTPUT is while it is unfinished, and how it comes into being only once it is whole.
//!
//! | OUTPUT | Is written | Appears by |
//! |---|---|---|
//! | on a disk | into a scratch folder beside it | a rename |
//! | Zarr in a bucket | in place, with the scratch prefix inside it | its metadata |
//! | HDF5 in a bucket | into a temporary file, with the scratch prefix beside OUTPUT | an upload of that file |
//!
//! The scratch prefix is a folder with the working files of `apply`, such as its journal. A marker
//! file in it says which attempt (one run of `apply`) has claimed OUTPUT. To publish the dataset
//! is to make it appear, as in the table.

use std::sync::Arc;

use chunkbench_model::format::FormatName;
use chunkbench_model::random::digest;
use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::{
    self, Access, OwnedFiles, OwnedObjects, SCRATCH_PREFIX, Scratch, Store, child,
};

use super::{journal, task};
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
/// The names of all that `apply` keeps in its scratch prefix, except the dataset itself. Only these
/// are ever removed from it. A `*` stands for any ending.
const SCRATCH_NAMES: [&str; 8] = [
    journal::SLOTS[0],
    journal::SLOTS[1],
    task::ATTEMPT_MARKER,
    task::SPILL,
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
    /// The store that holds OUTPUT and the scratch prefix.
    pub(super) store: Arc<dyn Store>,
    /// OUTPUT's key. It is empty for Zarr in a bucket, where OUTPUT is the store itself.
    pub(super) key: String,
    /// The key of the scratch prefix.
    pub(super) scratch: String,
}

/// Returns whether a name is that of a scratch prefix of `apply`. The command `run` makes scratch
/// prefixes too, with other names.
pub(super) fn is_scratch_of_output(name: &str) -> bool {
    name.strip_prefix(SCRATCH_PREFIX)
        .is_some_and(|rest| rest == INSIDE || rest.ends_with(BESIDE))
}

/// Returns the key of the scratch prefix that lies beside the OUTPUT with this name.
pub(super) fn scratch_beside(name: &str) -> String {
    if name.len() > LONGEST_NAME {
        format!("{SCRATCH_PREFIX}{:016x}{BESIDE}", digest(name))
    } else {
        format!("{SCRATCH_PREFIX}{name}{BESIDE}")
    }
}

/// Returns the key of the scratch prefix that lies inside a Zarr store in a bucket.
pub(super) fn scratch_inside() -> String {
    format!("{SCRATCH_PREFIX}{INSIDE}")
}

impl OutputPlace {
    /// Works out where an OUTPUT in this format is written, and opens that store. Nothing is
    /// written yet.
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

    /// Works out the place from the name of a scratch prefix, as `clean` must. If OUTPUT's name was
    /// so long that it was hashed, `key` is that hash and not the real name.
    pub(super) fn of_scratch(store: Arc<dyn Store>, scratch: &str) -> Self {
        // Only a scratch prefix beside OUTPUT has OUTPUT's name in its own.
        let output_name = scratch
            .strip_prefix(SCRATCH_PREFIX)
            .and_then(|rest| rest.strip_suffix(BESIDE));
        let is_on_disk = store.path("").is_some();
        let publishing = if is_on_disk {
            Publishing::Rename
        } else if output_name.is_some() {
            Publishing::Upload
        } else {
            Publishing::Metadata
        };
        Self {
            publishing,
            store,
            key: output_name.unwrap_or_default().to_owned(),
            scratch: scratch.to_owned(),
        }
    }

    /// Returns the key of the unfinished dataset inside the scratch folder. It is used only on a
    /// disk.
    pub(super) fn staged(&self) -> String {
        child(&self.scratch, STAGED)
    }

    /// Returns the key of the note that is written just before the dataset is published. After a
    /// crash, the note tells that the dataset at OUTPUT may be ours.
    pub(super) fn publishing_note(&self) -> String {
        child(&self.scratch, PUBLISHING)
    }

    /// Returns whether something already exists at OUTPUT's address. Our scratch prefix does not
    /// count.
    pub(super) fn is_taken(&self) -> Result<bool> {
        if let Some(path) = self.store.path(&self.key) {
            return Ok(path.symlink_metadata().is_ok());
        }
        // Any other kind of store is refused when it is claimed.
        let Some(bucket) = self.store.as_bucket() else {
            return Ok(false);
        };
        bucket.is_taken(&self.key, &self.scratch)
    }

    /// Claims the scratch prefix for this process. It fails if another process holds it.
    pub(super) fn claim(&self) -> Result<Scratch> {
        Scratch::take_over(self.store.clone(), &self.scratch[SCRATCH_PREFIX.len()..])
    }

    /// Returns a view of a store on a disk that records the files which the attempt writes. Only
    /// recorded files are ever removed.
    pub(super) fn owned_files(&self) -> OwnedFiles {
        OwnedFiles::new(self.store.clone(), &self.scratch, self.staged())
    }

    /// Returns a view of a bucket that marks each new object with the ID `attempt`. Only marked
    /// objects are ever removed. `memory` is `--max-memory`.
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
