//! Where OUTPUT is while it is unfinished, and how it comes into being only once it is whole.
//!
//! | OUTPUT | Is written | Appears by |
//! |---|---|---|
//! | on a disk | into a scratch folder beside it | a rename |
//! | Zarr on a server | in place, with the scratch prefix inside it | its metadata |
//! | HDF5 on a server | as one upload, with the scratch prefix beside it | the end of that upload |

use std::sync::Arc;

use chunkbench_model::layout::FormatName;
use chunkbench_model::random::digest;
use chunkbench_model::store_url::StoreUrl;

use super::disk;
use super::held_back::HeldBack;
use crate::format::Stored;
use crate::store::{self, Access, SCRATCH_PREFIX, Store, child};
use crate::{Error, Result, Stop};

/// The name of the scratch prefix inside a Zarr store on a server.
pub(super) const INSIDE: &str = "apply";
/// The dataset's name in the scratch folder.
const STAGED: &str = "dataset";
/// A longer name would not fit in that of the scratch folder.
const LONGEST_NAME: usize = 150;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Renamed,
    InPlace,
    Uploaded,
}

pub(super) struct Output {
    pub(super) manner: Manner,
    /// The store that holds the scratch prefix, and OUTPUT's key in it.
    pub(super) store: Arc<dyn Store>,
    pub(super) key: String,
    /// The name of the scratch prefix, without the leading [`SCRATCH_PREFIX`].
    pub(super) scratch_name: String,
    held_back: Option<Arc<HeldBack>>,
}

/// The name of the scratch prefix beside an OUTPUT. Its ending keeps a glob such as `*.nc` from matching it.
pub(super) fn beside(name: &str) -> String {
    if name.len() > LONGEST_NAME { format!("{:016x}.partial", digest(name)) } else { format!("{name}.partial") }
}

impl Output {
    /// It writes nothing yet.
    pub(super) fn open(address: &StoreUrl, format: FormatName, access: Access, stop: &Stop) -> Result<Self> {
        store::check_writable(address)?;
        let (parent, key) = address.split();
        if address.is_remote() && format != FormatName::Hdf5 {
            let store = store::open(address, access, stop)?;
            let held_back = Some(Arc::new(HeldBack::new(store.clone(), &format!("{SCRATCH_PREFIX}{INSIDE}"))));
            return Ok(Self {
                manner: Manner::InPlace,
                store,
                key: String::new(),
                scratch_name: INSIDE.into(),
                held_back,
            });
        }
        if key.is_empty() && address.is_remote() {
            return Err(
                Error::invalid("OUTPUT names a bucket, and no file in it").with_fix("add a name, such as data.h5")
            );
        }
        let manner = if address.is_remote() { Manner::Uploaded } else { Manner::Renamed };
        Ok(Self {
            manner,
            store: store::open(&parent, access, stop)?,
            key: key.into(),
            scratch_name: beside(key),
            held_back: None,
        })
    }

    /// The key of the scratch prefix.
    pub(super) fn scratch(&self) -> String {
        format!("{SCRATCH_PREFIX}{}", self.scratch_name)
    }

    /// The store and the key of the dataset until it is published.
    pub(super) fn unfinished(&self) -> (Arc<dyn Store>, String) {
        match (&self.held_back, self.manner) {
            (Some(held_back), _) => (held_back.clone(), String::new()),
            (None, Manner::Renamed) => (self.store.clone(), child(&self.scratch(), STAGED)),
            (None, _) => (self.store.clone(), self.key.clone()),
        }
    }

    /// Whether anything is at OUTPUT's own address.
    pub(super) fn exists(&self) -> Result<bool> {
        match self.store.path(&self.key) {
            Some(path) => Ok(path.symlink_metadata().is_ok()),
            // A folder shows without listing all that it holds.
            None => Ok(!self.store.folders(&self.key)?.is_empty() || Stored::of(&*self.store, &self.key)?.objects > 0),
        }
    }

    /// Whether an earlier try has left its scratch prefix.
    pub(super) fn was_begun(&self) -> Result<bool> {
        store::has_marker(&*self.store, &self.scratch())
    }

    /// Removes what was written of the dataset. An upload has left nothing but its parts.
    pub(super) fn discard(&self) -> Result<()> {
        match self.manner {
            Manner::Renamed => self.store.delete(&self.unfinished().1),
            Manner::InPlace => empty_but_for(&*self.store, &self.scratch()),
            Manner::Uploaded => self.store.abort_uploads(&self.key),
        }
    }

    /// Waits until a disk holds the dataset. A server does once it has answered.
    pub(super) fn sync(&self) -> Result<()> {
        let (store, key) = self.unfinished();
        store.path(&key).map_or(Ok(()), |path| disk::sync(&path))
    }

    pub(super) fn publish(&self) -> Result<()> {
        match (&self.held_back, self.store.path(&self.unfinished().1), self.store.path(&self.key)) {
            (Some(held_back), ..) => held_back.release(),
            (None, Some(from), Some(to)) => disk::publish(&from, &to),
            _ => Ok(()),
        }
    }
}

/// Removes all that a store holds but one folder.
pub(super) fn empty_but_for(store: &dyn Store, kept: &str) -> Result<()> {
    store.folders("")?.iter().filter(|name| *name != kept).try_for_each(|name| store.delete(name))?;
    let mut objects = Vec::new();
    store.walk("", &mut |key, _| objects.extend((!key.contains('/')).then(|| key.to_owned())))?;
    objects.iter().try_for_each(|key| store.delete(key))
}
