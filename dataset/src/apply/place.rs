//! Where OUTPUT is while it is unfinished, and how it comes into being only once it is whole.
//!
//! | OUTPUT | Is written | Appears by |
//! |---|---|---|
//! | on a disk | into a scratch folder beside it | a rename |
//! | Zarr in a bucket | in place, with the scratch prefix inside it | its metadata |
//! | HDF5 in a bucket | into a temporary file, with the scratch prefix beside OUTPUT | an upload of that file |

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
/// The end of the name of a scratch prefix beside OUTPUT. It keeps a glob such as `*.nc` from matching that.
const BESIDE: &str = ".partial";
/// A longer name would not fit in that of the scratch folder.
const LONGEST_NAME: usize = 150;
/// In the scratch prefix: the dataset on a disk, and the object that says that it is about to appear.
const STAGED: &str = "dataset";
const PUBLISHING: &str = "publishing";
/// All that `apply` keeps in its scratch prefix, but the dataset itself.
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Publishing {
    Rename,
    Metadata,
    Upload,
}

#[derive(Clone)]
pub(super) struct Place {
    pub(super) publishing: Publishing,
    /// The store that holds the scratch prefix, and OUTPUT's key in it.
    pub(super) store: Arc<dyn Store>,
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

pub(super) fn scratch_inside() -> String {
    format!("{SCRATCH_PREFIX}{INSIDE}")
}

impl Place {
    /// It writes nothing yet.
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

    /// The place that a scratch prefix belongs to. OUTPUT's key is right only if it was short enough to be in the name.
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
        let mut is_taken = self
            .store
            .folders(&self.key)?
            .iter()
            .any(|name| !is_scratch(name));
        if !is_taken {
            self.store
                .walk(&self.key, &mut |key, _| is_taken |= !is_scratch(key))?;
        }
        Ok(is_taken)
    }

    /// Whether an earlier try has left its scratch prefix.
    pub(super) fn was_begun(&self) -> Result<bool> {
        store::has_marker(&*self.store, &self.scratch)
    }

    /// Fails if another process holds the scratch prefix.
    pub(super) fn claim(&self) -> Result<Scratch> {
        Scratch::take_over(self.store.clone(), &self.scratch[SCRATCH_PREFIX.len()..])
    }

    pub(super) fn owned_files(&self) -> OwnedFiles {
        OwnedFiles::new(self.store.clone(), &self.scratch, self.staged())
    }

    /// `memory` is `--max-memory`.
    pub(super) fn owned_objects(&self, attempt: &str, memory: u64) -> Result<OwnedObjects> {
        OwnedObjects::new(&*self.store, &self.scratch, attempt, &self.key, memory).ok_or_else(
            || {
                Error::invalid(format!(
                    "{} is not in a bucket",
                    self.store.location(&self.key)
                ))
            },
        )
    }
}

/// Removes what `apply` keeps in a scratch prefix, and gives the locations of all else in it.
pub(super) fn remove_scratch(scratch: Scratch) -> Result<Vec<String>> {
    scratch.remove_only(&SCRATCH_NAMES)
}
