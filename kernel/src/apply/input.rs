//! INPUT: one dataset, or several that are joined.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkbench_model::store_url::StoreUrl;
use chunkbench_storage::store::{self, Access, Store};
use chunkbench_storage::workspace::Workspace;

use super::snapshot::Snapshot;
use crate::contents::{self, Contents, StoredContents};
use crate::convention::Input;
use crate::{Error, Result};

/// The store and the key of one dataset.
type Member = (Arc<dyn Store>, String);

pub(super) struct Origin {
    address: StoreUrl,
    concat: Option<String>,
    access: Access,
    members: Vec<Member>,
    /// Taken before the first byte was read.
    at_opening: OnceLock<Snapshot>,
}

fn snapshot_of(members: &[Member]) -> Result<Snapshot> {
    let mut snapshot = Snapshot::EMPTY;
    for (store, key) in members {
        snapshot.add_dataset(&**store, key)?;
    }
    Ok(snapshot)
}

/// Adds the files outside INPUT that hold some of its values, such as the sources of a virtual dataset.
fn with_sources(mut snapshot: Snapshot, input: &dyn Contents) -> Snapshot {
    for path in input.source_files() {
        snapshot.add_path(&path.to_string_lossy(), &path);
    }
    snapshot
}

/// Whether an address is that of `outer`, or lies inside it.
fn lies_in(address: &StoreUrl, outer: &StoreUrl) -> bool {
    let without_scheme = |url: &StoreUrl| url.as_str().split_once("://").map(|(_, rest)| Path::new(rest).to_owned());
    match (address.path(), outer.path()) {
        (Some(path), Some(outer)) => store::lands_in(path, outer),
        _ => without_scheme(address).zip(without_scheme(outer)).is_some_and(|(path, outer)| path.starts_with(outer)),
    }
}

impl Origin {
    pub(super) fn new(address: &str, concat: Option<&str>, access: Access, workspace: &Workspace) -> Result<Self> {
        let address = StoreUrl::of_dataset(address);
        let (parent, key) = address.split();
        let members = match concat {
            Some(_) => contents::concat_members(&address, access, &workspace.stop),
            None => store::open(&parent, access, &workspace.stop).map(|store| vec![(store, key.to_owned())]),
        };
        let members = members.map_err(|error| error.within(address.safe_name("INPUT")))?;
        Ok(Self { concat: concat.map(str::to_owned), access, members, address, at_opening: OnceLock::new() })
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    pub(super) fn joined_axis(&self) -> Option<&str> {
        self.concat.as_deref()
    }

    pub(super) fn is_remote(&self) -> bool {
        self.address.is_remote()
    }

    /// Reads its metadata.
    pub(super) fn open(&self, workspace: &Workspace) -> Result<Arc<dyn Contents>> {
        let named = |error: Error| error.within(self.address.safe_name("INPUT"));
        let before = if self.at_opening.get().is_none() { Some(self.snapshot().map_err(named)?) } else { None };
        let opened = match (&self.concat, &self.members[..]) {
            (Some(axis), _) => contents::concat(&self.address, axis, self.access, workspace),
            (None, members) => Input::open_in(members[0].0.clone(), &members[0].1, "")
                .and_then(|input| Ok(Arc::new(StoredContents::open(input, workspace)?) as Arc<dyn Contents>)),
        };
        let opened = opened.map_err(named)?;
        if let Some(before) = before {
            self.at_opening.get_or_init(|| with_sources(before, &*opened));
        }
        Ok(opened)
    }

    /// The state of its own files now.
    pub(super) fn snapshot(&self) -> Result<Snapshot> {
        snapshot_of(&self.members)
    }

    /// The state of all its files when it was first opened.
    pub(super) fn at_opening(&self) -> Snapshot {
        *self.at_opening.get().expect("a job opens its INPUT")
    }

    /// Whether any of its files has changed since then, or a folder or a glob now stands for other files.
    pub(super) fn has_changed(&self, opened: &dyn Contents, workspace: &Workspace) -> Result<bool> {
        let now = match self.concat {
            Some(_) => snapshot_of(&contents::concat_members(&self.address, self.access, &workspace.stop)?)?,
            None => self.snapshot()?,
        };
        Ok(with_sources(now, opened).version != self.at_opening().version)
    }

    fn addresses(&self) -> impl Iterator<Item = StoreUrl> {
        let members = self.members.iter().map(|(store, key)| StoreUrl::of_dataset(&store.location(key)));
        members.chain(self.concat.as_ref().map(|_| self.address.clone()))
    }

    /// Fails if writing at an address would change INPUT. `what` names the address for the error.
    pub(super) fn check_outside(&self, address: &StoreUrl, what: &str) -> Result<()> {
        if self.addresses().any(|input| lies_in(address, &input)) {
            return Err(Error::invalid(format!("{what} is INPUT or lies inside it, and INPUT is never changed"))
                .with_fix("choose a place outside it"));
        }
        Ok(())
    }

    /// Fails if INPUT lies where an unfinished OUTPUT does.
    pub(super) fn check_not_in(&self, location: &str) -> Result<()> {
        if self.addresses().any(|input| lies_in(&input, &StoreUrl::of_dataset(location))) {
            return Err(Error::invalid(format!("INPUT lies in {location}, where OUTPUT is written"))
                .with_fix("choose another OUTPUT"));
        }
        Ok(())
    }
}
