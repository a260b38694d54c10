//! INPUT: one dataset, or several that are joined.

use std::sync::Arc;

use chunkbench_model::random::{digest, hash};
use chunkbench_model::store_url::StoreUrl;

use crate::contents::{self, Contents, StoredContents};
use crate::convention::Input;
use crate::store::{self, Access, Store};
use crate::workspace::Workspace;
use crate::{Error, Result};

pub(super) struct Origin {
    address: StoreUrl,
    concat: Option<String>,
    access: Access,
    /// The store and the key of each dataset.
    members: Vec<(Arc<dyn Store>, String)>,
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
        Ok(Self { concat: concat.map(str::to_owned), access, members, address })
    }

    pub(super) fn is_remote(&self) -> bool {
        self.address.is_remote()
    }

    /// Reads its metadata.
    pub(super) fn open(&self, workspace: &Workspace) -> Result<Arc<dyn Contents>> {
        let opened = match (&self.concat, &self.members[..]) {
            (Some(axis), _) => contents::concat(&self.address, axis, self.access, workspace),
            (None, members) => Input::open_in(members[0].0.clone(), &members[0].1, "")
                .and_then(|input| Ok(Arc::new(StoredContents::open(input, workspace)?) as Arc<dyn Contents>)),
        };
        opened.map_err(|error| error.within(self.address.safe_name("INPUT")))
    }

    /// A number that changes whenever one of its files does, or `None` if its store may not be listed.
    pub(super) fn version(&self) -> Result<Option<u64>> {
        let mut sum = 0u64;
        for (store, key) in &self.members {
            // A sum, since a folder's files come in any order.
            let listed =
                store.versions(key, &mut |key, version| sum = sum.wrapping_add(hash(digest(key), digest(version))));
            match listed {
                Err(error) if error.is_denied() => return Ok(None),
                listed => listed?,
            }
        }
        Ok(Some(sum))
    }

    /// Fails if writing at an address would change INPUT. `what` names the address for the error.
    pub(super) fn check_outside(&self, address: &StoreUrl, what: &str) -> Result<()> {
        let folder = self.concat.as_ref().map(|_| self.address.to_string());
        let inside = |input: String| match (StoreUrl::of_dataset(&input).path(), address.path()) {
            (Some(input), Some(path)) => crate::store::lands_in(path, input),
            (None, None) => std::path::Path::new(&address.as_str()[address.scheme().map_or(0, str::len)..])
                .starts_with(&input[input.find("://").unwrap_or(0)..]),
            _ => false,
        };
        if self.members.iter().map(|(store, key)| store.location(key)).chain(folder).any(inside) {
            return Err(Error::invalid(format!("{what} is INPUT or lies inside it, and INPUT is never changed"))
                .with_fix("choose a place outside it"));
        }
        Ok(())
    }
}
